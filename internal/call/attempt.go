package call

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/watchdog"
	"github.com/redlock/redlock/internal/wire"
)

// An attempt is one try at a lock under an owner of its own, and the leases that
// come of it if it wins. Its claim decides what each event means. This file feeds
// the claim under the attempt's mutex, and acts on the effects after unlocking.
//
// An owner is never used again for a name, so a late release can never hit a later attempt.

var (
	errLate    = errors.New("answered so late that the lease had already expired: use a longer TTL")
	errLostKey = errors.New("has lost the key of a lease that may still be valid")
)

type attempt struct {
	lock    *Spec
	owner   wire.Owner // Constant once something has been sent.
	visit   watchdog.Entry
	reached claim.NodeSet        // The panel's: the nodes that may have run something for it.
	changed atomic.Pointer[Spec] // Set under mu, by Downgrade and Proclaim.
	over    atomic.Bool          // It was abandoned, or its leases have ended.

	mu    sync.Mutex
	claim claim.Claim
	win   claim.Win // Constant once it is held.

	// While it asks.
	signal      chan struct{} // Wakes its lock call.
	mayShare    bool          // It is its call's first, and may take the owner of one that leaves with it.
	latest      *Round        // No earlier acquire may be sent any more.
	firstWriter uint64        // For a reader: the earliest arrival of another kind that a node has in line, or 0.
	sent        bool          // Something has left for the nodes.
	origin      string        // That of its values. It is constant once something has been sent.

	// Once it is held.
	first    Lease
	active   int32   // How many leases have not ended.
	sharers  int32   // How many leases are not yet unlocked.
	holdGrew bool    // The minimum hold is longer than what the acquire wrote.
	others   []Lease // Those of the readers that share the grant.
	turns    turns
	loss     error       // Made by lossErr.
	endings  []error     // Of the readers that have ended since mu was locked, if they share the grant.
	finished []*contexts // Of the leases that have ended since mu was locked.
}

func (c *call) newAttempt() *attempt {
	l := c.lock
	a := &attempt{lock: l, signal: c.signal, claim: c.desk.Claim(&l.Terms, &l.Part.View().Rule)}
	a.visit.Lease, a.first.attempt = a, a
	l.Engine.register(a, c.owner)
	return a
}

// enter locks a, and returns the time. Nothing between it and leave may block,
// take another lock or run users' code.
func (a *attempt) enter() claim.Instant {
	a.mu.Lock()
	a.claim.Follow(&a.lock.Part.View().Rule)
	now := a.lock.Engine.Now()
	a.claim.Lift(now)
	return now
}

// leave unlocks a, and carries out what has been decided meanwhile. When it
// returns, the contexts of the leases that ended meanwhile have ended too.
func (a *attempt) leave(now claim.Instant) {
	effects, signal, until := a.claim.TakeEffects(), a.signal, a.claim.Until()
	var loss error
	phase, held := a.claim.Phase(), a.claim.Age(now)
	if effects.Ended {
		a.lock.Part.leaveKey(now.Mono, a.claim.HoldLeft(now))
		if phase == claim.Closed { // The work under it may still be running.
			a.lock.Part.leaveKey(now.Mono, a.claim.Life(now))
		}
		a.over.Store(true)
		if loss = a.lossErr(); loss != nil {
			a.first.finish(loss)
			a.turns.finish(loss)
			for i := range a.others {
				a.others[i].finish(loss)
			}
		}
	}
	finished, endings, shared := a.finished, a.endings, a.others != nil
	a.finished, a.endings = nil, nil
	a.mu.Unlock()

	engine := a.lock.Engine
	for _, contexts := range finished {
		contexts.end()
	}
	if effects.Wake {
		node.Nudge(signal)
	}
	if effects.Review {
		engine.Watchdog.Schedule(&a.visit, effects.Due, effects.Slack)
	}
	if effects.Renew {
		a.renew(until, nil)
	}
	for _, ending := range endings {
		engine.Report.Ended(a.lock, held, ending)
	}
	if effects.Ended {
		if !shared {
			engine.Report.Ended(a.lock, held, loss)
		}
		engine.Watchdog.Forget(&a.visit)
		engine.unregister(a)
	}
	// The nodes keep such a lock from rivals until they hear that its holder has stopped.
	// Its contexts have ended by now: Lease.Context promises that.
	if effects.Ended && (phase == claim.Revoked || phase == claim.Gone) && engine.Enter() {
		a.release(now, wire.Release).postRelease()
		engine.Busy.Done()
	}
}

// held is the lock as it is held now.
func (a *attempt) held() *Spec { return cmp.Or(a.changed.Load(), a.lock) }

// lossErr is why the leases were lost, or nil if they were not. It needs a.mu.
func (a *attempt) lossErr() error {
	if a.loss == nil {
		a.loss = a.lock.Engine.Report.Failed("hold", a.lock.Name, lossReasons[a.claim.Phase()])
	}
	return a.loss
}

