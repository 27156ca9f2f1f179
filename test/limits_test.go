package test

// The limits on settings and input, from both sides.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func namedNodes(count int) (nodes []string) {
	for i := range count {
		nodes = append(nodes, fmt.Sprint("node", i))
	}
	return nodes
}

func TestConfigIsCheckedBeforeAnyDial(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		config redlock.Config
		names  string // What the error must name; empty for a good Config.
	}{
		{redlock.Config{Nodes: []string{}}, "0 nodes"},
		{redlock.Config{Nodes: namedNodes(15)}, ""},
		{redlock.Config{Nodes: namedNodes(16)}, "16 nodes"},
		{redlock.Config{Nodes: []string{"a", ""}}, "Nodes[1]"},
		{redlock.Config{Nodes: []string{"a", "b", "a:6379"}}, "duplicate"},
		{redlock.Config{Nodes: []string{"redis://u:hunter2@a:port"}}, "Nodes[0]"},
		{redlock.Config{TTL: 10 * time.Millisecond}, ""},
		{redlock.Config{TTL: 365 * 24 * time.Hour}, ""},
		{redlock.Config{TTL: 30}, "TTL is 30ns"},
		{redlock.Config{TTL: -time.Second}, "TTL"},
		{redlock.Config{TTL: 367 * 24 * time.Hour}, "TTL"},
		{redlock.Config{RestartGuard: -time.Second}, "RestartGuard"},
		{redlock.Config{NodeTimeout: -time.Second}, "NodeTimeout"},
		{redlock.Config{NodeTimeout: 5}, "NodeTimeout"},
		{redlock.Config{DriftFactor: -0.01}, "DriftFactor"},
		{redlock.Config{DriftFactor: 1}, "DriftFactor"},
		{redlock.Config{DriftFactor: math.NaN()}, "DriftFactor"},
		{redlock.Config{Prefix: strings.Repeat("p", 1024)}, ""},
		{redlock.Config{Prefix: strings.Repeat("p", 1025)}, "Prefix"},
	} {
		var dialled atomic.Bool
		config := c.config
		if config.Nodes == nil {
			config.Nodes = namedNodes(1)
		}
		config.Logger = slog.New(slog.DiscardHandler)
		config.Dial = func(context.Context, string, string) (net.Conn, error) {
			dialled.Store(true)
			return nil, errors.New("no network")
		}
		client, err := redlock.New(config)
		if c.names == "" {
			Must(t, err)
			Must(t, client.Close())
			continue
		}
		WantErr(t, err, redlock.ErrInvalid)
		if client != nil || dialled.Load() || !strings.Contains(err.Error(), c.names) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("about %s: client %v, dialled %t, error %q", c.names, client, dialled.Load(), err)
		}
	}
}

func TestBadCallIsInvalidBeforeAnyIO(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		lease := Lock(t, client.Mutex("job"))
		s.Pass(time.Second)
		writes := client.Writes()

		tooLong := strings.Repeat("x", 1025)
		bad := map[*redlock.Mutex]string{ // With what the error must name.
			client.Mutex(""):                                       "name",
			client.Mutex(tooLong):                                  "name",
			client.Mutex("_redlock:fences"):                        "reserved",
			client.Mutex("job", redlock.WithLabel(tooLong)):        "label",
			client.Mutex("job", redlock.WithMaxHold(-time.Second)): "maximum hold",
			client.Mutex("job", redlock.WithMaxHold(5)):            "maximum hold",
			client.Mutex("job", redlock.WithMinHold(-time.Second)): "minimum hold",
		}
		for _, ttl := range []time.Duration{500 * time.Microsecond, 0, -time.Second, 10*time.Millisecond - 1, 367 * 24 * time.Hour, math.MaxInt64} {
			bad[client.Mutex("job", redlock.WithTTL(ttl))] = "TTL"
			bad[client.Mutex("job", redlock.WithFixedTTL(ttl))] = "TTL"
			WantErr(t, lease.Extend(t.Context(), ttl), redlock.ErrInvalid)
		}
		for mutex, cause := range bad {
			for _, got := range []Result{
				ResultOf(mutex.Lock(t.Context())),
				ResultOf(mutex.TryLock(lease.Context())),
				ResultOf(nil, mutex.Do(t.Context(), new(Section).Visit)),
			} {
				WantRefusal(t, got, redlock.ErrInvalid)
				WantText(t, got.Err, cause)
			}
		}
		WantErr(t, client.Mutex("free").Do(t.Context(), nil), redlock.ErrInvalid)

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		WantRefusal(t, ResultOf(client.Mutex("free").Lock(ended)), context.Canceled)
		if Keep(t, lease, time.Second); client.Writes() != writes {
			t.Fatal("something was sent")
		}
	})
}

