package test

// The roll call, on fake time and with the default settings: when a guard ends early, and when it must not.

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

const (
	checkInInterval = DefaultTTL / 6
	// quickly is how soon locks are back after a loss that every client notices at once.
	quickly = Pause + 100*time.Millisecond
)

// member returns a client of the first node alone, which has locked under that label.
func member(s *Simulation, label string) *SimulatedClient {
	s.T.Helper()
	client := s.Connect(redlock.Config{Nodes: s.Addrs()[:1]})
	Unlock(s.T, Lock(s.T, client.Mutex("first of "+label, redlock.WithLabel(label))))
	s.Pass(time.Millisecond)
	return client
}

// kill leaves the client's entries on the nodes, as the death of its process does.
func kill(client *SimulatedClient) {
	client.Machine.Disconnect()
	client.Machine.Links().Partition()
}

// waitFor returns the lease on name, and how long the call took.
func waitFor(s *Simulation, client *SimulatedClient, name string) (*redlock.Lease, time.Duration) {
	s.T.Helper()
	began := time.Now()
	return LockWith(s.T, s.T.Context(), client.Mutex(name)), time.Since(began)
}

func wantPause(s *Simulation, client *SimulatedClient, least, most time.Duration) {
	s.T.Helper()
	lease, waited := waitFor(s, client, "free")
	WantSpan(s.T, "the pause", waited, least, most)
	Unlock(s.T, lease)
}

func restart(s *Simulation) { Must(s.T, s.Node(0).Restart()) }

// simulatedLosses each take the node back to what it had at prepare, or to nothing.
var simulatedLosses = map[string]struct{ prepare, strike func(*sim.Node) error }{
	"restart":   {(*sim.Node).Snapshot, (*sim.Node).Restart},
	"snapshot":  {(*sim.Node).Snapshot, (*sim.Node).RestartFromSnapshot},
	"promotion": {(*sim.Node).StartReplica, (*sim.Node).Promote},
	"flush":     {(*sim.Node).Snapshot, func(n *sim.Node) error { _, err := n.Do("FLUSHALL"); return err }},
}

func forEachLoss(t *testing.T, test func(t *testing.T, s *Simulation, prepare, strike func())) {
	for name, loss := range simulatedLosses {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				test(t, s, func() { Must(t, loss.prepare(s.Node(0))) }, func() { Must(t, loss.strike(s.Node(0))) })
			})
		})
	}
}

func TestLocksComeBackAfterThePauseAndEveryKindKeepsItsLease(t *testing.T) {
	forEachLoss(t, func(t *testing.T, s *Simulation, prepare, strike func()) {
		holder, rival := member(s, "holder"), member(s, "rival")
		prepare()
		leases := map[string][]*redlock.Lease{}
		for name, kind := range lockKinds {
			leases[name] = kind.fill(t, holder.Client, name)
		}
		for range 3 { // Only the first loss can bring data.
			strike()
			wantPause(s, rival, Pause, quickly)
			for name, kind := range lockKinds {
				WantKeptOut(t, leases[name][0], kind.rivals(rival.Client, name).try, redlock.ErrHeld)
			}
			strike = func() { restart(s) }
		}
		s.Pass(2 * DefaultTTL)
		for name, kind := range lockKinds {
			Unlock(t, leases[name]...)
			WantRising(t, leases[name][0], Obtain(t, kind.rivals(rival.Client, name).try))
		}
	})
}

func TestFirstLeaseAfterAWholeGuardIsKept(t *testing.T) {
	forEachLoss(t, func(t *testing.T, s *Simulation, prepare, strike func()) {
		prepare()
		strike()
		lease, _ := waitFor(s, s.Connect(redlock.Config{Nodes: s.Addrs()[:1]}), "job")
		Keep(t, lease, DefaultTTL)
	})
}

func TestSecondLossDuringTheGuardIsAsQuick(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder, rival := member(s, "holder"), member(s, "rival")
		lease := Lock(t, holder.Mutex("job"))
		restart(s)
		s.Pass(time.Second)
		restart(s)
		wantPause(s, rival, Pause, quickly)
		WantKeptOut(t, lease, rival.Mutex("job").TryLock, redlock.ErrHeld)
	})
}

func TestRollingRestartStopsNothing(t *testing.T) {
	Simulate(t, func(_ *testing.T, s *Simulation) {
		rollingRestart(s, s.Connect(redlock.Config{}), s.Connect(redlock.Config{}))
	})
}

// rollingRestart restarts a node every 3 s, and each try meanwhile must succeed.
func rollingRestart(s *Simulation, holder, other *SimulatedClient) {
	t := s.T
	lease := Lock(t, holder.Mutex("job"))
	for _, i := range s.All() {
		for step := range 30 {
			if Unlock(t, TryLock(t, other.Mutex("free"))); step == 1 {
				Must(t, s.Node(i).Restart())
			}
			s.Pass(100 * time.Millisecond)
		}
	}
	WantKeptOut(t, lease, other.Mutex("job").TryLock, redlock.ErrHeld)
}

