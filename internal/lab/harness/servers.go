// The back end of real or embedded servers, on real time.

package harness

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

// RealNodes asks Start for server processes.
var RealNodes = cluster.Options{Real: true}

// OldNodes asks for server processes that seem to have run for a day, and whose
// clocks can be stepped.
func OldNodes(args ...string) cluster.Options {
	return cluster.Options{Real: true, Args: args, OwnClocks: true, Uptime: 24 * time.Hour}
}

// Servers is a cluster that is closed with the test.
type Servers struct {
	Rig
	*cluster.Cluster
	// Inspector returns a client for looking, which it connects on first use.
	Inspector func() *redlock.Client
}

type clusterBackend struct{ *cluster.Cluster }

func (c clusterBackend) do(node int, command string, args ...any) (any, error) {
	return c.Node(node).Do(command, args...)
}

// Start returns nodes that vote at once.
func Start(t *testing.T, nodes int, options cluster.Options) *Servers {
	t.Helper()
	s := StartGuarded(t, nodes, options)
	if options.Real {
		s.bootstrap(s.Client(redlock.Config{}))
	}
	return s
}

// StartFive starts five real nodes, and lets the test run beside others.
func StartFive(t *testing.T) *Servers {
	t.Helper()
	t.Parallel()
	return Start(t, 5, RealNodes)
}

// StartGuarded leaves real nodes as they start, under the restart guard.
func StartGuarded(t *testing.T, nodes int, options cluster.Options) *Servers {
	t.Helper()
	if _, err := cluster.ServerBinary(); options.Real && err != nil {
		SkipOutsideCI(t, err)
	}
	if options.OwnClocks && cluster.CheckClocks() != nil {
		SkipOutsideCI(t, cluster.CheckClocks())
	}
	c, err := cluster.Start(nodes, options)
	Must(t, err)
	return Adopt(t, c)
}

// Adopt takes over a cluster that the test started itself.
func Adopt(t *testing.T, c *cluster.Cluster) *Servers {
	t.Cleanup(func() { Must(t, c.Close()) })
	s := &Servers{Rig: Rig{t, clusterBackend{c}}, Cluster: c}
	s.Inspector = sync.OnceValue(func() *redlock.Client { return s.Connect(redlock.Config{}) })
	return s
}

// In is the same cluster for a subtest.
func (s *Servers) In(t *testing.T) *Servers {
	view := *s
	view.T = t
	return &view
}

// patient makes a client slow to time out, unless config says otherwise, so that a
// busy machine is never taken for a silent node.
func patient(config redlock.Config) redlock.Config {
	config.NodeTimeout = cmp.Or(config.NodeTimeout, 2*Patience)
	return config
}

// Client returns a patient client that may still be connecting.
func (s *Servers) Client(config redlock.Config) *redlock.Client {
	s.T.Helper()
	return s.client(config, redlock.New)
}

func (s *Servers) client(config redlock.Config, newClient func(redlock.Config) (*redlock.Client, error)) *redlock.Client {
	s.T.Helper()
	client := s.open(patient(config), newClient)
	s.T.Cleanup(s.Heal) // Or Close would wait for the hung nodes.
	return client
}

// Connect returns a Client that has tried every node, and subscribed where it could.
func (s *Servers) Connect(config redlock.Config) *redlock.Client {
	s.T.Helper()
	return s.connected(s.Client(config))
}

// ClientOn is Client for a client whose wall clock is clock.
func (s *Servers) ClientOn(clock *Clock, config redlock.Config) *redlock.Client {
	s.T.Helper()
	return s.client(config, clock.newClient)
}

// ConnectOn is Connect for a client whose wall clock is clock.
func (s *Servers) ConnectOn(clock *Clock, config redlock.Config) *redlock.Client {
	s.T.Helper()
	return s.connected(s.ClientOn(clock, config))
}

func (s *Servers) connected(client *redlock.Client) *redlock.Client {
	s.T.Helper()
	Eventually(s.T, "the client has a quorum", func() bool {
		_, err := client.Health(Bounded(s.T))
		return err == nil
	})
	return client
}

