package redlocktest

// Nodes that are Sentinel groups or Redis Clusters, and what can befall them.

import (
	"maps"
	"slices"

	"github.com/redlock/redlock/internal/lab/cluster"
)

// WithSentinel makes each node a master and a replica under three Sentinels. They are
// real servers, as for [WithRealServers], whose args go to all but the Sentinels.
// A group takes about 2 s to start, and 3 s or more to fail over.
func WithSentinel() Option {
	return func(s *settings) { s.group = &cluster.GroupOptions{Replicas: 1, Timeout: cluster.SteadyTimeout} }
}

// WithRedisCluster makes each node a Redis Cluster of that many masters, each with
// a replica. It is otherwise like [WithSentinel].
func WithRedisCluster(shards int) Option {
	return func(s *settings) {
		if s.group = (&cluster.GroupOptions{Shards: shards, Replicas: 1, Timeout: cluster.SteadyTimeout}); shards == 0 {
			s.group.Shards = -1 // Zero would give a Sentinel group.
		}
	}
}

// group is a node with a link before each member.
type group struct {
	*cluster.Group
	cluster.Links
}

func (g group) Heal() error {
	g.Links.Heal()
	return g.Group.Heal()
}

func (c *Cluster) startGroups(count int) {
	c.t.Helper()
	opts := *c.settings.group
	if opts.Args = c.settings.Args; count < 1 || opts.Shards < 0 {
		c.t.Fatalf("redlocktest: start: there must be at least one node, and one shard in a Redis Cluster")
	}
	groups, err := cluster.StartGroups(slices.Repeat([]cluster.GroupOptions{opts}, count)...)
	c.check("start", err)
	c.t.Cleanup(func() { c.check("close", groups.Close()) })
	c.addrs, c.routes = groups.Addrs(), cluster.Routes{}
	for _, g := range groups {
		links, err := g.NewLinks()
		c.check("start", err)
		maps.Copy(c.routes, links.Routes())
		c.nodes = append(c.nodes, group{g, links})
	}
}

// group returns a node that must be a group, and the slots that hold its locks.
// Each partition has had a key since the start.
func (c *Cluster) group(op string, node int) (*cluster.Group, []int) {
	c.t.Helper()
	g, ok := c.node(node).(group)
	if !ok {
		c.t.Fatalf("redlocktest: %s needs WithSentinel or WithRedisCluster", op)
	}
	slots, err := g.UsedSlots()
	c.check(op, err)
	if len(slots) == 0 {
		c.t.Fatalf("redlocktest: %s: no client has used node %d since it was emptied", op, node)
	}
	return g.Group, slots
}

// eachMaster calls do, one after another, for the masters that hold a group's locks.
func (c *Cluster) eachMaster(op string, node int, do func(*cluster.Group, *cluster.Member) error) *cluster.Group {
	c.t.Helper()
	g, slots := c.group(op, node)
	var masters []*cluster.Member
	for _, slot := range slots {
		master, err := g.Master(slot)
		if c.check(op, err); !slices.Contains(masters, master) {
			masters = append(masters, master)
		}
	}
	for _, master := range masters {
		c.check(op, do(g, master))
	}
	return g
}

// Failover crashes the master of a group, or in turn each master of a Redis Cluster
// that holds locks. It returns when replicas have taken over, and the old masters are
// back as their replicas. The node is then guarded until its clients are back, as
// in production; leases that are renewed stay valid.
func (c *Cluster) Failover(node int) {
	c.t.Helper()
	g := c.eachMaster("failover", node, func(g *cluster.Group, old *cluster.Member) error {
		old.Stop()
		_, err := g.AwaitFailover(old)
		return err
	})
	c.check("failover", g.Heal())
}

// LagReplicas makes a group's replicas miss every later write, so that the next
// [Cluster.Failover] loses those. Under Sentinel it must follow within 10 s.
func (c *Cluster) LagReplicas(node int) {
	c.t.Helper()
	c.eachMaster("lag", node, func(g *cluster.Group, master *cluster.Member) error { return g.Peers(master)[0].Lag() })
}

// CutOffMaster is [Cluster.Failover] with no crash: the group can no longer reach the old
// master, which clients still reach, and which takes writes until [Cluster.Heal]. A Redis
// Cluster needs more than one shard for that.
func (c *Cluster) CutOffMaster(node int) {
	c.t.Helper()
	if c.settings.group != nil && c.settings.group.Shards == 1 {
		c.t.Fatalf("redlocktest: cut off: a Redis Cluster with one shard has no other master that would notice")
	}
	c.eachMaster("cut off", node, func(g *cluster.Group, old *cluster.Member) error {
		err := old.CutOff()
		if err == nil {
			_, err = g.AwaitFailover(old)
		}
		return err
	})
}

// Reshard moves each slot that holds locks to the next shard of a Redis Cluster.
// Leases stay valid.
func (c *Cluster) Reshard(node int) {
	c.t.Helper()
	g, slots := c.group("reshard", node)
	if g.Shards() < 2 {
		c.t.Fatalf("redlocktest: reshard needs WithRedisCluster and at least two shards")
	}
	for _, slot := range slots {
		master, err := g.Master(slot)
		c.check("reshard", err)
		c.check("reshard", g.Migrate(slot, (master.Shard+1)%g.Shards()))
	}
}
