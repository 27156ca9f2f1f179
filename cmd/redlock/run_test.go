//go:build unix

package main_test

// What run promises while all is well.

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

// idle is a command that says when it runs, and ends with its stdin.
const idle = "echo ready; cat"

func TestRunPassesStreamsArgumentsAndEnvironment(t *testing.T) {
	r := embeddedRig(t).with("REDLOCK_NAME=outer")
	p := r.start("run", "a b", "--", "sh", "-c", `cat; echo "$REDLOCK_NAME|$1|$2"; echo $REDLOCK_FENCE >&2; exit 7`, "sh", "$HOME *", "-n")
	fmt.Fprintln(p.stdin, "input")
	p.stdin.Close()
	equal(t, "stdout", p.exits(7).stdout.String(), "input\na b|$HOME *|-n\n")
	fence, err := strconv.ParseUint(strings.TrimSpace(p.stderr.String()), 10, 64)
	must(t, err)
	if next := r.hold("a b", redlock.WithWait(0)).Fence(); fence == 0 || next <= fence {
		t.Fatalf("the command had fence %d, and the next holder %d", fence, next)
	}
}

func TestRunsOnRealNodesExcludeEachOther(t *testing.T) {
	r := usedRig(t, 5)
	r.Node(4).Stop()
	must(t, r.Node(0).Hang())
	var runs []*process
	for range 6 {
		runs = append(runs, r.start("run", "x", "--", "sh", "-c", "mkdir inside && echo $REDLOCK_FENCE >> fences && sleep 0.05 && rmdir inside"))
	}
	for _, p := range runs {
		equal(t, "stderr", p.exits(0).stderr.String(), "")
	}
	log, err := os.ReadFile(filepath.Join(r.dir, "fences"))
	must(t, err)
	if fences := strings.Fields(string(log)); !slices.IsSorted(fences) || len(slices.Compact(fences)) != len(runs) {
		t.Fatalf("want %d rising fences, got %s", len(runs), log)
	}
}

func TestRunReportsWhyACommandDidNotStart(t *testing.T) {
	r := embeddedRig(t)
	r.write("plain", "#!/bin/sh\n", 0o644)
	r.write("bare", "echo hi\n", 0o755)
	r.write("dos", "#!/bin/sh\r\n", 0o755)
	r.run(127, "run", "x", "--", "no-such-program").says("command not found")
	r.run(127, "run", "x", "--", "echo a; echo b").says("sh -c")
	r.run(127, "run", "x", "--", "./dos").says("CRLF")
	r.run(126, "run", "x", "--", "./plain").says("permission denied")
	r.run(126, "run", "x", "--", "./bare").says("#!").omits("hi")
	r.run(128+9, "run", "x", "--", "sh", "-c", "kill -9 $$")
	r.hold("x", redlock.WithWait(0))
}

func TestRunGivesUpOnAHeldLockAsAsked(t *testing.T) {
	r := embeddedRig(t)
	lease := r.hold("x")
	r.run(75, "run", "-n", "x", "--", "echo", "ran").says(`"x": held`).omits("ran")
	r.run(75, "run", "-w", "0", "x", "--", "true")
	r.run(75, "run", "x", "-w", "1.5", "--", "true").says("timed out")
	r.run(3, "run", "-sn", "-E", "3", "x", "--", "true")
	r.run(0, "run", "-n", "-E", "0", "x", "--", "echo", "ran").omits("ran", "held")
	r.run(75, "run", "-n", "-E", "0", "outer", "--", binary, "run", "-n", "x", "--", "true").says(`"x": held`) // The job has failed.

	waiter := r.start("run", "x", "--", "echo", "ran")
	r.awaitWaiter()
	must(t, lease.Unlock(t.Context()))
	equal(t, "stderr", waiter.omits("held").exits(0).prints("ran").stderr.String(), "")
}

func TestRunWithoutAQuorumNamesTheNodes(t *testing.T) {
	r := embeddedRig(t)
	r.Node(0).Stop()
	r.Node(1).Stop()
	r.run(69, "run", "-n", "-E", "0", "x", "--", "echo", "ran").says("no quorum", r.Node(0).Addr(), r.Node(1).Addr()).omits("level=", "ran\n")
	r.run(69, "run", "-w", ".5", "--verbose", "x", "--", "true").says("no quorum", "level=WARN")
}

func TestSharedAndCountedLocksAdmitSeveral(t *testing.T) {
	r := embeddedRig(t)
	for _, kind := range []string{"--shared", "--permits=2"} {
		r.start("run", "-n", kind, "x"+kind, "--", "sh", "-c", idle).prints("ready")
		r.start("run", "-n", kind, "x"+kind, "--", "sh", "-c", idle).prints("ready")
	}
	r.run(75, "run", "-n", "x--shared", "--", "true")
	r.run(75, "run", "-n", "--permits=2", "x--permits=2", "--", "true")
}

func TestWeightTakesSeveralPermitsOrNone(t *testing.T) {
	r := embeddedRig(t)
	heavy := r.start("run", "--permits=5", "--weight=3", "x", "--", "sh", "-c", idle).prints("ready")
	r.run(75, "run", "-n", "--permits=5", "--weight=3", "x", "--", "true")
	r.run(0, "run", "--permits=5", "--weight=2", "x", "--", "true")
	all := r.start("run", "--permits=5", "--weight=5", "x", "--", "echo", "ran")
	r.awaitWaiter()
	all.omits("ran")
	heavy.stdin.Close()
	all.exits(0)
}

