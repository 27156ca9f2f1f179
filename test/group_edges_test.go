package test

// Rare ways in which a group can change its master, or seem to have two.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func order(t *testing.T, member *cluster.Member, command string, args ...any) {
	t.Helper()
	_, err := member.Do(command, args...)
	Must(t, err)
}

// wantGuarded waits until a new client has reached the group's master, which must not vote yet.
func wantGuarded(t *testing.T, g *Groups) {
	t.Helper()
	client := g.Client(roomy)
	Eventually(t, "the master is guarded", func() bool {
		return strings.Contains(Denial(t, client.Mutex("job").TryLock).Error(), "restart guard")
	})
}

// lagging has config reach one address later than the others.
func lagging(config redlock.Config, addr string, by time.Duration) redlock.Config {
	config.Dial = func(ctx context.Context, network, to string) (net.Conn, error) {
		if to == addr {
			time.Sleep(by)
		}
		return new(net.Dialer).DialContext(ctx, network, to)
	}
	return config
}

// In each case the master has run for longer than the guard, and shows no promotion in INFO replication.
func TestMasterThatLacksAGrantWithNoUsualSignIsGuarded(t *testing.T) {
	t.Parallel()
	type change struct {
		options cluster.GroupOptions
		// prepare runs before the grant, and returns what follows it.
		prepare func(t *testing.T, group *cluster.Group, old *cluster.Member) (lose func())
	}
	giveAway := func(commands func(heir *cluster.Member) [][]any) change {
		return change{threeShards, func(t *testing.T, group *cluster.Group, old *cluster.Member) func() {
			heir := group.Servers()[2] // It has the highest epoch already.
			outliveGuard(t, roomy, heir)
			return func() {
				old.Stop()
				for _, args := range append(commands(heir), []any{"BUMPEPOCH"}) {
					order(t, heir, "CLUSTER", args...)
				}
			}
		}}
	}
	SideBySide(t, map[string]change{
		"a slot is assigned": giveAway(func(heir *cluster.Member) [][]any { return [][]any{{"SETSLOT", homeSlot, "NODE", heir.ID}} }),
		"a slot is added":    giveAway(func(*cluster.Member) [][]any { return [][]any{{"DELSLOTS", homeSlot}, {"ADDSLOTS", homeSlot}} }),
		"a move is called off": {threeShards, func(t *testing.T, group *cluster.Group, old *cluster.Member) func() {
			outliveGuard(t, roomy, old)
			return func() {
				migration, err := group.BeginMigration(homeSlot, 1)
				Must(t, err)
				_, err = migration.MoveKeys(10)
				Must(t, err)
				order(t, old, "CLUSTER", "SETSLOT", homeSlot, "STABLE")
			}
		}},
		"a master is chosen again before it was demoted": {sentinelGroup, func(t *testing.T, group *cluster.Group, old *cluster.Member) func() {
			Must(t, old.CutOff())
			second, err := group.AwaitFailover(old)
			Must(t, err)
			return func() {
				second.Stop()
				Must(t, old.Heal())
				Eventually(t, "the first master is back", func() bool { return masterOf(t, group, homeSlot) == old })
			}
		}},
		// It has no backlog, so its first replica clears master_replid2.
		"a replica is elected from its snapshot": {cluster.GroupOptions{Shards: 3, Replicas: 2, Timeout: cluster.SteadyTimeout}, func(t *testing.T, group *cluster.Group, old *cluster.Member) func() {
			heir, sibling := group.Peers(old)[0], group.Peers(old)[1]
			Eventually(t, "the replica has the record", func() bool { keys, _ := heir.Keys(); return len(keys) > 0 })
			order(t, old, "ACL", "SETUSER", "operator", "-psync", "-sync")
			order(t, sibling, "CONFIG", "SET", "cluster-replica-no-failover", "yes")
			Must(t, errors.Join(heir.Snapshot(), heir.RestartFromSnapshot()))
			outliveGuard(t, roomy, heir)
			return func() {
				_, err := group.Failover(homeSlot)
				Must(t, err)
				Eventually(t, "the other replica follows", func() bool { info, _ := heir.Info("replication"); return info["connected_slaves"] == "1" })
			}
		}},
	}, func(t *testing.T, c change) {
		g, group := startGroup(t, c.options, roomy)
		lose := c.prepare(t, group, masterOf(t, group, homeSlot))
		holder := g.Client(roomy)
		Lock(t, holder.Mutex("job"))
		Must(t, holder.Close()) // Or it would notice the change, and start the guard.
		lose()
		wantGuarded(t, g)
	})
}

