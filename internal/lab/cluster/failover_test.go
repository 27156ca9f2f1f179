package cluster_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
)

var neverPromoted = strings.Repeat("0", 40)

// lagging returns a node with the keys "early" and "late", whose replica has only the first.
func lagging(t *testing.T) *cluster.Node {
	t.Helper()
	n := start(t, cluster.Options{Real: true}).Node(0)
	do(t, n, "SET", "early", 1)
	must(t, n.StartReplica())
	do(t, n, "SET", "late", 1)
	return n
}

func TestSpareTakesTheAddressOldAndEmpty(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		takeOver func(*cluster.Node) error
		syncs    string
	}{"blank": {(*cluster.Node).Replace, "0"}, "unsynced replica": {(*cluster.Node).PromoteUnsynced, "1"}} {
		t.Run(name, func(t *testing.T) {
			n := start(t, cluster.Options{Real: true, OwnClocks: true, Uptime: time.Hour}).Node(0)
			if c.takeOver(n) == nil {
				t.Fatal("it worked without a spare")
			}
			do(t, n, "SET", "lost", 1)
			before, open := info(t, n, "run_id"), connect(t, n.Addr())
			open.ping(t)
			must(t, n.StartSpare())
			must(t, c.takeOver(n))

			open.expect(t, nil)
			connect(t, n.Addr()).ping(t)
			expectKeys(t, n)
			expectAbout(t, "the uptime", uptime(t, n), time.Hour)
			if info(t, n, "run_id") == before || info(t, n, "role") != "master" ||
				info(t, n, "master_replid2") != neverPromoted || info(t, n, "sync_full") != c.syncs {
				t.Fatalf("the server is:\n%s", do(t, n, "INFO"))
			}
		})
	}
}

func TestOldMasterKeepsItsConnectionsBesideTheNewOne(t *testing.T) {
	t.Parallel()
	n := lagging(t)
	old := connect(t, n.Addr())
	old.ping(t)
	must(t, n.PromoteBesideOld())

	fresh := connect(t, n.Addr())
	old.send(t, "INCR", "late")
	old.expect(t, int64(2))
	expectKeys(t, n, "early")
	fresh.send(t, "INCR", "late")
	fresh.expect(t, int64(1))

	n.StopOld()
	old.expect(t, nil)
	fresh.ping(t)
}

func TestResyncLosesWritesUnderOpenConnections(t *testing.T) {
	t.Parallel()
	n := lagging(t)
	before, open := info(t, n, "run_id"), connect(t, n.Addr())
	open.ping(t)
	must(t, n.Resync(0))

	expectKeys(t, n, "early")
	open.send(t, "INCR", "late")
	open.expect(t, int64(1))
	if info(t, n, "run_id") != before || info(t, n, "master_replid2") == neverPromoted {
		t.Fatalf("the server is:\n%s", do(t, n, "INFO"))
	}
}