func TestRollingRestartJustAfterTheFirstUseOfRunningServersStopsNothing(t *testing.T) {
	Simulate(t, func(_ *testing.T, s *Simulation) {
		config := redlock.Config{Prefix: "unused:"}
		holder, other := s.Connect(config), s.Connect(config)
		rollingRestart(s, holder, other)
	})
}

func TestMissingClientKeepsTheWholeGuardAndIsNamed(t *testing.T) {
	const label = "payments 7\n\"x\" 100%"
	for name, stop := range map[string]func(*SimulatedClient){
		"dead":    kill,
		"frozen":  func(c *SimulatedClient) { c.Machine.Pause() },
		"cut off": func(c *SimulatedClient) { c.Machine.Links().Partition() },
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				rival, missing := member(s, "rival"), member(s, label)
				defer missing.Machine.Wake()
				lease := Lock(t, missing.Mutex("job"))
				stop(missing)
				restart(s)
				s.Pass(5 * time.Second)

				health, err := s.Connect(redlock.Config{Nodes: s.Addrs()[:1]}).Health(Bounded(t))
				_, readErr := s.Connect(redlock.Config{Nodes: s.Addrs()[:1]}).Inspect(Bounded(t), "job")
				for _, err := range []error{Denial(t, rival.Mutex("free").TryLock, redlock.ErrNoQuorum), readErr, err, health.Nodes[0].Err} {
					guard, found := errors.AsType[*redlock.GuardError](err)
					if !found || !slices.Equal(guard.Missing, []string{label}) || strings.Contains(err.Error(), "NoRestartGuard") {
						t.Fatalf("got %+v in %v", guard, err)
					}
					WantSpan(t, "what is left", guard.Left, 24*time.Second, 26*time.Second)
					WantText(t, err, "payments 7")
				}
				next, waited := waitFor(s, rival, "job")
				WantSpan(t, "the guard", 5*time.Second+waited, DefaultTTL, DefaultTTL+Promptly)
				missing.Machine.Wake()
				WantAfter(t, next, lease)
			})
		})
	}
}

func TestGuardEndsAsSoonAsTheLastClientIsBack(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		rival, holder := member(s, "rival"), member(s, "holder")
		lease := Lock(t, holder.Mutex("job"))
		holder.Machine.Pause()
		restart(s)
		time.AfterFunc(10*time.Second, holder.Machine.Wake)
		wantPause(s, rival, 10*time.Second, 10*time.Second+Promptly)
		WantKeptOut(t, lease, rival.Mutex("job").TryLock, redlock.ErrHeld)
	})
}

func TestClientThatIsGoneIsNotAwaited(t *testing.T) {
	for name, goAway := range map[string]func(*Simulation, *SimulatedClient, func(time.Duration)){
		"closed": func(s *Simulation, c *SimulatedClient, pass func(time.Duration)) {
			Must(s.T, c.Close())
			pass(time.Second)
		},
		"idle, and then cut off": func(_ *Simulation, c *SimulatedClient, pass func(time.Duration)) {
			pass(DefaultTTL + checkInInterval)
			kill(c)
		},
		"killed long ago": func(_ *Simulation, c *SimulatedClient, pass func(time.Duration)) {
			kill(c)
			pass(DefaultTTL + 2*checkInInterval)
		},
		"closes just before a long outage ends": func(s *Simulation, c *SimulatedClient, _ func(time.Duration)) {
			s.Node(0).Stop()
			s.Pass(10 * time.Second)
			go c.Close()
			s.Pass(300 * time.Millisecond)
		},
		"closes while the node is down": func(s *Simulation, c *SimulatedClient, _ func(time.Duration)) {
			s.Node(0).Stop()
			go c.Close()
			s.Pass(2500 * time.Millisecond)
		},
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				gone, stays := member(s, "gone"), member(s, "stays")
				lease := Lock(t, stays.Mutex("job"))
				goAway(s, gone, func(span time.Duration) { Keep(t, lease, span) })
				restart(s)
				wantPause(s, stays, Pause, quickly+Promptly)
			})
		})
	}
}

