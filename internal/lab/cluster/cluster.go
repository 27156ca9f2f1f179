// Package cluster runs independent Redis nodes, Sentinel groups and Redis Clusters
// on loopback, and breaks them on request. It knows nothing of locks or of package
// testing, so the demo, the benchmarks, the fault checker and redlocktest all stand on it.
package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// ServerEnv names the variable that chooses the binary behind real nodes.
const ServerEnv = "REDLOCK_TEST_SERVER"

// Options chooses what a cluster is made of. The zero value gives embedded
// nodes behind proxies.
type Options struct {
	// Real runs a server process for each node, from ServerBinary.
	Real bool
	// Binary, if set, is run in the place of ServerBinary.
	Binary string
	// Args are added to each real server's command line.
	Args []string
	// NoProxy lets clients reach the servers directly, for benchmarks. The
	// nodes then have no Link, and cannot be promoted.
	NoProxy bool
	// OwnClocks gives each real server a wall clock that Node.StepClock can move.
	// It needs Linux and gcc; see CheckClocks.
	OwnClocks bool
	// Uptime is how long each server seems to have run when it first starts,
	// replicas and spares included. It needs OwnClocks.
	Uptime time.Duration
}

// Evicting returns the Args that real nodes need for Node.Evict, under a
// policy such as "volatile-lru".
func Evicting(policy string) []string {
	return []string{"--maxmemory", "256mb", "--maxmemory-policy", policy}
}

// ServerBinary returns the path of the binary named by ServerEnv, or else of
// redis-server.
func ServerBinary() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv(ServerEnv), "redis-server"))
	if err != nil {
		return "", fmt.Errorf("no server binary (install redis-server, or set %s): %w", ServerEnv, err)
	}
	return path, nil
}

func (o Options) binary() (string, error) {
	if o.Binary != "" {
		return o.Binary, nil
	}
	return ServerBinary()
}

// A Cluster is a set of running nodes. It is safe for concurrent use.
type Cluster struct {
	nodes []*Node
}

// Start runs n empty nodes and returns once all of them answer.
func Start(n int, opts Options) (*Cluster, error) {
	if n < 1 {
		return nil, fmt.Errorf("a cluster needs at least one node, not %d", n)
	}
	if (len(opts.Args) > 0 || opts.OwnClocks) && !opts.Real {
		return nil, fmt.Errorf("server arguments and clocks: %w", ErrNeedsReal)
	}
	if opts.Uptime != 0 && !opts.OwnClocks {
		return nil, fmt.Errorf("an uptime: %w", ErrNeedsClock)
	}
	c := new(Cluster)
	for i := range n {
		node := &Node{opts: opts, clocks: map[*port]*clock{}}
		c.nodes = append(c.nodes, node)
		if err := node.open(); err != nil {
			return nil, errors.Join(fmt.Errorf("start node %d: %w", i, err), c.Close())
		}
	}
	return c, nil
}

// Len returns the number of nodes.
func (c *Cluster) Len() int { return len(c.nodes) }

// Node returns node i, counted from zero.
func (c *Cluster) Node(i int) *Node { return c.nodes[i] }

// Addrs returns each node's host:port. No fault changes them.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.nodes))
	for i, n := range c.nodes {
		addrs[i] = n.Addr()
	}
	return addrs
}

// NewLinks opens another way to every node, with network faults of its own.
// Give its addresses to one client, to fault that client alone. The links
// close with the cluster.
func (c *Cluster) NewLinks() (Links, error) {
	links := make(Links, len(c.nodes))
	for i, n := range c.nodes {
		var err error
		if links[i], err = n.newLink(); err != nil {
			return nil, fmt.Errorf("link to node %d: %w", i, err)
		}
	}
	return links, nil
}

// Close ends every server and link, waits for them, and removes their files.
// It may be called twice.
func (c *Cluster) Close() error {
	var err error
	for _, n := range c.nodes {
		err = errors.Join(err, n.close())
	}
	return err
}

// Links holds one link to each node, in the nodes' order.
type Links []*Link

// Addrs returns each link's host:port.
func (ls Links) Addrs() []string {
	addrs := make([]string, len(ls))
	for i, l := range ls {
		addrs[i] = l.Addr()
	}
	return addrs
}

func (ls Links) each(do func(*Link)) {
	for _, l := range ls {
		do(l)
	}
}

// Partition cuts off the client that uses these links from every node.
func (ls Links) Partition() { ls.each((*Link).Partition) }

// Delay is Link.Delay on every link.
func (ls Links) Delay(rtt time.Duration) { ls.each(func(l *Link) { l.Delay(rtt) }) }

// DelayRequests is Link.DelayRequests on every link.
func (ls Links) DelayRequests(d time.Duration) { ls.each(func(l *Link) { l.DelayRequests(d) }) }

// DelayReplies is Link.DelayReplies on every link.
func (ls Links) DelayReplies(d time.Duration) { ls.each(func(l *Link) { l.DelayReplies(d) }) }

// DelayMessages is Link.DelayMessages on every link.
func (ls Links) DelayMessages(d time.Duration) { ls.each(func(l *Link) { l.DelayMessages(d) }) }

// DropReplies is Link.DropReplies on every link.
func (ls Links) DropReplies() { ls.each((*Link).DropReplies) }

// DropMessages is Link.DropMessages on every link.
func (ls Links) DropMessages() { ls.each((*Link).DropMessages) }

// ResetConnections is Link.ResetConnections on every link.
func (ls Links) ResetConnections() { ls.each((*Link).ResetConnections) }

// Heal lifts the faults of every link.
func (ls Links) Heal() { ls.each((*Link).Heal) }
