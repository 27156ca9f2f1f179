package redlock

// A partition is a share of the names, with its own keys, state and batches on every
// node. A client has one, unless Config.Partitions spreads the names over a Cluster.

import (
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

type partition struct {
	*panel.Panel
	client   *Client
	slot     int // On a Cluster.
	awaited  line.Awaited
	proposal proposal
	censuses censuses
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
			Wall: func() time.Duration { return c.now().Wall },
		})
	}
	settings := func(place wire.Place, client string) *voter.Settings {
		return &voter.Settings{
			Client: client, Place: place, Partitions: config.Partitions, Guard: config.RestartGuard, NoGuard: config.NoRestartGuard,
			CheckInLasts: validity(voter.Interval(config.RestartGuard), MaxTTL, config.DriftFactor),
			OwnDial:      config.Dial != nil, Scripts: scripts(), Now: c.now,
		}
	}
	for _, place := range witnesses {
		c.panels = append(c.panels, panel.New(c.dialers, settings(place, ""), panel.Unheeded{}, nil))
	}
	for _, place := range places {
		p := &partition{client: c, slot: wire.Slot(place.Cluster), censuses: censuses{next: map[string]*census{}}}
		p.Panel = panel.New(c.dialers, settings(place, c.id), panelEvents{c}, c.panels[:len(witnesses)])
		c.partitions, c.panels = append(c.partitions, p), append(c.panels, p.Panel)
	}
	for _, p := range c.panels {
		p.Start()
	}
}

// disconnect drops the connections. The witnesses go last, as the partitions use them.
func (c *Client) disconnect() {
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
			return c.partitions[index], invalid(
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

// awaitRoom holds a call back while it would only expire in the client's queue, and
// returns the time. To fail at once would make callers that retry spin.
func (p *partition) awaitRoom(ctx context.Context, now claim.Instant) (claim.Instant, error) {
	deadline, bounded := ctx.Deadline()
	for c := p.client; bounded && p.Full(now.Mono, deadline); now = c.now() {
		var again <-chan time.Time
		if time.Until(deadline) > pollInterval { // Most such calls have less, and a timer for each is costly.
			again = time.After(pollInterval)
		}
		select {
		case <-again:
		case <-c.life.Done():
			return now, ErrClosed
		case <-ctx.Done():
			return now, &gaveUp{contextError(ctx), errOverloaded}
		}
	}
	return now, nil
}

// newRead returns a round that belongs to no attempt.
func (p *partition) newRead(op wire.Op, to claim.NodeSet) *round {
	r := newRound(p.Panel, p.client.now(), op)
	r.To, r.Reads, r.Heavy, r.signal = to, true, true, newSignal()
	return r
}

// askAlone runs an operation that is about no lock on one node.
func (p *partition) askAlone(ctx context.Context, v *voter.Voter, op wire.Op) voter.Answer {
	op.Names = wire.NoLock
	r := p.newRead(op, claim.Only(v.Index)).post()
	if err := r.await(ctx, tally.complete); err != nil {
		return voter.Answer{Err: err}
	}
	_, answers := r.snapshot()
	return answers[v.Index]
}

// panelEvents is the side of a Client that its panels call.
type panelEvents struct{ *Client }

func (c panelEvents) MayLackKeys() {
	c.watchdog.ForceAll()
	c.feeds.lookAgain()
}

// Message finds the attempt or the feed that a message is for. A grant to an attempt that was
// abandoned is given back by that attempt's release. One to a lease that has
// ended must stand: it may be a minimum hold's.
func (c panelEvents) Message(from int, message wire.Message, trustedSince time.Duration) {
	if message.News.ForWatcher() {
		c.feeds.receive(from, message)
		return
	}
	c.mu.Lock()
	a := cmp.Or(c.attempts[attemptKey{message.Owner.Call(), message.Bucket}], c.attempts[attemptKey{message.Owner.Call(), manyBuckets}])
	c.mu.Unlock()
	if a != nil {
		a.receive(from, message, trustedSince)
	}
}
