package test

// A tool that copies one key at a time brings the records and the crowds back from different moments.

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// sharing is a lock with several holders, and a call that conflicts with each of them.
type sharing struct {
	share func(*SimulatedClient, redlock.Option) LockFunc
	rival func(*SimulatedClient) LockFunc
}

var sharings = map[string]sharing{
	"readers": {
		func(c *SimulatedClient, o redlock.Option) LockFunc { return c.RWMutex("job", o).TryRLock },
		func(c *SimulatedClient) LockFunc { return c.RWMutex("job").TryLock },
	},
	"permits": {
		func(c *SimulatedClient, o redlock.Option) LockFunc { return c.Semaphore("job", 9, o).TryLock },
		func(c *SimulatedClient) LockFunc { return c.Semaphore("job", 9, redlock.WithWeight(9)).TryLock },
	},
}

func TestEveryHolderCountsAfterOneKeyIsRestored(t *testing.T) {
	for kind, lock := range sharings {
		for _, key := range []string{"_redlock:fences", "_redlock:crowds"} {
			for _, change := range []struct{ leave, come int }{{2, 1}, {0, 2}, {1, 1}} {
				t.Run(fmt.Sprintf("%s, %s, %+v", kind, key, change), func(t *testing.T) {
					Simulate(t, func(t *testing.T, s *Simulation) { lock.restoreAmidHolders(t, s, key, change.leave, change.come) })
				})
			}
		}
	}
}

// restoreAmidHolders copies the key beside three holders, and restores it once some have left and others have come.
func (l sharing) restoreAmidHolders(t *testing.T, s *Simulation, key string, leave, come int) {
	holder, rival := s.Connect(redlock.Config{}), l.rival(s.Connect(redlock.Config{}))
	var leases []*redlock.Lease
	join := func(count int) {
		for range count {
			leases = append(leases, Obtain(t, l.share(holder, redlock.WithLabel(strconv.Itoa(len(leases))))))
		}
	}
	join(3)
	s.Pass(Promptly)
	var payloads []any
	for _, node := range s.All() {
		payloads = append(payloads, s.Do(node, "DUMP", key))
	}
	Unlock(t, leases[:leave]...)
	join(come)
	s.Pass(Promptly)
	for node, payload := range payloads {
		s.Do(node, "RESTORE", key, 0, payload, "REPLACE")
	}

	Keep(t, leases[leave], 3*DefaultTTL) // The seats that came back are over by then.
	for _, lease := range leases[leave:] {
		WantKeptOut(t, lease, rival, redlock.ErrHeld)
		Unlock(t, lease)
	}
	Obtain(t, rival)
}
