package redlock

// A mutex is one key on a majority of nodes. A node has one value at a key, and
// two majorities share a node, so there is one holder. A MultiMutex takes all
// its keys or none on each node, so the same holds for each of its names.

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
)

// Mutex describes an exclusive lock. It holds no state, so it is cheap to make
// and safe to share: each acquisition is a [Lease].
//
// A call whose context derives from a valid lease that covers the lock re-enters
// it: it succeeds at once with the same fence, and the lock is released when all
// such leases are unlocked. Any other two calls exclude each other, even in one goroutine.
type Mutex struct {
	lock  lock
	scope scope
}

// Mutex returns the exclusive lock of that name, which may be any 1 to 1,024 bytes.
func (c *Client) Mutex(name string, opts ...Option) *Mutex {
	m := new(Mutex)
	m.lock.set(c, &m.scope, codeMutex, opts, name)
	return m
}

// MultiMutex returns a lock on all the names or none, which conflicts with the
// Mutex of each. Their order and repeats do not matter, and overlapping sets
// cannot deadlock. Code that nests single locks must take them in sorted order.
func (c *Client) MultiMutex(names []string, opts ...Option) *Mutex {
	m := new(Mutex)
	m.lock.set(c, &m.scope, codeMutex, opts, names...)
	if len(m.scope.names) > 1 {
		m.lock.kind = codeMulti
	}
	return m
}

// Lock waits its turn, through outages too, until a majority of nodes grant the
// lock or ctx ends. The context bounds the wait, not the lease.
//
// On error the caller holds nothing. A wait that runs out matches the context's
// error, and [ErrHeld] or [ErrNoQuorum], whichever held it up. A fault that
// waiting cannot cure, such as a wrong password, is ErrNoQuorum at once.
func (m *Mutex) Lock(ctx context.Context) (*Lease, error) { return m.lock.acquire(ctx, true) }

// TryLock is Lock without waiting: it returns [ErrHeld] if somebody holds the lock
// or is ahead in line. Of simultaneous callers on a free lock, exactly one wins.
func (m *Mutex) TryLock(ctx context.Context) (*Lease, error) { return m.lock.acquire(ctx, false) }

// Do locks, calls fn, and unlocks when fn returns or panics. The context of fn
// ends with ctx or with the lease. Do returns fn's error, joined with [ErrLost]
// if the lease ended first. A release that fails is only logged.
func (m *Mutex) Do(ctx context.Context, fn func(context.Context, *Lease) error) error {
	return m.lock.do(ctx, fn)
}

// digestNames identifies a sorted set of names, unlike any one name.
func digestNames(names []string) string {
	hash := sha256.New()
	var buffer []byte
	for _, name := range names {
		buffer = append(binary.AppendUvarint(buffer[:0], uint64(len(name))), name...)
		hash.Write(buffer)
	}
	return string(hash.Sum([]byte(reserved)))
}
