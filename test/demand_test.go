package test

// Callers and Stats, and what showing demand costs.

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func wantDemand(t *testing.T, client *redlock.Client, name string, waiters, callers int) redlock.Status {
	t.Helper()
	status, err := client.Inspect(Bounded(t), name)
	Must(t, err)
	if status.Waiters != waiters || status.Callers != callers {
		t.Fatalf("%q has %d waiters and %d callers, want %d and %d", name, status.Waiters, status.Callers, waiters, callers)
	}
	return status
}

// block makes so many calls, which wait until stop.
func block(ctx context.Context, count int, lock LockFunc) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	for range count {
		Later(ctx, lock)
	}
	return stop
}

func TestCallersCountsEveryWaitingCallWithinASecond(t *testing.T) {
	t.Parallel()
	for kind, lock := range map[string]func(*redlock.Client) LockFunc{
		"mutex":      func(c *redlock.Client) LockFunc { return c.Mutex("job").Lock },
		"readers":    func(c *redlock.Client) LockFunc { return c.RWMutex("job").RLock },
		"semaphore":  func(c *redlock.Client) LockFunc { return c.Semaphore("job", 3).Lock },
		"MultiMutex": func(c *redlock.Client) LockFunc { return c.MultiMutex([]string{"free", "job"}).Lock },
		"election":   func(c *redlock.Client) LockFunc { return campaign(c.Election("job"), "me") },
	} {
		t.Run(kind, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				holder, first, second := s.Connect(redlock.Config{}).Client, s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
				lease, began := Lock(t, holder.Mutex("job")), time.Now()
				stop := block(t.Context(), 40, lock(first.Client))
				s.Pass(time.Second)
				WantSpan(t, "WaitingSince", wantDemand(t, holder, "job", 1, 40).WaitingSince.Sub(began), 0, time.Millisecond)
				first.Cut(0)
				block(t.Context(), 2, lock(first.Client))
				s.Pass(time.Second)
				wantDemand(t, holder, "job", 1, 42)
				first.Cut()
				block(t.Context(), 7, second.Mutex("job").Lock)
				s.Pass(2 * time.Second)
				stop()
				s.Pass(time.Second)
				wantDemand(t, holder, "job", 2, 9)
				Must(t, errors.Join(first.Close(), second.Close()))
				wantDemand(t, holder, "job", 0, 0)
				Unlock(t, lease)
				s.AwaitClean()
			})
		})
	}
}

func TestCallersAndStatsCountCallsThatWaitToReenter(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{}).Client
		outer := Lock(t, client.Mutex("job"))
		LockWith(t, outer.Context(), client.Mutex("job"))
		block(outer.Context(), 3, client.Mutex("job").Lock)
		s.Pass(time.Second)
		wantDemand(t, client, "job", 0, 3)
		wantStats(t, client, redlock.Stats{Held: 2, Waiting: 3, OldestHold: time.Second, LongestWait: time.Second})
	})
}

func TestCallersAndStatsCountMultiMutexCallsThatRest(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder, client := s.Connect(redlock.Config{}).Client, s.Connect(redlock.Config{})
		Lock(t, holder.Mutex("hot"))
		for i := range 10 {
			block(t.Context(), 2, client.MultiMutex([]string{fmt.Sprint(i), "hot"}).Lock)
		}
		s.Pass(20 * time.Second)
		wantDemand(t, holder, "hot", 10, 20)
		wantDemand(t, holder, "7", 1, 2)
		wantStats(t, client.Client, redlock.Stats{Waiting: 20, LongestWait: 20 * time.Second})
		client.Cut(0, 1, 2)
		s.Pass(3100 * time.Millisecond)
		wantDemand(t, holder, "hot", 0, 0)
	})
}

func TestWatchReportsAChangeOfCallersAlone(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{}).Client
		Lock(t, client.Mutex("job"))
		block(t.Context(), 1, client.Mutex("job").Lock)
		s.Pass(time.Second)
		began := time.Now()
		for status, err := range client.Watch(Bounded(t), "job") {
			if Must(t, err); status.Callers == 6 {
				WantSpan(t, "the news", time.Since(began), 0, 4*time.Second)
				return
			}
			block(t.Context(), 5, client.Mutex("job").Lock)
		}
		t.Fatal("it did not")
	})
}

func TestStatsFollowALeaseThatIsPassedOn(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		first, second := s.Connect(redlock.Config{}).Client, s.Connect(redlock.Config{}).Client
		newTangle(t).passOn(first.Semaphore("s", 2).Lock, second.Semaphore("s", 2).Resume)
		s.Pass(time.Second)
		wantStats(t, first, redlock.Stats{})
		wantStats(t, second, redlock.Stats{Held: 1, OldestHold: time.Second})
	})
}

func wantStats(t *testing.T, client *redlock.Client, want redlock.Stats) {
	t.Helper()
	got := client.Stats()
	if got.OldestHold, got.LongestWait = got.OldestHold.Round(time.Second), got.LongestWait.Round(time.Second); got != want {
		t.Fatalf("Stats gave %+v, want %+v", got, want)
	}
}

