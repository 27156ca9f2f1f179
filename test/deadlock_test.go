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

// A shape ties a tangle between clients 0, 1 and 2.
type shape struct {
	tie func(k *tangle, c []*redlock.Client)
	// The cycle, how many clients are in it, how many calls there are, and which fail.
	cycle          []redlock.Wait
	clients, calls int
	victims        []string
}

var shapes = map[string]shape{
	"inside one client": {
		tie: func(k *tangle, c []*redlock.Client) {
			a, b := Lock(k.t, c[0].Mutex("a")), Lock(k.t, c[0].Mutex("b"))
			k.nest("first", a, c[0].Mutex("b").Lock)
			k.nest("second", b, c[0].Mutex("a").Lock)
		},
		cycle: []redlock.Wait{wait("0", "a", "b"), wait("0", "b", "a")}, clients: 1, calls: 2, victims: []string{"second"},
	},
	"calls that follow in their client's line": {
		tie: func(k *tangle, c []*redlock.Client) {
			a, b := Lock(k.t, c[0].Mutex("a")), Lock(k.t, c[1].Mutex("b"))
			k.nest("head of 0", nil, c[0].Mutex("b").Lock)
			k.nest("head of 1", nil, c[1].Mutex("a").Lock)
			k.nest("0", a, c[0].Mutex("b").Lock)
			k.nest("1", b, c[1].Mutex("a").Lock)
		},
		cycle: []redlock.Wait{wait("0", "a", "b"), wait("1", "b", "a")}, clients: 2, calls: 4, victims: []string{"1"},
	},
	"a writer behind one reader of several": {
		tie: func(k *tangle, c []*redlock.Client) {
			a, b, other := Obtain(k.t, c[0].RWMutex("a").RLock), Lock(k.t, c[1].Mutex("b")), Obtain(k.t, c[2].RWMutex("a").RLock)
			k.nest("0", a, func(ctx context.Context) (*redlock.Lease, error) {
				defer other.Unlock(ctx) //nolint:errcheck // The client may have been closed.
				return c[0].RWMutex("b").RLock(ctx)
			})
			k.nest("1", b, c[1].RWMutex("a").Lock)
		},
		cycle: []redlock.Wait{wait("0", "a", "b"), wait("1", "b", "a")}, clients: 2, calls: 2, victims: []string{"1"},
	},
	"a reader behind a writer that holds nothing": {
		tie: func(k *tangle, c []*redlock.Client) {
			a, b := Obtain(k.t, c[0].RWMutex("a").RLock), Lock(k.t, c[1].Mutex("b"))
			k.nest("writer", nil, c[2].RWMutex("a").Lock)
			k.nest("0", a, c[0].Mutex("b").Lock)
			k.nest("1", b, c[1].RWMutex("a").RLock)
		},
		cycle: []redlock.Wait{wait("0", "a", "b"), wait("1", "b", "a")}, clients: 2, calls: 3, victims: []string{"1"},
	},
	"a free name behind a MultiMutex that holds nothing": {
		tie: func(k *tangle, c []*redlock.Client) {
			b := Lock(k.t, c[0].Mutex("b"))
			k.nest("1", nil, c[1].MultiMutex([]string{"a", "b"}).Lock)
			k.nest("0", b, c[0].Mutex("a").Lock)
		},
		cycle: []redlock.Wait{wait("1", "a", "b"), wait("0", "b", "a")}, clients: 2, calls: 2, victims: []string{"0"},
	},
	"a lease that was entered again": {
		tie: func(k *tangle, c []*redlock.Client) {
			a, b := Lock(k.t, c[0].Mutex("a")), Lock(k.t, c[1].Mutex("b"))
			k.nest("0", a, func(ctx context.Context) (*redlock.Lease, error) {
				return nil, c[0].Mutex("a").Do(ctx, func(ctx context.Context, _ *redlock.Lease) error { return c[0].Mutex("b").Do(ctx, doNothing) })
			})
			k.nest("1", b, c[1].Mutex("a").Lock)
		},
		cycle: []redlock.Wait{wait("0", "a", "b"), wait("1", "b", "a")}, clients: 2, calls: 2, victims: []string{"1"},
	},
	"a wait for the turn to re-enter": {
		tie: func(k *tangle, c []*redlock.Client) {
			outer := Lock(k.t, c[0].Mutex("a")).Context()
			a, b := LockWith(k.t, outer, c[0].Mutex("a")), LockWith(k.t, outer, c[0].Mutex("b"))
			k.nest("first", a, c[0].Mutex("b").Lock)
			k.nest("second", b, func(ctx context.Context) (*redlock.Lease, error) {
				stop, cancel := context.WithCancel(b.Context())
				defer context.AfterFunc(ctx, cancel)()
				return c[0].Mutex("a").Lock(stop)
			})
		},
		cycle: []redlock.Wait{wait("0", "a", "b"), wait("0", "b", "a")}, clients: 1, calls: 2, victims: []string{"second"},
	},
	"every holder of a semaphore": {
		tie: func(k *tangle, c []*redlock.Client) {
			a, first, second := Lock(k.t, c[0].Mutex("a")), Obtain(k.t, c[1].Semaphore("s", 2).Lock), Obtain(k.t, c[2].Semaphore("s", 2).Lock)
			k.nest("0", a, c[0].Semaphore("s", 2).Lock)
			k.nest("1", first, c[1].Mutex("a").Lock)
			k.nest("2", second, c[2].Mutex("a").Lock)
		},
		cycle: []redlock.Wait{wait("0", "a", "s"), wait("1", "s", "a"), wait("2", "s", "a")}, clients: 3, calls: 3, victims: []string{"2"},
	},
	"a caller that waits for its own permit": {
		tie: func(k *tangle, c []*redlock.Client) {
			k.nest("0", Obtain(k.t, c[0].Semaphore("s", 1).Lock), c[0].Semaphore("s", 1).Lock)
		},
		cycle: []redlock.Wait{wait("0", "s", "s")}, clients: 1, calls: 1, victims: []string{"0"},
	},
	"two rings that one failure ends": {
		tie: func(k *tangle, c []*redlock.Client) {
			first, b, second := Obtain(k.t, c[0].RWMutex("a").RLock), Lock(k.t, c[1].Mutex("b")), Obtain(k.t, c[2].RWMutex("a").RLock)
			k.nest("0", first, c[0].Mutex("b").Lock)
			k.nest("1", b, c[1].Mutex("a").Lock)
			k.nest("2", second, c[2].Mutex("b").Lock)
		},
		cycle: []redlock.Wait{wait("0", "a", "b"), wait("1", "b", "a"), wait("2", "a", "b")}, clients: 3, calls: 3, victims: []string{"1"},
	},
}

