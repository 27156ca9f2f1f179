package call

import (
	"context"
	"slices"
	"sync"
)

// Contexts that end with a lease and carry it.
//
// Cancelling a context calls its parent's methods, and a parent may be the user's
// own type, which could block. So what a lease cancels is always the child of a
// standard context, and ending a lease runs none of the user's code.

// Context ends with the lease, and has the values of the call that acquired it.
func (l *Lease) Context() context.Context {
	l.ownOnce.Do(func() { l.own = l.Within(context.WithoutCancel(l.values)) })
	return l.own
}

// NewContext returns a context that ends with ctx or the lease, or with no lease one that hides those in ctx.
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

// Within derives a context that carries l and ends with it. The parent must have
// been made by package context's WithCancel or WithoutCancel.
func (l *Lease) Within(parent context.Context) context.Context {
	ctx, _ := l.watch(parent)
	return ctx
}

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
