package node

// When the servers of a Sentinel group can stand in for Sentinels that do not answer.
//
// Only a replica can become the next master. That all replicas follow the master now is
// not enough: one may have been promoted, have granted leases, and have been sent back by
// a Sentinel that missed the failover. But it had to sync again then, and the master counts that.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"
)

// tally changes when a master restarts, or gains or loses a replica.
type tally struct {
	addr, run     string
	syncs, linked int // The syncs that it has served, and the replicas that it has now.
}

// reading is what a server has said of its replication.
type reading struct {
	tally
	facts   Facts
	follows bool // Its link to a master is up.
	counts  bool // It tells its counts, and they were never reset.
	err     error
}

func parseReading(addr string, infos ...string) reading {
	fields := map[string]string{}
	for _, info := range infos {
		addFields(fields, info)
	}
	r := reading{facts: parseFacts(fields), follows: fields["master_link_status"] == "up"}
	full, fullErr := strconv.Atoi(fields["sync_full"])
	partial, partialErr := strconv.Atoi(fields["sync_partial_ok"])
	linked, linkedErr := strconv.Atoi(fields["connected_slaves"])
	r.tally = tally{addr: addr, run: r.facts.RunID, syncs: full + partial, linked: linked}
	mayBeReset := fields["cmdstat_config|resetstat"] != "" || fields["cmdstat_config"] != "" // Redis 6.2 counts every CONFIG as one command.
	r.counts = cmp.Or(fullErr, partialErr, linkedErr) == nil && r.run != "" && fields["cmdstat_info"] != "" && !mayBeReset
	return r
}

// sawInfo keeps the tally in a master's INFO. It counts only once a later survey has found a majority for that master.
func (g *group) sawInfo(addr, info string) {
	seen := parseReading(addr, info).tally
	g.mu.Lock()
	defer g.mu.Unlock()
	g.seen = seen
}

func (d *Dialer) readServer(ctx context.Context, addr string) reading {
	conn, err := d.openServer(ctx, addr)
	if err != nil {
		return reading{err: err}
	}
	defer conn.Close()
	replies, err := conn.doAll(redis.Args{"INFO"}, redis.Args{"INFO", "commandstats"})
	if err != nil {
		return reading{err: err}
	}
	info, err := redis.String(replies[0].value, replies[0].err)
	calls, _ := redis.String(replies[1].value, nil)
	r := parseReading(addr, info, calls)
	r.err = err
	return r
}

// servers returns the address of every master and replica that a Sentinel names.
func (s *survey) servers() (addrs []string) {
	for _, o := range s.opinions {
		for _, m := range o.members {
			if !m.judge && !slices.Contains(addrs, m.Addr) {
				addrs = append(addrs, m.Addr)
			}
		}
	}
	return addrs
}

// standIn is a survey's question to the servers.
type standIn struct {
	master   string   // Empty while the servers cannot help.
	others   []string // Every other server that is known.
	readings map[string]reading
	asked    bool
}

// askServers asks the servers if they can help. The Sentinels have a short time
// to make that needless, and the result says when that ends. It needs group.mu.
func (d *Dialer) askServers(s *survey) (due <-chan time.Time) {
	question := s.standIn
	if question.master == "" || question.asked {
		return nil
	}
	if left := min(leastGrace, d.Timeout/4) - time.Since(s.began.at); s.pending > 0 && left > 0 {
		return time.After(left)
	}
	s.standIn.asked = true
	d.inquire(s, "the servers", func(ctx context.Context) func() {
		readings := map[string]reading{}
		for _, addr := range append(question.others, question.master) { // The master last, or it might not yet count a replica's return.
			if readings[addr] = d.readServer(ctx, addr); readings[addr].err != nil {
				break
			}
		}
		return func() { s.standIn.readings = readings }
	})
	return nil
}

// serversMaster returns the master that all Sentinels that answer have named, if its servers show that no replica was promoted.
func (s *survey) serversMaster(g *group, named master) (master, error) {
	others := slices.Concat(s.servers(), g.servers)
	slices.Sort(others)
	s.standIn.master = named.Addr
	s.standIn.others = slices.DeleteFunc(slices.Compact(others), func(addr string) bool { return addr == named.Addr })
	if err := s.standIn.doubt(g.noted, s.leaseLasts); err != nil {
		return master{}, err
	}
	s.graceEnds = time.Now() // The Sentinels have had theirs.
	named.run = s.standIn.readings[named.Addr].run
	return named, nil
}

// doubt says why a replica may have been promoted. Noted is the master's tally from before a majority last named it.
func (q standIn) doubt(noted tally, leaseLasts time.Duration) error {
	for _, addr := range append(slices.Clone(q.others), q.master) {
		if r, read := q.readings[addr]; !read || r.err != nil {
			return fmt.Errorf("the server %s: %w", addr, cmp.Or(r.err, errors.New("no answer yet")))
		}
	}
	m, replicas := q.readings[q.master], map[string]reading{}
	for _, addr := range q.others {
		switch r := q.readings[addr]; {
		case r.run == m.run: // The master, by another name.
		case !r.follows || r.facts.ReplicationID != m.facts.ReplicationID || r.linked > 0: // A replica's replica syncs uncounted.
			return fmt.Errorf("%s does not simply follow the master", addr)
		default:
			replicas[r.run] = r
		}
	}
	// A master that restarts counts from zero again. A replica that was promoted and sent back has
	// run REPLICAOF twice, unless it has restarted too. The leases of its earlier run must then be over.
	untouched := m.syncs == len(replicas) && !slices.ContainsFunc(slices.Collect(maps.Values(replicas)),
		func(r reading) bool { return !r.counts || r.facts.Swaps > 1 || r.facts.Uptime < leaseLasts })
	switch {
	case m.facts.Role != "master" || !m.counts:
		return fmt.Errorf("%s is no master, or has hidden or reset its statistics", q.master)
	case m.linked != len(replicas):
		return errors.New("the master has a replica that no Sentinel names")
	case !untouched && m.tally != noted:
		return errors.New("a replica has left or returned")
	}
	return nil
}
