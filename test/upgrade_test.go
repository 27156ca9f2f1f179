package test

// Real clients of the last release of format 1, before, beside and after today's.

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

// What each version is told of a node that the other has.
const olderVersion, newerVersion = "in use by clients of an older version", "newer version"

// A side is a client of one version, with links of its own.
type side struct {
	party
	links   cluster.Links
	refusal string
}

func TestVersionsNeverHoldALockTogether(t *testing.T) {
	t.Parallel()
	type meeting struct {
		nodes    int
		oldHolds bool
		event    string
	}
	meetings := map[string]meeting{}
	for holder, oldHolds := range map[string]bool{"the release": true, "today's": false} {
		for _, m := range []meeting{
			{1, oldHolds, "holder finds the restart"}, {1, oldHolds, "rival finds the restart"},
			{3, oldHolds, "holder finds the restart"}, {3, oldHolds, "rival finds the restart"}, {3, oldHolds, "rival finds one restart"},
		} {
			meetings[fmt.Sprintf("%s holds %d, %s", holder, m.nodes, m.event)] = m
		}
	}
	SideBySide(t, meetings, func(t *testing.T, m meeting) {
		s, job := StartGuarded(t, m.nodes, OldNodes()), driver.Lock{Name: "job"}
		join := func(old bool) side {
			links, err := s.NewLinks()
			Must(t, err)
			settings := driver.Settings{Nodes: links.Addrs(), TTL: ShortSpan, RestartGuard: ShortSpan}
			if old {
				return side{released(t, settings), links, newerVersion}
			}
			return side{today(t, settings), links, olderVersion}
		}
		holder := join(m.oldHolds)
		lease := holder.lock(job)
		rival := join(!m.oldHolds)
		wantKept := func() {
			t.Helper()
			if rival.awaitRefusal(job, rival.refusal); !holder.holds(lease) {
				t.Fatal("the holder has lost its lease")
			}
		}
		wantFollower := func(next driver.Reply) {
			t.Helper()
			if next.Fence <= lease.Fence {
				t.Fatalf("fence %d follows %d", next.Fence, lease.Fence)
			}
		}
		wantKept()

		switch m.event {
		case "holder finds the restart":
			rival.stop()
			s.Each(s.All(), (*cluster.Node).Restart)
			s.AwaitKey("job", true, s.All()...)
			Eventually(t, "the holder is listed", func() bool {
				return !slices.ContainsFunc(s.All(), func(i int) bool { return field(s, i, "lists")+field(s, i, "~lists") == "" })
			})
			rival = join(!m.oldHolds)
		case "rival finds one restart":
			holder.links[0].Partition()
			Must(t, s.Node(0).Restart())
			rival.awaitRefusal(job, "restart guard")
			holder.links.Heal()
		case "rival finds the restart":
			holder.links.Partition()
			s.Each(s.All(), (*cluster.Node).Restart)
			rival.awaitRefusal(job, "restart guard")
			if wantFollower(rival.lock(job)); holder.holds(lease) {
				t.Fatal("two leases are valid")
			}
			holder.links.Heal()
			holder.awaitRefusal(job, holder.refusal)
			return
		}
		wantKept()

		holder.must(driver.Request{Op: driver.Unlock, Lease: lease.Lease})
		if holder.stop(); !m.oldHolds { // The way back, as CHANGELOG.md has it.
			rival.stop()
			time.Sleep(ShortSpan)
			s.DoAll("DEL", stateKey, "_redlock:crowds")
			rival = join(true)
		}
		wantFollower(rival.lock(job))
	})
}

// A brittleConn breaks after some writes.
type brittleConn struct {
	net.Conn
	writes int64
	breaks *atomic.Int64
}

func (c *brittleConn) Write(p []byte) (int, error) {
	if c.writes--; c.writes == 0 {
		c.breaks.Add(1)
		c.Close()
	}
	return c.Conn.Write(p)
}

