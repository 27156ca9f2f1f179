package redlock

import (
	"math/rand/v2"
	"testing"
)

func TestFenceIsProvenExactlyWhenMajorityRoseToIt(t *testing.T) {
	const marks = 4 // Few, so that offers often agree.
	sample(t, func(s sampler) {
		offers := make([]offer, 1+s.IntN(7))
		holding := nodeSet(s.Uint32() | s.Uint32())
		usual := 1 + s.Uint64N(marks)
		for i := range offers {
			offers[i] = offer{floor: s.Uint64N(marks), fence: usual}
			switch s.IntN(8) {
			case 0:
				offers[i].fence = 1 + s.Uint64N(marks)
			case 1:
				offers[i].floor = unknownFloor
			}
		}
		var want uint64
		for fence := uint64(1); fence <= marks; fence++ {
			rose := 0
			for i, o := range offers {
				if holding.has(i) && o.floor < fence && o.fence == fence {
					rose++
				}
			}
			if 2*rose > len(offers) {
				want = fence
			}
		}
		if got := provenFence(offers, holding, majority(len(offers))); got != want {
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
		quorum := majority(len(marks))
		var last uint64
		for now := range uint64(40) {
			offers := make([]offer, len(marks))
			var holding nodeSet
			var seen uint64
			proposal := 1 + 5*now + random.Uint64N(30)
			for _, i := range random.Perm(len(marks))[:1+random.IntN(len(marks))] {
				if random.IntN(6) == 0 {
					proposal = 1 + 5*now + random.Uint64N(30)
				}
				offers[i], holding = offer{floor: marks[i], fence: proposal}, holding.with(i)
				marks[i] = max(marks[i], proposal)
				seen = max(seen, marks[i])
			}
			fence := provenFence(offers, holding, quorum)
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
func raiseFence(random *rand.Rand, marks []uint64, offers []offer, holding nodeSet, fence uint64) uint64 {
	for i := range marks {
		if holding.has(i) && random.IntN(5) > 0 {
			marks[i], offers[i] = max(marks[i], fence), offers[i].merge(offer{floor: unknownFloor, fence: fence})
		}
	}
	return provenFence(offers, holding, majority(len(marks)))
}

func TestFenceArgumentsCompareLikeNumbers(t *testing.T) {
	sample(t, func(s sampler) {
		a, b := s.Uint64N(1<<fenceBits)>>s.IntN(fenceBits), s.Uint64N(1<<fenceBits)>>s.IntN(fenceBits)
		textA := string(appendDecimal(nil, a, fenceDigits))
		textB := string(appendDecimal(nil, b, fenceDigits))
		if (textA < textB) != (a < b) || new(numberReader).read(textA) != a {
			t.Fatalf("%d and %d are written %q and %q", a, b, textA, textB)
		}
	})
}
