package panel

// The other node lists in use. Two lists can each grant a lock unless their
// majorities share a node, so a client whose list came later counts only those of
// its majorities that meet every majority of the earlier one. The earlier one is
// not held back, or a mistyped list could stop a whole service.
//
// Only the order in which lists stand on a node is safe to go by, and a loss of data forgets it. So each list also has a rank, which its
// clients bring back. A client gives way to a senior list that conflicts with its own: it stops writing its list, which then lapses.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// keptServers bounds how many of an address's servers are remembered.
const keptServers = 8

// View is what the client knows of the nodes as a whole. It never changes.
type View struct {
	voter.Knowledge
	Rule   claim.Rule
	Others []OtherList
	Lifted []voter.Lifted // Of the nodes whose guard was lately lifted.
	// CalledAt is the monotonic time at which a roll call last ended a node's guard, or -Never.
	CalledAt time.Duration

	eras       []uint32 // By node: the Era that began with its life.
	addrs      []string
	partitions int
	inUseAt    time.Duration // When a check-in last left that found clients with our list locking, or -Never.
}

// OtherList is a list in use that differs from ours in its nodes, its guard or its partitions.
type OtherList struct {
	Addrs      []string
	Guard      time.Duration
	Partitions int
	// Conflicts reports that one of its majorities misses one of ours.
	Conflicts bool

	id    listID
	need  claim.Need
	binds bool // It has other nodes or partitions, and came first.
	// ousts says that it is senior, and that we could never lock beside it, or stand in its way.
	ousts bool
}

// View returns the latest.
func (p *Panel) View() *View { return p.view.Load() }

// Outlived returns the nodes that have begun a new life since that era.
func (v *View) Outlived(era uint32) (nodes claim.NodeSet) {
	for i := 0; era != v.Era && i < len(v.eras); i++ {
		if v.eras[i] > era {
			nodes |= claim.Only(i)
		}
	}
	return nodes
}

// PartitionError says that clients which came earlier have another number of partitions.
type PartitionError struct{ Ours, Theirs int }

func (e *PartitionError) Error() string {
	return fmt.Sprintf("Partitions is %d for this client and %d for others, so one name would have two locks: give every client the same number",
		e.Ours, e.Theirs)
}

// Refusal returns a *PartitionError if no nodes can be enough, or else nil.
func (v *View) Refusal() error {
	for _, other := range v.Others {
		if other.binds && other.Partitions != v.partitions {
			return &PartitionError{v.partitions, other.Partitions}
		}
	}
	return nil
}

// Objection returns the error for nodes that do not meet every majority of an earlier list, or nil.
func (v *View) Objection(agreeing, proven claim.NodeSet) error {
	if err := v.Refusal(); err != nil {
		return err
	}
	for _, other := range v.Others {
		if other.binds && other.need.Lacks(agreeing, proven) > 0 {
			return v.conflict(other)
		}
	}
	return nil
}

func (v *View) conflict(other OtherList) error {
	return fmt.Errorf("this client has the nodes %s, and others have %.*q: too few of the nodes in both lists agree, so give every client the same nodes",
		strings.Join(v.addrs, ","), 2048, strings.Join(other.Addrs, ","))
}

// ousted returns why the client must not write its list, or nil.
func (v *View) ousted() error {
	if i := slices.IndexFunc(v.Others, func(other OtherList) bool { return other.ousts }); i >= 0 {
		return cmp.Or(v.Refusal(), v.conflict(v.Others[i]))
	}
	return nil
}

// site is what is known of one voter's address. It is guarded by Panel.mu.
type site struct {
	identity        voter.Identity
	servers         []voter.Server // Those seen there, latest last.
	lifted          *voter.Lifted
	era             uint32
	downAt, brokeAt time.Duration
	met             voter.Identity // The latest that had a vote.

	lists       map[listPlace]listing // What its node has said are in use.
	answeredAt  time.Duration         // When the latest check-in that it answered was sent.
	clockOffset time.Duration
	inUse       bool // Its answer says that clients with our list are locking.
}

// listPlace tells a node's lists apart. Equal ones can stand before ours and behind it.
type listPlace struct {
	id     listID
	before bool
}

