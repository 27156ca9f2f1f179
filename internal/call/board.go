package call

// Keeping a client's board up to date on the nodes of one partition. Only changes are sent, so a
// steady crowd costs one small operation now and then, whatever its size.

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

const (
	postingBytes = 32 << 10 // A posting takes no more posts once it is this large.
	// rewritePerPost is how long the last rewrite for a minority must be ago, for each post.
	rewritePerPost = 2 * time.Millisecond
)

// posts are what a board should show.
type posts struct {
	texts    map[string]bool
	hasCalls bool // Not all are counts. Readers then need its rounds to go on.
}

// board belongs to the clerk while it is not busy, and else to the goroutine that updates it.
type board struct {
	part   *Partition
	busy   atomic.Bool
	missed atomic.Uint32 // The latest epoch of which a node has missed a step.

	epoch       uint32
	step, round uint64          // The last that a majority has had.
	shown       map[string]bool // Nil if the nodes need not have any board.
	doubted     bool            // A majority may lack the last step.
	began, sent time.Duration   // The epoch's first posting and its latest, on the monotonic clock.
}

func (b *board) id() wire.Board { return wire.Board{Client: b.part.Engine.ID, Epoch: b.epoch} }

// due reports whether update has something to do.
func (b *board) due(wanted posts, now time.Duration) bool {
	if len(wanted.texts) == 0 {
		return b.shown != nil
	}
	if wanted.hasCalls || b.doubted || b.missed.Load() == b.epoch || len(wanted.texts) != len(b.shown) || now-b.sent >= wire.EntryLife/3 {
		return true
	}
	for text := range wanted.texts {
		if !b.shown[text] {
			return true
		}
	}
	return false
}

// update makes the board show what was wanted after the last update had returned. It gives up when ctx ends.
func (b *board) update(ctx context.Context, wanted posts) {
	next, now := &wire.Posting{}, b.part.Engine.Now().Mono
	lagging := b.missed.Load() == b.epoch && now-b.began >= time.Duration(len(b.shown))*rewritePerPost
	if b.shown != nil && (len(wanted.texts) == 0 || b.doubted || lagging) {
		next.Retired, b.shown = b.id(), nil
	}
	if len(wanted.texts) == 0 {
		b.send(ctx, next) // If that fails, the board is over in a few seconds.
		return
	}
	if b.shown == nil {
		b.epoch, b.step, b.began = b.epoch+1, 0, now
	}
	size := 0
	step := func(round uint64) {
		next.Board, next.Step, next.Round = b.id(), b.step+1, round
		if b.doubted = !b.send(ctx, next); !b.doubted {
			b.step, b.round = next.Step, next.Round
		}
		next, size = &wire.Posting{}, 0
	}
	old := b.shown
	b.shown, b.sent, b.doubted = wanted.texts, now, false
	change := func(texts, except map[string]bool, list func() *[]string) {
		for text := range texts {
			if b.doubted || except[text] {
				continue
			}
			if len(next.Added)+len(next.Removed) == wire.MaxChanges || size >= postingBytes {
				step(b.round)
			}
			*list(), size = append(*list(), text), size+len(text)
		}
	}
	// Adding comes first, as a node takes an empty board for one that it has lost.
	change(wanted.texts, old, func() *[]string { return &next.Added })
	change(old, wanted.texts, func() *[]string { return &next.Removed })
	if !b.doubted {
		step(b.round + 1)
	}
}

// send reports whether a majority has taken the posting.
func (b *board) send(ctx context.Context, posting *wire.Posting) bool {
	r := b.part.NewRound(b.part.Engine.Now(), wire.Op{Verb: wire.Peek, Names: wire.NoLock, Details: posting})
	r.Urgency, r.Signal, r.Heavy, r.listener = panel.FollowUp, NewSignal(), true, poster{b, posting.Board.Epoch}
	return r.Post().Await(ctx, claim.Tally.Decided) == nil && r.Tally().Won()
}

// poster listens to a posting, also to the nodes that answer after the majority.
type poster struct {
	board *board
	epoch uint32
}

func (poster) prepare(*Round, claim.Instant) bool { return true }

func (p poster) hear(_ *Round, _ claim.NodeSet, answer voter.Answer) voter.Answer {
	if missed := &p.board.missed; answer.Says(wire.Gone) && p.epoch > missed.Load() {
		missed.Store(p.epoch)
	}
	return answer
}

func (poster) counted(*Round, claim.Tally, claim.Tally) {}
