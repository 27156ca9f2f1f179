package voter

// Finding out, on each connection, which server is there and whether it may have
// forgotten a grant.

import (
	"cmp"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

var errHiddenUptime = node.Incurable(errors.New(
	"does not tell its uptime, so a restart would go unnoticed: grant the user INFO, or set NoRestartGuard if it never loses a write"))

func (v handler) Greet(conn *node.Conn) error {
	_ = v.identify("", nil) // It may be another server by now.
	facts, err := conn.Facts()
	if err != nil {
		return err
	}
	v.mu.Lock()
	v.facts = facts
	v.mu.Unlock()
	if err := facts.Independent(); err != nil {
		return err
	}
	if !facts.TellsUptime && facts.Server != "miniredis" && !v.settings.NoGuard {
		return errHiddenUptime
	}
	if _, err := conn.Do("SCRIPT", "LOAD", v.settings.Scripts.Batch); err != nil {
		return err
	}
	record, err := v.vet(conn, facts)
	if err != nil {
		return err
	}
	if err := v.identify(record.ID, v.identitiesOf(facts, record.ID)); err != nil {
		return err
	}
	changed := v.record != "" && v.record != record.Text
	v.record, v.guard = record.Text, nil
	v.mayBeGuarded.Store(!v.settings.NoGuard)
	if left := v.settings.Guard - record.Age; left > 0 && !v.settings.NoGuard {
		v.guard = &GuardError{Cause: record.Cause, Left: left}
	}
	v.mayLackKeys = v.reportGuard(v.guard) || changed
	return nil
}

// vet runs lua/vet.lua.
func (v *Voter) vet(conn *node.Conn, facts node.Facts) (wire.Record, error) {
	now, run := v.settings.Now(), cmp.Or(facts.RunID, "-")
	uptime, silence := int64(-1), int64(-1)
	if facts.TellsUptime {
		uptime = facts.Uptime.Milliseconds()
	}
	if v.lastRun != "" {
		silence = wire.Milliseconds(-v.lastHeard.Left(now))
	}
	reply, err := redis.Strings(conn.Do("EVAL", v.settings.Scripts.Vet, 1, wire.StateKey(v.settings.Prefix),
		run, cmp.Or(facts.PromotedID, "-"), uptime, facts.CanEvict(), facts.Evicted, silence, v.lastRun, rand.Text()))
	if text, ok := errors.AsType[redis.Error](err); ok && strings.HasPrefix(string(text), "FORMAT") {
		err = node.Incurable(err)
	}
	if err != nil {
		return wire.Record{}, err
	}
	record, err := wire.ParseRecord(reply)
	if err == nil {
		v.lastHeard, v.lastRun = now, run
	}
	return record, err
}

// identitiesOf returns what would make another voter's server the same as this one.
func (v *Voter) identitiesOf(facts node.Facts, recordID string) []string {
	switch {
	case facts.RunID != "":
		return []string{facts.RunID}
	case facts.Endpoint != "" && !v.settings.OwnDial:
		return []string{recordID, facts.Endpoint}
	default:
		return []string{recordID}
	}
}

// identify claims a server's one vote. Until it has one, a voter counts no hand-off.
func (v *Voter) identify(recordID string, identities []string) error {
	v.setRecordID("")
	err := v.panel.Identify(v, identities)
	if err == nil {
		v.setRecordID(recordID)
	}
	return err
}

func (v *Voter) setRecordID(id string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.recordID = id
}
