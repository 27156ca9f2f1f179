package test

// Promises of semaphores when requests are repeated, clocks jump and holders die.

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/machine"
	"github.com/redlock/redlock/internal/wire"
)

// strandPermit leaves one permit of "pool" taken on that node alone, by a process that has died.
func strandPermit(t *testing.T, s *Simulation, size, node int) {
	t.Helper()
	client := s.Connect(redlock.Config{})
	Unlock(t, Lock(t, client.Mutex("before")))
	client.Cut((node+1)%3, (node+2)%3)
	try := joinLine(t.Context(), s, client.Semaphore("pool", size).TryLock)
	client.Machine.Links().Partition()
	WantErr(t, Receive(t, try).Err, redlock.ErrNoQuorum)
}

func TestWeightIsWholeWheneverTheClockJumps(t *testing.T) {
	const size, readings = 100, 40
	for jumpAt := range int64(readings) {
		t.Run(fmt.Sprint("at reading ", jumpAt), func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				strandPermit(t, s, size, 0) // So the first two nodes offer different slots.
				host := s.NewMachine()
				var left atomic.Int64
				newClient, _ := machine.NewClient.(func(redlock.Config, machine.Clock) (*redlock.Client, error))
				config := redlock.Config{Nodes: s.Addrs(), Dial: host.Dial, Logger: slog.New(slog.DiscardHandler)}
				client, err := newClient(config, func() (mono, wall time.Duration) {
					if left.Add(-1) == 0 {
						host.Step(ShortTTL)
					}
					return host.Read()
				})
				Must(t, err)
				defer client.Close()
				Unlock(t, Lock(t, client.Mutex("before")))
				rival := s.Connect(redlock.Config{})
				host.Links()[2].Partition()

				left.Store(jumpAt + 1)
				lease := Obtain(t, client.Semaphore("pool", size, redlock.WithWeight(90), redlock.WithTTL(ShortTTL)).Lock)
				left.Store(0) // A jump after the grant would only end the lease.
				pool := rival.Semaphore("pool", size, redlock.WithWeight(20), redlock.WithWait(ShortTTL/2))
				WantKeptOut(t, lease, pool.Lock, context.DeadlineExceeded, redlock.ErrHeld)
				Unlock(t, lease)
				WantRising(t, lease, Obtain(t, pool.Lock))
			})
		})
	}
}

// deafConn loses the replies from the first request on that only queues.
type deafConn struct {
	net.Conn
	armed *atomic.Bool
	deaf  atomic.Bool
}

func (c *deafConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte{byte(wire.Queue), 1, 0, 1}) && c.armed.Swap(false) {
		c.deaf.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *deafConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.deaf.Load() {
			return n, err
		}
	}
}

func TestRepeatedRequestToQueueDoesNotMoveAHoldersPermit(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holders := s.Connect(redlock.Config{})
		holders.Cut(2) // So a waiter is granted the last node, gives it back and queues anew.
		held := obtainMany(t, 2, holders.Semaphore("pool", 2).Lock)

		host := s.NewMachine()
		var armed atomic.Bool
		armed.Store(true)
		client, err := host.NewClient(redlock.Config{Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := host.Dial(ctx, network, addr)
			if err != nil || addr != s.Addrs()[0] {
				return conn, err
			}
			return &deafConn{Conn: conn, armed: &armed}, nil
		}})
		Must(t, err)
		defer client.Close()
		Unlock(t, Lock(t, client.Mutex("before")))
		waiter := joinLine(t.Context(), s, client.Semaphore("pool", 2).Lock)
		if armed.Load() {
			t.Fatal("the waiter has not queued anew")
		}
		host.Links()[2].Partition()
		Unlock(t, held[0])
		lease := grantedSoon(s, waiter)[0]
		host.Links()[0].ResetConnections() // The request is sent again.
		s.Pass(Promptly)
		Unlock(t, held[1])
		s.Pass(4 * time.Second) // The waiter's entry on the last node expires.

		pool := s.Connect(redlock.Config{}).Semaphore("pool", 2)
		second := Obtain(t, pool.TryLock)
		s.Pass(4 * time.Second) // So does its claim on the node that it lacks.
		WantKeptOut(t, lease, pool.TryLock, redlock.ErrHeld)
		Must(t, second.Err())
		Unlock(t, lease)
		Obtain(t, pool.Lock)
	})
}

func TestTryWithWeightPassesAPermitStrandedOnOneNode(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		strandPermit(t, s, 5, 0)
		client := s.ConnectMany(1, nearby)[0]
		Unlock(t, Lock(t, client.Mutex("before")))
		s.Node(2).Stop()
		for range 10 { // Each call starts from a slot of its own.
			before := client.Writes()
			lease, err := ofFive(client, 3).TryLock(Bounded(t))
			if err != nil {
				t.Fatalf("four permits are free, and after %d writes: %v", client.Writes()-before, err)
			}
			Unlock(t, lease)
		}
	})
}

// manyWaiters are more than a client polls for one by one.
const manyWaiters = 20

func joinMany(t *testing.T, s *Simulation, lock LockFunc) (calls []<-chan Result) {
	for range manyWaiters {
		calls = append(calls, joinLine(t.Context(), s, lock))
	}
	s.Pass(time.Second)
	return calls
}

func TestManyWaitersForPermitsPassADeadOne(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const size = 2 * manyWaiters
		clients := s.ConnectMany(3, nearby)
		Obtain(t, clients[0].Semaphore("pool", size).Lock)
		joinLine(t.Context(), s, clients[1].Semaphore("pool", size, redlock.WithWeight(size)).Lock)
		calls := joinMany(t, s, clients[2].Semaphore("pool", size).Lock)
		clients[1].Machine.Links().Partition()
		s.Pass(3*time.Second + Promptly)
		grantedSoon(s, calls...)
	})
}

func TestManyWaitersForPermitsNoticeHandOffsThatTheyDidNotHear(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(2, nearby)
		held := obtainMany(t, manyWaiters, clients[0].Semaphore("pool", manyWaiters).Lock)
		calls := joinMany(t, s, clients[1].Semaphore("pool", manyWaiters).Lock)
		clients[1].DropMessages()
		Unlock(t, held...)
		s.Pass(3*time.Second + Promptly)
		grantedSoon(s, calls...)
	})
}

func TestWaiterOfALargerSizeLetsNoLightOnePassAHeavyOne(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		clients := s.ConnectMany(4, nearby)
		held := obtainMany(t, 5, ofFive(clients[0], 1).Lock)
		joinLine(t.Context(), s, ofFive(clients[1], 5).Lock)
		light := joinLine(t.Context(), s, ofFive(clients[2], 1).Lock)
		joinLine(t.Context(), s, clients[3].Semaphore("pool", 6, redlock.WithWeight(6)).Lock)
		Unlock(t, held[0])
		s.Pass(Promptly)
		WantWaiting(t, light)
	})
}
