package test

// Everyday events that make nodes lose a lock. None may give it a second holder,
// and after each the lock must come free.

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

var shortLived = redlock.Config{TTL: ShortSpan, RestartGuard: ShortSpan}

// lockShapes has one lock for each way of storing its holders.
var lockShapes = map[string]lockKind{
	"mutex":   lockKinds["mutex"],
	"multi":   lockKinds["multi"],
	"reader":  lockKinds["reader"],
	"readers": {redlock.KindRead, openReader, openWriter, 1},
	"permits": lockKinds["last permit"],
}

// fill takes the lock until it has no room for a rival.
func (k lockKind) fill(t *testing.T, client *redlock.Client, name string) []*redlock.Lease {
	t.Helper()
	return obtainMany(t, 1+k.bystanders, k.own(client, name).lock)
}

// wantAfter checks that next began only once the leases of fill had made room.
func (k lockKind) wantAfter(t *testing.T, next *redlock.Lease, leases []*redlock.Lease) {
	t.Helper()
	if k.shown != redlock.KindSemaphore {
		for _, lease := range leases {
			WantAfter(t, next, lease)
		}
	} else if !slices.ContainsFunc(leases, func(lease *redlock.Lease) bool { return lease.Err() != nil }) {
		t.Fatal("more leases are valid than there are permits")
	}
}

// A loss is a way for nodes to lose locks.
type loss struct {
	nodes   int
	bare    bool           // The holder never reaches the last node.
	prepare func(*Servers) // Runs before the locks are taken, if set.
	strike  func(*Servers)
}

// withEitherRival runs test with a client that has locked before the test's fault,
// and with one that is the first to look after it.
func withEitherRival(t *testing.T, test func(t *testing.T, meet func(*Servers, redlock.Config) func() *redlock.Client)) {
	SideBySide(t, map[string]func(*Servers, redlock.Config) func() *redlock.Client{
		"connected": func(s *Servers, config redlock.Config) func() *redlock.Client {
			client := s.Connect(config)
			Unlock(s.T, Lock(s.T, client.Mutex("before")))
			return func() *redlock.Client { return client }
		},
		"new": func(s *Servers, config redlock.Config) func() *redlock.Client {
			return func() *redlock.Client { return s.Client(config) }
		},
	}, test)
}

// admitsNoRival cuts the holder off, since a renewal would write its keys back.
func (l loss) admitsNoRival(t *testing.T) {
	withEitherRival(t, func(t *testing.T, meet func(*Servers, redlock.Config) func() *redlock.Client) {
		s := Start(t, l.nodes, OldNodes())
		holder, links := s.ConnectBehind(shortLived)
		later := meet(s, shortLived)
		if l.prepare != nil {
			l.prepare(s)
		}
		if l.bare {
			links[l.nodes-1].Partition()
		}
		leases := map[string][]*redlock.Lease{}
		for name, kind := range lockShapes {
			leases[name] = kind.fill(t, holder, name)
		}
		links.Partition()
		l.strike(s)

		rival := later()
		SideBySide(t, named(lockShapes), func(t *testing.T, name string) {
			kind := lockShapes[name]
			kind.wantAfter(t, Obtain(t, kind.rivals(rival, name).lock), leases[name])
		})
	})
}

// named lets each case of SideBySide know its name.
func named[C any](cases map[string]C) map[string]string {
	names := map[string]string{}
	for name := range cases {
		names[name] = name
	}
	return names
}

// onFirst returns a step that acts on the first node.
func onFirst(do func(*cluster.Node) error) func(*Servers) {
	return func(s *Servers) { Must(s.T, do(s.Node(0))) }
}

func TestClocksSteppedForwardAdmitNoRival(t *testing.T) {
	t.Parallel()
	loss{nodes: 3, strike: func(s *Servers) { s.StepClocks(s.All(), time.Hour) }}.admitsNoRival(t)
}

// The step also adds to the node's uptime.
func TestClockSteppedForwardDoesNotEndAGuard(t *testing.T) {
	t.Parallel()
	loss{nodes: 3, bare: true, strike: func(s *Servers) {
		Must(s.T, s.Node(0).Restart())
		Must(s.T, s.Node(0).StepClock(time.Hour))
	}}.admitsNoRival(t)
}

func TestFlushOfAMajorityAdmitsNoRival(t *testing.T) {
	t.Parallel()
	loss{nodes: 3, strike: func(s *Servers) { s.DoEach(s.Majority(), "FLUSHALL") }}.admitsNoRival(t)
}

func TestEveryKeyDeletedByPatternAdmitsNoRival(t *testing.T) {
	t.Parallel()
	loss{nodes: 1, strike: deleteEveryKey}.admitsNoRival(t)
}

// deleting returns a step that deletes, on a majority, the lock keys or the crowds or both.
func deleting(locks, crowds bool) func(*Servers) {
	return func(s *Servers) {
		for _, i := range s.Majority() {
			for _, key := range s.Keys(i) {
				if locks && !strings.HasPrefix(key, "_redlock:") || crowds && key == "_redlock:crowds" {
					s.Do(i, "DEL", key)
				}
			}
		}
	}
}

