package test

// Waiting for a mutex: the order of service, how soon, and leaving the line.

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestWaitersAreServedInOrderOfArrival(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ttl, work time.Duration
	}{
		"handed the key":    {DefaultTTL, 20 * time.Millisecond},
		"woken":             {time.Hour, 20 * time.Millisecond},
		"unlocking at once": {DefaultTTL, 0},
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				config := redlock.Config{TTL: c.ttl}
				clients := []*SimulatedClient{s.Connect(config), s.Connect(config), s.Connect(config)}
				holder := Lock(t, clients[0].Mutex("job"))
				served := make(chan int, 10)
				var group sync.WaitGroup
				for place, client := range []int{1, 1, 2, 0, 2, 2, 1, 0, 0, 1} {
					group.Go(func() {
						_ = clients[client].Mutex("job").Do(t.Context(), func(context.Context, *redlock.Lease) error {
							served <- place
							if c.work > 0 {
								time.Sleep(c.work)
							}
							return nil
						})
					})
					s.Pass(5 * time.Millisecond)
				}
				began := time.Now()
				Unlock(t, holder)
				var order []int
				for range cap(served) {
					order = append(order, Receive(t, served))
				}
				group.Wait()
				if !slices.IsSorted(order) {
					t.Fatalf("served in the order %v", order)
				}
				WantSpan(t, "serving all, with no wait for a poll", time.Since(began), 0, 10*(c.work+10*time.Millisecond))
			})
		})
	}
}

func TestWaitersAreServedInOrderOnRealNodes(t *testing.T) {
	s := StartFive(t)
	lease := s.Occupy(s.Connect(redlock.Config{}), "job")
	var calls []<-chan Result
	for place := range 6 {
		calls = append(calls, LockLater(t.Context(), s.Connect(redlock.Config{}).Mutex("job")))
		s.AwaitWaiters("job", place+1)
	}
	for _, call := range calls {
		Unlock(t, lease)
		next := Granted(t, call)
		WantRising(t, lease, next)
		lease = next
	}
	Unlock(t, lease)
	s.AwaitClean()
}

func TestNewcomerCannotPassWaiterOnFreeKey(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		waiter, newcomer := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		s.SetForeign()
		first := s.Enqueue(t.Context(), waiter.Mutex("job"))
		s.DeleteKey()
		WantHeld(t, newcomer.Mutex("job"))
		second := s.Enqueue(t.Context(), newcomer.Mutex("job"))
		lease := Granted(t, first)
		WantWaiting(t, second)
		Unlock(t, lease)
		Granted(t, second)
	})
}

func TestWaiterKeepsItsPlaceForManyTTLs(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		config := redlock.Config{TTL: time.Second}
		holder := Lock(t, s.Connect(config).Mutex("job"))
		first := s.Enqueue(t.Context(), s.Connect(config).Mutex("job"))
		Keep(t, holder, 7*time.Second)
		second := s.Enqueue(t.Context(), s.Connect(config).Mutex("job"))
		Keep(t, holder, time.Second)
		Unlock(t, holder)
		lease := Granted(t, first)
		Keep(t, lease, 2*time.Second)
		WantWaiting(t, second)
	})
}

func TestWaiterWinsPromptlyWithoutMessages(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder, waiter := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		waiter.DropMessages()
		wins := func(mutex *redlock.Mutex, free func()) {
			t.Helper()
			call := s.Enqueue(t.Context(), mutex)
			WantWaiting(t, call)
			free()
			freed := time.Now()
			lease := Granted(t, call)
			WantSpan(t, "the wait", time.Since(freed), 0, Promptly)
			Unlock(t, lease)
		}
		for _, ttl := range []time.Duration{100 * time.Millisecond, DefaultTTL, time.Hour} {
			lease := Lock(t, holder.Mutex("job"))
			wins(waiter.Mutex("job", redlock.WithTTL(ttl)), func() { Unlock(t, lease) })
		}
		s.SetForeign()
		wins(waiter.Mutex("job"), s.DeleteKey)
		s.Pass(5 * time.Millisecond) // For the last release to reach every node.
		s.DoAll("HSET", "job", "thread", 1)
		wins(waiter.Mutex("job"), s.DeleteKey)
	})
}

