package node

// What a Sentinel says of its group, and when enough of them agree.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

const (
	// usualSentinels is the most that a client remembers of a count that no majority has confirmed. More could be peers that are gone.
	usualSentinels = 3
	// mostRedials bounds the search for other Sentinels behind one address.
	mostRedials = 16
	// quietAfter is three of a Sentinel's pings. Its own down-after-milliseconds can outlast every lease.
	quietAfter = 3 * time.Second
)

func (d *Dialer) openSentinel(ctx context.Context, addr string) (*Conn, error) {
	// Azure's form of address gives the Sentinels the master's password, whether or not they have one.
	conn, err := d.open(ctx, addr, login{user: d.Address.SentinelUser, password: d.Address.SentinelPassword, optional: true})
	return conn, sentinelError(err)
}

func (d *Dialer) askSentinel(conn *Conn, addr string) (*opinion, error) {
	name := d.Address.MasterName
	replies, err := conn.doAll(
		redis.Args{"SENTINEL", "master", name}, // First, so that its epoch is never that of a later master.
		redis.Args{"SENTINEL", "get-master-addr-by-name", name}, redis.Args{"SENTINEL", "myid"},
		redis.Args{"SENTINEL", "sentinels", name}, redis.Args{"SENTINEL", "replicas", name})
	if err != nil {
		return nil, err
	}
	entry, _ := redis.StringMap(replies[0].value, nil) // An ACL may deny it.
	replies = replies[1:]
	epoch, err := strconv.Atoi(entry["config-epoch"])
	if err != nil {
		epoch = -1
	}
	address, err := redis.Strings(replies[0].value, replies[0].err)
	if errors.Is(err, redis.ErrNil) {
		return nil, Incurable(fmt.Errorf("the Sentinel watches no master named %q: check master_name", name))
	}
	id, idErr := redis.String(replies[1].value, replies[1].err)
	peers, peersErr := redis.Values(replies[2].value, replies[2].err)
	if err = cmp.Or(err, idErr, peersErr); err != nil || len(address) != 2 {
		return nil, sentinelError(cmp.Or(err, errNotRedis))
	}
	o := &opinion{self: id, members: []Member{
		{Addr: net.JoinHostPort(address[0], address[1]), Role: "master", epoch: epoch, slots: [][2]int{{0, math.MaxInt}}},
		{Addr: addr, Role: "sentinel", id: id, judge: true},
	}}
	replicas, err := redis.Values(replies[3].value, replies[3].err) // An ACL may deny this too.
	o.content = err == nil && entry["flags"] == "master" && net.JoinHostPort(entry["ip"], entry["port"]) == o.members[0].Addr
	for role, list := range map[string][]any{"sentinel": peers, "replica": replicas} {
		for _, entry := range list {
			fields, _ := redis.StringMap(entry, nil)
			m := Member{Addr: net.JoinHostPort(fields["ip"], fields["port"]), Role: role, id: fields["runid"], judge: role == "sentinel"}
			if strings.Contains(fields["flags"], "s_down") {
				m.Err = errSeenDown
			}
			silentFor, _ := strconv.ParseInt(fields["last-ok-ping-reply"], 10, 64)
			m.quiet = m.Err != nil || silentFor > quietAfter.Milliseconds()
			if ms, err := strconv.ParseInt(fields["down-after-milliseconds"], 10, 40); err == nil { // Each entry has the master's.
				o.downAfter = time.Duration(ms) * time.Millisecond
			}
			if m.Addr != o.members[0].Addr { // A failover lists the new master among the replicas until it ends.
				o.members = append(o.members, m)
			}
		}
	}
	return o, nil
}

func sentinelError(err error) error {
	switch {
	case hasCode(err, "ERR unknown command"):
		return Incurable(errors.New("is not a Sentinel: give the Sentinels' addresses, or leave out master_name"))
	case hasCode(err, "NOAUTH"), hasCode(err, "WRONGPASS"):
		return Incurable(errors.New(`the Sentinel refused the login: put its password before the "@", and the master's in password=`))
	}
	return err
}

// followSentinel asks the Sentinels that o names, and the master if another names it differently. It needs group.mu.
func (d *Dialer) followSentinel(s *survey, o *opinion) {
	d.group.most = max(d.group.most, s.votes(anybody))
	for _, m := range o.members {
		if m.judge && m.id != o.self {
			d.ask(s, m.Addr, false)
		}
	}
	named, _ := o.master(0)
	for _, other := range s.opinions {
		if m, _ := other.master(0); m.Addr != named.Addr && sameEpoch(m, named) {
			d.askRun(s, m.Addr)
			d.askRun(s, named.Addr)
		}
	}
}

// sameEpoch reports that no failover lies between two Sentinels' masters. Otherwise
// one has missed it, and does not vote for the new master wherever its address leads.
func sameEpoch(a, b Member) bool { return a.epoch == b.epoch && a.epoch >= 0 }

// askRun adds a server's run_id to s. It needs group.mu.
func (d *Dialer) askRun(s *survey, addr string) {
	d.inquire(s, addr, func(ctx context.Context) func() {
		run := d.readServer(ctx, addr).run
		return func() { s.runs[addr] = run }
	})
}

