package call

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// Waiting in line on the nodes. Only the heads of this client's line for a lock ask
// them. An acquire that is refused leaves a queue entry; a release then hands it the
// key or wakes it. The heartbeat covers the messages that are lost and the holders that send none.

// PollInterval keeps a waiter within half a second of a lock that frees silently.
const PollInterval = 300 * time.Millisecond

var errUnanswered = fmt.Errorf("%w: a majority has not answered yet", ErrNoQuorum)

// wait acquires the lock in its turn.
func (c *call) wait(ctx context.Context) (err error) {
	if c.lock.Bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.lock.Wait)
		defer cancel()
	}
	lines := &c.engine.lines
	c.head.Signal = c.signal
	c.place.Key, c.place.Arrival, c.place.Signal = c.lineKey(), c.owner.Arrival, c.signal
	defer func() { c.engine.discharge(c.waiter) }()
	if c.followed = lines.Join(&c.place) == line.Following; c.followed {
		c.enlist(c.owner)
		c.engine.waitsOutside(c.waiter)
		if heading, err := c.follow(ctx); !heading {
			return err
		}
	}
	err = c.waitOnNodes(ctx)
	if c.lock.Part.awaited.Remove(&c.head); err != nil {
		lines.Leave(&c.place, nil)
		return err
	}
	if a := c.attempt; c.lock.Kind == wire.Read {
		// Those that came after the request left, or after a writer, would pass that writer.
		a.mu.Lock()
		before := a.claim.LastSent().Microseconds() + 1
		before = min(before, cmp.Or(a.firstWriter, before))
		a.mu.Unlock()
		lines.Share(&c.place, before, a.divide)
	}
	lines.Leave(&c.place, ErrHeld)
	return nil
}

// enlist notes that c has to wait, unless that is known.
func (c *call) enlist(ticket wire.Owner) {
	if c.waiter == nil {
		c.waiter = c.engine.enlist(c.values, c.lock, c.signal, c.began, ticket, nil)
	}
}

// lineKey lets as many of a semaphore's callers ask the nodes as could be granted at
// once. Readers wait together if one grant would suit them all.
func (c *call) lineKey() line.Key {
	l := c.lock
	key := line.Key{Names: l.Line}
	switch terms := &l.Terms; {
	case l.Kind == wire.Semaphore:
		key.MoreHeads = l.Permits - 1
	case l.Kind == wire.Read && (terms.Fixed || terms.MinHold > 0 || terms.MaxHold > 0):
		key.Readers.Alone = c.owner.Call()
	case l.Kind == wire.Read:
		key.Readers = line.Readers{Label: l.Label, TTL: int64(terms.TTL)}
	}
	return key
}

// follow waits until c heads its line, or else has a share of a grant or an error.
func (c *call) follow(ctx context.Context) (heading bool, err error) {
	for done, began := ctx.Done(), c.engine.Now().Mono; ; {
		select {
		case <-c.signal:
		case <-done:
		}
		broken := c.waiter.broken()
		giveUp := c.engine.Closed() || ctx.Err() != nil || broken != nil
		state := c.engine.lines.Look(&c.place, giveUp)
		switch c.obstacle = state.Obstacle; {
		case state.Position == line.Sharing:
			c.lease, state.Share.values = state.Share, c.values
			return false, nil
		case state.Position == line.Chosen:
			done = nil // The share is on its way.
			continue
		case !giveUp:
			if state.Position == line.Heading {
				return true, nil
			}
			continue
		case state.Position == line.Heading:
			c.engine.lines.Leave(&c.place, nil) // That wakes the next, which then sees Close.
		}
		if broken != nil {
			return false, broken
		}
		if c.obstacle == nil {
			if c.obstacle = errUnanswered; c.lock.Part.Overloaded(began) {
				c.obstacle = errOverloaded
			}
		}
		return false, c.stopped(ctx)
	}
}

func (c *call) waitOnNodes(ctx context.Context) error {
	for {
		verb := wire.Take
		if c.cutOff {
			verb = wire.Try
		}
		c.woken = *c.lock.Part.woken.Load()
		won, err := c.ask(ctx, verb)
		c.queued = c.queued || !c.cutOff
		if !won && err == nil {
			c.enlist(c.attempt.owner)
			won, err = c.rest(ctx)
		}
		if won {
			if won, err = c.conclude(ctx); !won && err == nil {
				c.enlist(c.attempt.owner)
				c.giveBack(ctx)
				_, err = c.sleep(ctx, c.backOff())
			}
		}
		if won || err != nil {
			return err
		}
		if err := c.waiter.broken(); err != nil {
			return err
		}
	}
}

