// Replicas and failovers. No writes are streamed: a replica has the data of the
// moment at which it synced, which is the worst lag that a real one can have.

package sim

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"
)

var (
	noID         = strings.Repeat("0", 40)
	errNoReplica = errors.New("the node has no replica")
	errNoSpare   = errors.New("the node has no spare")
)

// replication is a server's part in replication, as INFO shows it.
type replication struct {
	isReplica       bool
	replID, replID2 string
	hasBacklog      bool
	fullSyncs       int // Those that it served.
}

// follow makes s a replica of master, or of a server that never answers if master is nil.
func (s *server) follow(master *server) {
	s.isReplica = true
	s.calls["replicaof"]++
	if master == nil {
		return
	}
	if !master.hasBacklog { // Its first replica starts a new history.
		master.replID, master.replID2, master.hasBacklog = s.world.newID(), noID, true
	}
	master.fullSyncs++
	master.calls["psync"]++
	s.data, s.replID, s.replID2, s.hasBacklog = master.data.clone(), master.replID, noID, true
}

func (s *server) promote() {
	s.calls["replicaof"]++
	if s.isReplica {
		s.isReplica, s.replID, s.replID2 = false, s.world.newID(), s.replID
	}
}

func replicaOf(s *session, args []string) reply {
	s.calls["replicaof"]-- // Both cases count it.
	if strings.EqualFold(args[0], "no") && strings.EqualFold(args[1], "one") {
		s.promote()
	} else {
		s.follow(nil)
	}
	return okReply
}

func (n *Node) startReplica(master *server) {
	n.replica = n.newServer(n.world.opts.Uptime)
	n.replica.follow(master)
}

// StartReplica starts a replica, in place of any earlier one. It has the node's
// data as of this call, and misses every later write.
func (n *Node) StartReplica() error {
	return n.onServer(func(s *server) error {
		n.startReplica(s)
		return nil
	})
}

// withReplica promotes the replica, which is then the node's replica no more.
func (n *Node) withReplica(use func(*server) error) error {
	r := n.replica
	if r == nil {
		return errNoReplica
	}
	n.replica = nil
	r.promote()
	return use(r)
}

// Promote crashes the node and puts its replica behind its address, as a
// managed failover does. The uptime is the replica's.
func (n *Node) Promote() error {
	return n.world.try(func() error { return n.withReplica(n.replace) })
}

// PromoteBesideOld is Promote, but the old master stays writable and keeps its
// connections, until StopOld or until the node next stops.
func (n *Node) PromoteBesideOld() error {
	return n.onServer(func(old *server) error {
		return n.withReplica(func(r *server) error {
			n.kill(n.old)
			n.old, n.server = old, r
			return nil
		})
	})
}

// StopOld crashes the master that PromoteBesideOld left running, if any.
func (n *Node) StopOld() {
	n.world.change(func() {
		n.kill(n.old)
		n.old = nil
	})
}

// Resync makes the node follow its replica for span, and so lose every later
// write, and then promotes it again. Its run id and its connections stay.
func (n *Node) Resync(span time.Duration) error {
	var self *server
	err := n.onServer(func(s *server) error {
		self = s
		return n.withReplica(func(r *server) error {
			s.follow(r)
			return nil
		})
	})
	if err == nil {
		time.Sleep(span)
		n.world.change(self.promote)
	}
	return err
}

// StartSpare starts an empty master that has nothing to do with the node, in
// place of any earlier spare.
func (n *Node) StartSpare() error { return n.startSpare(n.world.opts.Uptime) }

// StartYoungSpare is StartSpare with a server that has no uptime yet.
func (n *Node) StartYoungSpare() error { return n.startSpare(0) }

func (n *Node) startSpare(uptime time.Duration) error {
	n.world.change(func() { n.spare = n.newServer(uptime) })
	return nil
}

// DialSpare is a Config.Dial that leads every address to the spare.
func (n *Node) DialSpare(ctx context.Context, _, _ string) (net.Conn, error) {
	return n.dialServer(ctx, &n.spare)
}

// Replace crashes the node and puts the server of StartSpare behind its address.
func (n *Node) Replace() error { return n.takeSpare(func(*server) {}) }

// PromoteUnsynced is Replace with a spare that was a replica and never synced.
// Once promoted it gets a replica of its own, which clears master_replid2.
func (n *Node) PromoteUnsynced() error {
	return n.takeSpare(func(s *server) {
		s.follow(nil)
		s.promote()
		n.startReplica(s)
	})
}

func (n *Node) takeSpare(prepare func(*server)) error {
	return n.world.try(func() error {
		s := n.spare
		if s == nil {
			return errNoSpare
		}
		n.spare = nil
		prepare(s)
		return n.replace(s)
	})
}
