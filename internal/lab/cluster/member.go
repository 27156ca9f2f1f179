// A member is one server of a group. Clients learn its address from the group,
// so no proxy stands before it unless they dial by Routes.

package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Do, replication and migration log in to data servers as a user of their own, as do
// the Sentinels. So a test may change the default user as it likes.
const (
	operatorUser = "operator"
	ownPassword  = "loopback"
)

// A Member is a data server or a Sentinel. Of Node it has Addr, Do, Keys, Stop,
// Hang, Snapshot and Evict. It has no Link, and no standby can take its address.
type Member struct {
	*Node
	// Shard is counted from zero. It is -1 for a Sentinel.
	Shard int
	// ID is the member's name in a Redis Cluster, or a Sentinel's first id.
	ID string

	group        *Group
	cut, lagging atomic.Bool
	blank        atomic.Bool // It runs without its nodes.conf.
}

func newMember(g *Group, shard int, ports []*port) *Member {
	var id [20]byte
	rand.Read(id[:])
	n := &Node{opts: Options{Real: true, Binary: g.opts.Binary, Args: g.opts.Args}, login: []any{operatorUser, ownPassword}, port: ports[0], ports: ports}
	return &Member{Node: n, Shard: shard, ID: fmt.Sprintf("%x", id), group: g}
}

func (m *Member) path(file string) string { return filepath.Join(m.dir, file) }

func writeLines(path string, lines []string) error {
	return os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

// Restart crashes the member if it is running, and starts it again. It keeps what
// it knew of the group, but no data, and no longer lags. A master that has been
// replaced comes back as a replica.
func (m *Member) Restart() error {
	m.Stop()
	m.lagging.Store(false)
	if m.Shard >= 0 {
		err := writeLines(m.config, append(m.group.manager.settings(m),
			"user "+operatorUser+" on >"+ownPassword+" ~* &* +@all",
			"masteruser "+operatorUser, "masterauth "+ownPassword,
			"requirepass "+strconv.Quote(m.group.opts.Password)))
		if err != nil {
			return err
		}
	}
	return m.Node.Restart()
}

// AwaitServing returns once the member runs commands. A master of a Redis Cluster refuses them for 2 s after it starts.
func (m *Member) AwaitServing() error {
	if m.group.opts.Shards == 0 {
		return nil
	}
	return eventually(func() error {
		info, err := fields(m.Do("CLUSTER", "INFO"))
		if err == nil && info["cluster_state"] != "ok" {
			err = errors.New("the Cluster is down")
		}
		return err
	})
}

// CutOff parts a member from those that are not cut off, until Heal. Clients still
// reach it, and replication goes on. A master stays writable after it has been
// replaced, and a Sentinel goes on naming the old master.
func (m *Member) CutOff() error {
	m.cut.Store(true)
	return m.group.manager.cutOff(m, true)
}

func parted(a, b *Member) bool { return a.cut.Load() != b.cut.Load() }

// Lag makes a replica miss every later write, until Heal. It can still be promoted,
// but by Sentinels only for ten times GroupOptions.Timeout, and in a Redis Cluster
// not by Switchover.
func (m *Member) Lag() error {
	if m.Shard < 0 {
		return errors.New("a Sentinel holds no data")
	}
	m.lagging.Store(true)
	return errors.Join(m.run("CONFIG", "SET", "masterauth", "wrong"), m.run("CLIENT", "KILL", "TYPE", "master"))
}

// Heal undoes Stop, Hang, CutOff and Lag, and in a Redis Cluster Forget. Group.Heal also waits for the group.
func (m *Member) Heal() error {
	if err := errors.Join(m.wake(), m.regainFile()); err != nil {
		return err
	}
	err := m.run("PING")
	if errors.Is(err, ErrStopped) {
		err = m.Restart()
	}
	if m.cut.Swap(false) {
		err = errors.Join(err, m.group.manager.cutOff(m, false))
	}
	if m.lagging.Swap(false) {
		err = errors.Join(err, m.run("CONFIG", "SET", "masterauth", ownPassword))
	}
	return err
}

func (m *Member) wake() error { return m.Node.Heal() }

// run is Do for a command whose reply does not matter.
func (m *Member) run(cmd string, args ...any) error {
	if _, err := m.Do(cmd, args...); err != nil {
		return fmt.Errorf("%s on %s: %w", cmd, m.Addr(), err)
	}
	return nil
}

// fields reads a reply that has a "name:value" on each line.
func fields(reply any, err error) (map[string]string, error) {
	text, err := redis.String(reply, err)
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			values[name] = value
		}
	}
	return values, err
}

// Info returns the fields of one section of INFO.
func (n *Node) Info(section string) (map[string]string, error) { return fields(n.Do("INFO", section)) }

// expect checks pairs of a name and a value against a section of INFO.
func (m *Member) expect(section string, pairs ...string) error {
	info, err := m.Info(section)
	for ; err == nil && len(pairs) > 0; pairs = pairs[2:] {
		if info[pairs[0]] != pairs[1] {
			err = fmt.Errorf("%s has %s %q, not %q", m.Addr(), pairs[0], info[pairs[0]], pairs[1])
		}
	}
	return err
}

// CPU returns the processor time that a real server has used since it started.
func (n *Node) CPU() (time.Duration, error) {
	info, err := n.Info("cpu")
	if err != nil {
		return 0, err
	}
	system, err := time.ParseDuration(info["used_cpu_sys"] + "s")
	user, err2 := time.ParseDuration(info["used_cpu_user"] + "s")
	return system + user, errors.Join(err, err2)
}

// Routes says which address to dial in the place of a member's own.
type Routes map[string]string

// Routes leads a client through the links of Group.NewLinks.
func (ls Links) Routes() Routes {
	routes := Routes{}
	for _, l := range ls {
		l.mu.Lock()
		routes[l.target] = l.addr
		l.mu.Unlock()
	}
	return routes
}

// Dial suits Config.Dial. An address with no route is dialled as it is.
func (r Routes) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if link, ok := r[addr]; ok {
		addr = link
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}
