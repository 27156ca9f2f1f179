package test

// What Inspect tells of a lock.

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestInspectShowsHoldersOldestFirstAndWaiters(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	clients := r.Peers(3)
	labels := []string{"", "00001:00002:\n\x00\xff", strings.Repeat("l", redlock.MaxNameLen)}
	var leases []*redlock.Lease
	for i, label := range labels {
		ttl := redlock.WithTTL(time.Duration(i+1) * Endless)
		leases = append(leases, Obtain(t, clients[0].Semaphore("pool", len(labels), redlock.WithLabel(label), ttl).Lock))
	}
	for _, client := range []*redlock.Client{clients[1], clients[1], clients[2]} {
		Meanwhile(t, client.Semaphore("pool", len(labels)).Lock)
	}
	AwaitLine(t, clients[0], "pool", 2)

	status := AwaitStatus(t, clients[0], "pool", func(status redlock.Status) bool { return status.Waiters == 2 })
	if status.Name != "pool" || !status.Held || status.Foreign || len(status.Holders) != 3 || status.TimeLeft.Round(Endless) != 3*Endless {
		t.Fatalf("got %+v", status)
	}
	for i, h := range status.Holders {
		if h.Label != labels[i] || h.Fence != leases[i].Fence() || h.TimeLeft.Round(Endless) != time.Duration(i+1)*Endless {
			t.Errorf("holder %d is %+v", i, h)
		}
	}
}

func TestDefaultLabelIsHostAndPid(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		Lock(t, client.Mutex("job"))
		host, err := os.Hostname()
		Must(t, err)
		status, err := client.Inspect(t.Context(), "job")
		if Must(t, err); len(status.Holders) != 1 || status.Holders[0].Label != fmt.Sprint(host, ":", os.Getpid()) {
			t.Fatalf("the holders are %+v", status.Holders)
		}
	})
}

func TestInspectOfAFreeNameChangesNothing(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	client, _ := r.ConnectApart(redlock.Config{})
	stored := func() map[string]string {
		fields, err := redis.StringMap(r.Do(0, "HGETALL", "_redlock:fences"), nil)
		Must(t, err)
		delete(fields, "~pulse") // Any call may take a beat.
		return fields
	}
	before := stored()
	status, err := client.Inspect(Bounded(t), "job")
	if err != nil || status.Held || status.Holders != nil || status.TimeLeft != 0 {
		t.Fatalf("got %+v, %v", status, err)
	}
	if after := stored(); !maps.Equal(before, after) || len(r.Keys(0)) != 1 {
		t.Fatalf("the node had %q, and now has %q and the keys %q", before, after, r.Keys(0))
	}
	_, err = client.Inspect(Bounded(t), "")
	WantErr(t, err, redlock.ErrInvalid)
}

// foreignKeys writes keys as other libraries do, and returns their lives.
func foreignKeys(r *Servers) map[string]time.Duration {
	r.T.Helper()
	r.DoAll("SET", "string", "theirs", "PX", Endless.Milliseconds())
	r.DoAll("SET", "lookalike", "rl2:x:but not ours")
	r.DoAll("SET", "empty", "")
	r.DoAll("HSET", "hash", "thread", 1)
	return map[string]time.Duration{"string": Endless, "lookalike": 0, "empty": 0, "hash": 0}
}

func TestInspectShowsAForeignKeyAsHeld(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client := r.Peers(1)[0]
	for name, life := range foreignKeys(r) {
		status, err := client.Inspect(Bounded(t), name)
		if err != nil || !status.Held || !status.Foreign || status.Holders != nil || status.TimeLeft.Round(Endless) != life {
			t.Errorf("got %+v, %v", status, err)
		}
	}
	wantListed(t, client, "")
}

func TestInspectWeighsEachNodesView(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client := r.Client(redlock.Config{})
	r.Occupy(client, "other")
	r.Do(0, "SET", "job", r.Value(0, "other"))
	AwaitStatus(t, client, "job", func(status redlock.Status) bool { return !status.Held && status.Nodes[0].Held })

	// A node that has forgotten may have been the holder's second.
	Must(t, r.Node(1).Restart())
	AwaitFinding(t, client, 1, "restart guard")
	AwaitStatus(t, client, "job", func(status redlock.Status) bool {
		return status.Held && status.Nodes[1].Guarded && len(status.Holders) == 1 && status.Holders[0].Nodes == 1
	})

	r.Node(1).Stop()
	r.Node(2).Stop()
	Eventually(t, "the view of the node that runs comes with ErrNoQuorum", func() bool {
		status, err := client.Inspect(Bounded(t), "job")
		WantErr(t, err, redlock.ErrNoQuorum)
		return status.Nodes[0].Held && status.Nodes[2].Err != nil && status.Nodes[2].Addr == r.Node(2).Addr()
	})
}

// A node that refused the winner still has it in line for a moment.
func TestHolderIsNotShownAsItsOwnWaiter(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		s.Do(2, "SET", "job", "theirs")
		Lock(t, client.Mutex("job"))
		status, err := client.Inspect(Bounded(t), "job")
		if Must(t, err); status.Nodes[2].Waiters != 1 || status.Waiters != 0 || len(status.Queue) != 0 {
			t.Fatalf("got %+v", status)
		}
	})
}
