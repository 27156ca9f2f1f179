package test

// Who leads, and what Leader says.

import (
	"errors"
	"strings"
	"testing"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// awaitLeader waits until Leader shows the term that lease began.
func awaitLeader(t *testing.T, election *redlock.Election, value string, lease *redlock.Lease) {
	t.Helper()
	Eventually(t, "Leader shows the term", func() bool {
		leader, err := election.Leader(Bounded(t))
		if !errors.Is(err, redlock.ErrNoLeader) {
			Must(t, err)
		}
		return leader == redlock.Leader{Value: value, Fence: lease.Fence()}
	})
}

func wantNoLeader(t *testing.T, election *redlock.Election, target error) {
	t.Helper()
	_, err := election.Leader(Bounded(t))
	WantErr(t, err, target)
}

func TestLeaderShowsAnyValueUntilItResigns(t *testing.T) {
	t.Parallel()
	clients := Start(t, 3, RealNodes).Peers(2)
	election, watcher := clients[0].Election("primary", redlock.WithLabel("a:label")), clients[1].Election("primary")
	for _, value := range []string{"10.0.0.1:80", "", "0004:\x00\n\xff %s", strings.Repeat("v", redlock.MaxNameLen)} {
		wantNoLeader(t, watcher, redlock.ErrNoLeader)
		lease := Obtain(t, campaign(election, value))
		wantLeader(t, watcher, value, lease)
		Unlock(t, lease)
	}
	WantDenied(t, campaign(election, strings.Repeat("v", redlock.MaxNameLen+1)), redlock.ErrInvalid)

	Obtain(t, clients[0].Mutex("primary").Lock)
	wantNoLeader(t, watcher, redlock.ErrNoLeader)
}

func TestLeadPassesOnAfterAResignationAndAfterACrash(t *testing.T) {
	t.Parallel()
	clients := Start(t, 3, RealNodes).Peers(4)
	watcher := clients[3].Election("primary")
	first := Obtain(t, campaign(clients[0].Election("primary"), "first"))
	next := Meanwhile(t, campaign(clients[1].Election("primary", redlock.WithTTL(ShortSpan)), "second"))
	AwaitLine(t, clients[3], "primary", 1)
	last := Meanwhile(t, campaign(clients[2].Election("primary"), "third"))
	AwaitLine(t, clients[3], "primary", 2)

	Unlock(t, first)
	second := Obtain(t, next)
	WantAfter(t, second, first)
	awaitLeader(t, watcher, "second", second)
	Must(t, clients[1].Close())
	third := Obtain(t, last)
	WantAfter(t, third, second)
	awaitLeader(t, watcher, "third", third)
}

func TestLeaderDoesNotGuessWhenTheNodesCannotTell(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	candidate, links := r.ConnectApart(redlock.Config{})
	watcher := r.Client(redlock.Config{}).Election("primary")
	links[2].Partition()
	awaitLeader(t, watcher, "me", Obtain(t, campaign(candidate.Election("primary"), "me")))
	for i := range 2 {
		r.Node(i).Stop()
		wantNoLeader(t, watcher, redlock.ErrNoQuorum)
	}
}

func TestRestoredNodeDoesNotShowALeaderThatResigned(t *testing.T) {
	t.Parallel()
	r, config := Start(t, 1, RealNodes), redlock.Config{TTL: Endless, RestartGuard: Endless}
	election := r.Client(config).Election("primary")
	resigned := Obtain(t, campaign(election, "old"))
	Must(t, r.Node(0).Snapshot())
	Unlock(t, resigned)
	current := Obtain(t, campaign(election, "new"))
	Must(t, r.Node(0).RestartFromSnapshot())

	_, err := r.Client(config).Election("primary").Leader(Bounded(t))
	WantErr(t, err, redlock.ErrNoQuorum)
	WantText(t, err, "restart guard")
	Must(t, current.Err())
}
