package redlock_test

// Waiting for a mutex: the order of service, how soon, and leaving the line.

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

// promptly is how soon a waiter wins a lock that frees with no message.
const promptly = 500 * time.Millisecond

func TestWaitersAreServedInOrderOfArrival(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ttl, work time.Duration
	}{
		"handed the key":    {standardTTL, 20 * time.Millisecond},
		"woken":             {time.Hour, 20 * time.Millisecond},
		"unlocking at once": {standardTTL, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *simulation) {
				config := redlock.Config{TTL: c.ttl}
				clients := []*simulatedClient{s.connect(config), s.connect(config), s.connect(config)}
				holder := s.lock(clients[0].Mutex("job"))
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
					s.pass(5 * time.Millisecond)
				}
				began := time.Now()
				s.unlock(holder)
				var order []int
				for range cap(served) {
					order = append(order, arrival(t, served))
				}
				group.Wait()
				if !slices.IsSorted(order) {
					t.Fatalf("served in the order %v", order)
				}
				s.wantSpan("serving all, with no wait for a poll", time.Since(began), 0, 10*(c.work+10*time.Millisecond))
			})
		})
	}
}

func TestWaitersAreServedInOrderOnRealNodes(t *testing.T) {
	s := realStage(t)
	lease := s.occupy(s.connect(redlock.Config{}), "job")
	var calls []<-chan lockAttempt
	for place := range 6 {
		calls = append(calls, lockLater(t.Context(), s.connect(redlock.Config{}).Mutex("job")))
		s.awaitWaiters("job", place+1)
	}
	for _, call := range calls {
		s.unlock(lease)
		next := s.granted(call)
		s.wantRising(lease, next)
		lease = next
	}
	s.unlock(lease)
	s.awaitClean()
}

func TestNewcomerCannotPassWaiterOnFreeKey(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		waiter, newcomer := s.connect(redlock.Config{}), s.connect(redlock.Config{})
		s.setForeign()
		first := s.enqueue(t.Context(), waiter.Mutex("job"))
		s.deleteKey()
		s.wantHeld(newcomer.Mutex("job"))
		second := s.enqueue(t.Context(), newcomer.Mutex("job"))
		lease := s.granted(first)
		s.wantWaiting(second)
		s.unlock(lease)
		s.granted(second)
	})
}

func TestWaiterKeepsItsPlaceForManyTTLs(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		config := redlock.Config{TTL: time.Second}
		holder := s.lock(s.connect(config).Mutex("job"))
		first := s.enqueue(t.Context(), s.connect(config).Mutex("job"))
		s.keep(holder, 7*time.Second)
		second := s.enqueue(t.Context(), s.connect(config).Mutex("job"))
		s.keep(holder, time.Second)
		s.unlock(holder)
		lease := s.granted(first)
		s.keep(lease, 2*time.Second)
		s.wantWaiting(second)
	})
}

func TestWaiterWinsPromptlyWithoutMessages(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		holder, waiter := s.connect(redlock.Config{}), s.connect(redlock.Config{})
		waiter.deaf.Store(true)
		wins := func(mutex *redlock.Mutex, free func()) {
			t.Helper()
			call := s.enqueue(t.Context(), mutex)
			s.wantWaiting(call)
			free()
			freed := time.Now()
			lease := s.granted(call)
			s.wantSpan("the wait", time.Since(freed), 0, promptly)
			s.unlock(lease)
		}
		for _, ttl := range []time.Duration{100 * time.Millisecond, standardTTL, time.Hour} {
			lease := s.lock(holder.Mutex("job"))
			wins(waiter.Mutex("job", redlock.WithTTL(ttl)), func() { s.unlock(lease) })
		}
		s.setForeign()
		wins(waiter.Mutex("job"), s.deleteKey)
		for _, node := range s.nodes {
			node.HSet("job", "thread", "1")
		}
		wins(waiter.Mutex("job"), s.deleteKey)
	})
}

