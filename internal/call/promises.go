package call

// The leases that a client has detached. Nobody writes them back to a node that loses its data, so the client keeps that node's
// guard at its full length until each has ended or is spent. lua/owed.lua has the node's side.

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// A client follows so many detached leases, and the nodes follow so many for one that has closed. The rest count until they would end.
const maxPromises, maxBequests = 16384, 64

type promise struct {
	id    wire.LeaseID
	end   time.Duration // Monotonic.
	spent atomic.Bool
}

func (p *promise) isOver(now time.Duration) bool { return p.end <= now || p.spent.Load() }

// promises are a partition's. Their mutex is taken last.
type promises struct {
	// Monotonic times: until when the client must stay on the rolls for them, and for everything else.
	end, othersEnd atomic.Int64

	mu   sync.Mutex
	open map[wire.LeaseID]*promise
}

func (ps *promises) init() {
	ps.open = map[wire.LeaseID]*promise{}
	ps.end.Store(int64(-claim.Never))
	ps.othersEnd.Store(int64(-claim.Never))
}

func (ps *promises) list() []*promise {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Collect(maps.Values(ps.open))
}

// Outlast is the panel's, for a key that no later event makes needless.
func (p *Partition) Outlast(now, until time.Duration) {
	panel.Raise(&p.promises.othersEnd, until)
	p.Panel.Outlast(now, until)
}

// promise is leaveKey for a detached lease. It needs the attempt's mutex.
func (p *Partition) promise(id wire.LeaseID, now, left time.Duration) {
	ps := &p.promises
	panel.Raise(&ps.end, now+left)
	p.Panel.Outlast(now, now+left)
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.open) == maxPromises {
		maps.DeleteFunc(ps.open, func(_ wire.LeaseID, old *promise) bool { return old.isOver(now) })
		for id, old := range ps.open {
			if len(ps.open) > maxPromises/2 {
				p.leaveKey(now, old.end-now)
				delete(ps.open, id)
			}
		}
	}
	ps.open[id] = &promise{id: id, end: now + left}
}

// Spent takes a node's message. One node's word is enough, as a lease is spent only after a majority has decided its end.
func (p *Partition) Spent(m wire.Message) {
	ps, id := &p.promises, wire.LeaseID{Owner: m.Owner, Bucket: m.Bucket}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if promise := ps.open[id]; promise != nil {
		promise.spent.Store(true)
		delete(ps.open, id)
	}
}

// Leave is the panel's. It then tells the nodes which detached leases keep the client on their rolls.
func (p *Partition) Leave(patience time.Duration) {
	p.Panel.Leave(patience)
	now, ps := p.Engine.Now(), &p.promises
	othersEnd := max(time.Duration(ps.othersEnd.Load()), now.Mono)
	if p.Engine.NoGuard || time.Duration(ps.end.Load()) <= othersEnd || p.Reachable() == 0 {
		return
	}
	var bequests wire.Bequests
	latestFirst := func(a, b *promise) int { return cmp.Compare(b.end, a.end) }
	for _, promise := range slices.SortedFunc(slices.Values(ps.list()), latestFirst) {
		if len(bequests) < maxBequests && promise.end > othersEnd {
			bequests = append(bequests, wire.Bequest{LeaseID: promise.id, Life: promise.end - now.Mono})
		} else {
			othersEnd = max(othersEnd, promise.end)
		}
	}
	r := p.NewRound(now, wire.Op{
		Verb: wire.Bequeath, Names: wire.NoLock, Life: othersEnd - now.Mono, Details: bequests,
		Value: wire.Value{Kind: wire.Mutex, Owner: wire.Owner{Client: p.Engine.ID}},
	})
	r.To, r.Urgency, r.Signal = p.Reachable(), panel.FollowUp, NewSignal()
	// A node that misses it only keeps the client longer, so a silent one is not waited for again.
	ctx, cancel := context.WithTimeout(context.Background(), min(patience, max(p.slowestTrip(), patience/10)))
	defer cancel()
	_ = r.Post().Await(ctx, claim.Tally.Complete)
}
