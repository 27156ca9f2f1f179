package main

// Keeping a command inside its lease. While renewal works, the end of the
// validity stays far ahead. Once it comes near, the command is ended:
//
//	SIGTERM ---- grace ---- SIGKILL -- margin -- validity ends
//
// A lease that is revoked or found gone has no time left, so SIGKILL comes at once.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/cmd/redlock/internal/job"
)

const (
	maxMargin  = 500 * time.Millisecond // For a timer to be late, and SIGKILL to take effect.
	maxTick    = 100 * time.Millisecond
	lingerTick = 10 * time.Millisecond // Nothing signals that a process has left the group.
	lingerNote = time.Second           // How long the command's leftovers may run unremarked.
)

type supervisor struct {
	name                         string
	maxHold, span, grace, margin time.Duration

	// The client's goroutines use these.
	renewalErr atomic.Pointer[error]
	leaseCtx   atomic.Pointer[context.Context]
	jobOver    chan struct{}

	lease   *redlock.Lease
	job     *job.Job
	began   time.Time
	killAt  time.Time // The job's deadline.
	ending  bool      // SIGTERM has been sent, so killAt no longer moves back.
	lost    bool      // The job was ended for the lease's sake.
	notices sync.WaitGroup
}

func newSupervisor(name string, maxHold time.Duration) *supervisor {
	return &supervisor{name: name, maxHold: maxHold, jobOver: make(chan struct{})}
}

// plan settles the grace and the margin. A healthy lease has two thirds of its
// span left, less drift, when it is renewed; both must fit in that, with a tenth
// of the span to spare for the renewal itself.
func (s *supervisor) plan(config redlock.Config, grace time.Duration, chosen bool) error {
	s.span = min(config.TTL, config.RestartGuard, cmp.Or(s.maxHold, config.TTL))
	s.margin = min(s.span/20, maxMargin)
	room := s.span*2/3 - time.Duration(config.DriftFactor*float64(s.span)) - s.margin - s.span/10
	if room = min(room, s.span/2); !chosen {
		grace = min(s.span/6, room)
	}
	if s.grace = grace; grace > room {
		return usageError("--grace is %v, and may be %v at most with a lease of %v, which is the shortest of --ttl, --restart-guard and --max-hold",
			grace, room.Truncate(time.Millisecond), s.span)
	}
	return nil
}

// run starts cmd and returns when its whole job is over, with an error unless it
// ran under the lease throughout.
func (s *supervisor) run(lease *redlock.Lease, j *job.Job, cmd *exec.Cmd, signals chan os.Signal) error {
	defer close(s.jobOver)
	ctx := lease.Context()
	s.leaseCtx.Store(&ctx)
	s.lease, s.job, s.began, s.killAt = lease, j, time.Now(), lease.Until().Add(-s.margin)
	if time.Until(s.killAt) <= s.grace {
		return &exitError{exitLost, fmt.Errorf("%q: too little of the lease was left to start the command: raise --ttl", s.name)}
	}
	if err := j.Start(cmd, s.killAt, signals); err != nil {
		return startError(cmd.Args[0], err)
	}
	s.watch(signals)
	if s.lost {
		return &exitError{status: exitLost}
	}
	return nil
}

func (s *supervisor) watch(signals <-chan os.Signal) {
	leaseOver := s.lease.Context().Done()
	var received os.Signal
	remark := sync.OnceFunc(func() {
		s.notify("the command has ended; holding %s until its background processes end too", printable(s.name))
	})
	var lingerSince time.Time
	for {
		// The lease comes first: after a suspension, the job must not be continued without it.
		sleep := s.enforce()
		if received != nil {
			s.job.Relay(received)
		}
		switch s.job.Poll() {
		case job.Done:
			if s.job.Expired() || !s.ending && time.Until(s.killAt) <= 0 { // We were stopped meanwhile.
				s.lose(s.lease.Err(), "killed the command")
			}
			return
		case job.Lingering:
			sleep, lingerSince = min(sleep, lingerTick), cmp.Or(lingerSince, time.Now())
			if s.job.Interrupted() { // Whoever ended the command meant its background processes too.
				s.terminate()
			} else if time.Since(lingerSince) > lingerNote && term.IsTerminal(int(os.Stderr.Fd())) {
				remark()
			}
		case job.Running:
		}
		received = nil
		select {
		case received = <-signals:
		case <-leaseOver:
			leaseOver = nil
		case <-time.After(sleep):
		}
	}
}

// enforce does what the lease calls for now, and returns when to look again.
func (s *supervisor) enforce() time.Duration {
	tick := min(s.margin, maxTick)
	// The deadline is tested before it is moved, since the job was killed if it passed.
	if err := s.lease.Err(); err != nil || time.Until(s.killAt) <= 0 {
		s.job.Kill()
		if !s.ending || err != nil {
			s.lose(err, "killed the command")
		}
		s.ending = true
		return tick
	}
	if killAt := s.lease.Until().Add(-s.margin); killAt.Before(s.killAt) || !s.ending && killAt.After(s.killAt) {
		s.killAt = killAt
		s.job.SetDeadline(killAt)
	}
	left := time.Until(s.killAt)
	if !s.ending && left <= s.grace {
		s.terminate()
		s.lose(nil, fmt.Sprintf("sent SIGTERM, and SIGKILL follows in %v", max(left, 0).Round(10*time.Millisecond)))
	}
	if !s.ending {
		left -= s.grace
	}
	return min(left, tick)
}

// terminate sends SIGTERM once, and leaves the job its grace at most.
func (s *supervisor) terminate() {
	if s.ending {
		return
	}
	s.ending = true
	s.job.Terminate()
	if end := time.Now().Add(s.grace); end.Before(s.killAt) {
		s.killAt = end
	}
}

// lose tells, once, why the job is ended. err is the lease's, if it has ended.
func (s *supervisor) lose(err error, action string) {
	if s.lost {
		return
	}
	s.lost = true
	reason, detail := "the lease was not renewed in time", ""
	switch renewal := s.renewalErr.Load(); {
	case renewal != nil && *renewal != nil && err == nil:
		reason, detail = "the lease cannot be renewed", "\n  "+reword(errors.Unwrap(*renewal))
	case s.maxHold > 0 && time.Since(s.began) > s.maxHold-s.grace-s.margin-s.span/10:
		reason = fmt.Sprintf("--max-hold of %v is reached", s.maxHold)
	case err != nil:
		reason = reword(errors.Unwrap(err))
	}
	s.notify("%q: %s; %s%s", s.name, reason, action, detail)
}

// notify does not wait, since stderr may be a full pipe or a paused terminal.
func (s *supervisor) notify(format string, args ...any) {
	s.notices.Go(func() { say(format, args...) })
}

func (s *supervisor) noteRenewal(_ redlock.LockInfo, err error) { s.renewalErr.Store(&err) }

// dial makes connections that send nothing between the end of the lease and the
// end of the job. The client gives a revoked lock back at once, and the next
// holder must not start while this one's processes are still dying.
func (s *supervisor) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &gatedConn{conn, s}, nil
}

type gatedConn struct {
	net.Conn
	supervisor *supervisor
}

func (c *gatedConn) Write(p []byte) (int, error) {
	if lease := c.supervisor.leaseCtx.Load(); lease != nil && (*lease).Err() != nil {
		<-c.supervisor.jobOver
	}
	return c.Conn.Write(p)
}
