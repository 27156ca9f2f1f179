package redlock_test

// The restart guard: a node that may have forgotten a grant makes no other.

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

// amnesia is a way for a node to forget what it granted after prepare.
type amnesia struct {
	args            []string
	prepare, forget func(*cluster.Node) error
	cause           string
}

func asItIs(*cluster.Node) error { return nil }

var amnesias = map[string]amnesia{
	"restart":      {nil, asItIs, (*cluster.Node).Restart, "restart guard after its restart"},
	"old snapshot": {nil, (*cluster.Node).Snapshot, (*cluster.Node).RestartFromSnapshot, "restart guard after its restart"},
	// A replica that has only just started counts as restarted too.
	"promotion":    {nil, (*cluster.Node).StartReplica, (*cluster.Node).Promote, "restart guard"},
	"volatile-lru": {cluster.Evicting("volatile-lru"), asItIs, (*cluster.Node).Evict, "restart guard after its eviction"},
	"allkeys-lru":  {cluster.Evicting("allkeys-lru"), asItIs, (*cluster.Node).Evict, "restart guard"},
}

// rig starts nodes of which the first is prepared to forget.
func (a amnesia) rig(t *testing.T, nodes int) *rig {
	t.Helper()
	r := newRig(t, nodes, cluster.Options{Real: true, Args: a.args})
	must(t, a.prepare(r.Node(0)))
	return r
}

func (r *rig) awaitUptime(i int, seconds int) {
	r.t.Helper()
	eventually(r.t, "the node has been up for a while", func() bool { return r.infoNumber(i, "uptime_in_seconds:") >= seconds })
}

func TestNodeThatForgotGrantsNoRival(t *testing.T) {
	t.Parallel()
	sideBySide(t, amnesias, func(t *testing.T, way amnesia) {
		r, config := way.rig(t, 3), redlock.Config{TTL: endless, RestartGuard: endless}
		holder, links := r.apart(config)
		connected, _ := r.apart(config)
		links[2].Partition()
		lease := obtain(t, holder.Mutex("job").Lock)
		links.Partition() // Or it would reclaim its key.
		must(t, way.forget(r.Node(0)))

		for _, rival := range []*redlock.Client{connected, r.calm(config)} {
			if node := awaitFinding(t, rival, 0, way.cause); node.GuardLeft < endless-time.Minute {
				t.Fatalf("the guard has only %v left", node.GuardLeft)
			}
			for name, kind := range lockKinds {
				if _, err := kind.own(rival, "job").try(bounded(t)); err == nil {
					t.Fatalf("a %s was granted beside the holder", name)
				}
			}
		}
		// Nothing but the guard is in the way.
		obtain(t, r.calm(redlock.Config{NoRestartGuard: true}).Mutex("job").Lock)
		must(t, lease.Err())
	})
}

func TestGuardOutlastsALeaseOfAnyTTLAndThenEnds(t *testing.T) {
	t.Parallel()
	sideBySide(t, amnesias, func(t *testing.T, way amnesia) {
		r, config := way.rig(t, 1), redlock.Config{TTL: endless, RestartGuard: briefSpan}
		holder, links := r.apart(config)
		rival, _ := r.apart(config)
		lease := obtain(t, holder.Mutex("job").Lock)
		outlives(t, lease, lease.Until()) // The guard must count from the renewal, not the grant.
		links.Partition()
		must(t, way.forget(r.Node(0)))
		succeeds(t, obtain(t, rival.Mutex("job").Lock), lease)
	})
}

