// The back end on a simulated clock, for promises about time. Work takes none of
// it, so a test can hold the library to the millisecond, with its default
// settings, and a busy machine changes nothing.

package harness

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/sim"
)

// A Simulation is three nodes in a synctest bubble, which have long been running.
type Simulation struct {
	Rig
	*sim.World
	capacity capacity
}

type worldBackend struct{ *sim.World }

func (w worldBackend) do(node int, command string, args ...any) (any, error) {
	return w.Node(node).Do(command, args...)
}

// Simulate runs test beside other tests. It fails if a goroutine is left.
func Simulate(t *testing.T, test func(*testing.T, *Simulation)) {
	SimulateWith(t, sim.Options{}, test)
}

// SimulateWith is Simulate in a world of the test's choice.
func SimulateWith(t *testing.T, options sim.Options, test func(*testing.T, *Simulation)) {
	options.Uptime = 2 * redlock.MaxTTL
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		world := sim.New(3, options)
		t.Cleanup(world.Close)
		s := &Simulation{Rig: Rig{t, worldBackend{world}}, World: world}
		s.bootstrap(s.Connect(redlock.Config{}).Client)
		test(t, s)
	})
}

// A SimulatedClient has a machine of its own, with its clocks and links.
type SimulatedClient struct {
	*redlock.Client
	Machine  *sim.Machine
	cutOff   [3]atomic.Bool
	dials    atomic.Int64
	writes   atomic.Int64
	messages atomic.Int64
	received atomic.Int64
}

// Connect returns a client that has reached every node.
func (s *Simulation) Connect(config redlock.Config) *SimulatedClient {
	s.T.Helper()
	c := &SimulatedClient{Machine: s.NewMachine()}
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		c.dials.Add(1)
		conn, err := c.Machine.Dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return countingConn{&throttledConn{Conn: conn, capacity: &s.capacity}, c}, nil
	}
	c.Client = s.open(config, c.Machine.NewClient)
	synctest.Wait()
	return c
}

// Cut loses what the client sends to those nodes, and makes the others reachable.
func (c *SimulatedClient) Cut(nodes ...int) {
	synctest.Wait()
	for i, link := range c.Machine.Links() {
		switch cut := slices.Contains(nodes, i); {
		case c.cutOff[i].Swap(cut) == cut:
		case cut:
			link.DelayRequests(Endless)
		default:
			link.ResetConnections()
			link.DelayRequests(0)
		}
	}
}

// Slow delays what those nodes send.
func (c *SimulatedClient) Slow(lag time.Duration, nodes ...int) {
	for _, i := range nodes {
		c.Machine.Links()[i].DelayReplies(lag)
	}
}

// DropMessages loses all that is published to the client.
func (c *SimulatedClient) DropMessages() {
	for _, link := range c.Machine.Links() {
		link.DropMessages()
	}
}

// Dials counts the connections that it has opened.
func (c *SimulatedClient) Dials() int64 { return c.dials.Load() }

// Writes counts the client's writes to all nodes that are about a lease or an attempt.
func (c *SimulatedClient) Writes() int64 { return c.writes.Load() }

// Messages counts what all nodes have published to the client.
func (c *SimulatedClient) Messages() int64 { return c.messages.Load() }

// Received counts the bytes that all nodes have sent to the client.
func (c *SimulatedClient) Received() int64 { return c.received.Load() }

type countingConn struct {
	net.Conn
	client *SimulatedClient
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.client.received.Add(int64(n))
	c.client.messages.Add(int64(bytes.Count(p[:n], []byte("$7\r\nmessage\r\n"))))
	return n, err
}

func (c countingConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("rl2:")) && bytes.Contains(p, []byte("EVALSHA")) {
		c.client.writes.Add(1)
	}
	return c.Conn.Write(p)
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

// StepClocks moves the wall clocks of the nodes.
func (s *Simulation) StepClocks(nodes []int, by time.Duration) {
	s.T.Helper()
	for _, i := range nodes {
		Must(s.T, s.Node(i).StepClock(by))
	}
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
	for _, i := range s.All() {
		if life := max(time.Duration(s.Number(i, "PTTL", key))*time.Millisecond, 0); life < least || life > most || s.Has(i, key) != (most > 0) {
			s.T.Fatalf("node %d keeps the key for %v (present: %t), want %v to %v", i, life, s.Has(i, key), least, most)
		}
	}
}
