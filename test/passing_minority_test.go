package test

// Passing a lease on while the nodes disagree: some lack it, are down, or hear of it late.

import (
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// apartFrom returns a remembered client that is then cut off from that node.
func apartFrom(s *Simulation, t *testing.T, node int) *SimulatedClient {
	client := s.Connect(redlock.Config{TTL: LongSpan})
	AwaitRemembered(t, client.Client)
	client.Cut(node)
	s.Pass(2 * DefaultNodeTimeout)
	return client
}

// Each node has two of the three permits, and room for a fourth. The takers have swapped one node each, so no owner of the first permit has a majority.
func TestPermitKeepsItsPlaceWhileTwoTakersSplitItsNodes(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		pool := func(c *SimulatedClient) *redlock.Semaphore { return c.Semaphore("pool", 3) }
		producer, rival := apartFrom(s, t, 0), s.Connect(redlock.Config{})
		AwaitRemembered(t, rival.Client)
		rival.Slow(5*time.Millisecond, s.All()...) // So that its census waits for all nodes.
		takers := []*SimulatedClient{apartFrom(s, t, 0), apartFrom(s, t, 0)}
		Obtain(t, pool(apartFrom(s, t, 1)).Lock)
		beside := Obtain(t, pool(apartFrom(s, t, 2)).Lock)
		handle := detach(t, Obtain(t, pool(producer).Lock))
		var calls []<-chan Result
		for i, taker := range takers {
			taker.Machine.Links()[1+i].DelayRequests(300 * time.Millisecond)
			calls = append(calls, Later(Bounded(t), resuming(pool(taker), handle)))
		}
		s.Pass(10 * time.Millisecond)
		WantKeptOut(t, beside, pool(rival).TryLock, redlock.ErrHeld)
		if first, second := Receive(t, calls[0]), Receive(t, calls[1]); (first.Err == nil) == (second.Err == nil) {
			t.Fatalf("the takers got %v and %v", first.Err, second.Err)
		}
	})
}

func TestLateAcquireOfASpentLeaseTakesNoNode(t *testing.T) {
	for _, resumes := range []bool{false, true} {
		t.Run(fmt.Sprint("resumed: ", resumes), func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				producer, worker := s.Connect(redlock.Config{TTL: LongSpan}), s.Connect(redlock.Config{})
				AwaitRemembered(t, producer.Client)
				AwaitRemembered(t, worker.Client)
				producer.Machine.Links()[2].DelayRequests(200 * time.Millisecond)
				handle := detach(t, Lock(t, producer.Mutex("job")))
				if resumes {
					Unlock(t, Obtain(t, resuming(worker.Mutex("job"), handle)))
				} else {
					Must(t, worker.Release(Bounded(t), "job", handle))
				}
				s.Pass(time.Second)
				worker.Cut(0)
				TryLock(t, worker.Mutex("job"))
			})
		})
	}
}

// The call cannot know that nobody has won before it, but the nodes that answer are a majority.
func TestReleaseFreesALockOnABareMajorityWhileOneOfThoseIsDown(t *testing.T) {
	for _, key := range []string{"", "key"} {
		t.Run("key "+key, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				producer, worker := apartFrom(s, t, 2), apartFrom(s, t, 1)
				handle := detachAs(t, Lock(t, producer.Mutex("job")), key)
				WantErr(t, worker.Release(Bounded(t), "job", handle), redlock.ErrNoQuorum)
				next := TryLock(t, worker.Mutex("job"))
				WantErr(t, worker.Release(Bounded(t), "job", handle), redlock.ErrLost)
				Keep(t, next, DefaultTTL)
			})
		})
	}
}

func TestObserverSeesNoGapWhileABareMajoritySwapsALeader(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		leader, observer := apartFrom(s, t, 2), s.Connect(redlock.Config{})
		election := leader.Election("leader")
		first, awaitTerm := Obtain(t, campaign(election, "me")), observeNoGap(t, observer.Election("leader"), "me")
		awaitTerm(first.Fence())
		handle := detach(t, first)
		leader.Machine.Links()[1].DelayRequests(200 * time.Millisecond)
		awaitTerm(Obtain(t, resuming(election, handle)).Fence())
	})
}

// All databases of a server share its channels, so the producer could hear that its lease is spent.
func TestTakerInAnotherDatabaseLeavesADetachedLeaseItsGuard(t *testing.T) {
	t.Parallel()
	r, config := StartGuarded(t, 1, RealNodes), redlock.Config{TTL: LongSpan, RestartGuard: 2 * ShortSpan}
	producer := r.Client(config)
	Must(t, producer.Bootstrap(Bounded(t)))
	AwaitRemembered(t, producer)
	lease := Lock(t, producer.Mutex("job"))
	handle := detach(t, lease)
	stray := r.Client(redlock.Config{Nodes: []string{r.Node(0).Addr() + "/1"}, NoRestartGuard: true})
	WantDenied(t, resuming(stray.Mutex("job"), handle), redlock.ErrLost)
	Unlock(t, Lock(t, producer.Mutex("other")))
	Must(t, r.Node(0).Snapshot())
	Must(t, r.Node(0).RestartFromSnapshot())
	awaitShown(t, producer, "job")
	WantAfter(t, Obtain(t, resuming(producer.Mutex("job"), handle)), lease)
}
