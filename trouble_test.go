package redlock_test

// A server in trouble costs one vote, says why, and is not hammered.

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

// meter counts a client's dials of one address, and its writes to it.
type meter struct {
	addr     string
	requests atomic.Int64
}

type meteredConn struct {
	net.Conn
	*meter
}

func (m *meter) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if addr != m.addr {
		return conn, err
	}
	if m.requests.Add(1); err != nil {
		return nil, err
	}
	return meteredConn{conn, m}, nil
}

func (c meteredConn) Write(p []byte) (int, error) {
	c.requests.Add(1)
	return c.Conn.Write(p)
}

// wantNoHotLoop watches a Lock that cannot succeed. Four dials a second, each
// with a greeting, and the waiter's polls come to about 40 requests.
func (m *meter) wantNoHotLoop(t *testing.T, client *redlock.Client) {
	t.Helper()
	began, before := time.Now(), m.requests.Load()
	denied(t, client.Mutex("job", redlock.WithWait(time.Second)).Lock, redlock.ErrNoQuorum)
	time.Sleep(time.Second - time.Since(began)) // If it failed at once.
	if requests, spent := m.requests.Load()-before, time.Since(began); float64(requests) > 100*spent.Seconds() {
		t.Fatalf("%d requests in %v", requests, spent)
	}
}

// blames checks that TryLock comes to fail with a NodeError for addr that contains cause.
func blames(t *testing.T, client *redlock.Client, addr, cause string) {
	t.Helper()
	var last error
	defer func() {
		if t.Failed() {
			t.Log("the last error: ", last)
		}
	}()
	eventually(t, "the error gives "+cause, func() bool {
		last = denial(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum)
		return strings.Contains(last.Error(), cause)
	})
	says(t, last, addr, cause)
	if _, ok := errors.AsType[*redlock.NodeError](last); !ok {
		t.Fatal("it has no NodeError")
	}
}

// trouble afflicts node 0, and returns the cure.
type trouble func(r *rig) (cure func())

// setting is a trouble that CONFIG SET brings and takes away.
func setting(name, bad, good string, dropClients bool) trouble {
	return func(r *rig) func() {
		r.tell(0, "CONFIG", "SET", name, bad)
		if dropClients {
			r.tell(0, "CLIENT", "KILL", "TYPE", "normal")
		}
		return func() { r.tell(0, "CONFIG", "SET", name, good) }
	}
}

func (r *rig) dataDir() string {
	config, err := redis.StringMap(r.Node(0).Do("CONFIG", "GET", "dir"))
	must(r.t, err)
	return config["dir"]
}

// slowLoad makes a server dawdle over its append-only file. It answers every
// thousand commands there, but only every 2 MB of a snapshot.
var slowLoad = []string{"--appendonly", "yes", "--appendfsync", "no", "--key-load-delay", "100"}

func loading(r *rig) func() {
	dir, restarted := r.dataDir(), make(chan error, 1)
	r.Node(0).Stop()
	must(r.t, os.RemoveAll(filepath.Join(dir, "appendonlydir")))
	file, err := os.Create(filepath.Join(dir, "appendonly.aof"))
	must(r.t, err)
	r.t.Cleanup(func() { file.Close() })
	_, err = file.WriteString(strings.Repeat("*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n", 200_000))
	must(r.t, err)
	go func() { restarted <- r.Node(0).Restart() }()
	return func() { must(r.t, errors.Join(file.Truncate(0), <-restarted)) }
}

func lackingReplicas(r *rig) func() {
	if r.infoNumber(0, "redis_version:") < 7 {
		r.t.Skip("this server lets scripts write regardless")
	}
	return setting("min-replicas-to-write", "1", "0", false)(r)
}

func busy(r *rig) func() {
	r.tell(0, "CONFIG", "SET", "lua-time-limit", 500)
	conn, err := redis.Dial("tcp", r.Node(0).Addr())
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	must(r.t, errors.Join(conn.Send("EVAL", "while true do end", 0), conn.Flush()))
	return func() { r.tell(0, "SCRIPT", "KILL") }
}

func failingDisk(r *rig) func() {
	must(r.t, os.Remove(r.dataDir()))
	r.tell(0, "CONFIG", "SET", "save", "3600 1")
	r.tell(0, "BGSAVE")
	return func() { r.tell(0, "CONFIG", "SET", "save", "") }
}

func demoted(r *rig) func() {
	host, port, _ := strings.Cut(r.Node(1).Addr(), ":")
	r.tell(0, "REPLICAOF", host, port)
	return func() { r.tell(0, "REPLICAOF", "NO", "ONE") }
}

func changedPassword(r *rig) func() {
	r.tell(0, "ACL", "SETUSER", "app", "resetpass", ">changed")
	r.tell(0, "CLIENT", "KILL", "USER", "app")
	return func() { r.tell(0, "ACL", "SETUSER", "app", ">pw") }
}

