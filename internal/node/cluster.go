package node

// What a member of a Redis Cluster says of it, and when enough of them agree.

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gomodule/redigo/redis"
)

// errCluster ends the greeting of a server that has turned out to be a member of a Cluster.
var errCluster = errors.New("is a member of a Redis Cluster")

// While a slot moves, neither shard runs a script unless it has all of the script's keys.
var errMoving = errors.New("is moving to another shard: wait, or finish the move with redis-cli --cluster fix")

// isMoving reports whether err says that a node's hash slot is moving.
func isMoving(err error) bool { return errors.Is(err, errMoving) }

// shardDown marks the error of a survey for which isDown holds.
type shardDown struct{ error }

func (e shardDown) Unwrap() error { return e.error }

// IsShardDown reports whether err says that the master of a hash slot is surely down: a majority of the
// Cluster's masters flag it as failed, or its address refuses connections. One that is only silent may still work.
func IsShardDown(err error) bool {
	if failed, named := errors.AsType[*MasterError](err); named {
		return isRefused(failed.Err)
	}
	_, down := errors.AsType[shardDown](err)
	return down
}

func isRefused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// isDown reports whether a majority of the masters flag the slot's master as failed, or every address that is given for it refuses.
func (s *survey) isDown(slot int) bool {
	if len(s.opinions) == 0 {
		m, known := s.known.master(slot)
		return known && isRefused(s.failures[m.Addr])
	}
	size, refusals := 0, 0
	for _, o := range s.opinions {
		if m, known := o.master(slot); known && isRefused(s.failures[m.Addr]) && !s.answered(m.id) {
			refusals++
		}
		size = max(size, o.judges())
	}
	return refusals == len(s.opinions) || size < 2*s.votes(func(o *opinion) bool {
		voter, _ := o.member(o.self)
		m, _ := o.master(slot)
		return voter.judge && m.Err != nil
	})
}

// isRedirect reports whether a server has refused a command that may run elsewhere or later.
func isRedirect(err error) bool {
	return hasCode(err, "MOVED") || hasCode(err, "ASK") || hasCode(err, "TRYAGAIN") || hasCode(err, "CLUSTERDOWN") || hasCode(err, "CLOSED")
}

func askClusterMember(conn *Conn, addr string) (*opinion, error) {
	replies, err := conn.doAll(redis.Args{"CLUSTER", "NODES"}, redis.Args{"CLUSTER", "SLOTS"})
	if err != nil {
		return nil, err
	}
	nodes, err := redis.String(replies[0].value, replies[0].err)
	ranges, rangesErr := redis.Values(replies[1].value, replies[1].err)
	switch err = cmp.Or(err, rangesErr); {
	case hasCode(err, "ERR This instance has cluster support disabled"), hasCode(err, "ERR unknown command"):
		return nil, Incurable(errors.New(
			"is not a member of a Redis Cluster: give each independent master as a node of its own, and for Sentinels add master_name"))
	case err != nil:
		return nil, err
	case len(ranges) == 0:
		return nil, errors.New("is in cluster mode, but no shard has hash slots yet")
	}
	o := parseNodes(nodes)
	host, _, _ := net.SplitHostPort(addr)
	o.setEndpoints(ranges, cmp.Or(host, "localhost"))
	o.findSharers(conn, addr)
	return o, nil
}

// parseNodes reads CLUSTER NODES: a line of id, address, flags, master, two times, epoch, link and slots for each.
func parseNodes(text string) *opinion {
	o := new(opinion)
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		flags := strings.Split(fields[2], ",")
		m := Member{Role: "replica", id: fields[0]}
		endpoint, _, _ := strings.Cut(fields[1], "@")
		if colon := strings.LastIndexByte(endpoint, ':'); colon >= 0 {
			m.Addr = net.JoinHostPort(endpoint[:colon], endpoint[colon+1:])
		}
		m.epoch, _ = strconv.Atoi(fields[6])
		for _, field := range fields[8:] {
			var first, last int
			if count, _ := fmt.Sscanf(field, "%d-%d", &first, &last); count > 0 {
				m.slots, m.judge = append(m.slots, [2]int{first, max(first, last)}), true
			} else if _, err := fmt.Sscanf(field, "[%d->-", &first); err == nil {
				m.moving = append(m.moving, first)
			}
		}
		if slices.Contains(flags, "master") {
			m.Role = "master"
		}
		if slices.Contains(flags, "fail") {
			m.Err = errSeenDown
		}
		if slices.Contains(flags, "myself") {
			o.self = m.id
		}
		o.members = append(o.members, m)
	}
	return o
}

