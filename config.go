package redlock

// The client's settings, their defaults, and the limits on all input.

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
)

// Input past these limits is refused with [ErrInvalid] before any I/O.
const (
	MaxNodes      = 15
	MaxNameLen    = 1024 // In bytes; also for a prefix, a label and an election's value.
	MaxNames      = 1000 // In one MultiMutex.
	MaxPermits    = 10000
	MaxPartitions = 1024
	MinTTL        = 10 * time.Millisecond
	MaxTTL        = 365 * 24 * time.Hour
	maxDrift      = 0.5
	defaultSpan   = 30 * time.Second
)

// Config describes the nodes and how to use them. Only Nodes is required.
type Config struct {
	// Nodes have one vote each, and must be the same on every client of a lock. A node
	// is a Redis master, a Sentinel group or a Redis Cluster, independent of the others:
	//
	//	host:6379                              a master, or any member of a Cluster
	//	rediss://user:password@host:6380/2     with TLS, a login and a database
	//	redis://c1:6379?addr=c2:6379           a Cluster, by several of its members
	//	redis://s1:26379?master_name=locks     a Sentinel group; addr= adds Sentinels
	//	host:6380,password=secret,ssl=True     as Azure gives it
	//	unix:///run/redis.sock
	Nodes []string

	// Prefix goes before every key and channel. On a Cluster the hash tag {redlock}
	// follows it, unless it has a hash tag of its own.
	Prefix string

	// Partitions is how many hash slots the names are spread over, so that the shards
	// of a Cluster share the work. The default is 1. A few for each shard are enough, since
	// each partition has its own connections. Names with the same {tag} stay together, as
	// those of a MultiMutex must. A client whose number differs from the one in use is
	// refused.
	Partitions int

	// TTL is how long a lock stays taken after its holder dies. The default is 30s.
	TTL time.Duration

	// DriftFactor is how much faster one clock may run than another. Every lease is
	// shortened by that fraction. The default is 0.01.
	DriftFactor float64

	// NodeTimeout is how long a request waits for a node that does not answer. The default is 1s.
	NodeTimeout time.Duration

	// RestartGuard is the longest that a node does not vote after it may have forgotten a lock, as
	// after a restart, a failover or a flush. It votes sooner once all its clients are back.
	// It is also the longest that a lease stays valid without an answer from a majority. It must
	// be the same on every client. The default is 30s.
	RestartGuard time.Duration

	// NoRestartGuard lets such a node vote at once. Use it for development and CI. In
	// production it is safe only for nodes that never lose a write.
	NoRestartGuard bool

	// BreakDeadlocks makes the youngest call of a cycle of waits fail with [ErrDeadlock], so that the
	// others can go on. Without it a cycle is only reported: see [Client.Deadlocks]. If only some clients
	// set it, the youngest of their calls fails. Before you set it, give work that a holder does
	// not wait for a context without the lease, by [NewContext] with nil.
	BreakDeadlocks bool

	// Options apply to every lock of the client, before the lock's own. [WithWeight] is not allowed here.
	Options []Option

	// TLS, if set, secures every TCP connection, whatever the address's scheme.
	TLS *tls.Config

	// Dial replaces the default dialer. TLS is layered on top of it. It must
	// return when ctx ends.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)

	// Credentials is called for each new connection, and overrides the login in the address.
	// For a group, addr is its first address, and the Sentinels keep the login in the
	// address. It must return when ctx ends.
	Credentials func(ctx context.Context, addr string) (user, password string, err error)

	// Logger receives changes of state, such as a node going down or a lease
	// being lost. The default is slog.Default().
	Logger *slog.Logger

	// Observer receives events for metrics and traces.
	Observer Observer
}

// complete checks c, and returns it with its defaults and its parsed addresses.
func (c Config) complete() (Config, []node.Address, error) {
	c.TTL = cmp.Or(c.TTL, defaultSpan)
	c.RestartGuard = cmp.Or(c.RestartGuard, defaultSpan)
	c.NodeTimeout = cmp.Or(c.NodeTimeout, time.Second)
	c.DriftFactor = cmp.Or(c.DriftFactor, 0.01)
	c.Partitions = cmp.Or(c.Partitions, 1)
	c.Logger = cmp.Or(c.Logger, slog.Default())

	addresses, err := parseNodes(c.Nodes)
	err = cmp.Or(err, checkSpan("TTL", c.TTL), checkSpan("RestartGuard", c.RestartGuard), checkText("Prefix", c.Prefix))
	switch {
	case err != nil:
	case c.NodeTimeout < time.Millisecond || c.NodeTimeout > MaxTTL:
		err = call.Invalid("NodeTimeout is %v, and must be from 1ms to a year", c.NodeTimeout)
	case c.Partitions < 1 || c.Partitions > MaxPartitions:
		err = call.Invalid("Partitions is %d, and must be from 1 to %d", c.Partitions, MaxPartitions)
	case !(c.DriftFactor > 0 && c.DriftFactor < maxDrift):
		err = call.Invalid("DriftFactor is %v, and must be above 0 and below %v", c.DriftFactor, maxDrift)
	}
	return c, addresses, cmp.Or(err, c.checkOptions())
}

// checkOptions refuses Options that would make every lock invalid, or all but semaphores.
func (c Config) checkOptions() error {
	o := c.defaultOptions("")
	if o.Weight != 1 {
		return call.Invalid("Options has WithWeight, which is only for a semaphore: give it to that lock")
	}
	if err := checkOptions(&o); err != nil {
		return fmt.Errorf("in Options: %w", err)
	}
	return nil
}

// defaultOptions returns those of a lock that has none of its own.
func (c Config) defaultOptions(label string) call.Options {
	o := call.Options{Label: label, Weight: 1, Terms: claim.Terms{TTL: c.TTL, Guard: c.RestartGuard}}
	for _, opt := range c.Options {
		if opt != nil {
			opt(&o)
		}
	}
	return o
}

func parseNodes(nodes []string) ([]node.Address, error) {
	if len(nodes) == 0 || len(nodes) > MaxNodes {
		return nil, call.Invalid("there are %d nodes, and there must be 1 to %d", len(nodes), MaxNodes)
	}
	var addresses []node.Address
	for i, text := range nodes {
		address, err := node.ParseAddress(text)
		same := slices.IndexFunc(addresses, func(a node.Address) bool { return a.String() == address.String() })
		if err == nil && same >= 0 {
			err = fmt.Errorf("a duplicate of node %d: one server has one vote, so list it once", same+1)
		}
		if err != nil {
			return nil, call.Invalid("node %d (Nodes[%d]): %v", i+1, i, err)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

func checkSpan(what string, d time.Duration) error {
	if d < MinTTL || d > MaxTTL {
		return call.Invalid("%s is %v, and must be from %v to a year", what, d, MinTTL)
	}
	return nil
}

func checkText(what, text string) error {
	if len(text) > MaxNameLen {
		return call.Invalid("%s has %d bytes, and may have %d at most", what, len(text), MaxNameLen)
	}
	return nil
}
