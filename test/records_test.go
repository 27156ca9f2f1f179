package test

// Names whose record and keys do not say the same, and what dead clients leave in a record.

import (
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// The holders' records are in another hash, so only their key shows them.
func TestClientWithAShorterPrefixNeitherTakesNorHarmsALock(t *testing.T) {
	for _, holders := range []int{1, 2} {
		t.Run(fmt.Sprint(holders), func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				owner, other := s.Connect(redlock.Config{Prefix: "app:", TTL: ShortTTL}), s.Connect(redlock.Config{})
				leases := obtainMany(t, holders, owner.Semaphore("job", 3).Lock)
				for range 3 {
					if status, err := other.Inspect(t.Context(), "app:job"); err != nil || !status.Held {
						t.Fatalf("got %+v, %v", status, err)
					}
					WantHeld(t, other.Mutex("app:job"))
					WantDenied(t, other.Semaphore("app:job", 3).TryLock, redlock.ErrHeld)
					Keep(t, leases[0], 2*ShortTTL)
				}
				Unlock(t, leases...)
				Lock(t, other.Mutex("app:job"))
			})
		})
	}
}

func TestNamesLikeTheNodesOwnFieldsAreLocksLikeAnyOther(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		names, client := []string{"record", "~000", "~:b", "~=record", "~bounds", "~past"}, s.Connect(redlock.Config{})
		var leases []*redlock.Lease
		for _, name := range names {
			leases = append(leases, TryLock(t, client.Mutex(name)))
		}
		Keep(t, leases[0], 2*DefaultTTL)
		wantListed(t, client.Client, "", names...)
		for i, name := range names {
			WantHeld(t, client.Mutex(name))
			Unlock(t, leases[i])
			WantAfter(t, TryLock(t, client.Mutex(name)), leases[i])
		}
	})
}

// One script can look at only a part of the seats that seem to be over.
func TestInspectShowsEveryReaderAfterAStepOfTheNodesClocks(t *testing.T) {
	simulateLoad(t, func(t *testing.T, s *Simulation) {
		const readers = 400
		client := s.Connect(redlock.Config{})
		leases := obtainMany(t, readers, client.RWMutex("job").TryRLock)
		s.Pass(time.Millisecond)
		s.StepClocks(s.All(), time.Hour)
		Must(t, leases[0].Extend(t.Context(), DefaultTTL))
		if status, err := client.Inspect(t.Context(), "job"); err != nil || len(status.Holders) != readers {
			t.Fatalf("%d of %d are shown, with the error %v", len(status.Holders), readers, err)
		}
	})
}

func TestDeadWaitersDoNotPileUpBehindAHolder(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		lease := Lock(t, s.Connect(redlock.Config{}).Mutex("job"))
		for range 5 {
			mortal := s.Connect(redlock.Config{})
			s.Enqueue(t.Context(), mortal.Mutex("job"))
			mortal.Machine.Links().Partition()
		}
		if queued := s.Crowds(0); queued != 5 {
			t.Fatalf("%d are in line", queued)
		}
		if Keep(t, lease, DefaultTTL); s.Crowds(0) > 0 {
			t.Errorf("%d are still in line", s.Crowds(0))
		}
	})
}

func TestWaiterThatHasLostItsEntryKeepsItsPlace(t *testing.T) {
	for name, lose := range map[string]func(*Simulation){
		"clocks stepped": func(s *Simulation) { s.StepClocks(s.All(), 20*time.Second) },
		"crowds deleted": func(s *Simulation) { s.DoAll("DEL", "_redlock:crowds") },
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				holder := Lock(t, s.Connect(redlock.Config{}).Mutex("job"))
				older := s.Enqueue(t.Context(), s.Connect(redlock.Config{}).Mutex("job"))
				lose(s)
				younger := s.Enqueue(t.Context(), s.Connect(redlock.Config{}).Mutex("job"))
				s.Pass(2 * Promptly)
				Unlock(t, holder)
				Granted(t, older)
				WantWaiting(t, younger)
			})
		})
	}
}

// Calls that leave together share their value on the nodes.
func TestCallsThatLeaveTogetherHaveTheirOwnIDsAndMessages(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, nearby)
		leases, ids := make([]*redlock.Lease, 20), map[string]bool{}
		Together(t, len(leases), func(i int) (err error) {
			leases[i], err = clients[0].Mutex(jobName(i)).Lock(t.Context())
			return err
		})
		values := map[string]bool{}
		for i := range leases {
			status, err := clients[1].Inspect(t.Context(), jobName(i))
			Must(t, err)
			ids[status.Holders[0].ID], values[s.Value(0, jobName(i))] = true, true
		}
		if len(ids) != len(leases) || len(values) > len(leases)/2 {
			t.Fatalf("%d leases have %d ids and %d values", len(leases), len(ids), len(values))
		}
		for i, lease := range leases {
			Must(t, lease.Err())
			Must(t, clients[1].ForceUnlock(t.Context(), jobName(i)))
			WantErr(t, lease.Err(), redlock.ErrLost)
		}
	})
}
