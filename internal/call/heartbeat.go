package call

import (
	"context"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// A waiter asks again seldom. One goroutine sends a heartbeat that keeps all the
// client's queue entries alive, and with it looks cheaply at the awaited names in turn.

const (
	pausePerWaiter = 10 * time.Millisecond
	longestPause   = time.Minute
	pausesInEntry  = 3

	peekPage  = 128 // Names in one operation.
	peekPages = 16  // In one pollInterval.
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

// heartbeat runs until no name is awaited.
func (p *Partition) heartbeat() {
	for p.Engine.Pause(context.Background(), PollInterval) == nil {
		waits, awaiting := p.awaited.Due(p.Engine.Now().Mono, peekPages*peekPage)
		if !awaiting {
			return
		}
		if waits == nil {
			p.peekAt(nil)
		}
		// One page at a time, so that no other call waits behind many.
		for page := range slices.Chunk(waits, peekPage) {
			p.peekAt(page)
		}
	}
}

// peekAt wakes the waiters that a majority tells to ask again, or all if no majority answers.
func (p *Partition) peekAt(waits []*line.Wait) {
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
}
