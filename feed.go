package redlock

// One goroutine for each watched name looks at the nodes when one of them announces a
// change, and now and then for what nobody announces: an expiry, a holder that is not one
// of ours, a lost message. The answers also have the terms that began and ended between
// two looks, which internal/watch puts in order.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/watch"
	"github.com/redlock/redlock/internal/wire"
)

const (
	// watchEntryLife is how long the nodes go on serving a watcher that has died.
	watchEntryLife = 10 * time.Second
	// Looks are at least leastLookPause apart, and a little more for each holder.
	leastLookPause, lookPausePerHolder = 20 * time.Millisecond, 50 * time.Microsecond
	// settling is how long nodes may disagree or fail before that is reported.
	settling = 300 * time.Millisecond
	// termPatience bounds the wait for a slow node that may prove a term.
	termPatience = 500 * time.Millisecond
)

// feed follows one name, for all of the client's viewers.
type feed struct {
	*feeds
	lock           *lock
	id             wire.Owner
	began          time.Duration // Monotonic.
	stop           context.CancelFunc
	changed, heard chan struct{} // Nudged when a look is due, and by each answer to one.

	// Guarded by feeds.mu.
	viewers map[*viewer]struct{}
	asking  time.Duration // When the present step began, monotonic. Between two it is vacancyEnds.
	latest  uint64        // The number of the latest step's look.
	echoed  claim.NodeSet // The nodes whose messages have come since.

	// Only its goroutine uses these.
	log       *watch.Log
	unread    []*look       // Those with an answer that the log has not had, oldest first.
	rest      time.Duration // The longest that a node has asked for in this step.
	busy      bool          // The last step found several terms. The feed then looks without waiting for messages.
	shown     *scene
	lastSole  wire.Holder   // The latest exclusive holder that it has shown.
	unsettled time.Duration // Since when, monotonic, it has had nothing to show; or Never.
	// vacancyEnds is when a gap after a leader stops being brief; or Never, once a look has followed that or a leader is shown.
	// A look is due then, since in a crowd the message of the next leader can come later.
	vacancyEnds time.Duration
}

// look is one Watch on all nodes.
type look struct {
	*call.Round
	wire.Look
	read, behind claim.NodeSet // The nodes whose answer the log has had, and those of them that have more terms.
}

func (f *feed) run(ctx context.Context) {
	c, part := f.lock.client, f.lock.Part
	for ctx.Err() == nil {
		least, most := f.step(ctx)
		f.end()
		if f.vacancyEnds != claim.Never {
			most = min(most, f.vacancyEnds-c.engine.Now().Mono)
		}
		f.pause(ctx, min(least, most), most)
	}
	r := part.NewRound(c.engine.Now(), f.op())
	r.Signal = call.NewSignal()
	r.Post().AwaitStragglers(context.Background(), c.engine.Now()) // An entry that this misses expires.
}

// pause waits until the next look is due. A feed that hears no messages polls, and at
// first often, since the client may still be subscribing.
func (f *feed) pause(ctx context.Context, least, most time.Duration) {
	engine := f.lock.Engine
	due, poll := time.After(most), time.After(min(engine.Now().Mono-f.began+leastLookPause, call.PollInterval))
	for waiting := engine.Pause(ctx, least) == nil; waiting; {
		select {
		case <-f.heard:
			waiting = !f.readLogs()
		case <-poll:
			f.mu.Lock()
			waiting = f.echoed.Count() >= claim.Majority(len(f.lock.Part.Voters))
			f.mu.Unlock()
		case <-f.changed:
			return
		case <-due:
			return
		case <-ctx.Done():
			return
		}
	}
}

// op is the operation that removes the feed's entry.
func (f *feed) op() wire.Op {
	return wire.Op{Verb: wire.Watch, Names: f.lock.Names, Value: wire.Value{Kind: wire.Mutex, Owner: f.id}}
}

// post sends a look, which inspects the lock and keeps the feed's entry.
func (f *feed) post(details wire.Look) *look {
	op := f.op()
	op.Details, op.Life = details, watchEntryLife
	l := &look{Round: f.lock.Part.NewRead(op, f.lock.Part.All()), Look: details}
	l.Signal, f.unread = f.heard, append(f.unread, l)
	l.Post()
	return l
}

// readLogs gives the log each node's new answers, in order, and reports whether a term has come to count.
func (f *feed) readLogs() (news bool) {
	inTurn := f.lock.Part.All()
	for _, l := range f.unread {
		inTurn &= l.Heard()
		_, answers := l.Snapshot()
		for i := range (inTurn &^ l.read).All() {
			if reply := answers[i].Reply; reply != nil && reply.Log != nil {
				news, f.rest = f.log.Hear(i, l.Number, reply.Log) || news, max(f.rest, reply.Log.Rest)
				if reply.Log.More {
					l.behind |= claim.Only(i)
				}
			}
		}
		l.read |= inTurn
	}
	f.unread = slices.DeleteFunc(f.unread, func(l *look) bool { return l.read == l.To })
	return news
}

// begin returns the details of a step's look, which serves the viewers that are there now.
func (f *feed) begin() wire.Look {
	details, now := wire.Look{Number: f.log.NextLook(), HoldersOnly: true, Silent: f.busy}, f.lock.Engine.Now().Mono
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.changed:
	default:
	}
	f.asking, f.latest, f.echoed, f.rest = min(now, f.vacancyEnds), details.Number, 0, 0
	if f.vacancyEnds <= now {
		f.vacancyEnds = claim.Never
	}
	for v := range f.viewers {
		v.firstLook, details.HoldersOnly = cmp.Or(v.firstLook, details.Number), details.HoldersOnly && !v.waiters
	}
	return details
}

