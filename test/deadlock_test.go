package test

// Cycles of waits: which are reported, how soon, and which call fails.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

// reportWithin is how soon a cycle is reported, from the start of the call that closes it.
const reportWithin = 3 * time.Second

const ringPartitions = 2

// A tangle is callers that hold one lock and ask for another, and what their clients have reported.
type tangle struct {
	t       *testing.T
	ctx     context.Context
	callers sync.WaitGroup

	mu      sync.Mutex
	reports []report
	results map[string]error // By label, of the calls that have returned.
}

type report struct {
	cycle []redlock.Wait
	at    time.Time
}

func newTangle(t *testing.T) *tangle {
	ctx, cancel := context.WithCancel(t.Context())
	k := &tangle{t: t, ctx: ctx, results: map[string]error{}}
	t.Cleanup(func() {
		cancel()
		k.callers.Wait()
	})
	return k
}

// config has a client report to k, and label its locks.
func (k *tangle) config(label string, config redlock.Config) redlock.Config {
	config.Options = []redlock.Option{redlock.WithLabel(label)}
	config.Observer.Deadlock = func(cycle []redlock.Wait) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.reports = append(k.reports, report{cycle, time.Now()})
	}
	return config
}

// nest asks for a lock under a lease, which may be nil, and unlocks both when that call returns.
func (k *tangle) nest(label string, held *redlock.Lease, wanted LockFunc) {
	k.callers.Go(func() {
		lease, err := wanted(redlock.NewContext(k.ctx, held))
		k.mu.Lock()
		k.results[label] = err
		k.mu.Unlock()
		_, _ = lease.Unlock(k.ctx), held.Unlock(k.ctx) // The clients may have been closed.
	})
	time.Sleep(10 * time.Millisecond) // So that the next call is younger.
}

func (k *tangle) reported() []report {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.reports)
}

func (k *tangle) returned() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.results)
}

// wantReports checks that there are so many, and that each has that cycle.
func (k *tangle) wantReports(count int, want ...redlock.Wait) {
	k.t.Helper()
	got := k.reported()
	if len(got) != count || slices.ContainsFunc(got, func(r report) bool { return !slices.Equal(r.cycle, want) }) {
		k.t.Fatalf("the reports are %v, want %d of %v", got, count, want)
	}
}

// wantEnd checks that so many calls have returned, those with ErrDeadlock and the rest with a lease.
func (k *tangle) wantEnd(count int, victims ...string) {
	k.t.Helper()
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.results) != count {
		k.t.Fatalf("the results are %v, want %d", k.results, count)
	}
	for label, err := range k.results {
		if slices.Contains(victims, label) {
			WantRefusal(k.t, Result{Err: err}, redlock.ErrDeadlock)
		} else if err != nil {
			k.t.Fatalf("%s failed with %v, and only %v should", label, err, victims)
		}
	}
}

func wantCycles(t *testing.T, client *redlock.Client, want ...[]redlock.Wait) {
	t.Helper()
	got, err := client.Deadlocks(Bounded(t))
	Must(t, err)
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Fatalf("Deadlocks gave %q, want %q", got, want)
	}
}

func wait(label, holds, wants string) redlock.Wait {
	return redlock.Wait{Label: label, Holds: holds, Wants: wants}
}

// awaitWaiting makes sure that later calls are younger, which on real time a pause cannot.
func awaitWaiting(t *testing.T, client *redlock.Client, calls int) {
	t.Helper()
	Eventually(t, "the calls wait", func() bool { return client.Stats().Waiting == calls })
}

// ring has each client hold a name and ask for the next one's, by a mutex, a writer and a MultiMutex in turn.
func (k *tangle) ring(clients []*redlock.Client) (cycle []redlock.Wait) {
	name := func(i int) string { return fmt.Sprintf("{%d}", i%len(clients)) }
	lock := func(client *redlock.Client, sort int, name string) LockFunc {
		return []LockFunc{client.Mutex(name).Lock, client.RWMutex(name).Lock, client.MultiMutex([]string{"another " + name + fmt.Sprint(sort), name}).Lock}[sort%3]
	}
	var leases []*redlock.Lease
	for i, client := range clients {
		leases = append(leases, Obtain(k.t, lock(client, i, name(i))))
	}
	for i, client := range clients {
		if i > 0 {
			awaitWaiting(k.t, clients[i-1], 1)
		}
		k.nest(fmt.Sprint(i), leases[i], lock(client, i+2, name(i+1)))
		cycle = append(cycle, wait(fmt.Sprint(i), name(i), name(i+1)))
	}
	return cycle
}

