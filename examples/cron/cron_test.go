package main

import (
	"context"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// patience allows for embedded nodes on a busy machine.
const patience = 20 * time.Second

// runOnce starts a host whose job is due at once, and stops it again. It returns
// nil if the job ran there, or else why it was skipped.
func runOnce(t *testing.T, config redlock.Config) error {
	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	outcome := context.DeadlineExceeded
	end := func(err error) {
		outcome = err
		stop()
	}
	assert.NoError(t, run(ctx, config, job{
		when: gocron.OneTimeJob(gocron.OneTimeJobStartImmediately()), minHold: time.Hour,
		do: func() { end(nil) }, skipped: end,
	}))
	return outcome
}

func TestJobRunsOnOneHostAndNotOnALateOne(t *testing.T) {
	const hosts = 3
	config := redlock.Config{Nodes: redlocktest.NewCluster(t, 3).Addrs(), NodeTimeout: patience}
	outcomes := make(chan error, hosts)
	for range hosts {
		go func() { outcomes <- runOnce(t, config) }()
	}
	runs := 0
	for range hosts {
		if err := <-outcomes; err == nil {
			runs++
		} else {
			assert.ErrorIs(t, err, redlock.ErrHeld)
		}
	}
	require.Equal(t, 1, runs)
	assert.ErrorIs(t, runOnce(t, config), redlock.ErrHeld)
}
