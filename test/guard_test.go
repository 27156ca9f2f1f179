package test

// The restart guard: a node that may have forgotten a grant makes no other.

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// amnesia is a way for a node to forget what it granted after prepare.
type amnesia struct {
	args            []string
	prepare, forget func(*cluster.Node) error
	cause           string
}

func asItIs(*cluster.Node) error { return nil }

var amnesias = map[string]amnesia{
	"restart":      {nil, asItIs, (*cluster.Node).Restart, "has just started or restarted"},
	"old snapshot": {nil, (*cluster.Node).Snapshot, (*cluster.Node).RestartFromSnapshot, "has just started or restarted"},
	// A replica that has only just started counts as restarted too.
	"promotion": {nil, (*cluster.Node).StartReplica, (*cluster.Node).Promote, "restart guard"},
	// Only the name is guarded, as the record stays.
	"volatile-lru": {cluster.Evicting("volatile-lru"), asItIs, (*cluster.Node).Evict, ""},
	"allkeys-lru":  {cluster.Evicting("allkeys-lru"), asItIs, (*cluster.Node).Evict, "restart guard"},
}

// rig starts nodes of which the first is prepared to forget.
func (a amnesia) rig(t *testing.T, nodes int) *Servers {
	t.Helper()
	r := Start(t, nodes, cluster.Options{Real: true, Args: a.args})
	Must(t, a.prepare(r.Node(0)))
	return r
}

func TestNodeThatForgotGrantsNoRival(t *testing.T) {
	t.Parallel()
	SideBySide(t, amnesias, func(t *testing.T, way amnesia) {
		r, config := way.rig(t, 3), redlock.Config{TTL: Endless, RestartGuard: Endless}
		holder, links := r.ConnectBehind(config)
		connected, _ := r.ConnectApart(config)
		links[2].Partition()
		lease := Obtain(t, holder.Mutex("job").Lock)
		links.Partition() // Or it would reclaim its key.
		Must(t, way.forget(r.Node(0)))

		for _, rival := range []*redlock.Client{connected, r.Client(config)} {
			if way.cause == "" {
				AwaitVotes(t, rival, 3)
			} else if node := AwaitFinding(t, rival, 0, way.cause); node.GuardLeft < Endless-time.Minute {
				t.Fatalf("the guard has only %v left", node.GuardLeft)
			}
			for _, kind := range lockKinds {
				WantKeptOut(t, lease, kind.own(rival, "job").try, redlock.ErrHeld)
			}
		}
		if way.cause != "" { // Nothing but the guard is in the way.
			Obtain(t, r.Client(redlock.Config{NoRestartGuard: true}).Mutex("job").Lock)
			Must(t, lease.Err())
			return
		}
		links.Heal()
		links.ResetConnections()
		_ = lease.Unlock(Bounded(t)) // It may find that its key is gone.
		WantRising(t, lease, Lock(t, connected.Mutex("job")))
	})
}

func TestGuardOutlastsALeaseOfAnyTTLAndThenEnds(t *testing.T) {
	t.Parallel()
	SideBySide(t, amnesias, func(t *testing.T, way amnesia) {
		r, config := way.rig(t, 1), redlock.Config{TTL: Endless, RestartGuard: ShortSpan}
		holder, links := r.ConnectApart(config)
		rival, _ := r.ConnectApart(config)
		lease := Obtain(t, holder.Mutex("job").Lock)
		AwaitRenewal(t, lease, time.Now().Add(ShortSpan)) // The guard must count from the renewal, not the grant.
		links.Partition()
		Must(t, way.forget(r.Node(0)))
		WantAfter(t, Obtain(t, rival.Mutex("job").Lock), lease)
	})
}

func TestEveryKindReclaimsItsKeyFromANodeThatForgot(t *testing.T) {
	t.Parallel()
	SideBySide(t, amnesias, func(t *testing.T, way amnesia) {
		r, config := way.rig(t, 1), redlock.Config{TTL: Endless, RestartGuard: ShortSpan}
		holder, rival := r.Client(config), r.Client(config)
		var leases []*redlock.Lease
		for name, kind := range lockKinds {
			leases = append(leases, kind.fill(t, holder, name)...)
		}
		Must(t, way.forget(r.Node(0)))
		forgot := time.Now()
		if way.args != nil && way.cause != "" {
			// Renewals do not put off the end of an eviction's guard.
			AwaitFinding(t, rival, 0, "restart guard")
		}
		for _, lease := range leases {
			AwaitRenewal(t, lease, forgot.Add(config.RestartGuard))
		}
		AwaitVotes(t, rival, 1)
		for name, kind := range lockKinds {
			WantDenied(t, kind.rivals(rival, name).try, redlock.ErrHeld)
		}
		Unlock(t, leases...)
		r.AwaitClean()
	})
}

