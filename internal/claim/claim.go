// Package claim holds the rules that keep two holders apart. It does no I/O,
// reads no clock and takes no lock, so its tests can try every order of events.
//
// A claim is what one attempt knows of the nodes: a deadline for each, before
// which that node grants no rival. Whoever has live deadlines on a majority holds
// the lock, and since two majorities share a node, nobody else does.
//
// Events are methods that take the time. What the caller must do about them
// gathers in Effects, which it collects after each event or group of events.
package claim

import (
	"cmp"
	"time"
)

// Terms are what a lock asks for. A claim never changes them.
type Terms struct {
	TTL     time.Duration
	Fixed   bool // The lease ends after TTL.
	MinHold time.Duration
	MaxHold time.Duration // 0 means no limit.
	Guard   time.Duration
	// Validity is how long a grant of FirstLife may be trusted.
	Validity time.Duration
	// Size is the semaphore's, if its holders must be counted. That is so with more than one node.
	Size int
}

// FirstLife is what an acquire asks for, a minimum hold aside.
func (t *Terms) FirstLife() time.Duration { return min(t.TTL, cmp.Or(t.MaxHold, t.TTL)) }

// Phase is where a claim is in its life. It only moves forward: from Asking
// perhaps to Held, and then to one of the rest, for good.
type Phase uint8

// The phases.
const (
	Asking Phase = iota
	Held
	Abandoned // It never won.
	GivenUp   // Its holder ended it.
	Expired   // Its validity ran out.
	Gone      // Too few nodes still have its key.
	Revoked   // ForceUnlock took it away.
	Closed    // Its client was closed.
)

// Effects are what the caller must do, once it has unlocked.
type Effects struct {
	Wake  bool // The lock call should look at its progress.
	Ended bool // The lease has just ended; the Phase says why.
	Renew bool // A renewal should be sent.
	// Review asks for a call of Claim.Review at Due. One up to Slack sooner does as well.
	Review     bool
	Due, Slack time.Duration
}

// Claim is one attempt's state. It is not safe for concurrent use.
type Claim struct {
	terms     *Terms
	phase     Phase
	effects   Effects
	rule      *Rule
	deadlines []Instant // By node.
	onTrial   []Instant // The same from nodes on trial; nil until one answers.
	limited   []promise // The same that are cut short by a Limit; nil until one is.
	owed      NodeSet   // The nodes that have lost their data, and have not had the key back.
	sends     [2]send   // The latest acquires, which a hand-off may name.
	asking    *Desk     // Nil after that phase.
	lease
}

// Claim returns one that no node has answered. The claim before it at this desk must have left the phase Asking.
func (d *Desk) Claim(terms *Terms, rule *Rule) Claim {
	*d = Desk{offers: append(d.offers[:0], make([]Offer, rule.Nodes)...)}
	return Claim{terms: terms, rule: rule, deadlines: make([]Instant, rule.Nodes), asking: d}
}

// Follow changes the rule. What a lease has been promised stands, but it is
// extended only by the new rule.
func (c *Claim) Follow(rule *Rule) { c.rule = rule }

// Phase is as of the last event. To bring it up to date, call Tick.
func (c *Claim) Phase() Phase { return c.phase }

// TakeEffects returns the effects of the events since it was last called.
func (c *Claim) TakeEffects() Effects {
	effects := c.effects
	c.effects = Effects{}
	return effects
}

// Tick ends the lease if its time is up, and reports whether it is still held.
// Every event that could move a deadline ticks first, so no lease comes back.
func (c *Claim) Tick(now Instant) (held bool) {
	if c.phase == Held && !c.until.After(now) {
		c.end(now, Expired)
	}
	return c.phase == Held
}

// Vote is a node's promise to grant no rival before Until.
type Vote struct {
	Until  Instant
	Offer  Offer
	Weight Weight
	// Outlast is a moment that the node's deadline must last past, if it is to be extended.
	Outlast Instant
	Limit   Limit // Nil if there is none.
}

// Weight says how far a vote counts.
type Weight uint8

// The weights.
const (
	Full        Weight = iota
	OnlyExtends        // It starts no deadline, as the node may have granted a rival and forgotten.
	OnTrial            // It starts only a deadline for Rule.Enough's "every node".
)

