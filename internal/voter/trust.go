package voter

// How far a node's answers count. A node is trusted in full unless it may have
// forgotten a grant (the guard), may have taken another server's place (the trial),
// or has not lately been found at its address with our node list on it (the check-in).

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// Interval is how long a check-in lasts under that guard. A client can go on
// using a server for that long after its address has moved, so guards and trials
// that a move may have caused are longer by as much.
func Interval(guard time.Duration) time.Duration { return max(guard/6, time.Second) }

// Knowledge is what a client has learnt from all its nodes together.
type Knowledge struct {
	Guard   time.Duration // The longest in use.
	Guards  []Guard       // Ours, and the longer ones.
	Servers []Server      // Every one that this client has lately been connected to.
	// CheckedIn is the monotonic time at which the latest check-in on a majority began, or -Never.
	CheckedIn time.Duration
	// Established is the latest monotonic time by which a majority had answered and were no unused servers on trial, or -Never.
	Established time.Duration
	// Era counts the new lives that the client has found, on all nodes.
	Era uint32
}

// Guard is that of some clients, which lock on servers that they have dialled since that monotonic time.
type Guard struct{ Length, Since time.Duration }

// after returns when those clients' deadlines are over on a server that was gone at that time, if they can have used it for extra longer.
func (g Guard) after(at, extra time.Duration) time.Duration {
	if at < g.Since {
		return -claim.Never
	}
	return at + extra + g.Length
}

// Server is one run of a server, and the monotonic time at which the client first dialled it.
type Server struct {
	ID      string
	Dialled time.Duration
}

// Doubt says why an answer does not count in full, and how far it does.
type Doubt struct {
	Cause  error // Perhaps a *GuardError or a *TrialError.
	Weight claim.Weight
	// Horizon, unless it is zero, is the latest moment from which a guard's validity may count.
	Horizon claim.Instant
	Outlast claim.Instant // See claim.Vote.
}

var (
	errOverdue = errors.New("has not answered a check-in lately")
	// ErrAlone is no fault of the node's own.
	ErrAlone = errors.New("answered, but its vote counts only after a majority of nodes have answered")
)

// longestGuard is more than any client may have.
const longestGuard = 2 * 365 * 24 * time.Hour

// trust is guarded by Voter.mu. Plain durations are monotonic times.
type trust struct {
	past     wire.Past
	forgotAt time.Duration
	trialAt  time.Duration // Only if the past has a trial.
	// movedAt is when another server was found at the address, with no restart to explain it.
	movedAt claim.Instant

	verifiedAt    time.Duration // When the latest look at its replication was sent, of those that found no change.
	confirmed     claim.Instant // When the latest dial that found this server began.
	confirmErr    error
	listed        claim.Instant // When the latest check-in that wrote our list there was sent.
	listErr       error
	answeredAlone bool   // A vote has been doubted for ErrAlone.
	run           string // The run_id that the past was vetted with. The facts may be of a later server.
	outlived      string // One that has answered after another server had taken its address.
}

func (t *trust) called() bool { return t.past.CalledAge != wire.Unknown }

// guardEnd is long past if a roll call has ended the guard: what the node runs since is
// checked against a past that says so. It needs v.mu.
func (v *Voter) guardEnd(k *Knowledge) time.Duration {
	if v.called() {
		return -claim.Never
	}
	return v.fullGuardEnd(k)
}

// trialEnd is the same for the trial, unless the roll call has only passed a vouch on.
func (v *Voter) trialEnd(k *Knowledge) time.Duration {
	if v.called() && len(v.past.VouchedFor) == 0 || v.isVouched(k) {
		return -claim.Never
	}
	return v.fullTrialEnd(k)
}

func (v *Voter) fullGuardEnd(k *Knowledge) time.Duration {
	end := -claim.Never
	for _, g := range k.Guards {
		switch {
		case v.settings.NoGuard:
		case v.past.Cause != wire.CauseRestart:
			end = max(end, g.after(v.forgotAt, Interval(g.Length)))
		case v.past.Found < g.Length: // A young server may have run for a while before it took the address.
			end = max(end, g.after(v.forgotAt+max(v.past.Found, 0), 0))
		default:
			end = max(end, g.after(v.forgotAt, 0))
		}
	}
	return end
}

