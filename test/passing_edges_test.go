package test

// Keys, Release and the roll call for detached leases, where time or a fault must be exact.

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

var lasting = redlock.WithTTL(LongSpan)

// detachAs is DetachAs, or with no key Detach.
func detachAs(t *testing.T, lease *redlock.Lease, key string) (handle string) {
	t.Helper()
	if key == "" {
		return detach(t, lease)
	}
	Must(t, lease.DetachAs(Bounded(t), key))
	return key
}

func TestPassingTakesOneOrTwoRoundTrips(t *testing.T) {
	const trip = 10 * time.Millisecond
	type trips struct{ detach, resume, release time.Duration }
	for _, c := range []struct {
		nodes int
		key   string
		want  trips
	}{{1, "", trips{0, 1, 1}}, {3, "", trips{0, 1, 2}}, {1, "key", trips{2, 2, 2}}, {3, "key", trips{2, 2, 2}}} {
		t.Run(fmt.Sprintf("%d nodes, key %q", c.nodes, c.key), func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				config := redlock.Config{Nodes: s.Addrs()[:c.nodes], TTL: LongSpan}
				client, idle := s.Connect(config), s.Connect(config)
				Unlock(t, Lock(t, client.Mutex("first")))
				client.Slow(trip, s.All()...)
				idle.Slow(trip, s.All()...)
				takes := func(what string, want time.Duration, call func()) {
					s.Pass(10 * trip)
					began := time.Now()
					call()
					WantSpan(t, what, time.Since(began), want*trip, want*trip+trip/2)
				}
				pool, election := client.Semaphore("pool", 3, redlock.WithWeight(2)), client.Election("leader")
				for name, kind := range map[string]struct {
					lock LockFunc
					resumer
				}{"job": {client.Mutex("job").Lock, client.Mutex("job")}, "pool": {pool.Lock, pool}, "leader": {campaign(election, "me"), election}} {
					lease, handle := Obtain(t, kind.lock), ""
					takes("Detach of "+name, c.want.detach, func() { handle = detachAs(t, lease, c.key) })
					takes("Resume of "+name, c.want.resume, func() { lease = Obtain(t, resuming(kind, handle)) })
					handle = detachAs(t, lease, c.key)
					takes("Release of "+name, c.want.release, func() { Must(t, idle.Release(Bounded(t), name, handle)) })
				}
			})
		})
	}
}

func TestReleaseWaitsForNoGuardAndResumeWaitsOnlyIfItMay(t *testing.T) {
	for _, key := range []string{"", "key"} {
		t.Run("key "+key, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				producer, worker := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
				AwaitRemembered(t, producer.Client)
				freed, kept := detachAs(t, Lock(t, producer.Mutex("freed", lasting)), key), detachAs(t, Lock(t, producer.Mutex("kept", lasting)), key)
				s.Pass(time.Second)
				for _, i := range s.All() {
					Must(t, s.Node(i).Snapshot())
					Must(t, s.Node(i).RestartFromSnapshot())
				}
				began := time.Now()
				s.Pass(time.Second)
				Must(t, worker.Release(Bounded(t), "freed", freed))
				WantText(t, Denial(t, resuming(worker.Mutex("kept", redlock.WithWait(0)), kept), redlock.ErrNoQuorum), "restart guard")
				WantSpan(t, "both calls", time.Since(began)-time.Second, 0, 100*time.Millisecond)
				_, err := worker.Mutex("kept").Resume(t.Context(), kept)
				Must(t, err)
				WantSpan(t, "the wait", time.Since(began), DefaultTTL-time.Second, DefaultTTL+2*time.Second)
				TryLock(t, worker.Mutex("freed"))
			})
		})
	}
}

