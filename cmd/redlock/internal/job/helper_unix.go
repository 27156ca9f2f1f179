//go:build unix

package job

// Helpers are copies of this program that a job keeps beside its command: the
// deadman and the witness. Each learns its part from its argv[0].

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Main returns at once, unless this process was started as a helper of a [Job].
func Main() {
	switch os.Args[0] {
	case deadmanName:
		runDeadman()
	case witnessName:
		runWitness()
	default:
		keepIgnoring()
		return
	}
	os.Exit(0)
}

// keepIgnoring lets a command inherit the signals that this process was started to
// ignore. Those of job control and SIGCHLD are left out, since a job depends on them.
func keepIgnoring() {
	for _, s := range []syscall.Signal{
		syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM,
		syscall.SIGVTALRM, syscall.SIGWINCH, syscall.SIGIO, syscall.SIGXCPU, syscall.SIGXFSZ,
	} {
		if startedIgnoring(s) {
			signal.Ignore(s)
		}
	}
}

type helper struct {
	pid    int                // 0 once it has been waited for.
	ended  syscall.WaitStatus // How, once it has.
	input  *os.File           // A pipe to its stdin, which also closes if this process dies.
	output *os.File           // One from its stdout.
}

func startHelper(name string, attr *syscall.SysProcAttr) (*helper, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	h := new(helper)
	var stdin, stdout *os.File
	if stdin, h.input, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer stdin.Close()
	if h.output, stdout, err = os.Pipe(); err == nil {
		defer stdout.Close()
		h.pid, err = syscall.ForkExec(self, []string{name}, &syscall.ProcAttr{Files: []uintptr{stdin.Fd(), stdout.Fd()}, Sys: attr})
	}
	if err != nil {
		h.dismiss()
		return nil, fmt.Errorf("%s: %w", self, err)
	}
	return h, nil
}

// note takes the end of any child. It and dismiss accept nil, for no helper.
func (h *helper) note(pid int, status syscall.WaitStatus) {
	if h != nil && h.pid == pid {
		h.pid, h.ended = 0, status
	}
}

func (h *helper) dismiss() {
	if h == nil {
		return
	}
	if h.pid != 0 && syscall.Kill(h.pid, syscall.SIGKILL) == nil {
		h.wait(0)
	}
	h.input.Close()
	h.output.Close()
}

// wait leaves no zombie. With WUNTRACED it also returns if the helper stops.
func (h *helper) wait(options int) {
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(h.pid, &status, options, nil)
	if err == nil && (status.Exited() || status.Signaled()) {
		h.note(pid, status)
	}
}

// readable waits that long at most for data, or for the end of it.
func readable(pipe *os.File, wait time.Duration) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pipe.Fd()), Events: unix.POLLIN}}, int(wait.Milliseconds()))
		if err != unix.EINTR {
			return ready > 0
		}
	}
}
