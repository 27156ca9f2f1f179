package test

// Safety is not bought with waiting, or with state that grows. The guard here is
// an hour and nobody calls Bootstrap, so a node that waits fails the test.

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

var hourGuard = redlock.Config{RestartGuard: Endless}

func TestFirstUseOfRunningServersIsImmediate(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]int{"one node": 1, "three nodes": 3}, func(t *testing.T, nodes int) {
		s := StartGuarded(t, nodes, OldNodes())
		var tries []LockFunc
		for name, kind := range lockShapes {
			tries = append(tries, Meanwhile(t, kind.own(s.Client(hourGuard), name).try))
		}
		for _, try := range tries {
			Must(t, Obtain(t, try).Extend(Bounded(t), time.Minute))
		}
	})
}

func TestTryLockOnIdleNodesThatRestartedLongAgoIsImmediate(t *testing.T) {
	t.Parallel()
	type restart struct {
		nodes []int
		how   func(*cluster.Node) error
	}
	SideBySide(t, map[string]restart{
		"one":                {[]int{0}, (*cluster.Node).Restart},
		"two":                {[]int{0, 1}, (*cluster.Node).Restart},
		"all":                {[]int{0, 1, 2}, (*cluster.Node).Restart},
		"all from snapshots": {[]int{0, 1, 2}, (*cluster.Node).RestartFromSnapshot},
	}, func(t *testing.T, c restart) {
		const week = 7 * 24 * time.Hour
		s := StartGuarded(t, 3, OldNodes())
		var clock Clock
		runJob := func() *redlock.Lease {
			client := s.ConnectOn(&clock, hourGuard)
			lease := TryLock(t, client.Mutex("job"))
			Unlock(t, lease)
			Must(t, client.Close())
			return lease
		}
		first := runJob()
		s.Each(c.nodes, (*cluster.Node).Snapshot)
		s.Each(c.nodes, c.how)
		s.StepClocks(s.All(), week) // A week passes for everybody.
		clock.Step(week)
		WantRising(t, first, runJob())
	})
}

func TestLockingWithAMinorityDownIsImmediateOnceNodesAreInUse(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]func(*Servers, ...int){"stopped": (*Servers).Stop, "hung": (*Servers).Hang},
		func(t *testing.T, fail func(*Servers, ...int)) {
			s := StartGuarded(t, 3, OldNodes())
			first := s.Client(hourGuard)
			lease := s.Occupy(first, "held")
			AwaitVotes(t, first, 3)
			fail(s, 0)
			Must(t, lease.Extend(Bounded(t), LongSpan))
			for _, client := range []*redlock.Client{first, s.Client(hourGuard)} {
				Unlock(t, TryLock(t, client.Mutex("job")))
				WantHeld(t, client.Mutex("held"))
			}
		})
}

func TestRolloutThatAddsOneNodeIsImmediate(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]int{"to two": 2, "to three": 3, "to four": 4}, func(t *testing.T, nodes int) {
		s := StartGuarded(t, nodes, OldNodes())
		old := s.Client(redlock.Config{Nodes: s.Addrs()[:nodes-1], RestartGuard: Endless})
		lease := TryLock(t, old.Mutex("held"))
		Must(t, lease.Extend(Bounded(t), LongSpan))

		updated := s.Client(hourGuard)
		for _, client := range []*redlock.Client{updated, old, updated} {
			Unlock(t, TryLock(t, client.Mutex("job")))
		}
		WantHeld(t, updated.Mutex("held"))
		Must(t, lease.Extend(Bounded(t), LongSpan))
	})
}

func TestStoredStateStaysBoundedWhenHoldersCrashByTheThousand(t *testing.T) {
	t.Parallel()
	const waves, workers, namesEach = 4, 50, 40
	s := Start(t, 1, directNodes)
	for wave := range waves {
		client := s.Connect(shortLived)
		Together(t, workers, func(worker int) (err error) {
			for i := 0; i < namesEach && err == nil; i++ {
				name := fmt.Sprint(wave, "/", worker, "/", i)
				if _, err = client.RWMutex(name, redlock.WithFixedTTL(ShortTTL)).RLock(Bounded(t)); err == nil && i%4 == 0 {
					_, err = client.RWMutex(name, redlock.WithFixedTTL(ShortTTL)).RLock(Bounded(t)) // The two then have seats.
				}
			}
			return err
		})
		Must(t, client.Close()) // It releases nothing.
	}

	// Nobody asks for those names again, so other work must clear them away.
	const marks, rest = 4096 * len("~fff0000000000000000"), 16 << 10
	mutex := s.Connect(shortLived).Mutex("job")
	Eventually(t, "little is stored but the fence marks", func() bool {
		for range 100 {
			Unlock(t, Lock(t, mutex))
		}
		state, err := redis.Strings(s.Do(0, "HGETALL", "_redlock:fences"), nil)
		Must(t, err)
		return s.Number(0, "DBSIZE") == 1 && len(strings.Join(state, "")) < marks+rest
	})
}

// A client vets a node again after each change of its past, as when a first use has ended its trial.
func TestFirstLockIsGrantedAlsoWhileTheNodesAreVettedAgain(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const lag = 10 * time.Millisecond
		for delay := time.Duration(0); delay < 10*lag; delay += lag / 2 {
			client := s.Connect(redlock.Config{})
			client.Slow(lag, s.All()...)
			_, err := client.Inspect(Bounded(t), "other")
			Must(t, err)
			s.DoAll("HSET", "_redlock:fences", "record", fmt.Sprint("2 changed-", delay))
			go func() { _, _ = client.Inspect(t.Context(), "other") }() // It finds the change.
			s.Pass(delay)
			Unlock(t, TryLock(t, client.Mutex("job")))
			Must(t, client.Close())
		}
	})
}