// fullTrialEnd is long past for a node that is not on trial. Embedded nodes never
// replace a server, so they have none.
func (v *Voter) fullTrialEnd(k *Knowledge) time.Duration {
	end := -claim.Never
	if v.settings.NoGuard || v.past.TrialAge == wire.Unknown || v.facts.Server == "miniredis" {
		return end
	}
	for _, g := range k.Guards {
		end = max(end, g.after(v.trialAt, Interval(g.Length)))
	}
	return end
}

// isVouched reports whether the node is vouched for with every server that the client may have used before
// then. One that it has dialled since has taken the place of such a server. It needs v.mu.
func (v *Voter) isVouched(k *Knowledge) bool {
	return len(v.past.VouchedFor) > 0 && !slices.ContainsFunc(k.Servers, func(s Server) bool {
		return s.Dialled <= v.trialAt && !slices.Contains(v.past.VouchedFor, s.ID)
	})
}

// isAlone reports that a longer guard than we know of may have come into use before the node forgot. It needs v.mu.
func (v *Voter) isAlone(k *Knowledge) bool {
	return !v.settings.NoGuard && v.forgotAt > k.CheckedIn && v.past.Age < longestGuard
}

// guardError needs v.mu.
func (v *Voter) guardError(left time.Duration) *GuardError {
	firstUse := v.past.Cause == wire.CauseRestart && v.past.Lives == 1 && !v.wasOpen && !v.used
	return &GuardError{Cause: v.past.Cause, Left: max(left, 1), Missing: v.missing, FirstUse: firstUse}
}

// Terms say how far a yes counts, beside its Doubt.
type Terms struct {
	Limit claim.Limit // Nil unless the client is a newcomer.
	Era   uint32      // That of the Knowledge. The yes is void once the node has had a new life since.
}

// terms needs v.mu.
func (v *Voter) terms(locks bool) Terms {
	terms := Terms{Era: v.panel.Knowledge().Era}
	if locks && v.isNewcomer() {
		terms.Limit = v.limit
	}
	return terms
}

// doubt judges an answer that arrives now, to a request that was sent then. Only
// one that locks needs our list to be on the node. It needs v.mu.
func (v *Voter) doubt(sent, now claim.Instant, locks bool) *Doubt {
	k := v.panel.Knowledge()
	checked, cause := now, error(nil)
	if v.mayMove() {
		checked, cause = v.confirmed, v.confirmErr
	}
	if locks {
		checked, cause = claim.Earlier(checked, v.listed), cmp.Or(v.listErr, cause)
	}
	if locks && v.hasRoll() && v.remembered {
		checked = claim.Earlier(checked, v.heard)
	}
	var d Doubt
	if trialEnd := v.trialEnd(k); trialEnd > sent.Mono {
		d.Cause, d.Weight = &TrialError{Left: max(trialEnd-now.Mono, 1)}, claim.OnTrial
	}
	if v.isAlone(k) {
		d.Cause, d.Weight = ErrAlone, claim.OnlyExtends
	}
	if horizon := checked.Add(v.settings.CheckInLasts); !horizon.After(now) || locks && v.isNewcomer() && !v.limit.Until().After(now) {
		d.Cause, d.Weight, d.Horizon = errOverdue, claim.OnlyExtends, horizon
		if _, unlisted := errors.AsType[*UnlistedError](cause); unlisted {
			d.Cause = cause
		} else if cause != nil {
			d.Cause = fmt.Errorf("%w: %w", errOverdue, cause)
		}
	}
	if end := v.guardEnd(k); end > sent.Mono {
		d.Cause, d.Weight = v.guardError(end-now.Mono), claim.OnlyExtends
	}
	if d.Cause == nil {
		return nil
	}
	// Rivals that stay on the old server can be granted there for an interval. Only a
	// key that is sure to keep them out until then may be carried over to the new one.
	if v.movedAt != (claim.Instant{}) {
		d.Outlast = v.movedAt.Add(Interval(k.Guard))
	}
	doubt := d
	return &doubt
}

