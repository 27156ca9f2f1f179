package test

// Groups whose members forget each other, are replaced, or are mostly down.

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// listing has config list only that Sentinel.
func listing(config redlock.Config, addr string) redlock.Config {
	config.Nodes = []string{"redis://" + addr + "?master_name=" + cluster.MasterName}
	return config
}

// mustMove is Must for an event that needs a new IP address.
func mustMove(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, cluster.ErrOneLoopback) {
		SkipOutsideCI(t, err)
	}
	Must(t, err)
}

func awaitPeers(t *testing.T, count int, sentinels ...*cluster.Member) {
	t.Helper()
	for _, sentinel := range sentinels {
		Eventually(t, "the Sentinel lists its peers", func() bool {
			peers, err := redis.Values(sentinel.Do("SENTINEL", "SENTINELS", cluster.MasterName))
			return err == nil && len(peers) == count
		})
	}
}

// holdPastACheckIn returns a lease whose client has asked its group more than once.
func holdPastACheckIn(t *testing.T, client *redlock.Client) *redlock.Lease {
	t.Helper()
	lease := Lock(t, client.Mutex("job"))
	AwaitRenewal(t, lease, time.Now().Add(brisk.RestartGuard+time.Second/2))
	return lease
}

func TestSentinelThatForgetsItsPeersIsNoMajority(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, sentinelGroup, brisk)
	old, lone := masterOf(t, group, homeSlot), group.Sentinels()[0]
	Must(t, group.Peers(old)[0].Lag())
	holder, links := g.ConnectApart(listing(brisk, lone.Addr()))
	lease := Lock(t, holder.Mutex("job"))
	Must(t, errors.Join(old.CutOff(), lone.CutOff()))
	for i, member := range group.Members() {
		if member != old && member != lone {
			links[i].Partition()
		}
	}
	Must(t, lone.Forget())
	_, err := group.AwaitFailover(old)
	Must(t, err)
	WantAfter(t, Lock(t, g.Client(brisk).Mutex("job")), lease)
	AwaitFinding(t, holder, 0, "1 of its 3 Sentinels")
}

func TestSlowReplicaThatTookOverALoneShardIsTheMaster(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, cluster.GroupOptions{Shards: 1, Replicas: 1}, brisk)
	old := masterOf(t, group, homeSlot)
	slow := lagging(brisk, group.Peers(old)[0].Addr(), 150*time.Millisecond)
	Must(t, old.CutOff())
	_, err := group.AwaitFailover(old)
	Must(t, err)
	lease := Lock(t, g.Client(brisk).Mutex("job"))
	AwaitKeptOut(t, lease, g.Client(slow).Mutex("job").TryLock)
}

func TestHolderThatIsFarFromTheReplicaThatTookOverAdmitsNoRival(t *testing.T) {
	t.Parallel()
	config := brisk
	config.NodeTimeout = DefaultNodeTimeout
	g, group := startGroup(t, cluster.GroupOptions{Shards: 1, Replicas: 1}, config)
	old := masterOf(t, group, homeSlot)
	replica := group.Peers(old)[0]
	Must(t, replica.Lag())
	lease := Lock(t, g.Client(lagging(config, replica.Addr(), 150*time.Millisecond)).Mutex("job"))
	Must(t, old.CutOff())
	_, err := group.AwaitFailover(old)
	Must(t, err)
	rival := LockLater(Bounded(t), g.Client(config).Mutex("job"))
	for end := time.Now().Add(3 * config.RestartGuard); time.Now().Before(end) && lease.Err() == nil; time.Sleep(10 * time.Millisecond) {
		WantWaiting(t, rival)
	}
	_ = lease.Unlock(Bounded(t)) // It may have been lost in the failover.
	WantRising(t, lease, Granted(t, rival))
}