func TestSpansAtTheLimitsWork(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		const year = 365 * 24 * time.Hour
		for ttl, life := range map[time.Duration]time.Duration{
			10 * time.Millisecond:   10 * time.Millisecond,
			10*time.Millisecond + 1: 11 * time.Millisecond,
			year:                    year,
		} {
			lease := Lock(t, client.Mutex("job", redlock.WithTTL(ttl), redlock.WithWait(math.MaxInt64), redlock.WithMaxHold(year)))
			s.WantKey(life, life)
			Keep(t, lease, 30*time.Millisecond)
			Unlock(t, lease)
		}
	})
}

func TestAnyBytesMakeDistinctNamesAndLabels(t *testing.T) {
	s := StartFive(t)
	client := s.Connect(redlock.Config{})
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	var leases []*redlock.Lease
	for _, text := range []string{
		"a", "A", "a ", "a\x00", "*", "a\r\nDEL a", "'); return 1 --", "%d%s", "1e3", "{a}", "rl2:r", "_redlock", "record", "~bounds", "~=record", "~000", strings.Repeat(string(everyByte), 4),
	} {
		leases = append(leases, TryLock(t, client.Mutex(text, redlock.WithLabel(text), redlock.WithTTL(LongSpan))))
		s.AwaitKey(text, true, s.All()...)
		got := ResultOf(client.Mutex(text).TryLock(Bounded(t)))
		if WantRefusal(t, got, redlock.ErrHeld); strings.ContainsAny(got.Err.Error(), "\r\n\x00\x1b") {
			t.Errorf("the error has a control character: %q", got.Err)
		}
		status, err := client.Inspect(Bounded(t), text)
		if Must(t, err); len(status.Holders) != 1 || status.Holders[0].Label != text {
			t.Errorf("the holders of %q are %+v", text, status.Holders)
		}
	}
	Unlock(t, leases...)
	s.AwaitClean()
}

func TestPrefixGoesBeforeEveryKeyAndChannel(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, cluster.Options{})
	red, blue := s.Connect(redlock.Config{Prefix: "red:"}), s.Connect(redlock.Config{Prefix: "blue:"})
	first := TryLock(t, red.Mutex("job"))
	TryLock(t, blue.Mutex("job"))
	call := LockLater(t.Context(), red.Mutex("job"))
	s.AwaitKey("red:_redlock:crowds", true, 0)

	keys, err := s.Node(0).Keys()
	Must(t, err)
	if got := strings.Join(keys, " "); got != "blue:_redlock:fences blue:job red:_redlock:crowds red:_redlock:fences red:job" {
		t.Errorf("the keys are %s", got)
	}
	for _, pattern := range []string{"red:*", "blue:*"} {
		if channels := s.Channels(0, pattern); len(channels) != 1 {
			t.Errorf("the channels under %s are %q", pattern, channels)
		}
	}
	Unlock(t, first)
	Granted(t, call)
}

func TestFifteenNodesNeedEight(t *testing.T) {
	t.Parallel()
	s := Start(t, 15, cluster.Options{})
	client := s.Connect(redlock.Config{})
	s.Stop(s.All()[:7]...)
	Unlock(t, TryLock(t, client.Mutex("job")))
	s.Stop(14)
	WantRefusal(t, ResultOf(client.Mutex("job").TryLock(Bounded(t))), redlock.ErrNoQuorum)
}
