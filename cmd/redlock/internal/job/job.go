// Package job runs a command, and whatever it starts, as one unit that can be
// ended by a deadline and is not over until its last process is. It knows
// nothing of locks.
//
// On Unix the unit is a process group, and on Windows a job object. A process
// has at most one Job, since a Job takes over its signals and its children. One
// goroutine drives it: Start, and then Poll until it is done, passing each signal
// to Relay in between.
package job

import (
	"os"
	"os/signal"
	"syscall"
)

// State is how far a job has come.
type State int

// A job goes through these in order, and may skip Lingering.
const (
	Running   State = iota
	Lingering       // The command has ended, but not all that it started.
	Done
)

// outcome is how the command itself ended.
type outcome struct {
	ended       bool
	code        int            // Unless it died of a signal.
	signal      syscall.Signal // That it died of.
	interrupted bool           // Somebody asked the job to end, or the command died of a signal.
}

// Status is the command's exit status as a shell gives it: 128+n for signal n.
func (o *outcome) Status() int {
	if o.signal != 0 {
		return SignalStatus(o.signal)
	}
	return o.code
}

// Interrupted reports whether the command died of a signal, or one that asks it
// to end was relayed.
func (o *outcome) Interrupted() bool { return o.interrupted }

// SignalStatus is the exit status that stands for a signal.
func SignalStatus(signal syscall.Signal) int { return 128 + int(signal) }

// Notify is signal.Notify, but leaves alone the signals that this process was
// started to ignore, as by nohup, so that a command inherits that.
func Notify(c chan<- os.Signal, signals ...os.Signal) {
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(c, s)
		}
	}
}
