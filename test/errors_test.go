package test

// Errors say which call failed, what held it up, and what to do next.

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestEveryFailureNamesItsCallAndLock(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		want := func(err error, op, name string) {
			t.Helper()
			if got, ok := errors.AsType[*redlock.Error](err); !ok || got.Op != op || got.Name != name {
				t.Errorf("got %v, want an *Error of %s %q", err, op, name)
			}
		}
		inner := Lock(t, client.Mutex("inner", redlock.WithFixedTTL(time.Second)))
		want(client.Mutex("outer").Do(t.Context(), func(ctx context.Context, _ *redlock.Lease) error {
			return ResultOf(client.Mutex("inner").TryLock(ctx)).Err
		}), "lock", "inner")
		want(ResultOf(client.Mutex("inner", redlock.WithWait(time.Millisecond)).Lock(t.Context())).Err, "lock", "inner")
		want(ResultOf(client.Mutex("bad", redlock.WithTTL(0)).Lock(t.Context())).Err, "lock", "bad")
		want(inner.Extend(t.Context(), 0), "extend", "inner")
		Lifetime(t, inner)
		want(inner.Err(), "hold", "inner")
		want(inner.Extend(t.Context(), time.Second), "extend", "inner")
		want(inner.Unlock(t.Context()), "unlock", "inner")
		Must(t, client.Close())
		want(ResultOf(client.Mutex("late").Lock(t.Context())).Err, "lock", "late")
	})
}

func TestWaitThatRunsOutSaysWhatHeldItUp(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		s.SetForeign()
		both := func(ctx context.Context, meanwhile func(), targets ...error) {
			t.Helper()
			// The follower gives up first, and then the head of the client's line.
			head := s.Enqueue(ctx, client.Mutex("job", redlock.WithWait(4*time.Second)))
			follower := s.Enqueue(ctx, client.Mutex("job", redlock.WithWait(3*time.Second)))
			meanwhile()
			WantRefusal(t, Receive(t, follower), targets...)
			WantRefusal(t, Receive(t, head), targets...)
		}
		both(t.Context(), func() { client.Cut(0) }, context.DeadlineExceeded, redlock.ErrHeld)
		both(t.Context(), func() { client.Cut(0, 1) }, context.DeadlineExceeded, redlock.ErrNoQuorum)
		both(t.Context(), func() { client.Cut() }, context.DeadlineExceeded, redlock.ErrHeld)

		reason := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		both(ctx, func() { cancel(reason) }, context.Canceled, reason, redlock.ErrHeld)
	})
}

func TestFollowerBlamesSilentNodes(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		client.Cut(0, 1)
		s.Enqueue(t.Context(), client.Mutex("job"))
		follower := s.Enqueue(t.Context(), client.Mutex("job", redlock.WithWait(DefaultNodeTimeout/2)))
		WantRefusal(t, Receive(t, follower), context.DeadlineExceeded, redlock.ErrNoQuorum)
	})
}

func TestNoQuorumGivesEachNodesCauseOnOneLine(t *testing.T) {
	s := StartFive(t)
	var nodes []string
	for _, addr := range s.Addrs() {
		nodes = append(nodes, "redis://default:hunter2@"+addr)
	}
	s.Stop(2, 3, 4)
	client := s.Client(redlock.Config{Nodes: nodes, NodeTimeout: Patience})
	_, _ = client.Health(Bounded(t)) // Every node has been tried when it returns.

	_, err := client.Mutex("invoices").TryLock(Bounded(t))
	WantErr(t, err, redlock.ErrNoQuorum)
	text, down := err.Error(), s.Addrs()[2:]
	if !strings.HasPrefix(text, `redlock: lock "invoices": no quorum: `) || !strings.Contains(text, strings.Join(down, ", ")+": ") ||
		!strings.Contains(text, "refused") || strings.Contains(text, "\n") || strings.Contains(text, "hunter2") {
		t.Errorf("the error is %q", text)
	}
	var causes []string
	for rest := err; rest != nil; rest = lastWrapped(rest) {
		if cause, ok := errors.AsType[*redlock.NodeError](rest); ok && cause.Err != nil {
			causes = append(causes, cause.Addr)
		}
	}
	if causes = slices.Compact(causes); len(causes) < len(down) || !slices.Equal(causes[:len(down)], down) {
		t.Errorf("errors.As reaches %q, want %q", causes, down)
	}
}

func lastWrapped(err error) error {
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		return several.Unwrap()[len(several.Unwrap())-1]
	}
	return errors.Unwrap(err)
}

func TestIncurableFaultFailsEveryWaiterAtOnce(t *testing.T) {
	s := StartFive(t)
	s.DoEach(s.Majority(), "CONFIG", "SET", "requirepass", "hunter2")
	client := s.Client(redlock.Config{NodeTimeout: Patience})
	errs := []error{client.Ready(Bounded(t)), nil, nil, nil}
	Together(t, 3, func(i int) error {
		_, errs[i+1] = client.Mutex("job").Lock(Bounded(t))
		return nil
	})
	for _, err := range errs {
		if WantErr(t, err, redlock.ErrNoQuorum); errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "password") {
			t.Errorf("the error is %q", err)
		}
	}
	s.AwaitClean()
}
