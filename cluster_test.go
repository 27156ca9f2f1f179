package redlock_test

// The mutex's basic promises, on every size of cluster and both kinds of node.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/alicebob/miniredis/v2"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

// duel is two clients on one cluster.
type duel struct {
	*stage
	a, b *redlock.Client
	// rounds is how often to repeat a race. Embedded nodes are too slow for many.
	rounds int
}

// The steps share a cluster, and each leaves it clean. The last stops nodes.
var clusterSuite = []struct {
	name string
	run  func(duel)
}{
	{"HolderExcludesOthers", duel.holderExcludesOthers},
	{"UnlockWorksOnCancelledContext", duel.unlockWorksOnCancelledContext},
	{"WaiterFollowsHolder", duel.waiterFollowsHolder},
	{"ContendersTakeTurns", duel.contendersTakeTurns},
	{"OneOfSimultaneousTriesWins", duel.oneOfSimultaneousTriesWins},
	{"ForeignLockExcludesAndIsLeftAlone", duel.foreignLockExcludesAndIsLeftAlone},
	{"ForeignMinorityIsOutvoted", duel.foreignMinorityIsOutvoted},
	{"KeyDeletedOnMajorityIsLoss", duel.keyDeletedOnMajorityIsLoss},
	{"ScriptFlushGoesUnnoticed", duel.scriptFlushGoesUnnoticed},
	{"QuorumIsMajorityOfAllNodes", duel.quorumIsMajorityOfAllNodes},
}

func TestCluster(t *testing.T) {
	t.Parallel()
	for kind, rounds := range map[string]int{"embedded": 1, "real": 20} {
		for _, nodes := range []int{1, 3, 4, 5} {
			t.Run(fmt.Sprintf("%s/%d", kind, nodes), func(t *testing.T) {
				t.Parallel()
				s := newStage(t, nodes, cluster.Options{Real: kind == "real"})
				config := redlock.Config{TTL: outlasting}
				a, b, inspector := s.connect(config), s.connect(config), s.inspector()
				for _, step := range clusterSuite {
					passed := t.Run(step.name, func(t *testing.T) {
						view := &stage{actor{t}, s.in(t), t, func() *redlock.Client { return inspector }}
						view.awaitClean()
						step.run(duel{view, a, b, rounds})
					})
					if !passed {
						return
					}
				}
			})
		}
	}
}

func (d duel) holderExcludesOthers() {
	first := d.occupy(d.a, "job")
	d.wantHeld(d.b.Mutex("job"))
	d.wantHeld(d.a.Mutex("job"))
	d.unlock(d.tryLock(d.b.Mutex("another job")), first)
	second := d.tryLock(d.b.Mutex("job"))
	d.wantRising(first, second)
	d.unlock(second)
}

func (d duel) unlockWorksOnCancelledContext() {
	ctx, cancel := context.WithCancel(d.t.Context())
	lease := d.lockWith(ctx, d.a.Mutex("job"))
	cancel()
	must(d.t, lease.Unlock(ctx))
	d.unlock(d.tryLock(d.b.Mutex("job")))
}

func (d duel) waiterFollowsHolder() {
	first := d.occupy(d.a, "job")
	call := lockLater(d.t.Context(), d.b.Mutex("job", redlock.WithTTL(patience)))
	d.awaitWaiters("job", 1)
	d.wantWaiting(call)
	d.unlock(first)
	second := d.granted(call)
	d.wantRising(first, second)
	d.wantHeld(d.a.Mutex("job"))
	d.unlock(second)
}

func (d duel) contendersTakeTurns() {
	var critical section
	d.together(4, func(i int) error {
		mutex := []*redlock.Client{d.a, d.b}[i%2].Mutex("job", redlock.WithTTL(patience))
		for range d.rounds {
			if err := mutex.Do(bounded(d.t), critical.visit); err != nil {
				return err
			}
		}
		return nil
	})
}

func (d duel) oneOfSimultaneousTriesWins() {
	for round := range d.rounds {
		d.unlock(d.soleWinner(fmt.Sprint("job ", round), d.a, d.b, d.a, d.b))
	}
}

// soleWinner has each client try at once, and returns the one lease.
func (a actor) soleWinner(name string, clients ...*redlock.Client) *redlock.Lease {
	a.t.Helper()
	leases := make([]*redlock.Lease, len(clients))
	a.together(len(clients), func(i int) (err error) {
		if leases[i], err = clients[i].Mutex(name).TryLock(bounded(a.t)); errors.Is(err, redlock.ErrHeld) {
			return nil
		}
		return err
	})
	if leases = slices.DeleteFunc(leases, func(l *redlock.Lease) bool { return l == nil }); len(leases) != 1 {
		a.t.Fatalf("%d of %d callers won %q", len(leases), len(clients), name)
	}
	return leases[0]
}