func TestUsedHandleThatOldDataBringsBackMakesNoSecondHolder(t *testing.T) {
	for name, cutOff := range map[string]bool{"the holder writes back": false, "the holder is cut off": true} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				holder, second := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
				AwaitRemembered(t, holder.Client)
				handle := detach(t, Lock(t, holder.Mutex("job", lasting)))
				s.Pass(time.Second)
				for _, i := range s.All() {
					Must(t, s.Node(i).Snapshot())
				}
				lease := Obtain(t, resuming(holder.Mutex("job"), handle))
				if s.Pass(time.Second); cutOff {
					kill(holder)
				}
				for _, i := range s.All() {
					Must(t, s.Node(i).RestartFromSnapshot())
				}
				s.Pass(time.Second)
				again, err := second.Mutex("job").Resume(t.Context(), handle)
				if cutOff {
					Must(t, err)
					WantAfter(t, again, lease)
					return
				}
				WantErr(t, err, redlock.ErrLost)
				WantErr(t, second.Release(Bounded(t), "job", handle), redlock.ErrLost)
				Keep(t, lease, 2*DefaultTTL)
				WantKeptOut(t, lease, second.Mutex("job").TryLock, redlock.ErrHeld)
			})
		})
	}
}

func TestSpentLeaseHoldsNoGuardUpButAnotherDoes(t *testing.T) {
	for _, closes := range []bool{false, true} {
		for left, pause := range [][2]time.Duration{{Pause, quickly}, {DefaultTTL - time.Second, DefaultTTL + Promptly}} {
			t.Run(fmt.Sprintf("%d left, producer closes: %t", left, closes), func(t *testing.T) {
				Simulate(t, func(t *testing.T, s *Simulation) {
					worker, producer := member(s, "worker"), member(s, "producer")
					busy := Lock(t, worker.Mutex("busy"))
					var handles []string
					for i := range 2 + left {
						handles = append(handles, detach(t, Lock(t, producer.Mutex(fmt.Sprint(i), lasting))))
					}
					if closes {
						Must(t, producer.Close())
					}
					resumed := Obtain(t, resuming(worker.Mutex("0"), handles[0]))
					Must(t, worker.Release(Bounded(t), "1", handles[1]))
					Keep(t, busy, DefaultTTL)
					restart(s)
					wantPause(s, worker, pause[0], pause[1])
					Keep(t, resumed, DefaultTTL)
				})
			})
		}
	}
}

// The nodes follow only some of a closed client's leases, and those that end first are not among them.
func TestDetachedLeaseIsProtectedAmongManyThatAreSpent(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		worker, producer := member(s, "worker"), member(s, "producer")
		busy := Lock(t, worker.Mutex("busy"))
		detach(t, Lock(t, producer.Mutex("job", redlock.WithTTL(LongSpan/2))))
		handles := map[string]string{}
		for i := range 70 {
			handles[fmt.Sprint(i)] = detach(t, Lock(t, producer.Mutex(fmt.Sprint(i), lasting)))
		}
		Must(t, producer.Close())
		for name, handle := range handles {
			Must(t, worker.Release(Bounded(t), name, handle))
		}
		Keep(t, busy, DefaultTTL)
		restart(s)
		_, waited := waitFor(s, worker, "job")
		WantSpan(t, "the protection", waited, DefaultTTL-time.Second, DefaultTTL+Promptly)
	})
}

func TestNameIsFreeOnceItsDetachedLockIsFoundGone(t *testing.T) {
	for _, key := range []string{"", "key"} {
		t.Run("key "+key, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				client := s.Connect(redlock.Config{TTL: LongSpan})
				for name, take := range map[string]func(handle string) error{
					"resumed":  func(handle string) error { return ResultOf(client.Mutex("resumed").Resume(Bounded(t), handle)).Err },
					"released": func(handle string) error { return client.Release(Bounded(t), "released", handle) },
				} {
					handle := detachAs(t, Lock(t, client.Mutex(name)), key)
					s.Pass(time.Second)
					s.DoEach(s.Majority(), "DEL", name)
					WantErr(t, take(handle), redlock.ErrLost)
					s.AwaitKey(name, false, s.All()...)
					TryLock(t, client.Mutex(name))
				}
			})
		})
	}
}

func TestReleaseServesAWaiterAndLeavesAMinimumHold(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		producer, waiter := s.Connect(redlock.Config{TTL: LongSpan}), s.Connect(redlock.Config{})
		for _, hold := range []time.Duration{0, 10 * time.Second} {
			began, name := time.Now(), fmt.Sprint(hold)
			handle := detach(t, Lock(t, producer.Mutex(name, redlock.WithMinHold(hold))))
			waiting := s.Enqueue(t.Context(), waiter.Mutex(name))
			Must(t, producer.Release(Bounded(t), name, handle))
			WantErr(t, producer.Release(Bounded(t), name, handle), redlock.ErrLost)
			Granted(t, waiting)
			WantSpan(t, "the wait", time.Since(began), hold, hold+100*time.Millisecond)
		}
	})
}