func TestStatsFollowLeasesAndCallsAlsoThroughAnOutage(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{NodeTimeout: 2 * time.Second})
		wantStats(t, client.Client, redlock.Stats{})
		lease := Lock(t, client.Mutex("job", redlock.WithTTL(10*time.Second)))
		s.Pass(2 * time.Second)
		stop := block(t.Context(), 40, client.Mutex("job").Lock)
		s.Pass(time.Second)
		wantStats(t, client.Client, redlock.Stats{Held: 1, Waiting: 40, OldestHold: 3 * time.Second, LongestWait: time.Second})
		stop()
		s.Pass(0)
		client.Cut(0, 1, 2)
		stop = block(t.Context(), 1, client.Mutex("other").Lock)
		s.Pass(time.Second)
		wantStats(t, client.Client, redlock.Stats{Held: 1, Waiting: 1, OldestHold: 4 * time.Second, LongestWait: time.Second})
		s.Pass(10 * time.Second)
		WantErr(t, lease.Err(), redlock.ErrLost)
		wantStats(t, client.Client, redlock.Stats{Waiting: 1, LongestWait: 11 * time.Second})
		stop()
		s.Pass(0)
		wantStats(t, client.Client, redlock.Stats{})
	})
}

// commandsDuring counts what node 0 runs meanwhile, in scripts too.
func commandsDuring(s *Simulation, span time.Duration) int {
	count := func() (sum int) {
		info, err := redis.String(s.Do(0, "INFO", "commandstats"), nil)
		Must(s.T, err)
		for _, match := range regexp.MustCompile(`:calls=(\d+)`).FindAllStringSubmatch(info, -1) {
			calls, _ := strconv.Atoi(match[1]) // They are digits.
			sum += calls
		}
		return sum
	}
	before := count()
	s.Pass(span)
	return count() - before
}

func TestOnlyACallThatCarriesALeaseAndHasWaitedASecondIsPosted(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder, client := s.Connect(redlock.Config{}), s.Connect(redlock.Config{BreakDeadlocks: true})
		Lock(t, holder.Mutex("job"))
		own := Lock(t, client.Mutex("own"))
		boards := func() (count int) {
			fields, err := redis.Strings(s.Do(0, "HKEYS", "_redlock:fences"), nil)
			Must(t, err)
			for _, field := range fields {
				if len(field) > 3 && field[:3] == "~:d" {
					count++
				}
			}
			return count
		}
		watch := func(ctx context.Context, span time.Duration) (most int) {
			defer block(ctx, 1, client.Mutex("job").Lock)()
			for range span / (50 * time.Millisecond) {
				s.Pass(50 * time.Millisecond)
				most = max(most, boards())
			}
			return most
		}
		if watch(t.Context(), 5*time.Second) != 0 {
			t.Fatal("a call with no lease was posted")
		}
		for range 3 {
			if watch(own.Context(), 950*time.Millisecond) != 0 {
				t.Fatal("a call was posted within a second")
			}
		}
		if watch(own.Context(), 1250*time.Millisecond) != 1 {
			t.Fatal("a call with a lease was not posted")
		}
		if s.Pass(time.Second); boards() != 0 {
			t.Fatal("its board has outlasted the call")
		}
	})
}

func TestCarryingALeaseCostsNoCommandInTheFirstSecondOfAWait(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		cost := func(carries bool) (first, second int) {
			config := redlock.Config{Prefix: fmt.Sprint(carries), BreakDeadlocks: true, NoRestartGuard: true}
			holder, client := s.Connect(config), s.Connect(config)
			Lock(t, holder.Mutex("job"))
			ctx := Lock(t, client.Mutex("own")).Context()
			if s.Pass(time.Second); !carries {
				ctx = redlock.NewContext(ctx, nil)
			}
			time.AfterFunc(time.Millisecond, func() { LockLater(ctx, client.Mutex("job")) })
			first, second = commandsDuring(s, time.Second), commandsDuring(s, time.Second)
			Must(t, errors.Join(client.Close(), holder.Close()))
			return first, second
		}
		first, second := cost(false)
		firstWith, secondWith := cost(true)
		if t.Logf("commands: %d and then %d; with a lease %d and then %d", first, second, firstWith, secondWith); firstWith != first || secondWith <= second {
			t.Fatal("want the same cost in the first second, and a higher one in the next")
		}
	})
}

func TestCloseWithABoardWaitsNoLongerForSilentNodes(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		Lock(t, s.Connect(redlock.Config{}).Mutex("job"))
		closing := func(callers int) time.Duration {
			client := s.Connect(redlock.Config{})
			block(t.Context(), callers, client.Mutex("job").Lock)
			s.Pass(2 * time.Second)
			client.Cut(0, 1, 2)
			began := time.Now()
			Must(t, client.Close())
			return time.Since(began)
		}
		without := closing(1)
		WantSpan(t, "Close", closing(2), 0, without+Promptly)
	})
}

