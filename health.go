package redlock

// Asking whether the nodes can vote, and telling new ones that they may.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const readyInterval = 50 * time.Millisecond

// Health is the state of the nodes.
type Health struct {
	Nodes  []NodeHealth // In the order of Config.Nodes.
	Voting int
	Quorum int
	Spare  int // How many more may fail; negative without a quorum.
}

// NodeHealth is the state of one node. The facts about the server are from its
// latest connection, and empty if it did not tell them.
type NodeHealth struct {
	Addr      string
	Votes     bool
	Err       error         // Why it does not vote, with the remedy.
	Latency   time.Duration // Of one round trip; 0 if it did not answer.
	GuardLeft time.Duration // How much longer the restart guard keeps it from voting.

	Server         string // "redis", "valkey" or "miniredis".
	Version        string
	Role           string // "master" or "replica".
	EvictionPolicy string
	CanEvict       bool
	// ChannelErr is the node's refusal of the client's channel. Locks work
	// without it, but waiters have to poll.
	ChannelErr error
}

// probe has the nodes run what a grant would.
func (c *Client) probe(nodes nodeSet) *round {
	return c.ask(adminOp(c.shared.probe, verbProbe, 0), nodes)
}

// Ready returns nil as soon as a majority of nodes can vote. Until then it waits,
// so give it a context with a deadline; it then returns [ErrNoQuorum] with each
// node's cause, as it does at once for a fault that waiting cannot cure.
func (c *Client) Ready(ctx context.Context) error { return failed("ready", "", c.ready(ctx)) }

func (c *Client) ready(ctx context.Context) error {
	var holdUp error
	for {
		r := c.probe(everyNode)
		err := r.await(ctx, tally.decided)
		switch {
		case c.closed.Load():
			return ErrClosed
		case r.tally().won():
			return nil
		case err == nil:
			r.awaitStragglers(ctx)
			if holdUp = r.noQuorum("can vote"); r.incurable() {
				return holdUp
			}
			err = c.pause(ctx, readyInterval)
		case holdUp == nil:
			holdUp = r.noQuorum("can vote")
		}
		if err != nil {
			return fmt.Errorf("%w: %w", err, holdUp)
		}
	}
}

// Health asks every node whether it can vote, which takes up to NodeTimeout.
// Without a quorum it returns [ErrNoQuorum] along with the full report.
func (c *Client) Health(ctx context.Context) (Health, error) {
	health := Health{Nodes: make([]NodeHealth, len(c.links)), Quorum: c.quorum}
	c.eachLink(func(l *link) { health.Nodes[l.index] = l.health(ctx) })
	var causes []*NodeError
	for _, n := range health.Nodes {
		if !n.Votes {
			causes = append(causes, &NodeError{Addr: n.Addr, Err: n.Err})
		}
	}
	health.Voting = len(c.links) - len(causes)
	health.Spare = health.Voting - c.quorum
	var err error
	switch {
	case c.closed.Load():
		err = ErrClosed
	case health.Spare < 0:
		err = quorumError(tally{nodes: len(c.links), yes: health.Voting}, "can vote", causes)
	}
	return health, failed("health", "", err)
}

func (l *link) health(ctx context.Context) NodeHealth {
	health := NodeHealth{Addr: l.addr}
	// The first probe may wait for a dial, so the second is the one timed.
	for range 2 {
		began := time.Now()
		health.Err, health.Latency = l.askAlone(ctx, verbProbe).err, 0
		if guard, ok := errors.AsType[*guardError](health.Err); ok {
			health.GuardLeft = guard.left
		} else if health.Err != nil {
			break
		}
		health.Latency = time.Since(began)
	}
	if health.Votes = health.Err == nil; health.Votes {
		health.GuardLeft = 0
	}
	if health.Latency > 0 {
		health.ChannelErr = l.node.SubscribeErr(ctx)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	health.Server, health.Version, health.Role = l.facts.Server, l.facts.Version, l.facts.Role
	health.EvictionPolicy, health.CanEvict = l.facts.Policy, l.facts.CanEvict()
	return health
}

// Bootstrap is an operator's word that the nodes are new, so that they need not
// wait out the restart guard. It acts only if every node answers, and otherwise
// returns [ErrNoQuorum]; and only if none shows a past grant, and otherwise
// returns [ErrInvalid].
//
// Do not call it from start-up code: nodes that all restarted empty look new
// too, while their holders' leases are still valid.
func (c *Client) Bootstrap(ctx context.Context) error {
	identities := make([]string, len(c.links))
	// The first pass only looks; the second names the servers that it saw.
	for range 2 {
		answers := make([]answer, len(c.links))
		c.eachLink(func(l *link) { answers[l.index] = l.askAlone(ctx, verbBootstrap+identities[l.index]) })
		var silent, used []*NodeError
		for i, a := range answers {
			switch cause := (&NodeError{Addr: c.links[i].addr, Err: a.err}); {
			case a.err != nil:
				silent = append(silent, cause)
			case a.report == nil:
			case a.report[0] == "new" && len(a.report) == 2:
				identities[i] = a.report[1]
			case a.report[0] == "changed":
				cause.Err = errors.New("restarted meanwhile: try again")
				silent = append(silent, cause)
			default:
				cause.Err = errors.New("shows a past grant")
				used = append(used, cause)
			}
		}
		switch {
		case c.closed.Load():
			return failed("bootstrap", "", ErrClosed)
		case len(used) > 0:
			return failed("bootstrap", "", fmt.Errorf(
				"%w: the nodes are not new, so any restart guard must run out by itself (%w)", ErrInvalid, nodeErrors(used)))
		case len(silent) > 0:
			return failed("bootstrap", "", fmt.Errorf("%w: every node must answer (%w)", ErrNoQuorum, nodeErrors(silent)))
		}
	}
	return nil
}

// eachLink calls f for all nodes at once, and waits.
func (c *Client) eachLink(f func(*link)) {
	var group sync.WaitGroup
	for _, l := range c.links {
		group.Go(func() { f(l) })
	}
	group.Wait()
}

// askAlone runs an operator's verb on this node only.
func (l *link) askAlone(ctx context.Context, verb string) answer {
	r := l.client.ask(adminOp(l.client.shared.probe, verb, 0), nodeSet(0).with(l.index))
	if err := r.await(ctx, tally.complete); err != nil {
		return answer{err: err}
	}
	_, answers := r.snapshot()
	return answers[l.index]
}
