package redlock

// One lock call: asking the nodes, turning a majority into a lease, and trying
// without waiting. wait.go has the calls that wait for a holder.

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// maxYields is how often a try gives way to older tickets before it takes them
// for the holder. One sighting could be a release still on its way.
const maxYields = 3

// call is one lock call. It keeps its ticket over all its attempts. It belongs to
// the caller's goroutine, but for its place.
type call struct {
	lock     *lock
	client   *Client
	values   context.Context // For the lease.
	signal   chan struct{}
	owner    wire.Owner // The latest attempt's.
	attempt  *attempt   // Nil between two.
	round    *round     // The latest.
	queued   bool       // The attempt may be in the nodes' queues.
	followed bool       // It has waited behind another call of its client.
	cutOff   bool       // Its latest round did not reach a majority.
	resumes  *wire.Handle

	full     bool          // Its latest attempt had a majority, but did not fit beside the semaphore's other holders.
	backoff  time.Duration // Grows with each split vote.
	obstacle error         // Why it has not won so far.

	lease   *Lease // Once it has one.
	place   line.Place[*Lease]
	blocked blocked
	head    line.Head
}

func newCall(ctx context.Context, l *lock, now claim.Instant) *call {
	return &call{
		lock: l, client: l.client, values: ctx, signal: newSignal(), backoff: time.Millisecond,
		owner: l.client.tickets.next(now, l.client.id),
	}
}

func (c *call) run(ctx context.Context, strategy func(*call, context.Context) error) (*Lease, error) {
	if !c.client.enter() {
		return nil, ErrClosed
	}
	defer c.client.busy.Done()
	if err := strategy(c, ctx); err != nil {
		c.withdraw()
		return nil, err
	}
	return c.lease, nil
}