// The node may have granted a rival before it restarted, so a key reclaimed
// there must not stand in for a vote that the holder never had.
func TestReclaimOnAGuardedNodeStartsNoDeadline(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	holder, links := r.ConnectApart(redlock.Config{TTL: ShortSpan, RestartGuard: Endless})
	links[2].Partition()
	lease := Obtain(t, holder.Mutex("job").Lock)
	Must(t, r.Node(2).Restart())
	links[2].Heal()
	r.AwaitKey("job", true, 2)

	links[1].Partition()
	AwaitLoss(t, lease)
}

func TestGuardedNodeHandsNothingOff(t *testing.T) {
	t.Parallel()
	r, config := Start(t, 1, RealNodes), redlock.Config{TTL: Endless, RestartGuard: Endless}
	holder, rival := r.Client(config), r.Client(config)
	lease := Obtain(t, holder.Mutex("job").Lock)
	Must(t, r.Node(0).Restart())
	r.AwaitKey("job", true, 0)
	AwaitFinding(t, rival, 0, "restart guard")
	waiter := Meanwhile(t, rival.Mutex("job").Lock)
	AwaitLine(t, holder, "job", 1)

	Unlock(t, lease)
	if r.KeyLife("job") > 0 {
		t.Fatal("the key was handed on")
	}
	Must(t, rival.Close())
	WantDenied(t, waiter, redlock.ErrClosed)
}

func TestValidityIsCappedAtTheGuard(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"guard": false, "NoRestartGuard": true}, func(t *testing.T, lifted bool) {
		r := Start(t, 1, RealNodes)
		holder, links := r.ConnectApart(redlock.Config{RestartGuard: ShortSpan, NoRestartGuard: lifted})
		lease := Obtain(t, holder.Mutex("job", redlock.WithFixedTTL(Endless)).Lock)
		AwaitRenewal(t, lease, time.Now().Add(2*ShortSpan))
		if life := r.KeyLife("job"); life > Endless-ShortSpan/3 || life < Endless-time.Minute {
			t.Fatalf("confirming a fixed TTL of %v left the key %v", Endless, life)
		}
		Must(t, lease.Extend(Bounded(t), 2*Endless))
		if ahead := time.Until(lease.Until()); ahead > ShortSpan {
			t.Fatalf("Until is %v ahead", ahead)
		}
		links.Partition()
		AwaitLoss(t, lease)
	})
}

// None of these shows in the uptime, so the guard must run from when it is noticed.
func TestLongRunningServerIsGuardedFromTheMomentItForgets(t *testing.T) {
	t.Parallel()
	flush := func(n *cluster.Node) error {
		_, err := n.Do("FLUSHALL")
		return err
	}
	SideBySide(t, map[string]amnesia{
		"promotion":           {nil, (*cluster.Node).StartReplica, (*cluster.Node).Promote, "was promoted"},
		"the record evicted":  {cluster.Evicting("allkeys-lru"), asItIs, (*cluster.Node).Evict, "evicted keys"},
		"flush under clients": {nil, asItIs, flush, "lost its data"},
	}, func(t *testing.T, way amnesia) {
		r := way.rig(t, 1)
		r.AwaitUptime(0, 4)
		client, _ := r.ConnectApart(redlock.Config{RestartGuard: Endless})
		began := time.Now()
		Must(t, way.forget(r.Node(0)))
		if left := AwaitFinding(t, client, 0, way.cause).GuardLeft; left < Endless-time.Since(began)-time.Millisecond {
			t.Fatalf("the guard has only %v left", left)
		}
	})
}

