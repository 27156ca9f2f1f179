package voter

// Our list's place among those on the node. The node forgets it with its data, so the client brings it back.

import (
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// place is guarded by Voter.mu.
type place struct {
	ranked      bool
	rankedAt    time.Duration // When our list first came to the node, on the monotonic clock.
	rankedIn    string        // The life in which the list was last written.
	seniorUntil claim.Instant // When the senior lists that were last seen there would lapse.
}

// visit completes a CheckIn as it leaves.
func (v *Voter) visit(op wire.Op, now claim.Instant) wire.Op {
	visit, _ := op.Details.(wire.Visit)
	v.mu.Lock()
	defer v.mu.Unlock()
	if guard := v.settings.Guard; v.rankedIn == v.past.Life && !v.listed.Add(guard+Interval(guard)).After(now) {
		v.ranked = false // It has lapsed, and others may have come since. Only a loss of data excuses that.
	}
	if v.ranked {
		visit.Rank = now.Mono - v.rankedAt
	}
	if visit.Manner == wire.Follows && !v.seniorUntil.After(now) {
		visit.Manner = ""
	}
	op.Details = visit
	return op
}

func (v *Voter) hearLists(now claim.Instant, r *wire.ListsReply) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.beats = max(v.beats, r.Beats)
	if at := now.Mono - r.Rank; r.Written && (!v.ranked || at < v.rankedAt) {
		v.ranked, v.rankedAt = true, at
	}
	if r.Written {
		v.rankedIn = v.past.Life
	}
	for _, other := range r.Others {
		if until := now.Add(other.Left); other.Senior && until.Mono > v.seniorUntil.Mono {
			v.seniorUntil = until
		}
	}
}

// Dialled returns when the dial began on which the node's answers could count now, or else now.
func (v *Voter) Dialled(now claim.Instant) claim.Instant {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.mayMove() && v.confirmed.Add(v.settings.CheckInLasts).After(now) {
		return claim.Earlier(v.confirmed, now)
	}
	return now
}

// GiveUpPlace has our list come to the node as a new one, unless other clients keep it there.
func (v *Voter) GiveUpPlace() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.ranked = false
}

// UnlistedError is why the client does not write its list on a node, which then grants it nothing.
type UnlistedError struct{ error }

// Unlisted returns an *UnlistedError, or nil for nil.
func Unlisted(cause error) error {
	if cause == nil {
		return nil
	}
	return &UnlistedError{cause}
}

// Listed takes the outcome of a check-in that was to write our list, and was sent then.
func (v *Voter) Listed(sent claim.Instant, err error) {
	v.update(func() {
		if v.listErr = err; err == nil {
			v.listed = sent
		}
	})
}
