// What a run did and found, for people to read.

package faultcheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/history"
)

// A Result is the outcome of one run. It passed if there are no Violations.
type Result struct {
	Seed       uint64
	Nodes      int
	Policy     string
	Counts     Counts
	Violations []history.Violation
	Suspects   map[history.Invariant][]string // The faults just before its first violation.
}

// String is one line for a run that passed. For one that failed it adds the first
// violation of each invariant, and the faults that led up to it.
func (r Result) String() string {
	text := fmt.Sprintf("seed %d (%d nodes, %s): %v, %d leases, %d faults, %d violations",
		r.Seed, r.Nodes, r.Policy, r.Counts.Time.Round(time.Second), r.Counts.Leases.Total(), r.Counts.Faults.Total(), len(r.Violations))
	if len(r.Violations) == 0 {
		return text
	}
	broken := map[history.Invariant]int{}
	for _, v := range r.Violations {
		broken[v.Invariant]++
	}
	for _, v := range firstOfEach(r.Violations) {
		text += fmt.Sprintf("\n  first of %d: %v\n    faults just before:", broken[v.Invariant], v)
		for _, f := range r.Suspects[v.Invariant] {
			text += "\n      " + f
		}
	}
	return text
}

// firstOfEach returns the first violation of each invariant.
func firstOfEach(violations []history.Violation) (firsts []history.Violation) {
	for _, v := range violations {
		if !slices.ContainsFunc(firsts, func(first history.Violation) bool { return first.Invariant == v.Invariant }) {
			firsts = append(firsts, v)
		}
	}
	return firsts
}

func suspects(faults []fault, at time.Duration) (lines []string) {
	for _, f := range slices.SortedFunc(slices.Values(faults), byStart) {
		if f.at <= at && f.end() >= at-2*guard {
			lines = append(lines, f.String())
		}
	}
	return lines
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
	Time   time.Duration // On the run's own clock.
	Leases Tally         // By kind.
	Faults Tally         // Those inflicted, not those skipped.
	Events Tally
}

// Sum adds up the counts of several runs.
func Sum(results []Result) Counts {
	sum := Counts{Leases: Tally{}, Faults: Tally{}, Events: Tally{}}
	add := func(to, from Tally) {
		for name, n := range from {
			to[name] += n
		}
	}
	for _, r := range results {
		sum.Time += r.Counts.Time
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
	c := Counts{Leases: Tally{}, Faults: Tally{}, Events: Tally{"writes accepted": len(h.Writes), "leaders sighted": len(h.Sightings)}}
	if len(h.Calm) > 0 {
		c.Events["pairs judged for order"], c.Events["calms judged for progress"] = h.OrderedPairs(), len(h.LongCalms())
	}
	for _, v := range h.Vacancies {
		c.Events["free by "+v.Call]++
	}
	note := func(event string, happened bool) {
		if happened {
			c.Events[event]++
		}
	}
	// Readers of one client that have the same fence come from one grant.
	type seat struct {
		client int
		fence  uint64
	}
	readers := map[seat]int{}
	for _, l := range h.Leases {
		if l.Kind == history.Reader {
			s := seat{l.Client, l.Fence}
			readers[s]++
			note("shared seats", readers[s] == 2)
		}
		note("weights above 1", l.Weight > 1)
		note("downgraded", l.Downgraded != 0)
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
