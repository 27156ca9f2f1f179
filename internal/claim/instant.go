package claim

// Moments on two clocks.

import (
	"math"
	"time"
)

// Never is a monotonic time that does not come.
const Never = time.Duration(math.MaxInt64)

// Instant is a moment on both clocks. The monotonic one stands still while a
// machine is suspended, and the wall clock can be set back, so a deadline has
// passed as soon as either says so. The zero Instant is long past.
type Instant struct {
	Mono time.Duration // From any start.
	Wall time.Duration // From 1970.
}

// Add returns the moment d later.
func (i Instant) Add(d time.Duration) Instant { return Instant{i.Mono + d, i.Wall + d} }

// Left is how far i lies ahead of now, on the clock that says less.
func (i Instant) Left(now Instant) time.Duration { return min(i.Mono-now.Mono, i.Wall-now.Wall) }

// After reports whether i is still ahead on both clocks.
func (i Instant) After(now Instant) bool { return i.Left(now) > 0 }

// Microseconds is the wall clock as a fence or a ticket has it. It is never 0.
func (i Instant) Microseconds() uint64 { return uint64(max(i.Wall.Microseconds(), 1)) }

// onPresentWall returns the deadline as it must be if the wall clock has been set back
// since. Left too far ahead there, it would not pass during a suspend.
func (i Instant) onPresentWall(now Instant) Instant {
	const jitter = time.Millisecond
	if wall := now.Wall + (i.Mono - now.Mono); i.Wall > wall+jitter {
		i.Wall = wall
	}
	return i
}

// later returns whichever of two deadlines lies further ahead of now.
func later(a, b, now Instant) Instant {
	if b.Left(now) > a.Left(now) {
		return b
	}
	return a
}

// Earlier returns a deadline that has passed as soon as either of two has.
func Earlier(a, b Instant) Instant { return Instant{min(a.Mono, b.Mono), min(a.Wall, b.Wall)} }
