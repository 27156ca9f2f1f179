package test

// An address that comes to lead to another server, as a Kubernetes Service or a DNS name does.

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// directory gives the first servers names. The last one is a spare, which can take the first name.
type directory struct {
	*Servers
	names []string
	moved atomic.Bool
}

func newDirectory(t *testing.T, names ...string) *directory {
	return &directory{Servers: StartGuarded(t, len(names)+1, OldNodes()), names: names}
}

func (d *directory) spare() *cluster.Node { return d.Node(len(d.names)) }

// connect returns a client that has locked, and the links that only it uses.
func (d *directory) connect(config redlock.Config) (*redlock.Client, cluster.Links) {
	d.T.Helper()
	client, links := d.newClient(config)
	AwaitRemembered(d.T, client)
	return client, links
}

func (d *directory) newClient(config redlock.Config) (*redlock.Client, cluster.Links) {
	d.T.Helper()
	links, err := d.NewLinks()
	Must(d.T, err)
	config.Nodes = d.names
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		i := slices.Index(d.names, addr)
		if i == 0 && d.moved.Load() {
			i = len(d.names)
		}
		return new(net.Dialer).DialContext(ctx, network, links[i].Addr())
	}
	client := d.Client(config)
	d.T.Cleanup(links.Heal)
	return client, links
}

// The new server has started since the rival last heard from the old one, so a restart would explain it.
func TestIdleRivalDoesNotTakeAMovedAddressForARestartLongAgo(t *testing.T) {
	t.Parallel()
	d := newDirectory(t, "redis.test:6379")
	rival, rivalLinks := d.connect(shortLived)
	AwaitSilence(t, rivalLinks, ShortSpan/2)
	Must(t, d.spare().Restart())
	holder, links := d.connect(shortLived)
	d.AwaitUptime(1, 6)
	lease := Lock(t, holder.Mutex("job"))
	links.Partition()
	d.moved.Store(true)
	WantAfter(t, Lock(t, rival.Mutex("job")), lease)
}

func TestYoungServerThatTakesTheAddressAdmitsNoRival(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"connected": true, "new": false}, func(t *testing.T, connected bool) {
		d := newDirectory(t, "redis.test:6379")
		holder, links := d.connect(roomy)
		var rival *redlock.Client
		if connected {
			rival, _ = d.connect(roomy)
		}
		Must(t, d.spare().Restart())
		d.AwaitUptime(1, 4)
		lease := Lock(t, holder.Mutex("job"))
		links.Partition()
		d.moved.Store(true)
		d.Stop(0)
		if !connected {
			rival, _ = d.newClient(roomy)
		}
		WantAfter(t, Lock(t, rival.Mutex("job")), lease)
	})
}

func TestSpareThatWasLookedAtIsOnTrialWhenItTakesAnAddress(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"by doctor": false, "by a client that locked and died": true}, spareTakesAnAddress)
}

func spareTakesAnAddress(t *testing.T, killed bool) {
	d := newDirectory(t, "a.test:6379", "b.test:6379", "c.test:6379")
	config := shortLived
	config.Nodes = []string{d.spare().Addr()}
	visitor, way := d.ConnectBehind(config)
	if killed {
		Unlock(t, Lock(t, visitor.Mutex("smoke test")))
	}
	way.Partition()

	holder, links := d.connect(shortLived)
	Keep(t, Lock(t, holder.Mutex("meanwhile")), ShortSpan+2*time.Second) // The spare's first trial, and any list there, is over.
	links[2].Partition()
	lease := Lock(t, holder.Mutex("job"))
	links.Partition()
	d.moved.Store(true)
	rival, _ := d.newClient(shortLived)
	WantAfter(t, Lock(t, rival.Mutex("job")), lease)
}

// An opaqueProxy keeps its clients' connections when it changes its server, and hides the replication.
type opaqueProxy struct {
	mu     sync.Mutex
	target string
	relays []*opaqueRelay
}

type opaqueRelay struct{ client, server net.Conn }

// attach needs p.mu.
func (p *opaqueProxy) attach(r *opaqueRelay) error {
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return err
	}
	r.server = server
	go func() {
		_, _ = io.Copy(r.client, proxied{server, func(reply []byte) {
			for _, hidden := range []string{"master_replid", "cmdstat_replicaof"} {
				copy(reply, bytes.ReplaceAll(reply, []byte(hidden), bytes.ToUpper([]byte(hidden))))
			}
		}})
	}()
	return nil
}

func (p *opaqueProxy) dial(context.Context, string, string) (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	near, far := net.Pipe()
	r := &opaqueRelay{client: far}
	if err := p.attach(r); err != nil {
		return nil, err
	}
	p.relays = append(p.relays, r)
	go func() {
		for buffer := make([]byte, 1<<20); ; {
			n, err := far.Read(buffer)
			p.mu.Lock()
			if _, _ = r.server.Write(buffer[:n]); err != nil {
				p.relays = slices.DeleteFunc(p.relays, func(other *opaqueRelay) bool { return other == r })
				_ = r.server.Close()
			}
			if p.mu.Unlock(); err != nil {
				return
			}
		}
	}()
	return near, nil
}

func (p *opaqueProxy) failOver(t *testing.T, target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
	for _, r := range p.relays {
		old := r.server
		t.Cleanup(func() { _ = old.Close() })
		Must(t, p.attach(r))
	}
}

func TestFailoverBehindAProxyThatHidesTheReplicationAdmitsNoRival(t *testing.T) {
	t.Parallel()
	s := StartGuarded(t, 2, OldNodes())
	s.Connect(redlock.Config{Nodes: s.List(1), Prefix: "other:"}) // Such a service keeps the scripts through a failover.
	proxy := &opaqueProxy{target: s.Node(0).Addr()}
	config := redlock.Config{Nodes: s.List(0)}
	holder, links := s.ConnectBehind(config)
	AwaitRemembered(t, holder)
	config.Dial = proxy.dial
	rival := s.Connect(config)
	AwaitRemembered(t, rival)
	AwaitHealth(t, rival, func(health redlock.Health) bool { return health.Nodes[0].HidesReplication })
	AwaitHealth(t, holder, func(health redlock.Health) bool { return !health.Nodes[0].HidesReplication })

	host, port, _ := net.SplitHostPort(s.Node(0).ServerAddr())
	s.Do(1, "REPLICAOF", host, port)
	s.AwaitKey("_redlock:fences", true, 1)
	s.Do(1, "REPLICAOF", "NO", "ONE")
	lease := Lock(t, holder.Mutex("job"))
	links.Partition()
	proxy.failOver(t, s.Node(1).Addr())
	Keep(t, lease, 200*time.Millisecond) // A client believes its last look at the server for half as long.
	WantKeptOut(t, lease, rival.Mutex("job").TryLock, redlock.ErrNoQuorum)
}