type listing struct {
	wire.ListInUse
	since, until time.Duration // When its clients began to lock, less the nodes' rounding, and when it would lapse.
	current      bool          // The node's latest answer had it.
	missedAt     time.Duration // Otherwise, when the first answer without it came.
	era          uint32        // That of the node's life which had it.
}

func (s *site) meet(identity voter.Identity) {
	if s.server() != identity.Server {
		s.servers = append(s.servers[max(len(s.servers)+1-keptServers, 0):], voter.Server{ID: identity.Server, Dialled: identity.Dialled})
	}
	s.met, s.lifted = identity, cmp.Or(identity.Lifted, s.lifted) // Fences that were put ahead stay so, if the node forgets that.
}

func (s *site) server() string { return s.met.Server }

func (s *site) had(server string) bool {
	return slices.ContainsFunc(s.servers, func(old voter.Server) bool { return old.ID == server })
}

func addrsOf(list wire.List) (addrs []string) {
	for _, member := range list.Members {
		addrs = append(addrs, member.Addr)
	}
	return addrs
}

// A listID is the same for lists with the same guard, partitions and addresses, whatever servers they have seen.
type listID string

func idOf(list wire.List) listID {
	return listID(fmt.Sprintf("%v %d %q", list.Guard, list.Partitions, addrsOf(list)))
}

// learn takes a node's answer to a check-in that was sent then.
func (p *Panel) learn(node int, sent claim.Instant, reply *wire.ListsReply) {
	now := p.settings.Now()
	p.mu.Lock()
	s := &p.sites[node]
	// The node read its clock, in whole milliseconds, at some time between the two.
	s.answeredAt, s.clockOffset, s.inUse = sent.Mono, 0, reply.InUse
	if reply.Clock < sent.Wall-2*time.Millisecond || reply.Clock > now.Wall+time.Millisecond {
		s.clockOffset = reply.Clock - (sent.Wall + (now.Wall-sent.Wall)/2)
	}
	lists := make(map[listPlace]listing, len(reply.Others))
	for key, old := range s.lists {
		if old.current {
			old.missedAt = now.Mono
		}
		if old.current = false; old.era != s.era { // Otherwise it has lapsed, if the node no longer has it.
			lists[key] = old
		}
	}
	for _, list := range reply.Others {
		lists[listPlace{idOf(list.List), list.Before}] = listing{list, sent.Mono - list.Used - 2*time.Millisecond, now.Mono + list.Left, true, 0, s.era}
	}
	s.lists = lists
	for _, list := range reply.Others {
		if list.Idle {
			p.noteIdle(idOf(list.List))
		}
	}
	guards := len(p.View().Guards)
	p.updateView()
	p.mu.Unlock()
	if max(guards, len(p.View().Guards)) > 1 {
		for _, v := range p.Voters {
			v.Refresh()
		}
	}
}

// noteIdle lets go of the guard of a list that is only remembered from before a node's loss, once a majority have shown
// it as idle since then. That node can never say that its clients have left. It needs p.mu.
func (p *Panel) noteIdle(id listID) {
	idleSince := func(then time.Duration) (idle claim.NodeSet) {
		for i, s := range p.sites {
			for place, l := range s.lists {
				if s.answeredAt >= then && l.current && l.Idle && place.id == id {
					idle |= claim.Only(i)
				}
			}
		}
		return idle
	}
	for _, s := range p.sites {
		for place, l := range s.lists {
			if !l.current && place.id == id && idleSince(l.missedAt).Count() >= claim.Majority(len(p.sites)) {
				l.Idle = true
				s.lists[place] = l
			}
		}
	}
}

// ClockOffset is a node's clock less ours, as of its latest check-in, or 0 if that could not tell them apart.
func (p *Panel) ClockOffset(v *voter.Voter) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sites[v.Index].clockOffset
}

// list is ours.
func (p *Panel) list() wire.List {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := wire.List{Guard: p.settings.Guard, Partitions: p.settings.Partitions}
	for i, v := range p.Voters {
		list.Members = append(list.Members, wire.Member{Addr: v.Addr, Server: p.sites[i].server()})
	}
	return list
}