func TestEveryKindReclaimsItsKeyFromANodeThatForgot(t *testing.T) {
	t.Parallel()
	sideBySide(t, amnesias, func(t *testing.T, way amnesia) {
		r, config := way.rig(t, 1), redlock.Config{TTL: endless, RestartGuard: 2 * briefSpan}
		holder, rival := r.calm(config), r.calm(config)
		var leases []*redlock.Lease
		for name, kind := range lockKinds {
			for range 1 + kind.bystanders {
				leases = append(leases, obtain(t, kind.own(holder, name).lock))
			}
		}
		must(t, way.forget(r.Node(0)))
		forgot := time.Now()
		if way.args != nil {
			// Renewals do not put off the end of an eviction's guard.
			awaitFinding(t, rival, 0, "restart guard")
		}
		for _, lease := range leases {
			outlives(t, lease, forgot.Add(config.RestartGuard))
		}
		awaitVotes(t, rival, 1)
		for name, kind := range lockKinds {
			denied(t, kind.rivals(rival, name).try, redlock.ErrHeld)
		}
		letGo(t, leases...)
		r.awaitClean()
	})
}

// The node may have granted a rival before it restarted, so a key reclaimed
// there must not stand in for a vote that the holder never had.
func TestReclaimOnAGuardedNodeStartsNoDeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	holder, links := r.apart(redlock.Config{TTL: briefSpan, RestartGuard: endless})
	links[2].Partition()
	lease := obtain(t, holder.Mutex("job").Lock)
	must(t, r.Node(2).Restart())
	links[2].Heal()
	r.awaitKey("job", true, 2)

	links[1].Partition()
	awaitLoss(t, lease)
}

func TestGuardedNodeHandsNothingOff(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 1, realNodes), redlock.Config{TTL: endless, RestartGuard: endless}
	holder, rival := r.calm(config), r.calm(config)
	lease := obtain(t, holder.Mutex("job").Lock)
	must(t, r.Node(0).Restart())
	r.awaitKey("job", true, 0)
	awaitFinding(t, rival, 0, "restart guard")
	waiter := meanwhile(t, rival.Mutex("job").Lock)
	awaitLine(t, holder, "job", 1)

	letGo(t, lease)
	if r.keyLife("job") > 0 {
		t.Fatal("the key was handed on")
	}
	must(t, rival.Close())
	denied(t, waiter, redlock.ErrClosed)
}

func TestValidityIsCappedAtTheGuard(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string]bool{"guard": false, "NoRestartGuard": true}, func(t *testing.T, lifted bool) {
		r := newRig(t, 1, realNodes)
		holder, links := r.apart(redlock.Config{RestartGuard: briefSpan, NoRestartGuard: lifted})
		lease := obtain(t, holder.Mutex("job", redlock.WithFixedTTL(endless)).Lock)
		outlives(t, lease, time.Now().Add(2*briefSpan))
		if life := r.keyLife("job"); life > endless-briefSpan/3 || life < endless-time.Minute {
			t.Fatalf("confirming a fixed TTL of %v left the key %v", endless, life)
		}
		must(t, lease.Extend(bounded(t), 2*endless))
		if ahead := time.Until(lease.Until()); ahead > briefSpan {
			t.Fatalf("Until is %v ahead", ahead)
		}
		links.Partition()
		awaitLoss(t, lease)
	})
}

// None of these shows in the uptime, so the guard must run from when it is noticed.
func TestLongRunningServerIsGuardedFromTheMomentItForgets(t *testing.T) {
	t.Parallel()
	flush := func(n *cluster.Node) error {
		_, err := n.Do("FLUSHALL")
		return err
	}
	sideBySide(t, map[string]amnesia{
		"promotion":           {nil, (*cluster.Node).StartReplica, (*cluster.Node).Promote, "after its promotion"},
		"the record evicted":  {cluster.Evicting("allkeys-lru"), asItIs, (*cluster.Node).Evict, "after its eviction"},
		"flush under clients": {nil, asItIs, flush, "after its loss of data"},
	}, func(t *testing.T, way amnesia) {
		r := way.rig(t, 1)
		r.awaitUptime(0, 4)
		client, _ := r.apart(redlock.Config{RestartGuard: endless})
		began := time.Now()
		must(t, way.forget(r.Node(0)))
		if left := awaitFinding(t, client, 0, way.cause).GuardLeft; left < endless-time.Since(began)-time.Millisecond {
			t.Fatalf("the guard has only %v left", left)
		}
	})
}

