package call

import (
	"container/list"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

// A call whose context carries a lease re-enters that lease, and asks no node. Calls
// that re-enter one grant still take turns, as plain calls would, unless one of them
// is nested in the other.

// Reenter returns a new lease on a grant that ctx carries and that covers l. It
// returns nothing if l is a matter for the nodes, and ErrInvalid if waiting for
// it would be waiting for oneself.
func (l *Spec) Reenter(ctx context.Context, wait bool) (*Lease, error) {
	var conflict *Spec
	for c := carried(ctx); c != nil && c.lease != nil; c = carried(c.Context) {
		outer := c.lease.attempt.held()
		if outer.Engine != l.Engine || l.Kind == wire.Semaphore && outer.Kind == wire.Semaphore {
			continue
		}
		switch common := countCommon(outer.Names, l.Names); {
		case common == len(l.Names) && outer.covers(l):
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

func notCovered(outer, inner *Spec) error {
	if outer.Kind == wire.Election && inner.Kind == wire.Election {
		return Invalid("the context already leads this election, with the value %.40q: use Proclaim to change the value", outer.Proclaimed)
	}
	return Invalid("the context already has a lease (%s) on %q that covers only part of this lock (%s), so the call could wait for itself: unlock that lease first",
		outer.Kind, outer.Name, inner.Kind)
}

// covers reports whether holding l is at least as strong as holding inner.
func (l *Spec) covers(inner *Spec) bool {
	switch inner.Kind {
	case wire.Semaphore:
		return false
	case wire.Election:
		return l.Kind == wire.Election && l.Proclaimed == inner.Proclaimed
	case wire.Read:
		return l.Kind != wire.Semaphore
	default:
		return !l.Kind.Shared()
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
	lock   *Spec
	outer  *Lease
	signal chan struct{}
	serial uint64 // The clerk's: it is set once a suspect carries the lease.

	// How many turns it is nested in, and one of them, or else itself. Two skips of equal length are followed by
	// one over both, so any depth is reached in a logarithmic number of steps.
	depth int
	skip  *turn

	places []*list.Element // Among the users of each name, while its lease is live.
}

// lineKey is the same for the calls that are served in order of arrival.
type lineKey struct {
	outer *Lease
	line  string
}

// turns are the re-entries of one grant. They are guarded by attempt.mu.
type turns struct {
	live    map[*Lease]struct{} // Those that have not ended.
	byName  map[string]*users
	waiting map[lineKey]*list.List
}

// users are the live turns that have one name, oldest first. Each writer is nested in the writers before it.
type users struct{ readers, writers list.List }

func (u *users) like(t *turn) *list.List {
	if t.lock.Kind == wire.Read {
		return &u.readers
	}
	return &u.writers
}

// blocks reports whether a lease that t is not nested in excludes it.
func (ts *turns) blocks(t *turn) bool {
	for _, excludes := range ts.rivals(t) {
		if excludes {
			return true
		}
	}
	return false
}

// rivals yields the turns that t must be compared with, and whether each excludes it.
func (ts *turns) rivals(t *turn) iter.Seq2[*turn, bool] {
	return func(yield func(*turn, bool) bool) {
		compare := func(turns *list.List, chain bool) bool {
			for e := turns.Back(); e != nil; e = e.Prev() {
				other, _ := e.Value.(*turn)
				nested := t.nestedIn(other)
				if goOn := yield(other, !nested); !goOn || nested && chain {
					return goOn
				}
			}
			return true
		}
		for _, name := range t.lock.Names {
			if u := ts.byName[name]; u != nil && (!compare(&u.writers, true) || t.lock.Kind != wire.Read && !compare(&u.readers, false)) {
				return
			}
		}
	}
}

// behind returns the serials of the leases that keep t, or the first of its line, waiting. It is for the clerk.
func (t *turn) behind() (serials []uint64) {
	a := t.outer.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	line := a.turns.waiting[lineKey{t.outer, t.lock.Line}]
	if line == nil {
		return nil
	}
	first, _ := line.Front().Value.(*turn)
	for _, waiting := range []*turn{t, first} {
		for rival, excludes := range a.turns.rivals(waiting) {
			if excludes && rival.serial != 0 {
				serials = append(serials, rival.serial)
			}
		}
	}
	slices.Sort(serials)
	serials = slices.Compact(serials)
	return serials[:min(len(serials), mostWanted)]
}

func newTurn(l *Spec, outer *Lease) *turn {
	t := &turn{lock: l, outer: outer, signal: NewSignal()}
	t.skip = t
	if parent := outer.turn; parent != nil {
		t.depth, t.skip = parent.depth+1, parent
		if far := parent.skip; parent.depth-far.depth == far.depth-far.skip.depth {
			t.skip = far.skip
		}
	}
	return t
}

// climb yields some of the turns that t is nested in, and last the one at that depth.
func (t *turn) climb(depth int) iter.Seq[*turn] {
	return func(yield func(*turn) bool) {
		for at := t; at.depth > depth; {
			if at.skip.depth >= depth {
				at = at.skip
			} else {
				at = at.outer.turn
			}
			if !yield(at) {
				return
			}
		}
	}
}

func (t *turn) nestedIn(other *turn) bool {
	for at := range t.climb(other.depth) {
		if at == other {
			return true
		}
	}
	return false
}

// outgrows returns the lock of a re-entry that t is nested in, and that has only part of what t asks for.
// Two such calls would wait for each other.
func (t *turn) outgrows() *Spec {
	for lease := t.outer; lease.turn != nil; lease = lease.turn.outer {
		has := lease.turn.lock
		switch common := countCommon(has.Names, t.lock.Names); {
		case common == 0 || lease.cause != nil:
		case common < len(t.lock.Names) || has.Kind == wire.Read && t.lock.Kind != wire.Read:
			return has
		default:
			return nil
		}
	}
	return nil
}

// begin enters a re-entered lease.
func (ts *turns) begin(lease *Lease) {
	t := lease.turn
	ts.live[lease] = struct{}{}
	for _, name := range t.lock.Names {
		if ts.byName[name] == nil {
			ts.byName[name] = new(users)
		}
		t.places = append(t.places, ts.byName[name].like(t).PushBack(t))
	}
}

// end lets the first of each line look again.
func (ts *turns) end(lease *Lease) {
	t := lease.turn
	delete(ts.live, lease)
	for i, name := range t.lock.Names {
		ts.byName[name].like(t).Remove(t.places[i])
	}
	for _, line := range ts.waiting {
		wakeFirst(line)
	}
}

// finish ends every re-entered lease.
func (ts *turns) finish(cause error) {
	for lease := range ts.live {
		lease.finish(cause)
	}
}

func wakeFirst(line *list.List) {
	first, _ := line.Front().Value.(*turn)
	node.Nudge(first.signal)
}

// join puts t at the end of its line. Both it and leave need attempt.mu.
func (ts *turns) join(t *turn) (isFirst func() bool, leave func()) {
	if ts.waiting == nil {
		ts.live, ts.byName, ts.waiting = map[*Lease]struct{}{}, map[string]*users{}, map[lineKey]*list.List{}
	}
	key := lineKey{t.outer, t.lock.Line}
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
func (l *Lease) awaitTurn(ctx context.Context, inner *Spec, wait bool) (lease *Lease, err error) {
	a, t, values := l.attempt, newTurn(inner, l), ctx
	if inner.Bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, inner.Wait)
		defer cancel()
	}
	ended := l.Context().Done()
	now := a.enter()
	isFirst, leaveLine := a.turns.join(t)
	var w *waiter
	for err == nil && l.check(now) == nil {
		if !a.held().covers(inner) { // Downgrade or Proclaim has just changed it.
			err = notCovered(a.held(), inner)
			break
		}
		if has := t.outgrows(); has != nil {
			err = notCovered(has, inner)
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
		if a.leave(now); w == nil {
			w = inner.Engine.enlist(values, inner, t.signal, now.Mono, inner.Engine.NewOwner(now), t)
			inner.Engine.waitsOutside(w)
		}
		select {
		case <-t.signal:
		case <-ended:
		case <-ctx.Done():
		}
		if err = w.broken(); err == nil && ctx.Err() != nil {
			err = &gaveUp{ContextError(ctx), ErrHeld}
		}
		now = a.enter()
	}
	leaveLine()
	a.leave(now)
	inner.Engine.discharge(w)
	if lease != nil {
		a.holdFor(inner.Terms.MinHold)
	}
	return lease, err
}

// share starts t's lease. Of its lock's options only the holds apply: the grant
// keeps its TTL. It needs attempt.mu.
func (l *Lease) share(values context.Context, now claim.Instant, t *turn) *Lease {
	a, inner := l.attempt, t.lock
	lease := &Lease{attempt: a, values: values, turn: t}
	a.turns.begin(lease)
	a.active++
	a.sharers++
	if hold := inner.Terms.MaxHold; hold > 0 {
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
	a.lock.Part.Outlast(now.Mono, now.Mono+hold)
	a.leave(now)
	if grew {
		a.renew(until, NewSignal())
	}
}
