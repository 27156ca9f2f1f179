package redlock

// A claim is one attempt's standing on the nodes: a deadline for each, before
// which that node grants no rival. Whoever has live deadlines on a majority holds
// the lock, and since two majorities share a node, nobody else does.
//
// It is bidding (bid.go), then perhaps held (tenure.go), then over for good. Its
// owner is never used again, so a late release can never hit a later attempt.

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

type claim struct {
	lock  *lock
	owner string

	// sendMu is held while a round is posted, so that nothing is queued behind
	// the release. It is taken before mu.
	sendMu  sync.Mutex
	value   arg     // The latest that its bid sent; constant once it is held.
	touched nodeSet // The nodes that may have run something for it.

	mu        sync.Mutex
	held      bool
	holdGrew  bool // The minimum hold is longer than what the acquire wrote.
	deadlines []instant
	sends     [2]send // The latest acquires, which a hand-off may name.
	bid       *bid    // Set while it is bidding.
	tenure
}

// send is an acquire that may have left a queue entry. Its proposal identifies it.
type send struct {
	proposal uint64
	at       instant
}

func (c *Client) register(claim *claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.claims[ticketOf(claim.owner)] = claim
}

func (c *Client) unregister(claim *claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ticket := ticketOf(claim.owner); c.claims[ticket] == claim {
		delete(c.claims, ticket)
	}
}

func (c *Client) allClaims() []*claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.claims))
}

func (c *Client) validity(life time.Duration) time.Duration {
	return validity(life, c.config.RestartGuard, c.config.DriftFactor)
}

// hear applies node i's answer to an acquire or a renewal, and returns it as it counts.
func (c *claim) hear(r *round, i int, a answer) answer {
	switch {
	case a.err != nil, a.refusal == refusedHeld:
		// A refusal may be older than a hand-off that overtook it, so it clears nothing.
	case a.refusal == refusedRevoked:
		c.revoke()
	case a.refusal == refusedGone:
		if a.guard == nil {
			c.clear(i)
		}
	case a.report != nil:
		return answer{err: nonsense(a.report)}
	default:
		o := offer{floor: unknownFloor, fence: r.fence, slot: r.slot}
		if a.offer != nil {
			o = a.offer.asOf(r.sent, c.lock.client.config.RestartGuard)
			c.lock.client.fences.observe(max(o.floor, o.fence))
			if o.slot == sameSlot {
				o.slot = r.slot
			}
		} else if r.grants {
			o.floor = r.fence - 1
		}
		if c.confirm(i, r.sent.add(r.validity), o, a.guard != nil) {
			break
		}
		if a.guard != nil {
			return answer{err: a.guard}
		}
		return answer{err: errLate}
	}
	return a
}

// confirm takes node i's promise to keep the key until then, and reports whether it counts.
func (c *claim) confirm(i int, promised instant, o offer, guarded bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.lock.client.now()
	if c.bid == nil && (!c.valid(now) || o.slot != c.slot) {
		return true // The node did its part, but there is nothing to extend.
	}
	old := c.deadlines[i]
	if c.bid != nil && c.bid.offers[i].slot != o.slot {
		old = instant{}
	}
	deadline, counts := confirmed(old, promised, now, guarded)
	if !counts {
		return false
	}
	c.deadlines[i] = deadline
	if c.bid == nil {
		c.until = later(c.until, validUntil(c.deadlines, majority(len(c.deadlines)), now), now)
		return true
	}
	if old.after(now) {
		o = c.bid.offers[i].merge(o)
	}
	c.bid.offers[i] = o
	if c.live(now).count() >= c.lock.client.quorum {
		nudge(c.bid.signal)
	}
	return true
}

// clear forgets an unguarded node that no longer has the key.
func (c *claim) clear(i int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.lock.client.now()
	wasValid := c.valid(now)
	c.deadlines[i] = instant{}
	if !wasValid {
		return
	}
	if until := validUntil(c.deadlines, c.lock.client.quorum, now); until.after(now) {
		c.until = until
		c.reschedule()
	} else {
		c.end(now, errGone)
	}
}

