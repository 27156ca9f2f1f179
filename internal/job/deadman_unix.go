//go:build unix

package job

// A process that is stopped or killed cannot end its job, so a second copy of
// the program stands by. It reads deadlines from a pipe, and kills the group when
// one passes or the pipe closes. It has a session of its own, out of reach of the
// terminal and of signals to our group.

import (
	"bufio"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// deadmanName is that copy's argv[0].
const deadmanName = "redlock-deadman"

type deadman struct {
	pid  int // 0 once it has been waited for.
	pipe *os.File
}

func startDeadman() (*deadman, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	pid, err := syscall.ForkExec(self, []string{deadmanName},
		&syscall.ProcAttr{Files: []uintptr{r.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true}})
	if err != nil {
		w.Close()
		return nil, fmt.Errorf("%s: %w", self, err)
	}
	return &deadman{pid: pid, pipe: w}, nil
}

// arm replaces the deadline. A deadman that is gone or stuck must not hold up
// the caller, who enforces the deadline too.
func (d *deadman) arm(group int, deadline time.Time) {
	now := systemClock() // Read first, so that a pause here makes the deadline earlier.
	_ = d.pipe.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
	fmt.Fprintln(d.pipe, group, int64(now+time.Until(deadline)))
}

func (d *deadman) dismiss() {
	if d.pid != 0 && syscall.Kill(d.pid, syscall.SIGKILL) == nil {
		_, _ = syscall.Wait4(d.pid, nil, 0, nil) // Leaves no zombie; there is nothing to learn.
	}
	d.pid = 0
	d.pipe.Close()
}

// systemClock is a monotonic time that, unlike Go's, two processes can compare.
func systemClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}

// Main returns at once, unless this process was started by [New] to stand by.
func Main() {
	if os.Args[0] != deadmanName {
		return
	}
	// A service manager signals every process, and the job may take a while to end.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	// Nor must "pkill -9 redlock" take both processes. Only Linux has this file.
	_ = os.WriteFile("/proc/self/comm", []byte("deadman"), 0o600)
	var group int
	if syscall.SetNonblock(0, true) == nil { // For the sake of deadlines.
		pipe := os.NewFile(0, "deadlines")
		for lines := bufio.NewReader(pipe); ; {
			var deadline time.Duration
			if _, err := fmt.Fscanln(lines, &group, &deadline); err != nil ||
				pipe.SetReadDeadline(time.Now().Add(deadline-systemClock())) != nil {
				break
			}
		}
	}
	if group > 1 {
		_ = syscall.Kill(-group, syscall.SIGKILL) // It may have ended by itself.
	}
	os.Exit(0)
}
