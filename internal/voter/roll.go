package voter

// This client on a node's roll. model/README.md has the rules, and lua/roll.lua the node's side.
//
// A node that has lost its data cannot know who still counts on it, so its clients tell it: each
// writes its keys back and reports, and the keepers bring their copies of the roll. A client that
// no copy is sure to have is a newcomer, and may count on the node only for the pause.

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

const keptLives = 8

// limit is a claim.Limit.
type limit struct{ until atomic.Pointer[claim.Instant] }

func newLimit(until claim.Instant) *limit {
	l := new(limit)
	l.until.Store(&until)
	return l
}

func (l *limit) Until() claim.Instant { return *l.until.Load() }

// attendance is guarded by Voter.mu.
type attendance struct {
	attending bool   // The client locks, and wants to be on the roll.
	attended  bool   // It has done so at some time.
	label     string // What the roll calls it.
	number    uint64 // Of its latest message.
	leftAt    uint64 // The answers up to this number are from before it left.

	awaitedUntil time.Duration // Until when, monotonic, a fresh copy of a roll may have the client.

	wasOpen  bool          // It has seen a life open.
	left     []string      // The lives before the present one, latest last.
	standing claim.Instant // Until when it may report that it is remembered.
	fence    uint64        // The highest that it must report.
	copy     rollCopy
	life
}

// life is what holds for one life of the node.
type life struct {
	foundAt, openAt claim.Instant // The second is zero until a message has said that it is open.
	heard           claim.Instant // When the latest message that it has answered was sent.
	beats           uint64        // The most of its pulse that the client has seen.
	remembered      bool
	limit           *limit

	debt    Debt // Nil once it is paid.
	reports bool // The client has come from an earlier life, and owes nothing.
	waited  bool
	looks   bool // Its guard is said to be over, and no check-in would show that.
	// The numbers of the first message with the present report, and of the latest answer.
	reportedIn, answered uint64
	unseasoned           bool // The latest message could not say that the life is seasoned.
	used                 bool
	missing              []string
}

// hasRoll reports whether a loss of data would be noticed and guarded. It needs v.mu.
func (v *Voter) hasRoll() bool {
	return !v.settings.NoGuard && v.settings.Client != "" && v.facts.TellsUptime
}

func (v *Voter) hasAttended() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.attended && v.past.Life != ""
}

// isNewcomer needs v.mu.
func (v *Voter) isNewcomer() bool { return v.hasRoll() && !v.remembered }

// seasoned reports whether the life counts in full without a roll call, so that no copy of an earlier one is
// fresh. A client's only node needs no trial, unless that has brought its data from another server. It needs v.mu.
func (v *Voter) seasoned(at time.Duration) bool {
	k := v.panel.Knowledge()
	return v.fullGuardEnd(k) <= at && (v.fullTrialEnd(k) <= at || v.past.Unused && v.isVouched(k) && !v.called() || v.settings.Nodes == 1 && v.past.Lives == 1)
}

// mayBeFirst reports whether the client can be remembered with no other's word: the life was seasoned when
// it was last found at the address. It needs v.mu.
func (v *Voter) mayBeFirst(now time.Duration) bool {
	if v.mayMove() {
		now = v.confirmed.Mono
	}
	return v.seasoned(now) && !v.isAlone(v.panel.Knowledge())
}

// isOpen needs v.mu.
func (v *Voter) isOpen(at time.Duration) bool {
	return v.called() && v.trialEnd(v.panel.Knowledge()) <= at || v.seasoned(at)
}

// beginLife follows the vetting of a new life, which was sent then. It needs v.mu.
func (v *Voter) beginLife(previous string, asked, now claim.Instant, debt Debt) {
	if previous != "" {
		v.left = append(v.left[max(len(v.left)+1-keptLives, 0):], previous)
	}
	v.life = life{foundAt: now, limit: newLimit(claim.Instant{}), debt: debt}
	// What was under way counts before the client is on the roll: a renewal, or a grant in a slot that has moved whole.
	if v.attending && previous != "" && !v.isOpen(now.Mono) {
		v.heard = asked
		v.raiseLimit(now)
	}
}