// check returns an error if m's address has come to lead to another server than the Sentinels agreed on.
func (m master) check(facts Facts) error {
	if m.run != "" && facts.RunID != m.run {
		return errors.New("is not the server that the Sentinels named")
	}
	return nil
}

// streak is how often in a row the same member has answered at an address.
type streak struct {
	id    string
	count int
}

func (s *streak) add(id string) {
	if id != s.id {
		*s = streak{id: id}
	}
	s.count++
}

// redial asks the only listed address again, since it may be a balancer and the only way to the Sentinels.
// They have a short time to answer at their own addresses first, and the result says when that ends. It needs group.mu.
func (d *Dialer) redial(s *survey) (due <-chan time.Time) {
	addr, age := d.Address.Addr, time.Since(s.began.at)
	switch {
	case d.Address.MasterName == "" || len(d.Address.More) > 0 || len(s.opinions) == 0 || s.asked[addr]:
	case s.votes(anybody) >= max(s.fullest().judges(), d.group.size):
	case max(s.redials, d.group.seed.count) >= mostRedials || age > d.Timeout/2:
	case s.pending > 0 && age < leastGrace:
		return time.After(leastGrace - age)
	default:
		s.redials++
		delete(s.asked, addr)
		d.ask(s, addr, false) // Another must know it, or one that restarts under a new id could vote twice.
	}
	return nil
}

func anybody(*opinion) bool { return true }

// sentinelsMaster returns the master that a majority of the Sentinels name. Their number is the largest
// that anybody gives: the Address, which lists that many, a Sentinel, the last survey, or the last majority.
// Without such a majority, all that answer must agree, and the others must be gone or the servers must stand in for them.
func (s *survey) sentinelsMaster(g *group, listed int) (master, error) {
	if len(s.opinions) == 0 {
		return master{}, errors.New("none of its Sentinels answers")
	}
	var named master
	votes, longest := 0, 0
	for _, o := range s.opinions {
		if m, count := s.support(o); count > votes {
			named, votes = m, count
		}
		if longest = max(longest, o.judges()); o.listed {
			listed--
		}
	}
	listed += s.votes(func(o *opinion) bool { return o.listed }) // Two entries may be one Sentinel.
	told := max(longest, listed, votes)
	g.size = max(g.size, min(told, usualSentinels))
	size := max(told, s.counted, g.size)
	s.standIn.master = ""
	if 2*votes > size {
		named.size = told
		return named, nil
	}
	err := fmt.Errorf("%d of its %d Sentinels agree on a master, need %d", votes, size, size/2+1)
	if votes < s.votes(anybody) {
		return master{}, err
	}
	heard, least := s.heard(), max(listed, g.most, votes)
	if votes >= usualSentinels && 2*votes > least && heard == votes && slices.ContainsFunc(s.opinions, s.listsJustThoseThatAnswer) {
		named.size = least
		return named, nil
	}
	if longest >= max(listed, g.size) && s.votes(func(o *opinion) bool { return !o.content }) == 0 { // Else it may have forgotten replicas too.
		found, doubt := s.serversMaster(g, named)
		if doubt == nil {
			return found, nil
		}
		err = fmt.Errorf("%w, and a replica may have been promoted: %s", err, doubt.Error()) // Waiting may cure any doubt.
	}
	switch {
	case g.size > told:
		err = fmt.Errorf("%w; if the group was made smaller on purpose, restart this client", err)
	case 2*votes <= max(listed, heard, min(g.size, usualSentinels)): // A reset would not give a majority.
	case 2*votes > g.size || votes >= usualSentinels && 2*votes > least:
		err = fmt.Errorf("%w; if some were removed permanently, run SENTINEL RESET on the others", err)
	default:
		err = fmt.Errorf("%w; if some were removed permanently, run SENTINEL RESET on the others and restart this client", err)
	}
	return master{}, err
}

// heard counts the Sentinels that answer this client, or one of the Sentinels that do.
func (s *survey) heard() int {
	ids := map[string]bool{}
	for _, o := range s.opinions {
		for _, m := range o.members {
			if m.judge && !m.quiet {
				ids[m.id] = true
			}
		}
	}
	return len(ids)
}

// listsJustThoseThatAnswer is true of the newest Sentinel: the others never forget a peer that was replaced.
// It is also true of one that was reset in a split. But three are a majority of any group of up to five.
func (s *survey) listsJustThoseThatAnswer(o *opinion) bool {
	return o.judges() == s.votes(anybody) && o.count(func(m Member) bool { return m.judge && !s.answered(m.id) }) == 0
}

// support returns the master that o names, and how many Sentinels name that server, by any of its addresses.
func (s *survey) support(o *opinion) (found master, votes int) {
	named, _ := o.master(0)
	found.Member = named
	run, epoch := s.runs[named.Addr], -1
	votes = s.votes(func(other *opinion) bool {
		m, _ := other.master(0)
		switch {
		case m.Addr == named.Addr:
		case sameEpoch(m, named) && run != "" && s.runs[m.Addr] == run:
			found.run = run
		default:
			return false
		}
		epoch = max(epoch, m.epoch)
		return true
	})
	if epoch >= 0 {
		found.term = strconv.Itoa(epoch)
	}
	return found, votes
}
