package redlock

// Following a lock: the calls that view it. One feed for each watched name serves them; see feed.go.

import (
	"context"
	"errors"
	"fmt"
	"iter"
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
	// lostMessage is the time between looks while every change would be announced.
	lostMessage = 3 * time.Second
	// silentHolderPause is the time between looks while the holder would not announce its release.
	silentHolderPause = time.Second
)

// Watch yields the status of the lock of that name, and then each change of its holders,
// their values or its waiters. A renewal is not a change. It ends with ctx, or after
// yielding [ErrClosed] or [ErrInvalid]. While the status is unknown, it yields
// [ErrNoQuorum] once, with each node's view, and continues.
//
// The nodes tell of changes, and every exclusive holder is seen, however short its lease. A
// holder whose lease ended before the nodes were read has no Status.Nodes. Quick changes
// of readers, permits and waiters may be reported as one. A change that no node
// announces, such as another program's key or one of Callers alone, is seen within about 3 seconds. A caller that
// falls thousands of changes behind loses the oldest.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		v, err := c.Mutex(name).lock.view(ctx, true)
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
	status    Status
	err       error
	sole      wire.Holder   // The exclusive holder that a majority shows, or zero.
	asked, at time.Duration // When its look began, and when it was shown; monotonic.
	summary   string        // It differs between two scenes if Watch reports a change.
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

// lookAgainIn is how long a watcher can rely on the nodes' messages.
func (s *scene) lookAgainIn() time.Duration {
	const least = 100 * time.Millisecond // A short TTL that is renewed must not cause a stream of looks.
	pause := lostMessage
	switch {
	case s.err != nil:
		pause = call.PollInterval
	case s.status.Foreign:
		pause = silentHolderPause
	}
	lives := []time.Duration{s.status.TimeLeft}
	for _, h := range s.status.Holders {
		lives = append(lives, h.TimeLeft)
	}
	for _, life := range lives {
		if life > 0 {
			pause = min(pause, max(life+expiryGrain, least))
		}
	}
	return pause
}

// feeds are a client's watched names. Its mutex is taken last and alone.
type feeds struct {
	mu     sync.Mutex
	byName map[string]*feed
	byID   map[wire.Owner]*feed
}

// viewer is one call of Watch or Observe. It is guarded by feeds.mu.
type viewer struct {
	feed    *feed
	backlog watch.Backlog[*scene]
	signal  chan struct{}
	// firstLook is the first that began after the call did. It is 0 until then.
	firstLook uint64
	started   bool // It has been given a scene.
	waiters   bool // It needs scenes with the waiters. Constant.
}

// view returns a viewer of l, which must leave. It starts the name's feed if there is none.
func (l *lock) view(ctx context.Context, waiters bool) (*viewer, error) {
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
			log: watch.NewLog(len(c.dialers)), viewers: map[*viewer]struct{}{}, began: c.engine.Now().Mono,
			asking: claim.Never, unsettled: claim.Never, vacancyEnds: claim.Never,
		}
		fs.byName[l.Name], fs.byID[id] = f, f
		c.engine.Busy.Go(func() { f.run(life) })
	} else {
		node.Nudge(f.changed)
	}
	v := &viewer{feed: f, signal: call.NewSignal(), waiters: waiters}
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
func (v *viewer) next(ctx context.Context) *scene { return v.nextBy(ctx, claim.Never) }

// nextBy is next for the scenes of the looks that begin by that monotonic time. It returns nil if there will be no more of those.
func (v *viewer) nextBy(ctx context.Context, until time.Duration) *scene {
	f, engine := v.feed, v.feed.lock.Engine
	var timeout <-chan time.Time
	if until != claim.Never {
		timeout = time.After(until - engine.Now().Mono)
	}
	for late := false; ctx.Err() == nil && !engine.Closed(); {
		f.mu.Lock()
		s, found := v.backlog.Peek()
		if found && s.asked <= until {
			v.backlog.Pop()
		} else {
			s = nil
		}
		over := found || late && f.asking > until
		if f.mu.Unlock(); over {
			return s
		}
		select {
		case <-v.signal:
		case <-timeout:
			late = true
		case <-ctx.Done():
		case <-engine.Life.Done():
		}
	}
	return nil
}

// receive acts on a message from a node.
func (fs *feeds) receive(from int, m wire.Message) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	switch f := fs.byID[m.Owner]; {
	case f == nil:
	case m.News != wire.NewsEcho:
		node.Nudge(f.changed)
	case m.Look >= f.latest:
		f.echoed |= claim.Only(from)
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
