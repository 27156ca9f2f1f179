package test

// Clients that disagree on the list of nodes or on the guard, by mistake or
// during a rollout.

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestRivalWithAnotherListIsRefusedAndToldBothLists(t *testing.T) {
	t.Parallel()
	type lists struct{ holder, unreached, rival []int }
	SideBySide(t, map[string]lists{
		"two nodes added":  {[]int{0}, nil, []int{0, 1, 2}},
		"one node swapped": {[]int{0, 1, 2}, []int{1}, []int{0, 1, 3}},
	}, func(t *testing.T, c lists) {
		s := Start(t, 4, RealNodes)
		holder, links := s.ConnectBehind(redlock.Config{Nodes: s.List(c.holder...), TTL: LongSpan, RestartGuard: LongSpan})
		for _, i := range c.unreached {
			links[i].Partition()
		}
		lease := Lock(t, holder.Mutex("job"))

		rival := s.Connect(redlock.Config{Nodes: s.List(c.rival...), RestartGuard: LongSpan})
		WantText(t, Denial(t, rival.Mutex("job").TryLock, redlock.ErrNoQuorum), s.List(slices.Concat(c.holder, c.rival)...)...)
		WantKeptOut(t, lease, rival.Mutex("job", redlock.WithWait(2*Promptly)).Lock, context.DeadlineExceeded, redlock.ErrNoQuorum)
		Must(t, lease.Extend(Bounded(t), LongSpan))

		// With all of its nodes the rival meets every majority of the other list.
		Unlock(t, lease)
		WantRising(t, lease, Lock(t, rival.Mutex("job")))
	})
}

func TestNewcomerWithAWrongListDoesNotStopTheOthers(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, RealNodes)
	incumbent := s.Connect(shortLived)
	lease := s.Occupy(incumbent, "job")
	newcomer := s.Client(redlock.Config{Nodes: s.List(0), RestartGuard: ShortSpan})
	for range 4 { // Long enough for each to learn of the other.
		WantHeld(t, newcomer.Mutex("job"))
		Keep(t, lease, ShortSpan/6)
	}
	s.Stop(0)
	Must(t, lease.Extend(Bounded(t), LongSpan))
	TryLock(t, incumbent.Mutex("other"))
}

var (
	longerGuard  = redlock.Config{TTL: 2 * ShortSpan, RestartGuard: 2 * ShortSpan}
	shorterGuard = redlock.Config{RestartGuard: ShortTTL}
)

func TestRivalWithAShorterGuardOutwaitsTheHolders(t *testing.T) {
	t.Parallel()
	withEitherRival(t, func(t *testing.T, meet func(*Servers, redlock.Config) func() *redlock.Client) {
		s := Start(t, 3, RealNodes)
		later := meet(s, shorterGuard)
		holder, links := s.ConnectBehind(longerGuard)
		links[2].Partition()
		lease := Lock(t, holder.Mutex("job"))
		links.Partition()
		Must(t, s.Node(0).Restart())
		WantAfter(t, Lock(t, later().Mutex("job")), lease)
	})
}

func TestForceUnlockWithAShorterGuardOutwaitsTheHolder(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, RealNodes)
	holder, links := s.ConnectBehind(longerGuard)
	operator := s.Connect(shorterGuard)
	lease := s.Occupy(holder, "job")
	links.Partition()
	Must(t, operator.ForceUnlock(Bounded(t), "job"))
	WantErr(t, lease.Err(), redlock.ErrLost)
	WantAfter(t, Lock(t, operator.Mutex("job")), lease)
}

// A contender takes one lock over and over, until it is stopped.
type contender struct {
	turns atomic.Int64
	stop  func()
}

func contend(s *Servers, nodes []int, section *Section) *contender {
	config := shortLived
	config.Nodes = s.List(nodes...)
	client, c := s.Client(config), new(contender)
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !stopped.Load() {
			ctx, cancel := context.WithTimeout(context.Background(), Patience)
			err := client.Mutex("job").Do(ctx, section.Visit)
			if cancel(); err != nil {
				s.T.Errorf("with the nodes %v: %v", nodes, err)
				return
			}
			c.turns.Add(1)
			time.Sleep(2 * time.Millisecond)
		}
	})
	c.stop = func() {
		stopped.Store(true)
		running.Wait()
		Must(s.T, client.Close())
	}
	s.T.Cleanup(c.stop)
	return c
}

func awaitTurns(t *testing.T, contenders []*contender) {
	t.Helper()
	for _, c := range contenders {
		before := c.turns.Load()
		Eventually(t, "every client has its turns", func() bool { return t.Failed() || c.turns.Load() >= before+10 })
	}
}

// These are the steps of docs/operations.md.
func TestNodesAreAddedAndReplacedUnderLoad(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string][][]int{
		"from one to three": {{0}, {0, 1}, {0, 1, 2}},
		"add, then remove":  {{0, 1, 2}, {0, 1, 2, 3}, {0, 1, 3}},
	}, func(t *testing.T, lists [][]int) {
		s := StartGuarded(t, 4, OldNodes())
		var section Section
		var contenders []*contender
		for range 3 {
			contenders = append(contenders, contend(s, lists[0], &section))
		}
		awaitTurns(t, contenders)
		for _, list := range lists[1:] {
			for i, c := range contenders {
				c.stop()
				contenders[i] = contend(s, list, &section)
				awaitTurns(t, contenders)
			}
			time.Sleep(ShortSpan) // No lease of the old list is then left.
		}
		// What was removed may go, and the new list can spare a node.
		last := lists[len(lists)-1]
		s.Stop(slices.DeleteFunc(s.All(), func(i int) bool { return slices.Contains(last[1:], i) })...)
		awaitTurns(t, contenders)
	})
}
