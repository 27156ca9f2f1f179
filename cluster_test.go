package redlock_test

// The mutex's basic promises, on every size of cluster and both kinds of node.

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"go.uber.org/goleak"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// duel is two clients on one cluster.
type duel struct {
	*Servers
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
				s := Start(t, nodes, cluster.Options{Real: kind == "real"})
				config := redlock.Config{TTL: LongSpan}
				a, b := s.Connect(config), s.Connect(config)
				s.Inspector()
				for _, step := range clusterSuite {
					passed := t.Run(step.name, func(t *testing.T) {
						view := s.In(t)
						view.AwaitClean()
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
	first := d.Occupy(d.a, "job")
	WantHeld(d.T, d.b.Mutex("job"))
	WantHeld(d.T, d.a.Mutex("job"))
	Unlock(d.T, TryLock(d.T, d.b.Mutex("another job")), first)
	second := TryLock(d.T, d.b.Mutex("job"))
	WantRising(d.T, first, second)
	Unlock(d.T, second)
}

func (d duel) unlockWorksOnCancelledContext() {
	ctx, cancel := context.WithCancel(d.T.Context())
	lease := LockWith(d.T, ctx, d.a.Mutex("job"))
	cancel()
	Must(d.T, lease.Unlock(ctx))
	Unlock(d.T, TryLock(d.T, d.b.Mutex("job")))
}

func (d duel) waiterFollowsHolder() {
	first := d.Occupy(d.a, "job")
	call := LockLater(d.T.Context(), d.b.Mutex("job", redlock.WithTTL(Patience)))
	d.AwaitWaiters("job", 1)
	WantWaiting(d.T, call)
	Unlock(d.T, first)
	second := Granted(d.T, call)
	WantRising(d.T, first, second)
	WantHeld(d.T, d.a.Mutex("job"))
	Unlock(d.T, second)
}

func (d duel) contendersTakeTurns() {
	var critical Section
	Together(d.T, 4, func(i int) error {
		mutex := []*redlock.Client{d.a, d.b}[i%2].Mutex("job", redlock.WithTTL(Patience))
		for range d.rounds {
			if err := mutex.Do(Bounded(d.T), critical.Visit); err != nil {
				return err
			}
		}
		return nil
	})
}

func (d duel) oneOfSimultaneousTriesWins() {
	for round := range d.rounds {
		Unlock(d.T, SoleWinner(d.T, fmt.Sprint("job ", round), d.a, d.b, d.a, d.b))
	}
}

func (d duel) foreignLockExcludesAndIsLeftAlone() {
	d.DoAll("SET", "plain", "theirs", "NX", "PX", LongSpan.Milliseconds())
	d.DoAll("HSET", "hash", "thread", 1)
	WantHeld(d.T, d.a.Mutex("plain"))
	WantHeld(d.T, d.a.Mutex("hash"))
	ours := d.Occupy(d.a, "ours") // Behind the withdrawals, on every connection.
	for _, i := range d.All() {
		if d.Value(i, "plain") != "theirs" || d.Number(i, "HGET", "hash", "thread") != 1 || d.Number(i, "PTTL", "hash") != -1 {
			d.T.Fatalf("a foreign key was changed on node %d", i)
		}
		if reply, err := d.Node(i).Do("SET", "ours", "theirs", "NX", "PX", 1000); reply != nil || err != nil {
			d.T.Fatalf("SET NX over our lock on node %d gave %v, %v", i, reply, err)
		}
	}
	Unlock(d.T, ours)
	d.DoAll("DEL", "plain", "hash")
}

func (d duel) foreignMinorityIsOutvoted() {
	d.DoEach(d.Minority(), "HSET", "job", "thread", 1)
	lease := TryLock(d.T, d.a.Mutex("job"))
	Must(d.T, lease.Extend(Bounded(d.T), LongSpan))
	Unlock(d.T, lease)
	Unlock(d.T, d.Occupy(d.a, "marker")) // Behind the release, on every connection.
	for _, i := range d.Minority() {
		if d.Number(i, "PTTL", "job") != -1 {
			d.T.Fatalf("the foreign key was changed on node %d", i)
		}
	}
	d.DoEach(d.Minority(), "DEL", "job")
}

func (d duel) keyDeletedOnMajorityIsLoss() {
	lease := d.Occupy(d.a, "job")
	// A spread to a node that has yet to answer would put its key back.
	AwaitVotes(d.T, d.a, d.Len())
	AwaitSilence(d.T, d.Links(), ShortTTL/5)
	d.DoEach(d.Majority(), "DEL", "job")
	WantErr(d.T, lease.Extend(Bounded(d.T), LongSpan), redlock.ErrLost)
	AwaitLoss(d.T, lease)
	rival := TryLock(d.T, d.b.Mutex("job"))
	WantErr(d.T, lease.Unlock(d.T.Context()), redlock.ErrLost)
	WantHeld(d.T, d.a.Mutex("job"))
	Unlock(d.T, rival)
}

func (d duel) scriptFlushGoesUnnoticed() {
	d.DoAll("SCRIPT", "FLUSH")
	lease := TryLock(d.T, d.a.Mutex("job"))
	d.DoAll("SCRIPT", "FLUSH")
	Must(d.T, lease.Extend(Bounded(d.T), LongSpan))
	d.DoAll("SCRIPT", "FLUSH")
	Unlock(d.T, lease)
	Unlock(d.T, d.Occupy(d.a, "marker")) // So that an acquire that came last would show.
}

func (d duel) quorumIsMajorityOfAllNodes() {
	lease := d.Occupy(d.a, "job")
	d.Stop(d.Minority()...)
	Must(d.T, lease.Extend(Bounded(d.T), LongSpan))
	WantHeld(d.T, d.b.Mutex("job"))
	Unlock(d.T, lease)
	lease = TryLock(d.T, d.b.Mutex("job"))

	d.Stop(0)
	WantRefusal(d.T, ResultOf(d.a.Mutex("free").TryLock(Bounded(d.T))), redlock.ErrNoQuorum)
	WantErr(d.T, lease.Extend(Bounded(d.T), LongSpan), redlock.ErrNoQuorum)
	Must(d.T, lease.Err())
	WantErr(d.T, lease.Unlock(d.T.Context()), redlock.ErrNoQuorum)
	if running := d.Majority()[1:]; len(running) > 0 {
		d.AwaitClean(running...)
	}
}

func TestPlainMiniredisServesAsNode(t *testing.T) {
	t.Parallel()
	node := miniredis.RunT(t)
	client, err := redlock.New(redlock.Config{Nodes: []string{node.Addr()}, Logger: slog.New(slog.DiscardHandler)})
	Must(t, err)
	defer client.Close()

	first := Lock(t, client.Mutex("job"))
	call := LockLater(t.Context(), client.Mutex("job"))
	Eventually(t, "the waiter is in line", func() bool {
		status, err := client.Inspect(Bounded(t), "job")
		return err == nil && status.Waiters == 1
	})
	Unlock(t, first)
	second := Granted(t, call)
	WantRising(t, first, second)

	node.FastForward(LongSpan)
	WantErr(t, second.Extend(Bounded(t), LongSpan), redlock.ErrLost)
}
