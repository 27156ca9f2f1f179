// The clocks of one computer, which need not agree with true time.

package sim

import (
	"math"
	"sync"
	"time"
)

// never is a wait that does not end.
const never = time.Duration(math.MaxInt64)

// A Clock is a monotonic clock and a wall clock. True time is that of package
// time, and a new Clock agrees with it.
type Clock struct {
	mu         sync.Mutex
	since      time.Time     // The true time of the readings below.
	mono, wall time.Duration // From the clock's making, and from 1970.
	drift      float64

	stopped                  bool
	stoppedMono, stoppedWall time.Duration // What Read gives while it is stopped.
}

func newClock() *Clock {
	now := time.Now()
	return &Clock{since: now, wall: time.Duration(now.UnixNano())}
}

// Read is a machine.Clock.
func (c *Clock) Read() (mono, wall time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return c.stoppedMono, c.stoppedWall
	}
	passed := c.scale(time.Since(c.since))
	return c.mono + passed, c.wall + passed
}

// Step moves the wall clock forward by d, or back if d is negative.
func (c *Clock) Step(d time.Duration) { c.adjust(func() { c.wall += d }) }

// SetDrift makes both clocks gain that fraction of true time from now on: 0.01
// is 1% fast. A client's timers still run on true time.
func (c *Clock) SetDrift(drift float64) { c.adjust(func() { c.drift = drift }) }

// TrueSpan returns how much true time the clock now takes to advance by d.
func (c *Clock) TrueSpan(d time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Duration(float64(d) / (1 + c.drift))
}

func (c *Clock) scale(d time.Duration) time.Duration { return d + time.Duration(float64(d)*c.drift) }

// adjust brings the readings up to date, so that edit changes only the future.
func (c *Clock) adjust(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	passed := c.scale(time.Since(c.since))
	c.since, c.mono, c.wall = time.Now(), c.mono+passed, c.wall+passed
	edit()
}

func (c *Clock) stop() {
	c.adjust(func() { c.stopped, c.stoppedMono, c.stoppedWall = true, c.mono, c.wall })
}

// start makes the wall clock jump by the time since stop, and the monotonic one too if it counted.
func (c *Clock) start(monoCounted bool) {
	c.adjust(func() {
		if c.stopped = false; !monoCounted {
			c.mono = c.stoppedMono
		}
	})
}
