package panel

// Requests that wait to be sent, in order of urgency. Work waits here and not on
// the wire, because here it can still be overtaken or dropped.

import (
	"container/heap"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/voter"
)

// Urgency says which requests go first. Those of one urgency keep their order,
// but for renewals.
type Urgency uint8

// The urgencies, lowest first.
const (
	NewWork  Urgency = iota // Acquires and reads.
	FollowUp                // Releases, and whatever else others are waiting for.
	Renewal                 // By Deadline.
)

// Request is an operation that has not been sent. It must not be copied.
type Request struct {
	voter.Request
	// Source completes the request as it leaves, and reports whether it is still
	// wanted. If not, nothing is sent and no answer comes.
	Source interface {
		Prepare(now claim.Instant) bool
	}
	Urgency Urgency
	// Reads says that the answers will be trusted, as those to a request that Locks are.
	// New work of either sort waits for a check-in, if the last is too old.
	Reads bool
	// Deadline is the monotonic time after which an answer is of no use, or 0.
	Deadline time.Duration
	// Reached, if set, gathers the nodes that may have run something for one
	// attempt. If Undoes is set, the request is a cleanup on those nodes.
	Reached *claim.NodeSet
	Undoes  bool

	abandoned atomic.Bool
}

// Abandon says that Prepare will refuse the request, so the queue need not keep it.
func (r *Request) Abandon() { r.abandoned.Store(true) }

// use is what a client does with its nodes. Each includes those before it.
type use uint8

const (
	idle use = iota
	reading
	locking
)

func (r *Request) use() use {
	switch {
	case r.Locks:
		return locking
	case r.Reads:
		return reading
	}
	return idle
}

type queue struct {
	renewals  renewals
	followUps fifo
	newWork   fifo
	held      bool // New work waits for a check-in.
}

// len counts the requests that may be sent.
func (q *queue) len() int {
	if q.held {
		return len(q.renewals) + len(q.followUps.waiting)
	}
	return len(q.renewals) + len(q.followUps.waiting) + len(q.newWork.waiting)
}

func (q *queue) push(r *Request) {
	switch r.Urgency {
	case Renewal:
		heap.Push(&q.renewals, r)
	case FollowUp:
		q.followUps.push(r)
	default:
		q.newWork.push(r)
	}
}

// peek returns the most urgent request, or nil.
func (q *queue) peek() *Request {
	for _, waiting := range [][]*Request{q.renewals, q.followUps.waiting, q.newWork.waiting} {
		if len(waiting) > 0 && q.len() > 0 {
			return waiting[0]
		}
	}
	return nil
}

// pop removes what peek returns.
func (q *queue) pop() {
	switch {
	case len(q.renewals) > 0:
		heap.Pop(&q.renewals)
	case len(q.followUps.waiting) > 0:
		q.followUps.pop()
	default:
		q.newWork.pop()
	}
}

type fifo struct {
	waiting []*Request
	tidyAt  int // The length at which abandoned requests are removed.
}

func (f *fifo) push(r *Request) {
	const least = 1024
	if len(f.waiting) >= f.tidyAt {
		f.waiting = slices.DeleteFunc(f.waiting, func(r *Request) bool { return r.abandoned.Load() })
		f.tidyAt = max(2*len(f.waiting), least)
	}
	f.waiting = append(f.waiting, r)
}

func (f *fifo) pop() {
	f.waiting[0] = nil
	if len(f.waiting) == 1 {
		f.waiting = f.waiting[:0]
	} else {
		f.waiting = f.waiting[1:]
	}
}

// renewals is a heap by deadline.
type renewals []*Request

func (h renewals) Len() int           { return len(h) }
func (h renewals) Less(i, j int) bool { return h[i].Deadline < h[j].Deadline }
func (h renewals) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

func (h *renewals) Push(x any) {
	r, _ := x.(*Request)
	*h = append(*h, r)
}

func (h *renewals) Pop() any {
	last := len(*h) - 1
	(*h)[last] = nil
	*h = (*h)[:last]
	return nil
}
