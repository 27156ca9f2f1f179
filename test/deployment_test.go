package test

// Sets of nodes as operators really run, and misconfigure, them.

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// loneServer starts one real node. It tries again with fresh arguments if that
// fails, for those that name a port which may be taken meanwhile.
func loneServer(t *testing.T, args func() []string) *Servers {
	t.Helper()
	for range 10 {
		if c, err := cluster.Start(1, cluster.Options{Real: true, Args: args()}); err == nil {
			return Adopt(t, c)
		}
	}
	return StartGuarded(t, 1, cluster.Options{Real: true, Args: args()})
}

// shortDir is t.TempDir for a socket, whose path may have only about 100 bytes.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "redlock-")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	return dir
}

func TestRestartOfOneOfThreeHoldingNodesAdmitsNoRival(t *testing.T) {
	t.Parallel()
	r := Start(t, 5, RealNodes)
	holder, links := r.ConnectApart(redlock.Config{})
	links[3:].Partition()
	lease := Obtain(t, holder.Mutex("job").Lock)
	links.Partition()
	Must(t, r.Node(0).Restart())

	WantDenied(t, r.Client(redlock.Config{}).Mutex("job").TryLock, redlock.ErrHeld)
	Must(t, lease.Err())
}

func TestHolderKeepsTheLockWhileEveryNodeRestarts(t *testing.T) {
	t.Parallel()
	r, config := Start(t, 5, RealNodes), redlock.Config{RestartGuard: ShortSpan}
	holder, _ := r.ConnectApart(config)
	rival := r.Client(config)
	lease := Obtain(t, holder.Mutex("job").Lock)
	r.AwaitKey("job", true, 0, 1, 2, 3, 4)
	for i := range r.Len() {
		Must(t, r.Node(i).Restart())
		r.AwaitKey("job", true, i)
	}

	AwaitVotes(t, rival, 5)
	WantDenied(t, rival.Mutex("job").TryLock, redlock.ErrHeld)
	Unlock(t, lease)
	WantAfter(t, Obtain(t, rival.Mutex("job").Lock), lease)
}

func TestServerGivenTwiceHasOneVote(t *testing.T) {
	t.Parallel()
	type twin struct {
		login string
		addr  func(*cluster.Node) string
	}
	alias := (*cluster.Node).ServerAddr
	database := func(n *cluster.Node) string { return n.Addr() + "/1" }
	SideBySide(t, map[string]twin{
		"by alias":                  {"", alias},
		"by database":               {"", database},
		"by alias, without INFO":    {"blind:pw@", alias},
		"by database, without INFO": {"blind:pw@", database},
	}, func(t *testing.T, twin twin) {
		r := Start(t, 2, RealNodes)
		r.DoAll("ACL", "SETUSER", "blind", "on", ">pw", "~*", "&*", "+@all", "-info")
		nodes := []string{twin.login + r.Node(0).Addr(), twin.login + twin.addr(r.Node(0)), r.Node(1).Addr()}
		client := r.Client(redlock.Config{Nodes: nodes, NoRestartGuard: true})
		AwaitVotes(t, client, 2)
		Unlock(t, Obtain(t, client.Mutex("job").TryLock))

		r.Node(1).Stop()
		AwaitVotes(t, client, 1)
		WantText(t, Denial(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum), "same server")
		WantRefusedForGood(t, r.Client(redlock.Config{Nodes: nodes[:2], NoRestartGuard: true}), "same server", r.Node(0).Addr())
	})
}

// Node 0 is listed with two databases, which share its channels. Its vote passes
// from one address to the other, and only the first one's command connection drops.
func TestServerGivenTwiceHandsOffOneVote(t *testing.T) {
	t.Parallel()
	s := Start(t, 4, RealNodes)
	config := redlock.Config{TTL: LongSpan, RestartGuard: LongSpan, NoRestartGuard: true}
	first := s.Occupy(s.Connect(config), "job")

	var passed atomic.Bool
	var commands atomic.Pointer[net.Conn]
	twin := s.Node(0).ServerAddr()
	config.Nodes = append(s.Addrs(), twin+"/1")
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		switch {
		case addr == s.Node(0).Addr() && !passed.Load():
			return nil, net.ErrClosed
		case addr == twin && passed.Load():
			addr = s.Node(1).Addr() // A server that has its vote already.
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if addr == twin && err == nil {
			commands.CompareAndSwap(nil, &conn)
		}
		return conn, err
	}
	waiter := s.Connect(config)
	AwaitVotes(t, waiter, 4)
	passed.Store(true)
	Must(t, (*commands.Load()).Close())
	AwaitHealth(t, waiter, func(health redlock.Health) bool { return health.Nodes[0].Votes })

	call := LockLater(t.Context(), waiter.Mutex("job"))
	s.AwaitWaiters("job", 1)
	s.DoEach([]int{2, 3}, "SET", "job", "theirs")
	WantErr(t, first.Unlock(t.Context()), redlock.ErrLost)
	time.Sleep(Promptly)
	WantWaiting(t, call)
	s.DoEach([]int{2, 3}, "DEL", "job")
	WantRising(t, first, Granted(t, call))
}

func TestReplicaHasNoVoteAndReturnsGuarded(t *testing.T) {
	t.Parallel()
	r, config := Start(t, 3, RealNodes), redlock.Config{RestartGuard: ShortSpan}
	client, _ := r.ConnectApart(config)
	host, port, _ := strings.Cut(r.Node(1).ServerAddr(), ":")
	r.Do(0, "REPLICAOF", host, port)
	if node := AwaitFinding(t, client, 0, "is a replica"); node.Role != "replica" {
		t.Fatalf("got %+v", node)
	}
	Unlock(t, Obtain(t, client.Mutex("job").Lock))
	r.AwaitKey("job", false, 1, 2)
	WantRefusedForGood(t, r.Client(redlock.Config{Nodes: r.Addrs()[:2], RestartGuard: config.RestartGuard, NoRestartGuard: true}), r.Node(0).Addr(), "is a replica")

	r.Do(0, "REPLICAOF", "NO", "ONE")
	AwaitFinding(t, client, 0, "restart guard")
	AwaitVotes(t, client, 3)
}

func TestClusterWithoutSlotsIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	// The cluster's bus takes the port 10,000 above, if there is one.
	r := loneServer(t, func() []string { return []string{"--cluster-enabled", "yes"} })
	AwaitFinding(t, r.Client(redlock.Config{}), 0, "no shard has hash slots yet")
}

func TestSentinelIsNamedAsTheMistake(t *testing.T) {
	t.Parallel()
	r, dir := StartGuarded(t, 1, RealNodes), shortDir(t)
	socket, file := filepath.Join(dir, "s.sock"), filepath.Join(dir, "sentinel.conf")
	Must(t, os.WriteFile(file, []byte("port 0\nunixsocket "+socket+"\n"), 0o600))
	binary, err := cluster.ServerBinary()
	Must(t, err)
	sentinel, err := cluster.StartProcess(exec.Command(binary, file, "--sentinel"))
	Must(t, err)
	t.Cleanup(sentinel.Kill)

	client := r.Client(redlock.Config{Nodes: []string{socket}})
	AwaitFinding(t, client, 0, "is a Sentinel")
	WantRefusedForGood(t, client, "Sentinel", "master_name")
}
