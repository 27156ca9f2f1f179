package claim

// A semaphore is numbered slots, each a mutex of its own: a permit is a majority
// on one and the same slot. Counting holders on each node would not do, as three
// holders can each have two of three nodes that admit two apiece.
//
// A node offers the first free slot at or after the one asked for, so nodes in
// the same state agree, in one round.

import "slices"

// leadingSlot returns the slot that most of the holding nodes offer, and those
// nodes. Every other kind of lock has only slot 0.
func leadingSlot(offers []Offer, holding NodeSet) (slot int, nodes NodeSet) {
	for i := range holding.All() {
		var same NodeSet
		for j := range holding.All() {
			if offers[j].Slot == offers[i].Slot {
				same |= Only(j)
			}
		}
		if same.Count() > nodes.Count() {
			slot, nodes = offers[i].Slot, same
		}
		if nodes == holding {
			break
		}
	}
	return slot, nodes
}

// SlotsToSkip says how far to move on from the slot asked for, if a majority
// offered a slot. None before that is free on a majority. It needs the phase Asking.
func (c *Claim) SlotsToSkip(now Instant, asked, permits int) (skip int, offered bool) {
	var distances []int
	for i := range c.Live(now).All() {
		distances = append(distances, (c.asking.offers[i].Slot-asked+permits)%permits)
	}
	if len(distances) < c.quorum() {
		return 0, false
	}
	slices.Sort(distances)
	return distances[c.quorum()-1], true
}
