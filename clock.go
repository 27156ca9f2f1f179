package redlock

// All time arithmetic, as functions of values. It rounds against us: the life
// of a key up, the validity of a lease down.

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/machine"
)

// expiryGrain covers the precision of a node's expiry, a millisecond either way.
const expiryGrain = 2 * time.Millisecond

// never is a monotonic time that does not come.
const never = time.Duration(math.MaxInt64)

var processStart = time.Now()

// instant is a moment on both clocks. The monotonic one stands still while a
// machine is suspended, and the wall clock can be set back, so a deadline has
// passed as soon as either says so. The zero instant is long past.
type instant struct {
	mono time.Duration // Since processStart.
	wall time.Duration // Since 1970.
}

func instantOf(t time.Time) instant {
	return instant{mono: t.Sub(processStart), wall: time.Duration(t.UnixNano())}
}

func readClock() instant { return instantOf(time.Now()) }

func init() {
	machine.NewClient = func(config Config, clock machine.Clock) (*Client, error) {
		return newClient(config, func() instant {
			mono, wall := clock()
			return instant{mono, wall}
		})
	}
}

func (i instant) add(d time.Duration) instant { return instant{i.mono + d, i.wall + d} }

// since is how far i lies ahead of now on the less favourable clock.
func (i instant) since(now instant) time.Duration { return min(i.mono-now.mono, i.wall-now.wall) }

func (i instant) after(now instant) bool { return i.since(now) > 0 }

// later returns whichever of two deadlines lies further ahead of now.
func later(a, b, now instant) instant {
	if b.since(now) > a.since(now) {
		return b
	}
	return a
}

// time converts i, given the present. It follows the wall clock only if that
// has jumped, so that the same instant always converts to the same time.
func (i instant) time(present time.Time, now instant) time.Time {
	ahead := i.mono - now.mono
	if byWall := i.wall - now.wall; byWall < ahead-expiryGrain/2 {
		ahead = byWall
	}
	return present.Add(ahead)
}

// validity is how long a key that lives for life may be trusted, counted from
// the sending of the request that a node confirmed.
func validity(life, guard time.Duration, driftFactor float64) time.Duration {
	span := min(life, guard)
	return span - time.Duration(math.Ceil(float64(span)*driftFactor)) - expiryGrain
}

// confirmed returns a node's deadline after a confirmation that arrives at now,
// and whether it counts. A guarded node has forgotten who else it granted, so
// its word only extends a deadline that is still live.
func confirmed(old, promised, now instant, guarded bool) (instant, bool) {
	if !promised.after(now) || guarded && !old.after(now) {
		return old, false
	}
	return later(old, promised, now), true
}

// validUntil is when fewer than quorum of the deadlines will be live.
func validUntil(deadlines []instant, quorum int, now instant) instant {
	var buffer [MaxNodes]instant
	sorted := append(buffer[:0], deadlines...)
	slices.SortFunc(sorted, func(a, b instant) int { return cmp.Compare(b.since(now), a.since(now)) })
	until := sorted[0]
	for _, deadline := range sorted[1:quorum] {
		until = instant{min(until.mono, deadline.mono), min(until.wall, deadline.wall)}
	}
	return until
}

// renewalTime is when to renew a confirmation, sent then, that spans so long: a
// third of the way, brought forward to a grid on which many leases meet in one batch.
func renewalTime(sent, span time.Duration) time.Duration {
	period := span / 3
	grid := max(period/32, 1).Truncate(time.Millisecond)
	if grid == 0 {
		return sent + period
	}
	due := sent + period
	return due - (due%grid+grid)%grid
}

// milliseconds rounds up, for a key's life.
func milliseconds(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

// risingClock gives the wall clock in microseconds, pushed past every number
// that it has given or been shown.
type risingClock struct{ highest atomic.Uint64 }

func (c *risingClock) next(now instant) uint64 {
	c.observe(now.microseconds() - 1)
	return c.highest.Add(1)
}

func (c *risingClock) observe(number uint64) {
	for old := c.highest.Load(); old < number && !c.highest.CompareAndSwap(old, number); {
		old = c.highest.Load()
	}
}

func (i instant) microseconds() uint64 { return uint64(max(i.wall.Microseconds(), 1)) }