func TestNewcomerBesideDeadClientsLocksAtOnceAndCountsOnlyOnThePause(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		kill(member(s, "dead"))
		newcomer := s.Connect(redlock.Config{Nodes: s.Addrs()[:1]})
		lease, waited := waitFor(s, newcomer, "job")
		WantSpan(t, "the first lock", waited, 0, 100*time.Millisecond)
		fixed := Lock(t, newcomer.Mutex("fixed", redlock.WithFixedTTL(20*time.Second)))
		writes := newcomer.Writes()
		for range 90 {
			s.Pass(100 * time.Millisecond)
			WantSpan(t, "the validity", time.Until(lease.Until()), Pause/2, Pause)
		}
		if newcomer.Writes() != writes {
			t.Fatal("a short validity made more renewals")
		}
		WantSpan(t, "the fixed TTL", 9*time.Second+Lifetime(t, fixed), Validity(20*time.Second), 20*time.Second)
		Keep(t, lease, 17*time.Second)
		WantSpan(t, "the validity once the dead client is forgotten", time.Until(lease.Until()), DefaultTTL/2, DefaultTTL)
	})
}

// The keeper's copy lacks the newcomer, so only the pause protects it.
func TestNewcomerThatNobodyKnowsHasEndedWhenTheGuardDoes(t *testing.T) {
	for name, ahead := range map[string]time.Duration{"clocks agree": 0, "a little ahead": 900 * time.Millisecond, "far ahead": 25 * time.Second} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				keeper := member(s, "keeper")
				keeper.Machine.Pause()
				newcomer := s.Connect(redlock.Config{Nodes: s.Addrs()[:1]})
				newcomer.Machine.Step(ahead)
				lease := Lock(t, newcomer.Mutex("job"))
				s.Pass(time.Second)
				newcomer.Machine.Links().Partition()
				restart(s)
				keeper.Machine.Wake()
				next, waited := waitFor(s, keeper, "job")
				WantAfter(t, next, lease)
				WantSpan(t, "the pause", waited, Pause, quickly)
			})
		})
	}
}

func TestNewcomerBesideALiveClientHasItsWholeValidityFromTheStart(t *testing.T) {
	SimulateWith(t, sim.Options{Latency: 2 * time.Millisecond}, func(t *testing.T, s *Simulation) {
		for i := range 8 { // More than there are keepers.
			lease := Lock(t, s.Connect(redlock.Config{}).Mutex(fmt.Sprint("job", i)))
			WantSpan(t, "the validity", time.Until(lease.Until()), Validity(DefaultTTL)-Promptly, DefaultTTL)
		}
	})
}

func TestDistantClientLocksOnceItIsRemembered(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		member(s, "keeper")
		distant := s.Connect(redlock.Config{Nodes: s.Addrs()[:1]})
		s.Pass(time.Minute / 6)
		distant.Slow(700*time.Millisecond, 0)
		Keep(t, TryLock(t, distant.Mutex("job")), 2*DefaultTTL)
	})
}

// An earlier life's copies can be fresh until then, and they do not have the newcomer.
func TestGuardOfANodeThatWasLongAwayRunsInFull(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		keeper := member(s, "keeper")
		keeper.Machine.Pause()
		s.Pass(DefaultTTL + 2*checkInInterval)
		unknown := member(s, "unknown")
		lease := Lock(t, unknown.Mutex("job"))
		WantSpan(t, "the validity", time.Until(lease.Until()), DefaultTTL/2, DefaultTTL)
		unknown.Machine.Links().Partition()
		restart(s)
		keeper.Machine.Wake()
		next, _ := waitFor(s, keeper, "job")
		WantAfter(t, next, lease)
	})
}

func TestOldMasterThatGoesOnIsClosedAndThereIsNoPause(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		Must(t, s.Node(0).StartReplica())
		holder, rival := member(s, "holder"), member(s, "rival")
		lease := Lock(t, holder.Mutex("job"))
		Must(t, s.Node(0).PromoteBesideOld())
		var last *redlock.Lease
		for began := time.Now(); time.Since(began) < 2*checkInInterval; s.Pass(10 * time.Millisecond) {
			next, waited := waitFor(s, rival, "free")
			WantSpan(t, "a lock", waited, 0, 100*time.Millisecond)
			if Unlock(t, next); last != nil {
				WantRising(t, last, next)
			}
			last = next
		}
		if !s.Has(0, "job") {
			t.Fatal("the new master lacks the holder's key")
		}
		WantKeptOut(t, lease, rival.Mutex("job").TryLock, redlock.ErrHeld)
	})
}

func TestPauseIsShortInAFleetThatKeepsChanging(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		var fleet []*SimulatedClient
		for i := range 12 {
			fleet = append(fleet, member(s, fmt.Sprint(i)))
		}
		for round := range 3 {
			for range 7 { // The oldest are the keepers.
				Must(t, fleet[0].Close())
				fleet = append(fleet[1:], member(s, "new"))
				s.Pass(time.Second)
			}
			restart(s)
			leavers := fleet[:round*3]
			fleet = fleet[len(leavers):]
			time.AfterFunc(time.Second, func() {
				for _, leaver := range leavers {
					_ = leaver.Close() // It returns nil.
				}
			})
			wantPause(s, fleet[len(fleet)-1], Pause, Pause+Promptly)
		}
	})
}
