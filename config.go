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

	"github.com/redlock/redlock/internal/node"
)

// Input past these limits is refused with [ErrInvalid] before any I/O.
const (
	MaxNodes    = 15
	MaxNameLen  = 1024 // In bytes; also for a prefix, a label and an election's value.
	MaxNames    = 1000 // In one MultiMutex.
	MaxPermits  = 10000
	MinTTL      = 10 * time.Millisecond
	MaxTTL      = 365 * 24 * time.Hour
	maxDrift    = 0.5
	defaultSpan = 30 * time.Second
)

// Config describes the nodes and how to use them. Only Nodes is required.
type Config struct {
	// Nodes are independent Redis masters, the same on every client of a lock.
	// Each is host, host:port, or a redis://, rediss://, valkey://, valkeys://
	// or unix:// URL, which may carry a user, a password and a database.
	Nodes []string

	// Prefix goes before every key and channel.
	Prefix string

	// TTL is how long a lock outlives a holder that dies. The default is 30s.
	TTL time.Duration

	// DriftFactor bounds how much faster one clock may run than another, and is
	// taken off every validity. The default is 0.01.
	DriftFactor float64

	// NodeTimeout is how long a round waits for a silent node. The default is 1s.
	NodeTimeout time.Duration

	// RestartGuard is how long a node makes no grant after it restarted, was
	// promoted or evicted keys, and so also the longest that a lease stays valid
	// without hearing from a majority. It must be the same on every client. The
	// default is 30s.
	RestartGuard time.Duration

	// NoRestartGuard lets such a node grant at once. That is safe only for nodes
	// that never lose a write, and suits throwaway ones.
	NoRestartGuard bool

	// TLS, if set, secures every TCP connection, whatever the address's scheme.
	TLS *tls.Config

	// Dial replaces the default dialer. TLS is layered on top of it. It must
	// return when ctx ends.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)

	// Credentials is asked on each dial, and overrides those in the address.
	// It must return when ctx ends.
	Credentials func(ctx context.Context, addr string) (user, password string, err error)

	// Logger hears of changes of state, such as a node going down or a lease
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
	c.Logger = cmp.Or(c.Logger, slog.Default())

	addresses, err := parseNodes(c.Nodes)
	err = cmp.Or(err, checkSpan("TTL", c.TTL), checkSpan("RestartGuard", c.RestartGuard), checkText("Prefix", c.Prefix))
	switch {
	case err != nil:
	case c.NodeTimeout < time.Millisecond || c.NodeTimeout > MaxTTL:
		err = invalid("NodeTimeout is %v, and must be from 1ms to a year", c.NodeTimeout)
	case !(c.DriftFactor > 0 && c.DriftFactor < maxDrift):
		err = invalid("DriftFactor is %v, and must be above 0 and below %v", c.DriftFactor, maxDrift)
	}
	return c, addresses, err
}

func parseNodes(nodes []string) ([]node.Address, error) {
	if len(nodes) == 0 || len(nodes) > MaxNodes {
		return nil, invalid("there are %d nodes, and there must be 1 to %d", len(nodes), MaxNodes)
	}
	var addresses []node.Address
	for i, text := range nodes {
		address, err := node.ParseAddress(text)
		same := slices.IndexFunc(addresses, func(a node.Address) bool { return a.String() == address.String() })
		if err == nil && same >= 0 {
			err = fmt.Errorf("a duplicate of node %d: one server has one vote, so list it once", same+1)
		}
		if err != nil {
			return nil, invalid("node %d (Nodes[%d]): %v", i+1, i, err)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

func checkSpan(what string, d time.Duration) error {
	if d < MinTTL || d > MaxTTL {
		return invalid("%s is %v, and must be from %v to a year", what, d, MinTTL)
	}
	return nil
}

func checkText(what, text string) error {
	if len(text) > MaxNameLen {
		return invalid("%s has %d bytes, and may have %d at most", what, len(text), MaxNameLen)
	}
	return nil
}
