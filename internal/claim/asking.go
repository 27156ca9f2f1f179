package claim

// A claim that has not won yet, and how a majority becomes a lease.

import "time"

// Desk is what a claim needs only while it is asking. Its zero value is ready.
type Desk struct {
	offers []Offer // By node; meaningful while its deadline is live.
	// The nodes that had a permit's seat when its latest census began, and those on which it has been counted.
	reading, counted NodeSet
	woken            bool
	revoked          bool
}

// send is an acquire that may have left a queue entry. Its proposal identifies it.
type send struct {
	proposal uint64
	at       Instant
}

// Progress is how a claim that is asking has done so far.
type Progress struct {
	Holding  NodeSet // The nodes with a live grant.
	Majority bool    // They are enough.
	Short    bool    // A majority agree, but the Rule asks for more.
	Woken    bool    // A node has said that it is worth asking again.
	Revoked  bool
}

// Progress needs the phase Asking.
func (c *Claim) Progress(now Instant) Progress {
	p := Progress{Holding: c.Live(now), Woken: c.asking.woken, Revoked: c.asking.revoked}
	enough := c.enough(now, p.Holding)
	p.Majority, p.Short = enough && !p.Revoked, !enough && p.Holding.Count() >= c.quorum()
	return p
}

// Sent notes an acquire that leaves now. If it may be granted, it also answers
// every wake-up so far. It needs the phase Asking.
func (c *Claim) Sent(now Instant, proposal uint64, mayGrant bool) {
	c.sends[0], c.sends[1] = send{proposal, now}, c.sends[0]
	c.asking.woken = c.asking.woken && !mayGrant
}

// Wake takes a node's word that it is worth asking again.
func (c *Claim) Wake() {
	if c.phase == Asking {
		c.asking.woken, c.effects.Wake = true, true
	}
}

// LastSent is when the latest acquire left.
func (c *Claim) LastSent() Instant { return c.sends[0].at }

// HandOff counts a grant that a node made to the queue entry with that proposal.
// Its validity runs from the acquire that wrote the entry: that is the last
// moment on our clocks that the grant is sure to follow. The node must have been
// trusted in full by then: since is the monotonic time from which it has been.
func (c *Claim) HandOff(now Instant, node int, proposal uint64, offer Offer, since time.Duration, limit Limit) {
	c.effects.Wake = c.phase == Asking
	for _, s := range c.sends {
		vote := Vote{Until: s.at.Add(c.terms.Validity), Offer: offer.AsOf(s.at, c.terms.Guard), Limit: limit}
		if s.proposal == proposal && s.at.Mono >= since && c.Confirm(now, Only(node), vote) {
			return
		}
	}
	c.Wake() // An acquire will find the key.
}

// Win is what a majority has agreed on.
type Win struct {
	Fence uint64        // 0 if none is proven.
	Since time.Duration // The latest among the offers with that fence.
}

// Begin starts the lease if a majority agrees, a permit has been counted, the fence is proven and
// at least that much validity is left. The Phase says whether it did. It needs the phase Asking.
func (c *Claim) Begin(now Instant, least time.Duration) (win Win) {
	holding := c.Live(now)
	if !c.enough(now, holding) || c.asking.revoked || !c.Counted(now) {
		return Win{}
	}
	win.Fence = provenFence(c.asking.offers, holding, func(nodes NodeSet) bool { return c.enough(now, nodes) })
	for i := range holding.All() {
		if offer := c.asking.offers[i]; offer.Fence == win.Fence {
			win.Since = max(win.Since, offer.Since)
		}
	}
	until := c.promisedUntil(now).onPresentWall(now)
	if win.Fence != 0 && win.Fence < 1<<FenceBits && until.Left(now) >= least {
		c.phase, c.asking = Held, nil
		c.beginLease(now, until, holding.Count() < len(c.deadlines))
	}
	return win
}

// Abandon ends a claim that is asking.
func (c *Claim) Abandon() { c.phase, c.asking = Abandoned, nil }