// rollChecked is the latest moment at which this life is known to have been at the address. It needs v.mu.
func (v *Voter) rollChecked() claim.Instant {
	if v.mayMove() {
		return claim.Earlier(v.heard, v.confirmed)
	}
	return v.heard
}

// raiseLimit follows a dial or an answer. It reports whether a limit has begun, under which leases must be renewed. It needs v.mu.
func (v *Voter) raiseLimit(now claim.Instant) (begun bool) {
	until := v.rollChecked().Add(v.settings.PauseLasts)
	if v.remembered {
		until = v.rollChecked().Add(v.settings.CheckInLasts + v.settings.GuardLasts)
	}
	switch old := v.limit.Until(); {
	case !until.After(now):
	case !old.After(now):
		v.limit = newLimit(until)
		return v.countsOnLimit()
	case until.Mono > old.Mono:
		v.limit.until.Store(&until)
	}
	return false
}

// countsOnLimit reports whether a lease can have a deadline on the node. It needs v.mu.
func (v *Voter) countsOnLimit() bool {
	return v.attending && v.listed != claim.Instant{} && (v.state == Voting || v.state == Guarded && v.left != nil)
}

// Span is how long a check-in on the node lasts, before drift. Hurried says that it is so
// short, and that leases may depend on it, so that check-ins must come more often.
func (v *Voter) Span() (span time.Duration, hurried bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	span = Interval(v.settings.Guard)
	if v.isNewcomer() && v.state != Down {
		return min(span, wire.Pause), v.state != Guarded || v.left != nil && !v.willBeRemembered()
	}
	return span, false
}

// willBeRemembered reports that only the time that its report takes keeps the client a newcomer.
// A whole fleet is in that state at once, and must not add to the node's load. It needs v.mu.
func (v *Voter) willBeRemembered() bool {
	return v.reports && !v.hasReported() && v.standing.After(v.settings.Now())
}

// Remembered reports whether the client may count on the node for a whole guard.
func (v *Voter) Remembered() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.hasVote && !v.isNewcomer()
}

// Join has later messages keep the client on the roll, and reports whether the node has one.
func (v *Voter) Join(label string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.attending {
		v.attending, v.attended, v.label = true, true, label
		if !v.isOpen(v.settings.Now().Mono) {
			v.Summon() // So that it tells when the pause is over.
		}
	}
	return v.hasRoll() || v.state == Unheard && !v.settings.NoGuard && v.settings.Client != ""
}

// Leave has later messages take the client off the roll, and reports whether it may be on one. No lease may be left.
func (v *Voter) Leave() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	was := v.attending
	v.attending, v.leftAt, v.remembered, v.limit = false, v.number, false, newLimit(claim.Instant{})
	v.standing, v.copy.fresh, v.heard = claim.Instant{}, claim.Instant{}, claim.Instant{}
	return was && v.hasRoll()
}

// CheckedIn follows a check-in on a majority, after which the node may count, and the client be the first to be remembered.
// It reports whether the node needs another, having forgotten since this one began.
func (v *Voter) CheckedIn() (again bool) {
	now := v.settings.Now().Mono
	v.mu.Lock()
	if v.isNewcomer() && v.unseasoned && v.mayBeFirst(now) {
		v.Summon()
	}
	again = v.hasVote && v.isAlone(v.panel.Knowledge())
	regained := v.answeredAlone && !again
	v.answeredAlone = v.answeredAlone && !regained
	v.mu.Unlock()
	if regained {
		v.panel.MayLackKeys()
	}
	return again
}

// Summoned is signalled when the node should have a message at once, or when Settle has work.
func (v *Voter) Summoned() <-chan struct{} { return v.summoned }

// Summon signals that. It takes no lock.
func (v *Voter) Summon() { node.Nudge(v.summoned) }