// Visit is the watchdog's.
func (a *attempt) Visit(force bool) {
	reachable := a.lock.Part.Reachable()
	now := a.enter()
	a.claim.Review(now, force, reachable)
	a.leave(now)
}

// receive acts on a message from a node.
func (a *attempt) receive(from int, m wire.Message, trustedSince time.Duration, terms voter.Terms) {
	if m.News == wire.NewsRevoke {
		if m.Owner == a.owner {
			a.revoke()
		}
		return
	}
	a.lock.Engine.fences.observe(max(m.Floor, m.Fence))
	now := a.enter()
	if m.News == wire.NewsGrant && m.Owner == a.owner && !a.lock.Part.View().Outlived(terms.Era).Has(from) {
		a.claim.HandOff(now, from, m.Proposal, a.offerOf(m.Grant, now), trustedSince, terms.Limit)
	} else {
		a.claim.Wake()      // Also for an earlier attempt, whose give-back leaves the key free.
		a.claim.Spread(now) // A holder is woken when a node has room for it.
	}
	a.leave(now)
}

// offerOf takes a node's grant. It needs a.mu.
func (a *attempt) offerOf(grant wire.Grant, now claim.Instant) claim.Offer {
	if grant.FirstWriter != 0 {
		a.firstWriter = min(cmp.Or(a.firstWriter, grant.FirstWriter), grant.FirstWriter)
	}
	least, _ := a.lock.Part.fenceLead(now)
	offer := claim.Offer{Floor: max(grant.Floor, least), Fence: grant.Fence, Since: grant.Since}
	if a.lock.Terms.Size > 0 {
		offer.Company = claim.Company{Digest: grant.Digest, Lapses: grant.Lapses, Quiet: a.lock.Engine.Validity(grant.Quiet)}
		if a.lock.Part.View().CalledAt > now.Mono-2*wire.Quiet { // The node does not know of the lapses before its loss.
			offer.Company.Quiet = 0
		}
	}
	return offer
}

// revoke gives the attempt up at ForceUnlock's word.
func (a *attempt) revoke() {
	now := a.enter()
	a.claim.Revoke(now)
	a.leave(now)
}

// interrupt tells the attempt that the client is closing.
func (a *attempt) interrupt() {
	now := a.enter()
	a.claim.Wake()
	a.claim.End(now, claim.Closed)
	a.leave(now)
}

// value returns what the attempt writes, if it holds l.
func (a *attempt) value(l *Spec, win claim.Win) wire.Value {
	value := l.value(a.owner, win)
	value.Origin = a.origin
	return value
}

// newRound returns a round whose operation has the attempt's value.
func (a *attempt) newRound(now claim.Instant, verb wire.Verb, win claim.Win) *Round {
	l := a.held()
	r := l.Part.NewRound(now, wire.Op{Verb: verb, Names: l.Names, Value: a.value(l, win)})
	r.Reached, r.Locks, r.Obsolete = &a.reached, true, &a.over
	return r
}

// hear applies an answer to an acquire or a renewal, and returns it as it counts.
func (a *attempt) hear(r *Round, nodes claim.NodeSet, answer voter.Answer) voter.Answer {
	if answer.Plain() && a.over.Load() { // The last nodes often answer after the unlock.
		return answer
	}
	engine := a.lock.Engine
	vote, grant := claim.Vote{Until: r.sent.Add(r.validity), Limit: answer.Limit}, wire.Grant{Floor: claim.UnknownFloor, Fence: r.Value.Fence}
	if r.Verb != wire.Confirm { // A plain yes says that the name's mark was lower, and that nobody else was there.
		grant.Floor, grant.Terms = grant.Fence-1, wire.Alone
	}
	cause := errLate
	if doubt := answer.Doubt; doubt != nil {
		vote.Weight, vote.Outlast, cause = doubt.Weight, doubt.Outlast, doubt.Cause
		if doubt.Horizon != (claim.Instant{}) {
			vote.Until = claim.Earlier(vote.Until, doubt.Horizon.Add(engine.Validity(a.lock.Terms.Guard)))
		}
	}
	switch reply := answer.Reply; {
	case answer.Err != nil, answer.Says(wire.Held):
		if answer.Err == nil && reply.IsForeign() {
			a.lock.Part.leaveKey(r.sent.Mono, foreignMemory)
		}
		return answer // A refusal may be older than a hand-off that overtook it, so it clears nothing.
	case answer.Says(wire.Revoked):
		a.revoke()
		return answer
	case answer.Says(wire.Gone):
		now := a.enter()
		a.claim.KeyGone(now, nodes)
		a.leave(now)
		return answer
	case answer.Says(wire.Reclaimed):
		vote.Weight, cause = claim.OnlyExtends, errLostKey
	case answer.Says(wire.Granted):
		engine.fences.observe(max(reply.Floor, reply.Fence))
		grant = reply.Grant
	case reply != nil:
		return voter.Answer{Err: wire.Nonsense([]string{string(reply.Word)})}
	}
	now := a.enter()
	grant.Since = cmp.Or(grant.Since, r.Value.Since)
	vote.Offer = a.offerOf(grant, now).AsOf(r.sent, a.lock.Terms.Guard)
	if !a.claim.Confirm(now, nodes&^a.lock.Part.View().Outlived(answer.Era), vote) {
		answer = voter.Answer{Err: cause, Doubt: answer.Doubt}
	}
	a.leave(now)
	return answer
}

