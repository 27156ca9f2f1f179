// Other servers that take a node's address or overwrite its data: replicas that
// lag, and spares that never saw it.

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

var (
	errNoReplica = errors.New("the node has no replica")
	errNoSpare   = errors.New("the node has no spare")
)

// A standby is a server that is not behind the node's address.
type standby struct {
	*Process
	port *port
}

// drop ends the standby in slot, if there is one.
func drop(slot **standby) {
	if *slot != nil {
		(*slot).Kill()
		*slot = nil
	}
}

// startStandby puts a new, empty server in slot.
func (n *Node) startStandby(slot **standby, uptime time.Duration) error {
	switch {
	case !n.opts.Real:
		return ErrNeedsReal
	case n.opts.NoProxy:
		return ErrNeedsProxy
	case n.closed:
		return ErrClosed
	}
	drop(slot)
	p, err := n.reservePort()
	if err != nil {
		return err
	}
	proc, err := n.startReal(p, nil, uptime)
	if err == nil {
		*slot = &standby{proc, p}
	}
	return err
}

// follow makes s a replica of master, and waits until it has caught up.
func (s *standby) follow(master *port) error {
	if _, err := command(s.port, "REPLICAOF", "127.0.0.1", master.number()); err != nil {
		return err
	}
	return await(s.Process, func() error {
		info, err := redis.String(command(s.port, "INFO", "replication"))
		if err == nil && !strings.Contains(info, "master_link_status:up") {
			return errors.New("it never caught up")
		}
		return err
	})
}

func (s *standby) promote() error {
	_, err := command(s.port, "REPLICAOF", "NO", "ONE")
	return err
}

// strand makes s follow a port where nobody listens: a replica that hears nothing.
func (n *Node) strand(s *standby) error {
	silent, err := n.reservePort()
	if err == nil {
		_, err = command(s.port, "REPLICAOF", "127.0.0.1", silent.number())
	}
	return err
}

// startReplica starts a replica of master that has caught up, and then lags.
func (n *Node) startReplica(master *port) error {
	if err := n.startStandby(&n.replica, n.opts.Uptime); err != nil {
		return err
	}
	err := n.replica.follow(master)
	if err == nil {
		err = n.strand(n.replica)
	}
	if err != nil {
		drop(&n.replica)
		return fmt.Errorf("start a replica: %w", err)
	}
	return nil
}

// takeOver crashes the node, and puts the standby in slot behind its address.
func (n *Node) takeOver(slot **standby) error {
	s := *slot
	n.stop()
	n.port, *slot = s.port, nil
	return n.serve(s.Process)
}

// StartReplica starts a replica, in place of any earlier one. It has the node's
// data as of this call, and misses every later write.
func (n *Node) StartReplica() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, err := n.do("PING"); err != nil {
		return err
	}
	return n.startReplica(n.port)
}

// Promote crashes the node and puts the replica of StartReplica behind its
// address, as a managed failover does. The uptime is the replica's.
func (n *Node) Promote() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.replica == nil {
		return errNoReplica
	}
	if err := n.replica.promote(); err != nil {
		return err
	}
	return n.takeOver(&n.replica)
}

// PromoteBesideOld is Promote, but the old master stays writable and keeps its
// connections, as under Sentinel. Only new connections reach the new master.
// The old one ends at StopOld, or when the node next stops.
func (n *Node) PromoteBesideOld() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.replica == nil {
		return errNoReplica
	}
	old, err := n.running()
	if err != nil {
		return err
	}
	if err := n.replica.promote(); err != nil {
		return err
	}
	drop(&n.old)
	n.admin.Close()
	n.old, n.server, n.port, n.admin, n.replica = old, n.replica.Process, n.replica.port, nil, nil
	for _, l := range n.links {
		l.retarget(n.port.String())
	}
	return nil
}

// StopOld crashes the master that PromoteBesideOld left running, if any.
func (n *Node) StopOld() {
	n.mu.Lock()
	defer n.mu.Unlock()
	drop(&n.old)
}

// Resync makes the node follow the replica of StartReplica, and so lose every
// later write, and then promotes it again. It is a replica for at least span.
// Its run id and its connections stay.
func (n *Node) Resync(span time.Duration) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.replica == nil {
		return errNoReplica
	}
	self, err := n.running()
	if err != nil {
		return err
	}
	defer drop(&n.replica)
	if err := n.replica.promote(); err != nil {
		return err
	}
	err = self.follow(n.replica.port)
	time.Sleep(span)
	return errors.Join(err, self.promote())
}

// running returns the node's own real server, if it answers.
func (n *Node) running() (*standby, error) {
	if _, err := n.do("PING"); err != nil {
		return nil, err
	}
	return &standby{n.server.(*Process), n.port}, nil
}

// StartSpare starts an empty master that has nothing to do with the node, in
// place of any earlier spare. It ages from now, or from Options.Uptime.
func (n *Node) StartSpare() error { return n.startSpare(n.opts.Uptime) }

// StartYoungSpare is StartSpare with a server that always ages from now.
func (n *Node) StartYoungSpare() error { return n.startSpare(0) }

func (n *Node) startSpare(uptime time.Duration) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.startStandby(&n.spare, uptime)
}

// DialSpare is a Config.Dial that leads every address to the spare.
func (n *Node) DialSpare(ctx context.Context, network, _ string) (net.Conn, error) {
	n.mu.Lock()
	spare := n.spare
	n.mu.Unlock()
	if spare == nil {
		return nil, errNoSpare
	}
	return new(net.Dialer).DialContext(ctx, network, spare.port.String())
}

// Replace crashes the node and puts the server of StartSpare behind its address.
func (n *Node) Replace() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.spare == nil {
		return errNoSpare
	}
	return n.takeOver(&n.spare)
}

// PromoteUnsynced is Replace with a spare that was a replica and never synced.
// Once promoted it gets a replica of its own, which clears master_replid2, the
// usual sign of a promotion. That replica is then the node's, as of StartReplica.
func (n *Node) PromoteUnsynced() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.spare == nil {
		return errNoSpare
	}
	if err := errors.Join(n.strand(n.spare), n.spare.promote()); err != nil {
		return err
	}
	if err := n.startReplica(n.spare.port); err != nil {
		return err
	}
	return n.takeOver(&n.spare)
}
