// Slots of a Redis Cluster that move atomically, or that move without their latest keys.

package faultcheck

import (
	"errors"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
)

var moveKinds = []*faultKind{
	troubling("reshard atomically", 1, clusters, movesAtomically, func(t *trouble) error { return t.moveRound(t.MigrateAtomically) }),
	troubling("restart and reshard", 1, clusters, 0, inTwoSteps((*trouble).snapshot, restartAnd((*trouble).move))),
	troubling("restart and reshard atomically", 1, clusters, movesAtomically, inTwoSteps((*trouble).snapshot, restartAnd((*trouble).moveAtomically))),
	troubling("stall a hand-over", 1, clusters, movesAtomically, inTwoSteps((*trouble).stallHandover, (*trouble).finishHandover)),
}

// inTwoSteps lets names change hands between the two, and hides the second from their holder.
func inTwoSteps(prepare, strike func(*trouble) error) func(*trouble) error {
	return func(t *trouble) error {
		if err := prepare(t); err != nil {
			return err
		}
		time.Sleep(guard)
		return t.unseen(func() error { return strike(t) })
	}
}

// moveRound takes the slot round all shards, and back home.
func (t *trouble) moveRound(move func(slot, shard int) error) error {
	for i := range t.Shards() {
		if err := move(t.slot, t.otherShard(i+1)); err != nil {
			return err
		}
		time.Sleep(t.lasts)
	}
	return nil
}

func (t *trouble) move() error { return t.Migrate(t.slot, t.otherShard(1)) }

func (t *trouble) moveAtomically() error { return t.MigrateAtomically(t.slot, t.otherShard(1)) }

func (t *trouble) snapshot() error { return t.master.Snapshot() }

// restartAnd moves the slot as soon as its master serves again. That is mostly from its snapshot, and else empty.
func restartAnd(move func(*trouble) error) func(*trouble) error {
	return func(t *trouble) error {
		restart := t.master.RestartFromSnapshot
		if t.seed%3 == 0 {
			restart = t.master.Restart
		}
		if err := errors.Join(restart(), t.master.AwaitServing()); err != nil {
			return err
		}
		return move(t)
	}
}

// stallHandover first makes the Cluster slow to give a master up, or it would replace the target.
func (t *trouble) stallHandover() (err error) {
	t.undo = append(t.undo, func() error { return t.SetTimeout(cluster.SteadyTimeout) })
	if err = t.SetTimeout(recovery); err == nil {
		t.handover, err = t.StallHandover(t.slot, t.otherShard(1))
	}
	return err
}

func (t *trouble) finishHandover() error { return t.handover.Finish() }
