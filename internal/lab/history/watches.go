// What watchers see. They may also be shown an attempt that had a majority and gave
// up. Its fence was never proven, so only terms that match a lease are judged.

package history

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
)

// A place orders the terms of a name, and a leader's values within its term.
type place struct {
	lease   *Lease
	version int
}

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(p.lease.Fence, other.lease.Fence), cmp.Compare(p.version, other.version))
}

func (p place) String() string {
	return fmt.Sprintf("version %d of fence %d", p.version, p.lease.Fence)
}

// A move is a watcher's step from one place to the next that it showed.
type move struct {
	Watch
	from, to place
	Period   // From the grant of the first lease until the second was shown.
}

// WatchedMoves counts the steps of watchers that Judge checks for order, and those that it also checks for gaps.
func (h History) WatchedMoves(call string) (all, calm int) {
	j := newJudge(h)
	for m := range j.moves() {
		if m.Call != call {
			continue
		}
		if all++; j.isCalm(m.Period) {
			calm++
		}
	}
	return all, calm
}

func (j *judge) isCalm(p Period) bool { return p.From < p.To && j.calmUntil(p.From) >= p.To }

func (j *judge) checkWatches() {
	owed := map[string][]place{}
	for m := range j.moves() {
		if m.to.compare(m.from) < 0 {
			j.report(WatchOrder, m.To, fmt.Sprintf("%s of %s showed %v after %v", m.Call, m.Name, m.to, m.from), m.from.lease, m.to.lease)
		}
		if !j.isCalm(m.Period) { // A fault may lose the nodes' messages.
			continue
		}
		if owed[m.Name] == nil {
			owed[m.Name] = j.places(m.Name)
		}
		places := owed[m.Name]
		next, found := slices.BinarySearchFunc(places, m.from, place.compare)
		if found {
			next++
		}
		if next < len(places) && places[next].compare(m.to) < 0 {
			j.report(WatchGaps, m.To, fmt.Sprintf("%s of %s went from %v to %v, and missed %v", m.Call, m.Name, m.from, m.to, places[next]), places[next].lease)
		}
	}
}

// places returns, in order, each term of the name and each value for which Proclaim returned nil.
func (j *judge) places(name string) (places []place) {
	for _, l := range j.byName[name] {
		places = append(places, place{l, 0})
		for i, returned := range l.Proclaimed {
			if returned != 0 {
				places = append(places, place{l, i + 1})
			}
		}
	}
	slices.SortFunc(places, place.compare)
	return places
}

func (j *judge) moves() iter.Seq[move] {
	return func(yield func(move) bool) {
		leases := map[string]map[Holder]*Lease{}
		for _, w := range j.Watches {
			if leases[w.Name] == nil {
				leases[w.Name] = map[Holder]*Lease{}
				for _, l := range j.byName[w.Name] {
					leases[w.Name][l.holder()] = l
				}
			}
			var last place
			for _, term := range w.Terms {
				next := place{leases[w.Name][term.Holder], term.Version}
				if next.lease == nil || next == last {
					continue
				}
				if last.lease != nil && !yield(move{w, last, next, Period{min(last.lease.Granted, term.At), term.At}}) {
					return
				}
				last = next
			}
		}
	}
}
