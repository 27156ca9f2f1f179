// Atomic slot migration. The source streams a slot to the target, pauses its writes, and
// tells the target to take over. Redis and Valkey have different commands for that.

package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/gomodule/redigo/redis"
)

// ErrNeedsAtomic is the error of an atomic move on servers that have none.
var ErrNeedsAtomic = fmt.Errorf("needs %v or %v, or later", Redis8, Valkey9)

// A dialect is how one product moves a slot atomically.
type dialect struct {
	Product
	begin func(source, target *Member, slot int) error
	// status lists the source's moves. One is in the state handedOver once the target has been told to take over.
	status     []any
	handedOver string
	// pauseSetting is how long the source then waits for the target, in ms.
	pauseSetting string
}

var dialects = []dialect{
	{
		Product: Redis8, status: []any{"MIGRATION", "STATUS", "ALL"}, handedOver: "stream-eof", pauseSetting: "cluster-slot-migration-write-pause-timeout",
		begin: func(_, target *Member, slot int) error {
			return target.run("CLUSTER", "MIGRATION", "IMPORT", slot, slot)
		},
	},
	{
		Product: Valkey9, status: []any{"GETSLOTMIGRATIONS"}, handedOver: "failover-granted", pauseSetting: "cluster-manual-failover-timeout",
		begin: func(source, target *Member, slot int) error {
			return source.run("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target.ID)
		},
	},
}

func (g *Group) findDialect() (dialect, error) {
	binary, err := g.servers[0].opts.binary()
	for _, d := range dialects {
		if err == nil && g.opts.Shards > 0 && d.is(binary) {
			return d, nil
		}
	}
	return dialect{}, ErrNeedsAtomic
}

// MovesAtomically reports whether the group is a Redis Cluster whose servers can do that.
func (g *Group) MovesAtomically() bool {
	_, err := g.dialect()
	return err == nil
}

// A Handover is an atomic move of one slot.
type Handover struct {
	dialect
	slot           int
	source, target *Member
}

func (g *Group) newHandover(slot, shard int) (*Handover, error) {
	d, err := g.dialect()
	source, errSource := g.Master(slot)
	target, errTarget := g.ShardMaster(shard)
	if err = errors.Join(err, errSource, errTarget); err != nil {
		return nil, err
	}
	// The target's claim only wins with the highest epoch, so it must know the present one.
	return &Handover{d, slot, source, target}, eventually(func() error { return sameEpoch(target, source) })
}

// MigrateAtomically moves slot and its keys to another shard, and returns once the source knows that.
func (g *Group) MigrateAtomically(slot, shard int) error {
	h, err := g.newHandover(slot, shard)
	if err == nil {
		err = h.begin(h.source, h.target, slot)
	}
	if err != nil {
		return err
	}
	return h.Finish()
}

// StallHandover begins an atomic move, and leaves the target frozen with the order to take over
// still unread. It returns when the source has given up waiting, and takes writes again.
//
// The source can give its order between our last look and its freeze. The slot then moves, and is moved back for another try.
func (g *Group) StallHandover(slot, shard int) (h *Handover, err error) {
	const tries = 5
	for range tries {
		if h, err = g.tryToStall(slot, shard); err != nil || h.checkMoved() != nil {
			return h, err
		}
		if err = h.Finish(); err == nil {
			err = g.MigrateAtomically(slot, h.source.Shard)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("slot %d moved %d times before its target was frozen", slot, tries)
}

func (g *Group) tryToStall(slot, shard int) (*Handover, error) {
	h, err := g.newHandover(slot, shard)
	if err != nil {
		return nil, err
	}
	setting, err := redis.StringMap(h.source.Do("CONFIG", "GET", h.pauseSetting))
	if err != nil {
		return nil, err
	}
	const pause = 500 * time.Millisecond // The default is 10 s.
	if err = h.source.run("CONFIG", "SET", h.pauseSetting, pause.Milliseconds()); err == nil {
		err = h.stall()
	}
	return h, errors.Join(err, h.source.wake(), h.source.run("CONFIG", "SET", h.pauseSetting, setting[h.pauseSetting]))
}

// stall lets only one of the two run at a time, so that the target cannot answer the source's last word.
func (h *Handover) stall() error {
	const turn = 10 * time.Millisecond
	if err := h.begin(h.source, h.target, h.slot); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < patience; {
		if err := errors.Join(h.target.Hang(), h.source.wake()); err != nil {
			return err
		}
		time.Sleep(turn)
		if h.checkMoved() == nil || h.checkSourceIsFree() != nil {
			return eventually(h.checkSourceIsFree)
		}
		if err := errors.Join(h.source.Hang(), h.target.wake()); err != nil {
			return err
		}
		time.Sleep(turn)
	}
	return fmt.Errorf("the move of slot %d never came to its hand-over", h.slot)
}

// checkSourceIsFree fails while the source waits for the target to take over.
func (h *Handover) checkSourceIsFree() error {
	moves, err := redis.Values(h.source.Do("CLUSTER", h.status...))
	for _, move := range moves {
		words, _ := redis.Values(move, nil)
		for _, word := range words {
			if text, _ := redis.String(word, nil); text == h.handedOver {
				return fmt.Errorf("%s still waits for %s", h.source.Addr(), h.target.Addr())
			}
		}
	}
	return err
}

// Finish wakes the target, and returns once the source knows that the target has the slot.
func (h *Handover) Finish() error {
	if err := h.target.wake(); err != nil {
		return err
	}
	return eventually(h.checkMoved)
}

// checkMoved fails until the source knows that the target has the slot.
func (h *Handover) checkMoved() error {
	masters, _, err := h.source.group.manager.(*shards).view(h.source)
	for _, o := range masters {
		if o.master == h.target && o.has(h.slot) {
			return nil
		}
	}
	return errors.Join(fmt.Errorf("slot %d has not moved to %s", h.slot, h.target.Addr()), err)
}

// SetTimeout changes GroupOptions.Timeout for the members of a Redis Cluster, each until it restarts.
func (g *Group) SetTimeout(timeout time.Duration) error {
	return each(g.servers, func(m *Member) error { return m.run("CONFIG", "SET", "cluster-node-timeout", timeout.Milliseconds()) })
}

// FlushSlot deletes the keys of slot on its master. It needs Valkey9.
func (g *Group) FlushSlot(slot int) error {
	master, err := g.Master(slot)
	if err != nil {
		return err
	}
	return master.run("CLUSTER", "FLUSHSLOT", slot)
}
