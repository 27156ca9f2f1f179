package redlock

// The line that one client's callers form for a name, so that the nodes see one
// waiter for all of them. Readers and permits need not go one by one: while
// they are being granted, each grant lets more of them ask at once.

import (
	"cmp"
	"container/heap"
	"context"
	"fmt"
)

var errUnanswered = fmt.Errorf("%w: a majority has not answered yet", ErrNoQuorum)

// line exists while it has a head. It is guarded by Client.mu.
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
