package redlock

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// Lease is one acquisition of a lock. It is safe for concurrent use. Once it
// has ended, by Unlock, Detach or loss, it never comes back.
type Lease struct {
	attempt *attempt
	values  context.Context // That of the call that acquired it.

	// Guarded by attempt.mu.
	cause    error // Why it ended; context.Canceled if the holder ended it.
	limit    *limit
	turn     *turn     // Nil unless it is a re-entry.
	contexts *contexts // Nil until one is asked for.
	given    bool      // It was unlocked or detached.

	ownOnce sync.Once
	own     context.Context // What Context returns.

	unlockOnce sync.Once
	unlockErr  error
}

// Fence returns a number below 2^53 that is above the fence of every earlier
// lease that conflicts with this one. Storage that remembers the highest fence
// it has seen can refuse the writes of a holder that was paused past its lease.
func (l *Lease) Fence() uint64 { return l.attempt.win.Fence }

// Err returns nil while the lease is valid. Afterwards it returns an error
// matching [ErrLost], or [context.Canceled] if Unlock or Detach came first. It
// reads the clock itself, so unlike the context it is correct immediately after the
// process was paused.
func (l *Lease) Err() error {
	now := l.attempt.enter()
	defer l.attempt.leave(now)
	return l.check(now)
}

// check is Err. If that is not nil, leave will see that the lease's contexts have
// ended, even while another goroutine is still ending them. It needs attempt.mu.
func (l *Lease) check(now claim.Instant) error {
	a := l.attempt
	switch {
	case l.cause != nil:
		l.endContexts()
	case !a.claim.Tick(now):
		l.finish(a.lossErr())
	case l.limit != nil && !l.limit.end.After(now):
		if l.finish(failed("hold", a.lock.name, errExpired)); a.active == 0 {
			a.claim.End(now, claim.Expired)
		}
	}
	return l.cause
}

// Until returns the time at which the lease ends if it is not renewed. Renewal moves it, to no
// more than RestartGuard ahead. For a lease that has ended it is in the past.
func (l *Lease) Until() time.Time {
	present := time.Now()
	now := l.attempt.enter()
	defer l.attempt.leave(now)
	ended, until := l.check(now) != nil, l.attempt.claim.Until()
	if ended && until.After(now) {
		return present
	}
	if l.limit != nil && until.After(l.limit.end) {
		until = l.limit.end
	}
	return timeOf(until, now, present)
}

// Extend makes the lease last at least ttl from now, minus the allowance for clock drift.
// WithMaxHold still applies, and a majority of nodes must stay reachable.
// It never shortens the lease. It returns [ErrLost] if the lease has ended. After
// [ErrNoQuorum] or the end of ctx the lease is unchanged, and the extension is
// retried in the background.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	return failed("extend", l.attempt.lock.name, l.extend(ctx, ttl))
}

func (l *Lease) extend(ctx context.Context, ttl time.Duration) error {
	a := l.attempt
	if err := cmp.Or(checkSpan("the TTL", ttl), l.lost()); err != nil {
		return err
	}
	now := a.enter()
	a.claim.Extend(now, ttl)
	return l.renewNow(ctx, now)
}

// Downgrade turns a writer's lease into a reader's, with no moment at which another
// writer could get in. The lease keeps its fence, its contexts and its options. Readers
// may hold the lock as soon as it is called, so finish writing first.
//
// It returns [ErrLost] if the lease has ended, and [ErrInvalid] if it is not a writer's
// of one name or a re-entered lease shares it. After [ErrNoQuorum] or the end of ctx the
// lease is still changed to a reader's, and the nodes are told in the background.
func (l *Lease) Downgrade(ctx context.Context) error {
	return failed("downgrade", l.attempt.lock.name, l.downgrade(ctx))
}

func (l *Lease) downgrade(ctx context.Context) error {
	a := l.attempt
	now := a.enter()
	var err error
	switch cause := l.check(now); {
	case cause != nil:
		err = asLost(cause)
	case a.lock.kind != wire.Mutex:
		err = invalid("only a writer can be downgraded, and the kind of this lease is %q", kinds[a.lock.kind])
	case a.active > 1:
		err = errShared
	}
	if err != nil {
		a.leave(now)
		return err
	}
	reader := *a.lock
	reader.kind = wire.Read
	a.changed.Store(&reader)
	return l.renewNow(ctx, now)
}

