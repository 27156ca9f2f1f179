package test

// A link on which a large batch takes long, though a greeting is quick.

import (
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// The batch leaves just after a greeting, so it has no look at the replication, and its answer comes too late to do without.
func TestSlowBatchIsSentAgainOnlyOnce(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{NodeTimeout: 5 * time.Second})
		names := make([]string, 400)
		for i := range names {
			names[i] = jobName(i)
		}
		Must(t, holdJobs(t, client, 1)[0].Unlock(t.Context()))
		s.Throttle(10 * slowByte)
		lease, err := client.MultiMutex(names).TryLock(t.Context())
		Must(t, err)
		Must(t, lease.Unlock(t.Context()))
	})
}
