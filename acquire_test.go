package redlock_test

// Taking and releasing a mutex: races, cancellation, and slow or silent nodes.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

func TestCancelledAcquireIsWithdrawnAndNeverRenewed(t *testing.T) {
	s := realStage(t)
	var renewals atomic.Int64
	client, links := s.connectApart(redlock.Config{Observer: redlock.Observer{
		Renew: func(redlock.LockInfo, error) { renewals.Add(1) },
	}})
	mutex := client.Mutex("job", redlock.WithTTL(outlasting))
	for _, acquire := range []func(context.Context) (*redlock.Lease, error){mutex.Lock, mutex.TryLock} {
		for _, link := range links {
			link.DelayReplies(outlasting)
		}
		ctx, cancel := context.WithCancel(t.Context())
		call := make(chan lockAttempt, 1)
		go func() { call <- attemptOf(acquire(ctx)) }()
		s.awaitKey("job", true, s.all()...)
		cancel()
		s.wantRefusal(arrival(t, call), context.Canceled, redlock.ErrNoQuorum)
		s.awaitClean()
		links.Heal() // The grants arrive, for a call that is over.
		s.awaitSilence(links, briskTTL/4)
		s.awaitClean()
	}
	must(t, client.Close())
	if renewals.Load() != 0 {
		t.Fatalf("%d renewals were sent", renewals.Load())
	}
}

func TestCallReturnsWhenItsContextEndsThoughNodesAreSilent(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		const limit = 50 * time.Millisecond
		client := s.connect(redlock.Config{})
		client.cut(0, 1)
		mutex := client.Mutex("job")
		for _, acquire := range []func(context.Context) (*redlock.Lease, error){mutex.Lock, mutex.TryLock} {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			began := time.Now()
			s.wantRefusal(attemptOf(acquire(ctx)), context.DeadlineExceeded, redlock.ErrNoQuorum)
			s.wantSpan("the call", time.Since(began), limit, limit)
			cancel()
		}
		s.pass(5 * time.Millisecond)
		s.wantKey(0, 0)
	})
}

func TestRoundWaitsNodeTimeoutForSilentMajority(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		for configured, want := range map[time.Duration]time.Duration{0: time.Second, 3 * time.Second: 3 * time.Second} {
			client := s.connect(redlock.Config{NodeTimeout: configured})
			client.cut(1, 2)
			began := time.Now()
			got := attemptOf(client.Mutex("job").TryLock(t.Context()))
			s.wantRefusal(got, redlock.ErrNoQuorum)
			s.wantSpan("the call", time.Since(began), want, want+10*time.Millisecond)
			text := fmt.Sprintf(`redlock: lock "job": no quorum: 1 of 3 nodes granted, need 2 (node1:6379, node2:6379: no answer in %v)`, want)
			if got.err.Error() != text {
				t.Fatalf("got  %v\nwant %s", got.err, text)
			}
		}
	})
}

