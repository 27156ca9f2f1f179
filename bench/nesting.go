package main

// Locks that overlap: sets of names with one in common, and a lock inside itself.

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock"
)

const hotCallers = 5000

func nestingCases() (cases []benchCase) {
	for _, order := range [][2]string{{"first", ":"}, {"last", ":~"}} {
		cases = append(cases, benchCase{
			name:  "multi-hot-" + order[0],
			title: fmt.Sprintf("%s of one client each wait for a MultiMutex of their own name and a held one, which sorts %s", count(hotCallers, "caller"), order[0]),
			work:  awaitHotSets(order[1]),
		})
	}
	for _, depth := range []int{1000, 10_000} {
		cases = append(cases, benchCase{
			name: fmt.Sprint("reentry-", depth), title: "Do inside Do on one name, " + grouped(float64(depth)) + " deep; times are for all levels", work: reenter(depth),
		})
	}
	return oursAlone(cases)
}

// awaitHotSets begins to measure once each caller has asked a second time, and then times how long it takes to serve all.
func awaitHotSets(suffix string) workload {
	return func(ctx context.Context, t *turn) error {
		const settle = 10 * time.Second
		lockers, err := t.connect(ctx, 2)
		if err != nil {
			return err
		}
		hot := t.id + suffix
		held, err := lockers[0].Lock(ctx, hot)
		if err != nil {
			return err
		}
		var callers sync.WaitGroup
		for i := range hotCallers {
			callers.Go(func() {
				both := lockers[1].client.MultiMutex([]string{hot, t.numbered(i)}, redlock.WithWait(settle+12*t.turn+4*patience))
				t.fail(both.Do(ctx, func(context.Context, *redlock.Lease) error { return nil }))
			})
		}
		sleep(ctx, settle)
		cost, err := t.measure(func() { sleep(ctx, 12*t.turn) })
		t.recordIdle(cost)
		start := time.Now()
		t.fail(held.Unlock(ctx))
		callers.Wait()
		t.figures[untilHeld] = milliseconds(time.Since(start))
		return err
	}
}

func reenter(depth int) workload {
	return func(ctx context.Context, t *turn) error {
		lockers, err := t.connect(ctx, 1)
		if err != nil {
			return err
		}
		mutex := lockers[0].client.Mutex(t.id)
		var nest func(ctx context.Context, left int) error
		nest = func(ctx context.Context, left int) error {
			if left == 0 {
				return nil
			}
			return mutex.Do(ctx, func(ctx context.Context, _ *redlock.Lease) error { return nest(ctx, left-1) })
		}
		return mutex.Do(ctx, func(ctx context.Context, _ *redlock.Lease) error {
			t.timeCalls(func() error { return nest(ctx, depth) })
			return nil
		})
	}
}
