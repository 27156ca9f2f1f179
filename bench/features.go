package main

// What options and settings cost: TTLs that differ, weights, and partitions at start-up.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/redlock/redlock"
)

func featureCases() []benchCase {
	few := load{goroutines: 16}
	return []benchCase{{
		name: "mixed-ttls", title: "Each call draws its TTL, from 5 s to 55 s; 256 goroutines",
		entrants: []entrant{ours, mixedTTLs(4), mixedTTLs(10_000)}, work: busy.cycles,
	}, {
		name: "weights", title: "Several of 10,000 permits in each call, 16 goroutines, distinct names",
		entrants: []entrant{weighted(1), weighted(10), weighted(1000)}, work: few.cycles,
	}, {
		name: "weights-shared", title: "Several of 10,000 permits in each call, 16 goroutines on one name; at 1,000 some must wait",
		entrants: []entrant{onOneName(weighted(1)), onOneName(weighted(10)), onOneName(weighted(1000))}, work: few.cycles,
	}, {
		name: "weights-1node", title: "Several of 10,000 permits in each call, 8 goroutines on one name and 1 node; nobody waits",
		nodes: layout{count: 1}, work: load{goroutines: 8}.cycles,
		entrants: []entrant{onOneName(weighted(1)), onOneName(weighted(10)), onOneName(weighted(1000))},
	}, {
		name: "weights-1node-beside", title: "One of 10,000 permits in each call, 256 goroutines on one name and 1 node, while others hold permits",
		nodes: layout{count: 1}, entrants: []entrant{beside(1), beside(10), beside(1000)}, work: busy.cycles,
	}, {
		name: "first-lock", title: "From New to the first Lock returning, on a Cluster of 3 shards",
		nodes: steady(usualShards, 0), work: firstLock, ranks: p50, once: true,
		entrants: []entrant{ours, partitioned(64), partitioned(1024)},
	}, cacheCase()}
}

// mixedTTLs has n of them, on both sides of the restart guard.
func mixedTTLs(n int) entrant {
	const least, span = 5 * time.Second, 50 * time.Second
	return ourEntrant("with "+count(n, "TTL"), redlock.Config{}, func(ctx context.Context, c *redlock.Client, name string) (*redlock.Lease, error) {
		return c.Mutex(name, redlock.WithTTL(least+span/time.Duration(n-1)*time.Duration(rand.N(n)))).Lock(ctx)
	})
}

func weighted(weight int) entrant {
	option := redlock.WithWeight(weight)
	return ourEntrant("weight "+grouped(float64(weight)), redlock.Config{}, func(ctx context.Context, c *redlock.Client, name string) (*redlock.Lease, error) {
		return c.Semaphore(name, 10_000, option).Lock(ctx)
	})
}

// beside takes permits of a semaphore that has so many lasting holders.
func beside(holders int) entrant {
	e := onOneName(permit(10_000))
	return entrant{name: ourLibrary + " beside " + count(holders, "holder"), open: func(ctx context.Context, r *rig) (locker, error) {
		l, err := e.open(ctx, r)
		if err != nil {
			return l, err
		}
		err = inParallel(holders, func(int) error {
			_, err := l.Lock(ctx, "")
			return err
		})
		if err != nil {
			l.Close()
		}
		return l, err
	}}
}

// firstLock makes new clients one after another, as a short-lived program does.
func firstLock(ctx context.Context, t *turn) error {
	var times []time.Duration
	for begun := time.Now(); len(times) < t.turns || time.Since(begun) < t.turn; {
		start := time.Now()
		client, err := redlock.New(t.rig.config(redlock.Config{}))
		if err != nil {
			return err
		}
		_, err = client.Mutex(t.numbered(len(times)), redlock.WithWait(patience)).Lock(ctx)
		times = append(times, time.Since(start))
		t.figures[goroutinesAfter] = float64(runtime.NumGoroutine())
		t.fail(client.Close())
		if err != nil {
			return fmt.Errorf("a new client's first lock: %w", err)
		}
	}
	t.recordTimes(times)
	return nil
}
