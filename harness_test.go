package redlock_test

// What every test on nodes needs: a cluster, clients on it, and ways to wait.

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

// patience bounds every wait for something that must happen. It is generous
// because tests share a busy machine.
const patience = 20 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a cluster whose nodes vote at once, closed with the test.
type rig struct {
	*cluster.Cluster
	t *testing.T
}

func newRig(t *testing.T, nodes int, options cluster.Options) *rig {
	t.Helper()
	r := newGuardedRig(t, nodes, options)
	if options.Real {
		client := r.client(redlock.Config{NodeTimeout: patience})
		must(t, client.Bootstrap(bounded(t)))
		must(t, client.Close())
	}
	return r
}

// newGuardedRig leaves real nodes as they start, under the restart guard.
func newGuardedRig(t *testing.T, nodes int, options cluster.Options) *rig {
	t.Helper()
	if _, err := cluster.ServerBinary(); options.Real && err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	c, err := cluster.Start(nodes, options)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return &rig{Cluster: c, t: t}
}

// client is closed with the test. It uses the rig's nodes and logs nothing, unless config says otherwise.
func (r *rig) client(config redlock.Config) *redlock.Client {
	r.t.Helper()
	if config.Nodes == nil {
		config.Nodes = r.Addrs()
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	client, err := redlock.New(config)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, client.Close()) })
	return client
}

func (r *rig) all() []int {
	nodes := make([]int, r.Len())
	for i := range nodes {
		nodes[i] = i
	}
	return nodes
}

// awaitClean waits until the given nodes, or else all, have no key but the fence hash.
func (r *rig) awaitClean(nodes ...int) {
	r.t.Helper()
	if nodes == nil {
		nodes = r.all()
	}
	for _, i := range nodes {
		eventually(r.t, "only the fence hash is left on "+r.Node(i).Addr(), func() bool {
			keys, err := r.Node(i).Keys()
			must(r.t, err)
			return len(keys) == 0 || len(keys) == 1 && strings.HasSuffix(keys[0], "_redlock:fences")
		})
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still not so after %v: %s", patience, what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want one matching %q", err, target)
		}
	}
}
