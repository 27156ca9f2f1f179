package redlock_test

// A lease's contexts and its end, and Do.

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

type requestKey struct{}

func TestLeaseKeepsValuesButNotCancellationOfLockContext(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), requestKey{}, "r1"), time.Second)
		defer cancel()
		lease := s.lockWith(ctx, s.connect(redlock.Config{}).Mutex("job"))
		s.keep(lease, 2*standardTTL)
		must(t, lease.Context().Err())
		if _, hasDeadline := lease.Context().Deadline(); hasDeadline || lease.Context().Value(requestKey{}) != "r1" {
			t.Fatalf("deadline: %t; value: %v", hasDeadline, lease.Context().Value(requestKey{}))
		}
	})
}

func TestUnlockEndsLeaseForGood(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		watched, unwatched := s.lock(client.Mutex("a")), s.lock(client.Mutex("b"))
		_ = watched.Context()
		s.unlock(watched, unwatched)
		s.pass(5 * time.Millisecond)
		writes := client.writes.Load()
		for _, lease := range []*redlock.Lease{watched, unwatched} {
			for _, err := range []error{lease.Err(), lease.Context().Err(), context.Cause(lease.Context())} {
				if wantErr(t, err, context.Canceled); errors.Is(err, redlock.ErrLost) {
					t.Fatalf("%q is a loss", err)
				}
			}
			wantErr(t, lease.Extend(t.Context(), time.Minute), redlock.ErrLost)
			s.unlock(lease)
			if left := time.Until(lease.Until()); left > 0 {
				t.Fatalf("Until is %v ahead", left)
			}
		}
		s.pass(2 * standardTTL)
		if client.writes.Load() != writes {
			t.Fatal("something was sent for a lease that had ended")
		}
	})
}

func TestUnlockOfNilLeaseDoesNothing(t *testing.T) {
	must(t, (*redlock.Lease)(nil).Unlock(t.Context()))
}

func TestUnlockTakesOneRoundHoweverOftenItIsCalled(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		lease := s.lock(client.Mutex("job"))
		s.pass(time.Second)
		before := client.writes.Load()
		s.together(5, func(int) error { return lease.Unlock(t.Context()) })
		s.wantKey(0, 0)
		if writes := client.writes.Load() - before; writes != 3 {
			t.Fatalf("%d requests to 3 nodes", writes)
		}
	})
}

func TestUnlockAfterLossReportsItAndStillReleases(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		lease := s.lock(client.Mutex("job", redlock.WithFixedTTL(standardTTL)))
		s.lifetime(lease)
		s.wantKey(time.Millisecond, time.Second)
		for range 2 {
			wantErr(t, lease.Unlock(t.Context()), redlock.ErrLost)
			s.wantKey(0, 0)
		}
		wantErr(t, lease.Err(), redlock.ErrLost)
	})
}

func TestUnlockWithoutQuorumEndsLeaseAndRepeatsItsResult(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		lease := s.lock(client.Mutex("job"))
		client.cut(0, 1)
		wantErr(t, lease.Unlock(t.Context()), redlock.ErrNoQuorum)
		wantErr(t, lease.Err(), context.Canceled)

		client.cut()
		s.pass(3 * time.Second)
		s.wantKey(0, 0) // The release is sent again after a reconnect.
		wantErr(t, lease.Unlock(t.Context()), redlock.ErrNoQuorum)
	})
}

func TestNoRenewalOvertakesUnlock(t *testing.T) {
	s := realStage(t)
	client := s.connect(redlock.Config{TTL: outlasting})
	s.tellEach(s.minority(), "SET", "job", "theirs") // Where each renewal tries to spread.
	for round := range 30 {
		if round == 15 {
			s.tellEach(s.minority(), "DEL", "job")
		}
		lease := s.lock(client.Mutex("job"))
		s.together(4, func(i int) error {
			if i == round%4 {
				return lease.Unlock(t.Context())
			}
			if err := lease.Extend(bounded(t), outlasting); !errors.Is(err, redlock.ErrLost) {
				return err
			}
			return nil
		})
	}
	s.unlock(s.occupy(client, "marker"))
	s.awaitClean()
}

