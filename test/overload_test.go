package test

// More work than the nodes can do. They are made slow, so that hundreds of calls
// load them as many thousands load real ones.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

const (
	// slowByte lets a node do some hundreds of operations a second.
	slowByte = 10 * time.Microsecond
	nearby   = time.Millisecond // A round trip.

	retryingCallers = 120
	retriedNames    = 20
)

func jobName(i int) string { return fmt.Sprint("job ", i) }

// retrying starts callers that lock names at random until ctx ends, each call within timeout.
func retrying(ctx context.Context, clients []*SimulatedClient, timeout time.Duration) *Crowd {
	crowd := new(Crowd)
	draws := make([]*rand.Rand, retryingCallers)
	for i := range draws {
		draws[i] = rand.New(rand.NewPCG(uint64(i), 1))
	}
	crowd.Repeat(ctx, retryingCallers, func(i int) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		crowd.Visit(ctx, clients[i%len(clients)].Mutex(jobName(draws[i].IntN(retriedNames))).Lock, time.Millisecond)
	})
	return crowd
}

// shortLeases takes leases that are lost unless they are renewed within half a second.
func shortLeases(t *testing.T, client *SimulatedClient, count int) (leases []*redlock.Lease) {
	t.Helper()
	for i := range count {
		leases = append(leases, Lock(t, client.Mutex(fmt.Sprint("short ", i), redlock.WithTTL(500*time.Millisecond))))
	}
	return leases
}

func wantAllValid(t *testing.T, leases []*redlock.Lease) {
	t.Helper()
	for _, lease := range leases {
		Must(t, lease.Err())
	}
}

// holdJobs locks that many names at once.
func holdJobs(t *testing.T, client *SimulatedClient, count int, opts ...redlock.Option) []*redlock.Lease {
	t.Helper()
	leases := make([]*redlock.Lease, count)
	Together(t, count, func(i int) (err error) {
		leases[i], err = client.Mutex(jobName(i), opts...).Lock(t.Context())
		return err
	})
	return leases
}

func wantJobsFree(s *Simulation, count int) {
	s.T.Helper()
	for _, node := range s.All() {
		for i := range count {
			if s.Has(node, jobName(i)) {
				s.T.Fatalf("node %d still has %q", node, jobName(i))
			}
		}
	}
}

func TestRetryingCallersKeepMostOfTheGrants(t *testing.T) {
	simulateLoad(t, func(t *testing.T, s *Simulation) {
		const span = 2 * time.Second
		clients := s.ConnectMany(6, nearby)
		s.Throttle(slowByte)
		run := func(timeout time.Duration) (int, []error) {
			ctx, stop := context.WithCancel(t.Context())
			crowd := retrying(ctx, clients, timeout)
			s.Pass(span / 2)
			grants := crowd.GrantsIn(span)
			stop()
			return grants, crowd.Wait()
		}
		patient, _ := run(Endless)
		s.Pass(span)
		unrelated := shortLeases(t, clients[0], 1)
		meanWait := span * retryingCallers / time.Duration(max(patient, 1))
		hasty, errs := run(meanWait / 3)
		WantShare(t, "grants with a timeout", hasty, patient, 60) // About 75, give or take 8.
		WantNoBlame(t, errs)
		wantAllValid(t, unrelated)
	})
}

func TestCloseAmidRetryingCallersLeavesEveryNameFree(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(6, nearby)
		s.Throttle(slowByte)
		ctx, stop := context.WithTimeout(t.Context(), 2*time.Second)
		defer stop()
		retrying(ctx, clients, 50*time.Millisecond).Wait()
		Together(t, len(clients), func(i int) error { return clients[i].Close() })
		wantJobsFree(s, retriedNames)
	})
}

func TestCloseSendsTheReleasesThatWaitBehindAcquires(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const held, asked = 30, 600
		client := s.ConnectMany(1, nearby)[0]
		leases := holdJobs(t, client, held)
		s.Throttle(4 * slowByte)
		ctx, leave := context.WithCancel(t.Context())
		var crowd Crowd
		for i := range asked {
			crowd.Go(func() { crowd.Visit(ctx, client.Mutex(jobName(held+i)).Lock, 0) })
		}
		s.Pass(10 * time.Millisecond)
		leave()
		for _, lease := range leases {
			crowd.Go(func() { _ = lease.Unlock(t.Context()) }) // Close may end the wait for the answer.
		}
		s.Pass(time.Millisecond)
		Must(t, client.Close())
		crowd.Wait()
		wantJobsFree(s, held+asked)
	})
}

