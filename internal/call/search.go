package call

// The search for cycles. It follows a name to the waiting calls that hold it, and those to the
// names that they want. It reads no queue and no list of holders, so a crowd costs it nothing.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/cycle"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

const (
	searchPause = 2 * tick
	// A new wait is what closes a cycle. So a suspect is searched from often at first, and then
	// as seldom as keeps all searches together below a fixed rate.
	freshSearches = 3
	pausePerLook  = 20 * time.Millisecond
	postsPerLook  = 8 // So many cost about as much as a look.

	looksAtOnce = 32
	// A cycle is read again so often, and that far apart, until it is confirmed.
	mostReadings = 10
	readingPause = tick / 2
)

// searcher searches from one client's suspects.
type searcher struct {
	engine         *Engine
	freshAt, allAt time.Duration // When the next searches are due, on the monotonic clock.
}

// due reports whether it is time to search from the fresh suspects, and from all.
func (s *searcher) due(now time.Duration) (fresh, all bool) {
	return now >= s.freshAt, now >= s.allAt
}

// run reports and breaks the cycles that names lead to, if one of own is in them.
func (s *searcher) run(names []string, own map[wire.CallID]*suspect, began time.Duration, all bool) {
	e := s.engine
	// A name that cannot be read leads nowhere for now.
	found, _ := e.explore(e.Life, names)
	if s.freshAt = began + searchPause; all {
		looks := 0
		for _, b := range found {
			looks += 1 + len(b.Posts)/postsPerLook
		}
		s.allAt = began + max(searchPause, time.Duration(looks)*pausePerLook)
	}
	cycles, _ := e.confirm(e.Life, found, func(c *cycle.Cycle) bool { return isNews(c, own) || len(s.victims(c, own)) > 0 })
	for _, c := range cycles {
		if isNews(c, own) {
			e.Report.Deadlocked(c.Waits)
		}
		for _, member := range among(c.Calls, own) {
			member.reported = c.ID()
		}
		for _, victim := range s.victims(c, own) {
			e.fail(victim, fmt.Errorf("%w: %s", ErrDeadlock, Describe(c.Waits)))
		}
	}
}

func among(calls []wire.CallID, own map[wire.CallID]*suspect) (suspects []*suspect) {
	for _, id := range calls {
		if own[id] != nil {
			suspects = append(suspects, own[id])
		}
	}
	return suspects
}

// isNews reports whether some of own are in c, and it has not been reported.
func isNews(c *cycle.Cycle, own map[wire.CallID]*suspect) bool {
	members := among(c.Calls, own)
	return members != nil && !slices.ContainsFunc(members, func(s *suspect) bool { return s.reported == c.ID() })
}

func (s *searcher) victims(c *cycle.Cycle, own map[wire.CallID]*suspect) []*suspect {
	if !s.engine.BreakDeadlocks || among(c.Calls, own) == nil {
		return nil
	}
	return among(c.Victims(), own)
}

// fail ends a suspect's wait, if it still waits.
func (e *Engine) fail(s *suspect, err error) {
	e.demand.mu.Lock()
	defer e.demand.mu.Unlock()
	if e.demand.suspects[s.waiter] == s {
		s.waiter.failure.Store(&err)
		node.Nudge(s.waiter.signal)
	}
}

// Describe words a cycle in one line of bounded length, in which labels and names are quoted.
func Describe(waits []cycle.Wait) string {
	const shown = 10
	var parts []string
	for _, w := range waits[:min(shown, len(waits))] {
		parts = append(parts, fmt.Sprintf("%.100q holds %.100q and waits for %.100q", w.Label, w.Holds, w.Wants))
	}
	if len(waits) > shown {
		parts = append(parts, fmt.Sprintf("and %d more", len(waits)-shown))
	}
	return strings.Join(parts, "; ")
}

// Deadlocks returns the cycles among the calls of all clients.
func (e *Engine) Deadlocks(ctx context.Context, parts []*Partition) ([]*cycle.Cycle, error) {
	var names []string
	for page := range slices.Chunk(parts, looksAtOnce) {
		rounds := make([]*Round, len(page))
		for i, part := range page {
			rounds[i] = part.readBoards(wire.NoLock, wire.AllWaits)
		}
		for _, r := range rounds {
			b, err := r.blockers(ctx)
			if err != nil {
				return nil, err
			}
			names = append(names, b.Wanted()...)
		}
	}
	found, err := e.explore(ctx, names)
	if err != nil {
		return nil, err
	}
	return e.confirm(ctx, found, func(*cycle.Cycle) bool { return true })
}

