package redlock

// Reading a lock's state from the nodes, and making one picture of it.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/cycle"
	"github.com/redlock/redlock/internal/wire"
)

// namedWaiters bounds Status.Queue.
const namedWaiters = 100

// Status is a lock as the nodes showed it. It may be out of date at once.
type Status struct {
	Name string
	// Held reports that the name is taken on so many nodes that no writer could get it now.
	Held bool
	// Foreign reports that what holds it was not written by this library.
	Foreign bool
	// Holders are those that have, or may have, a majority; oldest first.
	Holders []Holder
	// Waiters counts those in line on the nodes. The callers of one client that
	// wait for the same lock count once.
	Waiters int
	// Callers counts every waiting call, of all clients. It is at most a second old, but
	// like Waiters it has those of a client that died for 3 seconds more.
	Callers int
	// WaitingSince is when the first in line began its call, by that caller's clock. It is zero if nobody is in line.
	WaitingSince time.Time
	// Queue has the labels of the first 100 waiters, in the order in which they are served.
	Queue []string
	// TimeLeft is the time until the lock is free if nobody renews it; 0 if it has no expiry.
	TimeLeft time.Duration
	Nodes    []NodeStatus
}

// Holder is one lease on a lock.
type Holder struct {
	ID       string // Unique among the acquisitions of the name.
	Kind     Kind
	Label    string
	Value    string // An election's.
	Fence    uint64
	TimeLeft time.Duration
	Nodes    int // How many show it.
	// Since is when it was granted, by the holder's clock. Renewal does not move it.
	Since time.Time
	// Weight is how many permits it has, and Permits is the size that its call gave the
	// semaphore. Both are 0 for other kinds.
	Weight, Permits int
}

// NodeStatus is one node's view of a lock.
type NodeStatus struct {
	Addr     string
	Err      error // Why it gave no view.
	Guarded  bool  // It may have forgotten holders, or lost their key.
	Held     bool
	Foreign  bool
	Holders  []Holder // In order of ID, which is oldest first.
	Waiters  int
	TimeLeft time.Duration
}

func (s Status) clone() Status {
	s.Holders, s.Queue, s.Nodes = slices.Clone(s.Holders), slices.Clone(s.Queue), slices.Clone(s.Nodes)
	for i := range s.Nodes {
		s.Nodes[i].Holders = slices.Clone(s.Nodes[i].Holders)
	}
	return s
}

// Inspect reports who holds the lock of that name, of whatever kind, and how
// many wait. It changes no lock. It returns [ErrNoQuorum], with each node's view,
// if the nodes show no holder and too few of them can be sure that there is none.
func (c *Client) Inspect(ctx context.Context, name string) (Status, error) {
	status, err := c.inspect(ctx, name)
	return status, failed("inspect", name, err)
}

func (c *Client) inspect(ctx context.Context, name string) (Status, error) {
	l := &c.Mutex(name).lock
	if err := l.Usable(ctx); err != nil {
		return Status{Name: name}, err
	}
	_, status, err := l.inspect(ctx, l.postInspection())
	return status, err
}

func (l *lock) inspection() wire.Op { return wire.Op{Verb: wire.Inspect, Names: l.Names} }

func (l *lock) postInspection() *call.Round {
	return l.Part.NewRead(l.inspection(), l.Part.All()).Post()
}

// inspect gives every node a moment to answer r, an Inspect or a Watch.
func (l *lock) inspect(ctx context.Context, r *call.Round) (picture, Status, error) {
	_, err := l.takePicture(ctx, r)
	r.AwaitStragglers(ctx, l.Engine.Now())
	s := l.partition.readPicture(r)
	status := s.status(l.Name)
	switch {
	case ctx.Err() != nil && err != nil:
	case !r.Tally().Won():
		err = r.NoQuorum("answered")
	case !s.sure() && !status.Held:
		err = unsure(r)
	}
	return s, status, err
}

// unsure is the error of a picture that cannot rule a holder out.
func unsure(r *call.Round) error { return r.NotEnough("can tell who holds it", call.LostKey) }

// takePicture inspects a lock until the missing views cannot change who holds it.
func (l *lock) takePicture(ctx context.Context, r *call.Round) (picture, error) {
	var s picture
	err := r.Await(ctx, func(votes claim.Tally) bool {
		if !votes.Decided() {
			return false
		}
		s = l.partition.readPicture(r)
		return votes.Complete() || votes.Lost() || s.certain() && s.sure()
	})
	if err == nil && !r.Tally().Won() {
		err = r.NoQuorum("answered")
	}
	return s, err
}

