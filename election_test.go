package redlock_test

// Who leads, and who is told.

import (
	"context"
	"errors"
	"iter"
	"strings"
	"testing"

	"github.com/redlock/redlock"
)

// awaitLeader waits until Leader shows the term that lease began.
func awaitLeader(t *testing.T, election *redlock.Election, value string, lease *redlock.Lease) {
	t.Helper()
	eventually(t, "Leader shows the term", func() bool {
		leader, err := election.Leader(bounded(t))
		if !errors.Is(err, redlock.ErrNoLeader) {
			must(t, err)
		}
		return leader == redlock.Leader{Value: value, Fence: lease.Fence()}
	})
}

func wantNoLeader(t *testing.T, election *redlock.Election, target error) {
	t.Helper()
	_, err := election.Leader(bounded(t))
	wantErr(t, err, target)
}

func TestLeaderShowsAnyValueUntilItResigns(t *testing.T) {
	t.Parallel()
	clients := newRig(t, 3, realNodes).peers(2)
	election, watcher := clients[0].Election("primary", redlock.WithLabel("a:label")), clients[1].Election("primary")
	for _, value := range []string{"10.0.0.1:80", "", "0004:\x00\n\xff %s", strings.Repeat("v", redlock.MaxNameLen)} {
		wantNoLeader(t, watcher, redlock.ErrNoLeader)
		lease := obtain(t, campaign(election, value))
		leader, err := watcher.Leader(bounded(t))
		if want := (redlock.Leader{Value: value, Fence: lease.Fence()}); err != nil || leader != want {
			t.Fatalf("got %+v, %v; want %+v", leader, err, want)
		}
		letGo(t, lease)
	}
	denied(t, campaign(election, strings.Repeat("v", redlock.MaxNameLen+1)), redlock.ErrInvalid)

	obtain(t, clients[0].Mutex("primary").Lock)
	wantNoLeader(t, watcher, redlock.ErrNoLeader)
}

func TestLeadPassesOnAfterAResignationAndAfterACrash(t *testing.T) {
	t.Parallel()
	clients := newRig(t, 3, realNodes).peers(4)
	watcher := clients[3].Election("primary")
	first := obtain(t, campaign(clients[0].Election("primary"), "first"))
	next := meanwhile(t, campaign(clients[1].Election("primary", redlock.WithTTL(2*briefSpan)), "second"))
	awaitLine(t, clients[3], "primary", 1)
	last := meanwhile(t, campaign(clients[2].Election("primary"), "third"))
	awaitLine(t, clients[3], "primary", 2)

	letGo(t, first)
	second := obtain(t, next)
	succeeds(t, second, first)
	awaitLeader(t, watcher, "second", second)
	must(t, clients[1].Close())
	third := obtain(t, last)
	succeeds(t, third, second)
	awaitLeader(t, watcher, "third", third)
}

func TestLeaderDoesNotGuessWhenTheNodesCannotTell(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	candidate, links := r.apart(redlock.Config{})
	watcher := r.calm(redlock.Config{}).Election("primary")
	links[2].Partition()
	awaitLeader(t, watcher, "me", obtain(t, campaign(candidate.Election("primary"), "me")))
	for i := range 2 {
		r.Node(i).Stop()
		wantNoLeader(t, watcher, redlock.ErrNoQuorum)
	}
}

func TestRestoredNodeDoesNotShowALeaderThatResigned(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 1, realNodes), redlock.Config{TTL: endless, RestartGuard: endless}
	election := r.calm(config).Election("primary")
	resigned := obtain(t, campaign(election, "old"))
	must(t, r.Node(0).Snapshot())
	letGo(t, resigned)
	current := obtain(t, campaign(election, "new"))
	must(t, r.Node(0).RestartFromSnapshot())

	_, err := r.calm(config).Election("primary").Leader(bounded(t))
	wantErr(t, err, redlock.ErrNoQuorum)
	says(t, err, "restart guard")
	must(t, current.Err())
}

func TestObserveYieldsThePresentLeaderAndEachChange(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	clients := r.peers(2)
	election := clients[0].Election("primary")
	next, stop := iter.Pull(clients[1].Election("primary").Observe(bounded(t)))
	defer stop()
	see := func(want redlock.Leader) {
		t.Helper()
		if got, ok := next(); !ok || got != want {
			t.Fatalf("got %+v, %v; want %+v", got, ok, want)
		}
	}
	see(redlock.Leader{})
	var lease *redlock.Lease
	for range 2 { // A new term is a change, even with the same value.
		letGo(t, lease)
		lease = obtain(t, campaign(election, "me"))
		see(redlock.Leader{Value: "me", Fence: lease.Fence()})
	}
	r.Node(0).Stop()
	see(redlock.Leader{})

	must(t, clients[1].Close())
	if got, ok := next(); ok {
		t.Fatalf("got %+v after Close", got)
	}
}

func TestObserveEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	seen := 0
	for range newRig(t, 1, realNodes).peers(1)[0].Election("primary").Observe(ctx) {
		seen++
		cancel()
	}
	if seen != 1 {
		t.Fatalf("it yielded %d times", seen)
	}
}
