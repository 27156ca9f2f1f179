package claim

// A semaphore is numbered slots, each a mutex of its own: a permit is a majority
// on one and the same slot. Counting holders on each node would not do, as three
// holders can each have two of three nodes that admit two apiece.
//
// A holder of several permits has a majority on one and the same set of slots.
//
// Who is admitted goes by counts and by tickets, so the nodes agree on that whatever
// the order of events. Which slot it gets is the one that a release has just left,
// or else the first free one from that which it asks for, so they nearly always agree
// on that too. Where a minority differs, the holder's first renewal puts it right.
// Where no majority agrees, a waiter chooses one offer and moves there on every node.

import "slices"

// Slots are the numbers of one holder's permits. Every other kind of lock has the zero Slots.
type Slots struct {
	First int
	More  string // As the nodes write them.
}

// leadingSlots returns the slots that most of the holding nodes offer, and those nodes.
func leadingSlots(offers []Offer, holding NodeSet) (slots Slots, nodes NodeSet) {
	for i := range holding.All() {
		var same NodeSet
		for j := range holding.All() {
			if offers[j].Slots == offers[i].Slots {
				same |= Only(j)
			}
		}
		if same.Count() > nodes.Count() {
			slots, nodes = offers[i].Slots, same
		}
		if nodes == holding {
			break
		}
	}
	return slots, nodes
}

// Choose settles on the slots that the first of the holding nodes offers. It gives no
// two waiters the same, so all that choose by it can have theirs. From now on no other
// slots count, as the nodes will give those away. It needs the phase Asking.
func (c *Claim) Choose(now Instant) (slots Slots, offered bool) {
	for i := range c.Live(now).All() {
		if !offered {
			slots, offered = c.asking.offers[i].Slots, true
			c.asking.choose(slots)
		} else if c.asking.offers[i].Slots != slots {
			c.forget(i)
		}
	}
	return slots, offered
}

// SlotsToSkip says how far to move on from the slot asked for, if a majority
// offered a slot. None before that is free on a majority. It needs the phase Asking.
func (c *Claim) SlotsToSkip(now Instant, asked, permits int) (skip int, offered bool) {
	var distances []int
	for i := range c.Live(now).All() {
		distances = append(distances, (c.asking.offers[i].Slots.First-asked+permits)%permits)
	}
	if len(distances) < c.quorum() {
		return 0, false
	}
	slices.Sort(distances)
	return distances[c.quorum()-1], true
}
