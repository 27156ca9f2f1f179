package call

// The calls of one client that have to wait. A call that is granted at once never comes here.

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// waiter is a call that waits. Waiters are used again, so only its own goroutine may touch one without demand.mu.
type waiter struct {
	prev, next *waiter
	lock       *Spec
	signal     chan struct{}
	since      time.Duration // Monotonic.
	ticket     wire.Owner
	turn       *turn    // Nil unless it re-enters a lease.
	leases     []*Lease // Those of its client that its context carries.
	outside    bool     // It is not in the nodes' queues.
	leads      bool     // It has an entry in demand.places.
	asked      bool     // It must post its place in the queues.
	// failure is set, and the signal nudged, if the call must fail to break a cycle.
	failure atomic.Pointer[error]
}

var spareWaiters = sync.Pool{New: func() any { return new(waiter) }}

// crowd is the calls of one line that are not in the nodes' queues.
type crowd struct {
	lock  *Spec
	count int
}

// demand is safe for concurrent use. Its mutex is taken last and alone.
type demand struct {
	keptOut atomic.Int64 // The calls in awaitRoom. They come in floods, so they are only counted.

	mu       sync.Mutex
	latest   *waiter              // The head of a list.
	crowds   map[string]crowd     // By Spec.Line.
	places   map[string]int       // By Spec.Line: which of a MultiMutex's names is in its way, unless it is the first.
	suspects map[*waiter]*suspect // Those that may be in a cycle. The suspect is nil until the call has waited long enough.
	clerking bool                 // The clerk's goroutine runs.
}

// enlist notes that a call waits, until discharge.
func (e *Engine) enlist(ctx context.Context, l *Spec, signal chan struct{}, since time.Duration, ticket wire.Owner, t *turn) *waiter {
	w, _ := spareWaiters.Get().(*waiter)
	w.lock, w.signal, w.since, w.ticket, w.turn = l, signal, since, ticket, t
	for c := carried(ctx); c != nil && c.lease != nil; c = carried(c.Context) {
		if c.lease.attempt.lock.Engine == e {
			w.leases = append(w.leases, c.lease)
		}
	}
	d := &e.demand
	d.mu.Lock()
	if w.next, d.latest = d.latest, w; w.next != nil {
		w.next.prev = w
	}
	if len(w.leases) > 0 {
		d.suspects[w] = nil
	}
	e.unlockDemand()
	return w
}

// discharge ends what enlist began. W may be nil.
func (e *Engine) discharge(w *waiter) {
	if w == nil {
		return
	}
	d := &e.demand
	d.mu.Lock()
	d.setOutside(w, false)
	if delete(d.suspects, w); w.leads {
		delete(d.places, w.lock.Line)
	}
	if w.next != nil {
		w.next.prev = w.prev
	}
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		d.latest = w.next
	}
	d.mu.Unlock()
	clear(w.leases)
	*w = waiter{leases: w.leases[:0]}
	spareWaiters.Put(w)
}

// waitsOutside notes that the nodes' queues do not show w.
func (e *Engine) waitsOutside(w *waiter) {
	e.demand.mu.Lock()
	e.demand.setOutside(w, true)
	e.unlockDemand()
}

// waitsInQueue notes that w is in the queues of its names, up to that place.
func (e *Engine) waitsInQueue(w *waiter, place int) {
	d := &e.demand
	d.mu.Lock()
	defer d.mu.Unlock()
	d.setOutside(w, false)
	if w.leads = w.leads || place > 0; w.leads {
		d.places[w.lock.Line] = place
	}
}

func (d *demand) setOutside(w *waiter, outside bool) {
	if w.outside == outside {
		return
	}
	count := d.crowds[w.lock.Line].count - 1
	if w.outside = outside; outside {
		count += 2
	}
	if d.crowds[w.lock.Line] = (crowd{w.lock, count}); count == 0 {
		delete(d.crowds, w.lock.Line)
	}
}

// askToPost makes a suspect of the MultiMutex call with that ticket. A call that carries a lease waits behind it.
func (e *Engine) askToPost(ticket wire.Owner) {
	d := &e.demand
	d.mu.Lock()
	for w := d.latest; w != nil; w = w.next {
		if w.lock.Kind == wire.Multi && w.turn == nil && w.ticket.Call() == ticket.Call() {
			if w.asked = true; d.suspects[w] == nil {
				d.suspects[w] = nil // It may have had no entry.
			}
		}
	}
	e.unlockDemand()
}

// unlockDemand starts the clerk if there is now work for it.
func (e *Engine) unlockDemand() {
	d := &e.demand
	start := !d.clerking && len(d.crowds)+len(d.suspects) > 0
	d.clerking = d.clerking || start
	if d.mu.Unlock(); start && e.Enter() {
		go func() {
			defer e.Busy.Done()
			e.clerk.run()
		}()
	}
}

// broken returns the error with which w must fail, if any. W may be nil.
func (w *waiter) broken() error {
	if w != nil {
		if err := w.failure.Load(); err != nil {
			return *err
		}
	}
	return nil
}

// Stats is documented in package redlock.
type Stats struct {
	Held, Waiting           int
	OldestHold, LongestWait time.Duration
}

// Stats counts the leases, and the calls that have not returned.
func (e *Engine) Stats() (s Stats) {
	attempts, enlisted := e.allAttempts(), map[chan struct{}]bool{}
	earliest := claim.Never
	e.demand.mu.Lock()
	for w := e.demand.latest; w != nil; w = w.next {
		enlisted[w.signal], earliest = true, min(earliest, w.since)
	}
	e.demand.mu.Unlock()
	if s.Waiting = len(enlisted); s.Waiting > 0 {
		s.LongestWait = e.Now().Mono - earliest
	}
	s.Waiting += int(e.demand.keptOut.Load())
	for _, a := range attempts {
		now := a.enter()
		switch {
		case a.claim.Tick(now):
			s.Held, s.OldestHold = s.Held+int(a.active), max(s.OldestHold, a.claim.Age(now))
		case a.claim.Phase() == claim.Asking && !enlisted[a.signal]: // The nodes have not answered it yet.
			s.Waiting, s.LongestWait = s.Waiting+1, max(s.LongestWait, now.Wall-time.Duration(a.owner.Arrival)*time.Microsecond)
		}
		a.leave(now)
	}
	return s
}