// hearOfRoll takes a message. When a guard has ended, only the clients with something to do act at once, or
// a large fleet would keep the node from those. The others learn of it from their next check-in, or look a moment later.
func (v *Voter) hearOfRoll(message string) {
	v.mu.Lock()
	keeps := v.copy.life != ""
	if message == wire.Opened && v.state == Guarded && !v.attending {
		v.looks = true
		time.AfterFunc(rand.N(wire.Pause/8), v.Summon)
	}
	v.mu.Unlock()
	if message == wire.Summons || keeps {
		v.Summon()
	}
	if message == wire.Opened {
		v.panel.MayLackKeys()
	}
}

// Attends reports whether the node has a roll that the client is on, has a report for, or has news of.
func (v *Voter) Attends() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.hasRoll() && (v.attending || v.looks || v.debt != nil || v.reports && !v.hasReported())
}

// Needed reports that the client locks, has left a key that must stay, or may be awaited by a roll call.
func (v handler) Needed() bool {
	now := v.settings.Now().Mono
	outlasting := v.panel.Outlasting(now)
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.attending || v.attended && (outlasting > 0 || now < v.awaitedUntil)
}

// attend completes an Attend as it leaves, so that it is for the life that will run it.
func (v *Voter) attend(now claim.Instant) wire.Op {
	outlasting := v.panel.Outlasting(now.Mono)
	v.mu.Lock()
	defer v.mu.Unlock()
	guard := v.settings.Guard
	v.number, v.looks = v.number+1, false
	a := &wire.Attendance{Life: v.past.Life, Number: v.number, Interval: Interval(guard), Open: v.isOpen(now.Mono)}
	op := wire.Op{Verb: wire.Attend, Names: wire.NoLock, Details: a, Life: outlasting}
	if !v.attended || !v.hasRoll() {
		return op
	}
	if a.Client, a.Label, a.Leaves = v.settings.Client, v.label, !v.attending; v.attending {
		op.Life = max(op.Life, guard) + a.Interval
	}
	v.awaitedUntil = max(v.awaitedUntil, now.Mono+op.Life+guard) // A copy from the entry's last moment is fresh for the guard.
	a.Seasoned = v.mayBeFirst(now.Mono)
	v.unseasoned = !a.Seasoned
	if a.Open && v.openAt == (claim.Instant{}) {
		v.openAt, v.wasOpen = now, true
	}
	if (now.Mono-v.copy.taken)/keptCopy > v.copy.interval {
		v.copy = rollCopy{}
	}
	a.CopyLife, a.Version, a.Waited = v.copy.life, v.copy.version, v.waited && !a.Open
	a.Timely = !v.mayMove() || v.confirmed.Add(v.settings.CheckInLasts).After(now)
	if a.Objects = v.debt != nil && outlasting > 0 && !v.standing.After(now); a.Objects {
		a.Via = v.left[len(v.left)-1]
	}
	if v.reports && (!a.Open || !v.hasReported()) {
		v.addReport(a, now)
	}
	return op
}

// hearRoll takes the answer to an Attend that was sent then.
func (v *Voter) hearRoll(sent, now claim.Instant, r *wire.RollReply) {
	begun := false
	v.update(func() {
		v.answered, v.used, v.missing, v.fence = r.Number, r.Used, r.Missing, max(v.fence, r.Fence)
		if r.Again {
			v.Summon()
		}
		if r.Number <= v.leftAt || !v.attending {
			return
		}
		v.heard = sent
		timely := v.rollChecked().Add(v.settings.CheckInLasts).After(now)
		if v.remembered && !r.Remembered {
			v.limit = newLimit(claim.Instant{}) // Its entry has run out.
		}
		v.remembered = r.Remembered && (timely || v.remembered)
		begun = v.raiseLimit(now)
		if !timely || !v.isOpen(sent.Mono) {
			return
		}
		if v.standing = (claim.Instant{}); v.remembered {
			v.standing = sent.Add(v.settings.GuardLasts)
		}
		if r.Copy != nil && (r.Copy.Whole || v.copy.life == v.past.Life) {
			v.takeCopy(v.past.Life, r.Copy, sent, now)
			if v.copy.vouched = v.onlyVouched(sent.Mono); r.Confirm {
				v.Summon()
			}
		}
	})
	if begun {
		v.panel.MayLackKeys()
	}
}
