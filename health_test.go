package redlock_test

// Health's report, and when Bootstrap lifts the guard.

import (
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

func TestHealthDescribesEachNode(t *testing.T) {
	t.Parallel()
	const delay = 30 * time.Millisecond
	r := newRig(t, 3, realNodes)
	r.tell(1, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	r.Node(2).Delay(delay)
	health, err := r.calm(redlock.Config{}).Health(bounded(t))
	must(t, err)
	if health.Voting != 3 || health.Quorum != 2 || health.Spare != 1 || health.Nodes[2].Latency < delay {
		t.Fatalf("got %+v", health)
	}
	info, _ := r.tell(0, "INFO", "server").([]byte)
	for i, node := range health.Nodes {
		want := redlock.NodeHealth{
			Addr: r.Node(i).Addr(), Votes: true, Latency: node.Latency,
			Server: node.Server, Version: node.Version, Role: "master", EvictionPolicy: "noeviction",
		}
		if i == 1 {
			want.EvictionPolicy, want.CanEvict = "volatile-lru", true
		}
		if node != want || node.Latency <= 0 || !strings.Contains(string(info), node.Server+"_version:"+node.Version+"\r") {
			t.Errorf("got %+v, want %+v with the server's own name and version", node, want)
		}
	}
	r.awaitClean()
}

func TestHealthCountsHowManyMoreMayFail(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Options{})
	client := r.client(redlock.Config{})
	r.Node(0).Stop()
	awaitFinding(t, client, 0, "refused")
	awaitHealth(t, client, func(health redlock.Health) bool { return health.Spare == 0 })
	must(t, r.Node(1).Hang())
	awaitFinding(t, client, 1, "no answer")
	awaitHealth(t, client, func(health redlock.Health) bool { return health.Spare == -1 && health.Nodes[1].Latency == 0 })

	must(t, r.Node(1).Heal())
	awaitVotes(t, client, 2)
	must(t, client.Close())
	_, err := client.Health(bounded(t))
	wantErr(t, err, redlock.ErrClosed)
}

func TestBootstrapEndsTheWaitOfEveryClientOfItsPrefix(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string][]string{"noeviction": nil, "allkeys-lru": cluster.Evicting("allkeys-lru")}, func(t *testing.T, args []string) {
		r, config := newGuardedRig(t, 3, cluster.Options{Real: true, Args: args}), redlock.Config{RestartGuard: endless}
		operator := r.calm(config)
		awaitVotes(t, operator, 0)
		must(t, r.calm(redlock.Config{Prefix: "other:"}).Bootstrap(bounded(t)))
		waiter := meanwhile(t, r.calm(config).Mutex("job").Lock)
		awaitLine(t, operator, "job", 1)
		awaitVotes(t, operator, 0)

		must(t, operator.Bootstrap(bounded(t)))
		letGo(t, obtain(t, waiter))
		awaitVotes(t, operator, 3)
	})
}

func TestBootstrapNeedsEveryNode(t *testing.T) {
	t.Parallel()
	r := newGuardedRig(t, 3, realNodes)
	r.Node(2).Stop()
	client := r.calm(redlock.Config{RestartGuard: endless})
	err := client.Bootstrap(bounded(t))
	wantErr(t, err, redlock.ErrNoQuorum)
	says(t, err, r.Node(2).Addr())
	awaitVotes(t, client, 0)
}

func TestBootstrapRefusesWhileOneNodeShowsAPastGrant(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	client, _ := r.apart(redlock.Config{RestartGuard: endless})
	must(t, client.Bootstrap(bounded(t))) // Until the first grant it may be repeated.
	lease := obtain(t, client.Mutex("job").Lock)
	r.awaitKey("job", true, 0, 1, 2)
	letGo(t, lease)
	r.awaitClean()
	must(t, r.Node(0).Restart())
	must(t, r.Node(1).Restart())

	err := r.calm(redlock.Config{}).Bootstrap(bounded(t))
	wantErr(t, err, redlock.ErrInvalid)
	says(t, err, r.Node(2).Addr(), "past grant")
	awaitFinding(t, client, 0, "restart guard")
	awaitFinding(t, client, 1, "restart guard")
}
