package redlock_test

// What the tests of the kinds, the guard and the deployments share.

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

const (
	// briefSpan is a TTL or a guard that a test can sit out, and that renewal
	// still keeps up with on a busy machine.
	briefSpan = 1500 * time.Millisecond
	// endless is a TTL or a guard that does not run out within a test.
	endless = time.Hour
)

var realNodes = cluster.Options{Real: true}

// calm is rig.client for tests in which a slow machine must not pass for a silent node.
func (r *rig) calm(config redlock.Config) *redlock.Client {
	r.t.Helper()
	if config.NodeTimeout == 0 {
		config.NodeTimeout = patience / 2
	}
	return r.client(config)
}

// peers returns calm clients whose locks, unless told otherwise, are freed by nothing but a release.
func (r *rig) peers(count int) []*redlock.Client {
	r.t.Helper()
	clients := make([]*redlock.Client, count)
	for i := range clients {
		clients[i] = r.calm(redlock.Config{TTL: endless})
	}
	return clients
}

// apart returns a calm client that has reached every node that runs, over links of its own.
func (r *rig) apart(config redlock.Config) (*redlock.Client, cluster.Links) {
	r.t.Helper()
	links, err := r.NewLinks()
	must(r.t, err)
	config.Nodes = links.Addrs()
	client := r.calm(config)
	r.t.Cleanup(links.Heal)
	_, err = client.Health(bounded(r.t))
	must(r.t, err)
	return client, links
}

// in is the same cluster for a subtest.
func (r *rig) in(t *testing.T) *rig { return &rig{Cluster: r.Cluster, t: t} }

// tell runs a command on node i, which must succeed.
func (r *rig) tell(i int, command string, args ...any) any {
	r.t.Helper()
	reply, err := r.Node(i).Do(command, args...)
	must(r.t, err)
	return reply
}

func (r *rig) tellEach(nodes []int, command string, args ...any) {
	r.t.Helper()
	for _, i := range nodes {
		r.tell(i, command, args...)
	}
}

func (r *rig) number(node int, name string, args ...any) int64 {
	r.t.Helper()
	number, err := redis.Int64(r.Node(node).Do(name, args...))
	must(r.t, err)
	return number
}

func (r *rig) tellAll(command string, args ...any) {
	r.t.Helper()
	r.tellEach(r.all(), command, args...)
}

// awaitKey waits until each of the nodes has the key, or lacks it.
func (r *rig) awaitKey(key string, present bool, nodes ...int) {
	r.t.Helper()
	for _, i := range nodes {
		eventually(r.t, "node "+strconv.Itoa(i)+" has "+key+": "+strconv.FormatBool(present), func() bool {
			return (r.tell(i, "EXISTS", key) == int64(1)) == present
		})
	}
}

// keyLife asks node 0. It is negative for a key that is missing or has no expiry.
func (r *rig) keyLife(key string) time.Duration {
	r.t.Helper()
	return time.Duration(r.number(0, "PTTL", key)) * time.Millisecond
}

// infoNumber returns the number that follows label in node i's INFO, or 0.
func (r *rig) infoNumber(i int, label string) int {
	r.t.Helper()
	info, err := redis.String(r.Node(i).Do("INFO", "all"))
	must(r.t, err)
	match := regexp.MustCompile(`\n` + regexp.QuoteMeta(label) + `(\d+)`).FindStringSubmatch(info)
	if match == nil {
		return 0
	}
	number, err := strconv.Atoi(match[1])
	must(r.t, err)
	return number
}

