package test

// Passing locks on at random, with slow links and nodes that come back with old data.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// A relay is one name, and what has become of its leases.
type relay struct {
	t       *testing.T
	size    int  // 1 for a mutex.
	forgets bool // Nodes may get old data.

	mu      sync.Mutex
	weights map[*redlock.Lease]int
	batons  []*baton
	fence   uint64 // The highest.
	counts  map[string]int
}

// A baton is a detached lease.
type baton struct {
	handle       string
	weight       int
	fence        uint64
	until        time.Time // Its lock is taken until then, unless somebody asks for it.
	asked, taken bool
}

type passer interface {
	resumer
	TryLock(ctx context.Context) (*redlock.Lease, error)
}

const relayTTL = 4 * time.Second

func (r *relay) lock(c *SimulatedClient, weight int) passer {
	if r.size == 1 {
		return c.Mutex("relay")
	}
	return c.Semaphore("relay", r.size, redlock.WithWeight(weight))
}

// granted checks a new lease against the valid ones, and against the batons that nobody has asked for.
func (r *relay) granted(lease *redlock.Lease, weight int, above uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.weights[lease] = weight
	used := 0
	for other, weight := range r.weights {
		if other.Err() == nil {
			used += weight
		}
	}
	for _, b := range r.batons {
		if !b.asked && !r.forgets && time.Now().Before(b.until) {
			used += b.weight
		}
	}
	if r.size == 1 {
		above = r.fence
	}
	if used > r.size || lease.Fence() <= above {
		r.t.Errorf("%d of %d are in use, and the fence %d follows %d", used, r.size, lease.Fence(), above)
	}
	r.fence = max(r.fence, lease.Fence())
}

// choose returns one of the latest batons, or nil.
func (r *relay) choose(dice *rand.Rand) *baton {
	r.mu.Lock()
	defer r.mu.Unlock()
	back := 1 + dice.IntN(r.size+1)
	if back > len(r.batons) {
		return nil
	}
	b := r.batons[len(r.batons)-back]
	b.asked = true
	return b
}

func (r *relay) took(b *baton, how string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case errors.Is(err, redlock.ErrInvalid):
		r.t.Error(err)
	case errors.Is(err, redlock.ErrLost):
		r.counts["lost"]++
	case err != nil:
	case b.taken && !r.forgets:
		r.t.Errorf("a baton was taken twice, and last %s", how)
	default:
		b.taken = true
		r.counts[how]++
	}
}

// leg locks, resumes or releases once, and mostly detaches what it gets.
func (r *relay) leg(ctx context.Context, c *SimulatedClient, dice *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(1+dice.IntN(3000))*time.Millisecond)
	defer cancel()
	var lease *redlock.Lease
	var err error
	var above uint64
	weight := 1 + dice.IntN(min(r.size, 2))
	if dice.IntN(2) == 0 {
		lease, _ = r.lock(c, weight).TryLock(ctx) // It is often taken.
	} else if b := r.choose(dice); b != nil && dice.IntN(3) == 0 {
		r.took(b, "released", c.Release(ctx, "relay", b.handle))
	} else if b != nil {
		lease, err = r.lock(c, weight).Resume(ctx, b.handle)
		weight, above = b.weight, b.fence
		r.took(b, "resumed", err)
	}
	if lease == nil {
		return
	}
	defer lease.Unlock(ctx) //nolint:errcheck // The lease may be lost.
	r.granted(lease, weight, above)
	time.Sleep(time.Duration(dice.IntN(100)) * time.Millisecond)
	b := &baton{handle: fmt.Sprint(dice.Uint64()), weight: weight, fence: lease.Fence(), until: lease.Until()}
	if dice.IntN(2) == 0 {
		b.handle, err = lease.Detach()
	} else {
		err = lease.DetachAs(ctx, b.handle)
	}
	if r.mu.Lock(); err == nil {
		r.batons = append(r.batons, b)
	}
	r.mu.Unlock()
}

// trouble slows or cuts a client's links, or has a node go back to its last snapshot.
func (r *relay) trouble(s *Simulation, clients []*SimulatedClient, dice *rand.Rand) {
	node := dice.IntN(3)
	link, lag := clients[dice.IntN(len(clients))].Machine.Links()[node], time.Duration(dice.IntN(40))*time.Millisecond
	switch roll := dice.IntN(40); {
	case roll == 0 && r.forgets:
		for i := range 1 + node {
			Must(r.t, s.Node(i).RestartFromSnapshot())
		}
	case roll < 4:
		Must(r.t, s.Node(node).Snapshot())
	case roll < 7:
		link.DelayRequests(40 * lag)
	case roll < 11:
		link.ResetConnections()
	case roll < 18:
		link.DelayReplies(lag)
	default:
		link.DelayRequests(lag)
	}
}

func TestRandomPassingKeepsExclusionAndUsesEachHandleOnce(t *testing.T) {
	for seed := range uint64(4) {
		size, forgets := []int{1, 3}[seed%2], seed/2%2 == 1
		t.Run(fmt.Sprintf("seed %d, size %d, old data %t", seed, size, forgets), func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				r := &relay{t: t, size: size, forgets: forgets, weights: map[*redlock.Lease]int{}, counts: map[string]int{}}
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				var clients []*SimulatedClient
				for range 4 {
					clients = append(clients, s.Connect(redlock.Config{TTL: relayTTL, RestartGuard: ShortSpan}))
				}
				for _, i := range s.All() {
					Must(t, s.Node(i).Snapshot())
				}
				var running sync.WaitGroup
				for i, client := range clients {
					running.Go(func() {
						for dice := rand.New(rand.NewPCG(seed, uint64(i+1))); ctx.Err() == nil; time.Sleep(time.Duration(dice.IntN(200)) * time.Millisecond) {
							r.leg(ctx, client, dice)
						}
					})
				}
				for dice := rand.New(rand.NewPCG(seed, 0)); ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
					r.trouble(s, clients, dice)
				}
				if running.Wait(); len(r.counts) < 3 {
					t.Errorf("too little has happened: %v", r.counts)
				}
			})
		})
	}
}
