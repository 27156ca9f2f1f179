package redlock

// Reading time, and the drift formula.

import (
	"math"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/machine"
	"github.com/redlock/redlock/internal/wire"
)

// expiryGrain covers the precision of a node's expiry, a millisecond either way.
const expiryGrain = 2 * time.Millisecond

var processStart, unixEpoch = time.Now(), time.Unix(0, 0)

func instantOf(t time.Time) claim.Instant {
	const lastSecond = math.MaxInt64/int64(time.Second) - 1 // In the year 2262, where it stops.
	wall := time.Duration(min(max(t.Unix(), -lastSecond), lastSecond))*time.Second + time.Duration(t.Nanosecond())
	return claim.Instant{Mono: t.Sub(processStart), Wall: wall}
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

// checkClock refuses a wall clock that would push a name's fences to their limit.
func checkClock(now claim.Instant) error {
	if now.Wall > wire.LastWall {
		return call.Invalid("this machine's clock says %s or later: correct the clock", unixEpoch.Add(now.Wall).UTC().Format(time.DateOnly))
	}
	return nil
}
