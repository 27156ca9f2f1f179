package main

// An open loop: calls arrive at a set rate, whether or not earlier ones have
// returned, as the requests of a service do.

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// offeredLoads are multiples of what an entrant does in a closed loop.
var offeredLoads = []float64{0.5, 1, 2, 5, 10}

const (
	callDeadline = 100 * time.Millisecond
	// arrivalStep is how often calls arrive. Those of one step share a context, which is cheap.
	arrivalStep = time.Millisecond
	// maxOpenCalls bounds the goroutines. A call that would pass it is not made, and not counted as offered.
	maxOpenCalls = 50_000
)

func openLoopName(multiple float64) string { return fmt.Sprint("open-loop-", multiple) }

func openLoopCases() (cases []benchCase) {
	for _, multiple := range offeredLoads {
		cases = append(cases, benchCase{
			name:     openLoopName(multiple),
			title:    fmt.Sprintf("Calls with %v deadlines arrive at %v times each entrant's capacity; a late grant is no cycle, and times are from arrival to grant", callDeadline, multiple),
			entrants: append([]entrant{ours}, fastPeersOn(batchingDrivers)...), work: withPeakHeap(openLoop(multiple)), once: true,
		})
	}
	return cases
}

func openLoop(multiple float64) workload {
	return func(ctx context.Context, t *turn) error {
		workers, err := busy.prepare(ctx, t)
		if err != nil {
			return err
		}
		start := time.Now()
		t.figures[capacity] = float64(t.spin(ctx, workers, t.turn)) / time.Since(start).Seconds()

		length := 3 * t.turn
		a := &arrivals{turn: t, worker: workers[0], end: time.Now().Add(length)}
		var made int
		err = t.profiles.during(func() {
			made = a.offer(ctx, multiple*t.figures[capacity])
			a.calls.Wait()
		})
		t.figures[offered] = float64(made) / length.Seconds()
		t.figures[rate] = float64(a.worker.completed) / length.Seconds()
		t.recordTimes(a.worker.times)
		if t.entrant.name == ours.name {
			t.figures[noQuorum] = float64(a.refused.noQuorum.Load())
		}
		return err
	}
}

// arrivals are the calls of one open loop.
type arrivals struct {
	turn    *turn
	end     time.Time
	calls   sync.WaitGroup
	open    atomic.Int64
	refused refusals

	mu     sync.Mutex
	worker *worker // mu guards its count and its times.
}

// offer starts calls until the end, and returns how many. If it falls behind, it
// leaves out the steps that are a tenth of a deadline late: they would measure itself.
func (a *arrivals) offer(ctx context.Context, perSecond float64) (made int) {
	a.worker.completed, a.worker.times = 0, nil
	var owed float64
	for due := time.Now(); due.Before(a.end) && ctx.Err() == nil; due = due.Add(arrivalStep) {
		time.Sleep(time.Until(due))
		owed += perSecond * arrivalStep.Seconds()
		n := int(owed)
		owed -= float64(n)
		if time.Since(due) > callDeadline/10 {
			continue
		}
		n = min(n, maxOpenCalls-int(a.open.Load()))
		a.open.Add(int64(n))
		made += n
		step, cancel := context.WithDeadline(ctx, due.Add(callDeadline))
		context.AfterFunc(step, cancel)
		for range n {
			name, arrived := a.worker.names.next(), due
			a.calls.Go(func() { a.call(step, name, arrived) })
		}
	}
	return made
}

func (a *arrivals) call(ctx context.Context, name string, arrived time.Time) {
	defer a.open.Add(-1)
	held, err := a.worker.Lock(ctx, name)
	if err != nil {
		a.refused.note(err)
		return
	}
	granted := time.Now()
	if a.turn.fail(held.Unlock(context.Background())) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.worker.times = append(a.worker.times, granted.Sub(arrived))
	if granted.Before(a.end) && granted.Sub(arrived) <= callDeadline {
		a.worker.completed++
	}
}