func TestGroupThatSeemsToHaveTwoMastersHasOne(t *testing.T) {
	t.Parallel()
	replace := func(t *testing.T, group *cluster.Group) (old, successor *cluster.Member) {
		old = masterOf(t, group, homeSlot)
		Must(t, old.CutOff())
		successor, err := group.AwaitFailover(old)
		Must(t, err)
		return old, successor
	}
	twoGroups := func(options cluster.GroupOptions, query string) func(*testing.T) {
		return func(t *testing.T) {
			g := StartGroups(t, options, options)
			seed := func(i int) string { members := g.Each[i].Members(); return members[len(members)-1].Addr() }
			config := redlock.Config{Nodes: []string{"redis://" + seed(0) + "?addr=" + seed(1) + query}, RestartGuard: ShortSpan}
			AwaitFinding(t, g.Client(lagging(config, seed(1), Promptly)), 0, "different groups")
		}
	}
	SideBySide(t, map[string]func(*testing.T){
		"an entry lists two Clusters":        twoGroups(cluster.GroupOptions{Shards: 1}, ""),
		"an entry lists two Sentinel groups": twoGroups(cluster.GroupOptions{}, "&master_name="+cluster.MasterName),
		"the replica of a lone shard takes over": func(t *testing.T) {
			g, group := startGroup(t, cluster.GroupOptions{Shards: 1, Replicas: 1}, brisk)
			old, successor := replace(t, group)
			lease := Lock(t, g.Client(lagging(brisk, old.Addr(), 20*time.Millisecond)).Mutex("job"))
			rival := g.Client(lagging(brisk, successor.Addr(), 20*time.Millisecond)).Mutex("job")
			WantKeptOut(t, lease, rival.TryLock, redlock.ErrHeld)
			Unlock(t, lease)
			WantRising(t, lease, Lock(t, rival))
		},
		"a client has no guard": func(t *testing.T) {
			config := brisk
			config.NoRestartGuard = true
			g, group := startGroup(t, sentinelGroup, config)
			early := g.Client(config)
			Unlock(t, Lock(t, early.Mutex("job")))
			replace(t, group)
			Lock(t, g.Client(config).Mutex("job"))
			Eventually(t, "the early client has found the new master", func() bool {
				lease, err := early.Mutex("job").TryLock(Bounded(t))
				_ = lease.Unlock(t.Context())
				return errors.Is(err, redlock.ErrHeld)
			})
		},
		// The long guard stretches the time for which the group's answers are shared.
		"a client sleeps through the failover": func(t *testing.T) {
			config := redlock.Config{RestartGuard: Endless, NodeTimeout: ShortSpan}
			g, group := startGroup(t, sentinelGroup, config)
			var clock Clock
			sleeper := g.ClientOn(&clock, config)
			Unlock(t, Lock(t, sleeper.Mutex("job")))
			replace(t, group)
			clock.Step(2 * Endless) // In a suspend only the wall clock moves.
			WantDenied(t, sleeper.Mutex("job").TryLock, redlock.ErrNoQuorum)
		},
	}, func(t *testing.T, test func(*testing.T)) { test(t) })
}

// The new shard is younger than the guard, as when one has just been added.
func TestShortLeaseOutlivesAMoveAndTheClientDialsLittle(t *testing.T) {
	t.Parallel()
	config := redlock.Config{TTL: 2 * ShortSpan, RestartGuard: LongSpan, NodeTimeout: DefaultNodeTimeout}
	g, group := startGroup(t, threeShards, config)
	var dials atomic.Int64
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	client := g.Client(config)
	lease := Lock(t, client.Mutex("job"))
	Must(t, group.Migrate(homeSlot, 1))
	AwaitRenewal(t, lease, time.Now().Add(config.TTL)) // Only the new shard can give it that.

	_, err := group.BeginMigration(homeSlot, 2)
	Must(t, err)
	Must(t, lease.Err())
	WantDenied(t, g.Client(redlock.Config{Partitions: 6, NoRestartGuard: true, NodeTimeout: DefaultNodeTimeout}).Mutex("job").TryLock, redlock.ErrNoQuorum)
	AwaitFinding(t, client, 0, "is moving")
	before, began := dials.Load(), time.Now()
	time.Sleep(2 * time.Second)
	if rate := float64(dials.Load()-before) / time.Since(began).Seconds(); rate > 40 {
		t.Fatalf("%.0f dials a second while the slot moves", rate)
	}
}

