package test

// Permits on nodes that disagree about who has a seat.

import (
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

func ofTwo(c *SimulatedClient) *redlock.Semaphore { return c.Semaphore("pool", 2) }

// settled returns a client that has checked in everywhere, and is then cut off from those nodes.
func settled(s *Simulation, cut ...int) *SimulatedClient {
	c := s.Connect(redlock.Config{})
	Unlock(s.T, Lock(s.T, c.Mutex("before")))
	s.Pass(10 * time.Millisecond)
	c.Cut(cut...)
	return c
}

// strand leaves the seat of a dead try on the one node that is not among those.
func strand(s *Simulation, others ...int) {
	dying := settled(s, others...)
	Later(s.T.Context(), ofTwo(dying).TryLock)
	s.Pass(5 * time.Millisecond)
	dying.Cut(s.All()...)
	s.Pass(2 * DefaultNodeTimeout) // A try gives way to a recent rival at once.
}

// Each node has room for the third caller, so only its census can refuse it.
func TestThirdCallerIsRefusedThoughAMajorityHasRoom(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		first, second := Obtain(t, ofTwo(settled(s, 2)).TryLock), Obtain(t, ofTwo(settled(s, 0)).TryLock)
		third := ofTwo(settled(s, 1))
		WantDenied(t, third.TryLock, redlock.ErrHeld)
		waiter := Later(t.Context(), third.Lock)
		s.Pass(2 * time.Second)
		WantWaiting(t, waiter)
		Must(t, second.Err())
		Unlock(t, first)
		WantAfter(t, Granted(t, waiter), first)
	})
}

func TestCensusWaitsForAFarNodeThatDecidesIt(t *testing.T) {
	for name, arrange := range map[string]func(*Simulation){
		"it rules dead seats out": func(s *Simulation) {
			strand(s, 1, 2)
			strand(s, 0, 2)
		},
		"the majority needs it": func(s *Simulation) {
			Obtain(s.T, ofTwo(settled(s, 2)).TryLock)
			strand(s, 0, 2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			SimulateWith(t, sim.Options{Latency: time.Millisecond}, func(t *testing.T, s *Simulation) {
				caller := settled(s)
				arrange(s)
				caller.Slow(20*time.Millisecond, 2)
				began := time.Now()
				Obtain(t, ofTwo(caller).TryLock)
				WantSpan(t, "the call", time.Since(began), 0, Promptly)
			})
		})
	}
}

func TestPermitBesideOthersTakesOneRoundTripWhileTheNodesAgree(t *testing.T) {
	const trip = 10 * time.Millisecond
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, trip)
		for i := range 6 {
			Unlock(t, Lock(t, clients[i%2].Mutex("before")))
			began := time.Now()
			Obtain(t, clients[i%2].Semaphore("pool", 100, redlock.WithWeight(1+i)).Lock)
			WantSpan(t, "the call", time.Since(began), trip, trip*3/2)
		}
	})
}
