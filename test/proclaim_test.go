package test

// A leader changes its value.

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func wantLeader(t *testing.T, election *redlock.Election, value string, lease *redlock.Lease) {
	t.Helper()
	leader, err := election.Leader(Bounded(t))
	if want := (redlock.Leader{Value: value, Fence: lease.Fence()}); err != nil || leader != want {
		t.Fatalf("got %+v, %v; want %+v", leader, err, want)
	}
}

func TestProclaimedValueIsShownAtOnceUnderTheSameFence(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	clients := r.Peers(2)
	lease, election := Obtain(t, campaign(clients[0].Election("job"), "first")), clients[1].Election("job")
	for _, value := range []string{"second", "", "first", "0004:\x00\n\xff", strings.Repeat("v", redlock.MaxNameLen)} {
		Must(t, lease.Proclaim(Bounded(t), value))
		wantLeader(t, election, value, lease)
		Must(t, lease.Extend(Bounded(t), Endless))
		wantLeader(t, election, value, lease)
	}
	Together(t, 16, func(i int) error { return lease.Proclaim(Bounded(t), fmt.Sprint("racer ", i)) })
	leader, err := election.Leader(Bounded(t))
	Must(t, err)
	Must(t, lease.Extend(Bounded(t), Endless))
	wantLeader(t, election, leader.Value, lease)
	Unlock(t, lease)
	r.AwaitClean()
}

func TestProclaimReachesANodeThatWasAwayAndOutlivesRestarts(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, election := s.Connect(redlock.Config{}), s.Connect(redlock.Config{}).Election("job")
		lease := Obtain(t, campaign(client.Election("job"), "old"))
		client.Cut(0)
		Must(t, lease.Proclaim(t.Context(), "new"))
		s.Node(2).Stop()
		wantLeader(t, election, "new", lease) // One node of two has it.

		client.Cut()
		Must(t, s.Node(2).Restart())
		s.Pass(2 * DefaultTTL)
		for _, i := range s.All() {
			if value := s.Value(i, "job"); !strings.Contains(value, ":new") {
				t.Errorf("node %d has %q", i, value)
			}
		}
	})
}

func TestProclaimThatFailsIsMadeGoodInTheBackground(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, election := s.Connect(redlock.Config{}), s.Connect(redlock.Config{}).Election("job")
		lease := Obtain(t, campaign(client.Election("job"), "first"))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		WantErr(t, lease.Proclaim(ended, "second"), context.Canceled)
		s.Pass(Promptly)
		wantLeader(t, election, "second", lease)

		client.Cut(0, 1, 2)
		WantErr(t, lease.Proclaim(t.Context(), "third"), redlock.ErrNoQuorum)
		client.Cut()
		s.Pass(3 * time.Second)
		wantLeader(t, election, "third", lease)
	})
}

func TestOnlyAValidLeaderProclaims(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		election := client.Election("job")
		WantErr(t, Lock(t, client.Mutex("other")).Proclaim(t.Context(), "value"), redlock.ErrInvalid)
		lease := Obtain(t, campaign(election, "first"))
		WantErr(t, lease.Proclaim(t.Context(), strings.Repeat("v", redlock.MaxNameLen+1)), redlock.ErrInvalid)

		asMutex := LockWith(t, lease.Context(), client.Mutex("job"))
		WantErr(t, asMutex.Proclaim(t.Context(), "value"), redlock.ErrInvalid)
		Unlock(t, asMutex)
		Must(t, election.Do(lease.Context(), "first", func(ctx context.Context, inner *redlock.Lease) error { return inner.Proclaim(ctx, "second") }))
		_, err := election.Campaign(lease.Context(), "first")
		WantErr(t, err, redlock.ErrInvalid)
		WantText(t, err, "Proclaim", "second")
		Must(t, election.Do(lease.Context(), "second", func(context.Context, *redlock.Lease) error { return nil }))
		wantLeader(t, election, "second", lease)

		Unlock(t, lease)
		next := Obtain(t, campaign(election, "next"))
		WantErr(t, lease.Proclaim(t.Context(), "too late"), redlock.ErrLost)
		wantLeader(t, election, "next", next)
		s.DeleteKey()
		WantErr(t, next.Proclaim(t.Context(), "deleted"), redlock.ErrLost)
	})
}
