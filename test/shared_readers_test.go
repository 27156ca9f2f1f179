package test

// Many readers of one name: those of a client share the work, and writers still get their turn.

import (
	"context"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestReadersOfOneNameRunAtTwiceTheRateOfMutexes(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.ConnectMany(1, nearby)[0]
		s.Throttle(slowByte)
		timeOf := func(lock func(i int) LockFunc) time.Duration {
			began := time.Now()
			var crowd Crowd
			Together(t, 256, func(i int) error {
				crowd.Visit(t.Context(), lock(i), 0)
				return nil
			})
			WantShare(t, "grants", crowd.Grants(), 256, 100)
			return time.Since(began)
		}
		mutexes := timeOf(func(i int) LockFunc { return client.Mutex(jobName(i)).Lock })
		WantSpan(t, "the readers' time", timeOf(func(int) LockFunc { return client.RWMutex("doc").RLock }), 0, mutexes/2)
	})
}

func TestReadersThatAskTogetherShareASeatAndEachHasItsLease(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, nearby)
		readers := make([]*redlock.Lease, 50)
		Together(t, len(readers), func(i int) (err error) {
			readers[i], err = clients[0].RWMutex("doc", redlock.WithTTL(ShortTTL)).RLock(t.Context())
			return err
		})
		// The first may have left before the rest asked.
		status, err := clients[1].Inspect(t.Context(), "doc")
		if seats := len(status.Holders); err != nil || seats < 1 || seats > 2 {
			t.Errorf("%d readers have %d seats; error %v", len(readers), seats, err)
		}
		writer := joinLine(t.Context(), s, clients[1].RWMutex("doc").Lock)
		last := readers[len(readers)/2]
		for _, reader := range readers {
			if reader != last {
				Must(t, reader.Err())
				Unlock(t, reader, reader) // The second must not count for another reader.
				WantErr(t, context.Cause(reader.Context()), context.Canceled)
			}
		}
		Keep(t, last, 2*ShortTTL)
		WantWaiting(t, writer)
		Unlock(t, last)
		next := grantedSoon(s, writer)[0]
		for _, reader := range readers {
			WantAfter(t, next, reader)
		}
	})
}

func TestOverlappingReadersDoNotStarveAWriterInAnotherClient(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const readers, hold = 8, 40 * time.Millisecond
		clients := s.ConnectMany(2, nearby)
		ctx, stop := context.WithCancel(t.Context())
		var crowd Crowd
		defer crowd.Wait()
		defer stop()
		for range readers {
			crowd.Repeat(ctx, 1, func(int) { crowd.Visit(ctx, clients[0].RWMutex("doc").RLock, hold) })
			s.Pass(hold / readers)
		}
		for range 3 {
			writer := Obtain(t, clients[1].RWMutex("doc", redlock.WithWait(3*hold)).Lock)
			if got := crowd.GrantsIn(hold); got > 0 {
				t.Fatalf("%d readers joined the writer", got)
			}
			Unlock(t, writer)
			WantShare(t, "readers after the writer", crowd.GrantsIn(2*hold), readers, 100)
		}
	})
}

func TestWriterWakesEachReadingClientOnce(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		writer := Obtain(t, s.Connect(redlock.Config{}).RWMutex("doc").Lock)
		clients := s.ConnectMany(40, nearby)
		var line []<-chan Result
		for _, client := range clients {
			line = append(line, joinLine(t.Context(), s, client.RWMutex("doc").RLock))
		}
		before := make([]int64, len(clients))
		for i, client := range clients {
			before[i] = client.Messages()
		}
		Unlock(t, writer)
		for _, call := range line {
			Granted(t, call)
		}
		s.Pass(10 * nearby)
		for i, client := range clients {
			if got := client.Messages() - before[i]; got < 1 || got > int64(s.Len()) {
				t.Fatalf("client %d had %d messages from %d nodes", i+1, got, s.Len())
			}
		}
	})
}
