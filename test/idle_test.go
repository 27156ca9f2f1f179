//go:build unix

package test

// Connections that die in silence, addresses that lead astray for a moment, and a frozen client.

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// forgottenConn loses what is written to it once a firewall has forgotten it.
type forgottenConn struct {
	net.Conn
	dialledIn int64
	era       *atomic.Int64
}

func (c forgottenConn) Write(p []byte) (int, error) {
	if c.era.Load() != c.dialledIn {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestFirstTryWorksAfterConnectionsWereDroppedInSilence(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, RealNodes)
	var era atomic.Int64
	client := s.Connect(redlock.Config{
		NodeTimeout: 4 * DefaultNodeTimeout,
		Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return forgottenConn{conn, era.Load(), &era}, err
		},
	})
	for range 2 { // Before its first check-in, and soon after one.
		era.Add(1)
		Unlock(t, TryLock(t, client.Mutex("job")))
		s.AwaitClean()
	}
}

func TestWaitRidesOutAnAddressThatLeadsToTheDemotedMaster(t *testing.T) {
	t.Parallel()
	s := Start(t, 2, RealNodes)
	client := s.Connect(redlock.Config{Nodes: s.List(0), RestartGuard: ShortSpan})
	Unlock(t, Lock(t, client.Mutex("job")))
	promote := demoted(s)
	waiter := LockLater(t.Context(), client.Mutex("job"))
	AwaitFinding(t, client, 0, "is a replica")
	WantWaiting(t, waiter)
	promote()
	Unlock(t, Granted(t, waiter))
}

func TestServerWithoutScriptLoadIsNamedAtOnce(t *testing.T) {
	t.Parallel()
	s := StartGuarded(t, 1, cluster.Options{Real: true, Args: []string{"--rename-command", "SCRIPT", ""}})
	client := s.Client(redlock.Config{})
	WantRefusedForGood(t, client, "SCRIPT LOAD")
	if err := client.Ready(Bounded(t)); strings.Contains(err.Error(), "local") {
		t.Fatalf("it quotes the script: %v", err)
	}
}

const frozenNodesEnv = "REDLOCK_TEST_FROZEN_NODES"

// lockForEver is the process that the next test freezes. A pause can fool each of its clients.
func lockForEver(t *testing.T, nodes []string) {
	clients := make([]*redlock.Client, 4)
	for i := range clients {
		var err error
		clients[i], err = redlock.New(redlock.Config{Nodes: nodes, NodeTimeout: ShortSpan, RestartGuard: LongSpan})
		Must(t, err)
		Unlock(t, Lock(t, clients[i].Mutex("warm")))
	}
	for round := 0; ; round++ {
		Together(t, len(clients), func(i int) error {
			lease, err := clients[i].Mutex(fmt.Sprint(round, "/", i)).TryLock(t.Context())
			return errors.Join(err, lease.Unlock(t.Context()))
		})
		fmt.Println("locked")
	}
}

// The test runs itself as the clients, and freezes them while they lock without a break.
func TestOurOwnPauseIsNotANodesSilence(t *testing.T) {
	if nodes := os.Getenv(frozenNodesEnv); nodes != "" {
		lockForEver(t, strings.Fields(nodes))
	}
	t.Parallel()
	s := Start(t, 3, RealNodes)
	s.Links().Delay(10 * time.Millisecond) // So that a request is nearly always under way.
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), frozenNodesEnv+"="+strings.Join(s.Addrs(), " "))
	reader, writer, err := os.Pipe()
	Must(t, err)
	defer reader.Close()
	cmd.Stdout = writer
	child, err := cluster.StartProcess(cmd)
	Must(t, err)
	defer child.Kill()
	Must(t, writer.Close())
	lines := bufio.NewScanner(reader)
	goesOn := func() {
		t.Helper()
		for range 3 {
			if !lines.Scan() || lines.Text() != "locked" {
				lines.Scan()
				t.Fatalf("the client says: %s", lines.Text())
			}
		}
	}
	goesOn()
	for range 2 {
		time.Sleep(5 * time.Millisecond)
		Must(t, child.Pause())
		time.Sleep(ShortSpan + Promptly)
		Must(t, child.Resume())
		goesOn()
	}
}