func TestKeysDeletedByHandAdmitNoRival(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]loss{
		"locks": {nodes: 3, strike: deleting(true, false)},
		"seats": {nodes: 3, strike: deleting(false, true)},
		"both":  {nodes: 3, strike: deleting(true, true)},
	}, func(t *testing.T, l loss) { l.admitsNoRival(t) })
}

// On real time a renewal could come between the two deletions, and put the first key back.
func TestHolderThatHearsLosesADeletedKeyBeforeARivalWins(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder, rival := s.Connect(shortLived), s.Connect(shortLived)
		lease := s.Occupy(holder.Client, "job")
		s.Pass(ShortSpan / 10) // Every node has answered, and no renewal is due.
		s.DoEach(s.Majority(), "DEL", "job")
		WantAfter(t, Lock(t, rival.Mutex("job")), lease)
		AwaitLoss(t, lease)
	})
}

func TestEvictionAllowedUnderClientsAdmitsNoRival(t *testing.T) {
	t.Parallel()
	evicting := func(policy string, hidden bool) loss {
		return loss{nodes: 3, strike: func(s *Servers) {
			s.DoAll("CONFIG", "SET", "maxmemory-policy", policy)
			s.Each(s.All(), (*cluster.Node).Evict)
			if hidden {
				s.DoAll("CONFIG", "RESETSTAT")
			}
		}}
	}
	SideBySide(t, map[string]loss{
		"volatile-lru":            evicting("volatile-lru", false),
		"allkeys-lru":             evicting("allkeys-lru", false),
		"then its count is reset": evicting("volatile-lru", true),
	}, func(t *testing.T, l loss) { l.admitsNoRival(t) })
}

func TestOldBlankServerAtANodesAddressAdmitsNoRival(t *testing.T) {
	t.Parallel()
	loss{3, true, onFirst((*cluster.Node).StartSpare), onFirst((*cluster.Node).Replace)}.admitsNoRival(t)
}

func TestPromotedReplicaThatNeverSyncedAdmitsNoRival(t *testing.T) {
	t.Parallel()
	loss{1, false, onFirst((*cluster.Node).StartSpare), onFirst((*cluster.Node).PromoteUnsynced)}.admitsNoRival(t)
}

func TestResyncFromALaggingReplicaAdmitsNoRival(t *testing.T) {
	t.Parallel()
	// A node that is a replica for under half a second can go unnoticed.
	resync := func(n *cluster.Node) error { return n.Resync(600 * time.Millisecond) }
	loss{1, false, onFirst((*cluster.Node).StartReplica), onFirst(resync)}.admitsNoRival(t)
}

func TestSwapWithADatabaseInUseAdmitsNoRival(t *testing.T) {
	t.Parallel()
	loss{nodes: 1, prepare: func(s *Servers) {
		config := shortLived
		config.Nodes = []string{"redis://" + s.Node(0).Addr() + "/1"}
		neighbour := s.Client(config)
		Must(s.T, neighbour.Bootstrap(Bounded(s.T)))
		Unlock(s.T, Lock(s.T, neighbour.Mutex("theirs")))
		Must(s.T, neighbour.Close())
	}, strike: func(s *Servers) { s.Do(0, "SWAPDB", 0, 1) }}.admitsNoRival(t)
}

// The holder is not cut off: the old master would confirm it for ever.
func TestHolderLeftOnTheOldMasterAdmitsNoRival(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"it can dial": true, "it cannot dial": false}, func(t *testing.T, canDial bool) {
		s := Start(t, 1, OldNodes())
		Must(t, s.Node(0).StartReplica())
		var moved atomic.Bool
		config := shortLived
		config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if moved.Load() && !canDial {
				return nil, errors.New("no route")
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		lease := Lock(t, s.Connect(config).Mutex("job"))
		moved.Store(true)
		Must(t, s.Node(0).PromoteBesideOld())

		rival := s.Client(shortLived)
		call := LockLater(t.Context(), rival.Mutex("job"))
		// The holder may move to the new master and keep the lock, past the guard there.
		AwaitVotes(t, rival, 1)
		select {
		case got := <-call:
			Must(t, got.Err)
			WantAfter(t, got.Lease, lease)
		case <-time.After(2 * Promptly):
			if err := lease.Unlock(t.Context()); err != nil {
				WantErr(t, err, redlock.ErrLost)
			}
			WantRising(t, lease, Granted(t, call))
		}
	})
}

func TestRivalLeftOnTheOldMasterIsNotGranted(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, OldNodes())
	Must(t, s.Node(0).StartReplica())
	rival := s.Connect(shortLived)
	Unlock(t, Lock(t, rival.Mutex("before")))
	Must(t, s.Node(0).PromoteBesideOld())

	lease := Lock(t, s.Client(shortLived).Mutex("job"))
	AwaitKeptOut(t, lease, rival.Mutex("job").TryLock)
	Unlock(t, lease)
	WantRising(t, lease, Lock(t, rival.Mutex("job")))
}
