// Members that return as pods do: at a new IP address, or without their files.

package cluster

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"

	"github.com/gomodule/redigo/redis"
)

// ErrOneLoopback is the error of Move and Recreate on a system that has only 127.0.0.1, such as macOS.
var ErrOneLoopback = errors.New("needs more loopback addresses than 127.0.0.1")

var errNoSentinel = errors.New("under Sentinel only a Sentinel can return without its file")

// Move is Restart at a new IP address, with the same port and files. The member's links follow it, but Routes must
// be taken again. A Redis Cluster must have no TLS. Under Sentinel, a data server must be a replica until MoveBack.
func (m *Member) Move() error { return m.moveTo(m.port.moves.Load() + 1) }

// MoveBack is Move to the member's first address.
func (m *Member) MoveBack() error { return m.moveTo(0) }

// watched reports whether m is a data server under Sentinel.
func (m *Member) watched() bool { return m.Shard >= 0 && m.group.opts.Shards == 0 }

func (m *Member) moveTo(place uint32) error {
	if err := m.takeIP(place); err != nil {
		return err
	}
	if m.watched() {
		return m.Restart()
	}
	if g, isCluster := m.group.manager.(*shards); isCluster {
		if err := g.buses[m].follow(); err != nil {
			return err
		}
		return m.Restart()
	}
	file, err := os.ReadFile(m.config)
	if err != nil {
		return err
	}
	return m.restartWith([]string{string(file)})
}

// Forget restarts a Sentinel without its file. It has a new id, names the group's first
// master, and knows no other member until it hears of them. If it was cut off, it still is.
//
// A member of a Redis Cluster returns with a new id, no slots and no peers, until Heal gives it its file back.
func (m *Member) Forget() error { return m.ForgetAllBut(m.group.servers[0]) }

// ForgetAllBut is Forget, after which a Sentinel names that master.
func (m *Member) ForgetAllBut(master *Member) error {
	if m.watched() {
		return errNoSentinel
	}
	if m.Stop(); m.Shard >= 0 {
		return m.restartBlank()
	}
	lines := (&sentinels{m.group}).template(m, master)
	if m.cut.Load() {
		login := "nopass"
		if password := m.group.opts.SentinelPassword; password != "" {
			login = strconv.Quote(">" + password)
		}
		lines = append(lines, "user default on "+login+" ~* &* +@all -publish")
	}
	return m.restartWith(lines)
}

// The file in which a member of a Redis Cluster has the whole, and where Forget keeps it.
const clusterFile, keptFile = "nodes.conf", "nodes.kept"

func (m *Member) restartBlank() (err error) {
	if m.blank.Swap(true) {
		err = os.Remove(m.path(clusterFile))
	} else {
		err = os.Rename(m.path(clusterFile), m.path(keptFile))
	}
	if err != nil {
		return err
	}
	return m.Restart()
}

// regainFile stops a member that restartBlank started, and puts its file back.
func (m *Member) regainFile() error {
	if !m.blank.Swap(false) {
		return nil
	}
	m.Stop()
	return os.Rename(m.path(keptFile), m.path(clusterFile))
}

// Recreate is Forget for a Sentinel, at a new IP address. The other Sentinels go on counting the old one, until Group.Heal.
func (m *Member) Recreate() error {
	if m.Shard >= 0 {
		return errors.New("only a Sentinel can be recreated")
	}
	if err := m.takeIP(m.port.moves.Load() + 1); err != nil {
		return err
	}
	return m.Forget()
}

// AwaitKnown returns once the other Sentinels list m at its present address.
func (m *Member) AwaitKnown() error {
	lists := func(reply any) bool {
		state, _ := redis.StringMap(reply, nil)
		return net.JoinHostPort(state["ip"], state["port"]) == m.port.String()
	}
	return each(m.group.sentinels, func(s *Member) error {
		return eventually(func() error {
			others, err := redis.Values(s.Do("SENTINEL", "SENTINELS", MasterName))
			if err == nil && s != m && !slices.ContainsFunc(others, lists) {
				err = fmt.Errorf("the Sentinel %s does not list %s", s.Addr(), m.Addr())
			}
			return err
		})
	})
}

// takeIP stops m, and gives its ports the IP address that they have after so many moves.
func (m *Member) takeIP(moves uint32) error {
	probe, err := net.ListenPacket("udp", "127.0.0.2:0") // With TCP it could take another member's port.
	if err != nil {
		return ErrOneLoopback
	}
	probe.Close()
	m.Stop()
	m.port.moves.Store(moves)
	if g, isCluster := m.group.manager.(*shards); isCluster {
		g.buses[m].at.moves.Store(moves)
		g.buses[m].target.moves.Store(moves)
	}
	return nil
}

// restartWith starts a Sentinel from those lines.
func (m *Member) restartWith(lines []string) error {
	if err := writeLines(m.config, append(lines, "sentinel announce-ip "+m.port.ip().String())); err != nil {
		return err
	}
	return m.Restart()
}

// mendList resets Sentinel s if its list has a member that is gone.
func (g *sentinels) mendList(s *Member, list []any) error {
	for _, reply := range list {
		state, _ := redis.StringMap(reply, nil)
		addr := net.JoinHostPort(state["ip"], state["port"])
		if !slices.ContainsFunc(g.Members(), func(m *Member) bool { return m.port.String() == addr }) {
			return errors.Join(fmt.Errorf("the Sentinel %s still lists %s", s.Addr(), addr), s.run("SENTINEL", "RESET", MasterName))
		}
	}
	return nil
}

// knowsAll checks that Sentinel s lists every member. It learns of a replica only once that follows the master.
func (g *sentinels) knowsAll(s *Member) error {
	state, err := redis.StringMap(s.Do("SENTINEL", "MASTER", MasterName))
	replicas, others := state["num-slaves"], state["num-other-sentinels"]
	if err == nil && (replicas != strconv.Itoa(g.opts.Replicas) || others != strconv.Itoa(sentinelCount-1)) {
		err = fmt.Errorf("the Sentinel %s knows %s replicas and %s Sentinels", s.Addr(), replicas, others)
	}
	return err
}
