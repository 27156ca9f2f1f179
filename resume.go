package redlock

// Passing a lease to another process. Detach ends the lease and leaves its key.
// Resume swaps that key's value for its own on a majority, which only one
// caller can do, and is from then on a grant like any other.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redlock/redlock/internal/wire"
)

// maxSpentMark bounds how long the nodes remember a spent handle, a guard aside.
const maxSpentMark = time.Hour

var errSpent = fmt.Errorf("%w: the handle was already used, has expired or was revoked, or the nodes have restarted", ErrLost)

// Detach ends the lease here, stops its renewal and leaves the lock taken for
// what remains of its TTL. The handle lets any process take over the lock, once, with
// [Mutex.Resume]; whoever has the handle can do so.
//
// It returns [ErrLost] if the lease has ended, and [ErrInvalid] if it is not a
// Mutex's or a re-entered lease shares it.
func (l *Lease) Detach() (handle string, err error) {
	handle, err = l.detach()
	return handle, failed("detach", l.attempt.lock.name, err)
}

func (l *Lease) detach() (string, error) {
	a := l.attempt
	now := a.enter()
	defer a.leave(now)
	switch err := l.check(now); {
	case err != nil:
		return "", asLost(err)
	case a.held().kind != wire.Mutex && a.held().kind != wire.Multi:
		return "", invalid("only a mutex can be resumed, and the kind of this lease is %q", kinds[a.held().kind])
	case a.sharers > 1:
		return "", errShared
	}
	hold := a.claim.HoldLeft(now)
	h := wire.Handle{Value: a.lock.value(a.owner, a.win), Names: wire.Digest(a.lock.names), At: now.Wall, Life: max(a.claim.Life(now), hold)}
	if hold > 0 {
		h.HoldUntil = now.Wall + hold
	}
	l.giveUp(now)
	return h.String(), nil
}

// Resume takes over a lease that [Lease.Detach] left on the same names, with a new
// fence and m's options, and never shortens the lock. It returns [ErrLost] if the
// handle was resumed before, has expired or was revoked, or if a majority of nodes
// have restarted since Detach. After [ErrNoQuorum] the handle can still be used.
func (m *Mutex) Resume(ctx context.Context, handle string) (*Lease, error) {
	l := &m.lock
	if err := l.usable(ctx); err != nil {
		return nil, failed("resume", l.name, err)
	}
	h, err := parseHandle(handle, l.names)
	if err != nil {
		return nil, failed("resume", l.name, err)
	}
	return l.run(ctx, "resume", func(c *call, ctx context.Context) error {
		c.resumes = h
		err := c.try(ctx)
		if err == nil {
			c.attempt.spend(h)
		} else if errors.Is(err, ErrHeld) && ctx.Err() == nil {
			// A node that lacks the key shows nothing unless such nodes rule a majority out.
			if votes := c.round.tally(); votes.nodes-votes.no >= votes.quorum() {
				return c.round.noQuorum("passed the lock on")
			}
			err = errSpent
		}
		return err
	})
}

func parseHandle(text string, names []string) (*wire.Handle, error) {
	switch h := wire.ParseHandle(text); {
	case h == nil:
		return nil, invalid("this is not a complete handle from Detach")
	case h.Names != wire.Digest(names):
		return nil, invalid("the handle is for another lock")
	default:
		return h, nil
	}
}

// detached names the value that the call is to swap.
func (c *call) detached() wire.Detached {
	if c.client.config.NoRestartGuard {
		return wire.Detached{Value: c.resumes.Value}
	}
	return wire.Detached{Value: c.resumes.Value, At: max(c.resumes.At, 1)}
}

// spend carries the handle's minimum hold over to a, and clears the detached value
// from the nodes where the swap missed it, to make room for a's spread. The nodes mark
// it as spent, in case a late request of its producer writes it again.
func (a *attempt) spend(h *wire.Handle) {
	now := a.lock.client.now()
	a.holdFor(min(h.HoldUntil-now.Wall, MaxTTL))
	op := wire.Op{Verb: wire.Spend, Names: a.lock.names, Value: h.Value, Life: min(h.Life, maxSpentMark) + a.lock.terms.Guard}
	release{newRound(a.lock.part.Panel, now, op), a.lock}.postRelease()
}
