package main

// A long hang of a minority under load: nothing may pile up in the client
// meanwhile, or be left on the nodes afterwards.

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"
)

// cleanupTime is how long woken nodes have to work off their backlog. It is far
// below the TTL, so that a key which merely expires counts as left.
const cleanupTime = 5 * time.Second

func soak(ctx context.Context, t *turn) error {
	workers, err := busy.prepare(ctx, t)
	if err != nil {
		return err
	}
	// stretch returns the rate over d, and the heap and goroutines after it.
	stretch := func(d time.Duration) (perSecond, heap, goroutines float64) {
		start := time.Now()
		perSecond = float64(t.spin(ctx, workers, d)) / time.Since(start).Seconds()
		for _, w := range workers {
			w.times = nil
		}
		return perSecond, liveBytes() / 1e6, float64(runtime.NumGoroutine())
	}
	f, early := t.figures, t.soak/6
	f[healthyRate], _, _ = stretch(early)
	if err := t.rig.injure(); err != nil {
		return err
	}
	var earlyRate, lateRate float64
	earlyRate, f[heapBefore], f[goroutinesBefore] = stretch(early)
	lateRate, f[heapAfter], f[goroutinesAfter] = stretch(t.soak - early)
	f[rate] = (earlyRate + 5*lateRate) / 6
	if err := t.rig.wake(); err != nil {
		return err
	}

	// A node may answer before it has read its backlog, so one clean look is not enough.
	var left int
	lastSeen := time.Now()
	eventually(ctx, cleanupTime, func() bool {
		if left, err = t.locksOnHungNodes(); left > 0 {
			lastSeen = time.Now()
		}
		return err != nil || time.Since(lastSeen) > cleanupTime/10
	})
	if f[keysLeft] = float64(left); left > 0 {
		t.fail(fmt.Errorf("%d keys were left on the woken nodes", left))
	}
	return err
}

func (t *turn) locksOnHungNodes() (locks int, err error) {
	for i := range t.rig.hung {
		keys, err := t.rig.cluster.Node(i).Keys()
		if err != nil {
			return 0, err
		}
		for _, key := range keys {
			if strings.Contains(key, t.id) {
				locks++
			}
		}
	}
	return locks, nil
}
