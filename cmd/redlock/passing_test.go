//go:build unix

package main_test

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

// acquire leaves "x" taken, and returns the output, with its line ending.
func (r *rig) acquire(flags ...string) string {
	r.t.Helper()
	p := r.run(0, append([]string{"acquire", "--ttl", "30m", "x"}, flags...)...)
	equal(r.t, "stderr", p.stderr.String(), "")
	return p.stdout.String()
}

func (r *rig) holder() redlock.Holder {
	r.t.Helper()
	status, err := r.client().Inspect(r.context(), "x")
	must(r.t, err)
	equal(r.t, "holders", len(status.Holders), 1)
	return status.Holders[0]
}

func TestAcquiredLockIsReleasedOnceAndOnEveryNode(t *testing.T) {
	r := usedRig(t, 3)
	handle := r.acquire("--label", "step 1")
	if h := r.holder(); h.Label != "step 1" || h.TimeLeft < 29*time.Minute {
		t.Fatalf("the holder is %+v", h)
	}
	equal(t, "stdout", r.run(75, "acquire", "-n", "x").stdout.String(), "")
	r.run(64, "release", "y", handle).says("another lock")
	r.run(64, "release", "x", handle[:40]).says("cut short")
	r.run(0, "release", "x", handle)
	for i := range r.Len() {
		exists, err := r.Node(i).Do("EXISTS", "x")
		must(t, err)
		equal(t, "the key", exists, any(int64(0)))
	}

	equal(t, "stdout", r.acquire("--as", "job 7"), "job 7\n")
	r.run(76, "release", "x", handle).omits(strings.TrimSpace(handle))
	r.run(76, "release", "x", "job 8")
	r.run(76, "run", "--resume", handle, "x", "--", "echo", "ran").omits("ran\n")
	r.run(0, "release", "x", "job 7")
	r.run(0, "acquire", "-n", "x").says("only 30s", "--ttl")
}

func TestHandleOrKeyWorksAsAFileOrAShellGivesIt(t *testing.T) {
	r := embeddedRig(t)
	longest := strings.Repeat("k", 1024)
	for key, given := range map[string]string{"job 7\n": "job 7", "job 8": "\ufeffjob 8\r\n", longest + "\n": longest + " ", "-n": "-n"} {
		r.acquire("--as", key)
		r.run(0, "release", "--", "x", given)
		r.acquire("--as", key)
		r.run(0, "run", "--resume", given, "x", "--", "true")
	}
	r.run(64, "acquire", "--as", longest+"k", "x").says("1025 bytes")

	handle := strings.TrimSpace(r.acquire())
	r.run(64, "release", handle, "x").says("before the handle").omits(handle)
	r.run(64, "release", handle).says("before the handle")
	r.run(0, "release", "x", `"`+handle[:76]+"\r\n"+handle[76:]+`"`)
}

func TestResumedCommandHasThePermitAndItsOwnTTL(t *testing.T) {
	r := embeddedRig(t)
	handle, first := r.acquire("--permits", "3", "--weight", "2"), r.holder()
	r.run(64, "run", "--resume", handle, "x", "--", "true").says("add --permits")
	r.run(127, "run", "--resume", handle, "--permits", "3", "x", "--", "no-such-program")
	step := r.start("run", "--resume", handle, "--permits", "3", "x", "--", "sh", "-c", "echo started; cat; exit 3").prints("started")
	if h := r.holder(); h.Weight != 2 || h.Fence <= first.Fence || h.TimeLeft > 30*time.Second {
		t.Fatalf("%+v follows %+v", h, first)
	}
	must(t, step.stdin.Close())
	step.exits(3)
	r.run(0, "run", "-n", "x", "--", "true")
}

func TestResumeExplainsItsWaitForAGuardAndKeepsTheHandle(t *testing.T) {
	r := usedRig(t, 1)
	handle := r.acquire()
	must(t, r.Node(0).Snapshot())
	must(t, r.Node(0).RestartFromSnapshot())
	r.run(69, "run", "-n", "--resume", handle, "x", "--", "true").says("restart guard")
	waiting := r.start("run", "--resume", handle, "x", "--", "true").says("waiting for x", "restart guard")
	waiting.signal(syscall.SIGTERM)
	waiting.exits(143)
	r.run(0, "release", "x", handle)
}

func TestAcquireThatFailsLeavesNoLock(t *testing.T) {
	r := embeddedRig(t)
	for text, args := range map[string][]string{
		"--as: the handle or key is empty": {"acquire", "--as", "", "--min-hold", "1h", "x"},
		"--weight needs --permits":         {"acquire", "--weight", "2", "x"},
		"the handle is missing":            {"release", "x"},
		"the handle or key is empty":       {"run", "--resume", "", "x", "--", "true"},
		"a shared lock has no handle":      {"run", "--resume", "key", "-s", "x", "--", "true"},
		"keeps its weight":                 {"run", "--resume", "key", "--permits", "2", "--weight", "2", "x", "--", "true"},
	} {
		r.run(64, args...).says(text)
	}
	lease := r.hold("x")
	interrupted := r.start("acquire", "--ttl", "1h", "x")
	r.awaitWaiter()
	interrupted.signal(syscall.SIGTERM)
	equal(t, "stdout", interrupted.exits(143).stdout.String(), "")

	unread := r.startProgram("sh", "-c", `{ redlock acquire --ttl 1h x; echo "status $?" >&2; } | { exec <&-; echo closed; }`).prints("closed")
	must(t, lease.Unlock(r.context()))
	unread.says("cannot print the handle", "status 1").exits(0)
	r.run(0, "run", "-n", "x", "--", "true")
}

func TestExamplePipelineHoldsItsLockThroughThreeSteps(t *testing.T) {
	script, err := filepath.Abs("../../examples/pipeline/deploy.sh")
	must(t, err)
	pipeline := func(r *rig) {
		const probe = "redlock run -n deploy -- true; echo $?"
		equal(r.t, "each step's probe", r.startProgram(script, probe, probe, probe).exits(0).stdout.String(), "75\n75\n75\n")
		r.startProgram(script, "true", "exit 5").exits(5).omits("switching")
		r.startProgram(script).exits(0).prints("building\nmigrating\nswitching, with fence 1")
		r.run(0, "run", "-n", "deploy", "--", "true")
	}
	t.Run("one server", func(t *testing.T) { pipeline(usedRig(t, 1)) })
	t.Run("three servers", func(t *testing.T) { pipeline(usedRig(t, 3)) })
	for name, shards := range map[string]int{"sentinel": 0, "cluster": 3} {
		t.Run(name, func(t *testing.T) {
			needServer(t)
			r := bareRig(t)
			group, err := cluster.StartGroup(cluster.GroupOptions{Shards: shards, Timeout: patience})
			must(t, err)
			t.Cleanup(func() { must(t, group.Close()) })
			r = r.with("REDLOCK_NODES=" + group.Entry())
			r.run(0, "init", "--assume-new")
			pipeline(r)
		})
	}
}
