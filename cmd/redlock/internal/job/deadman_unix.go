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

// deadmanTick is how often it reads the clock, since its timer stands still in a suspend.
const deadmanTick = 50 * time.Millisecond

// deadman writes a byte to its output just before it kills.
type deadman struct{ *helper }

func startDeadman() (deadman, error) {
	h, err := startHelper(deadmanName, &syscall.SysProcAttr{Setsid: true})
	return deadman{h}, err
}

// arm replaces the group and the deadline, which is by systemClock. A deadman that
// is gone or stuck must not hold up the caller, who enforces the deadline too.
func (d deadman) arm(g group, deadline time.Duration) {
	_ = d.input.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
	fmt.Fprintln(d.input, g.id, g.leaderGone, int64(deadline))
}

// fired reports whether the deadman has killed the group. It tells that once.
func (d deadman) fired() bool {
	if !readable(d.output, 0) {
		return false
	}
	n, _ := d.output.Read(make([]byte, 1)) // Nothing, if it was killed itself.
	return n > 0
}

// systemClock is a monotonic time that, unlike Go's, two processes can compare.
func systemClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(systemClockID, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}

func runDeadman() {
	// A service manager signals every process, and the job may take a while to end.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	// Nor must "pkill -9 redlock" take both processes. Only Linux has this file.
	_ = os.WriteFile("/proc/self/comm", []byte("deadman"), 0o600)
	g := awaitDeadline(os.Stdin, systemClock)
	fmt.Println()
	g.send(syscall.SIGKILL)
}

// awaitDeadline returns the group to kill, once the latest deadline has passed or the pipe has closed.
func awaitDeadline(pipe *os.File, clock func() time.Duration) (g group) {
	lines := bufio.NewReader(pipe)
	for {
		var deadline time.Duration
		if _, err := fmt.Fscanln(lines, &g.id, &g.leaderGone, &deadline); err != nil {
			return g
		}
		for lines.Buffered() == 0 && !readable(pipe, min(max(deadline-clock(), 0), deadmanTick)) {
			if clock() >= deadline {
				return g
			}
		}
	}
}