// sideBySide runs subtests that mostly wait all at once, which t.Parallel does
// only for as many as there are cores.
func sideBySide[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	var group sync.WaitGroup
	for name, c := range cases {
		group.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	group.Wait()
}

// lockFunc is a call such as Lock or TryLock.
type lockFunc func(context.Context) (*redlock.Lease, error)

func obtain(t *testing.T, lock lockFunc) *redlock.Lease {
	t.Helper()
	lease, err := lock(bounded(t))
	must(t, err)
	return lease
}

func letGo(t *testing.T, leases ...*redlock.Lease) {
	t.Helper()
	for _, lease := range leases {
		must(t, lease.Unlock(t.Context()))
	}
}

func denied(t *testing.T, lock lockFunc, targets ...error) {
	t.Helper()
	_ = denial(t, lock, targets...)
}

// denial checks that a call fails with all the targets, and returns its error.
func denial(t *testing.T, lock lockFunc, targets ...error) error {
	t.Helper()
	_, err := lock(bounded(t))
	wantErr(t, err, targets...)
	return err
}

// meanwhile starts a call, and returns one that waits for its result.
func meanwhile(t *testing.T, lock lockFunc) lockFunc {
	ctx := bounded(t)
	result := sync.OnceValues(func() (*redlock.Lease, error) { return lock(ctx) })
	go result() //nolint:errcheck // The returned call reports it.
	return func(context.Context) (*redlock.Lease, error) { return result() }
}

// winners makes the calls at once and returns the leases. The rest must fail with refusal.
func winners(t *testing.T, refusal error, calls ...lockFunc) (leases []*redlock.Lease) {
	t.Helper()
	results := make([]lockFunc, len(calls))
	for i, call := range calls {
		results[i] = meanwhile(t, call)
	}
	for _, result := range results {
		if lease, err := result(t.Context()); err == nil {
			leases = append(leases, lease)
		} else {
			wantErr(t, err, refusal)
		}
	}
	return leases
}

// succeeds checks that next began only after previous had ended, with a higher fence.
func succeeds(t *testing.T, next, previous *redlock.Lease) {
	t.Helper()
	if previous.Err() == nil {
		t.Fatal("two conflicting leases are valid")
	}
	actor{t}.wantRising(previous, next)
}

// outlives waits until lease has been renewed past that moment.
func outlives(t *testing.T, lease *redlock.Lease, moment time.Time) {
	t.Helper()
	eventually(t, "the lease is renewed", func() bool {
		must(t, lease.Err())
		return lease.Until().After(moment)
	})
}

// awaitLoss returns once the lease's context has ended with ErrLost.
func awaitLoss(t *testing.T, lease *redlock.Lease) {
	t.Helper()
	arrival(t, lease.Context().Done())
	wantErr(t, context.Cause(lease.Context()), redlock.ErrLost)
	wantErr(t, lease.Err(), redlock.ErrLost)
}

// awaitStatus waits until Inspect shows what is wanted, and returns that.
func awaitStatus(t *testing.T, client *redlock.Client, name string, wanted func(redlock.Status) bool) (status redlock.Status) {
	t.Helper()
	eventually(t, "Inspect shows what is wanted of "+name, func() bool {
		var err error
		status, err = client.Inspect(bounded(t), name)
		must(t, err)
		return wanted(status)
	})
	return status
}

// awaitLine waits until every node that answers has that many in line.
func awaitLine(t *testing.T, client *redlock.Client, name string, waiters int) {
	t.Helper()
	awaitStatus(t, client, name, func(status redlock.Status) bool {
		for _, view := range status.Nodes {
			if view.Err == nil && view.Waiters != waiters {
				return false
			}
		}
		return true
	})
}

// awaitHealth waits until Health shows what is wanted, and returns that.
func awaitHealth(t *testing.T, client *redlock.Client, wanted func(redlock.Health) bool) redlock.Health {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		health, err := client.Health(t.Context())
		if (health.Spare < 0) != errors.Is(err, redlock.ErrNoQuorum) {
			t.Fatalf("Health returned %v with %+v", err, health)
		}
		if wanted(health) {
			return health
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v, Health still shows %+v", patience, health)
		}
	}
}

func awaitVotes(t *testing.T, client *redlock.Client, votes int) redlock.Health {
	t.Helper()
	return awaitHealth(t, client, func(health redlock.Health) bool { return health.Voting == votes })
}

// awaitFinding waits until node i does not vote, for a cause that contains text.
func awaitFinding(t *testing.T, client *redlock.Client, i int, text string) redlock.NodeHealth {
	t.Helper()
	return awaitHealth(t, client, func(health redlock.Health) bool {
		node := health.Nodes[i]
		return !node.Votes && strings.Contains(node.Err.Error(), text)
	}).Nodes[i]
}

// says checks that err is one line that contains all the texts.
func says(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) || strings.ContainsAny(err.Error(), "\r\n") {
			t.Fatalf("got error %q, want one line with %q", err, text)
		}
	}
}

// refusedForGood checks that Lock and Ready do not wait, and give the cause.
func refusedForGood(t *testing.T, client *redlock.Client, texts ...string) {
	t.Helper()
	lockErr := denial(t, client.Mutex("refused").Lock, redlock.ErrNoQuorum)
	for _, err := range []error{lockErr, client.Ready(bounded(t))} {
		if errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("it waited for a fault that waiting cannot cure: %v", err)
		}
		says(t, err, texts...)
	}
}

// transcript collects a logger's output.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
