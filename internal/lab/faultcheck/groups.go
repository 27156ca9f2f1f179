// The faults of Sentinel groups and Redis Clusters. Each is aimed at the master of
// a name that is nearly always held, and ends when the group is whole again.

package faultcheck

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/hashslot"
	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/lab/history"
	"github.com/redlock/redlock/internal/wire"
)

var groupKinds = []*faultKind{
	troubling("failover", 3, allGroups, lags|failsOver, (*trouble).crashMaster),
	troubling("hang a master", 1, allGroups, lags|failsOver, func(t *trouble) error { return t.replace(t.master.Hang) }),
	troubling("cut off a master", 2, allGroups, lags|failsOver, func(t *trouble) error { return t.replace(t.master.CutOff) }),
	troubling("split a group", 2, allGroups, lags, (*trouble).split),
	troubling("switch over and back", 1, allGroups, 0, (*trouble).switchOverAndBack),
	troubling("force a failover", 2, allGroups, lags|failsOver, (*trouble).force),
	troubling("force a failover and back", 1, allGroups, 0, (*trouble).forceAndBack),
	troubling("restart a master", 1, allGroups, lags, func(t *trouble) error { return t.unseen(t.master.Restart) }),
	troubling("lose a Sentinel", 1, sentinelGroups, 0, (*trouble).loseSentinel),
	troubling("reshard", 2, clusters, 0, func(t *trouble) error { return t.moveRound(t.Migrate) }),
	troubling("reshard in steps", 2, clusters, 0, (*trouble).reshardInSteps),
	troubling("failover while resharding", 1, clusters, lags, (*trouble).failWhileResharding),
}

// A trouble is one fault of a group, under way.
type trouble struct {
	fault
	*cluster.Group
	run      *run
	slot     int
	master   *cluster.Member   // Of slot, at the start.
	handover *cluster.Handover // One that has stalled.
	undo     []func() error
}

// undoAll leaves the rest to Heal.
func (t *trouble) undoAll() (err error) {
	for _, undo := range t.undo {
		err = errors.Join(err, undo())
	}
	return err
}

// A refusal is a step that a group did not take, though it has healed since. On a busy
// machine a group fails over by itself now and then, which must not cost a run its verdict.
type refusal struct{ error }

// troubling makes a kind whose damage stays until a new master's guard is over.
func troubling(name string, weight int, where scope, is trait, strike func(*trouble) error) *faultKind {
	inflict := func(r *run, f fault, wait func()) (err error) {
		t := &trouble{fault: f, Group: r.groups[f.nodes[0]-r.plan.plain], run: r, slot: r.slotOf(f.name)}
		if is&movesAtomically != 0 && !t.MovesAtomically() {
			return cluster.ErrNeedsAtomic
		}
		if err = t.prepare(); err == nil {
			err = strike(t)
		}
		if err == nil {
			time.Sleep(oldMasterLasts)
			wait()
		}
		if unhealed := errors.Join(t.undoAll(), t.Heal()); unhealed != nil {
			return errors.Join(err, unhealed)
		} else if err == nil || errors.Is(err, errBusy) {
			return err
		}
		return &refusal{err}
	}
	return &faultKind{name: name, weight: weight, target: onGroup, reach: oneNode, longest: guard / 2, inflict: inflict, scope: where, is: is}
}

func (r *run) slotOf(name string) int {
	count := max(r.plan.partitions, 1)
	places, _, _ := wire.Places("", count) // Only a prefix can be wrong.
	return hashslot.Of(places[wire.PartitionOf(name, count)].Cluster)
}

func (t *trouble) prepare() (err error) {
	if t.master, err = t.Master(t.slot); err != nil {
		return err
	}
	if t.shortHanded {
		t.aSentinel().Stop()
	}
	return t.lag(t.master)
}

// lag leaves master's replicas far enough behind for names to have changed hands.
func (t *trouble) lag(master *cluster.Member) (err error) {
	if t.lagging {
		for _, replica := range t.Peers(master) {
			err = errors.Join(err, replica.Lag())
		}
		time.Sleep(guard)
	}
	return err
}

func (t *trouble) aSentinel() *cluster.Member { return t.Sentinels()[t.clients[1]%len(t.Sentinels())] }

// replace makes the master fail, and waits for its successor.
func (t *trouble) replace(fail func() error) error {
	err := fail()
	if err == nil {
		_, err = t.AwaitFailover(t.master)
	}
	return err
}

// A failover is the replacement of a master that crashed.
type failover struct {
	crashed, promoted time.Duration
	names             []string // Those that it served.
}

func (t *trouble) crashMaster() error {
	var f failover
	for _, name := range names {
		if master, _ := t.Master(t.run.slotOf(name)); master == t.master {
			f.names = append(f.names, name)
		}
	}
	f.crashed = t.run.ledger.clock.now()
	err := t.replace(func() error { return crash(t.master) })
	if f.promoted = t.run.ledger.clock.now(); err == nil && t.run.plan.nodes == 1 { // Among several nodes, the others go on granting.
		t.run.mu.Lock()
		defer t.run.mu.Unlock()
		t.run.crashes = append(t.run.crashes, f)
	}
	return err
}

