package panel

// How much work may be on the wire. Enough keeps a far link busy. More only
// makes a queue on the servers, where a renewal cannot overtake it.

import "time"

const (
	// Sizes are in plain acquires.
	minWindow = 4
	// Below fairWindow a batch's own cost outweighs its work, so it takes more delay to go there.
	fairWindow = 32
	maxWindow  = 4096
	// perAcquire is the part of a round trip for which the first window has room for one.
	perAcquire = 500 * time.Microsecond

	// The window shrinks when a batch takes longer than the quickest recent one by
	// more than a part of what callers allow, which counts as maxBudget at most.
	roundsInBudget = 12
	maxBudget      = 240 * time.Millisecond
	// memory is how long the quickest batch is remembered, at least.
	memory = 5 * time.Second
	// staleAfter is the pause after which the window starts small again.
	staleAfter = 100 * time.Millisecond
)

// window doubles while it is full and batches come back promptly, and shrinks when
// they do not or it goes unused. Plain times in it are monotonic.
type window struct {
	size     int
	slowest  time.Duration // A batch that takes longer is always too slow.
	budget   time.Duration // Smoothed: how long the callers that have a deadline allow.
	latency  time.Duration // Smoothed.
	quickest [2]time.Duration
	turnedAt time.Duration // When quickest[0] was started afresh.
	shrunkAt time.Duration
	usedAt   time.Duration
	wary     bool // It has had to shrink, so it grows slowly.
}

func newWindow(timeout, now time.Duration) window {
	return window{size: fairWindow, slowest: timeout / 3, budget: maxBudget, quickest: [2]time.Duration{timeout, timeout}, turnedAt: now}
}

func (w *window) roundTrip() time.Duration { return min(w.quickest[0], w.quickest[1]) }

// first is the size to start from, which is larger on a far link.
func (w *window) first() int {
	if w.latency == 0 {
		return fairWindow
	}
	return min(max(int(min(w.roundTrip(), w.slowest)/perAcquire), fairWindow), maxWindow)
}

// resume is called when work leaves and none is on the wire.
func (w *window) resume(now time.Duration) {
	if now-w.usedAt > staleAfter {
		w.size, w.wary = w.first(), false
	}
}

// allow takes the time that one caller allows.
func (w *window) allow(budget time.Duration) { w.budget += (min(budget, maxBudget) - w.budget) / 16 }

// observe takes a batch of that weight that was sent then and decided now. Wanted is
// all the work that was on the wire or waiting.
func (w *window) observe(sent, now time.Duration, weight, wanted int) {
	took := now - sent
	w.latency, w.usedAt = w.latency+(max(took, 4)-w.latency)/4, now
	w.budget += (maxBudget - w.budget) / 1024 // It is forgotten if no more callers have one.
	if now-w.turnedAt > memory {
		w.quickest, w.turnedAt = [2]time.Duration{took, w.quickest[0]}, now
	}
	w.quickest[0] = min(w.quickest[0], took)
	delay := w.budget / roundsInBudget
	if w.size <= fairWindow {
		delay *= 2
	}
	switch limit := min(w.roundTrip()+delay, w.slowest); {
	case took > limit && sent >= w.shrunkAt: // Once for each round trip.
		w.size, w.shrunkAt, w.wary = int(time.Duration(w.size)*limit/took)*3/4, now, true
	case took > limit:
	case wanted >= w.size && w.wary:
		w.size += max(weight/8, 1)
	case wanted >= w.size:
		w.size += weight
	case wanted < w.size/16:
		w.size = max(w.size-w.size/4, min(w.size, fairWindow))
	}
	w.size = min(max(w.size, minWindow), maxWindow)
}
