package call

import (
	"math/rand/v2"
	"testing"

	"github.com/redlock/redlock/internal/wire"
)

// enter starts a lease inside outer, as awaitTurn does, unless another is in the way.
func enter(ts *turns, t *turn) *Lease {
	_, leave := ts.join(t)
	defer leave()
	if ts.blocks(t) {
		return nil
	}
	lease := &Lease{turn: t}
	ts.begin(lease)
	return lease
}

// stepsToNest counts the turns that are looked at, to nest so many locks of a kind in one writer.
func stepsToNest(t *testing.T, kind wire.Kind, depth int) (steps int) {
	var ts turns
	lease := enter(&ts, newTurn(&Spec{Kind: wire.Mutex, Names: []string{"job"}}, new(Lease)))
	for range depth {
		inner := newTurn(&Spec{Kind: kind, Names: []string{"job"}}, lease)
		for rival := range ts.rivals(inner) {
			for range inner.climb(rival.depth) {
				steps++
			}
		}
		if lease = enter(&ts, inner); lease == nil {
			t.Fatal("a call waits for a lease that it is nested in")
		}
	}
	return steps
}

func TestReentryCostsInProportionToItsDepth(t *testing.T) {
	for _, kind := range []wire.Kind{wire.Mutex, wire.Read} {
		if few, many := stepsToNest(t, kind, 1000), stepsToNest(t, kind, 10_000); few == 0 || many > 15*few {
			t.Errorf("%s: %d steps for 1,000 levels and %d for 10,000", kind, few, many)
		}
	}
}

// excluded is the rule itself, with no shortcut.
func excluded(t *turn, live []*Lease) bool {
	outers := map[*Lease]bool{}
	for at := t; at != nil; at = at.outer.turn {
		outers[at.outer] = true
	}
	for _, lease := range live {
		if has := lease.turn.lock; !outers[lease] && countCommon(has.Names, t.lock.Names) > 0 && (has.Kind != wire.Read || t.lock.Kind != wire.Read) {
			return true
		}
	}
	return false
}

func TestTurnIsBlockedJustByTheLeasesThatItIsNotNestedIn(t *testing.T) {
	specs := []*Spec{
		{Kind: wire.Multi, Names: []string{"a", "b"}}, {Kind: wire.Mutex, Names: []string{"a"}}, {Kind: wire.Mutex, Names: []string{"b"}},
		{Kind: wire.Read, Names: []string{"a"}},
	}
	for seed := range uint64(100) {
		var ts turns
		var live []*Lease
		random, grant := rand.New(rand.NewPCG(seed, 0)), new(Lease)
		for step := range 200 {
			outer := grant
			if len(live) > 0 && random.IntN(10) > 0 {
				outer = live[max(len(live)-1-random.IntN(3), 0)]
			}
			inner := newTurn(specs[random.IntN(len(specs))], outer)
			want, lease := excluded(inner, live), enter(&ts, inner)
			if (lease == nil) != want {
				t.Fatalf("seed %d, step %d: blocked is %t, want %t", seed, step, lease == nil, want)
			}
			if lease != nil {
				live = append(live, lease)
			} else {
				i := random.IntN(len(live))
				ts.end(live[i])
				live = append(live[:i], live[i+1:]...)
			}
		}
	}
}
