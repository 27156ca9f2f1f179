package test

// Fences rise whatever marks the nodes start with, as after a client whose clock ran ahead.

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// setMark writes the highest fence that a node has seen for "job", in the stored format.
func setMark(s *Servers, node int, mark uint64) {
	s.T.Helper()
	field := fmt.Sprintf("~%03x", crc32.ChecksumIEEE([]byte("job"))%4096)
	s.Do(node, "HSET", "_redlock:fences", field, fmt.Sprintf("%016d", mark), "~bounds", fmt.Sprintf("%016d", mark))
}

func yearsAhead(years int) uint64 { return uint64(time.Now().AddDate(years, 0, 0).UnixMicro()) }

// Each lease is taken by a new client, which has only its clock to go by, on another bare majority.
func TestFencesRiseFromUnevenMarksAheadOfTheClock(t *testing.T) {
	s := StartFive(t)
	for node, years := range []int{50, 0, 10, 0, 30} {
		setMark(s, node, yearsAhead(years))
	}
	var previous *redlock.Lease
	for _, skipped := range [][]int{{0, 4}, {0, 2}, {3, 4}, {0, 1}, {2, 4}, {1, 3}, {0, 2}} {
		s.DoEach(skipped, "SET", "job", "theirs")
		client := s.Connect(redlock.Config{})
		lease := TryLock(t, client.Mutex("job"))
		if previous != nil {
			WantRising(t, previous, lease)
		}
		previous = lease
		Unlock(t, lease)
		Must(t, client.Close())
		s.DoEach(skipped, "DEL", "job")
	}
	if previous.Fence() < yearsAhead(49) {
		t.Fatalf("fence %d is below a mark that it was granted over", previous.Fence())
	}
}

func TestHandedOffFenceRisesAboveMarksThatReleaserNeverSaw(t *testing.T) {
	s := StartFive(t)
	holder, waiter := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
	first := s.Occupy(holder, "job")
	call := LockLater(t.Context(), waiter.Mutex("job"))
	s.AwaitWaiters("job", 1)
	least := yearsAhead(10)
	for _, node := range s.Majority() { // As a lock that shares the field would.
		setMark(s, node, least+uint64(node)*1e9)
	}
	Unlock(t, first)
	second := Granted(t, call)
	if second.Fence() <= least {
		t.Fatalf("fence %d is not above %d, which a majority had reached", second.Fence(), least)
	}
	Unlock(t, second)
	WantRising(t, second, Lock(t, holder.Mutex("job")))
}

// The other permits stay taken throughout, so each lease has the same one.
func TestFencesRiseAmongTheHoldersOfOnePermit(t *testing.T) {
	s := StartFive(t)
	pool := func() *redlock.Semaphore { return s.Connect(redlock.Config{}).Semaphore("job", 3) }
	Obtain(t, pool().Lock)
	Obtain(t, pool().Lock)
	var ahead Clock
	ahead.Step(time.Hour)
	first := Obtain(t, s.ConnectOn(&ahead, redlock.Config{}).Semaphore("job", 3).Lock)
	Unlock(t, first)
	WantRising(t, first, Obtain(t, pool().Lock))
}

func TestFencesRiseUnderContentionOverUnevenLinks(t *testing.T) {
	s := StartFive(t)
	random := rand.New(rand.NewPCG(3, 0))
	var clients []*redlock.Client
	for node := range s.Len() {
		setMark(s, node, yearsAhead(random.IntN(50)))
		client, links := s.ConnectApart(redlock.Config{})
		for _, link := range links {
			link.Delay(time.Duration(random.IntN(6000)) * time.Microsecond)
		}
		clients = append(clients, client)
	}
	var critical Section
	Together(t, 2*len(clients), func(i int) error {
		for range 12 {
			if err := clients[i/2].Mutex("job").Do(Bounded(t), critical.Visit); err != nil {
				return err
			}
		}
		return nil
	})
	s.AwaitClean()
}

func TestNoFenceReachesTwoToThe53(t *testing.T) {
	s := StartFive(t)
	client := s.Connect(redlock.Config{NodeTimeout: DefaultNodeTimeout})
	for _, node := range s.All() {
		setMark(s, node, 1<<53-1)
	}
	WantDenied(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum)
	s.AwaitClean()
}