func TestLargeNodeIsConvertedByCrashingClientsWhileItIsFull(t *testing.T) {
	t.Parallel()
	const count, prefix, longer = 2000, "a*", "a*b:"
	s := StartGuarded(t, 1, OldNodes())
	settings := driver.Settings{Nodes: s.Addrs(), Prefix: longer, TTL: LongSpan, RestartGuard: LongSpan}
	neighbour := released(t, settings)
	neighbour.lock(driver.Lock{Name: "job"})
	theirs := s.Value(0, longer+"job")
	settings.Prefix = prefix
	old := released(t, settings)
	var calls []<-chan driver.Reply
	for i := range count {
		for _, lock := range []driver.Lock{
			{Name: fmt.Sprintf("%03x", i)}, {Kind: redlock.KindRead, Name: "readers", Label: fmt.Sprint(i)},
		} {
			calls = append(calls, old.start(driver.Request{Op: driver.Wait, Lock: lock}))
		}
	}
	for _, call := range calls {
		succeeded(t, call)
	}
	old.lock(driver.Lock{Kind: redlock.KindSemaphore, Name: "pool", Permits: count + 1, Weight: count})
	old.lock(driver.Lock{Name: "b:ours"})
	old.stop()
	s.Do(0, "HDEL", prefix+stateKey, "lists")
	before, err := redis.StringMap(s.Do(0, "HGETALL", prefix+stateKey), nil)
	Must(t, err)

	s.Do(0, "CONFIG", "SET", "maxmemory", 1)
	var dials, breaks atomic.Int64
	config := settings.Config()
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &brittleConn{conn, 7 * dials.Add(1), &breaks}, err
	}
	converters := []*redlock.Client{s.Client(config), s.Client(config), s.Client(config)}
	Eventually(t, "the node is converted", func() bool {
		return strings.HasPrefix(fmt.Sprintf("%s", s.Do(0, "HGET", prefix+stateKey, "record")), "2 ")
	})
	for _, client := range converters {
		Must(t, client.Close())
	}
	if s.Do(0, "CONFIG", "SET", "maxmemory", 0); breaks.Load() < 6 {
		t.Errorf("only %d connections broke, so the steps were few and long", breaks.Load())
	}

	after, err := redis.StringMap(s.Do(0, "HGETALL", prefix+stateKey), nil)
	Must(t, err)
	for name, mark := range before {
		if len(name) == 3 && (after["~"+name] != mark || after["~bounds"] < mark) || name != "record" && after[name] != "" {
			t.Fatalf("the field %q had %q, and now has %q; its new field has %q", name, mark, after[name], after["~"+name])
		}
	}
	if keys := s.Keys(0); len(keys) != count+7 || s.Value(0, longer+"job") != theirs {
		t.Errorf("there are %d keys, and the neighbour's has %q", len(keys), s.Value(0, longer+"job"))
	}
	client, holders := s.Connect(settings.Config()), 0
	for status, err := range client.List(Bounded(t), "") {
		Must(t, err)
		holders += len(status.Holders)
	}
	if holders != 2*count+2 {
		t.Errorf("%d holders are shown, want %d", holders, 2*count+2)
	}
	Obtain(t, client.Semaphore("pool", count+1).TryLock)
	WantDenied(t, client.Semaphore("pool", count+1).TryLock, redlock.ErrHeld)
}

func TestPartitionsOfAClusterAreConverted(t *testing.T) {
	t.Parallel()
	g := StartGroups(t, cluster.GroupOptions{Shards: 2})
	settings := driver.Settings{Nodes: g.Each.Addrs(), Partitions: 4, TTL: LongSpan, RestartGuard: ShortSpan, NoRestartGuard: true}
	old, leases := released(t, settings), map[string]driver.Reply{}
	for name := range strings.SplitSeq("abcdefghijkl", "") {
		lease := old.lock(driver.Lock{Name: name})
		lease.Handle = old.must(driver.Request{Op: driver.Detach, Lease: lease.Lease}).Handle
		leases[name] = lease
	}
	old.stop()
	client := g.Client(settings.Config())
	Unlock(t, Lock(t, client.Mutex("first")))
	for name, before := range leases {
		Eventually(t, "its partition is converted", func() bool {
			status, err := client.Inspect(Bounded(t), name)
			return err == nil && len(status.Holders) == 1
		})
		if lease := Obtain(t, resuming(client.Mutex(name), before.Handle)); lease.Fence() <= before.Fence {
			t.Errorf("fence %d follows %d", lease.Fence(), before.Fence)
		}
	}
	released(t, settings).awaitRefusal(driver.Lock{Name: "late"}, newerVersion)
}
