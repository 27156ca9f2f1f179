// What happens in each scene. Most are aimed at one rule of the roll call: they leave a
// holder silent while the others come back, so that only that rule keeps rivals from its name.

package faultcheck

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/lab/history"
)

// The weights make most guards end early.
var sceneKinds = []*faultKind{
	staging("loss", 3, anyWay, plainLoss),
	staging("second loss in the guard", 1, anyWay, secondLossInGuard),
	staging("second loss after the guard", 1, anyWay, secondLossAfterGuard),
	staging("arrivals", 1, anyWay, arrivals),
	staging("clean exits", 1, anyWay, cleanExits),
	staging("late client", 1, anyWay, lateClient),
	staging("cut while coming back", 1, oldOneStops, cutWhileComingBack),
	staging("killed client", 1, anyWay, killedClient),
	staging("unseen newcomer", 1, oldOneStops, unseenNewcomer),
	staging("newcomer on the old master", 1, besideOld, newcomerOnOldMaster),
	staging("newcomer between losses", 1, besideOld, newcomerBetweenLosses),
	staging("keeper misses a newcomer", 1, anyWay, keeperMissesNewcomer),
	staging("stale copies", 1, anyWay, staleCopies),
	staging("hold of a live client", 1, anyWay, holdOfLiveClient),
	staging("hold left behind", 1, anyWay, holdLeftBehind),
	staging("stranger looks first", 1, subtleWay, strangerLooksFirst),
	onlyIn(clusters, staging("slot moves unseen", 1, subtleMove, strangerLooksFirst)),
	staging("young server", 1, youngWay, youngServer),
	staging("loss in a storm", 1, anyWay, lossInStorm),
	onlySimulated(staging("cut after the report", 1, oldOneStops, cutAfterReport)),
	onlySimulated(staging("newcomer on a closed life", 1, besideOld, newcomerOnClosedLife)),
	onlySimulated(staging("fences far ahead", 1, anyWay, fencesFarAhead)),
}

func onlySimulated(k *faultKind) *faultKind {
	k.simulated = true
	return k
}

func onlyIn(where scope, k *faultKind) *faultKind {
	k.scope = where
	return k
}

// plainLoss first lets names change hands, so that a snapshot or a replica has stale keys.
func plainLoss(s *scene) {
	s.sleep(s.upTo(checkInterval))
	s.lose()
}

func secondLossInGuard(s *scene) {
	s.lose()
	s.sleep(s.upTo(shortestGuard))
	s.loseAgain()
}

// secondLossAfterGuard often strikes before every client has a copy of the new roll.
func secondLossAfterGuard(s *scene) {
	s.lose()
	s.awaitVote(fullGuard)
	s.sleep(s.upTo(ms << s.IntN(10)))
	s.loseAgain()
}

// arrivals has a guest come well before the loss, one just before, and one in the guard.
func arrivals(s *scene) {
	s.arrive(s.guests[0], errand{})
	s.sleep(s.upTo(checkInterval))
	s.arrive(s.guests[1], errand{})
	s.lose()
	s.sleep(s.upTo(shortestGuard))
	s.arrive(s.guests[2], errand{})
}

// cleanExits replaces a regular client before the loss, and has a guest leave in the guard.
func cleanExits(s *scene) {
	s.arrive(s.guests[0], errand{})
	if s.err == nil { // Otherwise it would not be replaced.
		s.leave(s.regulars[0])
	}
	s.arrive(s.regulars[0], errand{})
	s.sleep(lull)
	s.lose()
	s.await(checkInterval, func() bool { return s.run.ledger.guardedSince(s.lost) })
	s.leave(s.guests[0])
}

// lateClient has the guard wait for a client that is remembered.
func lateClient(s *scene) {
	s.silence(s.regulars[0])
	s.lose()
	s.outwait()
}

