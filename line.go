package redlock

// The line that one client's callers form for a name, so that the nodes see one
// waiter for all of them. Readers and permits need not go one by one: while
// they are being granted, each grant lets more of them ask at once.

import (
	"container/heap"
	"context"
	"fmt"
)

// line exists while it has a head. It is guarded by Client.mu.
type line struct {
	head      *acquisition
	followers followers
	holdUp    error // What keeps the head waiting.
}

// place is an acquisition's position. It is guarded by Client.mu.
type place struct {
	position position
	index    int  // Among the followers.
	waited   bool // It was refused as the head, so its grant says nothing of room for more.
	ownLine  line // Saves an allocation for the one that starts a line.
}

type position uint8

const (
	outside position = iota // It may ask once, without queueing.
	following
	heading
)

// joinLine places a. One that shares, and has not been refused, stays outside
// if nobody waits.
func (c *Client) joinLine(a *acquisition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch l := c.lines[a.lock.line]; {
	case l != nil:
		a.position = following
		heap.Push(&l.followers, a)
	case !a.lock.kind.shared() || a.holdUp != nil:
		a.position, a.ownLine = heading, line{head: a}
		c.lines[a.lock.line] = &a.ownLine
	}
}

// awaitTurn waits until a heads its line or is let outside.
func (a *acquisition) awaitTurn(ctx context.Context) (isHead bool, err error) {
	c := a.lock.client
	for {
		c.mu.Lock()
		position, holdUp := a.position, ErrHeld
		if position == following && c.lines[a.lock.line].holdUp != nil {
			holdUp = c.lines[a.lock.line].holdUp
		}
		c.mu.Unlock()
		switch {
		case c.closed.Load():
			return false, ErrClosed // Leaving passes the word down the line.
		case position != following:
			return position == heading, nil
		case ctx.Err() != nil:
			return false, fmt.Errorf("%w: %w", contextError(ctx), holdUp)
		}
		select {
		case <-a.bid.signal:
		case <-ctx.Done():
		}
	}
}

// setHoldUp records why the head of a line waits, for its followers' errors too.
func (c *Client) setHoldUp(head *acquisition, holdUp error) {
	head.holdUp = holdUp
	c.mu.Lock()
	defer c.mu.Unlock()
	head.waited = true
	c.lines[head.lock.line].holdUp = holdUp
}

func (c *Client) leaveLine(a *acquisition, granted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.lines[a.lock.line]
	switch {
	case l == nil:
		return
	case a.position == following:
		heap.Remove(&l.followers, a.index)
	case a.position == heading && len(l.followers) == 0:
		delete(c.lines, a.lock.line)
		return
	case a.position == heading:
		l.head = l.callNext(heading)
	}
	if !granted {
		return
	}
	l.holdUp = nil
	if kind := a.lock.kind; kind.shared() && l.head.lock.kind == kind && !a.waited {
		for range 2 {
			if len(l.followers) > 0 && l.followers[0].lock.kind == kind {
				l.callNext(outside)
			}
		}
	}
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