func TestReleaseAtWaitersDeadlineGivesLeaseOrLeavesNothing(t *testing.T) {
	s := realStage(t)
	const wait = 30 * time.Millisecond
	// A grant left behind would outlast the test, and still be one to hand off.
	config := redlock.Config{TTL: outlasting, RestartGuard: outlasting}
	holder, waiter := s.connect(config), s.connect(config)
	s.together(4, func(i int) error {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		for round := range 40 {
			name := fmt.Sprint(i, "/", round)
			first, err := holder.Mutex(name).Lock(bounded(t))
			if err != nil {
				return err
			}
			call := lockLater(t.Context(), waiter.Mutex(name, redlock.WithWait(wait)))
			time.Sleep(wait + time.Duration(random.IntN(10000)-5000)*time.Microsecond)
			err = first.Unlock(t.Context())
			if got := <-call; got.lease != nil || !errors.Is(got.err, context.DeadlineExceeded) {
				err = errors.Join(err, got.err, got.lease.Unlock(t.Context()))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	s.awaitClean()
}

// NodeTimeout outlasts the test's patience, so a call that waited for a hung node would fail it.
func TestNoCallWaitsForAnyTwoHungNodes(t *testing.T) {
	s := realStage(t)
	a, b := s.connect(redlock.Config{}), s.connect(redlock.Config{})
	for i := range s.Len() {
		for j := range i {
			name := fmt.Sprint(i, "/", j)
			s.hang(i, j)
			first := s.tryLock(a.Mutex(name))
			s.wantHeld(b.Mutex(name))
			must(t, first.Extend(bounded(t), time.Minute))
			must(t, b.Ready(bounded(t)))
			call := lockLater(bounded(t), b.Mutex(name))
			s.unlock(first)
			s.unlock(s.granted(call))
			s.heal()
			s.awaitClean()
		}
	}
}

func TestQuorumDoesNotShrinkToTheNodesConnected(t *testing.T) {
	s := realStage(t)
	s.stop(0, 1)
	s.hang(2)
	client := s.client(redlock.Config{NodeTimeout: defaultNodeTimeout})
	awaitVotes(t, client, 2)
	got := attemptOf(client.Mutex("job", redlock.WithTTL(outlasting)).TryLock(bounded(t)))
	s.wantRefusal(got, redlock.ErrNoQuorum)
	addrs := s.Addrs()
	says(t, got.err, "of 5 nodes granted, need 3", addrs[0], addrs[1], "refused", addrs[2]+": no answer in 1s")
	s.awaitClean(3, 4)

	call := lockLater(t.Context(), client.Mutex("job"))
	s.heal()
	s.unlock(s.granted(call))
}

func TestEvenSplitIsSettled(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{2, 4} {
		t.Run(fmt.Sprint(nodes), func(t *testing.T) {
			s := newStage(t, nodes, realNodes)
			a, linksA := s.connectApart(redlock.Config{TTL: outlasting})
			b, linksB := s.connectApart(redlock.Config{TTL: outlasting})
			low := s.all()[:nodes/2]

			s.tellEach(low, "SET", "foreign", "theirs")
			s.wantHeld(a.Mutex("foreign"))
			s.tellEach(low, "DEL", "foreign")

			// Each client reaches its half first.
			linksA[nodes/2:].Partition()
			linksB[:nodes/2].Partition()
			calls := make(chan lockAttempt, 2)
			for _, client := range []*redlock.Client{a, b} {
				go func() { calls <- attemptOf(client.Mutex("job").TryLock(bounded(t))) }()
			}
			s.awaitKey("job", true, s.all()...)
			linksA.Heal()
			linksB.Heal()
			winner, loser := arrival(t, calls), arrival(t, calls)
			if winner.err != nil {
				winner, loser = loser, winner
			}
			must(t, winner.err)
			s.wantRefusal(loser, redlock.ErrHeld)
			s.unlock(winner.lease)
			s.awaitClean()
		})
	}
}

func TestExactlyOneOfSimultaneousTriesWinsOverUnevenLinks(t *testing.T) {
	s := realStage(t)
	random := rand.New(rand.NewPCG(2, 0))
	var clients []*redlock.Client
	var links cluster.Links
	for range 6 {
		client, own := s.connectApart(redlock.Config{TTL: outlasting})
		clients, links = append(clients, client), append(links, own...)
	}
	for round := range 40 {
		if round == 25 {
			s.awaitClean()
			s.stop(3, 4)
		}
		for _, link := range links {
			link.Delay(time.Duration(random.IntN(8000)) * time.Microsecond)
		}
		s.unlock(s.soleWinner(fmt.Sprint("job ", round), clients...))
	}
	s.awaitClean(0, 1, 2)
}

func TestExactlyOneOfManyTriesOfOneClientWins(t *testing.T) {
	s := realStage(t)
	clients := make([]*redlock.Client, 200)
	client := s.connect(redlock.Config{TTL: outlasting})
	for i := range clients {
		clients[i] = client
	}
	for round := range 3 {
		s.unlock(s.soleWinner(fmt.Sprint("job ", round), clients...))
	}
	s.awaitClean()
}

func TestDefaultsWorkOverThirtyMillisecondsOfLatency(t *testing.T) {
	s := realStage(t)
	for _, link := range s.links() {
		link.Delay(30 * time.Millisecond)
	}
	a, b := s.client(redlock.Config{}), s.client(redlock.Config{})
	first := s.lock(a.Mutex("job"))
	must(t, b.Ready(bounded(t)))
	s.wantHeld(b.Mutex("job"))
	must(t, first.Extend(bounded(t), time.Minute))
	call := lockLater(t.Context(), b.Mutex("job"))
	s.unlock(first)
	s.unlock(s.granted(call))
	s.awaitClean()
}

func TestValidityCountsFromSendingOfAcquire(t *testing.T) {
	s := realStage(t)
	const ttl = patience
	client, links := s.connectApart(redlock.Config{})
	for _, link := range links {
		link.DelayReplies(outlasting)
	}
	call := lockLater(t.Context(), client.Mutex("job", redlock.WithFixedTTL(ttl)))
	s.awaitKey("job", true, s.all()...)
	written := time.Now()
	s.awaitSilence(links, briskTTL/4)
	links.Heal()
	if over := s.granted(call).Until().Sub(written.Add(trusted(ttl))); over > 0 {
		t.Fatalf("the lease is trusted for %v too long", over)
	}
}

func TestGrantThatArrivesAfterItsTTLIsNoLease(t *testing.T) {
	s := realStage(t)
	client, links := s.connectApart(redlock.Config{})
	for _, link := range links {
		link.DelayReplies(100 * time.Millisecond)
	}
	got := attemptOf(client.Mutex("job", redlock.WithTTL(50*time.Millisecond)).TryLock(bounded(t)))
	s.wantRefusal(got, redlock.ErrNoQuorum)
	says(t, got.err, "longer TTL")
}

func TestGoroutinesSharingOneMutexExcludeEachOther(t *testing.T) {
	s := realStage(t)
	mutex := s.connect(redlock.Config{}).Mutex("job")
	var critical section
	s.together(100, func(int) error { return mutex.Do(bounded(t), critical.visit) })
	if critical.visits.Load() != 100 {
		t.Fatalf("%d of 100 were served", critical.visits.Load())
	}
	s.awaitClean()
}

func TestOldLeaseCannotReleaseNewerOne(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		mutex := s.connect(redlock.Config{}).Mutex("job", redlock.WithFixedTTL(time.Second))
		expired := s.lock(mutex)
		unlocked := s.lock(mutex)
		s.unlock(unlocked)
		current := s.lock(mutex)
		wantErr(t, expired.Unlock(t.Context()), redlock.ErrLost)
		s.unlock(unlocked)
		s.wantKey(time.Second, time.Second)
		must(t, current.Extend(t.Context(), time.Second))
	})
}

func TestReleaseLeavesForeignSuccessorAlone(t *testing.T) {
	s := realStage(t)
	client := s.connect(redlock.Config{})
	lease := s.occupy(client, "job")
	s.tellEach([]int{0, 1}, "SET", "job", "theirs")
	s.tell(2, "EVAL", "redis.call('DEL', KEYS[1]) redis.call('HSET', KEYS[1], 'thread', 1)", 1, "job")
	// A node's "not yours" counts as released. A renewal may have noticed first.
	if err := lease.Unlock(t.Context()); err != nil {
		wantErr(t, err, redlock.ErrLost)
	}
	s.occupy(client, "marker") // Behind the release, on every connection.
	if s.value(0, "job") != "theirs" || s.value(1, "job") != "theirs" || s.number(2, "HGET", "job", "thread") != 1 {
		t.Fatal("the release touched a foreign key")
	}
}

func TestScriptFlushUnderLoadReordersNothing(t *testing.T) {
	s := realStage(t)
	client := s.connect(redlock.Config{TTL: outlasting})
	s.together(16, func(i int) error {
		for round := range 15 {
			err := client.Mutex(fmt.Sprint(i)).Do(bounded(t), func(ctx context.Context, lease *redlock.Lease) error {
				if i < s.Len() && round%3 == 0 {
					if _, err := s.Node(i).Do("SCRIPT", "FLUSH"); err != nil {
						return err
					}
				}
				return lease.Extend(ctx, outlasting)
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	s.unlock(s.occupy(client, "marker"))
	s.awaitClean()
}
