package claim

import (
	"math/rand/v2"
	"testing"

	"github.com/redlock/redlock/internal/lab/sample"
)

func majorityOf(nodes int) func(NodeSet) bool {
	return func(set NodeSet) bool { return set.Count() >= Majority(nodes) }
}

func TestFenceIsProvenExactlyWhenMajorityRoseToIt(t *testing.T) {
	const marks = 4 // Few, so that offers often agree.
	sample.Many(t, func(s sample.Source) {
		offers := make([]Offer, 1+s.IntN(7))
		holding := NodeSet(s.Uint32()|s.Uint32()) & First(len(offers))
		usual := 1 + s.Uint64N(marks)
		for i := range offers {
			offers[i] = Offer{Floor: s.Uint64N(marks), Fence: usual}
			switch s.IntN(8) {
			case 0:
				offers[i].Fence = 1 + s.Uint64N(marks)
			case 1:
				offers[i].Floor = UnknownFloor
			}
		}
		var want uint64
		for fence := uint64(1); fence <= marks; fence++ {
			rose := 0
			for i, o := range offers {
				if holding.Has(i) && o.Floor < fence && o.Fence == fence {
					rose++
				}
			}
			if 2*rose > len(offers) {
				want = fence
			}
		}
		if got := provenFence(offers, holding, majorityOf(len(offers))); got != want {
			t.Fatalf("%+v, of which %b hold: got %d, want %d", offers, holding, got, want)
		}
	})
}

// Leases follow each other on changing majorities. Proposals come from clocks that
// disagree, may differ by node as after a hand-off, and some attempts are abandoned.
func TestProvenFencesRiseInAnyHistory(t *testing.T) {
	t.Parallel()
	var inOneRound, inTwo int
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		marks := make([]uint64, 1+random.IntN(7))
		var last uint64
		for now := range uint64(40) {
			offers := make([]Offer, len(marks))
			var holding NodeSet
			var seen uint64
			proposal := 1 + 5*now + random.Uint64N(30)
			for _, i := range random.Perm(len(marks))[:1+random.IntN(len(marks))] {
				if random.IntN(6) == 0 {
					proposal = 1 + 5*now + random.Uint64N(30)
				}
				offers[i], holding = Offer{Floor: marks[i], Fence: proposal}, holding|Only(i)
				marks[i] = max(marks[i], proposal)
				seen = max(seen, marks[i])
			}
			fence := provenFence(offers, holding, majorityOf(len(marks)))
			if fence != 0 {
				inOneRound++
			} else if fence = raiseFence(random, marks, offers, holding, seen+1); fence != 0 {
				inTwo++
			} else {
				continue
			}
			if fence <= last {
				t.Fatalf("seed %d, lease %d: fence %d follows %d", seed, now, fence, last)
			}
			last = fence
		}
	}
	if inOneRound < 1000 || inTwo < 1000 {
		t.Fatalf("only %d fences were proven in one round, and %d in two", inOneRound, inTwo)
	}
}

// raiseFence plays a second round, which some of the holding nodes miss.
func raiseFence(random *rand.Rand, marks []uint64, offers []Offer, holding NodeSet, fence uint64) uint64 {
	for i := range marks {
		if holding.Has(i) && random.IntN(5) > 0 {
			marks[i], offers[i] = max(marks[i], fence), offers[i].merge(Offer{Floor: UnknownFloor, Fence: fence})
		}
	}
	return provenFence(offers, holding, majorityOf(len(marks)))
}
