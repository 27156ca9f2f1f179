// Package panel is a client's voters for one partition. It sees that no server has two
// votes, checks in on them, and decides what is sent to them, and when.
package panel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// Events is what a panel tells its client. No method may block.
type Events interface {
	// NodeChanged reports a node's new state, with the cause unless it votes. It is called under locks.
	NodeChanged(node int, from, to voter.State, cause error)
	// MayLackKeys asks for every lease to be renewed.
	MayLackKeys()
	// The rest are as in voter.Panel.
	Message(node int, message wire.Message, trustedSince time.Duration, terms voter.Terms)
	NewLife(node int) voter.Debt
}

// Panel is safe for concurrent use.
type Panel struct {
	Voters []*voter.Voter // In the order of the dialers.

	id                  string // What the nodes know this client by, among those with its list.
	events              Events
	settings            *voter.Settings
	sender              sender
	checker             checker
	view                atomic.Pointer[View]
	ahead               atomic.Int64 // See ClockAhead.
	outlasts, announced atomic.Int64 // See Outlast.

	witnesses  []*Panel // See witness.go.
	dependents []*Panel // Those that have this one as a witness.

	mu         sync.Mutex
	sites      []site        // By voter.
	checkedIn  time.Duration // See voter.Knowledge.
	era        uint32        // The same.
	voting     claim.NodeSet
	down       claim.NodeSet
	toldOfWait bool
}

// New returns a panel of one voter for each dialer. It queues requests until Start.
// The witnesses must not have started.
func New(dialers []*node.Dialer, settings *voter.Settings, events Events, witnesses []*Panel) *Panel {
	p := &Panel{id: rand.Text()[:10], events: events, settings: settings, witnesses: witnesses, sites: make([]site, len(dialers)), checkedIn: -claim.Never}
	for i := range p.sites {
		p.sites[i].answeredAt, p.sites[i].brokeAt = -claim.Never/2, -claim.Never/2
	}
	for _, witness := range witnesses {
		witness.dependents = append(witness.dependents, p)
	}
	for i, dialer := range dialers {
		p.Voters = append(p.Voters, voter.New(i, dialer, settings, members{p}))
	}
	p.checker = checker{Panel: p, timeout: dialers[0].Timeout, dialling: make([]atomic.Bool, len(dialers))}
	p.checker.kick, p.checker.replan, p.checker.rollHeard = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	p.sender.init(p.Voters, settings, dialers[0].Timeout, p.checker.kick)
	p.outlasts.Store(int64(-claim.Never))
	p.announced.Store(int64(-claim.Never))
	p.updateView()
	return p
}

// Start connects in the background.
func (p *Panel) Start() {
	var ctx context.Context
	ctx, p.checker.stop = context.WithCancel(context.Background())
	p.checker.running.Go(func() { p.checker.run(ctx) })
	go p.sender.run()
	for _, v := range p.Voters {
		v.Start()
		p.checker.running.Go(func() { p.answerSummons(ctx, v) })
	}
}

// Close drops the connections, and fails every request that has no answer yet.
func (p *Panel) Close() {
	p.checker.stop()
	p.checker.running.Wait()
	for _, v := range p.Voters {
		v.Close()
	}
	p.sender.close()
}

// All is the set of every node.
func (p *Panel) All() claim.NodeSet { return claim.First(len(p.Voters)) }

// Reachable is the nodes that were not down when they were last heard of.
func (p *Panel) Reachable() claim.NodeSet {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.All() &^ p.down
}

// FirstToTell reports true once for each spell in which no majority votes.
func (p *Panel) FirstToTell() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	first := !p.toldOfWait && p.voting.Count() < claim.Majority(len(p.Voters))
	p.toldOfWait = p.toldOfWait || first
	return first
}

// Each calls visit for all voters at once, and waits.
func (p *Panel) Each(visit func(*voter.Voter)) {
	var group sync.WaitGroup
	for _, v := range p.Voters {
		group.Go(func() { visit(v) })
	}
	group.Wait()
}

// members is the side of a Panel that its voters call.
type members struct{ *Panel }

func (p members) Identify(v *voter.Voter, identity voter.Identity) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := &p.sites[v.Index]
	own.identity = voter.Identity{}
	for i, other := range p.sites {
		if slices.ContainsFunc(identity.Same, func(id string) bool { return slices.Contains(other.identity.Same, id) }) {
			return node.Incurable(fmt.Errorf(
				"is a duplicate, the same server as %s, which has one vote: list only independent servers", p.Voters[i].Addr))
		}
	}
	if own.identity = identity; identity.Server != "" {
		changed := own.met.Past != identity.Past && (own.met.Life != identity.Life || identity.CalledAt == -claim.Never)
		if own.met.Life != identity.Life && own.met.Life != "" {
			p.era++
			own.era = p.era
		}
		own.meet(identity)
		if p.updateView(); changed {
			node.Nudge(p.checker.kick) // The node may have lost our list, and the others should learn of its server.
		}
	}
	return nil
}

func (p members) Knowledge() *voter.Knowledge { return &p.View().Knowledge }

func (p members) Changed(v *voter.Voter, from, to voter.State, cause error) {
	p.mu.Lock()
	one := claim.Only(v.Index)
	p.voting, p.down = p.voting&^one, p.down&^one
	switch to {
	case voter.Voting:
		p.voting |= one
		p.toldOfWait = p.toldOfWait && p.voting.Count() < claim.Majority(len(p.Voters))
	case voter.Down:
		p.down, p.sites[v.Index].downAt = p.down|one, p.settings.Now().Mono
		if _, silent := errors.AsType[node.Silence](cause); !silent {
			p.sites[v.Index].brokeAt = p.sites[v.Index].downAt
		}
	}
	p.mu.Unlock()
	switch {
	case to != voter.Down && (from == voter.Down || from == voter.Unheard):
		p.checker.nodeIsBack()
		for _, dependent := range p.dependents {
			dependent.checker.nodeIsBack()
		}
	case to == voter.Voting && p.checker.failed.Load(): // It may have held its list back for the guard.
		p.checker.nodeIsBack()
	case to == voter.Voting: // A newcomer may now get leases, which depend on frequent check-ins.
		node.Nudge(p.checker.replan)
	}
	p.events.NodeChanged(v.Index, from, to, cause)
}

func (p members) MayLackKeys() { p.events.MayLackKeys() }

func (p members) Message(v *voter.Voter, message wire.Message, trustedSince time.Duration, terms voter.Terms) {
	p.events.Message(v.Index, message, trustedSince, terms)
}