// ConnectApart is Connect over links that no other client uses.
func (s *Servers) ConnectApart(config redlock.Config) (*redlock.Client, cluster.Links) {
	s.T.Helper()
	links, err := s.NewLinks()
	Must(s.T, err)
	config.Nodes = links.Addrs()
	client := s.Connect(config)
	s.T.Cleanup(links.Heal)
	return client, links
}

// ConnectBehind is ConnectApart for a client that knows the nodes by their own
// addresses, so that its list is written like everybody's. It may list only some.
func (s *Servers) ConnectBehind(config redlock.Config) (*redlock.Client, cluster.Links) {
	s.T.Helper()
	links, err := s.NewLinks()
	Must(s.T, err)
	client := s.Connect(s.Behind(links, config))
	s.T.Cleanup(links.Heal)
	return client, links
}

// Behind has config reach the nodes' own addresses over links.
func (s *Servers) Behind(links cluster.Links, config redlock.Config) redlock.Config {
	addrs := s.Addrs()
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, links[slices.Index(addrs, addr)].Addr())
	}
	return config
}

// List returns the addresses of some nodes, for Config.Nodes.
func (s *Servers) List(nodes ...int) (addrs []string) {
	for _, i := range nodes {
		addrs = append(addrs, s.Node(i).Addr())
	}
	return addrs
}

// Each does something to each of the nodes, which must succeed.
func (s *Servers) Each(nodes []int, do func(*cluster.Node) error) {
	s.T.Helper()
	for _, i := range nodes {
		Must(s.T, do(s.Node(i)))
	}
}

// StepClocks moves the wall clocks of the nodes.
func (s *Servers) StepClocks(nodes []int, by time.Duration) {
	s.T.Helper()
	s.Each(nodes, func(n *cluster.Node) error { return n.StepClock(by) })
}

// Peers returns clients whose locks, unless told otherwise, are freed by nothing but a release.
func (s *Servers) Peers(count int) []*redlock.Client {
	s.T.Helper()
	clients := make([]*redlock.Client, count)
	for i := range clients {
		clients[i] = s.Client(redlock.Config{TTL: Endless})
	}
	return clients
}

// AwaitWaiters returns once every node has that many in line.
func (s *Servers) AwaitWaiters(name string, count int) {
	s.T.Helper()
	Eventually(s.T, "the line has its length on every node", func() bool {
		status, err := s.Inspector().Inspect(Bounded(s.T), name)
		Must(s.T, err)
		for _, node := range status.Nodes {
			if node.Err != nil || node.Waiters != count {
				return false
			}
		}
		return true
	})
}

// DataServers returns the nodes.
func (s *Servers) DataServers() (servers []*cluster.Node) {
	for _, i := range s.All() {
		servers = append(servers, s.Node(i))
	}
	return servers
}

// Links are those at the nodes' own addresses.
func (s *Servers) Links() (links cluster.Links) {
	for _, i := range s.All() {
		links = append(links, s.Node(i).Link)
	}
	return links
}

// Hang freezes the nodes until Heal.
func (s *Servers) Hang(nodes ...int) {
	s.T.Helper()
	for _, i := range nodes {
		Must(s.T, s.Node(i).Hang())
	}
}

// Stop crashes the nodes.
func (s *Servers) Stop(nodes ...int) {
	for _, i := range nodes {
		s.Node(i).Stop()
	}
}

// Heal wakes the hung nodes, and lifts the faults of their own links.
func (s *Servers) Heal() {
	for _, i := range s.All() {
		if err := s.Node(i).Heal(); !errors.Is(err, cluster.ErrStopped) {
			Must(s.T, err)
		}
	}
}

// TrafficOn sums the links' counts.
func TrafficOn(links cluster.Links) (sum cluster.Traffic) {
	for _, link := range links {
		traffic := link.Traffic()
		sum.Open += traffic.Open
		sum.Sent += traffic.Sent
	}
	return sum
}

// AwaitSilence returns once nothing has been sent for that long.
func AwaitSilence(t *testing.T, links cluster.Links, span time.Duration) {
	t.Helper()
	sent, since := TrafficOn(links).Sent, time.Now()
	Eventually(t, "the client sends nothing", func() bool {
		if now := TrafficOn(links).Sent; now != sent {
			sent, since = now, time.Now()
		}
		return time.Since(since) > span
	})
}