func TestKeyBelongsToOneLeaseOfOneName(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client := r.Peers(1)[0]
	pool, key := client.Semaphore("pool", 2), strings.Repeat("\xff \x00*", 256)
	first, second := Obtain(t, pool.Lock), Obtain(t, pool.Lock)
	Must(t, first.DetachAs(Bounded(t), key))
	WantErr(t, second.DetachAs(Bounded(t), key), redlock.ErrHeld)
	Must(t, second.Err())
	Must(t, Lock(t, client.Mutex("job")).DetachAs(Bounded(t), key))
	if stored := fmt.Sprintf("%s", r.Do(0, "HGETALL", stateKey)); strings.Contains(stored, key[:8]) {
		t.Fatal("a node stores the key")
	}
	WantErr(t, client.Release(Bounded(t), "other", key), redlock.ErrLost)
	WantErr(t, client.Release(Bounded(t), "pool", key[1:]), redlock.ErrLost)
	WantDenied(t, resuming(client.Mutex("pool"), key), redlock.ErrInvalid)

	Must(t, client.Release(Bounded(t), "pool", key))
	WantHeld(t, client.Mutex("job"))
	Obtain(t, pool.Lock)
	WantKeptOut(t, second, pool.TryLock, redlock.ErrHeld)
	Must(t, second.DetachAs(Bounded(t), key)) // The key is free again, and now leads to this one.
	WantRising(t, second, Obtain(t, resuming(pool, key)))
}

func TestBadKeyIsRefusedAndTheLeaseStays(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		lease := Lock(t, client.Mutex("job"))
		for _, key := range []string{"", " \n", strings.Repeat("k", 1025), "rlh1.mine"} {
			WantErr(t, lease.DetachAs(Bounded(t), key), redlock.ErrInvalid)
			WantErr(t, client.Release(Bounded(t), "job", key), redlock.ErrInvalid)
			WantDenied(t, resuming(client.Mutex("job"), key), redlock.ErrInvalid)
		}
		client.Cut(0, 1)
		WantErr(t, lease.DetachAs(Bounded(t), "key"), redlock.ErrNoQuorum)
		client.Cut()
		Keep(t, lease, 2*DefaultTTL)
	})
}

func TestLockOnSeveralNamesIsReleasedOnlyAsAWhole(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		both := client.MultiMutex([]string{"a", "b"})
		for _, key := range []string{"", "key"} {
			handle := detachAs(t, Lock(t, both), key)
			WantErr(t, client.Release(Bounded(t), "b", handle), redlock.ErrInvalid)
			handle = detachAs(t, Obtain(t, resuming(both, handle)), key)
			WantHeld(t, client.Mutex("b"))
			Must(t, both.Release(Bounded(t), handle))
			Unlock(t, TryLock(t, both))
		}
	})
}

// The nodes swap at different times, so a rival's census sees the permit under both owners.
func TestPermitKeepsItsPlaceWhileItIsResumed(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		worker, rival := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		pool := func(c *SimulatedClient) *redlock.Semaphore { return c.Semaphore("pool", 2, lasting) }
		AwaitRemembered(t, worker.Client)
		AwaitRemembered(t, rival.Client)
		handle := detach(t, Obtain(t, pool(worker).Lock))
		s.Pass(time.Second)
		for i, link := range worker.Machine.Links() {
			link.DelayRequests(time.Duration(i) * 100 * time.Millisecond)
		}
		rival.Cut(2)
		resumed := Later(Bounded(t), resuming(pool(worker), handle))
		s.Pass(10 * time.Millisecond)
		beside := Obtain(t, pool(rival).TryLock)
		WantWaiting(t, resumed)
		WantKeptOut(t, beside, pool(rival).TryLock, redlock.ErrHeld)
		WantKeptOut(t, Granted(t, resumed), pool(rival).TryLock, redlock.ErrHeld)
	})
}

