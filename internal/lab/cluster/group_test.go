package cluster_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/lab/cluster"
)

func startGroup(t *testing.T, opts cluster.GroupOptions) *cluster.Group {
	t.Helper()
	t.Parallel()
	if _, err := cluster.ServerBinary(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	g, err := cluster.StartGroup(opts)
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	return g
}

// onGroups runs test on both kinds of group, with the slot of {k} and its master.
func onGroups(t *testing.T, test func(t *testing.T, g *cluster.Group, slot int, master *cluster.Member)) {
	t.Parallel()
	for name, shards := range map[string]int{"sentinel": 0, "cluster": 3} {
		t.Run(name, func(t *testing.T) {
			g := startGroup(t, cluster.GroupOptions{Shards: shards, Replicas: 1, Timeout: cluster.SteadyTimeout, Password: "a b", SentinelPassword: "c"})
			slot, err := g.Slot("{k}")
			must(t, err)
			master, err := g.Master(slot)
			must(t, err)
			test(t, g, slot, master)
		})
	}
}

func write(t *testing.T, m *cluster.Member, key string) {
	t.Helper()
	_, err := m.Do("SET", key, 1)
	must(t, err)
}

func wantKeys(t *testing.T, m *cluster.Member, want string) {
	t.Helper()
	keys, err := m.Keys()
	must(t, err)
	if got := strings.Join(keys, " "); got != want {
		t.Fatalf("%s has the keys %q, want %q", m.Addr(), got, want)
	}
}

func TestFailoverToALaggingReplicaLosesWrites(t *testing.T) {
	onGroups(t, func(t *testing.T, g *cluster.Group, slot int, old *cluster.Member) {
		write(t, old, "{k}kept")
		_, err := old.Do("WAIT", 1, patience.Milliseconds()/2)
		must(t, err)
		must(t, g.Peers(old)[0].Lag())
		write(t, old, "{k}lost")
		master, err := g.Failover(slot)
		must(t, err)
		wantKeys(t, master, "{k}kept")
		must(t, g.Heal())
		wantKeys(t, old, "{k}kept")
	})
}

func TestCutOffMasterStaysWritableBesideItsSuccessor(t *testing.T) {
	onGroups(t, func(t *testing.T, g *cluster.Group, slot int, old *cluster.Member) {
		side := []*cluster.Member{old}
		if sentinels := g.Sentinels(); len(sentinels) > 0 {
			side = append(side, sentinels[0])
		}
		for _, m := range side {
			must(t, m.CutOff())
		}
		master, err := g.AwaitFailover(old)
		must(t, err)
		if len(side) > 1 {
			time.Sleep(quiet)
			if named, err := redis.Strings(side[1].Do("SENTINEL", "get-master-addr-by-name", cluster.MasterName)); strings.Join(named, ":") != old.Addr() {
				t.Errorf("the cut-off Sentinel names %v, want %s: %v", named, old.Addr(), err)
			}
		}
		write(t, master, "{k}new")
		write(t, old, "{k}old")
		must(t, g.Heal())
		wantKeys(t, old, "{k}new")

		back, err := g.Switchover(slot)
		must(t, err)
		if back != old {
			t.Fatalf("the master is %s after a switchover, want %s", back.Addr(), old.Addr())
		}
	})
}

func TestLinksCutOffOneClientOfAGroup(t *testing.T) {
	g := startGroup(t, cluster.GroupOptions{})
	links, err := g.NewLinks()
	must(t, err)
	ping := func(routes cluster.Routes, m *cluster.Member, wait time.Duration) error {
		conn, err := redis.Dial("tcp", m.Addr(), redis.DialReadTimeout(wait),
			redis.DialContextFunc(routes.Dial))
		must(t, err)
		defer conn.Close()
		_, err = conn.Do("PING")
		return err
	}
	for _, m := range g.Members() {
		must(t, ping(links.Routes(), m, patience))
		links.Partition()
		if ping(links.Routes(), m, quiet) == nil {
			t.Errorf("%s answered through a partition", m.Addr())
		}
		must(t, ping(nil, m, patience))
		links.Heal()
	}
}

func TestSlotMigratesInSteps(t *testing.T) {
	g := startGroup(t, cluster.GroupOptions{Shards: 2, Timeout: patience, Password: "p"})
	slot, err := g.Slot("{k}")
	must(t, err)
	source, err := g.Master(slot)
	must(t, err)
	write(t, source, "{k}1")
	write(t, source, "{k}2")
	migration, err := g.BeginMigration(slot, 1-source.Shard)
	must(t, err)
	_, err = migration.MoveKeys(1)
	must(t, err)
	if keys, _ := source.Keys(); len(keys) != 1 {
		t.Fatalf("the source has the keys %q after one of two has moved", keys)
	}
	if _, err := source.Do("GET", "{k}3"); err == nil || !strings.HasPrefix(err.Error(), "ASK") {
		t.Fatalf("a missing key gives %v, want ASK", err)
	}
	must(t, g.Heal())
	target, err := g.Master(slot)
	must(t, err)
	wantKeys(t, source, "")
	wantKeys(t, target, "{k}1 {k}2")

	must(t, g.Migrate(slot, source.Shard))
	write(t, source, "{k}3")
	wantKeys(t, source, "{k}1 {k}2 {k}3")
	if used, err := source.CPU(); err != nil || used <= 0 {
		t.Errorf("the server has used %v of CPU: %v", used, err)
	}
}

// A takeover under the old master's epoch would be undone half of the time.
func TestTakeoverRaisesTheEpochOfTheLastShard(t *testing.T) {
	g := startGroup(t, cluster.GroupOptions{Shards: 2, Replicas: 1, Timeout: patience})
	heir := g.Servers()[3]
	_, err := heir.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	must(t, err)
	info, err := redis.String(heir.Do("CLUSTER", "INFO"))
	if must(t, err); !strings.Contains(info, "cluster_my_epoch:3\r") {
		t.Fatalf("the old master had epoch 2, and the new one says:\n%s", info)
	}
}

// The replica has missed some moves, so its epoch is too low, and it ends as a master with no slots.
func TestReplicaWhoseTakeoverLostCanTakeOverAgain(t *testing.T) {
	g := startGroup(t, cluster.GroupOptions{Shards: 2, Replicas: 1, Timeout: patience})
	heir := g.Servers()[1]
	must(t, heir.CutOff())
	must(t, g.Migrate(cluster.Slots-1, 0))
	must(t, g.Migrate(0, 1))
	must(t, g.Migrate(0, 0))
	_, err := heir.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	must(t, err)
	must(t, heir.Heal())
	master, err := g.Takeover(0)
	if must(t, err); master != heir {
		t.Fatalf("the master is %s, want %s", master.Addr(), heir.Addr())
	}
	must(t, g.Heal())
}

// A Sentinel that was frozen for 2 s does nothing for 30 s.
func TestFailoverFollowsAStallOfTheSentinels(t *testing.T) {
	g := startGroup(t, cluster.GroupOptions{Replicas: 1, Timeout: cluster.SteadyTimeout})
	for _, s := range g.Sentinels() {
		must(t, s.Hang())
	}
	time.Sleep(2500 * time.Millisecond)
	for _, s := range g.Sentinels() {
		must(t, s.Heal())
	}
	master, err := g.Failover(0)
	must(t, err)
	write(t, master, "k")
}