func TestEveryPairOfWaitAndTTL(t *testing.T) {
	t.Parallel()
	const occupied = time.Second
	for _, wait := range []time.Duration{-time.Second, 0, 50 * time.Millisecond, 3 * time.Second} {
		for _, ttl := range []time.Duration{200 * time.Millisecond, 10 * time.Second} {
			t.Run(fmt.Sprintf("wait %v TTL %v", wait, ttl), func(t *testing.T) {
				Simulate(t, func(t *testing.T, s *Simulation) {
					mutex := s.Connect(redlock.Config{}).Mutex("job", redlock.WithWait(wait), redlock.WithTTL(ttl))
					free := Lock(t, mutex)
					s.WantKey(ttl, ttl)
					Unlock(t, free)

					holder, began := Lock(t, s.Connect(redlock.Config{}).Mutex("job", redlock.WithFixedTTL(occupied))), time.Now()
					got := ResultOf(mutex.Lock(t.Context()))
					switch took := got.At.Sub(began); {
					case wait <= 0:
						WantRefusal(t, got, redlock.ErrHeld)
						WantSpan(t, "the call", took, 0, 5*time.Millisecond)
					case wait < occupied:
						WantRefusal(t, got, redlock.ErrHeld, context.DeadlineExceeded)
						WantSpan(t, "the call", took, wait, wait)
					default:
						Must(t, got.Err)
						WantErr(t, holder.Err(), redlock.ErrLost)
						WantSpan(t, "the call", took, occupied, occupied+5*time.Millisecond)
						s.WantKey(ttl, ttl)
					}
				})
			})
		}
	}
}

func TestWaitBoundsNeitherLeaseNorWork(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		mutex := s.Connect(redlock.Config{}).Mutex("job", redlock.WithWait(time.Second))
		Must(t, mutex.Do(t.Context(), func(ctx context.Context, lease *redlock.Lease) error {
			Keep(t, lease, time.Minute)
			return ctx.Err()
		}))
	})
}

func TestLongWaitDoesNotEatLease(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const ttl = 450 * time.Millisecond
		holder, waiter := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		// The waiter's last request is ever older when the key is handed to it.
		for waited := time.Duration(0); waited < 2*ttl; waited += ttl / 5 {
			first := Lock(t, holder.Mutex("job"))
			call := s.Enqueue(t.Context(), waiter.Mutex("job", redlock.WithFixedTTL(ttl)))
			s.Pass(waited)
			Unlock(t, first)
			lease := Granted(t, call)
			WantSpan(t, "validity", time.Until(lease.Until()), 2*Validity(ttl)/3, Validity(ttl))
			s.WantKey(time.Until(lease.Until()), ttl)
			Unlock(t, lease)
		}
	})
}

func TestLockWaitsThroughOutage(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		client.Cut(0, 1, 2)
		call := s.Enqueue(t.Context(), client.Mutex("job"))
		s.Pass(time.Minute)
		WantWaiting(t, call)
		client.Cut()
		Keep(t, Granted(t, call), DefaultTTL)
	})
}

func TestWaitersThatGiveUpLeaveTheLine(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		a, b, c := s.Connect(redlock.Config{}), s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		holder := Lock(t, a.Mutex("job"))
		ctx, cancel := context.WithCancel(t.Context())
		head, follower := s.Enqueue(ctx, a.Mutex("job")), s.Enqueue(ctx, a.Mutex("job"))
		timed := s.Enqueue(t.Context(), b.Mutex("job", redlock.WithWait(100*time.Millisecond)))
		first, second := s.Enqueue(t.Context(), a.Mutex("job")), s.Enqueue(t.Context(), b.Mutex("job"))
		closed := s.Enqueue(t.Context(), c.Mutex("job"))

		cancel()
		Must(t, c.Close())
		WantRefusal(t, Receive(t, head), context.Canceled, redlock.ErrHeld)
		WantRefusal(t, Receive(t, follower), context.Canceled, redlock.ErrHeld)
		WantRefusal(t, Receive(t, timed), context.DeadlineExceeded, redlock.ErrHeld)
		WantRefusal(t, Receive(t, closed), redlock.ErrClosed)
		s.Pass(5 * time.Millisecond)

		began := time.Now()
		Unlock(t, holder)
		Unlock(t, Granted(t, first))
		Unlock(t, Granted(t, second))
		WantSpan(t, "serving the rest", time.Since(began), 0, 10*time.Millisecond)
		s.Pass(5 * time.Millisecond)
		for _, node := range s.All() {
			if keys := s.Keys(node); len(keys) != 1 {
				t.Fatalf("a node has the keys %q", keys)
			}
		}
	})
}

func TestWaiterThatFrozeLongBeforeItsTurnIsSkipped(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		frozen, live := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		holder := Lock(t, live.Mutex("job"))
		thawed := s.Enqueue(t.Context(), frozen.Mutex("job"))
		next, last := s.Enqueue(t.Context(), live.Mutex("job")), s.Enqueue(t.Context(), live.Mutex("job"))
		frozen.Cut(0, 1, 2)
		s.Pass(3100 * time.Millisecond)

		began := time.Now()
		Unlock(t, holder)
		lease := Granted(t, next)
		WantSpan(t, "the wait", time.Since(began), 0, 10*time.Millisecond)

		frozen.Cut() // It comes back under its old ticket.
		s.Pass(3 * time.Second)
		Unlock(t, lease)
		Granted(t, thawed)
		WantWaiting(t, last)
	})
}

