package redlock

// Asking whether the nodes can vote, and telling new ones that they may.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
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
	// they differ from this client's. An entry disappears about twice the RestartGuard after
	// its last use.
	OtherLists []NodeList
	Groups     []Group // The nodes that are Sentinel groups or Clusters.
}

// NodeList is the nodes and the restart guard of some other clients.
type NodeList struct {
	Nodes        []string // As those clients write them.
	RestartGuard time.Duration
	// Conflicts reports that a majority of these nodes and a majority of ours may have no
	// node in common. The clients that came later then lock only where the nodes in common
	// agree.
	Conflicts bool
	// Partitions is their number. If it differs from ours, the clients that came later cannot lock.
	Partitions int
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
	// ClockOffset is the node's clock minus this machine's; 0 if it is too small to measure.
	ClockOffset time.Duration

	Server         string // "redis", "valkey" or "miniredis".
	Version        string
	Role           string // "master" or "replica".
	EvictionPolicy string
	CanEvict       bool
	// HidesReplication reports that INFO has no master_replid. A failover behind the address then shows
	// only if the run_id changes. If that stays the same too, the server is not safe as the only node.
	HidesReplication bool
	// ChannelErr is the node's refusal of one of the client's channels. Locks work
	// without them, but waiters have to poll.
	ChannelErr error
	// ACLErr names the commands that the node's ACL denies, of those that only
	// fast waiting and an upgrade of the format need. Locks work without them.
	ACLErr error
}

// Group is a node that consists of several servers. Its NodeHealth is about its master.
type Group struct {
	Addr    string // The node's.
	Kind    string // "sentinel" or "cluster".
	Members []Member
	// DownAfter is how long the master must be silent before a Sentinel gives it up: the longest
	// down-after-milliseconds among them. It is 0 for a Cluster, and if no Sentinel tells it.
	DownAfter time.Duration
}

// Member is one server of a Sentinel group or a Cluster.
type Member struct {
	Addr       string
	Role       string // "master", "replica" or "sentinel".
	Err        error  // Why it seems to be down.
	Partitions int    // How many of this client's partitions it serves.
}

// Ready returns nil as soon as a majority of nodes can vote. Until then it waits,
// so give it a context with a deadline. At the deadline it returns [ErrNoQuorum] with each
// node's cause, and it does so at once for a fault that waiting cannot fix.
//
// Call it at start-up only. In a readiness or liveness probe, one restart of a shared
// node would take every copy of a service out at the same moment.
func (c *Client) Ready(ctx context.Context) error {
	_, errs := inEach(c, func(p *partition) (struct{}, error) { return struct{}{}, p.ready(ctx) })
	return failed("ready", "", cmp.Or(errs...))
}

func (p *partition) ready(ctx context.Context) error {
	c := p.client
	var obstacle error
	for {
		r := p.NewRead(wire.Op{Verb: wire.Probe, Names: wire.NoLock}, p.All()).Post()
		err := r.Await(ctx, func(votes claim.Tally) bool { return r.Enough(call.SaysYes) || votes.Lost() || votes.Complete() })
		switch {
		case c.engine.Closed():
			return ErrClosed
		case r.Enough(call.SaysYes):
			return nil
		case err == nil:
			r.AwaitStragglers(ctx, c.engine.Now())
			if obstacle = r.NotEnough("can vote", nil); r.Incurable() {
				return obstacle
			}
			err = c.engine.Pause(ctx, readyInterval)
		case obstacle == nil:
			obstacle = r.NotEnough("can vote", nil)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", err, obstacle)
		}
	}
}

// Health asks every node whether it can vote, which takes up to NodeTimeout, or twice that for a group.
// Without a quorum it returns [ErrNoQuorum] along with the full report, or the context's
// error if the nodes that had no time to answer could have made one. With several
// partitions, a node votes only if it votes in every partition, and the counts are those
// of the worst partition.
func (c *Client) Health(ctx context.Context) (Health, error) {
	reports, errs := inEach(c, func(p *partition) (Health, error) { return p.health(ctx) })
	health := slices.MinFunc(reports, func(a, b Health) int { return cmp.Compare(a.Spare, b.Spare) })
	for i := range health.Nodes {
		n := &health.Nodes[i]
		for _, report := range reports {
			other := report.Nodes[i]
			denied := cmp.Or(n.ACLErr, other.ACLErr) // Each shard has its own ACL.
			if n.Votes && (!other.Votes || other.TrialLeft > n.TrialLeft) {
				*n = other
			}
			n.ACLErr = denied
		}
	}
	health.Groups = c.groups(ctx, health.Nodes)
	return health, failed("health", "", cmp.Or(errs...))
}