func TestClientThatHasSeenATakeoverDoesNotGoBack(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, cluster.GroupOptions{Shards: 1, Replicas: 1}, brisk)
	old := masterOf(t, group, homeSlot)
	Must(t, old.CutOff())
	successor, err := group.AwaitFailover(old)
	Must(t, err)
	client, links := g.ConnectApart(brisk)
	link := links[slices.Index(group.Members(), successor)]
	link.Partition()
	link.ResetConnections()
	AwaitFinding(t, client, 0, "has taken over hash slot")
}

func TestLoneShardWorksWhileItsReplicaHangs(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, calm(cluster.GroupOptions{Shards: 1, Replicas: 1}), brisk)
	lease := holdPastACheckIn(t, g.Client(brisk))
	Must(t, group.Peers(masterOf(t, group, homeSlot))[0].Hang())
	AwaitRenewal(t, lease, time.Now().Add(2*brisk.RestartGuard))
}

func TestClusterMasterIsFoundAtItsNewAddress(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, threeShards, brisk)
	config, master := brisk, masterOf(t, group, homeSlot)
	config.Nodes = []string{group.Entry()}
	early := g.Client(config)
	Unlock(t, Lock(t, early.Mutex("job")))
	mustMove(t, master.Move())
	Must(t, group.Heal())
	lease := Lock(t, early.Mutex("job"))
	AwaitKeptOut(t, lease, g.Client(config).Mutex("job").TryLock)
	AwaitHealth(t, early, func(health redlock.Health) bool {
		return slices.Contains(health.Groups[0].Members, redlock.Member{Addr: master.Addr(), Role: "master", Partitions: 1})
	})
}

// A reset would make that one look like a whole group.
func TestResetIsNotAdvisedForTheLastSentinel(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, sentinelGroup, brisk)
	client := g.Client(listing(brisk, group.Sentinels()[0].Addr()))
	lease := Lock(t, client.Mutex("job"))
	stopTwoSentinels(group)
	group.Servers()[1].Stop()
	AwaitLoss(t, lease)
	if err := AwaitFinding(t, client, 0, "1 of its 3 Sentinels").Err; strings.Contains(err.Error(), "RESET") {
		t.Fatal(err)
	}
}

func TestResetIsNotAdvisedForSentinelsThatOnlyTheClientCannotReach(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, calm(sentinelGroup), brisk)
	config := brisk
	config.Dial = refusing(append(group.Sentinels()[1:], group.Servers()[1]))
	if err := AwaitFinding(t, g.Client(config), 0, "1 of its 3 Sentinels").Err; strings.Contains(err.Error(), "RESET") {
		t.Fatal(err)
	}
}

func TestReplicaOfASentinelGroupIsRefusedWithAHint(t *testing.T) {
	t.Parallel()
	g := StartGroups(t, calm(sentinelGroup))
	WantRefusedForGood(t, g.Client(redlock.Config{Nodes: []string{g.Each[0].Servers()[1].Addr()}}), "is a replica", "master_name")
}

// allowDocumentedCommands gives the Sentinels the user locker, with the password secret.
func allowDocumentedCommands(t *testing.T, group *cluster.Group) {
	t.Helper()
	for _, sentinel := range group.Sentinels() {
		order(t, sentinel, "ACL", "SETUSER", "locker", "on", ">secret",
			"+sentinel|get-master-addr-by-name", "+sentinel|myid", "+sentinel|sentinels", "+sentinel|master", "+sentinel|replicas")
	}
}

func TestHealthTellsDownAfterUnderTheDocumentedACL(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, calm(sentinelGroup), brisk)
	order(t, group.Sentinels()[1], "SENTINEL", "SET", cluster.MasterName, "down-after-milliseconds", time.Minute.Milliseconds())
	allowDocumentedCommands(t, group)
	client := g.Client(listing(brisk, "locker:secret@"+group.Sentinels()[0].Addr()))
	AwaitHealth(t, client, func(health redlock.Health) bool {
		return health.Voting == 1 && health.Groups[0].DownAfter == time.Minute
	})
}
