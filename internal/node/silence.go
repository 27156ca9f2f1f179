package node

// Silence: timing operations out, and telling a dead connection from a slow server
// and from a pause of our own.

import (
	"cmp"
	"context"
	"time"
)

const (
	// While anything waits, the backlog is searched this often in each timeout, and never sooner than patrolGap.
	patrolsPerTimeout = 4
	patrolGap         = 5 * time.Millisecond
	// maxPardons bounds how often in a row our own pauses put a timeout off.
	maxPardons = 4
)

// patroller is guarded by Node.mu.
type patroller struct {
	patrolTimer *time.Timer
	patrolDue   time.Time // Zero while nothing waits.
	wokeAt      time.Time // When a pause of this process was last noticed.
	pardons     int
}

// stall is a connection that has owed an answer since then.
type stall struct {
	conn  *Conn
	since time.Time
}

// planPatrol has the next patrol run within that long. It needs n.mu.
func (n *Node[Op]) planPatrol(now time.Time, within time.Duration) {
	within = max(min(within, n.dialer.Timeout/patrolsPerTimeout), min(patrolGap, n.dialer.Timeout))
	n.patrolDue = now.Add(within)
	n.patrolTimer.Reset(within)
}

// wasPaused reports whether this process has lately been frozen or starved, as a late
// timer shows. The answers may then be here already, unread. It needs n.mu.
func (n *Node[Op]) wasPaused(now time.Time) bool {
	if now.Sub(n.patrolDue) > max(n.dialer.Timeout/8, patrolGap) && n.pardons < maxPardons {
		n.wokeAt, n.pardons = now, n.pardons+1
	}
	if now.Sub(n.wokeAt) < n.dialer.Timeout {
		return true
	}
	n.pardons = 0
	return false
}

// patrol times operations out, and notices when the server has fallen silent.
func (n *Node[Op]) patrol() {
	timeout, now := n.dialer.Timeout, time.Now()
	n.mu.Lock()
	awaiting := n.fault == nil && len(n.sent) > 0
	// Setting a connection up takes two round trips, so a far server is not suspected.
	if awaiting && now.Sub(n.quietSince) >= min(max(timeout/patrolsPerTimeout, n.reading.setUp), timeout) {
		select {
		case <-n.stalled: // An earlier one.
		default:
		}
		n.stalled <- stall{n.reading, n.quietSince}
	}
	if n.wasPaused(now) {
		n.planPatrol(now, timeout)
		n.mu.Unlock()
		return
	}
	limit := now.Add(-timeout)
	if awaiting && !n.quietSince.After(limit) {
		n.fault, limit, awaiting = Silence(timeout), now, false
		n.handler.Down(n.fault)
	}
	failed, oldest := n.settleBegunBy(limit)
	if awaiting && (oldest.IsZero() || n.quietSince.Before(oldest)) {
		oldest = n.quietSince
	}
	if n.patrolDue = (time.Time{}); !oldest.IsZero() {
		n.planPatrol(now, oldest.Add(timeout).Sub(now))
	}
	cause := cmp.Or(n.fault, error(Silence(timeout))) // After a rest, operations wait in spite of a fault.
	n.mu.Unlock()
	n.fail(failed, cause)
}

// probeStalls replaces a silent connection, but only once a new one is answered
// while it stays silent. A server that merely hung keeps its connection, and so
// finds every cleanup behind the operation that it undoes. A connection that the
// network dropped while it was idle is replaced in time for the operations on it.
func (n *Node[Op]) probeStalls(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case silent := <-n.stalled:
			for next := (retry{}); next.pause.wait(ctx) && n.lasts(silent); {
				probe, err := n.Connect(ctx, 0)
				if err != nil {
					n.restIfStill(ctx, &next, silent)
					continue
				}
				probe.Close()
				if sleep(ctx, min(maxPause, n.dialer.Timeout/8)) && n.lasts(silent) {
					silent.conn.Close()
				}
			}
		}
	}
}

// restIfStill follows a probe that has failed. Whoever has waited for it learns that the fault stands.
func (n *Node[Op]) restIfStill(ctx context.Context, next *retry, s stall) {
	if !n.lasts(s) {
		return
	}
	n.mu.Lock()
	n.setFault(n.fault)
	n.mu.Unlock()
	n.rest(ctx, next, true)
}

func (n *Node[Op]) lasts(s stall) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.reading == s.conn && n.quietSince.Equal(s.since) && (!n.answering || n.fault != nil)
}
