package main

// An election in which every candidate also observes.

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
)

// resignBeforeCrowd measures each of ten seconds. The leader resigns as the third begins.
func resignBeforeCrowd(clients int) workload {
	return func(ctx context.Context, t *turn) error {
		const seconds, resignsAt = 10, 2
		lockers, err := t.connect(ctx, 2+clients)
		if err != nil {
			return err
		}
		leader, bystander := lockers[clients].client, lockers[clients+1]
		first, err := leader.Election(t.id).Campaign(ctx, "first")
		if err != nil {
			return err
		}
		var crowd sync.WaitGroup
		defer crowd.Wait()
		running, dismiss := context.WithCancel(ctx)
		defer dismiss()
		var observing, vacancies atomic.Int64
		seen := make(chan time.Time, clients)
		for i, l := range lockers[:clients] {
			election := l.client.Election(t.id)
			crowd.Go(func() {
				_, err := election.Campaign(running, strconv.Itoa(i))
				t.failUnlessOver(running, err)
			})
			crowd.Go(func() {
				began := sync.OnceFunc(func() { observing.Add(1) })
				sawNext := sync.OnceFunc(func() { seen <- time.Now() })
				for shown := range election.Observe(running) {
					if began(); shown.Fence == 0 {
						vacancies.Add(1)
					} else if shown.Fence > first.Fence() {
						sawNext()
					}
				}
			})
			sleep(ctx, 3*time.Second/time.Duration(clients)) // As a fleet starts, and not in step.
		}
		if !eventually(ctx, patience, func() bool { return observing.Load() == int64(clients) }) {
			return errors.New("an observer was shown nothing")
		}
		sleep(ctx, 3*time.Second)

		var resigned time.Time
		whole, err := t.measureScripts(func() error {
			before, err := t.rig.readCost()
			for second := 0; second < seconds && err == nil; second++ {
				start := time.Now()
				if second == resignsAt {
					resigned = start
					t.fail(first.Unlock(ctx))
				}
				for time.Since(start) < time.Second {
					t.lockBeside(ctx, bystander)
				}
				var after cost
				after, err = t.rig.readCost()
				t.figures[busiestSecond] = max(t.figures[busiestSecond], 100*(after.serverCPU-before.serverCPU)/time.Since(start).Seconds())
				before = after
			}
			return err
		})
		t.recordIdle(whole)
		var delays []time.Duration
		for len(seen) > 0 {
			delays = append(delays, (<-seen).Sub(resigned))
		}
		t.recordTimes(delays)
		t.figures[holdersSeen], t.figures[leaderless] = 100*float64(len(delays))/float64(clients), float64(vacancies.Load())
		return err
	}
}

// lockBeside locks another name, and pauses. It records the longest such call.
func (t *turn) lockBeside(ctx context.Context, l locker) {
	start := time.Now()
	held, err := l.client.Mutex(t.numbered(0), redlock.WithWait(time.Second)).Lock(ctx)
	t.figures[longest] = max(t.figures[longest], milliseconds(time.Since(start)))
	t.fail(errors.Join(err, held.Unlock(ctx)))
	sleep(ctx, 50*time.Millisecond)
}
