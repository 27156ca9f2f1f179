package call

// The clerk tells the nodes what their queues do not show: how many calls wait outside them, and which leases
// a call carries once it has waited for a second. It also starts the searches for cycles. Its goroutine
// runs only while there are such calls.

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/cycle"
	"github.com/redlock/redlock/internal/wire"
)

const (
	tick         = 200 * time.Millisecond
	suspectAfter = time.Second
	// mostWanted bounds the names of a MultiMutex that a post has, from the one in its way on. It also bounds Call.Behind.
	mostWanted = 16
)

// suspect is a call that has waited long enough to be posted.
type suspect struct {
	// Constant.
	waiter *waiter // Only to look it up: it may be another call's by now.
	id     wire.CallID
	ticket wire.Owner
	lock   *Spec
	turn   *turn
	leases []*Lease
	since  time.Duration // When it became one, on the monotonic clock.

	// The clerk's.
	place    int
	asked    bool
	call     wire.Call
	holds    []hold
	posted   []post // What call and holds make.
	searches int

	reported cycle.ID // The search's: the last cycle that it was reported in.
}

// hold is a grant that a suspect carries, or its place in the queues.
type hold struct {
	wire.Holding
	lock *Spec
}

type post struct {
	part *Partition
	text string
}

// clerk belongs to its goroutine, of which there is one at a time.
type clerk struct {
	engine    *Engine
	boards    map[*Partition]*board
	serial    uint64 // The last that a suspect or a turn was given.
	workers   sync.WaitGroup
	searching atomic.Bool
	searcher  searcher // The search's, while that is set.
}

func (c *clerk) run() {
	for c.engine.Pause(context.Background(), tick) == nil {
		if !c.tick() {
			return
		}
	}
	c.workers.Wait()
	for _, b := range c.boards { // The client is closing.
		if b.shown != nil {
			c.workers.Go(func() { b.update(context.Background(), posts{}) })
		}
	}
	c.workers.Wait()
}

// tick reports false if nothing is left to do.
func (c *clerk) tick() bool {
	// A round must be made of what is true after the round before it has ended.
	busy, quiet := map[*Partition]bool{}, !c.searching.Load()
	for part, b := range c.boards {
		busy[part] = b.busy.Load()
		quiet = quiet && !busy[part] && b.shown == nil
	}
	if quiet {
		c.workers.Wait() // They have only to return.
	}
	now := c.engine.Now().Mono
	crowds, suspects, goOn := c.collect(now, quiet)
	if !goOn {
		return false
	}
	wanted := c.compose(crowds, suspects)
	for part := range wanted {
		if c.boards[part] == nil {
			c.boards[part] = &board{part: part}
		}
	}
	for part, b := range c.boards {
		if !busy[part] && b.due(wanted[part], now) {
			b.busy.Store(true)
			c.workers.Go(func() {
				defer b.busy.Store(false)
				b.update(c.engine.Life, wanted[part])
			})
		}
	}
	c.search(suspects, now)
	return true
}

// outsiders are calls that wait outside the queues of some names.
type outsiders struct {
	crowd
	names []string
}

// collect copies what the clerk needs. If that is nothing and all is quiet, the clerk must stop.
func (c *clerk) collect(now time.Duration, quiet bool) (crowds []outsiders, suspects []*suspect, goOn bool) {
	d := &c.engine.demand
	d.mu.Lock()
	defer d.mu.Unlock()
	for line, crowd := range d.crowds {
		crowds = append(crowds, outsiders{crowd, crowd.lock.Names[:d.places[line]+1]})
	}
	for w, s := range d.suspects {
		if s == nil && now-w.since >= suspectAfter {
			c.serial++
			s = &suspect{waiter: w, ticket: w.ticket, lock: w.lock, turn: w.turn, leases: slices.Clone(w.leases), since: now}
			s.id, d.suspects[w] = wire.CallID{Arrival: w.ticket.Arrival, Client: c.engine.ID, Serial: c.serial}, s
		}
		if s != nil {
			s.place, s.asked, suspects = d.places[w.lock.Line], w.asked, append(suspects, s)
		}
	}
	d.clerking = !quiet || len(d.crowds)+len(d.suspects) > 0
	return crowds, suspects, d.clerking
}

