package call

// Taking a detached lease. A taker first gets it on a majority, which only one can do: Resume swaps the seat for
// its own, and is from then on a grant like any other; Release reserves it. The winner then spends the lease on
// every node, and a loser puts back what it has changed. model/passing.pml has the argument.

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

const (
	// maxSpentMark bounds how long the nodes remember a spent handle, a guard aside.
	maxSpentMark = time.Hour
	// maxMissed bounds the spends that are kept for nodes that are down.
	maxMissed = 4096
)

// Token is what a caller has of a detached lease: its handle, or else its key.
type Token struct {
	Handle *wire.Handle
	Key    string
}

// Resume takes over a detached lease on l's names.
func (l *Spec) Resume(ctx context.Context, now claim.Instant, token Token) (*Lease, error) {
	return l.run(ctx, now, func(c *call, ctx context.Context) error {
		t := newTaker(c, now, true)
		return t.each(ctx, token, t.resume)
	})
}

// Release frees a detached lease on l's names, of whatever kind.
func (l *Spec) Release(ctx context.Context, now claim.Instant, token Token) error {
	_, err := l.run(ctx, now, func(c *call, ctx context.Context) error {
		t := newTaker(c, now, false)
		err := t.each(ctx, token, t.release)
		if errors.Is(err, errSpent) {
			return cmp.Or(t.misplaced(ctx), err)
		}
		return err
	})
	return err
}

// misplaced returns an error if others use another number of partitions, so that the lease may be elsewhere.
// Only a check-in shows that, and a release does not wait for one, but a read does.
func (t *taker) misplaced(ctx context.Context) error {
	part := t.lock.Part
	_ = part.NewRead(wire.Op{Verb: wire.Sweep, Names: wire.NoLock}, part.All()).Post().Await(ctx, claim.Tally.Decided) // Only the check-in counts.
	if refusal := part.View().Refusal(); refusal != nil {
		return ObjectionError(refusal)
	}
	return nil
}

func (t *taker) resume(ctx context.Context, f find) error {
	h := f.Handle
	if err := t.spec.canResume(h); err != nil {
		return err
	}
	for t.resumes = h; ; {
		// The lease keeps its weight, its value and its minimum hold.
		l := *t.spec
		l.Proclaimed, l.Terms.MinHold = h.Value.Proclaimed, max(l.Terms.MinHold, l.holdLeft(h))
		if l.Kind == wire.Semaphore {
			l.Weight = int(h.Value.Weight)
		}
		t.lock = &l
		won, err := t.tryOnce(ctx, wire.Resume)
		if won {
			l.spend(h, wire.Spending{}).postRelease()
			return nil
		}
		if t.withdraw(); err == nil {
			err = t.judge(ctx)
		}
		if err != nil {
			return t.clearIfGone(ctx, h, err)
		}
	}
}

// canResume returns why l is not the lock of that handle, or nil.
func (l *Spec) canResume(h *wire.Handle) error {
	switch v := h.Value; {
	case h.Names != wire.Digest(l.Names):
		return errOtherLock(h)
	case v.Kind != l.Kind:
		return Invalid("the kind of the detached lease is %q, and that of this lock is %q", v.Kind, l.Kind)
	case v.Kind == wire.Semaphore && int(v.Weight) > l.Permits:
		return Invalid("the detached lease has %d permits, and this semaphore has only %d", v.Weight, l.Permits)
	}
	return nil
}

func errOtherLock(h *wire.Handle) error {
	if h.Value.Kind == wire.Multi {
		return Invalid("the handle is for a lock on other names: use the MultiMutex with all of its names")
	}
	return Invalid("the handle is for another lock")
}

// detached names the lease that the call is to swap.
func (c *call) detached() wire.Detached { return wire.Detached{Owner: c.resumes.Value.Owner.String()} }

