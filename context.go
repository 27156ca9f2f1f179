package redlock

// Contexts that end with a lease and carry it, and the re-entry that they allow.

import (
	"context"
	"slices"
	"time"
)

// Context returns a context that ends with the lease, and [context.Cause] then
// gives what [Lease.Err] does. It has the values of the context that acquired
// the lease, but not its cancellation. Locking with it re-enters the lease.
func (l *Lease) Context() context.Context {
	l.claim.mu.Lock()
	defer l.claim.mu.Unlock()
	if l.contexts == nil || l.contexts.own == nil {
		own, _ := l.watch(context.WithoutCancel(l.values))
		l.contexts.own = own
	}
	return l.contexts.own
}

// NewContext returns a context that ends with ctx or with the lease, and with
// which locking re-enters the lease. With a nil lease it hides the leases that
// ctx carries, for work that must take its own turn.
func NewContext(ctx context.Context, lease *Lease) context.Context {
	if lease == nil {
		return &carrier{Context: ctx}
	}
	c := lease.claim
	c.mu.Lock()
	defer c.mu.Unlock()
	derived, w := lease.watch(ctx)
	if w != nil && ctx.Done() != nil {
		// A long lease must not collect the contexts of short requests.
		w.unhook = context.AfterFunc(ctx, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			lease.contexts.remove(w)
		})
	}
	return derived
}

// derive is NewContext for a caller that will end the lease before it is done with ctx.
func (l *Lease) derive(ctx context.Context) context.Context {
	l.claim.mu.Lock()
	defer l.claim.mu.Unlock()
	derived, _ := l.watch(ctx)
	return derived
}

// contexts are those that end with a lease. They are guarded by claim.mu.
type contexts struct {
	own      context.Context // What Lease.Context returns.
	watchers []*watcher
}

type watcher struct {
	cancel context.CancelCauseFunc
	unhook func() bool
	index  int // Among the watchers.
}

func (c *contexts) cancel(cause error) {
	for _, w := range c.watchers {
		w.cancel(cause)
		if w.unhook != nil {
			w.unhook()
		}
	}
	c.watchers = nil
}

func (c *contexts) remove(w *watcher) {
	if last := len(c.watchers) - 1; last >= 0 {
		c.watchers[w.index], c.watchers[last].index = c.watchers[last], w.index
		c.watchers = slices.Delete(c.watchers, last, last+1)
	}
}

// watch derives a context that carries l and ends with it. The watcher is nil if
// l has ended already. It needs claim.mu.
func (l *Lease) watch(parent context.Context) (context.Context, *watcher) {
	if l.contexts == nil {
		l.contexts = new(contexts)
	}
	ctx, cancel := context.WithCancelCause(&carrier{Context: parent, lease: l})
	if cause := l.check(l.claim.lock.client.now()); cause != nil {
		cancel(cause)
		return ctx, nil
	}
	w := &watcher{cancel: cancel, index: len(l.contexts.watchers)}
	l.contexts.watchers = append(l.contexts.watchers, w)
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
		outer := c.lease.claim.lock
		if outer.client != l.client || l.kind == codeSemaphore && outer.kind == codeSemaphore {
			continue
		}
		switch common := countCommon(outer.names, l.names); {
		case common == len(l.names) && outer.covers(l):
			if lease := c.lease.share(ctx, l); lease != nil {
				lease.claim.holdFor(l.minHold)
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
	case codeSemaphore:
		return false
	case codeElection:
		return l.kind == codeElection && l.proposal == inner.proposal
	case codeRead:
		return l.kind != codeSemaphore
	default:
		return !l.kind.shared()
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
	end   instant
	timer *time.Timer
}

// share returns another lease on l's grant, or nil if l has ended. Of the inner
// lock's options only the holds apply: the grant keeps its TTL.
func (l *Lease) share(ctx context.Context, inner *lock) *Lease {
	c := l.claim
	c.mu.Lock()
	defer c.mu.Unlock()
	now := l.claim.lock.client.now()
	if l.check(now) != nil {
		return nil
	}
	lease := &Lease{claim: c, values: ctx}
	if c.inner == nil {
		c.inner = map[*Lease]struct{}{}
	}
	c.inner[lease] = struct{}{}
	c.active++
	c.sharers++
	if inner.maxHold > 0 {
		lease.limit = &limit{end: now.add(inner.maxHold), timer: time.AfterFunc(inner.maxHold, func() { _ = lease.Err() })}
	}
	return lease
}