// Proclaim changes a leader's value within its term. The lease keeps its fence, and
// [Election.Leader] gives the new value once Proclaim has returned nil. If calls overlap,
// the one that began last wins. To re-enter the lease, campaign with the new value.
//
// It returns [ErrLost] if the lease has ended, and [ErrInvalid] if it is not an election's
// or the value is too long. After [ErrNoQuorum] or the end of ctx the value is still
// changed, and the nodes are told in the background.
func (l *Lease) Proclaim(ctx context.Context, value string) error {
	return failed("proclaim", l.attempt.lock.name, l.proclaim(ctx, value))
}

func (l *Lease) proclaim(ctx context.Context, value string) error {
	a := l.attempt
	now := a.enter()
	kind := a.held().kind
	if l.turn != nil {
		kind = l.turn.lock.kind
	}
	err := cmp.Or(checkText("the value", value), asLost(l.check(now)))
	if err == nil && kind != wire.Election {
		err = invalid("only the leader of an election has a value, and the kind of this lease is %q", kinds[kind])
	}
	if err != nil {
		a.leave(now)
		return err
	}
	leader := *a.held()
	leader.proclaimed, leader.version = value, leader.version+1
	a.changed.Store(&leader)
	return l.renewNow(ctx, now)
}

// renewNow leaves the attempt, which the caller has entered, and waits for a renewal.
func (l *Lease) renewNow(ctx context.Context, now claim.Instant) error {
	a := l.attempt
	until := a.claim.Until()
	a.leave(now)
	r := a.renew(until, newSignal())
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	// A lost round may yet turn out to have lost the lease.
	err := r.await(ctx, func(votes tally) bool {
		return votes.won() || votes.complete() || votes.unreachable() || l.Err() != nil
	})
	if lost := l.lost(); lost != nil {
		if client := a.lock.client; errors.Is(lost, errGone) && client.enter() {
			a.release(now, wire.Release).await(0) // So that the lock is free once the caller knows.
			client.busy.Done()
		}
		return lost
	}
	if err == nil && !r.tally().won() && !r.dropped() {
		r.awaitStragglers(ctx, a.lock.client.now())
		return r.noQuorum("confirmed")
	}
	return err
}

// lost is nil while the lease is valid, and then why it is not, matching ErrLost.
func (l *Lease) lost() error { return asLost(l.Err()) }

// lossOf is nil for a lease that its holder ended.
func lossOf(cause error) error {
	if errors.Is(cause, context.Canceled) {
		return nil
	}
	return cause
}

func asLost(cause error) error {
	if errors.Is(cause, context.Canceled) {
		return errGivenUp
	}
	return errors.Unwrap(cause)
}

// Unlock ends the lease, and then releases the lock unless other leases share it
// by re-entry. That takes one round trip, even if ctx has ended.
//
// It returns [ErrLost] if the lease had ended before, or if the nodes show that it was
// lost before its [Lease.Until] has passed. It returns [ErrNoQuorum] if the
// lock will have to expire by itself. A second call returns the same result as the first.
// On a nil or detached lease it does nothing.
func (l *Lease) Unlock(_ context.Context) error {
	if l == nil {
		return nil
	}
	l.unlockOnce.Do(func() { l.unlockErr = failed("unlock", l.attempt.lock.name, l.unlock()) })
	return l.unlockErr
}

func (l *Lease) unlock() error {
	a, client := l.attempt, l.attempt.lock.client
	// Entering first makes a Close that follows the lease's end wait for the release.
	open := client.enter()
	if open {
		defer client.busy.Done()
	}
	now := a.enter()
	if a.holdGrew && a.sharers == 1 && !l.given { // A release only shortens, so write the hold once more.
		until := a.claim.Until()
		a.leave(now)
		_ = a.renew(until, newSignal()).await(context.Background(), tally.decided) // It cannot fail without a deadline.
		now = a.enter()
	}
	if l.given {
		a.leave(now)
		return nil
	}
	lost := errors.Unwrap(l.check(now))
	until := a.claim.Until()
	last, hold, had := l.giveUp(now), a.claim.HoldLeft(now), a.claim.Live(now)
	a.leave(now)
	switch {
	case !last:
		return lost
	case !open:
		return cmp.Or(lost, ErrClosed)
	}

	r := a.release(now, wire.Release)
	if hold > 0 {
		r.Verb, r.Life, r.Heavy = wire.Hold, hold, true
	}
	gone := r.await(had)
	if gone && until.After(client.now()) { // Later, the key may simply have expired.
		return cmp.Or(lost, errGone)
	}
	if lost == nil && !gone && !r.tally().reached() {
		r.awaitStragglers(context.Background(), client.now())
		return r.noQuorum("released")
	}
	return lost
}