func TestServerInTroubleCostsOneVote(t *testing.T) {
	t.Parallel()
	type affliction struct {
		begin        trouble
		cause, login string
		args         []string
	}
	sideBySide(t, map[string]affliction{
		"loading":          {begin: loading, cause: "LOADING", args: slowLoad},
		"busy":             {begin: busy, cause: "BUSY"},
		"full":             {begin: setting("maxmemory", "1", "0", false), cause: "OOM"},
		"failing disk":     {begin: failingDisk, cause: "MISCONF"},
		"read-only":        {begin: demoted, cause: "is a replica"},
		"lacks replicas":   {begin: lackingReplicas, cause: "NOREPLICAS"},
		"new password":     {begin: setting("requirepass", "pw", "", true), cause: "NOAUTH"},
		"changed password": {begin: changedPassword, cause: "WRONGPASS", login: "app:pw@"},
		"too many clients": {begin: setting("maxclients", "1", "100", true), cause: "max number of clients"},
	}, func(t *testing.T, c affliction) {
		r := newRig(t, 3, cluster.Options{Real: true, NoProxy: true, Args: c.args})
		r.tell(0, "ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all")
		nodes := r.Addrs()
		traffic := &meter{addr: nodes[0]}
		nodes[0] = c.login + nodes[0]
		config := redlock.Config{Nodes: nodes, RestartGuard: briefSpan}
		newcomer := config
		config.Dial = traffic.dial
		client := r.calm(config)
		awaitVotes(t, client, 3)

		cure := c.begin(r)
		awaitFinding(t, client, 0, c.cause)
		awaitFinding(t, r.calm(newcomer), 0, c.cause)
		letGo(t, obtain(t, client.Mutex("job").Lock))
		r.Node(2).Stop()
		blames(t, client, traffic.addr, c.cause)
		traffic.wantNoHotLoop(t, client)

		cure()
		awaitVotes(t, client, 2)
		letGo(t, obtain(t, client.Mutex("after").Lock))
	})
}

func TestFullServerStillRenewsAndReleases(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	client := r.calm(redlock.Config{TTL: 2 * briefSpan})
	var leases []*redlock.Lease
	for name, kind := range lockKinds {
		for range 1 + kind.bystanders {
			leases = append(leases, obtain(t, kind.own(client, name).lock))
		}
	}
	leases = append(leases, obtain(t, client.RWMutex("reader").RLock))
	waiter := meanwhile(t, r.calm(redlock.Config{}).Mutex("mutex").Lock)
	awaitLine(t, client, "mutex", 1)

	r.tell(0, "CONFIG", "SET", "maxmemory", 1)
	r.Node(0).ResetConnections()
	says(t, denial(t, client.Mutex("new").TryLock, redlock.ErrNoQuorum), "OOM")
	for _, lease := range leases {
		must(t, lease.Extend(bounded(t), endless)) // Each in a script of its own, where it is the first write.
	}
	letGo(t, leases...)
	r.tell(0, "CONFIG", "SET", "maxmemory", 0)
	letGo(t, obtain(t, waiter))
	r.awaitClean()
}

// impostor listens on loopback and answers each request with the next of
// replies, or the last. With none it hangs up.
func impostor(t *testing.T, replies ...string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var group sync.WaitGroup
	t.Cleanup(group.Wait)
	t.Cleanup(func() { listener.Close() })
	group.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			group.Go(func() {
				defer conn.Close()
				for i, requests := 0, redis.NewConn(conn, 0, 0); len(replies) > 0; i++ {
					if _, err := requests.Receive(); err != nil {
						return
					}
					_, _ = io.WriteString(conn, replies[min(i, len(replies)-1)]) // The next read fails too.
				}
			})
		}
	})
	return listener.Addr().String()
}

func TestPortThatIsNotRedisCostsOneVote(t *testing.T) {
	t.Parallel()
	type port struct {
		replies []string
		cause   string
	}
	r := newRig(t, 2, realNodes)
	sideBySide(t, map[string]port{
		"HTTP":              {[]string{"HTTP/1.1 400 Bad Request\r\n\r\n"}, "not Redis"},
		"binary":            {[]string{"\x15\x03\x01\x00\x02\x02\x46"}, "not Redis"},
		"hangs up":          {nil, "connection"},
		"agrees with all":   {[]string{"+OK\r\n"}, "not Redis"},
		"an endless line":   {[]string{"+" + strings.Repeat("x", 1<<17)}, "not Redis"},
		"a huge length":     {[]string{"*99999999999\r\n"}, "not Redis"},
		"a huge bulk":       {[]string{"+PONG\r\n", "$99999999999\r\n"}, "not Redis"},
		"an absurd length":  {[]string{"+PONG\r\n", "$999999999999999999\r\n"}, "not Redis"},
		"a terminal's code": {[]string{"-\x1b[2Jwiped\r\n"}, " [2Jwiped"},
	}, func(t *testing.T, c port) {
		r, traffic := r.in(t), &meter{addr: impostor(t, c.replies...)}
		outvoted := r.calm(redlock.Config{Nodes: append(r.Addrs(), traffic.addr)})
		letGo(t, obtain(t, outvoted.Mutex(t.Name()).TryLock))

		alone := r.calm(redlock.Config{Nodes: []string{traffic.addr}, Dial: traffic.dial, NoRestartGuard: true})
		blames(t, alone, traffic.addr, c.cause)
		traffic.wantNoHotLoop(t, alone)
	})
}
