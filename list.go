package redlock

// Finding the locks that are held.

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/overview"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

const (
	listPageLen = 256 // Locks inspected at once.
	scansAtOnce = 8   // Partitions scanned at once.
)

// List yields the status of each held lock whose name begins with namePrefix, sorted by
// name. The prefix is plain text, and other programs' keys are left out. A lock that is
// held during the whole call is never missed, unless the nodes have lost their record of it and nobody renews
// it. An error, yielded once, ends the list: that is [ErrNoQuorum] if the nodes may have forgotten
// a holder, and the context's error if ctx ends.
//
// It reads the nodes' records, so its time grows with the number of locks in use and
// of partitions, and not with other keys in the database.
func (c *Client) List(ctx context.Context, namePrefix string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		names, err := c.scan(ctx, namePrefix)
		if err != nil {
			yield(Status{}, failed("list", namePrefix, err))
			return
		}
		for status, err := range c.inspectEach(ctx, names) {
			if err != nil {
				yield(status, failed("list", status.Name, err))
				return
			}
			if status.Held && !status.Foreign && !yield(status, nil) {
				return
			}
		}
	}
}

func init() { overview.InUse = (*Client).inUse }

// inUse is documented in package overview.
func (c *Client) inUse(ctx context.Context, namePrefix string) (locks []Status, _ error) {
	names, firstErr := c.scan(ctx, namePrefix)
	for status, err := range c.inspectEach(ctx, names) {
		if len(status.Holders) > 0 || status.Callers > 0 {
			locks = append(locks, status)
		}
		if firstErr = cmp.Or(firstErr, err); err != nil && !errors.Is(err, ErrNoQuorum) {
			break
		}
	}
	return locks, failed("list", namePrefix, firstErr)
}

// inspectEach yields the names' statuses in their order.
func (c *Client) inspectEach(ctx context.Context, names []string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		for page := range slices.Chunk(names, listPageLen) {
			statuses, errs := make([]Status, len(page)), make([]error, len(page))
			var group sync.WaitGroup
			for i, name := range page {
				group.Go(func() { statuses[i], errs[i] = c.inspect(ctx, name) })
			}
			group.Wait()
			for i, status := range statuses {
				if !yield(status, errs[i]) {
					return
				}
			}
		}
	}
}

// scan returns the sorted names that have a record. Beside ErrNoQuorum it returns those that it has found.
func (c *Client) scan(ctx context.Context, namePrefix string) ([]string, error) {
	if err := checkText("the prefix", namePrefix); err != nil {
		return nil, err
	}
	if !c.engine.Enter() {
		return nil, ErrClosed
	}
	defer c.engine.Busy.Done()
	turns := make(chan struct{}, scansAtOnce)
	names, errs := inEach(c, func(p *partition) ([]string, error) {
		turns <- struct{}{}
		defer func() { <-turns }()
		return p.scan(ctx, namePrefix)
	})
	return slices.Sorted(slices.Values(slices.Concat(names...))), cmp.Or(errs...)
}

// scan returns the names in p. Every lease has its record on one of any
// nodes that are enough to go by, so it waits for no more than those.
func (p *partition) scan(ctx context.Context, namePrefix string) ([]string, error) {
	c := p.client
	// A dial that saw the deadline could fail just before ctx ends, as if the node were silent.
	scanCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	defer context.AfterFunc(c.engine.Life, cancel)()

	// The scans gather in a round, as if they were the answers to this look at the nodes.
	r := p.NewRound(c.engine.Now(), wire.Op{})
	r.Votes.Nodes = len(p.Voters)
	var mu sync.Mutex
	found := map[string]bool{}
	p.Each(func(v *voter.Voter) {
		answer := p.askAlone(scanCtx, v, wire.Op{Verb: wire.Inspect}) // A node that is down or doubted shows it here.
		var names []string
		if answer.Err == nil {
			names, answer.Err = v.Scan(scanCtx, namePrefix)
		}
		if answer.Err == nil && answer.Doubt == nil { // It may have lost its data during the scan.
			answer = p.askAlone(scanCtx, v, wire.Op{Verb: wire.Inspect})
		}
		mu.Lock()
		defer mu.Unlock()
		for _, name := range names {
			if checkName(name) == nil {
				found[name] = true
			}
		}
		if r.Answer(claim.Only(v.Index), answer); r.Enough(call.SaysYes) {
			cancel()
		}
	})
	switch {
	case ctx.Err() != nil:
		return nil, call.ContextError(ctx)
	case c.engine.Closed():
		return nil, ErrClosed
	case !r.Enough(call.SaysYes):
		return slices.Collect(maps.Keys(found)), r.NotEnough("were scanned", nil)
	}
	return slices.Collect(maps.Keys(found)), nil
}
