package redlock

// Counting a semaphore's holders, where the grants alone do not show that a permit fits; see
// internal/claim/permits.go. One census serves all of a client's calls on a name that wait for one.

import (
	"context"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// maxCensuses is how often a permit is counted before it gives its seats back. The youngest
// gives up one sooner. One census could see a release that is still on its way.
const maxCensuses = 3

type census struct {
	done chan struct{} // The rest may be read once it is closed.
	claim.Census
	round *round
}

// censuses has an entry for each name of which one is being taken: the next, or nil if nobody waits for that.
type censuses struct {
	mu   sync.Mutex
	next map[string]*census
}

// count reports whether the attempt, which has a majority, fits beside the other holders.
func (c *call) count(ctx context.Context) (fits bool, err error) {
	if c.lock.terms.Size == 0 || c.awaitLastGrants(ctx) {
		return true, nil
	}
	a := c.attempt
	for left := maxCensuses; left > 0; left-- {
		now := a.enter()
		a.claim.BeginCensus(now)
		a.leave(now)
		s := c.lock.joinCensus()
		select {
		case <-s.done:
		case <-ctx.Done():
		case <-c.client.life.Done():
		}
		if ctx.Err() != nil || c.client.closed() {
			return false, c.stopped(ctx)
		}
		now = a.enter()
		fit := a.claim.Count(now, &s.Census, a.owner.String())
		a.leave(now)
		switch c.obstacle, c.full = ErrHeld, true; fit {
		case claim.Fits:
			return true, nil
		case claim.Uncounted:
			c.obstacle, c.full = s.round.notEnough("listed the holders", lostKey), false
		case claim.Youngest:
			left = min(left, maxCensuses-1)
		}
	}
	return false, nil
}

// awaitLastGrants gives the slower nodes a moment, and reports whether the grants make a census needless.
func (c *call) awaitLastGrants(ctx context.Context) (counted bool) {
	a, part := c.attempt, c.lock.part
	var moment <-chan time.Time
	for {
		now := a.enter()
		counted, live := a.claim.Counted(now), a.claim.Live(now)
		if a.leave(now); counted || part.Reachable()&^live == 0 {
			return counted
		}
		if moment == nil {
			moment = time.After(part.Latency() / 2)
		}
		select {
		case <-c.signal:
		case <-moment:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// joinCensus returns one that has not begun yet.
func (l *lock) joinCensus() *census {
	all := &l.part.censuses
	all.mu.Lock()
	defer all.mu.Unlock()
	s, running := all.next[l.name]
	if s == nil {
		s = &census{done: make(chan struct{})}
		all.next[l.name] = s
	}
	if !running {
		l.client.busy.Go(l.takeCensuses)
	}
	return s
}

// takeCensuses runs until nobody waits for one.
func (l *lock) takeCensuses() {
	for all := &l.part.censuses; ; {
		all.mu.Lock()
		s := all.next[l.name]
		if all.next[l.name] = nil; s == nil {
			delete(all.next, l.name)
		}
		if all.mu.Unlock(); s == nil {
			return
		}
		l.take(s)
		close(s.done)
	}
}

// take waits a little for the last nodes, as each answer can rule a holder out.
func (l *lock) take(s *census) {
	client, r := l.client, l.part.newRead(wire.Op{Verb: wire.Count, Names: l.names}, l.part.All())
	r.Urgency, s.round = panel.FollowUp, r
	_ = r.post().await(client.life, func(votes tally) bool { return r.enough(knowsHolders) || votes.lost() || votes.complete() }) // Close ends the calls too.
	grace, cancel := context.WithTimeout(client.life, client.now().Mono-r.began.Mono)
	defer cancel()
	_ = r.await(grace, tally.complete)
	_, answers := r.snapshot()
	for i, a := range answers {
		if a.Reply == nil || !counting(knowsHolders, claim.OnTrial)(a) {
			continue
		}
		s.Lapses[i], s.Gone = a.Reply.Lapses, max(s.Gone, a.Reply.Gone)
		for _, holder := range a.Reply.Holders {
			s.Add(i, holder.Owner.String(), int(holder.Weight))
		}
	}
	client.fences.observe(s.Gone)
}
