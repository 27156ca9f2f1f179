package redlock

// Taking a lock away without ever making two holders. The key is not deleted:
// a holder that is cut off would go on believing in it. A tombstone on every
// node stops the holder from renewing or spreading, and the key then goes when
// the holder lets go or its validity has certainly run out.

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

const (
	revokeBatch    = 32 // Owners in one operation.
	maxRevokePause = 100 * time.Millisecond
)

// holderIDEnd is what a Holder.ID has after the owner.
var holderIDEnd = regexp.MustCompile(`:[0-9a-f]{3}$`)

// ForceUnlock revokes the leases that hold name now, and returns nil once they
// are over, or if there are none. A holder that is connected ends its lease with
// [ErrLost] and releases the lock at once. For one that is dead or cut off, ForceUnlock
// waits up to the holder's RestartGuard. A minimum hold whose holder has unlocked ends at
// once. If ctx ends first, the revocation may still take effect.
//
// A key that this library did not write is refused with [ErrInvalid].
func (c *Client) ForceUnlock(ctx context.Context, name string) error {
	l := &c.Mutex(name).lock
	return failed("force unlock", name, l.partition.forceUnlock(ctx, l, picture.owners))
}

// Revoke is [Client.ForceUnlock] of the one holder with that [Holder.ID]. An id names one
// acquisition and is never used again for that name, so its next holder is not touched.
// It returns nil if that holder is gone, and [ErrInvalid] if holderID is not an id.
func (c *Client) Revoke(ctx context.Context, name, holderID string) error {
	id := strings.ToLower(strings.TrimSpace(holderID))
	owner, wellFormed := wire.ParseOwner(holderIDEnd.ReplaceAllString(id, ""))
	if !wellFormed || !holderIDEnd.MatchString(id) {
		return failed("revoke", name, call.Invalid("%.60q is not a holder's id: copy the whole id from the lock's status", holderID))
	}
	l := &c.Mutex(name).lock
	// A holder is told by its id alone, so one that holds another name must not be told.
	return failed("revoke", name, l.partition.forceUnlock(ctx, l, func(s picture) ([]wire.Owner, error) {
		if s.showing(Holder{ID: id}) == 0 {
			return nil, nil
		}
		return []wire.Owner{owner}, nil
	}))
}

// forceUnlock revokes the owners that choose finds.
func (p *partition) forceUnlock(ctx context.Context, l *lock, choose func(picture) ([]wire.Owner, error)) error {
	if err := l.Usable(ctx); err != nil {
		return err
	}
	s, err := p.findOwners(ctx, l)
	if err != nil {
		return err
	}
	owners, err := choose(s)
	if err != nil {
		return err
	}
	var pending []wire.Owner
	var obstacle error
	for batch := range slices.Chunk(owners, revokeBatch) {
		if err := p.revoke(ctx, l, batch); err != nil {
			pending, obstacle = append(pending, batch...), err
		}
	}
	// All must go, so it is enough to ask after one of them until that has gone.
	for size, pause := 0, time.Millisecond; len(pending) > 0; {
		if size == 0 {
			if err := p.Engine.Pause(ctx, pause); err != nil {
				return fmt.Errorf("%w: %w", err, obstacle)
			}
			size, pause = 1, min(2*pause, maxRevokePause)
		}
		size = min(size, len(pending), revokeBatch)
		if obstacle = p.revoke(ctx, l, pending[:size]); obstacle == nil {
			pending, size = pending[size:], 4*size
		} else {
			size = 0
		}
	}
	return nil
}

func (p *partition) askToRevoke(op wire.Op) *call.Round {
	r := p.NewRead(op, p.All())
	r.Revokes = true
	return r.Post()
}

// findOwners returns a picture with everybody who may hold l. Each valid lease has its
// key on one of any nodes that are enough to go by, so it waits until there are such.
func (p *partition) findOwners(ctx context.Context, l *lock) (picture, error) {
	for {
		r := p.askToRevoke(l.inspection())
		var s picture
		err := r.Await(ctx, func(votes claim.Tally) bool {
			s = p.readPicture(r)
			return s.sure() || votes.Complete() || votes.Lost()
		})
		switch {
		case s.sure():
			return s, nil
		case r.Tally().Lost():
			return s, r.NoQuorum("answered")
		case err == nil:
			err = p.Engine.Pause(ctx, maxRevokePause)
		}
		if err != nil {
			return s, fmt.Errorf("%w: %w", err, unsure(r))
		}
	}
}

func (s picture) owners() ([]wire.Owner, error) {
	owners := map[wire.Owner]bool{}
	for _, holder := range slices.Concat(s.stored...) {
		owners[holder.Owner] = true
	}
	if foreign := s.count(func(view NodeStatus) bool { return view.Foreign }); foreign >= claim.Majority(len(s.views)) || foreign > 0 && len(owners) == 0 {
		return nil, call.Invalid("the key was not written by this library, so it is left alone")
	}
	return slices.Collect(maps.Keys(owners)), nil
}

// revoke returns nil if, at one moment, enough nodes had the
// owners' tombstones and none of their keys. Their leases were then over, for good.
func (p *partition) revoke(ctx context.Context, l *lock, owners wire.Owners) error {
	guard := p.View().Guard
	r := p.askToRevoke(wire.Op{Verb: wire.Revoke, Names: l.Names, Details: owners, Life: guard})
	cleared := false
	err := r.Await(ctx, func(votes claim.Tally) bool {
		isClear := func(a voter.Answer) bool { return a.Err == nil && a.Reply == nil }
		cleared = r.Enough(isClear)
		return cleared || votes.Complete() || r.Where(isClear).Count()+votes.Pending() < votes.Quorum()
	})
	switch {
	case err == nil && cleared && r.Start.Add(guard).After(p.Engine.Now()): // Tombstones outlast that.
		return nil
	case r.Saying(wire.Remains) != 0:
		return fmt.Errorf("%w: the revoked holder has not released the lock yet", ErrHeld)
	}
	return r.NotEnough("confirmed", nil)
}
