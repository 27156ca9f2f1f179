package node

// Dialling seldom while nobody needs the node, so that a fleet of idle clients does not
// flood what is left of a group, or a server that is starting.
//
// A call must not pay for that. It ends the rest, and does not fail for a fault from
// before the rest: it waits for the new dial, as a new client's first call does.

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	// idleAfter is how long a node is needed after an operation. Waiters and watchers ask more often.
	idleAfter = 5 * time.Second
	// A rest doubles from firstRest to longestRest. Up to half is taken off at random, to spread a fleet's dials.
	firstRest   = time.Second
	longestRest = 10 * time.Second
)

// rester is guarded by Node.mu.
type rester struct {
	usedAt  time.Time
	roused  chan struct{} // Closed at the next use. Nil unless somebody has rested since the last.
	retried chan struct{} // Closed when the fault is next set or cleared. Nil unless it is from before a rest.
}

// retry paces one loop of dials. The zero value has no pause before the next.
type retry struct {
	pause backoff
	rest  time.Duration
}

// rest follows a failure, and delays the next dial if the quick ones are used up and the node is idle. It ends early at a use.
// Faulted says that the failure is the one for which operations are refused.
func (n *Node[Op]) rest(ctx context.Context, r *retry, faulted bool) {
	n.mu.Lock()
	if r.rest == 0 && r.pause < backoff(maxPause) || time.Since(n.usedAt) < idleAfter || n.handler.Needed() {
		n.mu.Unlock()
		r.rest = 0
		return
	}
	if n.roused == nil {
		n.roused = make(chan struct{})
	}
	if faulted && n.fault != nil && n.retried == nil {
		n.retried = make(chan struct{})
	}
	roused := n.roused
	n.mu.Unlock()
	*r = retry{rest: min(max(2*r.rest, firstRest), longestRest)} // With no pause after it, which a use could not end.
	select {
	case <-time.After(r.rest - rand.N(r.rest/2)):
	case <-roused:
		r.rest = 0
	case <-ctx.Done():
	}
}

// use ends every rest, and returns the fault for which an operation fails at once, if any. It needs n.mu.
func (n *Node[Op]) use(now time.Time) error {
	if n.usedAt = now; n.roused != nil {
		close(n.roused)
		n.roused = nil
	}
	if n.retried != nil {
		return nil
	}
	return n.fault
}

// setFault notes how a dial has ended, or that the server has answered. It needs n.mu.
func (n *Node[Op]) setFault(fault error) {
	if n.fault = fault; n.retried != nil {
		close(n.retried)
		n.retried = nil
	}
}

// Rouse counts as a use. If what the handler was last told is from before a rest, it waits for the next dial.
func (n *Node[Op]) Rouse(ctx context.Context) {
	n.mu.Lock()
	_ = n.use(time.Now()) // The handler knows the fault.
	retried := n.retried
	n.mu.Unlock()
	if retried != nil {
		select {
		case <-retried:
		case <-ctx.Done():
		}
	}
}
