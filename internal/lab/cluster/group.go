// A group is several real servers that a client takes for one node: a master
// under Sentinel, or a Redis Cluster. This file has what the two share.

package cluster

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"
)

// Slots is the number of hash slots in a Redis Cluster.
const Slots = 16384

// SteadyTimeout is a GroupOptions.Timeout under which a group seldom fails over by itself on a busy machine.
const SteadyTimeout = 2 * time.Second

// GroupOptions chooses what a group is made of.
type GroupOptions struct {
	// Shards is the number of masters of a Redis Cluster, which share the slots
	// evenly and in order. Zero gives a Sentinel group, with three Sentinels.
	Shards int
	// Replicas is the number of replicas of each master.
	Replicas int
	// Timeout is how long a silent master has before the group gives it up. The default
	// is 500 ms in a Redis Cluster and 1.25 s under Sentinel. A Sentinel may take 1 s to
	// connect to a master that it has just promoted, so with less it can give that up too.
	Timeout time.Duration
	// Binary, if set, is run in the place of ServerBinary.
	Binary string
	// Args are added to the command line of each server but the Sentinels.
	Args []string
	// Password and SentinelPassword are what clients must log in with. Entry has them.
	Password, SentinelPassword string
	// TLS, if set, is the only way to reach any member, for clients and for the other members.
	// Links and a Cluster's CutOff then do not work, as they read what they carry.
	TLS *TLS
}

// TLS is what the members of a group secure their connections with.
type TLS struct {
	// File has each member's certificate, its key, and the authority that clients' certificates need, in PEM.
	File string
	// Client is for this package's own connections, which go to 127.0.0.1.
	Client *tls.Config
}

// A manager is the part of a group that decides who is master.
type manager interface {
	start() error
	// query is what Entry needs beside the addresses.
	query() url.Values
	// settings returns the lines that a data server starts with.
	settings(*Member) []string
	shardOf(slot int) (int, error)
	masterOf(shard int) (*Member, error)
	cutOff(m *Member, cut bool) error
	// replace asks for a new master in the place of old, or lets the group see to that itself.
	replace(old *Member, how succession) error
	// settle says what the members do not yet agree on, and helps them where it can.
	settle() error
	close()
}

type succession int

const (
	afterFailure succession = iota
	orderly
	forced
)

// A Group is a running Sentinel group or Redis Cluster. It is safe for concurrent
// use. A Sentinel group has one shard, with every slot.
type Group struct {
	opts      GroupOptions
	manager   manager
	servers   []*Member
	sentinels []*Member
	dialect   func() (dialect, error) // Of its atomic moves.

	mu         sync.Mutex
	migrations map[int]*Migration // The unfinished ones, by slot.
}

// StartGroup returns once the group takes writes and can fail over. For a Redis
// Cluster that takes 2 s, which its masters wait after they start.
func StartGroup(opts GroupOptions) (*Group, error) {
	if opts.Shards < 0 || opts.Replicas < 0 {
		return nil, fmt.Errorf("a group cannot have %d shards with %d replicas each", opts.Shards, opts.Replicas)
	}
	g := &Group{opts: opts, migrations: map[int]*Migration{}}
	g.dialect = sync.OnceValues(g.findDialect)
	if opts.Shards > 0 {
		g.manager, g.opts.Timeout = &shards{Group: g}, cmp.Or(opts.Timeout, 500*time.Millisecond)
	} else {
		g.manager, g.opts.Timeout = &sentinels{g}, cmp.Or(opts.Timeout, 1250*time.Millisecond)
	}
	err := g.manager.start()
	if err == nil {
		err = eventually(g.settled)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start a group: %w", err), g.Close())
	}
	return g, nil
}

// Groups are independent of each other: each is one node.
type Groups []*Group

// StartGroups starts a group for each of the options, all at once.
func StartGroups(options ...GroupOptions) (Groups, error) {
	groups, errs := make(Groups, len(options)), make([]error, len(options))
	var wg sync.WaitGroup
	for i, opts := range options {
		wg.Go(func() { groups[i], errs[i] = StartGroup(opts) })
	}
	wg.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, errors.Join(err, slices.DeleteFunc(groups, func(g *Group) bool { return g == nil }).Close())
	}
	return groups, nil
}

