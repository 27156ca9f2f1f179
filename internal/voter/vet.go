package voter

// Finding out which server is at the address, and whether it may have forgotten a
// grant: on each connection, and again at intervals.

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

var (
	errHiddenUptime = node.Incurable(errors.New(
		"does not tell its uptime, so a restart cannot be detected: grant the user INFO, or set NoRestartGuard if it never loses a write"))
	errEmptyTag  = node.Incurable(errors.New(`is a Redis Cluster, where "{}" in the Prefix would put the keys in different hash slots: remove it, or write a tag such as {locks}`))
	errNoScripts = node.Incurable(errors.New("does not have the command SCRIPT LOAD: connect to the server itself and not to a proxy, or enable the command"))
	errMoved     = errors.New("its address now leads to another server")
	errDown      = errors.New("is not connected")
)

// Identity says which server a voter is connected to.
type Identity struct {
	Server string   // Changes with each restart. Empty while the voter has no vote.
	Past   string   // It changes when the node forgets.
	Same   []string // Any of these would make another voter's server the same as this one.
	Lifted *Lifted  // Nil unless Bootstrap has lifted its guard.
	Life   string
	// Monotonic times, or -Never: until when it could be vouched for, and when a roll call ended its guard.
	UnusedUntil, CalledAt time.Duration
	Dialled, Asked        time.Duration // When the dial and the vetting began.
}

// Lifted is when a node forgot, before Bootstrap lifted its guard.
type Lifted struct {
	At     time.Duration // On our monotonic clock.
	ByNode time.Duration // On its own, from 1970.
	Guard  time.Duration // The one that was lifted, or 0 if it is not known.
}

func (v handler) Greet(conn *node.Conn) error {
	v.mu.Lock()
	v.hasVote = false // It may be another server by now.
	v.mu.Unlock()
	_ = v.panel.Identify(v.Voter, Identity{}) // Giving up a vote cannot fail.
	began := v.settings.Now()
	dialled := began.Add(-conn.Age())
	facts, err := v.examine(conn)
	if err != nil {
		return err
	}
	if !facts.TellsUptime && facts.Server != "miniredis" && !v.settings.NoGuard {
		return errHiddenUptime
	}
	marker := wire.Marker(v.encoder.Prefix, conn.DB())
	marked, err := v.load(conn, marker, facts.HasField)
	if err != nil {
		return scriptError(err)
	}
	vetting := v.vetting(conn, facts, marked, dialled)
	asked := v.settings.Now()
	past, err := v.vet(conn, &vetting)
	if err != nil {
		return err
	}
	if !facts.HasField {
		if _, err := conn.Do("SCRIPT", "LOAD", marker); err != nil {
			return scriptError(err)
		}
	}
	now := v.settings.Now()
	if err := v.panel.Identify(v.Voter, v.identityOf(facts, past, dialled, began, now)); err != nil {
		return err
	}
	otherRun := v.lastRun != "" && v.lastRun != cmp.Or(facts.RunID, "-")
	v.lastHeard, v.lastRun = asked, cmp.Or(facts.RunID, "-")
	var debt Debt
	if v.past.Life != past.Life && v.hasAttended() { // Only this goroutine changes the past.
		debt = v.panel.NewLife(v.Voter)
	}

	v.mu.Lock()
	before := v.past
	changed := before.Digest != "" && before.Digest != past.Digest
	if forgotAt := now.Mono - past.Age; before.Life != past.Life || forgotAt < v.forgotAt { // Each reading is late by its reply's delay.
		v.forgotAt = forgotAt
	}
	v.hasVote, v.past, v.trialAt = true, past, now.Mono-past.TrialAge
	v.verifiedAt, v.run = began.Mono, facts.RunID
	restarted := vetting.Uptime <= vetting.Silence && !vetting.OldServerRuns && (past.Cause == wire.CauseRestart || past.Cause == wire.CauseReload)
	if otherRun && !restarted && !conn.Replaces(v.lastConn) {
		v.movedAt = now
	}
	if conn != v.lastConn {
		v.lastConn, v.confirmed, v.confirmErr = conn, dialled, nil
	}
	if before.Life != past.Life {
		v.beginLife(before.Life, asked, now, debt)
		v.Summon()
	}
	v.beats = max(v.beats, past.Beats)
	v.raiseLimit(now)
	v.mu.Unlock()
	v.mayLackKeys = v.reportAnswering() || changed
	return nil
}

