package test

// Handles on real servers, through events that lose nothing, through an upgrade, and in the queue example.

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

// appendOnlySite strikes by killing every server, which then reads its AOF.
func appendOnlySite(t *testing.T, nodes int) *site {
	s := StartGuarded(t, nodes, cluster.Options{Real: true, Args: []string{"--appendonly", "yes", "--appendfsync", "always"}})
	settings := passingSettings(s.Addrs())
	Must(t, s.Client(settings.Config()).Bootstrap(Bounded(t)))
	return &site{t: t, settings: settings, client: s.Client, strike: func() { s.Each(s.All(), (*cluster.Node).Restart) }}
}

// movingSite strikes by that move, which gets the number of the next shard.
func movingSite(t *testing.T, options cluster.GroupOptions, move func(group *cluster.Group, heir int) error) *site {
	g, group := startGroup(t, options, brisk)
	return &site{t: t, settings: passingSettings(g.Each.Addrs()), client: g.Client, strike: func() {
		Must(t, move(group, (masterOf(t, group, homeSlot).Shard+1)%group.Shards()))
	}}
}

// The producer is dead. So the first guard runs in full, and a roll call can end the second.
func TestHandlesOutliveTwoEventsThatLoseNothing(t *testing.T) {
	t.Parallel()
	sites := map[string]func(*testing.T) *site{
		"one server with AOF":    func(t *testing.T) *site { return appendOnlySite(t, 1) },
		"three servers with AOF": func(t *testing.T) *site { return appendOnlySite(t, 3) },
		"slot move": func(t *testing.T) *site {
			return movingSite(t, threeShards, func(group *cluster.Group, heir int) error { return group.Migrate(homeSlot, heir) })
		},
	}
	for name, options := range withFailover {
		sites["planned failover in "+name] = func(t *testing.T) *site {
			return movingSite(t, options, func(group *cluster.Group, _ int) error {
				Must(t, group.Heal())
				caughtUp(t, group)
				_, err := group.Switchover(homeSlot)
				return err
			})
		}
	}
	SideBySide(t, sites, func(t *testing.T, start func(*testing.T) *site) {
		s := start(t)
		producer, inspector := elsewhere(t, s.settings), s.connect()
		sent := [][]parcel{producer.parcels("first"), producer.parcels("second")}
		freed := [][]parcel{producer.parcels("freed first"), producer.parcels("freed second")}
		last := freed[1][len(freed[1])-1].lock.Name
		AwaitStatus(t, inspector, last, func(status redlock.Status) bool { return status.Holders[0].Nodes == len(s.settings.Nodes) })
		producer.stop()
		for i := range sent {
			s.strike()
			inspector = s.connect()
			worker := today(t, s.settings)
			for _, c := range freed[i] {
				awaitShown(t, inspector, c.lock.Name)
				Must(t, inspector.Release(Bounded(t), c.lock.Name, c.handle))
			}
			for _, c := range sent[i] {
				worker.wantHeir(c, worker.must(c.by(driver.Resume)), inspector)
			}
			for _, c := range append(sent[i], freed[i]...) {
				worker.wantSpent(c)
			}
		}
	})
}

var plainDeployments = map[string]func(*testing.T) []string{
	"one server":    func(t *testing.T) []string { return StartGuarded(t, 1, RealNodes).Addrs() },
	"three servers": func(t *testing.T) []string { return StartGuarded(t, 3, RealNodes).Addrs() },
	"sentinel":      func(t *testing.T) []string { return StartGroups(t, calm(cluster.GroupOptions{})).Each.Addrs() },
	"cluster":       func(t *testing.T) []string { return StartGroups(t, calm(cluster.GroupOptions{Shards: 1})).Each.Addrs() },
}

func forEachPlainDeployment(t *testing.T, test func(*testing.T, driver.Settings)) {
	SideBySide(t, plainDeployments, func(t *testing.T, start func(*testing.T) []string) {
		settings := passingSettings(start(t))
		settings.NoRestartGuard = true
		test(t, settings)
	})
}

func TestHandlesOfEarlierReleasesAreResumedAndReleased(t *testing.T) {
	t.Parallel()
	for commit := range builds {
		t.Run(commit, func(t *testing.T) {
			forEachPlainDeployment(t, func(t *testing.T, settings driver.Settings) {
				old := releasedAt(t, commit, settings)
				resumed, freed := old.send(driver.Lock{Name: "resumed"}, ""), old.send(driver.Lock{Name: "freed"}, "")
				old.lock(driver.Lock{Name: "last"}) // The process is killed, so its last request may miss a node.
				old.stop()
				worker := today(t, settings)
				worker.lock(driver.Lock{Name: "converted"})
				worker.wantTaken(freed.lock)
				worker.must(freed.by(driver.Release))
				worker.wantSpent(freed)
				worker.wantTaken(resumed.lock)
				worker.must(driver.Request{Op: driver.Unlock, Lease: worker.must(resumed.by(driver.Resume)).Lease})
				worker.wantSpent(resumed)
			})
		})
	}
}

// That release has today's format, so its clients run beside today's.
func TestHandleIsUsedOnceBetweenTodaysClientAndAnEarlierOne(t *testing.T) {
	t.Parallel()
	forEachPlainDeployment(t, func(t *testing.T, settings driver.Settings) {
		old, current := releasedAt(t, secondFormatCommit, settings), today(t, settings)
		for _, op := range []driver.Op{driver.Resume, driver.Release} {
			c := current.send(driver.Lock{Name: string(op) + " second"}, "")
			old.must(c.by(driver.Resume))
			current.wantRefused(c.by(op), redlock.ErrLost)
			current.wantTaken(c.lock)

			c = old.send(driver.Lock{Name: string(op) + " first"}, "")
			current.must(c.by(op))
			old.wantRefused(c.by(driver.Resume), redlock.ErrLost)
		}
	})
}

func TestQueueExampleDoesEachJobOnceInAnotherProcess(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "queue.exe")
	if output, err := exec.Command("go", "build", "-C", "../examples", "-buildvcs=false", "-o", program, "./queue").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	SideBySide(t, plainDeployments, func(t *testing.T, start func(*testing.T) []string) {
		nodes := start(t)
		client, err := redlock.New(redlock.Config{Nodes: nodes, NodeTimeout: Patience})
		Must(t, err)
		Must(t, errors.Join(client.Bootstrap(Bounded(t)), client.Close()))
		run := func(input []byte, args ...string) (output []byte, log string) {
			var stderr strings.Builder
			cmd := exec.CommandContext(Bounded(t), program, args...)
			cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), "REDLOCK_NODES="+strings.Join(nodes, ",")), bytes.NewReader(input), &stderr
			if output, err = cmd.Output(); err != nil {
				t.Fatalf("%v\n%s", err, &stderr)
			}
			return output, stderr.String()
		}
		for range 2 { // The worker has freed the orders.
			jobs, _ := run(nil, "produce", "17", "18", "17")
			if _, log := run(bytes.Repeat(jobs, 2), "work"); strings.Count(log, "shipping order") != 2 || strings.Count(log, "skipping job") != 2 {
				t.Fatalf("for the jobs\n%sthe worker says\n%s", jobs, log)
			}
		}
	})
}
