package redlock

// Following a lock. One goroutine for each watched name looks at the nodes when one of
// them announces a change, and now and then for what nobody announces: an expiry, a
// holder that is not one of ours, a lost message. internal/watch adds the terms that
// began and ended between two looks.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/watch"
	"github.com/redlock/redlock/internal/wire"
)

const (
	// watchEntryLife is how long the nodes go on telling a watcher that has died.
	watchEntryLife = 10 * time.Second
	// Looks are at least leastLookPause apart, and a little more for each holder.
	leastLookPause, lookPausePerHolder = 20 * time.Millisecond, 50 * time.Microsecond
	// lostMessage is the time between looks while every change would be announced.
	lostMessage = 3 * time.Second
	// silentHolderPause is the time between looks while the holder would not announce its release.
	silentHolderPause = time.Second
	// settling is how long nodes may disagree or fail before that is reported.
	settling = 300 * time.Millisecond
	// echoPatience bounds the wait for messages that are on their way.
	echoPatience = 500 * time.Millisecond
)

// Watch yields the status of the lock of that name, and then each change of its holders,
// their values or its waiters. A renewal is not a change. It ends with ctx, or after
// yielding [ErrClosed] or [ErrInvalid]. While the status is unknown, it yields
// [ErrNoQuorum] once, with each node's view, and continues.
//
// The nodes push changes, and every exclusive holder is seen, however short its lease. A
// holder whose lease ended before the nodes were read has no Status.Nodes. Quick changes
// of readers, permits and waiters may be reported as one. A change that no node
// announces, such as another program's key or one of Callers alone, is seen within about 3 seconds. A caller that
// falls thousands of changes behind loses the oldest.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		v, err := c.Mutex(name).lock.view(ctx)
		if err == nil {
			defer v.leave()
			last := ""
			for s := v.next(ctx); s != nil; s = v.next(ctx) {
				if s.summary != last && !yield(s.status.clone(), failed("watch", name, s.err)) || errors.Is(s.err, ErrInvalid) {
					return
				}
				last = s.summary
			}
			err = ErrClosed
		}
		if ctx.Err() == nil {
			yield(Status{Name: name}, failed("watch", name, err))
		}
	}
}

// scene is a lock at one moment. It is constant once it has been shown.
type scene struct {
	status  Status
	err     error
	sole    wire.Holder   // The exclusive holder that a majority shows, or zero.
	at      time.Duration // When it was shown; monotonic.
	summary string        // It differs between two scenes if Watch reports a change.
}

func newScene(status Status, err error, sole wire.Holder) *scene {
	if err != nil {
		return &scene{status: status, err: err, summary: fmt.Sprint("unknown ", errors.Is(err, ErrInvalid))}
	}
	var summary strings.Builder
	fmt.Fprintf(&summary, "%t %t %d %d %q", status.Held, status.Foreign, status.Waiters, status.Callers, status.Queue)
	for _, h := range status.Holders {
		fmt.Fprintf(&summary, "%s %s %d %q", h.ID, h.Kind, h.Fence, h.Value)
	}
	return &scene{status: status, sole: sole, summary: summary.String()}
}

func (s *scene) equals(other *scene) bool {
	return other != nil && s.summary == other.summary && s.sole.Value == other.sole.Value
}

// feeds are a client's watched names. Its mutex is taken last and alone.
type feeds struct {
	mu     sync.Mutex
	byName map[string]*feed
	byID   map[wire.Owner]*feed
}

// feed follows one name, for all of the client's viewers.
type feed struct {
	*feeds
	lock           *lock
	id             wire.Owner
	stop           context.CancelFunc
	changed, heard chan struct{} // Nudged when a look is due, and by each echo or term.

	// Guarded by feeds.mu.
	log     *watch.Log
	viewers map[*viewer]struct{}
	audible claim.NodeSet // The nodes that have sent a message since they last missed an echo.

	// Only its goroutine uses these.
	shown     *scene
	lastSole  wire.Holder   // The latest exclusive holder that it has shown.
	unsettled time.Duration // Since when, monotonic, it has had nothing to show; or Never.
}

// viewer is one call of Watch or Observe. It is guarded by feeds.mu.
type viewer struct {
	feed    *feed
	backlog watch.Backlog[*scene]
	signal  chan struct{}
	// firstLook is the first that began after the call did. It is 0 until then.
	firstLook uint64
	started   bool // It has been given a scene.
}

