package redlock

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"
)

// Lease is one acquisition of a lock. It is safe for concurrent use. Once it
// has ended, by Unlock, Detach or loss, it never comes back.
type Lease struct {
	claim  *claim
	values context.Context // That of the call that acquired it.

	// Guarded by claim.mu.
	cause    error // Why it ended; context.Canceled if the holder ended it.
	limit    *limit
	contexts *contexts // Nil until one is asked for.
	given    bool      // It was unlocked or detached.

	unlockOnce sync.Once
	unlockErr  error
}

// Fence returns a number below 2^53 that is above the fence of every earlier
// lease that conflicts with this one. Storage that remembers the highest fence
// it has seen can refuse the writes of a holder that was paused past its lease.
func (l *Lease) Fence() uint64 { return l.claim.fence }

// Err returns nil while the lease is valid. Afterwards it returns an error
// matching [ErrLost], or [context.Canceled] if Unlock or Detach came first. It
// reads the clock itself, so unlike the context it is right straight after the
// process was paused.
func (l *Lease) Err() error {
	l.claim.mu.Lock()
	defer l.claim.mu.Unlock()
	return l.check(l.claim.lock.client.now())
}

// check is Err. It needs claim.mu.
func (l *Lease) check(now instant) error {
	if l.claim.valid(now) && l.limit != nil && !l.limit.end.after(now) {
		l.finish(failed("hold", l.claim.lock.name, errExpired))
		if l.claim.active == 0 {
			l.claim.end(now, errExpired)
		}
	}
	return l.cause
}

// Until returns the end of the validity as it stands. Renewal moves it, to no
// more than RestartGuard ahead. For a lease that has ended it is in the past.
func (l *Lease) Until() time.Time {
	l.claim.mu.Lock()
	defer l.claim.mu.Unlock()
	present := time.Now()
	now, until := l.claim.lock.client.now(), l.claim.until
	if l.check(now) != nil && until.after(now) {
		return present
	}
	if l.limit != nil && until.after(l.limit.end) {
		until = l.limit.end
	}
	return until.time(present, now)
}

// Extend makes the lease last at least ttl from now, less drift, and subject to
// WithMaxHold and to a majority staying in reach. It never shortens the lease.
// It returns [ErrLost] if the lease has ended. After [ErrNoQuorum] or the end of
// ctx the lease stands as it did, and the extension is retried in the background.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	return failed("extend", l.claim.lock.name, l.extend(ctx, ttl))
}

func (l *Lease) extend(ctx context.Context, ttl time.Duration) error {
	c := l.claim
	if err := checkSpan("the TTL", ttl); err != nil {
		return err
	}
	if err := l.lost(); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	if err := c.lock.client.admit(ctx); err != nil {
		return err
	}
	defer c.lock.client.dismiss()
	c.mu.Lock()
	now := l.claim.lock.client.now()
	c.askedFor = later(c.askedFor, now.add(ttl), now)
	c.mu.Unlock()
	r := c.renew(make(chan struct{}, 1))
	if r == nil {
		return l.lost()
	}
	// A lost round may yet turn out to have lost the lease.
	err := r.await(ctx, func(votes tally) bool {
		return votes.won() || votes.complete() || votes.unreachable() || l.Err() != nil
	})
	if lost := l.lost(); lost != nil {
		return lost
	}
	if err == nil && !r.tally().won() {
		r.awaitStragglers(ctx)
		return r.noQuorum("confirmed")
	}
	return err
}

// lost is nil while the lease is valid, and then why it is not, matching ErrLost.
func (l *Lease) lost() error { return asLost(l.Err()) }

func asLost(cause error) error {
	if errors.Is(cause, context.Canceled) {
		return errGivenUp
	}
	return errors.Unwrap(cause)
}

// Unlock ends the lease, and then releases the lock unless other leases share it
// by re-entry. That takes one round, which ctx does not cut short.
//
// It returns [ErrLost] if the lease had ended before, and [ErrNoQuorum] if the
// lock will have to expire by itself. A second call returns the first's result.
// On a nil or detached lease it does nothing.
func (l *Lease) Unlock(_ context.Context) error {
	if l == nil {
		return nil
	}
	l.unlockOnce.Do(func() { l.unlockErr = failed("unlock", l.claim.lock.name, l.unlock()) })
	return l.unlockErr
}

func (l *Lease) unlock() error {
	c, client := l.claim, l.claim.lock.client
	// Entering first makes a Close that follows the lease's end wait for the release.
	open := client.enter()
	if open {
		defer client.busy.Done()
	}
	c.mu.Lock()
	if c.holdGrew && c.sharers == 1 && !l.given { // A release only shortens, so write the hold once more.
		c.mu.Unlock()
		c.renew(make(chan struct{}, 1))
		c.mu.Lock()
	}
	if l.given {
		c.mu.Unlock()
		return nil
	}
	now := l.claim.lock.client.now()
	lost := errors.Unwrap(l.check(now))
	last, hold := l.giveUp(now), c.holdUntil-now.mono
	c.mu.Unlock()
	switch {
	case !last:
		return lost
	case !open:
		return cmp.Or(lost, ErrClosed)
	}

	_ = client.admit(context.Background()) // It cannot fail without a deadline.
	defer client.dismiss()
	r := c.release(0, func(r *round) {
		r.signal = make(chan struct{}, 1)
		if hold > 0 {
			r.verb, r.life, r.heavy = verbHold, milliseconds(hold), true
		}
	})
	for !r.tally().decided() {
		<-r.signal
	}
	if lost == nil && !r.tally().won() {
		r.awaitStragglers(context.Background())
		return r.noQuorum("released")
	}
	return lost
}

// giveUp ends l at its holder's wish, and reports whether it was the last lease
// on its claim. It needs claim.mu.
func (l *Lease) giveUp(now instant) (last bool) {
	c := l.claim
	l.given = true
	l.finish(context.Canceled)
	delete(c.inner, l)
	c.sharers--
	if c.active == 0 && c.held {
		c.end(now, nil)
	}
	return c.sharers == 0
}

// finish ends l and its contexts, unless it has ended. It needs claim.mu.
func (l *Lease) finish(cause error) {
	if l.cause != nil {
		return
	}
	l.cause = cause
	l.claim.active--
	if l.limit != nil {
		l.limit.timer.Stop()
	}
	if l.contexts != nil {
		l.contexts.cancel(cause)
	}
}
