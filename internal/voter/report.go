package voter

// What a client brings to a node's next life: its keys, and its copy of the roll.

import (
	"maps"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// keptCopy is for how many intervals a copy is kept: three times a guard and an interval. No call can then still rest on an older one.
const keptCopy = 21

// keepersLead is how much sooner the keepers say that the pause is over, so that the rest of a large fleet need not.
const keepersLead = 250 * time.Millisecond

// Debt is what a client must do before it reports to a new life. It is for one goroutine at a time.
type Debt interface {
	// Left returns when to ask again, or 0 once nothing is owed.
	Left() time.Duration
	// Fence is at least every fence that the client has used.
	Fence() uint64
}

type rollCopy struct {
	life    string // Empty if there is none.
	version uint64
	names   wire.Clients
	fresh   claim.Instant // Until when.
	// Taken is a monotonic time, and interval the longest of that life's clients.
	taken, interval time.Duration
	// finalFor is not zero for the last roll of a life that this client has closed. It is final
	// for a life that is found before then, as none in between can have waited out its guard.
	finalFor claim.Instant
	vouched  bool // Its life was open only by a vouch.
}

// takeCopy needs v.mu. Servers that are all unused can be vouched for, and then need no earlier copy to be
// stale. So a copy is fresh only beside a majority that cannot be.
func (v *Voter) takeCopy(life string, c *wire.Copy, sent, now claim.Instant) {
	k := v.panel.Knowledge()
	if life != v.copy.life {
		v.copy = rollCopy{life: life}
	}
	v.copy.version, v.copy.names, v.copy.taken, v.copy.interval = c.Version, c.Update(v.copy.names), now.Mono, c.Interval
	if v.settings.Nodes == 1 || k.Established >= sent.Mono {
		v.copy.fresh = sent.Add(v.settings.GuardLasts)
	} else if k.Established > -claim.Never {
		v.copy.fresh = sent.Add(k.Established - sent.Mono + v.settings.GuardLasts)
	}
}

// onlyVouched reports that the life is open, but perhaps not for the clients of a server that one of ours has replaced. It needs v.mu.
func (v *Voter) onlyVouched(at time.Duration) bool {
	return v.settings.Nodes > 1 && len(v.past.VouchedFor) > 0 && v.fullTrialEnd(v.panel.Knowledge()) > at
}

// Settle works towards the report that a new life is owed. It returns when to call it again, and whether there is
// news for the node. Calls must not overlap.
func (v *Voter) Settle() (again time.Duration, news bool) {
	v.mu.Lock()
	debt := v.debt
	v.mu.Unlock()
	var fence uint64
	if debt != nil {
		if again = debt.Left(); again > 0 {
			return again, false
		}
		fence = debt.Fence()
	}
	now := v.settings.Now().Mono
	v.mu.Lock()
	defer v.mu.Unlock()
	if debt != nil && debt == v.debt {
		if v.debt, v.reports, news = nil, true, true; v.wasOpen {
			v.fence = max(v.fence, fence)
		}
	}
	if !v.attending && !v.reports || v.waited || v.isOpen(now) {
		return claim.Never, news
	}
	if again = v.foundAt.Mono + wire.Pause - now; v.reports && v.copy.life == "" {
		again += keepersLead
	}
	if again > 0 {
		return again, news
	}
	v.waited = true
	return claim.Never, true
}

func (l *life) hasReported() bool { return l.reportedIn > 0 && l.answered >= l.reportedIn }

// addReport needs v.mu.
func (v *Voter) addReport(a *wire.Attendance, now claim.Instant) {
	a.Reports = true
	if v.copy.vouched {
		for _, server := range v.panel.Knowledge().Servers {
			a.Servers = append(a.Servers, server.ID)
		}
	}
	a.Via, a.Fence, a.Standing = v.left[len(v.left)-1], v.fence, v.standing.After(now)
	if a.Fresh, a.Final = v.copy.fresh.After(now), v.copy.finalFor.After(v.foundAt); !a.Open && !v.hasReported() {
		a.Names = maps.Clone(v.copy.names)
	}
	if v.reportedIn == 0 {
		v.reportedIn = v.number
	}
}

// Asker runs an operation on the voter's node, and returns its answer and when it was sent.
type Asker func(wire.Op) (claim.Instant, Answer)

// closeLife closes the present life, on a server that another master has replaced. Its other clients would otherwise
// move one by one, at their check-ins. Its last roll can end the next life's guard with no pause.
func (v *Voter) closeLife(ask Asker) (_ Answer, asked bool) {
	v.mu.Lock()
	life, due := v.past.Life, v.attending && v.hasRoll() && v.isOpen(v.settings.Now().Mono)
	timely := v.rollChecked().Add(v.settings.CheckInLasts) // Later, the roll may have lost a client that knows of another life.
	// A client that is not on the roll may have a deadline from just before the life opened.
	before := v.settings.Now().Mono - wire.Pause
	whole := v.seasoned(before) && len(v.past.VouchedFor) == 0 || v.openAt != claim.Instant{} && v.openAt.Mono <= before
	vouched := v.onlyVouched(v.settings.Now().Mono)
	v.mu.Unlock()
	if !due {
		return Answer{}, false
	}
	sent, answer := ask(wire.Op{Verb: wire.Close, Details: wire.Life(life)})
	now := v.settings.Now()
	v.mu.Lock()
	defer v.mu.Unlock()
	if answer.Says(wire.Roll) && answer.Reply.Roll.Copy != nil && whole && timely.After(now) && v.attending && (v.past.Life == life || !v.isOpen(now.Mono)) {
		v.takeCopy(life, answer.Reply.Roll.Copy, sent, now)
		v.copy.finalFor, v.copy.vouched, v.fence, v.reportedIn = timely, vouched, max(v.fence, answer.Reply.Roll.Fence), 0
		v.Summon()
	}
	return answer, true
}
