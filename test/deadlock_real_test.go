package test

// Rings on real servers. How soon they are found is only logged: the simulations check that.

import (
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/wire"
)

func TestRingsAreReportedAndBrokenOnRealServers(t *testing.T) {
	t.Parallel()
	if wire.PartitionOf("{0}", ringPartitions) == wire.PartitionOf("{1}", ringPartitions) {
		t.Fatal("the ring of two is in one partition")
	}
	t.Run("three nodes", func(t *testing.T) {
		t.Parallel()
		testRealRings(t, Start(t, 3, RealNodes).Client, 1)
	})
	t.Run("partitions on a Cluster", func(t *testing.T) {
		t.Parallel()
		testRealRings(t, StartGroups(t, threeShards).Client, ringPartitions)
	})
}

// testRealRings ties all rings before it waits for any, each under a prefix of its own.
func testRealRings(t *testing.T, connect func(redlock.Config) *redlock.Client, partitions int) {
	var checks []func()
	for _, size := range []int{2, 3, 10} {
		for _, breaks := range []bool{false, true} {
			k, clients := newTangle(t), make([]*redlock.Client, size)
			config := redlock.Config{Prefix: fmt.Sprint(size, breaks, ":"), Partitions: partitions, NoRestartGuard: true, BreakDeadlocks: breaks}
			for i := range clients {
				clients[i] = connect(k.config(fmt.Sprint(i), config))
			}
			cycle := k.ring(clients)
			closed := time.Now()
			checks = append(checks, func() {
				if breaks {
					Eventually(t, "every call returns", func() bool { return k.returned() == size })
					k.wantEnd(size, fmt.Sprint(size-1))
					return
				}
				Eventually(t, "every client reports", func() bool { return len(k.reported()) >= size })
				k.wantReports(size, cycle...)
				t.Logf("the last of %d reports took %v", size, k.reported()[size-1].at.Sub(closed))
				wantCycles(t, clients[0], cycle)
				k.wantEnd(0)
			})
		}
	}
	for _, check := range checks {
		check()
	}
}
