package panel

// Attending the nodes' rolls between check-ins, and leaving them. See internal/voter/roll.go.

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

const (
	// introduction is how long a client's first locks wait for it to be remembered, or for four round trips if that is longer.
	introduction = 100 * time.Millisecond
	// briefOutage is how long a client that leaves waits for a node whose connection has just broken, as it may
	// be restarting. Otherwise that node's roll call would wait for this client in vain.
	briefOutage = 3 * time.Second
	leaveRetry  = 20 * time.Millisecond
)

func (p *Panel) isRemembered() bool {
	return p.where((*voter.Voter).Remembered).Count() >= claim.Majority(len(p.Voters))
}

// awaitWelcome gives a client that has just joined a moment to be remembered, so that its leases seldom begin with a
// newcomer's short validity. It reports whether work may leave. If not, too little is left of the dial that began then.
func (c *checker) awaitWelcome(ctx context.Context, dialled claim.Instant) bool {
	c.joined = true
	ctx, cancel := context.WithTimeout(ctx, max(introduction, 4*c.Latency()))
	defer cancel()
	for !c.isRemembered() && c.where(votes).Count() >= claim.Majority(len(c.Voters)) && ctx.Err() == nil {
		select {
		case <-c.rollHeard:
		case <-ctx.Done():
		}
	}
	if c.isRemembered() || dialled.Add(wire.Pause/2).After(c.settings.Now()) {
		return true
	}
	node.Nudge(c.kick)
	return false
}

func votes(v *voter.Voter) bool { return v.State() == voter.Voting }

// ClockAhead is how much a newcomer's fences must stay behind its clock. Nobody would report
// them after a loss of data, and a roll call raises the marks only as far as the keepers' clocks.
func (p *Panel) ClockAhead() time.Duration { return time.Duration(p.ahead.Load()) }

// Outlast keeps the client on the rolls until that monotonic time, for a key that must stay though no lease renews it.
func (p *Panel) Outlast(now, until time.Duration) {
	Raise(&p.outlasts, until)
	// The client may die before its next check-in. An entry lasts for the guard anyway, and has an interval to spare.
	if guard := p.settings.Guard; until-now > guard && until-voter.Interval(guard) > time.Duration(p.announced.Load()) {
		Raise(&p.announced, until)
		for _, v := range p.Voters {
			v.Summon()
		}
	}
}

// Raise makes a time or a fence at least that high. A fence is below 2^53, so it fits.
func Raise[T time.Duration | uint64](highest *atomic.Int64, to T) {
	for old := highest.Load(); old < int64(to) && !highest.CompareAndSwap(old, int64(to)); {
		old = highest.Load()
	}
}

func (p members) Outlasting(now time.Duration) time.Duration {
	if until := time.Duration(p.outlasts.Load()); until > now {
		return min(until-now, wire.MaxLife)
	}
	return 0
}

func (p members) NewLife(v *voter.Voter) voter.Debt { return p.events.NewLife(v.Index) }

// attend sends those nodes the client's message for their rolls.
func (p *Panel) attend(to claim.NodeSet) *errand {
	e := newErrand(wire.Op{Verb: wire.Attend}, to, func(_ int, _ claim.Instant, a voter.Answer) bool {
		if p.Reachable()&^p.where((*voter.Voter).Remembered) == 0 {
			p.ahead.Store(0)
		} else if a.Says(wire.Roll) && !a.Reply.Roll.Remembered {
			Raise(&p.ahead, min(a.Reply.Roll.Ahead, p.settings.Guard))
		}
		node.Nudge(p.checker.rollHeard)
		return a.Says(wire.Roll)
	})
	if to != 0 {
		p.Submit(&e.Request)
	}
	return e
}

// AskWhoIsMissing brings the Missing of v's later errors up to date.
func (p *Panel) AskWhoIsMissing(ctx context.Context, v *voter.Voter) {
	p.attend(claim.Only(v.Index)).succeeds(ctx)
}

// asker gives up on a node that is slow, as its operations only save time.
func (p *Panel) asker(ctx context.Context, v *voter.Voter) voter.Asker {
	return func(op wire.Op) (claim.Instant, voter.Answer) {
		ctx, cancel := context.WithTimeout(ctx, wire.Pause/4)
		defer cancel()
		var answer voter.Answer
		e := newErrand(op, claim.Only(v.Index), func(_ int, _ claim.Instant, a voter.Answer) bool { answer = a; return true })
		if p.Submit(&e.Request); !e.succeeds(ctx) {
			return claim.Instant{}, voter.Answer{Err: ctx.Err()}
		}
		return e.sent, answer
	}
}

// where returns the nodes whose voter is such.
func (p *Panel) where(such func(*voter.Voter) bool) (nodes claim.NodeSet) {
	for _, v := range p.Voters {
		if such(v) {
			nodes |= claim.Only(v.Index)
		}
	}
	return nodes
}

// answerSummons sends v's node what must not wait for a check-in: a report, or a keeper's word for a newcomer.
func (p *Panel) answerSummons(ctx context.Context, v *voter.Voter) {
	timer := time.NewTimer(claim.Never)
	defer timer.Stop()
	for {
		summoned := false
		select {
		case <-ctx.Done():
			return
		case <-v.Summoned():
			summoned = true
		case <-timer.C:
		}
		again, news := v.Settle()
		if timer.Reset(again); (summoned || news) && v.Attends() {
			p.attend(claim.Only(v.Index)).succeeds(ctx)
		}
	}
}

// succeeds waits for the outcome of an errand to one node.
func (e *errand) succeeds(ctx context.Context) bool {
	select {
	case o := <-e.outcomes:
		return o.ok
	case <-ctx.Done():
		return false
	}
}

// Leave ends the check-ins, and takes the client off the rolls and the lists. No lease may be left. It gives a node that much
// time, or what is left of a brief outage. After an outage as long as the guard, no copy is fresh, and it does not wait.
func (p *Panel) Leave(patience time.Duration) {
	p.checker.stop()
	p.checker.running.Wait()
	var unlisting sync.WaitGroup
	defer unlisting.Wait()
	unlisting.Go(func() { p.unlist(patience) })
	p.Each(func(v *voter.Voter) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		giveUp := time.AfterFunc(patience, func() {
			time.AfterFunc(p.mayBeBackFor(v), cancel)
		})
		defer giveUp.Stop()
		for due := v.Leave(); due && p.downFor(v) < p.settings.Guard; {
			_, _ = v.Settle() // What it leaves goes with its report.
			if p.attend(claim.Only(v.Index)).succeeds(ctx) {
				if _, news := v.Settle(); !news { // The message may have found a new life.
					return
				}
			}
			select {
			case <-time.After(leaveRetry):
			case <-ctx.Done():
				return
			}
		}
	})
}

// mayBeBackFor is what is left of a brief outage, if v's connection has lately broken.
func (p *Panel) mayBeBackFor(v *voter.Voter) time.Duration {
	now := p.settings.Now().Mono
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.sites[v.Index].brokeAt+briefOutage, now) - now
}

func (p *Panel) downFor(v *voter.Voter) time.Duration {
	now := p.settings.Now().Mono
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.down.Has(v.Index) {
		return 0
	}
	return now - p.sites[v.Index].downAt
}
