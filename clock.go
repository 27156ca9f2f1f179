package redlock

// Reading time, the drift formula, and numbers that rise with the clock.

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/machine"
)

// expiryGrain covers the precision of a node's expiry, a millisecond either way.
const expiryGrain = 2 * time.Millisecond

var processStart = time.Now()

func instantOf(t time.Time) claim.Instant {
	return claim.Instant{Mono: t.Sub(processStart), Wall: time.Duration(t.UnixNano())}
}

func readClock() claim.Instant { return instantOf(time.Now()) }

func init() {
	machine.NewClient = func(config Config, clock machine.Clock) (*Client, error) {
		return newClient(config, func() claim.Instant {
			mono, wall := clock()
			return claim.Instant{Mono: mono, Wall: wall}
		})
	}
}

// timeOf converts a deadline, given the present in both forms. It follows the wall
// clock only if that has jumped, so that a deadline always converts to the same time.
func timeOf(deadline, now claim.Instant, present time.Time) time.Time {
	ahead := deadline.Mono - now.Mono
	if byWall := deadline.Wall - now.Wall; byWall < ahead-expiryGrain/2 {
		ahead = byWall
	}
	return present.Add(ahead)
}

// validity is how long a key that lives for life may be trusted, counted from
// the sending of the request that a node confirmed. It rounds down.
func validity(life, guard time.Duration, driftFactor float64) time.Duration {
	span := min(life, guard)
	return span - time.Duration(math.Ceil(float64(span)*driftFactor)) - expiryGrain
}

func (c *Client) validity(life time.Duration) time.Duration {
	return validity(life, c.config.RestartGuard, c.config.DriftFactor)
}

// risingClock gives the wall clock in microseconds, pushed past every number
// that it has given or been shown.
type risingClock struct{ highest atomic.Uint64 }

func (c *risingClock) next(now claim.Instant) uint64 {
	c.observe(now.Microseconds() - 1)
	return c.highest.Add(1)
}

func (c *risingClock) observe(number uint64) {
	for old := c.highest.Load(); old < number && !c.highest.CompareAndSwap(old, number); {
		old = c.highest.Load()
	}
}
