// Resharding: a slot moves between the shards of a Redis Cluster, by the steps
// that redis-cli takes.

package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gomodule/redigo/redis"
)

// A Migration is a slot on its way to another shard. Each step finds the two
// masters anew, so it can go on after a failover.
type Migration struct {
	group          *Group
	slot, from, to int
}

// Slot returns the hash slot of key. In a Sentinel group it is always 0.
func (g *Group) Slot(key string) (slot int, err error) {
	if g.opts.Shards == 0 {
		return 0, nil
	}
	for _, m := range g.servers {
		if slot, err = redis.Int(m.Do("CLUSTER", "KEYSLOT", key)); err == nil {
			break
		}
	}
	return slot, err
}

// Migrate moves slot and its keys to another shard.
func (g *Group) Migrate(slot, shard int) error {
	m, err := g.BeginMigration(slot, shard)
	if err != nil {
		return err
	}
	return m.Finish()
}

// BeginMigration marks slot as moving to another shard, and moves no key yet.
func (g *Group) BeginMigration(slot, shard int) (*Migration, error) {
	from, err := g.manager.shardOf(slot)
	if err != nil {
		return nil, err
	}
	if _, err := g.ShardMaster(shard); err != nil {
		return nil, err
	}
	m := &Migration{group: g, slot: slot, from: from, to: shard}
	g.mu.Lock()
	switch {
	case g.migrations[slot] != nil:
		err = fmt.Errorf("slot %d is already moving", slot)
	case from == shard:
		err = fmt.Errorf("slot %d is already on shard %d", slot, shard)
	default:
		g.migrations[slot] = m
	}
	g.mu.Unlock()
	if err != nil {
		return nil, err
	}
	_, _, err = m.mark()
	return m, err
}

func (g *Group) unfinished() []*Migration {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.migrations))
}

// mark tells the two masters of the migration, which a new master has not heard of.
func (m *Migration) mark() (source, target *Member, err error) {
	if source, err = m.group.ShardMaster(m.from); err != nil {
		return nil, nil, err
	}
	if target, err = m.group.ShardMaster(m.to); err != nil {
		return nil, nil, err
	}
	// A target that imports does not learn who took the slot over, and would refuse its keys.
	for _, verb := range []string{"NODE", "IMPORTING"} {
		if err = target.run("CLUSTER", "SETSLOT", m.slot, verb, source.ID); err != nil {
			return nil, nil, err
		}
	}
	return source, target, source.run("CLUSTER", "SETSLOT", m.slot, "MIGRATING", target.ID)
}

// MoveKeys moves up to limit keys, and returns how many it found.
func (m *Migration) MoveKeys(limit int) (int, error) {
	source, target, err := m.mark()
	if err != nil {
		return 0, err
	}
	keys, err := redis.Values(source.Do("CLUSTER", "GETKEYSINSLOT", m.slot, limit))
	if err != nil || len(keys) == 0 {
		return 0, err
	}
	return len(keys), source.run("MIGRATE", append([]any{"127.0.0.1", target.port.number(), "", 0, patience.Milliseconds() / 2,
		"REPLACE", "AUTH2", operatorUser, ownPassword, "KEYS"}, keys...)...)
}

// Finish moves the other keys, and gives the slot to its new shard.
func (m *Migration) Finish() error {
	for moved := 1; moved > 0; {
		var err error
		if moved, err = m.MoveKeys(100); err != nil {
			return err
		}
	}
	source, target, err := m.mark()
	if err != nil {
		return err
	}
	// The target's claim only wins with the highest epoch, so it must know the present one.
	if err := eventually(func() error { return sameEpoch(target, source) }); err != nil {
		return err
	}
	if err := target.run("CLUSTER", "SETSLOT", m.slot, "NODE", target.ID); err != nil {
		return err
	}
	m.group.mu.Lock()
	delete(m.group.migrations, m.slot)
	m.group.mu.Unlock()
	return source.run("CLUSTER", "SETSLOT", m.slot, "NODE", target.ID)
}

// sameEpoch fails while two members know different epochs.
func sameEpoch(m, other *Member) error {
	mine, err := fields(m.Do("CLUSTER", "INFO"))
	theirs, err2 := fields(other.Do("CLUSTER", "INFO"))
	if epoch := "cluster_current_epoch"; mine[epoch] != theirs[epoch] {
		return fmt.Errorf("%s has epoch %q, and %s has %q", m.Addr(), mine[epoch], other.Addr(), theirs[epoch])
	}
	return errors.Join(err, err2)
}
