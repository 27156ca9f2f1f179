package redlock

// Waiting in line on the nodes. Only the first of this client's callers for c
// name asks them; the rest wait in its line. Each acquire that is refused refreshes its queue
// entry; a release then hands it the key or wakes it, and polling covers the
// messages that are lost and the holders that send none.

import (
	"cmp"
	"container/heap"
	"context"
	"fmt"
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
	if c.cutOff = !c.round.inTouch() || v.short; c.cutOff || wasCutOff {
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

var errUnanswered = fmt.Errorf("%w: a majority has not answered yet", ErrNoQuorum)

// line is one client's callers for a name, so that the nodes see one waiter for
// all of them. Readers and permits need not go one by one: while they are being
// granted, each grant lets more of them ask at once. A line exists while it has a
// head, and is guarded by Client.mu.
type line struct {
	head      *call
	followers followers
	obstacle  error // What keeps the head waiting.
}

// place is a call's position. It is guarded by Client.mu until it heads its line.
type place struct {
	arrival  uint64 // Constant.
	position position
	index    int  // Among the followers.
	waited   bool // It was refused as the head, so its grant says nothing of room for more.
	// inQueue is closed once a new head has queued on the nodes. Its predecessor
	// waits for that, or its release could pass the lock to a younger ticket.
	inQueue chan struct{}
}

type position uint8

const (
	outside position = iota // It may ask once, without queueing.
	following
	heading
)

// joinLine places c. One that shares, and has not been refused, stays outside
// if nobody waits.
func (c *call) joinLine() position {
	c.client.mu.Lock()
	defer c.client.mu.Unlock()
	switch l := c.client.lines[c.lock.line]; {
	case l != nil:
		c.position = following
		heap.Push(&l.followers, c)
	case !c.lock.kind.Shared() || c.obstacle != nil:
		c.position = heading
		c.client.lines[c.lock.line] = &line{head: c, obstacle: cmp.Or(c.obstacle, errUnanswered)}
	}
	return c.position
}

// awaitTurn waits until c heads its line or is let outside.
func (c *call) awaitTurn(ctx context.Context, from position) (isHead bool, err error) {
	for from == following {
		select {
		case <-c.signal:
		case <-ctx.Done():
		}
		c.client.mu.Lock()
		if l := c.client.lines[c.lock.line]; l != nil {
			c.obstacle = l.obstacle
		}
		from, c.obstacle = c.position, cmp.Or(c.obstacle, ErrHeld)
		c.client.mu.Unlock()
		if c.client.closed() || ctx.Err() != nil {
			return false, c.stopped(ctx) // Leaving wakes the next caller, which then sees Close.
		}
	}
	return from == heading, nil
}

// announceInQueue lets the previous head go on.
func (c *call) announceInQueue() {
	if c.inQueue != nil {
		close(c.inQueue)
		c.inQueue = nil
	}
}

// setObstacle records why the head of a line waits, for its followers' errors too.
func (c *call) setObstacle(obstacle error) {
	c.obstacle = obstacle
	c.client.mu.Lock()
	defer c.client.mu.Unlock()
	c.waited = true
	c.client.lines[c.lock.line].obstacle = obstacle
}

// leaveLine takes c out of its line, and returns once its successor has queued.
func (c *call) leaveLine(granted bool) {
	if inQueue := c.removeFromLine(granted); inQueue != nil {
		<-inQueue
	}
}

func (c *call) removeFromLine(granted bool) (inQueue chan struct{}) {
	c.client.mu.Lock()
	defer c.client.mu.Unlock()
	l := c.client.lines[c.lock.line]
	switch {
	case l == nil:
		return nil
	case c.position == following:
		heap.Remove(&l.followers, c.index)
	case c.position == heading && len(l.followers) == 0:
		c.announceInQueue()
		delete(c.client.lines, c.lock.line)
		return nil
	case c.position == heading && c.inQueue != nil: // It never queued, so it has nothing to release.
		l.head = l.callNext(heading)
		l.head.inQueue = c.inQueue
	case c.position == heading:
		inQueue = make(chan struct{})
		l.head = l.callNext(heading)
		l.head.inQueue = inQueue
	}
	if !granted {
		return inQueue
	}
	l.obstacle = ErrHeld
	if kind := c.lock.kind; kind.Shared() && l.head.lock.kind == kind && !c.waited {
		for range 2 {
			if len(l.followers) > 0 && l.followers[0].lock.kind == kind {
				l.callNext(outside)
			}
		}
	}
	return inQueue
}

func (l *line) callNext(to position) *call {
	next := l.followers[0]
	heap.Pop(&l.followers)
	next.position = to
	nudge(next.signal)
	return next
}

// followers is a heap by arrival.
type followers []*call

func (f followers) Len() int           { return len(f) }
func (f followers) Less(i, j int) bool { return f[i].arrival < f[j].arrival }

func (f followers) Swap(i, j int) {
	f[i], f[j] = f[j], f[i]
	f[i].index, f[j].index = i, j
}

func (f *followers) Push(x any) {
	c, _ := x.(*call)
	c.index = len(*f)
	*f = append(*f, c)
}

func (f *followers) Pop() any {
	last := len(*f) - 1
	(*f)[last] = nil
	*f = (*f)[:last]
	return nil
}
