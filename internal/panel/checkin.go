package panel

// Checking in. While a client locks, and for a guard afterwards, it confirms each
// node's address, writes its list there and attends its roll twice in every voter.Interval, or
// more often as a newcomer. A client that only reads does so when it needs to, and writes nothing.

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// leastGrace is how long a check-in waits for the last nodes once a majority has
// answered, at least. One of them may be the only one that knows of another list.
const leastGrace = 200 * time.Millisecond

type checker struct {
	*Panel
	timeout   time.Duration
	kick      chan struct{}
	replan    chan struct{} // Nudged when the next check-in may be due sooner than planned.
	rollHeard chan struct{} // Nudged at each answer of a roll.
	joined    bool          // The client has had its moment to be remembered, since it last began to lock.
	stop      context.CancelFunc
	running   sync.WaitGroup
	dialling  []atomic.Bool // By voter.
	failed    atomic.Bool   // The latest check-in reached no majority.
	written   atomic.Bool   // A node has taken the list since listedAt.
	late      claim.NodeSet // The nodes that missed the latest check-in, and are not waited for by one soon after.
	lateAt    claim.Instant
	nominated string // The servers that it last tried to vouch for, and their lives.
	tenure
}

func (c *checker) run(ctx context.Context) {
	guard := c.settings.Guard
	interval := voter.Interval(guard)
	timer := time.NewTimer(claim.Never)
	defer timer.Stop()
	// plan sets the timer for the check-in after one that began then, and reports whether that is still ahead.
	plan := func(last claim.Instant) bool {
		lasts, pace := c.spans()
		c.sender.prolong(last.Add(lasts * 3 / 4))
		wait := last.Mono + pace - c.settings.Now().Mono
		timer.Reset(wait)
		return wait > 0
	}
	for last := (claim.Instant{}); ; {
		select {
		case <-ctx.Done():
			return
		case <-c.kick:
		case <-c.replan:
			timer.Reset(0)
			continue
		case <-timer.C:
			if plan(last) { // The client has been remembered meanwhile.
				continue
			}
		}
		timer.Stop()
		began := c.settings.Now()
		use, label := c.sender.useSince(began.Add(-max(guard, interval)))
		if use != locking {
			c.retire()
		}
		if use == idle {
			continue
		}
		c.failed.Store(!c.checkIn(ctx, use, label, began))
		if use == locking {
			last = began
			plan(last)
		}
	}
}

// spans returns how long a check-in lasts on every node, and how soon the next is due.
func (c *checker) spans() (lasts, pace time.Duration) {
	lasts = voter.Interval(c.settings.Guard)
	pace = lasts / 2
	for _, v := range c.Voters {
		span, hurried := v.Span()
		if lasts = min(lasts, span); hurried {
			pace = min(pace, wire.Pause/4)
		}
	}
	return lasts, pace
}

// retire takes an idle client off the rolls, so that no roll call waits for it.
func (c *checker) retire() {
	c.joined, c.tenure = false, tenure{}
	c.giveUpPlaces()
	c.attend(c.where((*voter.Voter).Leave))
}

// nodeIsBack has new work wait for another check-in, if the last one failed.
func (c *checker) nodeIsBack() {
	if c.failed.Swap(false) {
		c.sender.uncheck()
	}
	node.Nudge(c.kick)
}

// checkIn reports whether a majority answered.
//
// New work that was waiting follows it on the wire, and so costs no round trip. But
// its answers must be judged by what all the nodes know, so each node's answers are
// held up behind that of the check-in until the others are in. Only the first locks
// of a client that joins the rolls wait until it is over.
func (c *checker) checkIn(ctx context.Context, use use, label string, began claim.Instant) (reached bool) {
	awaited, interval := c.All(), voter.Interval(c.settings.Guard)
	if use == reading {
		awaited = 0 // A wrong list misleads a read, but corrupts nothing.
	} else if c.lateAt.Add(interval).After(began) {
		awaited &^= c.late
	}
	if use == locking {
		c.witnessed, c.lockedAt = c.witnessed && c.lockedAt.Add(c.settings.Guard+interval).After(began), began
	}
	testimonies := c.askWitnesses(ctx, use == locking && c.witnessed)
	wait := patience{checker: c, began: time.Now()}
	confirmed := wait.confirmAll(ctx, awaited)
	if now := c.settings.Now(); !began.Add(interval).After(now) { // This process may have been frozen meanwhile.
		began, confirmed = now, wait.confirmAll(ctx, awaited)
	}
	unwitnessed := c.hearWitnesses(ctx, use, testimonies)
	select {
	case <-c.kick: // What it was for is in the list by now.
	default:
	}

	c.vouch(ctx)

	var rolls claim.NodeSet
	if use == locking {
		rolls = c.where(func(v *voter.Voter) bool { return v.Join(label) })
		c.attend(rolls)
	} else { // For what its errors say.
		c.attend(c.where(func(v *voter.Voter) bool { return v.State() == voter.Guarded || v.State() == voter.Unheard }))
	}
	visit := c.planVisit(use, began, rolls != 0 && !c.joined, unwitnessed)
	errand := c.newCheckIn(c.All(), visit)
	lasts, _ := c.spans()
	letWorkLeave := func(now claim.Instant) {
		c.sender.checked(use, now.Add(max(began.Add(lasts*3/4).Left(now), lasts/8)))
	}
	if rolls != 0 && !c.joined {
		defer func() {
			if c.aware = true; visit.putOff.Load() {
				return // Another check-in follows at once.
			}
			if !reached || c.awaitWelcome(ctx, began) {
				letWorkLeave(c.settings.Now())
			}
		}()
	} else if errand.leaving = letWorkLeave; !c.sender.isChecked(use, began) {
		allIn, release := context.WithTimeout(ctx, c.timeout/2)
		defer release()
		errand.holdUp = allIn.Done()
	}
	c.Submit(&errand.Request)
	answered := wait.gather(ctx, awaited&confirmed, errand.outcomes)
	if use != reading {
		c.late, c.lateAt = c.All()&^answered, began
	}
	if answered.Count() < claim.Majority(len(c.Voters)) {
		return false
	}
	c.mu.Lock()
	c.checkedIn = began.Mono
	c.updateView()
	c.mu.Unlock()
	for _, v := range c.Voters {
		if v.CheckedIn() {
			node.Nudge(c.kick)
		}
	}
	return visit.obstacle == nil
}

