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
	head      *acquisition
	followers followers
	holdUp    error // What keeps the head waiting.
}

// place is an acquisition's position. It is guarded by Client.mu until it heads its line.
type place struct {
	position position
	index    int  // Among the followers.
	waited   bool // It was refused as the head, so its grant says nothing of room for more.
	// lined is closed once a new head has queued on the nodes. Its predecessor
	// waits for that, or its release could pass the lock to a younger ticket.
	lined   chan struct{}
	ownLine line // Saves an allocation for the one that starts a line.
}

type position uint8

const (
	outside position = iota // It may ask once, without queueing.
	following
	heading
)

// joinLine places a. One that shares, and has not been refused, stays outside
// if nobody waits.
func (c *Client) joinLine(a *acquisition) position {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch l := c.lines[a.lock.line()]; {
	case l != nil:
		a.position = following
		heap.Push(&l.followers, a)
	case !a.lock.kind.shared() || a.holdUp != nil:
		a.position, a.ownLine = heading, line{head: a, holdUp: cmp.Or(a.holdUp, errUnanswered)}
		c.lines[a.lock.line()] = &a.ownLine
	}
	return a.position
}

// awaitTurn waits until a heads its line or is let outside.
func (a *acquisition) awaitTurn(ctx context.Context, from position) (isHead bool, err error) {
	c := a.lock.client
	for from == following {
		select {
		case <-a.bid.signal:
		case <-ctx.Done():
		}
		c.mu.Lock()
		if l := c.lines[a.lock.line()]; l != nil {
			a.holdUp = l.holdUp
		}
		from, a.holdUp = a.position, cmp.Or(a.holdUp, ErrHeld)
		c.mu.Unlock()
		if c.closed.Load() || ctx.Err() != nil {
			return false, a.stopped(ctx) // After Close, leaving passes the word down the line.
		}
	}
	return from == heading, nil
}

// announceLined lets the previous head go on.
func (a *acquisition) announceLined() {
	if a.lined != nil {
		close(a.lined)
		a.lined = nil
	}
}

// setHoldUp records why the head of a line waits, for its followers' errors too.
func (c *Client) setHoldUp(head *acquisition, holdUp error) {
	head.holdUp = holdUp
	c.mu.Lock()
	defer c.mu.Unlock()
	head.waited = true
	c.lines[head.lock.line()].holdUp = holdUp
}

// leaveLine takes a out of its line, and returns once its successor has queued.
func (c *Client) leaveLine(a *acquisition, granted bool) {
	if lined := c.removeFromLine(a, granted); lined != nil {
		<-lined
	}
}

func (c *Client) removeFromLine(a *acquisition, granted bool) (lined chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.lines[a.lock.line()]
	switch {
	case l == nil:
		return nil
	case a.position == following:
		heap.Remove(&l.followers, a.index)
	case a.position == heading && len(l.followers) == 0:
		a.announceLined()
		delete(c.lines, a.lock.line())
		return nil
	case a.position == heading && a.lined != nil: // It never queued, so it has nothing to release.
		l.head = l.callNext(heading)
		l.head.lined = a.lined
	case a.position == heading:
		lined = make(chan struct{})
		l.head = l.callNext(heading)
		l.head.lined = lined
	}
	if !granted {
		return lined
	}
	l.holdUp = ErrHeld
	if kind := a.lock.kind; kind.shared() && l.head.lock.kind == kind && !a.waited {
		for range 2 {
			if len(l.followers) > 0 && l.followers[0].lock.kind == kind {
				l.callNext(outside)
			}
		}
	}
	return lined
}

func (l *line) callNext(to position) *acquisition {
	next := l.followers[0]
	heap.Pop(&l.followers)
	next.position = to
	nudge(next.bid.signal)
	return next
}

// followers is a heap by arrival.
type followers []*acquisition

func (f followers) Len() int           { return len(f) }
func (f followers) Less(i, j int) bool { return f[i].attempt.arrival < f[j].attempt.arrival }

func (f followers) Swap(i, j int) {
	f[i], f[j] = f[j], f[i]
	f[i].index, f[j].index = i, j
}

func (f *followers) Push(x any) {
	a, _ := x.(*acquisition)
	a.index = len(*f)
	*f = append(*f, a)
}

func (f *followers) Pop() any {
	last := len(*f) - 1
	(*f)[last] = nil
	*f = (*f)[:last]
	return nil
}
