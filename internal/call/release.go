package call

import (
	"cmp"
	"context"
	"errors"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// Giving a lock up.

// Unlock ends the lease, and releases the lock unless others share it. It always returns its first result.
func (l *Lease) Unlock() error {
	l.unlockOnce.Do(func() { l.unlockErr = l.attempt.lock.Engine.Report.Failed("unlock", l.Name(), l.release()) })
	return l.unlockErr
}

func (l *Lease) release() error {
	a, engine := l.attempt, l.attempt.lock.Engine
	// Entering first makes a Close that follows the lease's end wait for the release.
	open := engine.Enter()
	if open {
		defer engine.Busy.Done()
	}
	now := a.enter()
	if a.holdGrew && a.sharers == 1 && !l.given { // A release only shortens, so write the hold once more.
		until := a.claim.Until()
		a.leave(now)
		_ = a.renew(until, NewSignal()).Await(context.Background(), claim.Tally.Decided) // It cannot fail without a deadline.
		now = a.enter()
	}
	if l.given {
		a.leave(now)
		return nil
	}
	lost := errors.Unwrap(l.check(now))
	until := a.claim.Until()
	last, hold, had := l.giveUp(now), a.claim.HoldLeft(now), a.claim.Live(now)
	a.leave(now)
	switch {
	case !last:
		return lost
	case !open:
		return cmp.Or(lost, ErrClosed)
	}

	r := a.release(now, wire.Release)
	if hold > 0 {
		r.Verb, r.Life, r.Heavy = wire.Hold, hold, true
	}
	gone := r.await(had)
	defer engine.spares.keepSignal(r.Round)
	if gone && until.After(engine.Now()) { // Later, the key may simply have expired.
		return cmp.Or(lost, errGone)
	}
	if lost == nil && !gone && !r.Tally().Reached() {
		r.AwaitStragglers(context.Background(), engine.Now())
		return r.NoQuorum("released")
	}
	return lost
}

// release is the last round of an attempt that is over.
type release struct {
	*Round
	lock *Spec
}

// await posts the release, and waits until a majority has answered or cannot. It
// waits on while the nodes that had the key may yet show it gone from a majority,
// and reports that.
func (r release) await(had claim.NodeSet) (gone bool) {
	r.Signal = r.lock.Engine.spares.signal()
	r.postRelease()
	_ = r.Await(context.Background(), func(votes claim.Tally) bool { // It cannot fail without a deadline.
		missing := votes.No > 0 && r.Saying(wire.Gone)&had != 0
		gone = missing && votes.Nodes-votes.No < votes.Quorum()
		return votes.Won() || gone || votes.Complete() || votes.Unreachable() || votes.Reached() && !missing
	})
	return gone
}

// release returns a round that is kept, through outages too, for every node that
// may have run something for the attempt.
func (a *attempt) release(now claim.Instant, verb wire.Verb) release {
	r := release{a.newRound(now, verb, a.win), a.lock}
	r.Undoes, r.Heavy, r.Locks, r.Obsolete = true, verb != wire.Release, false, nil
	return r
}

// postRelease makes Close wait for the release. The caller must have entered the client.
func (r release) postRelease() {
	if r.To == 0 {
		return
	}
	r.Urgency, r.listener = panel.FollowUp, releaser{r.lock}
	r.lock.Engine.Busy.Add(1)
	r.Post()
}

// releaser listens to releases.
type releaser struct{ *Spec }

// prepare proposes one fence to all nodes for a hand-off. If each chose its own,
// they would not agree.
func (p releaser) prepare(r *Round, now claim.Instant) bool {
	r.HandOn = p.Part.proposeFence(r, now, p.Bucket)
	return true
}

// hear takes a missing key for a yes, if the node has forgotten or this very release may have deleted it.
// The reply to a Spend is exact.
func (releaser) hear(r *Round, _ claim.NodeSet, answer voter.Answer) voter.Answer {
	if answer.Says(wire.Gone) && r.Verb != wire.Spend && (answer.Guarded() || answer.Repeated) {
		answer.Reply = nil
	}
	return answer
}

func (p releaser) counted(_ *Round, _, after claim.Tally) {
	if after.Complete() {
		p.Engine.Busy.Done()
	}
}
