// What clients tell the checker, and the store that their locks protect. Both
// are reached past every fault. A client waits for each report to be
// taken, so killing it loses nothing that it went on to act upon.

package faultcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/lab/history"
)

// A recorder is the Ledger as clients see it, in the form that net/rpc needs.
type recorder interface {
	Lease(history.Lease, *None) error
	Revocation(RevocationReport, *None) error
	Sighting(history.Sighting, *None) error
	Vacancy(history.Vacancy, *None) error
	Term(TermReport, *None) error
	Node(NodeReport, *None) error
	Access(Access, *int) error
	Offer(Handle, *None) error
	Offers(None, *[]Handle) error
	Claim(Handle, *None) error
}

// A Ledger records a run.
type Ledger struct {
	clock clock

	mu          sync.Mutex
	leases      map[string]history.Lease
	revocations map[string]RevocationReport
	sightings   []history.Sighting
	vacancies   []history.Vacancy
	watches     map[string]history.Watch
	writes      []history.Write
	registers   map[string]register
	refused     int
	handles     []Handle                 // The latest, newest first.
	claims      map[string]time.Duration // By lease.
	died        map[string]time.Duration // By process.
	healed      time.Duration
	recoveries  []history.Recovery

	guards     history.Guards
	abstaining map[view]history.Abstention // Those that are still open.
	// What faults wait for. The arrays are by client.
	lastResumed                    time.Duration
	lastGuard, lastHome, lastGrant [clients + guests]time.Duration
}

// A register is one name's entry in the store.
type register struct {
	fence   uint64 // The highest seen.
	version int
}

// None is the argument or reply of a call that needs none.
type None struct{}

func newLedger() *Ledger {
	return &Ledger{
		clock:       clock(time.Now().UnixNano()),
		leases:      map[string]history.Lease{},
		revocations: map[string]RevocationReport{},
		watches:     map[string]history.Watch{},
		claims:      map[string]time.Duration{},
		died:        map[string]time.Duration{},
		registers:   map[string]register{},
		abstaining:  map[view]history.Abstention{},
	}
}

// Lease records a lease, in place of any earlier report of it.
func (l *Ledger) Lease(lease history.Lease, _ *None) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leases[lease.ID] = lease; lease.Names[0] == homeOf(lease.Client) {
		l.lastHome[lease.Client] = max(l.lastHome[lease.Client], lease.Granted)
	}
	if lease.Seen != 0 {
		l.lastGrant[lease.Client] = max(l.lastGrant[lease.Client], lease.Granted)
	}
	return nil
}

// A RevocationReport is sent before a ForceUnlock or a Revoke, and again after it.
type RevocationReport struct {
	ID      string
	Process string
	history.Revocation
}

// Revocation records a ForceUnlock or a Revoke, in place of any earlier report of it.
func (l *Ledger) Revocation(report RevocationReport, _ *None) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revocations[report.ID] = report
	return nil
}

// Sighting records whom a client was told is the leader.
func (l *Ledger) Sighting(s history.Sighting, _ *None) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sightings = append(l.sightings, s)
	return nil
}

// Vacancy records that a client was told that a lock is free.
func (l *Ledger) Vacancy(v history.Vacancy, _ *None) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.vacancies = append(l.vacancies, v)
	return nil
}

// A TermReport is what the watch with that ID has just yielded.
type TermReport struct {
	ID, Name, Call string
	history.Term
}

// Term adds a term to its watch.
func (l *Ledger) Term(report TermReport, _ *None) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watches[report.ID] = history.Watch{Name: report.Name, Call: report.Call, Terms: append(l.watches[report.ID].Terms, report.Term)}
	return nil
}

// An Access is a read of a register, or a write on top of the version read.
type Access struct {
	history.Write
	Fence   uint64
	Writing bool
}

// refusedVersion is the store's answer to a stale fence.
const refusedVersion = -1

// Access is the store. It goes by fences alone and never compares versions: that
// is left to the judge. Reads raise the fence too, or a stale write could slip in
// between the next holder's read and write.
func (l *Ledger) Access(a Access, version *int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.registers[a.Name]
	if a.Fence < r.fence {
		l.refused++
		*version = refusedVersion
		return nil
	}
	r.fence = a.Fence
	if a.Writing {
		r.version++
		a.At = l.clock.now()
		l.writes = append(l.writes, a.Write)
	}
	l.registers[a.Name], *version = r, r.version
	return nil
}

// A Handle is a detached lease on offer.
type Handle struct{ Lease, Text string }

// Offer shows a handle to all clients.
func (l *Ledger) Offer(h Handle, _ *None) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handles = append([]Handle{h}, l.handles[:min(len(l.handles), 2)]...)
	return nil
}

// Offers returns the last few handles, spent or not, newest first.
func (l *Ledger) Offers(_ None, handles *[]Handle) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	*handles = l.handles
	return nil
}

// Claim records that a client is about to call Resume.
func (l *Ledger) Claim(h Handle, _ *None) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.claims[h.Lease] = cmp.Or(l.claims[h.Lease], l.clock.now())
	return nil
}

// markDeleted notes that the keys of all names were deleted from then until now. Like
// a ForceUnlock, that ends a lease whose holder hears of it, before its promise is over.
func (l *Ledger) markDeleted(from time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.Concat(names, sceneNames) {
		id := fmt.Sprint("deletion of ", name, " at ", from)
		l.revocations[id] = RevocationReport{Revocation: history.Revocation{Name: name, Began: from, Ended: l.clock.now()}}
	}
}

func (l *Ledger) markDead(process string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.died[process] = l.clock.now()
	for key := range l.abstaining {
		if key.process == process {
			l.endAbstention(key, l.died[process], false)
		}
	}
}

func (l *Ledger) markHealed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.healed = l.clock.now()
}

func (l *Ledger) refusals() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refused
}

func (l *Ledger) history() history.History {
	l.mu.Lock()
	defer l.mu.Unlock()
	var revocations []history.Revocation
	for _, r := range l.revocations {
		r.Ended = cmp.Or(r.Ended, l.died[r.Process], l.clock.now())
		revocations = append(revocations, r.Revocation)
	}
	return history.History{
		Leases:      slices.Collect(maps.Values(l.leases)),
		Revocations: revocations,
		Sightings:   slices.Clone(l.sightings),
		Vacancies:   slices.Clone(l.vacancies),
		Watches:     slices.Collect(maps.Values(l.watches)),
		Writes:      slices.Clone(l.writes),
		Claims:      maps.Clone(l.claims),
		Guards:      l.guardsSoFar(),
		Recoveries:  slices.Clone(l.recoveries),
		Healed:      l.healed,
		Names:       names,
		Clients:     clients,
	}
}