func TestMoreLoadOrShorterDeadlinesKeepMostOfTheGrants(t *testing.T) {
	simulateLoad(t, func(t *testing.T, s *Simulation) {
		const span = time.Second
		client := s.ConnectMany(1, nearby)[0]
		s.Throttle(2 * slowByte)
		var names atomic.Int64
		fresh := func() LockFunc { // With a label of its own, each call costs the same however many leave together.
			name := jobName(int(names.Add(1)))
			return client.Mutex(name, redlock.WithLabel(name)).Lock
		}

		ctx, stop := context.WithCancel(t.Context())
		var closedLoop Crowd
		closedLoop.Repeat(ctx, 16, func(int) { closedLoop.Visit(t.Context(), fresh(), 0) })
		best := closedLoop.GrantsIn(span)
		stop()
		closedLoop.Wait()

		for _, load := range []struct {
			times    int
			deadline time.Duration
		}{{2, 400 * time.Millisecond}, {2, 100 * time.Millisecond}, {10, 100 * time.Millisecond}} {
			s.Pass(10 * span) // What the last load left is worked off.
			var crowd Crowd
			calls := load.times * best
			for range calls {
				crowd.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), load.deadline)
					defer cancel()
					crowd.Visit(ctx, fresh(), 0)
				})
				time.Sleep(span / time.Duration(calls))
			}
			WantShare(t, fmt.Sprintf("grants at %d times the capacity, within %v", load.times, load.deadline), crowd.Grants(), best, 70)
			WantNoBlame(t, crowd.Wait())
		}
	})
}

func TestCallsPastCapacitySayOverloadedAndBlameNoNode(t *testing.T) {
	for name, wait := range map[string]bool{"Lock": true, "TryLock": false} {
		t.Run(name, func(t *testing.T) {
			simulateLoad(t, func(t *testing.T, s *Simulation) {
				client := s.ConnectMany(1, nearby)[0]
				s.Throttle(5 * slowByte)
				ctx, cancel := context.WithTimeout(t.Context(), 3*DefaultNodeTimeout/2)
				defer cancel()
				var crowd Crowd
				for i := range 600 {
					lock := client.Mutex(jobName(i)).TryLock
					if wait {
						lock = client.Mutex(jobName(i)).Lock
					}
					crowd.Go(func() { crowd.Visit(ctx, lock, 0) })
				}
				errs := crowd.Wait()
				if len(errs) == 0 || crowd.Grants() == 0 {
					t.Errorf("%d calls won and %d failed, want some of each", crowd.Grants(), len(errs))
				}
				for _, err := range errs {
					if !errors.Is(err, redlock.ErrOverloaded) || !strings.Contains(err.Error(), "overloaded") || errors.Is(err, redlock.ErrNoQuorum) || errors.Is(err, redlock.ErrHeld) {
						t.Fatalf("got %q, want an error that says only that the client is overloaded", err)
					}
					if wait {
						WantErr(t, err, context.DeadlineExceeded)
					}
				}
			})
		})
	}
}

// A process that is too busy to read its connections sees the same as this one, whose answers are held up.
func TestFloodBlamesTheNodesOnlyOnceTheyHaveTimedOut(t *testing.T) {
	simulateLoad(t, func(t *testing.T, s *Simulation) {
		const calls = 600
		client := s.ConnectMany(1, nearby)[0]
		Unlock(t, Lock(t, client.Mutex("first")))
		s.Throttle(slowByte)
		flood := func(deadline time.Duration) (results []<-chan Result) {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			t.Cleanup(cancel)
			for i := range calls {
				results = append(results, LockLater(ctx, client.Mutex(fmt.Sprint(deadline, i))))
			}
			return results
		}
		hasty, patient := flood(DefaultNodeTimeout*3/4), flood(3*DefaultNodeTimeout)
		s.Pass(50 * time.Millisecond)
		client.Cut(0, 1, 2)
		s.Pass(3 * DefaultNodeTimeout)
		for want, results := range map[error][]<-chan Result{redlock.ErrOverloaded: hasty, redlock.ErrNoQuorum: patient} {
			failed := 0
			for _, result := range results {
				if err := Receive(t, result).Err; err != nil {
					WantErr(t, err, want)
					failed++
				}
			}
			WantShare(t, "calls that failed", failed, calls, 50)
		}
	})
}

