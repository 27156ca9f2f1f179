package redlock

// Passing a lock to another process. Detach leaves the lock taken with no lease, and
// one call of Resume or Release then gets it, by the handle or by a key of the caller's.

import (
	"context"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// Detach ends the lease here, stops its renewal and leaves the lock taken for what
// remains of its TTL. It asks no node. With the handle, any process can take the lock
// over by Resume, or free it by [Client.Release]; only the first such call succeeds.
//
// It returns [ErrLost] if the lease has ended, and [ErrInvalid] if it is a
// reader's or a re-entered lease shares it.
func (l *Lease) Detach() (handle string, err error) {
	h, err := l.inner().Detach()
	if err != nil {
		return "", failed("detach", l.inner().Name(), err)
	}
	return h.String(), nil
}

// DetachAs is [Lease.Detach] with a handle that the caller chose, such as a job's id. It takes two
// round trips. The key is any 1 to 1,024 bytes that are not all white space and do not begin like a
// handle, with "rlh1.". It counts only for this lock, and must be given again exactly. The nodes
// store only a digest of it. A later lease of the lock may have the same key, and a late Release then frees that one.
//
// It returns [ErrHeld] if another permit of the semaphore is detached under that key. After an error, call
// Unlock as usual: either the lease is unchanged, or it has ended and the lock is released in the background.
func (l *Lease) DetachAs(ctx context.Context, key string) error {
	err := call.CheckKey(key)
	if err == nil {
		err = l.inner().DetachAs(ctx, key)
	}
	return failed("detach", l.inner().Name(), err)
}

// Resume takes over a lease that was detached on the same names, by its handle or key. The
// new lease has a higher fence and m's options, so the lock now follows m's TTL, even if that is shorter.
// A minimum hold carries over. While nodes are under a restart guard it waits, as far as ctx and [WithWait] allow.
//
// It returns [ErrLost] if the nodes do not have that lease: it was resumed or released before, has
// expired or was revoked, or they have lost it. After any other error the handle can still be used, once
// this client has reached the nodes again. Old data on the nodes can make a used handle work once more, but
// never while its first resumer's lease is valid.
func (m *Mutex) Resume(ctx context.Context, handle string) (*Lease, error) {
	return m.lock.resume(ctx, handle)
}

// Resume takes over a detached permit, as [Mutex.Resume] does. The lease keeps its weight, whatever
// [WithWeight] says. It returns [ErrHeld] if the permit does not fit beside the other holders, as can
// happen if they use a larger size, or after a node has come back with old data.
func (s *Semaphore) Resume(ctx context.Context, handle string) (*Lease, error) {
	return s.lock.resume(ctx, handle)
}

// Resume takes over a detached leader's lease, as [Mutex.Resume] does. The new term has the
// same value and a higher fence, and [Election.Observe] shows no gap before it.
func (e *Election) Resume(ctx context.Context, handle string) (*Lease, error) {
	return e.lock.resume(ctx, handle)
}

func (l *lock) resume(ctx context.Context, handle string) (*Lease, error) {
	token, err := l.tokenOf(ctx, handle)
	if err != nil {
		return nil, failed("resume", l.Name, err)
	}
	return l.run(ctx, "resume", func(now claim.Instant) (*call.Lease, error) { return l.Resume(ctx, now, token) })
}

// Release frees a detached mutex, permit or leader's lease, by its handle or key. It takes one or two round
// trips, and does not wait for a restart guard. As after Unlock, what is left of a minimum hold stays.
//
// It returns [ErrLost] if the nodes do not have that lease, as for [Mutex.Resume]. After [ErrNoQuorum] or the
// end of ctx the lease may or may not be freed: call it again. For a lock on several names, use [Mutex.Release].
func (c *Client) Release(ctx context.Context, name, handle string) error {
	return c.Mutex(name).Release(ctx, handle)
}

// Release is [Client.Release] for all of m's names. To end a lease that is not detached, use [Lease.Unlock].
func (m *Mutex) Release(ctx context.Context, handle string) error {
	l := &m.lock
	token, err := l.tokenOf(ctx, handle)
	if err == nil {
		err = checkClock(l.Engine.Now())
	}
	if err == nil {
		err = l.Release(ctx, l.Engine.Now(), token)
	}
	return failed("release", l.Name, err)
}

// tokenOf reads a handle or a key, for a call on l. No error shows the text, as whoever has it can take the lock.
func (l *lock) tokenOf(ctx context.Context, text string) (call.Token, error) {
	if err := l.Usable(ctx); err != nil {
		return call.Token{}, err
	}
	if len(text) > 2*wire.MaxHandleLen || !wire.IsHandle(text) {
		return call.Token{Key: text}, call.CheckKey(text)
	}
	if h := wire.ParseHandle(text); h != nil {
		return call.Token{Handle: h}, nil
	}
	return call.Token{}, call.Invalid("the handle is cut short or damaged")
}
