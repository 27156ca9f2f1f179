package panel

// Writing our list on the nodes, and taking it away. It binds other clients, so it is there only while this one may have a lease.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// soon is how near the end of its guards must be for a client to write its list, so that it can lock as soon as they are over.
const soon = time.Minute

var (
	errUnable = errors.New("counts only once a majority of the nodes can vote")
	errPutOff = errors.New("has clients with other nodes, which came first: give every client the same nodes")
)

// tenure is what a checker knows of one spell of locking.
type tenure struct {
	listedAt  claim.Instant // When the dials began after which it first wrote the list, or zero.
	ableAt    claim.Instant // When a check-in last found that a majority could soon vote.
	lockedAt  claim.Instant // When its latest check-in began.
	aware     bool          // It has seen the other lists.
	witnessed bool          // See witness.go.
}

// visit is what one check-in does with our list.
type visit struct {
	wire.Visit
	locks    bool
	obstacle error       // Why it does not write the list, though the client locks.
	putOff   atomic.Bool // A node has not taken the list, as the client was unaware.
}

// planVisit is for a check-in that began then. If work waits until that is over, the nodes may put it off.
func (c *checker) planVisit(use use, began claim.Instant, workWaits bool, unwitnessed error) *visit {
	v := &visit{locks: use == locking}
	if !v.locks {
		return v
	}
	view := c.View()
	if v.obstacle = view.ousted(); v.obstacle != nil {
		c.giveUpPlaces()
	}
	if !c.written.Load() {
		c.listedAt = claim.Instant{}
	}
	able := c.where(func(v *voter.Voter) bool { return v.VotesWithin(soon) })
	if guard := c.settings.Guard; able.Count() >= claim.Majority(len(c.Voters)) || c.settings.Client == "" {
		c.ableAt = began
	} else if c.listedAt == (claim.Instant{}) || !c.ableAt.Add(guard+voter.Interval(guard)).After(began) { // So it has no lease.
		c.listedAt, v.obstacle = claim.Instant{}, cmp.Or(v.obstacle, errUnable)
	}
	if v.obstacle = voter.Unlisted(cmp.Or(v.obstacle, unwitnessed)); v.obstacle != nil {
		return v
	}
	if c.listedAt == (claim.Instant{}) {
		c.written.Store(false)
		c.listedAt = began
		for _, v := range c.Voters {
			c.listedAt = claim.Earlier(c.listedAt, v.Dialled(began))
		}
	}
	v.Used = -c.listedAt.Left(c.settings.Now())
	if workWaits && !c.aware {
		v.Manner = wire.Unaware
	} else if slices.ContainsFunc(view.Others, func(other OtherList) bool { return other.binds && other.Conflicts }) {
		v.Manner = wire.Follows
	}
	return v
}

func (p *Panel) giveUpPlaces() {
	for _, v := range p.Voters {
		v.GiveUpPlace()
	}
}

func (p *Panel) newCheckIn(to claim.NodeSet, v *visit) *errand {
	v.List, v.Client = p.list(), p.id
	op := wire.Op{Verb: wire.CheckIn, Details: v.Visit}
	if guard := p.settings.Guard; v.locks && v.obstacle == nil {
		op.Life = guard + voter.Interval(guard)
	}
	return newErrand(op, to, func(index int, sent claim.Instant, answer voter.Answer) bool {
		err, unlisted := answer.Err, v.obstacle
		if answer.Says(wire.Lists) {
			if p.learn(index, sent, answer.Reply.Lists); !answer.Reply.Lists.Written {
				unlisted = cmp.Or(unlisted, voter.Unlisted(errPutOff))
			} else {
				p.checker.written.Store(true)
			}
		} else if err == nil {
			err = wire.Nonsense(nil)
		}
		if v.locks {
			p.Voters[index].Listed(sent, cmp.Or(err, unlisted))
		}
		if v.Manner == wire.Unaware && unlisted != nil {
			v.putOff.Store(true)
			node.Nudge(p.checker.kick)
		}
		return err == nil
	})
}

// Look brings the View and v's ClockOffset up to date with what v's node knows.
func (p *Panel) Look(ctx context.Context, v *voter.Voter) {
	errand := p.newCheckIn(claim.Only(v.Index), new(visit))
	p.Submit(&errand.Request)
	errand.succeeds(ctx)
}

// unlist tells the nodes that this client needs its list and its guard no more, unless it leaves a key behind. It follows the last check-in.
func (p *Panel) unlist(timeout time.Duration) {
	now := p.settings.Now().Mono
	leavesKeys := func(p *Panel) bool { return members{p}.Outlasting(now) > 0 }
	if p.checker.listedAt == (claim.Instant{}) || leavesKeys(p) || slices.ContainsFunc(p.dependents, leavesKeys) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	errand := p.newCheckIn(p.All(), &visit{Visit: wire.Visit{Manner: wire.Leaves}})
	errand.Cleanup = p.All() // A node that is only slow must get it too.
	p.Submit(&errand.Request)
	patience{&p.checker, time.Now()}.gather(ctx, p.All(), errand.outcomes)
}
