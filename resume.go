package redlock

// Passing a lease to another process. Detach ends the lease and leaves its key.
// Resume swaps that key's value for its own on a majority, which only one
// caller can do, and is from then on a grant like any other.

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	handlePrefix = "rlh1."
	maxHandleLen = 16 << 10
)

var errSpent = fmt.Errorf("%w: the handle is spent, expired or revoked, or the nodes have restarted", ErrLost)

// handle is a detached lease. Bytes, unlike strings, pass through JSON unchanged.
type handle struct {
	Value     []byte `json:"v"`
	Names     []byte `json:"n"`           // Their digest.
	At        int64  `json:"t"`           // When it was detached, in Unix ms.
	Life      int64  `json:"l"`           // What its key had left then at most, in ms.
	HoldUntil int64  `json:"h,omitempty"` // The end of a minimum hold, in Unix ms.
}

// Detach ends the lease here, stops its renewal and leaves the lock taken for
// what remains of its TTL. The handle lets any process take it up, once, with
// [Mutex.Resume]; whoever has the handle can do so.
//
// It returns [ErrLost] if the lease has ended, and [ErrInvalid] if it is not a
// Mutex's or a re-entered lease shares it.
func (l *Lease) Detach() (handle string, err error) {
	handle, err = l.detach()
	return handle, failed("detach", l.claim.lock.name, err)
}

func (l *Lease) detach() (string, error) {
	c := l.claim
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.lock.client.now()
	switch err := l.check(now); {
	case err != nil:
		return "", asLost(err)
	case c.lock.kind != codeMutex && c.lock.kind != codeMulti:
		return "", invalid("only a mutex can be resumed, and this is a %s lease", kinds[c.lock.kind])
	case c.sharers > 1:
		return "", invalid("a re-entered lease shares it: unlock that first")
	}
	value, _ := c.value.(string)
	h := handle{Value: []byte(value), Names: []byte(digestNames(c.lock.names)), At: milliseconds(now.wall)}
	life, _ := c.life(now)
	h.Life = milliseconds(max(life, c.holdUntil-now.mono))
	if hold := c.holdUntil - now.mono; hold > 0 {
		h.HoldUntil = milliseconds(now.wall + hold)
	}
	text, err := json.Marshal(h)
	if err != nil {
		return "", err
	}
	l.giveUp(now)
	return handlePrefix + base64.RawURLEncoding.EncodeToString(text), nil
}

// Resume takes up a lease that [Lease.Detach] left on the same names, with a new
// fence and m's options, and never shortens the lock. It returns [ErrLost] if the
// handle was resumed before, has expired or was revoked, or if a majority of nodes
// have restarted since Detach. After [ErrNoQuorum] the handle is still good.
func (m *Mutex) Resume(ctx context.Context, handle string) (*Lease, error) {
	l := &m.lock
	if err := l.usable(ctx); err != nil {
		return nil, failed("resume", l.name, err)
	}
	h, err := parseHandle(handle, l.names)
	if err != nil {
		return nil, failed("resume", l.name, err)
	}
	return l.run(ctx, "resume", func(a *acquisition, ctx context.Context) error {
		a.resumes = h
		err := a.try(ctx)
		if err == nil {
			h.spend(a.claim)
		} else if errors.Is(err, ErrHeld) && ctx.Err() == nil {
			// A node that lacks the key shows nothing unless such nodes rule a majority out.
			if votes := a.round.tally(); votes.nodes-votes.no >= majority(votes.nodes) {
				return a.round.noQuorum("swapped the key")
			}
			err = errSpent
		}
		return err
	})
}

func parseHandle(text string, names []string) (*handle, error) {
	encoded, tagged := strings.CutPrefix(strings.TrimSpace(text), handlePrefix)
	malformed := invalid("this is not a whole handle from Detach")
	if !tagged || len(encoded) > maxHandleLen {
		return nil, malformed
	}
	h := new(handle)
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(decoded, h) != nil {
		return nil, malformed
	}
	if holder, err := parseHolder(string(h.Value)); err != nil || holder.Kind != KindMutex && holder.Kind != KindMulti {
		return nil, malformed
	}
	if string(h.Names) != digestNames(names) {
		return nil, invalid("the handle is for another lock")
	}
	return h, nil
}

func (h *handle) verb(c *Client) string {
	at := max(h.At, 1)
	if c.config.NoRestartGuard {
		at = 0
	}
	return fmt.Sprintf("%s%d %s", verbResume, at, h.Value)
}

// restore turns the withdrawal of a failed Resume into a swap back, to the life
// that the key would have had. A nil handle leaves it alone.
func (h *handle) restore(r *round) {
	if h != nil {
		left := h.Life - max(r.sent.wall.Milliseconds()-h.At, 0)
		r.verb, r.life, r.heavy = verbRestore+string(h.Value), left, true
	}
}

// spend carries the minimum hold over to c, and clears the detached value from
// the nodes where the swap missed it, to make room for c's spread.
func (h *handle) spend(c *claim) {
	client, began := c.lock.client, time.Now()
	now := client.now()
	c.holdFor(min(time.Duration(h.HoldUntil)*time.Millisecond-now.wall, MaxTTL))
	r := client.releaseRound(&c.lock.target, string(h.Value), now)
	client.busy.Add(1)
	r.post(began, everyNode, 0)
}