func TestWaiterThatFrozeAtItsTurnCountsAsDeadHolder(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const ttl = 5 * time.Second
		frozen, live := s.Connect(redlock.Config{TTL: ttl}), s.Connect(redlock.Config{})
		holder := Lock(t, live.Mutex("job"))
		stuck := s.Enqueue(t.Context(), frozen.Mutex("job"))
		next := s.Enqueue(t.Context(), live.Mutex("job"))
		frozen.Cut(0, 1, 2)
		frozen.DropMessages()

		began := time.Now()
		Unlock(t, holder)
		Granted(t, next)
		WantSpan(t, "the wait", time.Since(began), ttl, ttl+Promptly) // No message says that a key has expired.
		WantWaiting(t, stuck)
	})
}

// A hand-off would let such a waiter block the lock for longer than the guard, or give it one name of several.
func TestFrozenWaiterWithALongKeyOrSeveralNamesIsHandedNothing(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		frozen, live := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		holders := map[string]*redlock.Lease{}
		for name, lock := range map[string]LockFunc{
			"ttl":   frozen.Mutex("ttl", redlock.WithTTL(2*DefaultTTL)).Lock,
			"hold":  frozen.Mutex("hold", redlock.WithMinHold(2*DefaultTTL)).Lock,
			"multi": frozen.MultiMutex([]string{"multi", "other"}).Lock,
		} {
			holders[name] = Lock(t, live.Mutex(name))
			Later(t.Context(), lock)
		}
		s.Pass(20 * time.Millisecond)
		frozen.Cut(s.All()...)
		frozen.DropMessages()
		for name, holder := range holders {
			Unlock(t, holder)
			s.Pass(20 * time.Millisecond) // Unlock waits only for a majority.
			if s.Has(0, name) || !s.HasRecord(0, name) {
				t.Errorf("%s: the key was handed on, or nobody waits for it", name)
			}
		}
	})
}

func TestKilledWaiterDoesNotStrandLock(t *testing.T) {
	s := StartFive(t)
	// Were the key handed to the dead waiter, it would outlast the test.
	config := redlock.Config{TTL: LongSpan, RestartGuard: LongSpan}
	live := s.Connect(config)
	killed, links := s.ConnectApart(config)
	holder := s.Occupy(live, "job")
	LockLater(t.Context(), killed.Mutex("job"))
	s.AwaitWaiters("job", 1)
	next := LockLater(t.Context(), live.Mutex("job"))
	s.AwaitWaiters("job", 2)

	links.Partition()
	links.ResetConnections()
	s.AwaitSubscribers(2) // The live client and the inspector.
	Unlock(t, holder)
	Unlock(t, Granted(t, next))
	s.AwaitClean()
}

func TestWaitEndsOnTimeBehindThousandsOfUnansweredCalls(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const wait = 50 * time.Millisecond
		client := s.Connect(redlock.Config{})
		client.Cut(0, 1, 2)
		for i := range 2100 { // More than a client sends at once.
			LockLater(t.Context(), client.Mutex(fmt.Sprint(i)))
		}
		s.Pass(time.Millisecond)
		began := time.Now()
		head := s.Enqueue(t.Context(), client.Mutex("job", redlock.WithWait(wait)))
		s.Enqueue(t.Context(), client.Mutex("job"))
		got := Receive(t, head)
		WantRefusal(t, got, context.DeadlineExceeded, redlock.ErrNoQuorum)
		WantSpan(t, "the call", got.At.Sub(began), wait, wait)
	})
}

// A node reports a key in its last millisecond as having no time left.
func TestWaiterWakesWhenKeyExpiresHoweverSoon(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		mutex := s.Connect(redlock.Config{}).Mutex("job")
		for _, life := range []time.Duration{100 * time.Millisecond, time.Millisecond, time.Millisecond / 2} {
			s.Pass(time.Second)
			s.SetForeign()
			whole := life.Round(time.Millisecond)
			s.DoAll("PEXPIRE", "job", whole.Milliseconds())
			s.Pass(whole - life)
			began := time.Now()
			lease := Lock(t, mutex)
			WantSpan(t, "the wait", time.Since(began), life, life+5*time.Millisecond)
			Unlock(t, lease)
		}
	})
}

func TestWaiterWithoutAMajorityBlocksNobodyAndKeepsItsPlace(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		stranded, other := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		stranded.Cut(1, 2)
		other.Cut(2)
		oldest := s.Enqueue(t.Context(), stranded.Mutex("job"))
		s.Pass(2 * DefaultNodeTimeout)
		first := Lock(t, other.Mutex("job", redlock.WithWait(Promptly)))

		youngest := s.Enqueue(t.Context(), other.Mutex("job"))
		stranded.Cut()
		s.Pass(5 * DefaultNodeTimeout)
		Unlock(t, first)
		second := Granted(t, oldest)
		WantWaiting(t, youngest)
		Unlock(t, second)
		WantRising(t, second, Granted(t, youngest))
	})
}