func (p *partition) readPicture(r *call.Round) picture {
	_, answers := r.Snapshot()
	s := picture{views: make([]NodeStatus, len(answers)), stored: make([][]wire.Holder, len(answers)), rule: &p.View().Rule}
	bucket := wire.BucketOf(r.Names[0])
	for i, a := range answers {
		view := &s.views[i]
		switch {
		case a.Err != nil:
			view.Err = a.Err
		case a.Reply == nil:
			view.Err = wire.Nonsense(nil)
		default:
			s.stored[i] = a.Reply.Holders
			queue := distinctWaiters(a.Reply.Waiters)
			*view = NodeStatus{Held: a.Reply.Word != wire.Free, Foreign: a.Reply.Word == wire.Foreign, TimeLeft: a.Reply.Life, Waiters: len(queue)}
			for _, h := range s.stored[i] {
				view.Holders = append(view.Holders, holderOf(h, bucket))
			}
			if len(queue) > len(s.queue) {
				s.queue = queue
			}
			if len(a.Reply.Waiters) > len(s.entries) {
				s.entries = a.Reply.Waiters
			}
		}
		view.Addr, view.Guarded = p.Voters[i].Addr, a.Guarded() || call.LostKey(a) != nil
		if call.Counting(call.KnowsHolders, claim.OnTrial)(a) {
			s.knowing |= claim.Only(i)
		}
		if call.Counting(call.KnowsHolders, claim.Full)(a) {
			s.proven |= claim.Only(i)
		}
	}
	for _, post := range cycle.Agreed(r.Views(), claim.Majority(len(answers))) {
		s.outside += post.Callers
	}
	return s
}

// distinctWaiters counts one client's readers as one waiter, and so its permits.
func distinctWaiters(all []wire.Value) (distinct []wire.Value) {
	seen := map[wire.Value]bool{}
	for _, waiter := range all {
		who := wire.Value{Kind: waiter.Kind, Owner: wire.Owner{Client: waiter.Owner.Client}}
		if !waiter.Kind.Shared() || !seen[who] {
			distinct, seen[who] = append(distinct, waiter), true
		}
	}
	return distinct
}

// holderOf takes a holder of a name in that bucket. Calls on other names may have the same owner, so the id has both.
func holderOf(h wire.Holder, bucket wire.Bucket) Holder {
	if h.Kind == wire.Multi {
		bucket = 0
	}
	return Holder{
		ID: fmt.Sprintf("%s:%03x", h.Owner, bucket), Kind: Kind(h.Kind.String()), Label: h.Label, Value: h.Proclaimed, Fence: h.Fence,
		TimeLeft: h.Life, Nodes: 1, Since: unixEpoch.Add(h.GrantedAt()), Weight: int(h.Weight), Permits: int(h.Size),
	}
}

func (s picture) status(name string) Status {
	quorum := claim.Majority(len(s.views))
	status := Status{Name: name, Holders: s.holders(), Nodes: s.views}
	var lives []time.Duration
	for _, view := range s.views {
		status.Waiters = max(status.Waiters, view.Waiters)
		if view.Held {
			lives = append(lives, view.TimeLeft)
		}
	}
	// A node that refused a holder, or is behind the others, may still have it in line.
	holds := func(waiter wire.Value) bool {
		ticket := waiter.Owner.Ticket()
		_, found := slices.BinarySearchFunc(status.Holders, ticket, func(h Holder, ticket string) int { return cmp.Compare(h.ID[:len(ticket)], ticket) })
		return found
	}
	for _, waiter := range s.queue {
		if holds(waiter) {
			status.Waiters--
		} else if len(status.Queue) < namedWaiters {
			status.Queue = append(status.Queue, waiter.Label)
		}
	}
	waiting := slices.DeleteFunc(slices.Clone(s.entries), holds)
	if status.Callers = max(len(waiting)+s.outside, status.Waiters); len(waiting) > 0 {
		status.WaitingSince = unixEpoch.Add(waiting[0].ArrivedAt())
	}
	free := s.count(func(view NodeStatus) bool { return view.Err == nil && !view.Held })
	if status.Held = len(status.Holders) > 0 || len(lives) > 0 && free < quorum; status.Held {
		status.TimeLeft = majorityLife(lives, quorum)
		status.Foreign = len(status.Holders) == 0 && s.count(func(view NodeStatus) bool { return view.Foreign }) > 0
	}
	return status
}