// mayMove reports whether another server could be told from this one, and would matter. It needs v.mu.
// Even without a guard, a client must not stay with a master that its group has replaced.
func (v *Voter) mayMove() bool {
	return v.facts.RunID != "" && (!v.settings.NoGuard || v.facts.Group != "")
}

// trustedSince is the monotonic time from which the node has counted in full, or
// Never if it does not now. It needs v.mu.
func (v *Voter) trustedSince(now claim.Instant) time.Duration {
	if v.doubt(now, now, true) != nil || v.mayMove() && now.Mono-v.verifiedAt > 2*checkLasts {
		return claim.Never
	}
	k := v.panel.Knowledge()
	return max(v.guardEnd(k), v.trialEnd(k))
}

// Unused reports whether the node is on trial though it was never guarded, as on
// the first use of a running server, and whether it has been vouched for.
func (v *Voter) Unused() (unused, vouched bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	vouched = len(v.past.VouchedFor) > 0
	return v.state == Voting && v.past.Unused && (vouched || v.trialEnd(v.panel.Knowledge()) > v.settings.Now().Mono), vouched
}

// VotesWithin reports whether the node is connected, and has no guard that lasts longer than that. While
// it is vetted again, its last state stands.
func (v *Voter) VotesWithin(span time.Duration) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return (v.state == Voting || v.state == Guarded) && v.guardEnd(v.panel.Knowledge()) <= v.settings.Now().Mono+span
}

// update changes what is known of the node. If it has thereby come to count
// again, the leases that could not use it meanwhile are renewed.
func (v *Voter) update(change func()) {
	now := v.settings.Now()
	v.mu.Lock()
	first := v.listed == claim.Instant{} && v.listErr == nil // No lease has asked it yet.
	doubted := !first && v.doubt(now, now, true) != nil
	change()
	regained := doubted && v.doubt(now, now, true) == nil
	v.mu.Unlock()
	if regained {
		v.panel.MayLackKeys()
	}
}

// GuardError is the refusal of a node that may have forgotten a grant.
type GuardError struct {
	Cause    string // As the past has it.
	Left     time.Duration
	Missing  []string // Labels. It must not be changed.
	FirstUse bool     // Nothing shows that the server has had clients before.
}

func (e *GuardError) Error() string { return e.Summary() + ": " + e.Remedy() }

// Summary is the error without the remedy.
func (e *GuardError) Summary() string {
	text := fmt.Sprintf("%s, so it will not vote for %v (restart guard)", e.Event(), wholeSeconds(e.Left))
	if len(e.Missing) > 0 {
		text += fmt.Sprintf(", or until these clients are back: %.200s", fmt.Sprintf("%q", e.Missing))
	}
	return text
}

// Event says what happened to the node.
func (e *GuardError) Event() string {
	switch e.Cause {
	case wire.CauseRestart, wire.CauseReload:
		return "has just started or restarted"
	case wire.CauseSlot:
		return "was given the locks' hash slot by another shard"
	case wire.CauseRollback:
		return "lost its data, or may have: keys were restored, or databases swapped"
	case wire.CausePromotion:
		return "was promoted to master"
	case wire.CauseEviction:
		return "evicted keys"
	}
	return "lost its data, or another server took its address"
}

// Remedy says what to do.
func (e *GuardError) Remedy() string {
	switch {
	case e.FirstUse:
		return "in production, wait once; for development and CI, set NoRestartGuard"
	case e.Cause == wire.CauseEviction:
		return "wait, and set maxmemory-policy noeviction or give it more memory"
	}
	return "wait"
}

// TrialError says that a node's yes counts only if every other node says yes too.
type TrialError struct{ Left time.Duration }

func (e *TrialError) Error() string {
	return fmt.Sprintf("is new at its address, so for %v it counts only when every node agrees: wait", wholeSeconds(e.Left))
}

func wholeSeconds(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }
