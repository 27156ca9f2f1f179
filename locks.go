package redlock

// The kinds of lock, and why a majority keeps the promise of each.
//
// A mutex is one key on a majority of nodes. A node has one value at a key, and
// two majorities share a node, so there is one holder. A MultiMutex takes all
// its keys or none on each node, so the same holds for each of its names.
//
// A node admits readers or a writer, never both, and a writer's majority shares a
// node with each reader's. They stand in one queue, where a reader passes only
// readers, so neither starves. For semaphores see internal/claim/permits.go.

import (
	"context"
	"errors"
	"slices"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/wire"
)

// Kind says how a lock is held.
type Kind string

// A RWMutex's writer is of KindMutex.
const (
	KindMutex     Kind = "mutex"
	KindMulti     Kind = "multi"
	KindRead      Kind = "read"
	KindSemaphore Kind = "semaphore"
	KindElection  Kind = "election"
)

// Mutex describes an exclusive lock. It holds no state, so it is cheap to make
// and safe to share: each acquisition is a [Lease].
//
// A call whose context derives from a valid lease that covers the lock re-enters
// it: it asks no node and has the same fence, and the lock is released when all
// such leases are unlocked. Two calls that re-enter the same lease take turns, as
// plain calls do. So any two calls exclude each other, even in one goroutine, unless
// one was given a context of the other's lease.
type Mutex struct {
	lock lock
}

// Mutex returns the exclusive lock of that name, which may be any 1 to 1,024 bytes.
func (c *Client) Mutex(name string, opts ...Option) *Mutex {
	m := new(Mutex)
	m.lock.set(c, wire.Mutex, opts, name)
	return m
}

// MultiMutex returns a lock on all the names or none, which conflicts with the
// Mutex of each. The order of the names does not matter, nor do repeated names, and
// overlapping sets cannot deadlock. Code that nests single locks must take them in sorted
// order.
func (c *Client) MultiMutex(names []string, opts ...Option) *Mutex {
	m := new(Mutex)
	m.lock.set(c, wire.Mutex, opts, slices.Clone(names)...)
	if len(m.lock.Names) > 1 {
		m.lock.Kind = wire.Multi
	}
	return m
}

// Lock waits in line, also while nodes are down, until a majority of nodes grant the
// lock or ctx ends. The context bounds the wait, not the lease.
//
// On error the caller holds nothing. The error of a wait that timed out matches the context's
// error, and [ErrHeld], [ErrNoQuorum] or [ErrOverloaded] if that was the cause. A fault that
// waiting cannot fix, such as a wrong password, is ErrNoQuorum at once.
func (m *Mutex) Lock(ctx context.Context) (*Lease, error) { return m.lock.acquire(ctx, true) }

// TryLock is Lock without waiting: it returns [ErrHeld] if somebody holds the lock
// or is ahead in line. If several callers try a free lock at once, exactly one wins.
func (m *Mutex) TryLock(ctx context.Context) (*Lease, error) { return m.lock.acquire(ctx, false) }

// Do locks, calls fn, and unlocks when fn returns or panics. The context of fn
// ends with ctx or with the lease. Do returns fn's error, joined with [ErrLost]
// if the lease ended first. A release that fails is only logged.
func (m *Mutex) Do(ctx context.Context, fn func(context.Context, *Lease) error) error {
	return m.lock.do(ctx, fn)
}

// TryDo is [Mutex.Do] without waiting. If somebody holds the lock or is ahead in line, it returns false
// and nil. Ran reports whether fn was called, so an [ErrHeld] that TryDo returns is never
// mistaken for a skipped run: it is fn's own, as from an inner lock.
func (m *Mutex) TryDo(ctx context.Context, fn func(context.Context, *Lease) error) (ran bool, err error) {
	try := m.lock
	try.Wait, try.Bounded = 0, true
	if fn == nil {
		return false, try.do(ctx, nil)
	}
	err = try.do(ctx, func(ctx context.Context, lease *Lease) error {
		ran = true
		return fn(ctx, lease)
	})
	// A call that ctx has cut short may name a rival that did not win either.
	if !ran && errors.Is(err, ErrHeld) && !errors.Is(err, ctx.Err()) {
		return false, nil
	}
	return ran, err
}

