package redlock_test

// Errors say which call failed, what held it up, and what to do next.

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

func TestEveryFailureNamesItsCallAndLock(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		want := func(err error, op, name string) {
			t.Helper()
			if got, ok := errors.AsType[*redlock.Error](err); !ok || got.Op != op || got.Name != name {
				t.Errorf("got %v, want an *Error of %s %q", err, op, name)
			}
		}
		inner := s.lock(client.Mutex("inner", redlock.WithFixedTTL(time.Second)))
		want(client.Mutex("outer").Do(t.Context(), func(ctx context.Context, _ *redlock.Lease) error {
			return attemptOf(client.Mutex("inner").TryLock(ctx)).err
		}), "lock", "inner")
		want(attemptOf(client.Mutex("inner", redlock.WithWait(time.Millisecond)).Lock(t.Context())).err, "lock", "inner")
		want(attemptOf(client.Mutex("bad", redlock.WithTTL(0)).Lock(t.Context())).err, "lock", "bad")
		want(inner.Extend(t.Context(), 0), "extend", "inner")
		s.lifetime(inner)
		want(inner.Err(), "hold", "inner")
		want(inner.Extend(t.Context(), time.Second), "extend", "inner")
		want(inner.Unlock(t.Context()), "unlock", "inner")
		must(t, client.Close())
		want(attemptOf(client.Mutex("late").Lock(t.Context())).err, "lock", "late")
	})
}

func TestWaitThatRunsOutSaysWhatHeldItUp(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		s.setForeign()
		both := func(ctx context.Context, meanwhile func(), targets ...error) {
			t.Helper()
			// The follower gives up first, and then the head of the client's line.
			head := s.enqueue(ctx, client.Mutex("job", redlock.WithWait(4*time.Second)))
			follower := s.enqueue(ctx, client.Mutex("job", redlock.WithWait(3*time.Second)))
			meanwhile()
			s.wantRefusal(arrival(t, follower), targets...)
			s.wantRefusal(arrival(t, head), targets...)
		}
		both(t.Context(), func() { client.cut(0) }, context.DeadlineExceeded, redlock.ErrHeld)
		both(t.Context(), func() { client.cut(0, 1) }, context.DeadlineExceeded, redlock.ErrNoQuorum)
		both(t.Context(), func() { client.cut() }, context.DeadlineExceeded, redlock.ErrHeld)

		reason := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		both(ctx, func() { cancel(reason) }, context.Canceled, reason, redlock.ErrHeld)
	})
}

func TestFollowerBlamesSilentNodes(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		client.cut(0, 1)
		s.enqueue(t.Context(), client.Mutex("job"))
		follower := s.enqueue(t.Context(), client.Mutex("job", redlock.WithWait(defaultNodeTimeout/2)))
		s.wantRefusal(arrival(t, follower), context.DeadlineExceeded, redlock.ErrNoQuorum)
	})
}

func TestNoQuorumGivesEachNodesCauseOnOneLine(t *testing.T) {
	s := realStage(t)
	var nodes []string
	for _, addr := range s.Addrs() {
		nodes = append(nodes, "redis://default:hunter2@"+addr)
	}
	s.stop(2, 3, 4)
	client := s.client(redlock.Config{Nodes: nodes, NodeTimeout: patience})
	_, _ = client.Health(bounded(t)) // Every node has been tried when it returns.

	_, err := client.Mutex("invoices").TryLock(bounded(t))
	wantErr(t, err, redlock.ErrNoQuorum)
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
	s := realStage(t)
	s.tellEach(s.majority(), "CONFIG", "SET", "requirepass", "hunter2")
	client := s.client(redlock.Config{NodeTimeout: patience})
	errs := []error{client.Ready(bounded(t)), nil, nil, nil}
	s.together(3, func(i int) error {
		_, errs[i+1] = client.Mutex("job").Lock(bounded(t))
		return nil
	})
	for _, err := range errs {
		if wantErr(t, err, redlock.ErrNoQuorum); errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "password") {
			t.Errorf("the error is %q", err)
		}
	}
	s.awaitClean()
}
