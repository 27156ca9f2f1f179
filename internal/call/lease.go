package call

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// Holding a lock.

// Lease is one acquisition of a lock. Package redlock gives the contracts of its methods.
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

// Fence is constant.
func (l *Lease) Fence() uint64 { return l.attempt.win.Fence }

// Err is nil while the lease is valid.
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
		if l.finish(a.lock.Engine.Report.Failed("hold", a.lock.Name, ErrExpired)); a.active == 0 {
			a.claim.End(now, claim.Expired)
		}
	}
	return l.cause
}

// Until returns the end of the lease, and the present.
func (l *Lease) Until() (end, present claim.Instant) {
	now := l.attempt.enter()
	defer l.attempt.leave(now)
	ended, until := l.check(now) != nil, l.attempt.claim.Until()
	if ended && until.After(now) {
		return now, now
	}
	if l.limit != nil && until.After(l.limit.end) {
		until = l.limit.end
	}
	return until, now
}

// Name is the lock's.
func (l *Lease) Name() string { return l.attempt.lock.Name }

// Extend has the lease last at least ttl.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	a := l.attempt
	if err := l.lost(); err != nil {
		return err
	}
	now := a.enter()
	a.claim.Extend(now, ttl)
	return l.renewNow(ctx, now)
}

// Downgrade makes a writer a reader.
func (l *Lease) Downgrade(ctx context.Context) error {
	a := l.attempt
	now := a.enter()
	var err error
	switch cause := l.check(now); {
	case cause != nil:
		err = asLost(cause)
	case a.lock.Kind != wire.Mutex:
		err = Invalid("only a writer can be downgraded, and the kind of this lease is %q", a.lock.Kind)
	case a.active > 1:
		err = errShared
	}
	if err != nil {
		a.leave(now)
		return err
	}
	reader := *a.lock
	reader.Kind = wire.Read
	a.changed.Store(&reader)
	return l.renewNow(ctx, now)
}

// Proclaim changes a leader's value.
func (l *Lease) Proclaim(ctx context.Context, value string) error {
	a := l.attempt
	now := a.enter()
	kind := a.held().Kind
	if l.turn != nil {
		kind = l.turn.lock.Kind
	}
	err := asLost(l.check(now))
	if err == nil && kind != wire.Election {
		err = Invalid("only the leader of an election has a value, and the kind of this lease is %q", kind)
	}
	if err != nil {
		a.leave(now)
		return err
	}
	leader := *a.held()
	leader.Proclaimed, leader.version = value, leader.version+1
	a.changed.Store(&leader)
	return l.renewNow(ctx, now)
}

// renewNow leaves the attempt, which the caller has entered, and waits for a renewal.
func (l *Lease) renewNow(ctx context.Context, now claim.Instant) error {
	a := l.attempt
	until := a.claim.Until()
	a.leave(now)
	r := a.renew(until, NewSignal())
	if ctx.Err() != nil {
		return ContextError(ctx)
	}
	// A lost round may yet turn out to have lost the lease.
	err := r.Await(ctx, func(votes claim.Tally) bool {
		return votes.Won() || votes.Complete() || votes.Unreachable() || l.Err() != nil
	})
	if lost := l.lost(); lost != nil {
		if engine := a.lock.Engine; errors.Is(lost, errGone) && engine.Enter() {
			a.release(now, wire.Release).await(0) // So that the lock is free once the caller knows.
			engine.Busy.Done()
		}
		return lost
	}
	if err == nil && !r.Tally().Won() && !r.dropped() {
		r.AwaitStragglers(ctx, a.lock.Engine.Now())
		return r.NoQuorum("confirmed")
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
