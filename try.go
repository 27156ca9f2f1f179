package redlock

// Acquiring without waiting for a holder, and reading a round that was not won.

import (
	"context"
	"slices"
	"time"
)

// maxYields is how often a try gives way to older tickets before it takes them
// for the holder. One sighting could be a release still on its way.
const maxYields = 3

type outcome uint8

const (
	outcomeNoQuorum outcome = iota
	outcomeHeld             // The same holder or waiter is in the way on a majority.
	outcomeSplit            // Nobody is seen to have a majority.
)

// verdict is the reading of a round that did not give a majority.
type verdict struct {
	outcome outcome
	err     error
	older   bool          // An older ticket was in the way.
	frees   time.Duration // When expiry alone frees a majority; 0 if unknown.
}

func (a *acquisition) judge() verdict {
	quorum := a.lock.client.quorum
	votes, answers := a.round.snapshot()
	if !votes.reached() {
		return verdict{outcome: outcomeNoQuorum, err: a.round.noQuorum("granted")}
	}
	v := verdict{outcome: outcomeSplit, err: ErrHeld}
	ticket := ticketOf(ownerOf(a.lock.value(a.attempt, 0, 0)))
	sightings := map[string]int{}
	var lives []time.Duration
	for _, answer := range answers {
		b := answer.blocker
		if b == nil {
			continue
		}
		if sightings[b.identity]++; sightings[b.identity] >= quorum {
			v.outcome = outcomeHeld
		}
		v.older = v.older || b.ticket < ticket // A foreign holder has none, and is older.
		lives = append(lives, b.life)
	}
	slices.Sort(lives)
	if needed := quorum - votes.yes; needed > 0 && needed <= len(lives) {
		v.frees = lives[needed-1]
	}
	return v
}

// try acquires the lock unless somebody holds it or is ahead in line. Callers
// that split the nodes all withdraw; the oldest asks again soonest and longest,
// so one of them wins.
func (a *acquisition) try(ctx context.Context) error {
	client := a.lock.client
	verb := arg(verbTry)
	if a.resumes != nil {
		verb = a.resumes.verb(client)
	}
	var giveUp time.Duration
	for yields := 0; ; {
		won, err := a.tryOnce(ctx, verb)
		if won || err != nil {
			return err
		}
		if a.attempt.number == 1 {
			giveUp = a.lock.client.now().mono + client.config.NodeTimeout
		}
		leapt := a.leap()
		v := a.judge()
		if !a.round.grants { // The grant could not be confirmed.
			v.err = a.holdUp
		}
		if v.outcome == outcomeHeld {
			a.resumes = nil // The detached value has lost its majority: swapping it back would only strand it.
		}
		a.withdraw()
		if v.outcome == outcomeNoQuorum {
			a.round.awaitStragglers(ctx)
			return a.round.noQuorum("granted")
		}
		lapped := a.lapped()
		if lapped || v.older && a.resumes == nil {
			yields++
		}
		if a.holdUp = v.err; v.outcome == outcomeHeld || yields == maxYields || a.lock.client.now().mono > giveUp {
			return v.err
		}
		pause := a.losePatience()
		switch {
		case lapped: // New holders clear the slots that they did not win when they spread.
			pause += a.grace() + spreadDelay
		case v.older:
			pause += a.grace()
		case leapt:
			continue
		}
		if client.pause(ctx, pause) != nil {
			return a.stopped(ctx)
		}
	}
}

// tryOnce makes one attempt that does not queue.
func (a *acquisition) tryOnce(ctx context.Context, verb arg) (bool, error) {
	won, err := a.ask(ctx, verb, false)
	if !won {
		return false, err
	}
	return a.conclude(ctx)
}

// stopped is the error of a call that Close or its context has ended.
func (a *acquisition) stopped(ctx context.Context) error {
	if a.lock.client.closed.Load() {
		return ErrClosed
	}
	return a.interrupted(ctx)
}
