package call

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// Proposing fences, which rise with the clock.

// maxFenceLead bounds how far a Bootstrap puts fences ahead of the clock.
const maxFenceLead = time.Minute

// fenceLead returns what every node's marks count as, at least, and the clock that
// proposals follow. After a loss of data, fences rise only because the guard outlasts
// the differences between clocks. So where Bootstrap has lifted a guard, they start
// as if it had been waited out, and then run at half speed until the clock catches up.
// The node's clock dates the start, within limits, so that all clients agree on it.
func (p *Partition) fenceLead(now claim.Instant) (floor uint64, clock claim.Instant) {
	if clock = now; now.Wall > wire.LastWall {
		return 0, claim.Instant{}
	}
	clock.Wall -= p.ClockAhead()
	for _, lifted := range p.View().Lifted {
		age, lead := now.Mono-lifted.At, min(cmp.Or(lifted.Guard, p.Engine.Guard), p.Engine.Guard, maxFenceLead)
		start := claim.Instant{Wall: min(max(lifted.ByNode, now.Wall-age-lead/2), now.Wall-age+lead/2) + lead}
		floor, clock.Wall = max(floor, start.Microseconds()-1), max(clock.Wall, start.Wall+age/2)
	}
	return floor, clock
}

// departure is what operations of one verb share that leave together, so that the script can run
// them as one: their fence, and for new calls their whole value. Only whoever forms a batch uses it.
type departure struct {
	batch uint64
	verb  wire.Verb
	fence uint64
	value wire.Value                // That of the latest new call with an owner of its own.
	taken [wire.Buckets / 64]uint64 // The buckets of the names that have it.
}

// proposeFence returns the fence for r, which is leaving. Two operations in one bucket that could both be
// granted get different ones: the second would need another round to prove its fence.
func (p *Partition) proposeFence(r *Round, now claim.Instant, bucket wire.Bucket) uint64 {
	last := &p.departure
	word, bit := &last.taken[bucket%wire.Buckets/64], uint64(1)<<(bucket%64)
	if last.batch != r.Batch || last.verb != r.Verb || *word&bit != 0 && (!r.Undoes || r.Value.Kind.Shared()) {
		_, clock := p.fenceLead(now)
		*last = departure{batch: r.Batch, verb: r.Verb, fence: p.Engine.fences.next(clock)}
	}
	*word |= bit
	return last.fence
}

// shareOwner returns the owner for a new call on one name, which has just been given its fence. That is
// the owner of another call with the same value, if both arrived within a millisecond.
func (p *Partition) shareOwner(value wire.Value) wire.Owner {
	const together = uint64(time.Millisecond / time.Microsecond)
	own, last := value.Owner, &p.departure
	if value.Owner = last.value.Owner; value != last.value || max(own.Arrival, value.Owner.Arrival)-min(own.Arrival, value.Owner.Arrival) > together {
		value.Owner = own
		last.value = value
	}
	return value.Owner
}

// risingClock gives the wall clock in microseconds, pushed past every number
// that it has given or been shown.
type risingClock struct{ highest atomic.Int64 }

func (c *risingClock) next(now claim.Instant) uint64 {
	c.observe(now.Microseconds() - 1)
	return uint64(c.highest.Add(1))
}

func (c *risingClock) observe(number uint64) { panel.Raise(&c.highest, number) }