// asker listens to the rounds of an attempt that has not won.
type asker struct{ *attempt }

func (a asker) prepare(r *Round, now claim.Instant) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	// Only queueing must not be skipped: the give-back of the attempt before counts on it.
	if a.claim.Phase() != claim.Asking || r != a.latest && r.Verb != wire.Queue {
		return false
	}
	l := a.lock
	if r.Value.Since = now.Wall.Truncate(time.Millisecond); r.Value.Fence == 0 {
		r.Value.Fence = l.Part.proposeFence(r, now, l.Bucket)
	}
	if a.mayShare && !a.sent {
		if r.Value.Owner = l.Part.shareOwner(r.Value); r.Value.Owner != a.owner {
			l.Engine.register(a.attempt, r.Value.Owner)
		}
	}
	if detached, resumes := r.Details.(wire.Detached); resumes && l.Kind == wire.Semaphore {
		a.origin, r.Value.Origin = detached.Owner, detached.Owner
	}
	if r.Verb == wire.Take || r.Verb == wire.Queue {
		r.Entry = max(r.Entry, l.entryLife())
	}
	if r.Verb != wire.Confirm {
		a.claim.Sent(now, r.Value.Fence, r.Verb != wire.Queue)
	}
	r.sent, r.validity, a.sent = now, a.lock.Terms.Validity, true
	return true
}

func (a asker) hear(r *Round, nodes claim.NodeSet, answer voter.Answer) voter.Answer {
	if r.Verb == wire.Queue {
		return answer
	}
	return a.attempt.hear(r, nodes, answer)
}

func (asker) counted(*Round, claim.Tally, claim.Tally) {}

// renew posts a renewal of a lease that is valid until then. One without a
// signal is the watchdog's.
func (a *attempt) renew(until claim.Instant, signal chan struct{}) *Round {
	r := a.newRound(a.lock.Engine.Now(), wire.Confirm, a.win)
	r.Urgency, r.Deadline, r.listener, r.Signal = panel.Renewal, until.Mono, renewer{a}, signal
	r.Heavy = a.lock.Kind.Shared() || a.lock.Kind == wire.Multi
	r.Unhurried = signal == nil && until.Left(r.Start) > time.Second
	return r.Post()
}

// renewer listens to renewals.
type renewer struct{ *attempt }

// prepare drops the renewal if the lease is over or too near its end. Otherwise
// it has it spread to the nodes without a live deadline.
func (a renewer) prepare(r *Round, sent claim.Instant) bool {
	now := a.enter()
	defer a.leave(now)
	life := a.claim.Life(sent)
	if r.sent, r.validity = sent, a.lock.Engine.Validity(life); !a.claim.Tick(now) || r.validity <= 0 {
		return false
	}
	r.Life, r.SpreadTo = max(life, a.claim.HoldLeft(sent)), r.To&^a.claim.Live(now)
	l := a.held()
	r.Value = a.value(l, a.win)
	if l.Kind != a.lock.Kind {
		r.HandOn = a.lock.Part.proposeFence(r, sent, l.Bucket) // For the readers that it lets in.
	}
	a.claim.Renewing(sent)
	return true
}

// counted has a failed renewal tried again. A key found gone is spread again, but
// only once the round shows that the lease survives: if it is gone from a
// majority, it must stay gone.
func (a renewer) counted(r *Round, before, after claim.Tally) {
	// A failure is reported last, when every node's cause is known.
	if r.Signal == nil && (after.Won() && !before.Won() || after.Lost() && after.Complete() && !r.dropped()) {
		var failure func() error
		if !after.Won() {
			failure = func() error { return r.NoQuorum("confirmed") }
		}
		a.lock.Engine.Report.Renewed(a.lock, failure)
	}
	retry := after.Lost() && !before.Lost() && r.validity > 0
	spread := after.No > 0 && (after.Won() || after.Complete()) && r.Saying(wire.Gone)&^r.SpreadTo != 0
	if !retry && !spread {
		return
	}
	now := a.enter()
	if retry {
		a.claim.RenewalFailed(now, r.validity)
	}
	if spread {
		a.claim.Spread(now)
	}
	a.leave(now)
}
