package test

// A Sentinel group or a Redis Cluster as one node.

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/hashslot"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

var (
	sentinelGroup = cluster.GroupOptions{Replicas: 1, Timeout: cluster.SteadyTimeout}
	threeShards   = calm(cluster.GroupOptions{Shards: 3})
	withFailover  = map[string]cluster.GroupOptions{"sentinel": sentinelGroup, "cluster": {Shards: 3, Replicas: 1, Timeout: cluster.SteadyTimeout}}

	// homeSlot has all keys of a client with no prefix and one partition.
	homeSlot = hashslot.Of("{redlock}")
	// brisk notices a failover soon, and sits out its guard in a few seconds.
	brisk = redlock.Config{RestartGuard: ShortSpan, TTL: LongSpan, NodeTimeout: ShortSpan}
	// roomy leaves a lease time to sit out a move, or to be caught beside a rival.
	roomy = redlock.Config{RestartGuard: 2 * ShortSpan, TTL: LongSpan, NodeTimeout: ShortSpan}
)

// calm is for a group that need not notice a failure. No stall then makes it fail over or refuse writes.
func calm(options cluster.GroupOptions) cluster.GroupOptions {
	options.Timeout = Patience
	return options
}

// startGroup returns one group that votes for clients made from config.
func startGroup(t *testing.T, options cluster.GroupOptions, config redlock.Config) (*Groups, *cluster.Group) {
	t.Helper()
	g := StartGroups(t, options)
	config.NodeTimeout = 0
	g.Declare(config)
	return g, g.Each[0]
}

func masterOf(t *testing.T, group *cluster.Group, slot int) *cluster.Member {
	t.Helper()
	master, err := group.Master(slot)
	Must(t, err)
	return master
}

// outliveGuard waits until the members no longer look as if they had just restarted.
func outliveGuard(t *testing.T, config redlock.Config, members ...*cluster.Member) {
	t.Helper()
	for _, member := range members {
		Eventually(t, "the member is older than the guard", func() bool {
			info, err := member.Info("server")
			Must(t, err)
			uptime, _ := time.ParseDuration(info["uptime_in_seconds"] + "s")
			return uptime > config.RestartGuard+time.Second
		})
	}
}

func TestLeaseOutlivesAFailoverThatLostItsKey(t *testing.T) {
	t.Parallel()
	SideBySide(t, withFailover, func(t *testing.T, options cluster.GroupOptions) {
		config := redlock.Config{RestartGuard: Patience, TTL: LongSpan}
		g, group := startGroup(t, options, config)
		Must(t, group.Peers(masterOf(t, group, homeSlot))[0].Lag())
		lease := Lock(t, g.Client(config).Mutex("job"))
		successor, err := group.Failover(homeSlot)
		Must(t, err)
		AwaitRenewal(t, lease, time.Now().Add(Validity(config.RestartGuard)))
		if keys, _ := successor.Keys(); !slices.ContainsFunc(keys, func(key string) bool { return strings.HasSuffix(key, "job") }) {
			t.Fatalf("the new master has only %q", keys)
		}
		AwaitKeptOut(t, lease, g.Client(config).Mutex("job").TryLock)
		Unlock(t, lease)
	})
}

// The holder reaches nothing but the old master, which stays writable.
func TestHolderLeftOnAReplacedMasterAdmitsNoRival(t *testing.T) {
	t.Parallel()
	SideBySide(t, withFailover, func(t *testing.T, options cluster.GroupOptions) {
		g, group := startGroup(t, options, brisk)
		old := masterOf(t, group, homeSlot)
		Must(t, group.Peers(old)[0].Lag())
		holder, links := g.ConnectApart(brisk)
		lease := Lock(t, holder.Mutex("job"))
		for i, member := range group.Members() {
			if member != old {
				links[i].Partition()
			}
		}
		Must(t, old.CutOff())
		_, err := group.AwaitFailover(old)
		Must(t, err)
		WantAfter(t, Lock(t, g.Client(brisk).Mutex("job")), lease)
		WantDenied(t, holder.Mutex("another").TryLock, redlock.ErrNoQuorum)
	})
}

