package watchdog

import (
	"testing"
	"time"

	"github.com/redlock/redlock/internal/lab/sample"
)

func TestEachEntryIsVisitedOnceAtItsEarliestTime(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		plan := newSchedule()
		entries, want := make([]Entry, 8), map[*Entry]time.Duration{}
		visitFirst := func() {
			v := plan.first()
			due := v.due
			for _, e := range plan.take(v, nil) {
				if wanted, planned := want[e]; !planned || wanted != due {
					t.Fatalf("a visit at %d is for an entry due at %d (planned: %t)", due, wanted, planned)
				}
				delete(want, e)
			}
			for _, wanted := range want {
				if wanted <= due {
					t.Fatalf("a visit at %d passed an entry due at %d", due, wanted)
				}
			}
		}
		for range 30 {
			if plan.first() != nil && s.IntN(5) == 0 {
				visitFirst()
			}
			e, due := &entries[s.IntN(len(entries))], time.Duration(s.IntN(5))
			if s.IntN(4) == 0 {
				plan.remove(e)
				delete(want, e)
				continue
			}
			if old, planned := want[e]; !planned || due < old {
				want[e] = due
			}
			plan.add(e, due, 0)
		}
		for plan.first() != nil {
			visitFirst()
		}
		if len(want) > 0 || len(plan.byDue) > 0 {
			t.Fatalf("%d entries were not visited, and %d visits are left", len(want), len(plan.byDue))
		}
	})
}
