package test

// What clients cost the servers in connections and bytes. Each test counts on real servers, at two sizes.

import (
	"context"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/node"
)

// idleAfter is how long after its last call a client that is on no roll begins to back off.
const idleAfter = 5 * time.Second

// switchboard is a Config.Dial that counts, and can lead an address elsewhere.
type switchboard struct {
	dials, open, sent atomic.Int64
	era               atomic.Int64 // Raising it drops the open connections in silence.
	routes            sync.Map     // From address to address.
}

func (b *switchboard) carry(config redlock.Config) redlock.Config {
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		b.dials.Add(1)
		if to, moved := b.routes.Load(addr); moved {
			addr, _ = to.(string)
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		b.open.Add(1)
		return countedConn{forgottenConn{conn, b.era.Load(), &b.era}, b, sync.OnceFunc(func() { b.open.Add(-1) })}, nil
	}
	return config
}

type countedConn struct {
	net.Conn
	board  *switchboard
	closed func()
}

func (c countedConn) Write(p []byte) (int, error) {
	c.board.sent.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func TestIdleClientsBackOffWhileTheMasterIsDown(t *testing.T) {
	t.Parallel()
	type outage struct {
		client  func(redlock.Config) *redlock.Client
		master  *cluster.Node
		mend    func() error
		perLook int // The dials of one attempt, at most.
	}
	group := func(options cluster.GroupOptions, perLook int) func(*testing.T) outage {
		return func(t *testing.T) outage {
			g := StartGroups(t, options)
			return outage{g.Client, masterOf(t, g.Each[0], homeSlot).Node, g.Each[0].Heal, perLook}
		}
	}
	SideBySide(t, map[string]func(*testing.T) outage{
		"plain": func(t *testing.T) outage {
			s := Start(t, 1, RealNodes)
			return outage{s.Client, s.Node(0), s.Node(0).Restart, 1}
		},
		"sentinel": group(calm(cluster.GroupOptions{}), 4),
		"cluster":  group(threeShards, 3),
	}, func(t *testing.T, start func(*testing.T) outage) {
		// A client that hurries makes 24 attempts in the window.
		const settle, window, mostAttempts = 3 * time.Second, 6 * time.Second, 3
		o, crowds := start(t), map[int]*switchboard{3: {}, 30: {}}
		var clients []*redlock.Client
		for size, board := range crowds {
			for range size {
				clients = append(clients, o.client(board.carry(redlock.Config{NoRestartGuard: true})))
			}
		}
		Together(t, len(clients), func(i int) error { return clients[i].Ready(Bounded(t)) })
		o.master.Stop()
		time.Sleep(idleAfter + settle)
		for _, board := range crowds {
			board.dials.Store(0)
		}
		time.Sleep(window)
		for size, board := range crowds {
			dials, most := int(board.dials.Load()), size*mostAttempts*o.perLook
			if t.Logf("%d idle clients dialled %d times in %v", size, dials, window); dials > most {
				t.Errorf("want at most %d", most)
			}
		}

		WantText(t, Denial(t, clients[0].Mutex("job").TryLock, redlock.ErrNoQuorum), "refused")
		Must(t, o.mend())
		for _, client := range clients[1:] { // Nearly all are in the middle of a long pause.
			Unlock(t, TryLock(t, client.Mutex("job")))
		}
	})
}

// steady checks in twice a second, and takes no stall of a busy machine for a dropped connection.
var steady = redlock.Config{RestartGuard: ShortSpan, TTL: LongSpan}

// quietestCheckIns returns the fewest dials in the time of four check-ins, of a few tries. A stall makes a survey dial everybody.
func quietestCheckIns(board *switchboard, wanted int64) (dials int64) {
	for try := 0; try == 0 || try < 5 && dials > wanted; try++ {
		before := board.dials.Load()
		time.Sleep(2 * time.Second)
		dials = board.dials.Load() - before
	}
	return dials
}

// judgesOf returns the addresses of the Sentinels, or of the masters of a Cluster but the one that has the locks.
func judgesOf(t *testing.T, group *cluster.Group) (addrs []string) {
	for _, m := range group.Members() {
		if (m.Shard < 0) == (len(group.Sentinels()) > 0) && m != masterOf(t, group, homeSlot) {
			addrs = append(addrs, m.Addr())
		}
	}
	return addrs
}

func TestCheckInDialsOnlyTheMasterAndTheListedAddresses(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]cluster.GroupOptions{
		"3 Sentinels": calm(sentinelGroup),
		"3 shards":    threeShards,
		"12 shards":   calm(cluster.GroupOptions{Shards: 12}),
	}, func(t *testing.T, options cluster.GroupOptions) {
		const most, own = 5 * 2, 2 // A fifth check-in may reach into the time. The client's own connections are to the master.
		g, group := startGroup(t, options, steady)
		unlisted, board, config := int64(max(options.Shards, 3)-1), new(switchboard), steady
		config.Nodes = []string{entryOf(options, judgesOf(t, group)[:1])}
		client := g.Client(board.carry(config))
		lease := Lock(t, client.Mutex("job"))
		dials := quietestCheckIns(board, most)
		if t.Logf("%d dials in four check-ins", dials); dials == 0 || dials > most {
			t.Errorf("want 1 to %d", most)
		}
		Eventually(t, "one connection to each other judge is open", func() bool { return board.open.Load() == own+unlisted })
		Unlock(t, lease)
		Eventually(t, "the idle client has closed them", func() bool { return board.open.Load() == own })
		Lock(t, client.Mutex("job"))
		Must(t, client.Close())
		Eventually(t, "the closed client has no connection", func() bool { return board.open.Load() == 0 })
	})
}

