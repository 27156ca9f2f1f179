package redlocktest_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

func connect(t *testing.T, cluster *redlocktest.Cluster, guard time.Duration) *redlock.Client {
	t.Helper()
	config := cluster.Config()
	config.RestartGuard, config.NodeTimeout, config.Logger = guard, patience, slog.New(slog.DiscardHandler)
	client, err := redlock.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

// masters returns the addresses that hold a client's locks.
func masters(t *testing.T, client *redlock.Client) (addrs []string) {
	health, _ := client.Health(t.Context())
	for _, m := range health.Groups[0].Members {
		if m.Role == "master" && (m.Partitions > 0 || health.Groups[0].Kind == "sentinel") {
			addrs = append(addrs, m.Addr)
		}
	}
	return addrs
}

// wantRivalOnlyAfter is for a lease on "job", whose master may be under the restart guard.
func wantRivalOnlyAfter(t *testing.T, cluster *redlocktest.Cluster, lease *redlock.Lease) {
	t.Helper()
	_, err := connect(t, cluster, 0).Mutex("job").TryLock(t.Context())
	guarded := errors.Is(err, redlock.ErrNoQuorum) && strings.Contains(err.Error(), "restart guard")
	if !guarded && !errors.Is(err, redlock.ErrHeld) || lease.Err() != nil {
		t.Fatalf("a rival got %v, and the lease has %v", err, lease.Err())
	}
	if err := lease.Unlock(t.Context()); err != nil {
		t.Fatal(err)
	}
	config := cluster.Config()
	config.NoRestartGuard, config.NodeTimeout, config.Logger = true, patience, slog.New(slog.DiscardHandler)
	rival, err := redlock.New(config)
	if err != nil {
		t.Fatal(err)
	}
	defer rival.Close()
	if _, err := rival.Mutex("job", redlock.WithWait(patience)).Lock(t.Context()); err != nil {
		t.Errorf("after the lease, a rival got %v", err)
	}
}

func TestGroupsVoteAtOnceAndLeasesOutliveTheirFaults(t *testing.T) {
	t.Parallel()
	sentinel, shards := redlocktest.WithSentinel(), redlocktest.WithRedisCluster(3)
	for name, test := range map[string]struct {
		group      redlocktest.Option
		partitions int
		fault      func(*redlocktest.Cluster, int)
	}{
		"sentinel failover": {sentinel, 1, (*redlocktest.Cluster).Failover},
		"cluster cut off":   {shards, 2, (*redlocktest.Cluster).CutOffMaster},
		"reshard":           {shards, 1, (*redlocktest.Cluster).Reshard},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redlocktest.NewCluster(t, 1, test.group, redlocktest.WithPrefix(prefix), redlocktest.WithPartitions(test.partitions))
			client := connect(t, cluster, 0)
			lease, err := client.Mutex("job").TryLock(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if keys := cluster.Keys(0); !slices.ContainsFunc(keys, func(key string) bool { return strings.HasSuffix(key, "job") }) {
				t.Errorf("the group has only %q", keys)
			}
			before := masters(t, client)
			test.fault(cluster, 0)
			cluster.Heal(0)
			if after := masters(t, client); len(after) != test.partitions || slices.Contains(before, after[0]) {
				t.Errorf("the masters were %v, and are %v", before, after)
			}
			wantRivalOnlyAfter(t, cluster, lease)
		})
	}
}

func TestGroupLosesWritesConnectionsAndAllItsMembers(t *testing.T) {
	t.Parallel()
	cluster := redlocktest.NewCluster(t, 1, redlocktest.WithRedisCluster(1))
	client := connect(t, cluster, time.Second)
	lock := func(within time.Duration) (*redlock.Lease, error) {
		ctx, cancel := context.WithTimeout(t.Context(), within)
		defer cancel()
		return client.Mutex("job", redlock.WithFixedTTL(time.Hour)).Lock(ctx)
	}
	cluster.Partition(0)
	cluster.ResetConnections(0)
	if _, err := lock(100 * time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("through a partition, Lock gave %v", err)
	}
	cluster.Heal(0)
	cluster.Restart(0)
	awaitVotes(t, client, true)

	cluster.LagReplicas(0)
	lease, err := lock(patience)
	if err == nil {
		_, err = lease.Detach()
	}
	if err != nil {
		t.Fatal(err)
	}
	cluster.Failover(0)
	if keys := cluster.Keys(0); slices.Contains(keys, "{redlock}job") {
		t.Errorf("the lagging replica has %q", keys)
	}
}

func TestGroupFaultsSayWhatTheyNeed(t *testing.T) {
	t.Parallel()
	expectOutcome(t, "fail: redlocktest: failover needs WithSentinel or WithRedisCluster", func(t testing.TB) {
		redlocktest.NewCluster(t, 1).Failover(0)
	})
	redlocktest.NewCluster(t, 1, redlocktest.WithRealServers()) // Skips if there is no server.
	expectOutcome(t, "fail: redlocktest: a network fault of a group would reach no client", func(t testing.TB) {
		redlocktest.NewCluster(t, 1, redlocktest.WithSentinel()).Partition(0)
	})
}
