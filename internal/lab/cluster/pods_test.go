package cluster_test

import (
	"errors"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
)

func TestGroupFailsOverAfterItsMembersHaveReturnedAsPods(t *testing.T) {
	onGroups(t, func(t *testing.T, g *cluster.Group, slot int, master *cluster.Member) {
		var err error
		if sentinels := g.Sentinels(); len(sentinels) > 0 {
			err = errors.Join(sentinels[0].Move(), sentinels[1].Forget(), sentinels[2].Recreate(), sentinels[2].AwaitKnown(), sentinels[0].MoveBack(),
				g.Peers(master)[0].Move(), g.Peers(master)[0].MoveBack())
		} else {
			err = errors.Join(master.Move(), g.Peers(master)[0].Move(), master.MoveBack(), g.Servers()[(2*master.Shard+3)%6].Forget())
		}
		if errors.Is(err, cluster.ErrOneLoopback) {
			t.Skip(err)
		}
		must(t, err)
		must(t, g.Heal())
		_, err = g.Failover(slot)
		must(t, err)
	})
}

func TestHealFindsTheMasterOfAReplicaThatMovedWithIt(t *testing.T) {
	g := startGroup(t, cluster.GroupOptions{Shards: 3, Replicas: 1, Timeout: cluster.SteadyTimeout})
	master, replica := g.Servers()[0], g.Servers()[1]
	master.Stop()
	err := replica.Move()
	if errors.Is(err, cluster.ErrOneLoopback) {
		t.Skip(err)
	}
	must(t, err)
	time.Sleep(cluster.SteadyTimeout / 2) // So the replica is the first to miss the other, and to believe gossip about it.
	must(t, master.Move())
	must(t, g.Heal())
	_, err = g.Failover(0)
	must(t, err)
}