// updateView needs p.mu. A list may have been refreshed since we read it, so it is
// forgotten only when its node no longer has it, or has long been silent.
func (p *Panel) updateView() {
	now, guard := p.settings.Now().Mono, p.settings.Guard
	view := &View{Knowledge: voter.Knowledge{Guard: guard, CheckedIn: p.checkedIn, Era: p.era}, Rule: claim.Rule{Nodes: len(p.Voters)}}
	view.partitions, view.CalledAt, view.inUseAt = p.settings.Partitions, -claim.Never, -claim.Never
	view.Guards = []voter.Guard{{Length: guard, Since: -claim.Never}}
	established := slices.Repeat([]time.Duration{-claim.Never}, len(p.sites))
	others := map[listID]OtherList{}
	note := func(other OtherList) {
		if other.binds && !slices.Contains(view.Rule.Needs, other.need) {
			view.Rule.Needs = append(view.Rule.Needs, other.need)
		}
		other.binds, other.ousts = other.binds || others[other.id].binds, other.ousts || others[other.id].ousts
		others[other.id] = other
	}
	for _, witness := range p.witnesses {
		for _, other := range witness.View().Others {
			if other.Partitions != view.partitions {
				note(other)
			}
		}
	}
	for i := range p.sites {
		s := &p.sites[i]
		view.addrs, view.Servers = append(view.addrs, p.Voters[i].Addr), append(view.Servers, s.servers...)
		if view.eras = append(view.eras, s.era); s.met.Server != "" {
			view.CalledAt = max(view.CalledAt, s.met.CalledAt)
			if s.met.UnusedUntil <= now {
				established[i] = max(s.met.Asked, s.answeredAt)
			}
		}
		if s.lifted != nil && now-s.lifted.At < 2*guard {
			view.Lifted = append(view.Lifted, *s.lifted)
		}
		if s.inUse {
			view.inUseAt = max(view.inUseAt, s.answeredAt)
		}
		silent := now-s.answeredAt > guard+voter.Interval(guard)
		maps.DeleteFunc(s.lists, func(_ listPlace, l listing) bool { return l.until <= now && (silent || !l.current) })
		for _, l := range s.lists {
			if l.Guard > guard && !l.Idle {
				view.Guard, view.Guards = max(view.Guard, l.Guard), append(view.Guards, voter.Guard{Length: l.Guard, Since: l.since})
			}
			if other, differs := p.compare(l); differs {
				note(other)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(others)) {
		view.Others = append(view.Others, others[key])
	}
	slices.Sort(established)
	view.Established = established[len(established)-claim.Majority(len(established))]
	p.view.Store(view)
}

// compare finds a list's members among our nodes, by their servers, since clients
// differ in aliases and tunnels, or else by their addresses. It needs p.mu.
func (p *Panel) compare(list listing) (other OtherList, differs bool) {
	var common, known claim.NodeSet
	for _, member := range list.Members {
		byServer := slices.IndexFunc(p.sites, func(s site) bool { return s.had(member.Server) })
		byAddr := slices.IndexFunc(p.Voters, func(v *voter.Voter) bool { return v.Addr == member.Addr })
		if i := cmp.Or(byServer+1, byAddr+1); i > 0 {
			common |= claim.Only(i - 1)
		}
		if byServer >= 0 && p.sites[byServer].server() == member.Server {
			known |= claim.Only(byServer)
		}
	}
	if list.Partitions != p.settings.Partitions { // Its locks lie elsewhere, so it has no node in common with us.
		common, known = 0, 0
	}
	ours, theirs := len(p.Voters), len(list.Members)
	sameNodes := common.Count() == ours && ours == theirs
	need := claim.Need{Nodes: common, Known: known, Count: theirs - claim.Majority(theirs) + 1}
	other = OtherList{
		Addrs: addrsOf(list.List), Guard: list.Guard, Partitions: list.Partitions, need: need, binds: (list.Before || list.Senior) && !sameNodes,
		id: idOf(list.List), Conflicts: claim.Majority(ours)-(ours-common.Count()) < need.Count,
	}
	other.ousts = other.binds && other.Conflicts && list.Senior && (common.Count() < need.Count || list.current && !list.Before)
	return other, !sameNodes || list.Guard != p.settings.Guard
}
