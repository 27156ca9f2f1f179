// The schedule of a run, as a pure function of its seed.

package faultcheck

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// meanGap is the average time between the starts of two faults. Most last
// several times as long, so they overlap.
const meanGap = 130 * time.Millisecond

type plan struct {
	nodes  int
	policy string // The nodes' eviction policy.
	faults []fault
}

// A fault is one entry of a schedule. Each kind uses the fields that it needs.
type fault struct {
	kind      *faultKind
	at, lasts time.Duration
	nodes     []int
	clients   []int
	delay     time.Duration
}

func (f fault) String() string {
	text := fmt.Sprintf("%.3fs to %.3fs: %s", f.at.Seconds(), (f.at + f.lasts).Seconds(), f.kind.name)
	if f.kind.target != onClient {
		text += fmt.Sprint(", nodes ", f.nodes)
	}
	if f.kind.target != onNodes {
		text += fmt.Sprint(", clients ", f.clients)
	}
	if f.kind.delays {
		text += fmt.Sprint(", by ", f.delay.Round(ms))
	}
	return text
}

// newPlan varies the cluster so that any three seeds in a row have every size
// and every policy, and any nine have every pair.
func newPlan(seed uint64, duration time.Duration) plan {
	p := plan{
		nodes:  []int{4, 5, 3}[seed%3],
		policy: []string{"noeviction", "volatile-lru", "allkeys-lru"}[(seed%3+seed/3)%3],
	}
	// Dealing from a deck, unlike throwing dice, brings every kind up in a short run.
	var deck []*faultKind
	for _, kind := range faultKinds {
		if !kind.evicts || p.policy != "noeviction" {
			deck = append(deck, slices.Repeat([]*faultKind{kind}, kind.weight)...)
		}
	}
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	for at := upTo(2 * meanGap); at < duration; at += upTo(2 * meanGap) {
		dealt := len(p.faults) % len(deck)
		if dealt == 0 {
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		kind := deck[dealt]
		f := fault{
			kind: kind, at: at, lasts: upTo(kind.longest), delay: upTo(nodeTimeout * 5 / 4),
			nodes:   random.Perm(p.nodes)[:kind.reach(random, p.nodes)],
			clients: random.Perm(clients),
		}
		if kind.target == onClient || kind.target == onLinks && random.IntN(4) != 0 {
			f.clients = f.clients[:1]
		}
		p.faults = append(p.faults, f)
	}
	return p
}

// A reach picks how many of n nodes a fault hits.
type reach func(random *rand.Rand, n int) int

func oneNode(*rand.Rand, int) int { return 1 }

func anyNodes(random *rand.Rand, n int) int { return 1 + random.IntN(n) }

func halfTheNodes(random *rand.Rand, n int) int { return (n + random.IntN(2)) / 2 }

func mostNodes(random *rand.Rand, n int) int { return n - random.IntN((n+1)/2) }

// mostlyOneNode leaves a quorum often enough for locks to be granted.
func mostlyOneNode(random *rand.Rand, n int) int {
	if random.IntN(5) == 0 {
		return anyNodes(random, n)
	}
	return 1
}
