package history

import (
	"slices"
	"testing"
	"time"
)

func TestEachCorrectClientIsOwedALeaseWithinTheLimit(t *testing.T) {
	type grant struct {
		client int
		at     time.Duration
	}
	steady := []grant{{0, 120}, {0, 150}, {0, 180}}
	for name, test := range map[string]struct {
		grants []grant
		edit   func(*Lease)
		want   Wait // The longest, which is too long if it is over 40.
	}{
		"in time":                     {grants: []grant{{1, 140}, {1, 175}}, want: Wait{1, Period{100, 140}}},
		"the first comes late":        {grants: []grant{{1, 141}, {1, 175}}, want: Wait{1, Period{100, 141}}},
		"a stop in the middle":        {grants: []grant{{1, 110}, {1, 170}}, want: Wait{1, Period{110, 170}}},
		"a stop to the end":           {grants: []grant{{1, 110}, {1, 140}}, want: Wait{1, Period{140, 200}}},
		"served only outside":         {grants: []grant{{1, 90}, {1, 210}}, want: Wait{1, Period{100, 200}}},
		"only the stray is served":    {grants: []grant{{2, 130}, {2, 165}}, want: Wait{1, Period{100, 200}}},
		"leases that were never seen": {grants: []grant{{1, 130}, {1, 165}}, edit: unseen(101), want: Wait{1, Period{100, 200}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := Recovery{Cause: "a stray", Period: Period{100, 200}, Limit: 40}
			h := History{Clients: 2, Recoveries: []Recovery{r}}
			for _, g := range slices.Concat(steady, test.grants) {
				l := held(Reader, uint64(g.at), g.at, g.at+1, by(g.client))
				if g.client != 0 && test.edit != nil {
					test.edit(&l)
				}
				h.Leases = append(h.Leases, l)
			}
			if got := h.LongestWait(r); got != test.want {
				t.Errorf("the longest wait is %v, want %v", got, test.want)
			}
			broken := slices.ContainsFunc(Judge(h), func(v Violation) bool { return v.Invariant == Recovers })
			if want := test.want.To-test.want.From > r.Limit; broken != want {
				t.Errorf("judged broken: %t, want %t", broken, want)
			}
		})
	}
}
