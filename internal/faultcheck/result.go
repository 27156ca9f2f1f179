// What a run did and found, for people to read.

package faultcheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/history"
)

// A Result is the outcome of one run. It passed if there are no Violations.
type Result struct {
	Seed       uint64
	Nodes      int
	Policy     string
	Counts     Counts
	Violations []history.Violation
	faults     []fault
}

// String is one line for a run that passed. For one that failed it adds the first
// violations, and the faults that led up to the very first.
func (r Result) String() string {
	const shown = 3
	text := fmt.Sprintf("seed %d (%d nodes, %s): %d leases, %d faults, %d violations",
		r.Seed, r.Nodes, r.Policy, r.Counts.Leases.Total(), r.Counts.Faults.Total(), len(r.Violations))
	if len(r.Violations) == 0 {
		return text
	}
	for _, v := range r.Violations[:min(shown, len(r.Violations))] {
		text += "\n  " + v.String()
	}
	text += "\n  faults just before the first:"
	at := r.Violations[0].At
	for _, f := range slices.SortedFunc(slices.Values(r.faults), byStart) {
		if f.at <= at && f.at+f.lasts >= at-2*guard {
			text += "\n    " + f.String()
		}
	}
	return text
}

// A Tally counts things by name.
type Tally map[string]int

// Total adds up the counts.
func (t Tally) Total() (total int) {
	for _, n := range t {
		total += n
	}
	return total
}

func (t Tally) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%s %d", name, t[name]))
	}
	return strings.Join(parts, ", ")
}

// Counts says how much a verdict rests on.
type Counts struct {
	Leases Tally // By kind.
	Faults Tally // Those inflicted, not those skipped.
	Events Tally
}

// Sum adds up the counts of several runs.
func Sum(results []Result) Counts {
	sum := Counts{Tally{}, Tally{}, Tally{}}
	add := func(to, from Tally) {
		for name, n := range from {
			to[name] += n
		}
	}
	for _, r := range results {
		add(sum.Leases, r.Counts.Leases)
		add(sum.Faults, r.Counts.Faults)
		add(sum.Events, r.Counts.Events)
	}
	return sum
}

func (c Counts) String() string {
	return fmt.Sprintf("%d leases: %v\n%d faults: %v\nalso: %v", c.Leases.Total(), c.Leases, c.Faults.Total(), c.Faults, c.Events)
}

func count(h history.History, faults []fault) Counts {
	c := Counts{Tally{}, Tally{}, Tally{"writes accepted": len(h.Writes), "leaders sighted": len(h.Sightings)}}
	note := func(event string, happened bool) {
		if happened {
			c.Events[event]++
		}
	}
	for _, l := range h.Leases {
		c.Leases[string(l.Kind)]++
		note("minimum holds", l.HeldUntil != 0)
		note("detached", l.Detached)
		note("resumed", l.Resumes != "")
		note("never unlocked", l.GivenUp == 0)
		note("expired", l.GivenUp > l.Promised)
	}
	for _, r := range h.Revocations {
		note("forced unlocks", r.Succeeded)
	}
	for _, f := range faults {
		c.Faults[f.kind.name]++
	}
	return c
}
