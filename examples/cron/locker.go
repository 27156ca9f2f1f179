package main

// A gocron Locker, to copy into your own program.

import (
	"context"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/redlock/redlock"
)

// locker lets one scheduler run each job, and makes the others skip that run.
// gocron shows a job neither the fence nor the loss of the lease; a job that
// needs them should call Mutex.TryDo itself, with the same options.
type locker struct {
	client *redlock.Client
	// minHold keeps a host whose clock is behind from repeating a job that has
	// already finished. Make it longer than the clocks differ, and shorter than
	// the time between runs.
	minHold time.Duration
}

func (l locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	return l.client.Mutex("cron:"+job, redlock.WithMinHold(l.minHold)).TryLock(ctx)
}