// Both clients reach every member, and one keeps its connections to the old master.
func TestClientsLeaveAMasterThatIsCutOffFromItsGroup(t *testing.T) {
	t.Parallel()
	SideBySide(t, withFailover, func(t *testing.T, options cluster.GroupOptions) {
		g, group := startGroup(t, options, brisk)
		early, old := g.Client(brisk), masterOf(t, group, homeSlot)
		Unlock(t, Lock(t, early.Mutex("job")))
		Must(t, old.CutOff())
		_, err := group.AwaitFailover(old)
		Must(t, err)
		lease := Lock(t, g.Client(brisk).Mutex("job"))
		AwaitKeptOut(t, lease, early.Mutex("job").TryLock)
		Unlock(t, lease)
		WantRising(t, lease, Lock(t, early.Mutex("job")))
	})
}

func TestGroupNeedsAMajorityOfItsSentinels(t *testing.T) {
	t.Parallel()
	options := calm(sentinelGroup)
	options.Password, options.SentinelPassword = "for data", "for sentinels"
	g, group := startGroup(t, options, brisk)
	sentinels, config := group.Sentinels(), brisk
	login, _, _ := strings.Cut(group.Entry(), "@")
	config.Nodes = []string{login + "@" + sentinels[0].Addr() + "?password=for+data&master_name=" + cluster.MasterName}
	client := g.Client(config) // It finds the other two by itself.
	lease := Lock(t, client.Mutex("job"))
	AwaitHealth(t, client, func(health redlock.Health) bool {
		var roles []string
		for _, member := range health.Groups[0].Members {
			roles = append(roles, fmt.Sprint(member.Role, member.Partitions, member.Err))
		}
		return health.Groups[0].Kind == "sentinel" && slices.Equal(roles, []string{
			"master1 <nil>", "replica0 <nil>", "sentinel0 <nil>", "sentinel0 <nil>", "sentinel0 <nil>",
		})
	})

	for mistake, text := range map[string]string{
		strings.Replace(config.Nodes[0], "master_name=", "master_name=typo", 1): "check master_name",
		strings.Replace(config.Nodes[0], login+"@", "redis://", 1):              "refused the login",
		strings.Replace(config.Nodes[0], "for+data", "wrong", 1):                "WRONGPASS",
		"redis://:for%20data@" + group.Servers()[0].Addr() + "?master_name=m":   "is not a Sentinel",
	} {
		WantRefusedForGood(t, g.Client(redlock.Config{Nodes: []string{mistake}}), text)
	}

	sentinels[0].Stop()
	AwaitRenewal(t, lease, time.Now().Add(3*brisk.RestartGuard/2))
	Unlock(t, lease, Lock(t, g.Client(brisk).Mutex("another")))
	sentinels[1].Stop()
	group.Servers()[1].Stop() // It may have been promoted.
	WantText(t, Denial(t, g.Client(brisk).Mutex("job").TryLock, redlock.ErrNoQuorum), "1 of its 3 Sentinels", "need 2", sentinels[1].Addr())
}

func TestLeaseAndLineOutliveAMigration(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, threeShards, roomy)
	outliveGuard(t, roomy, group.Servers()...)
	holder, other := g.Client(roomy), g.Client(roomy)
	lease := Lock(t, holder.Mutex("job"))
	for step := range 2 { // There, and on to a third shard.
		waiter := LockLater(t.Context(), other.Mutex("job", redlock.WithTTL(roomy.RestartGuard)))
		AwaitLine(t, holder, "job", 1)
		migration, err := group.BeginMigration(homeSlot, 1+step)
		Must(t, err)
		_, err = migration.MoveKeys(1 + step)
		Must(t, err)
		WantText(t, Denial(t, other.Mutex("free").TryLock, redlock.ErrNoQuorum), "is moving to another shard")
		Must(t, migration.Finish())

		Unlock(t, Lock(t, other.Mutex("free")))
		AwaitRenewal(t, lease, time.Now().Add(roomy.RestartGuard)) // The holder has then found the new shard.
		WantWaiting(t, waiter)
		Unlock(t, lease)
		next := Granted(t, waiter)
		WantAfter(t, next, lease)
		Unlock(t, next)
		lease = Lock(t, holder.Mutex("job"))
	}
}

