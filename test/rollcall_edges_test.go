package test

// The roll call where events overlap, or a client is only partly in touch.

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

// tappedConn shows each write to tap, which may hold it up.
type tappedConn struct {
	net.Conn
	tap func([]byte)
}

func (c tappedConn) Write(p []byte) (int, error) {
	c.tap(p)
	return c.Conn.Write(p)
}

// tapped returns a client of the first node, whose dials go ahead only if dial returns nil.
func tapped(s *Simulation, dial func() error, tap func([]byte)) *redlock.Client {
	machine := s.NewMachine()
	client, err := machine.NewClient(redlock.Config{
		Nodes: s.Addrs()[:1], Logger: slog.New(slog.DiscardHandler),
		Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if err := dial(); err != nil {
				return nil, err
			}
			conn, err := machine.Dial(ctx, network, addr)
			return tappedConn{conn, tap}, err
		},
	})
	Must(s.T, err)
	s.T.Cleanup(func() { Must(s.T, client.Close()) })
	return client
}

func TestKeeperThatCannotDialSendsLittleAndMakesRoom(t *testing.T) {
	SimulateWith(t, sim.Options{Latency: 5 * time.Millisecond}, func(t *testing.T, s *Simulation) {
		var refused atomic.Bool
		var writes atomic.Int64
		Lock(t, tapped(s, func() error {
			if refused.Load() {
				return errors.New("too many open files")
			}
			return nil
		}, func([]byte) { writes.Add(1) }).Mutex("job"))
		s.Pass(time.Second)
		refused.Store(true)
		s.Pass(2 * checkInInterval)
		before := writes.Load()
		member(s, "newcomer")
		if s.Pass(Pause); writes.Load()-before > 10 {
			t.Fatalf("%d writes in %v", writes.Load()-before, Pause)
		}
	})
}

// Its dials reach the new server, and its keys are on the old one.
func TestNewcomerWhoseGreetingOfANewServerStallsHasEndedWhenTheGuardDoes(t *testing.T) {
	SimulateWith(t, sim.Options{Latency: time.Millisecond}, func(t *testing.T, s *Simulation) {
		Must(t, s.Node(0).StartReplica())
		keeper := member(s, "keeper")
		s.Pass(time.Second)
		keeper.Cut(0)
		var moved atomic.Bool
		dialled, over := make(chan struct{}), make(chan struct{})
		defer close(over)
		lease := Lock(t, tapped(s, func() error {
			select {
			case dialled <- struct{}{}:
			default:
			}
			return nil
		}, func(p []byte) {
			if moved.Load() && bytes.Contains(p, []byte("crowds\r\n$40\r\n")) { // The vet script, whose first argument is a run_id.
				<-over
			}
		}).Mutex("job"))
		<-dialled
		s.Pass(20 * time.Millisecond)
		moved.Store(true)
		Must(t, s.Node(0).PromoteBesideOld())
		keeper.Cut()
		next, _ := waitFor(s, keeper, "job")
		WantAfter(t, next, lease)
	})
}

func TestWaiterWhoseLeavingWasMissedIsHandedNothing(t *testing.T) {
	forEachLoss(t, func(t *testing.T, s *Simulation, prepare, strike func()) {
		holder, waiter := member(s, "holder"), member(s, "waiter")
		lease := Lock(t, holder.Mutex("free"))
		ctx, giveUp := context.WithCancel(t.Context())
		call := s.Enqueue(ctx, waiter.Mutex("free"))
		prepare()
		giveUp()
		WantErr(t, Receive(t, call).Err, context.Canceled)
		s.Pass(time.Millisecond)
		strike()
		Must(t, lease.Extend(Bounded(t), DefaultTTL)) // Only a request notices a flush.
		s.Pass(quickly)
		Unlock(t, lease)
		wantPause(s, holder, 0, 0)
	})
}

func TestGuardEndsEarlyAfterEveryReporterHasClosed(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		reporter := member(s, "reporter")
		restart(s)
		s.Pass(time.Second)
		Must(t, reporter.Close())
		wantPause(s, s.Connect(redlock.Config{Nodes: s.Addrs()[:1]}), Pause, quickly)
	})
}

func TestFencesRiseOnASlowClockWhenNobodySurvivesASecondLoss(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		first := member(s, "first")
		restart(s)
		earlier, _ := waitFor(s, first, "job")
		Unlock(t, earlier)
		Must(t, first.Close())
		restart(s)
		slow := s.Connect(redlock.Config{Nodes: s.Addrs()[:1]})
		slow.Machine.Step(-25 * time.Second)
		later, _ := waitFor(s, slow, "job")
		WantRising(t, earlier, later)
	})
}

// The keeper's copy of the first life ends the guard of the third, and the newcomer has locked in the second.
func TestFencesRiseAfterANewcomerWithAFastClockBetweenTwoLosses(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		keeper := member(s, "keeper")
		restart(s)
		s.Pass(time.Second)
		keeper.Machine.Pause()
		newcomer := s.Connect(redlock.Config{Nodes: s.Addrs()[:1]})
		newcomer.Machine.Step(25 * time.Second)
		earlier, _ := waitFor(s, newcomer, "job")
		Unlock(t, earlier)
		Must(t, newcomer.Close())
		restart(s)
		keeper.Machine.Wake()
		later, waited := waitFor(s, keeper, "job")
		WantSpan(t, "the pause", waited, Pause, quickly)
		WantRising(t, earlier, later)
	})
}

func TestNewcomerIsSoonRememberedThoughTheKeeperMissedAMessage(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		config := redlock.Config{RestartGuard: Endless}
		keeper, newcomer := s.Connect(config), s.Connect(config)
		AwaitRemembered(t, keeper.Client)
		keeper.DropMessages()
		lease := Lock(t, newcomer.Mutex("job"))
		keeper.Machine.Links().Heal()
		s.Pass(time.Second)
		WantSpan(t, "the validity", time.Until(lease.Until()), DefaultTTL/2, DefaultTTL)
	})
}

func TestIdleClientIsToldThatTheGuardHasEnded(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		var votes atomic.Bool
		member(s, "busy")
		s.Connect(redlock.Config{Nodes: s.Addrs()[:1], Observer: redlock.Observer{Node: func(_ string, err error) { votes.Store(err == nil) }}})
		restart(s)
		if s.Pass(Pause / 2); votes.Load() {
			t.Fatal("the node votes in its guard")
		}
		if s.Pass(Pause); !votes.Load() {
			t.Fatal("the client still takes the node to be guarded")
		}
	})
}

func TestSpentHandleOnAFreeNameHoldsNoGuardUp(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := member(s, "worker")
		job := client.Mutex("job", redlock.WithTTL(ShortTTL))
		handle, err := Lock(t, job).Detach()
		Must(t, err)
		s.Pass(2 * ShortTTL)
		_, err = job.Resume(Bounded(t), handle)
		WantErr(t, err, redlock.ErrLost)
		restart(s)
		wantPause(s, client, Pause, quickly)
	})
}

// That library's clients answer no roll call, and may hold a lock that the node has lost.
func TestGuardRunsInFullWhereAnotherLibraryHasLocked(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := member(s, "ours")
		s.SetForeign()
		WantHeld(t, client.Mutex("job"))
		restart(s)
		wantPause(s, client, DefaultTTL, DefaultTTL+Promptly)
	})
}
