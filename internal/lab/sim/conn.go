// One connection: the client's socket, the packets under way in each direction,
// and the server's end. Its buffers are unbounded, so a write never waits.

package sim

import (
	"bytes"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"
)

// A packet is bytes under way. Nil data is the end of the stream.
type packet struct {
	data    []byte
	arrives time.Time // On a healthy link.
}

// A line is the packets that go one way, oldest first.
type line []packet

// deliver passes on each packet that is due, and returns the wait for the next.
func (l *line) deliver(now time.Time, delay time.Duration, to func([]byte)) time.Duration {
	for len(*l) > 0 {
		p := (*l)[0]
		if wait := p.arrives.Sub(now) + delay; wait > 0 {
			return wait
		}
		*l = (*l)[1:]
		to(p.data)
	}
	return never
}

type conn struct {
	world    *World
	link     *Link
	readable chan struct{} // Signalled when Read may have something new to say.

	// The client's end.
	unsent   []byte // Written while the machine was frozen.
	received bytes.Buffer
	deadline time.Time
	closed   bool

	requests, replies, messages line
	busy                        bool // It is in World.busy.
	lostReply                   bool
	broken                      bool // Nothing more travels.

	// The server's end.
	session session
	unread  []byte
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		n, wait, err := c.poll(p)
		if wait == 0 {
			return n, err
		}
		var expired <-chan time.Time
		if wait != never {
			expired = time.After(wait)
		}
		select {
		case <-c.readable:
		case <-expired:
		}
	}
}

// poll is Read, or else returns the longest that Read may wait.
func (c *conn) poll(p []byte) (n int, wait time.Duration, err error) {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	switch {
	case c.closed:
		return 0, 0, net.ErrClosed
	case c.link.machine.frozen():
		return 0, never, nil
	case !c.deadline.IsZero() && !time.Now().Before(c.deadline):
		return 0, 0, os.ErrDeadlineExceeded
	case c.received.Len() > 0:
		n, err = c.received.Read(p)
		return n, 0, err
	case c.broken:
		return 0, 0, io.EOF
	case c.deadline.IsZero():
		return 0, never, nil
	}
	return 0, time.Until(c.deadline), nil
}

func (c *conn) Write(p []byte) (int, error) {
	err := c.world.try(func() error {
		switch {
		case c.closed:
			return net.ErrClosed
		case c.link.machine.frozen():
			c.unsent = append(c.unsent, p...)
		case c.broken:
			return os.NewSyscallError("write", syscall.EPIPE)
		case len(p) > 0:
			c.send(&c.requests, bytes.Clone(p))
		}
		c.link.traffic.Sent += int64(len(p))
		return nil
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *conn) Close() error {
	c.world.change(c.close)
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	c.deadline = t
	c.signal()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr              { return address("client") }
func (c *conn) RemoteAddr() net.Addr             { return address(c.link.Addr()) }

type address string

func (a address) Network() string { return "sim" }
func (a address) String() string  { return string(a) }

// The rest needs World.mu.

func (c *conn) signal() {
	select {
	case c.readable <- struct{}{}:
	default:
	}
}

func (c *conn) send(l *line, data []byte) {
	if c.broken {
		return
	}
	*l = append(*l, packet{data, time.Now().Add(c.world.latency())})
	c.world.stirred = true
	if !c.busy {
		c.busy, c.world.busy = true, append(c.world.busy, c)
	}
}

// push sends a pub/sub message.
func (c *conn) push(message reply) {
	switch f := c.link.faults; {
	case f.dropMessages:
	case f.messageDelay > 0:
		c.send(&c.messages, message.encode(nil))
	default:
		c.send(&c.replies, message.encode(nil))
	}
}

func (c *conn) thaw() {
	if c.unsent != nil && !c.closed {
		c.send(&c.requests, c.unsent)
	}
	c.unsent = nil
	c.signal()
}

func (c *conn) close() {
	if c.closed {
		return
	}
	c.closed = true
	c.signal()
	if c.link.faults.partitioned {
		c.reset()
	}
	c.send(&c.requests, nil)
}

// reset loses what is under way. What a hung server has received still runs.
func (c *conn) reset() {
	c.broken = true
	c.requests, c.replies, c.messages = nil, nil, nil
	c.link.conns = slices.DeleteFunc(c.link.conns, func(other *conn) bool { return other == c })
	c.session.end()
	if c.link.machine.frozen() {
		c.link.machine.missed = append(c.link.machine.missed, c)
	}
	c.signal()
}

func (c *conn) idle() bool {
	return len(c.requests)+len(c.replies)+len(c.messages)+len(c.unread) == 0
}

// advance moves the packets that are due, and returns the wait for the next.
func (c *conn) advance(now time.Time) time.Duration {
	c.serve()
	f := c.link.faults
	if f.partitioned {
		return never
	}
	return min(
		c.requests.deliver(now, f.requestDelay, c.reachServer),
		c.messages.deliver(now, f.messageDelay, func(data []byte) { c.send(&c.replies, data) }),
		c.replies.deliver(now, f.replyDelay, c.reachClient),
	)
}

func (c *conn) reachServer(data []byte) {
	if data == nil {
		c.reset()
		return
	}
	c.unread = append(c.unread, data...)
	c.serve()
}

func (c *conn) reachClient(data []byte) {
	if c.lostReply = c.lostReply || c.link.faults.dropReplies; !c.lostReply {
		c.received.Write(data)
		c.signal()
	}
}

// serve runs the whole commands that have reached the server.
func (c *conn) serve() {
	s := c.session.server
	if len(c.unread) == 0 || s.hung && !s.dead {
		return
	}
	var out []byte
	rest := string(c.unread)
	for !s.dead {
		args, after, err := cutCommand(rest)
		if err != nil {
			c.reset()
		}
		if args == nil {
			break
		}
		out, rest = c.session.run(args).encode(out), after
	}
	c.unread = append(c.unread[:0], rest...)
	if c.broken {
		c.unread = nil
		c.session.end()
	} else if out != nil {
		c.send(&c.replies, out)
	}
}
