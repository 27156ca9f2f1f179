package test

// Promises at the edges of the trust rules.

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

// wantNoSecond checks that a try does not win while the lease is valid.
func wantNoSecond(t *testing.T, lease *redlock.Lease, rival *redlock.Mutex) {
	t.Helper()
	if _, err := rival.TryLock(Bounded(t)); err == nil && lease.Err() == nil {
		t.Fatal("two leases are valid")
	}
}

func TestReadsSeeAHolderBesideABlankServer(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		Must(t, s.Node(0).StartSpare())
		s.Pass(time.Minute)
		holder := s.Connect(redlock.Config{})
		holder.Cut(2)
		lease := Lock(t, holder.Mutex("job"))
		term, err := holder.Election("boss").Campaign(Bounded(t), "me")
		Must(t, err)
		holder.Machine.Links().Partition()
		Must(t, s.Node(0).Replace())

		reader := s.Connect(redlock.Config{})
		if status, err := reader.Inspect(Bounded(t), "job"); err == nil && !status.Held {
			t.Error("Inspect calls the lock free")
		}
		if _, err := reader.Election("boss").Leader(Bounded(t)); errors.Is(err, redlock.ErrNoLeader) {
			t.Error("Leader says that there is none")
		}
		listed := 0
		for range reader.List(Bounded(t), "") { //nolint:errcheck // An error does as well as the lock.
			listed++
		}
		if listed == 0 {
			t.Error("List is empty")
		}
		Must(t, errors.Join(lease.Err(), term.Err()))
	})
}

func TestReadsSeeTheHolderOfAnEarlierList(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		lease := Lock(t, s.Connect(redlock.Config{Nodes: s.Addrs()[:1]}).Mutex("job"))
		if status, err := s.Connect(redlock.Config{}).Inspect(Bounded(t), "job"); err == nil && !status.Held {
			t.Error("Inspect calls the lock free")
		}
		Must(t, lease.Err())
	})
}

func TestNodeThatOnceMissedACheckInIsWaitedForAgain(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		rival := s.Connect(redlock.Config{})
		rival.Cut(0)
		Unlock(t, Lock(t, rival.Mutex("before")))
		s.Pass(time.Minute)
		rival.Cut()
		s.Pass(time.Hour)

		lease := Lock(t, s.Connect(redlock.Config{Nodes: s.Addrs()[:1]}).Mutex("job"))
		rival.Slow(2*time.Millisecond, 0)
		wantNoSecond(t, lease, rival.Mutex("job"))
	})
}

// pastTheShorterGuard returns a valid lease that only node 1 remembers, and a client by
// whose shorter guard node 0 would vote again. Nodes 1 and 2 know of the longer guard.
func pastTheShorterGuard(s *Simulation) (*redlock.Lease, *SimulatedClient) {
	t := s.T
	t.Helper()
	holder := s.Connect(redlock.Config{})
	Unlock(t, Lock(t, holder.Mutex("before")))
	holder.Cut(2)
	lease := Lock(t, holder.Mutex("job"))
	holder.Machine.Links().Partition()
	Must(t, s.Node(0).Restart())
	other := s.Connect(redlock.Config{TTL: 20 * time.Second, RestartGuard: 20 * time.Second})
	s.Pass(24 * time.Second)
	Must(t, lease.Err())
	return lease, other
}

func TestLongerGuardIsLearntFromSlowNodes(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		lease, rival := pastTheShorterGuard(s)
		rival.Slow(600*time.Millisecond, 1, 2)
		wantNoSecond(t, lease, rival.Mutex("job"))
	})
}

func TestForceUnlockLearnsALongerGuardFromSlowNodes(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		lease, operator := pastTheShorterGuard(s)
		operator.Slow(600*time.Millisecond, 2)
		operator.Slow(700*time.Millisecond, 1)
		if operator.ForceUnlock(Bounded(t), "job") == nil && lease.Err() == nil {
			t.Fatal("ForceUnlock returned while the lease is valid")
		}
	})
}

func TestRequestDelayedOverAResyncIsNotGranted(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		config := redlock.Config{Nodes: s.Addrs()[:1]}
		holder, rival := s.Connect(config), s.Connect(config)
		Unlock(t, Lock(t, rival.Mutex("before")))
		Must(t, s.Node(0).StartReplica())
		lease := Lock(t, holder.Mutex("job"))
		holder.Machine.Links().Partition()
		s.Pass(time.Second)
		Unlock(t, Lock(t, rival.Mutex("before")))

		rival.Machine.Links()[0].DelayRequests(800 * time.Millisecond)
		done := make(chan error)
		go func() { done <- s.Node(0).Resync(700 * time.Millisecond) }()
		defer func() { Must(t, <-done) }()
		wantNoSecond(t, lease, rival.Mutex("job"))
	})
}

