//go:build unix

package job

// Helpers are copies of this program that a job keeps beside its command: the
// deadman and the witness. Each learns its part from its argv[0].

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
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
	pid   int                // 0 once it has been waited for.
	ended syscall.WaitStatus // How, once it has.
	input *os.File           // A pipe to its stdin, which also closes if this process dies.
}

// startHelper gives it the descriptors from 1 on, if there are any.
func startHelper(name string, attr *syscall.SysProcAttr, descriptors ...uintptr) (*helper, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	pid, err := syscall.ForkExec(self, []string{name}, &syscall.ProcAttr{Files: append([]uintptr{r.Fd()}, descriptors...), Sys: attr})
	if err != nil {
		w.Close()
		return nil, fmt.Errorf("%s: %w", self, err)
	}
	return &helper{pid: pid, input: w}, nil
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
}

// wait leaves no zombie. With WUNTRACED it also returns if the helper stops.
func (h *helper) wait(options int) {
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(h.pid, &status, options, nil)
	if err == nil && (status.Exited() || status.Signaled()) {
		h.note(pid, status)
	}
}
