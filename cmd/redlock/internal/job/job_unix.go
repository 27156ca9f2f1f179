//go:build unix

package job

// The process group: starting it, signalling it, and knowing when it is empty.

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// Job is a command's process group.
type Job struct {
	outcome
	deadman  deadman
	terminal *terminal     // Nil without a controlling one.
	witness  witness       // Missing without a terminal.
	group    group         // The command is its leader.
	deadline time.Duration // By systemClock.
	signals  chan<- os.Signal

	relayedInterrupt  bool // A SIGINT came to this process, so not from a terminal that the job had.
	relayedStop       bool // A SIGTSTP was passed on, and the job has not been continued since.
	keyboardInterrupt bool // The command died of a SIGINT to its whole group, which had the terminal.
}

// New prepares a job. Its caller's main must begin with [Main].
func New() (*Job, error) {
	d, err := startDeadman()
	if err != nil {
		return nil, err
	}
	j := &Job{deadman: d, terminal: openTerminal()}
	if j.terminal != nil {
		j.witness = startWitness()
	}
	return j, nil
}

// Start runs cmd, whose streams must be files, and has signals receive all that
// Relay needs. See SetDeadline for the deadline.
func (j *Job) Start(cmd *exec.Cmd, deadline time.Time, signals chan<- os.Signal) error {
	Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT,
		syscall.SIGCHLD, syscall.SIGPIPE)
	j.signals = signals
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := bindToParent(cmd.SysProcAttr); err != nil {
		return err
	}
	j.terminal.prepare(cmd.SysProcAttr, signals)
	if err := cmd.Start(); err != nil {
		j.terminal.reclaim(0) // It is taken before the exec that failed.
		return err
	}
	j.group.id = cmd.Process.Pid
	j.SetDeadline(deadline)
	j.witness.join(j.group)
	return cmd.Process.Release() // Poll waits for it, to hear of stops too.
}

// SetDeadline has the job killed then, even if this process is stopped. The job
// is also killed if this process dies.
func (j *Job) SetDeadline(deadline time.Time) {
	j.deadline = systemClock() // Read first, so that a pause here makes the deadline earlier.
	j.deadline += time.Until(deadline)
	j.deadman.arm(j.group, j.deadline)
}

// Expired reports, of a job that is done, whether it was killed for a deadline. That
// can be an old one, if this process was stopped just before it set the next.
func (j *Job) Expired() bool { return j.deadman.fired() }

// Terminate asks every process to end, stopped ones too.
func (j *Job) Terminate() { j.group.send(syscall.SIGTERM, syscall.SIGCONT) }

// Kill ends every process.
func (j *Job) Kill() { j.group.send(syscall.SIGKILL) }

// Relay acts on a signal that this process received.
func (j *Job) Relay(received os.Signal) {
	switch s, _ := received.(syscall.Signal); s {
	case syscall.SIGCHLD, syscall.SIGPIPE: // One only prompts a Poll; the other is about our own stderr.
	case syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU:
		j.relayStop(s)
	case syscall.SIGCONT:
		j.resume()
	case syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM:
		j.interrupted = j.interrupted || j.ended || s != syscall.SIGHUP // To a daemon, SIGHUP means reload.
		j.relayedInterrupt = j.relayedInterrupt || s == syscall.SIGINT
		j.group.send(s, syscall.SIGCONT)
	default:
		j.group.send(s)
	}
}

// Poll collects what has happened to the job, without waiting.
func (j *Job) Poll() State {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if err != nil || pid == 0 {
			break
		}
		switch leader, stopped := pid == j.group.id && !j.ended, !status.Exited() && !status.Signaled(); {
		case leader && stopped:
			j.followStop(status.StopSignal())
		case leader:
			j.finish(status)
		case !stopped:
			j.deadman.note(pid, status)
			j.witness.note(pid, status)
		}
	}
	switch {
	case !j.ended:
		return Running
	case j.group.isEmpty():
		return Done
	}
	return Lingering
}

func (j *Job) finish(status syscall.WaitStatus) {
	j.ended, j.code, j.group.leaderGone = true, status.ExitStatus(), true
	j.deadman.arm(j.group, j.deadline)
	defer j.witness.dismiss()
	if status.Signaled() {
		j.signal, j.interrupted = status.Signal(), true
	}
	if j.terminal.reclaim(j.group.id) && status.Signaled() {
		j.terminal.restoreModes()
		j.keyboardInterrupt = j.signal == syscall.SIGINT && !j.relayedInterrupt && j.witness.sawInterrupt()
	}
}

// Close gives up the deadline. The job must be done, or never started.
func (j *Job) Close() {
	j.deadman.dismiss()
	j.witness.dismiss()
}

// PassInterrupt makes this process die of SIGINT if Ctrl-C ended the command. A
// shell takes any other end to mean that the key was dealt with, and would go on
// with its loop or script.
func (j *Job) PassInterrupt() {
	if j.keyboardInterrupt {
		interrupt(0) // A script that shares our group missed the key.
	} else if j.signal == syscall.SIGINT && j.relayedInterrupt {
		PassInterrupt()
	}
}

// PassInterrupt makes this process die of SIGINT, if a shell may be waiting for
// it in the foreground of a terminal.
func PassInterrupt() { interrupt(os.Getpid()) }

func interrupt(pid int) {
	if session() == os.Getpid() || !Foreground() {
		return
	}
	signal.Reset(syscall.SIGINT)
	if syscall.Kill(pid, syscall.SIGINT) == nil {
		time.Sleep(time.Second) // Another thread may be the one to take it.
	}
}