func doNothing(context.Context, *redlock.Lease) error { return nil }

func TestCyclesOfEveryShapeAreReportedAndBroken(t *testing.T) {
	t.Parallel()
	for name, shape := range shapes {
		t.Run(name+", reported", func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				k := newTangle(t)
				clients := k.simulated(s, 3, redlock.Config{})
				shape.tie(k, clients)
				s.Pass(reportWithin)
				k.wantReports(shape.clients, shape.cycle...)
				wantCycles(t, clients[2], shape.cycle)
				k.wantEnd(0)
			})
		})
		t.Run(name+", broken", func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				k := newTangle(t)
				shape.tie(k, k.simulated(s, 3, redlock.Config{BreakDeadlocks: true}))
				s.Pass(reportWithin)
				k.wantEnd(shape.calls, shape.victims...)
			})
		})
	}
}

func TestWaitsThatCanEndAreNoCycle(t *testing.T) {
	t.Parallel()
	for name, tie := range map[string]func(k *tangle, c []*redlock.Client){
		"a semaphore with a holder that does not wait": func(k *tangle, c []*redlock.Client) {
			a, permit := Lock(k.t, c[0].Mutex("a")), Obtain(k.t, c[1].Semaphore("s", 2).Lock)
			Obtain(k.t, c[2].Semaphore("s", 2).Lock)
			k.nest("0", a, c[0].Semaphore("s", 2).Lock)
			k.nest("1", permit, c[1].Mutex("a").Lock)
		},
		"a semaphore with a holder that waits elsewhere": func(k *tangle, c []*redlock.Client) {
			a, first, second := Lock(k.t, c[0].Mutex("a")), Obtain(k.t, c[1].Semaphore("s", 2).Lock), Obtain(k.t, c[2].Semaphore("s", 2).Lock)
			Lock(k.t, c[0].Mutex("elsewhere"))
			k.nest("0", a, c[0].Semaphore("s", 2).Lock)
			k.nest("1", first, c[1].Mutex("a").Lock)
			k.nest("2", second, c[2].Mutex("elsewhere").Lock)
		},
		"a lease that the context hides": func(k *tangle, c []*redlock.Client) {
			a, b := Lock(k.t, c[0].Mutex("a")), Lock(k.t, c[1].Mutex("b"))
			k.nest("0", a, c[0].Mutex("b").Lock)
			k.nest("1", b, func(ctx context.Context) (*redlock.Lease, error) {
				return c[1].Mutex("a").Lock(redlock.NewContext(ctx, nil))
			})
		},
		"a lease that has ended under a minimum hold": func(k *tangle, c []*redlock.Client) {
			a, b := Lock(k.t, c[0].Mutex("a")), Lock(k.t, c[1].Mutex("b", redlock.WithMinHold(time.Minute)))
			k.nest("0", a, c[0].Mutex("b").Lock)
			k.nest("1", b, func(ctx context.Context) (*redlock.Lease, error) {
				stop, cancel := context.WithCancel(context.WithoutCancel(ctx))
				defer context.AfterFunc(k.ctx, cancel)()
				return c[1].Mutex("a").Lock(stop)
			})
			Unlock(k.t, b)
		},
		"a MultiMutex behind a holder that nests in sorted order": func(k *tangle, c []*redlock.Client) {
			a := Lock(k.t, c[0].Mutex("a"))
			Lock(k.t, c[2].Mutex("b"))
			k.nest("1", Lock(k.t, c[1].Mutex("0")), c[1].MultiMutex([]string{"a", "b"}).Lock)
			k.nest("0", a, c[0].Mutex("b").Lock)
		},
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				k := newTangle(t)
				clients := k.simulated(s, 3, redlock.Config{BreakDeadlocks: true})
				tie(k, clients)
				s.Pass(2 * reportWithin)
				k.wantReports(0)
				wantCycles(t, clients[0])
				k.wantEnd(0)
			})
		})
	}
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
