package main

// What Watch costs: a lock that others watch, and watchers of locks that never change.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock"
)

const (
	idleWatchers = 1000
	// catchUp is how long watchers have to see the last holder.
	catchUp = 5 * time.Second
)

func watchCases() (cases []benchCase) {
	for _, n := range []int{1, 10} {
		cases = append(cases, benchCase{
			name: fmt.Sprint("watched-", n),
			title: fmt.Sprintf("1 goroutine locks one name, alone and then watched by %s; times are from calling Lock until Watch shows the holder",
				count(n, "other client")),
			work: lockWatched(n),
		})
	}
	return oursAlone(append(cases, benchCase{
		name: "watch-idle", title: "One client watches " + count(idleWatchers, "free name"), work: watchIdle,
	}, benchCase{
		name: "observers-700", nodes: loggedNode, work: resignBeforeCrowd(700),
		title: "700 clients on one node campaign and Observe; the leader resigns. Times are until an observer shows the next leader",
	}))
}

// startWatchers runs n calls of Watch, whose client and name come from aim, and returns when
// each has its first status. see gets every status. Call stop even after an error.
func (t *turn) startWatchers(ctx context.Context, n int, aim func(i int) (*redlock.Client, string), see func(redlock.Status)) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	started := make(chan struct{}, n)
	for i := range n {
		group.Go(func() {
			client, name := aim(i)
			start := sync.OnceFunc(func() { started <- struct{}{} })
			for status, err := range client.Watch(ctx, name) {
				if !t.fail(err) {
					see(status)
					start()
				}
			}
		})
	}
	if !eventually(ctx, patience, func() bool { return len(started) == n }) {
		err = errors.New("a watcher got no status")
	}
	return func() { cancel(); group.Wait() }, err
}

// sightings say when watchers saw each fence, once for each watcher that did.
type sightings struct {
	mu      sync.Mutex
	byFence map[uint64][]time.Time
}

func (s *sightings) note(status redlock.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range status.Holders {
		s.byFence[h.Fence] = append(s.byFence[h.Fence], time.Now())
	}
}

func (s *sightings) of(fence uint64) []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byFence[fence]
}

func lockWatched(watchers int) workload {
	return func(ctx context.Context, t *turn) error {
		workers, err := load{goroutines: 1}.prepare(ctx, t)
		if err != nil {
			return err
		}
		others, err := t.connect(ctx, watchers)
		if err != nil {
			return err
		}
		called, last := map[uint64]time.Time{}, uint64(0)
		step := func(ctx context.Context, w *worker) {
			start := time.Now()
			held, err := w.client.Mutex(t.id).Lock(ctx)
			if err != nil {
				t.failUnlessOver(ctx, err)
				return
			}
			last = held.Fence()
			called[last] = start
			if !t.fail(held.Unlock(context.Background())) {
				w.completed++
			}
		}
		var cycles int
		spin := func() { cycles = drive(ctx, workers, 2*t.turn, 2*t.turn+patience, step) }
		spent, err := t.measure(spin)
		if err != nil {
			return err
		}
		alone := float64(cycles) / spent.seconds
		t.figures[cpuAlone] = 1e6 * (spent.clientCPU + spent.serverCPU) / float64(cycles)
		clear(called)

		seen := sightings{byFence: map[uint64][]time.Time{}}
		stop, err := t.startWatchers(ctx, watchers, func(i int) (*redlock.Client, string) { return others[i].client, t.id }, seen.note)
		defer stop()
		if err != nil {
			return err
		}
		if spent, err = t.measure(spin); err != nil {
			return err
		}
		t.recordCycles(cycles, spent)
		t.recordKept(alone, t.figures[rate])
		t.figures[commandsEach] = spent.commands / float64(cycles*len(t.rig.watched))
		eventually(ctx, catchUp, func() bool { return len(seen.of(last)) >= watchers })
		var delays []time.Duration
		for fence, start := range called {
			for _, at := range seen.of(fence) {
				delays = append(delays, at.Sub(start))
			}
		}
		t.recordTimes(delays)
		if len(called) > 0 {
			t.figures[holdersSeen] = 100 * float64(len(delays)) / float64(len(called)*watchers)
		}
		return nil
	}
}

func watchIdle(ctx context.Context, t *turn) error {
	lockers, err := t.connect(ctx, 1)
	if err != nil {
		return err
	}
	aim := func(i int) (*redlock.Client, string) { return lockers[0].client, t.numbered(i) }
	stop, err := t.startWatchers(ctx, idleWatchers, aim, func(redlock.Status) {})
	defer stop()
	if err != nil {
		return err
	}
	// The window must span a watcher's own looks, which are about 3 s apart.
	cost, err := t.measure(func() { sleep(ctx, max(12*t.turn, 3*time.Second)) })
	t.recordIdle(cost)
	return err
}
