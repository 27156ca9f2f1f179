// Members of a group that return as pods do: at a new address, or without their files. Locks
// must go on before anybody mends the group.

package faultcheck

import (
	"errors"
	"net/url"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
)

var podKinds = []*faultKind{
	troubling("move a member", 1, allGroups, undisturbed, (*trouble).moveMember),
	troubling("move a server", 1, sentinelGroups, undisturbed, (*trouble).moveServer),
	troubling("lose two Sentinels", 1, sentinelGroups, undisturbed, (*trouble).loseTwoSentinels),
	troubling("lose a member's file", 1, allGroups, undisturbed, (*trouble).loseFile),
	troubling("recreate a Sentinel", 1, sentinelGroups, undisturbed, (*trouble).recreateSentinel),
	troubling("split a group and lose a file", 1, sentinelGroups, undisturbed, (*trouble).splitAndForget),
}

// leaveAddress makes m's first address dead for all clients, and has the end of the trouble bring m back to it.
// Clients have no link to a new address, and dial it directly.
func (t *trouble) leaveAddress(m *cluster.Member) {
	t.undo = append(t.undo, m.MoveBack)
	t.keepCutting(func(_ int, other *cluster.Member) bool { return other == m })
}

// recovers judges the time from when the group has a master that serves. A new process must lock too.
func (t *trouble) recovers(cause string) error {
	master, err := t.Master(t.slot)
	if err == nil {
		err = master.AwaitServing()
	}
	if err == nil && t.newcomer {
		err = t.run.clients[t.clients[1]].restart(settings{})
	}
	if err == nil {
		t.run.expectRecovery(cause, afterLoss)
	}
	return err
}

// moveMember gives a Sentinel, or the master of a Cluster, a new IP address. It keeps its file.
func (t *trouble) moveMember() error {
	m := t.master
	if len(t.Sentinels()) > 0 {
		m = t.aSentinel()
	}
	if err := m.Move(); err != nil {
		return err
	}
	t.leaveAddress(m)
	return t.recovers("a member's move")
}

// moveServer has the Sentinels replace a master that has crashed. It returns as a replica, at a new IP address.
func (t *trouble) moveServer() error {
	if err := t.replace(func() error { return crash(t.master) }); err != nil {
		return err
	}
	if err := t.master.Move(); err != nil {
		return err
	}
	t.leaveAddress(t.master)
	return t.recovers("a server's move")
}

// loseTwoSentinels leaves the servers to stand in for them. They do so for the clients
// that have seen them, and then a majority of the Sentinels, since a replica last synced.
func (t *trouble) loseTwoSentinels() (err error) {
	t.run.awaitService(t.run.ledger.clock.now()+2*interval, recovery)
	for _, m := range t.Sentinels() {
		if m != t.aSentinel() {
			err = errors.Join(err, t.silence(m))
		}
	}
	if err == nil {
		t.run.expectRecovery("the loss of two Sentinels", guard)
	}
	return err
}

// loseFile restarts a Sentinel, or the master of a Cluster, as a stranger. No election follows in a
// Cluster of Redis, whose members stop watching an address that answers with another id.
func (t *trouble) loseFile() (err error) {
	if len(t.Sentinels()) > 0 {
		err = t.aSentinel().Forget()
	} else if err = t.master.Forget(); err == nil {
		_, err = t.Takeover(t.slot)
	}
	if err != nil {
		return err
	}
	return t.recovers("a lost file")
}

// recreateSentinel replaces one so often that half of those that the others list are gone.
func (t *trouble) recreateSentinel() error {
	m := t.aSentinel()
	for i := range t.Sentinels() {
		if err := m.Recreate(); err != nil {
			return err
		}
		if i == 0 {
			t.leaveAddress(m)
		}
		if err := m.AwaitKnown(); err != nil {
			return err
		}
	}
	return t.recovers("a Sentinel's replacement")
}

// splitAndForget leaves a holder with the old master and one Sentinel, which is the only one that it
// lists. That Sentinel then restarts without its file, and so looks like a whole group.
func (t *trouble) splitAndForget() error {
	holder, witness := t.run.clients[t.clients[0]], t.aSentinel()
	entry := url.URL{Scheme: "redis", Host: witness.Addr(), RawQuery: "master_name=" + cluster.MasterName}
	t.undo = append(t.undo, func() error { return holder.restart(settings{}) })
	if err := holder.restart(settings{Entries: map[int]string{t.nodes[0]: entry.String()}}); err != nil {
		return err
	}
	t.run.awaitService(t.run.ledger.clock.now()+interval, recovery) // It has counted the Sentinels by then.
	side := []*cluster.Member{t.master, witness}
	t.keepCutting(func(client int, m *cluster.Member) bool { return (client == holder.index) != slices.Contains(side, m) })
	err := t.replace(func() error { return errors.Join(t.master.CutOff(), witness.CutOff(), witness.ForgetAllBut(t.master)) })
	time.Sleep(interval)
	return err
}
