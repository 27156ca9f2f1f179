//go:build unix

package main_test

// The commands that look at locks and nodes.

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

type lockJSON struct {
	Name       string
	NameBase64 []byte `json:"name_base64"`
	State      string
	Held       bool
	Holders    []holderJSON
	Waiters    int
	TimeLeft   float64 `json:"time_left_ms"`
	Nodes      []struct{ Addr, State, Error string }
}

type holderJSON struct {
	Label, Kind string
	Fence       uint64
}

func TestStatusShowsHolderWaitersAndEachNode(t *testing.T) {
	r := embeddedRig(t)
	r.run(0, "status", "x").prints("x: free")
	lease := r.hold("x", redlock.WithLabel("deploy 7"))
	r.start("run", "x", "--", "true")
	r.Node(2).Stop()
	r.awaitWaiter()
	r.run(0, "status", "x").prints("x: held, 1 waiting", "deploy 7", fmt.Sprint(lease.Fence()), "refused")

	lock := decode[lockJSON](r.run(0, "status", "x", "--json"))
	if !lock.Held || lock.Waiters != 1 || lock.TimeLeft <= 0 || lock.TimeLeft > 30_000 || len(lock.Holders) != 1 || len(lock.Nodes) != 3 {
		t.Fatalf("got %+v", lock)
	}
	equal(t, "holder", lock.Holders[0], holderJSON{"deploy 7", "mutex", lease.Fence()})
	equal(t, "stopped node", lock.Nodes[2].State, "unknown")

	r.Node(1).Stop()
	r.run(69, "status", "x").prints("x: unknown").says("no quorum")
	r.run(69, "status", "y").prints("y: unknown").omits("free")
	r.run(69, "list").says("no quorum")
}

func TestListAlignsAndFiltersByPlainPrefix(t *testing.T) {
	r := embeddedRig(t)
	equal(t, "empty list", r.run(0, "list", "--json").stdout.String(), "[]\n")
	for _, name := range []string{"a*", "a-much-longer-name", "b"} {
		r.hold(name)
	}
	lines := strings.Split(strings.TrimSpace(r.run(0, "list", "a").stdout.String()), "\n")
	equal(t, "lines", len(lines), 3)
	for _, line := range lines[1:] {
		equal(t, "column of the kind", strings.Index(line, "mutex"), strings.Index(lines[0], "KIND"))
	}
	if locks := decode[[]lockJSON](r.run(0, "list", "a*", "--json")); len(locks) != 1 || locks[0].Name != "a*" {
		t.Fatalf("got %+v", locks)
	}
}

func TestNamesAndLabelsCannotDriveTheTerminal(t *testing.T) {
	r := usedRig(t, 1)
	const name, label = "a\x1b[2J\nb\t\xff", "\u009b31m\u202e\x7f\r"
	raw := []string{"\x1b", "\t", "\xff", "\u009b", "\u202e", "\x7f", "\r"}
	r.hold(name, redlock.WithLabel(label))
	r.hold("a$(id)")
	r.hold("ab")
	for _, args := range [][]string{{"status", name}, {"list"}} {
		r.run(0, args...).prints(`"a\x1b[2J\nb\t\xff"`, `"\u009b31m\u202e\x7f\r"`).omits(raw...)
	}
	r.run(75, "run", "-n", name, "--", "true").omits(raw...)
	equal(t, "completions", r.run(0, "__complete", "status", "a").stdout.String(), "ab\n:4\n")
	lock := decode[lockJSON](r.run(0, "status", name, "--json").omits(raw...))
	equal(t, "name", string(lock.NameBase64), name)
	equal(t, "label", lock.Holders[0].Label, label)
	r.run(0, "unlock", "--force", name).omits(raw...)
}

func TestUnlockRevokesOnlyByForceAndOnlyOurLocks(t *testing.T) {
	r := embeddedRig(t)
	lease := r.hold("x")
	r.run(64, "unlock", "x").says("--force")
	must(t, lease.Err())
	result := decode[struct{ Revoked []holderJSON }](r.run(0, "unlock", "--force", "x", "--json"))
	if lease.Err() == nil || len(result.Revoked) != 1 || result.Revoked[0].Fence != lease.Fence() {
		t.Fatalf("the lease says %v after %+v", lease.Err(), result)
	}
	r.run(0, "unlock", "--force", "y").prints("not held")
	for i := range r.Len() {
		r.do(i, "SET", "theirs", "value")
	}
	r.run(1, "unlock", "--force", "theirs").says("left alone")
	r.run(0, "status", "theirs").prints("held by another program")
}

func TestForgottenLockIsNeverShownAsFree(t *testing.T) {
	for name, forget := range map[string]func(*rig, int){
		"restart":     func(r *rig, i int) { must(r.t, r.Node(i).Restart()) },
		"flush":       func(r *rig, i int) { r.do(i, "FLUSHALL") },
		"deleted key": func(r *rig, i int) { r.do(i, "DEL", "x") },
	} {
		t.Run(name, func(t *testing.T) {
			r := usedRig(t, 3)
			r.holdSilently()
			for i := range r.Len() {
				forget(r, i)
			}
			r.run(69, "status", "x").prints("x: unknown").says("no quorum").omits("free")
			r.run(69, "status", "x", "--json").prints(`"state": "unknown"`).omits("free")
			equal(t, "the list", r.run(69, "list").says("no quorum").stdout.String(), "")
		})
	}
}