// rest follows a round that gave no majority. It returns true if hand-offs
// bring one, and false when it is time to ask again.
func (c *call) rest(ctx context.Context) (bool, error) {
	v := c.assess()
	if v.outcome == outcomeNoQuorum {
		if c.round.Incurable() {
			return false, v.err
		}
		if guard, ok := errors.AsType[*voter.GuardError](v.err); ok && c.lock.Part.FirstToTell() {
			c.engine.Report.WaitsForGuard(guard)
		}
	}
	c.obstacle = v.err
	c.engine.lines.SetObstacle(&c.place, v.err)
	wasCutOff := c.cutOff
	if c.cutOff = c.blocksOthers(v); c.cutOff || wasCutOff {
		return false, c.leaveQueues(ctx)
	}
	c.engine.waitsInQueue(c.waiter, v.place)
	pause, entry := c.timeToAsk(v), c.round.Entry
	if s := c.progress(); s.Holding != 0 || s.Revoked {
		// A release on its way to the other nodes may yet complete the majority.
		if s, err := c.sleep(ctx, min(c.fewRoundTrips(), pause)); s.Majority || s.Woken && !s.Revoked || err != nil {
			return s.Majority, err
		}
		c.giveBack(ctx)
		if v.outcome == outcomeSplit {
			pause = min(pause, c.backOff())
		}
	}
	if c.await(v) { // It has no chance yet, so it need only refresh its entries.
		pause = entry / pausesInEntry
		pause += rand.N(pause/3 + 1)
	}
	s, err := c.sleep(ctx, pause)
	return s.Majority, err
}

// blocksOthers reports that the waiter would head the line on some nodes, and keep out those who can win.
// That is so if it cannot reach a majority, or lacks a node while a lasting key on another is in its way.
func (c *call) blocksOthers(v setback) bool {
	now := c.engine.Now()
	if v.outcome == outcomeSplit && c.round.Tally().Failed > 0 && c.progress().Holding != 0 {
		c.blocked.note(c.round, now)
	} else {
		c.blocked = blocked{}
	}
	return !c.round.inTouch() || v.short || c.blocked.by != "" && now.Mono-c.blocked.since > PollInterval
}

// leaveQueues keeps only the ticket. A call that is cut off then waits before it tries from outside.
func (c *call) leaveQueues(ctx context.Context) error {
	c.withdraw()
	c.engine.waitsOutside(c.waiter)
	c.lock.Part.awaited.Remove(&c.head)
	if !c.cutOff {
		return nil
	}
	select {
	case <-c.woken:
	case <-time.After(PollInterval + rand.N(PollInterval/3)):
	case <-ctx.Done():
		return c.stopped(ctx)
	case <-c.engine.Life.Done():
		return ErrClosed
	}
	return nil
}

// timeToAsk is how long a waiter rests if nothing wakes it. Behind a holder it need only refresh its
// queue entry, or ask when the holder's key would expire.
func (c *call) timeToAsk(v setback) time.Duration {
	least := c.lock.Part.leastPause()
	pause := c.round.Entry / pausesInEntry
	if v.outcome != outcomeHeld {
		pause = min(pause, max(least, PollInterval))
	}
	pause += rand.N(pause/3 + 1)
	// Each renewal moves the expiry, so among many waiters only one that was woken heeds a near one.
	if v.unfinished || v.frees > 0 && (v.frees > least || least < PollInterval || c.round.Urgency == panel.FollowUp) {
		pause = min(pause, v.frees)
	}
	return pause
}

// blocked follows who has kept a waiter out on a minority, and since when.
type blocked struct {
	by    string
	since time.Duration // Monotonic.
}

func (b *blocked) note(r *Round, now claim.Instant) {
	by := ""
	_, answers := r.Snapshot()
	for _, a := range answers {
		if a.Says(wire.Held) {
			by = max(by, a.Reply.Identity)
		}
	}
	if by != b.by {
		*b = blocked{by, now.Mono}
	}
}

// sleep lasts for d, or until the attempt has a majority or is woken. A
// hand-off that is not soon joined by enough others also cuts it short.
func (c *call) sleep(ctx context.Context, d time.Duration) (claim.Progress, error) {
	grace, end := c.fewRoundTrips(), c.engine.Now().Mono+d
	timer := time.NewTimer(d)
	defer timer.Stop()
	s := c.progress()
	for before := s.Holding; !s.Majority && !s.Woken && !c.head.Woken(); s = c.progress() {
		if c.engine.Closed() {
			return s, ErrClosed
		}
		if err := c.waiter.broken(); err != nil {
			return s, err
		}
		if s.Holding != before && s.Holding == c.lock.Part.Reachable() {
			break // All have spoken.
		}
		if before == 0 && s.Holding != 0 {
			before = s.Holding
			timer.Reset(min(max(grace, 2*c.lock.Part.Latency()), end-c.engine.Now().Mono))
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
	c.send(ctx, wire.Queue, 0, panel.FollowUp)
	c.queued = true
	old.release(c.engine.Now(), wire.GiveBack).postRelease()
}
