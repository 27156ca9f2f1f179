package call

// What a client owes a node that has lost its data, before it may answer the roll call: the key of
// each lease that counts on the node. Nobody renews a minimum hold or a detached lease, so those must have
// ended, or the second must be spent.

import (
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
)

const (
	debtPoll = 5 * time.Millisecond
	// foreignMemory is how long after meeting another library's lock a client keeps guards at their full length.
	// That library's clients answer no roll call.
	foreignMemory = time.Hour
	debtRetry     = 250 * time.Millisecond // With no progress for that long, the leases are renewed again.
)

type debt struct {
	part     *Partition
	node     int
	attempts []*attempt // Those that may still owe their key.
	detached []*promise // Those that may not be over.
	// Monotonic times.
	holdsEnd, progressed time.Duration
}

// NewLife tells the attempts that the node has lost its data. The caller sees that the leases are renewed.
func (p *Partition) NewLife(node int) voter.Debt {
	d := &debt{part: p, node: node}
	p.eachAttempt(func(a *attempt, now claim.Instant) {
		if a.claim.NewLife(node); a.claim.Owes(now, node) {
			d.attempts = append(d.attempts, a)
		}
	})
	d.progressed = p.Engine.Now().Mono
	d.noteLeftKeys()
	return d
}

// noteLeftKeys reads the promises first, as those that are too many move to holdsEnd.
func (d *debt) noteLeftKeys() {
	d.detached = d.part.promises.list()
	d.holdsEnd = time.Duration(d.part.holdsEnd.Load())
}

func (d *debt) Left() time.Duration {
	now := d.part.Engine.Now().Mono
	ended := false
	for last := len(d.attempts) - 1; last >= 0 && !d.attempts[last].owes(d.node); last-- {
		ended = ended || d.attempts[last].over.Load()
		d.attempts, d.progressed = d.attempts[:last], now
	}
	if ended { // It may have left a key that the node does not have.
		d.noteLeftKeys()
	}
	d.detached = slices.DeleteFunc(d.detached, func(p *promise) bool { return p.isOver(now) })
	if len(d.detached) > 0 { // It may be spent at any time.
		d.holdsEnd = max(d.holdsEnd, min(d.detached[0].end, now+debtRetry))
	}
	if len(d.attempts) == 0 {
		return max(d.holdsEnd, now) - now
	}
	if now-d.progressed >= debtRetry {
		d.progressed = now
		for _, a := range d.attempts {
			if a.owes(d.node) {
				a.Visit(true)
			}
		}
	}
	return debtPoll
}

func (d *debt) Fence() uint64 {
	fence := uint64(d.part.Engine.fences.highest.Load())
	if floor, clock := d.part.fenceLead(d.part.Engine.Now()); floor > 0 { // After a Bootstrap, newcomers follow that clock.
		fence = max(fence, clock.Microseconds())
	}
	return fence
}

func (a *attempt) owes(node int) bool {
	now := a.enter()
	defer a.leave(now)
	return a.claim.Owes(now, node)
}

// leaveKey notes a key that must stay for that long, though its lease has ended. For a lease, it needs the attempt's mutex.
func (p *Partition) leaveKey(now, left time.Duration) {
	if left > 0 {
		p.Outlast(now, now+left)
		panel.Raise(&p.holdsEnd, now+left)
	}
}
