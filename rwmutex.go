package redlock

// Readers and the writer each need a majority. A node admits readers or a
// writer, never both, and a writer's majority shares a node with each reader's.
// They stand in one queue, where a reader passes only readers, so neither starves.

import "context"

// RWMutex describes a lock that many readers or one writer may hold. Its write
// side is the [Mutex] of the same name. Each reader's lease is its own, and
// expires by itself. A writer may re-enter to read; a reader that asks to write
// gets [ErrInvalid].
type RWMutex struct {
	write, read lock
	scope       scope
}

// RWMutex returns the read-write lock of that name.
func (c *Client) RWMutex(name string, opts ...Option) *RWMutex {
	m := new(RWMutex)
	m.write.set(c, &m.scope, codeMutex, opts, name)
	m.read = m.write
	m.read.kind = codeRead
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
func (m *RWMutex) RLock(ctx context.Context) (*Lease, error) { return m.read.acquire(ctx, true) }

// TryRLock is RLock without waiting: it returns [ErrHeld] if a writer holds the lock or is in line.
func (m *RWMutex) TryRLock(ctx context.Context) (*Lease, error) { return m.read.acquire(ctx, false) }

// RDo holds the read side while fn runs, as [Mutex.Do] does.
func (m *RWMutex) RDo(ctx context.Context, fn func(context.Context, *Lease) error) error {
	return m.read.do(ctx, fn)
}
