package redlocktest

// A client on the simulator's nodes, which wait only on channels and timers.

import (
	"cmp"
	"log/slog"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/sim"
)

// NewClient returns a client whose locks live in memory, and can be taken at once.
// The leases are real: they are renewed, wait in line and expire as on Redis. The
// client has the default TTL and restart guard, and logs nothing. It is closed
// when the test ends.
//
// It opens no socket, so it works on the fake time of a testing/synctest bubble.
// There, call it inside the bubble, with the bubble's t.
//
// Two calls share no locks. To act as a second caller, lock the same name on the same
// client. To make a lease end with ErrLost, call [redlock.Client.ForceUnlock]. To break
// nodes, to have several clients or to choose the Config, use [NewCluster].
func NewClient(t testing.TB) *redlock.Client {
	t.Helper()
	// Nothing here can break a node, so more than one would only be slower. A server
	// that has run for so long is under no restart guard.
	world := sim.New(1, sim.Options{Uptime: redlock.MaxTTL})
	t.Cleanup(world.Close)
	// The node is silent only while the test's machine is busy.
	return open(t, redlock.Config{Nodes: world.Addrs(), Dial: world.Dial, NodeTimeout: patience})
}

// open returns a client that is closed with the test, and that by default logs nothing.
func open(t testing.TB, config redlock.Config) *redlock.Client {
	t.Helper()
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	client, err := redlock.New(config)
	if err != nil {
		t.Fatalf("redlocktest: %v", err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}