var calmGroups = map[string]cluster.GroupOptions{"sentinel": calm(sentinelGroup), "cluster": threeShards}

// Waiting for a dropped connection to time out would take longer than the lease lasts.
func TestLeaseOutlivesJudgesConnectionsThatWereDroppedInSilence(t *testing.T) {
	t.Parallel()
	SideBySide(t, calmGroups, func(t *testing.T, options cluster.GroupOptions) {
		g, group := startGroup(t, options, steady)
		board, master := new(switchboard), masterOf(t, group, homeSlot).Addr()
		config := board.carry(steady)
		config.Nodes = []string{entryOf(options, judgesOf(t, group)[:1])}
		toJudges := config.Dial
		config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == master {
				return new(net.Dialer).DialContext(ctx, network, addr)
			}
			return toJudges(ctx, network, addr)
		}
		client := g.Client(config)
		lease := Lock(t, client.Mutex("job"))
		AwaitRemembered(t, client)
		board.era.Add(1)
		AwaitRenewal(t, lease, time.Now().Add(2*steady.RestartGuard))
		Eventually(t, "the dropped connections are closed", func() bool { return board.open.Load() <= 3 })
	})
}

// The old group runs on, agrees with itself, and keeps its connections.
func TestKeptConnectionsDoNotHideThatAnAddressLeadsToAnotherGroup(t *testing.T) {
	t.Parallel()
	SideBySide(t, calmGroups, func(t *testing.T, options cluster.GroupOptions) {
		g := StartGroups(t, options, options)
		old, next := judgesOf(t, g.Each[0]), judgesOf(t, g.Each[1])
		for name, listed := range map[string][]string{"an alias": {"group.test:1"}, "a member": old[:1], "several members": old} {
			board := new(switchboard)
			board.routes.Store("group.test:1", old[0])
			config := redlock.Config{Prefix: "{redlock}" + name, RestartGuard: ShortSpan, NoRestartGuard: true, Nodes: []string{entryOf(options, listed)}}
			client := g.Client(board.carry(config))
			Lock(t, client.Mutex("job"))
			time.Sleep(time.Second) // Two check-ins.
			for i, addr := range listed {
				board.routes.Store(addr, next[i])
			}
			Eventually(t, "the client locks in the other group, with "+name, func() bool {
				lease, err := client.Mutex("probe").TryLock(Bounded(t))
				if err != nil {
					return false
				}
				defer lease.Unlock(Bounded(t)) //nolint:errcheck // It may be from just before the move.
				keys, _ := masterOf(t, g.Each[1], homeSlot).Keys()
				return slices.Contains(keys, config.Prefix+"probe")
			})
			Must(t, client.Close())
		}
	})
}

// A new client that reaches only the moved address would lock in the other group.
func TestVeryNextSurveySeesThatOneListedAddressHasMoved(t *testing.T) {
	t.Parallel()
	SideBySide(t, calmGroups, func(t *testing.T, options cluster.GroupOptions) {
		g := StartGroups(t, options, options)
		listed, next := judgesOf(t, g.Each[0])[:2], judgesOf(t, g.Each[1])
		for _, moved := range listed {
			board := new(switchboard)
			address, err := node.ParseAddress(entryOf(options, listed))
			Must(t, err)
			dialer := &node.Dialer{Address: address, Timeout: Patience, Keep: Patience, Dial: board.carry(redlock.Config{}).Dial}
			t.Cleanup(dialer.Close)
			connect := func() error {
				time.Sleep(Promptly) // The last survey is over, and too old to be used again.
				conn, err := dialer.Connect(t.Context(), homeSlot, 0)
				if err == nil {
					conn.Close()
				}
				return err
			}
			Must(t, connect())
			Must(t, connect())
			board.routes.Store(moved, next[0])
			WantText(t, connect(), "belong to different groups")
		}
	})
}

func entryOf(options cluster.GroupOptions, addrs []string) string {
	query := url.Values{"addr": addrs[1:]}
	if options.Shards == 0 {
		query.Set("master_name", cluster.MasterName)
	}
	return "redis://" + addrs[0] + "?" + query.Encode()
}

// Each client does what `redlock run` does.
func TestShortLivedClientsSendNoScriptThatTheNodeHas(t *testing.T) {
	t.Parallel()
	const mostBytes = 8 << 10 // For each client. The vet script alone has more.
	s := Start(t, 1, RealNodes)
	sentBy := func(clients int) int {
		board := new(switchboard)
		for range clients {
			client := s.Client(board.carry(redlock.Config{}))
			Unlock(t, Lock(t, client.Mutex("job")))
			Must(t, client.Close())
		}
		return int(board.sent.Load())
	}
	for _, clients := range []int{1, 10} {
		sent := sentBy(clients)
		if t.Logf("%d clients sent %d bytes", clients, sent); sent > clients*mostBytes {
			t.Errorf("want at most %d each", mostBytes)
		}
	}
	s.Do(0, "SCRIPT", "FLUSH")
	if first, second := sentBy(1), sentBy(1); first < 10*mostBytes || second > mostBytes {
		t.Errorf("after SCRIPT FLUSH one client sent %d bytes and the next %d, want the scripts from the first alone", first, second)
	}
}