func TestEveryPairOfWaitAndTTL(t *testing.T) {
	t.Parallel()
	const occupied = time.Second
	for _, wait := range []time.Duration{-time.Second, 0, 50 * time.Millisecond, 3 * time.Second} {
		for _, ttl := range []time.Duration{200 * time.Millisecond, 10 * time.Second} {
			t.Run(fmt.Sprintf("wait %v TTL %v", wait, ttl), func(t *testing.T) {
				simulate(t, func(t *testing.T, s *simulation) {
					mutex := s.connect(redlock.Config{}).Mutex("job", redlock.WithWait(wait), redlock.WithTTL(ttl))
					free := s.lock(mutex)
					s.wantKey(ttl, ttl)
					s.unlock(free)

					holder, began := s.lock(s.connect(redlock.Config{}).Mutex("job", redlock.WithFixedTTL(occupied))), time.Now()
					got := attemptOf(mutex.Lock(t.Context()))
					switch took := got.at.Sub(began); {
					case wait <= 0:
						s.wantRefusal(got, redlock.ErrHeld)
						s.wantSpan("the call", took, 0, 5*time.Millisecond)
					case wait < occupied:
						s.wantRefusal(got, redlock.ErrHeld, context.DeadlineExceeded)
						s.wantSpan("the call", took, wait, wait)
					default:
						must(t, got.err)
						wantErr(t, holder.Err(), redlock.ErrLost)
						s.wantSpan("the call", took, occupied, occupied+5*time.Millisecond)
						s.wantKey(ttl, ttl)
					}
				})
			})
		}
	}
}

func TestWaitBoundsNeitherLeaseNorWork(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		mutex := s.connect(redlock.Config{}).Mutex("job", redlock.WithWait(time.Second))
		must(t, mutex.Do(t.Context(), func(ctx context.Context, lease *redlock.Lease) error {
			s.keep(lease, time.Minute)
			return ctx.Err()
		}))
	})
}

func TestLongWaitDoesNotEatLease(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		const ttl = 450 * time.Millisecond
		holder, waiter := s.connect(redlock.Config{}), s.connect(redlock.Config{})
		// The waiter's last request is ever older when the key is handed to it.
		for waited := time.Duration(0); waited < 2*ttl; waited += ttl / 5 {
			first := s.lock(holder.Mutex("job"))
			call := s.enqueue(t.Context(), waiter.Mutex("job", redlock.WithFixedTTL(ttl)))
			s.pass(waited)
			s.unlock(first)
			lease := s.granted(call)
			s.wantSpan("validity", time.Until(lease.Until()), 2*trusted(ttl)/3, trusted(ttl))
			s.wantKey(time.Until(lease.Until()), ttl)
			s.unlock(lease)
		}
	})
}

func TestLockWaitsThroughOutage(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		client.cut(0, 1, 2)
		call := s.enqueue(t.Context(), client.Mutex("job"))
		s.pass(time.Minute)
		s.wantWaiting(call)
		client.cut()
		s.keep(s.granted(call), standardTTL)
	})
}

func TestWaitersThatGiveUpLeaveTheLine(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		a, b, c := s.connect(redlock.Config{}), s.connect(redlock.Config{}), s.connect(redlock.Config{})
		holder := s.lock(a.Mutex("job"))
		ctx, cancel := context.WithCancel(t.Context())
		head, follower := s.enqueue(ctx, a.Mutex("job")), s.enqueue(ctx, a.Mutex("job"))
		timed := s.enqueue(t.Context(), b.Mutex("job", redlock.WithWait(100*time.Millisecond)))
		first, second := s.enqueue(t.Context(), a.Mutex("job")), s.enqueue(t.Context(), b.Mutex("job"))
		closed := s.enqueue(t.Context(), c.Mutex("job"))

		cancel()
		must(t, c.Close())
		s.wantRefusal(arrival(t, head), context.Canceled, redlock.ErrHeld)
		s.wantRefusal(arrival(t, follower), context.Canceled, redlock.ErrHeld)
		s.wantRefusal(arrival(t, timed), context.DeadlineExceeded, redlock.ErrHeld)
		s.wantRefusal(arrival(t, closed), redlock.ErrClosed)
		s.pass(5 * time.Millisecond)

		began := time.Now()
		s.unlock(holder)
		s.unlock(s.granted(first))
		s.unlock(s.granted(second))
		s.wantSpan("serving the rest", time.Since(began), 0, 10*time.Millisecond)
		s.pass(5 * time.Millisecond)
		for _, node := range s.nodes {
			if keys := node.Keys(); len(keys) != 1 {
				t.Fatalf("a node has the keys %q", keys)
			}
		}
	})
}

