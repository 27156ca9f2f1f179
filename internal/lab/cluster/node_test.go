package cluster_test

import (
	"errors"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"go.uber.org/goleak"

	"github.com/redlock/redlock/internal/lab/cluster"
)

const (
	patience = 20 * time.Second       // For what must happen.
	quiet    = 100 * time.Millisecond // For what must not.
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, opts cluster.Options) *cluster.Cluster {
	t.Helper()
	if _, err := cluster.ServerBinary(); opts.Real && err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if opts.OwnClocks && cluster.CheckClocks() != nil && os.Getenv("CI") == "" {
		t.Skip(cluster.CheckClocks())
	}
	c, err := cluster.Start(1, opts)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// onBoth runs test on an embedded node and on a real one.
func onBoth(t *testing.T, test func(*testing.T, *cluster.Node)) {
	for name, opts := range map[string]cluster.Options{"embedded": {}, "real": {Real: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t, opts).Node(0))
		})
	}
}

// A client lets a test wait for a reply without a timeout closing the connection.
type client struct {
	redis.Conn
	replies chan any
}

func connect(t *testing.T, addr string) client {
	t.Helper()
	conn, err := redis.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	c := client{conn, make(chan any, 1000)}
	go func() {
		defer close(c.replies)
		for {
			reply, err := conn.Receive()
			if err != nil {
				return
			}
			c.replies <- reply
		}
	}()
	return c
}

func (c client) send(t *testing.T, cmd string, args ...any) {
	t.Helper()
	must(t, errors.Join(c.Send(cmd, args...), c.Flush()))
}

// next returns the next reply, or nil if the connection broke.
func (c client) next(t *testing.T) any {
	t.Helper()
	select {
	case reply := <-c.replies:
		return reply
	case <-time.After(patience):
		t.Fatal("no reply")
		return nil
	}
}

func (c client) expect(t *testing.T, want any) {
	t.Helper()
	if got := c.next(t); got != want {
		t.Fatalf("got reply %v, want %v", got, want)
	}
}

func (c client) ping(t *testing.T) {
	t.Helper()
	c.send(t, "PING")
	c.expect(t, "PONG")
}

func (c client) expectSilence(t *testing.T) {
	t.Helper()
	select {
	case reply := <-c.replies:
		t.Fatalf("got reply %v, want none", reply)
	case <-time.After(quiet):
	}
}

