// Clients' settings, and the faults that give some clients other ones. Clients learn
// of each other's settings from a node that both reach and that has not forgotten,
// so no other fault overlaps these.

package faultcheck

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/history"
)

// settings is how a client differs from the usual.
type settings struct {
	Nodes              []int
	Foreign            []string       // Further addresses in its list.
	Entries            map[int]string // By node, what it lists in the place of a group's own entry.
	Partitions         int            // The same for all but a stray.
	Guard, NodeTimeout time.Duration
	RollCall           bool // The same for all.
	Errand             errand
	// A Stray has only the job of one. If it Meddles, it tries the names of the others too.
	Stray, Meddles bool
}

// config takes the addresses of all nodes.
func (s settings) config(addrs []string) redlock.Config {
	addrs = slices.Clone(addrs)
	for i, entry := range s.Entries {
		addrs[i] = entry
	}
	config := redlock.Config{
		Nodes: addrs, TTL: ttl, RestartGuard: cmp.Or(s.Guard, guard), NodeTimeout: cmp.Or(s.NodeTimeout, nodeTimeout),
		Partitions: s.Partitions, Logger: slog.New(slog.DiscardHandler),
	}
	if s.RollCall {
		config.RestartGuard = longGuard
	}
	if s.Nodes != nil {
		config.Nodes = nil
		for _, i := range s.Nodes {
			config.Nodes = append(config.Nodes, addrs[i])
		}
	}
	config.Nodes = append(config.Nodes, s.Foreign...)
	return config
}

// shortGuard is still above the minimum hold of runCron.
const shortGuard = 350 * ms

var (
	// This is the documented step, whose majorities always meet.
	shorterList = &faultKind{
		name: "drop a node from a list", weight: 1, target: onAllLinks, reach: allButOneNode, longest: 2 * guard,
		is: changesSettings, alone: true,
		inflict: func(r *run, f fault, wait func()) error {
			return r.withSettings(f.clients[0], &settings{Nodes: f.nodes}, func(*client) error {
				wait()
				return nil
			})
		},
	}

	// Reads, watchers and revocations go by the caller's own list.
	conflictingLists = &faultKind{
		name: "conflicting lists", weight: 1, target: onAllLinks, reach: someNodes, longest: 2 * guard,
		inflict: useConflictingLists, is: changesSettings, alone: true,
		excuses: []history.Invariant{history.TrueReads, history.OneLeader, history.NewValue, history.WatchOrder, history.Revoked},
	}

	shorterGuard = &faultKind{
		name: "shorter guard", weight: 1, target: onAllLinks, reach: aBareMajority, longest: guard, overrun: unseenFor,
		inflict: restartUnderAShorterGuard, is: changesSettings | forgets | restarts, avoids: skewsClients, alone: true,
	}
)

// withSettings is withClient that restarts the client with s, and afterwards with the
// usual settings. If s is nil it does neither.
func (r *run) withSettings(index int, s *settings, use func(*client) error) error {
	if s == nil {
		return r.withClient(index, use)
	}
	return r.withClient(index, func(c *client) error {
		if err := c.restart(*s); err != nil {
			return err
		}
		return errors.Join(use(c), c.restart(settings{}))
	})
}

// useConflictingLists gives one client the fault's nodes, and another the same with
// the last one swapped, such as a,b,c and a,b,d. The two always share a node.
func useConflictingLists(r *run, f fault, wait func()) error {
	other := slices.Clone(f.nodes)
	if len(other) > 1 {
		other[len(other)-1] = f.outsider(len(r.nodes))
	}
	return r.withSettings(f.clients[0], &settings{Nodes: f.nodes}, func(*client) error {
		return r.withSettings(f.clients[1], &settings{Nodes: other}, func(*client) error {
			wait()
			return nil
		})
	})
}

// restartUnderAShorterGuard restarts a majority while only the client with the short guard can see it.
func restartUnderAShorterGuard(r *run, f fault, wait func()) error {
	rival := f.clients[0]
	return r.withSettings(rival, &settings{Guard: shortGuard}, func(*client) (err error) {
		wait()
		r.faultLinks(func(client, _ int) bool { return client != rival }, link.Partition, func() {
			err = onEachNode(nil, node.Restart)(r, f, wait)
			time.Sleep(unseenFor)
		})
		return err
	})
}
