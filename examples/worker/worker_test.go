package main

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// patience is below the TTL, so a lead that only expired would come too late.
const patience = 20 * time.Second

type term struct {
	lease *redlock.Lease
	stop  context.CancelFunc // Interrupts the worker that leads.
}

func TestLeadPassesOnShutdownAndIsRegainedAfterALoss(t *testing.T) {
	config := redlock.Config{Nodes: redlocktest.NewCluster(t, 3).Addrs(), NodeTimeout: patience}
	terms := make(chan term, 10)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, name := range []string{"a", "b"} {
		ctx, stop := context.WithCancel(t.Context())
		running.Go(func() {
			assert.NoError(t, run(ctx, config, name, func(ctx context.Context, lease *redlock.Lease) error {
				terms <- term{lease, stop}
				return tick(ctx, lease)
			}))
		})
	}
	var last term
	awaitNextTerm := func() {
		t.Helper()
		select {
		case next := <-terms:
			if last.lease != nil {
				require.Error(t, last.lease.Err(), "two lead at once")
				require.Greater(t, next.lease.Fence(), last.lease.Fence())
			}
			last = next
		case <-time.After(patience):
			t.Fatal("nobody leads")
		}
	}

	awaitNextTerm()
	last.stop()
	awaitNextTerm()

	operator, err := redlock.New(config)
	require.NoError(t, err)
	defer operator.Close()
	require.NoError(t, operator.ForceUnlock(t.Context(), electionName))
	awaitNextTerm()
}

func TestFailureOfTheWorkEndsTheWorker(t *testing.T) {
	broken := errors.New("broken")
	config := redlock.Config{Nodes: redlocktest.NewCluster(t, 1).Addrs(), NodeTimeout: patience}
	err := run(t.Context(), config, "a", func(context.Context, *redlock.Lease) error { return broken })
	assert.ErrorIs(t, err, broken)
}
