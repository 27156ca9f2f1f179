// Package call makes the calls that take and hold a lock: trying, waiting, attempts, renewals,
// releases and re-entry. It applies the rules of package claim to what a panel's nodes answer.
package call

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/cycle"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/watchdog"
	"github.com/redlock/redlock/internal/wire"
)

// reporter words errors and tells of events. No method may block or run users' code.
type reporter interface {
	// Failed names the lock in an error, unless that is nil.
	Failed(op, name string, err error) error
	// NoQuorum is the error of a round that too few nodes did, such as "granted".
	NoQuorum(votes claim.Tally, did string, causes []*Cause) error
	// Renewed follows a background renewal. Failure is nil, or returns why it failed.
	Renewed(l *Spec, failure func() error)
	// Ended follows a lease; err is nil if its holder ended it.
	Ended(l *Spec, held time.Duration, err error)
	WaitsForGuard(guard *voter.GuardError)
	// Deadlocked follows a cycle that a call of this client is in.
	Deadlocked(waits []cycle.Wait)
}

// Settings are constant.
type Settings struct {
	ID          string // The client's.
	Guard       time.Duration
	NoGuard     bool
	NodeTimeout time.Duration
	Now         func() claim.Instant
	// Validity is how long a key with that life may be trusted.
	Validity func(life time.Duration) time.Duration
	Report   reporter

	BreakDeadlocks bool
	PartitionOf    func(name string) *Partition
}

// Engine is what all calls of one client share. It is safe for concurrent use.
type Engine struct {
	Settings
	Watchdog *watchdog.Watchdog
	Life     context.Context // Ends when Close begins.
	Busy     sync.WaitGroup  // Lock calls, feeds, and releases without a verdict.

	endLife context.CancelFunc
	closing atomic.Bool
	fences  risingClock
	tickets ticketClock
	lines   line.Lines[*Lease]
	demand  demand
	clerk   clerk
	spares  spares

	mu       sync.Mutex
	attempts map[attemptKey]*attempt // The latest of each lock call, and every one that is held.
}

// Start returns an engine that runs until close.
func Start(s Settings) *Engine {
	e := &Engine{Settings: s, Watchdog: watchdog.Start(s.Now), attempts: map[attemptKey]*attempt{}}
	e.demand = demand{crowds: map[string]crowd{}, places: map[string]int{}, suspects: map[*waiter]*suspect{}}
	e.clerk = clerk{engine: e, boards: map[*Partition]*board{}, searcher: searcher{engine: e, freshAt: -claim.Never, allAt: -claim.Never}}
	e.Life, e.endLife = context.WithCancel(context.Background())
	return e
}

// Close ends every lease and every wait, and returns once the engine is no longer busy.
func (e *Engine) Close() {
	e.mu.Lock()
	e.closing.Store(true)
	e.mu.Unlock()
	e.endLife()
	for _, a := range e.allAttempts() {
		a.interrupt()
	}
	e.Watchdog.Stop()
	e.Busy.Wait()
}

func (e *Engine) allAttempts() []*attempt {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.attempts))
}

// NewOwner returns one with a ticket of its own.
func (e *Engine) NewOwner(now claim.Instant) wire.Owner { return e.tickets.next(now, e.ID) }

// Receive finds the attempt that a message is for. A grant to an attempt that was abandoned is given
// back by that attempt's release. One to a lease that has ended must stand: it may be a minimum hold's.
func (e *Engine) Receive(from int, m wire.Message, trustedSince time.Duration, terms voter.Terms) {
	if m.News == wire.NewsPost {
		e.askToPost(m.Owner)
		return
	}
	e.mu.Lock()
	a := cmp.Or(e.attempts[attemptKey{m.Owner.Call(), uint64(m.Bucket)}], e.attempts[attemptKey{m.Owner.Call(), ManyBuckets}])
	e.mu.Unlock()
	if a != nil {
		a.receive(from, m, trustedSince, terms)
	}
}

// Closed reports whether Close has begun.
func (e *Engine) Closed() bool { return e.closing.Load() }

// Enter keeps the connections open until e.busy.Done, unless Close has begun.
func (e *Engine) Enter() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.Closed() {
		return false
	}
	e.Busy.Add(1)
	return true
}

// attemptKey tells a client's lock calls apart. Those that share an owner have different buckets.
// It has no padding, which a map would hash slowly.
type attemptKey struct{ call, bucket uint64 }

// ManyBuckets is that of a MultiMutex, which shares its owner with no other call.
const ManyBuckets = wire.Buckets

func (a *attempt) key() attemptKey { return attemptKey{a.owner.Call(), uint64(a.lock.Bucket)} }

// register gives a that owner, and has messages for it find a.
func (e *Engine) register(a *attempt, owner wire.Owner) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if a.owner != (wire.Owner{}) {
		delete(e.attempts, a.key())
	}
	a.owner = owner
	e.attempts[a.key()] = a
}

func (e *Engine) unregister(a *attempt) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.attempts[a.key()] == a {
		delete(e.attempts, a.key())
	}
}

// Pause sleeps between the rounds of a call that polls.
func (e *Engine) Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ContextError(ctx)
	case <-e.Life.Done():
		return ErrClosed
	}
}