// divide returns that many more leases on a reader's grant, for other callers.
func (a *attempt) divide(count int) []*Lease {
	leases := make([]*Lease, count)
	now := a.enter()
	defer a.leave(now)
	a.others, a.active, a.sharers = make([]Lease, count), a.active+int32(count), a.sharers+int32(count)
	for i := range leases {
		leases[i] = &a.others[i]
		leases[i].attempt = a
		_ = leases[i].check(now) // The grant may have been lost already.
	}
	return leases
}

// giveUp ends l at its holder's wish, and reports whether it was the last lease
// of its attempt. It needs attempt.mu.
func (l *Lease) giveUp(now claim.Instant) (last bool) {
	a := l.attempt
	l.given = true
	l.finish(context.Canceled)
	if a.sharers--; a.active == 0 {
		a.claim.End(now, claim.GivenUp)
	}
	return a.sharers == 0
}

// finish ends l, unless it has ended. It needs attempt.mu.
func (l *Lease) finish(cause error) {
	if l.cause != nil {
		return
	}
	l.cause = cause
	l.attempt.active--
	if a := l.attempt; l.turn != nil {
		a.turns.end(l)
	} else if a.others != nil {
		a.endings = append(a.endings, lossOf(cause))
	}
	if l.limit != nil {
		l.limit.timer.Stop()
	}
	if l.contexts != nil {
		l.contexts.cause = cause
	}
	l.endContexts()
}

// endContexts has leave end the contexts of a lease that has ended. It needs attempt.mu.
func (l *Lease) endContexts() {
	if l.contexts != nil {
		l.attempt.finished = append(l.attempt.finished, l.contexts)
	}
}

// release is the last round of an attempt that is over.
type release struct {
	*round
	lock *lock
}

// await posts the release, and waits until a majority has answered or cannot. It
// waits on while the nodes that had the key may yet show it gone from a majority,
// and reports that.
func (r release) await(had claim.NodeSet) (gone bool) {
	r.signal = newSignal()
	r.postRelease()
	_ = r.round.await(context.Background(), func(votes tally) bool { // It cannot fail without a deadline.
		missing := votes.no > 0 && r.saying(wire.Gone)&had != 0
		gone = missing && votes.nodes-votes.no < votes.quorum()
		return votes.won() || gone || votes.complete() || votes.unreachable() || votes.reached() && !missing
	})
	return gone
}

// release returns a round that is kept, through outages too, for every node that
// may have run something for the attempt.
func (a *attempt) release(now claim.Instant, verb wire.Verb) release {
	r := release{a.newRound(now, verb, a.win), a.lock}
	r.Undoes, r.Heavy, r.Locks, r.Obsolete = true, verb != wire.Release, false, nil
	return r
}

// postRelease makes Close wait for the release. The caller must have entered the client.
func (r release) postRelease() {
	if r.To == 0 {
		return
	}
	r.Urgency, r.listener = panel.FollowUp, releaser{r.lock}
	r.lock.client.busy.Add(1)
	r.post()
}

// releaser listens to releases.
type releaser struct{ *lock }

// prepare proposes one fence to all nodes for a hand-off. If each chose its own,
// they would not agree.
func (p releaser) prepare(r *round, now claim.Instant) bool {
	r.HandOn = p.part.proposeFence(r, now, p.bucket)
	return true
}

// hear takes a missing key for a yes, if the node has forgotten or this very release may have deleted it.
func (releaser) hear(_ *round, _ claim.NodeSet, answer voter.Answer) voter.Answer {
	if answer.Says(wire.Gone) && (answer.Guarded() || answer.Repeated) {
		answer.Reply = nil
	}
	return answer
}

func (p releaser) counted(_ *round, _, after tally) {
	if after.complete() {
		p.client.busy.Done()
	}
}
