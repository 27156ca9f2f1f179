package redlock_test

// Nodes on a simulated clock, for promises about time. Work takes none of it, so
// a test can hold the library to the millisecond, with its default settings, and
// a busy machine changes nothing.

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/redlock/redlock"
)

type simulation struct {
	actor
	addrs []string
	nodes []*miniredis.Miniredis
}

// simulate runs test on three nodes, beside other tests. It fails if a goroutine is left.
func simulate(t *testing.T, test func(*testing.T, *simulation)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{actor: actor{t}}
		for i := range 3 {
			node := miniredis.NewMiniRedis()
			node.ClockTTL(true)
			t.Cleanup(node.Close)
			s.nodes, s.addrs = append(s.nodes, node), append(s.addrs, fmt.Sprintf("node%d:6379", i))
		}
		test(t, s)
	})
}

// simulatedClient has network faults of its own.
type simulatedClient struct {
	*redlock.Client
	cutOff [3]atomic.Bool  // What it sends to that node is lost.
	lag    [3]atomic.Int64 // How long each read from that node takes.
	deaf   atomic.Bool     // What is published to it is lost.
	writes atomic.Int64
}

func (s *simulation) connect(config redlock.Config) *simulatedClient {
	s.t.Helper()
	c := new(simulatedClient)
	config.Nodes = s.addrs
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	config.Dial = func(_ context.Context, _, addr string) (net.Conn, error) {
		i := slices.Index(s.addrs, addr)
		conn, err := s.nodes[i].Dial()
		return &simulatedConn{Conn: conn, client: c, node: i}, err
	}
	var err error
	c.Client, err = redlock.New(config)
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, c.Close()) })
	synctest.Wait()
	return c
}

// cut makes those nodes silent, and the others reachable.
func (c *simulatedClient) cut(nodes ...int) {
	synctest.Wait()
	for i := range c.cutOff {
		c.cutOff[i].Store(slices.Contains(nodes, i))
	}
}

// slow delays what those nodes send.
func (c *simulatedClient) slow(lag time.Duration, nodes ...int) {
	for _, i := range nodes {
		c.lag[i].Store(int64(lag))
	}
}

type simulatedConn struct {
	net.Conn
	client *simulatedClient
	node   int
	gap    atomic.Bool // Part of the stream was lost, so the rest must not arrive.
}

func (c *simulatedConn) Write(p []byte) (int, error) {
	c.client.writes.Add(1)
	if c.client.cutOff[c.node].Load() {
		c.gap.Store(true)
		return len(p), nil
	}
	if c.gap.Load() {
		c.Close()
	}
	return c.Conn.Write(p)
}

func (c *simulatedConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if err == nil {
			time.Sleep(time.Duration(c.client.lag[c.node].Load()))
		}
		if !c.client.deaf.Load() || !bytes.HasPrefix(p[:n], []byte("*3\r\n$7\r\nmessage\r\n")) {
			return n, err
		}
	}
}

// pass lets that much time go by, and everything that is then due happen.
func (*simulation) pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

// enqueue starts a Lock, and returns once it waits, a moment later.
func (s *simulation) enqueue(ctx context.Context, mutex *redlock.Mutex) <-chan lockAttempt {
	call := lockLater(ctx, mutex)
	s.pass(5 * time.Millisecond)
	return call
}

// setForeign has another library lock "job".
func (s *simulation) setForeign() {
	for _, node := range s.nodes {
		must(s.t, node.Set("job", "theirs"))
	}
}

func (s *simulation) deleteKey() {
	for _, node := range s.nodes {
		node.Del("job")
	}
}

// wantKey checks how long each node will keep the key "job"; zero means that it has none.
func (s *simulation) wantKey(least, most time.Duration) {
	s.t.Helper()
	const key = "job"
	synctest.Wait()
	for i, node := range s.nodes {
		if life := node.TTL(key); life < least || life > most || node.Exists(key) != (most > 0) {
			s.t.Fatalf("node %d keeps the key for %v (present: %t), want %v to %v", i, life, node.Exists(key), least, most)
		}
	}
}

func (s *simulation) wantSpan(what string, got, least, most time.Duration) {
	s.t.Helper()
	if got < least || got > most {
		s.t.Fatalf("%s: %v, want %v to %v", what, got, least, most)
	}
}

// lifetime waits for the lease to be lost, and returns how long that took.
func (s *simulation) lifetime(lease *redlock.Lease) time.Duration {
	s.t.Helper()
	began := time.Now()
	select {
	case <-lease.Context().Done():
	case <-time.After(outlasting):
		s.t.Fatalf("the lease is still valid after %v", outlasting)
	}
	awaitLoss(s.t, lease)
	return time.Since(began)
}

// trusted is the validity of a key's life under the default drift.
func trusted(life time.Duration) time.Duration { return life - life/100 - 2*time.Millisecond }
