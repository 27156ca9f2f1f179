package main

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

func TestOrderHasOneJobAtATimeAndEachJobIsDoneOnce(t *testing.T) {
	config := redlocktest.NewCluster(t, 3).Config()
	config.NodeTimeout = 20 * time.Second // A busy machine must not pass for silent nodes.
	connect := func() *redlock.Client {
		client, err := redlock.New(config)
		require.NoError(t, err)
		t.Cleanup(func() { client.Close() })
		return client
	}
	var queue bytes.Buffer
	producer, worker := connect(), connect()
	require.NoError(t, produce(t.Context(), producer, &queue, "17", "18", "17"))
	require.NoError(t, producer.Close())

	var done []string
	twice := strings.NewReader(strings.Repeat(queue.String(), 2))
	require.NoError(t, work(t.Context(), worker, twice, func(_ context.Context, order string, _ uint64) error {
		done = append(done, order)
		queue.Reset()
		err := produce(t.Context(), worker, &queue, order)
		assert.Empty(t, queue.String(), "a second job was queued during the first")
		return err
	}))
	assert.Equal(t, []string{"17", "18"}, done)

	require.NoError(t, produce(t.Context(), worker, &queue, "17"))
	assert.Contains(t, queue.String(), `"Order":"17"`)
}

func TestJobThatCannotBeQueuedLeavesNoLock(t *testing.T) {
	client := redlocktest.NewClient(t)
	reader, broken := io.Pipe()
	require.NoError(t, reader.Close())
	require.ErrorIs(t, produce(t.Context(), client, broken, "17"), io.ErrClosedPipe)
	_, err := client.Mutex("order:17").TryLock(t.Context())
	assert.NoError(t, err)
}
