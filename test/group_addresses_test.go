package test

// Groups behind balancers, host names and proxies.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func hasAddr(members []*cluster.Member, addr string) bool {
	return slices.ContainsFunc(members, func(m *cluster.Member) bool { return m.Addr() == addr })
}

// refusing has no way to those members.
func refusing(members []*cluster.Member) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if hasAddr(members, addr) {
			return nil, errors.New("no route")
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

func TestSentinelsBehindOneBalancedAddressAreAMajority(t *testing.T) {
	t.Parallel()
	const balancer = "sentinels.test:26379"
	g, group := startGroup(t, calm(sentinelGroup), brisk)
	sentinels := group.Sentinels()
	group.Servers()[1].Stop() // Or the servers would stand in for the Sentinels.
	links, err := group.NewLinks()
	Must(t, err)
	for _, link := range links[len(group.Servers()):] {
		link.Partition()
	}
	lease := Lock(t, g.Client(brisk).Mutex("job"))
	for name, direct := range map[string]dialFunc{"refused": refusing(sentinels), "silent": links.Routes().Dial} {
		t.Run(name, func(t *testing.T) {
			var turn atomic.Int64
			config := listing(brisk, balancer)
			config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
				if addr == balancer { // Each gets three connections in a row.
					return new(net.Dialer).DialContext(ctx, network, sentinels[(turn.Add(1)-1)/3%3].Addr())
				}
				return direct(ctx, network, addr)
			}
			WantKeptOut(t, lease, g.In(t).Client(config).Mutex("job").TryLock, redlock.ErrHeld)
		})
	}
}

func TestSentinelsAgreeOnAMasterThatTheyNameDifferently(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, calm(sentinelGroup), brisk)
	byName := group.Sentinels()[0]
	_, port, _ := net.SplitHostPort(masterOf(t, group, homeSlot).Addr())
	group.Sentinels()[2].Stop()
	group.Servers()[1].Stop() // Or the servers could stand in for a Sentinel.
	order(t, byName, "SENTINEL", "CONFIG", "SET", "resolve-hostnames", "yes")
	order(t, byName, "SENTINEL", "CONFIG", "SET", "announce-hostnames", "yes")
	order(t, byName, "SENTINEL", "REMOVE", cluster.MasterName)
	order(t, byName, "SENTINEL", "MONITOR", cluster.MasterName, "localhost", port, 2)
	Unlock(t, Lock(t, g.Client(brisk).Mutex("job")))
}

// proxied changes the replies on a connection.
type proxied struct {
	net.Conn
	reply func([]byte) // It works in place.
}

func (c proxied) dial(ctx context.Context, network, addr string) (_ net.Conn, err error) {
	c.Conn, err = new(net.Dialer).DialContext(ctx, network, addr)
	return c, err
}

func (c proxied) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.reply(p[:n])
	return n, err
}

// The server's ACL refuses the name, and the proxy gives that refusal the code of a sharding proxy.
func TestNameThatAProxyCannotRouteFailsAlone(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, RealNodes)
	s.Do(0, "ACL", "SETUSER", "default", "resetkeys", "~_redlock:*", "~job*")
	client := s.Connect(redlock.Config{NodeTimeout: ShortSpan, Dial: proxied{reply: func(p []byte) {
		if i := bytes.Index(p, []byte("-NOPERM")); i >= 0 {
			copy(p[i:], "-CROSSSLOT ")
		}
	}}.dial})
	spread := Meanwhile(t, client.Mutex("spread").Lock)
	Together(t, 8, func(i int) error { _, err := client.Mutex(fmt.Sprint("job", i)).TryLock(Bounded(t)); return err })
	WantText(t, Denial(t, spread, redlock.ErrNoQuorum), "CROSSSLOT", "put a hash tag")
	Unlock(t, TryLock(t, client.Mutex("job")))
}
