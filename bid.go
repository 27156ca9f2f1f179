package redlock

// One lock call: asking the nodes, and turning a majority into a lease.
// try.go and wait.go decide what to do when there is none.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// bid is what a claim needs only until it wins. It is guarded by claim.mu.
type bid struct {
	signal  chan struct{}
	offers  []offer // By node; meaningful while its deadline is live.
	woken   bool    // A node has said that it is worth asking again.
	revoked bool
}

// acquisition is one lock call. It keeps its ticket over all its attempts, and
// belongs to the caller's goroutine, but for its place.
type acquisition struct {
	lock    *lock
	values  context.Context // For the lease.
	attempt attempt
	claim   *claim // The present attempt; nil between two.
	bid     bid
	round   *round // The attempt's latest.
	queued  bool   // The attempt may be in the nodes' queues.
	cutOff  bool   // Its latest round did not reach a majority.
	resumes *handle

	slot     int           // The permit to ask for.
	leapt    int           // How many slots it has moved on by.
	patience time.Duration // Grows with each split vote.
	holdUp   error         // Why it has not won so far.

	place
}

func newAcquisition(ctx context.Context, l *lock) *acquisition {
	a := &acquisition{
		lock:     l,
		values:   ctx,
		attempt:  attempt{arrival: l.client.arrivals.next(l.client.now())},
		bid:      bid{signal: make(chan struct{}, 1), offers: make([]offer, len(l.client.links))},
		patience: time.Millisecond,
	}
	if l.permits > 1 {
		a.slot = rand.IntN(l.permits)
	}
	return a
}

// send posts an acquire of the present attempt, starting one if there is none.
// If it only queues, so that it grants nothing, its answers are ignored.
func (a *acquisition) send(verb arg, grants bool) *round {
	l, began := a.lock, time.Now()
	now := a.lock.client.now()
	proposal := l.client.fences.next(now)
	fresh := a.claim == nil
	if fresh {
		a.attempt.number++
		a.claim = &claim{lock: l, bid: &a.bid, deadlines: make([]instant, len(a.bid.offers))}
		a.bid.revoked, a.queued = false, false
	}
	c, value := a.claim, l.value(a.attempt, proposal, a.slot)
	if fresh {
		c.owner = ownerOf(value)
		l.client.register(c)
	}
	r := a.bidRound(verb, value, proposal, now)
	r.grants, r.heavy = grants, a.holdUp != nil
	if !grants {
		r.claim, r.signal = nil, nil
	}
	c.mu.Lock()
	c.sends[0], c.sends[1] = send{proposal, now}, c.sends[0]
	a.bid.woken = a.bid.woken && !grants
	c.mu.Unlock()
	a.post(r, began)
	return r
}

func (a *acquisition) bidRound(verb arg, value string, fence uint64, now instant) *round {
	l, life := a.lock, a.lock.firstLife()
	return &round{
		operation: operation{
			target: &l.target, verb: verb, value: value, life: l.client.lifeArg(max(life, l.minHold)),
			validity: l.client.validity(life), fence: fence, slot: a.slot,
		},
		client: l.client, sent: now, claim: a.claim, signal: a.bid.signal,
	}
}

func (a *acquisition) post(r *round, began time.Time) {
	c := a.claim
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	c.value = r.value
	c.touched |= r.post(began, everyNode, 0)
	a.round = r
}

// standing is how an attempt is doing.
type standing struct {
	holding  nodeSet // The nodes with a live grant, of whichever slot.
	majority bool    // Of one slot.
	woken    bool
	revoked  bool
}

func (a *acquisition) standing() standing {
	c := a.claim
	c.mu.Lock()
	defer c.mu.Unlock()
	s := standing{holding: c.live(a.lock.client.now()), woken: a.bid.woken, revoked: a.bid.revoked}
	_, agreeing := leadingSlot(a.bid.offers, s.holding)
	s.majority = agreeing.count() >= a.lock.client.quorum && !s.revoked
	return s
}

// ask runs an acquire round, and reports whether the attempt has a majority.
// It returns as soon as more answers cannot matter. An impatient caller also
// gives up on the last nodes a while after a majority has answered.
func (a *acquisition) ask(ctx context.Context, verb arg, impatient bool) (bool, error) {
	client := a.lock.client
	if !client.tryAdmit() {
		a.announceLined() // The previous head must not wait as long.
		if client.admit(ctx) != nil {
			return false, a.interrupted(ctx)
		}
	}
	defer client.dismiss()
	r := a.send(verb, true)
	a.announceLined()
	var stragglers <-chan time.Time
	for {
		if client.closed.Load() {
			return false, ErrClosed
		}
		if done := ctx.Done(); done == nil && stragglers == nil {
			<-a.bid.signal
		} else {
			select {
			case <-a.bid.signal:
			case <-stragglers:
				return a.standing().majority, nil
			case <-done:
				return false, a.interrupted(ctx)
			}
		}
		// The tally first: an answer reaches the claim before it is counted.
		votes := r.tally()
		switch s := a.standing(); {
		case s.majority:
			return true, nil
		case votes.complete(), votes.unreachable(), votes.lost() && votes.reached():
			return false, nil
		case stragglers == nil && (votes.won() || impatient && votes.reached()):
			stragglers = time.After(a.grace())
		}
	}
}

