package redlock_test

// Close, and Ready. Every simulated test also shows that Close leaves no goroutine.

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

func TestCloseEndsLeasesAndWaitsAndLeavesKeysToExpire(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		mutex := client.Mutex("job")
		lease := s.lock(mutex)
		inner := s.lockWith(lease.Context(), mutex)
		waits := []<-chan lockAttempt{s.enqueue(t.Context(), mutex), s.enqueue(t.Context(), mutex), s.enqueue(t.Context(), mutex)}
		must(t, client.Close())

		for _, call := range waits {
			s.wantRefusal(arrival(t, call), redlock.ErrClosed)
		}
		for _, lease := range []*redlock.Lease{inner, lease} {
			wantErr(t, context.Cause(lease.Context()), redlock.ErrClosed, redlock.ErrLost)
			wantErr(t, lease.Extend(t.Context(), time.Minute), redlock.ErrClosed, redlock.ErrLost)
			wantErr(t, lease.Unlock(t.Context()), redlock.ErrClosed, redlock.ErrLost)
		}
		s.wantKey(standardTTL-time.Second, standardTTL)
		if status, err := s.connect(redlock.Config{}).Inspect(t.Context(), "job"); err != nil || status.Waiters != 0 {
			t.Fatalf("%d waiters are left; error %v", status.Waiters, err)
		}
		s.pass(standardTTL)
		s.wantKey(0, 0)
	})
}

func TestClosedClientRefusesCalls(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		mutex := client.Mutex("job")
		err := mutex.Do(t.Context(), func(ctx context.Context, _ *redlock.Lease) error {
			must(t, client.Close())
			wantErr(t, context.Cause(ctx), redlock.ErrClosed)
			return nil
		})
		wantErr(t, err, redlock.ErrLost, redlock.ErrClosed)
		must(t, client.Close())
		s.wantRefusal(attemptOf(mutex.Lock(t.Context())), redlock.ErrClosed)
		s.wantRefusal(attemptOf(client.Mutex("new").TryLock(t.Context())), redlock.ErrClosed)
		wantErr(t, client.Ready(t.Context()), redlock.ErrClosed)
	})
}

func TestCloseEndsCallsOnSilentNodes(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		lease := s.lock(client.Mutex("held"))
		client.cut(0, 1, 2)
		errs := make(chan error, 4)
		go func() { errs <- attemptOf(client.Mutex("a").Lock(t.Context())).err }()
		go func() { errs <- attemptOf(client.Mutex("b").TryLock(t.Context())).err }()
		go func() { errs <- lease.Extend(t.Context(), time.Minute) }()
		go func() { errs <- client.Ready(t.Context()) }()
		s.pass(100 * time.Millisecond)

		began := time.Now()
		must(t, client.Close())
		s.wantSpan("Close", time.Since(began), 0, defaultNodeTimeout+10*time.Millisecond)
		for range cap(errs) {
			wantErr(t, arrival(t, errs), redlock.ErrClosed)
		}
	})
}

func TestCloseSendsReleasesAlreadyAskedFor(t *testing.T) {
	s := realStage(t)
	client, links := s.connectApart(redlock.Config{})
	unlocked, unlocking := s.occupy(client, "unlocked"), s.occupy(client, "unlocking")
	for _, link := range links[3:] {
		link.DelayRequests(200 * time.Millisecond)
	}
	s.unlock(unlocked) // It returns with the first three.
	links[0].DelayRequests(200 * time.Millisecond)
	result := make(chan error, 1)
	go func() { result <- unlocking.Unlock(t.Context()) }()
	arrival(t, unlocking.Context().Done())

	must(t, client.Close())
	for _, i := range s.all() {
		if left := s.number(i, "EXISTS", "unlocked", "unlocking"); left != 0 {
			t.Errorf("node %d has %d keys", i, left)
		}
	}
	must(t, arrival(t, result))
}

func TestCloseAmidCallsLeavesNoGoroutineOrConnection(t *testing.T) {
	s := newStage(t, 5, realNodes)
	s.stop(4)
	before := goleak.IgnoreCurrent()
	for round := range 10 {
		client := s.client(redlock.Config{NodeTimeout: patience})
		s.together(22, func(i int) (err error) {
			if i < 2 {
				time.Sleep(time.Duration(round*round) * time.Millisecond)
				return client.Close()
			}
			mutex := client.Mutex(fmt.Sprint(round, "/", i%7), redlock.WithWait(time.Duration(i%2)*patience))
			for err == nil || errors.Is(err, redlock.ErrHeld) && i%2 == 0 {
				err = mutex.Do(t.Context(), func(_ context.Context, lease *redlock.Lease) error {
					return lease.Extend(t.Context(), time.Minute)
				})
			}
			if errors.Is(err, redlock.ErrClosed) {
				return nil
			}
			return err
		})
	}
	eventually(t, "no connection is open", func() bool { return trafficOn(s.links()).Open == 0 })
	goleak.VerifyNone(t, before)
}

func TestReadyWaitsForMajority(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		client.cut(0)
		began := time.Now()
		must(t, client.Ready(t.Context()))
		s.wantSpan("Ready with a silent minority", time.Since(began), 0, 5*time.Millisecond)

		client.cut(0, 1)
		for _, limit := range []time.Duration{100 * time.Millisecond, 1500 * time.Millisecond} {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			began = time.Now()
			wantErr(t, client.Ready(ctx), context.DeadlineExceeded, redlock.ErrNoQuorum)
			s.wantSpan("Ready with a silent majority", time.Since(began), limit, limit)
			cancel()
		}

		time.AfterFunc(time.Second, func() { client.cutOff[1].Store(false) })
		must(t, client.Ready(bounded(t)))
		s.tryLock(client.Mutex("job"))
	})
}

func TestNewWorksWhileNodesAreDown(t *testing.T) {
	t.Parallel()
	s := newStage(t, 3, cluster.Options{})
	s.stop(s.all()...)
	client := s.client(redlock.Config{NoRestartGuard: true})
	s.wantRefusal(attemptOf(client.Mutex("job").TryLock(bounded(t))), redlock.ErrNoQuorum)
	call := lockLater(t.Context(), client.Mutex("job"))
	for _, i := range s.majority() {
		must(t, s.Node(i).Restart())
	}
	must(t, client.Ready(bounded(t)))
	s.granted(call)
}
