// The network between one machine and one node.

package sim

import (
	"context"
	"net"
	"os"
	"slices"
	"syscall"
	"time"
)

// faults is what a link does to traffic. The zero value is a healthy link.
type faults struct {
	partitioned, dropReplies, dropMessages bool
	requestDelay, replyDelay, messageDelay time.Duration
}

// A Link leads to one node. Its faults add up, apply to traffic already under
// way, and last until Heal.
type Link struct {
	node    *Node
	machine *Machine // Nil for a node's own link.

	faults  faults
	conns   []*conn // Oldest first.
	traffic Traffic
}

// Traffic counts what clients have done on a link.
type Traffic struct {
	Accepted int   // Connections ever made.
	Open     int   // Connections open now.
	Sent     int64 // Bytes sent by clients, delivered or not.
}

// Traffic returns the link's counts. No fault resets them.
func (l *Link) Traffic() (traffic Traffic) {
	l.change(func() {
		traffic = l.traffic
		traffic.Open = len(l.conns)
	})
	return traffic
}

// Addr returns the node's host:port.
func (l *Link) Addr() string { return l.node.addr }

// Partition lets nothing through in either direction, though connections can be
// made. One that is still open at Heal delivers what it held; one that is closed
// before then loses it.
func (l *Link) Partition() { l.change(func() { l.faults.partitioned = true }) }

// Delay makes a round trip take rtt longer, half of it each way.
func (l *Link) Delay(rtt time.Duration) {
	l.change(func() { l.faults.requestDelay, l.faults.replyDelay = rtt/2, rtt/2 })
}

// DelayRequests holds back what clients send by d.
func (l *Link) DelayRequests(d time.Duration) { l.change(func() { l.faults.requestDelay = d }) }

// DelayReplies holds back what the node sends by d.
func (l *Link) DelayReplies(d time.Duration) { l.change(func() { l.faults.replyDelay = d }) }

// DelayMessages holds back pub/sub messages by d more. Replies overtake them.
func (l *Link) DelayMessages(d time.Duration) { l.change(func() { l.faults.messageDelay = d }) }

// DropReplies lets requests run and discards all that the node sends. Heal
// resets the connections that lost anything, since they are out of step.
func (l *Link) DropReplies() { l.change(func() { l.faults.dropReplies = true }) }

// DropMessages discards pub/sub messages and nothing else.
func (l *Link) DropMessages() { l.change(func() { l.faults.dropMessages = true }) }

// Heal lifts every fault, and delivers at once what was held back.
func (l *Link) Heal() {
	l.change(func() {
		l.faults = faults{}
		l.reset(func(c *conn) bool { return c.lostReply })
	})
}

// ResetConnections breaks the open connections, losing whatever is under way.
func (l *Link) ResetConnections() { l.change(func() { l.reset(func(*conn) bool { return true }) }) }

func (l *Link) change(edit func()) { l.node.world.change(edit) }

// openConns returns a copy, since a connection that ends removes itself.
func (l *Link) openConns() []*conn { return slices.Clone(l.conns) }

func (l *Link) reset(which func(*conn) bool) {
	for _, c := range l.openConns() {
		if which(c) {
			c.reset()
		}
	}
}

func (l *Link) dial(ctx context.Context) (net.Conn, error) { return l.dialServer(ctx, &l.node.server) }

// dialServer connects to the server that is in slot by then.
func (l *Link) dialServer(ctx context.Context, slot **server) (net.Conn, error) {
	if l.machine != nil {
		if err := l.machine.await(ctx); err != nil {
			return nil, err
		}
	}
	w := l.node.world
	w.mu.Lock()
	defer w.mu.Unlock()
	if *slot == nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	}
	c := &conn{world: w, link: l, readable: make(chan struct{}, 1)}
	c.session = session{server: *slot, push: c.push}
	l.conns = append(l.conns, c)
	l.traffic.Accepted++
	return c, nil
}

// Links holds one link to each node, in the nodes' order.
type Links []*Link

// Partition cuts off the machine from every node.
func (ls Links) Partition() {
	for _, l := range ls {
		l.Partition()
	}
}

// Heal lifts the faults of every link.
func (ls Links) Heal() {
	for _, l := range ls {
		l.Heal()
	}
}
