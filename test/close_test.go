package test

// Close, and Ready. Every simulated test also shows that Close leaves no goroutine.

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestCloseEndsLeasesAndWaitsAndLeavesKeysToExpire(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		mutex := client.Mutex("job")
		lease := Lock(t, mutex)
		inner := LockWith(t, lease.Context(), mutex)
		waits := []<-chan Result{s.Enqueue(t.Context(), mutex), s.Enqueue(t.Context(), mutex), s.Enqueue(t.Context(), mutex)}
		Must(t, client.Close())

		for _, call := range waits {
			WantRefusal(t, Receive(t, call), redlock.ErrClosed)
		}
		for _, lease := range []*redlock.Lease{inner, lease} {
			WantErr(t, context.Cause(lease.Context()), redlock.ErrClosed, redlock.ErrLost)
			WantErr(t, lease.Extend(t.Context(), time.Minute), redlock.ErrClosed, redlock.ErrLost)
			WantErr(t, lease.Unlock(t.Context()), redlock.ErrClosed, redlock.ErrLost)
		}
		s.WantKey(DefaultTTL-time.Second, DefaultTTL)
		if status, err := s.Connect(redlock.Config{}).Inspect(t.Context(), "job"); err != nil || status.Waiters != 0 {
			t.Fatalf("%d waiters are left; error %v", status.Waiters, err)
		}
		s.Pass(DefaultTTL)
		s.WantKey(0, 0)
	})
}

func TestClosedClientRefusesCalls(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		mutex := client.Mutex("job")
		err := mutex.Do(t.Context(), func(ctx context.Context, _ *redlock.Lease) error {
			Must(t, client.Close())
			WantErr(t, context.Cause(ctx), redlock.ErrClosed)
			return nil
		})
		WantErr(t, err, redlock.ErrLost, redlock.ErrClosed)
		Must(t, client.Close())
		WantRefusal(t, ResultOf(mutex.Lock(t.Context())), redlock.ErrClosed)
		WantRefusal(t, ResultOf(client.Mutex("new").TryLock(t.Context())), redlock.ErrClosed)
		WantErr(t, client.Ready(t.Context()), redlock.ErrClosed)
	})
}

func TestCloseEndsCallsOnSilentNodes(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		lease := Lock(t, client.Mutex("held"))
		client.Cut(0, 1, 2)
		errs := make(chan error, 4)
		go func() { errs <- ResultOf(client.Mutex("a").Lock(t.Context())).Err }()
		go func() { errs <- ResultOf(client.Mutex("b").TryLock(t.Context())).Err }()
		go func() { errs <- lease.Extend(t.Context(), time.Minute) }()
		go func() { errs <- client.Ready(t.Context()) }()
		s.Pass(100 * time.Millisecond)

		began := time.Now()
		Must(t, client.Close())
		WantSpan(t, "Close", time.Since(began), 0, DefaultNodeTimeout+10*time.Millisecond)
		for range cap(errs) {
			WantErr(t, Receive(t, errs), redlock.ErrClosed)
		}
	})
}

func TestCloseSendsReleasesAlreadyAskedFor(t *testing.T) {
	s := StartFive(t)
	client, links := s.ConnectApart(redlock.Config{})
	unlocked, unlocking := s.Occupy(client, "unlocked"), s.Occupy(client, "unlocking")
	links[3:].DelayRequests(200 * time.Millisecond)
	Unlock(t, unlocked) // It returns with the first three.
	links[0].DelayRequests(200 * time.Millisecond)
	result := make(chan error, 1)
	go func() { result <- unlocking.Unlock(t.Context()) }()
	Receive(t, unlocking.Context().Done())

	Must(t, client.Close())
	for _, i := range s.All() {
		if left := s.Number(i, "EXISTS", "unlocked", "unlocking"); left != 0 {
			t.Errorf("node %d has %d keys", i, left)
		}
	}
	Must(t, Receive(t, result))
}

func TestCloseAmidCallsLeavesNoGoroutineOrConnection(t *testing.T) {
	s := Start(t, 5, RealNodes)
	s.Stop(4)
	before := goleak.IgnoreCurrent()
	for round := range 10 {
		client := s.Client(redlock.Config{NodeTimeout: Patience})
		Together(t, 22, func(i int) (err error) {
			if i < 2 {
				time.Sleep(time.Duration(round*round) * time.Millisecond)
				return client.Close()
			}
			mutex := client.Mutex(fmt.Sprint(round, "/", i%7), redlock.WithWait(time.Duration(i%2)*Patience))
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
	Eventually(t, "no connection is open", func() bool { return TrafficOn(s.Links()).Open == 0 })
	goleak.VerifyNone(t, before)
}

func TestReadyWaitsForMajority(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		client.Cut(0)
		began := time.Now()
		Must(t, client.Ready(t.Context()))
		WantSpan(t, "Ready with a silent minority", time.Since(began), 0, 5*time.Millisecond)

		client.Cut(0, 1)
		for _, limit := range []time.Duration{100 * time.Millisecond, 1500 * time.Millisecond} {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			began = time.Now()
			WantErr(t, client.Ready(ctx), context.DeadlineExceeded, redlock.ErrNoQuorum)
			WantSpan(t, "Ready with a silent majority", time.Since(began), limit, limit)
			cancel()
		}

		time.AfterFunc(time.Second, func() { client.Cut(0) })
		Must(t, client.Ready(Bounded(t)))
		TryLock(t, client.Mutex("job"))
	})
}

func TestNewWorksWhileNodesAreDown(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, cluster.Options{})
	s.Stop(s.All()...)
	client := s.Client(redlock.Config{NoRestartGuard: true, NodeTimeout: DefaultNodeTimeout})
	WantRefusal(t, ResultOf(client.Mutex("job").TryLock(Bounded(t))), redlock.ErrNoQuorum)
	call := LockLater(t.Context(), client.Mutex("job"))
	for _, i := range s.Majority() {
		Must(t, s.Node(i).Restart())
	}
	Must(t, client.Ready(Bounded(t)))
	Granted(t, call)
}
