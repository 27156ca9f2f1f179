// The members of a Redis Cluster talk to each other through a proxy, so that one
// can be cut off from the rest while its clients still reach it.

package cluster

import (
	"bufio"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// Where a message on the bus has the id of its sender.
const senderStart, senderEnd = 40, 80

// A bus takes the connections that other members make to one member.
type bus struct {
	to       *Member
	at       *port // Where it listens. The number stays reserved while the member is at another IP address.
	target   *port
	listener net.Listener
	running  sync.WaitGroup
}

func startBus(to *Member, target *port) (*bus, error) {
	at, err := to.reservePort()
	if err != nil {
		return nil, err
	}
	b := &bus{to: to, at: at, target: target}
	return b, b.listen()
}

func (b *bus) listen() error {
	listener, err := net.Listen("tcp", b.at.String())
	if err != nil {
		return err
	}
	b.listener = listener
	b.running.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			b.running.Go(func() { b.serve(caller) })
		}
	})
	return nil
}

// follow makes the bus listen at its member's present IP address.
func (b *bus) follow() error {
	b.listener.Close()
	awaitRefusal(b.listener.Addr().String())
	return b.listen()
}

func (b *bus) port() int { return b.at.addr.Port }

func (b *bus) serve(caller net.Conn) {
	defer caller.Close()
	in := bufio.NewReader(caller)
	head, err := in.Peek(senderEnd)
	if err != nil {
		return
	}
	servers := b.to.group.servers
	from := slices.IndexFunc(servers, func(m *Member) bool { return m.ID == string(head[senderStart:]) })
	if from < 0 && b.to.group.opts.TLS == nil { // TLS hides the sender.
		return
	}
	dialer := net.Dialer{Timeout: time.Second}
	if from >= 0 && servers[from].port.moves.Load() > 0 { // A member learns a peer's address from its connections.
		dialer.LocalAddr, dialer.Control = &net.TCPAddr{IP: servers[from].port.ip()}, sharePort
	}
	callee, err := dialer.Dial("tcp", b.target.String())
	if err != nil {
		return
	}
	pass := func(to net.Conn, source io.Reader) {
		defer to.Close()
		for buf := make([]byte, 16<<10); ; {
			n, err := source.Read(buf)
			if err != nil || from >= 0 && parted(b.to, servers[from]) {
				return
			}
			if _, err := to.Write(buf[:n]); err != nil {
				return
			}
		}
	}
	b.running.Go(func() { pass(caller, callee) })
	pass(callee, in)
}

// close waits for the connections, which end with the members.
func (b *bus) close() {
	b.listener.Close()
	b.running.Wait()
}
