package redlock

// Telling the Observer and the Logger, off the goroutines that keep leases safe.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/cycle"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/voter"
)

// Observer receives events for metrics and traces. Any of its funcs may be nil.
// Acquire, Open and Track run on the caller's goroutine. The others run in order on one
// goroutine of the client, shortly after the event; they should be quick, as
// events are dropped once 131,072 are waiting, and must not call Close.
type Observer struct {
	// Acquire is called as a lock call begins, unless it re-enters a lease or is
	// invalid. If done is not nil, it is called with the outcome as the call returns.
	Acquire func(ctx context.Context, lock LockInfo) (done func(fence uint64, err error))

	// Renew reports a background renewal; err is nil if a majority confirmed it.
	Renew func(lock LockInfo, err error)

	// End reports the end of a lease; err is nil after Unlock or Detach, and
	// otherwise matches ErrLost.
	End func(lock LockInfo, held time.Duration, err error)

	// Node reports that a node votes, with a nil err, or why it has stopped.
	Node func(addr string, err error)

	// Deadlock reports a cycle of waits that a call of this client is in, once, as
	// [Client.Deadlocks] gives it. The other clients in the cycle report it too, unless it ends first.
	Deadlock func(cycle []Wait)

	// Open is called by New, with the addresses that Node will name. If closed is not
	// nil, Close calls it after the client's last event.
	Open func(addrs []string) (closed func())

	// Track is called by New with the client's Stats, for gauges. Closed is as for Open.
	Track func(stats func() Stats) (closed func())
}

// LockInfo says which lock an event is about.
type LockInfo struct {
	Name string
	Kind Kind
}

func infoOf(l *call.Spec) LockInfo { return LockInfo{Name: l.Name, Kind: Kind(l.Kind.String())} }

// observer is the reporter of a client's calls.
type observer struct {
	config *Config
	*notifier
}

func (*observer) Failed(op, name string, err error) error { return failed(op, name, err) }

func (*observer) NoQuorum(votes claim.Tally, did string, causes []*call.Cause) error {
	return quorumError(votes, did, causes)
}

func (o *observer) Renewed(l *call.Spec, failure func() error) {
	if renew := o.config.Observer.Renew; renew != nil && failure == nil {
		o.add(func() { renew(infoOf(l), nil) })
	} else if renew != nil {
		o.add(func() { renew(infoOf(l), failed("renew", l.Name, failure())) })
	}
}

func (o *observer) Ended(l *call.Spec, held time.Duration, err error) {
	if end := o.config.Observer.End; end != nil {
		o.add(func() { end(infoOf(l), held, err) })
	}
	// A fixed TTL or a maximum hold that runs out is no news, nor is Close.
	planned := errors.Is(err, ErrClosed) || errors.Is(err, call.ErrExpired) && (l.Terms.Fixed || l.Terms.MaxHold > 0)
	if err != nil && !planned {
		o.add(func() { o.config.Logger.Warn("redlock: lease lost", "name", l.Name, "error", err) })
	}
}

func (o *observer) WaitsForGuard(guard *voter.GuardError) {
	o.add(func() { o.config.Logger.Warn("redlock: locks are waiting for the nodes", "cause", guard.Error()) })
}

func (o *observer) Deadlocked(waits []cycle.Wait) {
	o.add(func() {
		o.config.Logger.Warn("redlock: deadlock: calls wait for each other", "cycle", call.Describe(waits))
		if report := o.config.Observer.Deadlock; report != nil {
			report(waitsOf(waits))
		}
	})
}

// nodeState is a node's state in all partitions together. It votes if it does in all.
type nodeState struct {
	voting   int  // In how many.
	stopped  bool // That is what was last reported.
	guarded  bool // And that was for a guard.
	hasVoted bool
}

func (c panelEvents) NodeChanged(index int, from, to voter.State, cause error) {
	c.observer.add(func() {
		s, addr := &c.states[index], c.dialers[index].Address.String()
		if from == voter.Voting {
			s.voting--
		}
		guard, guarded := errors.AsType[*voter.GuardError](cause)
		switch logger := c.config.Logger; {
		case to == voter.Voting:
			if s.voting++; s.voting < len(c.partitions) {
				return
			}
			if s.stopped && s.hasVoted {
				logger.Info("redlock: node votes again", "node", addr)
			} else if s.stopped {
				logger.Info("redlock: node votes now", "node", addr)
			}
			s.stopped, s.guarded, s.hasVoted = false, false, true
		case s.stopped && len(c.partitions) > 1 && (s.guarded || !guarded):
			return
		default:
			text := oneLine(cause)
			if guarded {
				text = guard.Summary()
			}
			logger.Warn("redlock: node does not vote", "node", addr, "cause", text)
			s.stopped, s.guarded = true, guarded
		}
		if report := c.config.Observer.Node; report != nil {
			report(addr, explained(cause))
		}
	})
}

// observeOpen returns what to call once the client is closed.
func (c *Client) observeOpen(addresses []node.Address) (closed []func()) {
	if open := c.config.Observer.Open; open != nil {
		var addrs []string
		for _, address := range addresses {
			addrs = append(addrs, address.String())
		}
		closed = append(closed, open(addrs))
	}
	if track := c.config.Observer.Track; track != nil {
		closed = append(closed, track(c.Stats))
	}
	return slices.DeleteFunc(closed, func(f func()) bool { return f == nil })
}

// notifier runs users' code in order on a goroutine of its own.
type notifier struct {
	wake     chan struct{}
	stopped  chan struct{}
	dropping atomic.Bool

	mu       sync.Mutex
	pending  []func()
	stopping bool
}

const maxPendingEvents = 1 << 17

func startNotifier() *notifier {
	n := &notifier{wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	go n.run()
	return n
}

func (n *notifier) add(event func()) {
	n.mu.Lock()
	if len(n.pending) < maxPendingEvents && !n.stopping {
		n.pending = append(n.pending, event)
	}
	n.mu.Unlock()
	node.Nudge(n.wake)
}

func (n *notifier) run() {
	defer close(n.stopped)
	var events []func()
	for last := false; !last; {
		<-n.wake
		n.mu.Lock()
		events, n.pending, last = n.pending, events[:0], n.stopping
		n.mu.Unlock()
		for _, event := range events {
			if !n.dropping.Load() {
				event()
			}
		}
		clear(events)
	}
}

// stop returns once the events added so far have run, or after that long. The rest
// are then dropped, and the goroutine ends with the one that is running.
func (n *notifier) stop(patience time.Duration) {
	n.mu.Lock()
	n.stopping = true
	n.mu.Unlock()
	node.Nudge(n.wake)
	select {
	case <-n.stopped:
	case <-time.After(patience):
		n.dropping.Store(true)
	}
}
