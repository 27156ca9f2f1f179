// The intervals in which a lease keeps rivals out, and their overlaps.
//
// A lease counts as valid for as long as it was promised, and not merely for as
// long as it was watched: a holder that is paused, killed or busy acts on the
// last Until that it read. Only the holder itself or a revocation cuts that short.

package history

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A span is an interval in which no conflicting lease may be valid.
type span struct {
	lease      *Lease
	mode       mode
	start, end time.Duration
	keeps      Invariant // Exclusion if the lease itself is valid in it.
}

// spans returns l's validity, and what it leaves behind when it is given up.
func (j *judge) spans(l *Lease) []span {
	honoured := j.honouredUntil(l, l.Promised)
	validEnd := max(l.Granted, l.Seen, min(honoured, cmp.Or(l.GivenUp, honoured)))
	held := l.mode()
	spans := []span{{l, held, l.Granted, validEnd, Exclusion}}
	if l.Downgraded != 0 { // The shared span starts where the exclusive one ends, so no writer fits between.
		held, spans[0].end = mode{sharing: Reader}, min(validEnd, l.Downgraded)
		spans = append(spans, span{l, held, l.Downgraded, validEnd, Exclusion})
	}
	if l.HeldUntil != 0 {
		spans = append(spans, span{l, held, validEnd, j.honouredUntil(l, l.HeldUntil), MinHold})
	}
	if l.Detached {
		spans = append(spans, span{l, held, validEnd, j.parkedUntil(l, honoured), Parked})
	}
	return slices.DeleteFunc(spans, func(s span) bool { return s.end <= s.start })
}

// parkedUntil cuts a promise made to a detached lease where a Resume may have ended it. One that finds the key gone frees the name too.
func (j *judge) parkedUntil(l *Lease, end time.Duration) time.Duration {
	if resumer := j.resumer[l.ID]; resumer != nil {
		end = min(end, resumer.Asked)
	}
	if claim, claimed := j.Claims[l.ID]; claimed {
		for _, loss := range j.KeyLosses {
			if loss.To >= l.Asked {
				end = min(end, max(claim, loss.From))
			}
		}
	}
	return end
}

// honouredUntil cuts a promise made to l at the start of the first revocation
// that can have hit it. One that failed may still take effect.
func (j *judge) honouredUntil(l *Lease, end time.Duration) time.Duration {
	for _, name := range l.Names {
		if r, found := j.threats[stake{name, l.Client}].firstToReach(l.Asked); found {
			end = min(end, r.Began)
		}
	}
	return end
}

// checkSpans sweeps over the spans of one name in order of their starts.
func (j *judge) checkSpans(name string) {
	var spans, open []span
	for _, l := range j.byName[name] {
		spans = append(spans, j.spans(l)...)
	}
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, next := range spans {
		open = slices.DeleteFunc(open, func(s span) bool { return s.end <= next.start })
		for _, s := range open {
			j.checkOverlap(name, s, next)
		}
		open = append(open, next)
		j.checkCapacity(name, open, next.start)
	}
}

func (j *judge) checkOverlap(name string, first, next span) {
	if first.lease == next.lease || first.mode.sharesWith(next.mode) {
		return
	}
	broken := first.keeps
	if broken == Exclusion {
		broken = next.keeps
	}
	j.report(broken, next.start, fmt.Sprintf("on %s, [%s, %s] overlaps [%s, %s]",
		name, stamp(first.start), stamp(first.end), stamp(next.start), stamp(next.end)), first.lease, next.lease)
}

// checkCapacity adds up the weights of the open spans. If their holders
// disagree on the semaphore's size, the largest is the bound.
func (j *judge) checkCapacity(name string, open []span, at time.Duration) {
	var holders []*Lease
	taken, permits := 0, 0
	for _, s := range open {
		if s.mode.sharing == Permit {
			holders = append(holders, s.lease)
			taken, permits = taken+s.mode.weight, max(permits, s.mode.permits)
		}
	}
	if taken > permits {
		j.report(Capacity, at, fmt.Sprintf("%s has %d permits, and %d are taken", name, permits, taken), holders...)
	}
}
