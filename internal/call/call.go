package call

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// One lock call: asking the nodes, and turning a majority into a lease.

// call is one lock call. It keeps its ticket over all its attempts. It belongs to
// the caller's goroutine, but for its place.
type call struct {
	lock     *Spec
	engine   *Engine
	values   context.Context // For the lease.
	signal   chan struct{}
	desk     *claim.Desk // For one attempt after another.
	owner    wire.Owner  // The latest attempt's.
	attempt  *attempt    // Nil between two.
	round    *Round      // The latest.
	queued   bool        // The attempt may be in the nodes' queues.
	followed bool        // It has waited behind another call of its client.
	cutOff   bool        // Its latest round did not reach a majority.
	resumes  *wire.Handle
	began    time.Duration // Monotonic.
	waiter   *waiter       // Nil unless it has had to wait.

	longEntry   time.Duration   // How long its queue entries should last, if it trails another call; or 0.
	hadMajority bool            // Its latest try did, but could not be counted or confirmed.
	backoff     time.Duration   // Grows with each split vote.
	woken       <-chan struct{} // Closed if a node has come to count since it last asked.
	obstacle    error           // Why it has not won so far.

	lease   *Lease // Once it has one.
	place   line.Place[*Lease]
	blocked blocked
	head    line.Head
}

// Take acquires l, in its turn or else only if it is free. On error nothing is held.
func (l *Spec) Take(ctx context.Context, now claim.Instant, wait bool) (*Lease, error) {
	if wait {
		return l.run(ctx, now, (*call).wait)
	}
	return l.run(ctx, now, (*call).try)
}

func (l *Spec) run(ctx context.Context, now claim.Instant, strategy func(*call, context.Context) error) (*Lease, error) {
	now, err := l.Part.awaitRoom(ctx, now)
	if err != nil {
		return nil, err
	}
	if !l.Engine.Enter() {
		return nil, ErrClosed
	}
	defer l.Engine.Busy.Done()
	c := l.Engine.spares.call()
	c.lock, c.engine, c.values, c.backoff, c.owner, c.began = l, l.Engine, ctx, time.Millisecond, l.Engine.NewOwner(now), now.Mono
	if err := strategy(c, ctx); err != nil {
		c.withdraw()
		return nil, err
	}
	lease := c.lease
	l.Engine.spares.keepCall(c)
	return lease, nil
}

// send posts a round of the present attempt, starting one if there is none. With
// a fence of 0 it proposes a new one.
func (c *call) send(ctx context.Context, verb wire.Verb, fence uint64, urgency panel.Urgency) *Round {
	if c.attempt == nil {
		c.owner, c.queued = c.owner.NextAttempt(), false
		c.attempt = c.newAttempt()
		c.attempt.mayShare = c.round == nil && c.lock.Kind != wire.Multi && verb != wire.Resume && !c.followed
	}
	a, now := c.attempt, c.engine.Now()
	r := a.newRound(now, verb, claim.Win{Fence: fence})
	r.Life, r.Urgency, r.listener = c.lock.firstLife(), urgency, asker{a}
	if verb == wire.Take || verb == wire.Queue {
		r.Entry = c.longEntry
	}
	r.Heavy = c.obstacle != nil || verb == wire.Confirm || verb == wire.Resume
	if verb != wire.Queue {
		r.Signal = c.signal
	}
	if deadline, bounded := ctx.Deadline(); bounded {
		r.Deadline = now.Mono + time.Until(deadline)
	}
	if verb == wire.Resume {
		r.Details = c.detached()
	}
	a.mu.Lock()
	a.latest, c.round = r, r
	a.mu.Unlock()
	return r.Post()
}

func (c *call) progress() claim.Progress {
	now := c.attempt.enter()
	defer c.attempt.leave(now)
	return c.attempt.claim.Progress(now)
}

// ask runs an acquire round, and reports whether the attempt has a majority.
// It returns as soon as more answers cannot matter. It may also give up on the
// last nodes a while after a majority has answered.
func (c *call) ask(ctx context.Context, verb wire.Verb) (bool, error) {
	// The lock is idle while a woken waiter waits, and the head before this one
	// must not release before this one has queued.
	urgency := panel.NewWork
	if c.place.Awaited() || c.attempt != nil && c.progress().Woken {
		urgency = panel.FollowUp
	} else if c.queued {
		urgency = panel.Poll
	}
	r := c.send(ctx, verb, 0, urgency)
	c.place.Queued()
	var stragglers <-chan time.Time
	for done := ctx.Done(); ; {
		if c.engine.Closed() {
			return false, ErrClosed
		}
		select {
		case <-c.signal:
		case <-stragglers:
			return c.progress().Majority, nil
		case <-done:
			return false, c.interrupted(ctx)
		}
		// The tally first: an answer reaches the claim before it is counted.
		votes := r.Tally()
		switch progress := c.progress(); {
		case progress.Majority:
			return true, nil
		case votes.Complete(), votes.Unreachable(), votes.Lost() && votes.Reached():
			return false, nil
		case progress.Short && votes.No == 0: // Only the last nodes can make it enough.
			stragglers = nil
		case stragglers == nil && (votes.Won() || votes.Reached() && c.impatient()):
			grace := c.fewRoundTrips()
			if !votes.Won() && !r.mayAnswerWithin(grace) {
				return false, nil
			}
			stragglers = time.After(grace)
		}
	}
}

