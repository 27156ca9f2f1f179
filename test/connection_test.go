package test

// The ways to reach a real server and log in to it.

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// usesEveryConnection goes over the commands', the subscriber's and List's.
func usesEveryConnection(t *testing.T, r *Servers, config redlock.Config) *redlock.Client {
	t.Helper()
	config.NoRestartGuard = true
	client := r.Client(config)
	lease := Obtain(t, client.Mutex("job").Lock)
	wantListed(t, client, "", "job")
	Unlock(t, lease)
	Eventually(t, "the client has subscribed", func() bool {
		channels, _ := r.Do(0, "PUBSUB", "CHANNELS").([]any)
		return len(channels) > 0
	})
	return client
}

// selfSigned writes a certificate for those names, or else for 127.0.0.1, with its key, to one file.
func selfSigned(t *testing.T, names ...string) (file string, pair tls.Certificate, roots *x509.CertPool) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		DNSNames: names, IsCA: true, BasicConstraintsValid: true,
	}
	if len(names) == 0 {
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	}
	template.Subject.CommonName = "redlock test"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)

	file, roots = filepath.Join(t.TempDir(), "node.pem"), x509.NewCertPool()
	Must(t, os.WriteFile(file, text, 0o600))
	roots.AppendCertsFromPEM(text)
	pair, err = tls.X509KeyPair(text, text)
	Must(t, err)
	return file, pair, roots
}

func TestTLSIsVerifiedAtBothEnds(t *testing.T) {
	t.Parallel()
	file, pair, roots := selfSigned(t)
	var addr string
	r := loneServer(t, func() []string {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		Must(t, err)
		defer free.Close()
		addr = free.Addr().String()
		_, port, _ := strings.Cut(addr, ":")
		return []string{"--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file}
	})
	trusted := &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
	for _, scheme := range []string{"rediss://", "valkeys://", ""} {
		Must(t, usesEveryConnection(t, r, redlock.Config{Nodes: []string{scheme + addr}, TLS: trusted}).Close())
	}

	nodes := []string{"rediss://" + addr}
	WantRefusedForGood(t, r.Client(redlock.Config{Nodes: nodes}), addr, "certificate")
	WantRefusedForGood(t, r.Client(redlock.Config{Nodes: nodes, TLS: &tls.Config{RootCAs: roots, ServerName: "other.invalid"}}), "certificate")
	AwaitFinding(t, r.Client(redlock.Config{Nodes: nodes, TLS: &tls.Config{RootCAs: roots}}), 0, "certificate")
}

func TestIPv6LoopbackWorks(t *testing.T) {
	t.Parallel()
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6 loopback: ", err)
	}
	Must(t, probe.Close())
	r := loneServer(t, func() []string { return []string{"--bind", "127.0.0.1", "::1"} })
	_, port, _ := strings.Cut(r.Node(0).ServerAddr(), ":")
	usesEveryConnection(t, r, redlock.Config{Nodes: []string{"redis://[::1]:" + port}})
}

func TestUnixSocketWorks(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(shortDir(t), "r.sock")
	r := StartGuarded(t, 1, cluster.Options{Real: true, Args: []string{"--unixsocket", socket}})
	r.Do(0, "ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all")
	for _, address := range []string{socket, "unix://" + socket, "unix://app:pw@" + socket + "?db=2"} {
		Must(t, usesEveryConnection(t, r, redlock.Config{Nodes: []string{address}}).Close())
	}
}

func TestEachDatabaseHasItsOwnLocks(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	in := func(db string) redlock.Config {
		return redlock.Config{Nodes: []string{"redis://" + r.Node(0).Addr() + "/" + db}, NoRestartGuard: true}
	}
	client := usesEveryConnection(t, r, in("3"))
	r.Node(0).ResetConnections()
	Obtain(t, client.Mutex("job").Lock)
	r.AwaitClean()
	WantDenied(t, r.Client(in("3")).Mutex("job").TryLock, redlock.ErrHeld)
	Obtain(t, r.Client(in("4")).Mutex("job").TryLock)
	WantRefusedForGood(t, r.Client(in("99")), "database 99")
}

func TestLoginWorksInEveryForm(t *testing.T) {
	t.Parallel()
	const awkward = "p@ss/w:rd %?#"
	r := Start(t, 1, RealNodes)
	r.Do(0, "ACL", "SETUSER", "app", "on", ">"+awkward, "~*", "&*", "+@all")
	r.Do(0, "ACL", "SETUSER", "open", "on", "nopass", "~*", "&*", "+@all")
	r.Do(0, "CONFIG", "SET", "requirepass", "shared")
	for _, login := range []string{":shared", "shared", "default:shared", "open:", url.UserPassword("app", awkward).String()} {
		Must(t, usesEveryConnection(t, r, redlock.Config{Nodes: []string{"redis://" + login + "@" + r.Node(0).Addr()}}).Close())
	}
}

func TestWrongLoginFailsAtOnceAndKeepsThePasswordSecret(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	check := func(login, cause string) {
		t.Helper()
		var log Log
		client := r.Client(redlock.Config{Nodes: []string{login + r.Node(0).Addr()}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		WantRefusedForGood(t, client, r.Node(0).Addr(), cause, "password")
		err := Denial(t, client.Mutex("job").Lock, redlock.ErrNoQuorum)
		health := AwaitVotes(t, client, 0)
		Must(t, client.Close())
		if shown := fmt.Sprintf("%v %+v %s", err, health, &log); strings.Contains(shown, "hunter2") {
			t.Fatalf("the password shows in %s", shown)
		}
	}
	check(":hunter2@", "AUTH")
	r.Do(0, "CONFIG", "SET", "requirepass", "shared")
	check("", "NOAUTH")
	check(":hunter2@", "WRONGPASS")
	check("nobody:hunter2@", "WRONGPASS")
	// Masking these in the server's own words would give them away, and hide the cause.
	check(":password@", "WRONGPASS invalid username-password pair")
	check(":PASS@", "WRONGPASS")
}

func TestCredentialsAreAskedOnEachDial(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	r.Do(0, "ACL", "SETUSER", "app", "on", ">first", "~*", "&*", "+@all")
	errVault := errors.New("the vault is sealed")
	var password atomic.Value
	password.Store("first")
	client := usesEveryConnection(t, r, redlock.Config{
		Nodes: []string{"redis://overridden:too@" + r.Node(0).Addr()},
		Credentials: func(_ context.Context, addr string) (string, string, error) {
			if current, _ := password.Load().(string); current != "" && addr == r.Node(0).Addr() {
				return "app", current, nil
			}
			return "", "", errVault
		},
	})
	lease := Obtain(t, client.Mutex("job").Lock)

	password.Store("")
	r.Do(0, "ACL", "SETUSER", "app", "resetpass", ">second")
	r.Node(0).ResetConnections()
	WantDenied(t, client.Mutex("other").TryLock, redlock.ErrNoQuorum, errVault)
	waiter := Meanwhile(t, client.Mutex("other").Lock)
	password.Store("second")
	Unlock(t, Obtain(t, waiter), lease)
}