func TestNewContextEndsWithEither(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		lease := s.lock(s.connect(redlock.Config{}).Mutex("job", redlock.WithFixedTTL(time.Second)))
		reason := errors.New("the request is over")
		var contexts []context.Context
		var cancels []context.CancelCauseFunc
		for i := range 6 {
			parent, cancel := context.WithCancelCause(context.WithValue(t.Context(), requestKey{}, i))
			contexts, cancels = append(contexts, redlock.NewContext(parent, lease)), append(cancels, cancel)
		}
		for _, i := range []int{0, 4, 2} {
			cancels[i](reason)
			s.pass(time.Millisecond)
		}
		must(t, errors.Join(lease.Err(), contexts[1].Err(), contexts[3].Err(), contexts[5].Err()))
		s.lifetime(lease)
		for i, ctx := range contexts {
			wantErr(t, context.Cause(ctx), []error{reason, redlock.ErrLost}[i%2])
			if ctx.Value(requestKey{}) != i {
				t.Fatalf("context %d has the value %v", i, ctx.Value(requestKey{}))
			}
		}
		wantErr(t, context.Cause(redlock.NewContext(t.Context(), lease)), redlock.ErrLost)
	})
}

func TestDoHoldsLockUntilFunctionReturns(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client, failure := s.connect(redlock.Config{}), errors.New("out of stock")
		outer, cancel := context.WithCancel(context.WithValue(t.Context(), requestKey{}, "r1"))
		err := client.Mutex("job").Do(outer, func(ctx context.Context, lease *redlock.Lease) error {
			must(t, ctx.Err())
			cancel()
			if wantErr(t, ctx.Err(), context.Canceled); ctx.Value(requestKey{}) != "r1" {
				t.Error("the context lacks the caller's value")
			}
			s.keep(lease, 2*standardTTL)
			s.wantHeld(client.Mutex("job"))
			return failure
		})
		if wantErr(t, err, failure); err.Error() != failure.Error() {
			t.Fatalf("got %q, want the function's error as it was", err)
		}
		s.wantKey(0, 0)
	})
}

func TestDoReleasesOnPanic(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		defer func() {
			if got := recover(); got != "boom" {
				t.Errorf("recovered %v", got)
			}
			s.wantKey(0, 0)
		}()
		_ = s.connect(redlock.Config{}).Mutex("job").Do(t.Context(), func(context.Context, *redlock.Lease) error { panic("boom") })
	})
}

func TestDoReportsLossWhateverFunctionReturns(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		mutex := s.connect(redlock.Config{}).Mutex("job", redlock.WithFixedTTL(time.Second))
		for _, result := range []error{nil, errors.New("interrupted")} {
			err := mutex.Do(t.Context(), func(ctx context.Context, _ *redlock.Lease) error {
				arrival(t, ctx.Done())
				wantErr(t, context.Cause(ctx), redlock.ErrLost)
				return result
			})
			if wantErr(t, err, redlock.ErrLost); result != nil {
				wantErr(t, err, result)
			}
		}
	})
}

func TestDoCallsFunctionOnlyUnderLock(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		s.lock(client.Mutex("job"))
		wantErr(t, client.Mutex("job", redlock.WithWait(0)).Do(t.Context(), func(context.Context, *redlock.Lease) error {
			t.Error("the function was called")
			return nil
		}), redlock.ErrHeld)
	})
}

func TestDoAllowsFunctionToUnlockEarly(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		must(t, s.connect(redlock.Config{}).Mutex("job").Do(t.Context(), func(ctx context.Context, lease *redlock.Lease) error {
			return lease.Unlock(ctx)
		}))
	})
}

func TestFailedReleaseIsLoggedAndDoesNotFailDo(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		var log strings.Builder
		client := s.connect(redlock.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		must(t, client.Mutex("job").Do(t.Context(), func(context.Context, *redlock.Lease) error {
			client.cut(0, 1)
			return nil
		}))
		must(t, client.Close())
		if !strings.Contains(log.String(), `unlock \"job\": no quorum`) {
			t.Fatalf("the log is:\n%s", &log)
		}
	})
}
