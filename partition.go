package redlock

// A partition is a share of the names, with its own keys, state and batches on every
// node. A client has one, unless Config.Partitions spreads the names over a Cluster.

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/hashslot"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

type partition struct {
	*call.Partition
	client *Client
	slot   int // On a Cluster.
}

// connect starts the panels, which connect in the background.
func (c *Client) connect(addresses []node.Address, places, witnesses []wire.Place) {
	config := &c.config
	dial := config.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	for _, address := range addresses {
		c.dialers = append(c.dialers, &node.Dialer{
			Address: address, Timeout: config.NodeTimeout, TLS: config.TLS, Dial: dial, Credentials: config.Credentials,
			LeaseLasts: config.RestartGuard, Wall: func() time.Duration { return c.engine.Now().Wall },
			Keep: voter.Interval(config.RestartGuard), // Two check-ins.
		})
	}
	settings := func(place wire.Place, client string) *voter.Settings {
		return &voter.Settings{
			Client: client, Place: place, Partitions: config.Partitions, Nodes: len(addresses), Guard: config.RestartGuard, NoGuard: config.NoRestartGuard,
			CheckInLasts: validity(voter.Interval(config.RestartGuard), MaxTTL, config.DriftFactor),
			GuardLasts:   c.engine.Validity(MaxTTL), PauseLasts: validity(wire.Pause, MaxTTL, config.DriftFactor),
			OwnDial: config.Dial != nil, Scripts: scripts(), Now: c.engine.Now,
		}
	}
	for _, place := range witnesses {
		c.panels = append(c.panels, panel.New(c.dialers, settings(place, ""), panel.Unheeded{}, nil))
	}
	for _, place := range places {
		p := &partition{client: c, slot: hashslot.Of(place.Cluster)}
		p.Partition = c.engine.NewPartition(panel.New(c.dialers, settings(place, c.engine.ID), panelEvents{c, p}, c.panels[:len(witnesses)]))
		c.partitions, c.panels = append(c.partitions, p), append(c.panels, p.Panel)
	}
	for _, p := range c.panels {
		p.Start()
	}
}

// disconnect leaves the rolls, and drops the connections. The witnesses go last, as the partitions use them.
func (c *Client) disconnect(patience time.Duration) {
	var leaving sync.WaitGroup
	for _, witness := range c.panels[:len(c.panels)-len(c.partitions)] {
		leaving.Go(func() { witness.Leave(patience) })
	}
	for _, p := range c.partitions {
		leaving.Go(func() { p.Leave(patience) })
	}
	leaving.Wait()
	for i := len(c.panels) - 1; i >= 0; i-- {
		c.panels[i].Close()
	}
	for _, dialer := range c.dialers {
		dialer.Close()
	}
}

// partitionOf returns the one partition of all the names.
func (c *Client) partitionOf(names []string) (*partition, error) {
	index := wire.PartitionOf(names[0], len(c.partitions))
	for _, name := range names[1:] {
		if wire.PartitionOf(name, len(c.partitions)) != index {
			return c.partitions[index], call.Invalid(
				"%.40q and %.40q are in different partitions, and cannot be locked together: give the names one hash tag, as in {user1}:a and {user1}:b",
				names[0], name)
		}
	}
	return c.partitions[index], nil
}

// inEach calls visit for all of c's partitions at once, and returns the results in their order.
func inEach[R any](c *Client, visit func(*partition) (R, error)) ([]R, []error) {
	results, errs := make([]R, len(c.partitions)), make([]error, len(c.partitions))
	var group sync.WaitGroup
	for i, p := range c.partitions {
		group.Go(func() { results[i], errs[i] = visit(p) })
	}
	group.Wait()
	return results, errs
}

// askAlone runs an operation that is about no lock on one node.
func (p *partition) askAlone(ctx context.Context, v *voter.Voter, op wire.Op) voter.Answer {
	op.Names = wire.NoLock
	r := p.NewRead(op, claim.Only(v.Index)).Post()
	if err := r.Await(ctx, claim.Tally.Complete); err != nil {
		return voter.Answer{Err: err}
	}
	_, answers := r.Snapshot()
	return answers[v.Index]
}

// panelEvents is the side of a Client that a partition's panel calls.
type panelEvents struct {
	*Client
	partition *partition
}

func (c panelEvents) NewLife(node int) voter.Debt { return c.partition.NewLife(node) }

func (c panelEvents) MayLackKeys() {
	c.engine.Watchdog.ForceAll()
	c.partition.WakeWaiters()
	c.feeds.lookAgain()
}

func (c panelEvents) Message(from int, message wire.Message, trustedSince time.Duration, terms voter.Terms) {
	switch {
	case message.News.ForWatcher():
		c.feeds.receive(from, message)
	case message.News == wire.NewsSpent:
		c.partition.Spent(message)
	default:
		c.engine.Receive(from, message, trustedSince, terms)
	}
}
