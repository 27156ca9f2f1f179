package test

// The ways in which calls can wait for each other, and those that only look so.

import (
	"context"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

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
	"a permit and a leader's lease that were passed on": {
		tie: func(k *tangle, c []*redlock.Client) {
			permit := k.passOn(c[2].Semaphore("s", 1).Lock, c[0].Semaphore("s", 1).Resume)
			leader := k.passOn(campaign(c[2].Election("e"), "me"), c[1].Election("e").Resume)
			k.nest("0", permit, campaign(c[0].Election("e"), "me"))
			k.nest("1", leader, c[1].Semaphore("s", 1).Lock)
		},
		cycle: []redlock.Wait{wait("0", "s", "e"), wait("1", "e", "s")}, clients: 2, calls: 2, victims: []string{"1"},
	},
	"a MultiMutex that was passed on": {
		tie: func(k *tangle, c []*redlock.Client) {
			names := []string{"a", "c"}
			both, b := k.passOn(c[2].MultiMutex(names).Lock, c[0].MultiMutex(names).Resume), Lock(k.t, c[1].Mutex("b"))
			k.nest("0", both, c[0].Mutex("b").Lock)
			k.nest("1", b, c[1].Mutex("c").Lock)
		},
		cycle: []redlock.Wait{wait("0", "c", "b"), wait("1", "b", "c")}, clients: 2, calls: 2, victims: []string{"1"},
	},
	"a free name behind a MultiMutex that has rested for long": {
		tie: func(k *tangle, c []*redlock.Client) {
			hot := Lock(k.t, c[0].Mutex("hot"))
			k.nest("oldest", nil, c[1].MultiMutex([]string{"a", "hot"}).Lock)
			k.nest("resting", nil, c[1].MultiMutex([]string{"b", "hot"}).Lock)
			time.Sleep(20 * time.Second)
			k.nest("0", hot, c[0].Mutex("b").Lock)
		},
		cycle: []redlock.Wait{wait("1", "b", "hot"), wait("0", "hot", "b")}, clients: 2, calls: 3, victims: []string{"0"},
	},
	"a MultiMutex that fails while it rests": {
		tie: func(k *tangle, c []*redlock.Client) {
			hot, z := Lock(k.t, c[0].Mutex("hot")), Lock(k.t, c[1].Mutex("z"))
			k.nest("oldest", nil, c[1].MultiMutex([]string{"a", "hot"}).Lock)
			k.nest("0", hot, c[0].Mutex("z").Lock)
			k.nest("resting", z, c[1].MultiMutex([]string{"b", "hot"}).Lock)
		},
		cycle: []redlock.Wait{wait("0", "hot", "z"), wait("1", "z", "hot")}, clients: 2, calls: 3, victims: []string{"resting"},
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

// passOn takes a lease, detaches it, and resumes it.
func (k *tangle) passOn(lock LockFunc, resume func(context.Context, string) (*redlock.Lease, error)) *redlock.Lease {
	handle, err := Obtain(k.t, lock).Detach()
	Must(k.t, err)
	return Obtain(k.t, func(ctx context.Context) (*redlock.Lease, error) { return resume(ctx, handle) })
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
		"a lease that was detached while its call waits": func(k *tangle, c []*redlock.Client) {
			a, b := Lock(k.t, c[0].Mutex("a")), Lock(k.t, c[1].Mutex("b"))
			k.nest("1", nil, func(context.Context) (*redlock.Lease, error) {
				stop, cancel := context.WithCancel(context.WithoutCancel(b.Context()))
				defer context.AfterFunc(k.ctx, cancel)()
				return c[1].Mutex("a").Lock(stop)
			})
			time.Sleep(2 * time.Second)
			k.passOn(func(context.Context) (*redlock.Lease, error) { return b, nil }, c[2].Mutex("b").Resume)
			k.nest("0", a, c[0].Mutex("b").Lock)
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
