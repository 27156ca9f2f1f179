// A client's computer. Goroutines cannot be frozen from outside, so a frozen
// machine stops what they can observe or affect: its clocks and its sockets.

package sim

import (
	"context"
	"net"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/machine"
)

// A Machine has clocks of its own, and a link of its own to every node.
type Machine struct {
	*Clock
	world *World
	links Links

	thawed    chan struct{} // Nil unless it is frozen.
	suspended bool
	missed    []*conn // Those that broke while it was frozen.
}

// NewMachine adds a machine whose clock is right.
func (w *World) NewMachine() *Machine {
	m := &Machine{Clock: newClock(), world: w}
	w.change(func() {
		for _, n := range w.nodes {
			m.links = append(m.links, n.newLink(m))
		}
	})
	return m
}

// Links returns the machine's links, in the nodes' order.
func (m *Machine) Links() Links { return m.links }

// Dial is a Config.Dial that goes through the machine's links.
func (m *Machine) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	i, err := m.world.resolve(addr)
	if err != nil {
		return nil, err
	}
	return m.links[i].dial(ctx)
}

// NewClient is redlock.New on the machine's clocks. Nodes defaults to every
// node, and Dial to the machine's.
func (m *Machine) NewClient(config redlock.Config) (*redlock.Client, error) {
	if config.Nodes == nil {
		config.Nodes = m.world.Addrs()
	}
	if config.Dial == nil {
		config.Dial = m.Dial
	}
	return machine.NewClient.(func(redlock.Config, machine.Clock) (*redlock.Client, error))(config, m.Read)
}

// Pause freezes the machine as SIGSTOP does: at Wake, both of its clocks jump.
// Until then they stand still, and its connections neither send nor receive.
// Code that stands for the application must wait on Awake.
func (m *Machine) Pause() { m.freeze(false) }

// Suspend is Pause, except that the monotonic clock misses the time until Wake.
func (m *Machine) Suspend() { m.freeze(true) }

func (m *Machine) freeze(suspend bool) {
	m.world.change(func() {
		if m.thawed == nil {
			m.thawed, m.suspended = make(chan struct{}), suspend
			m.stop()
		}
	})
}

// Wake ends a Pause or a Suspend.
func (m *Machine) Wake() {
	m.world.change(func() {
		if m.thawed == nil {
			return
		}
		m.start(!m.suspended)
		close(m.thawed)
		m.thawed = nil
		for _, l := range m.links {
			for _, c := range l.openConns() {
				c.thaw()
			}
		}
		for _, c := range m.missed {
			c.thaw()
		}
		m.missed = nil
	})
}

// Awake returns once the machine is not frozen.
func (m *Machine) Awake() { _ = m.await(context.Background()) }

func (m *Machine) await(ctx context.Context) error {
	for {
		m.world.mu.Lock()
		thawed := m.thawed
		m.world.mu.Unlock()
		if thawed == nil {
			return ctx.Err()
		}
		select {
		case <-thawed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Disconnect closes the machine's connections, as the death of a process does:
// what it had sent still arrives.
func (m *Machine) Disconnect() {
	m.world.change(func() {
		for _, l := range m.links {
			for _, c := range l.openConns() {
				c.close()
			}
		}
	})
}

// frozen may be called on a nil Machine, which is always awake.
func (m *Machine) frozen() bool { return m != nil && m.thawed != nil }