func TestDeadHoldersLockFreesAfterClocksAreSetBack(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder := s.Connect(redlock.Config{})
		Lock(t, holder.Mutex("job"))
		holder.Machine.Links().Partition()
		s.StepClocks(s.All(), -time.Hour)
		ctx, cancel := context.WithTimeout(t.Context(), 2*DefaultTTL+time.Second)
		defer cancel()
		_, err := s.Connect(redlock.Config{}).Mutex("job").Lock(ctx)
		Must(t, err)
	})
}

func TestLockThatAReleasedClientUnlocksIsFreeWithinAGuard(t *testing.T) {
	t.Parallel()
	old, job := released(t), driver.Lock{Name: "job"}
	SideBySide(t, map[string]func(upgrade, driver.Reply) driver.Reply{
		"after a hand-off": func(u upgrade, first driver.Reply) driver.Reply {
			waiter := u.rival.start(driver.Request{Op: driver.Wait, Lock: job})
			u.AwaitWaiters("job", 1)
			u.holder.must(driver.Request{Op: driver.Unlock, Lease: first.Lease})
			return succeeded(u.T, waiter)
		},
		"after Resume": func(u upgrade, first driver.Reply) driver.Reply {
			handle := u.holder.must(driver.Request{Op: driver.Detach, Lease: first.Lease}).Handle
			return u.rival.must(driver.Request{Op: driver.Resume, Lock: job, Handle: handle})
		},
	}, func(t *testing.T, pass func(upgrade, driver.Reply) driver.Reply) {
		s, settings := StartGuarded(t, 3, OldNodes()), driver.Settings{TTL: DefaultTTL, RestartGuard: ShortSpan}
		u := upgrade{s, today(s, settings), old(s, settings)}
		second := pass(u, u.holder.lock(job))
		u.rival.must(driver.Request{Op: driver.Unlock, Lease: second.Lease})
		s.AwaitKey("job", false, s.All()...)
		u.holder.must(driver.Request{Op: driver.Wait, Lock: job}) // After Resume, the producer's hold record must run out.
	})
}

func TestFlushThatAReleasedClientSeesFirstAdmitsNoRival(t *testing.T) {
	t.Parallel()
	old, s := released(t), Start(t, 3, OldNodes())
	holder, links := s.ConnectBehind(redlock.Config{})
	lease := Lock(t, holder.Mutex("job"))
	links.Partition()
	s.DoEach(s.Majority(), "FLUSHALL")
	old(s, driver.Settings{TTL: DefaultTTL, RestartGuard: DefaultTTL})
	wantNoSecond(t, lease, s.Client(redlock.Config{}).Mutex("job"))
}

func TestEvictionOfAReleasedClientsKeyAdmitsNoRival(t *testing.T) {
	t.Parallel()
	old, s := released(t), StartGuarded(t, 1, OldNodes(cluster.Evicting("volatile-lru")...))
	settings := driver.Settings{TTL: ShortSpan, RestartGuard: ShortSpan}
	holder, rival := old(s, settings), s.Connect(settings.Config())
	Unlock(t, Lock(t, rival.Mutex("before")))
	time.Sleep(ShortSpan + Promptly)
	Unlock(t, Lock(t, rival.Mutex("before")))
	time.Sleep(150 * time.Millisecond)
	Unlock(t, Lock(t, rival.Mutex("before")))
	lease := holder.lock(driver.Lock{Name: "job"})
	Must(t, s.Node(0).Evict())
	if _, err := rival.Mutex("job").TryLock(Bounded(t)); err == nil && holder.holds(lease) {
		t.Fatal("two leases are valid")
	}
}

func TestReleasedReadersSeatOutlivesAClockSetBack(t *testing.T) {
	t.Parallel()
	old, s := released(t), StartGuarded(t, 1, OldNodes())
	client := s.Connect(redlock.Config{})
	holder := old(s, driver.Settings{TTL: DefaultTTL, RestartGuard: DefaultTTL})
	readers := []*redlock.Lease{Obtain(t, client.RWMutex("job").RLock), Obtain(t, client.RWMutex("job").RLock)}
	s.StepClocks(s.All(), -time.Minute)
	lease := holder.lock(driver.Lock{Kind: redlock.KindRead, Name: "job"})
	Unlock(t, readers...)
	if _, err := client.Mutex("job").TryLock(Bounded(t)); err == nil && holder.holds(lease) {
		t.Fatal("a writer is beside a reader")
	}
}

func TestListDoesNotMissAHolderWhenNodesAreFlushedDuringIt(t *testing.T) {
	for step := range 12 {
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				clients := s.ConnectMany(2, 2*nearby)
				holder, reader := clients[0], clients[1]
				Unlock(t, Lock(t, reader.Mutex("before")))
				Lock(t, holder.Mutex("job"))
				holder.Machine.Links().Partition()
				var flusher Crowd
				defer flusher.Wait()
				flusher.Go(func() {
					time.Sleep(time.Duration(step) * nearby)
					s.DoAll("FLUSHALL")
				})
				for status, err := range reader.List(Bounded(t), "job") {
					if err != nil || status.Held {
						return
					}
				}
				t.Error("List is empty")
			})
		})
	}
}
