package redlock

// The tally of a vote, and one round: an operation sent to every node at once.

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

var (
	errPending = errors.New("no answer yet")
	errNotSent = errors.New("was not asked")
)

// tally counts one round's answers. A node that failed neither agreed nor refused.
type tally struct{ nodes, yes, no, failed int }

func (t tally) quorum() int    { return claim.Majority(t.nodes) }
func (t tally) pending() int   { return t.nodes - t.yes - t.no - t.failed }
func (t tally) complete() bool { return t.pending() == 0 }
func (t tally) won() bool      { return t.yes >= t.quorum() }
func (t tally) lost() bool     { return t.yes+t.pending() < t.quorum() }
func (t tally) decided() bool  { return t.won() || t.lost() }

// reached reports that a majority answered, one way or the other.
func (t tally) reached() bool { return t.yes+t.no >= t.quorum() }

// unreachable reports that a majority no longer can.
func (t tally) unreachable() bool { return t.nodes-t.failed < t.quorum() }

// listener follows a round. Its methods are called with no lock held.
type listener interface {
	// prepare completes the operation as it leaves, and reports whether to send it.
	prepare(r *round, now claim.Instant) bool
	// hear sees the answer of some nodes before it is counted, and returns it as it counts.
	hear(r *round, nodes claim.NodeSet, answer voter.Answer) voter.Answer
	// counted follows each answer.
	counted(r *round, before, after tally)
}

// round is one operation and its answers. Once it is sent, every node asked gets
// one answer within NodeTimeout, if only a failure, so a round needs no timer.
type round struct {
	panel.Request
	panel    *panel.Panel
	began    claim.Instant
	listener listener      // May be nil.
	signal   chan struct{} // Nudged when the answers may decide something. May be nil.

	// For an acquire or a renewal: a yes holds for validity from sent. Both are
	// set as it leaves.
	sent     claim.Instant
	validity time.Duration

	mu      sync.Mutex
	votes   tally
	heard   claim.NodeSet
	answers []voter.Answer // Nil while every answer is a plain yes.
}

// newRound returns a round for all nodes, which can be adjusted until it is posted.
func newRound(p *panel.Panel, now claim.Instant, op wire.Op) *round {
	r := &round{panel: p, began: now}
	r.Op, r.To, r.Began, r.Source, r.Listener = op, p.All(), now.Mono, r, r
	return r
}

// post queues r for sending, and does not wait. The caller must hold no lock.
func (r *round) post() *round {
	r.votes.nodes = r.To.Count()
	r.panel.Submit(&r.Request)
	return r
}

// Prepare is called as r leaves. A round that is no longer wanted fails on every node.
func (r *round) Prepare(now claim.Instant) bool {
	if r.listener == nil || r.listener.prepare(r, now) {
		return true
	}
	r.Answer(r.To, voter.Answer{Err: errNotSent})
	return false
}

// Answer counts the one answer of each of nodes.
func (r *round) Answer(nodes claim.NodeSet, answer voter.Answer) {
	if answer.Reply != nil && answer.Reply.Next != "" {
		r.readOn(nodes, answer)
		return
	}
	if r.listener != nil {
		answer = r.listener.hear(r, nodes, answer)
	}
	r.mu.Lock()
	before := r.votes
	switch count := nodes.Count(); {
	case answer.Err != nil:
		r.votes.failed += count
	case answer.Refused():
		r.votes.no += count
	default:
		r.votes.yes += count
	}
	r.heard |= nodes
	if !answer.Plain() {
		if r.answers == nil {
			r.answers = make([]voter.Answer, len(r.panel.Voters))
		}
		for i := range nodes.All() {
			r.answers[i] = answer
		}
	}
	after, eventful := r.votes, r.answers != nil
	r.mu.Unlock()

	if eventful || after.decided() && !before.decided() || after.complete() {
		nudge(r.signal)
	}
	if r.listener != nil {
		r.listener.counted(r, before, after)
	}
}

// readOn asks one node for the next page of a listing. Its answer counts once it is whole.
func (r *round) readOn(node claim.NodeSet, sofar voter.Answer) {
	next := &panel.Request{Urgency: panel.FollowUp, Source: page{r, sofar}}
	next.Op, next.To, next.Heavy, next.Listener = wire.Op{Verb: r.Verb, Names: r.Names, Details: sofar.Reply.Next}, node, true, page{r, sofar}
	if r.Verb == wire.Watch {
		next.Verb = wire.Inspect
	}
	r.panel.Submit(next)
}

// page adds its answer to those before it.
type page struct {
	whole *round
	sofar voter.Answer
}

func (page) Prepare(claim.Instant) bool { return true }

func (p page) Answer(node claim.NodeSet, answer voter.Answer) {
	if answer.Reply != nil {
		p.sofar.Reply.Add(answer.Reply.Listing)
		answer.Reply, answer.Doubt = p.sofar.Reply, cmp.Or(p.sofar.Doubt, answer.Doubt)
	}
	p.whole.Answer(node, answer)
}

func (r *round) tally() tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.votes
}

