// Package redlock provides distributed locks on a majority of independent Redis
// masters, which go on working while any minority of them is lost.
//
// A [Client] makes lock values: [Mutex], [RWMutex], [Semaphore] and [Election].
// Acquiring one gives a [Lease], which is renewed in the background, says when
// it is lost, and carries a fence that storage can use to refuse a stale holder.
// Waiters are served in order of arrival, across processes.
//
// A node that may have forgotten a grant makes none for [Config.RestartGuard].
// New nodes look the same, so call [Client.Bootstrap] on them once, or run
// "redlock init".
package redlock

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"
)

// maxRounds bounds the rounds that callers wait on at once. More callers queue
// here, where it costs no NodeTimeout, and the backlog of a healthy node stays short.
const maxRounds = 2048

// Client takes locks on one set of nodes. It is safe for concurrent use, and
// one is enough for a process: it keeps two connections to each node.
type Client struct {
	config Config // With the defaults filled in.
	now    func() instant
	id     string
	label  string // The default.
	links  []*link
	quorum int
	shared sharedArgs

	fences   risingClock
	arrivals risingClock
	rounds   chan struct{} // Holds one element for each round that a caller waits on.
	watchdog *watchdog
	events   *notifier

	voting      atomic.Int32 // How many links were last seen to vote.
	toldOfGuard atomic.Bool

	life      context.Context // Ends when Close begins.
	endLife   context.CancelFunc
	closed    atomic.Bool    // Set under mu.
	busy      sync.WaitGroup // Lock calls, and releases without a verdict.
	closeOnce sync.Once

	mu     sync.Mutex
	claims map[string]*claim // By ticket: the latest attempt of each call, and every lease.
	lines  map[string]*line
}

// New checks config and returns a client, which connects in the background and
// keeps reconnecting. It does not fail for nodes that are down; see [Client.Ready].
func New(config Config) (*Client, error) { return newClient(config, readClock) }

func newClient(config Config, now func() instant) (*Client, error) {
	config, addresses, err := config.complete()
	if err != nil {
		return nil, &Error{Op: "new", Err: err}
	}
	id := newID()
	c := &Client{
		config: config,
		now:    now,
		id:     id,
		label:  defaultLabel(),
		quorum: majority(len(addresses)),
		shared: newSharedArgs(config),
		rounds: make(chan struct{}, maxRounds),
		claims: map[string]*claim{},
		lines:  map[string]*line{},
	}
	c.life, c.endLife = context.WithCancel(context.Background())
	c.events = startNotifier()
	c.watchdog = startWatchdog(now)
	for i, address := range addresses {
		c.links = append(c.links, newLink(c, i, address))
	}
	for _, l := range c.links {
		l.node.Start(stateKey(config.Prefix) + ":" + id)
	}
	return c, nil
}

// Close ends every lease and every wait with [ErrClosed], waits up to about
// NodeTimeout for the releases already asked for, and stops every goroutine. A
// lease that was never unlocked is left to expire, since the work under it may
// still be running. Close may be called again, and always returns nil.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		c.mu.Lock()
		c.closed.Store(true)
		c.mu.Unlock()
		c.endLife()
		for _, claim := range c.allClaims() {
			claim.interrupt()
		}
		c.watchdog.stop()
		c.busy.Wait()
		for _, l := range c.links {
			l.close()
		}
		c.events.stop()
	})
	return nil
}

// enter keeps the connections open until c.busy.Done, unless Close has begun.
func (c *Client) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return false
	}
	c.busy.Add(1)
	return true
}

func newID() string {
	// Reading crypto/rand ourselves keeps ids unique whatever uuid.SetRand was given.
	id := uuid.Must(uuid.NewRandomFromReader(rand.Reader))
	return hex.EncodeToString(id[:])
}