func TestObserverSeesNoGapWhenALeadersResumeFailsHalfWay(t *testing.T) {
	for name, unheard := range map[string][]int{"on a minority": {}, "on all nodes": {0, 1, 2}} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				leader, observer := s.Connect(redlock.Config{TTL: LongSpan}), s.Connect(redlock.Config{})
				election := leader.Election("leader")
				first, awaitTerm := Obtain(t, campaign(election, "me")), observeNoGap(t, observer.Election("leader"), "me")
				awaitTerm(first.Fence())
				handle := detach(t, first)
				if leader.Slow(3*DefaultNodeTimeout/2, unheard...); len(unheard) == 0 {
					leader.Cut(1, 2)
				}
				WantDenied(t, resuming(election, handle), redlock.ErrNoQuorum)
				leader.Slow(0, unheard...)
				leader.Cut()
				s.Pass(5 * time.Second)
				awaitTerm(Obtain(t, resuming(election, handle)).Fence())
			})
		})
	}
}

func TestReleaseWithAnotherNumberOfPartitionsIsRefused(t *testing.T) {
	t.Parallel()
	r, config := StartGuarded(t, 1, cluster.Options{Real: true}), redlock.Config{NoRestartGuard: true, Partitions: 4}
	producer := r.Client(config)
	handle := detach(t, Lock(t, producer.Mutex("job")))
	config.Partitions = 1
	err := r.Client(config).Release(Bounded(t), "job", handle)
	WantErr(t, err, redlock.ErrInvalid)
	WantText(t, err, "artitions")
	Must(t, producer.Release(Bounded(t), "job", handle))
}

func TestFenceRisesForAResumerWhoseClockIsBehind(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		producer := s.Connect(redlock.Config{TTL: LongSpan})
		for _, kind := range []func(*SimulatedClient) passer{
			func(c *SimulatedClient) passer { return c.Mutex("job") },
			func(c *SimulatedClient) passer { return c.MultiMutex([]string{"a", "b"}) },
			func(c *SimulatedClient) passer { return c.Semaphore("pool", 2) },
		} {
			worker := s.Connect(redlock.Config{})
			worker.Machine.Step(-time.Minute)
			Unlock(t, Lock(t, worker.Mutex("first")))
			first := Obtain(t, kind(producer).TryLock)
			WantRising(t, first, Obtain(t, resuming(kind(worker), detach(t, first))))
		}
	})
}

// The waiters were told that the name stays taken for long, and all but one of them rest.
func TestRestingWaitersFollowAReleaseAndADeadResumer(t *testing.T) {
	for how, wait := range map[string]time.Duration{"release": 0, "dead resumer": DefaultTTL} {
		t.Run(how, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				worker, waiter := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
				handle := detachAs(t, Lock(t, worker.Mutex("job", lasting)), "key")
				done := make(chan error)
				const waiters = 5
				for i := range waiters {
					go func() {
						done <- waiter.MultiMutex([]string{"job", fmt.Sprint("other ", i)}).Do(t.Context(), func(context.Context, *redlock.Lease) error { return nil })
					}()
				}
				s.Pass(2 * DefaultTTL)
				began := time.Now()
				if wait == 0 {
					Must(t, worker.Release(Bounded(t), "job", handle))
				} else {
					Obtain(t, resuming(worker.Mutex("job"), handle))
					kill(worker)
				}
				for range waiters {
					Must(t, <-done)
				}
				WantSpan(t, "the wait", time.Since(began), wait, wait+time.Second)
			})
		})
	}
}

// Its holder no longer waits for anything, so a cycle that it was in is over.
func TestDetachEndsADeadlockAndAResumedLeaseCanBeInOne(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		one, other := s.Connect(redlock.Config{TTL: LongSpan}), s.Connect(redlock.Config{})
		wantCycles := func(want int) {
			t.Helper()
			s.Pass(3 * time.Second)
			if cycles, err := one.Deadlocks(Bounded(t)); err != nil || len(cycles) != want {
				t.Fatalf("got the cycles %v and %v, want %d", cycles, err, want)
			}
		}
		a, b := Lock(t, one.Mutex("a")), Lock(t, other.Mutex("b"))
		LockLater(context.WithoutCancel(a.Context()), one.Mutex("b"))
		LockLater(b.Context(), other.Mutex("a"))
		wantCycles(1)
		handle := detach(t, a)
		wantCycles(0)
		LockLater(Obtain(t, resuming(one.Mutex("a"), handle)).Context(), one.Mutex("b"))
		wantCycles(1)
	})
}
