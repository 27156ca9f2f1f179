package test

// Calls that must not give a wrong answer, however rare the occasion.

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

func TestReadsDoNotCallAForgottenLockFree(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]func(*Servers){
		"restart":    func(s *Servers) { s.Each(s.All(), (*cluster.Node).Restart) },
		"flush":      func(s *Servers) { s.DoAll("FLUSHALL") },
		"deletion":   func(s *Servers) { s.DoAll("DEL", "job") },
		"clock step": func(s *Servers) { s.StepClocks(s.All(), time.Hour) },
	}, func(t *testing.T, forget func(*Servers)) {
		s, config := Start(t, 3, OldNodes()), redlock.Config{TTL: LongSpan, RestartGuard: LongSpan}
		leader, links := s.ConnectBehind(config)
		connected := s.Connect(config)
		lease := Obtain(t, campaign(leader.Election("job"), "me"))
		s.AwaitKey("job", true, s.All()...)
		links.Partition()
		forget(s)

		for _, reader := range []*redlock.Client{s.Client(config), connected} {
			// ErrNoQuorum must not come from nodes that are out of reach.
			AwaitHealth(t, reader, func(health redlock.Health) bool {
				return !slices.ContainsFunc(health.Nodes, func(n redlock.NodeHealth) bool { return n.Latency == 0 })
			})
			_, leaderErr := reader.Election("job").Leader(Bounded(t))
			_, inspectErr := reader.Inspect(Bounded(t), "job")
			listErr := errors.Join(listErrors(Bounded(t), reader, "")...)
			for call, err := range map[string]error{"Leader": leaderErr, "Inspect": inspectErr, "List": listErr} {
				if !errors.Is(err, redlock.ErrNoQuorum) {
					t.Errorf("%s gave error %v", call, err)
				}
			}
		}
		Must(t, lease.Err())
	})
}

func TestResentAcquireDoesNotReviveASpentHandle(t *testing.T) {
	t.Parallel()
	s, config := Start(t, 3, RealNodes), redlock.Config{TTL: LongSpan, RestartGuard: LongSpan}
	producer, producerLinks := s.ConnectBehind(config)
	worker, workerLinks := s.ConnectBehind(config)
	Unlock(t, s.Occupy(producer, "before"))
	AwaitVotes(t, producer, 3) // Behind all that it has sent.

	producerLinks[0].DropReplies()
	handle := detach(t, s.Occupy(producer, "job"))
	workerLinks[2].Partition()
	Unlock(t, Obtain(t, resuming(worker.Mutex("job"), handle)))
	producerLinks[0].Heal()
	AwaitVotes(t, producer, 3)

	late := s.Connect(config).Mutex("job")
	WantDenied(t, resuming(late, handle), redlock.ErrLost)
	TryLock(t, late)
}

func TestDoReportsALockThatARivalTookBeforeTheNextRenewal(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"of this library": true, "foreign": false}, func(t *testing.T, ours bool) {
		s, config := Start(t, 3, RealNodes), redlock.Config{TTL: LongSpan, RestartGuard: LongSpan}
		value := "theirs"
		if ours {
			s.Occupy(s.Connect(config), "other")
			value = s.Value(0, "other")
		}
		client, links := s.ConnectBehind(config)
		links[2].DelayReplies(Endless) // So the lease counts on the first two. Unlock does not wait to hear more of another node's loss.
		err := client.Mutex("job").Do(Bounded(t), func(context.Context, *redlock.Lease) error {
			links.Heal()
			s.AwaitKey("job", true, s.All()...)
			s.DoEach(s.Majority(), "SET", "job", value, "PX", LongSpan.Milliseconds())
			return nil
		})
		WantErr(t, err, redlock.ErrLost)
	})
}

func TestExtendWithAnEndedContextGoesOnInTheBackground(t *testing.T) {
	t.Parallel()
	client := Start(t, 3, RealNodes).Connect(redlock.Config{RestartGuard: LongSpan})
	lease := Lock(t, client.Mutex("job", redlock.WithFixedTTL(ShortSpan)))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	WantErr(t, lease.Extend(ctx, LongSpan), context.Canceled)
	AwaitRenewal(t, lease, time.Now().Add(LongSpan/2))
}

// activeReplica is a connection to a master, whose INFO reads as that of a
// replica that takes writes, which KeyDB has.
type activeReplica struct {
	net.Conn
	lines  *bufio.Reader
	unread string
}

func (c *activeReplica) Read(p []byte) (n int, err error) {
	if c.unread == "" {
		c.unread, err = c.lines.ReadString('\n')
	}
	if c.unread == "role:master\r\n" {
		// The next line makes room, so that the reply keeps its length.
		var next string
		next, err = c.lines.ReadString('\n')
		c.unread = fmt.Sprintf("%-*s\r\n", len(c.unread+next)-2, "role:active-replica\r\n#")
	}
	n = copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, err
}

func TestOnlyAMasterVotes(t *testing.T) {
	t.Parallel()
	client := Start(t, 1, RealNodes).Client(redlock.Config{Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &activeReplica{Conn: conn, lines: bufio.NewReader(conn)}, nil
	}})
	WantText(t, Denial(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum), "replica")
}

// Redis 7.2.1 passes the Lua number 100,000,000 on as 1e+8, which no command
// takes. These nodes refuse any Lua number.
func TestNumbersReachCommandsAsDigits(t *testing.T) {
	SimulateWith(t, sim.Options{StrictNumbers: true}, func(t *testing.T, s *Simulation) {
		const life = 100_000_000 * time.Millisecond
		config := redlock.Config{TTL: life, RestartGuard: life}
		holder, rival := s.Connect(config).Client, s.Connect(config).Client
		for name, kind := range lockShapes {
			leases := kind.fill(t, holder, name)
			Must(t, leases[0].Extend(Bounded(t), life))
			WantDenied(t, kind.rivals(rival, name, redlock.WithWait(Promptly)).lock, redlock.ErrHeld)
			waiter := Meanwhile(t, kind.rivals(rival, name).lock)
			AwaitLine(t, holder, name, 1)
			Unlock(t, leases...)
			next := Obtain(t, waiter)
			Must(t, holder.ForceUnlock(Bounded(t), name))
			WantErr(t, next.Err(), redlock.ErrLost)
		}
		lease := Lock(t, holder.Mutex("job", redlock.WithMinHold(life/2)))
		s.AwaitKey("job", true, s.All()...) // Or the taker may be first on the last node.
		handle := detach(t, lease)
		Unlock(t, Obtain(t, resuming(rival.Mutex("job"), handle)))
		s.WantKey(life/2-time.Second, life/2+time.Second)
		wantListed(t, holder, "", "job")
		AwaitVotes(t, holder, 3)
	})
}
