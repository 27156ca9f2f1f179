package main

// How run and acquire get their lock. Connecting to distant nodes can take longer than -w
// allows, so a first try has only the client's own limit on each step, and -w counts
// from its refusal.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/cmd/redlock/internal/job"
)

// acquire waits for the lock. A signal ends the wait, and is returned, perhaps
// along with a lease that won the race. Later signals go to r.signals.
func (r *runner) acquire(ctx context.Context) (lease *redlock.Lease, interruption syscall.Signal, err error) {
	r.signals = make(chan os.Signal, 256)
	job.Notify(r.signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := showProgress(ctx, func(ctx context.Context) progress {
		p := obstacle(ctx, r.client, r.name)
		if r.given("resume") && p.ordinary { // The holder is the lease that it asks for.
			p = nodeObstacle(ctx, r.client, progress{text: "another call has the handle too"})
		}
		p.text = fmt.Sprintf("waiting for %s: %s", printable(r.name), p.text)
		p.unlogged = p.ordinary && r.heldStatus == 0 // With -E 0, a held lock prints nothing.
		return p
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		lease, err = r.lockInTime(ctx)
	}()
	select {
	case <-done:
	case received := <-r.signals:
		interruption, _ = received.(syscall.Signal)
		cancel()
		<-done
	}
	stop()
	if errors.Is(err, redlock.ErrHeld) {
		if r.heldStatus == 0 { // To this caller it is no failure, and cron mails any output.
			err = nil
		}
		err = &exitError{r.heldStatus, err}
	}
	return lease, interruption, err
}

// interrupted is the result of a wait that a signal has ended. It is nil for none.
func interrupted(signal syscall.Signal) error {
	if signal == 0 {
		return nil
	}
	if signal == syscall.SIGINT {
		job.PassInterrupt()
	}
	return &exitError{status: job.SignalStatus(signal)}
}

// lockInTime applies -n and -w.
func (r *runner) lockInTime(ctx context.Context) (*redlock.Lease, error) {
	if !r.noWait && !r.given("wait") {
		return r.lock(ctx)
	}
	try := redlock.WithWait(0)
	lease, err := r.lock(ctx, try)
	if r.noWait || r.wait == 0 || !errors.Is(err, redlock.ErrHeld) && !errors.Is(err, redlock.ErrNoQuorum) {
		return lease, err
	}
	wasHeld := errors.Is(err, redlock.ErrHeld)
	lease, err = r.lock(ctx, redlock.WithWait(time.Duration(r.wait)))
	if wasHeld && errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, redlock.ErrHeld) {
		return r.lock(ctx, try) // The wait may have been too short to hear from the nodes.
	}
	return lease, err
}

func (r *runner) lock(ctx context.Context, options ...redlock.Option) (*redlock.Lease, error) {
	options = append(options, redlock.WithMinHold(time.Duration(r.minHold)), redlock.WithMaxHold(time.Duration(r.maxHold)))
	if r.label != "" {
		options = append(options, redlock.WithLabel(r.label))
	}
	switch {
	case r.given("resume") && r.given("permits"):
		return r.client.Semaphore(r.name, r.permits, options...).Resume(ctx, typedHandle(r.handle))
	case r.given("resume"):
		return r.client.Mutex(r.name, options...).Resume(ctx, typedHandle(r.handle))
	case r.shared:
		return r.client.RWMutex(r.name, options...).RLock(ctx)
	case r.given("permits"):
		return r.client.Semaphore(r.name, r.permits, append(options, redlock.WithWeight(r.weight))...).Lock(ctx)
	}
	return r.client.Mutex(r.name, options...).Lock(ctx)
}