// impatient reports whether asking again is better than waiting for a slow node, with
// a share of the others. It is for a call that waits, and beside rivals that ask at the
// same moment. A try has no other way past a key that stays on a minority.
func (c *call) impatient() bool {
	if c.place.Signal != nil {
		return true
	}
	recent := wire.Owner{Arrival: c.engine.Now().Add(-c.engine.NodeTimeout).Microseconds(), Client: c.engine.ID}.Ticket()
	return c.resumes == nil && c.round.Where(func(a voter.Answer) bool { return a.Says(wire.Held) && a.Reply.Ticket > recent }) != 0
}

// fewRoundTrips is time enough for what is under way to arrive.
func (c *call) fewRoundTrips() time.Duration {
	return max(2*(c.engine.Now().Mono-c.round.Start.Mono), 2*c.lock.Part.Latency(), c.backoff)
}

// conclude begins the lease of an attempt that has a majority. A permit may need a census. If the
// fence is not proven, or much of the validity is spent, it takes one more round. It
// reports false if that fails, and the attempt must then be given up.
func (c *call) conclude(ctx context.Context) (bool, error) {
	if fits, err := c.count(ctx); !fits {
		return false, err
	}
	fence, begun := c.begin(2 * c.lock.Terms.Validity / 3)
	if begun {
		return true, nil
	}
	r := c.send(ctx, wire.Confirm, fence, panel.FollowUp)
	err := r.Await(ctx, func(votes claim.Tally) bool {
		if votes.Won() {
			_, begun = c.begin(1)
		}
		return begun || votes.Lost() || votes.Complete() || c.engine.Closed()
	})
	switch {
	case err != nil:
		return false, c.interrupted(ctx)
	case !begun && c.engine.Closed():
		return false, ErrClosed
	case !begun && r.Tally().Won():
		c.obstacle = errSlowGrant
	case !begun:
		c.obstacle = r.NoQuorum("confirmed the grant")
	}
	return begun, nil
}

// begin starts the lease if its fence is proven and at least so much validity is
// left. It returns the proven fence or 0.
func (c *call) begin(least time.Duration) (fence uint64, begun bool) {
	a := c.attempt
	now := a.enter()
	defer a.leave(now)
	if c.engine.Closed() {
		return 0, false
	}
	win := a.claim.Begin(now, least)
	if a.claim.Phase() != claim.Held {
		return win.Fence, false
	}
	a.win, a.signal, a.latest = win, nil, nil
	a.active, a.sharers, a.first.values = 1, 1, c.values
	c.lease = &a.first
	if hold := c.lock.Terms.MinHold; hold > 0 {
		c.lock.Part.Outlast(now.Mono, now.Mono+hold)
	}
	return win.Fence, true
}

// abandon ends the present attempt, and reports whether it must be released.
func (c *call) abandon() (a *attempt, sent bool) {
	a, c.attempt = c.attempt, nil
	c.round.Abandon()
	a.over.Store(true)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.claim.Abandon()
	c.owner = a.owner
	return a, a.sent
}

// withdraw undoes the present attempt, if there is one, without waiting.
// Silence is not refusal, so only a node that clearly refused is spared.
func (c *call) withdraw() {
	if c.attempt == nil {
		return
	}
	a, sent := c.abandon()
	c.engine.unregister(a)
	if !sent {
		return
	}
	r := a.release(c.engine.Now(), wire.Release)
	if !c.queued && c.round.Verb != wire.Confirm {
		r.To &^= c.round.Saying(wire.Held)
	}
	if c.resumes != nil {
		r.Verb, r.Details, r.Heavy = wire.Restore, c.detached(), true
	}
	r.postRelease()
}

// stopped is the error of a call that Close or its context has ended.
func (c *call) stopped(ctx context.Context) error {
	if c.engine.Closed() {
		return ErrClosed
	}
	return c.interrupted(ctx)
}

// interrupted is the error of a call whose context has ended.
func (c *call) interrupted(ctx context.Context) error {
	obstacle := c.obstacle
	if obstacle == nil {
		// Silence is no fault of nodes that are still working through earlier calls.
		if votes := c.round.Tally(); !votes.Unreachable() && !votes.Reached() && c.lock.Part.Overloaded(c.round.Began) {
			obstacle = errOverloaded
		} else {
			obstacle = c.assess().err
		}
	}
	return &gaveUp{ContextError(ctx), obstacle}
}

// backOff doubles the time allowed for a split vote to settle, and returns a
// random part of it, by which rivals fall out of step.
func (c *call) backOff() time.Duration {
	c.backoff = min(2*c.backoff, PollInterval)
	return c.backoff/2 + rand.N(c.backoff/2)
}
