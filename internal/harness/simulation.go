// The back end on a simulated clock, for promises about time. Work takes none of
// it, so a test can hold the library to the millisecond, with its default
// settings, and a busy machine changes nothing.

package harness

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
)

// A Simulation is three nodes in a synctest bubble.
type Simulation struct {
	Rig
	world simulatedNodes
}

type simulatedNodes []*miniredis.Miniredis

func (w simulatedNodes) Addrs() (addrs []string) {
	for i := range w {
		addrs = append(addrs, fmt.Sprintf("node%d:6379", i))
	}
	return addrs
}

func (w simulatedNodes) do(node int, command string, args ...any) (any, error) {
	conn, err := w[node].Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return redis.NewConn(conn, 0, 0).Do(command, args...)
}

// Simulate runs test beside other tests. It fails if a goroutine is left.
func Simulate(t *testing.T, test func(*testing.T, *Simulation)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var world simulatedNodes
		for range 3 {
			node := miniredis.NewMiniRedis()
			node.ClockTTL(true)
			t.Cleanup(node.Close)
			world = append(world, node)
		}
		test(t, &Simulation{Rig{t, world}, world})
	})
}

// A SimulatedClient has network faults of its own.
type SimulatedClient struct {
	*redlock.Client
	cutOff [3]atomic.Bool  // What it sends to that node is lost.
	lag    [3]atomic.Int64 // How long each read from that node takes.
	deaf   atomic.Bool     // What is published to it is lost.
	writes atomic.Int64
}

// Connect returns a client that has reached every node.
func (s *Simulation) Connect(config redlock.Config) *SimulatedClient {
	s.T.Helper()
	c := new(SimulatedClient)
	config.Dial = func(_ context.Context, _, addr string) (net.Conn, error) {
		i := slices.Index(s.world.Addrs(), addr)
		conn, err := s.world[i].Dial()
		return &simulatedConn{Conn: conn, client: c, node: i}, err
	}
	c.Client = s.open(config, redlock.New)
	synctest.Wait()
	return c
}

// DropMessages loses all that is published to the client.
func (c *SimulatedClient) DropMessages() { c.deaf.Store(true) }

// Writes counts the client's writes to all nodes.
func (c *SimulatedClient) Writes() int64 { return c.writes.Load() }

// Cut makes those nodes silent, and the others reachable.
func (c *SimulatedClient) Cut(nodes ...int) {
	synctest.Wait()
	for i := range c.cutOff {
		c.cutOff[i].Store(slices.Contains(nodes, i))
	}
}

// Slow delays what those nodes send.
func (c *SimulatedClient) Slow(lag time.Duration, nodes ...int) {
	for _, i := range nodes {
		c.lag[i].Store(int64(lag))
	}
}

type simulatedConn struct {
	net.Conn
	client *SimulatedClient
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

// Pass lets that much time go by, and everything that is then due happen.
func (*Simulation) Pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

// Enqueue starts a Lock, and returns once it waits, a moment later.
func (s *Simulation) Enqueue(ctx context.Context, mutex *redlock.Mutex) <-chan Result {
	call := LockLater(ctx, mutex)
	s.Pass(5 * time.Millisecond)
	return call
}

// SetForeign has another library lock "job".
func (s *Simulation) SetForeign() { s.DoAll("SET", "job", "theirs") }

// DeleteKey deletes "job" from every node.
func (s *Simulation) DeleteKey() { s.DoAll("DEL", "job") }

// WantKey checks how long each node will keep the key "job"; zero means that it has none.
func (s *Simulation) WantKey(least, most time.Duration) {
	s.T.Helper()
	const key = "job"
	synctest.Wait()
	for i, node := range s.world {
		if life := node.TTL(key); life < least || life > most || s.Has(i, key) != (most > 0) {
			s.T.Fatalf("node %d keeps the key for %v (present: %t), want %v to %v", i, life, s.Has(i, key), least, most)
		}
	}
}