// compose returns what each board should show.
func (c *clerk) compose(crowds []outsiders, suspects []*suspect) map[*Partition]posts {
	wanted := map[*Partition]posts{}
	add := func(p post, isCall bool) {
		all := wanted[p.part]
		if all.texts == nil {
			all.texts = map[string]bool{}
		}
		all.texts[p.text], all.hasCalls = true, all.hasCalls || isCall
		wanted[p.part] = all
	}
	counts := map[post]int{} // By name.
	for _, crowd := range crowds {
		for _, name := range crowd.names {
			counts[post{crowd.lock.Part, name}] += crowd.count
		}
	}
	for name, count := range counts {
		add(post{name.part, wire.CallersPost(wire.CallersOf(name.text), count)}, false)
	}
	holds := make([][]hold, len(suspects))
	for i, s := range suspects { // This numbers the turns that others may be behind.
		holds[i] = c.holdsOf(s)
	}
	for i, s := range suspects {
		s.describe(holds[i], c.engine.BreakDeadlocks)
		for _, p := range s.posted {
			add(p, true)
		}
	}
	return wanted
}

// holdsOf returns what s keeps from others now.
func (c *clerk) holdsOf(s *suspect) (holds []hold) {
	if s.asked {
		holds = append(holds, hold{wire.Holding{Owner: s.ticket, Kind: wire.InLine}, s.lock})
	}
	places := map[*attempt]int{}
	for _, lease := range s.leases {
		if lease.Err() != nil {
			continue
		}
		a := lease.attempt
		if _, known := places[a]; !known {
			places[a], holds = len(holds), append(holds, hold{wire.Holding{Owner: a.owner, Kind: a.held().Kind}, a.lock})
		}
		if t := lease.turn; t != nil {
			if t.serial == 0 {
				c.serial++
				t.serial = c.serial
			}
			holds[places[a]].Turns = append(holds[places[a]].Turns, t.serial)
		}
	}
	return holds
}

// describe brings s.posted up to date.
func (s *suspect) describe(holds []hold, breaks bool) {
	l := s.lock
	wants, behind := l.Names[s.place:min(s.place+mostWanted, len(l.Names))], []uint64(nil)
	if s.turn != nil {
		// Any name of the grant leads to the calls that carry its leases.
		if wants, behind = l.Names[:1], s.turn.behind(); behind == nil {
			holds = nil
		}
	}
	same := func(a, b hold) bool { return a.Owner == b.Owner && a.Kind == b.Kind && slices.Equal(a.Turns, b.Turns) }
	if slices.Equal(wants, s.call.Wants) && slices.Equal(behind, s.call.Behind) && slices.EqualFunc(holds, s.holds, same) {
		return
	}
	s.call = wire.Call{ID: s.id, Kind: l.Kind, Weight: int32(l.Weight), Size: int32(l.Permits), Breaks: breaks, Label: l.Label, Wants: wants, Behind: behind}
	s.holds, s.posted = holds, nil
	text := s.call.Text()
	for _, h := range holds {
		topic := wire.HoldersOf(h.lock.Names[0])
		if h.lock.Kind == wire.Multi {
			topic = wire.MultiOf(h.Owner)
		}
		s.posted = append(s.posted, post{h.lock.Part, h.Post(topic, text)})
	}
}

// search starts one from the suspects whose turn has come, unless one is under way.
func (c *clerk) search(suspects []*suspect, now time.Duration) {
	if c.searching.Load() {
		return
	}
	own, names := map[wire.CallID]*suspect{}, map[string]bool{}
	fresh, all := c.searcher.due(now)
	for _, s := range suspects {
		if own[s.id] = s; s.posted != nil && s.since < now && (all || fresh && s.searches < freshSearches) {
			s.searches++
			for _, name := range s.call.Wants {
				names[name] = true
			}
		}
	}
	if len(names) > 0 {
		c.searching.Store(true)
		c.workers.Go(func() {
			defer c.searching.Store(false)
			c.searcher.run(slices.Collect(maps.Keys(names)), own, now, all)
		})
	}
}
