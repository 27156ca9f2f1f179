package main

// Work that can make a client collapse: callers that give up and retry, pollers
// beside a distant node, and a restart under many leases.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
)

const (
	distantRTT  = 200 * time.Millisecond
	shortTTL    = 500 * time.Millisecond
	shortLeases = 10
)

// sizes are the suffixes of a case's name, and how many times larger each makes it.
var sizes = []struct {
	suffix string
	times  int
}{{"", 1}, {"-x10", 10}}

func overloadCases(s *settings) (cases []benchCase) {
	for _, size := range sizes {
		callers, names, clients := 600*size.times, 100*size.times, 6*size.times
		cases = append(cases, benchCase{
			name: "retrying" + size.suffix,
			title: fmt.Sprintf("%s on 6 clients and %s, 1 ms holds, retrying with a timeout of a third of the mean wait",
				count(callers, "caller"), count(names, "name")),
			work: load{goroutines: callers, clients: 6}.retry(names),
		}, benchCase{
			name:  "polling" + size.suffix,
			title: fmt.Sprintf("%d clients poll TryLock on one name, and then one node moves %v away", clients, distantRTT),
			nodes: layout{rtts: make([]time.Duration, defaultNodes)}, work: load{goroutines: clients, clients: clients}.poll,
		})
	}
	return oursAlone(append(cases, benchCase{
		name:  "leases-restart",
		title: fmt.Sprintf("%s, and %d with a TTL of %v, while a node restarts", count(s.leases, "lease"), shortLeases, shortTTL),
		nodes: layout{dead: 1}, work: restartUnderLeases,
	}))
}

// oursAlone makes each case one long turn of redlock, with its peak heap.
func oursAlone(cases []benchCase) []benchCase {
	for i := range cases {
		c := &cases[i]
		c.entrants, c.work, c.once = []entrant{ours}, withPeakHeap(c.work), true
	}
	return cases
}

// refusals counts, of the failures that a case provokes, those that blame healthy nodes.
type refusals struct{ noQuorum atomic.Int64 }

func (r *refusals) note(err error) {
	if errors.Is(err, redlock.ErrNoQuorum) {
		r.noQuorum.Add(1)
	}
}

// perSecond has the workers repeat step for length, and returns the rate of completed steps.
func perSecond(ctx context.Context, workers []*worker, length time.Duration, step func(context.Context, *worker)) float64 {
	start := time.Now()
	return float64(drive(ctx, workers, length, length, step)) / time.Since(start).Seconds()
}

// visit holds a lease for a moment under the referee's eyes. Unlike work, it takes no thread.
func (t *turn) visit(w *worker, judge *referee, held lease) {
	t.fail(judge.enter(held))
	time.Sleep(hold)
	if !t.fail(judge.leave(held)) {
		w.completed++
	}
}

func (t *turn) recordKept(before, after float64) {
	t.figures[healthyRate], t.figures[rate] = before, after
	if before > 0 {
		t.figures[kept] = 100 * after / before
	}
}

func (t *turn) numbered(i int) string { return t.id + ":" + strconv.Itoa(i) }

// holdShort takes leases that must be renewed often, dealt out among the turn's clients.
func (t *turn) holdShort(ctx context.Context) (leases []*redlock.Lease, err error) {
	for i := range shortLeases {
		client := t.lockers[i%len(t.lockers)].client
		l, err := client.Mutex(fmt.Sprint(t.id, ":short:", i), redlock.WithTTL(shortTTL), redlock.WithWait(patience)).Lock(ctx)
		if err != nil {
			return nil, err
		}
		leases = append(leases, l)
	}
	return leases, nil
}

func countLost(leases []*redlock.Lease) (n float64) {
	for _, l := range leases {
		if l.Err() != nil {
			n++
		}
	}
	return n
}

// retry runs the same callers without a timeout and with one, and then closes their clients at once.
func (l load) retry(names int) workload {
	return func(ctx context.Context, t *turn) error {
		workers, err := l.prepare(ctx, t)
		if err != nil {
			return err
		}
		judges, length, timeout := make([]referee, names), 4*t.turn, patience
		var refused refusals
		step := func(ctx context.Context, w *worker) {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			i, start := rand.N(names), time.Now()
			held, err := w.Lock(ctx, t.numbered(i))
			if err != nil {
				refused.note(err)
				return
			}
			w.times = append(w.times, time.Since(start))
			t.visit(w, &judges[i], held)
		}
		patient := perSecond(ctx, workers, length, step)
		timeout = mean(allTimes(workers)) / 3
		short, err := t.holdShort(ctx)
		if err != nil {
			return err
		}
		t.recordKept(patient, perSecond(ctx, workers, length, step))
		t.figures[timeoutUsed], t.figures[lost] = milliseconds(timeout), countLost(short)
		t.figures[noQuorum] = float64(refused.noQuorum.Load())
		return t.countLockedAfterClose(ctx, names)
	}
}

func mean(times []time.Duration) (sum time.Duration) {
	for _, d := range times {
		sum += d
	}
	return sum / time.Duration(max(len(times), 1))
}

func (t *turn) countLockedAfterClose(ctx context.Context, names int) error {
	if err := inParallel(len(t.lockers), func(i int) error { return t.lockers[i].client.Close() }); err != nil {
		return err
	}
	next, err := t.connect(ctx, 1)
	if err != nil {
		return err
	}
	var locked atomic.Int64
	err = inParallel(names, func(i int) error {
		if held, err := next[0].client.Mutex(t.numbered(i)).TryLock(ctx); err == nil {
			return held.Unlock(ctx)
		}
		locked.Add(1)
		return nil
	})
	t.figures[namesLocked] = float64(locked.Load())
	return err
}

func (l load) poll(ctx context.Context, t *turn) error {
	workers, err := l.prepare(ctx, t)
	if err != nil {
		return err
	}
	var judge referee
	var refused refusals
	step := func(ctx context.Context, w *worker) {
		if held, err := w.client.Mutex(t.id).TryLock(ctx); err == nil {
			t.visit(w, &judge, held)
		} else if ctx.Err() == nil {
			refused.note(err)
		}
		time.Sleep(rand.N(time.Duration(l.clients) * hold))
	}
	near := perSecond(ctx, workers, 3*t.turn, step)
	t.rig.cluster.Node(0).Delay(distantRTT)
	t.recordKept(near, perSecond(ctx, workers, 4*t.turn, step))
	t.figures[noQuorum] = float64(refused.noQuorum.Load())
	return nil
}

// restartUnderLeases releases nothing, since the servers end with the turn.
func restartUnderLeases(ctx context.Context, t *turn) error {
	lockers, err := t.connect(ctx, 1)
	if err != nil {
		return err
	}
	filling, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	many := make([]*redlock.Lease, t.leases)
	err = inParallel(len(many), func(i int) (err error) {
		many[i], err = lockers[0].client.Mutex(t.numbered(i)).Lock(filling)
		return err
	})
	if err != nil {
		return err
	}
	short, err := t.holdShort(ctx)
	if err != nil {
		return err
	}
	if err := t.rig.cluster.Node(0).Restart(); err != nil {
		return err
	}
	sleep(ctx, 10*t.turn)
	t.figures[lost] = countLost(slices.Concat(many, short))
	return nil
}