// examine reads the facts of conn's server, chooses the prefix for it, and refuses one that is no master.
func (v *Voter) examine(conn *node.Conn) (node.Facts, error) {
	prefix := v.settings.Place.Plain
	if conn.Group == node.ClusterGroup {
		if prefix = v.settings.Place.Cluster; prefix == "" {
			return node.Facts{}, errEmptyTag
		}
	}
	facts, err := conn.Facts(wire.StateKey(prefix), "record")
	if err != nil {
		return facts, err
	}
	v.mu.Lock()
	v.facts, v.prefix, v.encoder.Prefix = facts, prefix, prefix
	v.mu.Unlock()
	err = facts.Usable()
	if facts.Role == "replica" && (v.lastRun != "" || conn.Group != "") {
		err = errors.Unwrap(err) // It was a master, so this may be a failover, which waiting cures.
	}
	return facts, err
}

// load sends the batch script only if the server lacks it, since a whole fleet greets at once after a restart.
// The vet script is then missing too, and sending it along saves a round trip.
//
// The marker is a script that says that the server has had a past in this run: a script outlives whatever deletes keys,
// but no restart. Load sends it if there is a past now. Otherwise it reports whether the marker is there.
func (v *Voter) load(conn *node.Conn, marker string, hasPast bool) (marked bool, err error) {
	scripts, state := v.settings.Scripts, wire.StateKey(v.encoder.Prefix)
	mark := redis.Args{"EVALSHA", wire.ScriptDigest(marker), 1, state}
	if hasPast {
		mark = redis.Args{"SCRIPT", "LOAD", marker}
	}
	errs := conn.Try(mark, redis.Args{"EVALSHA", scripts.BatchDigest, 2, state, wire.CrowdKey(v.encoder.Prefix), ""}) // It has no operations.
	if hasPast && errs[0] != nil {
		return false, errs[0]
	}
	if errs[1] != nil {
		err = cmp.Or(conn.Try(redis.Args{"SCRIPT", "LOAD", scripts.Vet}, redis.Args{"SCRIPT", "LOAD", scripts.Batch})...)
	}
	return !hasPast && errs[0] == nil, err
}

// scriptError explains a refusal of SCRIPT LOAD, without the script, which a server may quote.
func scriptError(err error) error {
	reply, refused := errors.AsType[redis.Error](err)
	if text := strings.ToLower(string(reply)); refused && (strings.Contains(text, "unknown") || strings.Contains(text, "unsupported") ||
		strings.Contains(text, "not supported") || strings.Contains(text, "not allowed") || strings.Contains(text, "local ")) {
		return errNoScripts
	}
	return err
}

func (v *Voter) vetting(conn *node.Conn, facts node.Facts, marked bool, dialled claim.Instant) wire.Vetting {
	now := v.settings.Now()
	vetting := wire.Vetting{
		Run: facts.RunID, Promotion: facts.PromotedID, Uptime: wire.Unknown,
		Swaps: facts.Swaps, HadPast: facts.HasField, Silence: wire.Unknown, LastRun: v.lastRun, LastID: v.past.ID,
		NewID: rand.Text(), Wall: now.Wall, Guard: v.settings.Guard, Dialled: -dialled.Left(now),
		Term: conn.Term(), Member: conn.MemberID(), Address: v.Addr, Trace: traceOf(facts, marked),
	}
	if facts.TellsUptime {
		vetting.Uptime = facts.Uptime
	}
	if v.lastRun != "" {
		v.mu.Lock()
		vetting.Silence, vetting.LastDialled, vetting.LivesLeft = -v.lastHeard.Left(now), -v.confirmed.Left(now), v.left
		vetting.OldServerRuns = v.outlived == v.lastRun
		v.mu.Unlock()
	}
	if conn.Group != node.SentinelGroup && facts.ShowsHistory || vetting.Term != "" && conn == v.lastConn {
		vetting.Term = wire.SameTerm
	}
	return vetting
}

// traceOf says why a server may lack what its node has granted, if it shows a reason. One that
// has had a past in this run has lost it since, however it came to be the master.
func traceOf(facts node.Facts, marked bool) string {
	switch {
	case facts.Repointed && !marked:
		return wire.CausePromotion
	case facts.TookSlots && !facts.HasField && !marked: // Otherwise its past says which member wrote it.
		return wire.CauseSlot
	case facts.Evicted > 0 && !facts.Flushed:
		return wire.CauseEviction
	case facts.Flushed || marked:
		return wire.CauseLoss
	}
	return ""
}

// vet runs lua/vet.lua.
func (v *Voter) vet(conn *node.Conn, vetting *wire.Vetting) (wire.Past, error) {
	args := redis.Args{2, wire.StateKey(v.encoder.Prefix), wire.CrowdKey(v.encoder.Prefix)}.AddFlat(vetting.Args())
	reply, err := redis.Strings(conn.Run(v.settings.Scripts.Vet, args))
	if text, ok := errors.AsType[redis.Error](err); ok && strings.HasPrefix(string(text), "FORMAT") {
		err = node.Incurable(err)
	} else if ok && strings.HasPrefix(string(text), "CONVERT") {
		err = cmp.Or(v.convert(conn, vetting), error(node.ErrStale)) // The greeting begins again, as its facts are old by now.
	}
	if err != nil {
		return wire.Past{}, err
	}
	return wire.ParsePast(reply)
}