func TestNodeThatForgotNothingIsNotGuarded(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]func(*Servers){
		"a replica attaches, which changes master_replid": func(r *Servers) { Must(r.T, r.Node(0).StartReplica()) },
		"its connections break":                           func(r *Servers) { r.Node(0).ResetConnections() },
		"its scripts are flushed":                         func(r *Servers) { r.Do(0, "SCRIPT", "FLUSH") },
		"it evicts a guard's length after its last grant": func(r *Servers) {
			r.Do(0, "SET", "cached", "page", "EX", 3600)
			time.Sleep(ShortSpan + 10*time.Millisecond) // The passing of time is the point.
			Must(r.T, r.Node(0).Evict())
			r.AwaitKey("cached", false, 0)
		},
	}, func(t *testing.T, event func(*Servers)) {
		r, config := amnesias["volatile-lru"].rig(t, 1), redlock.Config{RestartGuard: ShortSpan}
		connected := r.Client(config)
		Unlock(t, Obtain(t, connected.Mutex("job").Lock))
		event(r)
		for _, client := range []*redlock.Client{connected, r.Client(config)} {
			_, err := client.Health(Bounded(t))
			Must(t, err)
		}
	})
}

func TestNodeThatHidesItsUptimeVotesOnlyWithoutTheGuard(t *testing.T) {
	t.Parallel()
	r := StartGuarded(t, 1, RealNodes)
	r.Do(0, "ACL", "SETUSER", "blind", "on", ">pw", "~*", "&*", "+@all", "-@dangerous")
	nodes := []string{"blind:pw@" + r.Node(0).Addr()}
	WantRefusedForGood(t, r.Client(redlock.Config{Nodes: nodes}), r.Node(0).Addr(), "uptime", "INFO")
	Unlock(t, Obtain(t, r.Client(redlock.Config{Nodes: nodes, NoRestartGuard: true}).Mutex("job").TryLock))
}

func TestNewNodesRefuseWithTheCauseTheRemedyAndTheTimeLeft(t *testing.T) {
	t.Parallel()
	r := StartGuarded(t, 3, RealNodes)
	client := r.Client(redlock.Config{RestartGuard: Endless + time.Minute})
	WantText(t, Denial(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum), "127.0.0.1:", "restart guard", "will not vote for 1h", "wait once", "NoRestartGuard")
	WantDenied(t, client.Mutex("job", redlock.WithWait(50*time.Millisecond)).Lock, context.DeadlineExceeded, redlock.ErrNoQuorum)
	r.AwaitClean()
	Unlock(t, Obtain(t, r.Client(redlock.Config{NoRestartGuard: true}).Mutex("job").TryLock))
}

func TestFirstLockWaitsOutTheGuardAndLogsOnce(t *testing.T) {
	t.Parallel()
	var log Log
	r := StartGuarded(t, 3, RealNodes)
	client := r.Client(redlock.Config{RestartGuard: ShortSpan, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	// Nodes seldom start together, so their guards end one by one.
	r.AwaitUptime(0, 2)
	restarted := time.Now()
	Must(t, r.Node(1).Restart())
	Must(t, r.Node(2).Restart())

	Unlock(t, Obtain(t, client.Mutex("job").Lock))
	if waited := time.Since(restarted); waited < ShortSpan {
		t.Fatalf("granted %v after a majority started", waited)
	}
	Must(t, client.Close())
	if text := log.String(); strings.Count(text, "NoRestartGuard") != 1 || !strings.Contains(text, "will not vote for ") {
		t.Fatalf("want one line with the time left and the remedy, got:\n%s", text)
	}
}

func TestWaiterThatReachesOnlyOneVoteAndAGuardedNodeBlocksNobody(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	config := redlock.Config{NodeTimeout: ShortSpan, RestartGuard: time.Hour}
	stranded, links := r.ConnectApart(config)
	other, _ := r.ConnectApart(config)
	holder := Obtain(t, other.Mutex("job").Lock)
	Meanwhile(t, stranded.Mutex("job").Lock)
	AwaitLine(t, other, "job", 1)
	missing, itsLinks := r.ConnectApart(config)
	AwaitRemembered(t, missing)
	itsLinks.Partition() // So no roll call ends the guard.

	Must(t, r.Node(1).Restart())
	links[2].Partition()
	AwaitStatus(t, other, "job", func(status redlock.Status) bool { return status.Waiters == 0 })
	Unlock(t, holder)
	Unlock(t, Obtain(t, other.Mutex("job").Lock))
}
