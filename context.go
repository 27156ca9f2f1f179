package redlock

// Contexts that end with a lease and carry it, and the re-entry that they allow.
//
// Cancelling a context calls its parent's methods, and a parent may be the user's
// own type, which could block. So what a lease cancels is always the child of a
// standard context, and ending a lease runs none of the user's code.

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// Context returns a context that ends with the lease, and [context.Cause] then
// gives what [Lease.Err] does. It has the values of the context that acquired
// the lease, but not its cancellation. Locking with it re-enters the lease.
//
// The contexts of a lease end before its release is sent, also when
// [Client.ForceUnlock] revokes it.
func (l *Lease) Context() context.Context {
	l.ownOnce.Do(func() { l.own, _ = l.watch(context.WithoutCancel(l.values)) })
	return l.own
}

// NewContext returns a context that ends with ctx or with the lease, and with
// which locking re-enters the lease. With a nil lease it hides the leases that
// ctx carries, for work that must take its own turn.
func NewContext(ctx context.Context, lease *Lease) context.Context {
	if lease == nil {
		return &carrier{Context: ctx}
	}
	parent, unlink := context.WithCancel(ctx)
	derived, w := lease.watch(parent)
	// A long lease must not collect the contexts of short requests, nor the other way round.
	context.AfterFunc(derived, func() {
		unlink()
		lease.attempt.mu.Lock()
		defer lease.attempt.mu.Unlock()
		if lease.cause == nil {
			lease.contexts.remove(w)
		}
	})
	return derived
}

// contexts are those that end with a lease. They are guarded by attempt.mu until
// the lease ends, and constant from then on.
type contexts struct {
	watchers []*watcher
	cause    error
	once     sync.Once
}

type watcher struct {
	cancel context.CancelCauseFunc
	index  int // Among the watchers.
}

// end returns once all have been cancelled, by this call or another.
func (c *contexts) end() {
	c.once.Do(func() {
		for _, w := range c.watchers {
			w.cancel(c.cause)
		}
	})
}

func (c *contexts) remove(w *watcher) {
	last := len(c.watchers) - 1
	c.watchers[w.index], c.watchers[last].index = c.watchers[last], w.index
	c.watchers = slices.Delete(c.watchers, last, last+1)
}

// watch derives a context that carries l and ends with it. The parent must have
// been made by package context's WithCancel or WithoutCancel.
func (l *Lease) watch(parent context.Context) (context.Context, *watcher) {
	ctx, cancel := context.WithCancelCause(&carrier{Context: parent, lease: l})
	w := &watcher{cancel: cancel}
	now := l.attempt.enter()
	cause := l.check(now)
	if cause == nil {
		if l.contexts == nil {
			l.contexts = new(contexts)
		}
		w.index, l.contexts.watchers = len(l.contexts.watchers), append(l.contexts.watchers, w)
	}
	l.attempt.leave(now)
	if cause != nil {
		cancel(cause)
	}
	return ctx, w
}

// carrier is a context that carries a lease, or with none hides those outside it.
type carrier struct {
	context.Context
	lease *Lease
}

type carrierKey struct{}

func (c *carrier) Value(key any) any {
	if key == (carrierKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func carried(ctx context.Context) *carrier {
	c, _ := ctx.Value(carrierKey{}).(*carrier)
	return c
}

// reenter returns a new lease on a grant that ctx carries and that covers l. It
// returns nothing if l is a matter for the nodes, and ErrInvalid if waiting for
// it would be waiting for oneself.
func (l *lock) reenter(ctx context.Context) (*Lease, error) {
	var conflict *lock
	for c := carried(ctx); c != nil && c.lease != nil; c = carried(c.Context) {
		outer := c.lease.attempt.lock
		if outer.client != l.client || l.kind == wire.Semaphore && outer.kind == wire.Semaphore {
			continue
		}
		switch common := countCommon(outer.names, l.names); {
		case common == len(l.names) && outer.covers(l):
			if lease := c.lease.share(ctx, l); lease != nil {
				lease.attempt.holdFor(l.terms.MinHold)
				return lease, nil
			}
		case common > 0 && c.lease.Err() == nil:
			conflict = outer
		}
	}
	if conflict != nil {
		return nil, invalid("the context holds a %s lease on %q, which overlaps this %s lock without covering it: unlock that first",
			kinds[conflict.kind], conflict.name, kinds[l.kind])
	}
	return nil, nil
}

// covers reports whether holding l is at least as strong as holding inner.
func (l *lock) covers(inner *lock) bool {
	switch inner.kind {
	case wire.Semaphore:
		return false
	case wire.Election:
		return l.kind == wire.Election && l.proposal == inner.proposal
	case wire.Read:
		return l.kind != wire.Semaphore
	default:
		return !l.kind.Shared()
	}
}

func countCommon(sorted, names []string) (count int) {
	for _, name := range names {
		if _, found := slices.BinarySearch(sorted, name); found {
			count++
		}
	}
	return count
}

// limit is a re-entered lease's own maximum hold.
type limit struct {
	end   claim.Instant
	timer *time.Timer
}

// share returns another lease on l's grant, or nil if l has ended. Of the inner
// lock's options only the holds apply: the grant keeps its TTL.
func (l *Lease) share(ctx context.Context, inner *lock) *Lease {
	a := l.attempt
	now := a.enter()
	defer a.leave(now)
	if l.check(now) != nil {
		return nil
	}
	lease := &Lease{attempt: a, values: ctx}
	if a.inner == nil {
		a.inner = map[*Lease]struct{}{}
	}
	a.inner[lease] = struct{}{}
	a.active++
	a.sharers++
	if hold := inner.terms.MaxHold; hold > 0 {
		lease.limit = &limit{end: now.Add(hold), timer: time.AfterFunc(hold, func() { _ = lease.Err() })}
	}
	return lease
}

// holdFor lengthens the minimum hold, if need be, and writes it to the nodes.
func (a *attempt) holdFor(hold time.Duration) {
	if hold <= 0 {
		return
	}
	now := a.enter()
	grew, until := a.claim.HoldFor(now, hold), a.claim.Until()
	a.holdGrew = a.holdGrew || grew
	a.leave(now)
	if grew {
		a.renew(until, newSignal())
	}
}
