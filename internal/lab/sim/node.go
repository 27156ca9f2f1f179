// A node is an address and a clock, with a server behind them. The server may
// die, hang and be replaced; the address stays.

package sim

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Errors for what a node cannot do as it is.
var (
	ErrStopped = errors.New("the node is stopped")
	ErrHung    = errors.New("the node is hung")
	ErrClosed  = errors.New("the world is closed")
)

// A Node is one member of a world.
type Node struct {
	// Link is the one that World.Dial uses. Machines have their own.
	*Link

	world *World
	addr  string
	clock *Clock

	links    []*Link
	server   *server  // Nil while stopped.
	admin    *session // Serves Do.
	replica  *server  // Nil unless one awaits promotion.
	spare    *server  // Nil unless one awaits the address.
	old      *server  // A master that lost the address, and runs on.
	snapshot *dataset
}

func (n *Node) newLink(m *Machine) *Link {
	l := &Link{node: n, machine: m}
	n.links = append(n.links, l)
	return l
}

// StepClock moves the node's wall clock forward by d, or back if d is negative.
// The clock outlives the server.
func (n *Node) StepClock(d time.Duration) error {
	return n.world.try(func() error {
		// A real server removes expired keys unasked, so a step back cannot revive them.
		for _, s := range []*server{n.server, n.old} {
			if s != nil {
				s.removeExpired()
			}
		}
		n.clock.Step(d)
		return nil
	})
}

// SetDrift is Clock.SetDrift for the node's clock.
func (n *Node) SetDrift(drift float64) { n.clock.SetDrift(drift) }

// Stop crashes the node: its data is lost, its connections break and new ones
// are refused. Stopping a stopped node does nothing.
func (n *Node) Stop() { n.world.change(n.stop) }

func (n *Node) stop() {
	n.kill(n.server)
	n.kill(n.old)
	n.server, n.old = nil, nil
}

func (n *Node) kill(s *server) {
	if s == nil {
		return
	}
	s.dead = true
	for _, l := range n.links {
		l.reset(func(c *conn) bool { return c.session.server == s })
	}
}

// replace crashes the node and puts s behind its address.
func (n *Node) replace(s *server) error {
	if n.world.closed {
		return ErrClosed
	}
	n.stop()
	n.server = s
	return nil
}

// Restart crashes the node if it is running, and starts it empty. Network
// faults stay as they are.
func (n *Node) Restart() error {
	return n.world.try(func() error { return n.replace(n.newServer(0)) })
}

// onServer runs edit if the server can answer.
func (n *Node) onServer(edit func(*server) error) error {
	return n.world.try(func() error {
		switch {
		case n.server == nil:
			return ErrStopped
		case n.server.hung:
			return ErrHung
		}
		return edit(n.server)
	})
}

// Hang freezes the server until Heal. Connections are accepted and requests
// pile up, to run when it wakes. Its clock goes on.
func (n *Node) Hang() error {
	return n.world.try(func() error {
		if n.server == nil {
			return ErrStopped
		}
		n.server.hung = true
		return nil
	})
}

// Heal wakes a hung node and lifts the faults of its own Link. It does not
// start a stopped node, or touch the links of machines.
func (n *Node) Heal() error {
	n.Link.Heal()
	return n.world.try(func() error {
		if n.server != nil {
			n.server.hung = false
		}
		return nil
	})
}

// Snapshot saves the node's data for RestartFromSnapshot, in place of any earlier snapshot.
func (n *Node) Snapshot() error {
	return n.onServer(func(s *server) error {
		n.snapshot = s.data.clone()
		return nil
	})
}

// RestartFromSnapshot is Restart with the data of the last Snapshot.
func (n *Node) RestartFromSnapshot() error {
	return n.world.try(func() error {
		if n.snapshot == nil {
			return errors.New("the node has no snapshot")
		}
		s := n.newServer(0)
		s.data = n.snapshot.clone()
		return n.replace(s)
	})
}

// Evict makes the server evict every key that its policy allows.
func (n *Node) Evict() error { return n.onServer((*server).evict) }

// Do runs a command on the server, past every network fault, as redigo's
// Conn.Do does. Calls share one session for as long as the server lives.
func (n *Node) Do(cmd string, args ...any) (any, error) {
	var wire loopback
	codec := redis.NewConn(&wire, 0, 0)
	if err := errors.Join(codec.Send(cmd, args...), codec.Flush()); err != nil {
		return nil, err
	}
	err := n.onServer(func(s *server) error {
		if n.admin == nil || n.admin.server != s {
			n.admin = &session{server: s, push: func(reply) {}}
		}
		command, _, err := cutCommand(wire.buffer.String())
		if err == nil {
			wire.buffer = *bytes.NewBuffer(n.admin.run(command).encode(nil))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return codec.Receive()
}

// Keys returns the live keys of database 0, sorted.
func (n *Node) Keys() ([]string, error) {
	keys, err := redis.Strings(n.Do("KEYS", "*"))
	slices.Sort(keys)
	return keys, err
}

// loopback lets redigo encode a command for Do, and decode its reply.
type loopback struct {
	net.Conn
	buffer bytes.Buffer
}

func (l *loopback) Read(p []byte) (int, error)    { return l.buffer.Read(p) }
func (l *loopback) Write(p []byte) (int, error)   { return l.buffer.Write(p) }
func (*loopback) SetReadDeadline(time.Time) error { return nil }
func (*loopback) Close() error                    { return nil }
