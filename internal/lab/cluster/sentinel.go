// A master and its replicas under three Sentinels. These start with a file that
// names all members, since they would need seconds to find each other.

package cluster

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gomodule/redigo/redis"
)

// MasterName is what the Sentinels of every group call their master.
const MasterName = "locks"

const sentinelCount = 3

type sentinels struct{ *Group }

func (g *sentinels) start() error {
	for i := range 1 + g.opts.Replicas + sentinelCount {
		p, err := reservePort(0)
		if err != nil {
			return err
		}
		list, shard := &g.servers, 0
		if i > g.opts.Replicas {
			list, shard = &g.sentinels, -1
		}
		if err = g.add(list, shard, p); err != nil {
			return err
		}
	}
	if err := g.servers[0].Restart(); err != nil {
		return err
	}
	if err := each(g.servers[1:], (*Member).Restart); err != nil {
		return err
	}
	return each(g.sentinels, g.startSentinel)
}

func setting(name, format string, args ...any) string {
	return "sentinel " + name + " " + MasterName + " " + fmt.Sprintf(format, args...)
}

// template is what an operator writes for a Sentinel. It names a master, and no other member.
func (g *sentinels) template(m, master *Member) (lines []string) {
	if password := g.opts.SentinelPassword; password != "" {
		lines = []string{"requirepass " + strconv.Quote(password)}
	}
	set := func(name, format string, args ...any) { lines = append(lines, setting(name, format, args...)) }
	set("monitor", "127.0.0.1 %s %d", master.port.number(), sentinelCount/2+1)
	set("down-after-milliseconds", "%d", g.opts.Timeout.Milliseconds())
	set("failover-timeout", "2000") // A Sentinel needs up to 1 s to see that its promotion worked.
	set("parallel-syncs", "%d", len(g.servers))
	set("auth-user", "%s", m.ID) // Each is a user of its own, so that a server can refuse some.
	set("auth-pass", ownPassword)
	return lines
}

func (g *sentinels) startSentinel(m *Member) error {
	m.opts.Args, m.login = []string{"--sentinel"}, nil
	if password := g.opts.SentinelPassword; password != "" {
		m.login = []any{password}
	}
	lines := g.template(m, g.servers[0])
	for _, replica := range g.servers[1:] {
		lines = append(lines, setting("known-replica", "127.0.0.1 %s", replica.port.number()))
	}
	for _, other := range g.sentinels {
		if other != m {
			lines = append(lines, setting("known-sentinel", "127.0.0.1 %s %s", other.port.number(), other.ID))
		}
	}
	if err := writeLines(m.config, append(lines, "sentinel myid "+m.ID)); err != nil {
		return err
	}
	return m.Restart()
}

func (g *sentinels) query() url.Values {
	query := url.Values{"master_name": {MasterName}}
	if g.opts.Password != "" {
		query.Set("password", g.opts.Password)
	}
	return query
}

func (g *sentinels) settings(m *Member) []string {
	lines := []string{"replica-announce-ip " + m.port.ip().String()}
	for _, s := range g.sentinels {
		lines = append(lines, "user "+s.ID+" on >"+ownPassword+" ~* &* "+commands(m, s))
	}
	master, err := g.masterOf(0)
	if err != nil {
		master = g.servers[0] // No Sentinel runs yet.
	}
	if master != m {
		lines = append(lines, "replicaof 127.0.0.1 "+master.port.number())
	}
	return lines
}

func (*sentinels) shardOf(int) (int, error) { return 0, nil }

// named returns the master that one Sentinel gives to clients.
func (g *sentinels) named(by *Member) (*Member, error) {
	addr, err := redis.Strings(by.Do("SENTINEL", "get-master-addr-by-name", MasterName))
	if err != nil {
		return nil, err
	}
	for _, m := range g.servers {
		if m.port.String() == net.JoinHostPort(addr[0], addr[1]) {
			return m, nil
		}
	}
	return nil, fmt.Errorf("the master %v is not of this group", addr)
}

