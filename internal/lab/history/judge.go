// The judge, and the invariants that compare single events. spans.go has those
// that compare intervals, service.go and recoveries.go those on who is served and when,
// watches.go those on what watchers see, and guards.go those on the pause after a loss.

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
	j := newJudge(h)
	for _, l := range j.leases {
		j.checkResume(l)
	}
	for _, name := range slices.Sorted(maps.Keys(j.byName)) {
		j.checkSpans(name)
		j.checkFences(name)
	}
	j.checkRevocations()
	j.checkReads()
	j.checkWatches()
	j.checkWrites()
	j.checkOrder()
	j.checkProgress()
	j.checkRecoveries()
	j.checkGuards()
	slices.SortStableFunc(j.found, func(a, b Violation) int { return cmp.Compare(a.At, b.At) })
	return j.found
}

type judge struct {
	History
	leases      []*Lease                        // In order of Granted.
	byName      map[string][]*Lease             // The same.
	validity    map[string]timeline[*Lease]     // By name, from Granted to Seen.
	revocations map[string]timeline[Revocation] // By name.
	threats     map[stake]timeline[Revocation]  // The revocations that can hit a client's leases.
	resumer     map[string]*Lease               // By the ID of a detached lease, the first to take it up.
	found       []Violation
}

// A stake is one client's leases of one name.
type stake struct {
	name   string
	client int
}

func newJudge(h History) *judge {
	j := &judge{
		History: h, byName: map[string][]*Lease{}, resumer: map[string]*Lease{},
		validity: map[string]timeline[*Lease]{}, revocations: map[string]timeline[Revocation]{},
		threats: map[stake]timeline[Revocation]{},
	}
	for i := range h.Leases {
		j.leases = append(j.leases, &h.Leases[i])
	}
	slices.SortStableFunc(j.leases, func(a, b *Lease) int { return cmp.Compare(a.Granted, b.Granted) })
	clients := map[int]bool{}
	for _, l := range j.leases {
		clients[l.Client] = true
		for _, name := range l.Names {
			j.byName[name] = append(j.byName[name], l)
			j.validity[name] = j.validity[name].with(l, Period{l.Granted, l.Seen})
		}
	}
	for _, r := range slices.SortedFunc(slices.Values(h.Revocations), func(a, b Revocation) int { return cmp.Compare(a.Began, b.Began) }) {
		j.revocations[r.Name] = j.revocations[r.Name].with(r, Period{r.Began, r.Ended})
		for client := range clients {
			if s := (stake{r.Name, client}); r.Target == nil || r.Target.Client == client {
				j.threats[s] = j.threats[s].with(r, Period{r.Began, r.Ended})
			}
		}
	}
	return j
}

func (j *judge) report(broken Invariant, at time.Duration, detail string, leases ...*Lease) {
	if slices.ContainsFunc(j.Excuses, func(e Excuse) bool { return e.Invariant == broken && e.has(at) }) {
		return
	}
	j.found = append(j.found, Violation{Invariant: broken, At: at, Detail: detail, Leases: leases})
}

// A mode is how a name is held. The zero mode is exclusive.
type mode struct {
	sharing         Kind // The kind that it may share the name with.
	weight, permits int
}

// mode is the one in which l was granted.
func (l *Lease) mode() mode {
	switch {
	case l.Kind == Reader:
		return mode{sharing: Reader}
	case l.Kind == Permit && l.Permits > 1:
		return mode{Permit, l.Weight, l.Permits}
	}
	return mode{}
}

func (m mode) sharesWith(other mode) bool { return m.sharing != "" && m.sharing == other.sharing }

// conflict reports whether a and b, as granted, can never hold a name together.
func conflict(a, b *Lease) bool {
	m, n := a.mode(), b.mode()
	return !m.sharesWith(n) || m.weight+n.weight > max(m.permits, n.permits)
}