func TestPartitionsShareTheirCheckInsDials(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const partitions, span = 16, 10 * time.Second
		client := s.Connect(redlock.Config{Partitions: partitions})
		Together(t, 8*partitions, func(i int) error { _, err := client.Mutex(fmt.Sprint(i)).Lock(t.Context()); return err })
		before := client.Dials()
		s.Pass(span)
		if dials := client.Dials() - before; dials == 0 || dials > 3*partitions {
			t.Fatalf("%d dials in %v, for four check-ins on three nodes", dials, span)
		}
	})
}

// Sentinels never forget a peer. In containers, each one that is replaced stays on their lists.
func TestSentinelsThatAreLongGoneAreExplained(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, sentinelGroup, brisk)
	gone, commas := Start(t, 3, cluster.Options{}), strings.NewReplacer(":", ",")
	for i, addr := range gone.Addrs() {
		gone.Stop(i)
		order(t, masterOf(t, group, homeSlot), "PUBLISH", "__sentinel__:hello", fmt.Sprintf("%s,%s,0,%s,%s,0",
			commas.Replace(addr), strings.Repeat(fmt.Sprint(i+1), 40), cluster.MasterName, commas.Replace(masterOf(t, group, homeSlot).Addr())))
	}
	awaitPeers(t, 5, group.Sentinels()...)
	group.Servers()[1].Stop() // Or the servers would stand in for them.
	client := g.Client(brisk)
	AwaitFinding(t, client, 0, "SENTINEL RESET")
	for _, sentinel := range group.Sentinels() {
		order(t, sentinel, "SENTINEL", "RESET", cluster.MasterName)
	}
	AwaitVotes(t, client, 1)
}

func TestCacheThatEvictsAllDayGrantsEveryFreeLock(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, cluster.Options{Real: true, NoProxy: true, Args: []string{"--maxmemory", "4mb", "--maxmemory-policy", "volatile-ttl"}})
	client, rival, filler := s.Connect(redlock.Config{}), s.Connect(redlock.Config{}), strings.Repeat("x", 64<<10)
	held := Lock(t, client.Mutex("held"))
	for i := range 200 {
		s.Do(0, "SET", i, filler, "EX", 3600) // The locks expire sooner, and so are evicted first.
		Unlock(t, TryLock(t, client.Mutex(fmt.Sprint("job", i%7))))
		WantHeld(t, rival.Mutex("held"))
	}
	if Unlock(t, held); s.InfoNumber(0, "evicted_keys:") < 100 {
		t.Fatal("the cache has hardly evicted")
	}
}

// All masters of the new Cluster agree, but the old server was never one of them.
func TestShortLeaseIsNotCarriedToAnotherClusterThatTakesTheAddress(t *testing.T) {
	t.Parallel()
	g := StartGroups(t, cluster.GroupOptions{Shards: 1}, cluster.GroupOptions{Shards: 1})
	old, heir := g.Each[0].Servers()[0], g.Each[1].Servers()[0]
	outliveGuard(t, redlock.Config{RestartGuard: time.Second}, heir) // Or the move would look like a restart.
	holderLinks, err := g.Each[0].NewLinks()
	Must(t, err)
	var moved atomic.Bool
	config := redlock.Config{Nodes: []string{old.Addr()}, TTL: ShortSpan}
	g.Declare(config)
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if moved.Load() {
			return new(net.Dialer).DialContext(ctx, network, heir.Addr())
		}
		return holderLinks.Routes().Dial(ctx, network, addr)
	}
	lease := Lock(t, g.Client(config).Mutex("job"))
	config.Dial = nil
	rivalClient := g.Client(config)
	rival := rivalClient.Mutex("job")
	WantHeld(t, rival)
	AwaitRemembered(t, rivalClient) // Only then may it stay on the old server for an interval.
	moved.Store(true)
	holderLinks[0].ResetConnections()
	WantAfter(t, Lock(t, rival), lease)
}

// greetedConn calls before ahead of each greeting of a Cluster's master.
type greetedConn struct {
	net.Conn
	before func()
}

func (c greetedConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("HELLO")) && bytes.Contains(p, []byte("CLUSTER")) {
		c.before()
	}
	return c.Conn.Write(p)
}

func TestMoveThatBeginsJustAfterASurveyIsReportedAsOne(t *testing.T) {
	t.Parallel()
	g, config := StartGroups(t, threeShards), roomy // It has no keys, so it redirects from the start of the move.
	beginMove := sync.OnceFunc(func() {
		if _, err := g.Each[0].BeginMigration(homeSlot, 1); err != nil {
			t.Error(err)
		}
	})
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return greetedConn{conn, beginMove}, err
	}
	WantText(t, Denial(t, g.Client(config).Mutex("job").TryLock, redlock.ErrNoQuorum), "is moving to another shard")
}