func TestNodeThatForgotNothingIsNotGuarded(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string]func(*rig){
		"a replica attaches, which changes master_replid": func(r *rig) { must(r.t, r.Node(0).StartReplica()) },
		"its connections break":                           func(r *rig) { r.Node(0).ResetConnections() },
		"its scripts are flushed":                         func(r *rig) { r.tell(0, "SCRIPT", "FLUSH") },
		"it evicts a guard's length after its last grant": func(r *rig) {
			r.tell(0, "SET", "cached", "page", "EX", 3600)
			time.Sleep(briefSpan + 10*time.Millisecond) // The passing of time is the point.
			must(r.t, r.Node(0).Evict())
			r.awaitKey("cached", false, 0)
		},
	}, func(t *testing.T, event func(*rig)) {
		r, config := amnesias["volatile-lru"].rig(t, 1), redlock.Config{RestartGuard: briefSpan}
		connected := r.calm(config)
		letGo(t, obtain(t, connected.Mutex("job").Lock))
		event(r)
		for _, client := range []*redlock.Client{connected, r.calm(config)} {
			_, err := client.Health(bounded(t))
			must(t, err)
		}
	})
}

func TestNodeThatHidesItsUptimeVotesOnlyWithoutTheGuard(t *testing.T) {
	t.Parallel()
	r := newGuardedRig(t, 1, realNodes)
	r.tell(0, "ACL", "SETUSER", "blind", "on", ">pw", "~*", "&*", "+@all", "-@dangerous")
	nodes := []string{"blind:pw@" + r.Node(0).Addr()}
	refusedForGood(t, r.calm(redlock.Config{Nodes: nodes}), r.Node(0).Addr(), "uptime", "INFO")
	letGo(t, obtain(t, r.calm(redlock.Config{Nodes: nodes, NoRestartGuard: true}).Mutex("job").TryLock))
}

func TestNewNodesRefuseWithTheCauseTheRemedyAndTheTimeLeft(t *testing.T) {
	t.Parallel()
	r := newGuardedRig(t, 3, realNodes)
	client := r.calm(redlock.Config{RestartGuard: endless + time.Minute})
	says(t, denial(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum), "127.0.0.1:", "restart guard", "1h", "left", "redlock init")
	denied(t, client.Mutex("job", redlock.WithWait(50*time.Millisecond)).Lock, context.DeadlineExceeded, redlock.ErrNoQuorum)
	r.awaitClean()
	letGo(t, obtain(t, r.calm(redlock.Config{NoRestartGuard: true}).Mutex("job").TryLock))
}

func TestFirstLockWaitsOutTheGuardAndLogsOnce(t *testing.T) {
	t.Parallel()
	var log transcript
	r := newGuardedRig(t, 3, realNodes)
	client := r.calm(redlock.Config{RestartGuard: 2 * briefSpan, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	// Nodes seldom start together, so their guards end one by one.
	r.awaitUptime(0, 2)
	restarted := time.Now()
	must(t, r.Node(1).Restart())
	must(t, r.Node(2).Restart())

	letGo(t, obtain(t, client.Mutex("job").Lock))
	if waited := time.Since(restarted); waited < 2*briefSpan {
		t.Fatalf("granted %v after a majority started", waited)
	}
	must(t, client.Close())
	if text := log.String(); strings.Count(text, "redlock init") != 1 || !strings.Contains(text, "s left") {
		t.Fatalf("want one line with the time left and the remedy, got:\n%s", text)
	}
}

func TestWaiterThatReachesOnlyOneVoteAndAGuardedNodeBlocksNobody(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	config := redlock.Config{NodeTimeout: briefSpan, RestartGuard: time.Hour}
	stranded, links := r.apart(config)
	other, _ := r.apart(config)
	holder := obtain(t, other.Mutex("job").Lock)
	meanwhile(t, stranded.Mutex("job").Lock)
	awaitLine(t, other, "job", 1)

	must(t, r.Node(1).Restart())
	links[2].Partition()
	awaitStatus(t, other, "job", func(status redlock.Status) bool { return status.Waiters == 0 })
	letGo(t, holder)
	letGo(t, obtain(t, other.Mutex("job").Lock))
}
