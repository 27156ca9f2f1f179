package test

// A lease's contexts and its end, and Do.

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

type requestKey struct{}

func TestLeaseKeepsValuesButNotCancellationOfLockContext(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), requestKey{}, "r1"), time.Second)
		defer cancel()
		lease := LockWith(t, ctx, s.Connect(redlock.Config{}).Mutex("job"))
		Keep(t, lease, 2*DefaultTTL)
		Must(t, lease.Context().Err())
		if _, hasDeadline := lease.Context().Deadline(); hasDeadline || lease.Context().Value(requestKey{}) != "r1" {
			t.Fatalf("deadline: %t; value: %v", hasDeadline, lease.Context().Value(requestKey{}))
		}
	})
}

func TestUnlockEndsLeaseForGood(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		watched, unwatched := Lock(t, client.Mutex("a")), Lock(t, client.Mutex("b"))
		_ = watched.Context()
		Unlock(t, watched, unwatched)
		s.Pass(5 * time.Millisecond)
		writes := client.Writes()
		for _, lease := range []*redlock.Lease{watched, unwatched} {
			for _, err := range []error{lease.Err(), lease.Context().Err(), context.Cause(lease.Context())} {
				if WantErr(t, err, context.Canceled); errors.Is(err, redlock.ErrLost) {
					t.Fatalf("%q is a loss", err)
				}
			}
			WantErr(t, lease.Extend(t.Context(), time.Minute), redlock.ErrLost)
			Unlock(t, lease)
			if left := time.Until(lease.Until()); left > 0 {
				t.Fatalf("Until is %v ahead", left)
			}
		}
		s.Pass(2 * DefaultTTL)
		if client.Writes() != writes {
			t.Fatal("something was sent for a lease that had ended")
		}
	})
}

func TestUnlockOfNilLeaseDoesNothing(t *testing.T) {
	Must(t, (*redlock.Lease)(nil).Unlock(t.Context()))
}

func TestUnlockTakesOneRoundHoweverOftenItIsCalled(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		lease := Lock(t, client.Mutex("job"))
		s.Pass(time.Second)
		before := client.Writes()
		Together(t, 5, func(int) error { return lease.Unlock(t.Context()) })
		s.WantKey(0, 0)
		if writes := client.Writes() - before; writes != 3 {
			t.Fatalf("%d requests to 3 nodes", writes)
		}
	})
}

func TestUnlockAfterLossReportsItAndStillReleases(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		lease := Lock(t, client.Mutex("job", redlock.WithFixedTTL(DefaultTTL)))
		Lifetime(t, lease)
		s.WantKey(time.Millisecond, time.Second)
		for range 2 {
			WantErr(t, lease.Unlock(t.Context()), redlock.ErrLost)
			s.WantKey(0, 0)
		}
		WantErr(t, lease.Err(), redlock.ErrLost)
	})
}

func TestUnlockWithoutQuorumEndsLeaseAndRepeatsItsResult(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		lease := Lock(t, client.Mutex("job"))
		client.Cut(0, 1)
		WantErr(t, lease.Unlock(t.Context()), redlock.ErrNoQuorum)
		WantErr(t, lease.Err(), context.Canceled)

		client.Cut()
		s.Pass(3 * time.Second)
		s.WantKey(0, 0) // The release is sent again after a reconnect.
		WantErr(t, lease.Unlock(t.Context()), redlock.ErrNoQuorum)
	})
}

func TestNoRenewalOvertakesUnlock(t *testing.T) {
	s := StartFive(t)
	client := s.Connect(redlock.Config{TTL: LongSpan})
	s.DoEach(s.Minority(), "SET", "job", "theirs") // Where each renewal tries to spread.
	for round := range 30 {
		if round == 15 {
			s.DoEach(s.Minority(), "DEL", "job")
		}
		lease := Lock(t, client.Mutex("job"))
		Together(t, 4, func(i int) error {
			if i == round%4 {
				return lease.Unlock(t.Context())
			}
			if err := lease.Extend(Bounded(t), LongSpan); !errors.Is(err, redlock.ErrLost) {
				return err
			}
			return nil
		})
	}
	Unlock(t, s.Occupy(client, "marker"))
	s.AwaitClean()
}

