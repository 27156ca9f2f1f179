// Searching periods without a scan, so that a history of hours is judged in seconds.

package history

import (
	"sort"
	"time"
)

// A timeline holds things that each last for a period, in order of their starts.
type timeline[T any] []stretch[T]

type stretch[T any] struct {
	Period
	thing T
	reach time.Duration // The latest end of this one and all before it.
}

// with adds a thing that starts no earlier than the rest.
func (t timeline[T]) with(thing T, p Period) timeline[T] {
	reach := p.To
	if len(t) > 0 {
		reach = max(reach, t[len(t)-1].reach)
	}
	return append(t, stretch[T]{p, thing, reach})
}

// firstToReach returns the first thing that ends no earlier than at.
func (t timeline[T]) firstToReach(at time.Duration) (thing T, found bool) {
	if i := sort.Search(len(t), func(i int) bool { return t[i].reach >= at }); i < len(t) {
		return t[i].thing, true
	}
	return thing, false
}

// around returns the things that start before p and end after it.
func (t timeline[T]) around(p Period) (things []T) {
	for i := sort.Search(len(t), func(i int) bool { return t[i].From >= p.From }) - 1; i >= 0 && t[i].reach > p.To; i-- {
		if t[i].To > p.To {
			things = append(things, t[i].thing)
		}
	}
	return things
}
