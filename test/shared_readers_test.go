package test

// Many readers of one name: those of a client share the work, and writers still get their turn.

import (
	"context"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/harness"
)

func TestOverlappingReadersDoNotStarveAWriterInAnotherClient(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const readers, hold = 8, 40 * time.Millisecond
		clients := s.ConnectMany(2, nearby)
		ctx, stop := context.WithCancel(t.Context())
		var crowd Crowd
		defer crowd.Wait()
		defer stop()
		for range readers {
			crowd.Repeat(ctx, 1, func(int) { crowd.Visit(ctx, clients[0].RWMutex("doc").RLock, hold) })
			s.Pass(hold / readers)
		}
		for range 3 {
			writer := Obtain(t, clients[1].RWMutex("doc", redlock.WithWait(3*hold)).Lock)
			if got := crowd.GrantsIn(hold); got > 0 {
				t.Fatalf("%d readers joined the writer", got)
			}
			Unlock(t, writer)
			WantShare(t, "readers after the writer", crowd.GrantsIn(2*hold), readers, 100)
		}
	})
}
