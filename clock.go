package redlock

// Reading time, the drift formula, and numbers that rise with the clock.

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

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

func (c *Client) validity(life time.Duration) time.Duration {
	return validity(life, c.config.RestartGuard, c.config.DriftFactor)
}

// checkClock refuses a wall clock that would push a name's fences to their limit.
func checkClock(now claim.Instant) error {
	if now.Wall > wire.LastWall {
		return invalid("this machine's clock says %s or later: correct the clock", unixEpoch.Add(now.Wall).UTC().Format(time.DateOnly))
	}
	return nil
}

// maxFenceLead bounds how far a Bootstrap puts fences ahead of the clock.
const maxFenceLead = time.Minute

// fenceLead returns what every node's marks count as, at least, and the clock that
// proposals follow. After a loss of data, fences rise only because the guard outlasts
// the differences between clocks. So where Bootstrap has lifted a guard, they start
// as if it had been waited out, and then run at half speed until the clock catches up.
// The node's clock dates the start, within limits, so that all clients agree on it.
func (p *partition) fenceLead(now claim.Instant) (floor uint64, clock claim.Instant) {
	lead := min(p.client.config.RestartGuard, maxFenceLead)
	if clock = now; now.Wall > wire.LastWall {
		return 0, claim.Instant{}
	}
	for _, lifted := range p.View().Lifted {
		age := now.Mono - lifted.At
		start := claim.Instant{Wall: min(max(lifted.ByNode, now.Wall-age-lead/2), now.Wall-age+lead/2) + lead}
		floor, clock.Wall = max(floor, start.Microseconds()-1), max(clock.Wall, start.Wall+age/2)
	}
	return floor, clock
}

// proposal is what operations of one verb share that leave together, so that the script can run
// them as one: their fence, and for new calls their whole value. Only whoever forms a batch uses it.
type proposal struct {
	batch uint64
	verb  wire.Verb
	fence uint64
	value wire.Value                // That of the latest new call with an owner of its own.
	taken [wire.Buckets / 64]uint64 // The buckets of the names that have it.
}

// proposeFence returns the fence for r, which is leaving. Two operations in one bucket that could both be
// granted get different ones: the second would need another round to prove its fence.
func (p *partition) proposeFence(r *round, now claim.Instant, bucket wire.Bucket) uint64 {
	last := &p.proposal
	word, bit := &last.taken[bucket%wire.Buckets/64], uint64(1)<<(bucket%64)
	if last.batch != r.Batch || last.verb != r.Verb || *word&bit != 0 && (!r.Undoes || r.Value.Kind.Shared()) {
		_, clock := p.fenceLead(now)
		*last = proposal{batch: r.Batch, verb: r.Verb, fence: p.client.fences.next(clock)}
	}
	*word |= bit
	return last.fence
}

// shareOwner returns the owner for a new call on one name, which has just been given its fence. That is
// the owner of another call with the same value, if both arrived within a millisecond.
func (p *partition) shareOwner(value wire.Value) wire.Owner {
	const together = uint64(time.Millisecond / time.Microsecond)
	own, last := value.Owner, &p.proposal
	if value.Owner = last.value.Owner; value != last.value || max(own.Arrival, value.Owner.Arrival)-min(own.Arrival, value.Owner.Arrival) > together {
		value.Owner = own
		last.value = value
	}
	return value.Owner
}

// ticketClock gives each lock call its arrival. Arrivals rise, but follow a clock
// that is set back: a client that stayed ahead would always be last in line.
type ticketClock struct {
	mu   sync.Mutex
	last uint64
	era  uint32
}

func (c *ticketClock) next(now claim.Instant, client string) wire.Owner {
	const mostAhead = uint64(time.Second / time.Microsecond)
	c.mu.Lock()
	defer c.mu.Unlock()
	arrival := now.Microseconds()
	if c.last > arrival+mostAhead {
		c.last, c.era = 0, c.era+1
	}
	c.last = max(c.last+1, arrival)
	return wire.NewOwner(c.last, client, c.era)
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
