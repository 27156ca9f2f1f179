package redlock_test

// The steps that tests of the mutex are written in. A stage is a rig whose
// clients are fully connected and slow to time out, so that a busy machine is
// never taken for a silent node.

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

const (
	// outlasting is longer than any test waits: what depends on it does not happen.
	outlasting = 10 * time.Minute
	// briskTTL renews often, yet survives a stall of more than half a second.
	briskTTL = time.Second
	// defaultNodeTimeout is for tests that need a round to give up on a node.
	defaultNodeTimeout = time.Second
)

// actor takes locks for a test, and fails it if a step goes wrong.
type actor struct{ t *testing.T }

type stage struct {
	actor
	*rig
	t         *testing.T
	inspector func() *redlock.Client
}

func newStage(t *testing.T, nodes int, options cluster.Options) *stage {
	t.Helper()
	s := &stage{actor: actor{t}, rig: newRig(t, nodes, options), t: t}
	s.inspector = sync.OnceValue(func() *redlock.Client { return s.connect(redlock.Config{}) })
	return s
}

// realStage has five real nodes, and runs beside other tests.
func realStage(t *testing.T) *stage {
	t.Helper()
	t.Parallel()
	return newStage(t, 5, realNodes)
}

// connect returns a client that has tried every node, and subscribed where it could.
func (s *stage) connect(config redlock.Config) *redlock.Client {
	s.t.Helper()
	config.NodeTimeout = cmp.Or(config.NodeTimeout, 2*patience)
	client := s.client(config)
	s.t.Cleanup(s.heal) // Or Close would wait for the hung nodes.
	eventually(s.t, "the client has a quorum", func() bool {
		_, err := client.Health(bounded(s.t))
		return err == nil
	})
	return client
}

// connectApart is connect over links that no other client uses.
func (s *stage) connectApart(config redlock.Config) (*redlock.Client, cluster.Links) {
	s.t.Helper()
	links, err := s.NewLinks()
	must(s.t, err)
	config.Nodes = links.Addrs()
	client := s.connect(config)
	s.t.Cleanup(links.Heal)
	return client, links
}

func (s *stage) heal() {
	for _, i := range s.all() {
		if err := s.Node(i).Heal(); !errors.Is(err, cluster.ErrStopped) {
			must(s.t, err)
		}
	}
}

func (s *stage) majority() []int { return s.all()[:s.Len()/2+1] }
func (s *stage) minority() []int { return s.all()[s.Len()/2+1:] }

// links are those at the nodes' own addresses.
func (s *stage) links() (links cluster.Links) {
	for _, i := range s.all() {
		links = append(links, s.Node(i).Link)
	}
	return links
}

func (s *stage) hang(nodes ...int) {
	s.t.Helper()
	for _, i := range nodes {
		must(s.t, s.Node(i).Hang())
	}
}

func (s *stage) stop(nodes ...int) {
	for _, i := range nodes {
		s.Node(i).Stop()
	}
}

// value is the string at key, or empty.
func (s *stage) value(node int, key string) string {
	s.t.Helper()
	value, err := redis.String(s.Node(node).Do("GET", key))
	if !errors.Is(err, redis.ErrNil) {
		must(s.t, err)
	}
	return value
}

// occupy returns a lease that does not run out during a test, once it is on every node.
func (s *stage) occupy(client *redlock.Client, name string) *redlock.Lease {
	s.t.Helper()
	lease := s.lock(client.Mutex(name, redlock.WithTTL(outlasting)))
	s.awaitKey(name, true, s.all()...)
	return lease
}

// awaitWaiters returns once every node has that many in line.
func (s *stage) awaitWaiters(name string, count int) {
	s.t.Helper()
	eventually(s.t, "the line has its length on every node", func() bool {
		status, err := s.inspector().Inspect(bounded(s.t), name)
		must(s.t, err)
		for _, node := range status.Nodes {
			if node.Err != nil || node.Waiters != count {
				return false
			}
		}
		return true
	})
}

// trafficOn sums the links' counts.
func trafficOn(links cluster.Links) (sum cluster.Traffic) {
	for _, link := range links {
		traffic := link.Traffic()
		sum.Open += traffic.Open
		sum.Sent += traffic.Sent
	}
	return sum
}

