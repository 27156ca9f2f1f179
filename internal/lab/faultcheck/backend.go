// What a run needs of the real world or of the simulated one.

package faultcheck

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/redlock/redlock"
)

// A backend makes the things that faults act on.
type backend interface {
	startNodes(r *run) ([]node, error)
	// connect returns a client that no fault touches. Nodes defaults to all.
	connect(config redlock.Config) (*redlock.Client, error)
	// newComputer returns a place for a client to run, and its own link to each node.
	newComputer() (computer, []link, error)
	// foreignAddrs returns running servers that are none of the nodes.
	foreignAddrs() ([]string, error)
	// close follows the death of every client.
	close() error
}

// node is what cluster.Node and sim.Node have in common.
type node interface {
	Stop()
	Restart() error
	Hang() error
	Heal() error
	Snapshot() error
	RestartFromSnapshot() error
	StartReplica() error
	Promote() error
	Evict() error
	StepClock(time.Duration) error
	StartSpare() error
	StartYoungSpare() error
	DialSpare(ctx context.Context, network, addr string) (net.Conn, error)
	Replace() error
	PromoteUnsynced() error
	PromoteBesideOld() error
	StopOld()
	Resync(time.Duration) error
	Addr() string
	Do(cmd string, args ...any) (any, error)
}

// link is what cluster.Link and sim.Link have in common.
type link interface {
	Partition()
	DelayRequests(time.Duration)
	DelayReplies(time.Duration)
	DelayMessages(time.Duration)
	DropReplies()
	DropMessages()
	ResetConnections()
	Heal()
}

// A computer runs one life of a client at a time.
type computer interface {
	start(life) error
	pause() error
	resume() error
	// kill ends the life, and tells the ledger. It may be called twice.
	kill()
	// exit is kill for a client that first ends its work and calls Close.
	exit()
}

// A client is a computer, over all of its lives.
type client struct {
	run   *run
	index int
	links []link

	busy sync.Mutex // Held while it is being faulted. Guards the rest.
	computer
	lives int
}

func (c *client) beginLife(s settings) error {
	c.lives++
	s.Partitions, s.RollCall = cmp.Or(s.Partitions, c.run.plan.partitions), c.run.RollCall
	return c.start(life{Client: c.index, Process: fmt.Sprintf("%d.%d", c.index, c.lives), Seed: c.run.Seed, Clock: c.run.ledger.clock, Settings: s, Pace: c.run.pace()})
}

// pace is how many times longer the usual jobs rest. Scenes and undisturbed faults take long, and the simulator pays for every call.
func (r *run) pace() int {
	switch {
	case !r.RollCall && r.plan.overlaps:
		return 1
	case r.Simulated:
		return 30
	}
	return 10
}

func (c *client) restart(s settings) error {
	c.kill()
	return c.beginLife(s)
}