// cutWhileComingBack lets a client find the loss, and cuts it off again within a few round trips.
func cutWhileComingBack(s *scene) {
	s.cut(s.regulars[1:]...)
	s.lose()
	for _, c := range s.regulars[1:] {
		back := s.now()
		s.restore(c)
		s.await(checkInterval, func() bool { return s.run.ledger.foundGuard(c.index) > back })
		s.sleep(s.upTo(4 * latency))
		s.cut(c)
	}
	s.outwait()
}

// cutAfterReport lets nothing follow a client's report, so its keys must be back by then.
func cutAfterReport(s *scene) {
	s.arrive(s.guests[0], errand{Hoards: true})
	for _, c := range []*client{s.guests[0], s.regulars[0]} {
		s.hinder(c, c.gagAfterReport)
	}
	s.lose()
	s.outwait()
}

// killedClient has the guard run its full length.
func killedClient(s *scene) {
	s.arrive(s.guests[0], errand{})
	s.sleep(s.upTo(checkInterval))
	s.kill(s.guests[0])
	s.sleep(s.upTo(checkInterval))
	s.lose()
}

// hideNewcomer has a guest take its name while no keeper can hear of it, and then cuts it off.
func (s *scene) hideNewcomer(stays time.Duration) {
	s.cut(s.regulars...)
	s.arrive(s.guests[0], errand{})
	s.sleep(stays)
	s.cut(s.guests[0])
}

// unseenNewcomer leaves only the pause to protect a holder. Some stay until the keepers have lost their places.
func unseenNewcomer(s *scene) {
	s.hideNewcomer(s.upTo(3 * checkInterval))
	s.lose()
	s.restore(s.regulars...)
	s.outwait()
}

// newcomerOnOldMaster has a guest join the old master when the keepers are about to leave it.
func newcomerOnOldMaster(s *scene) {
	s.cut(s.regulars...)
	s.arrive(s.guests[0], errand{})
	s.lose()
	if s.oneIn(2) {
		s.silence(s.guests[0])
	}
	s.restore(s.regulars...)
	s.outwait()
}

// newcomerOnClosedLife has a guest connect before the address moves, and lock when the others have moved.
func newcomerOnClosedLife(s *scene) {
	guest := s.guests[0]
	s.start(guest, errand{Idles: checkInterval * 2 / 3})
	s.sleep(20 * latency)
	s.hinder(guest, guest.blockDials)
	s.lose()
	s.outwait()
}

// newcomerBetweenLosses has a guest lock on a life of which no keeper has a copy. Each is cut
// off when it has reported, and the last one's report ends the guard.
func newcomerBetweenLosses(s *scene) {
	last, rest := s.regulars[0], s.regulars[1:]
	s.cut(last)
	s.lose()
	for _, c := range rest {
		s.await(checkInterval, func() bool { return s.run.ledger.foundGuard(c.index) > s.lost })
	}
	s.sleep(slowed)
	s.cut(rest...)
	s.restore(last)
	s.slow(last)
	s.awaitVote(shortestGuard + checkInterval)
	s.sleep(slowed / 2)
	s.cut(last)
	s.arrive(s.guests[0], errand{})
	s.cut(s.guests[0])
	s.loseAgain()
	s.restore(s.regulars...)
	s.outwait()
}

// keeperMissesNewcomer has copies of two versions reported, the older one first or last.
func keeperMissesNewcomer(s *scene) {
	s.silence(s.regulars[0])
	s.arrive(s.guests[0], errand{})
	s.sleep(lull)
	s.silence(s.guests[0])
	if s.oneIn(2) {
		s.cut(s.regulars[1:]...)
	}
	s.lose()
	s.sleep(s.upTo(lull))
	s.restore(s.regulars[0])
	s.sleep(lull)
	s.restore(s.regulars[1:]...)
	s.outwait()
}

// staleCopies keeps the keepers away until a guest has come to remember itself.
func staleCopies(s *scene) {
	s.hideNewcomer(lingering)
	s.miss(checkInterval) // No copy that comes back is fresh.
	s.lose()
	s.restore(s.regulars...)
	s.outwait()
}

