package redlocktest_test

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

const (
	prefix = "app:"
	// patience bounds a wait for what must happen. As a NodeTimeout, it keeps a busy machine from passing for a silent node.
	patience = 20 * time.Second
)

// onEach runs test with a client of three nodes: on fake time, embedded and real.
func onEach(t *testing.T, nodeTimeout time.Duration, test func(*testing.T, *redlocktest.Cluster, *redlock.Client)) {
	t.Run("fake time", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			cluster := redlocktest.NewCluster(t, 3, redlocktest.WithPrefix(prefix))
			test(t, cluster, cluster.NewClient(redlock.Config{NodeTimeout: nodeTimeout}))
		})
	})
	for name, opts := range map[string][]redlocktest.Option{"embedded": nil, "real": {redlocktest.WithRealServers()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redlocktest.NewCluster(t, 3, append(opts, redlocktest.WithPrefix(prefix))...)
			client, err := redlock.New(redlock.Config{Nodes: cluster.Addrs(), Prefix: prefix, NodeTimeout: nodeTimeout, Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			test(t, cluster, client)
		})
	}
}

func TestNewNodesVoteAndRevokeEndsALease(t *testing.T) {
	onEach(t, patience, func(t *testing.T, cluster *redlocktest.Cluster, client *redlock.Client) {
		lease, err := client.Mutex("job").TryLock(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if keys := slices.Concat(cluster.Keys(0), cluster.Keys(1)); !slices.Contains(keys, prefix+"job") {
			t.Errorf("two of three nodes have only %q", keys)
		}
		cluster.Revoke("job")
		if err := lease.Err(); !errors.Is(err, redlock.ErrLost) {
			t.Errorf("after Revoke, Err is %v", err)
		}
	})
}

// awaitVotes waits until the nodes vote as given, and returns their health.
func awaitVotes(t *testing.T, client *redlock.Client, want ...bool) []redlock.NodeHealth {
	t.Helper()
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		health, _ := client.Health(t.Context())
		if slices.EqualFunc(health.Nodes, want, func(n redlock.NodeHealth, votes bool) bool { return n.Votes == votes }) {
			return health.Nodes
		}
		if time.Since(start) > patience {
			t.Fatalf("want votes %v, got %+v", want, health.Nodes)
		}
	}
}

func TestFaultCostsOneVoteUntilHealed(t *testing.T) {
	for name, fault := range map[string]func(*redlocktest.Cluster, int){
		"hang":         (*redlocktest.Cluster).Hang,
		"partition":    (*redlocktest.Cluster).Partition,
		"drop replies": (*redlocktest.Cluster).DropReplies,
		"delay":        func(c *redlocktest.Cluster, node int) { c.Delay(node, time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEach(t, time.Second, func(t *testing.T, cluster *redlocktest.Cluster, client *redlock.Client) {
				fault(cluster, 1)
				awaitVotes(t, client, true, false, true)
				cluster.Heal(1)
				cluster.ResetConnections(1)
				awaitVotes(t, client, true, true, true)
			})
		})
	}
}

func TestRestartedNodeIsGuarded(t *testing.T) {
	onEach(t, patience, func(t *testing.T, cluster *redlocktest.Cluster, client *redlock.Client) {
		cluster.Stop(2)
		awaitVotes(t, client, true, true, false)
		cluster.Restart(2)
		for awaitVotes(t, client, true, true, false)[2].GuardLeft == 0 {
			time.Sleep(10 * time.Millisecond)
		}
	})
}

// outcome records how a test would have ended.
type outcome struct {
	testing.TB
	text string
}

func (o *outcome) Fatalf(format string, args ...any) { o.end("fail: "+format, args) }
func (o *outcome) Skipf(format string, args ...any)  { o.end("skip: "+format, args) }

func (o *outcome) end(format string, args []any) {
	o.text = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func expectOutcome(t *testing.T, want string, test func(testing.TB)) {
	t.Helper()
	o, done := &outcome{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(o)
	}()
	if <-done; !strings.HasPrefix(o.text, want) {
		t.Errorf("got %q, want %q", o.text, want)
	}
}

func TestMissingServerSkipsUnlessRequired(t *testing.T) {
	start := func(t testing.TB) { redlocktest.NewCluster(t, 1, redlocktest.WithRealServers()) }
	t.Setenv("PATH", t.TempDir())
	for _, test := range []struct{ ci, binary, want string }{
		{"", "", "skip: redlocktest: no server binary"},
		{"true", "", "fail: redlocktest: start"},
		{"", "misspelt-server", "fail: redlocktest: start"},
	} {
		t.Setenv("CI", test.ci)
		t.Setenv("REDLOCK_TEST_SERVER", test.binary)
		expectOutcome(t, test.want, start)
	}
}

func TestBadIndexNamesTheRange(t *testing.T) {
	expectOutcome(t, "fail: redlocktest: no node 3: the nodes are 0 to 2", func(t testing.TB) {
		redlocktest.NewCluster(t, 3).Stop(3)
	})
}

func TestWhatNeedsSocketsFailsInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expectOutcome(t, "fail: redlocktest: real servers use sockets", func(t testing.TB) { redlocktest.NewCluster(t, 1, redlocktest.WithSentinel()) })
		expectOutcome(t, "fail: redlocktest: in a testing/synctest bubble the nodes have no sockets", func(t testing.TB) { redlocktest.NewCluster(t, 1).Addrs() })
	})
}
