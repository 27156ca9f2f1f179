package call

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// A call that does not wait, and reading a round that gave no majority.

// maxYields is how often a try gives way to older tickets before it takes them
// for the holder. One sighting could be a release still on its way.
const maxYields = 3

// try acquires the lock unless somebody holds it or is ahead in line. Callers
// that split the nodes withdraw, all but the oldest, so one of them wins.
func (c *call) try(ctx context.Context) error {
	var giveUp time.Duration
	for yields := 0; ; {
		won, err := c.tryOnce(ctx, wire.Try)
		if won || err != nil {
			return err
		}
		if giveUp == 0 {
			giveUp = c.engine.Now().Mono + c.engine.NodeTimeout
		}
		v := c.assess()
		if c.hadMajority {
			v.err = c.obstacle
		}
		if v.unfinished {
			c.withdraw()
			giveUp = 0
			continue
		}
		c.withdraw()
		if v.short {
			return v.err
		}
		if v.outcome == outcomeNoQuorum {
			c.round.AwaitStragglers(ctx, c.engine.Now())
			return c.round.NoQuorum("granted")
		}
		if c.hadMajority || v.older {
			yields++
		}
		if c.obstacle = v.err; v.outcome == outcomeHeld || yields == maxYields || c.engine.Now().Mono > giveUp {
			return v.err
		}
		pause := c.backOff()
		if c.hadMajority || v.older {
			pause += c.fewRoundTrips()
		}
		if c.engine.Pause(ctx, pause) != nil {
			return c.stopped(ctx)
		}
	}
}

// tryOnce makes one attempt that does not queue.
func (c *call) tryOnce(ctx context.Context, verb wire.Verb) (bool, error) {
	won, err := c.ask(ctx, verb)
	if !won && err == nil && c.leadsSplit() {
		won, err = c.move(ctx)
	}
	if c.hadMajority = won; !won {
		return false, err
	}
	return c.conclude(ctx)
}

// leadsSplit reports that a try for one name has some nodes, and that only younger
// tickets have others. Those will withdraw, and it can ask for their nodes.
func (c *call) leadsSplit() bool {
	if c.round.Verb != wire.Try || c.lock.Kind.Shared() || !c.lock.takesHandOff() || c.progress().Holding == 0 {
		return false
	}
	v := c.assess()
	return v.outcome == outcomeSplit && !v.older
}

// move asks for the nodes that younger tries have. Those are about to leave, so it waits a little for hand-offs.
func (c *call) move(ctx context.Context) (bool, error) {
	r := c.send(ctx, wire.Move, 0, panel.FollowUp)
	c.queued = true
	err := r.Await(ctx, func(votes claim.Tally) bool {
		return c.progress().Majority || votes.Reached() || votes.Unreachable() || c.engine.Closed()
	})
	if err != nil {
		return false, c.stopped(ctx)
	}
	s, err := c.sleep(ctx, c.fewRoundTrips()*3/2)
	return s.Majority, err
}

type outcome uint8

const (
	outcomeNoQuorum outcome = iota
	outcomeHeld             // The same holder or waiter is in the way on a majority.
	outcomeSplit            // Nobody is seen to have a majority.
)

// setback is the reading of a round that did not give a majority.
type setback struct {
	outcome    outcome
	err        error
	short      bool // A majority granted, but that was not enough, and no rival is the reason.
	older      bool // An older ticket was in the way.
	unfinished bool // A node is still removing the dead, and should be asked again at once.
	place      int  // Of the name that is in the way.
	// announced is how long the name can free only by a release, which sends a message.
	announced time.Duration
	frees     time.Duration // When expiry alone frees a majority; 0 if unknown.
}

func (c *call) assess() setback {
	votes, answers := c.round.Snapshot()
	if !votes.Reached() {
		return setback{outcome: outcomeNoQuorum, err: c.round.NoQuorum("granted")}
	}
	v, ticket := setback{outcome: outcomeSplit, err: ErrHeld}, c.round.Value.Owner.Ticket()
	if c.attempt != nil && c.progress().Short {
		err := c.round.NotEnough("granted", nil)
		if votes.No == 0 {
			return setback{outcome: outcomeNoQuorum, err: err, short: true}
		}
		if granted := c.round.Where(SaysYes); c.lock.Part.View().Objection(granted, granted) != nil {
			v.err = err
		}
	}
	sightings := map[string]int{}
	var lives []time.Duration
	var commonest *wire.Reply
	foreign := false
	for _, answer := range answers {
		if !answer.Says(wire.Held) {
			continue
		}
		held := answer.Reply
		if sightings[held.Identity]++; sightings[held.Identity] >= votes.Quorum() {
			v.outcome = outcomeHeld
		}
		if commonest == nil || sightings[held.Identity] > sightings[commonest.Identity] {
			commonest = held
		}
		v.older = v.older || held.Ticket < ticket // A foreign holder has none, and is older.
		foreign = foreign || held.Ticket == ""
		lives, v.unfinished = append(lives, held.Life), v.unfinished || held.Identity == wire.Unfinished
	}
	if commonest != nil && errors.Is(v.err, ErrHeld) {
		v.err, v.place = &heldError{commonest, c.engine.Now().Wall}, min(commonest.Place, len(c.lock.Names)-1)
	}
	slices.Sort(lives)
	if needed := votes.Quorum() - votes.Yes; needed > 0 && needed <= len(lives) {
		v.frees = lives[needed-1]
	}
	if !foreign && c.lock.Kind != wire.Semaphore { // Permits expire one by one.
		v.announced = v.frees
	}
	return v
}
