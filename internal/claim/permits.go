package claim

// A node admits permits while their weights fit in the semaphore. With several nodes that is not
// enough: three holders can each have two of three nodes that admit two apiece. So a permit first
// gets a majority, and then counts the holders in a census. The last to begin one sees all the others.
//
// A census is not one instant. A holder may take a node after that has answered, and lapse on
// another before that one answers. So whatever has lapsed since our own grant counts too.
//
// No census is needed if a majority had the very same holders before our grant, and none
// of those can have lapsed from our sending until now. That is the usual case.

import "time"

// Company is what a permit's grant says of the other holders.
type Company struct {
	Digest uint64        // The same only for the same holders.
	Lapses uint64        // The weight that has left the node without a release, so far.
	Quiet  time.Duration // None lapses within that long before or after the grant.
	sent   Instant
}

// Counted reports whether a permit is known to fit beside all others. It needs the phase Asking.
func (c *Claim) Counted(now Instant) bool {
	if c.terms.Size == 0 {
		return true
	}
	a, live := c.asking, c.Live(now)
	for i := range live.All() {
		var same NodeSet
		for j := range live.All() {
			one, other := a.offers[i].Company, a.offers[j].Company
			if one.Digest == other.Digest && one.sent == other.sent && other.sent.Add(other.Quiet).After(now) {
				same |= Only(j)
			}
		}
		if c.enough(now, same) {
			a.counted = same
		}
	}
	return c.enough(now, a.counted&live)
}

// Census is the holders of one semaphore, as the nodes have listed them. Its zero value is ready.
type Census struct {
	Lapses [MaxNodes]uint64 // By node, after its list.
	Gone   uint64           // The highest fence of the permits that have left any node.

	seats   map[string]listed // By owner.
	weights map[NodeSet]int   // Their sums, by the nodes that list them.
}

type listed struct {
	weight int
	on     NodeSet
}

// Add takes one holder of a node's list. Owners must sort by age.
func (s *Census) Add(node int, owner string, weight int) {
	if s.seats == nil {
		s.seats, s.weights = map[string]listed{}, map[NodeSet]int{}
	}
	old := s.seats[owner]
	seat := listed{weight, old.on | Only(node)}
	s.seats[owner] = seat
	s.weights[old.on] -= old.weight
	s.weights[seat.on] += weight
}

// Fit is what a census says of one permit.
type Fit uint8

// The results.
const (
	Uncounted Fit = iota // Too few nodes could be used.
	Fits
	Outnumbered // It would fit, but for younger holders or for lapses.
	Youngest    // The older holders leave no room for it.
)

// BeginCensus comes before a census that is to count for c begins. It needs the phase Asking.
func (c *Claim) BeginCensus(now Instant) { c.asking.reading = c.Live(now) }

// Count takes the census that BeginCensus announced. It needs the phase Asking.
func (c *Claim) Count(now Instant, s *Census, owner string) Fit {
	a := c.asking
	usable := a.reading & c.Live(now) & s.seats[owner].on
	if !c.enough(now, usable) {
		return Uncounted
	}
	mayHold := func(on NodeSet) bool { return on&usable != 0 && !c.enough(now, usable&^on) }
	total := 0
	for on, weight := range s.weights {
		if mayHold(on) {
			total += weight
		}
	}
	for i := range usable.All() {
		offer := &a.offers[i]
		total += int(min(s.Lapses[i]-offer.Company.Lapses, uint64(c.terms.Size)))
		// It may have the place of a permit that has left since its grant.
		offer.Company.Lapses, offer.Floor = s.Lapses[i], max(offer.Floor, s.Gone)
	}
	if total <= c.terms.Size {
		a.counted = usable
		return Fits
	}
	older := 0
	for other, seat := range s.seats {
		if other <= owner && mayHold(seat.on) {
			older += seat.weight
		}
	}
	if older > c.terms.Size {
		return Youngest
	}
	return Outnumbered
}
