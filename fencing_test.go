package redlock_test

// Fences rise whatever marks the nodes start with, as after a client whose clock ran ahead.

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

// setMark writes the highest fence that a node has seen for "job", in the stored format.
func (s *stage) setMark(node int, mark uint64) {
	s.t.Helper()
	field := fmt.Sprintf("%03x", crc32.ChecksumIEEE([]byte("job"))%4096)
	s.tell(node, "HSET", "_redlock:fences", field, fmt.Sprintf("%016d", mark))
}

func yearsAhead(years int) uint64 { return uint64(time.Now().AddDate(years, 0, 0).UnixMicro()) }

// Each lease is taken by a new client, which has only its clock to go by, on another bare majority.
func TestFencesRiseFromUnevenMarksAheadOfTheClock(t *testing.T) {
	s := realStage(t)
	for node, years := range []int{50, 0, 10, 0, 30} {
		s.setMark(node, yearsAhead(years))
	}
	var previous *redlock.Lease
	for _, skipped := range [][]int{{0, 4}, {0, 2}, {3, 4}, {0, 1}, {2, 4}, {1, 3}, {0, 2}} {
		s.tellEach(skipped, "SET", "job", "theirs")
		client := s.connect(redlock.Config{})
		lease := s.tryLock(client.Mutex("job"))
		if previous != nil {
			s.wantRising(previous, lease)
		}
		previous = lease
		s.unlock(lease)
		must(t, client.Close())
		s.tellEach(skipped, "DEL", "job")
	}
	if previous.Fence() < yearsAhead(49) {
		t.Fatalf("fence %d is below a mark that it was granted over", previous.Fence())
	}
}

func TestHandedOffFenceRisesAboveMarksThatReleaserNeverSaw(t *testing.T) {
	s := realStage(t)
	holder, waiter := s.connect(redlock.Config{}), s.connect(redlock.Config{})
	first := s.occupy(holder, "job")
	call := lockLater(t.Context(), waiter.Mutex("job"))
	s.awaitWaiters("job", 1)
	least := yearsAhead(10)
	for _, node := range s.majority() { // As a lock that shares the field would.
		s.setMark(node, least+uint64(node)*1e9)
	}
	s.unlock(first)
	second := s.granted(call)
	if second.Fence() <= least {
		t.Fatalf("fence %d is not above %d, which a majority had reached", second.Fence(), least)
	}
	s.unlock(second)
	s.wantRising(second, s.lock(holder.Mutex("job")))
}

func TestFencesRiseUnderContentionOverUnevenLinks(t *testing.T) {
	s := realStage(t)
	random := rand.New(rand.NewPCG(3, 0))
	var clients []*redlock.Client
	for node := range s.Len() {
		s.setMark(node, yearsAhead(random.IntN(50)))
		client, links := s.connectApart(redlock.Config{})
		for _, link := range links {
			link.Delay(time.Duration(random.IntN(6000)) * time.Microsecond)
		}
		clients = append(clients, client)
	}
	var critical section
	s.together(2*len(clients), func(i int) error {
		for range 12 {
			if err := clients[i/2].Mutex("job").Do(bounded(t), critical.visit); err != nil {
				return err
			}
		}
		return nil
	})
	s.awaitClean()
}

func TestNoFenceReachesTwoToThe53(t *testing.T) {
	s := realStage(t)
	client := s.connect(redlock.Config{NodeTimeout: defaultNodeTimeout})
	for _, node := range s.all() {
		s.setMark(node, 1<<53-1)
	}
	if lease, err := client.Mutex("job").TryLock(bounded(t)); err == nil {
		t.Fatalf("got fence %d", lease.Fence())
	}
	s.awaitClean()
}
