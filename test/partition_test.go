package test

// Names spread over the shards of a Cluster.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestShardsShareTheNamesAndFailAlone(t *testing.T) {
	t.Parallel()
	config := redlock.Config{Partitions: 6, RestartGuard: ShortSpan, TTL: LongSpan, NodeTimeout: ShortSpan}
	g, group := startGroup(t, cluster.GroupOptions{Shards: 3, Timeout: cluster.SteadyTimeout}, config)
	client, leases := g.Client(config), map[string]*redlock.Lease{}
	var names []string
	for i := range 150 {
		names = append(names, fmt.Sprintf("job %03d", i))
		leases[names[i]] = Lock(t, client.Mutex(names[i]))
	}
	wantListed(t, g.Client(redlock.Config{Partitions: config.Partitions, RestartGuard: LongSpan}), "job", names...)
	var shares [3][]string
	for shard, member := range group.Servers() {
		keys, err := member.Keys()
		Must(t, err)
		for _, key := range keys {
			if _, name, _ := strings.Cut(key, "}"); leases[name] != nil {
				shares[shard] = append(shares[shard], name)
			}
		}
		if count := len(shares[shard]); count < 35 || count > 65 {
			t.Errorf("shard %d has %d of 150 names", shard, count)
		}
	}
	for _, member := range AwaitVotes(t, client, 1).Groups[0].Members {
		if member.Partitions != 2 {
			t.Errorf("got %+v, want two partitions on each shard", member)
		}
	}

	group.Servers()[0].Stop() // It also has one of the two witnesses.
	AwaitLoss(t, leases[shares[0][0]])
	newcomer := g.Client(config)
	for _, name := range []string{shares[1][0], shares[2][0]} {
		AwaitRenewal(t, leases[name], time.Now().Add(config.RestartGuard))
		Unlock(t, leases[name])
		Unlock(t, Lock(t, newcomer.Mutex(name)))
	}
	WantDenied(t, newcomer.Mutex(shares[0][0]).TryLock, redlock.ErrNoQuorum)
	_, err := client.Health(Bounded(t))
	WantErr(t, err, redlock.ErrNoQuorum)
	config.Partitions++
	for _, name := range slices.Concat(shares[:]...)[40:60] {
		WantDenied(t, g.Client(config).Mutex(name).TryLock, redlock.ErrNoQuorum)
	}
}

func TestMultiMutexStaysInOnePartition(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{Partitions: 4, NoRestartGuard: true})
		apart := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
		WantText(t, Denial(t, client.MultiMutex(apart).Lock, redlock.ErrInvalid), "different partitions", "hash tag")
		var together []string
		for _, name := range apart {
			together = append(together, name+"{order 7}")
		}
		lease := Lock(t, client.MultiMutex(together))
		for _, name := range together {
			WantHeld(t, client.Mutex(name))
		}
		Unlock(t, lease)
	})
}

func TestClientWithAnotherNumberOfPartitionsIsRefused(t *testing.T) {
	for _, counts := range [][2]int{{1, 4}, {4, 1}, {4, 3}} {
		t.Run(fmt.Sprint(counts), func(t *testing.T) { Simulate(t, refusesAnotherNumber(counts)) })
	}
}

func refusesAnotherNumber(counts [2]int) func(*testing.T, *Simulation) {
	return func(t *testing.T, s *Simulation) {
		const guard = 6 * time.Second
		connect := func(partitions int) *SimulatedClient {
			return s.Connect(redlock.Config{Partitions: partitions, RestartGuard: guard})
		}
		first := connect(counts[0])
		lease := Lock(t, first.Mutex("job"))
		s.Pass(4 * guard)
		second := connect(counts[1])
		for _, lock := range []LockFunc{second.Mutex("job").TryLock, second.Mutex("job").Lock, second.Mutex("another").Lock} {
			err := Denial(t, lock, redlock.ErrNoQuorum, redlock.ErrInvalid)
			WantText(t, err, fmt.Sprintf("Partitions is %d for this client and %d for others", counts[1], counts[0]))
			if errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("it waited: %v", err)
			}
		}
		_, err := second.Inspect(Bounded(t), "job")
		WantErr(t, err, redlock.ErrNoQuorum)
		health, err := second.Health(Bounded(t))
		if WantErr(t, err, redlock.ErrInvalid); len(health.OtherLists) != 1 || health.OtherLists[0].Partitions != counts[0] {
			t.Fatalf("got %+v", health.OtherLists)
		}

		Keep(t, lease, 2*guard) // The newcomer stops nobody.
		Unlock(t, lease, Lock(t, first.Mutex("another")))
		Must(t, first.Close())
		s.Pass(2 * guard)
		WantRising(t, lease, Lock(t, second.Mutex("job")))
	}
}

func TestPartitionsAreCheckedBeforeAnyIO(t *testing.T) {
	for text, config := range map[string]redlock.Config{
		"from 1 to 1024": {Partitions: redlock.MaxPartitions + 1},
		"is -1":          {Partitions: -1},
		"in the Prefix":  {Partitions: 2, Prefix: "{app}"},
	} {
		config.Nodes = []string{"127.0.0.1:1"}
		_, err := redlock.New(config)
		WantErr(t, err, redlock.ErrInvalid)
		WantText(t, err, text)
	}
}