// snapshot returns the answers so far by node, with errPending for the missing.
func (r *round) snapshot() (tally, []voter.Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := make([]voter.Answer, len(r.panel.Voters))
	copy(answers, r.answers)
	for i := range (r.panel.All() &^ r.heard).All() {
		answers[i].Err = errPending
	}
	return r.votes, answers
}

// where returns the nodes whose answer so far is such.
func (r *round) where(such func(voter.Answer) bool) (nodes claim.NodeSet) {
	_, answers := r.snapshot()
	for i, answer := range answers {
		if such(answer) {
			nodes |= claim.Only(i)
		}
	}
	return nodes
}

// saying returns the nodes that replied with that word.
func (r *round) saying(word wire.Word) claim.NodeSet {
	return r.where(func(a voter.Answer) bool { return a.Says(word) })
}

// mayAnswerWithin reports whether a node that has yet to answer is that quick.
func (r *round) mayAnswerWithin(span time.Duration) bool {
	for i := range r.where(func(a voter.Answer) bool { return errors.Is(a.Err, errPending) }).All() {
		if r.panel.Voters[i].Latency() <= 2*span {
			return true
		}
	}
	return false
}

// dropped reports that r was no longer wanted when its turn came.
func (r *round) dropped() bool {
	return r.where(func(a voter.Answer) bool { return errors.Is(a.Err, errNotSent) }) != 0
}

// await returns once the tally is enough, which it must be when complete, or ctx ends.
func (r *round) await(ctx context.Context, enough func(tally) bool) error {
	for done := ctx.Done(); !enough(r.tally()); {
		if done == nil { // That is quicker than a select.
			<-r.signal
			continue
		}
		select {
		case <-r.signal:
		case <-done:
			return contextError(ctx)
		}
	}
	return nil
}

// awaitStragglers gives the last nodes a moment, so that a report covers them too.
func (r *round) awaitStragglers(ctx context.Context, now claim.Instant) {
	const moment = 25 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, max(moment, now.Mono-r.began.Mono))
	defer cancel()
	_ = r.await(ctx, tally.complete) // Those still silent are reported as such.
}

// noQuorum explains a round that too few nodes did, such as "granted".
func (r *round) noQuorum(did string) error {
	votes, answers := r.snapshot()
	return r.explain(votes, answers, did)
}

// enough reports whether the nodes whose answer is such are enough to go by, as
// they would be for a lease. Every lease then counts on one of them.
func (r *round) enough(such func(voter.Answer) bool) bool {
	return r.panel.View().Rule.Enough(r.where(counting(such, claim.OnTrial)), r.where(counting(such, claim.Full)))
}

// counting narrows such to the answers that count in full, or with that weight.
func counting(such func(voter.Answer) bool, weight claim.Weight) func(voter.Answer) bool {
	return func(a voter.Answer) bool { return such(a) && (a.Doubt == nil || a.Doubt.Weight == weight) }
}

func saysYes(a voter.Answer) bool { return a.Cause() == nil }

// notEnough is noQuorum for a round in which doubted nodes do not count, nor those
// for which doubt gives a cause. It names another node list if that is in the way.
func (r *round) notEnough(did string, doubt func(voter.Answer) error) error {
	votes, answers := r.snapshot()
	var proven claim.NodeSet
	for i, a := range answers {
		switch {
		case !saysYes(a):
		case a.Doubt != nil:
			answers[i].Err = a.Doubt.Cause
		case doubt != nil && doubt(a) != nil:
			answers[i].Err = doubt(a)
		default:
			proven |= claim.Only(i)
		}
	}
	agreeing := r.where(counting(saysYes, claim.OnTrial))
	if objection := r.panel.View().Objection(agreeing, proven); objection != nil && agreeing.Count() >= votes.quorum() {
		return objectionError(objection)
	}
	votes.yes = proven.Count()
	return r.explain(votes, answers, did)
}

func (r *round) explain(votes tally, answers []voter.Answer, did string) error {
	if r.panel.Closing() {
		return ErrClosed
	}
	if refusal := r.panel.View().Refusal(); refusal != nil {
		return objectionError(refusal)
	}
	var causes []*NodeError
	for _, wantPending := range []bool{false, true} { // errors.As should find a real cause first.
		for i, a := range answers {
			if err := a.Cause(); err != nil && errors.Is(err, errPending) == wantPending {
				causes = append(causes, &NodeError{Addr: r.panel.Voters[i].Addr, Err: err})
			}
		}
	}
	return quorumError(votes, did, causes)
}

// incurable reports that waiting cannot bring a majority.
func (r *round) incurable() bool {
	return r.panel.View().Refusal() != nil || r.ruledOutBy(func(a voter.Answer) bool { return node.IsIncurable(a.Err) })
}

// inTouch reports that a majority have answered or still may, or else that so
// many are guarded that no other client can do better.
func (r *round) inTouch() bool {
	return !r.tally().unreachable() || r.ruledOutBy(voter.Answer.Guarded)
}

// ruledOutBy reports whether the nodes with such an answer leave no majority by themselves.
func (r *round) ruledOutBy(such func(voter.Answer) bool) bool {
	return tally{nodes: r.tally().nodes, failed: r.where(such).Count()}.unreachable()
}

func newSignal() chan struct{} { return make(chan struct{}, 1) }

func nudge(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
