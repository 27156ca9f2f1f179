package redlock

// Finding locks by SCAN, on connections of its own so that locking is not held up.

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gomodule/redigo/redis"
)

const (
	scanPage    = 500 // Keys looked at by one SCAN.
	listPageLen = 256 // Locks inspected at once.
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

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
	c.eachLink(func(l *link) {
		names, err := l.scan(scanCtx, namePrefix)
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			causes = append(causes, &NodeError{Addr: l.addr, Err: err})
			return
		}
		for _, name := range names {
			found[name] = true
		}
		if l.is(linkVoting) {
			if unguarded++; unguarded == c.quorum {
				cancel()
			}
		}
	})
	switch scanned := len(c.links) - len(causes); {
	case ctx.Err() != nil:
		return nil, contextError(ctx)
	case c.closed.Load():
		return nil, ErrClosed
	case scanned < c.quorum:
		return nil, quorumError(tally{nodes: len(c.links), yes: scanned}, "were scanned", causes)
	}
	return slices.Sorted(maps.Keys(found)), nil
}

func (l *link) scan(ctx context.Context, namePrefix string) (names []string, err error) {
	// A node that is down, or no independent master, shows it here.
	if err := l.askAlone(ctx, verbInspect).err; err != nil {
		return nil, err
	}
	conn, err := l.node.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	prefix := l.client.config.Prefix
	// Embedded nodes cannot match bytes that are not UTF-8, so the pattern stops before any.
	text, _, _ := strings.Cut(strings.ToValidUTF8(prefix+namePrefix, "\x00"), "\x00")
	pattern := globEscaper.Replace(text) + "*"
	for cursor := ""; cursor != "0"; {
		var keys []string
		page, err := redis.Values(conn.Do("SCAN", cmp.Or(cursor, "0"), "MATCH", pattern, "COUNT", scanPage, "TYPE", "string"))
		if err == nil {
			_, err = redis.Scan(page, &cursor, &keys)
		}
		keys = slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix+namePrefix) })
		if err == nil && len(keys) > 0 {
			keys, err = redis.Strings(conn.Do("EVAL", redis.Args{listScript, len(keys)}.AddFlat(keys)...))
		}
		if err != nil {
			return nil, fmt.Errorf("scan: %w", err)
		}
		for _, key := range keys {
			if name := strings.TrimPrefix(key, prefix); checkName(name) == nil {
				names = append(names, name)
			}
		}
	}
	return names, nil
}
