package redlock

// Waiting in line on the nodes. Only the first of this client's callers for c
// name gets here (line.go). Each acquire that is refused refreshes its queue
// entry; a release then hands it the key or wakes it, and polling covers the
// messages that are lost and the holders that send none.

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// pollInterval, with up to a third added, keeps a waiter within half a second of
// a lock that frees silently, and well inside the life of its queue entry.
const pollInterval = 300 * time.Millisecond

// wait acquires the lock in its turn.
func (c *call) wait(ctx context.Context) (err error) {
	if c.lock.bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.lock.wait)
		defer cancel()
	}
	defer func() { c.leaveLine(err == nil) }()
	for {
		heading, err := c.awaitTurn(ctx, c.joinLine())
		if err != nil {
			return err
		}
		if heading {
			return c.waitOnNodes(ctx)
		}
		if won, err := c.tryOnce(ctx, wire.Try); won || err != nil {
			return err
		}
		c.skipSlots()
		c.obstacle = c.judge().err
		c.withdraw()
	}
}

// waitVerb asks for a hand-off where one is safe to take: a waiter that freezes
// in line then costs no more than a holder that dies.
func (l *lock) waitVerb() wire.Verb {
	if (l.kind == wire.Mutex || l.kind == wire.Election) && max(l.terms.FirstLife(), l.terms.MinHold) <= l.terms.Guard {
		return wire.Take
	}
	return wire.Wait
}

func (c *call) waitOnNodes(ctx context.Context) error {
	for {
		verb := c.lock.waitVerb()
		if c.cutOff {
			verb = wire.Try
		}
		won, err := c.ask(ctx, verb, true)
		c.queued = c.queued || !c.cutOff
		if !won && err == nil {
			won, err = c.rest(ctx)
		}
		if won {
			if won, err = c.conclude(ctx); !won && err == nil {
				c.giveBack(ctx)
				_, err = c.sleep(ctx, c.backOff())
			}
		}
		if won || err != nil {
			return err
		}
	}
}

// rest follows a round that gave no majority. It returns true if hand-offs
// bring one, and false when it is time to ask again.
func (c *call) rest(ctx context.Context) (bool, error) {
	client, v := c.client, c.judge()
	if v.outcome == outcomeNoQuorum {
		if c.round.incurable() {
			return false, v.err
		}
		client.tellOfGuard(v.err)
	}
	c.setObstacle(v.err)
	pause := pollInterval + rand.N(pollInterval/3)
	// A waiter that cannot reach a majority would head the line on the rest and
	// block those who can. It keeps its ticket, and polls from outside.
	wasCutOff := c.cutOff
	if c.cutOff = !c.round.inTouch(); c.cutOff || wasCutOff {
		c.withdraw()
		if c.cutOff && client.pause(ctx, pause) != nil {
			return false, c.stopped(ctx)
		}
		return false, nil
	}
	if v.frees > 0 {
		pause = min(pause, v.frees)
	}
	if s := c.progress(); s.Holding != 0 || s.Revoked {
		// A release on its way to the other nodes may yet complete the majority.
		if s, err := c.sleep(ctx, min(c.fewRoundTrips(), pause)); s.Majority || s.Woken && !s.Revoked || err != nil {
			return s.Majority, err
		}
		c.skipSlots()
		c.giveBack(ctx)
		if v.outcome == outcomeSplit && !c.triedAllSlots() {
			pause = min(pause, c.backOff())
		}
	}
	s, err := c.sleep(ctx, pause)
	return s.Majority, err
}

// sleep lasts for d, or until the attempt has a majority or is woken. A
// hand-off that is not soon joined by enough others also cuts it short.
func (c *call) sleep(ctx context.Context, d time.Duration) (claim.Progress, error) {
	grace, end := c.fewRoundTrips(), c.client.now().Mono+d
	timer := time.NewTimer(d)
	defer timer.Stop()
	s := c.progress()
	for before := s.Holding; !s.Majority && !s.Woken; s = c.progress() {
		if c.client.closed() {
			return s, ErrClosed
		}
		if before == 0 && s.Holding != 0 {
			before = s.Holding
			timer.Reset(min(grace, end-c.client.now().Mono))
		}
		select {
		case <-c.signal:
		case <-timer.C:
			return c.progress(), nil
		case <-ctx.Done():
			return claim.Progress{}, c.interrupted(ctx)
		}
	}
	return s, nil
}

// giveBack releases the attempt's share of the nodes and keeps the place in
// line: a new attempt takes over the queue entries first.
func (c *call) giveBack(ctx context.Context) {
	old, _ := c.abandon()
	verb := wire.QueueWait
	if c.lock.waitVerb() == wire.Take {
		verb = wire.QueueTake
	}
	c.send(ctx, verb, 0, panel.FollowUp)
	c.queued = true
	old.release(c.client.now(), wire.GiveBack).postRelease()
}
