package test

// What the Observer and the Logger are told.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// journal writes down an Observer's events.
type journal struct {
	mu     sync.Mutex
	events []string
}

// note records an event, with the advice that its error matches.
func (j *journal) note(err error, format string, args ...any) {
	event := fmt.Sprintf(format, args...)
	for _, advice := range []error{redlock.ErrHeld, redlock.ErrNoQuorum, redlock.ErrLost, redlock.ErrClosed} {
		if errors.Is(err, advice) {
			event += ": " + advice.Error()
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, event)
}

// want checks the events since its last call, in any order.
func (j *journal) want(s *Simulation, events ...string) {
	s.T.Helper()
	s.Pass(0)
	j.mu.Lock()
	defer j.mu.Unlock()
	slices.Sort(j.events)
	if slices.Sort(events); !slices.Equal(j.events, events) {
		s.T.Fatalf("the events are %q, want %q", j.events, events)
	}
	j.events = nil
}

func TestObserverHearsOfEachAcquire(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		var j journal
		client := s.Connect(redlock.Config{Observer: redlock.Observer{
			Acquire: func(ctx context.Context, lock redlock.LockInfo) func(uint64, error) {
				j.note(nil, "begin %s %s for %v", lock.Kind, lock.Name, ctx.Value(requestKey{}))
				if lock.Name == "unfinished" {
					return nil
				}
				return func(fence uint64, err error) { j.note(err, "done %d", fence) }
			},
		}})
		ctx, mutex := context.WithValue(t.Context(), requestKey{}, "r1"), client.Mutex("job")
		lease := LockWith(t, ctx, mutex)
		j.want(s, "begin mutex job for r1", fmt.Sprint("done ", lease.Fence()))

		LockWith(t, lease.Context(), mutex)
		WantRefusal(t, ResultOf(client.Mutex("").Lock(ctx)), redlock.ErrInvalid)
		j.want(s)

		call := s.Enqueue(ctx, client.Mutex("job", redlock.WithWait(time.Second)))
		j.want(s, "begin mutex job for r1")
		Receive(t, call)
		j.want(s, "done 0: held by somebody else")

		LockWith(t, ctx, client.Mutex("unfinished"))
		j.want(s, "begin mutex unfinished for r1")
	})
}

func TestObserverHearsOfEachRenewalAndEnd(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		var j journal
		client := s.Connect(redlock.Config{Observer: redlock.Observer{
			Renew: func(lock redlock.LockInfo, err error) { j.note(err, "renew %s", lock.Name) },
			End: func(lock redlock.LockInfo, held time.Duration, err error) {
				j.note(err, "end %s after %v", lock.Name, held.Round(time.Second))
			},
		}})
		lease := Lock(t, client.Mutex("job"))
		Unlock(t, LockWith(t, lease.Context(), client.Mutex("job")))
		Must(t, lease.Extend(t.Context(), time.Second))
		s.Pass(25 * time.Second)
		Unlock(t, lease, lease)
		j.want(s, "renew job", "renew job", "end job after 25s")

		lease = Lock(t, client.Mutex("fixed", redlock.WithFixedTTL(2*time.Second)))
		Lifetime(t, lease)
		WantErr(t, lease.Unlock(t.Context()), redlock.ErrLost)
		j.want(s, "end fixed after 2s: lease lost")

		Lock(t, client.Mutex("cut"))
		client.Cut(0, 1)
		s.Pass(10600 * time.Millisecond)
		Must(t, client.Close())
		j.want(s, "renew cut: no quorum", "end cut after 11s: lease lost: client closed")
	})
}

func TestOnlyChangesOfStateAreLoggedAndObserved(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		var j journal
		var log strings.Builder
		client := s.Connect(redlock.Config{
			Logger:   slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})),
			Observer: redlock.Observer{Node: func(addr string, err error) { j.note(nil, "%s votes: %t", addr, err == nil) }},
		})
		work := func() {
			for range 3 {
				lease := Lock(t, client.Mutex("job"))
				WantHeld(t, client.Mutex("job"))
				Keep(t, lease, DefaultTTL/2)
				Unlock(t, lease)
			}
		}
		work()
		j.want(s, "node0:6379 votes: true", "node1:6379 votes: true", "node2:6379 votes: true")
		client.Cut(1)
		work()
		j.want(s, "node1:6379 votes: false")
		client.Cut()
		work()
		j.want(s, "node1:6379 votes: true")

		lease := Lock(t, client.Mutex("job"))
		s.Pass(time.Second)
		s.DeleteKey()
		Lifetime(t, lease)
		Must(t, client.Close())
		j.want(s)
		lines := strings.Split(strings.TrimSpace(log.String()), "\n")
		if len(lines) != 3 || !strings.Contains(lines[0], "does not vote") || !strings.Contains(lines[1], "votes again") ||
			!strings.Contains(lines[2], "lease lost") {
			t.Fatalf("the log is:\n%s", &log)
		}
	})
}

func TestStuckObserverDelaysNeitherRenewalNorLoss(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		stuck := make(chan struct{})
		defer close(stuck)
		client := s.Connect(redlock.Config{Observer: redlock.Observer{Renew: func(redlock.LockInfo, error) { <-stuck }}})
		lease := Lock(t, client.Mutex("job"))
		Keep(t, lease, 2*DefaultTTL)
		client.Cut(0, 1, 2)
		WantSpan(t, "the lease", Lifetime(t, lease), DefaultTTL/2, DefaultTTL)
	})
}
