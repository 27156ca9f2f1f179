package test

// Config.Options and TryDo.

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestConfigOptionsComeBeforeALocksOwn(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		options := []redlock.Option{redlock.WithLabel("service"), nil, redlock.WithTTL(5 * time.Second)}
		client := s.Connect(redlock.Config{TTL: time.Minute, Options: options}).Client
		options[0] = redlock.WithLabel("changed later")
		Lock(t, client.Mutex("job"))
		s.WantKey(5*time.Second, 5*time.Second)
		Obtain(t, client.Semaphore("own", 2, redlock.WithLabel("request")).Lock)
		for name, want := range map[string]string{"job": "service", "own": "request"} {
			if got := wantDemand(t, client, name, 0, 0).Holders[0].Label; got != want {
				t.Errorf("%q has the label %q, want %q", name, got, want)
			}
		}
		for cause, option := range map[string]redlock.Option{"the TTL": redlock.WithTTL(0), "WithWeight": redlock.WithWeight(2)} {
			_, err := redlock.New(redlock.Config{Nodes: s.Addrs(), Options: []redlock.Option{option}})
			WantErr(t, err, redlock.ErrInvalid)
			WantText(t, err, "Options", cause)
		}
	})
}

func TestTryDoTellsASkippedRunFromAFailedOne(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{Options: []redlock.Option{redlock.WithWait(time.Minute)}})
		check := func(ctx context.Context, name string, fn func(context.Context, *redlock.Lease) error, wantRan bool, want error) {
			t.Helper()
			if ran, err := client.Mutex(name).TryDo(ctx, fn); ran != wantRan || !errors.Is(err, want) {
				t.Fatalf("got %t and %v, want %t and %v", ran, err, wantRan, want)
			}
		}
		Lock(t, client.Mutex("held"))
		began := time.Now()
		check(t.Context(), "held", doNothing, false, nil)
		WantSpan(t, "the try", time.Since(began), 0, Promptly)
		check(t.Context(), "job", doNothing, true, nil)
		check(t.Context(), "job", func(ctx context.Context, _ *redlock.Lease) error {
			_, err := client.Mutex("held").TryLock(ctx)
			return err
		}, true, redlock.ErrHeld)
		check(t.Context(), "job", func(ctx context.Context, _ *redlock.Lease) error {
			check(ctx, "job", doNothing, true, nil)
			return nil
		}, true, nil)
		check(t.Context(), "job", nil, false, redlock.ErrInvalid)
		s.WantKey(0, 0)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		check(cancelled, "held", doNothing, false, context.Canceled)
		client.Cut(0, 1)
		check(t.Context(), "job", doNothing, false, redlock.ErrNoQuorum)
	})
}
