// Who is served, and when. A fault may cost a waiter its place or its turn, so
// these promises are judged only in calms and after the last fault.

package history

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sort"
	"time"
)

// OrderedPairs counts the pairs of leases whose order Judge checks.
func (h History) OrderedPairs() (pairs int) {
	for range newJudge(h).orderedPairs() {
		pairs++
	}
	return pairs
}

func (j *judge) checkOrder() {
	for waiter, later := range j.orderedPairs() {
		if later.Granted < waiter.Granted {
			j.report(Order, later.Granted, fmt.Sprintf("%s passed %s, which had asked %v earlier", later.ID, waiter.ID, later.Asked-waiter.Asked), waiter, later)
		}
	}
}

// orderedPairs yields each waiter with each rival that asked while it was in line.
// A MultiMutex is not in line for all of its names, a Resume has the lock already,
// and a revocation can take a grant back from a waiter.
func (j *judge) orderedPairs() iter.Seq2[*Lease, *Lease] {
	return func(yield func(waiter, later *Lease) bool) {
		for _, name := range slices.Sorted(maps.Keys(j.byName)) {
			leases := slices.SortedFunc(slices.Values(j.byName[name]), func(a, b *Lease) int { return cmp.Compare(a.Asked, b.Asked) })
			for i, waiter := range leases {
				if !waiter.Waited || waiter.Kind == Multi {
					continue
				}
				end := j.calmUntil(waiter.Asked)
				if r, found := j.revocations[name].firstToReach(waiter.Asked); found {
					end = min(end, r.Began)
				}
				for _, later := range leases[i+1:] {
					if later.Asked >= min(waiter.Granted, end) {
						break
					}
					rivals := later.Asked > waiter.Asked+j.HeadStart && later.Resumes == "" && conflict(waiter, later)
					if rivals && min(waiter.Granted, later.Granted) < end && !yield(waiter, later) {
						return
					}
				}
			}
		}
	}
}

// calmUntil returns the end of the calm at t, or t if there is none.
func (j *judge) calmUntil(t time.Duration) time.Duration {
	if i := sort.Search(len(j.Calm), func(i int) bool { return j.Calm[i].To >= t }); i < len(j.Calm) && j.Calm[i].has(t) {
		return j.Calm[i].To
	}
	return t
}

// LongCalms returns the calms in which Judge checks progress.
func (h History) LongCalms() []Period {
	return slices.DeleteFunc(slices.Clone(h.Calm), func(p Period) bool { return p.To-p.From < h.Patience })
}

func (j *judge) checkProgress() {
	after := func(t time.Duration) int {
		return sort.Search(len(j.leases), func(i int) bool { return j.leases[i].Granted > t })
	}
	for _, calm := range j.LongCalms() {
		for _, starved := range j.unserved(j.leases[after(calm.From):after(calm.To)]) {
			j.report(Progress, calm.From, fmt.Sprintf("%s got no lease in a calm until %s", starved, stamp(calm.To)))
		}
	}
	for _, starved := range j.Starved() {
		j.report(Progress, j.Healed, starved+" got no lease")
	}
}

// Starved returns the names and clients that are still owed a lease asked for after Healed.
func (h History) Starved() []string {
	var leases []*Lease
	for i := range h.Leases {
		if h.Leases[i].Asked > h.Healed {
			leases = append(leases, &h.Leases[i])
		}
	}
	return h.unserved(leases)
}

// unserved returns the names and clients that have none of the leases that were seen valid.
func (h History) unserved(leases []*Lease) (starved []string) {
	names, clients := map[string]bool{}, map[int]bool{}
	for _, l := range leases {
		if l.Seen != 0 {
			clients[l.Client] = true
			for _, name := range l.Names {
				names[name] = true
			}
		}
	}
	for _, name := range h.Names {
		if !names[name] {
			starved = append(starved, "name "+name)
		}
	}
	for client := range h.Clients {
		if !clients[client] {
			starved = append(starved, fmt.Sprint("client ", client))
		}
	}
	return starved
}
