package test

// Groups whose members take only TLS, with a certificate at both ends.

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// The certificate has no IP address. The Sentinels give their members by IP address, so those
// must show the entry's host. The Cluster gives host names, so its members must show their own.
func TestGroupWorksOverTLS(t *testing.T) {
	t.Parallel()
	const entryHost, memberHost = "entry.test", "member.test"
	SideBySide(t, withFailover, func(t *testing.T, options cluster.GroupOptions) {
		file, pair, roots := selfSigned(t, entryHost, memberHost)
		trust := &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
		options.TLS = &cluster.TLS{File: file, Client: trust.Clone()}
		options.TLS.Client.ServerName = entryHost
		options.Password, options.SentinelPassword = "for data", "for sentinels"
		g := StartGroups(t, options)
		group, masterHost, masterName := g.Each[0], "127.0.0.1", entryHost
		if setting, _ := g.Do(0, "CONFIG", "GET", "cluster-announce-hostname").([]any); options.Shards > 0 && len(setting) > 0 { // Not in Redis 6.2.
			masterHost, masterName = memberHost, memberHost
			for _, member := range group.Servers() {
				_, err := member.Do("CONFIG", "SET", "cluster-announce-hostname", memberHost, "cluster-preferred-endpoint-type", "hostname")
				Must(t, err)
			}
		}

		var verified sync.Map
		trust.VerifyConnection = func(state tls.ConnectionState) error {
			verified.Store(state.ServerName, len(state.VerifiedChains) > 0)
			return nil
		}
		config := redlock.Config{
			Nodes: []string{strings.Replace(group.Entry(), "127.0.0.1", entryHost, 1)}, TLS: trust, RestartGuard: Patience, TTL: LongSpan,
			Dial: func(ctx context.Context, network, addr string) (net.Conn, error) { // In place of DNS.
				_, port, _ := net.SplitHostPort(addr)
				return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
			},
		}
		g.Declare(config)
		holder, other := g.Client(config), g.Client(config)
		AwaitHealth(t, holder, func(health redlock.Health) bool {
			return health.Voting == 1 && !slices.ContainsFunc(health.Groups[0].Members, func(m redlock.Member) bool {
				return m.Err != nil || m.Role == "master" && !strings.HasPrefix(m.Addr, masterHost+":")
			})
		})
		if checked, _ := verified.Load(masterName); checked != true {
			t.Fatalf("no certificate was verified for %s", masterName)
		}
		WantRefusedForGood(t, g.Client(redlock.Config{TLS: trust}), "certificate", "127.0.0.1")
		WantRefusedForGood(t, g.Client(redlock.Config{Nodes: config.Nodes, Dial: config.Dial}), "certificate")

		bothSubscribe := func() bool { return len(g.Channels(0, "*_redlock:*")) == 2 }
		first := Lock(t, holder.Mutex("job"))
		waiter := LockLater(t.Context(), other.Mutex("job", redlock.WithTTL(config.RestartGuard)))
		AwaitLine(t, holder, "job", 1)
		Eventually(t, "both clients subscribe", bothSubscribe)
		Unlock(t, first)
		lease := Granted(t, waiter)
		WantAfter(t, lease, first)
		Unlock(t, lease)

		lease = Lock(t, holder.Mutex("job"))
		old := masterOf(t, group, homeSlot)
		old.Stop()
		stopped := time.Now()
		_, err := group.AwaitFailover(old)
		Must(t, err)
		AwaitRenewal(t, lease, stopped.Add(Validity(config.RestartGuard)))
		Eventually(t, "both clients subscribe on the new master", bothSubscribe)
		Unlock(t, lease)
	})
}