func (d duel) foreignLockExcludesAndIsLeftAlone() {
	d.tellAll("SET", "plain", "theirs", "NX", "PX", outlasting.Milliseconds())
	d.tellAll("HSET", "hash", "thread", 1)
	d.wantHeld(d.a.Mutex("plain"))
	d.wantHeld(d.a.Mutex("hash"))
	ours := d.occupy(d.a, "ours") // Behind the withdrawals, on every connection.
	for _, i := range d.all() {
		if d.value(i, "plain") != "theirs" || d.number(i, "HGET", "hash", "thread") != 1 || d.number(i, "PTTL", "hash") != -1 {
			d.t.Fatalf("a foreign key was changed on node %d", i)
		}
		if reply, err := d.Node(i).Do("SET", "ours", "theirs", "NX", "PX", 1000); reply != nil || err != nil {
			d.t.Fatalf("SET NX over our lock on node %d gave %v, %v", i, reply, err)
		}
	}
	d.unlock(ours)
	d.tellAll("DEL", "plain", "hash")
}

func (d duel) foreignMinorityIsOutvoted() {
	d.tellEach(d.minority(), "HSET", "job", "thread", 1)
	lease := d.tryLock(d.a.Mutex("job"))
	must(d.t, lease.Extend(bounded(d.t), outlasting))
	d.unlock(lease)
	d.unlock(d.occupy(d.a, "marker")) // Behind the release, on every connection.
	for _, i := range d.minority() {
		if d.number(i, "PTTL", "job") != -1 {
			d.t.Fatalf("the foreign key was changed on node %d", i)
		}
	}
	d.tellEach(d.minority(), "DEL", "job")
}

func (d duel) keyDeletedOnMajorityIsLoss() {
	lease := d.occupy(d.a, "job")
	// A spread to a node that has yet to answer would put its key back.
	awaitVotes(d.t, d.a, d.Len())
	d.awaitSilence(d.links(), briskTTL/5)
	d.tellEach(d.majority(), "DEL", "job")
	wantErr(d.t, lease.Extend(bounded(d.t), outlasting), redlock.ErrLost)
	awaitLoss(d.t, lease)
	rival := d.tryLock(d.b.Mutex("job"))
	wantErr(d.t, lease.Unlock(d.t.Context()), redlock.ErrLost)
	d.wantHeld(d.a.Mutex("job"))
	d.unlock(rival)
}

func (d duel) scriptFlushGoesUnnoticed() {
	d.tellAll("SCRIPT", "FLUSH")
	lease := d.tryLock(d.a.Mutex("job"))
	d.tellAll("SCRIPT", "FLUSH")
	must(d.t, lease.Extend(bounded(d.t), outlasting))
	d.tellAll("SCRIPT", "FLUSH")
	d.unlock(lease)
	d.unlock(d.occupy(d.a, "marker")) // So that an acquire that came last would show.
}

func (d duel) quorumIsMajorityOfAllNodes() {
	lease := d.occupy(d.a, "job")
	d.stop(d.minority()...)
	must(d.t, lease.Extend(bounded(d.t), outlasting))
	d.wantHeld(d.b.Mutex("job"))
	d.unlock(lease)
	lease = d.tryLock(d.b.Mutex("job"))

	d.stop(0)
	d.wantRefusal(attemptOf(d.a.Mutex("free").TryLock(bounded(d.t))), redlock.ErrNoQuorum)
	wantErr(d.t, lease.Extend(bounded(d.t), outlasting), redlock.ErrNoQuorum)
	must(d.t, lease.Err())
	wantErr(d.t, lease.Unlock(d.t.Context()), redlock.ErrNoQuorum)
	if running := d.majority()[1:]; len(running) > 0 {
		d.awaitClean(running...)
	}
}

func TestPlainMiniredisServesAsNode(t *testing.T) {
	t.Parallel()
	node, a := miniredis.RunT(t), actor{t}
	client, err := redlock.New(redlock.Config{Nodes: []string{node.Addr()}, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer client.Close()

	first := a.lock(client.Mutex("job"))
	call := lockLater(t.Context(), client.Mutex("job"))
	eventually(t, "the waiter is in line", func() bool {
		status, err := client.Inspect(bounded(t), "job")
		return err == nil && status.Waiters == 1
	})
	a.unlock(first)
	second := a.granted(call)
	a.wantRising(first, second)

	node.FastForward(outlasting)
	wantErr(t, second.Extend(bounded(t), outlasting), redlock.ErrLost)
}