// simulated returns clients whose labels are their numbers.
func (k *tangle) simulated(s *Simulation, count int, config redlock.Config) (clients []*redlock.Client) {
	for i := range count {
		clients = append(clients, s.Connect(k.config(fmt.Sprint(i), config)).Client)
	}
	return clients
}

func forEachRing(t *testing.T, test func(t *testing.T, s *Simulation, size int, config redlock.Config)) {
	for _, size := range []int{2, 3, 10} {
		for _, setting := range []string{"plain", "partitions", "a node down"} {
			t.Run(fmt.Sprint(size, " ", setting), func(t *testing.T) {
				SimulateWith(t, sim.Options{Latency: 2 * time.Millisecond}, func(t *testing.T, s *Simulation) {
					var config redlock.Config
					switch setting {
					case "partitions":
						config.Prefix, config.Partitions = "parted:", ringPartitions
						Must(t, s.Connect(config).Bootstrap(Bounded(t)))
					case "a node down":
						s.Node(1).Stop()
					}
					test(t, s, size, config)
				})
			})
		}
	}
}

func TestEveryClientOfACycleReportsItOnceWithinThreeSeconds(t *testing.T) {
	t.Parallel()
	forEachRing(t, func(t *testing.T, s *Simulation, size int, config redlock.Config) {
		k := newTangle(t)
		cycle := k.ring(k.simulated(s, size, config))
		closed := time.Now()
		s.Pass(reportWithin - 10*time.Millisecond)
		k.wantReports(size, cycle...)
		t.Logf("the first report took %v, and the last %v", k.reported()[0].at.Sub(closed), k.reported()[size-1].at.Sub(closed))
		wantCycles(t, s.Connect(config).Client, cycle)
		s.Pass(time.Second)
		k.wantReports(size, cycle...)
		k.wantEnd(0)
	})
}

func TestBreakDeadlocksFailsOnlyTheYoungestCall(t *testing.T) {
	t.Parallel()
	forEachRing(t, func(t *testing.T, s *Simulation, size int, config redlock.Config) {
		k := newTangle(t)
		config.BreakDeadlocks = true
		clients := k.simulated(s, size, config)
		k.ring(clients)
		s.Pass(reportWithin)
		k.wantEnd(size, fmt.Sprint(size-1))
		wantCycles(t, clients[0])
	})
}

func TestYoungestCallOfTheClientsThatBreakDeadlocksFails(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		k := newTangle(t)
		var clients []*redlock.Client
		for i, breaks := range []bool{true, true, false} {
			clients = append(clients, s.Connect(k.config(fmt.Sprint(i), redlock.Config{BreakDeadlocks: breaks})).Client)
		}
		k.ring(clients)
		s.Pass(reportWithin)
		k.wantEnd(3, "1")
	})
}

// The first call has given up before the second begins, but its client cannot tell the nodes.
func TestWaitThatHasEndedUnheardMakesNoCycle(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		k := newTangle(t)
		first, second := s.Connect(k.config("0", redlock.Config{})), s.Connect(k.config("1", redlock.Config{BreakDeadlocks: true}))
		AwaitRemembered(t, first.Client)
		a, b := Lock(t, first.Mutex("a")), Lock(t, second.Mutex("b"))
		ctx, giveUp := context.WithCancel(a.Context())
		call := LockLater(ctx, first.Mutex("b"))
		s.Pass(2 * time.Second)
		first.Cut(0, 1, 2)
		giveUp()
		WantErr(t, Receive(t, call).Err, context.Canceled)
		k.nest("1", b, second.Mutex("a").Lock)
		s.Pass(1500 * time.Millisecond)
		wantCycles(t, second.Client)
		s.Pass(2 * reportWithin)
		Must(t, a.Err())
		k.wantReports(0)
		k.wantEnd(0)
	})
}