// Confirm takes the same vote from each of nodes, and reports whether all count.
func (c *Claim) Confirm(now Instant, nodes NodeSet, vote Vote) (counts bool) {
	if c.owed &^= nodes; c.phase != Asking && !c.Tick(now) {
		return true // The nodes did their part, but there is nothing to extend.
	}
	counts, vote.Until = true, vote.Until.onPresentWall(now)
	for i := range nodes.All() {
		counts = c.confirm(now, i, vote) && counts
	}
	if c.phase == Held {
		c.until = later(c.until, c.validUntil(now), now)
	} else if c.Live(now).Count() >= c.quorum() {
		c.effects.Wake = true
	}
	return counts
}

func (c *Claim) confirm(now Instant, i int, vote Vote) bool {
	wasLive, counts, until, onTrial := c.isLive(now, i), false, vote.Until, false
	if vote.Limit != nil {
		until = Earlier(until, vote.Limit.Until())
	}
	carries := func(old Instant) bool { return vote.Outlast == (Instant{}) || old.After(vote.Outlast) }
	if carries(c.deadlines[i]) {
		c.deadlines[i], counts = confirmed(c.deadlines[i], until, now, vote.Weight != Full)
	}
	if !counts && (vote.Weight == OnTrial || vote.Weight == OnlyExtends && c.onTrial != nil && carries(c.onTrial[i])) {
		if onTrial = true; c.onTrial == nil {
			c.onTrial = make([]Instant, len(c.deadlines))
		}
		c.onTrial[i], counts = confirmed(c.onTrial[i], until, now, vote.Weight == OnlyExtends)
	}
	if counts && until != vote.Until {
		c.keepPromise(now, i, promise{vote.Until, vote.Limit, onTrial})
	}
	if counts && c.phase == Asking {
		if wasLive {
			vote.Offer = c.asking.offers[i].merge(vote.Offer)
		} else { // Its seat may be a new one.
			c.asking.reading, c.asking.counted = c.asking.reading&^Only(i), c.asking.counted&^Only(i)
		}
		c.asking.offers[i] = vote.Offer
	}
	return counts
}

func (c *Claim) forget(i int) {
	if c.deadlines[i] = (Instant{}); c.onTrial != nil {
		c.onTrial[i] = Instant{}
	}
	if c.limited != nil {
		c.limited[i] = promise{}
	}
}

// KeyGone takes the word of nodes that they no longer have the key.
func (c *Claim) KeyGone(now Instant, nodes NodeSet) {
	counted := c.Tick(now) && c.Live(now)&nodes != 0
	for i := range nodes.All() {
		c.forget(i)
	}
	if !counted { // What was promised stands, even if the rule has changed since.
		return
	}
	if until := c.validUntil(now); until.After(now) {
		c.until = until
		c.planReview()
	} else {
		c.end(now, Gone)
	}
}

// Revoke takes ForceUnlock's word. A claim that is still asking can no longer win.
func (c *Claim) Revoke(now Instant) {
	if c.phase == Asking {
		c.asking.revoked, c.effects.Wake = true, true
	}
	c.End(now, Revoked)
}

// End ends a lease that is still held, for that reason.
func (c *Claim) End(now Instant, reason Phase) {
	if c.Tick(now) {
		c.end(now, reason)
	}
}

func (c *Claim) end(now Instant, reason Phase) {
	c.phase = reason
	c.effects = Effects{Ended: true}
	if c.until.After(now) {
		c.until = now
	}
}

// Live returns the nodes with a live deadline.
func (c *Claim) Live(now Instant) (nodes NodeSet) {
	for i := range c.deadlines {
		if c.isLive(now, i) {
			nodes |= Only(i)
		}
	}
	return nodes
}

func (c *Claim) isLive(now Instant, i int) bool {
	return c.deadlines[i].After(now) || c.onTrial != nil && c.onTrial[i].After(now)
}

// enough reports whether some live nodes would do for a lease.
func (c *Claim) enough(now Instant, nodes NodeSet) bool {
	proven := nodes
	for i := range c.onTrial {
		if !c.deadlines[i].After(now) {
			proven &^= Only(i)
		}
	}
	return c.rule.Enough(nodes, proven)
}

func (c *Claim) validUntil(now Instant) Instant {
	return c.rule.validUntil(c.deadlines, c.onTrial, now)
}

func (c *Claim) quorum() int { return Majority(len(c.deadlines)) }
