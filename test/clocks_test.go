package test

// Wall clocks that disagree, or are wrong for a while.

import (
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestFencesRiseAcrossBootstrapThoughClocksDisagree(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, RealNodes)
	var ahead Clock
	ahead.Step(5 * time.Second)
	fast := s.ConnectOn(&ahead, redlock.Config{})
	first := Lock(t, fast.Mutex("job"))
	Unlock(t, first)
	Must(t, fast.Close())

	s.Each(s.All(), (*cluster.Node).Restart)
	operator := s.Client(redlock.Config{})
	Must(t, operator.Bootstrap(Bounded(t)))
	Must(t, operator.Close())
	WantRising(t, first, TryLock(t, s.Connect(redlock.Config{}).Mutex("job")))
}

func TestClockSteppedBackDoesNotLengthenAGuard(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"just after it": true, "during it": false}, func(t *testing.T, after bool) {
		s, config := Start(t, 1, OldNodes()), redlock.Config{RestartGuard: ShortSpan}
		Must(t, s.Node(0).Restart())
		connected := s.Client(config)
		AwaitHealth(t, connected, func(health redlock.Health) bool {
			return health.Voting == 1 || !after && health.Nodes[0].GuardLeft > 0
		})
		s.StepClocks(s.All(), -time.Hour)
		for _, client := range []*redlock.Client{s.Client(config), connected} {
			Unlock(t, Lock(t, client.Mutex("job")))
		}
	})
}

func TestClientWhoseClockWasAheadKeepsItsPlaceInLine(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, RealNodes)
	var clock Clock
	clock.Step(time.Hour)
	corrected, other := s.ConnectOn(&clock, redlock.Config{}), s.Connect(redlock.Config{})
	Unlock(t, Lock(t, corrected.Mutex("job")))
	clock.Step(-time.Hour)

	lease := s.Occupy(other, "job")
	first := LockLater(t.Context(), corrected.Mutex("job"))
	s.AwaitWaiters("job", 1)
	second := LockLater(t.Context(), other.Mutex("job"))
	s.AwaitWaiters("job", 2)
	Unlock(t, lease)
	select {
	case got := <-first:
		Must(t, got.Err)
		WantRising(t, lease, got.Lease)
	case <-second:
		t.Fatal("a later caller went first")
	case <-time.After(Patience):
		t.Fatal("nobody was served")
	}
}

func TestClockCenturiesAheadFailsTheCallAndSparesTheName(t *testing.T) {
	t.Parallel()
	// A fence of the later year is over 2^53.
	SideBySide(t, map[string]int{"2230": 2230, "2260": 2260}, func(t *testing.T, year int) {
		s := Start(t, 3, RealNodes)
		var clock Clock
		wrong := s.ConnectOn(&clock, redlock.Config{})
		ahead := time.Until(time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC))
		clock.Step(ahead)
		_, err := wrong.Mutex("job").TryLock(Bounded(t))
		WantText(t, err, "clock")

		clock.Step(-ahead)
		for _, client := range []*redlock.Client{s.Connect(redlock.Config{}), wrong} {
			lease := TryLock(t, client.Mutex("job"))
			if lease.Fence() > yearsAhead(1) {
				t.Fatalf("the fence is %d", lease.Fence())
			}
			Unlock(t, lease)
		}
	})
}

func TestDeadHoldersLockFreesWithinItsTTLOrTwiceThatUnderSkew(t *testing.T) {
	t.Parallel()
	const ttl = 5 * time.Second
	// How far each clock is ahead, and how far the nodes' then jump.
	type skew struct{ holder, rival, nodes, jump time.Duration }
	for name, c := range map[string]skew{
		"clocks agree":  {},
		"holder ahead":  {holder: time.Hour},
		"holder behind": {holder: -time.Hour},
		"rival ahead":   {rival: time.Hour},
		"rival behind":  {rival: -time.Hour},
		"nodes ahead":   {nodes: time.Hour},
		"nodes behind":  {nodes: -time.Hour},
		"nodes jump":    {jump: time.Hour},
	} {
		for kindName, kind := range lockShapes {
			t.Run(name+"/"+kindName, func(t *testing.T) {
				Simulate(t, func(t *testing.T, s *Simulation) {
					s.StepClocks(s.All(), c.nodes)
					holder, rival := s.Connect(redlock.Config{TTL: ttl}), s.Connect(redlock.Config{TTL: ttl})
					holder.Machine.Step(c.holder)
					rival.Machine.Step(c.rival)
					s.Pass(2 * DefaultTTL) // Any guard that the steps began is over.
					kind.fill(t, holder.Client, "job")
					holder.Cut(s.All()...)
					s.StepClocks(s.All(), c.jump)

					died, most := time.Now(), 2*ttl+Promptly
					if c == (skew{}) {
						most = ttl + 10*time.Millisecond
					}
					Obtain(t, kind.rivals(rival.Client, "job").lock)
					WantSpan(t, "the wait", time.Since(died), 0, most)
				})
			})
		}
	}
}

func TestSuspendAfterAStepBackStillEndsTheLease(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder := s.Connect(redlock.Config{})
		lease := Lock(t, holder.Mutex("job"))
		holder.Machine.Links().Partition()
		holder.Machine.Step(-20 * time.Second)
		s.Pass(time.Second)
		holder.Machine.Step(DefaultTTL) // As a suspend does, it moves the wall clock alone.
		WantErr(t, lease.Err(), redlock.ErrLost)
	})
}