func TestWaiterThatFrozeLongBeforeItsTurnIsSkipped(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		frozen, live := s.connect(redlock.Config{}), s.connect(redlock.Config{})
		holder := s.lock(live.Mutex("job"))
		thawed := s.enqueue(t.Context(), frozen.Mutex("job"))
		next, last := s.enqueue(t.Context(), live.Mutex("job")), s.enqueue(t.Context(), live.Mutex("job"))
		frozen.cut(0, 1, 2)
		s.pass(3100 * time.Millisecond)

		began := time.Now()
		s.unlock(holder)
		lease := s.granted(next)
		s.wantSpan("the wait", time.Since(began), 0, 10*time.Millisecond)

		frozen.cut() // It comes back under its old ticket.
		s.pass(3 * time.Second)
		s.unlock(lease)
		s.granted(thawed)
		s.wantWaiting(last)
	})
}

func TestWaiterThatFrozeAtItsTurnCountsAsDeadHolder(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		const ttl = 5 * time.Second
		frozen, live := s.connect(redlock.Config{TTL: ttl}), s.connect(redlock.Config{})
		holder := s.lock(live.Mutex("job"))
		stuck := s.enqueue(t.Context(), frozen.Mutex("job"))
		next := s.enqueue(t.Context(), live.Mutex("job"))
		frozen.cut(0, 1, 2)
		frozen.deaf.Store(true)

		began := time.Now()
		s.unlock(holder)
		s.granted(next)
		s.wantSpan("the wait", time.Since(began), 0, ttl+5*time.Millisecond)
		s.wantWaiting(stuck)
	})
}

func TestKilledWaiterDoesNotStrandLock(t *testing.T) {
	s := realStage(t)
	// Were the key handed to the dead waiter, it would outlast the test.
	config := redlock.Config{TTL: outlasting, RestartGuard: outlasting}
	live := s.connect(config)
	killed, links := s.connectApart(config)
	holder := s.occupy(live, "job")
	lockLater(t.Context(), killed.Mutex("job"))
	s.awaitWaiters("job", 1)
	next := lockLater(t.Context(), live.Mutex("job"))
	s.awaitWaiters("job", 2)

	links.Partition()
	for _, link := range links {
		link.ResetConnections()
	}
	s.awaitSubscribers(2) // The live client and the inspector.
	s.unlock(holder)
	s.unlock(s.granted(next))
	s.awaitClean()
}

func TestWaitEndsOnTimeBehindThousandsOfUnansweredCalls(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		const wait = 50 * time.Millisecond
		client := s.connect(redlock.Config{})
		client.cut(0, 1, 2)
		for i := range 2100 { // More than a client sends at once.
			lockLater(t.Context(), client.Mutex(fmt.Sprint(i)))
		}
		s.pass(time.Millisecond)
		began := time.Now()
		head := s.enqueue(t.Context(), client.Mutex("job", redlock.WithWait(wait)))
		s.enqueue(t.Context(), client.Mutex("job"))
		got := arrival(t, head)
		s.wantRefusal(got, context.DeadlineExceeded, redlock.ErrNoQuorum)
		s.wantSpan("the call", got.at.Sub(began), wait, wait)
	})
}

// A node reports a key in its last millisecond as having no time left.
func TestWaiterWakesWhenKeyExpiresHoweverSoon(t *testing.T) {
	simulate(t, func(_ *testing.T, s *simulation) {
		mutex := s.connect(redlock.Config{}).Mutex("job")
		for _, life := range []time.Duration{100 * time.Millisecond, time.Millisecond, time.Millisecond / 2} {
			s.pass(time.Second)
			s.setForeign()
			for _, node := range s.nodes {
				node.SetTTL("job", life)
			}
			began := time.Now()
			lease := s.lock(mutex)
			s.wantSpan("the wait", time.Since(began), life, life+5*time.Millisecond)
			s.unlock(lease)
		}
	})
}

func TestWaiterWithoutAMajorityBlocksNobodyAndKeepsItsPlace(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		stranded, other := s.connect(redlock.Config{}), s.connect(redlock.Config{})
		stranded.cut(1, 2)
		other.cut(2)
		oldest := s.enqueue(t.Context(), stranded.Mutex("job"))
		s.pass(2 * defaultNodeTimeout)
		first := s.lock(other.Mutex("job", redlock.WithWait(promptly)))

		youngest := s.enqueue(t.Context(), other.Mutex("job"))
		stranded.cut()
		s.pass(5 * defaultNodeTimeout)
		s.unlock(first)
		second := s.granted(oldest)
		s.wantWaiting(youngest)
		s.unlock(second)
		s.wantRising(second, s.granted(youngest))
	})
}
