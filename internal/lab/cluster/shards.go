// A Redis Cluster. Each member starts with a file that describes the whole, so
// nobody has to meet anybody.

package cluster

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

type shards struct {
	*Group
	buses map[*Member]*bus
}

func (g *shards) start() error {
	g.buses = map[*Member]*bus{}
	for i := range g.opts.Shards * (1 + g.opts.Replicas) {
		data, own, err := reservePair()
		if err != nil {
			return err
		}
		if err := g.add(&g.servers, i/(1+g.opts.Replicas), data, own); err != nil {
			return err
		}
	}
	for _, m := range g.servers {
		b, err := startBus(m, m.ports[1])
		if err != nil {
			return err
		}
		g.buses[m] = b
	}
	var masters, replicas []*Member
	for _, m := range g.servers {
		if m == g.firstMaster(m.Shard) {
			masters = append(masters, m)
		} else {
			replicas = append(replicas, m)
		}
		if err := writeLines(m.path(clusterFile), g.describe(m)); err != nil {
			return err
		}
	}
	return errors.Join(each(masters, (*Member).Restart), each(replicas, (*Member).Restart))
}

func (g *shards) firstMaster(shard int) *Member { return g.servers[shard*(1+g.opts.Replicas)] }

// describe returns the first nodes.conf of self.
func (g *shards) describe(self *Member) (lines []string) {
	for _, m := range g.servers {
		// With its master's epoch, a replica on Redis 6.2 could take over without raising it.
		role, epoch, slots := "slave "+g.firstMaster(m.Shard).ID, 0, ""
		if m == g.firstMaster(m.Shard) {
			role, epoch, slots = "master -", m.Shard+1, fmt.Sprintf(" %d-%d", m.Shard*Slots/g.opts.Shards, (m.Shard+1)*Slots/g.opts.Shards-1)
		}
		if m == self {
			role = "myself," + role
		}
		lines = append(lines, fmt.Sprintf("%s %s@%d %s 0 0 %d connected%s", m.ID, m.port, g.buses[m].port(), role, epoch, slots))
	}
	return append(lines, fmt.Sprintf("vars currentEpoch %d lastVoteEpoch 0", g.opts.Shards))
}

func (*shards) query() url.Values { return nil }

func (g *shards) settings(m *Member) []string {
	return []string{
		"cluster-enabled yes",
		fmt.Sprint("cluster-node-timeout ", g.opts.Timeout.Milliseconds()),
		fmt.Sprint("cluster-announce-bus-port ", g.buses[m].port()),
		"cluster-require-full-coverage no",
		"cluster-replica-validity-factor 0",  // However far it lags, a replica may take over.
		"cluster-allow-replica-migration no", // A member stays in its shard.
	}
}

// An opinion is what one member says of a master: a line of CLUSTER NODES.
type opinion struct {
	master *Member
	epoch  int
	slots  []string // Such as "7" and "9-12".
}

func (o opinion) has(slot int) bool {
	return slices.ContainsFunc(o.slots, func(span string) bool {
		ends := strings.Split(span, "-")
		first, err := strconv.Atoi(ends[0]) // Fails for the note of a migration.
		last, _ := strconv.Atoi(ends[len(ends)-1])
		return err == nil && first <= slot && slot <= last
	})
}

// view returns what m says of the masters, and whether it sees all members in good health.
func (g *shards) view(m *Member) (masters []opinion, well bool, err error) {
	text, err := redis.String(m.Do("CLUSTER", "NODES"))
	for _, other := range g.servers {
		for line := range strings.Lines(text) {
			if f := strings.Fields(line); f[0] == other.ID && strings.Contains(f[2], "master") {
				epoch, _ := strconv.Atoi(f[6])
				masters = append(masters, opinion{other, epoch, slices.DeleteFunc(f[8:], func(s string) bool { return s[0] == '[' })})
			}
		}
	}
	return masters, !strings.Contains(text, "fail") && !strings.Contains(text, "disconnected"), err
}

// latest returns the master with the highest epoch among those that fit.
func (g *shards) latest(fits func(opinion) bool) (*Member, error) {
	var best opinion
	var failure error
	for _, m := range g.servers {
		masters, _, err := g.view(m)
		failure = errors.Join(failure, err)
		for _, o := range masters {
			if fits(o) && o.epoch > best.epoch {
				best = o
			}
		}
	}
	if best.master == nil {
		return nil, errors.Join(errors.New("no member knows such a master"), failure)
	}
	return best.master, nil
}

func (g *shards) shardOf(slot int) (int, error) {
	m, err := g.latest(func(o opinion) bool { return o.has(slot) })
	if err != nil {
		return 0, fmt.Errorf("slot %d: %w", slot, err)
	}
	return m.Shard, nil
}

func (g *shards) masterOf(shard int) (*Member, error) {
	return g.latest(func(o opinion) bool { return o.master.Shard == shard })
}

// cutOff sets the member's timeout, as a master refuses writes once it has missed
// the others for that long. The bus does the rest.
func (g *shards) cutOff(m *Member, cut bool) error {
	timeout := g.opts.Timeout
	if cut {
		timeout = time.Hour
	}
	return m.run("CONFIG", "SET", "cluster-node-timeout", timeout.Milliseconds())
}

func (g *shards) replace(old *Member, how succession) (err error) {
	if how == afterFailure && g.opts.Shards >= 3 {
		return nil
	}
	args := []any{"FAILOVER"}
	if how != orderly {
		args = append(args, "TAKEOVER")
	}
	for _, m := range g.Peers(old) {
		if err = errors.Join(g.rejoin(m), m.run("CLUSTER", args...)); err == nil {
			break
		}
	}
	return err
}

// rejoin makes m a replica again if it is a master with no slots. A takeover leaves
// it so if the old master turns out to have a higher epoch, and slots that m did not know of.
func (g *shards) rejoin(m *Member) error {
	masters, _, err := g.view(m)
	if !slices.ContainsFunc(masters, func(o opinion) bool { return o.master == m && len(o.slots) == 0 }) {
		return err
	}
	master, err := g.masterOf(m.Shard)
	if err != nil {
		return err
	}
	return m.run("CLUSTER", "REPLICATE", master.ID)
}

func (g *shards) settle() error {
	if err := each(g.servers, g.rejoin); err != nil {
		return err
	}
	moving := len(g.unfinished()) > 0 // A master that imports a slot does not listen to news of it.
	var first []opinion
	for i, m := range g.servers {
		masters, well, err := g.view(m)
		if err != nil {
			return err
		}
		if i == 0 {
			first = masters
		}
		same := slices.EqualFunc(first, masters, func(a, b opinion) bool { return a.master == b.master && (moving || slices.Equal(a.slots, b.slots)) })
		info, err := fields(m.Do("CLUSTER", "INFO"))
		if err != nil || !well || !same || len(masters) != g.opts.Shards || info["cluster_state"] != "ok" {
			text, _ := redis.String(m.Do("CLUSTER", "NODES"))
			return errors.Join(fmt.Errorf("%s is not in step with its Cluster: its state is %q, and it sees\n%s", m.Addr(), info["cluster_state"], text), err)
		}
	}
	return each(g.servers, g.redial)
}

// redial mends a replica that has learned its master's new IP address from a third member. It would dial the old one for ever.
func (g *shards) redial(m *Member) error {
	master, err := g.masterOf(m.Shard)
	if err != nil || m == master || m.expect("replication", "master_host", master.port.ip().String()) == nil {
		return err
	}
	return m.run("CLUSTER", "REPLICATE", master.ID)
}

func (g *shards) close() {
	for _, b := range g.buses {
		b.close()
	}
}