func TestAnyMemberLeadsToItsClusterWhichHasOneVote(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, calm(withFailover["cluster"]), redlock.Config{})
	lease := Lock(t, g.Client(redlock.Config{}).Mutex("job"))
	var seeds []string
	for _, member := range group.Servers() {
		seeds = append(seeds, member.Addr())
		WantHeld(t, g.Client(redlock.Config{Nodes: []string{member.Addr()}}).Mutex("job"))
	}
	Unlock(t, lease)
	WantRefusedForGood(t, g.Client(redlock.Config{Nodes: seeds[:3]}), "duplicate")
	WantRefusedForGood(t, g.Client(redlock.Config{Prefix: "app{}"}), `"{}" in the Prefix`)
	plain := Start(t, 2, RealNodes).Addrs()
	WantRefusedForGood(t, g.Client(redlock.Config{Nodes: []string{"redis://" + plain[0] + "?addr=" + plain[1]}}), "not a member of a Redis Cluster")

	for prefix, key := range map[string]string{"app:": "app:{redlock}{a}b", "{app}:": "{app}:{a}b", "a{": "a{{redlock}{a}b"} {
		client := g.Client(redlock.Config{Prefix: prefix, NoRestartGuard: true})
		Lock(t, client.MultiMutex([]string{"{a}b", "{c}d"}))
		wantListed(t, client, "{", "{a}b", "{c}d")
		slot, err := group.Slot(key)
		Must(t, err)
		if keys, _ := masterOf(t, group, slot).Keys(); slot != hashslot.Of(key) || !slices.Contains(keys, key) {
			t.Errorf("slot %d, which we take for %d, has %q and not %q", slot, hashslot.Of(key), keys, key)
		}
	}
}

// In a container network, a member's address can pass to a member of another Cluster.
func TestStrangerAtAMembersAddressIsNotFollowed(t *testing.T) {
	t.Parallel()
	g := StartGroups(t, threeShards, cluster.GroupOptions{Shards: 1})
	ours, stranger := g.Each[0].Servers(), g.Each[1].Servers()[0]
	config := redlock.Config{Nodes: []string{ours[0].Addr()}, NoRestartGuard: true}
	Lock(t, g.Client(config).Mutex("job"))
	asked := make(chan struct{}, 1) // The other dial may not have begun yet.
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		switch addr {
		case ours[1].Addr():
			addr = stranger.Addr()
			defer time.AfterFunc(Promptly/2, func() { nudge(asked) })
		case ours[2].Addr(): // The stranger, a majority by itself, answers first.
			select {
			case <-asked:
			case <-ctx.Done():
			}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	WantHeld(t, g.Client(config).Mutex("job"))
}

func nudge(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func TestGroupsAndMastersShareOneQuorum(t *testing.T) {
	t.Parallel()
	g, plain := StartGroups(t, cluster.GroupOptions{Shards: 1}, calm(sentinelGroup)), StartGuarded(t, 1, RealNodes)
	config := redlock.Config{Nodes: []string{g.Each[0].Entry(), g.Each[1].Entry(), plain.Node(0).Addr()}, RestartGuard: LongSpan}
	g.Declare(config)
	holder, other := g.Client(config), g.Client(config)
	AwaitVotes(t, holder, 3)
	lease := Lock(t, holder.Mutex("job"))
	plain.AwaitKey("job", true, 0)
	g.AwaitKey("job", true, 1)
	g.AwaitKey("{redlock}job", true, 0)
	plain.Stop(0)
	waiter := LockLater(t.Context(), other.Mutex("job"))
	AwaitLine(t, holder, "job", 1)
	Unlock(t, lease)
	WantAfter(t, Granted(t, waiter), lease)
	g.Each[0].Servers()[0].Stop()
	WantDenied(t, other.Mutex("another").TryLock, redlock.ErrNoQuorum)
}
