// The ways in which a scene makes nodes lose their data.

package faultcheck

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/redlock/redlock/internal/lab/history"
)

// A way is how a plain node loses its data, or a group, or both.
type way struct {
	name         string
	prepare      step // May be nil. The node then loses only what was written since.
	strike       step
	groupPrepare func(*trouble) error // May be nil.
	inGroup      func(*trouble) error
	lags         bool // The group's replicas may lag before it.
	hidden       bool // The old master goes on.
	sudden       bool // It needs no preparation, and no group that is whole.
	onCache      bool
	is           trait
	moves        bool // It takes a slot to another shard, and so needs a Cluster.
	young        bool // It must strike within a guard of its preparation, or the server looks unused.
	subtle       bool // The server that clients then find has neither restarted nor been promoted.
}

func flushAll(n node) error {
	_, err := n.Do("FLUSHALL")
	return err
}

var ways = []way{
	{name: "restart", strike: of(node.Restart), sudden: true},
	{name: "flush", strike: of(flushAll), sudden: true, onCache: true, inGroup: func(t *trouble) error {
		master, err := t.Master(t.slot)
		if err != nil {
			return err
		}
		return flushAll(master)
	}},
	{name: "eviction", strike: of(node.Evict), sudden: true, onCache: true},
	{name: "snapshot", prepare: of(node.Snapshot), strike: of(node.RestartFromSnapshot)},
	{name: "promotion", prepare: of(node.StartReplica), strike: of(node.Promote)},
	{name: "moved address", prepare: of(node.StartReplica), strike: of(node.PromoteBesideOld), hidden: true},
	{name: "young server", prepare: of(node.StartYoungSpare), strike: of(node.Replace), young: true},
	{name: "deletion", strike: deleting(deleteAll), inGroup: onMaster(deleting(deleteAll)), subtle: true},
	{name: "restore", prepare: backUp, strike: deleting(flushAndLoad), groupPrepare: onMaster(backUp), inGroup: onMaster(deleting(flushAndLoad)), subtle: true},

	{name: "restart", inGroup: func(t *trouble) error { return cmp.Or(t.master.Restart(), t.master.AwaitServing()) }},
	{name: "failover", lags: true, inGroup: func(t *trouble) error { return t.replace(func() error { return crash(t.master) }) }},
	{name: "cut-off master", lags: true, hidden: true, inGroup: func(t *trouble) error { return t.replace(t.master.CutOff) }},
	{name: "forced failover", lags: true, hidden: true, inGroup: func(t *trouble) error {
		_, err := t.Takeover(t.slot)
		return err
	}},
	{name: "planned failover", hidden: true, inGroup: func(t *trouble) error {
		_, err := t.Switchover(t.slot)
		return err
	}},

	{name: "slot move", moves: true, inGroup: (*trouble).move},
	{name: "atomic slot move", moves: true, is: movesAtomically, inGroup: (*trouble).moveAtomically},
	{name: "restart and slot move", moves: true, subtle: true, groupPrepare: (*trouble).snapshot, inGroup: restartAnd((*trouble).move)},
	{
		name: "restart and atomic slot move", moves: true, subtle: true, is: movesAtomically,
		groupPrepare: (*trouble).snapshot, inGroup: restartAnd((*trouble).moveAtomically),
	},
	{name: "stalled hand-over", moves: true, subtle: true, is: movesAtomically, groupPrepare: (*trouble).stallHandover, inGroup: (*trouble).finishHandover},
}

// A wayFilter says which ways a scene wants. Where there is none of them, any will do.
type wayFilter func(way) bool

func anyWay(w way) bool      { return !w.young }
func youngWay(w way) bool    { return w.young }
func suddenWay(w way) bool   { return w.sudden }
func besideOld(w way) bool   { return w.hidden }
func subtleWay(w way) bool   { return w.subtle }
func subtleMove(w way) bool  { return w.subtle && w.moves }
func oldOneStops(w way) bool { return !w.hidden && !w.young }

// A victim is a node, and how it will next lose its data.
type victim struct {
	way
	node  int
	group *trouble // Nil for a plain node.
}

// pick uses the same number for all nodes, so that those of one sort get the same way.
func (r *run) pick(node int, wanted wayFilter, number int) way {
	p := r.plan
	possible := slices.DeleteFunc(slices.Clone(ways), func(w way) bool {
		if node >= p.plain {
			g := node - p.plain
			return w.inGroup == nil || w.moves && p.groups[g].Shards == 0 || w.is&movesAtomically != 0 && !r.groups[g].MovesAtomically()
		}
		return w.strike == nil || p.cache && !w.onCache || w.name == "eviction" && p.policy != "allkeys-lru"
	})
	if slices.ContainsFunc(possible, wanted) {
		possible = slices.DeleteFunc(possible, func(w way) bool { return !wanted(w) })
	}
	return possible[number%len(possible)]
}

// prepare chooses the next loss. Snapshots and replicas have the data of this moment.
func (s *scene) prepare(wanted wayFilter) {
	r, number := s.run, s.Int()
	s.victims = nil
	for _, i := range s.nodes {
		v := victim{way: r.pick(i, wanted, number), node: i}
		if i >= r.plan.plain {
			v.group = &trouble{Group: r.groups[i-r.plan.plain], run: r, slot: r.slotOf(homeOf(s.guests[0].index))}
			v.group.lagging, v.group.seed = v.lags && s.oneIn(2), s.Uint64()
			s.undo = append(s.undo, func() { s.err = errors.Join(s.err, v.group.undoAll()) })
		} else if v.hidden {
			s.undo = append(s.undo, r.nodes[i].StopOld)
		}
		s.victims = append(s.victims, v)
	}
	s.onVictims(func(v victim) error {
		switch {
		case v.group != nil:
			if err := v.group.prepare(); err != nil || v.groupPrepare == nil {
				return err
			}
			return v.groupPrepare(v.group)
		case v.prepare != nil:
			return v.prepare(r, s.fault, r.nodes[v.node])
		}
		return nil
	})
}

// lose strikes as was prepared.
func (s *scene) lose() {
	s.lost = s.now()
	s.onVictims(func(v victim) (err error) {
		if v.group != nil {
			err = v.inGroup(v.group)
		} else {
			err = v.strike(s.run, s.fault, s.run.nodes[v.node])
		}
		s.run.ledger.markLoss(history.Loss{Node: v.node, Cause: v.name, Period: history.Period{From: s.lost, To: s.now()}, Hidden: v.hidden})
		return err
	})
}

func (s *scene) loseAgain() {
	s.prepare(suddenWay)
	s.lose()
}

// onVictims takes a step on all at once. If only groups fail to take it, that is a refusal.
func (s *scene) onVictims(step func(victim) error) {
	s.do(func() error {
		failed, refused := make([]error, len(s.victims)), make([]error, len(s.victims))
		var steps sync.WaitGroup
		for i, v := range s.victims {
			steps.Go(func() {
				if v.group == nil {
					failed[i] = step(v)
				} else {
					refused[i] = step(v)
				}
			})
		}
		steps.Wait()
		if err := errors.Join(failed...); err != nil || errors.Join(refused...) == nil {
			return err
		}
		return &refusal{errors.Join(refused...)}
	})
}
