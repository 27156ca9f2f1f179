// A node is an address with a server behind it. The server may die, hang and be
// replaced; the address stays.

package cluster

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Errors for what a node cannot do as it is.
var (
	ErrNeedsReal  = errors.New("needs real servers, not embedded nodes")
	ErrNeedsProxy = errors.New("needs a cluster with proxies")
	ErrNeedsClock = errors.New("needs a cluster with OwnClocks")
	ErrStopped    = errors.New("the node is stopped")
	ErrHung       = errors.New("the node is hung")
	ErrClosed     = errors.New("the cluster is closed")
)

// patience bounds each wait for a server, generously, for a loaded machine.
const patience = 20 * time.Second

// A server is one life of a node, from start to crash.
type server interface {
	Pause() error
	Resume() error
	// Kill ends the server, paused or not, and waits for it.
	Kill()
}

// A Node is one member of a cluster. It is safe for concurrent use.
type Node struct {
	// Link is the proxy at Addr, which has the network faults and the traffic
	// counts. It is nil under Options.NoProxy.
	*Link

	opts   Options
	config string // A real server's configuration file, if it has one.
	login  []any  // The arguments of AUTH for Do, if it needs any.

	mu       sync.Mutex
	port     *port      // Where server listens.
	ports    []*port    // All that the servers and replicas have used.
	dir      string     // Holds a real node's files.
	server   server     // Nil while stopped.
	admin    redis.Conn // Serves Do. Nil until needed.
	replica  *standby   // Nil unless one awaits promotion.
	spare    *standby   // Nil unless one awaits the address.
	old      *standby   // A master that lost the address, and runs on.
	clocks   map[*port]*clock
	snapshot []byte
	output   *bytes.Buffer // The latest real server's.
	links    []*Link
	hung     bool
	lives    int // How many servers have been started.
	closed   bool
}

func (n *Node) open() (err error) {
	if n.port, err = n.reservePort(); err != nil {
		return err
	}
	if n.opts.Real {
		if n.dir, err = os.MkdirTemp("", "redlock-node-"); err != nil {
			return err
		}
	}
	if err = n.Restart(); err != nil || n.opts.NoProxy {
		return err
	}
	n.Link, err = n.newLink()
	return err
}

func (n *Node) reservePort() (*port, error) {
	p, err := reservePort(0)
	if err == nil {
		n.ports = append(n.ports, p)
	}
	return p, err
}

func (n *Node) newLink() (*Link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil, ErrClosed
	}
	if n.opts.NoProxy {
		return nil, ErrNeedsProxy
	}
	p, err := n.reservePort()
	if err != nil {
		return nil, err
	}
	l := newLink(p.String(), n.port.String())
	n.links = append(n.links, l)
	if n.server == nil {
		return l, nil
	}
	return l, l.listen(n.port.String())
}

// Addr returns the host:port that clients should use.
func (n *Node) Addr() string {
	if n.Link != nil {
		return n.Link.Addr()
	}
	return n.ServerAddr()
}

// ServerAddr returns the server's own host:port, past every network fault.
// It changes when another server takes over.
func (n *Node) ServerAddr() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.port.String()
}

// Stop crashes the node: its data is lost, its connections break and new ones
// are refused. Stopping a stopped node does nothing.
func (n *Node) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stop()
}

func (n *Node) stop() {
	for _, l := range n.links {
		l.shut()
	}
	if n.admin != nil {
		n.admin.Close()
	}
	drop(&n.old)
	if n.server != nil {
		n.server.Kill()
		awaitRefusal(n.port.String())
	}
	n.server, n.admin, n.hung = nil, nil, false
}

// Restart crashes the node if it is running, and starts it empty. Network
// faults stay as they are.
func (n *Node) Restart() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.restart(nil)
}

func (n *Node) restart(snapshot []byte) error {
	if n.closed {
		return ErrClosed
	}
	n.stop()
	var s server
	var err error
	if n.opts.Real {
		s, err = n.startReal(n.port, snapshot, n.opts.Uptime)
	} else {
		s, err = startEmbedded(n.port.String(), n.lives == 0)
	}
	if err != nil {
		return err
	}
	return n.serve(s)
}

// serve puts s, which listens on n.port, behind the node's links.
func (n *Node) serve(s server) (err error) {
	n.server = s
	n.lives++
	for _, l := range n.links {
		err = errors.Join(err, l.listen(n.port.String()))
	}
	return err
}

// Hang freezes the server until Heal. Connections are accepted and requests
// pile up, to run when it wakes. Its clock goes on. A real server gets SIGSTOP,
// which Windows lacks.
func (n *Node) Hang() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.server == nil {
		return ErrStopped
	}
	if n.hung {
		return nil
	}
	err := n.server.Pause()
	n.hung = err == nil
	return err
}

// Heal wakes a hung node and lifts the faults of the link at Addr. It does not
// start a stopped node, or touch links made by NewLinks.
func (n *Node) Heal() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.Link != nil {
		n.Link.Heal()
	}
	if !n.hung {
		return nil
	}
	n.hung = false
	return n.server.Resume()
}

// Do runs a command on the server, past every network fault, as redigo's
// Conn.Do does. Calls share one connection, which outlives a change of password.
func (n *Node) Do(cmd string, args ...any) (any, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.do(cmd, args...)
}

func (n *Node) do(cmd string, args ...any) (reply any, err error) {
	switch {
	case n.server == nil:
		return nil, ErrStopped
	case n.hung:
		return nil, ErrHung
	case n.admin != nil && n.admin.Err() == nil:
		// The server may have closed it since, as it does when a Sentinel changes its role.
		if reply, err = n.admin.Do(cmd, args...); n.admin.Err() == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			return reply, err
		}
	}
	if n.admin, err = dial(n.port); err != nil {
		return nil, err
	}
	if n.login != nil {
		if _, err = n.admin.Do("AUTH", n.login...); err != nil {
			return nil, errors.Join(err, n.admin.Close())
		}
	}
	return n.admin.Do(cmd, args...)
}

func dial(p *port) (redis.Conn, error) {
	conn, err := net.DialTimeout("tcp", p.String(), patience)
	if err != nil {
		return nil, err
	}
	if p.tls != nil {
		conn = tls.Client(conn, p.tls.Client)
	}
	return redis.NewConn(conn, patience, patience), nil
}

// Keys returns the live keys of database 0, sorted.
func (n *Node) Keys() ([]string, error) {
	keys, err := redis.Strings(n.Do("KEYS", "*"))
	slices.Sort(keys)
	return keys, err
}

func (n *Node) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	n.stop()
	drop(&n.replica)
	drop(&n.spare)
	for _, p := range n.ports {
		p.release()
	}
	return os.RemoveAll(n.dir)
}