func (c *Client) groups(ctx context.Context, nodes []NodeHealth) []Group {
	if !c.engine.Enter() {
		return nil
	}
	defer c.engine.Busy.Done()
	groups := make([]Group, len(c.dialers))
	c.partitions[0].Each(func(v *voter.Voter) {
		dialer, group := c.dialers[v.Index], &groups[v.Index]
		members, downAfter := dialer.Members(ctx)
		group.Addr, group.Kind, group.DownAfter = v.Addr, dialer.Group(), downAfter
		for _, m := range members {
			member := Member{Addr: m.Addr, Role: m.Role, Err: m.Err}
			if failure, ok := errors.AsType[*node.MasterError](nodes[v.Index].Err); ok && failure.Addr == m.Addr {
				member.Err = failure.Err // The group may not have noticed yet.
			}
			for _, p := range c.partitions {
				if m.Serves(p.slot) {
					member.Partitions++
				}
			}
			group.Members = append(group.Members, member)
		}
	})
	return slices.DeleteFunc(groups, func(g Group) bool { return g.Kind == "" })
}

func (p *partition) health(ctx context.Context) (Health, error) {
	c := p.client
	health := Health{Nodes: make([]NodeHealth, len(p.Voters)), Quorum: claim.Majority(len(p.Voters))}
	p.Each(func(v *voter.Voter) { health.Nodes[v.Index] = p.nodeHealth(ctx, v) })
	view := p.View()
	for _, other := range view.Others {
		health.OtherLists = append(health.OtherLists, NodeList{slices.Clone(other.Addrs), other.Guard, other.Conflicts, other.Partitions})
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
	allNeeded := proven.Count() < health.Quorum && answering == p.All()
	var causes []*call.Cause
	for i := range health.Nodes {
		n := &health.Nodes[i]
		if n.Votes = n.Err == nil || allNeeded; n.Votes {
			n.Err = nil
		} else {
			causes = append(causes, &call.Cause{Addr: n.Addr, Err: n.Err})
		}
	}
	health.Voting = len(health.Nodes) - len(causes)
	if !allNeeded {
		health.Spare = health.Voting - health.Quorum
	}
	var err error
	switch objection := view.Objection(answering, proven); {
	case c.engine.Closed():
		err = ErrClosed
	case health.Spare < 0 && len(causes)-cutShort(ctx, causes) <= len(health.Nodes)-health.Quorum:
		err = call.ContextError(ctx)
	case health.Spare < 0 && view.Refusal() == nil:
		err = quorumError(claim.Tally{Nodes: len(health.Nodes), Yes: health.Voting}, "can vote", causes)
	case objection != nil:
		health.Spare, err = min(health.Spare, -1), call.ObjectionError(objection)
	default:
		health.Spare = min(health.Spare, view.Rule.Spare(answering, proven))
	}
	return health, err
}

// cutShort counts the nodes whose only fault is that ctx ended before they answered.
func cutShort(ctx context.Context, causes []*call.Cause) (count int) {
	for _, cause := range causes {
		if ctx.Err() != nil && errors.Is(cause.Err, ctx.Err()) {
			count++
		}
	}
	return count
}

// nodeHealth leaves Votes to its caller.
func (p *partition) nodeHealth(ctx context.Context, v *voter.Voter) NodeHealth {
	health := NodeHealth{Addr: v.Addr}
	// The first probe may wait for a dial, so the second is the one timed.
	for i := range 2 {
		began := time.Now()
		answer := p.askAlone(ctx, v, wire.Op{Verb: wire.Probe})
		if health.Err, health.Latency = answer.Err, 0; answer.Err != nil && !errors.As(answer.Err, new(*voter.GuardError)) {
			break
		}
		if health.Latency = time.Since(began); answer.Doubt != nil && !errors.Is(answer.Doubt.Cause, voter.ErrAlone) {
			health.Err = answer.Doubt.Cause
		}
		if answer.Guarded() && i == 0 {
			p.AskWhoIsMissing(ctx, v)
		}
	}
	if guard, ok := errors.AsType[*voter.GuardError](health.Err); ok {
		health.GuardLeft, health.Err = guard.Left, explained(health.Err)
	}
	if trial, ok := errors.AsType[*voter.TrialError](health.Err); ok {
		health.TrialLeft = trial.Left
	}
	if health.Latency > 0 {
		var looking sync.WaitGroup
		looking.Go(func() { p.Look(ctx, v) })
		health.ChannelErr = v.ChannelErr(ctx)
		health.ACLErr = p.probeOptional(ctx, v, health.ChannelErr == nil)
		looking.Wait()
		health.ClockOffset = p.ClockOffset(v)
	}
	facts := v.Facts()
	health.Server, health.Version, health.Role = facts.Server, facts.Version, facts.Role
	health.EvictionPolicy, health.CanEvict = facts.Policy, facts.CanEvict()
	health.HidesReplication = facts.TellsUptime && facts.ReplicationID == ""
	return health
}

// optionalCommands are the part of the minimal ACL that a grant does not need.
var optionalCommands = []struct {
	name, rule, purpose string
	usesChannel         bool
}{
	{"SCAN", "+scan", "to upgrade data of the first format", false},
	{"GETRANGE", "+getrange", "to upgrade data of the first format", false},
	{"PUBLISH", "+publish", "to tell waiters, watchers and revoked holders at once", true},
	{"PUBSUB", "+pubsub|numsub", "to hand a lock straight to a waiter", false},
}

// probeOptional reports only what the ACL denies. Another failure shows in the node's vote,
// or says nothing about the command outside a script.
func (p *partition) probeOptional(ctx context.Context, v *voter.Voter, hasChannel bool) error {
	answers := make([]voter.Answer, len(optionalCommands))
	var probing sync.WaitGroup
	for i, command := range optionalCommands {
		if hasChannel || !command.usesChannel { // Otherwise the channel would be denied, and not the command.
			probing.Go(func() {
				answers[i] = p.askAlone(ctx, v, wire.Op{Verb: wire.Probe, Details: wire.Command(command.name)})
			})
		}
	}
	probing.Wait()
	var denied, rules []string
	for i, command := range optionalCommands {
		if node.IsIncurable(answers[i].Err) {
			denied, rules = append(denied, command.name+" (needed "+command.purpose+")"), append(rules, command.rule)
		}
	}
	if len(denied) == 0 {
		return nil
	}
	return fmt.Errorf("its ACL denies %s: allow the user %s", strings.Join(denied, ", "), strings.Join(rules, " "))
}

// Bootstrap declares that the nodes are new, so that they vote without waiting for the
// restart guard. If any node does not answer, it changes nothing and returns
// [ErrNoQuorum]. If any node has granted a lock before, it changes nothing and returns
// [ErrInvalid].
//
// Do not call it from start-up code: nodes that all restarted empty look new
// too, while their holders' leases are still valid.
func (c *Client) Bootstrap(ctx context.Context) error {
	identities := map[*partition][]string{}
	for _, p := range c.partitions {
		identities[p] = make([]string, len(c.dialers))
	}
	// The first pass only looks; the second names the servers that it saw.
	for range 2 {
		_, errs := inEach(c, func(p *partition) (struct{}, error) { return struct{}{}, p.bootstrap(ctx, identities[p]) })
		if err := cmp.Or(errs...); err != nil {
			return failed("bootstrap", "", err)
		}
	}
	return nil
}

// bootstrap makes one pass, and fills in the identities of the nodes that are new.
func (p *partition) bootstrap(ctx context.Context, identities []string) error {
	answers := make([]voter.Answer, len(p.Voters))
	p.Each(func(v *voter.Voter) {
		op := wire.Op{Verb: wire.Bootstrap}
		if identities[v.Index] != "" {
			op.Details = wire.Server(identities[v.Index])
		}
		answers[v.Index] = p.askAlone(ctx, v, op)
	})
	var silent, used []*call.Cause
	for i, a := range answers {
		switch each := (&call.Cause{Addr: p.Voters[i].Addr, Err: a.Err}); {
		case a.Err != nil:
			silent = append(silent, each)
		case a.Reply == nil:
		case a.Says(wire.New):
			identities[i] = a.Reply.Identity
		case a.Says(wire.Changed):
			each.Err = errors.New("restarted during the call: try again")
			silent = append(silent, each)
		default:
			each.Err = errors.New("shows a past grant")
			used = append(used, each)
		}
	}
	switch {
	case p.Engine.Closed():
		return ErrClosed
	case len(used) > 0:
		return fmt.Errorf("%w: the nodes are not new, so wait until any restart guard ends (%w)", ErrInvalid, nodeErrors(used))
	case len(silent) > 0 && cutShort(ctx, silent) == len(silent):
		return fmt.Errorf("%w: %s has not answered", call.ContextError(ctx), silent[0].Addr)
	case len(silent) > 0:
		return fmt.Errorf("%w: every node must answer (%w)", ErrNoQuorum, nodeErrors(silent))
	}
	return nil
}