// Addrs returns each group's Entry.
func (gs Groups) Addrs() (entries []string) {
	for _, g := range gs {
		entries = append(entries, g.Entry())
	}
	return entries
}

// Close closes every group.
func (gs Groups) Close() error { return each(gs, (*Group).Close) }

// eventually polls check until it passes or patience runs out.
func eventually(check func() error) error {
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil || errors.Is(err, ErrClosed) || time.Since(start) > patience {
			return err
		}
	}
}

// each calls do for all items at once.
func each[T any](items []T, do func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = do(item) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Entry returns the group's entry for Config.Nodes, which lists all Sentinels,
// or all members of a Redis Cluster. Only Member.Move and Member.Recreate change it.
func (g *Group) Entry() string {
	seeds, password := g.servers, g.opts.Password
	if len(g.sentinels) > 0 {
		seeds, password = g.sentinels, g.opts.SentinelPassword
	}
	entry := url.URL{Scheme: "redis", Host: seeds[0].Addr(), RawQuery: g.manager.query().Encode()}
	if g.opts.TLS != nil {
		entry.Scheme = "rediss"
	}
	if password != "" {
		entry.User = url.UserPassword("", password)
	}
	for _, m := range seeds[1:] {
		if entry.RawQuery != "" {
			entry.RawQuery += "&"
		}
		entry.RawQuery += "addr=" + m.Addr()
	}
	return entry.String()
}

// Servers returns the members that hold data, shard by shard, each shard's first master first.
func (g *Group) Servers() []*Member { return slices.Clone(g.servers) }

// Sentinels returns the Sentinels. A Redis Cluster has none.
func (g *Group) Sentinels() []*Member { return slices.Clone(g.sentinels) }

// Members returns the servers, and then the Sentinels.
func (g *Group) Members() []*Member { return slices.Concat(g.servers, g.sentinels) }

// Shards returns the number of shards.
func (g *Group) Shards() int { return max(g.opts.Shards, 1) }

// Master returns the master of slot, by the latest word of the members that
// answer. It may be stopped, if they have not yet replaced it.
func (g *Group) Master(slot int) (*Member, error) {
	shard, err := g.manager.shardOf(slot)
	if err != nil {
		return nil, err
	}
	return g.ShardMaster(shard)
}

// ShardMaster is Master for a shard, counted from zero.
func (g *Group) ShardMaster(shard int) (*Member, error) {
	if shard < 0 || shard >= g.Shards() {
		return nil, fmt.Errorf("no shard %d: the shards are 0 to %d", shard, g.Shards()-1)
	}
	return g.manager.masterOf(shard)
}

// Peers returns the other servers of m's shard: its replicas, if m is a master.
func (g *Group) Peers(m *Member) []*Member {
	return slices.DeleteFunc(g.Servers(), func(other *Member) bool { return other == m || other.Shard != m.Shard })
}

// Keys returns the live keys of all masters, sorted.
func (g *Group) Keys() (all []string, err error) {
	for shard := range g.Shards() {
		master, err := g.ShardMaster(shard)
		if err != nil {
			return nil, err
		}
		keys, err := master.Keys()
		if err != nil {
			return nil, err
		}
		all = append(all, keys...)
	}
	slices.Sort(all)
	return all, nil
}

// UsedSlots returns the slots that hold keys, in order.
func (g *Group) UsedSlots() ([]int, error) {
	keys, err := g.Keys()
	slots := make([]int, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		slots[i], err = g.Slot(keys[i])
	}
	slices.Sort(slots)
	return slices.Compact(slots), err
}

// Stop crashes every member.
func (g *Group) Stop() {
	for _, m := range g.Members() {
		m.Stop()
	}
}

// Restart crashes every member, and heals the group. It is then empty.
func (g *Group) Restart() error {
	g.Stop()
	return g.Heal()
}

// Hang freezes every member.
func (g *Group) Hang() error { return each(g.Members(), (*Member).Hang) }

// Failover crashes the master of slot, and returns the one that takes its place.
// The old one stays stopped.
func (g *Group) Failover(slot int) (*Member, error) {
	old, err := g.Master(slot)
	if err != nil {
		return nil, err
	}
	if g.opts.Replicas > 0 {
		old.Stop()
	}
	return g.AwaitFailover(old)
}

// AwaitFailover returns the successor of a master that was stopped, hung or cut
// off. In a Redis Cluster with too few masters to vote, a replica is told to take over.
func (g *Group) AwaitFailover(old *Member) (*Member, error) { return g.succeed(old, afterFailure) }

// Switchover is a manual failover: it returns the new master of slot, and the old
// one runs on. Under Sentinel that stays writable for some seconds, or until Heal.
func (g *Group) Switchover(slot int) (*Member, error) { return g.order(slot, orderly) }

// Takeover is Switchover with no vote, and no wait for a replica that lags. Sentinels always do it so.
func (g *Group) Takeover(slot int) (*Member, error) { return g.order(slot, forced) }

func (g *Group) order(slot int, how succession) (*Member, error) {
	old, err := g.Master(slot)
	if err != nil {
		return nil, err
	}
	return g.succeed(old, how)
}

func (g *Group) succeed(old *Member, how succession) (master *Member, err error) {
	if g.opts.Replicas == 0 {
		return nil, errNoReplica
	}
	var asked time.Time
	err = eventually(func() error {
		if master, err = g.ShardMaster(old.Shard); err != nil || master != old {
			return err
		}
		// A group may refuse, or try and give up.
		if time.Since(asked) > patience/3 {
			if err := g.manager.replace(old, how); err != nil {
				return err
			}
			asked = time.Now()
		}
		return fmt.Errorf("no replica took the place of %s", old.Addr())
	})
	return master, err
}

// Heal undoes every fault but those of links: it wakes, reconnects and starts the
// members, and finishes migrations. It returns once the group can fail over again.
func (g *Group) Heal() error {
	if err := errors.Join(each(g.Members(), (*Member).wake), each(g.sentinels, (*Member).Heal), each(g.servers, (*Member).Heal)); err != nil {
		return err
	}
	return eventually(func() error {
		for _, m := range g.unfinished() {
			if err := g.settled(); err != nil {
				return err
			}
			if err := m.Finish(); err != nil {
				return err
			}
		}
		return g.settled()
	})
}

// settled checks that all agree on the masters, and that every replica follows its own.
func (g *Group) settled() error {
	if err := g.manager.settle(); err != nil {
		return err
	}
	for shard := range g.Shards() {
		master, err := g.ShardMaster(shard)
		if err != nil {
			return err
		}
		if err := master.expect("replication", "role", "master"); err != nil {
			return err
		}
		for _, m := range g.Peers(master) {
			if err := m.expect("replication", "master_host", master.port.ip().String(), "master_port", master.port.number(), "master_link_status", "up"); err != nil {
				return err
			}
		}
	}
	return nil
}

// NewLinks opens a way to every member, with network faults of its own, in the
// order of Members. A client takes it by Links.Routes. The links close with the group.
func (g *Group) NewLinks() (links Links, err error) {
	for _, m := range g.Members() {
		l, err := m.newLink()
		if err != nil {
			return nil, fmt.Errorf("link to %s: %w", m.Addr(), err)
		}
		links = append(links, l)
	}
	return links, nil
}

// Close ends every member and link, waits for them, and removes their files.
// It may be called twice.
func (g *Group) Close() error {
	defer g.manager.close()
	return each(g.Members(), (*Member).close)
}

// add makes a member that will listen on the first of ports. It is not yet started.
func (g *Group) add(to *[]*Member, shard int, ports ...*port) (err error) {
	ports[0].tls = g.opts.TLS
	m := newMember(g, shard, ports)
	*to = append(*to, m)
	if m.dir, err = os.MkdirTemp("", "redlock-node-"); err == nil {
		m.config = m.path("server.conf")
	}
	return err
}
