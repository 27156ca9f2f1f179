// What the nodes of a run are.

package faultcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/lab/cluster"
)

// Plain is the topology of 3, 4 or 5 independent masters.
const Plain = "plain"

type topology struct {
	name       string
	plain      int      // How many nodes are plain masters.
	policies   []string // The seed picks their eviction policy from these.
	cache      bool     // Other data keeps the plain node full.
	groups     []cluster.GroupOptions
	partitions int
}

var (
	sentinelGroup = cluster.GroupOptions{Replicas: 2}
	redisCluster  = cluster.GroupOptions{Shards: 3, Replicas: 1, Timeout: cluster.SteadyTimeout}
	noEviction    = []string{"noeviction"}

	topologies = []topology{
		{name: Plain, policies: []string{"noeviction", "volatile-lru", "allkeys-lru"}},
		{name: "lone", policies: noEviction, plain: 1},
		{name: "sentinel", policies: noEviction, groups: []cluster.GroupOptions{sentinelGroup}},
		{name: "cluster", policies: noEviction, groups: []cluster.GroupOptions{redisCluster}},
		{name: "partitions", policies: noEviction, groups: []cluster.GroupOptions{redisCluster}, partitions: 4},
		{name: "mixed", policies: noEviction, plain: 1, groups: []cluster.GroupOptions{sentinelGroup, redisCluster}},
		{name: "cache", policies: []string{"allkeys-lru", "volatile-lru"}, plain: 1, cache: true},
	}
)

// Topologies returns the names that Options.Topology may have.
func Topologies() (names []string) {
	for _, t := range topologies {
		names = append(names, t.name)
	}
	return names
}

func (opts Options) topology() (topology, error) {
	i := slices.Index(Topologies(), cmp.Or(opts.Topology, Plain))
	switch {
	case i < 0:
		return topology{}, fmt.Errorf("%q is not one of the topologies: %s", opts.Topology, strings.Join(Topologies(), ", "))
	case opts.Simulated && (topologies[i].cache || len(topologies[i].groups) > 0):
		return topology{}, fmt.Errorf("the topology %q needs real servers, not the simulator", opts.Topology)
	}
	return topologies[i], nil
}

func scopeOf(group cluster.GroupOptions) scope {
	if group.Shards == 0 {
		return sentinelGroups
	}
	return clusters
}

// has reports whether faults of that kind can happen here.
func (t topology) has(kind *faultKind) bool {
	var parts scope
	switch {
	case kind.target == onScene && kind.scope == 0:
		return true
	case t.name == Plain:
		return kind.target != onGroup && kind.target != onScene
	case t.cache:
		parts = caches
	case t.plain > 0:
		parts = loneMasters
	}
	for _, group := range t.groups {
		parts |= scopeOf(group)
	}
	return kind.scope&parts != 0
}

func (p plan) String() string {
	switch {
	case p.name == Plain:
		return fmt.Sprintf("%d nodes, %s", p.nodes, p.policy)
	case p.cache:
		return p.name + ", " + p.policy
	}
	return p.name
}
