package test

// Locks while no majority of the listed Sentinels answers.

import (
	"errors"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// stopTwoSentinels leaves the first.
func stopTwoSentinels(group *cluster.Group) {
	group.Sentinels()[1].Stop()
	group.Sentinels()[2].Stop()
}

// awaitLink waits until a replica follows its master.
func awaitLink(t *testing.T, replica *cluster.Member) {
	t.Helper()
	Eventually(t, "the replica follows its master", func() bool {
		info, err := replica.Info("replication")
		return err == nil && info["master_link_status"] == "up"
	})
}

// promoteAndSendBack does what a failover does, and then a Sentinel that has missed it.
func promoteAndSendBack(t *testing.T, replica *cluster.Member, meanwhile func()) {
	t.Helper()
	info, err := replica.Info("replication")
	Must(t, err)
	order(t, replica, "REPLICAOF", "NO", "ONE")
	meanwhile()
	order(t, replica, "REPLICAOF", info["master_host"], info["master_port"])
	awaitLink(t, replica)
}

func TestLocksGoOnWhileTwoOfThreeSentinelsAreDown(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]func(*cluster.Member) error{
		"they refuse":     func(m *cluster.Member) error { m.Stop(); return nil },
		"they are silent": (*cluster.Member).Hang,
	}, func(t *testing.T, fail func(*cluster.Member) error) {
		g, group := startGroup(t, calm(sentinelGroup), brisk)
		outliveGuard(t, brisk, group.Servers()...)
		lease := Lock(t, g.Client(brisk).Mutex("job"))
		Must(t, errors.Join(fail(group.Sentinels()[1]), fail(group.Sentinels()[2])))
		newcomer := g.Client(listing(brisk, group.Sentinels()[0].Addr()))
		another := Lock(t, newcomer.Mutex("another"))
		AwaitKeptOut(t, lease, newcomer.Mutex("job").TryLock)
		later := time.Now().Add(2 * brisk.RestartGuard)
		AwaitRenewal(t, lease, later)
		AwaitRenewal(t, another, later)
	})
}

func TestReplicaThatReturnedBeforeTheSentinelsWentDownStopsOnlyNewClients(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, calm(sentinelGroup), brisk)
	replica := group.Servers()[1]
	Must(t, replica.Restart())
	awaitLink(t, replica)
	lease := Lock(t, g.Client(brisk).Mutex("job"))
	AwaitRenewal(t, lease, time.Now().Add(brisk.RestartGuard+2*time.Second))
	stopTwoSentinels(group)
	AwaitFinding(t, g.Client(brisk), 0, "left or returned")
	AwaitRenewal(t, lease, time.Now().Add(2*brisk.RestartGuard))
}

// In each case the holder has the old master and one Sentinel that names it.
func TestOneSentinelConfirmsNoMasterWhoseReplicaMayHaveBeenPromoted(t *testing.T) {
	t.Parallel()
	type doubt struct {
		text  string
		cause func(t *testing.T, sentinel, master, replica *cluster.Member)
	}
	SideBySide(t, map[string]doubt{
		"it is down": {"the server", func(_ *testing.T, _, _, replica *cluster.Member) { replica.Stop() }},
		"it is a master": {"does not simply follow", func(t *testing.T, _, _, replica *cluster.Member) {
			order(t, replica, "REPLICAOF", "NO", "ONE")
		}},
		"it was sent back": {"left or returned", func(t *testing.T, _, _, replica *cluster.Member) {
			promoteAndSendBack(t, replica, func() {})
		}},
		"it was sent back to a master that had restarted": {"left or returned", func(t *testing.T, _, master, replica *cluster.Member) {
			promoteAndSendBack(t, replica, func() { Must(t, master.Restart()) })
		}},
		"it was sent back to a master whose counts were reset": {"reset its statistics", func(t *testing.T, _, master, replica *cluster.Member) {
			promoteAndSendBack(t, replica, func() { order(t, master, "CONFIG", "RESETSTAT") })
		}},
		"the Sentinel has forgotten it, and the master has restarted": {"1 of its 3", func(t *testing.T, sentinel, master, replica *cluster.Member) {
			order(t, replica, "REPLICAOF", "NO", "ONE")
			Must(t, errors.Join(master.Restart(), sentinel.Forget()))
		}},
	}, func(t *testing.T, c doubt) {
		g, group := startGroup(t, calm(sentinelGroup), brisk)
		holder := g.Client(brisk)
		lease := holdPastACheckIn(t, holder)
		stopTwoSentinels(group)
		c.cause(t, group.Sentinels()[0], group.Servers()[0], group.Servers()[1])
		AwaitLoss(t, lease)
		AwaitFinding(t, holder, 0, c.text)
		AwaitFinding(t, g.Client(brisk), 0, c.text)
	})
}

// The replica is down, so the servers cannot stand in for the Sentinels.
func TestLocksGoOnWhileASentinelIsReplacedAgainAndAgain(t *testing.T) {
	t.Parallel()
	config := redlock.Config{RestartGuard: Patience, TTL: LongSpan, NodeTimeout: ShortSpan}
	g, group := startGroup(t, calm(sentinelGroup), config)
	sentinels := group.Sentinels()
	group.Servers()[1].Stop()
	config = listing(config, sentinels[0].Addr())
	holder := g.Client(config)
	lease := Lock(t, holder.Mutex("job"))
	AwaitRemembered(t, holder)
	for gone := range 4 {
		mustMove(t, sentinels[2].Recreate())
		awaitPeers(t, 3+gone, sentinels[:2]...)
		if gone >= 2 {
			AwaitKeptOut(t, lease, g.Client(config).Mutex("job").TryLock)
			AwaitRenewal(t, lease, time.Now().Add(Validity(config.RestartGuard)))
		}
	}
	Unlock(t, Lock(t, holder.Mutex("another")))
}

func TestTwoSentinelsThatListOthersAreToldHowToRecover(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, calm(sentinelGroup), brisk)
	sentinels := group.Sentinels()
	group.Servers()[1].Stop()
	mustMove(t, sentinels[2].Recreate())
	awaitPeers(t, 3, sentinels[:2]...)
	early := g.Client(brisk)
	Lock(t, early.Mutex("job"))
	sentinels[2].Stop()
	AwaitFinding(t, early, 0, "SENTINEL RESET on the others and restart this client")
	late := g.Client(brisk)
	AwaitFinding(t, late, 0, "SENTINEL RESET on the others (")
	for _, sentinel := range sentinels[:2] {
		_, err := redis.Int(sentinel.Do("SENTINEL", "RESET", cluster.MasterName))
		Must(t, err)
	}
	AwaitVotes(t, late, 1)
}
