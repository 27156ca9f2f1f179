// A limit on how much simulated nodes can do, so that a test can overload them.

package harness

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Throttle makes each node take that long over every byte that the clients of
// Connect send it from now on. A node serves one request at a time, as they came.
func (s *Simulation) Throttle(perByte time.Duration) {
	s.capacity.mu.Lock()
	defer s.capacity.mu.Unlock()
	s.capacity.perByte = perByte
}

type capacity struct {
	mu      sync.Mutex
	perByte time.Duration
	freeAt  map[string]time.Time // By address, when the node has served all that it was sent.
}

// book puts a request in line at a node, and returns how long it is until that is served.
func (c *capacity) book(addr string, size int) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.freeAt == nil {
		c.freeAt = map[string]time.Time{}
	}
	backlog := max(time.Until(c.freeAt[addr]), 0)
	wait := backlog + time.Duration(size)*c.perByte
	if wait > 0 {
		wait++ // Timers that are due together fire in any order.
		c.freeAt[addr] = time.Now().Add(wait)
	}
	return wait
}

// A throttledConn holds back each write until the node would have served it. As
// on a socket, the writer does not wait, and what was written outlives Close.
type throttledConn struct {
	net.Conn
	capacity *capacity
	closed   atomic.Bool
}

func (c *throttledConn) Write(p []byte) (int, error) {
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	wait := c.capacity.book(c.RemoteAddr().String(), len(p))
	if wait == 0 {
		return c.Conn.Write(p)
	}
	request := bytes.Clone(p)
	time.AfterFunc(wait, func() { _, _ = c.Conn.Write(request) }) // The reader learns of a broken connection.
	return len(p), nil
}

func (c *throttledConn) Read(p []byte) (int, error) {
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	return c.Conn.Read(p)
}

func (c *throttledConn) Close() error {
	c.closed.Store(true)
	wait := c.capacity.book(c.RemoteAddr().String(), 0)
	if wait == 0 {
		return c.Conn.Close()
	}
	time.AfterFunc(wait, func() { c.Conn.Close() })
	return c.SetReadDeadline(time.Now()) // Ends a Read that waits.
}
