// How long a node that has lost its data makes no grants.

package history

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Guards is what is known of the losses of a run, and of the guards that followed.
type Guards struct {
	Losses      []Loss
	Abstentions []Abstention
	// Late lists the periods in which some client could not answer a roll call, but would afterwards.
	Late []Period
	// Missing lists the periods in which a roll may have named a client that would never answer.
	Missing []Period

	Length   time.Duration // G, the least that a guard lasts without the roll call.
	Interval time.Duration // I. A full guard may be longer by this much, and it renews every copy of the roll.
	Shortest time.Duration // S, the pause.
	Slack    time.Duration // For reconnects, round trips and a busy machine.
}

// A Loss is a fault that may have cost one node its data.
type Loss struct {
	Node   int
	Cause  string
	Period      // From before the fault until a server was in place.
	Hidden bool // The old server went on, so clients may take an Interval to notice.
}

// An Abstention is a period in which one client was told that a node did not vote.
type Abstention struct {
	Node, Client int
	Period
	Guarded time.Duration // When the client last found the node guarded. Zero if it never did.
	Resumed bool          // The node voted at To. Otherwise the client or the run ended then.
}

// A Pause is the guard that followed one Loss.
type Pause struct {
	Cause   string
	Outcome Outcome
	Lasted  time.Duration // Until the first client saw the node vote. Only if it is Early or Full.
	Owed    bool          // The judge required it to end early.
	Prompt  bool          // It was owed, and it ended with no client late.
}

// An Outcome is how a guard ended.
type Outcome string

// The outcomes.
const (
	Early     Outcome = "early"
	Full      Outcome = "full"
	Overtaken Outcome = "overtaken" // By another loss, or by the end of the run.
)

// Pauses leaves out the losses after which no client found the node guarded.
func (g Guards) Pauses() (pauses []Pause) {
	for _, l := range g.Losses {
		seen, found := g.guardAfter(l)
		if !found {
			continue
		}
		p := Pause{Cause: l.Cause, Outcome: Overtaken}
		if _, p.Owed = g.due(l); seen.Resumed {
			p.Prompt = p.Owed && !slices.ContainsFunc(g.Late, Period{l.From, seen.To}.overlaps)
			p.Outcome, p.Lasted = Full, seen.To-min(l.To, max(seen.From, l.From))
			if p.Lasted < g.Length-g.Interval {
				p.Outcome = Early
			}
		}
		pauses = append(pauses, p)
	}
	return pauses
}

// guardAfter merges what all clients saw of the guard that followed l: from the first that
// found it, to the first that saw it end. If none did before the next loss, To is the last sight of it.
func (g Guards) guardAfter(l Loss) (seen Abstention, found bool) {
	next := g.nextLoss(l)
	for _, a := range g.Abstentions {
		// A client may hear of the end of the guard before just after l.
		earlier := a.Guarded < l.From && a.To < l.To+g.Shortest/2
		if a.Node != l.Node || a.Guarded == 0 || a.From >= next || earlier {
			continue
		}
		a.From, a.Resumed, a.To = a.Guarded, a.Resumed && a.To <= next, min(a.To, next)
		if !found {
			seen, found = a, true
		}
		if seen.From = min(seen.From, a.From); a.Resumed && (!seen.Resumed || a.To < seen.To) || !seen.Resumed && a.To > seen.To {
			seen.To, seen.Resumed = a.To, a.Resumed
		}
	}
	return seen, found
}

// forgotIn reports whether a node may have lost writes in that period.
func (g Guards) forgotIn(p Period) bool {
	return slices.ContainsFunc(g.Losses, func(l Loss) bool { return l.overlaps(p) }) ||
		slices.ContainsFunc(g.Abstentions, func(a Abstention) bool { return a.Guarded != 0 && a.overlaps(p) })
}

const never = time.Duration(1<<63 - 1)

func (g Guards) nextLoss(l Loss) time.Duration {
	next := never
	for _, other := range g.Losses {
		if other.Node == l.Node && other.From > l.From {
			next = min(next, other.From)
		}
	}
	return next
}

// noticed is when clients that reach the node know of l, at the latest.
func (g Guards) noticed(l Loss) time.Duration {
	if l.Hidden {
		return l.To + g.Interval
	}
	return l.To
}

// copied is the last time up to l at which the node had been open for long enough to renew
// all copies of its roll. Guards that follow hard on each other all go by those copies.
func (g Guards) copied(l Loss) time.Duration {
	at := l.From
	for before := never; at < before; {
		before = at
		for _, a := range g.Abstentions {
			if a.Node == l.Node && a.Guarded != 0 && a.To > at-g.Interval {
				at = min(at, a.From)
			}
		}
	}
	return at
}

// afterLate returns the first time from t on after which no client is late for that long.
func (g Guards) afterLate(t, span time.Duration) time.Duration {
	for _, late := range slices.SortedFunc(slices.Values(g.Late), func(a, b Period) int { return cmp.Compare(a.From, b.From) }) {
		if late.From <= t+span {
			t = max(t, late.To)
		}
	}
	return t
}

// due returns when l's guard must be over for every client, or false if it may run its full length.
func (g Guards) due(l Loss) (due time.Duration, owed bool) {
	wait := g.Shortest + g.Slack
	allBack := g.afterLate(g.noticed(l), wait)
	due, copied := allBack+wait, g.copied(l)
	missing := slices.ContainsFunc(g.Missing, Period{copied, due}.overlaps)
	fresh := allBack+g.Slack < copied-g.Interval+g.Length
	return due, fresh && !missing && due < g.nextLoss(l)
}

// allDue is due for l and for the losses of other nodes at the same time, since a grant needs a majority.
func (g Guards) allDue(l Loss) (latest time.Duration, owed bool) {
	for _, other := range g.Losses {
		if other == l || other.Node != l.Node && other.overlaps(l.Period) {
			due, owed := g.due(other)
			if !owed {
				return 0, false
			}
			latest = max(latest, due)
		}
	}
	return latest, true
}

func (j *judge) checkGuards() {
	g := j.Guards
	for _, l := range g.Losses {
		what := fmt.Sprintf("node %d lost its data at %s (%s)", l.Node, stamp(l.To), l.Cause)
		if seen, found := g.guardAfter(l); found {
			if end := g.afterLate(max(g.noticed(l), seen.From)+g.Length+g.Interval, g.Slack) + g.Slack; seen.To > end {
				j.report(GuardEnds, end, fmt.Sprintf("%s, and was guarded until %s", what, stamp(seen.To)))
			}
		}
		due, owed := g.due(l)
		if !owed {
			continue
		}
		if i := slices.IndexFunc(g.Abstentions, func(a Abstention) bool {
			return a.Node == l.Node && a.Guarded != 0 && a.Guarded < due && a.To > due
		}); i >= 0 {
			a := g.Abstentions[i]
			j.report(ShortPause, due, fmt.Sprintf("%s, and was guarded for client %d until %s", what, a.Client, stamp(a.To)))
		} else if due, owed := g.allDue(l); owed && !j.grantedIn(Period{l.To, due}) {
			j.report(ShortPause, due, what+", and no lease was granted since")
		}
	}
}

func (j *judge) grantedIn(p Period) bool {
	i, _ := slices.BinarySearchFunc(j.leases, p.From, func(l *Lease, t time.Duration) int { return cmp.Compare(l.Granted, t) })
	return i < len(j.leases) && j.leases[i].Granted <= p.To
}
