package main

// What it costs to see demand: Stats, Deadlocks, and the time until a cycle is reported.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock"
)

func demandCases() (cases []benchCase) {
	stats := func(_ context.Context, c *redlock.Client) error {
		if c.Stats().Waiting == 0 {
			return errors.New("no call is waiting")
		}
		return nil
	}
	deadlocks := func(ctx context.Context, c *redlock.Client) error {
		cycles, err := c.Deadlocks(ctx)
		if len(cycles) > 0 {
			return fmt.Errorf("found cycles where there are none: %v", cycles)
		}
		return err
	}
	for _, n := range []int{100, 1000} {
		among := " among " + count(n, "call") + " that each hold a name and wait for another"
		cases = append(cases,
			benchCase{name: fmt.Sprint("stats-", n), title: "Stats" + among, work: amongNested(n, stats)},
			benchCase{name: fmt.Sprint("deadlocks-", n), title: "Deadlocks" + among, work: amongNested(n, deadlocks)})
	}
	for _, n := range []int{2, 10} {
		cases = append(cases, benchCase{
			name: fmt.Sprint("cycle-", n), title: "From the waits of a cycle of " + count(n, "client") + " to its first report", work: reportCycle(n),
		})
	}
	return oursAlone(cases)
}

// holdAndWait has call i hold name i, and then wait for name wants(i). The calls end with stop.
func (t *turn) holdAndWait(ctx context.Context, clients []*redlock.Client, calls int, wants func(i int) int) (stop func(), err error) {
	leases := make([]*redlock.Lease, calls)
	err = inParallel(calls, func(i int) (err error) {
		leases[i], err = clients[i%len(clients)].Mutex(t.numbered(i), redlock.WithWait(patience)).Lock(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	var waiting sync.WaitGroup
	over, end := context.WithCancel(ctx)
	for i, held := range leases {
		waiting.Go(func() {
			carrying, cancel := context.WithCancel(held.Context())
			defer cancel()
			defer context.AfterFunc(over, cancel)()
			if _, err := clients[i%len(clients)].Mutex(t.numbered(wants(i))).Lock(carrying); over.Err() == nil {
				t.fail(errors.Join(errors.New("a call stopped waiting"), err))
			}
		})
	}
	return func() { end(); waiting.Wait() }, nil
}

// amongNested times ask, once the waits are old enough to be on the nodes.
func amongNested(calls int, ask func(context.Context, *redlock.Client) error) workload {
	return func(ctx context.Context, t *turn) error {
		lockers, err := t.connect(ctx, 2)
		if err != nil {
			return err
		}
		held := make([]*redlock.Lease, calls)
		err = inParallel(calls, func(i int) (err error) {
			held[i], err = lockers[0].client.Mutex(t.numbered(calls+i), redlock.WithWait(patience)).Lock(ctx)
			return err
		})
		if err != nil {
			return err
		}
		client := lockers[1].client
		stop, err := t.holdAndWait(ctx, []*redlock.Client{client}, calls, func(i int) int { return calls + i })
		if err != nil {
			return err
		}
		defer stop()
		sleep(ctx, 3*time.Second)
		cost, err := t.measure(func() { sleep(ctx, 4*t.turn) })
		t.recordIdle(cost)
		t.timeCalls(func() error { return ask(ctx, client) })
		return err
	}
}

func reportCycle(size int) workload {
	return func(ctx context.Context, t *turn) error {
		reported := make(chan struct{}, size)
		config := redlock.Config{Observer: redlock.Observer{Deadlock: func([]redlock.Wait) { reported <- struct{}{} }}}
		t.entrant = ourEntrant("", config, lockMutex)
		lockers, err := t.connect(ctx, size)
		if err != nil {
			return err
		}
		var clients []*redlock.Client
		for _, l := range lockers {
			clients = append(clients, l.client)
		}
		stop, err := t.holdAndWait(ctx, clients, size, func(i int) int { return (i + 1) % size })
		if err != nil {
			return err
		}
		defer stop()
		start := time.Now()
		if !eventually(ctx, patience, func() bool { return len(reported) > 0 }) {
			return errors.New("the cycle was not reported")
		}
		t.recordTimes([]time.Duration{time.Since(start)})
		return nil
	}
}
