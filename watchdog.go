package redlock

// One goroutine visits every lease of a client when its renewal or its end is
// due. It never waits for a node, so a lease ends on time whatever is stuck.

import (
	"container/heap"
	"slices"
	"sync"
	"time"
)

const (
	// maxRenewals bounds the undecided renewals, so that a burst leaves room for callers.
	maxRenewals = 2048
	// watchdogTick bounds a sleep: timers do not count the time that a machine is suspended.
	watchdogTick = 250 * time.Millisecond
)

// timing is a claim's entry in the watchdog, guarded by watchdog.mu.
type timing struct {
	rank    int32 // Its index in the heap plus one; 0 if it is not there.
	renewal bool  // It is in the queue for renewal.
}

type watchdog struct {
	now     func() instant
	wake    chan struct{}
	stopped chan struct{}

	mu       sync.Mutex
	byDue    dueHeap
	wakeAt   time.Duration // When the goroutine will look next, at the latest.
	queue    []*claim      // Waiting for room to renew.
	renewing int
	forced   bool // Every lease is to be renewed now.
	stopping bool
}

func startWatchdog(now func() instant) *watchdog {
	w := &watchdog{now: now, wake: make(chan struct{}, 1), stopped: make(chan struct{}), wakeAt: never}
	go w.run()
	return w
}

// schedule has c reviewed at due, in place of any earlier plan.
func (w *watchdog) schedule(c *claim, due time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.rank == 0 {
		heap.Push(&w.byDue, c)
	}
	w.byDue[c.rank-1].due = due
	heap.Fix(&w.byDue, int(c.rank-1))
	if due < w.wakeAt {
		w.wakeAt = due
		nudge(w.wake)
	}
}

func (w *watchdog) forget(c *claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.rank != 0 {
		heap.Remove(&w.byDue, int(c.rank-1))
	}
}

func (w *watchdog) renewAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forced = true
	nudge(w.wake)
}

func (w *watchdog) renewalDone() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.renewing--; len(w.queue) > 0 && w.renewing <= maxRenewals/2 {
		nudge(w.wake)
	}
}

func (w *watchdog) stop() {
	w.mu.Lock()
	w.stopping = true
	w.mu.Unlock()
	nudge(w.wake)
	<-w.stopped
}

func (w *watchdog) run() {
	defer close(w.stopped)
	timer := time.NewTimer(never)
	defer timer.Stop()
	for last := w.now(); ; {
		select {
		case <-w.wake:
		case <-timer.C:
		}
		now := w.now()
		suspended := (now.wall-last.wall)-(now.mono-last.mono) > watchdogTick/10
		last = now
		due, force, stopping := w.takeDue(now, suspended)
		if stopping {
			return
		}
		for _, c := range due {
			if c.review(force) {
				w.enqueue(c)
			}
		}
		for _, c := range w.takeRenewals() {
			if c.renew(nil) == nil {
				w.renewalDone()
			}
		}
		timer.Reset(w.plan())
	}
}

// takeDue returns the claims to review. After a suspend, or if forced, that is all.
func (w *watchdog) takeDue(now instant, suspended bool) (due []*claim, force, stopping bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	force, w.forced = w.forced || suspended, false
	if force {
		for _, visit := range w.byDue {
			due = append(due, visit.claim)
		}
	}
	for !force && len(w.byDue) > 0 && w.byDue[0].due <= now.mono {
		due = append(due, w.byDue[0].claim)
		heap.Pop(&w.byDue)
	}
	return due, force, w.stopping
}

func (w *watchdog) enqueue(c *claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !c.renewal {
		c.renewal = true
		w.queue = append(w.queue, c)
	}
}

func (w *watchdog) takeRenewals() []*claim {
	w.mu.Lock()
	defer w.mu.Unlock()
	count := min(len(w.queue), maxRenewals-w.renewing)
	taken := slices.Clone(w.queue[:count])
	clear(w.queue[:count])
	w.queue, w.renewing = w.queue[count:], w.renewing+count
	for _, c := range taken {
		c.renewal = false
	}
	return taken
}

// plan returns how long to sleep.
func (w *watchdog) plan() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.now().mono
	switch {
	case len(w.byDue) > 0:
		w.wakeAt = min(w.byDue[0].due, w.soonest(now), now+watchdogTick)
	case w.wakeAt <= now || w.wakeAt == never:
		w.wakeAt = never
		return never
	}
	return w.wakeAt - now
}

// soonest keeps a look that is still ahead, even if its lease has gone: giving
// it up would have each brief lease wake the goroutine again.
func (w *watchdog) soonest(now time.Duration) time.Duration {
	if w.wakeAt > now {
		return w.wakeAt
	}
	return never
}

// dueHeap keeps the times beside the claims, so that comparing reads no claim.
type dueHeap []visit

type visit struct {
	due time.Duration
	*claim
}

func (h dueHeap) Len() int           { return len(h) }
func (h dueHeap) Less(i, j int) bool { return h[i].due < h[j].due }

func (h dueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].rank, h[j].rank = int32(i+1), int32(j+1)
}

func (h *dueHeap) Push(x any) {
	c, _ := x.(*claim)
	*h = append(*h, visit{never, c})
	c.rank = int32(len(*h))
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	(*h)[last].rank = 0
	(*h)[last] = visit{}
	*h = (*h)[:last]
	return nil
}
