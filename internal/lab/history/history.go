// Package history judges a recorded run of lock clients against the library's
// promises. It does no I/O, reads no clock and imports none of the library, so
// a fault there cannot also blind the judge.
//
// Every time is an offset from the start of the run, on one clock shared by all
// clients. Zero means that the event did not happen.
package history

import (
	"fmt"
	"strings"
	"time"
)

// A History is all that is known of one run. Order matters only in Writes, and within a Watch.
type History struct {
	Leases      []Lease
	Revocations []Revocation
	Sightings   []Sighting
	Vacancies   []Vacancy
	Watches     []Watch
	Writes      []Write // In the order in which the store accepted them.

	// After Healed, each of Names and each of the clients 0 to Clients-1 is owed a lease.
	Healed  time.Duration
	Names   []string
	Clients int

	// Calm lists the periods, in order, in which no fault had any effect left.
	// One that lasts Patience also owes each name and each client a lease.
	Calm     []Period
	Patience time.Duration
	// HeadStart is how much earlier a waiter must ask, to be sure of going first
	// in a calm. It covers the skew of clocks and the time to get in line.
	HeadStart time.Duration

	Guards     Guards
	Recoveries []Recovery
	Excuses    []Excuse
	Setbacks   []Period // The faults in which a node may have lost writes.
	KeyLosses  []Period // The faults in which lock keys may have been evicted, or expired by a clock's step.
	// Claims has, by the ID of a detached lease, the time before the first call of Resume for it.
	Claims map[string]time.Duration
}

// A Period is the time from From to To, both included.
type Period struct{ From, To time.Duration }

func (p Period) has(t time.Duration) bool { return p.From <= t && t <= p.To }

func (p Period) overlaps(other Period) bool { return p.From <= other.To && other.From <= p.To }

// An Excuse is a period in which an assumption behind an invariant was broken on purpose.
type Excuse struct {
	Invariant Invariant
	Period
}

// Kind is a kind of lock.
type Kind string

// The kinds of lock. All but Reader and Permit are exclusive.
const (
	Mutex  Kind = "mutex"
	Multi  Kind = "multi"
	Writer Kind = "writer"
	Reader Kind = "reader"
	Permit Kind = "permit"
	Leader Kind = "leader"
)

// A Lease is what a client knew of one acquisition when it last reported. Each
// time is read on the side of its event that claims less.
type Lease struct {
	ID      string // Unique; also part of each value of a Leader.
	Client  int
	Kind    Kind
	Names   []string
	Permits int // The size of a Permit's semaphore.
	Weight  int // How many of those permits it takes.
	Fence   uint64
	Waited  bool // Its call was one that waits in line.

	Asked    time.Duration // Before the call.
	Granted  time.Duration // After it returned.
	Seen     time.Duration // Before the last Err that returned nil.
	Promised time.Duration // The furthest Until while it was valid.
	GivenUp  time.Duration // Before Unlock or Detach.

	Downgraded time.Duration // Before Downgrade. From then on a Writer counts as a Reader.
	HeldUntil  time.Duration // The earliest that its minimum hold can end.
	Detached   bool          // It was given up by Detach.
	Resumes    string        // The ID of the detached lease that it took up.

	// Proclaimed has an entry for each Proclaim of a Leader: the time after it returned
	// nil. The first call sets version 1 of the leader's value, and the campaign's is 0.
	Proclaimed []time.Duration
}

func (l *Lease) String() string {
	text := fmt.Sprintf("%s %s of client %d on %s, fence %d: asked %s, granted %s, seen valid %s, promised %s, given up %s",
		l.Kind, l.ID, l.Client, strings.Join(l.Names, "+"), l.Fence,
		stamp(l.Asked), stamp(l.Granted), stamp(l.Seen), stamp(l.Promised), stamp(l.GivenUp))
	if l.Detached {
		text += " by Detach"
	}
	if l.Kind == Permit {
		text += fmt.Sprintf(", weight %d of %d", l.Weight, l.Permits)
	}
	if l.Downgraded != 0 {
		text += ", downgraded " + stamp(l.Downgraded)
	}
	if l.Resumes != "" {
		text += ", resumes " + l.Resumes
	}
	return text
}

// A Revocation is one call of ForceUnlock or Revoke.
type Revocation struct {
	Name      string
	Began     time.Duration // Before the call.
	Ended     time.Duration // After it returned, or after its client died.
	Succeeded bool
	Target    *Target // Nil for ForceUnlock.
}

// Call is the name of the method.
func (r Revocation) Call() string {
	if r.Target == nil {
		return "ForceUnlock"
	}
	return "Revoke"
}

// A Target is the holder that a Revoke names.
type Target struct {
	Holder
	Read time.Duration // Before the read that showed it.
}

// A Holder is how a read shows a lease. It may also be an attempt that never became one.
type Holder struct {
	Client int
	Fence  uint64
}

func (l *Lease) holder() Holder { return Holder{l.Client, l.Fence} }

// A Sighting is a call of Election.Leader that named a leader.
type Sighting struct {
	Name         string
	Began, Ended time.Duration
	Lease        string // The ID in its value.
	Version      int    // Of its value.
}

// A Watch is one call of Client.Watch or Election.Observe.
type Watch struct {
	Name  string
	Call  string // Such as "Observe".
	Terms []Term // In the order in which it yielded them.
}

// A Term is an exclusive holder that a Watch yielded.
type Term struct {
	Holder
	Version int           // Of a leader's value.
	At      time.Duration // After it was yielded.
}

// A Vacancy is a read that called a lock free.
type Vacancy struct {
	Name         string
	Call         string // Such as "Inspect".
	Began, Ended time.Duration
}

// A Write is an update that the store accepted. A name's version is the number
// of writes to it so far.
type Write struct {
	Name  string
	Lease string
	Base  int // The version that the writer had read.
	At    time.Duration
}

// An Invariant is one promise that Judge checks.
type Invariant string

// The invariants.
const (
	Exclusion  Invariant = "conflicting leases never overlap"
	Capacity   Invariant = "a semaphore gives out no more permits than it has"
	FenceOrder Invariant = "fences rise"
	KeptWrites Invariant = "no accepted write is lost"
	MinHold    Invariant = "a minimum hold keeps the lock"
	Parked     Invariant = "a detached lock stays taken"
	OneResume  Invariant = "a handle works once"
	Revoked    Invariant = "a revoked lease is over when ForceUnlock or Revoke returns"
	OneLeader  Invariant = "Leader names no rival of a valid leader"
	NewValue   Invariant = "Leader gives the value that was proclaimed"
	WatchOrder Invariant = "a watcher never goes back to an earlier term or value"
	WatchGaps  Invariant = "a watcher misses no term or value"
	TrueReads  Invariant = "no read calls a held lock free"
	Order      Invariant = "waiters are served in order of arrival"
	Progress   Invariant = "locks are granted again after healing"
	Recovers   Invariant = "correct clients lock again within the stated time"
	ShortPause Invariant = "a guard ends early when every client has come back"
	GuardEnds  Invariant = "no guard outlasts its full length"
)

// A Violation is a broken promise, with its evidence.
type Violation struct {
	Invariant Invariant
	At        time.Duration
	Detail    string
	Leases    []*Lease
}

func (v Violation) String() string {
	text := fmt.Sprintf("at %s, broke %q: %s", stamp(v.At), v.Invariant, v.Detail)
	for _, l := range v.Leases {
		text += "\n    " + l.String()
	}
	return text
}

func stamp(t time.Duration) string {
	if t == 0 {
		return "never"
	}
	return fmt.Sprintf("%.6fs", t.Seconds())
}
