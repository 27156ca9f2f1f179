package test

// What Health shows of other clients' settings, of the nodes' clocks and of nodes on trial.

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func healthOf(t *testing.T, client *redlock.Client) redlock.Health {
	t.Helper()
	health, err := client.Health(Bounded(t))
	Must(t, err)
	return health
}

func TestHealthShowsOtherListsAndGuardsInUse(t *testing.T) {
	t.Parallel()
	type other struct {
		nodes     []int
		guard     time.Duration
		conflicts bool
	}
	SideBySide(t, map[string]other{
		"two nodes fewer":  {[]int{0}, LongSpan, true},
		"one node swapped": {[]int{0, 1, 3}, LongSpan, true},
		"one node fewer":   {[]int{0, 1}, LongSpan, false},
		"one node more":    {[]int{0, 1, 2, 3}, LongSpan, false},
		"another guard":    {[]int{0, 1, 2}, Endless, false},
	}, func(t *testing.T, c other) {
		s := Start(t, 4, RealNodes)
		Lock(t, s.Connect(redlock.Config{Nodes: s.List(c.nodes...), RestartGuard: c.guard}).Mutex("job"))

		lists := healthOf(t, s.Connect(redlock.Config{Nodes: s.List(0, 1, 2), RestartGuard: LongSpan})).OtherLists
		if len(lists) != 1 || lists[0].RestartGuard != c.guard || lists[0].Conflicts != c.conflicts ||
			!slices.Equal(slices.Sorted(slices.Values(lists[0].Nodes)), slices.Sorted(slices.Values(s.List(c.nodes...)))) {
			t.Fatalf("the other lists are %+v, want %q with %+v", lists, s.List(c.nodes...), c)
		}
	})
}

func TestHealthShowsNoListOfAnAliasAReaderOrAClientLongGone(t *testing.T) {
	t.Parallel()
	s, config := Start(t, 3, RealNodes), redlock.Config{RestartGuard: LongSpan}
	client := s.Connect(config)
	s.Occupy(client, "ours")
	alias, _ := s.ConnectApart(config)
	s.Occupy(alias, "theirs")
	_, err := s.Client(redlock.Config{Nodes: s.List(0), RestartGuard: Endless}).Inspect(Bounded(t), "ours")
	Must(t, err)
	if lists := healthOf(t, client).OtherLists; len(lists) != 0 {
		t.Fatalf("the other lists are %+v", lists)
	}

	visitor := s.Connect(redlock.Config{Nodes: s.List(0, 1), RestartGuard: ShortSpan})
	Lock(t, visitor.Mutex("job"))
	AwaitHealth(t, client, func(health redlock.Health) bool { return len(health.OtherLists) == 1 })
	Must(t, visitor.Close())
	AwaitHealth(t, client, func(health redlock.Health) bool { return len(health.OtherLists) == 0 })
}

func TestHealthShowsEachNodesClockOffset(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, OldNodes())
	var clock Clock
	client := s.ConnectOn(&clock, redlock.Config{})
	Must(t, s.Node(1).StepClock(time.Hour))
	Must(t, s.Node(2).StepClock(-10*time.Minute))
	clock.Step(2 * time.Minute)

	health, _ := client.Health(Bounded(t)) // The steps may cost votes.
	for i, want := range []time.Duration{-2 * time.Minute, 58 * time.Minute, -12 * time.Minute} {
		WantSpan(t, fmt.Sprint("the offset of node ", i), health.Nodes[i].ClockOffset, want-Patience, want+Patience)
	}
}

func TestHealthShowsATrialUntilItEnds(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, OldNodes())
	Must(t, s.Node(0).StartSpare())
	Must(t, s.Node(0).Replace())

	client := s.Client(shortLived)
	nodes := healthOf(t, client).Nodes
	WantSpan(t, "the trial of the blank node", nodes[0].TrialLeft, 1, 2*ShortSpan)
	WantSpan(t, "the trials of the others", max(nodes[1].TrialLeft, nodes[2].TrialLeft), 0, 0)
	AwaitHealth(t, client, func(health redlock.Health) bool { return health.Voting == 3 && health.Nodes[0].TrialLeft == 0 })
}
