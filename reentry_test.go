package redlock_test

// Locking a mutex again with a context that carries its lease.

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

func TestReentryIsImmediateSilentAndKeepsFence(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		must(t, client.Mutex("job").Do(t.Context(), func(ctx context.Context, outer *redlock.Lease) error {
			other := s.lockWith(ctx, client.Mutex("another job"))
			defer s.unlock(other)
			derived, cancel := context.WithTimeout(context.WithValue(ctx, requestKey{}, "r1"), time.Minute)
			defer cancel()
			s.pass(time.Second)
			writes := client.writes.Load()
			for _, ctx := range []context.Context{ctx, derived, outer.Context(), other.Context(), redlock.NewContext(t.Context(), outer)} {
				inner, err := client.Mutex("job").TryLock(ctx)
				must(t, err)
				must(t, client.Mutex("job").Do(inner.Context(), func(_ context.Context, innermost *redlock.Lease) error {
					if inner.Fence() != outer.Fence() || innermost.Fence() != outer.Fence() {
						t.Errorf("fences %d, %d and %d", outer.Fence(), inner.Fence(), innermost.Fence())
					}
					return nil
				}))
				s.unlock(inner)
			}
			if s.pass(time.Second); client.writes.Load() != writes {
				t.Error("re-entry sent something")
			}
			return ctx.Err()
		}))
		s.wantKey(0, 0)
	})
}

func TestLockIsReleasedByLastOfItsLeasesInAnyOrder(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		mutex := s.connect(redlock.Config{}).Mutex("job")
		for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			leases := []*redlock.Lease{s.lock(mutex)}
			for i := range 2 {
				leases = append(leases, s.lockWith(leases[i].Context(), mutex))
			}
			for _, i := range order[:2] {
				s.unlock(leases[i], leases[i])
				wantErr(t, leases[i].Context().Err(), context.Canceled)
				wantErr(t, leases[i].Extend(t.Context(), time.Minute), redlock.ErrLost)
			}
			last := leases[order[2]]
			s.keep(last, standardTTL)
			s.unlock(s.lockWith(last.Context(), mutex))
			s.wantKey(standardTTL/2, standardTTL)
			s.unlock(last)
			s.wantKey(0, 0)
		}
	})
}

func TestInnerLeaseNeverShortensOuter(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		outer := s.lock(client.Mutex("job"))
		brief := s.lockWith(outer.Context(), client.Mutex("job", redlock.WithFixedTTL(redlock.MinTTL)))
		must(t, brief.Extend(t.Context(), redlock.MinTTL))
		s.wantKey(standardTTL, standardTTL)

		limited := s.lockWith(outer.Context(), client.Mutex("job", redlock.WithMaxHold(time.Second)))
		s.wantSpan("validity", time.Until(limited.Until()), trusted(time.Second), time.Second)
		s.wantSpan("the inner lease", s.lifetime(limited), trusted(time.Second), time.Second)
		wantErr(t, limited.Unlock(t.Context()), redlock.ErrLost)
		s.unlock(brief)
		s.keep(outer, 2*standardTTL)
	})
}

// A maximum hold is for work that hangs, and such work never unlocks.
func TestLockIsNotRenewedForInnerLeasePastItsMaxHold(t *testing.T) {
	simulate(t, func(_ *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		outer := s.lock(client.Mutex("job"))
		inner := s.lockWith(outer.Context(), client.Mutex("job", redlock.WithMaxHold(time.Second)))
		s.unlock(outer)
		s.lifetime(inner)
		s.pass(standardTTL)
		s.wantKey(0, 0)
	})
}

func TestLossEndsEveryReenteredLease(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		mutex := s.connect(redlock.Config{}).Mutex("job", redlock.WithFixedTTL(time.Second))
		outer := s.lock(mutex)
		inner := s.lockWith(outer.Context(), mutex)
		s.lifetime(inner)
		awaitLoss(t, outer)
		s.wantRefusal(attemptOf(mutex.Lock(outer.Context())), context.Canceled, redlock.ErrLost)
		wantErr(t, inner.Unlock(t.Context()), redlock.ErrLost)
		wantErr(t, outer.Unlock(t.Context()), redlock.ErrLost)
		s.wantKey(0, 0)
	})
}

func TestOnlyLiveLeaseOfSameClientAndNameIsReentered(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		mutex := client.Mutex("job")
		ended := s.lock(mutex)
		s.unlock(ended)
		stale := context.WithoutCancel(ended.Context())
		lease := s.lockWith(stale, mutex)
		s.wantRising(ended, lease)
		hidden := redlock.NewContext(lease.Context(), nil)
		other := s.lockWith(hidden, client.Mutex("another job"))

		for _, ctx := range []context.Context{t.Context(), stale, hidden, other.Context()} {
			s.wantRefusal(attemptOf(mutex.TryLock(ctx)), redlock.ErrHeld)
		}
		s.wantRefusal(attemptOf(s.connect(redlock.Config{}).Mutex("job").TryLock(lease.Context())), redlock.ErrHeld)
		s.unlock(s.lockWith(redlock.NewContext(hidden, lease), mutex), lease)
		wantErr(t, hidden.Err(), context.Canceled) // It hides the lease, and still ends with its parent.
	})
}

func TestReentryPassesWaiters(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		mutex := s.connect(redlock.Config{}).Mutex("job")
		outer := s.lock(mutex)
		waiter := s.enqueue(t.Context(), mutex)
		inner := s.lockWith(outer.Context(), mutex)
		s.unlock(outer)
		s.pass(time.Second)
		s.wantWaiting(waiter)
		s.unlock(inner)
		s.wantRising(inner, s.granted(waiter))
	})
}

func TestReentryThatRacesUnlockHoldsLockOrFails(t *testing.T) {
	s := realStage(t)
	mutex := s.connect(redlock.Config{TTL: outlasting}).Mutex("job")
	for round := range 30 {
		outer := s.lock(mutex)
		s.together(6, func(i int) error {
			if i == round%6 {
				return outer.Unlock(t.Context())
			}
			inner, err := mutex.Lock(outer.Context())
			if errors.Is(err, context.Canceled) {
				return nil
			} else if err != nil {
				return err
			}
			return errors.Join(inner.Extend(t.Context(), time.Minute), inner.Unlock(t.Context()))
		})
	}
	s.awaitClean()
}
