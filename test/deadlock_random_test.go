package test

// Random nested load on faulty links. No cycle may be reported that was not there.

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

	mu     sync.Mutex
	calls  map[string]*nestedCall
	cycles [][]redlock.Wait
}

type nestedCall struct {
	began, ended time.Time
	wants, holds []string
	err          error
}

// Names that begin with "s" are semaphores of two.
var nestedNames = []string{"a", "b", "c", "d", "e", "s1", "s2"}

func (n *nestedLoad) report(cycle []redlock.Wait) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cycles = append(n.cycles, cycle)
}

// visit locks the first of the names, or the first two at once, and then the rest inside that.
func (n *nestedLoad) visit(ctx context.Context, client *redlock.Client, random *rand.Rand, names, holds []string) {
	if len(names) == 0 {
		select {
		case <-time.After(time.Duration(random.IntN(1800)) * time.Millisecond):
		case <-ctx.Done():
		}
		return
	}
	call := &nestedCall{began: time.Now(), wants: names[:1], holds: holds}
	n.mu.Lock()
	label := fmt.Sprint("call ", len(n.calls))
	n.calls[label] = call
	n.mu.Unlock()
	opts := []redlock.Option{redlock.WithLabel(label), redlock.WithWait(time.Duration(1000+random.IntN(5000)) * time.Millisecond)}
	lock := client.Mutex(names[0], opts...).Lock
	switch sort := random.IntN(3); {
	case names[0][0] == 's':
		lock = client.Semaphore(names[0], 2, opts...).Lock
	case sort == 0:
		lock = client.RWMutex(names[0], opts...).RLock
	case sort == 1 && len(names) > 1 && names[1][0] != 's':
		call.wants, lock = names[:2], client.MultiMutex(names[:2], opts...).Lock
	}
	lease, err := lock(ctx)
	if call.ended, call.err = time.Now(), err; err != nil {
		time.Sleep(10 * time.Millisecond)
		return
	}
	n.visit(redlock.NewContext(ctx, lease), client, random, names[len(call.wants):], slices.Concat(holds, call.wants))
	_ = lease.Unlock(ctx) // A fault may have ended it.
}

// run has three clients lock for a while, and a fourth ask for the cycles.
func (n *nestedLoad) run(t *testing.T, s *Simulation, seed uint64) {
	ctx, stop := context.WithTimeout(t.Context(), 25*time.Second)
	defer stop()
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
			n.visit(ctx, client.Client, random, names, nil)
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
	forSeeds(t, func(t *testing.T, s *Simulation, seed uint64) {
		load := &nestedLoad{sorted: true}
		load.run(t, s, seed)
		searched := 0
		for label, call := range load.calls {
			if errors.Is(call.err, redlock.ErrDeadlock) {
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