func TestMinimumHoldOutlastsTheCommand(t *testing.T) {
	r := embeddedRig(t)
	r.run(0, "run", "--min-hold", "5m", "x", "--", "true")
	r.run(75, "run", "-n", "x", "--", "true")
}

func TestSignalEndsAWait(t *testing.T) {
	r := embeddedRig(t)
	r.hold("x")
	waiter := r.start("run", "x", "--", "echo", "ran")
	r.awaitWaiter()
	waiter.signal(syscall.SIGTERM)
	waiter.exits(128 + 15).omits("ran")
}

func TestSignalsReachTheCommand(t *testing.T) {
	r := embeddedRig(t)
	p := r.start("run", "x", "--", "sh", "-c",
		`for s in HUP INT QUIT USR1 USR2 WINCH; do trap "echo got $s" $s; done; trap 'exit 9' TERM; echo ready; while :; do read -r _; done`)
	p.prints("ready")
	for name, s := range map[string]syscall.Signal{
		"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT,
		"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "WINCH": syscall.SIGWINCH,
	} {
		if signal.Ignored(s) { // The tests run under nohup, or in a script's background.
			continue
		}
		p.signal(s)
		eventually(t, "the command gets "+name, func() bool {
			fmt.Fprintln(p.stdin) // A shell runs a trap that comes between two reads only after the second.
			return strings.Contains(p.stdout.String(), "got "+name)
		})
	}
	p.signal(syscall.SIGTERM)
	p.stdin.Close()
	p.exits(9)
	r.hold("x", redlock.WithWait(0))
}

func TestNohupHoldsForTheCommandToo(t *testing.T) {
	embeddedRig(t).startProgram("nohup", "redlock", "run", "x", "--", "sh", "-c", "kill -HUP $$ $PPID; echo survived").exits(0).prints("survived")
}

func TestLockIsHeldUntilBackgroundProcessesEnd(t *testing.T) {
	r := embeddedRig(t)
	p := r.start("run", "x", "--", "sh", "-c", "exec 3<&0; (while kill -0 $$ 2>&-; do sleep 0.01; done; echo alone; cat <&3) & exit 5")
	p.prints("alone")
	r.run(75, "run", "-n", "x", "--", "true")
	p.stdin.Close()
	p.exits(5)
	r.hold("x", redlock.WithWait(0))
}

func TestDaemonInItsOwnSessionDoesNotKeepTheLock(t *testing.T) {
	if _, err := exec.LookPath("setsid"); err != nil {
		t.Skip(err)
	}
	r := embeddedRig(t)
	r.run(0, "run", "x", "--", "sh", "-c", "exec 3<&0; setsid cat <&3 >/dev/null 2>&1 &")
	r.hold("x", redlock.WithWait(0))
}

func TestIgnoredSignalsAreInherited(t *testing.T) {
	if out, _ := exec.Command("go", "env", "CGO_ENABLED").Output(); strings.TrimSpace(string(out)) != "1" {
		t.Skip("only a build with cgo can see them")
	}
	r := embeddedRig(t)
	for name, s := range map[string]syscall.Signal{"PIPE": syscall.SIGPIPE, "TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1} {
		command := "kill -" + name + " $$ && echo survived"
		r.startProgram("sh", "-c", "trap '' "+name+`; exec redlock run x -- sh -c "$0"`, command).exits(0).prints("survived")
		r.run(128+int(s), "run", "x", "--", "sh", "-c", command)
	}
}

func TestFlocksFlagsWork(t *testing.T) {
	r := embeddedRig(t)
	r.start("run", "-s", "x", "--", "sh", "-c", idle).prints("ready")
	for flags, status := range map[string]int{
		"-nx": 75, "-s -e --nb": 75, "--exclusive --nonblocking": 75, "--timeout .1": 75, "-x -s --nb": 0,
	} {
		r.run(status, strings.Fields("run "+flags+" x -- true")...)
	}
}

func TestWaitWithoutATerminalSaysWhatIsWrong(t *testing.T) {
	r := embeddedRig(t)
	r.Node(0).Stop()
	r.Node(1).Stop()
	p := r.start("run", "x", "--", "echo", "ran").says("redlock: waiting for x: 1 of 3 nodes vote", r.Node(0).Addr(), "refused")
	p.signal(syscall.SIGTERM)
	equal(t, "lines", strings.Count(p.exits(128+15).omits("\r").stderr.String(), "\n"), 1)
}

func TestShortWaitCountsFromTheFirstRefusal(t *testing.T) {
	r := embeddedRig(t)
	r.hold("held")
	for i := range r.Len() {
		r.Node(i).Delay(20 * time.Millisecond)
	}
	r.run(0, "run", "-w", ".001", "free", "--", "true")
	r.run(75, "run", "-w", ".001", "held", "--", "true")
}

func TestConnectingHasATimeLimitOfItsOwn(t *testing.T) {
	r := usedRig(t, 1)
	r.do(0, "ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all")
	r.Node(0).Delay(250 * time.Millisecond)
	r.with("REDLOCK_PASSWORD=pw").run(0, "run", "-n", "--node-timeout=1", "--user=app", "--nodes="+serveTLS(r, r.Node(0).Addr()),
		"--tls-ca=cert.pem", "--tls-server-name=node.test", "--tls-cert=cert.pem", "--tls-key=key.pem", "x", "--", "true")
	r.Node(0).Partition()
	r.run(69, "run", "-n", "--node-timeout=.1", "x", "--", "true").says("no answer")
}
