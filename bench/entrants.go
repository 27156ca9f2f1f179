package main

// What every entrant looks like to a workload, and redlock's own entrants.

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
)

// An entrant's name begins with its library's.
const (
	ourLibrary  = "redlock"
	soloLibrary = "bsm/redislock" // It locks on one node only.
	peerLibrary = "redsync"
)

type entrant struct {
	name string
	open func(context.Context, *rig) (locker, error)
	// width is how many names one call locks, if more than one.
	width int
	// adjust, if set, changes the case's layout for this entrant's turns.
	adjust func(*layout)
	// earlierCase, if set, is the case that an earlier commit runs as this entrant's turn.
	earlierCase string
}

// A locker is one client of all the nodes.
type locker struct {
	Lock  func(ctx context.Context, name string) (lease, error)
	Close func()
	// client is for the cases that only redlock takes part in. Other entrants have none.
	client *redlock.Client
}

type lease interface {
	Unlock(context.Context) error
}

// fenced is a lease that has a fence, which only redlock's do.
type fenced interface {
	Fence() uint64
}

type lockFunc func(ctx context.Context, c *redlock.Client, name string) (*redlock.Lease, error)

func ourEntrant(variant string, config redlock.Config, lock lockFunc) entrant {
	return entrant{
		name: strings.TrimSpace(ourLibrary + " " + variant),
		open: func(ctx context.Context, r *rig) (locker, error) {
			client, err := r.client(ctx, config)
			return locker{
				Lock:   func(ctx context.Context, name string) (lease, error) { return lock(ctx, client, name) },
				Close:  func() { client.Close() },
				client: client,
			}, err
		},
	}
}

func lockMutex(ctx context.Context, c *redlock.Client, name string) (*redlock.Lease, error) {
	return c.Mutex(name).Lock(ctx)
}

var (
	ours      = ourEntrant("", redlock.Config{}, lockMutex)
	unguarded = ourEntrant("NoRestartGuard", redlock.Config{NoRestartGuard: true}, lockMutex)
	observed  = ourEntrant("Observer", redlock.Config{Observer: countingObserver()}, lockMutex)

	reader = ourEntrant("read lock", redlock.Config{}, func(ctx context.Context, c *redlock.Client, name string) (*redlock.Lease, error) {
		return c.RWMutex(name).RLock(ctx)
	})
	leader = ourEntrant("election", redlock.Config{}, func(ctx context.Context, c *redlock.Client, name string) (*redlock.Lease, error) {
		return c.Election(name).Campaign(ctx, "candidate")
	})
)

func permit(permits int) entrant {
	variant := "permit of " + grouped(float64(permits))
	return ourEntrant(variant, redlock.Config{}, func(ctx context.Context, c *redlock.Client, name string) (*redlock.Lease, error) {
		return c.Semaphore(name, permits).Lock(ctx)
	})
}

// oursWith is redlock as it comes, on a layout that differs from the case's.
func oursWith(variant string, adjust func(*layout)) entrant {
	e := ourEntrant(variant, redlock.Config{}, lockMutex)
	e.adjust = adjust
	return e
}

func partitioned(n int) entrant {
	return oursWith("with "+count(n, "partition"), func(l *layout) { l.partitions = n })
}

func multi(width int) entrant {
	spread := spreadNames(width)
	e := ourEntrant("MultiMutex", redlock.Config{}, func(ctx context.Context, c *redlock.Client, name string) (*redlock.Lease, error) {
		return c.MultiMutex(spread(name)).Lock(ctx)
	})
	e.width = width
	return e
}

// spreadNames returns a function that makes width names of one.
func spreadNames(width int) func(name string) []string {
	if width == 1 {
		return func(name string) []string { return []string{name} }
	}
	suffixes := make([]string, width)
	for i := range suffixes {
		suffixes[i] = fmt.Sprint("/", i)
	}
	return func(name string) []string {
		var text arena
		names := make([]string, width)
		for i, suffix := range suffixes {
			names[i] = text.join(name, suffix)
		}
		return names
	}
}

// onOneName makes each client of e lock the same name every time.
func onOneName(e entrant) entrant {
	return entrant{name: e.name, open: func(ctx context.Context, r *rig) (locker, error) {
		l, err := e.open(ctx, r)
		lock, name := l.Lock, fmt.Sprint("shared:", time.Now().UnixNano())
		l.Lock = func(ctx context.Context, _ string) (lease, error) { return lock(ctx, name) }
		return l, err
	}}
}

func countingObserver() redlock.Observer {
	var events atomic.Int64
	done := func(uint64, error) { events.Add(1) }
	return redlock.Observer{
		Acquire: func(context.Context, redlock.LockInfo) func(uint64, error) { return done },
		Renew:   func(redlock.LockInfo, error) { events.Add(1) },
		End:     func(redlock.LockInfo, time.Duration, error) { events.Add(1) },
		Node:    func(string, error) { events.Add(1) },
	}
}
