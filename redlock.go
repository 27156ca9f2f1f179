// Package redlock provides distributed locks on Redis or Valkey: on one server, a
// Sentinel group, a Cluster, or a majority of several of these.
//
// A [Client] makes lock values: [Mutex], [RWMutex], [Semaphore] and [Election].
// Waiters are served in order of arrival, across processes.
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
//     a lock, as after a restart or a failover. See [Config.RestartGuard].
//
// A server that has just started looks like one that restarted, so it grants no lock
// for 30 seconds. In production, wait once: [Mutex.Lock] does that by itself. For
// development and CI, set [Config.NoRestartGuard].
package redlock

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/watchdog"
	"github.com/redlock/redlock/internal/wire"
)

// Client takes locks on one set of nodes. It is safe for concurrent use, and
// one is enough for a process: it keeps two connections to each node, for each partition.
type Client struct {
	config Config // With the defaults filled in.
	id     string
	label  string // The default.
	now    func() claim.Instant

	dialers    []*node.Dialer // By node.
	partitions []*partition
	panels     []*panel.Panel // Those of the witnesses, and then of the partitions.
	states     []nodeState    // By node. Only the notifier's goroutine uses them.

	watchdog *watchdog.Watchdog
	events   *notifier
	fences   risingClock
	tickets  ticketClock
	lines    line.Lines[*Lease]
	feeds    feeds

	life      context.Context // Ends when Close begins.
	endLife   context.CancelFunc
	busy      sync.WaitGroup // Lock calls, feeds, and releases without a verdict.
	closeOnce sync.Once
	onClosed  func() // The Observer's. May be nil.

	mu       sync.Mutex
	attempts map[attemptKey]*attempt // The latest of each lock call, and every one that is held.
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
		return nil, &Error{Op: "new", Err: invalid("%v", err)}
	}
	c := &Client{
		config: config, id: newID(), label: defaultLabel(), now: now,
		watchdog: watchdog.Start(now), events: startNotifier(),
		feeds:    feeds{byName: map[string]*feed{}, byID: map[wire.Owner]*feed{}},
		attempts: map[attemptKey]*attempt{}, states: make([]nodeState, len(addresses)),
	}
	c.life, c.endLife = context.WithCancel(context.Background())
	c.onClosed = c.observeOpen(addresses)
	c.connect(addresses, places, witnesses)
	return c, nil
}

// Close ends every lease and every wait with [ErrClosed], and stops every goroutine. It
// waits up to about NodeTimeout for releases that have begun, and for the Observer and
// the Logger; events that are left after that are dropped. A lease that was never
// unlocked is left to expire, since the work under it may still be running. Close may be
// called again, and always returns nil.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		began := time.Now()
		c.mu.Lock()
		for _, p := range c.panels {
			p.BeginClosing()
		}
		attempts := slices.Collect(maps.Values(c.attempts))
		c.mu.Unlock()
		c.endLife()
		for _, a := range attempts {
			a.interrupt()
		}
		c.watchdog.Stop()
		c.busy.Wait()
		c.disconnect()
		c.events.stop(max(c.config.NodeTimeout-time.Since(began), c.config.NodeTimeout/10))
		if c.onClosed != nil {
			c.onClosed()
		}
	})
	return nil
}

func (c *Client) closed() bool { return c.panels[0].Closing() }

func (c *Client) quorum() int { return claim.Majority(len(c.dialers)) }

// enter keeps the connections open until c.busy.Done, unless Close has begun.
func (c *Client) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() {
		return false
	}
	c.busy.Add(1)
	return true
}

// attemptKey tells a client's lock calls apart. Those that share an owner have different buckets.
type attemptKey struct {
	call   uint64
	bucket wire.Bucket
}

// manyBuckets is that of a MultiMutex, which shares its owner with no other call.
const manyBuckets = wire.Buckets

func (a *attempt) key() attemptKey { return attemptKey{a.owner.Call(), a.lock.bucket} }

// register gives a that owner, and has messages for it find a.
func (c *Client) register(a *attempt, owner wire.Owner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.attempts, a.key())
	a.owner = owner
	c.attempts[a.key()] = a
}

func (c *Client) unregister(a *attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.attempts[a.key()] == a {
		delete(c.attempts, a.key())
	}
}

// pause sleeps between the rounds of a call that polls.
func (c *Client) pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	case <-c.life.Done():
		return ErrClosed
	}
}

func newID() string {
	// Reading crypto/rand ourselves keeps ids unique whatever uuid.SetRand was given.
	id := uuid.Must(uuid.NewRandomFromReader(rand.Reader))
	return hex.EncodeToString(id[:])
}
