package test

// Health's report, and when Bootstrap lifts the guard.

import (
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestHealthDescribesEachNode(t *testing.T) {
	t.Parallel()
	const delay = 30 * time.Millisecond
	r := Start(t, 3, RealNodes)
	r.Do(1, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	r.Node(2).Delay(delay)
	health, err := r.Client(redlock.Config{}).Health(Bounded(t))
	Must(t, err)
	if health.Voting != 3 || health.Quorum != 2 || health.Spare != 1 || health.Nodes[2].Latency < delay {
		t.Fatalf("got %+v", health)
	}
	info, _ := r.Do(0, "INFO", "server").([]byte)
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
	r.AwaitClean()
}

func TestHealthCountsHowManyMoreMayFail(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, cluster.Options{})
	client := r.Client(redlock.Config{NodeTimeout: DefaultNodeTimeout})
	r.Node(0).Stop()
	AwaitFinding(t, client, 0, "refused")
	AwaitHealth(t, client, func(health redlock.Health) bool { return health.Spare == 0 })
	Must(t, r.Node(1).Hang())
	AwaitFinding(t, client, 1, "no answer")
	AwaitHealth(t, client, func(health redlock.Health) bool { return health.Spare == -1 && health.Nodes[1].Latency == 0 })

	Must(t, r.Node(1).Heal())
	AwaitVotes(t, client, 2)
	Must(t, client.Close())
	_, err := client.Health(Bounded(t))
	WantErr(t, err, redlock.ErrClosed)
}

func TestBootstrapEndsTheWaitOfEveryClientOfItsPrefix(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string][]string{"noeviction": nil, "allkeys-lru": cluster.Evicting("allkeys-lru")}, func(t *testing.T, args []string) {
		r, config := StartGuarded(t, 3, cluster.Options{Real: true, Args: args}), redlock.Config{RestartGuard: Endless}
		operator := r.Client(config)
		AwaitVotes(t, operator, 0)
		Must(t, r.Client(redlock.Config{Prefix: "other:"}).Bootstrap(Bounded(t)))
		waiter := Meanwhile(t, r.Client(config).Mutex("job").Lock)
		r.AwaitKey("_redlock:crowds", true, r.All()...)
		AwaitVotes(t, operator, 0)

		Must(t, operator.Bootstrap(Bounded(t)))
		Unlock(t, Obtain(t, waiter))
		AwaitVotes(t, operator, 3)
	})
}

func TestBootstrapNeedsEveryNode(t *testing.T) {
	t.Parallel()
	r := StartGuarded(t, 3, RealNodes)
	r.Node(2).Stop()
	client := r.Client(redlock.Config{RestartGuard: Endless})
	err := client.Bootstrap(Bounded(t))
	WantErr(t, err, redlock.ErrNoQuorum)
	WantText(t, err, r.Node(2).Addr())
	AwaitVotes(t, client, 0)
}

func TestBootstrapRefusesWhileOneNodeShowsAPastGrant(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client, _ := r.ConnectApart(redlock.Config{RestartGuard: Endless})
	Must(t, client.Bootstrap(Bounded(t))) // Until the first grant it may be repeated.
	lease := Obtain(t, client.Mutex("job").Lock)
	r.AwaitKey("job", true, 0, 1, 2)
	Unlock(t, lease)
	r.AwaitClean()
	Must(t, r.Node(0).Restart())
	Must(t, r.Node(1).Restart())

	err := r.Client(redlock.Config{}).Bootstrap(Bounded(t))
	WantErr(t, err, redlock.ErrInvalid)
	WantText(t, err, r.Node(2).Addr(), "past grant")
	AwaitFinding(t, client, 0, "restart guard")
	AwaitFinding(t, client, 1, "restart guard")
}