// outcome is whether a node did its part.
type outcome struct {
	node int
	ok   bool
}

// confirm dials v's address anew if that is due. It reports as soon as the address
// is confirmed for a while yet, so that a client in steady use waits for no dial.
func (c *checker) confirm(ctx context.Context, v *voter.Voter, outcomes chan<- outcome) {
	if c.dialling[v.Index].Swap(true) {
		outcomes <- outcome{v.Index, false}
		return
	}
	left, err := v.Confirmed(ctx)
	interval, _ := v.Span()
	early := err == nil && left > interval/4
	if early {
		defer c.dialling[v.Index].Store(false)
		outcomes <- outcome{v.Index, true}
	}
	if err == nil && left < interval*3/4 {
		err = v.Confirm(ctx, c.asker(ctx, v))
	}
	if !early {
		c.dialling[v.Index].Store(false)
		outcomes <- outcome{v.Index, err == nil}
	}
}

// patience is how long one check-in waits for the last nodes, over all its steps.
type patience struct {
	*checker
	began time.Time
}

// confirmAll returns the nodes whose address is confirmed.
func (p patience) confirmAll(ctx context.Context, awaited claim.NodeSet) claim.NodeSet {
	confirmations := make(chan outcome, len(p.Voters))
	for _, v := range p.Voters {
		p.running.Go(func() { p.confirm(ctx, v, confirmations) })
	}
	return p.gather(ctx, awaited, confirmations)
}

// gather returns the nodes that did their part, once those awaited all have an
// outcome, or a majority has done it and the grace is over.
func (p patience) gather(ctx context.Context, awaited claim.NodeSet, outcomes <-chan outcome) (ok claim.NodeSet) {
	quorum := claim.Majority(len(p.Voters))
	var grace <-chan time.Time
	for pending := p.All(); pending&awaited != 0 || ok.Count() < quorum && (ok|pending).Count() >= quorum; {
		select {
		case o := <-outcomes:
			if pending &^= claim.Only(o.node); o.ok {
				ok |= claim.Only(o.node)
			}
		case <-grace:
			return ok
		case <-ctx.Done():
			return 0
		}
		if decided := ok.Count() >= quorum || (ok|pending).Count() < quorum; decided && grace == nil {
			grace = time.After(min(max(leastGrace, time.Since(p.began)), p.timeout/4))
		}
	}
	return ok
}

// vouch ends the trial of servers that are all unused, as on first use: none of them
// can then have taken the place of a node in use. It takes two steps, so that no
// node is vouched for unless all have agreed to the same servers.
func (c *checker) vouch(ctx context.Context) {
	all := true
	var servers wire.Servers
	for i, member := range c.list().Members {
		unused, vouched := c.Voters[i].Unused()
		if !unused {
			return
		}
		all, servers = all && vouched, append(servers, member.Server)
	}
	slices.Sort(servers)
	joined, guard := fmt.Sprint(servers, c.View().Era), c.settings.Guard
	if all || joined == c.nominated {
		return
	}
	c.nominated = joined
	for _, verb := range []wire.Verb{wire.Nominate, wire.Vouch} {
		op := wire.Op{Verb: verb, Details: servers, Life: guard + voter.Interval(guard)}
		errand := newErrand(op, c.All(), func(_ int, _ claim.Instant, a voter.Answer) bool { return a.Err == nil && a.Reply == nil })
		c.Submit(&errand.Request)
		if (patience{c, time.Now()}).gather(ctx, c.All(), errand.outcomes) != c.All() {
			return
		}
	}
}

// errand is a request of the panel's own.
type errand struct {
	Request
	sent     claim.Instant
	judge    func(node int, sent claim.Instant, answer voter.Answer) (ok bool) // May be nil.
	outcomes chan outcome
	leaving  func(now claim.Instant) // May be nil.
	holdUp   <-chan struct{}         // If set, a node that answers is read no further until it is closed.
}

func newErrand(op wire.Op, to claim.NodeSet, judge func(int, claim.Instant, voter.Answer) bool) *errand {
	e := &errand{judge: judge, outcomes: make(chan outcome, to.Count())}
	op.Names = wire.NoLock
	e.Op, e.To, e.Heavy, e.Source, e.Listener = op, to, true, e, e
	e.Urgency = Renewal // With no deadline it goes first, as every vote depends on it.
	return e
}

func (e *errand) Prepare(now claim.Instant) bool {
	if e.sent = now; e.leaving != nil {
		e.leaving(now)
	}
	return true
}

func (e *errand) Answer(nodes claim.NodeSet, answer voter.Answer) {
	for node := range nodes.All() {
		e.outcomes <- outcome{node, e.judge != nil && e.judge(node, e.sent, answer)}
	}
	if e.holdUp != nil && answer.Err == nil {
		<-e.holdUp
	}
}