// masterOf goes by most of the Sentinels that answer.
func (g *sentinels) masterOf(int) (best *Member, err error) {
	votes := map[*Member]int{}
	for _, s := range g.sentinels {
		var m *Member
		if m, err = g.named(s); err == nil {
			if votes[m]++; votes[m] > votes[best] {
				best = m
			}
		}
	}
	if best == nil {
		return nil, fmt.Errorf("no Sentinel answers: %w", err)
	}
	return best, nil
}

// commands is what a server allows a Sentinel. One that is refused PING takes that for a failure.
func commands(server, sentinel *Member) string {
	if parted(server, sentinel) {
		return "-@all"
	}
	return "+@all"
}

func (g *sentinels) cutOff(m *Member, cut bool) (err error) {
	servers, watchers := []*Member{m}, g.sentinels
	if m.Shard < 0 {
		// Sentinels tell each other of a new master by PUBLISH, directly and through the servers.
		rule := "+publish"
		if cut {
			rule = "-publish"
		}
		servers, watchers, err = g.servers, servers, m.run("ACL", "SETUSER", "default", rule)
	}
	for _, server := range servers {
		for _, s := range watchers {
			failure := server.run("ACL", "SETUSER", s.ID, commands(server, s))
			if failure == nil && parted(server, s) {
				failure = server.run("CLIENT", "KILL", "USER", s.ID, "TYPE", "pubsub")
			}
			if !errors.Is(failure, ErrStopped) { // It will start with the right rules.
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

func (g *sentinels) replace(_ *Member, how succession) (err error) {
	if how == afterFailure {
		return each(g.sentinels, endTilt)
	}
	for _, s := range g.sentinels {
		if err = s.run("SENTINEL", "FAILOVER", MasterName); !errors.Is(err, ErrStopped) && !errors.Is(err, ErrHung) {
			break
		}
	}
	return err
}

func (g *sentinels) settle() error {
	master, err := g.masterOf(0)
	if err != nil {
		return err
	}
	for _, s := range g.sentinels {
		if err := g.content(s, master); err != nil {
			return err
		}
	}
	// The Sentinels would wait 8 s before they demote an old master.
	for _, m := range g.Peers(master) {
		if m.expect("replication", "master_port", master.port.number()) != nil {
			err = errors.Join(err, m.run("REPLICAOF", "127.0.0.1", master.port.number()))
		}
	}
	return errors.Join(err, each(g.sentinels, g.knowsAll))
}

// endTilt restarts a Sentinel that has noticed a hang or a stall of 2 s, after which it
// would do nothing for 30 s. One that is cut off stays so, as a restart could undo that.
func endTilt(s *Member) error {
	if !s.cut.Load() && s.expect("sentinel", "sentinel_tilt", "1") == nil {
		return s.Restart()
	}
	return nil
}

// content checks that Sentinel s names master, sees no fault, and would act on one.
func (g *sentinels) content(s, master *Member) error {
	if err := endTilt(s); err != nil {
		return err
	}
	state, err := redis.StringMap(s.Do("SENTINEL", "MASTER", MasterName))
	if err != nil {
		return err
	}
	if state["port"] != master.port.number() || state["flags"] != "master" {
		return fmt.Errorf("the Sentinel %s sees port %s as %s", s.Addr(), state["port"], state["flags"])
	}
	replicas, err := redis.Values(s.Do("SENTINEL", "REPLICAS", MasterName))
	others, err2 := redis.Values(s.Do("SENTINEL", "SENTINELS", MasterName))
	if err == nil && err2 == nil {
		err = g.mendList(s, slices.Concat(replicas, others))
	}
	for _, reply := range slices.Concat(replicas, others) {
		state, _ := redis.StringMap(reply, nil)
		if flags := state["flags"]; strings.Contains(flags, "s_down") || strings.Contains(flags, "disconnected") || state["runid"] == "" {
			return fmt.Errorf("the Sentinel %s sees port %s as %s", s.Addr(), state["port"], state["flags"])
		}
	}
	return errors.Join(err, err2)
}

func (*sentinels) close() {}