func do(t *testing.T, n *cluster.Node, cmd string, args ...any) any {
	t.Helper()
	reply, err := n.Do(cmd, args...)
	must(t, err)
	return reply
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for start := time.Now(); !ok(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func expectKeys(t *testing.T, n *cluster.Node, want ...string) {
	t.Helper()
	eventually(t, "keys are "+strings.Join(want, ","), func() bool {
		keys, err := n.Keys()
		must(t, err)
		return slices.Equal(keys, want)
	})
}

func info(t *testing.T, n *cluster.Node, field string) string {
	t.Helper()
	m := regexp.MustCompile(`(?m)^` + field + `:(.*)\r$`).FindSubmatch(do(t, n, "INFO").([]byte))
	if m == nil {
		t.Fatalf("INFO lacks %s", field)
	}
	return string(m[1])
}

func TestStoppedNodeRefusesAndReturnsEmpty(t *testing.T) {
	onBoth(t, func(t *testing.T, n *cluster.Node) {
		c := connect(t, n.Addr())
		c.send(t, "SET", "k", 1)
		c.expect(t, "OK")
		before := info(t, n, "run_id")

		must(t, n.Hang())
		c.send(t, "PING")
		n.Stop()
		c.expect(t, nil)
		if conn, err := net.Dial("tcp", n.Addr()); err == nil {
			conn.Close()
			t.Fatal("a stopped node accepted a connection")
		}
		if _, err := n.Do("PING"); !errors.Is(err, cluster.ErrStopped) {
			t.Fatalf("Do on a stopped node: %v", err)
		}

		must(t, n.Restart())
		connect(t, n.Addr()).ping(t)
		expectKeys(t, n)
		if info(t, n, "run_id") == before {
			t.Error("run_id survived a restart")
		}
		if up, err := strconv.Atoi(info(t, n, "uptime_in_seconds")); err != nil || up > 600 {
			t.Errorf("uptime after a restart: %d, %v", up, err)
		}
	})
}

func TestStoppedNodeKeepsItsPort(t *testing.T) {
	n := start(t, cluster.Options{}).Node(0)
	n.Stop()
	for range 20000 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		l.Close()
		if addr := l.Addr().String(); addr == n.Addr() || addr == n.ServerAddr() {
			t.Fatalf("%s was given away as a free port", addr)
		}
	}
}

func TestHungNodeRunsItsBacklogOnWaking(t *testing.T) {
	for _, opts := range []cluster.Options{{}, {Real: true}, {NoProxy: true}, {Real: true, NoProxy: true}} {
		n := start(t, opts).Node(0)
		must(t, n.Hang())
		c := connect(t, n.Addr())
		c.send(t, "SET", "k", 1)
		c.expectSilence(t)
		must(t, n.Heal())
		c.expect(t, "OK")
	}
}

func TestKeysExpireOnTimeAndNeverEarly(t *testing.T) {
	onBoth(t, func(t *testing.T, n *cluster.Node) {
		const ttl = 60 * time.Millisecond
		for _, db := range []int{3, 0} {
			do(t, n, "SELECT", db)
			do(t, n, "SET", "k", 1, "PX", 3600_000)
			eventually(t, "PTTL falls", func() bool { return do(t, n, "PTTL", "k").(int64) < 3599_990 })
			sent := time.Now()
			do(t, n, "EVAL", "return redis.call('PEXPIRE', KEYS[1], ARGV[1])", 1, "k", ttl.Milliseconds())
			eventually(t, "k expires", func() bool { return do(t, n, "GET", "k") == nil })
			if lived := time.Since(sent); lived < ttl-time.Millisecond {
				t.Fatalf("a key of %v lived %v", ttl, lived)
			}
		}
		do(t, n, "SET", "kept", 1, "PX", 50)
		do(t, n, "SET", "kept", 1)
		do(t, n, "SET", "unread", 1, "PX", 60)
		expectKeys(t, n, "kept")
	})
}

func TestEmbeddedNodeStartsOldAndAnswersInfoInScripts(t *testing.T) {
	n := start(t, cluster.Options{}).Node(0)
	if up, _ := strconv.Atoi(info(t, n, "uptime_in_seconds")); up < 366*24*3600 {
		t.Errorf("first uptime is %d s", up)
	}
	stats := string(do(t, n, "EVAL", "return redis.call('INFO', 'stats')", 0).([]byte))
	if !strings.Contains(stats, "evicted_keys:0\r\n") || strings.Contains(stats, "run_id") {
		t.Errorf("INFO stats is %q", stats)
	}
}

func TestSnapshotBringsBackOldData(t *testing.T) {
	n := start(t, cluster.Options{Real: true}).Node(0)
	do(t, n, "SET", "old", 1)
	must(t, n.Snapshot())
	do(t, n, "RENAME", "old", "new")
	must(t, n.Restart())
	expectKeys(t, n)
	must(t, n.RestartFromSnapshot())
	expectKeys(t, n, "old")
}

func TestPromotedReplicaMissesLaterWrites(t *testing.T) {
	n := start(t, cluster.Options{Real: true}).Node(0)
	do(t, n, "SET", "old", 1)
	must(t, n.StartReplica())
	c := connect(t, n.Addr())
	c.send(t, "RENAME", "old", "new")
	c.expect(t, "OK")

	must(t, n.Promote())
	c.expect(t, nil)
	c = connect(t, n.Addr())
	c.send(t, "DEL", "old")
	c.expect(t, int64(1))
	if strings.Trim(info(t, n, "master_replid2"), "0") == "" {
		t.Error("master_replid2 does not show the promotion")
	}
}

func TestEvictFollowsThePolicy(t *testing.T) {
	n := start(t, cluster.Options{Real: true, Args: cluster.Evicting("volatile-lru")}).Node(0)
	do(t, n, "SET", "lasting", 1)
	do(t, n, "SET", "volatile", 1, "EX", 3600)
	must(t, n.Evict())
	do(t, n, "SET", "later", 1)
	expectKeys(t, n, "lasting", "later")
	if got := info(t, n, "evicted_keys"); got != "1" {
		t.Errorf("evicted_keys is %s", got)
	}
}

func TestWhatCannotBeDoneIsAnError(t *testing.T) {
	embedded := start(t, cluster.Options{}).Node(0)
	plain := start(t, cluster.Options{Real: true, NoProxy: true}).Node(0)
	_, noNodes := cluster.Start(0, cluster.Options{})
	_, badArgs := cluster.Start(1, cluster.Options{Real: true, Args: []string{"--no-such-setting", "1"}})
	for want, err := range map[string]error{
		"at least one node": noNodes,
		"no-such-setting":   badArgs,
		"real servers":      embedded.Snapshot(),
		"proxies":           plain.StartReplica(),
		"no replica":        plain.Promote(),
		"no snapshot":       plain.RestartFromSnapshot(),
		"noeviction":        plain.Evict(),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}
