package panel

// How much work may be on the wire. Enough keeps a far link busy. More only
// makes a queue on the servers, where a renewal cannot overtake it.

import "time"

const (
	minWindow   = 16 // In plain acquires.
	firstWindow = 256
	maxWindow   = 4096
	// queueDelay is how much longer than the quickest recent batch one may take
	// before the window shrinks.
	queueDelay = 20 * time.Millisecond
	// memory is how long the quickest batch is remembered, at least.
	memory = 5 * time.Second
)

// window grows while batches come back promptly, and shrinks when they do not.
// Plain times in it are monotonic.
type window struct {
	size     int
	slowest  time.Duration // A batch that takes longer is always too slow.
	latency  time.Duration // Smoothed.
	quickest [2]time.Duration
	turnedAt time.Duration // When quickest[0] was started afresh.
	shrunkAt time.Duration
}

// observe takes a batch of that weight that was sent then and decided now. Full
// says that work was waiting for room.
func (w *window) observe(sent, now time.Duration, weight int, full bool) {
	took := now - sent
	w.latency += (took - w.latency) / 4
	if now-w.turnedAt > memory {
		w.quickest, w.turnedAt = [2]time.Duration{took, w.quickest[0]}, now
	}
	w.quickest[0] = min(w.quickest[0], took)
	switch limit := min(w.quickest[0], w.quickest[1]) + queueDelay; {
	case took <= min(limit, w.slowest):
		if full {
			w.size = min(w.size+weight/2+1, maxWindow)
		}
	case sent >= w.shrunkAt: // Once for each round trip.
		w.size, w.shrunkAt = max(w.size*2/3, minWindow), now
	}
}
