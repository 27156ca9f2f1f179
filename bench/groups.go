package main

// A Sentinel group or a Redis Cluster as the one node: at work, and while a slot moves.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/hashslot"
	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/wire"
)

const (
	usualShards = 3
	// mostShards is also a number of partitions that each shards-* case divides evenly.
	mostShards = 6
	// keptLeases are held throughout a case that might end them.
	keptLeases = 100
)

// steady is a group that does not give up a master which is only short of CPU.
func steady(shards, replicas int) layout {
	return layout{group: &cluster.GroupOptions{Shards: shards, Replicas: replicas, Timeout: 15 * time.Second}}
}

func groupCases(s *settings) []benchCase {
	cases := []benchCase{{
		name: "cluster-1node", title: "A Cluster of 3 shards as the one node, 256 goroutines",
		nodes: steady(usualShards, 0), work: busy.cycles,
		entrants: slices.Concat([]entrant{ours, partitioned(usualShards)}, fastPeersOn(clusterDrivers), soloPeers()),
	}, {
		name: "sentinel", title: "A Sentinel group with one replica as the one node, 256 goroutines",
		nodes: steady(0, 1), work: busy.cycles,
		entrants: []entrant{ours, oursWith("on one plain node", func(l *layout) { *l = layout{count: 1} })},
	}}
	for _, n := range []int{1, usualShards, mostShards} {
		entrants := []entrant{partitioned(mostShards)}
		if n < mostShards {
			entrants = append(entrants, partitioned(n))
		}
		cases = append(cases, benchCase{
			name: fmt.Sprint("shards-", n), title: "A Cluster of " + count(n, "shard") + " as the one node, 256 goroutines",
			nodes: steady(n, 0), entrants: entrants, work: busy.cycles, ranks: meanShardCPU,
		})
	}
	return append(cases, benchCase{
		name:  "reshard",
		title: fmt.Sprintf("The locks' slot moves to another shard; a guard of %v, 256 goroutines and %d held leases", s.guard, keptLeases),
		nodes: steady(usualShards, 0), work: reshard, ranks: longestGap,
		entrants: []entrant{ourEntrant("", redlock.Config{RestartGuard: s.guard}, lockMutex)},
	})
}

// home returns the slot of the locks of a client with one partition, and its master.
func (r *rig) home() (slot int, master *cluster.Member, err error) {
	places, _, err := wire.Places(r.prefix, 1)
	if err != nil {
		return 0, nil, err
	}
	slot = hashslot.Of(places[0].Cluster)
	master, err = r.members.Master(slot)
	return slot, master, err
}

// whileKeeping runs work while a new client holds keptLeases. It records how many
// were lost, and checks that rival is refused those that were not.
func (t *turn) whileKeeping(ctx context.Context, rival *redlock.Client, work func() error) error {
	holder, err := t.connect(ctx, 1)
	if err != nil {
		return err
	}
	leases := make([]*redlock.Lease, keptLeases)
	if err := t.takeAll(ctx, holder[0].client, leases); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	for i, held := range leases {
		if _, err := rival.Mutex(t.numbered(i)).TryLock(ctx); err == nil && held.Err() == nil {
			t.fail(errOverlap)
		}
	}
	t.figures[lost] = countLost(leases)
	return nil
}

// A gapMeter finds the longest time between two grants.
type gapMeter struct {
	mu      sync.Mutex
	last    time.Time
	longest time.Duration
}

func (g *gapMeter) note(grant time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if grant.After(g.last) {
		g.longest, g.last = max(g.longest, grant.Sub(g.last)), grant
	}
}

// awaitAge waits until every master is older than the guard. A younger one would
// rightly refuse to vote on a slot that it is given.
func (t *turn) awaitAge(ctx context.Context) error {
	for _, conn := range t.rig.watched {
		info, err := readInfo(conn)
		if err != nil {
			return err
		}
		uptime, err := time.ParseDuration(info["uptime_in_seconds"] + "s")
		if err != nil {
			return err
		}
		sleep(ctx, t.guard+time.Second-uptime) // The uptime may be rounded up.
	}
	return nil
}

// reshard keeps up the load for half a turn before the migration, and until half a turn after grants are back.
func reshard(ctx context.Context, t *turn) error {
	if err := t.awaitAge(ctx); err != nil {
		return err
	}
	workers, err := busy.prepare(ctx, t)
	if err != nil {
		return err
	}
	slot, source, err := t.rig.home()
	if err != nil {
		return err
	}
	client := workers[0].client
	return t.whileKeeping(ctx, client, func() error {
		loading, stop := context.WithCancel(ctx)
		var group sync.WaitGroup
		var refused refusals
		gaps := gapMeter{last: time.Now()}
		group.Go(func() {
			drive(loading, workers, 2*patience, 2*patience, func(ctx context.Context, w *worker) {
				held, err := w.Lock(ctx, w.names.next())
				if err != nil {
					t.failUnlessOver(ctx, err)
					return
				}
				gaps.note(time.Now())
				// The node is down while the slot moves, so an Unlock may find no quorum.
				err = held.Unlock(context.Background())
				if refused.note(err); !errors.Is(err, redlock.ErrNoQuorum) {
					t.fail(err)
				}
			})
		})
		sleep(ctx, t.turn/2)
		start := time.Now()
		err := t.rig.members.Migrate(slot, (source.Shard+1)%usualShards)
		t.figures[migration] = milliseconds(time.Since(start))
		if err == nil {
			_, err = client.Mutex(t.id, redlock.WithWait(patience)).Lock(ctx)
			gaps.note(time.Now())
			sleep(ctx, t.turn/2)
		}
		stop()
		group.Wait()
		t.figures[longestGap], t.figures[noQuorum] = milliseconds(gaps.longest), float64(refused.noQuorum.Load())
		return err
	})
}
