package test

// Who backs off while a node is down, and who must not. On fake time, with the default settings.

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// promptRedial is the longest that a client which needs a node leaves between two dials, and a little more.
const promptRedial = 300 * time.Millisecond

// wantBackPromptly has the last node down for long, several times, and checks that the one client is back at once each time.
func wantBackPromptly(s *Simulation, outage time.Duration) {
	s.T.Helper()
	for range 3 { // A rest could end at that moment by chance.
		s.Node(2).Stop()
		s.Pass(outage)
		Must(s.T, s.Node(2).Restart())
		s.Pass(promptRedial)
		if !s.Has(2, "_redlock:fences") { // Vetting writes it.
			s.T.Fatalf("the client is not back after %v", promptRedial)
		}
	}
}

func TestClientThatNeedsANodeIsBackAsSoonAsTheNodeIs(t *testing.T) {
	for name, use := range map[string]func(*Simulation, *SimulatedClient){
		"it holds a lease": func(s *Simulation, c *SimulatedClient) { Lock(s.T, c.Mutex("job", redlock.WithTTL(Endless))) },
		"it has detached one": func(s *Simulation, c *SimulatedClient) {
			detach(s.T, Lock(s.T, c.Mutex("job", redlock.WithTTL(Endless))))
		},
		"it waits": func(s *Simulation, c *SimulatedClient) {
			s.DoAll("SET", "job", "theirs")
			s.Enqueue(s.T.Context(), c.Mutex("job"))
		},
		"it watches": func(s *Simulation, c *SimulatedClient) {
			go c.Watch(s.T.Context(), "job")(func(redlock.Status, error) bool { return true })
		},
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(_ *testing.T, s *Simulation) {
				use(s, s.Connect(redlock.Config{}))
				wantBackPromptly(s, 4*DefaultTTL)
			})
		})
	}
}

// Its check-ins are much further apart than idleAfter.
func TestHolderWithALongGuardIsBackAsSoonAsTheNodeIs(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{RestartGuard: LongSpan, TTL: LongSpan})
		Lock(t, client.Mutex("job"))
		wantBackPromptly(s, DefaultTTL)
	})
}

// The client stops locking while the node is down, so the holder's copy of the roll still has it.
func TestRollCallIsNotHeldUpByAClientThatBecameIdleDuringTheOutage(t *testing.T) {
	for _, outage := range []time.Duration{15 * time.Second, 18 * time.Second, 21 * time.Second} {
		t.Run(outage.String(), func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				holder := member(s, "holder")
				Lock(t, holder.Mutex("job"))
				member(s, "idler")
				s.Pass(DefaultTTL - time.Second)
				s.Node(0).Stop()
				s.Pass(outage)
				restart(s)
				wantPause(s, holder, Pause, quickly+promptRedial)
			})
		})
	}
}

func TestIdleClientDialsSeldomButAtOnceForACall(t *testing.T) {
	calls := map[string]func(*testing.T, *redlock.Client) error{
		"TryLock": func(t *testing.T, c *redlock.Client) error { _, err := c.Mutex("job").TryLock(t.Context()); return err },
		"Inspect": func(t *testing.T, c *redlock.Client) error { _, err := c.Inspect(t.Context(), "job"); return err },
		"List": func(t *testing.T, c *redlock.Client) error {
			for _, err := range c.List(t.Context(), "") {
				if err != nil {
					return err
				}
			}
			return nil
		},
		"Deadlocks":   func(t *testing.T, c *redlock.Client) error { _, err := c.Deadlocks(t.Context()); return err },
		"ForceUnlock": func(t *testing.T, c *redlock.Client) error { return c.ForceUnlock(t.Context(), "other") },
		"Health":      func(t *testing.T, c *redlock.Client) error { _, err := c.Health(t.Context()); return err },
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				const window = 5 * time.Minute
				var cut atomic.Bool // The node keeps its data, so it needs no guard afterwards.
				var dials atomic.Int64
				machine := s.NewMachine()
				client, err := machine.NewClient(redlock.Config{Nodes: s.Addrs()[:1], Logger: slog.New(slog.DiscardHandler), Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
					if dials.Add(1); cut.Load() {
						return nil, errors.New("no route")
					}
					return machine.Dial(ctx, network, addr)
				}})
				Must(t, err)
				defer client.Close()
				Unlock(t, Lock(t, client.Mutex("job")))
				cut.Store(true)
				machine.Disconnect()
				s.Pass(window)
				dials.Store(0)
				s.Pass(window)
				WantSpan(t, "the mean time between dials", window/time.Duration(max(dials.Load(), 1)), 5*time.Second, 11*time.Second)

				began := time.Now()
				WantText(t, call(t, client), "no route")
				WantSpan(t, "the call while the node is down", time.Since(began), 0, 50*time.Millisecond)
				s.Pass(window)
				cut.Store(false)
				began = time.Now()
				Must(t, call(t, client))
				WantSpan(t, "the call once it is back", time.Since(began), 0, 50*time.Millisecond)
			})
		})
	}
}
