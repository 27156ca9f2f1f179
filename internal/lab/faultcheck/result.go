// What a run did and found, for people to read.

package faultcheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/lab/history"
)

// A Result is the outcome of one run. It passed if there are no Violations.
type Result struct {
	Seed       uint64
	Setup      string // Such as "3 nodes, noeviction".
	Counts     Counts
	CutShort   []string // The faults that a group did not go through with. They are not counted.
	Violations []history.Violation
	Suspects   map[history.Invariant][]string // The faults just before its first violation.
}

// String is one line for a run that passed, and one for each fault cut short.
// For one that failed it adds the first
// violation of each invariant, and the faults that led up to it.
func (r Result) String() string {
	text := fmt.Sprintf("seed %d (%s): %v, %d leases, %d faults, %d violations",
		r.Seed, r.Setup, r.Counts.Time.Round(time.Second), r.Counts.Leases.Total(), r.Counts.Faults.Total(), len(r.Violations))
	for _, f := range r.CutShort {
		text += "\n  cut short: " + f
	}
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

	Failovers  []Failover
	Pauses     []history.Pause
	Recoveries []Recovery
	// Of the tries at free locks on a cache, outside the guard after a fault, how many were granted.
	FreeTries, FreeGrants int
}

// A Failover is how long it took to replace a master that crashed.
type Failover struct {
	Promotion time.Duration // From the crash until the group named a new master.
	Grant     time.Duration // From then until a lease on one of that master's names.
}

// spread needs at least one time.
func spread(times []time.Duration) string {
	times = slices.Sorted(slices.Values(times))
	return fmt.Sprintf("median %.2fs (%.2fs to %.2fs)", times[len(times)/2].Seconds(), times[0].Seconds(), times[len(times)-1].Seconds())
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
		sum.Failovers = append(sum.Failovers, r.Counts.Failovers...)
		sum.Pauses = append(sum.Pauses, r.Counts.Pauses...)
		sum.Recoveries = append(sum.Recoveries, r.Counts.Recoveries...)
		sum.FreeTries += r.Counts.FreeTries
		sum.FreeGrants += r.Counts.FreeGrants
		add(sum.Leases, r.Counts.Leases)
		add(sum.Faults, r.Counts.Faults)
		add(sum.Events, r.Counts.Events)
	}
	return sum
}

func (c Counts) String() string {
	text := fmt.Sprintf("%d leases: %v\n%d faults: %v\nalso: %v", c.Leases.Total(), c.Leases, c.Faults.Total(), c.Faults, c.Events)
	if len(c.Failovers) > 0 {
		var promotions, grants []time.Duration
		for _, f := range c.Failovers {
			promotions, grants = append(promotions, f.Promotion), append(grants, f.Grant)
		}
		text += fmt.Sprintf("\n%d failovers timed, with a restart guard of %v:\n  crash to promotion: %s\n  promotion to the next grant: %s",
			len(c.Failovers), guard, spread(promotions), spread(grants))
	}
	if len(c.Pauses) > 0 {
		text += "\n" + describePauses(c.Pauses)
	}
	if len(c.Recoveries) > 0 {
		text += "\n" + describeRecoveries(c.Recoveries)
	}
	if c.FreeTries > 0 {
		text += fmt.Sprintf("\nfree locks granted: %d of %d (%.2f%%)", c.FreeGrants, c.FreeTries, 100*float64(c.FreeGrants)/float64(c.FreeTries))
	}
	return text
}

func count(h history.History, faults []fault) Counts {
	c := Counts{Leases: Tally{}, Faults: Tally{}, Events: Tally{"writes accepted": len(h.Writes), "leaders sighted": len(h.Sightings)}}
	if len(h.Calm) > 0 {
		c.Events["pairs judged for order"], c.Events["calms judged for progress"] = h.OrderedPairs(), len(h.LongCalms())
	}
	for _, call := range []string{"Observe", "Watch"} {
		all, calm := h.WatchedMoves(call)
		if c.Events["changes seen by "+call] = all; calm > 0 {
			c.Events["changes judged for gaps"] += calm
		}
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
		note("leases of strays", l.Names[0] == strayName)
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
		note("forced unlocks", r.Succeeded && r.Target == nil)
		note("holders revoked", r.Succeeded && r.Target != nil)
	}
	for _, s := range h.Sightings {
		note("proclaimed values sighted", s.Version > 0)
	}
	for _, f := range faults {
		if f.refused == "" {
			c.Faults[f.kind.name]++
		}
	}
	return c
}