func (v *Voter) identityOf(facts node.Facts, past wire.Past, dialled, asked, now claim.Instant) Identity {
	identity := Identity{Server: cmp.Or(facts.RunID, past.ID), Past: past.Digest, Life: past.Life, UnusedUntil: -claim.Never, CalledAt: -claim.Never}
	identity.Dialled, identity.Asked = dialled.Mono, asked.Mono
	if guard := v.settings.Guard; past.CalledAge != wire.Unknown {
		identity.CalledAt = now.Mono - past.CalledAge
	} else if past.Unused && len(past.VouchedFor) == 0 {
		identity.UnusedUntil = now.Mono - past.TrialAge + guard + Interval(guard)
	}
	if identity.Same = []string{identity.Server}; facts.RunID == "" && facts.Endpoint != "" && !v.settings.OwnDial {
		identity.Same = append(identity.Same, facts.Endpoint)
	}
	if past.LiftedAge != wire.Unknown {
		identity.Lifted = &Lifted{now.Mono - past.LiftedAge, past.LiftedAt, past.LiftedGuard}
	}
	return identity
}

// Confirmed waits for the node's first greeting or failure, or for the first since it was idle. It then returns how
// long the address's confirmation still lasts, or an error if the node is down.
func (v *Voter) Confirmed(ctx context.Context) (left time.Duration, err error) {
	v.node.Rouse(ctx)
	select {
	case <-v.met:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.state == Down:
		return 0, errDown
	case !v.mayMove():
		return claim.Never, nil
	}
	lasts := v.settings.CheckInLasts
	if v.isNewcomer() {
		lasts = min(lasts, v.settings.PauseLasts)
	}
	return v.confirmed.Add(lasts).Left(v.settings.Now()), nil
}

// Confirm dials the address anew, or asks the group for its master, since an open connection does not prove that its
// server is still the node. If another is there, or has another eviction policy, it reconnects.
func (v *Voter) Confirm(ctx context.Context, ask Asker) error {
	span, _ := v.Span()
	found, age, err := v.node.Look(ctx, span/8)       // Partitions share an answer for that long.
	if err == nil && found.RunID != v.Facts().RunID { // It may be older than our connection.
		found, age, err = v.node.Look(ctx, 0)
	}
	now := v.settings.Now()
	began, reconnect, replaced, begun := now.Add(-age), false, false, false
	v.update(func() {
		if reconnect = err == nil && (found.RunID != v.facts.RunID || found.CanEvict() != v.facts.CanEvict()); reconnect {
			err, replaced = errMoved, found.Role == "master" && found.RunID != v.run
		}
		if v.confirmErr = err; err == nil && found.RunID == v.run {
			v.confirmed = began
			begun = v.raiseLimit(now)
		}
	})
	if begun {
		v.panel.MayLackKeys()
	}
	if reconnect {
		if replaced {
			v.leaveServer(ask)
		}
		v.node.Reconnect()
	}
	return err
}

// leaveServer is the last use of a connection whose server another master has replaced. If it answers, that was no restart.
func (v *Voter) leaveServer(ask Asker) {
	v.mu.Lock()
	run := v.run
	v.mu.Unlock()
	answer, asked := v.closeLife(ask)
	if !asked {
		_, answer = ask(wire.Op{Verb: wire.Sweep})
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if answer.Err == nil && v.run == run {
		v.outlived = run
	}
}

// REPLICAOF and FAILOVER can replace a server's data, and keep its connections and
// its past. So a batch is followed by a look at its replication, unless one is recent.
const (
	checkInterval = 100 * time.Millisecond // Recent, when the batch leaves.
	checkLasts    = 500 * time.Millisecond // Recent enough, when its answer arrives.
)

// checkSection is the part of INFO for that look. A proxy may hide the replication, and keep
// the connection through a failover. Only the run_id can then show one. It needs v.mu.
func (v *Voter) checkSection() string {
	if v.facts.ReplicationID == "" {
		return "server"
	}
	return "replication"
}

// Check takes the reply to a batch's look at the replication, if it had one.
func (v handler) Check(checks []string) error {
	now := v.settings.Now().Mono
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.verified = len(checks) > 0; v.verified {
		v.mustLook = false
		found := node.ParseInfo(checks[0])
		same := found.Role == v.facts.Role && found.ReplicationID == v.facts.ReplicationID && found.PromotedID == v.facts.PromotedID
		if v.checkSection() == "server" {
			same = found.RunID == v.facts.RunID
		}
		if !same {
			return node.ErrStale
		}
	} else if v.mayMove() && now-v.verifiedAt > checkLasts {
		v.mustLook = true // The greeting's own look would be too old again by the next answer.
		return node.ErrStale
	}
	return nil
}
