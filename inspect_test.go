package redlock_test

// What Inspect tells of a lock.

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

func TestInspectShowsHoldersOldestFirstAndWaiters(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	clients := r.peers(3)
	labels := []string{"", "00001:00002:\n\x00\xff", strings.Repeat("l", redlock.MaxNameLen)}
	var leases []*redlock.Lease
	for i, label := range labels {
		ttl := redlock.WithTTL(time.Duration(i+1) * endless)
		leases = append(leases, obtain(t, clients[0].Semaphore("pool", len(labels), redlock.WithLabel(label), ttl).Lock))
	}
	for _, client := range []*redlock.Client{clients[1], clients[1], clients[2]} {
		meanwhile(t, client.Semaphore("pool", len(labels)).Lock)
	}
	awaitLine(t, clients[0], "pool", 2)

	status := awaitStatus(t, clients[0], "pool", func(status redlock.Status) bool { return status.Waiters == 2 })
	if status.Name != "pool" || !status.Held || status.Foreign || len(status.Holders) != 3 || status.TimeLeft.Round(endless) != 3*endless {
		t.Fatalf("got %+v", status)
	}
	for i, h := range status.Holders {
		if h.Label != labels[i] || h.Fence != leases[i].Fence() || h.TimeLeft.Round(endless) != time.Duration(i+1)*endless {
			t.Errorf("holder %d is %+v", i, h)
		}
	}
}

func TestDefaultLabelNamesTheHostAndProcess(t *testing.T) {
	t.Parallel()
	client := newRig(t, 1, realNodes).peers(1)[0]
	obtain(t, client.Mutex("job").Lock)
	host, err := os.Hostname()
	must(t, err)
	label := awaitStatus(t, client, "job", func(status redlock.Status) bool { return status.Held }).Holders[0].Label
	if !strings.Contains(label, host) || !strings.Contains(label, fmt.Sprint(os.Getpid())) {
		t.Fatalf("the label is %q", label)
	}
}

func TestInspectOfAFreeNameChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	client, _ := r.apart(redlock.Config{})
	before := r.infoNumber(0, "rdb_changes_since_last_save:")
	status, err := client.Inspect(bounded(t), "job")
	if err != nil || status.Held || status.Holders != nil || status.TimeLeft != 0 {
		t.Fatalf("got %+v, %v", status, err)
	}
	if writes := r.infoNumber(0, "rdb_changes_since_last_save:") - before; writes != 0 {
		t.Fatalf("it made %d writes", writes)
	}
	_, err = client.Inspect(bounded(t), "")
	wantErr(t, err, redlock.ErrInvalid)
}

// foreignKeys writes keys as other libraries do, and returns their lives.
func (r *rig) foreignKeys() map[string]time.Duration {
	r.t.Helper()
	r.tellAll("SET", "string", "theirs", "PX", endless.Milliseconds())
	r.tellAll("SET", "lookalike", "rl1:x:but not ours")
	r.tellAll("SET", "empty", "")
	r.tellAll("HSET", "hash", "thread", 1)
	return map[string]time.Duration{"string": endless, "lookalike": 0, "empty": 0, "hash": 0}
}

func TestInspectShowsAForeignKeyAsHeld(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	client := r.peers(1)[0]
	for name, life := range r.foreignKeys() {
		status, err := client.Inspect(bounded(t), name)
		if err != nil || !status.Held || !status.Foreign || status.Holders != nil || status.TimeLeft.Round(endless) != life {
			t.Errorf("got %+v, %v", status, err)
		}
	}
	wantListed(t, client, "")
}

func TestInspectWeighsEachNodesView(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	client := r.calm(redlock.Config{})
	obtain(t, r.calm(redlock.Config{Nodes: r.Addrs()[:1]}).Mutex("job").Lock)
	awaitStatus(t, client, "job", func(status redlock.Status) bool { return !status.Held && status.Nodes[0].Held })

	// A node that has forgotten may have been the holder's second.
	must(t, r.Node(1).Restart())
	awaitFinding(t, client, 1, "restart guard")
	awaitStatus(t, client, "job", func(status redlock.Status) bool {
		return status.Held && status.Nodes[1].Guarded && len(status.Holders) == 1 && status.Holders[0].Nodes == 1
	})

	r.Node(1).Stop()
	r.Node(2).Stop()
	eventually(t, "the view of the node that runs comes with ErrNoQuorum", func() bool {
		status, err := client.Inspect(bounded(t), "job")
		wantErr(t, err, redlock.ErrNoQuorum)
		return status.Nodes[0].Held && status.Nodes[2].Err != nil && status.Nodes[2].Addr == r.Node(2).Addr()
	})
}
