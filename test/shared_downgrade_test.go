package test

// A writer that becomes a reader, with no gap.

import (
	"testing"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestDowngradeKeepsTheFenceAndLetsWaitingReadersIn(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, nearby)
		lease := Obtain(t, clients[0].RWMutex("doc", redlock.WithTTL(ShortTTL)).Lock)
		fence := lease.Fence()
		near, far := joinLine(t.Context(), s, clients[0].RWMutex("doc").RLock), joinLine(t.Context(), s, clients[1].RWMutex("doc").RLock)
		WantWaiting(t, near)
		WantWaiting(t, far)
		Must(t, lease.Downgrade(t.Context()))
		Unlock(t, grantedSoon(s, near, far)...)
		Keep(t, lease, 3*ShortTTL)
		if lease.Fence() != fence {
			t.Errorf("the fence went from %d to %d", fence, lease.Fence())
		}
		Unlock(t, Obtain(t, clients[1].RWMutex("doc").TryRLock), lease)
		s.AwaitClean()
	})
}

func TestDowngradeNeverLetsAWriterIn(t *testing.T) {
	for name, rival := range map[string]int{"of its client": 0, "of another": 1} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				clients := s.ConnectMany(2, nearby)
				lease := Obtain(t, clients[0].RWMutex("doc", redlock.WithTTL(ShortTTL)).Lock)
				writer := joinLine(t.Context(), s, clients[rival].RWMutex("doc").Lock)
				Must(t, lease.Downgrade(t.Context()))
				Keep(t, lease, 3*ShortTTL)
				WantWaiting(t, writer)
				Unlock(t, lease)
				WantAfter(t, grantedSoon(s, writer)[0], lease)
			})
		})
	}
}

func TestDowngradeThatReachesOneNodeLetsNoWriterIn(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, nearby)
		lease := Obtain(t, clients[0].RWMutex("doc").Lock)
		writer := joinLine(t.Context(), s, clients[1].RWMutex("doc").Lock)
		clients[0].Cut(1, 2)
		WantErr(t, lease.Downgrade(Bounded(t)), redlock.ErrNoQuorum)
		clients[0].Cut()
		Keep(t, lease, 2*DefaultTTL)
		WantWaiting(t, writer)
		Unlock(t, lease)
		WantAfter(t, Granted(t, writer), lease)
	})
}

func TestDowngradeOfAnotherKindIsInvalid(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, nearby)
		for name, open := range map[string]opener{"multi": openMulti, "permit": openPermits(1), "election": openElection} {
			lease := Obtain(t, open(clients[0].Client, name).lock)
			WantErr(t, lease.Downgrade(t.Context()), redlock.ErrInvalid)
			WantDenied(t, clients[1].RWMutex(name).TryRLock, redlock.ErrHeld)
			Unlock(t, lease)
		}
	})
}

func TestDowngradeOfAnEndedLeaseTakesNothing(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		lease := Obtain(t, s.Connect(redlock.Config{}).RWMutex("job").Lock)
		Unlock(t, lease)
		WantErr(t, lease.Downgrade(t.Context()), redlock.ErrLost)
		s.WantKey(0, 0)
	})
}