// checkFences compares each lease with those that certainly came before it. A
// lease that was never seen valid may have been won long before its client got
// to look, so only those granted before it was asked for count. A permit must
// be above all of those, also the ones that it could hold the name with.
func (j *judge) checkFences(name string) {
	leases := j.byName[name]
	// highest[i] holds the highest fence of each mode among leases[:i].
	highest := make([][]*Lease, len(leases)+1)
	for i, l := range leases {
		tops := slices.Clone(highest[i])
		if at := slices.IndexFunc(tops, func(top *Lease) bool { return top.mode() == l.mode() }); at < 0 {
			tops = append(tops, l)
		} else if tops[at].Fence < l.Fence {
			tops[at] = l
		}
		highest[i+1] = tops
	}
	grantedBefore := func(t time.Duration) int {
		return sort.Search(len(leases), func(i int) bool { return leases[i].Granted >= t })
	}
	for _, l := range leases {
		after := l.Asked
		if l.Seen != 0 {
			after = l.Granted
		}
		notBelow := func(other *Lease) bool { return other.Fence >= l.Fence }
		report := func(other *Lease) {
			j.report(FenceOrder, l.Granted, fmt.Sprintf("on %s, %d came after %d", name, l.Fence, other.Fence), other, l)
		}
		for _, top := range highest[grantedBefore(after)] {
			if conflict(top, l) && notBelow(top) {
				report(top)
			}
		}
		if l.Kind != Permit {
			continue
		}
		for _, top := range highest[grantedBefore(l.Asked)] {
			if !conflict(top, l) && notBelow(top) {
				report(top)
			}
		}
	}
}

// checkResume allows a second use of a handle only if old data may have brought it back.
func (j *judge) checkResume(l *Lease) {
	switch first := j.resumer[l.Resumes]; {
	case l.Resumes == "":
	case first == nil:
		j.resumer[l.Resumes] = l
	case !j.forgotIn(Period{first.Asked, l.Granted}):
		j.report(OneResume, l.Granted, "the handle of "+l.Resumes+" was resumed twice", first, l)
	}
}

func (j *judge) forgotIn(p Period) bool {
	return slices.ContainsFunc(j.Setbacks, p.overlaps) || j.Guards.forgotIn(p)
}

func (j *judge) checkRevocations() {
	for _, r := range j.Revocations {
		if !r.Succeeded {
			continue
		}
		for _, l := range j.validity[r.Name].around(Period{r.Began, r.Ended}) {
			// A read that began before the grant may have shown an earlier attempt of the same call.
			if r.Target == nil || r.Target.Holder == l.holder() && l.Granted < r.Target.Read {
				j.report(Revoked, r.Ended, fmt.Sprintf("it outlived a %s of %s begun at %s", r.Call(), r.Name, stamp(r.Began)), l)
			}
		}
	}
}

// checkReads compares each read with the leases that were valid for all of its call.
func (j *judge) checkReads() {
	for _, v := range j.Vacancies {
		for _, l := range j.validity[v.Name].around(Period{v.Began, v.Ended}) {
			j.report(TrueReads, v.Ended, fmt.Sprintf("%s, begun at %s, called %s free", v.Call, stamp(v.Began), v.Name), l)
		}
	}
	for _, s := range j.Sightings {
		for _, l := range j.validity[s.Name].around(Period{s.Began, s.Ended}) {
			if l.ID != s.Lease {
				j.report(OneLeader, s.Ended, fmt.Sprintf("a call begun at %s named %s", stamp(s.Began), s.Lease), l)
			} else if version := l.versionBefore(s.Began); s.Version < version {
				j.report(NewValue, s.Ended, fmt.Sprintf("a call begun at %s gave version %d, after Proclaim had returned for version %d",
					stamp(s.Began), s.Version, version), l)
			}
		}
	}
}

// versionBefore is that of the last Proclaim that had returned nil before t.
func (l *Lease) versionBefore(t time.Duration) (version int) {
	for i, returned := range l.Proclaimed {
		if returned != 0 && returned < t {
			version = i + 1
		}
	}
	return version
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