// The third call can share its name with the holder, once the dead client's entry has left the queue.
func TestDeadClientAtTheFrontOfAQueueMakesNoCycle(t *testing.T) {
	t.Parallel()
	for name, locks := range map[string]func(*redlock.Client) (shared, whole LockFunc){
		"a writer": func(c *redlock.Client) (LockFunc, LockFunc) { return c.RWMutex("a").RLock, c.RWMutex("a").Lock },
		"a heavy permit": func(c *redlock.Client) (LockFunc, LockFunc) {
			return c.Semaphore("a", 2).Lock, c.Semaphore("a", 2, redlock.WithWeight(2)).Lock
		},
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				k := newTangle(t)
				c, dying := k.simulated(s, 2, redlock.Config{BreakDeadlocks: true}), s.Connect(redlock.Config{})
				first, _ := locks(c[0])
				second, _ := locks(c[1])
				_, whole := locks(dying.Client)
				a, b := Obtain(t, first), Lock(t, c[1].Mutex("b"))
				defer block(t.Context(), 1, whole)()
				k.nest("0", a, c[0].Mutex("b").Lock)
				s.Pass(2 * time.Second)
				dying.Cut(0, 1, 2)
				k.nest("1", b, second)
				s.Pass(2 * reportWithin)
				k.wantReports(0)
				k.wantEnd(2)
			})
		})
	}
}

func TestCycleIsFoundAfterNodesHaveMissedOrLostItsPosts(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*Simulation, *SimulatedClient){
		"each of two nodes was out of reach": func(s *Simulation, c *SimulatedClient) {
			c.Cut(0)
			s.Pass(4 * time.Second)
			c.Cut(1)
		},
		"the crowds were evicted": func(s *Simulation, _ *SimulatedClient) { s.DoAll("DEL", "_redlock:crowds") },
		"all nodes were flushed":  func(s *Simulation, _ *SimulatedClient) { s.DoAll("FLUSHALL") },
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				k := newTangle(t)
				first, second := s.Connect(k.config("0", redlock.Config{})), s.Connect(k.config("1", redlock.Config{}))
				a, b := Lock(t, first.Mutex("a")), Lock(t, second.Mutex("b"))
				k.nest("0", a, first.Mutex("b").Lock)
				s.Pass(2 * time.Second)
				fault(s, first)
				k.nest("1", b, second.Mutex("a").Lock)
				s.Pass(reportWithin)
				k.wantReports(2, wait("0", "a", "b"), wait("1", "b", "a"))
			})
		})
	}
}

func TestDeadlockIsLoggedAndExplainedAsText(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const label, name = "evil\x1b[2J\n&wants=x", "\xff\x00 a=b&%zz"
		k, log := newTangle(t), new(Log)
		client := s.Connect(k.config(label, redlock.Config{BreakDeadlocks: true, Logger: slog.New(slog.NewTextHandler(log, nil))}))
		err := client.Semaphore(name, 1).Do(t.Context(), func(ctx context.Context, _ *redlock.Lease) error {
			return client.Semaphore(name, 1).Do(ctx, doNothing)
		})
		WantErr(t, err, redlock.ErrDeadlock)
		WantText(t, err, fmt.Sprintf("%q holds %q and waits for %[2]q", label, name))
		s.Pass(time.Second)
		k.wantReports(1, wait(label, name, name))
		if text := log.String(); strings.Count(text, "deadlock") != 1 || strings.Contains(text, "\x1b") {
			t.Fatalf("the log is %q", text)
		}
	})
}

func TestDeadlocksSaysWhyItCannotTell(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		check := func(ctx context.Context, want error) {
			t.Helper()
			if cycles, err := client.Deadlocks(ctx); cycles != nil || !errors.Is(err, want) {
				t.Fatalf("got %v and %v, want %v", cycles, err, want)
			}
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		check(cancelled, context.Canceled)
		client.Cut(0, 1)
		check(t.Context(), redlock.ErrNoQuorum)
		Must(t, client.Close())
		check(t.Context(), redlock.ErrClosed)
	})
}
