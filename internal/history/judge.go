// The judge, and the invariants that compare single events. spans.go has those
// that compare intervals.

package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"
)

// Judge returns every violation in h, earliest first.
func Judge(h History) []Violation {
	j := judge{History: h, byName: map[string][]*Lease{}, resumer: map[string]*Lease{}}
	leases := make([]*Lease, len(h.Leases))
	for i := range h.Leases {
		leases[i] = &h.Leases[i]
	}
	slices.SortStableFunc(leases, func(a, b *Lease) int { return cmp.Compare(a.Granted, b.Granted) })
	for _, l := range leases {
		for _, name := range l.Names {
			j.byName[name] = append(j.byName[name], l)
		}
		j.checkResume(l)
	}
	for _, name := range slices.Sorted(maps.Keys(j.byName)) {
		j.checkSpans(name)
		j.checkFences(name)
	}
	j.checkRevocations()
	j.checkSightings()
	j.checkWrites()
	for _, starved := range h.Starved() {
		j.report(Progress, h.Healed, starved+" got no lease")
	}
	slices.SortStableFunc(j.found, func(a, b Violation) int { return cmp.Compare(a.At, b.At) })
	return j.found
}

type judge struct {
	History
	byName  map[string][]*Lease // In order of Granted.
	resumer map[string]*Lease   // By the ID of a detached lease, the first to take it up.
	found   []Violation
}

func (j *judge) report(broken Invariant, at time.Duration, detail string, leases ...*Lease) {
	j.found = append(j.found, Violation{Invariant: broken, At: at, Detail: detail, Leases: leases})
}

// sharing is the kind that l may share a name with, if any.
func (l *Lease) sharing() Kind {
	if l.Kind == Reader || l.Kind == Permit && l.Permits > 1 {
		return l.Kind
	}
	return ""
}

func conflict(a, b *Lease) bool { return a.sharing() == "" || a.sharing() != b.sharing() }

// checkFences compares each lease with those that certainly came before it. A
// lease that was never seen valid may have been won long before its client got
// to look, so only those granted before it was asked for count.
func (j *judge) checkFences(name string) {
	leases := j.byName[name]
	// highest[i] holds the highest fence of each way of sharing among leases[:i].
	highest := make([]map[Kind]*Lease, len(leases)+1)
	highest[0] = map[Kind]*Lease{}
	for i, l := range leases {
		highest[i+1] = maps.Clone(highest[i])
		if top := highest[i][l.sharing()]; top == nil || top.Fence < l.Fence {
			highest[i+1][l.sharing()] = l
		}
	}
	for _, l := range leases {
		after := l.Asked
		if l.Seen != 0 {
			after = l.Granted
		}
		earlier := highest[sort.Search(len(leases), func(i int) bool { return leases[i].Granted >= after })]
		for _, sharing := range []Kind{"", Reader, Permit} {
			if top := earlier[sharing]; top != nil && conflict(top, l) && top.Fence >= l.Fence {
				j.report(FenceOrder, l.Granted, fmt.Sprintf("on %s, %d came after %d", name, l.Fence, top.Fence), top, l)
			}
		}
	}
}

func (j *judge) checkResume(l *Lease) {
	if first := j.resumer[l.Resumes]; first != nil {
		j.report(OneResume, l.Granted, "the handle of "+l.Resumes+" was resumed twice", first, l)
	} else if l.Resumes != "" {
		j.resumer[l.Resumes] = l
	}
}

// validThroughout returns the leases on name that were valid for all of a call.
func (j *judge) validThroughout(name string, began, ended time.Duration) (leases []*Lease) {
	for _, l := range j.byName[name] {
		if l.Granted < began && l.Seen > ended {
			leases = append(leases, l)
		}
	}
	return leases
}

func (j *judge) checkRevocations() {
	for _, r := range j.Revocations {
		if !r.Succeeded {
			continue
		}
		for _, l := range j.validThroughout(r.Name, r.Began, r.Ended) {
			j.report(Revoked, r.Ended, fmt.Sprintf("it outlived a ForceUnlock of %s begun at %s", r.Name, stamp(r.Began)), l)
		}
	}
}

func (j *judge) checkSightings() {
	for _, s := range j.Sightings {
		for _, l := range j.validThroughout(s.Name, s.Began, s.Ended) {
			if l.ID != s.Value {
				j.report(OneLeader, s.Ended, fmt.Sprintf("a call begun at %s named %s", stamp(s.Began), s.Value), l)
			}
		}
	}
}

func (j *judge) checkWrites() {
	versions := map[string]int{}
	for _, w := range j.Writes {
		if version := versions[w.Name]; w.Base != version {
			j.report(KeptWrites, w.At, fmt.Sprintf("%s read version %d of %s and overwrote version %d", w.Lease, w.Base, w.Name, version))
		}
		versions[w.Name]++
	}
}

// Starved returns the names and clients that are still owed a lease: one asked
// for after Healed, and seen valid.
func (h History) Starved() (starved []string) {
	names, clients := map[string]bool{}, map[int]bool{}
	for _, l := range h.Leases {
		if l.Asked > h.Healed && l.Seen != 0 {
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
