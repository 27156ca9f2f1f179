package redlock

// Finding the locks that are held.

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

const listPageLen = 256 // Locks inspected at once.

// List yields the status of each lock of this library's that is held and whose
// name begins with namePrefix, which is plain text, sorted by name. A lock held
// throughout is never missed. An error, yielded once, ends the list.
//
// It scans the whole of each node's database, so its time grows with the number
// of keys there, locks or not.
func (c *Client) List(ctx context.Context, namePrefix string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		names, err := c.scan(ctx, namePrefix)
		if err != nil {
			yield(Status{}, failed("list", namePrefix, err))
			return
		}
		for page := range slices.Chunk(names, listPageLen) {
			statuses, errs := make([]Status, len(page)), make([]error, len(page))
			var group sync.WaitGroup
			for i, name := range page {
				group.Go(func() { statuses[i], errs[i] = c.inspect(ctx, name) })
			}
			group.Wait()
			for i, status := range statuses {
				if errs[i] != nil {
					yield(status, failed("list", status.Name, errs[i]))
					return
				}
				if status.Held && !status.Foreign && !yield(status, nil) {
					return
				}
			}
		}
	}
}

// scan returns the sorted names of our keys. Every lease has its key on one of
// any majority of unguarded nodes, so it waits for no more than those.
func (c *Client) scan(ctx context.Context, namePrefix string) ([]string, error) {
	if err := checkText("the prefix", namePrefix); err != nil {
		return nil, err
	}
	if !c.enter() {
		return nil, ErrClosed
	}
	defer c.busy.Done()
	scanCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()

	var (
		mu        sync.Mutex
		found     = map[string]bool{}
		causes    []*NodeError
		unguarded int
	)
	c.panel.Each(func(v *voter.Voter) {
		names, err := c.scanNode(scanCtx, v, namePrefix)
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			causes = append(causes, &NodeError{Addr: v.Addr, Err: err})
			return
		}
		for _, name := range names {
			found[name] = true
		}
		if v.State() == voter.Voting {
			if unguarded++; unguarded == c.quorum() {
				cancel()
			}
		}
	})
	switch scanned := len(c.panel.Voters) - len(causes); {
	case ctx.Err() != nil:
		return nil, contextError(ctx)
	case c.closed():
		return nil, ErrClosed
	case scanned < c.quorum():
		return nil, quorumError(tally{nodes: len(c.panel.Voters), yes: scanned}, "were scanned", causes)
	}
	return slices.Sorted(maps.Keys(found)), nil
}

func (c *Client) scanNode(ctx context.Context, v *voter.Voter, namePrefix string) ([]string, error) {
	// A node that is down, or no independent master, shows it here.
	if err := c.askAlone(ctx, v, wire.Op{Verb: wire.Inspect}).Err; err != nil {
		return nil, err
	}
	names, err := v.Scan(ctx, namePrefix)
	return slices.DeleteFunc(names, func(name string) bool { return checkName(name) != nil }), err
}
