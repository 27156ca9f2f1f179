package claim

// Sets of nodes, and how long enough of them stay live.

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
)

// MaxNodes is the most nodes that a client may have.
const MaxNodes = 15

// Majority is the fewest of that many nodes for which any two sets share a node.
func Majority(nodes int) int { return nodes/2 + 1 }

// NodeSet holds nodes by their index.
type NodeSet uint16

// Only is the set of node i alone.
func Only(i int) NodeSet { return 1 << i }

// First is the set of the first count nodes.
func First(count int) NodeSet { return 1<<count - 1 }

// Has reports whether node i is in s.
func (s NodeSet) Has(i int) bool { return s&Only(i) != 0 }

// Count is the number of nodes in s.
func (s NodeSet) Count() int { return bits.OnesCount16(uint16(s)) }

// All yields the nodes in s, lowest first.
func (s NodeSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; rest != 0 && yield(bits.TrailingZeros16(uint16(rest))); {
			rest &= rest - 1
		}
	}
}

// validUntil is when fewer than quorum of the deadlines will be live.
func validUntil(deadlines []Instant, quorum int, now Instant) Instant {
	var buffer [MaxNodes]Instant
	sorted := append(buffer[:0], deadlines...)
	slices.SortFunc(sorted, func(a, b Instant) int { return cmp.Compare(b.Left(now), a.Left(now)) })
	until := sorted[0]
	for _, deadline := range sorted[1:quorum] {
		until = earlier(until, deadline)
	}
	return until
}

// confirmed returns a node's deadline after a confirmation that arrives at now,
// and whether it counts. A guarded node has forgotten who else it granted, so
// its word only extends a deadline that is still live.
func confirmed(old, promised, now Instant, guarded bool) (Instant, bool) {
	if !promised.After(now) || guarded && !old.After(now) {
		return old, false
	}
	return later(old, promised, now), true
}
