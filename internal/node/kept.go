package node

// Keeping the connections to a group's judges from one survey to the next.
//
// An open connection does not prove what is now at its address. But a vote belongs to a member, and
// not to an address: each answer names its member's id, and is asked for after the survey began. So it is
// as true on an old connection as on a new one. What an old connection could hide is somebody else
// at the address, who would answer differently. So kept connections count only while nothing has changed:
//
//   - Every judge answers, and all describe the same judges and masters as in the last survey. A failover needs
//     a majority of those judges, and a judge that is replaced shows in what its peers say.
//   - New connections find the same at every address that the Address lists, and at every other that may be a balancer.
//     A new client starts from the listed ones, and may hear only one of them. So none is ever left out: it could
//     lead to another group by now, while the old one runs on.
//
// At any other answer, or a late one, they are all closed, and the survey begins again with new connections only. That also
// replaces those which were dropped in silence. The master itself is always checked over a new connection: see Look.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// kept is the connections on which the latest survey was answered, by address.
type kept map[string]*Conn

func (k kept) close() {
	for _, conn := range k {
		conn.Close()
	}
}

// keep holds conn for the survey after s, if that begins within Dialer.Keep and addr is not listed. It needs group.mu.
func (d *Dialer) keep(s *survey, addr string, conn *Conn) {
	g := &d.group
	if conn == nil {
		return
	}
	if s != g.latest || g.kept[addr] != nil || addr == d.Address.Addr || slices.Contains(d.Address.More, addr) {
		conn.Close()
		return
	}
	if g.kept == nil {
		g.kept = kept{}
	}
	g.kept[addr] = conn
	g.unused.Reset(d.Keep)
}

// takeKept needs group.mu.
func (g *group) takeKept() (taken kept) {
	taken, g.kept = g.kept, nil
	return taken
}

func (g *group) closeKept() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.takeKept().close()
}

// gist is what a failover, a move of slots or a change of judges would change in o. It is empty if o doubts a judge or a master.
func (o *opinion) gist() string {
	var lines []string
	for _, m := range o.members {
		switch {
		case !m.judge && m.slots == nil:
		case m.Err != nil || m.quiet:
			return ""
		case m.id == "": // The master that a Sentinel names.
			lines = append(lines, fmt.Sprint(m.Addr, " ", m.epoch))
		default:
			lines = append(lines, fmt.Sprint(m.id, " ", m.epoch, m.slots))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// isAtHome reports that o came from the address that another member gives for its member.
func (s *survey) isAtHome(o *opinion) bool {
	return slices.ContainsFunc(s.opinions, func(other *opinion) bool {
		m, _ := other.member(o.self)
		return other.self != o.self && other.at != o.at && m.Addr == o.at
	})
}

// recheck is the questions that show whether a survey still holds.
type recheck struct {
	gist     string
	kept     kept
	dials    []string
	patience time.Duration
}

// planRecheck takes the kept connections. It closes them and returns nil, unless
// all judges have answered the last survey promptly, and everybody has agreed. It needs group.mu.
func (d *Dialer) planRecheck(last *survey) *recheck {
	spare := d.group.takeKept()
	defer spare.close()
	if len(spare) == 0 || len(last.opinions) == 0 || last.slowest > d.Timeout/4 {
		return nil
	}
	first := last.opinions[0]
	r := &recheck{gist: first.gist(), kept: kept{}, patience: min(last.slowest+leastGrace, d.Timeout/4)}
	for _, o := range last.opinions {
		switch {
		case r.gist == "" || o.gist() != r.gist:
			return nil
		case spare[o.at] != nil && last.isAtHome(o):
			r.kept[o.at] = spare[o.at]
		case !slices.Contains(r.dials, o.at):
			r.dials = append(r.dials, o.at)
		}
	}
	for _, addr := range r.dials {
		delete(r.kept, addr) // Two members have answered there, so it may be a balancer.
	}
	if len(r.kept) == 0 || first.count(func(m Member) bool { return m.judge && !last.answered(m.id) }) > 0 {
		return nil
	}
	for addr := range r.kept {
		delete(spare, addr)
	}
	return r
}

// run returns the answers by address if nothing has changed. Otherwise it closes the kept connections, and returns nil.
func (r *recheck) run(ctx context.Context, d *Dialer) map[string]answer {
	ctx, giveUp := context.WithTimeout(ctx, r.patience)
	defer giveUp()
	spareKept := context.AfterFunc(ctx, r.kept.close)
	var asking sync.WaitGroup
	var mu sync.Mutex
	answers := map[string]answer{}
	ask := func(addr string, conn *Conn) {
		a, err := d.askMember(ctx, addr, conn) // A new connection closes with ctx.
		if err != nil || a.gist() != r.gist {
			giveUp()
			return
		}
		mu.Lock()
		defer mu.Unlock()
		answers[addr] = answer{a.opinion, conn}
	}
	for addr, conn := range r.kept {
		asking.Go(func() { ask(addr, conn) })
	}
	for _, addr := range r.dials {
		asking.Go(func() { ask(addr, nil) })
	}
	if asking.Wait(); !spareKept() {
		return nil
	}
	return answers
}
