package call

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/line"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// What the calls on one partition's names share.

// Partition is a partition's panel, and the state of the calls on it.
type Partition struct {
	*panel.Panel
	Engine    *Engine
	awaited   line.Awaited
	departure departure
	censuses  censuses
	woken     atomic.Pointer[chan struct{}] // WakeWaiters closes and replaces it.
	holdsEnd  atomic.Int64                  // The monotonic time until which keys must stay whose leases have ended.
	promises  promises
	missed    atomic.Int64 // How many spends have been kept for nodes that are down.
}

// NewPartition returns one whose calls go to that panel.
func (e *Engine) NewPartition(p *panel.Panel) *Partition {
	part := &Partition{Panel: p, Engine: e, censuses: censuses{next: map[string]*census{}}}
	woken := make(chan struct{})
	part.woken.Store(&woken)
	part.holdsEnd.Store(int64(-claim.Never))
	part.promises.init()
	return part
}

// WakeWaiters has every call that waits on the nodes ask again. It does not block.
func (p *Partition) WakeWaiters() {
	fresh := make(chan struct{})
	close(*p.woken.Swap(&fresh))
	if p.Engine.Enter() {
		go func() {
			defer p.Engine.Busy.Done()
			p.eachAttempt(func(a *attempt, _ claim.Instant) { a.claim.Wake() })
		}()
	}
}

// eachAttempt calls visit for the partition's attempts, with each entered in turn.
func (p *Partition) eachAttempt(visit func(*attempt, claim.Instant)) {
	for _, a := range p.Engine.allAttempts() {
		if a.lock.Part == p {
			now := a.enter()
			visit(a, now)
			a.leave(now)
		}
	}
}

// awaitRoom holds a call back while it would only expire in the client's queue, and
// returns the time. To fail at once would make callers that retry spin.
func (p *Partition) awaitRoom(ctx context.Context, now claim.Instant) (_ claim.Instant, err error) {
	deadline, bounded := ctx.Deadline()
	for c := p.Engine; bounded && p.Full(now.Mono, deadline); now = c.Now() {
		var again <-chan time.Time
		if time.Until(deadline) > PollInterval { // Most such calls have less, and a timer for each is costly.
			again = time.After(PollInterval)
		}
		c.demand.keptOut.Add(1)
		select {
		case <-again:
		case <-c.Life.Done():
			err = ErrClosed
		case <-ctx.Done():
			err = &gaveUp{ContextError(ctx), errOverloaded}
		}
		if c.demand.keptOut.Add(-1); err != nil {
			break
		}
	}
	return now, err
}

// NewRead returns a round that belongs to no attempt.
func (p *Partition) NewRead(op wire.Op, to claim.NodeSet) *Round {
	r := p.NewRound(p.Engine.Now(), op)
	r.To, r.Reads, r.Heavy, r.Signal = to, true, true, NewSignal()
	return r
}
