package main

// What is measured: each case is nodes, entrants, and work for them to do.

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
)

// A workload does one turn's work and records its figures. An error means that
// it could not measure; a lock call that fails is counted by turn.fail instead.
type workload func(context.Context, *turn) error

type benchCase struct {
	name, title string
	nodes       layout
	entrants    []entrant // The first is redlock as it comes.
	work        workload
	ranks       metric // What the ratio compares; the rate if unset.
	once        bool   // One long turn is enough.
}

const linkRTT = 20 * time.Millisecond

// catalog ends with the cases of most goroutines, whose records the runtime never frees.
func catalog(s *settings) []benchCase {
	return slices.Concat(scaleCases(), earlierCases(s), settingCases(s), kindCases(), contendedCases(), farCases(), roundCases(),
		groupCases(s), pauseCases(s), featureCases(), passingCases(), watchCases(), holdingCases(s), commandCases(s), demandCases(),
		sharingCases(), overloadCases(s), holderCases(), fleetCases(s), crowdCases(), nestingCases(), openLoopCases())
}

// field is everybody that takes part in an uncontended case.
func field(variants ...entrant) []entrant {
	return slices.Concat([]entrant{ours}, variants, fastPeers(), []entrant{floor})
}

func scaleCases() (cases []benchCase) {
	for _, n := range chartedGoroutines {
		cases = append(cases, benchCase{
			name: fmt.Sprint("goroutines-", n), title: count(n, "goroutine") + ", distinct names",
			entrants: field(), work: load{goroutines: n}.cycles,
		})
	}
	for _, n := range []int{1, 3, 7} {
		entrants := field()
		if n == 1 {
			entrants = slices.Insert(entrants, len(entrants)-1, soloPeers()...)
		}
		cases = append(cases, benchCase{
			name: fmt.Sprint("nodes-", n), title: count(n, "node") + ", 256 goroutines",
			nodes: layout{count: n}, entrants: entrants, work: busy.cycles,
		})
	}
	return append(cases, benchCase{
		name: "clients-8", title: "8 clients, 256 goroutines in all",
		entrants: field(), work: load{goroutines: 256, clients: 8}.cycles,
	}, benchCase{
		name: "names-1k", title: "Names of 1,024 bytes, 256 goroutines",
		entrants: field(), work: load{goroutines: 256, nameLen: 1024}.cycles,
	})
}

func settingCases(s *settings) []benchCase {
	const ms = time.Millisecond
	evicting := layout{args: cluster.Evicting("volatile-lru")}
	return []benchCase{{
		name: "guard", title: "The restart guard's cost, 256 goroutines",
		entrants: []entrant{ours, unguarded}, work: busy.cycles,
	}, {
		name: "evicting", title: "Nodes that can evict (volatile-lru), 256 goroutines",
		nodes: evicting, entrants: field(unguarded), work: busy.cycles,
	}, {
		name: "evicting-1", title: "Nodes that can evict, 1 goroutine",
		nodes: evicting, entrants: []entrant{ours, unguarded}, work: load{goroutines: 1}.cycles,
	}, {
		name: "observer", title: "An Observer that counts every event, 256 goroutines",
		entrants: []entrant{ours, observed}, work: busy.cycles,
	}, {
		name: "tls", title: "TLS, 256 goroutines",
		nodes: layout{tls: true}, entrants: field(), work: busy.cycles,
	}, {
		name: "uneven", title: "Round trips of 1, 2, 4, 20 and 50 ms, 256 goroutines",
		nodes:    layout{rtts: []time.Duration{ms, 2 * ms, 4 * ms, 20 * ms, 50 * ms}},
		entrants: field(), work: busy.cycles,
	}, {
		name: "hung", title: "2 of 5 nodes hung, 256 goroutines",
		nodes: layout{hung: 2}, entrants: append([]entrant{ours}, fastPeers()...), work: busy.cycles,
	}, {
		name: "hung-soak", title: fmt.Sprintf("2 of 5 nodes hung for %v, 256 goroutines", s.soak),
		nodes: layout{hung: 2}, entrants: []entrant{ours}, work: soak, once: true,
	}}
}

