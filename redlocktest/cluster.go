// Package redlocktest gives a test its own Redis nodes, and ways to break them.
//
//	cluster := redlocktest.NewCluster(t, 3)
//	client, err := redlock.New(redlock.Config{Nodes: cluster.Addrs()})
//
// The nodes are embedded unless [WithRealServers] is given, so you need to install
// nothing. Keys expire in real time. New nodes vote at once; a restarted one is guarded
// as in production: for about 2 s if its clients come back, and else for the restart guard.
//
// With [WithSentinel] or [WithRedisCluster] each node is a group of real servers:
//
//	cluster := redlocktest.NewCluster(t, 1, redlocktest.WithSentinel())
//	client, err := redlock.New(cluster.Config())
//	cluster.Failover(0)
//
// In a testing/synctest bubble the nodes live in memory, on its fake time, so an outage and the
// guard after a restart take no real time. There, make clients with [Cluster.NewClient] or from [Cluster.Config]:
//
//	cluster := redlocktest.NewCluster(t, 1)
//	client := cluster.NewClient(redlock.Config{TTL: 10 * time.Second})
//	cluster.Restart(0)
//
// A test that needs one client and breaks no node can use [NewClient].
package redlocktest

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/lab/sim"
)

// patience bounds a call on the cluster. It outlasts the default restart guard.
const patience = time.Minute

// An Option changes what [NewCluster] starts.
type Option func(*settings)

type settings struct {
	cluster.Options
	group      *cluster.GroupOptions // Nil for plain nodes.
	prefix     string
	partitions int
}

// WithRealServers runs a server process for each node, with args added to its
// command line. The binary is the one named by the environment variable
// REDLOCK_TEST_SERVER, or else redis-server. If redis-server is missing the test
// is skipped, unless the variable CI is set: then it fails.
func WithRealServers(args ...string) Option {
	return func(s *settings) { s.Real, s.Args = true, args }
}

// WithPrefix tells the cluster the Config.Prefix of the clients under test,
// which [Cluster.Revoke] needs, as do real nodes in order to vote at once.
func WithPrefix(prefix string) Option {
	return func(s *settings) { s.prefix = prefix }
}

// WithPartitions tells the cluster the Config.Partitions of the clients under test, for
// the same reasons as [WithPrefix].
func WithPartitions(partitions int) Option {
	return func(s *settings) { s.partitions = partitions }
}

// node is a plain node or a group.
type node interface {
	network
	Stop()
	Restart() error
	Hang() error
	Heal() error
	Keys() ([]string, error)
}

type network interface {
	Partition()
	Delay(time.Duration)
	DropReplies()
	ResetConnections()
}

// A Cluster is a set of independent nodes, on loopback or in memory. Methods take a node's
// index in Addrs, and fail the test if they cannot do as asked, so call them
// from the test's own goroutine. Faults stay, and can be combined, until [Cluster.Heal]. Stop,
// Restart, Hang and the network faults hit every member of a group.
type Cluster struct {
	t        testing.TB
	settings settings
	nodes    []node
	addrs    []string
	routes   cluster.Routes // To the members of groups, through their links.
	routed   atomic.Bool    // Config has been called.
	world    *sim.World     // Nil unless the nodes are in memory.
}

// NewCluster starts empty nodes, which stop when the test ends. Inside a testing/synctest
// bubble, give it the bubble's t. Real servers and groups cannot run there.
func NewCluster(t testing.TB, nodes int, opts ...Option) *Cluster {
	t.Helper()
	var s settings
	for _, opt := range opts {
		opt(&s)
	}
	s.Real = s.Real || s.group != nil
	// Only the fake time of a bubble has no monotonic reading, which Round removes.
	now := time.Now()
	fakeTime := now.String() == now.Round(0).String()
	if fakeTime && s.Real {
		t.Fatalf("redlocktest: real servers use sockets, which hang in a testing/synctest bubble: leave that option out there")
	}
	if s.Real && os.Getenv("CI") == "" && os.Getenv(cluster.ServerEnv) == "" {
		if _, err := cluster.ServerBinary(); err != nil {
			t.Skipf("redlocktest: %v", err)
		}
	}
	c := &Cluster{t: t, settings: s}
	switch {
	case s.group != nil:
		c.startGroups(nodes)
	case fakeTime:
		c.startInMemory(nodes)
	default:
		c.startPlain(nodes)
	}
	if s.Real || fakeTime {
		c.operate("bootstrap", (*redlock.Client).Bootstrap)
	}
	return c
}

func (c *Cluster) startPlain(count int) {
	c.t.Helper()
	nodes, err := cluster.Start(count, c.settings.Options)
	c.check("start", err)
	c.t.Cleanup(func() { c.check("close", nodes.Close()) })
	for i := range count {
		c.nodes = append(c.nodes, nodes.Node(i))
	}
	c.addrs = nodes.Addrs()
}

func (c *Cluster) startInMemory(count int) {
	c.t.Helper()
	if count < 1 || count > redlock.MaxNodes {
		c.t.Fatalf("redlocktest: there are %d nodes, and there must be 1 to %d", count, redlock.MaxNodes)
	}
	c.world = sim.New(count, sim.Options{Uptime: redlock.MaxTTL})
	c.t.Cleanup(c.world.Close)
	for i := range count {
		c.nodes = append(c.nodes, c.world.Node(i))
	}
	c.addrs = c.world.Addrs()
}