// view returns a viewer of l, which must leave. It starts the name's feed if there is none.
func (l *lock) view(ctx context.Context) (*viewer, error) {
	c, fs := l.client, &l.client.feeds
	if err := l.Usable(ctx); err != nil {
		return nil, err
	}
	if !c.engine.Enter() {
		return nil, ErrClosed
	}
	defer c.engine.Busy.Done()
	id := c.engine.NewOwner(c.engine.Now())
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.byName[l.Name]
	if f == nil {
		life, stop := context.WithCancel(c.engine.Life)
		f = &feed{
			feeds: fs, lock: l, id: id, stop: stop, changed: call.NewSignal(), heard: call.NewSignal(),
			log: watch.NewLog(len(c.dialers)), viewers: map[*viewer]struct{}{}, unsettled: claim.Never,
		}
		fs.byName[l.Name], fs.byID[id] = f, f
		c.engine.Busy.Go(func() { f.run(life) })
	} else {
		node.Nudge(f.changed)
	}
	v := &viewer{feed: f, signal: call.NewSignal()}
	f.viewers[v] = struct{}{}
	return v, nil
}

func (v *viewer) leave() {
	f := v.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.viewers, v); len(f.viewers) == 0 {
		delete(f.byName, f.lock.Name)
		delete(f.byID, f.id)
		f.stop()
	}
}

// next waits for a scene. It returns nil once ctx has ended or the client is closed.
func (v *viewer) next(ctx context.Context) *scene {
	return v.await(ctx, nil, func(*scene) bool { return true })
}

// await is next that also gives up at the timeout, or if the scene is not wanted yet.
func (v *viewer) await(ctx context.Context, timeout <-chan time.Time, wanted func(*scene) bool) *scene {
	for c := v.feed.lock.client; ctx.Err() == nil && !c.engine.Closed(); {
		v.feed.mu.Lock()
		s, found := v.backlog.Peek()
		if found && wanted(s) {
			v.backlog.Pop()
		} else {
			s = nil
		}
		if v.feed.mu.Unlock(); found {
			return s
		}
		select {
		case <-v.signal:
		case <-timeout:
			return nil
		case <-ctx.Done():
		case <-c.engine.Life.Done():
		}
	}
	return nil
}

// receive acts on a message from a node.
func (fs *feeds) receive(from int, m wire.Message) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byID[m.Owner]; f != nil {
		f.log.Hear(from, m)
		f.audible |= claim.Only(from)
		if node.Nudge(f.heard); m.News != wire.NewsEcho {
			node.Nudge(f.changed)
		}
	}
}

// lookAgain is for a node that may have lost the watchers' entries.
func (fs *feeds) lookAgain() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.byID {
		node.Nudge(f.changed)
	}
}

func (f *feed) run(ctx context.Context) {
	c, part := f.lock.client, f.lock.Part
	for ctx.Err() == nil {
		least, most := f.step(ctx)
		due := time.NewTimer(most)
		if c.engine.Pause(ctx, least) == nil {
			select {
			case <-f.changed:
			case <-due.C:
			case <-ctx.Done():
			}
		}
		due.Stop()
	}
	r := part.NewRound(c.engine.Now(), f.op())
	r.Signal = call.NewSignal()
	r.Post().AwaitStragglers(context.Background(), c.engine.Now()) // An entry that this misses expires.
}

// op is the operation that removes the feed's entry.
func (f *feed) op() wire.Op {
	return wire.Op{Verb: wire.Watch, Names: f.lock.Names, Value: wire.Value{Kind: wire.Mutex, Owner: f.id}}
}

// nextLook returns an operation that inspects the lock and keeps the feed's entry, and its number.
func (f *feed) nextLook() (wire.Op, uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	op, look := f.op(), f.log.NextLook()
	op.Details, op.Life = wire.Echo(look), watchEntryLife
	return op, look
}