// release needs no trusted votes, as it grants nothing. The nodes decide who has freed the lease when it is spent. The
// reservation before that only keeps a call that cannot win from freeing a part, so one node needs none.
func (t *taker) release(ctx context.Context, f find) error {
	h, l := f.Handle, t.lock
	detached := wire.Detached{Owner: h.Value.Owner.String()}
	undo := func() { release{t.newRound(wire.Restore, detached, 0), l}.postRelease() }
	if h.Names != wire.Digest(l.Names) {
		if f.reserved {
			undo()
		}
		return errOtherLock(h)
	}
	for reserved := f.reserved || len(l.Part.Voters) == 1; !reserved; {
		t.round = t.newRound(wire.Reserve, detached, reservation).Post()
		err := t.round.Await(ctx, func(votes claim.Tally) bool {
			return votes.Won() || votes.Lost() && (votes.Reached() || votes.Unreachable())
		})
		if reserved = t.round.Tally().Won() || t.hasNoRival(); reserved {
			break
		}
		if undo(); err != nil {
			return t.stopped(ctx)
		}
		if err := t.judge(ctx); err != nil {
			return t.clearIfGone(ctx, h, err)
		}
	}
	r := l.spend(h, wire.Spending{Hold: l.holdLeft(h), Releaser: t.owner.String()})
	r.postRelease()
	isGone := func() bool { return r.leavesNoMajority(r.Saying(wire.Gone)) }
	err := r.Await(ctx, func(votes claim.Tally) bool {
		return votes.Won() || votes.Complete() || votes.Unreachable() || isGone()
	})
	switch {
	case r.Tally().Won():
		return nil
	case isGone():
		return errSpent
	case err != nil:
		return &gaveUp{err, r.NoQuorum("released")}
	}
	r.AwaitStragglers(ctx, l.Engine.Now())
	return r.NoQuorum("released")
}

// hasNoRival reports that the call has reserved the lease on some nodes, and that those and the nodes without it are a
// majority. No other taker can win then. A release goes on, or a node that is down would keep the name taken.
func (t *taker) hasNoRival() bool {
	r := t.round
	reserved, lacking := r.Where(SaysYes), r.Saying(wire.Gone)
	return (reserved|lacking).Count() >= r.Tally().Quorum() && !r.leavesNoMajority(lacking) && r.Saying(wire.Held) == 0
}

// newRound returns one for an operation of the call's own, which needs no vote.
func (t *taker) newRound(verb wire.Verb, details wire.Detached, life time.Duration) *Round {
	value := wire.Value{Kind: wire.Mutex, Owner: t.owner}
	r := t.lock.Part.NewRound(t.engine.Now(), wire.Op{Verb: verb, Names: t.lock.Names, Value: value, Life: life, Details: details})
	r.Urgency, r.Heavy, r.Signal = panel.FollowUp, true, t.signal
	return r
}

// clearIfGone returns err. If that says that the lease is gone, it first removes what a minority or a record still has of it.
func (t *taker) clearIfGone(ctx context.Context, h *wire.Handle, err error) error {
	if errors.Is(err, errSpent) {
		r := t.lock.spend(h, wire.Spending{Hold: t.lock.holdLeft(h)})
		r.postRelease()
		_ = r.Await(ctx, claim.Tally.Decided) // It goes on in the background.
		r.AwaitStragglers(ctx, t.engine.Now())
	}
	return err
}

func (l *Spec) holdLeft(h *wire.Handle) time.Duration {
	if h.HoldUntil == 0 {
		return 0
	}
	return min(max(h.HoldUntil-l.Engine.Now().Wall, 0), h.Life, wire.MaxLife)
}

// spend returns the round that ends a detached lease on every node. It is kept for a node that is
// down, which could otherwise come back with a seat that lasts for long.
func (l *Spec) spend(h *wire.Handle, how wire.Spending) release {
	part := l.Part
	how.Key = h.Key
	life := min(max(h.Life, 0), maxSpentMark) + l.Terms.Guard
	r := part.NewRound(l.Engine.Now(), wire.Op{Verb: wire.Spend, Names: l.Names, Value: h.Value, Life: life, Details: how})
	r.Heavy, r.Signal, r.Cleanup = true, NewSignal(), part.Reachable()
	if r.Cleanup == part.All() {
		part.missed.Store(0)
	} else if part.missed.Add(1) <= maxMissed {
		r.Cleanup = part.All()
	}
	return release{r, l}
}
