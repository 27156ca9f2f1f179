package redlock

// Asking whether the nodes can vote, and telling new ones that they may.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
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
	// OtherLists are the settings of the other clients that lock on these nodes, where
	// they differ from this client's. One goes about two guards after its last use.
	OtherLists []NodeList
}

// NodeList is the nodes and the restart guard of some other clients.
type NodeList struct {
	Nodes        []string // As those clients write them.
	RestartGuard time.Duration
	// Conflicts reports that a majority of these nodes could miss a majority of ours.
	// The clients that came later then lock only where the nodes in common agree.
	Conflicts bool
}

// NodeHealth is the state of one node. The facts about the server are from its
// latest connection, and empty if it did not tell them.
type NodeHealth struct {
	Addr      string
	Votes     bool
	Err       error         // Why it does not vote, with the remedy.
	Latency   time.Duration // Of one round trip; 0 if it did not answer.
	GuardLeft time.Duration // How much longer the restart guard keeps it from voting.
	// TrialLeft is how much longer the node counts only if every node agrees, as it
	// is new at its address. It does not vote meanwhile, unless it is needed and all answer.
	TrialLeft time.Duration
	// ClockOffset is the node's clock less this machine's; 0 if it is too small to measure.
	ClockOffset time.Duration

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
		r := c.newRead(wire.Op{Verb: wire.Probe, Names: wire.NoLock}, c.panel.All()).post()
		err := r.await(ctx, func(votes tally) bool { return r.enough(saysYes) || votes.lost() || votes.complete() })
		switch {
		case c.closed():
			return ErrClosed
		case r.enough(saysYes):
			return nil
		case err == nil:
			r.awaitStragglers(ctx, c.now())
			if obstacle = r.notEnough("can vote", nil); r.incurable() {
				return obstacle
			}
			err = c.pause(ctx, readyInterval)
		case obstacle == nil:
			obstacle = r.notEnough("can vote", nil)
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
	view := c.panel.View()
	for _, other := range view.Others {
		health.OtherLists = append(health.OtherLists, NodeList{slices.Clone(other.Addrs), other.Guard, other.Conflicts})
	}
	var proven, answering claim.NodeSet
	for i, n := range health.Nodes {
		if n.Err == nil {
			proven |= claim.Only(i)
		}
		if n.Err == nil || n.TrialLeft > 0 {
			answering |= claim.Only(i)
		}
	}
	allNeeded := proven.Count() < health.Quorum && answering == c.panel.All()
	var causes []*NodeError
	for i := range health.Nodes {
		n := &health.Nodes[i]
		if n.Votes = n.Err == nil || allNeeded; n.Votes {
			n.Err = nil
		} else {
			causes = append(causes, &NodeError{Addr: n.Addr, Err: n.Err})
		}
	}
	health.Voting = len(health.Nodes) - len(causes)
	if !allNeeded {
		health.Spare = health.Voting - health.Quorum
	}
	var err error
	switch objection := view.Objection(answering, proven); {
	case c.closed():
		err = ErrClosed
	case health.Spare < 0:
		err = quorumError(tally{nodes: len(health.Nodes), yes: health.Voting}, "can vote", causes)
	case objection != nil:
		health.Spare, err = -1, fmt.Errorf("%w: %w", ErrNoQuorum, objection)
	default:
		health.Spare = min(health.Spare, view.Rule.Spare(answering, proven))
	}
	return health, failed("health", "", err)
}

// nodeHealth leaves Votes to its caller.
func (c *Client) nodeHealth(ctx context.Context, v *voter.Voter) NodeHealth {
	health := NodeHealth{Addr: v.Addr}
	// The first probe may wait for a dial, so the second is the one timed.
	for range 2 {
		began := time.Now()
		answer := c.askAlone(ctx, v, wire.Op{Verb: wire.Probe})
		if health.Err, health.Latency = answer.Err, 0; answer.Err != nil && !errors.As(answer.Err, new(*voter.GuardError)) {
			break
		}
		if health.Latency = time.Since(began); answer.Doubt != nil && !errors.Is(answer.Doubt.Cause, voter.ErrUnsurveyed) {
			health.Err = answer.Doubt.Cause
		}
	}
	if guard, ok := errors.AsType[*voter.GuardError](health.Err); ok {
		health.GuardLeft = guard.Left
	}
	if trial, ok := errors.AsType[*voter.TrialError](health.Err); ok {
		health.TrialLeft = trial.Left
	}
	if health.Latency > 0 {
		c.panel.Look(ctx, v)
		health.ClockOffset, health.ChannelErr = c.panel.ClockOffset(v), v.ChannelErr(ctx)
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
	r := c.newRead(op, claim.Only(v.Index)).post()
	if err := r.await(ctx, tally.complete); err != nil {
		return voter.Answer{Err: err}
	}
	_, answers := r.snapshot()
	return answers[v.Index]
}
