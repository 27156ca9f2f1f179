package redlockgoredis_test

// Locks on real servers, through a Config that was built from go-redis clients.

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

// patience bounds every wait for something that must happen.
const patience = 30 * time.Second

func needServer(t *testing.T) {
	if _, err := cluster.ServerBinary(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	t.Parallel()
}

func startServers(t *testing.T, count int) *cluster.Cluster {
	servers, err := cluster.Start(count, cluster.Options{Real: true})
	must(t, err)
	t.Cleanup(func() { must(t, servers.Close()) })
	return servers
}

func startGroup(t *testing.T, options cluster.GroupOptions) *cluster.Group {
	group, err := cluster.StartGroup(options)
	must(t, err)
	t.Cleanup(func() { must(t, group.Close()) })
	return group
}

// lock takes "x", once every node votes.
func lock(t *testing.T, config redlock.Config) (*redlock.Client, *redlock.Lease) {
	t.Helper()
	config.NoRestartGuard, config.Logger = true, slog.New(slog.DiscardHandler)
	client, err := redlock.New(config)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for {
		health, _ := client.Health(ctx) // Voting says more than the error.
		if health.Voting == len(config.Nodes) {
			break
		}
		if ctx.Err() != nil {
			t.Fatalf("not every node votes: %+v", health.Nodes)
		}
		time.Sleep(20 * time.Millisecond)
	}
	lease, err := client.Mutex("x").Lock(ctx)
	must(t, err)
	return client, lease
}

func TestFailoverClientsLockAcrossAFailover(t *testing.T) {
	needServer(t)
	group := startGroup(t, cluster.GroupOptions{Replicas: 1, Password: "data", SentinelPassword: "watch"})
	options, err := redis.ParseFailoverURL(group.Entry())
	must(t, err)
	var dialled sync.Map
	options.DB = 2
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		dialled.Store(addr, true)
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	first, lease := lock(t, configOf(t, redis.NewFailoverClient(options)))
	rdb := redis.NewFailoverClient(options)
	defer rdb.Close()
	if rdb.Exists(t.Context(), "x").Val() != 1 {
		t.Fatal("go-redis does not see the lock in its database")
	}
	must(t, lease.Unlock(t.Context()))
	must(t, first.Close())

	config := configOf(t, redis.NewFailoverClusterClient(options))
	second, lease := lock(t, config)
	must(t, lease.Unlock(t.Context()))
	master, err := group.Failover(0)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err = second.Mutex("y").Lock(ctx)
	must(t, err)
	if _, ok := dialled.Load(master.Addr()); !ok {
		t.Error("the client's Dialer was not used for the new master")
	}
}

func TestClusterAndPlainClientsVoteTogether(t *testing.T) {
	needServer(t)
	group, plain := startGroup(t, cluster.GroupOptions{Shards: 2, Password: "data"}), startServers(t, 1)
	options, err := redis.ParseClusterURL(group.Entry())
	must(t, err)
	options.Password, options.CredentialsProvider = "", func() (string, string) { return "", "data" }
	config := configOf(t, redis.NewClusterClient(options), redis.NewClient(&redis.Options{Addr: plain.Addrs()[0]}))
	lock(t, config)
	rival, err := redlock.New(redlock.Config{Nodes: []string{group.Entry(), plain.Addrs()[0]}, NoRestartGuard: true, NodeTimeout: patience})
	must(t, err)
	defer rival.Close()
	if _, err := rival.Mutex("x").TryLock(t.Context()); !errors.Is(err, redlock.ErrHeld) {
		t.Fatalf("a client with the same nodes got %v, want ErrHeld", err)
	}
}

type stream struct{ listeners atomic.Int64 }

func (s *stream) Subscribe(auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	s.listeners.Add(1)
	return auth.NewBasicCredentials("default", "d"), func() error { s.listeners.Add(-1); return nil }, nil
}

func TestEachClientKeepsItsOwnLogin(t *testing.T) {
	needServer(t)
	servers := startServers(t, 4)
	for i, password := range []string{awkward, "b", "c", "d"} {
		_, err := servers.Node(i).Do("CONFIG", "SET", "requirepass", password)
		must(t, err)
	}
	addrs, tokens := servers.Addrs(), new(stream)
	wrong := func() (string, string) { return "", "wrong" }
	config := configOf(t,
		redis.NewClient(&redis.Options{Addr: addrs[0], Password: awkward}),
		redis.NewClient(&redis.Options{Addr: addrs[1], Password: "wrong", CredentialsProvider: func() (string, string) { return "", "b" }}),
		redis.NewClient(&redis.Options{Addr: addrs[2], CredentialsProvider: wrong, CredentialsProviderContext: func(context.Context) (string, string, error) {
			return "", "c", nil
		}}),
		redis.NewClient(&redis.Options{Addr: addrs[3], CredentialsProvider: wrong, StreamingCredentialsProvider: tokens}),
	)
	_, _, err := config.Credentials(t.Context(), addrs[3])
	must(t, err)
	if left := tokens.listeners.Load(); left != 0 {
		t.Errorf("%d subscriptions are left", left)
	}
	lock(t, config)
}

func TestEachClientKeepsItsOwnTLSAndDialer(t *testing.T) {
	needServer(t)
	addrs := startServers(t, 4).Addrs()
	a, b, c := behindTLS(t, addrs[0]), behindTLS(t, addrs[1]), behindTLS(t, addrs[2])
	c.Dialer = (&tls.Dialer{Config: c.TLSConfig}).DialContext // TLSConfig stays set, and must not be applied twice.
	for _, options := range [][]*redis.Options{{a}, {c}, {a, b, c, {Addr: addrs[3]}}} {
		var clients []redis.UniversalClient
		for _, o := range options {
			clients = append(clients, redis.NewClient(o))
		}
		config := configOf(t, clients...)
		config.Prefix = rand.Text()
		lock(t, config)
	}

	a.TLSConfig = b.TLSConfig
	config := configOf(t, redis.NewClient(a), redis.NewClient(&redis.Options{Addr: addrs[3]}))
	_, err := config.Dial(t.Context(), "tcp", a.Addr)
	if _, refused := errors.AsType[*tls.CertificateVerificationError](err); !refused {
		t.Errorf("another authority's certificate gave %v", err)
	}
	if _, err := config.Dial(t.Context(), "tcp", addrs[0]); err == nil {
		t.Error("an address of no client was dialled")
	}
}

// behindTLS fronts a server with a listener that is its own authority.
func behindTLS(t *testing.T, server string) *redis.Options {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}})
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(client, server)
		}
	}()
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return &redis.Options{Addr: listener.Addr().String(), TLSConfig: &tls.Config{RootCAs: roots}}
}

func forward(client net.Conn, addr string) {
	defer client.Close()
	if server, err := net.Dial("tcp", addr); err == nil {
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client) // Either side may hang up.
		}()
		_, _ = io.Copy(client, server)
	}
}
