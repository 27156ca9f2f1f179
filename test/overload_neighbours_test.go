package test

// What one slow node, one busy name or one unlucky waiter may cost the rest.

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/redlock/redlock/internal/harness"
)

// grantsAmong counts the grants that callers get in span, when each repeats its call after a random pause.
func grantsAmong(t *testing.T, span, hold time.Duration, locks ...LockFunc) int {
	ctx, stop := context.WithCancel(t.Context())
	var crowd Crowd
	for i, lock := range locks {
		pauses := rand.New(rand.NewPCG(uint64(i), 1))
		crowd.Repeat(ctx, 1, func(int) {
			time.Sleep(time.Duration(pauses.Int64N(int64(2 * hold))))
			crowd.Visit(ctx, lock, hold)
		})
	}
	grants := crowd.GrantsIn(span)
	stop()
	crowd.Wait()
	return grants
}

func TestContendedNameDoesNotSlowAnother(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const span, hold = time.Second, 5 * time.Millisecond
		clients := s.ConnectMany(6, nearby)
		s.Throttle(slowByte / 5)
		other := clients[0].Mutex("other").Lock
		alone := grantsAmong(t, span, hold, other)
		ctx, stop := context.WithCancel(t.Context())
		var crowd Crowd
		defer crowd.Wait()
		defer stop()
		crowd.Repeat(ctx, 600, func(i int) { crowd.Visit(ctx, clients[i%len(clients)].Mutex("hot").Lock, hold) })
		WantShare(t, "grants beside a contended name", grantsAmong(t, span, hold, other), alone, 85)
	})
}
