//go:build unix

package main_test

// However a lease ends, the command's processes are dead before a rival has the lock.

import (
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/redlock/redlock/internal/lab/cluster"
)

// stubborn is several processes that survive SIGTERM. Each keeps the FIFO open.
const stubborn = `exec 3>alive
trap '' TERM
for i in 1 2 3 4 5 6 7 8; do sleep 60 & done
trap 'echo got TERM' TERM
echo ready
while :; do wait; done`

// workers tells whether any process that opened the FIFO "alive" still runs.
type workers struct {
	*rig
	fifo int
}

func watchWorkers(r *rig) workers {
	path := filepath.Join(r.dir, "alive")
	must(r.t, syscall.Mkfifo(path, 0o600))
	fifo, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	must(r.t, err)
	r.t.Cleanup(func() { syscall.Close(fifo) })
	return workers{r, fifo}
}

func (w workers) alive() bool {
	_, err := syscall.Read(w.fifo, make([]byte, 1))
	return errors.Is(err, syscall.EAGAIN)
}

// dieFirst puts a rival in line for "x", causes a fault, and checks that no
// worker is left at the moment when the rival wins.
func (w workers) dieFirst(fault func()) {
	w.t.Helper()
	equal(w.t, "the command runs before the fault", w.alive(), true)
	rival, ctx, verdict := w.client(), w.context(), make(chan error, 1)
	go func() {
		_, err := rival.Mutex("x").Lock(ctx)
		if err == nil && w.alive() {
			err = errors.New("a rival has the lock while the command's processes run")
		}
		verdict <- err
	}()
	w.awaitWaiter()
	fault()
	must(w.t, <-verdict)
}

func startStubborn(r *rig, flags ...string) (*process, workers) {
	w := watchWorkers(r)
	return r.start(append(append([]string{"run"}, flags...), "x", "--", "sh", "-c", stubborn)...).prints("ready"), w
}

func ownLinks(r *rig) (cluster.Links, string) {
	links, err := r.NewLinks()
	must(r.t, err)
	return links, "--nodes=" + strings.Join(links.Addrs(), ",")
}

func TestCutOffCommandDiesBeforeARivalWins(t *testing.T) {
	r := usedRig(t, 5)
	links, nodes := ownLinks(r)
	p, w := startStubborn(r, nodes, "--ttl=4")
	w.dieFirst(links.Partition)
	p.says("SIGTERM").prints("got TERM")
	links.Heal()
	p.exits(76)
}

func TestLostLeaseFailsACommandThatExitsCleanly(t *testing.T) {
	r := embeddedRig(t)
	// The TTL is far past the guard, which then bounds the validity and sets the grace.
	p := r.start("run", "--ttl=1h", "--restart-guard=3", "x", "--", "sh", "-c", "trap 'exit 0' TERM; echo ready; sleep 60 & wait").prints("ready")
	r.Node(0).Stop()
	r.Node(1).Stop()
	p.exits(76).says("cannot be renewed", r.Node(0).Addr())
}

func TestFailedReleaseIsToldAndKeepsTheCommandsStatus(t *testing.T) {
	r := embeddedRig(t)
	p := r.start("run", "x", "--", "sh", "-c", idle).prints("ready")
	r.Node(0).Stop()
	r.Node(1).Stop()
	p.stdin.Close()
	p.exits(0).says("will expire by itself")
}

func TestCommandOutlivesItsTTLWithAMinorityDown(t *testing.T) {
	r := embeddedRig(t)
	p := r.start("run", "--ttl=3", "x", "--", "sh", "-c", "echo ready; sleep 4").prints("ready")
	r.Node(0).Stop()
	equal(t, "stderr", p.exits(0).stderr.String(), "")
}

func TestCommandIsDeadByItsMaximumHold(t *testing.T) {
	p, w := startStubborn(embeddedRig(t), "--max-hold=4", "--grace=1")
	w.dieFirst(func() {})
	p.exits(76).says("--max-hold of 4s is reached").prints("got TERM")
}

func TestRevokedCommandDiesBeforeARivalWins(t *testing.T) {
	r := usedRig(t, 3)
	p, w := startStubborn(r, "--label=victim")
	w.dieFirst(func() { r.run(0, "unlock", "--force", "x").prints("revoked 1 lease", "victim") })
	p.exits(76).says("revoked", "killed")
}

func TestCommandOfAStoppedWrapperDiesBeforeARivalWins(t *testing.T) {
	p, w := startStubborn(embeddedRig(t), "--ttl=4")
	w.dieFirst(func() { p.signal(syscall.SIGSTOP) })
	p.signal(syscall.SIGCONT)
	p.exits(76).says("killed")
}

func TestWholeGroupDiesWithAKilledWrapper(t *testing.T) {
	p, w := startStubborn(embeddedRig(t), "--ttl=1h", "--restart-guard=1h")
	equal(t, "the command runs", w.alive(), true)
	p.signal(syscall.SIGKILL)
	eventually(t, "no worker is left", func() bool { return !w.alive() })
}

func TestInterruptedCommandTakesItsBackgroundProcessesAlong(t *testing.T) {
	r := embeddedRig(t)
	w := watchWorkers(r)
	p := r.start("run", "--grace=0.5", "x", "--", "sh", "-c", "exec 3>alive; (trap '' TERM; echo ready; exec sleep 60) & wait").prints("ready")
	w.dieFirst(func() { p.signal(syscall.SIGTERM) })
	equal(t, "stderr", p.exits(128+15).stderr.String(), "")
}

func TestCommandStoppedWithoutATerminalStopsNobodyElse(t *testing.T) {
	// Job control gives run a group of its own, and makes wait return if run stops.
	const script = `set -m; redlock run x -- sh -c "$0" & wait $!`
	const command = `(while sleep 0.5 && kill -CONT $$ 2>&-; do :; done) & kill -TTIN $$; echo continued`
	embeddedRig(t).startProgram("bash", "-c", script, command).exits(0).prints("continued")
}
