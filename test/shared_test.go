package test

// Semaphores under real traffic: kept full, served in order, and changed in size.

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// joinLine starts a call, and returns once it has won or waits.
func joinLine(ctx context.Context, s *Simulation, lock LockFunc) <-chan Result {
	call := Later(ctx, lock)
	s.Pass(10 * nearby)
	return call
}

// grantedSoon checks that the calls all win within a few round trips, which leaves no time for polling.
func grantedSoon(s *Simulation, calls ...<-chan Result) (leases []*redlock.Lease) {
	s.T.Helper()
	s.Pass(5 * nearby)
	for i, call := range calls {
		if len(call) == 0 {
			s.T.Fatalf("call %d of %d still waits", i+1, len(calls))
		}
		leases = append(leases, Granted(s.T, call))
	}
	return leases
}

func obtainMany(t *testing.T, count int, lock LockFunc) (leases []*redlock.Lease) {
	t.Helper()
	for range count {
		leases = append(leases, Obtain(t, lock))
	}
	return leases
}

func TestSemaphoreWithALineKeepsItsPermitsInUse(t *testing.T) {
	simulateLoad(t, func(t *testing.T, s *Simulation) {
		const permits, callers, hold, turns = 100, 120, 100 * time.Millisecond, 4
		clients := s.ConnectMany(20, 4*time.Millisecond)
		ctx, stop := context.WithCancel(t.Context())
		var crowd Crowd
		defer crowd.Wait()
		defer stop()
		for i := range callers {
			crowd.Repeat(ctx, 1, func(int) { crowd.Visit(ctx, clients[i%len(clients)].Semaphore("pool", permits).Lock, hold) })
			time.Sleep(hold / callers)
		}
		s.Pass(2 * hold)
		WantShare(t, "permits in use", crowd.GrantsIn(turns*hold)/turns, permits, 85)
	})
}

func TestPermitsFreedTogetherAreHandedToEveryWaiterThatFits(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const permits = 12
		clients := s.ConnectMany(5, nearby)
		holders := obtainMany(t, permits, clients[4].Semaphore("pool", permits).Lock)
		var line []<-chan Result
		for i := range permits + 1 {
			line = append(line, joinLine(t.Context(), s, clients[i%4].Semaphore("pool", permits).Lock))
		}
		Together(t, permits, func(i int) error { return holders[i].Unlock(t.Context()) })
		grantedSoon(s, line[:permits]...)
		WantWaiting(t, line[permits])
	})
}

func TestPermitsGoInOrderOfArrivalOverUnevenLinks(t *testing.T) {
	// Calls arrive further apart than the longest round trip. Waiters that one bunch of releases
	// admits count as a tie: one that was given different slots needs a few round trips more.
	const permits, longest = 10, 10 * time.Millisecond
	for _, callers := range []int{20, 40} {
		t.Run(fmt.Sprint(callers, " callers"), func(t *testing.T) {
			simulateLoad(t, func(t *testing.T, s *Simulation) {
				clients := s.ConnectMany(20, 0)
				for i, client := range clients {
					for j, rtt := range []time.Duration{2 * time.Millisecond, 6 * time.Millisecond, longest} {
						client.Machine.Links()[(i+j)%3].Delay(rtt)
					}
				}
				door := time.Tick(2 * longest)
				var mu sync.Mutex
				var granted []time.Time // In order of arrival.
				Together(t, callers, func(i int) error {
					for range 2 {
						<-door
						mu.Lock()
						place := len(granted)
						granted = append(granted, time.Time{})
						mu.Unlock()
						lease, err := clients[i%len(clients)].Semaphore("pool", permits).Lock(Bounded(t))
						if err != nil {
							return err
						}
						mu.Lock()
						granted[place] = time.Now()
						mu.Unlock()
						time.Sleep(time.Until(time.Now().Add(time.Second).Round(time.Second / 4))) // Releases come in bunches.
						if err := lease.Unlock(t.Context()); err != nil {
							return err
						}
					}
					return nil
				})
				wantInOrder(t, granted, 6*longest)
			})
		})
	}
}

func wantInOrder(t *testing.T, granted []time.Time, tie time.Duration) {
	t.Helper()
	for place, at := range granted {
		passed := 0
		for _, later := range granted[place+1:] {
			if at.Sub(later) > tie {
				passed++
			}
		}
		if passed > 0 {
			t.Fatalf("call %d was passed by %d later ones", place+1, passed)
		}
	}
}

func TestCallersOfARaisedSizeAreJudgedByIt(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(3, nearby)
		obtainMany(t, 2, clients[0].Semaphore("pool", 2).Lock)
		small := joinLine(t.Context(), s, clients[1].Semaphore("pool", 2).Lock)
		var large []<-chan Result
		for range 4 {
			large = append(large, joinLine(t.Context(), s, clients[2].Semaphore("pool", 5).Lock))
		}
		grantedSoon(s, large[:3]...)
		WantWaiting(t, large[3])
		WantWaiting(t, small)
	})
}

func TestCallersOfALoweredSizeAreJudgedByIt(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, nearby)
		holders := obtainMany(t, 6, clients[0].Semaphore("pool", 6).Lock)
		small := clients[1].Semaphore("pool", 2).Lock
		first, second := joinLine(t.Context(), s, small), joinLine(t.Context(), s, small)
		Unlock(t, holders[:4]...)
		s.Pass(time.Second)
		WantWaiting(t, first)
		Unlock(t, holders[4])
		grantedSoon(s, first)
		WantWaiting(t, second)
		Unlock(t, holders[5])
		grantedSoon(s, second)
	})
}