// grace is a few round trips: time enough for what is under way to arrive.
func (a *acquisition) grace() time.Duration {
	return max(2*(a.lock.client.now().mono-a.round.sent.mono), a.patience)
}

// conclude begins the lease of an attempt that has a majority. If the fence is
// not proven, or much of the validity is spent, it takes one more round. It
// reports false if that fails, and the attempt must then be given up.
func (a *acquisition) conclude(ctx context.Context) (bool, error) {
	client := a.lock.client
	fence, begun := a.begin(2 * client.validity(a.lock.firstLife()) / 3)
	if begun {
		return true, nil
	}
	began := time.Now()
	if fence == 0 {
		fence = client.fences.next(a.lock.client.now())
	}
	r := a.bidRound(verbConfirm, a.lock.value(a.attempt, fence, a.slot), fence, a.lock.client.now())
	r.heavy = true
	a.post(r, began)
	err := r.await(ctx, func(votes tally) bool {
		if votes.won() {
			_, begun = a.begin(1)
		}
		return begun || votes.lost() || votes.complete() || client.closed.Load()
	})
	switch {
	case err != nil:
		return false, a.interrupted(ctx)
	case !begun && client.closed.Load():
		return false, ErrClosed
	case !begun:
		a.holdUp = r.noQuorum("confirmed the grant")
	}
	return begun, nil
}

// begin starts the lease if its fence is proven and at least so much validity is
// left. It fixes a.slot, and returns the proven fence or 0.
func (a *acquisition) begin(least time.Duration) (fence uint64, begun bool) {
	c, client := a.claim, a.lock.client
	c.mu.Lock()
	defer c.mu.Unlock()
	now := a.lock.client.now()
	slot, holding := leadingSlot(a.bid.offers, c.live(now))
	if holding.count() < client.quorum || a.bid.revoked || client.closed.Load() {
		return 0, false
	}
	a.slot = slot
	for i := range c.deadlines {
		if !holding.has(i) {
			c.deadlines[i] = instant{}
		}
	}
	fence = provenFence(a.bid.offers, holding, client.quorum)
	until := validUntil(c.deadlines, client.quorum, now)
	if fence == 0 || fence >= 1<<fenceBits || until.since(now) < least {
		return fence, false
	}
	if fence != a.round.fence || slot != a.round.slot {
		c.value = a.lock.value(a.attempt, fence, slot)
	}
	c.bid, c.fence, c.slot, c.until = nil, fence, slot, until
	c.beginTenure(a.values, now, holding.count() < len(c.deadlines))
	return fence, true
}

// abandon ends the present attempt, which still has to be released, and
// unregistered unless the next takes its place.
func (a *acquisition) abandon() *claim {
	c := a.claim
	c.mu.Lock()
	c.bid = nil
	c.mu.Unlock()
	a.claim = nil
	return c
}

// withdraw undoes the present attempt, if there is one, without waiting.
// Silence is not refusal, so only a node that clearly refused is spared.
func (a *acquisition) withdraw() {
	if a.claim == nil {
		return
	}
	var refused nodeSet
	if !a.queued && a.round.grants {
		_, answers := a.round.snapshot()
		for i, answer := range answers {
			if answer.refusal == refusedHeld {
				refused = refused.with(i)
			}
		}
	}
	c := a.abandon()
	a.lock.client.unregister(c)
	c.release(refused, a.resumes.restore)
}

// interrupted is the error of a call whose context has ended.
func (a *acquisition) interrupted(ctx context.Context) error {
	holdUp := a.holdUp
	switch {
	case holdUp != nil:
	case a.round == nil:
		holdUp = fmt.Errorf("%w: the nodes are behind with earlier calls", ErrNoQuorum)
	default:
		holdUp = a.judge().err
	}
	return fmt.Errorf("%w: %w", contextError(ctx), holdUp)
}

// losePatience doubles the time allowed for a split vote to settle, and returns
// a random part of it, by which rivals fall out of step.
func (a *acquisition) losePatience() time.Duration {
	a.patience = min(2*a.patience, pollInterval)
	return a.patience/2 + rand.N(a.patience/2)
}
