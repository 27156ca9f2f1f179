package redlock

// A fence must be above that of every earlier conflicting lease. That lease
// wrote its fence on a majority before it began, and ours was granted later on
// one of those nodes. So F will do if, on a majority that still have our key,
// the mark was below F when the key was granted, and is at least F now.

import (
	"math"
	"time"
)

const (
	// fenceBits keeps fences exact in Lua, JavaScript and other doubles.
	fenceBits = 53
	// unknownFloor is the floor of a node that confirmed a key without saying what came before.
	unknownFloor = math.MaxUint64
	// sameSlot stands for the slot that was asked for.
	sameSlot = -1
	// proposalAge is how long a proposal counts as recent, at most.
	proposalAge = time.Second
)

// offer is what one node has granted an attempt.
type offer struct {
	floor uint64 // The mark just before the grant, or something higher.
	fence uint64 // The mark has been raised to this.
	slot  int
}

// asOf returns o as an answer to a request that was sent then. Its fence may be a
// releaser's or an earlier request's, and proves nothing unless it is recent:
// after a loss of data, only the clock makes it high enough.
func (o offer) asOf(sent instant, guard time.Duration) offer {
	if o.fence < sent.add(-min(proposalAge, guard/3)).microseconds() {
		o.floor = max(o.floor, o.fence)
	}
	return o
}

// merge combines two offers that a node made while it kept the key.
func (o offer) merge(next offer) offer {
	return offer{floor: min(o.floor, next.floor), fence: max(o.fence, next.fence), slot: next.slot}
}

// provenFence returns the fence that the offers of a quorum of the holding nodes prove, or 0.
func provenFence(offers []offer, holding nodeSet, quorum int) uint64 {
	for i, candidate := range offers {
		support := 0
		for j := i; j < len(offers); j++ {
			if o := offers[j]; holding.has(j) && o.fence == candidate.fence && o.floor < o.fence {
				support++
			}
		}
		if support >= quorum {
			return candidate.fence
		}
	}
	return 0
}
