package call

// What Resume and Release share: finding the lease that a key leads to, and reading a round that gave no majority.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

const (
	// reservation is how long a release that has died keeps other takers out.
	reservation = 2 * time.Second
	// takerPatience is how long a taker waits for another to win or to give up.
	takerPatience = reservation * 3 / 2
)

var (
	errSpent = fmt.Errorf("%w: no detached lease has this handle: it was used, has expired or was revoked, or the nodes have lost it", ErrLost)
	errTaken = fmt.Errorf("%w: another call has taken the detached lease", ErrLost)
	errFull  = fmt.Errorf("%w: the other holders leave no room for the detached lease", ErrHeld)
)

// taker is a call of Resume or Release.
type taker struct {
	*call
	spec   *Spec // As the caller gave it.
	grants bool  // It needs trusted votes, and waits for them.
	// Monotonic times: when it stops waiting for a guard, and for anything else. The second is Never until it first waits.
	waitEnd, patienceEnd time.Duration
}

func newTaker(c *call, now claim.Instant, grants bool) *taker {
	t := &taker{call: c, spec: c.lock, grants: grants, waitEnd: claim.Never, patienceEnd: claim.Never}
	if c.woken = *c.lock.Part.woken.Load(); c.lock.Bounded {
		t.waitEnd = now.Mono + min(c.lock.Wait, wire.MaxLife)
	}
	return t
}

// find is a lease that a token may stand for.
type find struct {
	*wire.Handle
	nodes    int  // How many have it under the key.
	reserved bool // The call has it on a majority.
}

// each has take try the leases that token may stand for, until one is not lost. A key can lead to
// several, if some nodes have missed the end of an earlier one.
func (t *taker) each(ctx context.Context, token Token, take func(context.Context, find) error) (err error) {
	found := []find{{Handle: token.Handle}}
	if token.Handle == nil {
		found, err = t.lookUp(ctx, wire.DigestKey(t.lock.Names, token.Key))
	}
	for _, f := range found {
		if err = take(ctx, f); !errors.Is(err, ErrLost) {
			break
		}
	}
	return err
}

// lookUp returns the leases that a key leads to, likeliest first. A release also reserves them. From here on
// the call names a lease by its owner, so it cannot hit a later one with the same key.
func (t *taker) lookUp(ctx context.Context, key wire.KeyDigests) ([]find, error) {
	for {
		r := t.newRound(wire.Reserve, wire.Detached{Key: key}, reservation)
		if t.round = r; t.grants {
			r.Life, r.Reads, r.Urgency = 0, true, panel.NewWork
		}
		err := r.Post().Await(ctx, func(votes claim.Tally) bool { return votes.Reached() || votes.Unreachable() })
		if err != nil {
			t.obstacle = cmp.Or(t.obstacle, errUnanswered)
			return nil, t.stopped(ctx)
		}
		found := readFinds(r, key)
		if len(found) == 0 || found[0].nodes < r.Tally().Quorum() {
			r.AwaitStragglers(ctx, t.engine.Now())
			found = readFinds(r, key)
		}
		if len(found) > 0 {
			return found, nil
		}
		if err := t.judge(ctx); err != nil {
			return nil, err
		}
	}
}

func readFinds(r *Round, key wire.KeyDigests) []find {
	votes, answers := r.Snapshot()
	found, reserved := map[string]find{}, map[string]int{}
	for _, a := range answers {
		if !a.Says(wire.Held) {
			continue
		}
		text := a.Reply.Identity
		if a.Reply.Ticket == "" {
			reserved[text]++
		}
		h := found[text].Handle
		if h == nil {
			h = wire.ParseHandle(text)
		}
		if h != nil {
			h.Key = key
			found[text] = find{h, found[text].nodes + 1, r.Life > 0 && reserved[text] >= votes.Quorum()}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b find) int { return cmp.Or(b.nodes-a.nodes, cmp.Compare(b.At, a.At)) })
}

