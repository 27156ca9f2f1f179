package call

// Detaching ends a lease and leaves its seat for a taker; see resume.go. A key that the caller
// has chosen is a note on the nodes that leads to the handle.

import (
	"context"
	"fmt"
	"strings"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

const maxKeyLen = 1024

var errKeyInUse = fmt.Errorf("%w: another detached lease of this lock has that key", ErrHeld)

// CheckKey returns why a caller cannot have that key, or nil. It never shows the key.
func CheckKey(key string) error {
	switch {
	case len(key) > maxKeyLen:
		return Invalid("the key has %d bytes, and may have %d at most", len(key), maxKeyLen)
	case strings.TrimSpace(key) == "":
		return Invalid("the handle or key is empty")
	case wire.IsHandle(key):
		return Invalid("a key must not begin with %q, as a handle does", wire.HandlePrefix)
	}
	return nil
}

// Detach ends the lease, and returns a handle for its seat.
func (l *Lease) Detach() (*wire.Handle, error) {
	a := l.attempt
	now := a.enter()
	defer a.leave(now)
	if err := l.detachable(now); err != nil {
		return nil, err
	}
	held, hold := a.held(), a.claim.HoldLeft(now)
	h := &wire.Handle{Value: a.value(held, a.win), Names: wire.Digest(held.Names), At: now.Wall, Life: max(a.claim.Life(now), hold)}
	if hold > 0 {
		h.HoldUntil = now.Wall + hold
	}
	held.Part.promise(wire.LeaseID{Owner: a.owner, Bucket: wire.BucketOf(held.Names[0])}, now.Mono, h.Life)
	l.giveUp(now)
	return h, nil
}

// detachable needs attempt.mu.
func (l *Lease) detachable(now claim.Instant) error {
	switch err := l.check(now); {
	case err != nil:
		return asLost(err)
	case l.attempt.held().Kind == wire.Read:
		return Invalid("a reader's lease cannot be detached: let the other process take a read lock of its own")
	case l.attempt.sharers > 1:
		return errShared
	}
	return nil
}

// DetachAs is Detach under a key. Whoever knows the key can take the lease as soon as one node has it, so the
// lease must end first. A round before that finds the usual failures while the lease can still be kept.
func (l *Lease) DetachAs(ctx context.Context, key string) error {
	a, engine := l.attempt, l.attempt.lock.Engine
	now := a.enter()
	err := l.detachable(now)
	if a.leave(now); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return ContextError(ctx)
	}
	if !engine.Enter() {
		return errShutDown
	}
	defer engine.Busy.Done()
	digests := wire.DigestKey(a.lock.Names, key)
	if err := a.lock.storeKey(ctx, &wire.Handle{Value: a.value(a.held(), a.win), Key: digests}); err != nil {
		return err
	}
	h, err := l.Detach()
	if err != nil {
		return err
	}
	h.Key, h.Life = digests, max(h.Life, 1)
	if err = a.lock.storeKey(context.Background(), h); err != nil { // Nobody may be able to find the lease, so it must not stay.
		a.lock.spend(h, wire.Spending{Hold: a.lock.holdLeft(h)}).postRelease()
	}
	return err
}

// storeKey has h.Key lead to h on a majority. For a handle with no life it only checks that it could.
func (l *Spec) storeKey(ctx context.Context, h *wire.Handle) error {
	r := l.Part.NewRound(l.Engine.Now(), wire.Op{Verb: wire.Key, Names: l.Names, Value: h.Value, Life: h.Life, Details: wire.Keyed{Handle: h}})
	r.Urgency, r.Heavy, r.Signal = panel.FollowUp, true, NewSignal()
	if err := r.Post().Await(ctx, claim.Tally.Decided); err != nil || r.Tally().Won() {
		return err
	}
	switch r.AwaitStragglers(ctx, l.Engine.Now()); {
	case r.leavesNoMajority(r.Saying(wire.Held)):
		return errKeyInUse
	case r.leavesNoMajority(r.Saying(wire.Gone)):
		return errGone
	}
	return r.NoQuorum("stored the key")
}

func (r *Round) leavesNoMajority(nodes claim.NodeSet) bool {
	return claim.Tally{Nodes: r.Tally().Nodes, Failed: nodes.Count()}.Unreachable()
}