// NewClient returns a client of these nodes with settings of its own, which is closed when the test ends. It
// replaces Nodes and Dial. Prefix and Partitions default to the cluster's, and Logger to one that logs nothing.
func (c *Cluster) NewClient(config redlock.Config) *redlock.Client {
	c.t.Helper()
	ours := c.Config()
	config.Nodes, config.Dial = ours.Nodes, ours.Dial
	config.Prefix, config.Partitions = cmp.Or(config.Prefix, ours.Prefix), cmp.Or(config.Partitions, ours.Partitions)
	return open(c.t, config)
}

// Config returns the settings of a client of these nodes, to be changed as needed.
// Keep its Dial: without it, network faults of groups reach no client, and no client reaches nodes in memory.
func (c *Cluster) Config() redlock.Config {
	config := redlock.Config{Nodes: slices.Clone(c.addrs), Prefix: c.settings.prefix, Partitions: c.settings.partitions}
	if c.world != nil {
		config.Dial = c.world.Dial
	}
	if c.routes != nil {
		config.Dial = c.routes.Dial
		c.routed.Store(true)
	}
	return config
}

// operate makes one call as an operator would, past every network fault.
func (c *Cluster) operate(op string, call func(*redlock.Client, context.Context) error) {
	c.t.Helper()
	config := redlock.Config{
		Nodes: slices.Clone(c.addrs), Prefix: c.settings.prefix, Partitions: c.settings.partitions,
		NodeTimeout: patience / 4, Logger: slog.New(slog.DiscardHandler),
	}
	if c.world != nil {
		config.Dial = c.world.NewMachine().Dial
	}
	for i, n := range c.nodes {
		if plain, ok := n.(*cluster.Node); ok {
			config.Nodes[i] = plain.ServerAddr()
		}
	}
	client, err := redlock.New(config)
	c.check(op, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	c.check(op, call(client, ctx))
}

// Revoke makes the holders of name lose their leases, by ForceUnlock, and returns
// once those are over. That is at once if a majority of nodes vote and the holders are
// connected; otherwise it takes up to the default restart guard.
func (c *Cluster) Revoke(name string) {
	c.t.Helper()
	c.operate("revoke", func(client *redlock.Client, ctx context.Context) error { return client.ForceUnlock(ctx, name) })
}

func (c *Cluster) check(op string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("redlocktest: %s: %v", op, err)
	}
}

func (c *Cluster) node(i int) node {
	c.t.Helper()
	if i < 0 || i >= len(c.nodes) {
		c.t.Fatalf("redlocktest: no node %d: the nodes are 0 to %d", i, len(c.nodes)-1)
	}
	return c.nodes[i]
}

func (c *Cluster) network(i int) network {
	c.t.Helper()
	if c.routes != nil && !c.routed.Load() {
		c.t.Fatalf("redlocktest: a network fault of a group would reach no client: make the client from Cluster.Config")
	}
	return c.node(i)
}

// Addrs returns the nodes' addresses, for Config.Nodes. No fault changes them.
// On fake time it fails the test, since addresses alone cannot reach nodes in memory.
func (c *Cluster) Addrs() []string {
	c.t.Helper()
	if c.world != nil {
		c.t.Fatalf("redlocktest: in a testing/synctest bubble the nodes have no sockets: use Cluster.NewClient or Cluster.Config")
	}
	return slices.Clone(c.addrs)
}

// Stop crashes a node: it loses its data and refuses connections until Restart.
func (c *Cluster) Stop(node int) {
	c.t.Helper()
	c.node(node).Stop()
}

// Restart crashes a node if it is running, and starts it empty.
func (c *Cluster) Restart(node int) {
	c.t.Helper()
	c.check("restart", c.node(node).Restart())
}

// Hang freezes a node. Requests wait and run at Heal; its keys go on
// expiring. Real servers cannot be hung on Windows.
func (c *Cluster) Hang(node int) {
	c.t.Helper()
	c.check("hang", c.node(node).Hang())
}

// Partition lets nothing through to a node or from it, and gives no error.
func (c *Cluster) Partition(node int) {
	c.t.Helper()
	c.network(node).Partition()
}

// Delay adds rtt to each round trip to a node.
func (c *Cluster) Delay(node int, rtt time.Duration) {
	c.t.Helper()
	c.network(node).Delay(rtt)
}

// DropReplies lets a node run requests, and loses its answers.
func (c *Cluster) DropReplies(node int) {
	c.t.Helper()
	c.network(node).DropReplies()
}

// ResetConnections breaks the connections now open to a node.
func (c *Cluster) ResetConnections(node int) {
	c.t.Helper()
	c.network(node).ResetConnections()
}

// Heal ends a node's hang and network faults. A stopped node needs Restart,
// but a group is healed of every fault, and can then fail over again.
func (c *Cluster) Heal(node int) {
	c.t.Helper()
	c.check("heal", c.node(node).Heal())
}

// Keys returns the keys on a running node, sorted, even during a network fault.
func (c *Cluster) Keys(node int) []string {
	c.t.Helper()
	keys, err := c.node(node).Keys()
	c.check("keys", err)
	return keys
}