// explore reads those names, and all that they lead to. After an error it still returns the rest.
func (e *Engine) explore(ctx context.Context, names []string) (found cycle.Picture, err error) {
	for found = (cycle.Picture{}); len(names) > 0; {
		step, stepErr := e.look(ctx, names)
		names, err = nil, cmp.Or(err, stepErr)
		for name, b := range step {
			found[name], names = b, append(names, b.Wanted()...)
		}
		names = slices.DeleteFunc(names, func(name string) bool {
			_, read := found[name]
			return read
		})
	}
	return found, err
}

// confirm returns those of the cycles in found that matter, and that have been true at one moment.
func (e *Engine) confirm(ctx context.Context, found cycle.Picture, matters func(*cycle.Cycle) bool) (cycles []*cycle.Cycle, err error) {
	relevant := func(p cycle.Picture) (cycles []*cycle.Cycle, calls int) {
		for _, c := range p.Cycles() {
			if matters(c) {
				cycles, calls = append(cycles, c), calls+len(c.Calls)
			}
		}
		return cycles, calls
	}
	var names []string
	suspected, _ := relevant(found)
	for _, c := range suspected {
		names = append(names, c.Names...)
	}
	if names == nil {
		return nil, nil
	}
	base, err := e.look(ctx, names)
	for range mostReadings {
		if pauseErr := e.Pause(ctx, readingPause); pauseErr != nil {
			return nil, pauseErr
		}
		later, lookErr := e.look(ctx, names)
		_, possible := relevant(found.Lasting(base, later))
		confirmed, certain := relevant(found.Confirmed(base, later))
		if cycles, err = confirmed, cmp.Or(err, lookErr); certain >= possible {
			break
		}
	}
	return cycles, err
}

// look reads each of the names once. One that cannot be read has no blockers, and gives an error.
func (e *Engine) look(ctx context.Context, names []string) (p cycle.Picture, err error) {
	p = cycle.Picture{}
	for page := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(names))), looksAtOnce) {
		if ctx.Err() != nil {
			return p, ContextError(ctx)
		}
		rounds := make([]*Round, len(page))
		for i, name := range page {
			rounds[i] = e.PartitionOf(name).readBoards([]string{name}, wire.Blockers)
		}
		for i, r := range rounds {
			b, lookErr := r.blockers(ctx)
			p[page[i]], err = b, cmp.Or(err, lookErr)
		}
	}
	return p, err
}

func (p *Partition) readBoards(names []string, page wire.Page) *Round {
	return p.NewRead(wire.Op{Verb: wire.Inspect, Names: names, Details: page}, p.All()).Post()
}

// blockers waits for a majority's answers to readBoards, and a moment for the rest if those differ.
func (r *Round) blockers(ctx context.Context) (cycle.Blockers, error) {
	if err := r.Await(ctx, claim.Tally.Decided); err != nil {
		return cycle.Blockers{}, err
	}
	votes := r.Tally()
	if !votes.Won() {
		return cycle.Blockers{}, r.NoQuorum("answered")
	}
	views := r.Views()
	b := cycle.Merge(views, votes.Quorum())
	if slices.ContainsFunc(views, func(v cycle.View) bool { return len(v.Posts) != len(b.Posts) }) {
		r.AwaitStragglers(ctx, r.part.Engine.Now())
		b = cycle.Merge(r.Views(), votes.Quorum())
	}
	return b, nil
}

// Views returns what the nodes that have answered an Inspect show of the boards.
func (r *Round) Views() (views []cycle.View) {
	_, answers := r.Snapshot()
	for _, a := range answers {
		if a.Err == nil && a.Reply != nil {
			views = append(views, cycle.View{Posts: a.Reply.Posts, Occupancy: *cmp.Or(a.Reply.Occupancy, &wire.Occupancy{})})
		}
	}
	return views
}
