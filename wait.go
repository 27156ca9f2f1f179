package redlock

// Waiting in line on the nodes. Only the first of this client's callers for a
// name gets here (line.go). Each acquire that is refused refreshes its queue
// entry; a release then hands it the key or wakes it, and polling covers the
// messages that are lost and the holders that send none.

import (
	"context"
	"math/rand/v2"
	"time"
)

// pollInterval, with up to a third added, keeps a waiter within half a second of
// a lock that frees silently, and well inside the life of its queue entry.
const pollInterval = 300 * time.Millisecond

// wait acquires the lock in its turn.
func (a *acquisition) wait(ctx context.Context) (err error) {
	if a.lock.bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.lock.wait)
		defer cancel()
	}
	client := a.lock.client
	defer func() { client.leaveLine(a, err == nil) }()
	for {
		heading, err := a.awaitTurn(ctx, client.joinLine(a))
		if err != nil {
			return err
		}
		if heading {
			return a.waitOnNodes(ctx)
		}
		if won, err := a.tryOnce(ctx, verbTry); won || err != nil {
			return err
		}
		a.leap()
		a.holdUp = a.judge().err
		a.withdraw()
	}
}

// waitVerb asks for a hand-off where one is safe to take: a waiter that freezes
// in line then costs no more than a holder that dies.
func (l *lock) waitVerb() arg {
	if (l.kind == codeMutex || l.kind == codeElection) && max(l.firstLife(), l.minHold) <= l.client.config.RestartGuard {
		return verbTake
	}
	return verbWait
}

func (a *acquisition) waitOnNodes(ctx context.Context) error {
	for {
		verb := a.lock.waitVerb()
		if a.cutOff {
			verb = verbTry
		}
		won, err := a.ask(ctx, verb, true)
		a.queued = a.queued || !a.cutOff
		if !won && err == nil {
			won, err = a.rest(ctx)
		}
		if won {
			if won, err = a.conclude(ctx); !won && err == nil {
				a.giveBack()
				_, err = a.sleep(ctx, a.losePatience())
			}
		}
		if won || err != nil {
			return err
		}
	}
}

// rest follows a round that gave no majority. It returns true if hand-offs
// bring one, and false when it is time to ask again.
func (a *acquisition) rest(ctx context.Context) (bool, error) {
	client, v := a.lock.client, a.judge()
	if v.outcome == outcomeNoQuorum {
		if a.round.incurable() {
			return false, v.err
		}
		client.tellOfGuard(v.err)
	}
	client.setHoldUp(a, v.err)
	pause := pollInterval + rand.N(pollInterval/3)
	// A waiter that cannot reach a majority would head the line on the rest and
	// block those who can. It keeps its ticket, and polls from outside.
	wasCutOff := a.cutOff
	if a.cutOff = !a.round.inTouch(); a.cutOff || wasCutOff {
		a.withdraw()
		if a.cutOff && client.pause(ctx, pause) != nil {
			return false, a.stopped(ctx)
		}
		return false, nil
	}
	if v.frees > 0 {
		pause = min(pause, v.frees)
	}
	if s := a.standing(); s.holding != 0 || s.revoked {
		// A release on its way to the other nodes may yet complete the majority.
		if s, err := a.sleep(ctx, min(a.grace(), pause)); s.majority || s.woken && !s.revoked || err != nil {
			return s.majority, err
		}
		a.leap()
		a.giveBack()
		if v.outcome == outcomeSplit && !a.lapped() {
			pause = min(pause, a.losePatience())
		}
	}
	s, err := a.sleep(ctx, pause)
	return s.majority, err
}

// sleep lasts for d, or until the attempt has a majority or is woken. A
// hand-off that is not soon joined by enough others also cuts it short.
func (a *acquisition) sleep(ctx context.Context, d time.Duration) (standing, error) {
	grace, end := a.grace(), a.lock.client.now().mono+d
	timer := time.NewTimer(d)
	defer timer.Stop()
	s := a.standing()
	for before := s.holding; !s.majority && !s.woken; s = a.standing() {
		if a.lock.client.closed.Load() {
			return s, ErrClosed
		}
		if before == 0 && s.holding != 0 {
			before = s.holding
			timer.Reset(min(grace, end-a.lock.client.now().mono))
		}
		select {
		case <-a.bid.signal:
		case <-timer.C:
			return a.standing(), nil
		case <-ctx.Done():
			return standing{}, a.interrupted(ctx)
		}
	}
	return s, nil
}

// giveBack releases the attempt's share of the nodes and keeps the place in
// line: a new attempt takes over the queue entries first.
func (a *acquisition) giveBack() {
	old := a.abandon()
	verb, _ := a.lock.waitVerb().(string)
	a.send(verbQueue+verb, false)
	a.queued = true
	old.release(0, func(r *round) { r.verb, r.heavy = verbGiveBack, true })
}
