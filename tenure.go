package redlock

// A claim that has won: how long it lasts, its renewal, and its end.

import (
	"context"
	"time"
)

// spreadDelay is how long a new lease lets the slower nodes answer before it
// spreads to those that lack its key.
const spreadDelay = 10 * time.Millisecond

// tenure is guarded by claim.mu, but for the watchdog's timing.
type tenure struct {
	fence uint64 // Constant, as is slot.
	slot  int

	began     time.Duration
	until     instant       // The end of the validity.
	askedFor  instant       // The end of a fixed TTL, or of the longest Extend.
	holdUntil time.Duration // The end of a minimum hold.
	renewAt   time.Duration
	spreadAt  time.Duration // When to see whether nodes lack the key.

	first   Lease
	inner   map[*Lease]struct{} // Re-entered, and not yet unlocked.
	active  int32               // How many leases have not ended.
	sharers int32               // How many leases are not yet unlocked.

	timing
}

// beginTenure makes c a lease. It needs c.mu, and c.until to be set.
func (c *claim) beginTenure(values context.Context, now instant, incomplete bool) {
	l, life := c.lock, c.lock.firstLife()
	sent := c.until.add(-l.client.validity(life))
	c.held, c.active, c.sharers = true, 1, 1
	c.began, c.holdUntil = now.mono, now.mono+l.minHold
	c.first.claim, c.first.values = c, values
	if l.fixed {
		c.askedFor = sent.add(life)
	}
	c.planRenewal(sent, life)
	if c.spreadAt = never; incomplete {
		c.spreadAt = now.mono + spreadDelay
	}
	c.reschedule()
}

// valid reports whether the lease is on at now, and ends it if its time is up.
// Everything that could move a deadline asks first, so none comes back. It needs c.mu.
func (c *claim) valid(now instant) bool {
	if c.held && !c.until.after(now) {
		c.end(now, errExpired)
	}
	return c.held
}

// end finishes every lease on c, as lost for that reason unless it is nil. It needs c.mu.
func (c *claim) end(now instant, reason error) {
	l := c.lock
	c.held = false
	if c.until.after(now) {
		c.until = now
	}
	err := failed("hold", l.name, reason)
	if err != nil {
		c.first.finish(err)
		for lease := range c.inner {
			lease.finish(err)
		}
	}
	l.client.watchdog.forget(c)
	l.client.unregister(c)
	l.observeEnd(now.mono-c.began, err)
}

// life is how much longer the key should last, a minimum hold aside, and
// whether that is the end of the lease. It needs c.mu.
func (c *claim) life(now instant) (life time.Duration, final bool) {
	l := c.lock
	life, final = c.askedFor.since(now), true
	if !l.fixed {
		life, final = max(life, l.ttl), false
	}
	if left := c.began + l.maxHold - now.mono; l.maxHold > 0 && left <= life {
		return left, true
	}
	return life, final
}

// planRenewal schedules what follows a confirmation of life that was sent then. It needs c.mu.
func (c *claim) planRenewal(sent instant, life time.Duration) {
	guard := c.lock.client.config.RestartGuard
	c.renewAt = renewalTime(sent.mono, min(life, guard))
	if _, final := c.life(sent); final && life <= guard {
		c.renewAt = never
	}
}

// reschedule needs c.mu, and c to be held.
func (c *claim) reschedule() {
	c.lock.client.watchdog.schedule(c, min(c.until.mono, c.renewAt, c.spreadAt))
}

// review is the watchdog's visit. It ends the lease if its time is up, and
// reports whether to renew it, as it does at once if forced.
func (c *claim) review(force bool) (renew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.lock.client.now()
	if !c.valid(now) {
		return false
	}
	renew = force || c.renewAt <= now.mono
	if c.spreadAt <= now.mono {
		c.spreadAt = never
		renew = renew || c.couldSpread(now)
	}
	if renew {
		c.renewAt = never // Until the round is sent.
	}
	c.reschedule()
	return renew
}

// couldSpread reports whether a node that answers lacks the key. It needs c.mu.
func (c *claim) couldSpread(now instant) bool {
	for i, l := range c.lock.client.links {
		if !c.deadlines[i].after(now) && !l.is(linkDown) {
			return true
		}
	}
	return false
}

// renew posts a renewal, which spreads to the nodes without a live deadline. It
// returns nil if the lease is over or too near its end. A round without a
// signal is the watchdog's.
func (c *claim) renew(signal chan struct{}) *round {
	client, began := c.lock.client, time.Now()
	now := client.now()
	c.sendMu.Lock()
	defer c.sendMu.Unlock()

	c.mu.Lock()
	life, _ := c.life(now)
	if !c.valid(c.lock.client.now()) || client.validity(life) <= 0 {
		c.mu.Unlock()
		return nil
	}
	live := c.live(now)
	r := &round{
		operation: operation{
			target: &c.lock.target, verb: verbConfirm, spreadTo: ^live,
			heavy: c.lock.kind.shared() || c.lock.kind == codeMulti || live.count() < len(c.deadlines),
			value: c.value, life: client.lifeArg(max(life, c.holdUntil-now.mono)),
			validity: client.validity(life), fence: c.fence, slot: c.slot,
		},
		client: client, sent: now, claim: c, signal: signal, part: partRenewal,
	}
	c.planRenewal(now, life)
	c.reschedule()
	c.mu.Unlock()

	c.touched |= r.post(began, everyNode, 0)
	return r
}

// holdFor lengthens the minimum hold, if need be, and writes it to the nodes.
func (c *claim) holdFor(hold time.Duration) {
	if hold <= 0 {
		return
	}
	c.mu.Lock()
	until := c.lock.client.now().mono + hold
	longer := until > c.holdUntil
	c.holdUntil, c.holdGrew = max(c.holdUntil, until), c.holdGrew || longer
	c.mu.Unlock()
	if longer {
		c.renew(make(chan struct{}, 1))
	}
}

// reviewRenewal follows each answer to a renewal. A failed one is retried. A key
// found gone is spread again, but only when the round shows that the lease
// survives: if it is gone from a majority, it must stay gone.
func (c *claim) reviewRenewal(r *round, votes tally, justDecided bool) {
	if justDecided && r.signal == nil {
		c.lock.client.watchdog.renewalDone()
	}
	// A failure is reported last, when every node's cause is known.
	if r.signal == nil && (votes.won() && justDecided || votes.lost() && votes.complete()) {
		c.lock.observeRenewal(r, votes.won())
	}
	retry := justDecided && votes.lost()
	spread := votes.no > 0 && (votes.won() || votes.complete()) && r.lostAKey()
	if !retry && !spread {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.lock.client.now()
	if !c.valid(now) {
		return
	}
	if retry {
		const triesPerSpan = 24
		c.renewAt = min(c.renewAt, now.mono+max(r.validity/triesPerSpan, time.Millisecond))
	}
	if spread {
		c.spreadAt = now.mono
	}
	c.reschedule()
}

// lostAKey reports whether a node that was believed to have the key said that it has not.
func (r *round) lostAKey() bool {
	_, answers := r.snapshot()
	for i, a := range answers {
		if a.refusal == refusedGone && !r.spreadTo.has(i) {
			return true
		}
	}
	return false
}
