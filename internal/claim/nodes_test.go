package claim

// Properties of deadlines, over seeded random input.

import (
	"testing"
	"time"

	"github.com/redlock/redlock/internal/lab/sample"
)

func present(s sample.Source) Instant {
	return Instant{Mono: s.UpTo(sample.Year), Wall: 55*sample.Year + s.UpTo(sample.Year)}
}

// near is a deadline that may have passed on either clock, or was never set.
func near(s sample.Source, now Instant) Instant {
	if s.IntN(8) == 0 {
		return Instant{}
	}
	deadline := now.Add(s.UpTo(time.Minute) - 10*time.Second)
	if s.IntN(3) == 0 { // The wall clock has jumped since it was set.
		deadline.Wall += s.UpTo(time.Minute) - 30*time.Second
	}
	return deadline
}

func liveOnBothClocks(deadline, now Instant) bool {
	return now.Mono < deadline.Mono && now.Wall < deadline.Wall
}

func TestDeadlinePassesOnEitherClock(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		now, span := present(s), s.Span()
		deadline, early, late := now.Add(span), s.UpTo(span-1), span+s.UpTo(span)
		for name, c := range map[string]struct {
			then Instant
			live bool
		}{
			"early":                        {now.Add(early), true},
			"on the dot":                   {deadline, false},
			"after a short suspend":        {Instant{now.Mono, now.Wall + early}, true},
			"after a long suspend":         {Instant{now.Mono, now.Wall + late}, false},
			"early, with a clock put back": {Instant{now.Mono + early, now.Wall - late}, true},
			"late, with a clock put back":  {Instant{now.Mono + late, now.Wall - late}, false},
		} {
			if deadline.After(c.then) != c.live || (Instant{}).After(c.then) {
				t.Fatalf("%s: %+v at %+v should be live: %t", name, deadline, c.then, c.live)
			}
		}
	})
}

func TestConfirmationNeverShortensAndGuardedOneNeverRevives(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		now := present(s)
		old, promised, guarded := near(s, now), near(s, now), s.IntN(2) == 0
		got, counts := confirmed(old, promised, now, guarded)
		want := old
		wantCounts := liveOnBothClocks(promised, now) && (!guarded || liveOnBothClocks(old, now))
		if wantCounts && promised.Left(now) > old.Left(now) {
			want = promised
		}
		if got != want || counts != wantCounts {
			t.Fatalf("confirmed(%+v, %+v, %+v, %t) = %+v, %t", old, promised, now, guarded, got, counts)
		}
	})
}

func TestLeaseIsValidOnlyWhileMajorityOfDeadlinesAreLive(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		now := present(s)
		deadlines := make([]Instant, 1+s.IntN(MaxNodes))
		for i := range deadlines {
			deadlines[i] = near(s, now)
		}
		hasMajority := func(then Instant) bool {
			live := 0
			for _, deadline := range deadlines {
				if liveOnBothClocks(deadline, then) {
					live++
				}
			}
			return 2*live > len(deadlines)
		}
		until := (&Rule{Nodes: len(deadlines)}).validUntil(deadlines, nil, now)
		left := max(until.Left(now), 1)
		for _, then := range []Instant{now, now.Add(left - 1), now.Add(left), now.Add(s.UpTo(time.Minute))} {
			if until.After(then) != hasMajority(then) {
				t.Fatalf("%+v, as of %+v, gives %+v, which is wrong at %+v", deadlines, now, until, then)
			}
		}
		// Once the wall clock jumps again it may end early, but never late.
		then := now.Add(s.UpTo(20 * time.Second))
		if then.Wall += s.UpTo(time.Minute) - 30*time.Second; until.After(then) && !hasMajority(then) {
			t.Fatalf("%+v, as of %+v, gives %+v, which is still live at %+v", deadlines, now, until, then)
		}
	})
}

func TestNodeSetHoldsEveryNode(t *testing.T) {
	var set NodeSet
	for i := range MaxNodes {
		if set.Has(i) || !First(MaxNodes).Has(i) {
			t.Fatalf("node %d is in %b, or not in the set of all", i, set)
		}
		if set |= Only(i); !set.Has(i) || set.Count() != i+1 {
			t.Fatalf("after adding node %d: %b, of %d", i, set, set.Count())
		}
	}
}