// setEndpoints takes the addresses in CLUSTER SLOTS, which are those meant for clients. With no
// host there, Redis means the one that was asked. That may be a balancer, which could lead to an
// old master, so it serves only for a member that does not know its own IP address.
func (o *opinion) setEndpoints(ranges []any, asked string) {
	type endpoint struct{ host, port string }
	endpoints := map[string]endpoint{}
	for _, entry := range ranges {
		servers, _ := redis.Values(entry, nil)
		for _, server := range servers[min(2, len(servers)):] {
			var host, id string
			var port int
			fields, _ := redis.Values(server, nil)
			if _, err := redis.Scan(fields, &host, &port, &id); err == nil {
				endpoints[id] = endpoint{strings.TrimPrefix(host, "?"), strconv.Itoa(port)}
			}
		}
	}
	for i, m := range o.members {
		if given, listed := endpoints[m.id]; listed {
			ip, _, _ := net.SplitHostPort(m.Addr)
			o.members[i].Addr = net.JoinHostPort(cmp.Or(given.host, ip, asked), given.port)
		}
	}
}

// followClusterMember notes what a member says of itself, however late, and asks the masters that it names. It needs group.mu.
func (d *Dialer) followClusterMember(s *survey, o *opinion) {
	if self, _ := o.member(o.self); self.epoch >= d.group.claims[o.self].epoch {
		d.group.claims[o.self] = self
	}
	few := o.judges() < 3 // They cannot outvote one, so only a replica can tell that it has taken over.
	for _, m := range o.members {
		if (m.Role == "master" || few) && m.id != o.self {
			d.ask(s, m.Addr, false)
		}
	}
}

// slotsMaster returns the member that says it has the slot, if a majority of the masters
// say so too and do not see it as down. A failover needs a majority that does. Of two
// that say they have it, the Cluster will follow the one with the higher epoch. A lone master
// cannot outvote such a claim, so there it stands until its member takes it back or is forgotten.
func (s *survey) slotsMaster(slot int, claims map[string]Member) (master, error) {
	var claimant Member
	var view *opinion
	for _, o := range s.opinions {
		if m, found := o.master(slot); found && m.id == o.self && (view == nil || m.epoch > claimant.epoch) {
			claimant, view = m, o
		}
	}
	if view == nil {
		return master{}, fmt.Errorf("no master of the Cluster answers for hash slot %d", slot)
	}
	claimant.Addr = s.addressOf(claimant)
	for _, m := range view.members {
		if claim := claims[m.id]; view.judges() == 1 && !s.answered(m.id) && claim.Serves(slot) && claim.epoch > claimant.epoch {
			return master{}, fmt.Errorf("%s has taken over hash slot %d from %s, and does not answer; if it was removed permanently, run CLUSTER FORGET",
				m.Addr, slot, claimant.Addr)
		}
	}
	agreeing := func(such func(Member) bool) int {
		return s.votes(func(o *opinion) bool {
			voter, _ := view.member(o.self)
			seen, _ := o.master(slot)
			return such(voter) && seen.id == claimant.id && seen.Err == nil
		})
	}
	isJudge, isMaster := func(m Member) bool { return m.judge }, func(m Member) bool { return m.Role == "master" }
	switch votes, size := agreeing(isJudge), view.judges(); {
	case 2*votes <= size:
		return master{}, fmt.Errorf("%d of the Cluster's %d masters agree that %s has hash slot %d, need %d", votes, size, claimant.Addr, slot, size/2+1)
	case slices.Contains(claimant.moving, slot):
		return master{}, fmt.Errorf("hash slot %d %w", slot, errMoving)
	}
	return master{
		Member: claimant, view: view,
		alone:    agreeing(isMaster) == view.count(isMaster) && len(view.sharers) == 0, // A proxy's word is not each master's own.
		tookOver: claimant.epoch > len(view.members),                                   // A new Cluster numbers its members' epochs from 1.
	}, nil
}
