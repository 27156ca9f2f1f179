package main

// Locks with many holders: how full a semaphore is kept, and how long a writer
// waits among readers.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	poolClients = 20
	// holdPerPermit makes a semaphore pass on at most 200 permits a second. With
	// more, the cases would measure the processors that the servers share.
	holdPerPermit = 5 * time.Millisecond
	leastHold     = 100 * time.Millisecond
)

// A pool is a semaphore and its callers.
type pool struct {
	permits, callers int
	hold, rtt        time.Duration
	oneClient        bool
}

func sharingCases() (cases []benchCase) {
	for _, permits := range []int{10, 100, 1000} {
		for _, callers := range []int{permits * 8 / 10, permits * 12 / 10, permits * 4} {
			hold := max(time.Duration(permits)*holdPerPermit, leastHold)
			cases = append(cases, pool{permits, callers, hold, 0, false}.benchCase(), pool{permits, callers, hold, 10 * time.Millisecond, false}.benchCase())
		}
	}
	for _, oneClient := range []bool{false, true} {
		cases = append(cases, pool{100, 120, leastHold, 4 * time.Millisecond, oneClient}.benchCase())
	}
	return oursAlone(append(cases, benchCase{
		name:  "readers-writer",
		title: "256 goroutines read-lock one name, and a writer in another client takes it now and then; times are the writer's waits",
		work:  writeAmongReaders,
	}))
}

func (p pool) clients() int {
	if p.oneClient {
		return 1
	}
	return min(p.callers, poolClients)
}

func (p pool) benchCase() benchCase {
	c := benchCase{
		name: fmt.Sprintf("permits-%d-%d", p.permits, p.callers), work: p.fill,
		title: fmt.Sprintf("%s, %s on %s, %v holds", count(p.permits, "permit"), count(p.callers, "caller"), count(p.clients(), "client"), p.hold),
	}
	if p.rtt > 0 {
		c.name += fmt.Sprint("-", p.rtt)
		c.title += fmt.Sprintf(", %v round trips", p.rtt)
		c.nodes = apart(p.rtt)
	}
	if p.oneClient {
		c.name += "-1client"
	}
	return c
}

// allowed is how many permits are in use if each stands idle for one round trip between holds.
func (p pool) allowed() float64 {
	return float64(min(p.permits, p.callers)) * p.hold.Seconds() / (p.hold + p.rtt).Seconds()
}

// fill measures after a lead-in, since a semaphore is filled most easily when it is empty.
func (p pool) fill(ctx context.Context, t *turn) error {
	workers, err := load{goroutines: p.callers, clients: p.clients()}.hire(ctx, t)
	if err != nil {
		return err
	}
	lead, window := p.hold+t.turn, max(3*t.turn, p.hold)
	var inside, used atomic.Int64
	start := time.Now()
	clip := func() time.Duration { return min(max(time.Since(start), lead), lead+window) }
	drive(ctx, workers, lead+window, lead+window, func(ctx context.Context, w *worker) {
		if w.completed == 0 {
			sleep(ctx, rand.N(p.hold))
		}
		held, err := w.client.Semaphore(t.id, p.permits).Lock(ctx)
		if err != nil {
			t.failUnlessOver(ctx, err)
			return
		}
		if n := inside.Add(1); n > int64(p.permits) {
			t.fail(fmt.Errorf("%d held %d permits", n, p.permits))
		}
		from := clip()
		sleep(ctx, min(p.hold, lead+window-time.Since(start)))
		used.Add(int64(clip() - from))
		inside.Add(-1)
		t.fail(held.Unlock(ctx))
		w.completed++
	})
	t.figures[inUse] = float64(used.Load()) / float64(window)
	t.figures[ofAllowed] = 100 * t.figures[inUse] / p.allowed()
	return nil
}

func writeAmongReaders(ctx context.Context, t *turn) error {
	const pause = 20 * time.Millisecond
	readers, err := busy.prepare(ctx, t)
	if err != nil {
		return err
	}
	writers, err := load{goroutines: 1}.hire(ctx, t)
	if err != nil {
		return err
	}
	length := 4 * t.turn
	var writing atomic.Bool
	var group sync.WaitGroup
	group.Go(func() {
		drive(ctx, writers, length, length+patience, func(ctx context.Context, w *worker) {
			sleep(ctx, pause)
			start := time.Now()
			held, err := w.client.RWMutex(t.id).Lock(ctx)
			w.times = append(w.times, time.Since(start))
			if !t.fail(err) {
				writing.Store(true)
				work()
				writing.Store(false)
				t.fail(held.Unlock(ctx))
			}
		})
	})
	t.figures[rate] = perSecond(ctx, readers, length, func(ctx context.Context, w *worker) {
		held, err := w.client.RWMutex(t.id).RLock(ctx)
		if err != nil {
			t.failUnlessOver(ctx, err)
			return
		}
		if writing.Load() {
			t.fail(errOverlap)
		}
		if !t.fail(held.Unlock(ctx)) {
			w.completed++
		}
	})
	group.Wait()
	t.recordTimes(writers[0].times)
	t.figures[longest] = milliseconds(quantile(writers[0].times, 1))
	return nil
}
