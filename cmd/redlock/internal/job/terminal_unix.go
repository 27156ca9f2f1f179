//go:build unix

package job

// Job control. The shell knows only our process group, and a terminal serves one
// group at a time, so this process stands between them: it lends the terminal to
// whichever side needs it, stops when the job stops, and continues it in turn.

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal is the controlling terminal. Its methods accept nil, for none.
type terminal struct {
	fd int
	// alone is set unless a pipeline or a redirection suggests that others may want
	// the terminal. The job then has it from the start, which programs such as top
	// need; otherwise only once it is stopped for using it.
	alone   bool
	modes   *term.State      // From before the job first had it.
	signals chan<- os.Signal // Where SIGTTOU goes.
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	return &terminal{fd: fd, alone: term.IsTerminal(0) && term.IsTerminal(1)}
}

// Foreground reports whether this process is in the foreground of a terminal.
func Foreground() bool {
	t := openTerminal()
	if t != nil {
		defer unix.Close(t.fd)
	}
	return t.isWith(ownGroup())
}

func ownGroup() int {
	group, _ := unix.Getpgid(0) // It cannot fail for the caller.
	return group
}

func session() int {
	id, _ := unix.Getsid(0) // Nor can this.
	return id
}

// owner returns the foreground group, or 0.
func (t *terminal) owner() int {
	if t == nil {
		return 0
	}
	group, _ := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP) // It fails after a hang-up.
	return group
}

func (t *terminal) isWith(group int) bool { return group != 0 && t.owner() == group }

// prepare has the command start in the foreground if it is alone there.
func (t *terminal) prepare(attr *syscall.SysProcAttr, signals chan<- os.Signal) {
	if t == nil {
		return
	}
	t.signals = signals
	if t.alone && t.isWith(ownGroup()) {
		t.saveModes()
		attr.Foreground, attr.Ctty = true, t.fd
	}
}

// lend gives the terminal to group, if it is ours to give.
func (t *terminal) lend(group int) bool {
	if !t.isWith(ownGroup()) {
		return false
	}
	t.saveModes()
	return t.give(group)
}

// reclaim takes the terminal back, if group has it or its owner is gone.
func (t *terminal) reclaim(group int) bool {
	owner := t.owner()
	if owner <= 0 || owner != group && exists(-owner) {
		return false
	}
	return t.give(ownGroup())
}

func (t *terminal) give(group int) bool {
	// From the background, the call only succeeds while SIGTTOU is ignored.
	signal.Ignore(syscall.SIGTTOU)
	defer signal.Notify(t.signals, syscall.SIGTTOU)
	return unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) == nil
}

func (t *terminal) saveModes() {
	if t.modes == nil {
		t.modes, _ = term.GetState(t.fd) // Without them there is nothing to restore.
	}
}

// restoreModes undoes what a killed editor or password prompt left behind, as a shell would.
func (t *terminal) restoreModes() {
	if t.modes != nil {
		_ = term.Restore(t.fd, t.modes) // It fails after a hang-up.
	}
}

// relayStop handles a stop signal to our own group.
func (j *Job) relayStop(s syscall.Signal) {
	switch {
	case s != syscall.SIGTSTP && (j.terminal.reclaim(j.group.id) || j.terminal.isWith(ownGroup())):
		// A neighbour in our pipeline, such as a pager, was stopped for using the terminal.
		j.terminal.alone = false
		_ = syscall.Kill(0, syscall.SIGCONT)
	case j.ended:
		j.group.send(syscall.SIGTSTP)
		j.suspend()
	default:
		j.relayedStop = true
		j.group.send(syscall.SIGTSTP) // followStop goes on from here.
	}
}

// followStop handles the command's being stopped by s.
func (j *Job) followStop(s syscall.Signal) {
	needsTerminal := j.terminal != nil && (s == syscall.SIGTTIN || s == syscall.SIGTTOU)
	switch {
	case needsTerminal && (j.terminal.isWith(j.group.id) || j.terminal.lend(j.group.id)):
		j.group.send(syscall.SIGCONT)
	case ownGroup() == session():
		// No shell would continue us, and the kernel discards Ctrl-Z in such a group.
		if s == syscall.SIGTSTP {
			j.group.send(syscall.SIGCONT)
		}
	case j.relayedStop:
		j.terminal.reclaim(j.group.id)
		j.suspend()
	case needsTerminal || j.terminal.reclaim(j.group.id):
		// Only the job was told. Our pipeline or script must stop too, for the shell to notice.
		signal.Ignore(syscall.SIGTSTP)
		_ = syscall.Kill(0, syscall.SIGTSTP)
		signal.Notify(j.signals, syscall.SIGTSTP)
		j.suspend()
	}
}

// suspend stops this process until SIGCONT. Go cannot restore the default action
// of SIGTSTP once it has been caught, hence SIGSTOP.
func (j *Job) suspend() {
	if ownGroup() != session() {
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	}
}

// resume follows our own SIGCONT, as from fg or bg.
func (j *Job) resume() {
	j.relayedStop = false
	if j.terminal != nil && j.terminal.alone && !j.ended {
		j.terminal.lend(j.group.id)
	}
	j.group.send(syscall.SIGCONT)
}