// send posts a round of the present attempt, starting one if there is none. With
// a fence of 0 it proposes a new one.
func (c *call) send(ctx context.Context, verb wire.Verb, fence uint64, urgency panel.Urgency) *round {
	if c.attempt == nil {
		c.owner, c.queued = c.owner.NextAttempt(), false
		c.attempt = newAttempt(c.lock, c.owner, c.signal)
		c.attempt.mayShare = c.round == nil && c.lock.kind != wire.Multi && verb != wire.Resume && !c.followed
	}
	a, now := c.attempt, c.client.now()
	r := a.newRound(now, verb, claim.Win{Fence: fence})
	r.Life, r.Urgency, r.listener = c.lock.firstLife(), urgency, asker{a}
	r.Heavy = c.obstacle != nil || verb == wire.Confirm
	if verb != wire.Queue {
		r.signal = c.signal
	}
	if deadline, bounded := ctx.Deadline(); bounded {
		r.Deadline = now.Mono + time.Until(deadline)
	}
	if verb == wire.Resume {
		r.Details = c.detached()
	} else if (verb == wire.Take || verb == wire.Queue) && !c.lock.takesHandOff() {
		r.Details = wire.WakeOnly{}
	}
	a.mu.Lock()
	a.latest, c.round = r, r
	a.mu.Unlock()
	return r.post()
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
		if c.client.closed() {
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
		votes := r.tally()
		switch progress := c.progress(); {
		case progress.Majority:
			return true, nil
		case votes.complete(), votes.unreachable(), votes.lost() && votes.reached():
			return false, nil
		case progress.Short && votes.no == 0: // Only the last nodes can make it enough.
			stragglers = nil
		case stragglers == nil && (votes.won() || votes.reached() && c.impatient()):
			grace := c.fewRoundTrips()
			if !votes.won() && !r.mayAnswerWithin(grace) {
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
	recent := wire.Owner{Arrival: c.client.now().Add(-c.client.config.NodeTimeout).Microseconds(), Client: c.client.id}.Ticket()
	return c.resumes == nil && c.round.where(func(a voter.Answer) bool { return a.Says(wire.Held) && a.Reply.Ticket > recent }) != 0
}

// fewRoundTrips is time enough for what is under way to arrive.
func (c *call) fewRoundTrips() time.Duration {
	return max(2*(c.client.now().Mono-c.round.began.Mono), 2*c.lock.part.Latency(), c.backoff)
}

// conclude begins the lease of an attempt that has a majority. A permit may need a census. If the
// fence is not proven, or much of the validity is spent, it takes one more round. It
// reports false if that fails, and the attempt must then be given up.
func (c *call) conclude(ctx context.Context) (bool, error) {
	if fits, err := c.count(ctx); !fits {
		return false, err
	}
	fence, begun := c.begin(2 * c.lock.terms.Validity / 3)
	if begun {
		return true, nil
	}
	r := c.send(ctx, wire.Confirm, fence, panel.FollowUp)
	err := r.await(ctx, func(votes tally) bool {
		if votes.won() {
			_, begun = c.begin(1)
		}
		return begun || votes.lost() || votes.complete() || c.client.closed()
	})
	switch {
	case err != nil:
		return false, c.interrupted(ctx)
	case !begun && c.client.closed():
		return false, ErrClosed
	case !begun:
		c.obstacle = r.noQuorum("confirmed the grant")
	}
	return begun, nil
}

// begin starts the lease if its fence is proven and at least so much validity is
// left. It returns the proven fence or 0.
func (c *call) begin(least time.Duration) (fence uint64, begun bool) {
	a := c.attempt
	now := a.enter()
	defer a.leave(now)
	if c.client.closed() {
		return 0, false
	}
	win := a.claim.Begin(now, least)
	if a.claim.Phase() != claim.Held {
		return win.Fence, false
	}
	a.win, a.signal, a.latest = win, nil, nil
	a.active, a.sharers, a.first.values = 1, 1, c.values
	c.lease = &a.first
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
	c.client.unregister(a)
	if !sent {
		return
	}
	r := a.release(c.client.now(), wire.Release)
	if !c.queued && c.round.Verb != wire.Confirm {
		r.To &^= c.round.saying(wire.Held)
	}
	if c.resumes != nil {
		r.Verb, r.Details, r.Heavy = wire.Restore, c.detached(), true
	}
	r.postRelease()
}

// stopped is the error of a call that Close or its context has ended.
func (c *call) stopped(ctx context.Context) error {
	if c.client.closed() {
		return ErrClosed
	}
	return c.interrupted(ctx)
}

// interrupted is the error of a call whose context has ended.
func (c *call) interrupted(ctx context.Context) error {
	obstacle := c.obstacle
	if obstacle == nil {
		// Silence is no fault of nodes that are still working through earlier calls.
		if votes := c.round.tally(); !votes.unreachable() && !votes.reached() && c.lock.part.Overloaded(c.round.Began) {
			obstacle = errOverloaded
		} else {
			obstacle = c.judge().err
		}
	}
	return &gaveUp{contextError(ctx), obstacle}
}

// backOff doubles the time allowed for a split vote to settle, and returns a
// random part of it, by which rivals fall out of step.
func (c *call) backOff() time.Duration {
	c.backoff = min(2*c.backoff, pollInterval)
	return c.backoff/2 + rand.N(c.backoff/2)
}

type outcome uint8

const (
	outcomeNoQuorum outcome = iota
	outcomeHeld             // The same holder or waiter is in the way on a majority.
	outcomeSplit            // Nobody is seen to have a majority.
)

// verdict is the reading of a round that did not give a majority.
type verdict struct {
	outcome    outcome
	err        error
	short      bool // A majority granted, but that was not enough, and no rival is the reason.
	older      bool // An older ticket was in the way.
	unfinished bool // A node is still removing the dead, and should be asked again at once.
	place      int  // Of the name that is in the way.
	// announced is how long the name can free only by a release, which sends a message.
	announced time.Duration
	frees     time.Duration // When expiry alone frees a majority; 0 if unknown.
}

func (c *call) judge() verdict {
	votes, answers := c.round.snapshot()
	if !votes.reached() {
		return verdict{outcome: outcomeNoQuorum, err: c.round.noQuorum("granted")}
	}
	v, ticket := verdict{outcome: outcomeSplit, err: ErrHeld}, c.round.Value.Owner.Ticket()
	if c.attempt != nil && c.progress().Short {
		err := c.round.notEnough("granted", nil)
		if votes.no == 0 {
			return verdict{outcome: outcomeNoQuorum, err: err, short: true}
		}
		if granted := c.round.where(saysYes); c.lock.part.View().Objection(granted, granted) != nil {
			v.err = err
		}
	}
	sightings := map[string]int{}
	var lives []time.Duration
	var commonest *wire.Reply
	foreign := false
	for _, answer := range answers {
		if !answer.Says(wire.Held) {
			continue
		}
		held := answer.Reply
		if sightings[held.Identity]++; sightings[held.Identity] >= votes.quorum() {
			v.outcome = outcomeHeld
		}
		if commonest == nil || sightings[held.Identity] > sightings[commonest.Identity] {
			commonest = held
		}
		v.older = v.older || held.Ticket < ticket // A foreign holder has none, and is older.
		foreign = foreign || held.Ticket == ""
		lives, v.unfinished = append(lives, held.Life), v.unfinished || held.Identity == wire.Unfinished
	}
	if commonest != nil && errors.Is(v.err, ErrHeld) {
		v.err, v.place = &heldError{commonest, c.client.now().Wall}, min(commonest.Place, len(c.lock.names)-1)
	}
	slices.Sort(lives)
	if needed := votes.quorum() - votes.yes; needed > 0 && needed <= len(lives) {
		v.frees = lives[needed-1]
	}
	if !foreign && c.lock.kind != wire.Semaphore { // Permits expire one by one.
		v.announced = v.frees
	}
	return v
}

// try acquires the lock unless somebody holds it or is ahead in line. Callers
// that split the nodes withdraw, all but the oldest, so one of them wins.
func (c *call) try(ctx context.Context) error {
	verb := wire.Try
	if c.resumes != nil {
		verb = wire.Resume
	}
	var giveUp time.Duration
	for yields := 0; ; {
		won, err := c.tryOnce(ctx, verb)
		if won || err != nil {
			return err
		}
		if giveUp == 0 {
			giveUp = c.client.now().Mono + c.client.config.NodeTimeout
		}
		v := c.judge()
		if c.round.Verb == wire.Confirm { // The grant could not be confirmed.
			v.err = c.obstacle
		}
		if v.unfinished && c.resumes == nil {
			c.withdraw()
			giveUp = 0
			continue
		}
		if v.outcome == outcomeHeld {
			c.resumes = nil // The detached value has lost its majority: swapping it back would only strand it.
		}
		c.withdraw()
		if v.short {
			return v.err
		}
		if v.outcome == outcomeNoQuorum {
			c.round.awaitStragglers(ctx, c.client.now())
			return c.round.noQuorum("granted")
		}
		if c.full || v.older && c.resumes == nil {
			yields++
		}
		if c.obstacle = v.err; v.outcome == outcomeHeld || yields == maxYields || c.client.now().Mono > giveUp {
			return v.err
		}
		pause := c.backOff()
		if c.full || v.older {
			pause += c.fewRoundTrips()
		}
		if c.client.pause(ctx, pause) != nil {
			return c.stopped(ctx)
		}
	}
}

// tryOnce makes one attempt that does not queue.
func (c *call) tryOnce(ctx context.Context, verb wire.Verb) (bool, error) {
	c.full = false
	won, err := c.ask(ctx, verb)
	if !won && err == nil && c.leadsSplit() {
		won, err = c.move(ctx)
	}
	if !won {
		return false, err
	}
	return c.conclude(ctx)
}

// leadsSplit reports that a try for one name has some nodes, and that only younger
// tickets have others. Those will withdraw, and it can claim their nodes.
func (c *call) leadsSplit() bool {
	if c.round.Verb != wire.Try || c.lock.kind.Shared() || !c.lock.takesHandOff() || c.progress().Holding == 0 {
		return false
	}
	v := c.judge()
	return v.outcome == outcomeSplit && !v.older
}

// move asks for the nodes that younger tries have. Those are about to leave, so it waits a little for hand-offs.
func (c *call) move(ctx context.Context) (bool, error) {
	r := c.send(ctx, wire.Move, 0, panel.FollowUp)
	c.queued = true
	err := r.await(ctx, func(votes tally) bool {
		return c.progress().Majority || votes.reached() || votes.unreachable() || c.client.closed()
	})
	if err != nil {
		return false, c.stopped(ctx)
	}
	s, err := c.sleep(ctx, c.fewRoundTrips()*3/2)
	return s.Majority, err
}