// end follows a step, for the viewers that wait for its outcome.
func (f *feed) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asking = f.vacancyEnds
	for v := range f.viewers {
		node.Nudge(v.signal)
	}
}

// step looks once, shows what has happened, and returns the bounds of the time until the next look.
func (f *feed) step(ctx context.Context) (least, most time.Duration) {
	l := f.post(f.begin())
	s, status, err := f.lock.inspect(ctx, l.Round)
	if ctx.Err() != nil || errors.Is(err, ErrClosed) {
		return leastLookPause, leastLookPause
	}
	f.readLogs()

	sole := s.sole()
	if sole.Owner == f.lastSole.Owner && sole.Version < f.lastSole.Version {
		sole = f.lastSole // The nodes with the latest value did not answer.
		status.Holders[slices.IndexFunc(status.Holders, func(h Holder) bool { return strings.HasPrefix(h.ID, sole.Owner.String()) })].Value = sole.Proclaimed
	}
	present, now := newScene(status, err, sole), f.lock.Engine.Now().Mono
	if l.behind != 0 && f.log.CaughtUp(l.Number).Count() < claim.Majority(len(s.views)) {
		f.report(ctx, l, present, false, false) // Terms that are not read yet come before it.
		return 0, 0
	}

	// What has not settled may be half of a change, so it is held back for a while.
	settled := err == nil && s.certain() && !f.log.Unproven(sole) && (!status.Held || status.Foreign || len(status.Holders) > 0)
	f.unsettled = min(f.unsettled, now)
	least = leastLookPause + time.Duration(len(status.Holders))*lookPausePerHolder
	if most = least; f.report(ctx, l, present, settled, settled || present.equals(f.shown) || now-f.unsettled >= settling) {
		most = present.lookAgainIn()
	}
	if status.Held { // Observe must soon learn whether a vacancy is brief.
		least = max(least, min(f.rest, most))
	}
	if l.behind != 0 || l.Silent {
		most = least
	}
	return least, most
}

// report shows the terms that came before a look, and then what it found, if that is to be shown. It reports whether it did.
func (f *feed) report(ctx context.Context, l *look, present *scene, settled, show bool) bool {
	var found watch.Place
	if show {
		found = watch.PlaceOf(present.sole)
	}
	terms := f.termsBefore(ctx, l, found)
	f.busy = len(terms) > 1
	for _, term := range terms {
		between := Status{Name: present.status.Name, Waiters: present.status.Waiters, Queue: present.status.Queue}
		between.Callers, between.WaitingSince = present.status.Callers, present.status.WaitingSince
		if term.AfterFree && f.shown != nil && f.shown.status.Held {
			f.show(newScene(between, nil, wire.Holder{}), l.Number-1)
		}
		if watch.PlaceOf(term.Holder) != found {
			holder := holderOf(term.Holder, f.lock.Bucket)
			holder.Nodes = term.Nodes
			between.Held, between.Holders, between.TimeLeft = true, []Holder{holder}, holder.TimeLeft
			f.show(newScene(between, nil, term.Holder), l.Number-1)
			// A look that is older than the term, or cannot be placed, must not follow it.
			f.unsettled, show = f.shown.at, show && (settled && found == watch.Place{} || found.Compare(watch.PlaceOf(term.Holder)) > 0)
		}
	}
	if show {
		f.show(present, l.Number)
		f.unsettled = claim.Never
	}
	return show
}

// termsBefore returns those that had begun when a look found that place. If a node may
// yet prove one, it looks again, until each has told everything that is of use.
func (f *feed) termsBefore(ctx context.Context, l *look, found watch.Place) []watch.Term {
	reached := f.log.Reached(l.Number, found)
	ctx, cancel := context.WithTimeout(ctx, termPatience)
	defer cancel()
	for more := true; more && ctx.Err() == nil && f.log.Open(reached); more = l.behind != 0 {
		node.Nudge(f.changed) // This look can take a later change's alarm away, and what it finds is not shown.
		l = f.post(wire.Look{Number: f.log.NextLook(), HoldersOnly: l.HoldersOnly, Silent: l.Silent})
		_ = l.Await(ctx, func(votes claim.Tally) bool { // A term that is not proven in time is left out.
			f.readLogs()
			return votes.Complete() || !f.log.Open(reached)
		})
	}
	return f.log.Take(reached)
}

// show gives a scene to the viewers that were there for that look.
func (f *feed) show(s *scene, look uint64) {
	changed, wasLed := !s.equals(f.shown), f.shown != nil && f.shown.leader() != Leader{}
	f.shown, f.lastSole, s.at = s, cmp.Or(s.sole, f.lastSole), f.lock.Engine.Now().Mono
	if s.err != nil || s.leader() != (Leader{}) {
		f.vacancyEnds = claim.Never
	} else if wasLed {
		f.vacancyEnds = s.at + briefVacancy
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	s.asked = f.asking
	for v := range f.viewers {
		if v.firstLook != 0 && v.firstLook <= look && (changed || !v.started) {
			v.backlog.Push(s, 1+len(s.status.Holders)+len(s.status.Queue))
			v.started = true
			node.Nudge(v.signal)
		}
	}
}
