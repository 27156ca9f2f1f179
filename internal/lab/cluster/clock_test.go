package cluster_test

import (
	"errors"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/lab/cluster"
)

func uptime(t *testing.T, n *cluster.Node) time.Duration {
	t.Helper()
	age, err := time.ParseDuration(info(t, n, "uptime_in_seconds") + "s")
	must(t, err)
	return age
}

// offset is the node's clock less ours, as a script sees it.
func offset(t *testing.T, n *cluster.Node) time.Duration {
	t.Helper()
	seconds, err := redis.Int64(n.Do("EVAL", "return redis.call('TIME')[1]", 0))
	must(t, err)
	return time.Until(time.Unix(seconds, 0))
}

func expectAbout(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if (got - want).Abs() > patience {
		t.Fatalf("%s is %v, want about %v", what, got, want)
	}
}

func TestSteppedClockMovesTimeExpiryAndUptime(t *testing.T) {
	t.Parallel()
	n := start(t, cluster.Options{Real: true, OwnClocks: true}).Node(0)
	expectAbout(t, "the offset", offset(t, n), 0)
	do(t, n, "SET", "short", 1, "EX", 600)
	do(t, n, "SET", "long", 1, "EX", 7200)

	must(t, n.StepClock(time.Hour))
	expectAbout(t, "the offset", offset(t, n), time.Hour)
	expectKeys(t, n, "long")
	eventually(t, "the uptime follows", func() bool { return uptime(t, n) >= time.Hour })

	must(t, n.StepClock(-3*time.Hour))
	expectAbout(t, "the key's life", time.Duration(do(t, n, "TTL", "long").(int64))*time.Second, 4*time.Hour)
	must(t, n.Restart())
	expectAbout(t, "the offset", offset(t, n), -2*time.Hour)
}

func TestServerIsOldOnlyUntilItRestarts(t *testing.T) {
	t.Parallel()
	n := start(t, cluster.Options{Real: true, OwnClocks: true, Uptime: time.Hour}).Node(0)
	expectAbout(t, "the offset", offset(t, n), 0)
	expectAbout(t, "the uptime", uptime(t, n), time.Hour)
	must(t, n.Restart())
	expectAbout(t, "the uptime", uptime(t, n), 0)
}

func TestClockMustBeAskedFor(t *testing.T) {
	t.Parallel()
	_, tooOld := cluster.Start(1, cluster.Options{Real: true, Uptime: time.Hour})
	for _, err := range []error{tooOld, start(t, cluster.Options{}).Node(0).StepClock(time.Hour)} {
		if !errors.Is(err, cluster.ErrNeedsClock) {
			t.Errorf("got error %v", err)
		}
	}
	if _, err := cluster.Start(1, cluster.Options{OwnClocks: true}); !errors.Is(err, cluster.ErrNeedsReal) {
		t.Errorf("got error %v", err)
	}
}
