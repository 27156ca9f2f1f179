package redlock

// An election is a mutex whose key also carries the leader's value, so there is
// one leader for the reason that a mutex has one holder.

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/redlock/redlock/internal/wire"
)

// briefVacancy is how long a gap between two terms may last without Observe reporting it.
const briefVacancy = 50 * time.Millisecond

// Election describes a lock whose holder is the leader, with a value that others can read.
type Election struct {
	lock lock
}

// Leader is who leads an election.
type Leader struct {
	Value string // What it campaigned with, or has proclaimed since.
	Fence uint64 // Rises with each term.
}

// Election returns the election of that name.
func (c *Client) Election(name string, opts ...Option) *Election {
	e := new(Election)
	e.lock.set(c, wire.Election, opts, name)
	return e
}

func (e *Election) candidate(value string) *lock {
	l := e.lock
	l.Proclaimed, l.Err = value, cmp.Or(l.Err, checkText("the value", value))
	return &l
}

// Campaign waits to become the leader, as [Mutex.Lock] does. Unlocking the lease
// resigns, and the next candidate leads at once.
func (e *Election) Campaign(ctx context.Context, value string) (*Lease, error) {
	return e.candidate(value).acquire(ctx, true)
}

// Do leads while fn runs, as [Mutex.Do] does.
func (e *Election) Do(ctx context.Context, value string, fn func(context.Context, *Lease) error) error {
	return e.candidate(value).do(ctx, fn)
}

// Leader returns the leader that a majority of nodes show, or [ErrNoLeader], or
// [ErrNoQuorum] if the nodes that answer cannot be sure. A leader that has died is
// shown until its key expires, so a process must use its own lease to know that it leads.
func (e *Election) Leader(ctx context.Context) (Leader, error) {
	leader, err := e.leader(ctx)
	return leader, failed("leader", e.lock.Name, err)
}

func (e *Election) leader(ctx context.Context) (Leader, error) {
	if err := e.lock.Usable(ctx); err != nil {
		return Leader{}, err
	}
	r := e.lock.postInspection()
	picture, err := e.lock.takePicture(ctx, r)
	if err != nil {
		return Leader{}, err
	}
	for _, holder := range picture.holders() {
		switch {
		case holder.Kind != KindElection:
		case picture.proves(holder):
			return Leader{Value: holder.Value, Fence: holder.Fence}, nil
		default:
			return Leader{}, unsure(r)
		}
	}
	if !picture.sure() {
		return Leader{}, unsure(r)
	}
	return Leader{}, ErrNoLeader
}

// Observe yields the present leader and then each change, until ctx ends or the
// client is closed. The zero Leader means none, or none known; a gap of under 50 ms
// between two terms is left out. As for [Client.Watch], the nodes tell of changes:
// while a majority answers it sees every term and every value,
// in order, however short.
func (e *Election) Observe(ctx context.Context) iter.Seq[Leader] {
	return func(yield func(Leader) bool) {
		v, err := e.lock.view(ctx, false)
		if err != nil {
			if errors.Is(err, ErrInvalid) {
				yield(Leader{})
			}
			return
		}
		defer v.leave()
		var last Leader
		for s, first := v.next(ctx), true; s != nil; s, first = v.next(ctx), false {
			leader := s.leader()
			if leader == (Leader{}) && last != leader {
				leader = v.successor(ctx, s.at+briefVacancy)
			}
			if e.lock.Usable(ctx) != nil || (first || leader != last) && !yield(leader) {
				return
			}
			last = leader
		}
	}
}

func (s *scene) leader() Leader {
	if s.sole.Kind != wire.Election {
		return Leader{}
	}
	return Leader{Value: s.sole.Proclaimed, Fence: s.sole.Fence}
}

// successor takes the scenes of the looks that begin by that monotonic time, and returns the first leader among them.
func (v *viewer) successor(ctx context.Context, until time.Duration) (leader Leader) {
	for leader == (Leader{}) {
		s := v.nextBy(ctx, until)
		if s == nil {
			break
		}
		leader = s.leader()
	}
	return leader
}
