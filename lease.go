package redlock

import (
	"context"
	"time"

	"github.com/redlock/redlock/internal/call"
)

// Lease is one acquisition of a lock. It is safe for concurrent use. Once it
// has ended, by Unlock, Detach or loss, it never comes back.
type Lease call.Lease

func (l *Lease) inner() *call.Lease { return (*call.Lease)(l) }

// Fence returns a number below 2^53 that is above the fence of every earlier
// lease that conflicts with this one. A permit's is also above that of every lease
// of the name that was granted before it was asked for. Storage that remembers the
// highest fence it has seen can refuse the writes of a holder that was paused past its lease.
func (l *Lease) Fence() uint64 { return l.inner().Fence() }

// Err returns nil while the lease is valid. Afterwards it returns an error
// matching [ErrLost], or [context.Canceled] if Unlock or Detach came first. It
// reads the clock itself, so unlike the context it is correct immediately after the
// process was paused.
func (l *Lease) Err() error { return l.inner().Err() }

// Until returns the time at which the lease ends if it is not renewed. Renewal moves it, to no
// more than RestartGuard ahead. While the client has just begun to lock, it is at most 2 seconds
// ahead. For a lease that has ended it is in the past.
func (l *Lease) Until() time.Time {
	present := time.Now()
	end, now := l.inner().Until()
	return timeOf(end, now, present)
}

// Context returns a context that ends with the lease, and [context.Cause] then
// gives what [Lease.Err] does. It has the values of the context that acquired
// the lease, but not its cancellation. Locking with it re-enters the lease.
//
// The contexts of a lease end before its release is sent, also when
// [Client.ForceUnlock] revokes it.
func (l *Lease) Context() context.Context { return l.inner().Context() }

// NewContext returns a context that ends with ctx or with the lease, and with
// which locking re-enters the lease. With a nil lease it hides the leases that
// ctx carries, for work that must take its own turn.
func NewContext(ctx context.Context, lease *Lease) context.Context {
	return call.NewContext(ctx, lease.inner())
}

// Extend makes the lease last at least ttl from now, minus the allowance for clock drift.
// WithMaxHold still applies, and a majority of nodes must stay reachable.
// It never shortens the lease. It returns [ErrLost] if the lease has ended. After
// [ErrNoQuorum] or the end of ctx the lease is unchanged, and the extension is
// retried in the background.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	err := checkSpan("the TTL", ttl)
	if err == nil {
		err = l.inner().Extend(ctx, ttl)
	}
	return failed("extend", l.inner().Name(), err)
}

// Downgrade turns a writer's lease into a reader's, with no moment at which another
// writer could get in. The lease keeps its fence, its contexts and its options. Readers
// may hold the lock as soon as it is called, so finish writing first.
//
// It returns [ErrLost] if the lease has ended, and [ErrInvalid] if it is not a writer's
// of one name or a re-entered lease shares it. After [ErrNoQuorum] or the end of ctx the
// lease is still changed to a reader's, and the nodes are told in the background.
func (l *Lease) Downgrade(ctx context.Context) error {
	return failed("downgrade", l.inner().Name(), l.inner().Downgrade(ctx))
}

// Proclaim changes a leader's value within its term. The lease keeps its fence, and
// [Election.Leader] gives the new value once Proclaim has returned nil. If calls overlap,
// the one that began last wins. To re-enter the lease, campaign with the new value.
//
// It returns [ErrLost] if the lease has ended, and [ErrInvalid] if it is not an election's
// or the value is too long. After [ErrNoQuorum] or the end of ctx the value is still
// changed, and the nodes are told in the background.
func (l *Lease) Proclaim(ctx context.Context, value string) error {
	err := checkText("the value", value)
	if err == nil {
		err = l.inner().Proclaim(ctx, value)
	}
	return failed("proclaim", l.inner().Name(), err)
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
	return l.inner().Unlock()
}
