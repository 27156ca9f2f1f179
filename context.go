package redlock

// Contexts that end with a lease and carry it, and locking with such a context.
//
// Cancelling a context calls its parent's methods, and a parent may be the user's
// own type, which could block. So what a lease cancels is always the child of a
// standard context, and ending a lease runs none of the user's code.
//
// A call whose context carries a lease re-enters that lease, and asks no node. Calls
// that re-enter one grant still take turns, as plain calls would, unless one of them
// is nested in the other.

import (
	"container/list"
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
func (l *lock) reenter(ctx context.Context, wait bool) (*Lease, error) {
	var conflict *lock
	for c := carried(ctx); c != nil && c.lease != nil; c = carried(c.Context) {
		outer := c.lease.attempt.held()
		if outer.client != l.client || l.kind == wire.Semaphore && outer.kind == wire.Semaphore {
			continue
		}
		switch common := countCommon(outer.names, l.names); {
		case common == len(l.names) && outer.covers(l):
			if lease, err := c.lease.awaitTurn(ctx, l, wait); lease != nil || err != nil {
				return lease, err
			}
		case common > 0 && c.lease.Err() == nil:
			conflict = outer
		}
	}
	if conflict != nil {
		return nil, notCovered(conflict, l)
	}
	return nil, nil
}

func notCovered(outer, inner *lock) error {
	if outer.kind == wire.Election && inner.kind == wire.Election {
		return invalid("the context already leads this election, with the value %.40q: use Proclaim to change the value", outer.proclaimed)
	}
	return invalid("the context already has a lease (%s) on %q that covers only part of this lock (%s), so the call could wait for itself: unlock that lease first",
		kinds[outer.kind], outer.name, kinds[inner.kind])
}

// covers reports whether holding l is at least as strong as holding inner.
func (l *lock) covers(inner *lock) bool {
	switch inner.kind {
	case wire.Semaphore:
		return false
	case wire.Election:
		return l.kind == wire.Election && l.proclaimed == inner.proclaimed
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

// turn is a call that re-enters a lease.
type turn struct {
	lock   *lock
	outer  *Lease
	signal chan struct{}
}

// lineKey is the same for the calls that are served in order of arrival.
type lineKey struct {
	outer *Lease
	line  string
}

// turns are the re-entries of one grant. They are guarded by attempt.mu.
type turns struct {
	readers, writers map[*Lease]struct{} // Those that have not ended.
	waiting          map[lineKey]*list.List
}

// blocks reports whether a lease that t is not nested in excludes it.
func (ts *turns) blocks(t *turn) bool {
	excludes := func(leases map[*Lease]struct{}) bool {
		for lease := range leases {
			if !t.nestedIn(lease) && countCommon(lease.turn.lock.names, t.lock.names) > 0 {
				return true
			}
		}
		return false
	}
	return excludes(ts.writers) || t.lock.kind != wire.Read && excludes(ts.readers)
}

func (t *turn) nestedIn(lease *Lease) bool {
	for ; t != nil; t = t.outer.turn {
		if t.outer == lease {
			return true
		}
	}
	return false
}

// end lets the first of each line look again.
func (ts *turns) end(lease *Lease) {
	delete(ts.readers, lease)
	delete(ts.writers, lease)
	for _, line := range ts.waiting {
		wakeFirst(line)
	}
}

// finish ends every re-entered lease.
func (ts *turns) finish(cause error) {
	for _, leases := range []map[*Lease]struct{}{ts.readers, ts.writers} {
		for lease := range leases {
			lease.finish(cause)
		}
	}
}

func wakeFirst(line *list.List) {
	first, _ := line.Front().Value.(*turn)
	nudge(first.signal)
}

// join puts t at the end of its line. Both it and leave need attempt.mu.
func (ts *turns) join(t *turn) (isFirst func() bool, leave func()) {
	if ts.waiting == nil {
		ts.readers, ts.writers, ts.waiting = map[*Lease]struct{}{}, map[*Lease]struct{}{}, map[lineKey]*list.List{}
	}
	key := lineKey{t.outer, t.lock.line}
	if ts.waiting[key] == nil {
		ts.waiting[key] = list.New()
	}
	line := ts.waiting[key]
	place := line.PushBack(t)
	return func() bool { return line.Front() == place }, func() {
		if line.Remove(place); line.Len() == 0 {
			delete(ts.waiting, key)
		} else {
			wakeFirst(line)
		}
	}
}

// awaitTurn returns another lease on l's grant, or nothing if l ends first.
func (l *Lease) awaitTurn(ctx context.Context, inner *lock, wait bool) (lease *Lease, err error) {
	a, t, values := l.attempt, &turn{lock: inner, outer: l, signal: newSignal()}, ctx
	if inner.bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, inner.wait)
		defer cancel()
	}
	ended := l.Context().Done()
	now := a.enter()
	isFirst, leaveLine := a.turns.join(t)
	for err == nil && l.check(now) == nil {
		if !a.held().covers(inner) { // Downgrade or Proclaim has just changed it.
			err = notCovered(a.held(), inner)
			break
		}
		if isFirst() && !a.turns.blocks(t) {
			lease = l.share(values, now, t)
			break
		}
		if !wait {
			err = ErrHeld
			break
		}
		a.leave(now)
		select {
		case <-t.signal:
		case <-ended:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			err = &gaveUp{contextError(ctx), ErrHeld}
		}
		now = a.enter()
	}
	leaveLine()
	a.leave(now)
	if lease != nil {
		a.holdFor(inner.terms.MinHold)
	}
	return lease, err
}

// share starts t's lease. Of its lock's options only the holds apply: the grant
// keeps its TTL. It needs attempt.mu.
func (l *Lease) share(values context.Context, now claim.Instant, t *turn) *Lease {
	a, inner := l.attempt, t.lock
	lease := &Lease{attempt: a, values: values, turn: t}
	if inner.kind == wire.Read {
		a.turns.readers[lease] = struct{}{}
	} else {
		a.turns.writers[lease] = struct{}{}
	}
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
