package test

// What stays bounded under load. Tests that count the process's goroutines or
// memory do not run beside others.

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// commandsRun is INFO's count of commands, those inside scripts included.
const commandsRun = "total_commands_processed:"

// directNodes spares a heavy test the cost of the proxies.
var directNodes = cluster.Options{Real: true, NoProxy: true}

// churn locks, cancels and unlocks that many times, on 100 names at once.
func churn(t *testing.T, client *redlock.Client, cycles int) {
	t.Helper()
	const workers = 100
	Together(t, workers, func(i int) error {
		mutex := client.Mutex(fmt.Sprint("job ", i))
		for range cycles / workers {
			ctx, cancel := context.WithTimeout(t.Context(), Patience)
			lease, err := mutex.Lock(ctx)
			if err == nil {
				_ = lease.Context()
			}
			cancel()
			if err := errors.Join(err, lease.Unlock(ctx)); err != nil {
				return err
			}
		}
		return nil
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTenThousandCyclesLeaveNothing(t *testing.T) {
	s := Start(t, 5, directNodes)
	// The keys would outlast the test, and any renewal would come within a third of the guard.
	client := s.Connect(redlock.Config{TTL: LongSpan, RestartGuard: ShortSpan})
	churn(t, client, 1000)
	goroutines, heap := runtime.NumGoroutine(), liveHeap()
	churn(t, client, 10000)
	s.AwaitClean()
	Eventually(t, "a node hears nothing but this test's INFO", func() bool {
		before := s.InfoNumber(0, commandsRun)
		time.Sleep(ShortSpan / 3)
		return s.InfoNumber(0, commandsRun) == before+1
	})
	Eventually(t, "the goroutines are back at the baseline", func() bool { return runtime.NumGoroutine() <= goroutines })
	if grown := liveHeap() - heap; grown > 2<<20 {
		t.Fatalf("the heap grew by %d bytes", grown)
	}
}

func TestHungMinorityCostsBoundedResources(t *testing.T) {
	s := Start(t, 5, RealNodes)
	client := s.Connect(redlock.Config{TTL: LongSpan, NodeTimeout: ShortSpan})
	goroutines := runtime.NumGoroutine()
	s.Hang(1, 3)
	churn(t, client, 1000)
	AwaitVotes(t, client, 3) // The two now count as silent.
	heap := liveHeap()
	churn(t, client, 5000)
	if grown := liveHeap() - heap; grown > 2<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	// A hung node has one probe at a time, for which its proxy runs a few goroutines.
	Eventually(t, "goroutines and sockets are as few as before, but for the probes", func() bool {
		return runtime.NumGoroutine() <= goroutines+30 && TrafficOn(s.Links()).Open <= 2*5+4
	})
	s.Heal()
	AwaitVotes(t, client, 5)
	s.AwaitClean()
}

func TestWaitingOnFiveThousandNamesLeavesNothing(t *testing.T) {
	const names = 5000
	s := Start(t, 3, directNodes)
	s.DoAll("EVAL", "for i = 1, ARGV[1] do redis.call('SET', 'job ' .. i, 'theirs') end", 0, names)
	const accepted = "total_connections_received:"
	before := s.InfoNumber(0, accepted)
	client := s.Connect(redlock.Config{RestartGuard: Endless}) // So that no check-in dials.

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls []<-chan Result
	for i := range names {
		calls = append(calls, LockLater(ctx, client.Mutex(fmt.Sprint("job ", i+1))))
	}
	Eventually(t, "every name has a line", func() bool { return s.Crowds(0) == names })
	if connections, channels := s.InfoNumber(0, accepted)-before, len(s.Channels(0, "*")); connections != 2 || channels != 1 {
		t.Errorf("a node has had %d connections, and has %d channels", connections, channels)
	}

	cancel()
	for _, call := range calls {
		WantErr(t, Receive(t, call).Err, context.Canceled)
	}
	Must(t, client.Close())
	for _, i := range s.All() {
		Eventually(t, "the foreign keys and the fence hash are left", func() bool { return s.Number(i, "DBSIZE") == names+1 })
	}
	s.AwaitSubscribers(0)
}

func TestCommandsPerAcquisitionDoNotGrowWithWaiters(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, directNodes)
	mutex := s.Connect(redlock.Config{}).Mutex("job")
	cost := func(waiters int) int {
		var critical Section
		before := s.InfoNumber(0, commandsRun)
		Together(t, waiters, func(int) (err error) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*Patience)
			defer cancel()
			for i := 0; i < max(200/waiters, 1) && err == nil; i++ {
				err = mutex.Do(ctx, critical.Visit)
			}
			return err
		})
		return (s.InfoNumber(0, commandsRun) - before) / int(critical.Visits.Load())
	}
	// Either may meet a free key, the cheap case, more often than the other.
	if few, many := cost(10), cost(1000); many > 2*few {
		t.Fatalf("an acquisition takes %d commands among 10 waiters, and %d among 1,000", few, many)
	}
	s.AwaitClean()
}

func TestThousandIdleWaitersSendUnderHundredCommandsASecond(t *testing.T) {
	s := StartFive(t)
	client := s.Connect(redlock.Config{})
	lease := s.Occupy(client, "job")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls []<-chan Result
	for range 1000 {
		calls = append(calls, LockLater(ctx, client.Mutex("job")))
	}
	s.AwaitWaiters("job", 1)

	began, before := time.Now(), s.InfoNumber(0, commandsRun)
	Keep(t, lease, 2*time.Second)
	if rate := float64(s.InfoNumber(0, commandsRun)-before) / time.Since(began).Seconds(); rate >= 100 {
		t.Errorf("%.0f commands a second", rate)
	}
	cancel()
	for _, call := range calls {
		WantRefusal(t, Receive(t, call), context.Canceled, redlock.ErrHeld)
	}
	Unlock(t, lease)
	s.AwaitClean()
}
