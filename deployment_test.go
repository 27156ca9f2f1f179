package redlock_test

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
	"github.com/redlock/redlock/internal/cluster"
)

// loneServer starts one real node. It tries again with fresh arguments if that
// fails, for those that name a port which may be taken meanwhile.
func loneServer(t *testing.T, args func() []string) *rig {
	t.Helper()
	for range 10 {
		if c, err := cluster.Start(1, cluster.Options{Real: true, Args: args()}); err == nil {
			t.Cleanup(func() { must(t, c.Close()) })
			return &rig{Cluster: c, t: t}
		}
	}
	return newGuardedRig(t, 1, cluster.Options{Real: true, Args: args()})
}

// shortDir is t.TempDir for a socket, whose path may have only about 100 bytes.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "redlock-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func TestRestartOfOneOfThreeHoldingNodesAdmitsNoRival(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5, realNodes)
	holder, links := r.apart(redlock.Config{})
	links[3:].Partition()
	lease := obtain(t, holder.Mutex("job").Lock)
	links.Partition()
	must(t, r.Node(0).Restart())

	denied(t, r.calm(redlock.Config{}).Mutex("job").TryLock, redlock.ErrHeld)
	must(t, lease.Err())
}

func TestHolderKeepsTheLockWhileEveryNodeRestarts(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 5, realNodes), redlock.Config{RestartGuard: 2 * briefSpan}
	holder, _ := r.apart(config)
	rival := r.calm(config)
	lease := obtain(t, holder.Mutex("job").Lock)
	r.awaitKey("job", true, 0, 1, 2, 3, 4)
	for i := range r.Len() {
		must(t, r.Node(i).Restart())
		r.awaitKey("job", true, i)
	}

	awaitVotes(t, rival, 5)
	denied(t, rival.Mutex("job").TryLock, redlock.ErrHeld)
	letGo(t, lease)
	succeeds(t, obtain(t, rival.Mutex("job").Lock), lease)
}

func TestServerGivenTwiceHasOneVote(t *testing.T) {
	t.Parallel()
	type twin struct {
		login string
		addr  func(*cluster.Node) string
	}
	alias := (*cluster.Node).ServerAddr
	database := func(n *cluster.Node) string { return n.Addr() + "/1" }
	sideBySide(t, map[string]twin{
		"by alias":                  {"", alias},
		"by database":               {"", database},
		"by alias, without INFO":    {"blind:pw@", alias},
		"by database, without INFO": {"blind:pw@", database},
	}, func(t *testing.T, twin twin) {
		r := newRig(t, 2, realNodes)
		r.tellAll("ACL", "SETUSER", "blind", "on", ">pw", "~*", "&*", "+@all", "-info")
		nodes := []string{twin.login + r.Node(0).Addr(), twin.login + twin.addr(r.Node(0)), r.Node(1).Addr()}
		client := r.calm(redlock.Config{Nodes: nodes, NoRestartGuard: true})
		awaitVotes(t, client, 2)
		letGo(t, obtain(t, client.Mutex("job").TryLock))

		r.Node(1).Stop()
		awaitVotes(t, client, 1)
		says(t, denial(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum), "same server")
		refusedForGood(t, r.calm(redlock.Config{Nodes: nodes[:2], NoRestartGuard: true}), "same server", r.Node(0).Addr())
	})
}

// Node 0 is listed with two databases, which share its channels. Its vote passes
// from one address to the other, and only the first one's command connection drops.
func TestServerGivenTwiceHandsOffOneVote(t *testing.T) {
	t.Parallel()
	s := newStage(t, 4, realNodes)
	config := redlock.Config{TTL: outlasting, RestartGuard: outlasting, NoRestartGuard: true}
	first := s.occupy(s.connect(config), "job")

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
	waiter := s.connect(config)
	awaitVotes(t, waiter, 4)
	passed.Store(true)
	must(t, (*commands.Load()).Close())
	awaitHealth(t, waiter, func(health redlock.Health) bool { return health.Nodes[0].Votes })

	call := lockLater(t.Context(), waiter.Mutex("job"))
	s.awaitWaiters("job", 1)
	s.tellEach([]int{2, 3}, "SET", "job", "theirs")
	s.unlock(first)
	time.Sleep(promptly)
	s.wantWaiting(call)
	s.tellEach([]int{2, 3}, "DEL", "job")
	s.wantRising(first, s.granted(call))
}

func TestReplicaHasNoVoteAndReturnsGuarded(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 3, realNodes), redlock.Config{RestartGuard: 2 * briefSpan}
	client, _ := r.apart(config)
	host, port, _ := strings.Cut(r.Node(1).ServerAddr(), ":")
	r.tell(0, "REPLICAOF", host, port)
	if node := awaitFinding(t, client, 0, "is a replica"); node.Role != "replica" {
		t.Fatalf("got %+v", node)
	}
	letGo(t, obtain(t, client.Mutex("job").Lock))
	r.awaitKey("job", false, 1, 2)
	refusedForGood(t, r.calm(redlock.Config{Nodes: r.Addrs()[:2], NoRestartGuard: true}), r.Node(0).Addr(), "is a replica")

	r.tell(0, "REPLICAOF", "NO", "ONE")
	awaitFinding(t, client, 0, "restart guard")
	awaitVotes(t, client, 3)
}

func TestClusterShardsAreNamedAsTheMistake(t *testing.T) {
	t.Parallel()
	var r *rig
	var shards []string
	for range 3 {
		// The cluster's bus takes the port 10,000 above, if there is one.
		r = loneServer(t, func() []string { return []string{"--cluster-enabled", "yes"} })
		shards = append(shards, r.Node(0).Addr())
	}
	for _, lifted := range []bool{false, true} {
		refusedForGood(t, r.calm(redlock.Config{Nodes: shards, NoRestartGuard: lifted}), "Redis Cluster", "independent")
	}
}

func TestSentinelIsNamedAsTheMistake(t *testing.T) {
	t.Parallel()
	r, dir := newGuardedRig(t, 1, realNodes), shortDir(t)
	socket, file := filepath.Join(dir, "s.sock"), filepath.Join(dir, "sentinel.conf")
	must(t, os.WriteFile(file, []byte("port 0\nunixsocket "+socket+"\n"), 0o600))
	binary, err := cluster.ServerBinary()
	must(t, err)
	sentinel, err := cluster.StartProcess(exec.Command(binary, file, "--sentinel"))
	must(t, err)
	t.Cleanup(sentinel.Kill)

	client := r.calm(redlock.Config{Nodes: []string{socket}})
	awaitFinding(t, client, 0, "is a Sentinel")
	refusedForGood(t, client, "Sentinel")
}
