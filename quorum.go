package redlock

// The tally of a vote, and one round: an operation sent to every node at once.

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/node"
)

func majority(nodes int) int { return nodes/2 + 1 }

// tally counts one round's answers. A node that failed neither agreed nor refused.
type tally struct{ nodes, yes, no, failed int }

func (t tally) pending() int   { return t.nodes - t.yes - t.no - t.failed }
func (t tally) complete() bool { return t.pending() == 0 }
func (t tally) won() bool      { return t.yes >= majority(t.nodes) }
func (t tally) lost() bool     { return t.yes+t.pending() < majority(t.nodes) }
func (t tally) decided() bool  { return t.won() || t.lost() }

// reached reports that a majority answered, one way or the other.
func (t tally) reached() bool { return t.yes+t.no >= majority(t.nodes) }

// unreachable reports that a majority no longer can.
func (t tally) unreachable() bool { return t.nodes-t.failed < majority(t.nodes) }

// nodeSet holds nodes by their index.
type nodeSet uint16

const everyNode = ^nodeSet(0)

func (s nodeSet) has(i int) bool     { return s&(1<<i) != 0 }
func (s nodeSet) with(i int) nodeSet { return s | 1<<i }
func (s nodeSet) count() int         { return bits.OnesCount16(uint16(s)) }

// round is one operation and its answers. Every node asked gets one answer
// within NodeTimeout, if only a failure, so a round needs no timer.
type round struct {
	operation
	client *Client
	sent   instant
	claim  *claim        // Hears each answer before it is counted. May be nil.
	signal chan struct{} // Nudged when the answers may decide something. May be nil.
	part   roundPart

	mu      sync.Mutex
	votes   tally
	heard   nodeSet
	answers []answer // Nil while every answer is a plain yes.
}

// roundPart says who else must learn of a round's progress.
type roundPart uint8

const (
	partNone    roundPart = iota
	partRenewal           // The watchdog, and the claim's schedule.
	partRelease           // Close, which waits for it.
)

// post sends r to the nodes in to, as a cleanup to those in undo, and returns
// the nodes that may run it. It does not wait.
func (r *round) post(began time.Time, to, undo nodeSet) (queued nodeSet) {
	c := r.client
	to &= 1<<len(c.links) - 1
	r.votes.nodes = to.count()
	r.seal()
	request := node.Request[*round]{
		Op:     r,
		Began:  began,
		Weight: r.weight(),
		Lone:   r.signal != nil && r.target.small && len(c.rounds) <= 1,
	}
	for i, l := range c.links {
		if !to.has(i) {
			continue
		}
		request.Cleanup = undo.has(i)
		mayRun, err := l.node.Submit(request)
		if mayRun {
			queued = queued.with(i)
		}
		if err != nil {
			r.record(i, answer{err: err})
		}
	}
	return queued
}

// record counts node i's one answer.
func (r *round) record(i int, a answer) {
	if r.claim != nil {
		a = r.claim.hear(r, i, a)
	}
	r.mu.Lock()
	before := r.votes
	switch {
	case a.err != nil:
		r.votes.failed++
	case a.refusal != "":
		r.votes.no++
	default:
		r.votes.yes++
	}
	r.heard = r.heard.with(i)
	if !a.plain() {
		if r.answers == nil {
			r.answers = make([]answer, len(r.client.links))
		}
		r.answers[i] = a
	}
	votes, eventful := r.votes, r.answers != nil
	r.mu.Unlock()

	justDecided := votes.decided() && !before.decided()
	if justDecided || eventful || votes.complete() {
		nudge(r.signal)
	}
	switch {
	case r.part == partRenewal:
		r.claim.reviewRenewal(r, votes, justDecided)
	case r.part == partRelease && votes.complete():
		r.client.busy.Done()
	}
}

func (r *round) tally() tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.votes
}

// snapshot returns the answers so far by node, with errPending for the missing.
func (r *round) snapshot() (tally, []answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := make([]answer, len(r.client.links))
	copy(answers, r.answers)
	for i := range answers {
		if !r.heard.has(i) {
			answers[i].err = errPending
		}
	}
	return r.votes, answers
}

// await returns once the tally is enough, which it must be when complete, or ctx ends.
func (r *round) await(ctx context.Context, enough func(tally) bool) error {
	for !enough(r.tally()) {
		select {
		case <-r.signal:
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
	return nil
}

// awaitStragglers gives the last nodes a moment, so that a report covers them too.
func (r *round) awaitStragglers(ctx context.Context) {
	const moment = 25 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, max(moment, r.client.now().mono-r.sent.mono))
	defer cancel()
	_ = r.await(ctx, tally.complete) // Those still silent are reported as such.
}

// ask sends an operation that belongs to no claim.
func (c *Client) ask(op operation, to nodeSet) *round {
	now := time.Now()
	r := &round{operation: op, client: c, sent: c.now(), signal: make(chan struct{}, 1)}
	r.post(now, to, 0)
	return r
}

// admit waits until a caller may start one more round; dismiss ends that round.
func (c *Client) admit(ctx context.Context) error {
	if c.tryAdmit() {
		return nil
	}
	select {
	case c.rounds <- struct{}{}:
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	}
}

func (c *Client) tryAdmit() bool {
	select {
	case c.rounds <- struct{}{}:
		return true
	default:
		return false
	}
}

func (c *Client) dismiss() { <-c.rounds }

// pause sleeps between the rounds of a call that polls.
func (c *Client) pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	case <-c.life.Done():
		return ErrClosed
	}
}

func nudge(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
