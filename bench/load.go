package main

// Uncontended work: goroutines that lock and unlock names that nobody else uses.

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

type load struct {
	goroutines int
	clients    int // One if zero.
	nameLen    int // Names are padded to this.
	stretch    int // How many times the usual length a contended turn lasts.
}

var busy = load{goroutines: 256}

// A worker is one goroutine's state.
type worker struct {
	locker
	index     int
	names     namer
	completed int
	times     []time.Duration
}

// hire connects the clients, and deals the workers out among them.
func (l load) hire(ctx context.Context, t *turn) ([]*worker, error) {
	lockers, err := t.connect(ctx, cmp.Or(l.clients, 1))
	if err != nil {
		return nil, err
	}
	workers := make([]*worker, l.goroutines/cmp.Or(t.entrant.width, 1))
	for i := range workers {
		workers[i] = &worker{locker: lockers[i%len(lockers)], index: i, names: newNamer(t.id+":"+strconv.Itoa(i), l.nameLen)}
	}
	return workers, nil
}

// drive has each worker repeat step until length has passed and its step is
// over. Steps get a context of their own, which ends after limit.
func drive(ctx context.Context, workers []*worker, length, limit time.Duration, step func(context.Context, *worker)) (completed int) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var group sync.WaitGroup
	start := time.Now()
	for _, w := range workers {
		w.completed, w.times = 0, w.times[:0]
		group.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			for more := true; more; more = time.Since(start) < length && ctx.Err() == nil {
				step(ctx, w)
			}
		})
	}
	group.Wait()
	for _, w := range workers {
		completed += w.completed
	}
	return completed
}

// spin locks and unlocks new names for a time, and returns how many.
func (t *turn) spin(ctx context.Context, workers []*worker, length time.Duration) int {
	return cmp.Or(t.entrant.width, 1) * drive(ctx, workers, length, length+patience, func(ctx context.Context, w *worker) {
		name, start := w.names.next(), time.Now()
		held, err := w.Lock(ctx, name)
		if err == nil {
			err = held.Unlock(context.Background())
		}
		if !t.fail(err) {
			w.completed++
			w.times = append(w.times, time.Since(start))
		}
	})
}

// prepare fills pools and script caches before anything is timed.
func (l load) prepare(ctx context.Context, t *turn) ([]*worker, error) {
	workers, err := l.hire(ctx, t)
	if err == nil {
		t.spin(ctx, workers[:min(len(workers), max(poolSize, l.clients))], t.turn/5)
	}
	return workers, err
}

func (l load) cycles(ctx context.Context, t *turn) error {
	workers, err := l.prepare(ctx, t)
	if err = cmp.Or(err, t.rig.injure()); err != nil {
		return err
	}
	var completed int
	cost, err := t.measure(func() { completed = t.spin(ctx, workers, t.turn) })
	if t.rig.hung > 0 {
		t.figures[goroutinesAfter] = float64(runtime.NumGoroutine())
	}
	t.recordCycles(completed, cost)
	t.recordTimes(allTimes(workers))
	return err
}

func allTimes(workers []*worker) (times []time.Duration) {
	for _, w := range workers {
		times = append(times, w.times...)
	}
	return times
}

// A namer never repeats a name, so that a late request cannot spoil a later cycle.
type namer struct {
	stem   string
	digits []byte
	count  int64
	text   arena
}

const counterLen = 7

func newNamer(stem string, length int) namer {
	stem += strings.Repeat(":", max(1, length-len(stem)-counterLen))
	return namer{stem: stem, count: 1 << (4 * (counterLen - 1))}
}

func (n *namer) next() string {
	n.count++
	n.digits = strconv.AppendInt(n.digits[:0], n.count, 16)
	return n.text.join(n.stem, string(n.digits))
}

// An arena cuts strings from shared blocks, to keep the benchmark's own
// allocations out of the figures.
type arena struct{ block strings.Builder }

func (a *arena) join(head, tail string) string {
	if size := len(head) + len(tail); a.block.Cap()-a.block.Len() < size {
		a.block.Reset()
		a.block.Grow(32 * size)
	}
	start := a.block.Len()
	a.block.WriteString(head)
	a.block.WriteString(tail)
	return a.block.String()[start:]
}

// quantile sorts values, of which there must be one, and returns the nearest rank.
func quantile[T cmp.Ordered](values []T, q float64) T {
	slices.Sort(values)
	return values[min(int(q*float64(len(values))), len(values)-1)]
}