// judge reads the latest round, which has not won. It returns the call's error, or nil when it is time to ask again.
func (t *taker) judge(ctx context.Context) error {
	r := t.round
	if !t.isGone() && !t.hadMajority {
		r.AwaitStragglers(ctx, t.engine.Now())
	}
	if t.isGone() {
		return errSpent
	}
	now, first := t.engine.Now().Mono, t.patienceEnd == claim.Never
	t.patienceEnd = min(t.patienceEnd, now+takerPatience)
	pause, contested := t.backOff(), t.hadMajority || r.Tally().Reached() && r.Saying(wire.Held) != 0
	switch t.obstacle = t.obstacleIn(r); {
	case r.Incurable():
		return t.obstacle
	case t.grants && r.Where(isWaitedFor) != 0 && !r.ruledOutBy(hasFailed) && !errors.Is(t.obstacle, errTaken):
		if now >= t.waitEnd {
			return t.obstacle
		}
		if guard, ok := errors.AsType[*voter.GuardError](t.obstacle); ok && t.lock.Part.FirstToTell() {
			t.engine.Report.WaitsForGuard(guard)
		}
		t.patienceEnd, pause = now+takerPatience, min(PollInterval, t.waitEnd-now)
	case now >= t.patienceEnd, first && !contested && (!t.grants || r.Where(isDoubted) == 0):
		return t.obstacle
	case contested && r.Where(t.isOlder) != 0: // The oldest of those that split the nodes asks again first.
		pause += t.fewRoundTrips()
	}
	select {
	case <-t.woken:
	case <-time.After(pause):
	case <-ctx.Done():
		return t.stopped(ctx)
	case <-t.engine.Life.Done():
		return ErrClosed
	}
	t.woken, t.hadMajority = *t.lock.Part.woken.Load(), false
	return nil
}

// isGone reports that no taker can get the lease any more. For a grant, only trusted nodes show that.
func (t *taker) isGone() bool {
	r := t.round
	lacks := func(a voter.Answer) bool { return a.Says(wire.Gone) }
	switch {
	case t.hadMajority:
		return false
	case r.Where(func(a voter.Answer) bool { return a.Says(wire.Held) && a.Reply.IsSpent() }) != 0:
		return true
	case !t.grants:
		return r.ruledOutBy(lacks)
	}
	view := t.lock.Part.View()
	return view.Refusal() == nil &&
		(r.Enough(lacks) || view.Rule.RulesOut(r.Where(Counting(lacks, claim.OnTrial)), r.Where(Counting(lacks, claim.Full))))
}

// obstacleIn is the call's error if it gives up after that round.
func (t *taker) obstacleIn(r *Round) error {
	if t.hadMajority && !errors.Is(t.obstacle, ErrHeld) && t.obstacle != nil {
		return t.obstacle
	}
	votes, answers := r.Snapshot()
	takers, full := map[string]int{}, claim.NodeSet(0)
	for i, a := range answers {
		switch {
		case !a.Says(wire.Held):
			if a.Says(wire.Gone) && t.grants && isDoubted(a) {
				answers[i].Reply = nil // Its doubt is the cause.
			}
		case !a.Reply.IsTaken():
			full |= claim.Only(i)
		default:
			if takers[a.Reply.Identity]++; takers[a.Reply.Identity] >= votes.Quorum() {
				return errTaken
			}
		}
	}
	if t.hadMajority || r.leavesNoMajority(full) {
		return errFull
	}
	if !t.grants {
		return r.NoQuorum("have the detached lease")
	}
	read := &Round{part: r.part, Votes: votes, heard: r.part.All(), answers: answers}
	return read.NotEnough("passed the lock on", nil)
}

func (t *taker) isOlder(a voter.Answer) bool {
	return a.Says(wire.Held) && a.Reply.Ticket < t.owner.Ticket()
}

func isDoubted(a voter.Answer) bool { return a.Doubt != nil }

// isWaitedFor reports that the node is under a guard or on trial, which ends by itself.
func isWaitedFor(a voter.Answer) bool {
	return a.Guarded() || a.Doubt != nil && a.Doubt.Weight == claim.OnTrial
}

func hasFailed(a voter.Answer) bool {
	return a.Err != nil && a.Doubt == nil && !errors.Is(a.Err, errPending)
}
