// Package watch holds what a watcher makes of the nodes' logs. It does no I/O,
// reads no clock and takes no lock.
//
// A watcher learns a lock's state by looks, and a term can begin and end between two
// of them. So each node logs every exclusive holder that it stores, and announces the new
// ones, in order, in its answer to a look. A term counts once a majority has announced it.
package watch

import (
	"cmp"
	"maps"
	"slices"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

const (
	// maxTerms bounds those that are kept. Past it, new ones are seen only by looks.
	maxTerms = 4096
	// keptFor is for how many looks a term is kept that no majority has announced.
	keptFor = 64
)

// Place orders terms, and a leader's values within its term.
type Place struct{ Fence, Version uint64 }

// PlaceOf returns the place of an exclusive holder.
func PlaceOf(h wire.Holder) Place { return Place{h.Fence, h.Version} }

// Compare is as for [cmp.Compare].
func (p Place) Compare(other Place) int {
	return cmp.Or(cmp.Compare(p.Fence, other.Fence), cmp.Compare(p.Version, other.Version))
}

// Term is an exclusive holder that a majority has announced.
type Term struct {
	wire.Holder
	Nodes     int  // How many have announced it.
	AfterFree bool // The lock was free just before.
}

type key struct {
	Place
	owner wire.Owner
}

type candidate struct {
	holder wire.Holder
	// The nodes that have announced it, those of them that prove its fence, and those that were free.
	shown, proving, afterFree claim.NodeSet
	looks                     []uint64 // By node: the look whose answer announced it.
	firstLook                 uint64
}

// Log is one watcher's. It is not safe for concurrent use.
type Log struct {
	quorum     int
	look       uint64   // The latest.
	caughtUp   []uint64 // By node: the latest look after which it had no more to announce.
	latest     []Place  // By node: the highest that it has announced.
	passed     Place    // Nothing up to here is reported any more.
	candidates map[key]*candidate
}

// NewLog returns a log for that many nodes.
func NewLog(nodes int) *Log {
	return &Log{quorum: claim.Majority(nodes), caughtUp: make([]uint64, nodes), latest: make([]Place, nodes), candidates: map[key]*candidate{}}
}

// NextLook returns the number for a look that is about to be sent.
func (l *Log) NextLook() uint64 {
	l.look++
	maps.DeleteFunc(l.candidates, func(_ key, c *candidate) bool { return c.firstLook+keptFor < l.look })
	return l.look
}

// Hear takes a node's answer to a look, and reports whether a term has come to count.
func (l *Log) Hear(node int, look uint64, log *wire.Log) (news bool) {
	if !log.More {
		l.caughtUp[node] = look
	}
	for i := range log.Terms {
		news = l.hearTerm(node, look, &log.Terms[i]) || news
	}
	return news
}

func (l *Log) hearTerm(node int, look uint64, term *wire.Term) (counts bool) {
	k, one := key{PlaceOf(term.Holder), term.Owner}, claim.Only(node)
	if k.Compare(l.passed) <= 0 {
		return false
	}
	if k.Compare(l.latest[node]) > 0 {
		l.latest[node] = k.Place
	}
	c := l.candidates[k]
	if c == nil && len(l.candidates) < maxTerms {
		c = &candidate{holder: term.Holder, looks: make([]uint64, len(l.latest)), firstLook: l.look}
		l.candidates[k] = c
	}
	if c == nil || c.proving.Has(node) {
		return false
	}
	c.shown, c.looks[node] = c.shown|one, look
	if !term.Unproven {
		c.proving |= one
	}
	if term.AfterFree {
		c.afterFree |= one
	}
	return !term.Unproven && c.proving.Count() == l.quorum
}

// CaughtUp returns the nodes that have announced all terms from before that look.
func (l *Log) CaughtUp(look uint64) (nodes claim.NodeSet) {
	for i, latest := range l.caughtUp {
		if latest >= look {
			nodes |= claim.Only(i)
		}
	}
	return nodes
}

// Unproven reports that h has been announced, but not yet so that it counts.
func (l *Log) Unproven(h wire.Holder) bool {
	c := l.candidates[key{PlaceOf(h), h.Owner}]
	return c != nil && c.proving.Count() < l.quorum
}

// Reached returns the place of the latest term that had begun when that look ran.
// Shown is that of the holder that the look itself found, if any.
func (l *Log) Reached(look uint64, shown Place) Place {
	for k, c := range l.candidates {
		before := 0
		for i := range c.proving.All() {
			if c.looks[i] <= look {
				before++
			}
		}
		if before >= l.quorum && k.Compare(shown) > 0 {
			shown = k.Place
		}
	}
	return shown
}

// Open reports whether answers that are still to come could prove a term before that place.
func (l *Log) Open(before Place) bool {
	for k, c := range l.candidates {
		if k.Compare(before) >= 0 || c.proving.Count() >= l.quorum {
			continue
		}
		possible := c.proving
		for i, latest := range l.latest {
			if !c.shown.Has(i) && latest.Compare(k.Place) <= 0 {
				possible |= claim.Only(i)
			}
		}
		if possible.Count() >= l.quorum {
			return true
		}
	}
	return false
}

// Take returns the terms up to that place, in order, and forgets all up to there.
func (l *Log) Take(upTo Place) (terms []Term) {
	if upTo == (Place{}) {
		return nil
	}
	l.passed = upTo // It can go down: after a loss of data, fences rise only if the clocks agree.
	for k, c := range l.candidates {
		if k.Compare(upTo) > 0 {
			continue
		}
		if delete(l.candidates, k); c.proving.Count() >= l.quorum {
			terms = append(terms, Term{c.holder, c.shown.Count(), c.afterFree.Count() >= l.quorum})
		}
	}
	slices.SortFunc(terms, func(a, b Term) int { return PlaceOf(a.Holder).Compare(PlaceOf(b.Holder)) })
	return terms
}