// awaitSilence returns once nothing has been sent for that long.
func (s *stage) awaitSilence(links cluster.Links, span time.Duration) {
	s.t.Helper()
	sent, since := trafficOn(links).Sent, time.Now()
	eventually(s.t, "the client sends nothing", func() bool {
		if now := trafficOn(links).Sent; now != sent {
			sent, since = now, time.Now()
		}
		return time.Since(since) > span
	})
}

func (a actor) lock(mutex *redlock.Mutex) *redlock.Lease {
	a.t.Helper()
	return obtain(a.t, mutex.Lock)
}

func (a actor) lockWith(ctx context.Context, mutex *redlock.Mutex) *redlock.Lease {
	a.t.Helper()
	lease, err := mutex.Lock(ctx)
	must(a.t, err)
	return lease
}

func (a actor) tryLock(mutex *redlock.Mutex) *redlock.Lease {
	a.t.Helper()
	return obtain(a.t, mutex.TryLock)
}

func (a actor) unlock(leases ...*redlock.Lease) {
	a.t.Helper()
	letGo(a.t, leases...)
}

func (a actor) wantHeld(mutex *redlock.Mutex) {
	a.t.Helper()
	a.wantRefusal(attemptOf(mutex.TryLock(bounded(a.t))), redlock.ErrHeld)
}

// wantRefusal checks a failed call, which must not match advice that it does not mean.
func (a actor) wantRefusal(got lockAttempt, targets ...error) {
	a.t.Helper()
	wantErr(a.t, got.err, targets...)
	if got.lease != nil {
		a.t.Fatalf("got a lease along with %v", got.err)
	}
	for _, other := range []error{redlock.ErrHeld, redlock.ErrNoQuorum, redlock.ErrInvalid} {
		if errors.Is(got.err, other) && !errors.Is(errors.Join(targets...), other) {
			a.t.Fatalf("%q also matches %q", got.err, other)
		}
	}
}

func (a actor) wantRising(earlier, later *redlock.Lease) {
	a.t.Helper()
	if later.Fence() <= earlier.Fence() || later.Fence() >= 1<<53 {
		a.t.Fatalf("fence %d follows %d", later.Fence(), earlier.Fence())
	}
}

// keep checks that the lease stays valid for that long.
func (a actor) keep(lease *redlock.Lease, span time.Duration) {
	a.t.Helper()
	select {
	case <-lease.Context().Done():
	case <-time.After(span):
	}
	must(a.t, lease.Err())
}

// lockAttempt is how and when a lock call returned.
type lockAttempt struct {
	lease *redlock.Lease
	err   error
	at    time.Time
}

func attemptOf(lease *redlock.Lease, err error) lockAttempt {
	return lockAttempt{lease, err, time.Now()}
}

// lockLater calls Lock on a goroutine.
func lockLater(ctx context.Context, mutex *redlock.Mutex) <-chan lockAttempt {
	done := make(chan lockAttempt, 1)
	go func() { done <- attemptOf(mutex.Lock(ctx)) }()
	return done
}

// granted waits for a call that must succeed.
func (a actor) granted(call <-chan lockAttempt) *redlock.Lease {
	a.t.Helper()
	got := arrival(a.t, call)
	must(a.t, got.err)
	return got.lease
}

func (a actor) wantWaiting(call <-chan lockAttempt) {
	a.t.Helper()
	select {
	case got := <-call:
		a.t.Fatalf("a Lock that should be waiting returned with error %v", got.err)
	default:
	}
}

func arrival[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("nothing came in %v", patience)
	}
	return value
}

// together runs work on that many goroutines, from a common start.
func (a actor) together(count int, work func(i int) error) {
	a.t.Helper()
	var group sync.WaitGroup
	start, errs := make(chan struct{}), make([]error, count)
	for i := range count {
		group.Go(func() {
			<-start
			errs[i] = work(i)
		})
	}
	close(start)
	group.Wait()
	must(a.t, cmp.Or(errs...))
}

// section is a critical section that notices company, and a fence that does not rise.
type section struct {
	inside, visits atomic.Int64
	fence          atomic.Uint64
}

func (s *section) visit(_ context.Context, lease *redlock.Lease) error {
	defer s.inside.Add(-1)
	if s.inside.Add(1) != 1 {
		return errors.New("two holders at once")
	}
	if s.fence.Swap(lease.Fence()) >= lease.Fence() {
		return errors.New("a fence did not rise")
	}
	s.visits.Add(1)
	time.Sleep(50 * time.Microsecond) // Room for an intruder.
	return nil
}