// timeFailovers leaves out one that no grant followed. The judge reports that.
func timeFailovers(crashes []failover, leases []history.Lease) (times []Failover) {
	for _, f := range crashes {
		var grants []time.Duration
		for _, l := range leases {
			if l.Granted > f.promoted && l.Seen != 0 && slices.Contains(f.names, l.Names[0]) {
				grants = append(grants, l.Granted)
			}
		}
		if len(grants) > 0 {
			times = append(times, Failover{Promotion: f.promoted - f.crashed, Grant: slices.Min(grants) - f.promoted})
		}
	}
	return times
}

// split cuts off the master, with one Sentinel if there are any. Half of the clients
// reach only that side, and the rest only the other.
func (t *trouble) split() error {
	side := []*cluster.Member{t.master}
	if len(t.Sentinels()) > 0 {
		side = append(side, t.aSentinel())
	}
	t.keepCutting(func(client int, m *cluster.Member) bool {
		return slices.Contains(t.clients[:clients/2], client) != slices.Contains(side, m)
	})
	return t.replace(func() (err error) {
		for _, m := range side {
			err = errors.Join(err, m.CutOff())
		}
		return err
	})
}

// keepCutting partitions clients from members until the trouble ends, or until stop is called. It does so
// again and again, since the end of any other fault of a link heals it.
func (t *trouble) keepCutting(hit func(client int, m *cluster.Member) bool) (stop func()) {
	var cut cluster.Links
	for _, c := range t.run.clients {
		for i, m := range t.Members() {
			if hit(c.index, m) {
				cut = append(cut, c.links[t.nodes[0]].(cluster.Links)[i])
			}
		}
	}
	over := make(chan struct{})
	var cutting sync.WaitGroup
	cutting.Go(func() {
		defer cut.Heal()
		for {
			cut.Partition()
			select {
			case <-over:
				return
			case <-time.After(10 * ms):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(over)
		cutting.Wait()
	})
	t.undo = append(t.undo, func() error {
		stop()
		return nil
	})
	return stop
}

// unseen strikes while the holder of the name is cut off, which would hide a loss by renewing.
func (t *trouble) unseen(strike func() error) (err error) {
	t.run.faultLinks(func(client, node int) bool { return !t.inTheOpen && client == t.clients[0] && node == t.nodes[0] }, link.Partition, func() {
		err = strike()
		time.Sleep(unseenFor)
	})
	return err
}

func (t *trouble) force() error {
	return t.unseen(func() error {
		_, err := t.Takeover(t.slot)
		return err
	})
}

// forceAndBack leaves the group no choice but the old master, which Sentinels have not yet demoted.
// A client that has seen both masters would notice, and would close the old one's life. So none reaches it, until a new one looks first.
func (t *trouble) forceAndBack() error {
	rival := t.clients[1]
	t.keepCutting(func(client int, m *cluster.Member) bool { return client != rival && m == t.master })
	admitRival := t.keepCutting(func(client int, m *cluster.Member) bool { return client == rival && m == t.master })
	defer admitRival()
	heir, err := t.Takeover(t.slot)
	if err != nil {
		return err
	}
	for _, m := range t.Peers(heir) {
		if m != t.master {
			m.Stop()
		}
	}
	time.Sleep(oldMasterLasts + guard)
	if _, err = t.Takeover(t.slot); err != nil {
		return err
	}
	t.keepCutting(func(client int, _ *cluster.Member) bool { return client != rival })
	if err = t.run.withClient(rival, func(c *client) error { return c.restart(settings{}) }); errors.Is(err, errBusy) {
		return nil
	}
	return err
}

func (t *trouble) switchOverAndBack() error {
	for range 2 {
		if _, err := t.Switchover(t.slot); err != nil {
			return err
		}
		if err := t.Heal(); err != nil {
			return err
		}
	}
	return nil
}

func (t *trouble) loseSentinel() error { return t.silence(t.aSentinel()) }

// silence makes m hang in half of the faults, and crash in the others.
func (t *trouble) silence(m *cluster.Member) error {
	if t.newcomer {
		return m.Hang()
	}
	return crash(m)
}

// otherShard is the one that many places after the master's.
func (t *trouble) otherShard(places int) int { return (t.master.Shard + places) % t.Shards() }

// moveSome begins a migration, and leaves the keys on both shards.
func (t *trouble) moveSome() (*cluster.Migration, error) {
	m, err := t.BeginMigration(t.slot, t.otherShard(1))
	for i := 0; i <= t.clients[1] && err == nil; i++ {
		time.Sleep(t.lasts / 4)
		_, err = m.MoveKeys(2)
	}
	return m, err
}

func (t *trouble) reshardInSteps() error {
	m, err := t.moveSome()
	if err != nil {
		return err
	}
	return m.Finish()
}

// failWhileResharding crashes the source, or the target. Healing finishes the migration.
func (t *trouble) failWhileResharding() error {
	target, err := t.ShardMaster(t.otherShard(1))
	if err == nil {
		err = t.lag(target)
	}
	if err == nil {
		_, err = t.moveSome()
	}
	if err != nil {
		return err
	}
	if t.newcomer {
		t.master = target
	}
	return t.replace(func() error { return crash(t.master) })
}