// live returns the nodes with a live deadline. It needs c.mu.
func (c *claim) live(now instant) (nodes nodeSet) {
	for i, deadline := range c.deadlines {
		if deadline.after(now) {
			nodes = nodes.with(i)
		}
	}
	return nodes
}

// receive acts on a message from a node; lua/value.lua sends them. All are
// hints, since any may be lost, and each names the attempt that it is for.
func (c *Client) receive(from *link, payload string) {
	const grantFields = 6 // grant, owner, the record's id, the entry's proposal, previous mark, fence.
	fields := strings.SplitN(payload, " ", grantFields)
	if len(fields) < 2 || len(fields[1]) != ownerEnd-ownerStart {
		return
	}
	word, owner := fields[0], fields[1]
	c.mu.Lock()
	claim, recordID := c.claims[ticketOf(owner)], from.recordID
	c.mu.Unlock()
	switch {
	case claim == nil:
		// A grant to an abandoned attempt is given back by that attempt's release.
		// One to a lease that has ended must stand: it may be a minimum hold's.
	case word == "revoke":
		if claim.owner == owner {
			claim.revoke()
		}
	case word == "grant" && claim.owner == owner && len(fields) == grantFields && fields[2] == recordID:
		var numbers numberReader
		proposal, o := numbers.read(fields[3]), offer{floor: numbers.read(fields[4]), fence: numbers.read(fields[5])}
		if !numbers.bad {
			claim.takeOver(from.index, proposal, o)
		}
	default:
		claim.wake() // Also for an earlier attempt, whose give-back leaves the key free.
	}
}

// takeOver counts a hand-off. Its validity runs from the acquire that wrote the
// queue entry, the last moment of ours that the grant provably followed.
func (c *claim) takeOver(i int, proposal uint64, o offer) {
	client := c.lock.client
	client.fences.observe(max(o.floor, o.fence))
	c.mu.Lock()
	sends, bid := c.sends, c.bid
	c.mu.Unlock()
	for _, s := range sends {
		if s.proposal != proposal {
			continue
		}
		if c.confirm(i, s.at.add(client.validity(c.lock.firstLife())), o.asOf(s.at, client.config.RestartGuard), false) {
			if bid != nil {
				nudge(bid.signal)
			}
			return
		}
	}
	c.wake() // An acquire will find the key.
}

// releaseRound makes a round that calls c.busy.Done when it is complete.
func (c *Client) releaseRound(t *target, value arg, now instant) *round {
	return &round{
		operation: operation{target: t, verb: verbRelease, value: value, fence: c.fences.next(now)},
		client:    c,
		sent:      now,
		part:      partRelease,
	}
}

// release posts the last round of a claim that is over, as shaped by adjust, to
// all but the nodes in skip. The caller must have entered the client.
func (c *claim) release(skip nodeSet, adjust func(*round)) *round {
	client, now := c.lock.client, time.Now()
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	r := client.releaseRound(&c.lock.target, c.value, client.now())
	if adjust != nil {
		adjust(r)
	}
	if skip.count() < len(client.links) {
		client.busy.Add(1)
		r.post(now, ^skip, c.touched)
	}
	return r
}

// revoke gives the claim up at ForceUnlock's word. Its contexts end before the
// release is written, and nothing is written under c.mu.
func (c *claim) revoke() {
	c.mu.Lock()
	now := c.lock.client.now()
	wasValid := c.valid(now)
	if wasValid {
		c.end(now, errRevoked)
	} else if c.bid != nil {
		c.bid.revoked = true
		nudge(c.bid.signal)
	}
	c.mu.Unlock()
	if client := c.lock.client; wasValid && client.enter() {
		c.release(0, nil)
		client.busy.Done()
	}
}

func (c *claim) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bid != nil {
		c.bid.woken = true
		nudge(c.bid.signal)
	}
}

// interrupt tells the claim that the client is closing.
func (c *claim) interrupt() {
	c.wake()
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := c.lock.client.now(); c.valid(now) {
		c.end(now, errShutDown)
	}
}
