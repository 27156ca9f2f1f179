package test

// Random nested load. No cycle may be reported that was not there, and none may stay.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

// nestedLoad is callers that take up to three locks inside each other. Every call has a label of its own.
type nestedLoad struct {
	sorted bool
	// patient calls have no time limit, and their links do not fail. So only ErrDeadlock can end a cycle.
	patient bool

	mu     sync.Mutex
	calls  map[string]*nestedCall
	cycles [][]redlock.Wait
}

type nestedCall struct {
	began, ended time.Time
	wants, holds []string
	err          error
}

// Names that begin with "s" are semaphores of three.
var nestedNames = []string{"a", "b", "c", "d", "e", "s1", "s2"}

func (n *nestedLoad) report(cycle []redlock.Wait) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cycles = append(n.cycles, cycle)
}

// nestedCaller is one goroutine of a load.
type nestedCaller struct {
	*nestedLoad
	client *redlock.Client
	random *rand.Rand
}

// A nestedLock returns a lock's calls with those options. Resume is nil for a reader.
type nestedLock func(...redlock.Option) (lock LockFunc, resume func(context.Context, string) (*redlock.Lease, error))

// choose returns a lock on the first of the names, or on the first two.
func (c nestedCaller) choose(names []string) ([]string, nestedLock) {
	sort, weight := c.random.IntN(6), redlock.WithWeight(1+c.random.IntN(2))
	wants := names[:1]
	if sort < 2 && len(names) > 1 && names[0][0] != 's' && names[1][0] != 's' {
		wants = names[:2]
	}
	return wants, func(opts ...redlock.Option) (LockFunc, func(context.Context, string) (*redlock.Lease, error)) {
		switch {
		case names[0][0] == 's':
			s := c.client.Semaphore(names[0], 3, append(opts, weight)...)
			return s.Lock, s.Resume
		case sort == 2, sort == 3:
			return c.client.RWMutex(names[0], opts...).RLock, nil
		case sort == 4:
			e := c.client.Election(names[0], opts...)
			return campaign(e, "me"), e.Resume
		}
		m := c.client.MultiMutex(wants, opts...)
		return m.Lock, m.Resume
	}
}

// take makes one call. It returns nil if that fails.
func (c nestedCaller) take(ctx context.Context, sort nestedLock, wants, holds []string) *redlock.Lease {
	call := &nestedCall{began: time.Now(), wants: wants, holds: holds}
	c.mu.Lock()
	label := fmt.Sprint("call ", len(c.calls))
	c.calls[label] = call
	c.mu.Unlock()
	opts := []redlock.Option{redlock.WithLabel(label)}
	if !c.patient {
		opts = append(opts, redlock.WithWait(time.Duration(1000+c.random.IntN(5000))*time.Millisecond))
	}
	lock, _ := sort(opts...)
	lease, err := lock(ctx)
	if call.ended, call.err = time.Now(), err; err != nil {
		time.Sleep(10 * time.Millisecond)
	}
	return lease
}

// visit locks the first of the names, or the first two at once, and then the rest inside that. On the way
// it may pass the lease on, downgrade it, or share the work between two goroutines that re-enter it.
func (c nestedCaller) visit(ctx context.Context, names, holds []string) {
	if len(names) == 0 {
		select {
		case <-time.After(time.Duration(c.random.IntN(1800)) * time.Millisecond):
		case <-ctx.Done():
		}
		return
	}
	wants, sort := c.choose(names)
	lease := c.take(ctx, sort, wants, holds)
	if lease == nil {
		return
	}
	defer func() { _ = lease.Unlock(ctx) }() // A fault may have ended it.
	names, holds = names[len(wants):], slices.Concat(holds, wants)
	switch _, resume := sort(); c.random.IntN(6) {
	case 0:
		if handle, err := lease.Detach(); err == nil {
			if lease, err = resume(ctx, handle); err != nil {
				return
			}
		}
	case 1:
		_ = lease.Downgrade(ctx) // Only a writer can.
	case 2:
		if wants[0][0] == 's' {
			break
		}
		var both sync.WaitGroup
		for range 2 {
			inner := nestedCaller{c.nestedLoad, c.client, rand.New(rand.NewPCG(c.random.Uint64(), 0))}
			both.Go(func() {
				ctx := redlock.NewContext(ctx, lease)
				if again := inner.take(ctx, sort, wants, holds); again != nil {
					inner.visit(redlock.NewContext(ctx, again), names, holds)
					_ = again.Unlock(ctx)
				}
			})
		}
		both.Wait()
		return
	}
	c.visit(redlock.NewContext(ctx, lease), names, holds)
}

