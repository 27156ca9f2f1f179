package call

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// One round: an operation sent to every node at once.

// Cause is why one node did not vote.
type Cause struct {
	Addr string
	Err  error
}

var (
	errPending = errors.New("no answer yet")
	errNotSent = errors.New("was not asked")
)

// listener follows a round. Its methods are called with no lock held.
type listener interface {
	// prepare completes the operation as it leaves, and reports whether to send it.
	prepare(r *Round, now claim.Instant) bool
	// hear sees the answer of some nodes before it is counted, and returns it as it counts.
	hear(r *Round, nodes claim.NodeSet, answer voter.Answer) voter.Answer
	// counted follows each answer.
	counted(r *Round, before, after claim.Tally)
}

// Round is one operation and its answers. Once it is sent, every node asked gets
// one answer within NodeTimeout, if only a failure, so a round needs no timer.
type Round struct {
	panel.Request
	part     *Partition
	Start    claim.Instant
	listener listener      // May be nil.
	Signal   chan struct{} // Nudged when the answers may decide something. May be nil.

	// For an acquire or a renewal: a yes holds for validity from sent. Both are
	// set as it leaves.
	sent     claim.Instant
	validity time.Duration

	mu      sync.Mutex
	Votes   claim.Tally
	heard   claim.NodeSet
	answers []voter.Answer // Nil while every answer is a plain yes.
}

// NewRound returns a round for all nodes, which can be adjusted until it is posted.
func (p *Partition) NewRound(now claim.Instant, op wire.Op) *Round {
	r := &Round{part: p, Start: now}
	r.Op, r.To, r.Began, r.Source, r.Listener = op, p.All(), now.Mono, r, r
	return r
}

// Post queues r for sending, and does not wait. The caller must hold no lock.
func (r *Round) Post() *Round {
	r.Votes.Nodes = r.To.Count()
	r.part.Submit(&r.Request)
	return r
}

// Prepare is called as r leaves. A round that is no longer wanted fails on every node.
func (r *Round) Prepare(now claim.Instant) bool {
	if r.listener == nil || r.listener.prepare(r, now) {
		return true
	}
	r.Answer(r.To, voter.Answer{Err: errNotSent})
	return false
}

// Answer counts the one answer of each of nodes.
func (r *Round) Answer(nodes claim.NodeSet, answer voter.Answer) {
	if answer.Reply != nil && answer.Reply.Next != "" {
		r.readOn(nodes, answer)
		return
	}
	if r.listener != nil {
		answer = r.listener.hear(r, nodes, answer)
	}
	r.mu.Lock()
	before := r.Votes
	switch count := nodes.Count(); {
	case answer.Err != nil:
		r.Votes.Failed += count
	case answer.Refused():
		r.Votes.No += count
	default:
		r.Votes.Yes += count
	}
	r.heard |= nodes
	if !answer.Plain() {
		if r.answers == nil {
			r.answers = make([]voter.Answer, len(r.part.Voters))
		}
		for i := range nodes.All() {
			r.answers[i] = answer
		}
	}
	after, eventful, signal := r.Votes, r.answers != nil, r.Signal
	r.mu.Unlock()

	if eventful || after.Decided() && !before.Decided() || after.Complete() {
		node.Nudge(signal)
	}
	if r.listener != nil {
		r.listener.counted(r, before, after)
	}
}

// readOn asks one node for the next page of a listing. Its answer counts once it is whole.
func (r *Round) readOn(node claim.NodeSet, sofar voter.Answer) {
	next := &panel.Request{Urgency: panel.FollowUp, Source: page{r, sofar}}
	next.Op, next.To, next.Heavy, next.Listener = wire.Op{Verb: r.Verb, Names: r.Names, Details: sofar.Reply.Next}, node, true, page{r, sofar}
	if r.Verb == wire.Watch {
		next.Verb = wire.Inspect
	}
	r.part.Submit(next)
}

// page adds its answer to those before it.
type page struct {
	whole *Round
	sofar voter.Answer
}

func (page) Prepare(claim.Instant) bool { return true }

func (p page) Answer(node claim.NodeSet, answer voter.Answer) {
	if answer.Reply != nil {
		answer.Reply.Follow(p.sofar.Reply.Listing)
		answer.Doubt = cmp.Or(p.sofar.Doubt, answer.Doubt)
	}
	p.whole.Answer(node, answer)
}

// Tally counts the answers so far.
func (r *Round) Tally() claim.Tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Votes
}

// Heard returns the nodes that have answered, if only with a failure.
func (r *Round) Heard() claim.NodeSet {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.heard
}

// Snapshot returns the answers so far by node, with errPending for the missing.
func (r *Round) Snapshot() (claim.Tally, []voter.Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := make([]voter.Answer, len(r.part.Voters))
	copy(answers, r.answers)
	for i := range (r.part.All() &^ r.heard).All() {
		answers[i].Err = errPending
	}
	return r.Votes, answers
}

// Where returns the nodes whose answer so far is such.
func (r *Round) Where(such func(voter.Answer) bool) (nodes claim.NodeSet) {
	_, answers := r.Snapshot()
	for i, answer := range answers {
		if such(answer) {
			nodes |= claim.Only(i)
		}
	}
	return nodes
}

