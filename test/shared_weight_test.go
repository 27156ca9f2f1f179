package test

// Calls that take several permits at once.

import (
	"context"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func ofFive(client *SimulatedClient, weight int) *redlock.Semaphore {
	return client.Semaphore("pool", 5, redlock.WithWeight(weight))
}

func TestWeightIsTakenAllOrNone(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, nearby)
		three := Obtain(t, ofFive(clients[0], 3).TryLock)
		WantDenied(t, ofFive(clients[1], 3).TryLock, redlock.ErrHeld)
		two := Obtain(t, ofFive(clients[1], 2).TryLock) // The call that failed kept nothing.
		WantDenied(t, ofFive(clients[1], 1).TryLock, redlock.ErrHeld)
		Unlock(t, three)
		WantDenied(t, ofFive(clients[0], 4).TryLock, redlock.ErrHeld)
		singles := obtainMany(t, 3, ofFive(clients[0], 1).TryLock)
		Unlock(t, append(singles, two)...)
		Unlock(t, Obtain(t, ofFive(clients[1], 5).TryLock))
		s.AwaitClean()
	})
}

func TestWeightOutOfRangeIsInvalid(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		for _, weight := range []int{-1, 0, 6} {
			WantText(t, Denial(t, ofFive(client, weight).Lock, redlock.ErrInvalid), "weight")
			WantDenied(t, ofFive(client, weight).TryLock, redlock.ErrInvalid)
		}
	})
}

func TestCallersOfThreeOfFivePermitsTakeTurns(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(3, nearby)
		var section Section
		Together(t, 6, func(i int) (err error) {
			client := clients[i%len(clients)]
			client.Machine.Links()[i%len(clients)].Delay(3 * nearby) // The nodes see them in different orders.
			for turn := 0; turn < 4 && err == nil; turn++ {
				err = ofFive(client, 3).Do(Bounded(t), section.Visit)
			}
			return err
		})
	})
}

func TestHeavyWaiterIsNotStarvedByLightOnes(t *testing.T) {
	for name, heavy := range map[string]int{"in their client": 0, "in another": 2} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				const lights, hold = 8, 40 * time.Millisecond
				clients := s.ConnectMany(3, nearby)
				ctx, stop := context.WithCancel(t.Context())
				var crowd Crowd
				defer crowd.Wait()
				defer stop()
				for i := range lights {
					crowd.Repeat(ctx, 1, func(int) { crowd.Visit(ctx, ofFive(clients[i%2], 1).Lock, hold) })
					s.Pass(hold / lights)
				}
				waiting, giveUp := context.WithTimeout(ctx, 4*hold)
				defer giveUp()
				lease, err := ofFive(clients[heavy], 5).Lock(waiting)
				Must(t, err)
				if got := crowd.GrantsIn(2 * hold); got > 0 {
					t.Fatalf("%d permits were given while one caller had all", got)
				}
				Unlock(t, lease)
			})
		})
	}
}

func TestHeavyWaiterThatGivesUpLetsLightOnesIn(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(3, nearby)
		Obtain(t, ofFive(clients[0], 3).Lock)
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		heavy := joinLine(ctx, s, ofFive(clients[1], 4).Lock)
		light := joinLine(t.Context(), s, ofFive(clients[2], 2).Lock)
		WantWaiting(t, light)
		giveUp()
		grantedSoon(s, light)
		WantErr(t, Receive(t, heavy).Err, context.Canceled)
	})
}
