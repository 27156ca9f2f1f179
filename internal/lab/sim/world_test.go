package sim

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
)

func inWorld(t *testing.T, nodes int, test func(*testing.T, *World)) {
	synctest.Test(t, func(t *testing.T) {
		w := New(nodes, Options{Uptime: time.Hour})
		t.Cleanup(w.Close)
		test(t, w)
	})
}

func connect(t *testing.T, m *Machine) redis.Conn {
	conn, err := m.Dial(t.Context(), "tcp", m.Links()[0].Addr())
	must(t, err)
	return redis.NewConn(conn, time.Minute, 0)
}

func newClient(t *testing.T, m *Machine) *redlock.Client {
	client, err := m.NewClient(redlock.Config{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func TestLinkFaultsDecideWhatArrivesAndWhen(t *testing.T) {
	for name, test := range map[string]struct {
		fault         func(*Link)
		runs, answers bool
		takes         time.Duration
	}{
		"delay":           {func(l *Link) { l.Delay(time.Second) }, true, true, time.Second},
		"drop replies":    {(*Link).DropReplies, true, false, time.Minute},
		"partition":       {(*Link).Partition, false, false, time.Minute},
		"reset":           {(*Link).ResetConnections, false, false, 0},
		"late request":    {func(l *Link) { l.DelayRequests(time.Hour) }, true, false, time.Minute},
		"healed in time":  {func(l *Link) { l.Partition(); time.AfterFunc(time.Second, l.Heal) }, true, true, time.Second},
		"hung for a time": {func(l *Link) { _ = l.node.Hang(); time.AfterFunc(time.Second, func() { _ = l.node.Heal() }) }, true, true, time.Second},
	} {
		inWorld(t, 1, func(t *testing.T, w *World) {
			m := w.NewMachine()
			conn, start := connect(t, m), time.Now()
			test.fault(m.Links()[0])
			_, err := conn.Do("SET", "a", "1")
			took := time.Since(start)
			m.Links().Heal()
			ran, _ := redis.Bool(w.Node(0).Do("EXISTS", "a"))
			if ran != test.runs || (err == nil) != test.answers || took != test.takes {
				t.Errorf("%s: ran %t, and gave %v after %v", name, ran, err, took)
			}
		})
	}
}

func TestReplyNeedsNoTimerOnRealTime(t *testing.T) {
	w := New(1, Options{})
	w.change(func() { close(w.closing); w.closed = true }) // Nobody heeds the timer from here on.
	w.running.Wait()
	conn, err := w.Dial(t.Context(), "tcp", w.Addrs()[0])
	must(t, err)
	_, err = redis.NewConn(conn, 10*time.Second, 0).Do("PING")
	must(t, err)
}

func TestMessagesAreDroppedAndDelayedAlone(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *World) {
		m := w.NewMachine()
		conn, link, start := connect(t, m), m.Links()[0], time.Now()
		link.DropMessages()
		_, err := conn.Do("SUBSCRIBE", "c")
		must(t, err)
		_, _ = w.Node(0).Do("PUBLISH", "c", "dropped")
		link.Heal()
		link.DelayMessages(time.Second)
		_, _ = w.Node(0).Do("PUBLISH", "c", "delayed")
		if got, err := redis.Strings(conn.Receive()); err != nil || got[2] != "delayed" || time.Since(start) != time.Second {
			t.Errorf("got %q, %v after %v", got, err, time.Since(start))
		}
	})
}

func TestExpiryAndUptimeFollowTheNodesClock(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *World) {
		n := w.Node(0)
		_, _ = n.Do("SET", "a", "1", "PX", 500_000)
		n.SetDrift(0.01)
		time.Sleep(100 * time.Second)
		must(t, n.StepClock(9*time.Second))
		left, _ := redis.Int(n.Do("PTTL", "a"))
		info, _ := redis.String(n.Do("INFO", "server"))
		if left != 390_000 || !strings.Contains(info, "uptime_in_seconds:3710\r") {
			t.Errorf("%d ms are left, and INFO says %s", left, info)
		}
	})
}

func TestMovedAddressLeavesOldConnectionsOnTheOldMaster(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *World) {
		m, n := w.NewMachine(), w.Node(0)
		old := connect(t, m)
		must(t, errors.Join(n.StartReplica(), n.PromoteBesideOld()))
		for _, conn := range []redis.Conn{old, connect(t, m)} {
			_, err := redis.String(conn.Do("SET", "a", "1", "NX"))
			must(t, err)
		}
		n.StopOld()
		if _, err := old.Do("PING"); err == nil {
			t.Error("the old master still answers")
		}
	})
}

func TestFrozenHolderLosesItsLockAndLearnsItOnWaking(t *testing.T) {
	for name, test := range map[string]struct {
		freeze func(*Machine)
		mono   time.Duration
	}{"pause": {(*Machine).Pause, time.Minute}, "suspend": {(*Machine).Suspend, 0}} {
		inWorld(t, 3, func(t *testing.T, w *World) {
			m := w.NewMachine()
			lease, err := newClient(t, m).Mutex("a").Lock(t.Context())
			must(t, err)
			monoBefore, wallBefore := m.Read()
			test.freeze(m)
			time.Sleep(time.Minute)
			_, err = newClient(t, w.NewMachine()).Mutex("a").TryLock(t.Context())
			must(t, err)
			m.Wake()
			mono, wall := m.Read()
			if err := lease.Err(); !errors.Is(err, redlock.ErrLost) || mono-monoBefore != test.mono || wall-wallBefore != time.Minute {
				t.Errorf("%s: got %v, with the clocks %v and %v later", name, err, mono-monoBefore, wall-wallBefore)
			}
		})
	}
}