// run has three clients lock for a while, and a fourth ask for the cycles.
func (n *nestedLoad) run(t *testing.T, s *Simulation, seed uint64) {
	const span, toFinish = 25 * time.Second, 2 * time.Minute
	ctx, stop := context.WithTimeout(t.Context(), span)
	defer stop()
	callCtx := ctx
	if n.patient {
		callCtx, stop = context.WithTimeout(t.Context(), span+toFinish)
		defer stop()
	}
	n.calls = map[string]*nestedCall{}
	var crowd Crowd
	var links sim.Links
	for i := range uint64(3) {
		client := s.Connect(redlock.Config{BreakDeadlocks: true, Observer: redlock.Observer{Deadlock: n.report}})
		links = append(links, client.Machine.Links()...)
		randoms := []*rand.Rand{rand.New(rand.NewPCG(seed, 3*i)), rand.New(rand.NewPCG(seed, 3*i+1)), rand.New(rand.NewPCG(seed, 3*i+2))}
		crowd.Repeat(ctx, len(randoms), func(caller int) {
			random, names := randoms[caller], slices.Clone(nestedNames)
			random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
			if names = names[:2+random.IntN(2)]; n.sorted {
				slices.Sort(names)
			}
			nestedCaller{n, client.Client, random}.visit(callCtx, names, nil)
		})
	}
	reader := s.Connect(redlock.Config{})
	links = append(links, reader.Machine.Links()...)
	crowd.Repeat(ctx, 1, func(int) {
		cycles, _ := reader.Deadlocks(ctx) // Its links fail too.
		for _, cycle := range cycles {
			n.report(cycle)
		}
		time.Sleep(500 * time.Millisecond)
	})
	for random := rand.New(rand.NewPCG(seed, 99)); ctx.Err() == nil; {
		for _, link := range links {
			link.Delay(time.Duration(1+random.IntN(6)) * time.Millisecond)
		}
		if n.patient {
			break
		}
		// One link, or all those of a machine.
		struck := links[random.IntN(len(links)):][:1]
		if random.IntN(4) == 0 {
			struck = links[3*random.IntN(4):][:3]
		}
		fault, lag := random.IntN(6), time.Duration(random.IntN(900))*time.Millisecond
		for _, link := range struck {
			[]func(){link.Partition, link.DropReplies, link.DropMessages, link.ResetConnections, func() { link.DelayRequests(lag) }, func() { link.DelayReplies(lag) }}[fault]()
		}
		time.Sleep(time.Duration(random.IntN(2500)) * time.Millisecond)
		struck.Heal()
	}
	crowd.Wait()
}

// forSeeds runs one, or as many as REDLOCK_TEST_SEEDS says.
func forSeeds(t *testing.T, test func(*testing.T, *Simulation, uint64)) {
	t.Parallel()
	seeds, _ := strconv.Atoi(os.Getenv("REDLOCK_TEST_SEEDS"))
	for seed := range uint64(max(seeds, 1)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulateLoad(t, func(t *testing.T, s *Simulation) { test(t, s, seed) })
		})
	}
}

func TestLocksNestedInSortedOrderNeverMakeACycle(t *testing.T) {
	t.Parallel()
	for name, patient := range map[string]bool{"faults": false, "long waits": true} {
		t.Run(name, func(t *testing.T) {
			forSeeds(t, func(t *testing.T, s *Simulation, seed uint64) {
				load := &nestedLoad{sorted: true, patient: patient}
				load.run(t, s, seed)
				searched := 0
				for label, call := range load.calls {
					if errors.Is(call.err, redlock.ErrDeadlock) || patient && call.err != nil {
						t.Errorf("%s: %v", label, call.err)
					}
					if call.holds != nil && call.ended.Sub(call.began) > 1400*time.Millisecond {
						searched++
					}
				}
				t.Logf("%d calls, of which %d waited under a lease for long enough to be searched from", len(load.calls), searched)
				load.mu.Lock()
				defer load.mu.Unlock()
				if load.cycles != nil || searched == 0 {
					t.Fatalf("the cycles are %v", load.cycles)
				}
			})
		})
	}
}

func TestEveryCycleOfARandomLoadIsBroken(t *testing.T) {
	forSeeds(t, func(t *testing.T, s *Simulation, seed uint64) {
		load := &nestedLoad{patient: true}
		load.run(t, s, seed)
		broken := 0
		for label, call := range load.calls {
			if errors.Is(call.err, redlock.ErrDeadlock) {
				broken++
			} else if call.err != nil {
				t.Errorf("%s, which holds %v: %v", label, call.holds, call.err)
			}
		}
		if t.Logf("%d calls, of which %d failed to break a cycle", len(load.calls), broken); seed == 0 && broken == 0 {
			t.Fatal("there was no cycle")
		}
	})
}

func TestEveryReportedCycleWasThereAtOneMoment(t *testing.T) {
	forSeeds(t, func(t *testing.T, s *Simulation, seed uint64) {
		load := &nestedLoad{}
		load.run(t, s, seed)
		load.mu.Lock()
		defer load.mu.Unlock()
		t.Logf("%d calls and %d reports", len(load.calls), len(load.cycles))
		if seed == 0 && load.cycles == nil {
			t.Fatal("there was no report to check")
		}
		for _, cycle := range load.cycles {
			for _, wait := range cycle {
				call := load.calls[wait.Label]
				inLine := len(call.wants) > 1 && slices.Contains(call.wants, wait.Holds)
				if !slices.Contains(call.wants, wait.Wants) || !slices.Contains(call.holds, wait.Holds) && !inLine {
					t.Errorf("%v is not so of %+v", wait, call)
				}
				for _, other := range cycle {
					if load.calls[other.Label].began.After(call.ended) {
						t.Errorf("in %v, %s began after %s had ended", cycle, other.Label, wait.Label)
					}
				}
			}
		}
	})
}
