// Package redlock provides distributed locks on Redis or Valkey: on one server, a
// Sentinel group, a Cluster, or a majority of several of these.
//
// A [Client] makes lock values: [Mutex], [RWMutex], [Semaphore] and [Election].
// Waiters are served in order of arrival, to a millisecond, across processes.
//
// # Terms
//
//   - A node is one entry of [Config.Nodes]: a server, a Sentinel group or a Cluster.
//   - A vote is one node's yes to a request for a lock. A node "votes" while its
//     answers count.
//   - A quorum is a majority of the nodes. A lock needs the votes of a quorum, so locks
//     keep working while a minority of nodes is down.
//   - A [Lease] is what the holder of a lock has. It is renewed in the background, and
//     its context ends if it is lost.
//   - A fence is a number that rises with each new holder. Storage can use it to refuse
//     a late write from an earlier holder.
//   - The guard is the time for which a node does not vote after it may have forgotten
//     a lock, as after a restart or a failover. It ends in about 2 seconds if all clients
//     come back. See [Config.RestartGuard].
//
// At first use, a server that has just started looks like one that restarted, so it grants
// no lock for 30 seconds. In production, wait once: [Mutex.Lock] does that by itself. For
// development and CI, set [Config.NoRestartGuard].
package redlock

import (
	"crypto/rand"
	"encoding/hex"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// Client takes locks on one set of nodes. It is safe for concurrent use, and
// one is enough for a process: it keeps two connections to each node, for each partition.
type Client struct {
	config  Config       // With the defaults filled in.
	options call.Options // Those of a lock that has none of its own.
	engine  *call.Engine

	dialers    []*node.Dialer // By node.
	partitions []*partition
	panels     []*panel.Panel // Those of the witnesses, and then of the partitions.
	states     []nodeState    // By node. Only the notifier's goroutine uses them.

	observer  *observer
	feeds     feeds
	closeOnce sync.Once
	onClosed  []func() // The Observer's.
}

// New checks config and returns a client, which connects in the background and
// keeps reconnecting. It does not fail for nodes that are down; see [Client.Ready].
func New(config Config) (*Client, error) { return newClient(config, readClock) }

func newClient(config Config, now func() claim.Instant) (*Client, error) {
	config, addresses, err := config.complete()
	if err != nil {
		return nil, &Error{Op: "new", Err: err}
	}
	places, witnesses, err := wire.Places(config.Prefix, config.Partitions)
	if err != nil {
		return nil, &Error{Op: "new", Err: call.Invalid("%v", err)}
	}
	c := &Client{
		config: config, options: config.defaultOptions(defaultLabel()), states: make([]nodeState, len(addresses)),
		feeds: feeds{byName: map[string]*feed{}, byID: map[wire.Owner]*feed{}},
	}
	c.observer = &observer{&c.config, startNotifier()}
	c.engine = call.Start(call.Settings{
		ID: newID(), Guard: config.RestartGuard, NoGuard: config.NoRestartGuard, NodeTimeout: config.NodeTimeout, Now: now, Report: c.observer,
		Validity: func(life time.Duration) time.Duration { return validity(life, config.RestartGuard, config.DriftFactor) },

		BreakDeadlocks: config.BreakDeadlocks,
		PartitionOf: func(name string) *call.Partition {
			return c.partitions[wire.PartitionOf(name, len(c.partitions))].Partition
		},
	})
	c.onClosed = c.observeOpen(addresses)
	c.connect(addresses, places, witnesses)
	return c, nil
}

// Close ends every lease and every wait with [ErrClosed], and stops every goroutine. It
// waits up to about NodeTimeout for releases that have begun, and for the Observer and
// the Logger; events that are left after that are dropped. A lease that was never
// unlocked is left to expire, since the work under it may still be running. Close may be
// called again, and always returns nil.
//
// Close also tells the nodes that this client has gone. If a process ends without it, a node that
// restarts in the next 35 seconds waits for that client, for its whole guard. So Close waits up
// to 3 seconds for a node whose connection has just broken, as that may be restarting.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		began := time.Now()
		patience := func() time.Duration { return max(c.config.NodeTimeout-time.Since(began), c.config.NodeTimeout/10) }
		c.engine.Close()
		c.disconnect(min(patience(), wire.Pause))
		c.observer.stop(patience())
		for _, closed := range c.onClosed {
			closed()
		}
	})
	return nil
}

func newID() string {
	// Reading crypto/rand ourselves keeps ids unique whatever uuid.SetRand was given.
	id := uuid.Must(uuid.NewRandomFromReader(rand.Reader))
	return hex.EncodeToString(id[:])
}
