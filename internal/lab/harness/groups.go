// The back end of real Sentinel groups and Redis Clusters.

package harness

import (
	"slices"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

// Groups are nodes that are each a group, and are closed with the test.
type Groups struct {
	Rig
	Each cluster.Groups
}

type groupsBackend struct{ cluster.Groups }

// do goes to the master of the node's first shard.
func (b groupsBackend) do(node int, command string, args ...any) (any, error) {
	master, err := b.Groups[node].ShardMaster(0)
	if err != nil {
		return nil, err
	}
	return master.Do(command, args...)
}

// StartGroups returns one node for each of options. They are under the restart guard until Declare.
func StartGroups(t *testing.T, options ...cluster.GroupOptions) *Groups {
	t.Helper()
	if _, err := cluster.ServerBinary(); err != nil {
		SkipOutsideCI(t, err)
	}
	groups, err := cluster.StartGroups(options...)
	Must(t, err)
	t.Cleanup(func() {
		Must(t, groups.Close())
		if !t.Failed() {
			return
		}
		for _, group := range groups {
			for _, member := range group.Members() {
				t.Logf("%s logged:\n%s", member.Addr(), member.Warnings())
			}
		}
	})
	return &Groups{Rig{t, groupsBackend{groups}}, groups}
}

// Declare lets the nodes vote at once for clients with that prefix and number of partitions.
func (g *Groups) Declare(config redlock.Config) {
	g.T.Helper()
	g.bootstrap(g.Client(config))
}

// In is the same groups for a subtest.
func (g *Groups) In(t *testing.T) *Groups {
	view := *g
	view.T = t
	return &view
}

// Client is as for Servers.
func (g *Groups) Client(config redlock.Config) *redlock.Client {
	g.T.Helper()
	return g.open(patient(config), redlock.New)
}

// ClientOn returns a client whose wall clock is clock.
func (g *Groups) ClientOn(clock *Clock, config redlock.Config) *redlock.Client {
	g.T.Helper()
	return g.open(patient(config), clock.newClient)
}

// ConnectApart returns a client that has a quorum, over links that no other client uses.
func (g *Groups) ConnectApart(config redlock.Config) (*redlock.Client, cluster.Links) {
	g.T.Helper()
	var links cluster.Links
	for _, group := range g.Each {
		more, err := group.NewLinks()
		Must(g.T, err)
		links = slices.Concat(links, more)
	}
	config.Dial = links.Routes().Dial
	client := g.Client(config)
	g.T.Cleanup(links.Heal)
	Must(g.T, client.Ready(Bounded(g.T)))
	return client, links
}

// DataServers returns every server that holds data.
func (g *Groups) DataServers() (servers []*cluster.Node) {
	for _, group := range g.Each {
		for _, member := range group.Servers() {
			servers = append(servers, member.Node)
		}
	}
	return servers
}
