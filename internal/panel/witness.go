package panel

// Clients with different numbers of partitions keep one name in different slots, so
// they would never meet. A client with several therefore also checks in at two
// witnesses, whose slots do not depend on the number, and lie on different shards.
// What either knows of another number binds all its partitions. A shard's failure must stop no other
// shard's names. So one witness is enough if it shows that clients with our number are locking, or if the other is surely down.

import (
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

var errUnwitnessed = errors.New("the hash slots in which clients compare their number of partitions are silent, down or moving")

// Unheeded is the Events of a witness, which has no locks.
type Unheeded struct{}

// NodeChanged does nothing.
func (Unheeded) NodeChanged(int, voter.State, voter.State, error) {}

// MayLackKeys does nothing.
func (Unheeded) MayLackKeys() {}

// Message does nothing.
func (Unheeded) Message(int, wire.Message, time.Duration, voter.Terms) {}

// NewLife returns nil, as a witness has no roll.
func (Unheeded) NewLife(int) voter.Debt { return nil }

// testimony is whether a majority of a witness's nodes have answered. If not, it is in doubt unless its shard is surely down.
type testimony struct{ answered, inDoubt bool }

// askWitnesses gives each witness new work, which makes it check in if that is due. With locks it also writes our list.
func (c *checker) askWitnesses(ctx context.Context, locks bool) <-chan testimony {
	testimonies := make(chan testimony, len(c.witnesses))
	for _, witness := range c.witnesses {
		var inDoubt atomic.Bool
		errand := newErrand(wire.Op{Verb: wire.Sweep}, c.All(), func(_ int, _ claim.Instant, a voter.Answer) bool {
			inDoubt.CompareAndSwap(false, a.Err != nil && !node.IsShardDown(a.Err))
			return a.Err == nil
		})
		errand.Urgency, errand.Reads, errand.Locks = NewWork, true, locks && c.View().ousted() == nil
		witness.Submit(&errand.Request)
		c.running.Go(func() {
			answered := patience{c, time.Now()}.gather(ctx, 0, errand.outcomes).Count() >= claim.Majority(len(c.Voters))
			testimonies <- testimony{answered, !answered && inDoubt.Load()}
		})
	}
	return testimonies
}

// hearWitnesses takes what the witnesses know into the View. A client that begins to lock gets an error until it has heard
// both. It has only looked so far, so that it does not take its own list for that of clients which have heard them.
func (c *checker) hearWitnesses(ctx context.Context, use use, testimonies <-chan testimony) error {
	if len(c.witnesses) == 0 {
		return nil
	}
	lately := c.settings.Now().Mono - voter.Interval(c.settings.Guard)
	inUse := func() bool {
		return slices.ContainsFunc(c.witnesses, func(w *Panel) bool { return w.View().inUseAt > lately })
	}
	heard := c.gatherTestimonies(ctx, testimonies, func() bool { return use != locking || inUse() })
	if use != locking || c.witnessed {
		return nil
	}
	if established := inUse(); heard {
		c.witnessed = c.gatherTestimonies(ctx, c.askWitnesses(ctx, true), func() bool { return established }) && c.View().ousted() == nil
	}
	if !c.witnessed {
		return errUnwitnessed
	}
	return nil
}

// gatherTestimonies reports whether a witness has answered, and the other is not in doubt, unless one will do.
func (c *checker) gatherTestimonies(ctx context.Context, testimonies <-chan testimony, oneWillDo func() bool) bool {
	var grace <-chan time.Time
	var all testimony
	for range c.witnesses {
		if grace == nil && (c.witnessed || all.answered && oneWillDo()) {
			grace = time.After(min(leastGrace, c.timeout/4))
		}
		select {
		case t := <-testimonies:
			all = testimony{all.answered || t.answered, all.inDoubt || t.inDoubt}
			continue
		case <-grace:
		case <-ctx.Done():
		}
		all.inDoubt = true
		break
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.updateView()
	return all.answered && (!all.inDoubt || oneWillDo())
}
