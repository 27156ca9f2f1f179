package redlock_test

// What stays bounded under load. Tests that count the process's goroutines or
// memory do not run beside others.

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

// commandsRun is INFO's count of commands, those inside scripts included.
const commandsRun = "total_commands_processed:"

// directNodes spares a heavy test the cost of the proxies.
var directNodes = cluster.Options{Real: true, NoProxy: true}

// churn locks, cancels and unlocks that many times, on 100 names at once.
func (a actor) churn(client *redlock.Client, cycles int) {
	a.t.Helper()
	const workers = 100
	a.together(workers, func(i int) error {
		mutex := client.Mutex(fmt.Sprint("job ", i))
		for range cycles / workers {
			ctx, cancel := context.WithTimeout(a.t.Context(), patience)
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
	s := newStage(t, 5, directNodes)
	// The keys would outlast the test, and any renewal would come within a third of the guard.
	const guard = 3 * time.Second
	client := s.connect(redlock.Config{TTL: outlasting, RestartGuard: guard})
	s.churn(client, 1000)
	goroutines, heap := runtime.NumGoroutine(), liveHeap()
	s.churn(client, 10000)
	s.awaitClean()
	eventually(t, "a node hears nothing but this test's INFO", func() bool {
		before := s.infoNumber(0, commandsRun)
		time.Sleep(guard / 3)
		return s.infoNumber(0, commandsRun) == before+1
	})
	eventually(t, "the goroutines are back at the baseline", func() bool { return runtime.NumGoroutine() <= goroutines })
	if grown := liveHeap() - heap; grown > 2<<20 {
		t.Fatalf("the heap grew by %d bytes", grown)
	}
}

func TestHungMinorityCostsBoundedResources(t *testing.T) {
	s := newStage(t, 5, realNodes)
	client := s.connect(redlock.Config{TTL: outlasting, NodeTimeout: 2 * defaultNodeTimeout})
	goroutines := runtime.NumGoroutine()
	s.hang(1, 3)
	s.churn(client, 1000)
	awaitVotes(t, client, 3) // The two now count as silent.
	heap := liveHeap()
	s.churn(client, 5000)
	if grown := liveHeap() - heap; grown > 2<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	// A hung node has one probe at a time, for which its proxy runs a few goroutines.
	eventually(t, "goroutines and sockets are as few as before, but for the probes", func() bool {
		return runtime.NumGoroutine() <= goroutines+30 && trafficOn(s.links()).Open <= 2*5+4
	})
	s.heal()
	awaitVotes(t, client, 5)
	s.awaitClean()
}

func TestWaitingOnFiveThousandNamesLeavesNothing(t *testing.T) {
	const names = 5000
	s := newStage(t, 3, directNodes)
	s.tellAll("EVAL", "for i = 1, ARGV[1] do redis.call('SET', 'job ' .. i, 'theirs') end", 0, names)
	const accepted = "total_connections_received:"
	before := s.infoNumber(0, accepted)
	client := s.connect(redlock.Config{})

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls []<-chan lockAttempt
	for i := range names {
		calls = append(calls, lockLater(ctx, client.Mutex(fmt.Sprint("job ", i+1))))
	}
	// Not all at one moment: a busy machine may not poll so many before the first entries expire.
	lines := map[string]bool{}
	eventually(t, "every name has had a line", func() bool {
		time.Sleep(promptly)
		keys, err := redis.Strings(s.tell(0, "KEYS", "_redlock:n:*"), nil)
		must(t, err)
		for _, key := range keys {
			lines[key] = true
		}
		return len(lines) == names
	})
	if connections, channels := s.infoNumber(0, accepted)-before, len(s.channels(0, "*")); connections != 2 || channels != 1 {
		t.Errorf("a node has had %d connections, and has %d channels", connections, channels)
	}

	cancel()
	for _, call := range calls {
		wantErr(t, arrival(t, call).err, context.Canceled)
	}
	must(t, client.Close())
	for _, i := range s.all() {
		eventually(t, "the foreign keys and the fence hash are left", func() bool { return s.number(i, "DBSIZE") == names+1 })
	}
	s.awaitSubscribers(0)
}

func TestCommandsPerAcquisitionDoNotGrowWithWaiters(t *testing.T) {
	t.Parallel()
	s := newStage(t, 3, directNodes)
	mutex := s.connect(redlock.Config{}).Mutex("job")
	cost := func(waiters int) int {
		var critical section
		before := s.infoNumber(0, commandsRun)
		s.together(waiters, func(int) (err error) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
			defer cancel()
			for i := 0; i < max(200/waiters, 1) && err == nil; i++ {
				err = mutex.Do(ctx, critical.visit)
			}
			return err
		})
		return (s.infoNumber(0, commandsRun) - before) / int(critical.visits.Load())
	}
	// Either may meet a free key, the cheap case, more often than the other.
	if few, many := cost(10), cost(1000); many > 2*few {
		t.Fatalf("an acquisition takes %d commands among 10 waiters, and %d among 1,000", few, many)
	}
	s.awaitClean()
}

func TestThousandIdleWaitersSendUnderHundredCommandsASecond(t *testing.T) {
	s := realStage(t)
	client := s.connect(redlock.Config{})
	lease := s.occupy(client, "job")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls []<-chan lockAttempt
	for range 1000 {
		calls = append(calls, lockLater(ctx, client.Mutex("job")))
	}
	s.awaitWaiters("job", 1)

	began, before := time.Now(), s.infoNumber(0, commandsRun)
	s.keep(lease, 2*time.Second)
	if rate := float64(s.infoNumber(0, commandsRun)-before) / time.Since(began).Seconds(); rate >= 100 {
		t.Errorf("%.0f commands a second", rate)
	}
	cancel()
	for _, call := range calls {
		s.wantRefusal(arrival(t, call), context.Canceled, redlock.ErrHeld)
	}
	s.unlock(lease)
	s.awaitClean()
}
