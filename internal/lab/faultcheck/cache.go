// A node that is also somebody's cache: always full, and always evicting.

package faultcheck

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/lab/cluster"
)

// The cache takes about 500 entries a second, and so turns over in about 6 s.
const (
	cacheBytes   = 16 << 20
	entryBytes   = 4000
	fillInterval = 20 * ms
	fillEntries  = 10

	probeInterval = 25 * ms
)

// fillCache fills the node, and keeps it full until stop is called.
func (r *run) fillCache(ctx context.Context) (stop func(), err error) {
	cache, entry, written := r.nodes[0], strings.Repeat("x", entryBytes), 0
	write := func(entries int) (err error) {
		for ; entries > 0 && err == nil; entries-- {
			written++
			_, err = cache.Do("SET", fmt.Sprint("cached:", written), entry, "EX", 3600)
		}
		return err
	}
	// The fault "evict" empties it.
	topUp := func() error {
		held, err := redis.Int(cache.Do("DBSIZE"))
		if err == nil && held < cacheBytes/entryBytes/4 {
			return write(cacheBytes / entryBytes)
		}
		return write(fillEntries)
	}
	if _, err = cache.Do("CONFIG", "SET", "maxmemory", cacheBytes); err == nil {
		err = topUp()
	}
	if err != nil {
		return nil, fmt.Errorf("fill the cache: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	var filling sync.WaitGroup
	filling.Go(func() {
		for sleep(ctx, fillInterval) {
			if err := topUp(); err != nil {
				r.fail(fmt.Errorf("fill the cache: %w", err))
			}
		}
	})
	return func() {
		cancel()
		filling.Wait()
	}, nil
}

// A probe is one try at a lock that nobody else uses.
type probe struct {
	ended   time.Duration
	granted bool
}

// tryFreeLocks is a client that no fault of links or clients touches.
func (r *run) tryFreeLocks(ctx context.Context) {
	config := settings{NodeTimeout: guard}.config(nil)
	client, err := r.backend.connect(config)
	if err != nil {
		r.fail(err)
		return
	}
	defer client.Close()
	for sleep(ctx, probeInterval) && r.going() {
		lease, err := client.Mutex(fmt.Sprint("free-", len(r.probes))).TryLock(ctx)
		if r.probes = append(r.probes, probe{r.ledger.clock.now(), err == nil}); err == nil {
			_ = lease.Unlock(ctx) // The name is not used again.
		}
	}
}

// countCache leaves out the probes in the guard after every key was evicted at once.
func (r *run) countCache(c *Counts) {
	if !r.plan.cache {
		return
	}
	for _, p := range r.probes {
		if !slices.ContainsFunc(r.applied, func(f fault) bool { return f.kind.is&forgets != 0 && f.at <= p.ended && p.ended <= f.end()+aftermath }) {
			if c.FreeTries++; p.granted {
				c.FreeGrants++
			}
		}
	}
	stats, _ := r.nodes[0].(*cluster.Node).Info("stats")
	c.Events["keys evicted"], _ = strconv.Atoi(stats["evicted_keys"])
}
