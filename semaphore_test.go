package redlock_test

// Never more holders than permits, and no free permit missed.

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

func TestSemaphoreGivesEveryPermitAndNoMore(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	client := r.peers(1)[0]
	for _, permits := range []int{1, 2, 7, 100} {
		pool := client.Semaphore(fmt.Sprint("pool of ", permits), permits)
		var leases []*redlock.Lease
		for range permits {
			leases = append(leases, obtain(t, pool.TryLock))
		}
		denied(t, pool.TryLock, redlock.ErrHeld)
		letGo(t, leases[permits/2])
		last := obtain(t, pool.TryLock)
		succeeds(t, last, leases[permits/2])
		letGo(t, append(leases, last)...)
	}
	r.awaitClean()
}

func TestSimultaneousCallersTakeExactlyThePermits(t *testing.T) {
	t.Parallel()
	const permits = 8
	clients := newRig(t, 5, realNodes).peers(permits)
	for round := range 10 {
		var tries []lockFunc
		for i := range permits * (1 + round%2) {
			tries = append(tries, clients[i%permits].Semaphore(fmt.Sprint("pool ", round), permits).TryLock)
		}
		if won := len(winners(t, redlock.ErrHeld, tries...)); won != permits {
			t.Errorf("%d of %d callers got one of %d permits", won, len(tries), permits)
		}
	}
}

// If each node only counted its holders, all three would have two nodes.
func TestThreePartitionedClientsCannotShareTwoPermits(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	var clients []*redlock.Client
	for i := range 3 {
		links, err := r.NewLinks()
		must(t, err)
		links[i].Partition()
		clients = append(clients, r.client(redlock.Config{Nodes: links.Addrs(), NodeTimeout: briefSpan / 3}))
	}
	for round := range 8 { // The first slot asked for is random.
		name := fmt.Sprint("pool ", round)
		obtain(t, clients[0].Semaphore(name, 2).Lock)
		obtain(t, clients[1].Semaphore(name, 2).Lock)
		if _, err := clients[2].Semaphore(name, 2).TryLock(bounded(t)); err == nil {
			t.Fatal("three hold two permits")
		}
	}
}

func TestTryLockFindsTheOnePermitThatAMajorityHasFree(t *testing.T) {
	t.Parallel()
	const permits = 30
	r := newRig(t, 3, realNodes)
	// Clients of one node each leave the nodes with different slots taken. By
	// counting, at least one slot is free on both nodes that run.
	r.Node(2).Stop()
	for round := range 5 {
		name := fmt.Sprint("pool ", round)
		for i, count := range []int{permits / 2, permits/2 - 1} {
			local := r.calm(redlock.Config{Nodes: r.Addrs()[i : i+1]}).Semaphore(name, permits)
			winners(t, nil, slices.Repeat([]lockFunc{local.Lock}, count)...)
		}
		obtain(t, r.calm(redlock.Config{}).Semaphore(name, permits).TryLock)
	}
}

func TestPermitTakesOneRoundWhateverTheirNumber(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	client, _ := r.apart(redlock.Config{RestartGuard: endless, TTL: endless})
	for _, permits := range []int{10, redlock.MaxPermits} {
		const taken = 10
		before := r.infoNumber(0, "cmdstat_evalsha:calls=")
		for range taken {
			obtain(t, client.Semaphore(fmt.Sprint("pool of ", permits), permits).Lock)
		}
		// One more for the renewal that a node's first answer may set off.
		if rounds := r.infoNumber(0, "cmdstat_evalsha:calls=") - before; rounds > taken+1 {
			t.Errorf("%d of %d permits took %d rounds", taken, permits, rounds)
		}
	}
}

func TestLargestNumberOfPermitsIsTheBound(t *testing.T) {
	t.Parallel()
	client := newRig(t, 3, realNodes).peers(1)[0]
	small, large := client.Semaphore("pool", 2), client.Semaphore("pool", 4)
	for _, pool := range []*redlock.Semaphore{small, small, large, large} {
		obtain(t, pool.TryLock)
	}
	denied(t, small.TryLock, redlock.ErrHeld)
	denied(t, large.TryLock, redlock.ErrHeld)
}

func TestPermitsFreedTogetherAdmitAsManyWaiters(t *testing.T) {
	t.Parallel()
	const permits = 4
	r := newRig(t, 3, realNodes)
	clients := r.peers(3)
	holders := winners(t, nil, slices.Repeat([]lockFunc{clients[0].Semaphore("pool", permits).Lock}, permits)...)
	var waiters []lockFunc
	for i := range permits {
		waiters = append(waiters, meanwhile(t, clients[1+i%2].Semaphore("pool", permits).Lock))
	}
	awaitLine(t, clients[0], "pool", 2)
	letGo(t, holders...)
	letGo(t, winners(t, nil, waiters...)...)
	r.awaitClean()
}

func TestPermitsOutOfRangeAreInvalid(t *testing.T) {
	t.Parallel()
	client := newRig(t, 1, cluster.Options{}).peers(1)[0]
	for _, permits := range []int{-1, 0, redlock.MaxPermits + 1} {
		says(t, denial(t, client.Semaphore("pool", permits).Lock, redlock.ErrInvalid), "permits")
	}
}
