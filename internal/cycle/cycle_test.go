package cycle

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/redlock/redlock/internal/wire"
)

// add has the call that arrived then carry a reader's lease on one name, and wait to write others.
func (p Picture) add(arrival int, breaks bool, holds string, wants ...string) {
	b, id := p[holds], wire.CallID{Arrival: uint64(arrival)}
	b.Posts = append(b.Posts, wire.Post{
		Call: wire.Call{ID: id, Kind: wire.Mutex, Breaks: breaks, Wants: wants},
		Hold: wire.Holding{Owner: wire.Owner{Arrival: id.Arrival}, Kind: wire.Read},
	})
	p[holds] = b
}

type caller struct {
	holds  string
	wants  []string
	breaks bool
}

// waitsForItself follows every wait among those present.
func waitsForItself(callers []caller, present []int, start int) bool {
	var reached []int
	for pending := []int{start}; len(pending) > 0; pending = pending[1:] {
		for _, i := range present {
			if slices.Contains(callers[pending[0]].wants, callers[i].holds) && !slices.Contains(reached, i) {
				reached, pending = append(reached, i), append(pending, i)
			}
		}
	}
	return slices.Contains(reached, start)
}

func TestCyclesAndVictimsAgreeWithFollowingEveryWait(t *testing.T) {
	victims := 0
	for seed := range uint64(500) {
		random, p := rand.New(rand.NewPCG(seed, 0)), Picture{}
		callers := make([]caller, 2+random.IntN(30))
		name := func() string { return strconv.Itoa(random.IntN(1 + len(callers)>>(seed%4))) }
		var all, staying, wantStuck, wantVictims, gotStuck, gotVictims []int
		for i := range callers {
			c := caller{name(), []string{name(), name()}[:1+random.IntN(2)], random.IntN(5) > 0}
			p.add(i, c.breaks, c.holds, c.wants...)
			if callers[i], all = c, append(all, i); !c.breaks {
				staying = append(staying, i)
			}
		}
		for i, c := range callers {
			if waitsForItself(callers, all, i) {
				wantStuck = append(wantStuck, i)
			}
			if with := append(slices.Clip(staying), i); c.breaks && waitsForItself(callers, with, i) {
				wantVictims = append(wantVictims, i)
			} else {
				staying = with
			}
		}
		for _, c := range p.Cycles() {
			gotStuck, gotVictims = appendArrivals(gotStuck, c.Calls), appendArrivals(gotVictims, c.Victims())
		}
		if !slices.Equal(gotStuck, wantStuck) || !slices.Equal(gotVictims, wantVictims) {
			t.Fatalf("seed %d: %v are stuck and %v fail, want %v and %v", seed, gotStuck, gotVictims, wantStuck, wantVictims)
		}
		victims += len(gotVictims)
	}
	if victims < 500 {
		t.Fatalf("there were only %d victims", victims)
	}
}

func TestChoosingVictimsCostsInProportionToTheCalls(t *testing.T) {
	// Each returns whether a call holds "a" and wants "b", or the other way round.
	for name, isFirst := range map[string]func(i, calls int) bool{
		"the youngest closes the ring": func(i, calls int) bool { return i < calls-1 },
		"the younger half":             func(i, calls int) bool { return i < calls/2 },
		"every other":                  func(i, _ int) bool { return i%2 == 0 },
	} {
		bytes := func(calls int) uint64 {
			p, want := Picture{}, []int(nil)
			for i := range calls {
				if isFirst(i, calls) {
					p.add(i, true, "a", "b")
				} else {
					p.add(i, true, "b", "a")
					want = append(want, i)
				}
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			victims := p.Cycles()[0].Victims()
			if runtime.ReadMemStats(&after); !slices.Equal(appendArrivals(nil, victims), want) {
				t.Fatalf("%s: %d calls fail, want %d", name, len(victims), len(want))
			}
			return after.TotalAlloc - before.TotalAlloc
		}
		if few, many := bytes(200), bytes(2000); many > 25*few {
			t.Errorf("%s: it took %d bytes, and %d for ten times the calls", name, few, many)
		}
	}
}

// appendArrivals keeps them sorted.
func appendArrivals(arrivals []int, calls []wire.CallID) []int {
	for _, id := range calls {
		arrivals = append(arrivals, int(id.Arrival))
	}
	slices.Sort(arrivals)
	return arrivals
}
