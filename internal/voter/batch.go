package voter

// Requests that leave together. They are encoded once for all nodes, and where a
// node says a plain yes to all of them, its votes are counted by the batch.

import (
	"bytes"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

// Batch is safe for concurrent use.
type Batch struct {
	requests      []*Request
	plain, tagged sharedCall
	usual         claim.NodeSet // The nodes that get every request, as it is in a sharedCall.
	nodes         int
	locks         bool // Some request asks for a vote.
	hurried       bool // Some request is not Unhurried.
	sent          claim.Instant
	decided       func()

	mu       sync.Mutex
	answered claim.NodeSet // Also the nodes that were asked nothing.
	failed   claim.NodeSet
	heldBack claim.NodeSet // Plain answers that the listeners have not had.
	era      uint32        // That of the first of those.
	direct   bool          // Answers are not held back.
	lastCall *time.Timer   // Passes on those that came after the majority's.
}

// NewBatch groups requests for a client of that many nodes. Decided is called
// once, when a majority has answered or no longer can.
func NewBatch(requests []*Request, nodes int, sent claim.Instant, decided func()) *Batch {
	b := &Batch{requests: requests, nodes: nodes, sent: sent, decided: decided, usual: claim.First(nodes)}
	var asked claim.NodeSet
	for _, r := range requests {
		r.batch, r.size = b, int32(r.Size())
		asked, b.locks, b.hurried = asked|r.To, b.locks || r.Locks, b.hurried || !r.Unhurried
		b.usual &= r.To &^ r.SpreadTo
		if r.Verb == wire.Attend || r.Verb == wire.CheckIn {
			b.usual = 0
		}
		b.direct = b.direct || r.To.Count() < nodes
	}
	b.answered = claim.First(nodes) &^ asked
	return b
}

// sharedCall is the part of a batch's call that is the same for all nodes with one prefix.
type sharedCall struct {
	once  sync.Once
	bytes []byte
}

// appendCall appends the shared call for the plain prefix, or for that of a Cluster, which encoder has.
func (b *Batch) appendCall(to []byte, encoder *wire.Encoder, plain bool) []byte {
	call := &b.tagged
	if plain {
		call = &b.plain
	}
	start := len(to)
	encode := func() {
		for _, r := range b.requests {
			encoder.Add(&r.Op)
		}
		to = encoder.Append(to, b.sent.Wall)
	}
	if b.nodes == 1 {
		encode()
		return to
	}
	call.once.Do(func() {
		encode()
		call.bytes = bytes.Clone(to[start:])
	})
	return append(to[:start], call.bytes...)
}

// Undecided reports whether decided is still to be called. It never is for a
// batch that goes to a minority only.
func (b *Batch) Undecided() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.isDecided()
}

func (b *Batch) isDecided() bool {
	quorum := claim.Majority(b.nodes)
	return b.answered.Count() >= quorum || b.nodes-b.failed.Count() < quorum
}

// is reports whether requests are the whole batch.
func (b *Batch) is(requests []*Request) bool {
	return len(requests) == len(b.requests) && requests[0].batch == b && requests[len(requests)-1].batch == b
}

// result is what one node has made of a batch, or of a part of it.
type result uint8

const (
	allPlain result = iota
	mixed
	failure
)

// Passing an answer to each listener of a large batch costs more than a timer.
const (
	largeBatch = 16
	minWait    = 2 * time.Millisecond
	maxWait    = 8 * time.Millisecond
)

// hear notes a node's result. A plain one is passed to the listeners here, and
// any other by tell. Plain answers wait for each other until they are a majority,
// since fewer decide nothing. In a large batch the rest then wait briefly for the last, and
// so does the majority if no request is in a hurry.
func (b *Batch) hear(index int, v result, era uint32, tell func()) {
	b.mu.Lock()
	wasDecided := b.isDecided()
	if v == failure {
		b.failed |= claim.Only(index)
	} else {
		b.answered |= claim.Only(index)
	}
	if v == allPlain {
		if b.heldBack == 0 {
			b.era = era
		}
		b.heldBack |= claim.Only(index)
	}
	nowDecided, complete := b.isDecided(), b.answered|b.failed == claim.First(b.nodes)
	plain, era := claim.NodeSet(0), b.era
	switch b.direct = b.direct || v == mixed; {
	case b.direct || complete || nowDecided && (!wasDecided && b.hurried || len(b.requests) < largeBatch):
		if plain, b.heldBack = b.heldBack, 0; b.lastCall != nil {
			b.lastCall.Stop()
			b.lastCall = nil
		}
	case nowDecided && b.lastCall == nil:
		b.lastCall = time.AfterFunc(max(minWait, maxWait*time.Duration(len(b.requests))/node.MaxBatch), b.stopWaiting)
	}
	b.mu.Unlock()

	// A lone caller must find the way free when it wakes. Many callers should all
	// be awake before the next batch is formed.
	lone := len(b.requests) == 1
	if nowDecided && !wasDecided && lone {
		b.decided()
	}
	b.pass(plain, era)
	if tell != nil {
		tell()
	}
	if nowDecided && !wasDecided && !lone {
		b.decided()
	}
}

func (b *Batch) stopWaiting() {
	b.mu.Lock()
	plain, era := b.heldBack, b.era
	b.heldBack, b.direct = 0, true
	b.mu.Unlock()
	b.pass(plain, era)
}

func (b *Batch) pass(plain claim.NodeSet, era uint32) {
	if plain != 0 {
		for _, r := range b.requests {
			r.Listener.Answer(plain, Answer{Terms: Terms{Era: era}})
		}
	}
}

// byBatch calls visit for each run of requests from one batch, with its offset.
func byBatch(requests []*Request, visit func(run []*Request, offset int)) {
	for start := 0; start < len(requests); {
		end := start + 1
		for end < len(requests) && requests[end].batch == requests[start].batch {
			end++
		}
		visit(requests[start:end], start)
		start = end
	}
}
