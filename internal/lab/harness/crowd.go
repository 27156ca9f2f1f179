// Many callers at once, and a count of what they got.

package harness

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

// A Crowd is goroutines that make lock calls. The zero value is ready.
type Crowd struct {
	callers sync.WaitGroup
	grants  atomic.Int64

	mu       sync.Mutex
	failures []error
}

// Go runs one caller.
func (c *Crowd) Go(caller func()) { c.callers.Go(caller) }

// Repeat has that many callers each repeat step until ctx ends.
func (c *Crowd) Repeat(ctx context.Context, callers int, step func(caller int)) {
	for i := range callers {
		c.Go(func() {
			for ctx.Err() == nil {
				step(i)
			}
		})
	}
}

// Visit makes a call, and keeps its lease for hold. After a failure it pauses
// for a millisecond, or a loop of calls that fail at once would stop fake time.
func (c *Crowd) Visit(ctx context.Context, lock LockFunc, hold time.Duration) {
	lease, err := lock(ctx)
	if err == nil {
		c.grants.Add(1)
		time.Sleep(hold)
		err = lease.Unlock(ctx)
	}
	if err != nil {
		c.mu.Lock()
		c.failures = append(c.failures, err)
		c.mu.Unlock()
		time.Sleep(time.Millisecond)
	}
}

// Grants counts the calls that have succeeded so far.
func (c *Crowd) Grants() int { return int(c.grants.Load()) }

// GrantsIn waits for span, and counts the calls that succeeded meanwhile.
func (c *Crowd) GrantsIn(span time.Duration) int {
	before := c.Grants()
	time.Sleep(span)
	return c.Grants() - before
}

// Wait returns once every caller has, with the errors of their calls and unlocks.
func (c *Crowd) Wait() []error {
	c.callers.Wait()
	return c.failures
}

// WantNoBlame checks that none of the errors blames the nodes.
func WantNoBlame(t *testing.T, errs []error) {
	t.Helper()
	for _, err := range errs {
		if errors.Is(err, redlock.ErrNoQuorum) {
			t.Errorf("healthy nodes were blamed: %v", err)
			return
		}
	}
}

// WantShare checks that got is at least that percentage of base, which must not be zero.
func WantShare(t *testing.T, what string, got, base, percent int) {
	t.Helper()
	t.Logf("%s: %d against %d", what, got, base)
	if base == 0 || 100*got < percent*base {
		t.Errorf("%s: want at least %d%%", what, percent)
	}
}

// ConnectMany is Connect for that many clients, each a round trip of rtt from every node.
func (s *Simulation) ConnectMany(count int, rtt time.Duration) []*SimulatedClient {
	s.T.Helper()
	clients := make([]*SimulatedClient, count)
	for i := range clients {
		clients[i] = s.Connect(redlock.Config{})
		for _, link := range clients[i].Machine.Links() {
			link.Delay(rtt)
		}
	}
	return clients
}