// step looks once, shows what has happened, and returns the bounds of the time until the next look.
func (f *feed) step(ctx context.Context) (least, most time.Duration) {
	select {
	case <-f.changed:
	default:
	}
	op, look := f.nextLook()
	f.mu.Lock()
	for v := range f.viewers {
		v.firstLook = cmp.Or(v.firstLook, look)
	}
	f.mu.Unlock()
	s, status, err := f.lock.inspect(ctx, op)
	if ctx.Err() != nil || errors.Is(err, ErrClosed) {
		return leastLookPause, leastLookPause
	}
	answered := s.answered()
	f.await(ctx, func() bool { return answered&f.audible&^f.log.Echoed(look) == 0 })

	sole := s.sole()
	if sole.Owner == f.lastSole.Owner && sole.Version < f.lastSole.Version {
		sole = f.lastSole // The nodes with the latest value did not answer.
		status.Holders[slices.IndexFunc(status.Holders, func(h Holder) bool { return strings.HasPrefix(h.ID, sole.Owner.String()) })].Value = sole.Proclaimed
	}
	present := newScene(status, err, sole)

	f.mu.Lock()
	echoed := f.log.Echoed(look)
	f.audible &^= answered &^ echoed
	settled := err == nil && s.certain() && !f.log.Unproven(sole) && (!status.Held || status.Foreign || len(status.Holders) > 0)
	f.mu.Unlock()
	if f.shown == nil && answered&^echoed != 0 { // The client may still be subscribing.
		settled = false
	}
	least = leastLookPause + time.Duration(len(status.Holders))*lookPausePerHolder
	if !f.report(ctx, look, present, settled) {
		return least, least
	}
	return least, s.lookAgainIn(present, echoed)
}

// await returns once done, which runs under f.mu, reports true, or after echoPatience.
func (f *feed) await(ctx context.Context, done func() bool) {
	patience := time.NewTimer(echoPatience)
	defer patience.Stop()
	for {
		f.mu.Lock()
		isDone := done()
		f.mu.Unlock()
		if isDone {
			return
		}
		select {
		case <-f.heard:
		case <-patience.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// report shows the terms that came before a look, and then what it found. If that has not
// settled, it may be half of a change: it is held back for a while, and report returns false.
func (f *feed) report(ctx context.Context, look uint64, present *scene, settled bool) bool {
	c := f.lock.client
	now := c.engine.Now().Mono
	f.unsettled = min(f.unsettled, now)
	show := settled || present.equals(f.shown) || now-f.unsettled >= settling
	var found watch.Place
	if show {
		found = watch.PlaceOf(present.sole)
	}
	for _, term := range f.termsBefore(ctx, look, found) {
		between := Status{Name: present.status.Name, Waiters: present.status.Waiters, Queue: present.status.Queue}
		between.Callers, between.WaitingSince = present.status.Callers, present.status.WaitingSince
		if term.AfterFree && f.shown != nil && f.shown.status.Held {
			f.show(newScene(between, nil, wire.Holder{}), look-1)
		}
		if watch.PlaceOf(term.Holder) != found {
			holder := holderOf(term.Holder, f.lock.Bucket)
			holder.Nodes = term.Nodes
			between.Held, between.Holders, between.TimeLeft = true, []Holder{holder}, holder.TimeLeft
			f.show(newScene(between, nil, term.Holder), look-1)
			// A look that is older than the term, or cannot be placed, must not follow it.
			f.unsettled, show = now, show && (settled && found == watch.Place{} || found.Compare(watch.PlaceOf(term.Holder)) > 0)
		}
	}
	if show {
		f.show(present, look)
		f.unsettled = claim.Never
	}
	return show
}

// termsBefore returns those that had begun when a look found that place. If a slow node may
// yet prove one, it sends another look, whose echo follows everything that is of use.
func (f *feed) termsBefore(ctx context.Context, look uint64, found watch.Place) []watch.Term {
	f.mu.Lock()
	reached := f.log.Reached(look, found)
	open := f.log.Open(reached)
	f.mu.Unlock()
	if part := f.lock.Part; open {
		op, next := f.nextLook()
		reachable := part.Reachable()
		part.NewRead(op, part.All()).Post()
		f.await(ctx, func() bool { return !f.log.Open(reached) || reachable&^f.log.Echoed(next) == 0 })
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Take(reached)
}

// show gives a scene to the viewers that were there for that look.
func (f *feed) show(s *scene, look uint64) {
	changed := !s.equals(f.shown)
	f.shown, f.lastSole, s.at = s, cmp.Or(s.sole, f.lastSole), f.lock.Engine.Now().Mono
	f.mu.Lock()
	defer f.mu.Unlock()
	for v := range f.viewers {
		if v.firstLook != 0 && v.firstLook <= look && (changed || !v.started) {
			v.backlog.Push(s, 1+len(s.status.Holders)+len(s.status.Queue))
			v.started = true
			node.Nudge(v.signal)
		}
	}
}
