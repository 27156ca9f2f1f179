// Runs of the roll call. Their guard is long enough to end early, and their faults are
// scenes: one at a time, each a few steps of clients around one or two losses.

package faultcheck

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/lab/history"
)

// The judge's figures. They are not read from the library, so that a mistake there shows.
const (
	longGuard     = 9 * time.Second
	checkInterval = longGuard / 6
	shortestGuard = 2 * time.Second
	fullGuard     = longGuard + checkInterval

	// simulatedSlack covers a redial and a few round trips.
	simulatedSlack = 400 * ms
	realSlack      = 2500 * ms
)

const (
	// guests come and go beside the regular clients. With them there are more clients than keepers of the roll.
	guests = 3
	// lingering is how long a dead client can stay in the copies of a roll.
	lingering = fullGuard + 2*checkInterval
)

// A scene is one fault of such a run, under way. Its steps do nothing after one has failed.
type scene struct {
	fault
	dice
	run      *run
	regulars []*client // In an order of its own, as are the guests.
	guests   []*client

	victims []victim
	lost    time.Duration // When the latest loss began.
	present []*client     // The guests that have arrived.
	away    map[*client]absence
	settled time.Duration // No other scene begins before then.
	undo    []func()
	err     error
}

// An absence is a cut, a freeze or the like.
type absence struct {
	since time.Duration
	end   func() error
}

func staging(name string, weight int, first wayFilter, play func(*scene)) *faultKind {
	inflict := func(r *run, f fault, _ func()) error {
		s := &scene{fault: f, dice: dice{rand.New(rand.NewPCG(r.Seed, f.seed))}, run: r, away: map[*client]absence{}}
		for _, i := range f.clients {
			s.regulars = append(s.regulars, r.clients[i])
		}
		for _, i := range s.Perm(guests) {
			s.guests = append(s.guests, r.clients[clients+i])
		}
		for _, c := range s.regulars { // At the start of a run, a client may be slow, or a cache may have evicted its record.
			s.await(2*fullGuard, func() bool { return r.ledger.cameHome(c.index) > 0 })
		}
		s.prepare(first)
		play(s)
		return s.finish()
	}
	return &faultKind{name: name, weight: weight, target: onScene, reach: mostlyAllNodes, longest: guard, inflict: inflict}
}

// mostlyAllNodes is always a majority, since one that is left would hide a guard that ends too soon.
func mostlyAllNodes(d dice, n int) int {
	if d.oneIn(3) {
		return mostNodes(d, n)
	}
	return n
}

func (s *scene) now() time.Duration { return s.run.ledger.clock.now() }

func (s *scene) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}

func (s *scene) sleep(d time.Duration) {
	if s.err == nil {
		s.run.sleep(d)
	}
}

// await gives up after limit, and leaves it to the judge to say whether that is wrong.
func (s *scene) await(limit time.Duration, done func() bool) {
	for end := s.now() + limit; s.err == nil && s.now() < end && !done(); {
		if !s.run.sleep(ms) {
			return
		}
	}
}

// awaitVote returns as soon as some client has seen the latest loss's guard end, or after limit.
func (s *scene) awaitVote(limit time.Duration) {
	s.await(limit, func() bool { return s.run.ledger.resumedSince(s.lost) })
}

// outwait leaves time for a guard to end that should not, and for a rival to take what it then finds free.
func (s *scene) outwait() { s.sleep(shortestGuard + checkInterval + s.upTo(checkInterval)) }

func (s *scene) start(c *client, e errand) {
	s.do(func() error { return c.beginLife(settings{Errand: e}) })
	if c.index >= clients && s.err == nil {
		s.present = append(s.present, c)
	}
}

// arrive starts a client, and returns once it has its own name.
func (s *scene) arrive(c *client, e errand) {
	began := s.now()
	s.start(c, e)
	s.await(shortestGuard, func() bool { return s.run.ledger.cameHome(c.index) > began })
}

// leave has clients finish their work and call Close.
func (s *scene) leave(leavers ...*client) {
	s.present = slices.DeleteFunc(s.present, func(c *client) bool { return slices.Contains(leavers, c) })
	var leaving sync.WaitGroup
	for _, c := range leavers {
		leaving.Go(c.exit)
	}
	leaving.Wait()
}

func (s *scene) kill(c *client) {
	s.present = slices.DeleteFunc(s.present, func(other *client) bool { return other == c })
	c.kill()
	s.miss(lingering)
}

// miss tells the judge that no guard need end early for that long, and keeps the next scene out of it.
func (s *scene) miss(d time.Duration) {
	s.run.ledger.markMissing(history.Period{From: s.now(), To: s.now() + d})
	s.settled = max(s.settled, s.now()+d)
}

// hinder begins an absence, which restore ends.
func (s *scene) hinder(c *client, begin func() (end func() error)) {
	if s.err == nil {
		s.away[c] = absence{s.now(), begin()}
	}
}

func (s *scene) cut(cs ...*client) {
	for _, c := range cs {
		s.hinder(c, c.cutOff)
	}
}

func (c *client) cutOff() (end func() error) {
	for _, l := range c.links {
		l.Partition()
	}
	return func() error {
		for _, l := range c.links {
			l.Heal()
		}
		return nil
	}
}

// slowed is short of the silence after which a client dials again.
const slowed = nodeTimeout / 8

// slow delays a client's requests, so that a cut can fall between two of its round trips. A cut must follow.
func (s *scene) slow(c *client) {
	if s.err != nil {
		return
	}
	for _, l := range c.links {
		l.DelayRequests(slowed)
	}
}

// silence cuts a client off or freezes it.
func (s *scene) silence(c *client) {
	if s.oneIn(2) {
		s.cut(c)
	} else if s.do(c.pause); s.err == nil {
		s.away[c] = absence{s.now(), c.resume}
	}
}

// restore ends the absence of those clients.
func (s *scene) restore(cs ...*client) {
	for _, c := range cs {
		if a, away := s.away[c]; away {
			delete(s.away, c)
			s.err = errors.Join(s.err, a.end())
			s.run.ledger.markLate(history.Period{From: a.since, To: s.now()})
		}
	}
}

// finish returns when the guests have left, every node votes, and all copies of the roll are new.
func (s *scene) finish() error {
	s.restore(s.run.clients...)
	s.await(checkInterval+shortestGuard, func() bool { return s.run.ledger.guardedSince(s.lost) })
	s.await(2*fullGuard, s.run.ledger.allVote)
	for _, undo := range s.undo {
		undo()
	}
	if len(s.present) > 0 {
		s.sleep(checkInterval) // A guest may be the only client that is remembered. It confirms the others by its next check-in.
		s.leave(slices.Clone(s.present)...)
	}
	if s.err != nil {
		s.miss(lingering)
	}
	for _, g := range s.run.groups {
		if err := g.Heal(); err != nil {
			return err
		}
	}
	s.run.sleep(max(s.settled-s.now(), checkInterval-guard+lull)) // The track adds a rest of its own.
	return s.err
}
