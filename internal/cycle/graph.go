package cycle

// Who waits for whom. A call leads to gates, and a gate to the calls that keep it shut. So many waiters
// behind many holders make no more edges than there are calls.

import (
	"maps"
	"slices"

	"github.com/redlock/redlock/internal/wire"
)

// vertex is a call or a gate.
type vertex struct {
	call *wire.Call // Nil for a gate.
	next []*vertex

	name string // A gate's.
	// A semaphore's gate stays shut only if each of so many owners is in the cycle. Owners is parallel to next.
	holders int
	owners  []wire.Owner

	// For components.
	index, low         int
	unvisited, onStack bool
}

// gateKey names one way in which a name can be kept.
type gateKey struct {
	name string
	kind wire.Kind // Of the holds.
	room bool      // The holders are in the way only all together.
	// For a re-entered lease, which one.
	client string
	turn   uint64
}

type graph struct {
	calls []*vertex // Oldest first.
	gates map[gateKey]*vertex
}

func newGraph(p Picture) *graph {
	g, calls := &graph{gates: map[gateKey]*vertex{}}, map[wire.CallID]*vertex{}
	for _, name := range slices.Sorted(maps.Keys(p)) {
		b := p[name]
		for i := range b.Posts {
			post := &b.Posts[i]
			if calls[post.Call.ID] == nil {
				calls[post.Call.ID] = &vertex{call: &post.Call}
				g.calls = append(g.calls, calls[post.Call.ID])
			}
			g.keep(name, &b, post, calls[post.Call.ID])
		}
	}
	slices.SortFunc(g.calls, func(a, b *vertex) int { return compare(a.call.ID, b.call.ID) })
	for _, v := range g.calls {
		for _, name := range v.call.Wants {
			for _, key := range gatesOf(v.call, name, p[name]) {
				if gate := g.gates[key]; gate != nil {
					v.next = append(v.next, gate)
				}
			}
		}
	}
	return g
}

// keep has the gates that a post keeps shut lead to its call.
func (g *graph) keep(name string, b *Blockers, post *wire.Post, call *vertex) {
	hold := &post.Hold
	if hold.Kind == wire.InLine && (ticketOf(b.Front) != ticketOf(wire.Value{Owner: hold.Owner}) || call.call.Wants[0] <= name) {
		return // It is not at the front, or is about to take the name or to leave its queue.
	}
	keys := []gateKey{{name: name, kind: hold.Kind}}
	if hold.Kind == wire.Semaphore && b.Holders > 0 {
		keys = append(keys, gateKey{name: name, kind: hold.Kind, room: true})
	}
	for _, turn := range hold.Turns {
		keys = append(keys, gateKey{name: name, client: post.Client, turn: turn})
	}
	for _, key := range keys {
		if g.gates[key] == nil {
			g.gates[key] = &vertex{name: name}
		}
		gate := g.gates[key]
		if gate.next = append(gate.next, call); key.room {
			gate.holders, gate.owners = b.Holders, append(gate.owners, hold.Owner)
		}
	}
}

// gatesOf returns the gates that keep a call from a name, if anybody keeps them shut.
func gatesOf(c *wire.Call, name string, b Blockers) (keys []gateKey) {
	for _, turn := range c.Behind {
		keys = append(keys, gateKey{name: name, client: c.ID.Client, turn: turn})
	}
	if keys != nil {
		return keys
	}
	// What keeps the first waiter out also keeps out those behind it.
	front := b.Front
	behind := front.Kind != 0 && compare(ticketOf(front), wire.CallID{Arrival: c.ID.Arrival, Client: c.ID.Client}) < 0
	if behind {
		keys = append(keys, gateKey{name: name, kind: wire.InLine})
	}
	for _, kind := range []wire.Kind{wire.Mutex, wire.Multi, wire.Election, wire.Read, wire.Semaphore} {
		noRoom := func(weight, size int32) bool { return b.Used+int(weight) > int(size) }
		switch {
		case !kind.Shared() || c.Kind != kind || behind && front.Kind != kind:
			keys = append(keys, gateKey{name: name, kind: kind})
		case kind == wire.Semaphore && (noRoom(c.Weight, c.Size) || behind && front.Size >= c.Size && noRoom(front.Weight, front.Size)):
			keys = append(keys, gateKey{name: name, kind: kind, room: true})
		}
	}
	return keys
}

// knots returns the largest sets among those vertices in which all wait for each other.
func knots(vertices []*vertex) (found [][]*vertex) {
	for pending := components(vertices); len(pending) > 0; {
		set := pending[0]
		pending = pending[1:]
		inSet := map[*vertex]bool{}
		for _, v := range set {
			inSet[v] = true
		}
		if shut := slices.DeleteFunc(slices.Clone(set), func(v *vertex) bool { return v.mayOpen(inSet) }); len(shut) < len(set) {
			pending = append(pending, components(shut)...)
		} else {
			found = append(found, set)
		}
	}
	return found
}

// mayOpen reports whether v is a semaphore's gate with a holder outside the set.
func (v *vertex) mayOpen(inSet map[*vertex]bool) bool {
	if v.holders == 0 {
		return false
	}
	stuck := map[wire.Owner]bool{}
	for i, owner := range v.owners {
		if inSet[v.next[i]] {
			stuck[owner] = true
		}
	}
	return len(stuck) < v.holders
}

// components returns the strongly connected ones with more than one vertex, by Tarjan's method.
// Edges to other vertices than those given are ignored.
func components(vertices []*vertex) (found [][]*vertex) {
	var stack []*vertex
	var visit func(v *vertex)
	visited := 0
	visit = func(v *vertex) {
		visited++
		from := len(stack)
		v.index, v.low, v.onStack, v.unvisited, stack = visited, visited, true, false, append(stack, v)
		for _, w := range v.next {
			if w.unvisited {
				visit(w)
				v.low = min(v.low, w.low)
			} else if w.onStack {
				v.low = min(v.low, w.index)
			}
		}
		if v.low == v.index {
			for _, w := range stack[from:] {
				w.onStack = false
			}
			if len(stack)-from > 1 {
				found = append(found, slices.Clone(stack[from:]))
			}
			stack = stack[:from]
		}
	}
	for _, v := range vertices {
		v.unvisited = true
	}
	for _, v := range vertices {
		if v.unvisited {
			visit(v)
		}
	}
	return found
}
