package main

// What it costs to pass a lock to another client, beside unlocking it.

import (
	"context"
	"fmt"

	"github.com/redlock/redlock"
)

const passedNames = 1000

// A handOver gives up held, and has taker free its lock.
type handOver func(ctx context.Context, held *redlock.Lease, taker *redlock.Mutex) error

// unlockFunc is a lease that ends in some other way than by its own Unlock.
type unlockFunc func(context.Context) error

func (f unlockFunc) Unlock(ctx context.Context) error { return f(ctx) }

func passingCases() (cases []benchCase) {
	ways := func(width int) []entrant {
		return []entrant{passed("Detach, Release", width, release), passed("Detach, Resume, Unlock", width, resume), passed("DetachAs, Release", width, releaseByKey)}
	}
	for _, n := range []int{1, 256} {
		cases = append(cases, benchCase{
			name: fmt.Sprint("passing-", n), title: "One client locks and another frees, " + count(n, "goroutine") + ", distinct names",
			entrants: append([]entrant{ours}, ways(1)...), work: load{goroutines: n}.cycles,
		})
	}
	return append(cases, benchCase{
		name: "passing-multi", title: "One client locks a MultiMutex of " + count(passedNames, "name") + " and another frees it; a cycle is one name",
		entrants: append([]entrant{multi(passedNames)}, ways(passedNames)...), work: load{goroutines: passedNames}.cycles,
	})
}

// passed locks width names in each call.
func passed(variant string, width int, pass handOver) entrant {
	spread := spreadNames(width)
	return entrant{name: ourLibrary + " " + variant, width: width, open: func(ctx context.Context, r *rig) (locker, error) {
		giver, err := r.client(ctx, redlock.Config{})
		if err != nil {
			return locker{}, err
		}
		taker, err := r.client(ctx, redlock.Config{})
		if err != nil {
			giver.Close()
			return locker{}, err
		}
		return locker{Close: func() { giver.Close(); taker.Close() }, Lock: func(ctx context.Context, name string) (lease, error) {
			names := spread(name)
			held, err := giver.MultiMutex(names).Lock(ctx)
			return unlockFunc(func(ctx context.Context) error { return pass(ctx, held, taker.MultiMutex(names)) }), err
		}}, nil
	}}
}

func release(ctx context.Context, held *redlock.Lease, taker *redlock.Mutex) error {
	handle, err := held.Detach()
	if err != nil {
		return err
	}
	return taker.Release(ctx, handle)
}

func resume(ctx context.Context, held *redlock.Lease, taker *redlock.Mutex) error {
	handle, err := held.Detach()
	if err != nil {
		return err
	}
	if held, err = taker.Resume(ctx, handle); err != nil {
		return err
	}
	return held.Unlock(ctx)
}

func releaseByKey(ctx context.Context, held *redlock.Lease, taker *redlock.Mutex) error {
	const key = "the job's id"
	if err := held.DetachAs(ctx, key); err != nil {
		return err
	}
	return taker.Release(ctx, key)
}