// RWMutex describes a lock that many readers or one writer may hold. Its write
// side is the [Mutex] of the same name. Each reader's lease is its own, and
// expires by itself. A writer may re-enter to read; a reader that asks to write
// gets [ErrInvalid].
type RWMutex struct {
	write, read lock
}

// RWMutex returns the read-write lock of that name.
func (c *Client) RWMutex(name string, opts ...Option) *RWMutex {
	m := new(RWMutex)
	m.write.set(c, wire.Mutex, opts, name)
	m.read = m.write
	m.read.Kind = wire.Read
	return m
}

// Lock acquires the write side, as [Mutex.Lock] does.
func (m *RWMutex) Lock(ctx context.Context) (*Lease, error) { return m.write.acquire(ctx, true) }

// TryLock acquires the write side, as [Mutex.TryLock] does.
func (m *RWMutex) TryLock(ctx context.Context) (*Lease, error) { return m.write.acquire(ctx, false) }

// Do holds the write side while fn runs, as [Mutex.Do] does.
func (m *RWMutex) Do(ctx context.Context, fn func(context.Context, *Lease) error) error {
	return m.write.do(ctx, fn)
}

// RLock acquires the read side, after the writers that hold it or arrived earlier.
// One client's calls that wait together with the same TTL and label share one grant
// and its fence, and [Client.Inspect] shows them as one holder. Each has its own lease.
func (m *RWMutex) RLock(ctx context.Context) (*Lease, error) { return m.read.acquire(ctx, true) }

// TryRLock is RLock without waiting: it returns [ErrHeld] if a writer holds the lock or is in line.
func (m *RWMutex) TryRLock(ctx context.Context) (*Lease, error) { return m.read.acquire(ctx, false) }

// RDo holds the read side while fn runs, as [Mutex.Do] does.
func (m *RWMutex) RDo(ctx context.Context, fn func(context.Context, *Lease) error) error {
	return m.read.do(ctx, fn)
}

// Semaphore describes a lock that a limited number may hold at once. It never
// re-enters: each call takes a permit, or as many as [WithWeight] says. If clients
// disagree on the number of permits, each call uses its own number, so the largest is the bound.
type Semaphore struct {
	lock lock
}

// Semaphore returns the semaphore of that name, with 1 to 10,000 permits.
func (c *Client) Semaphore(name string, permits int, opts ...Option) *Semaphore {
	s := new(Semaphore)
	s.lock.set(c, wire.Semaphore, opts, name)
	s.lock.Permits = permits
	if len(c.dialers) > 1 {
		s.lock.Terms.Size = permits
	}
	if permits < 1 || permits > MaxPermits {
		s.lock.Err = call.Invalid("there are %d permits, and there must be 1 to %d", permits, MaxPermits)
	} else if weight := s.lock.Weight; weight < 1 || weight > permits {
		s.lock.Err = call.Invalid("the weight is %d, and must be from 1 to the semaphore's size, which is %d", weight, permits)
	}
	return s
}

// Lock waits for a permit, as [Mutex.Lock] does.
func (s *Semaphore) Lock(ctx context.Context) (*Lease, error) { return s.lock.acquire(ctx, true) }

// TryLock takes a permit if it can prove that one is free and nobody is in line,
// and otherwise returns [ErrHeld].
func (s *Semaphore) TryLock(ctx context.Context) (*Lease, error) { return s.lock.acquire(ctx, false) }

// Do holds a permit while fn runs, as [Mutex.Do] does.
func (s *Semaphore) Do(ctx context.Context, fn func(context.Context, *Lease) error) error {
	return s.lock.do(ctx, fn)
}