func kindCases() []benchCase {
	kinds := []entrant{ours, reader, permit(10), permit(10_000), leader}
	return []benchCase{{
		name: "kinds-1", title: "Each kind of lock, 1 goroutine, distinct names",
		entrants: kinds, work: load{goroutines: 1}.cycles,
	}, {
		name: "kinds-256", title: "Each kind of lock, 256 goroutines, distinct names",
		entrants: kinds, work: busy.cycles,
	}, {
		name: "kinds-shared", title: "Readers and permits on one name, 256 goroutines, beside mutexes on distinct names",
		entrants: []entrant{ours, onOneName(reader), onOneName(permit(10_000))}, work: busy.cycles,
	}, {
		name: "kinds-shared-1node", title: "Permits on one name, 256 goroutines on 1 node, beside mutexes on distinct names",
		nodes: layout{count: 1}, entrants: []entrant{ours, onOneName(permit(10_000))}, work: busy.cycles,
	}, {
		name: "multi-100", title: "100 goroutines with a mutex each, and one with a MultiMutex of 100; a cycle is one name",
		entrants: []entrant{ours, multi(100)}, work: load{goroutines: 100}.cycles,
	}}
}

func contendedCases() (cases []benchCase) {
	for dead, suffix := range [][2]string{{}, {"-dead", ", 1 of 5 nodes dead"}} {
		// The tail of the waits needs a longer turn to show, and a long line to go round.
		for _, l := range []load{{goroutines: 8, stretch: 3 - dead}, {goroutines: 64, stretch: 1}, {goroutines: 1000, stretch: 8}} {
			n := l.goroutines
			l.clients = 8
			cases = append(cases, benchCase{
				name:  fmt.Sprint("hot-", n, suffix[0]),
				title: "One name, 1 ms holds, " + count(n, "goroutine") + " on 8 clients" + suffix[1],
				nodes: layout{dead: dead}, work: l.contend, once: n == 1000,
				entrants: slices.Concat([]entrant{ours}, pollers(0), pollers(time.Duration(n)*hold)),
			})
		}
	}
	return append(cases, benchCase{
		name: "handoff", title: fmt.Sprintf("From Unlock to the next client's Lock returning, over %v round trips", linkRTT),
		nodes: apart(linkRTT), work: handOff, ranks: p50,
		entrants: slices.Concat([]entrant{ours}, pollers(0), pollers(time.Millisecond)),
	}, benchCase{
		name: "idle-waiters", title: "1,000 goroutines of one client waiting on a held lock",
		entrants: append([]entrant{ours}, pollers(0)...), work: idleWaiters, ranks: commands, once: true,
	})
}

func holdingCases(s *settings) []benchCase {
	leases := func(name string, n, ttls int) benchCase {
		return benchCase{
			name: name, title: fmt.Sprintf("%s held and renewed for %s of %v", count(n, "lease"), count(ttls, "TTL"), s.leaseTTL),
			entrants: []entrant{ours}, work: holdLeases(n, ttls), once: true,
		}
	}
	return []benchCase{leases("leases-few", s.leases/10, 1), leases("leases-many", s.leases, 3), {
		name: "list", title: "List of 100 locks among " + count(s.keys, "other key"),
		nodes: layout{keys: s.keys}, entrants: []entrant{ours}, work: listLocks(100), once: true,
	}, {
		name: "list-many", title: "List of " + count(s.leases/10, "lock"),
		entrants: []entrant{ours}, work: listLocks(s.leases / 10), once: true,
	}}
}

func selectCases(all []benchCase, patterns []string) ([]benchCase, error) {
	if len(patterns) == 0 {
		return all, nil
	}
	chosen := map[string]bool{}
	for _, pattern := range patterns {
		found := false
		for _, c := range all {
			if ok, _ := path.Match(strings.TrimSpace(pattern), c.name); ok {
				chosen[c.name], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no case matches %q: see --list", pattern)
		}
	}
	return slices.DeleteFunc(all, func(c benchCase) bool { return !chosen[c.name] }), nil
}