func TestNodeThatLostAKeyIsNotShownAsFree(t *testing.T) {
	r := usedRig(t, 3)
	r.holdSilently()
	r.do(0, "DEL", "x")
	r.Node(1).Stop() // The answer then needs node 0.
	r.run(0, "status", "x").prints("x: held", "may have forgotten a holder").omits("free")
}

func TestUnlockWaitsUntilTheNodesCanTell(t *testing.T) {
	r := usedRig(t, 1)
	lease := r.hold("x", redlock.WithFixedTTL(2*time.Second))
	r.do(0, "DEL", "x")
	r.run(0, "unlock", "--force", "x")
	if lease.Err() == nil {
		t.Fatal("the lease is still valid")
	}
}

func TestDevRunsNodesUntilInterrupted(t *testing.T) {
	for name, args := range map[string][]string{"embedded": {"dev"}, "real": {"dev", "--real", "--count=3"}} {
		t.Run(name, func(t *testing.T) {
			if name == "real" {
				needServer(t)
			}
			r := bareRig(t)
			dev := r.start(args...).prints("\n")
			r = r.with(regexp.MustCompile(`REDLOCK_NODES=\S+`).FindString(dev.stdout.String()))
			r.run(0, "run", "-n", "x", "--", "true")
			dev.signal(syscall.SIGTERM)
			dev.exits(0)
		})
	}
}

func TestDemoTellsItsStory(t *testing.T) {
	bareRig(t).run(0, "demo").prints("Killed 2", "is cut off", "lease lost", "refuses the lower fence", "the stock is right")
}

func TestStatusAndListShowAgePermitsAndWhoIsNext(t *testing.T) {
	r := embeddedRig(t)
	began := time.Now()
	_, err := r.client().Semaphore("x", 5, redlock.WithWeight(2)).Lock(r.context())
	must(t, err)
	for i, label := range []string{"zeta", "al\x1bpha"} {
		r.start("run", "--permits=5", "--weight=4", "--label", label, "x", "--", "true")
		eventually(t, "it is in line", func() bool { return decode[lockJSON](r.run(0, "status", "x", "--json")).Waiters == i+1 })
	}
	r.run(0, "status", "x").prints("x: held, 2 of 5 permits, 2 waiting", "AGE", `zeta, "al\x1bpha"`)
	r.run(0, "list").prints("2 of 5", "AGE", `zeta, "al\x1bpha"`)
	lock := decode[struct {
		Queue   []string
		Used    int `json:"permits_used"`
		Permits int
		Holders []struct {
			Since time.Time
			Age   float64 `json:"age_ms"`
		}
	}](r.run(0, "status", "x", "--json"))
	equal(t, "the JSON", fmt.Sprint(lock.Queue, lock.Used, lock.Permits), "[zeta al\x1bpha] 2 5")
	if h := lock.Holders[0]; h.Since.Before(began.Add(-time.Millisecond)) || h.Age <= 0 || h.Age > time.Since(h.Since).Seconds()*1000 {
		t.Fatalf("got %+v for a call at %v", h, began)
	}
}

func TestUnlockOfOneHolderSparesItsSuccessor(t *testing.T) {
	r := embeddedRig(t)
	first := r.hold("x")
	id := regexp.MustCompile(`\w{14}:\w{32}:\w{6}:\w{3}`).FindString(r.run(0, "status", "x").stdout.String())
	for _, text := range []string{"", "web1:2848"} {
		r.run(64, "unlock", "--force", "--holder", text, "x").says("not a holder's id")
	}
	r.run(64, "unlock", "--holder", id, "x").says("--force")
	must(t, first.Err())
	r.run(0, "unlock", "--force", "--holder", id, "x").prints("revoked 1 lease")
	if first.Err() == nil {
		t.Fatal("the lease is still valid")
	}
	second := r.hold("x")
	r.run(0, "unlock", "--force", "--holder", id, "x").prints("nothing was changed")
	must(t, second.Extend(r.context(), time.Minute))
}

func TestUnlockCountsDownWhileItWaits(t *testing.T) {
	r := embeddedRig(t)
	r.holdSilently()
	terminal := r.onTerminal(binary, "unlock", "--force", "x")
	eventually(t, "the terminal shows two steps of a countdown", func() bool {
		steps := regexp.MustCompile(`\d+s at most`).FindAllString(terminal.stdout.String(), -1)
		return len(slices.Compact(steps)) >= 2
	})
}

func TestUnlockEndsAMinimumHoldAtOnce(t *testing.T) {
	r := usedRig(t, 1).with("REDLOCK_RESTART_GUARD=1h")
	r.run(0, "run", "--min-hold=1h", "x", "--", "true")
	r.run(0, "unlock", "--force", "x").prints("revoked 1 lease")
	r.run(0, "run", "-n", "x", "--", "true")
}