func TestNewContextEndsWithEither(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		lease := Lock(t, s.Connect(redlock.Config{}).Mutex("job", redlock.WithFixedTTL(time.Second)))
		reason := errors.New("the request is over")
		var contexts []context.Context
		var cancels []context.CancelCauseFunc
		for i := range 6 {
			parent, cancel := context.WithCancelCause(context.WithValue(t.Context(), requestKey{}, i))
			contexts, cancels = append(contexts, redlock.NewContext(parent, lease)), append(cancels, cancel)
		}
		for _, i := range []int{0, 4, 2} {
			cancels[i](reason)
			s.Pass(time.Millisecond)
		}
		Must(t, errors.Join(lease.Err(), contexts[1].Err(), contexts[3].Err(), contexts[5].Err()))
		Lifetime(t, lease)
		for i, ctx := range contexts {
			WantErr(t, context.Cause(ctx), []error{reason, redlock.ErrLost}[i%2])
			if ctx.Value(requestKey{}) != i {
				t.Fatalf("context %d has the value %v", i, ctx.Value(requestKey{}))
			}
		}
		WantErr(t, context.Cause(redlock.NewContext(t.Context(), lease)), redlock.ErrLost)
	})
}

func TestDoHoldsLockUntilFunctionReturns(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, failure := s.Connect(redlock.Config{}), errors.New("out of stock")
		outer, cancel := context.WithCancel(context.WithValue(t.Context(), requestKey{}, "r1"))
		err := client.Mutex("job").Do(outer, func(ctx context.Context, lease *redlock.Lease) error {
			Must(t, ctx.Err())
			cancel()
			if WantErr(t, ctx.Err(), context.Canceled); ctx.Value(requestKey{}) != "r1" {
				t.Error("the context lacks the caller's value")
			}
			Keep(t, lease, 2*DefaultTTL)
			WantHeld(t, client.Mutex("job"))
			return failure
		})
		if WantErr(t, err, failure); err.Error() != failure.Error() {
			t.Fatalf("got %q, want the function's error as it was", err)
		}
		s.WantKey(0, 0)
	})
}

func TestDoReleasesOnPanic(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		defer func() {
			if got := recover(); got != "boom" {
				t.Errorf("recovered %v", got)
			}
			s.WantKey(0, 0)
		}()
		_ = s.Connect(redlock.Config{}).Mutex("job").Do(t.Context(), func(context.Context, *redlock.Lease) error { panic("boom") })
	})
}

func TestDoReportsLossWhateverFunctionReturns(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		mutex := s.Connect(redlock.Config{}).Mutex("job", redlock.WithFixedTTL(time.Second))
		for _, result := range []error{nil, errors.New("interrupted")} {
			err := mutex.Do(t.Context(), func(ctx context.Context, _ *redlock.Lease) error {
				Receive(t, ctx.Done())
				WantErr(t, context.Cause(ctx), redlock.ErrLost)
				return result
			})
			if WantErr(t, err, redlock.ErrLost); result != nil {
				WantErr(t, err, result)
			}
		}
	})
}

func TestDoCallsFunctionOnlyUnderLock(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		Lock(t, client.Mutex("job"))
		WantErr(t, client.Mutex("job", redlock.WithWait(0)).Do(t.Context(), func(context.Context, *redlock.Lease) error {
			t.Error("the function was called")
			return nil
		}), redlock.ErrHeld)
	})
}

func TestDoAllowsFunctionToUnlockEarly(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		Must(t, s.Connect(redlock.Config{}).Mutex("job").Do(t.Context(), func(ctx context.Context, lease *redlock.Lease) error {
			return lease.Unlock(ctx)
		}))
	})
}

func TestFailedReleaseIsLoggedAndDoesNotFailDo(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		var log strings.Builder
		client := s.Connect(redlock.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		Must(t, client.Mutex("job").Do(t.Context(), func(context.Context, *redlock.Lease) error {
			client.Cut(0, 1)
			return nil
		}))
		Must(t, client.Close())
		if !strings.Contains(log.String(), `unlock \"job\": no quorum`) {
			t.Fatalf("the log is:\n%s", &log)
		}
	})
}