// Saying returns the nodes that replied with that word.
func (r *Round) Saying(word wire.Word) claim.NodeSet {
	return r.Where(func(a voter.Answer) bool { return a.Says(word) })
}

// mayAnswerWithin reports whether a node that has yet to answer is that quick.
func (r *Round) mayAnswerWithin(span time.Duration) bool {
	for i := range r.Where(func(a voter.Answer) bool { return errors.Is(a.Err, errPending) }).All() {
		if r.part.Voters[i].Latency() <= 2*span {
			return true
		}
	}
	return false
}

// dropped reports that r was no longer wanted when its turn came.
func (r *Round) dropped() bool {
	return r.Where(func(a voter.Answer) bool { return errors.Is(a.Err, errNotSent) }) != 0
}

// Await returns once the tally is enough, which it must be when complete, or ctx ends.
func (r *Round) Await(ctx context.Context, enough func(claim.Tally) bool) error {
	for done := ctx.Done(); !enough(r.Tally()); {
		if done == nil { // That is quicker than a select.
			<-r.Signal
			continue
		}
		select {
		case <-r.Signal:
		case <-done:
			return ContextError(ctx)
		}
	}
	return nil
}

// AwaitStragglers gives the last nodes a moment, so that a report covers them too.
func (r *Round) AwaitStragglers(ctx context.Context, now claim.Instant) {
	const moment = 25 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, max(moment, now.Mono-r.Start.Mono))
	defer cancel()
	_ = r.Await(ctx, claim.Tally.Complete) // Those still silent are reported as such.
}

// NoQuorum explains a round that too few nodes did, such as "granted".
func (r *Round) NoQuorum(did string) error {
	votes, answers := r.Snapshot()
	return r.explain(votes, answers, did)
}

// Enough reports whether the nodes whose answer is such are enough to go by, as
// they would be for a lease. Every lease then counts on one of them.
func (r *Round) Enough(such func(voter.Answer) bool) bool {
	return r.part.View().Rule.Enough(r.Where(Counting(such, claim.OnTrial)), r.Where(Counting(such, claim.Full)))
}

// Counting narrows such to the answers that count in full, or with that weight.
func Counting(such func(voter.Answer) bool, weight claim.Weight) func(voter.Answer) bool {
	return func(a voter.Answer) bool { return such(a) && (a.Doubt == nil || a.Doubt.Weight == weight) }
}

// SaysYes reports that the node neither failed nor refused.
func SaysYes(a voter.Answer) bool { return a.Cause() == nil }

// NotEnough is noQuorum for a round in which doubted nodes do not count, nor those
// for which doubt gives a cause. It names another node list if that is in the way.
func (r *Round) NotEnough(did string, doubt func(voter.Answer) error) error {
	votes, answers := r.Snapshot()
	var proven claim.NodeSet
	for i, a := range answers {
		switch {
		case !SaysYes(a):
		case a.Doubt != nil:
			answers[i].Err = a.Doubt.Cause
		case doubt != nil && doubt(a) != nil:
			answers[i].Err = doubt(a)
		default:
			proven |= claim.Only(i)
		}
	}
	agreeing := r.Where(Counting(SaysYes, claim.OnTrial))
	if objection := r.part.View().Objection(agreeing, proven); objection != nil && agreeing.Count() >= votes.Quorum() {
		return ObjectionError(objection)
	}
	votes.Yes = proven.Count()
	return r.explain(votes, answers, did)
}

func (r *Round) explain(votes claim.Tally, answers []voter.Answer, did string) error {
	if r.part.Engine.Closed() {
		return ErrClosed
	}
	if refusal := r.part.View().Refusal(); refusal != nil {
		return ObjectionError(refusal)
	}
	var causes []*Cause
	for _, wantPending := range []bool{false, true} { // errors.As should find a real cause first.
		for i, a := range answers {
			if err := a.Cause(); err != nil && errors.Is(err, errPending) == wantPending {
				causes = append(causes, &Cause{Addr: r.part.Voters[i].Addr, Err: err})
			}
		}
	}
	return r.part.Engine.Report.NoQuorum(votes, did, causes)
}

// Incurable reports that waiting cannot bring a majority.
func (r *Round) Incurable() bool {
	return r.part.View().Refusal() != nil || r.ruledOutBy(func(a voter.Answer) bool { return node.IsIncurable(a.Err) })
}

// inTouch reports that a majority have answered or still may, or else that so
// many are guarded that no other client can do better.
func (r *Round) inTouch() bool {
	return !r.Tally().Unreachable() || r.ruledOutBy(voter.Answer.Guarded)
}

// ruledOutBy reports whether the nodes with such an answer leave no majority by themselves.
func (r *Round) ruledOutBy(such func(voter.Answer) bool) bool {
	return claim.Tally{Nodes: r.Tally().Nodes, Failed: r.Where(such).Count()}.Unreachable()
}

// NewSignal returns a channel for node.Nudge.
func NewSignal() chan struct{} { return make(chan struct{}, 1) }

// LostKey is the error of a node that lacks a key which a holder may still count on.
func LostKey(a voter.Answer) error {
	if a.Reply != nil && a.Reply.Lost > 0 {
		return errLostKey
	}
	return nil
}

// KnowsHolders reports whether a node's view has every holder that counts on it.
func KnowsHolders(a voter.Answer) bool { return a.Err == nil && LostKey(a) == nil }
