package redlock

// Seeing who waits: this client's own calls, and cycles among those of all clients.

import (
	"context"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/cycle"
)

// Stats is what one client holds and waits for at a moment.
type Stats struct {
	// Held counts its valid leases, re-entered ones too. Waiting counts its lock calls that have not returned.
	Held, Waiting int
	// OldestHold is the age of the oldest of those leases, and LongestWait that of the oldest call. Each is 0 if there is none.
	OldestHold, LongestWait time.Duration
}

// Stats asks no node. Its time grows with the leases and calls that it counts, so call it
// for each scrape of metrics, and not for each lock.
func (c *Client) Stats() Stats { return Stats(c.engine.Stats()) }

// Wait is one caller in a cycle: the call with that label holds one name, and waits for another.
//
// A call "holds" the leases of its client that its context carries: see [Lease.Context] and [Mutex.Do].
// A MultiMutex that waits also holds its place at the front of a free name's queue.
type Wait struct{ Label, Holds, Wants string }

// Deadlocks returns the cycles among the calls of all clients: in each, every call waits for a lock that another
// of them holds. A call is seen once it has waited for a second. A semaphore counts only if all its holders are in the cycle.
//
// Each cycle begins with its oldest call, and each [Wait] wants what the next one holds. Cycles that
// share a call are given as one, in which that order can hold only in part. Equal Waits are given once.
//
// All of a cycle was true at one moment during the call. To be sure of that, Deadlocks takes about half a second
// if there is one. A goroutine may carry a lease whose owner does not wait for it, and such a cycle
// ends by itself. It returns [ErrNoQuorum] if too few nodes answer.
func (c *Client) Deadlocks(ctx context.Context) ([][]Wait, error) {
	if ctx.Err() != nil {
		return nil, failed("deadlocks", "", call.ContextError(ctx))
	}
	parts := make([]*call.Partition, len(c.partitions))
	for i, p := range c.partitions {
		parts[i] = p.Partition
	}
	cycles, err := c.engine.Deadlocks(ctx, parts)
	if err != nil {
		return nil, failed("deadlocks", "", err)
	}
	var all [][]Wait
	for _, each := range cycles {
		all = append(all, waitsOf(each.Waits))
	}
	return all, nil
}

func waitsOf(found []cycle.Wait) []Wait {
	waits := make([]Wait, len(found))
	for i, wait := range found {
		waits[i] = Wait(wait)
	}
	return waits
}
