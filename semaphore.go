package redlock

// A semaphore is numbered slots, each a mutex of its own: a permit is a majority
// on one and the same slot. Counting holders on each node would not do, as three
// holders can each have two of three nodes that admit two apiece.
//
// A node offers the first free slot at or after the one asked for, so nodes in
// the same state agree, in one round.

import (
	"context"
	"slices"
)

// Semaphore describes a lock that a limited number may hold at once. It never
// re-enters: each call takes a permit. If clients disagree on the number of
// permits, the largest is the bound.
type Semaphore struct {
	lock  lock
	scope scope
}

// Semaphore returns the semaphore of that name, with 1 to 10,000 permits.
func (c *Client) Semaphore(name string, permits int, opts ...Option) *Semaphore {
	s := new(Semaphore)
	s.lock.set(c, &s.scope, codeSemaphore, opts, name)
	s.lock.permits = permits
	if permits < 1 || permits > MaxPermits {
		s.lock.err = invalid("there are %d permits, and there must be 1 to %d", permits, MaxPermits)
	}
	return s
}

// Lock waits for a permit, as [Mutex.Lock] does.
func (s *Semaphore) Lock(ctx context.Context) (*Lease, error) { return s.lock.acquire(ctx, true) }

// TryLock takes a permit if a majority has one free and nobody is in line, and
// otherwise returns [ErrHeld].
func (s *Semaphore) TryLock(ctx context.Context) (*Lease, error) { return s.lock.acquire(ctx, false) }

// Do holds a permit while fn runs, as [Mutex.Do] does.
func (s *Semaphore) Do(ctx context.Context, fn func(context.Context, *Lease) error) error {
	return s.lock.do(ctx, fn)
}

// leadingSlot returns the slot that most of the holding nodes offer, and those
// nodes. Every other kind of lock has only slot 0.
func leadingSlot(offers []offer, holding nodeSet) (slot int, nodes nodeSet) {
	for rest, i := holding, 0; rest != 0; i++ {
		if !rest.has(i) {
			continue
		}
		var same nodeSet
		for j := i; j < len(offers); j++ {
			if rest.has(j) && offers[j].slot == offers[i].slot {
				same = same.with(j)
			}
		}
		if rest &^= same; same.count() > nodes.count() {
			slot, nodes = offers[i].slot, same
		}
	}
	return slot, nodes
}

// leap moves on after a majority offered different slots, and reports whether it
// did. No slot before the quorum-th nearest offer is free on a majority.
func (a *acquisition) leap() bool {
	permits, quorum, c := a.lock.permits, a.lock.client.quorum, a.claim
	if permits < 2 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var distances []int
	for i, holding := 0, c.live(a.lock.client.now()); i < len(a.bid.offers); i++ {
		if holding.has(i) {
			distances = append(distances, (a.bid.offers[i].slot-a.slot+permits)%permits)
		}
	}
	if len(distances) < quorum {
		return false
	}
	slices.Sort(distances)
	a.slot = (a.slot + distances[quorum-1]) % permits
	a.leapt += distances[quorum-1]
	return true
}

// lapped reports, once for each time, that the leaps have gone twice round the
// slots, so that none is free on a majority. Once could be rivals' doing.
func (a *acquisition) lapped() bool {
	if a.leapt == 0 || a.leapt < 2*a.lock.permits {
		return false
	}
	a.leapt = 0
	return true
}