func TestShowingDemandCostsNoMoreForTenTimesTheCrowd(t *testing.T) {
	t.Parallel()
	for name, crowd := range map[string]func(t *testing.T, c *redlock.Client, size int){
		"callers": func(t *testing.T, c *redlock.Client, size int) { block(t.Context(), size, c.Mutex("a").Lock) },
		"callers that each hold a name": func(t *testing.T, c *redlock.Client, size int) {
			for i := range size {
				block(Lock(t, c.Mutex(fmt.Sprint(i))).Context(), 1, c.Mutex("a").Lock)
			}
		},
		"readers that hold a name of the cycle": func(t *testing.T, c *redlock.Client, size int) {
			for range size {
				Obtain(t, c.RWMutex("a").TryRLock)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulateLoad(t, func(t *testing.T, s *Simulation) {
				cost := func(size int) int {
					config := redlock.Config{Prefix: fmt.Sprint(size, ":"), RestartGuard: LongSpan, TTL: LongSpan} // No renewal is counted.
					k := newTangle(t)
					c := k.simulated(s, 3, config)
					Must(t, c[0].Bootstrap(Bounded(t)))
					a, b := Obtain(t, c[0].RWMutex("a").RLock), Lock(t, c[1].Mutex("b"))
					crowd(t, c[2], size)
					k.nest("0", a, c[0].Mutex("b").Lock)
					k.nest("1", b, c[1].Mutex("a").Lock)
					s.Pass(reportWithin)
					k.wantReports(2, wait("0", "a", "b"), wait("1", "b", "a"))
					commands := commandsDuring(s, 3*time.Second)
					Must(t, errors.Join(c[0].Close(), c[1].Close(), c[2].Close()))
					return commands
				}
				small, large := cost(30), cost(300)
				if t.Logf("commands in 3 s: %d and %d", small, large); 10*large > 11*small {
					t.Fatal("the cost has grown with the crowd")
				}
			})
		})
	}
}

func TestManyCallsUnderOneLeaseAreReadInPagesAndSweptAfterTheirClient(t *testing.T) {
	simulateLoad(t, func(t *testing.T, s *Simulation) {
		k := newTangle(t)
		dying, other := s.Connect(k.config("0", redlock.Config{})), s.Connect(k.config("1", redlock.Config{}))
		a, b := Lock(t, dying.Mutex("a")), Lock(t, other.Mutex("b"))
		Lock(t, other.Mutex("c"))
		block(a.Context(), 300, dying.Mutex("c").Lock)
		k.nest("0", a, dying.Mutex("b").Lock)
		k.nest("1", nil, func(context.Context) (*redlock.Lease, error) {
			ctx, cancel := context.WithTimeout(b.Context(), 4*time.Second)
			defer cancel()
			return other.Mutex("a").Lock(ctx)
		})
		s.Pass(reportWithin)
		k.wantReports(2, wait("0", "a", "b"), wait("1", "b", "a"))
		wantCycles(t, other.Client, []redlock.Wait{wait("0", "a", "b"), wait("1", "b", "a")})
		wantDemand(t, other.Client, "c", 1, 300)
		s.Pass(2 * time.Second)
		dying.Cut(0, 1, 2)
		s.Pass(30 * time.Second)
		for _, node := range s.All() {
			if left := s.Number(node, "ZLEXCOUNT", "_redlock:crowds", "(~", "+"); left != 0 {
				t.Errorf("node %d still has %d members of boards", node, left)
			}
		}
		wantDemand(t, other.Client, "c", 0, 0)
	})
}

func TestCycleIsBrokenUnderTheDocumentedACLAndOnAFullServer(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"with room": false, "full": true}, func(t *testing.T, full bool) {
		r, k := Start(t, 1, cluster.Options{Real: true}), newTangle(t)
		config := limitedUser(r, "locks")
		config.BreakDeadlocks, config.NoRestartGuard = true, true
		first, second := r.Client(k.config("0", config)), r.Client(k.config("1", config))
		a, b := Lock(t, first.Mutex("a")), Lock(t, second.Mutex("b"))
		if full {
			r.Do(0, "CONFIG", "SET", "maxmemory", 1)
		}
		stop := block(t.Context(), 5, first.Mutex("b").Lock)
		AwaitStatus(t, second, "b", func(s redlock.Status) bool { return s.Callers == 5 })
		stop()
		awaitWaiting(t, first, 0)
		k.nest("0", a, first.Mutex("b").Lock)
		awaitWaiting(t, first, 1)
		k.nest("1", b, second.Mutex("a").Lock)
		Eventually(t, "a call fails", func() bool { return k.returned() > 0 })
		r.Do(0, "CONFIG", "SET", "maxmemory", 0)
		k.callers.Wait()
		k.wantEnd(2, "1")
		if denials, _ := r.Do(0, "ACL", "LOG").([]any); len(denials) > 0 {
			t.Fatalf("the server denied something: %s", denials)
		}
		r.AwaitKey("app:_redlock:crowds", false, 0)
	})
}
