package call

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// Counting a semaphore's holders, where the grants alone do not show that a permit fits; see
// internal/claim/permits.go. One census serves all of a client's calls on a name that wait for one.

// maxCensuses is how often a permit is counted before it gives its seats back. The youngest
// gives up one sooner. One census could see a release that is still on its way.
const maxCensuses = 3

type census struct {
	done chan struct{} // The rest may be read once it is closed.
	claim.Census
	round   *Round
	patient bool // It waits for far nodes too.
}

// censuses has an entry for each name of which one is being taken: the next, or nil if nobody waits for that.
type censuses struct {
	mu   sync.Mutex
	next map[string]*census
}

// count reports whether the attempt, which has a majority, fits beside the other holders.
func (c *call) count(ctx context.Context) (fits bool, err error) {
	if c.lock.Terms.Size == 0 || c.awaitLastGrants(ctx, c.lock.Part.Latency()/2) {
		return true, nil
	}
	a := c.attempt
	for left := maxCensuses; left > 0; left-- {
		again := left < maxCensuses
		if again && c.awaitLastGrants(ctx, c.lock.Part.slowestTrip()) {
			return true, nil
		}
		now := a.enter()
		a.claim.BeginCensus(now)
		a.leave(now)
		s := c.lock.joinCensus(again)
		select {
		case <-s.done:
		case <-ctx.Done():
		case <-c.engine.Life.Done():
		}
		if ctx.Err() != nil || c.engine.Closed() {
			return false, c.stopped(ctx)
		}
		now = a.enter()
		fit := a.claim.Count(now, &s.Census, a.owner.String())
		a.leave(now)
		switch c.obstacle = ErrHeld; fit {
		case claim.Fits:
			return true, nil
		case claim.Uncounted:
			c.obstacle = s.round.NotEnough("listed the holders", LostKey)
		case claim.Youngest:
			left = min(left, maxCensuses-1)
		}
	}
	return false, nil
}

// awaitLastGrants gives the slower nodes that long, and reports whether the grants make a census needless.
func (c *call) awaitLastGrants(ctx context.Context, patience time.Duration) (counted bool) {
	a, part := c.attempt, c.lock.Part
	var moment <-chan time.Time
	for {
		now := a.enter()
		counted, live := a.claim.Counted(now), a.claim.Live(now)
		if a.leave(now); counted || part.Reachable()&^live == 0 {
			return counted
		}
		if moment == nil {
			moment = time.After(patience)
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

// slowestTrip is time enough for every reachable node to answer.
func (p *Partition) slowestTrip() (trip time.Duration) {
	for i := range p.Reachable().All() {
		trip = max(trip, 2*p.Voters[i].Latency())
	}
	return trip
}

// joinCensus returns one that has not begun yet.
func (l *Spec) joinCensus(patient bool) *census {
	all := &l.Part.censuses
	all.mu.Lock()
	defer all.mu.Unlock()
	s, running := all.next[l.Name]
	if s == nil {
		s = &census{done: make(chan struct{})}
		all.next[l.Name] = s
	}
	if s.patient = s.patient || patient; !running {
		l.Engine.Busy.Go(l.takeCensuses)
	}
	return s
}

// takeCensuses runs until nobody waits for one.
func (l *Spec) takeCensuses() {
	for all := &l.Part.censuses; ; {
		all.mu.Lock()
		s := all.next[l.Name]
		if all.next[l.Name] = nil; s == nil {
			delete(all.next, l.Name)
		}
		if all.mu.Unlock(); s == nil {
			return
		}
		l.takeCensus(s)
		close(s.done)
	}
}

// takeCensus waits a little for the last nodes, as each answer can rule a holder out.
func (l *Spec) takeCensus(s *census) {
	engine, r := l.Engine, l.Part.NewRead(wire.Op{Verb: wire.Count, Names: l.Names}, l.Part.All())
	r.Urgency, s.round = panel.FollowUp, r
	_ = r.Post().Await(engine.Life, func(votes claim.Tally) bool { return r.Enough(KnowsHolders) || votes.Lost() || votes.Complete() }) // Close ends the calls too.
	patience := engine.Now().Mono - r.Start.Mono
	if s.patient {
		patience = max(patience, l.Part.slowestTrip())
	}
	grace, cancel := context.WithTimeout(engine.Life, patience)
	defer cancel()
	_ = r.Await(grace, claim.Tally.Complete)
	_, answers := r.Snapshot()
	heirs := heirsIn(answers)
	for i, a := range answers {
		if a.Reply == nil || !Counting(KnowsHolders, claim.OnTrial)(a) {
			continue
		}
		s.Lapses[i], s.Gone = a.Reply.Lapses, max(s.Gone, a.Reply.Gone)
		for _, holder := range a.Reply.Holders {
			owner := holder.Owner.String()
			if heirs[owner] == "" {
				s.Add(i, owner, int(holder.Weight))
			}
			if heir := cmp.Or(heirs[owner], heirs[holder.Origin]); heir != "" {
				s.Add(i, heir, int(holder.Weight))
			}
		}
	}
	engine.fences.observe(s.Gone)
}

// heirsIn returns, for each detached permit that is being resumed, the new owner that has the most nodes. The seats of the
// old owner and of all takers count as that one's: apart, the permit could be counted twice or not at all. Another
// taker that may have a majority counts for itself too.
func heirsIn(answers []voter.Answer) map[string]string {
	heirs, nodes := map[string]string{}, map[string]int{}
	for _, a := range answers {
		if a.Reply == nil {
			continue
		}
		for _, holder := range a.Reply.Holders {
			if holder.Origin == "" {
				continue
			}
			owner := holder.Owner.String()
			if nodes[owner]++; nodes[owner] > nodes[heirs[holder.Origin]] {
				heirs[holder.Origin] = owner
			}
		}
	}
	return heirs
}
