package call

import (
	"context"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// A waiter asks again seldom. One goroutine sends a heartbeat that keeps all the
// client's queue entries alive, and with it looks cheaply at the awaited names in turn.

const (
	pausePerWaiter = 10 * time.Millisecond
	longestPause   = wire.LongEntry / pausesInEntry
	pausesInEntry  = 3

	pausePerTrailer, longestTrailerPause = time.Second, time.Hour

	peekPage  = 128 // Names in one operation.
	peekPages = 16  // In one pollInterval.

	// farPause is the time between looks for a lone waiter that is far back in line. Those ahead notice a free name.
	farPause = 3 * PollInterval
)

// leastPause keeps what all waiters together ask of the nodes below a fixed rate.
func (p *Partition) leastPause() time.Duration {
	return time.Duration(p.awaited.Len()) * pausePerWaiter
}

// entryLife is how long a queue entry must last. A hand-off counts from the acquire that wrote it. It needs another
// round if a third of its validity has passed since, or for a permit more than the nodes can vouch for.
func (l *Spec) entryLife() time.Duration {
	pause := l.Terms.Validity / 5
	if l.Terms.Size > 0 {
		pause = min(pause, wire.Quiet/4)
	}
	return pausesInEntry * min(max(pause, l.Part.leastPause(), PollInterval), longestPause)
}

// await has the heartbeat look at the name in c's way, and reports whether c trails another call instead.
//
// MultiMutex calls with different names are in different lines, as each must keep its place for its own
// names. But of those that one name keeps waiting, only the oldest can be granted next.
func (c *call) await(v setback) (trails bool) {
	p, now := c.lock.Part, c.engine.Now().Mono
	trailing, start := p.awaited.Add(&line.Wait{
		Head: &c.head, Name: c.lock.Names[v.place], Owner: c.attempt.owner, Silent: now + v.announced,
		InFile: c.lock.Kind == wire.Multi && v.outcome == outcomeHeld && !v.unfinished,
	}, now)
	if start {
		c.engine.Busy.Go(p.heartbeat)
	}
	if c.longEntry = 0; trailing > 0 {
		c.longEntry = p.trailerLife(trailing)
	}
	return trailing > 0
}

// trailerLife is how long the entries must last of each of so many calls that trail others. A node
// asks for a sign of life before a long entry keeps a rival out, so that needs a client that hears it.
func (p *Partition) trailerLife(trailing int) time.Duration {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	if slices.ContainsFunc(p.Voters, func(v *voter.Voter) bool { return v.ChannelErr(now) != nil }) {
		return pausesInEntry * min(time.Duration(trailing)*pausePerWaiter, longestPause)
	}
	return pausesInEntry * min(longestPause+time.Duration(trailing)*pausePerTrailer, longestTrailerPause)
}

// heartbeat runs until no name is awaited.
func (p *Partition) heartbeat() {
	var far *line.Wait // The only one of the last heartbeat, if that was far back.
	for last := p.Engine.Now(); p.Engine.Pause(context.Background(), PollInterval) == nil; {
		now := p.Engine.Now()
		waits, awaiting := p.awaited.Due(now.Mono, peekPages*peekPage)
		if !awaiting {
			return
		}
		if len(waits) == 1 && waits[0] == far && last.Add(farPause).After(now) {
			continue
		}
		if far = nil; waits == nil {
			p.peekAt(nil)
		}
		// One page at a time, so that no other call waits behind many.
		for page := range slices.Chunk(waits, peekPage) {
			if p.peekAt(page) {
				far = page[0]
			}
		}
		if !last.Add(wire.EntryLife).After(p.Engine.Now()) { // The nodes may have taken this client for dead.
			p.awaited.WakeTrailers()
		}
		last = now
	}
}

// peekAt wakes the waiters that a majority tells to ask again, or all if no majority answers.
// It reports whether a majority say that the only one is far back.
func (p *Partition) peekAt(waits []*line.Wait) (isFar bool) {
	names, owners := make([]string, len(waits)), make(wire.Waiters, len(waits))
	for i, wait := range waits {
		names[i], owners[i] = wait.Name, wait.Owner
	}
	if len(waits) == 0 {
		names = wire.NoLock // For the heartbeat alone.
	}
	self := wire.Value{Kind: wire.Mutex, Owner: wire.Owner{Client: p.Engine.ID}}
	r := p.NewRound(p.Engine.Now(), wire.Op{Verb: wire.Peek, Names: names, Value: self, Details: owners})
	r.Urgency, r.Signal = panel.FollowUp, NewSignal()
	_ = r.Post().Await(p.Engine.Life, claim.Tally.Decided) // After Close there is nobody to wake.
	votes, answers := r.Snapshot()
	sightings := map[int]int{}
	for _, answer := range answers {
		if answer.Says(wire.Changed) && !answer.Guarded() {
			for _, place := range answer.Reply.Places {
				sightings[place]++
			}
		}
	}
	for i, wait := range waits {
		if sightings[i] >= votes.Quorum() || votes.Unreachable() {
			wait.Wake()
		}
	}
	if votes.Unreachable() {
		p.awaited.WakeTrailers()
	}
	return r.Saying(wire.Far).Count() >= votes.Quorum()
}
