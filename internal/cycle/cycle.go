package cycle

// The cycles in a picture, and which calls must fail to end them.

import (
	"fmt"
	"maps"
	"slices"

	"github.com/redlock/redlock/internal/wire"
)

// Wait is a caller that holds one name and waits for another.
type Wait struct{ Label, Holds, Wants string }

// Cycle is calls that all wait for each other. Rings that share a call are one Cycle.
type Cycle struct {
	// Waits begin with the oldest call. In a single ring each wants what the next holds. Equal ones show once.
	Waits []Wait
	Calls []wire.CallID // Oldest first.
	Names []string      // Sorted.

	vertices []*vertex
}

// ID stays the same while younger calls join a cycle.
type ID [2]wire.CallID

// ID returns that of c.
func (c *Cycle) ID() ID { return ID{c.Calls[0], c.Calls[min(1, len(c.Calls)-1)]} }

// Cycles returns those in p, oldest first.
func (p Picture) Cycles() (cycles []*Cycle) {
	g := newGraph(p)
	for _, knot := range knots(slices.AppendSeq(slices.Clone(g.calls), maps.Values(g.gates))) {
		cycles = append(cycles, newCycle(knot))
	}
	slices.SortFunc(cycles, func(a, b *Cycle) int { return compare(a.Calls[0], b.Calls[0]) })
	return cycles
}

func newCycle(knot []*vertex) *Cycle {
	c, inKnot := &Cycle{vertices: knot}, map[*vertex]bool{}
	for _, v := range knot {
		if inKnot[v] = true; v.call == nil {
			c.Names = append(c.Names, v.name)
		}
	}
	slices.Sort(c.Names)
	c.Names = slices.Compact(c.Names)
	calls := callsAmong(knot)
	for _, v := range calls {
		c.Calls = append(c.Calls, v.call.ID)
	}

	// A walk from the oldest call comes to each call, and back to that one, through a name that it holds.
	var order []*vertex
	holds, wants, walked := map[*vertex]string{}, map[*vertex]string{}, map[*vertex]bool{}
	var walk func(v *vertex)
	walk = func(v *vertex) {
		if walked[v] = true; v.call != nil {
			order = append(order, v)
		}
		for _, w := range v.next {
			if !inKnot[w] {
				continue
			}
			if v.call != nil && wants[v] == "" {
				wants[v] = w.name
			} else if v.call == nil && holds[w] == "" {
				holds[w] = v.name
			}
			if !walked[w] {
				walk(w)
			}
		}
	}
	walk(calls[0])
	shown := map[Wait]bool{}
	for _, v := range order {
		if wait := (Wait{v.call.Label, holds[v], wants[v]}); !shown[wait] {
			c.Waits, shown[wait] = append(c.Waits, wait), true
		}
	}
	return c
}

// callsAmong returns the oldest first.
func callsAmong(vertices []*vertex) []*vertex {
	calls := slices.DeleteFunc(slices.Clone(vertices), func(v *vertex) bool { return v.call == nil })
	slices.SortFunc(calls, func(a, b *vertex) int { return compare(a.call.ID, b.call.ID) })
	return calls
}

// Victims returns the calls that must fail. It takes those that may fail in order of arrival, and picks each that closes a
// ring with the calls before it and those that may not fail. So a ring loses one call, and every client picks the same.
// It is not safe for concurrent use with other cycles of the picture.
func (c *Cycle) Victims() (victims []wire.CallID) {
	mayFail := func(v *vertex) bool { return v.call != nil && v.call.Breaks }
	staying := slices.DeleteFunc(slices.Clone(c.vertices), mayFail)
	pending := slices.DeleteFunc(callsAmong(c.vertices), func(v *vertex) bool { return !mayFail(v) })
	roles := rolesOf(c.vertices)
	// Calls that close no ring together close none one by one. So they are tried in growing batches.
	for size := 1; len(pending) > 0; {
		batch := pending[:min(size, len(pending))]
		inBatch := func(v *vertex) bool { return mayFail(v) && compare(v.call.ID, batch[0].call.ID) >= 0 }
		switch with := slices.Concat(staying, batch); {
		case !slices.ContainsFunc(slices.Concat(knots(with)...), inBatch):
			staying, pending, size = with, pending[len(batch):], 2*len(batch)
		case len(batch) > 1:
			size = len(batch) / 2
		default: // Every younger call with the same role would close the same ring.
			closing := roles[batch[0]]
			pending = slices.DeleteFunc(pending, func(v *vertex) bool {
				if roles[v] == closing {
					victims = append(victims, v.call.ID)
				}
				return roles[v] == closing
			})
		}
	}
	return victims
}

// role is the same for calls that wait at the same gates, and keep the same ones shut.
type role struct{ waits, keeps string }

func rolesOf(knot []*vertex) map[*vertex]role {
	keeps, roles := map[*vertex][]byte{}, map[*vertex]role{}
	for _, v := range knot {
		for i, w := range v.next {
			if keeps[w] = fmt.Appendf(keeps[w], "%p,", v); v.holders > 0 {
				keeps[w] = append(keeps[w], v.owners[i].String()...)
			}
		}
	}
	for _, v := range callsAmong(knot) {
		roles[v] = role{fmt.Sprint(v.next), string(keeps[v])}
	}
	return roles
}