func TestNoOtherWorkMakesALeaseMissItsRenewal(t *testing.T) {
	const many = 400
	callAll := func(ctx context.Context, client *SimulatedClient, crowd *Crowd) {
		for i := range many {
			crowd.Go(func() { crowd.Visit(ctx, client.Mutex(jobName(i)).Lock, 0) })
		}
	}
	for name, burden := range map[string]func(context.Context, *Simulation, *SimulatedClient, *Crowd){
		"acquires": func(ctx context.Context, _ *Simulation, client *SimulatedClient, crowd *Crowd) {
			callAll(ctx, client, crowd)
		},
		"waiters": func(ctx context.Context, s *Simulation, client *SimulatedClient, crowd *Crowd) {
			holdJobs(s.T, s.Connect(redlock.Config{}), many)
			callAll(ctx, client, crowd)
			s.Pass(50 * nearby)
		},
		"renewals": func(_ context.Context, s *Simulation, client *SimulatedClient, _ *Crowd) {
			holdJobs(s.T, client, many, redlock.WithTTL(6*time.Second))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulateLoad(t, func(t *testing.T, s *Simulation) {
				client := s.ConnectMany(1, nearby)[0]
				short := shortLeases(t, client, 1)
				ctx, stop := context.WithCancel(t.Context())
				var crowd Crowd
				defer crowd.Wait()
				defer stop()
				burden(ctx, s, client, &crowd)
				s.Throttle(2 * slowByte)
				Keep(t, short[0], 4*time.Second)
			})
		})
	}
}

func TestRenewalsThatFillTheNodesDoNotHoldUpUnlock(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const ttl = 6 * time.Second
		leases := holdJobs(t, s.Connect(redlock.Config{NodeTimeout: ttl}), 150, redlock.WithTTL(ttl))
		s.Throttle(10 * slowByte) // Renewing all takes more than the third of the TTL after which each is due.
		s.Pass(2 * ttl)
		unlocked := make(chan error, 1)
		go func() { unlocked <- leases[0].Unlock(t.Context()) }()
		if s.Pass(ttl / 3); len(unlocked) == 0 {
			t.Fatal("Unlock still waits")
		}
		Must(t, <-unlocked)
		wantAllValid(t, leases[1:])
	})
}

func TestReleaseThatLeavesAfterTheKeyExpiredReportsNoLoss(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const ttl = time.Second
		leases := holdJobs(t, s.Connect(redlock.Config{NodeTimeout: 60 * ttl}), 600, redlock.WithTTL(ttl))
		s.Throttle(10 * slowByte)
		Together(t, len(leases), func(i int) error { return leases[i].Unlock(t.Context()) })
	})
}

func TestRestartUnderManyLeasesLosesNone(t *testing.T) {
	simulateLoad(t, func(t *testing.T, s *Simulation) {
		client := s.ConnectMany(1, nearby)[0]
		long, short := holdJobs(t, client, 800), shortLeases(t, client, 10)
		s.Throttle(slowByte)
		Must(t, s.Node(2).Restart())
		s.Pass(4 * time.Second)
		wantAllValid(t, append(short, long...))
	})
}

func TestCallThatWaitsOutsideTheQueueIsCountedAndNoticesClose(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const deadline, calls = 200 * time.Millisecond, 3000
		client := s.ConnectMany(1, nearby)[0]
		s.Throttle(5 * slowByte)
		var results []<-chan Result
		for i := range calls { // They expire in a long queue, so the later ones are kept out of it.
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			results = append(results, LockLater(ctx, client.Mutex(jobName(i))))
			time.Sleep(3 * deadline / calls)
		}
		s.Pass(0)
		unfinished := slices.DeleteFunc(slices.Clone(results), func(result <-chan Result) bool { return len(result) > 0 })
		if got := client.Stats().Waiting; got != len(unfinished) {
			t.Errorf("Stats counts %d waiting calls of %d", got, len(unfinished))
		}
		closed := time.Now()
		Must(t, client.Close())
		for _, result := range results[calls-calls/6:] {
			got := Receive(t, result)
			if got.At.After(closed) || got.At.Equal(closed) && !errors.Is(got.Err, redlock.ErrClosed) {
				t.Fatalf("%v after Close began, a call returned %v", got.At.Sub(closed), got.Err)
			}
		}
	})
}
