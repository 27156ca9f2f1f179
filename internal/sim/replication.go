// Replicas and failovers. No writes are streamed: a replica has the data of the
// moment at which it synced, which is the worst lag that a real one can have.

package sim

import (
	"errors"
	"strings"
)

var (
	noID         = strings.Repeat("0", 40)
	errNoReplica = errors.New("the node has no replica")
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

// StartReplica starts a replica, in place of any earlier one. It has the node's
// data as of this call, and misses every later write.
func (n *Node) StartReplica() error {
	return n.onServer(func(s *server) error {
		n.replica = n.newServer(0)
		n.replica.follow(s)
		return nil
	})
}

// StartBlankReplica is StartReplica for one that never syncs.
func (n *Node) StartBlankReplica() error {
	return n.world.try(func() error {
		n.replica = n.newServer(0)
		n.replica.follow(nil)
		return nil
	})
}

// onReplica runs edit on the replica, which then is the node's replica no more.
func (n *Node) onReplica(edit func(*server) error) error {
	return n.world.try(func() error {
		r := n.replica
		if r == nil {
			return errNoReplica
		}
		n.replica = nil
		r.promote()
		return edit(r)
	})
}

// Promote crashes the node and puts its replica behind its address, as a
// managed failover does. The uptime is the replica's.
func (n *Node) Promote() error { return n.onReplica(n.replace) }

// MoveAddress is Promote, except that the old master lives on and keeps its
// connections, until StopFormer or the next crash.
func (n *Node) MoveAddress() error {
	return n.onReplica(func(r *server) error {
		if n.server == nil {
			return ErrStopped
		}
		n.kill(n.former)
		n.former, n.server = n.server, r
		return nil
	})
}

// StopFormer crashes the old master that MoveAddress left running, if there is one.
func (n *Node) StopFormer() {
	n.world.change(func() {
		n.kill(n.former)
		n.former = nil
	})
}

// Demote promotes the node's replica, and makes the node follow it: the node
// drops its data for the replica's, and keeps its address and its connections.
// REPLICAOF NO ONE makes it a master again.
func (n *Node) Demote() error {
	return n.onReplica(func(r *server) error {
		if n.server == nil {
			return ErrStopped
		}
		n.server.follow(r)
		return nil
	})
}
