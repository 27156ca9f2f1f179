package node

// The members of a group, and what each says of the others.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// Member is one server of a group.
type Member struct {
	Addr string
	Role string // "master", "replica" or "sentinel"
	Err  error  // Why it seems to be down.

	id     string
	judge  bool
	quiet  bool // A Sentinel has had no answer from it for some seconds.
	epoch  int
	slots  [][2]int // The ranges that it serves, ends included.
	moving []int    // The slots that it is handing to another shard.
}

var errSeenDown = errors.New("the group reports that it is down")

// Serves reports whether m is the master of that hash slot.
func (m Member) Serves(slot int) bool {
	return slices.ContainsFunc(m.slots, func(ends [2]int) bool { return ends[0] <= slot && slot <= ends[1] })
}

// Term is the highest config-epoch among the Sentinels that named c's server. Each failover
// raises it. It is "" if their ACL hides it, and outside a Sentinel group.
func (c *Conn) Term() string { return c.found.term }

// MemberID is the id of c's server in its Cluster, or "".
func (c *Conn) MemberID() string { return c.found.id }

// opinion is the group as one member sees it.
type opinion struct {
	self    string   // That member's id.
	members []Member // It is among them.
	at      string   // Where it answered.
	listed  bool     // The Address names it.

	downAfter time.Duration // A Sentinel's down-after-milliseconds, or 0.
	// content says that a Sentinel has told all that it knows, sees its master as well, and is not in a failover.
	content bool

	sharers  []string // The other masters of a Cluster that the same endpoint serves.
	unshared error    // Why it does not serve one that has its address.
}

// answer is what was said at one address. Conn is still open, or nil.
type answer struct {
	*opinion
	conn *Conn
}

// askMember asks the member at addr over conn, or over a new connection if that is nil. After an error the connection is closed.
func (d *Dialer) askMember(ctx context.Context, addr string, conn *Conn) (_ answer, err error) {
	open, ask := d.openServer, askClusterMember
	if d.Address.MasterName != "" {
		open, ask = d.openSentinel, d.askSentinel
	}
	if conn == nil {
		if conn, err = open(ctx, addr); err != nil {
			return answer{}, err
		}
	}
	o, err := ask(conn, addr)
	if err != nil {
		conn.Close()
		return answer{}, err
	}
	return answer{o, conn}, nil
}

func (o *opinion) member(id string) (Member, bool) {
	return find(o.members, func(m Member) bool { return m.id == id })
}

func (o *opinion) master(slot int) (Member, bool) {
	return find(o.members, func(m Member) bool { return m.Serves(slot) })
}

func (o *opinion) count(such func(Member) bool) (count int) {
	for _, m := range o.members {
		if such(m) {
			count++
		}
	}
	return count
}

func (o *opinion) judges() int { return o.count(func(m Member) bool { return m.judge }) }

func find[E any](list []E, such func(E) bool) (found E, ok bool) {
	if i := slices.IndexFunc(list, such); i >= 0 {
		return list[i], true
	}
	return found, false
}

// addressOf returns where a client reaches m. A member of a Cluster that returns at a new IP address
// still gives the old one for itself. So an address at which it has answered comes first, if a member
// gives that for it. Any other may be a balancer, which could lead to an old master.
func (s *survey) addressOf(m Member) string {
	answeredAt := func(addr string) bool {
		return s.votes(func(o *opinion) bool { return o.self == m.id && o.at == addr }) > 0
	}
	for _, o := range s.opinions {
		if seen, _ := o.member(m.id); !answeredAt(m.Addr) && answeredAt(seen.Addr) {
			return seen.Addr
		}
	}
	return m.Addr
}

// Members returns the servers of the group by role and address, or nil if the address leads to no group.
// DownAfter is the longest down-after-milliseconds that a Sentinel tells, or 0.
func (d *Dialer) Members(ctx context.Context) (members []Member, downAfter time.Duration) {
	if d.Group() == "" {
		return nil, 0
	}
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	var last *survey
	_ = d.consult(ctx, justNow, func(s *survey) error { last = s; return errSeenDown }) // It never succeeds, so it sees every answer.
	d.group.mu.Lock()
	defer d.group.mu.Unlock()
	if members = slices.Clone(last.known.members); len(last.opinions) > 0 {
		members = slices.Clone(last.fullest().members)
	}
	for i := range members {
		m := &members[i]
		if m.Addr = last.addressOf(*m); last.answered(m.id) {
			continue
		}
		if m.Err = cmp.Or(last.failures[m.Addr], m.Err); m.judge && m.Err == nil {
			m.Err = Silence(d.Timeout)
		}
	}
	for _, o := range last.opinions {
		downAfter = max(downAfter, o.downAfter)
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Addr, b.Addr)) })
	return members, downAfter
}