// strangerLooksFirst has the loss take a new lease, and leaves it to a client that has never seen the nodes to find that.
func strangerLooksFirst(s *scene) {
	s.arrive(s.guests[0], errand{})
	s.sleep(lull)
	s.cut(append(s.guests[:1:1], s.regulars...)...)
	s.lose()
	s.start(s.guests[1], errand{})
	s.sleep(shortestGuard + checkInterval/2)
}

// youngServer is a rolling update. The new server's uptime covers most of a guard, though the old one has granted until now.
func youngServer(s *scene) {
	const age = longGuard / 2
	s.sleep(age + s.upTo(checkInterval))
	s.cut(s.regulars...)
	s.miss(lingering) // No copy that comes back is sure to be fresh.
	s.lose()
	s.start(s.guests[0], errand{})
	s.sleep(longGuard - age + checkInterval)
}

// outstanding is how long a hold is to last after the loss. A full guard would protect all of it.
const outstanding = longGuard - 2*checkInterval

// holdOfLiveClient has a client whose key must stay, though it has no lease to write back.
func holdOfLiveClient(s *scene) {
	e := errand{Leaves: []remnant{aMinimumHold, aDetachedLease}[s.IntN(2)], Lasts: outstanding}
	s.arrive(s.guests[0], e)
	s.sleep(errandTakes + lull)
	s.run.ledger.markLate(history.Period{From: s.now(), To: s.now() + e.Lasts})
	s.lose()
	s.sleep(e.Lasts)
}

// holdLeftBehind has a client exit while its key must stay. Some minimum holds outlast an entry on the roll.
func holdLeftBehind(s *scene) {
	e, wait := errand{Leaves: []remnant{aMinimumHold, aDetachedLease, anOpenLease}[s.IntN(3)], Lasts: outstanding}, lull
	if e.Leaves == aMinimumHold && s.oneIn(2) {
		e.Lasts, wait = lingering+outstanding, lingering
	}
	s.arrive(s.guests[0], e)
	s.sleep(errandTakes + lull)
	s.leave(s.guests[0])
	s.miss(max(e.Lasts+checkInterval, lingering))
	s.sleep(wait)
	s.lose()
}

// lossInStorm deals faults of links and freezes around a loss, and an arrival, at random.
func lossInStorm(s *scene) {
	const span = 2 * shortestGuard
	d := dealer{dice: dice{rand.New(rand.NewPCG(s.Uint64(), 0))}, nodes: s.run.plan.nodes}
	d.deck = slices.DeleteFunc(slices.Clone(faultKinds), func(k *faultKind) bool { return k.scope != everywhere || k == killAClient })
	began := s.now()
	var storm sync.WaitGroup
	for range 8 {
		f := d.deal(d.upTo(span))
		storm.Go(func() {
			s.run.sleep(f.at)
			s.run.apply(f)
		})
	}
	s.sleep(s.upTo(span / 4))
	s.arrive(s.guests[0], errand{})
	s.lose()
	storm.Wait()
	s.run.ledger.markLate(history.Period{From: began, To: s.now()})
}

// fencesFarAhead has fences that no clock reaches within a guard. Only one client knows them, and only its report tells.
// A client that did not report could have a higher one, so the next scene waits for the clocks.
func fencesFarAhead(s *scene) {
	const ahead = 2 * longGuard
	guest := s.guests[0]
	s.arrive(guest, errand{Leaves: aMinimumHold, Lasts: lull}) // It will have no key to write back.
	s.sleep(lull)
	s.cut(s.regulars...)
	guest.machine().Step(ahead)
	s.sleep(checkInterval)
	guest.machine().Step(-ahead)
	s.miss(ahead)
	s.hinder(guest, guest.gagAfterReport)
	s.lose()
	s.sleep(lull)
	s.restore(s.regulars...)
	s.outwait()
}
