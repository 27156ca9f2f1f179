package redlock

// Asking whether the nodes can vote, and telling new ones that they may.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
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

// Ready returns nil as soon as a majority of nodes can vote. Until then it waits,
// so give it a context with a deadline; it then returns [ErrNoQuorum] with each
// node's cause, as it does at once for a fault that waiting cannot cure.
func (c *Client) Ready(ctx context.Context) error { return failed("ready", "", c.ready(ctx)) }

func (c *Client) ready(ctx context.Context) error {
	var obstacle error
	for {
		r := c.ask(wire.Op{Verb: wire.Probe, Names: wire.NoLock}, c.panel.All(), panel.FollowUp)
		err := r.await(ctx, tally.decided)
		switch {
		case c.closed():
			return ErrClosed
		case r.tally().won():
			return nil
		case err == nil:
			r.awaitStragglers(ctx, c.now())
			if obstacle = r.noQuorum("can vote"); r.incurable() {
				return obstacle
			}
			err = c.pause(ctx, readyInterval)
		case obstacle == nil:
			obstacle = r.noQuorum("can vote")
		}
		if err != nil {
			return fmt.Errorf("%w: %w", err, obstacle)
		}
	}
}

// Health asks every node whether it can vote, which takes up to NodeTimeout.
// Without a quorum it returns [ErrNoQuorum] along with the full report.
func (c *Client) Health(ctx context.Context) (Health, error) {
	health := Health{Nodes: make([]NodeHealth, len(c.panel.Voters)), Quorum: c.quorum()}
	c.panel.Each(func(v *voter.Voter) { health.Nodes[v.Index] = c.nodeHealth(ctx, v) })
	var causes []*NodeError
	for _, n := range health.Nodes {
		if !n.Votes {
			causes = append(causes, &NodeError{Addr: n.Addr, Err: n.Err})
		}
	}
	health.Voting = len(c.panel.Voters) - len(causes)
	health.Spare = health.Voting - c.quorum()
	var err error
	switch {
	case c.closed():
		err = ErrClosed
	case health.Spare < 0:
		err = quorumError(tally{nodes: len(c.panel.Voters), yes: health.Voting}, "can vote", causes)
	}
	return health, failed("health", "", err)
}

func (c *Client) nodeHealth(ctx context.Context, v *voter.Voter) NodeHealth {
	health := NodeHealth{Addr: v.Addr}
	// The first probe may wait for a dial, so the second is the one timed.
	for range 2 {
		began := time.Now()
		health.Err, health.Latency = c.askAlone(ctx, v, wire.Op{Verb: wire.Probe}).Err, 0
		if guard, ok := errors.AsType[*voter.GuardError](health.Err); ok {
			health.GuardLeft = guard.Left
		} else if health.Err != nil {
			break
		}
		health.Latency = time.Since(began)
	}
	if health.Votes = health.Err == nil; health.Votes {
		health.GuardLeft = 0
	}
	if health.Latency > 0 {
		health.ChannelErr = v.ChannelErr(ctx)
	}
	facts := v.Facts()
	health.Server, health.Version, health.Role = facts.Server, facts.Version, facts.Role
	health.EvictionPolicy, health.CanEvict = facts.Policy, facts.CanEvict()
	return health
}

// Bootstrap declares that the nodes are new, so that they need not
// wait out the restart guard. It acts only if every node answers, and otherwise
// returns [ErrNoQuorum]; and only if none shows a past grant, and otherwise
// returns [ErrInvalid].
//
// Do not call it from start-up code: nodes that all restarted empty look new
// too, while their holders' leases are still valid.
func (c *Client) Bootstrap(ctx context.Context) error {
	identities := make([]string, len(c.panel.Voters))
	// The first pass only looks; the second names the servers that it saw.
	for range 2 {
		answers := make([]voter.Answer, len(c.panel.Voters))
		c.panel.Each(func(v *voter.Voter) {
			answers[v.Index] = c.askAlone(ctx, v, wire.Op{Verb: wire.Bootstrap, Subject: identities[v.Index]})
		})
		var silent, used []*NodeError
		for i, a := range answers {
			switch cause := (&NodeError{Addr: c.panel.Voters[i].Addr, Err: a.Err}); {
			case a.Err != nil:
				silent = append(silent, cause)
			case a.Reply == nil:
			case a.Says(wire.New):
				identities[i] = a.Reply.Identity
			case a.Says(wire.Changed):
				cause.Err = errors.New("restarted meanwhile: try again")
				silent = append(silent, cause)
			default:
				cause.Err = errors.New("shows a past grant")
				used = append(used, cause)
			}
		}
		switch {
		case c.closed():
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

// askAlone runs an operation that is about no lock on one node.
func (c *Client) askAlone(ctx context.Context, v *voter.Voter, op wire.Op) voter.Answer {
	op.Names = wire.NoLock
	r := c.ask(op, claim.Only(v.Index), panel.FollowUp)
	if err := r.await(ctx, tally.complete); err != nil {
		return voter.Answer{Err: err}
	}
	_, answers := r.snapshot()
	return answers[v.Index]
}
