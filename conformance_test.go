package redlock_test

// One table of promises, which every kind of lock must keep on every kind of cluster.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

type work = func(context.Context, *redlock.Lease) error

// calls is what every kind of lock offers.
type calls struct {
	lock, try lockFunc
	do        func(context.Context, work) error
}

type opener func(client *redlock.Client, name string, opts ...redlock.Option) calls

func openMutex(client *redlock.Client, name string, opts ...redlock.Option) calls {
	m := client.Mutex(name, opts...)
	return calls{m.Lock, m.TryLock, m.Do}
}

func openMulti(client *redlock.Client, name string, opts ...redlock.Option) calls {
	m := client.MultiMutex([]string{name + " too", name}, opts...)
	return calls{m.Lock, m.TryLock, m.Do}
}

func openWriter(client *redlock.Client, name string, opts ...redlock.Option) calls {
	m := client.RWMutex(name, opts...)
	return calls{m.Lock, m.TryLock, m.Do}
}

func openReader(client *redlock.Client, name string, opts ...redlock.Option) calls {
	m := client.RWMutex(name, opts...)
	return calls{m.RLock, m.TryRLock, m.RDo}
}

func openPermits(permits int) opener {
	return func(client *redlock.Client, name string, opts ...redlock.Option) calls {
		s := client.Semaphore(name, permits, opts...)
		return calls{s.Lock, s.TryLock, s.Do}
	}
}

func campaign(e *redlock.Election, value string) lockFunc {
	return func(ctx context.Context) (*redlock.Lease, error) { return e.Campaign(ctx, value) }
}

func openElection(client *redlock.Client, name string, opts ...redlock.Option) calls {
	e, once := client.Election(name, opts...), client.Election(name, slices.Concat(opts, []redlock.Option{redlock.WithWait(0)})...)
	return calls{campaign(e, "me"), campaign(once, "me"), func(ctx context.Context, fn work) error { return e.Do(ctx, "me", fn) }}
}

// lockKind is a lock, and one that conflicts with it.
type lockKind struct {
	shown       redlock.Kind
	own, rivals opener
	bystanders  int // Leases of its own kind that are held throughout.
}

var lockKinds = map[string]lockKind{
	"mutex":       {redlock.KindMutex, openMutex, openMutex, 0},
	"multi":       {redlock.KindMulti, openMulti, openMulti, 0},
	"writer":      {redlock.KindMutex, openWriter, openReader, 0},
	"reader":      {redlock.KindRead, openReader, openWriter, 0},
	"only permit": {redlock.KindSemaphore, openPermits(1), openPermits(1), 0},
	"last permit": {redlock.KindSemaphore, openPermits(3), openPermits(3), 2},
	"election":    {redlock.KindElection, openElection, openElection, 0},
}

// trial is one promise put to one kind, on a name of its own.
type trial struct {
	*rig
	lockKind
	name          string
	config        redlock.Config
	holder, other *redlock.Client
}

func (x *trial) mine(opts ...redlock.Option) calls  { return x.own(x.holder, x.name, opts...) }
func (x *trial) rival(opts ...redlock.Option) calls { return x.rivals(x.other, x.name, opts...) }

// follow checks that the rival gets the lock, and only after previous.
func (x *trial) follow(rival lockFunc, previous *redlock.Lease) {
	x.t.Helper()
	next := obtain(x.t, rival)
	succeeds(x.t, next, previous)
	letGo(x.t, next)
}

// busyPromises keep the nodes at work, and take turns. Those of idlePromises
// mostly wait for a TTL, and do so together.
var busyPromises = map[string]func(*testing.T, *trial){
	"refuses a rival until Unlock": func(t *testing.T, x *trial) {
		lease := obtain(t, x.mine().try)
		denied(t, x.rival().try, redlock.ErrHeld)
		_, err := x.rival(redlock.WithWait(50 * time.Millisecond)).lock(bounded(t))
		wantErr(t, err, context.DeadlineExceeded)
		letGo(t, lease, lease)
		wantErr(t, context.Cause(lease.Context()), context.Canceled)
		wantErr(t, lease.Extend(bounded(t), endless), redlock.ErrLost)
		x.follow(x.rival().lock, lease)
	},
	"serves waiters in order of arrival": func(t *testing.T, x *trial) {
		lease := obtain(t, x.mine().lock)
		first := meanwhile(t, x.rival().lock)
		awaitLine(t, x.holder, x.name, 1)
		second := meanwhile(t, x.mine().lock)
		awaitLine(t, x.holder, x.name, 2)
		for _, waiter := range []lockFunc{first, second} {
			letGo(t, lease)
			next := obtain(t, waiter)
			succeeds(t, next, lease)
			lease = next
		}
		letGo(t, lease)
	},
	"excludes under contention": func(t *testing.T, x *trial) {
		var mu sync.Mutex
		var last *redlock.Lease
		var group sync.WaitGroup
		for _, side := range []calls{x.mine(), x.rival()} {
			group.Go(func() {
				for range 4 {
					err := side.do(bounded(t), func(_ context.Context, lease *redlock.Lease) error {
						mu.Lock()
						defer mu.Unlock()
						previous := last
						if last = lease; previous != nil && (previous.Err() == nil || previous.Fence() >= lease.Fence()) {
							return fmt.Errorf("fence %d follows %d, whose Err is %w", lease.Fence(), previous.Fence(), previous.Err())
						}
						return nil
					})
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
	},
	"re-enters unless it is a semaphore": func(t *testing.T, x *trial) {
		outer := obtain(t, x.mine().lock)
		last, err := x.mine().try(outer.Context())
		if x.shown == redlock.KindSemaphore {
			wantErr(t, err, redlock.ErrHeld)
			letGo(t, outer)
			return
		}
		must(t, err)
		letGo(t, outer)
		if last.Err() != nil || last.Fence() != outer.Fence() {
			t.Fatalf("the inner lease has fence %d and Err %v; the outer had %d", last.Fence(), last.Err(), outer.Fence())
		}
		denied(t, x.rival().try, redlock.ErrHeld)
		letGo(t, last)
		x.follow(x.rival().lock, last)
	},
	"is shown and can be revoked": func(t *testing.T, x *trial) {
		lease := obtain(t, x.mine(redlock.WithLabel("job 7"), redlock.WithTTL(2*briefSpan)).lock)
		awaitStatus(t, x.other, x.name, func(status redlock.Status) bool {
			return status.Held && len(status.Holders) == 1+x.bystanders && slices.ContainsFunc(status.Holders, func(h redlock.Holder) bool {
				return h.Kind == x.shown && h.Label == "job 7" && h.Fence == lease.Fence() && h.TimeLeft > 0
			})
		})
		if names := listed(t, x.other, x.name); !slices.Contains(names, x.name) {
			t.Fatalf("List gave %q", names)
		}
		must(t, x.other.ForceUnlock(bounded(t), x.name))
		wantErr(t, lease.Err(), redlock.ErrLost)
		wantErr(t, lease.Unlock(t.Context()), redlock.ErrLost)
		x.follow(x.rival().lock, lease)
		for i := range x.Len() {
			_, _ = x.Node(i).Do("DEL", x.config.Prefix+"_redlock:n:"+x.name) // The tombstones, on the nodes that run.
		}
	},
}

var idlePromises = map[string]func(*testing.T, *trial){
	"is renewed, and a holder cut off learns first": func(t *testing.T, x *trial) {
		holder, links := x.apart(x.config)
		lease := obtain(t, x.own(holder, x.name, redlock.WithTTL(2*briefSpan)).lock)
		outlives(t, lease, lease.Until())
		links.Partition()
		x.follow(x.rival().lock, lease)
		awaitLoss(t, lease)
		links.Heal()
		wantErr(t, lease.Unlock(t.Context()), redlock.ErrLost)
	},
	"ends with a fixed TTL, as extended": func(t *testing.T, x *trial) {
		lease := obtain(t, x.mine(redlock.WithFixedTTL(2*briefSpan)).lock)
		before := lease.Until()
		must(t, lease.Extend(bounded(t), 5*briefSpan/2))
		if !lease.Until().After(before) {
			t.Fatal("Extend did not move Until")
		}
		x.follow(x.rival().lock, lease)
		awaitLoss(t, lease)
	},
	"stays taken for its minimum hold": func(t *testing.T, x *trial) {
		began := time.Now()
		lease := obtain(t, x.mine(redlock.WithMinHold(briefSpan)).lock)
		letGo(t, lease)
		x.follow(x.rival().lock, lease)
		if held := time.Since(began); held < briefSpan {
			t.Fatalf("it was free after %v", held)
		}
	},
	"ends its work at its maximum hold": func(t *testing.T, x *trial) {
		failure := errors.New("cut short")
		err := x.mine(redlock.WithMaxHold(briefSpan)).do(bounded(t), func(ctx context.Context, _ *redlock.Lease) error {
			<-ctx.Done()
			return failure
		})
		wantErr(t, err, failure, redlock.ErrLost)
	},
}

// conform puts every promise to every kind, with clients made from config.
func conform(t *testing.T, r *rig, config redlock.Config) {
	config.TTL = endless // So that nothing but a release frees a lock.
	holder, other := r.calm(config), r.calm(config)
	put := func(t *testing.T, promise func(*testing.T, *trial)) {
		sideBySide(t, lockKinds, func(t *testing.T, kind lockKind) {
			x := &trial{r.in(t), kind, t.Name(), config, holder, other}
			var bystanders []*redlock.Lease
			for range kind.bystanders {
				bystanders = append(bystanders, obtain(t, x.mine().lock))
			}
			promise(t, x)
			for _, lease := range bystanders {
				if err := lease.Unlock(t.Context()); !errors.Is(err, redlock.ErrLost) { // ForceUnlock takes them too.
					must(t, err)
				}
			}
			x.awaitNoTrace()
		})
	}
	for name, promise := range busyPromises {
		t.Run(name, func(t *testing.T) { put(t, promise) })
	}
	sideBySide(t, idlePromises, put)
}

func (x *trial) awaitNoTrace() {
	x.t.Helper()
	for i := range x.Len() {
		eventually(x.t, "no key of the lock is left", func() bool {
			keys, err := x.Node(i).Keys()
			if !errors.Is(err, cluster.ErrStopped) {
				must(x.t, err)
			}
			return !slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, x.name) })
		})
	}
}

func TestEveryKindConforms(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name        string
		options     cluster.Options
		nodes, down int
	}{
		{"embedded", cluster.Options{}, 3, 0},
		{"embedded, one down", cluster.Options{}, 3, 1},
		{"real", realNodes, 5, 0},
		{"real, two down", realNodes, 5, 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c.nodes, c.options)
			for i := range c.down {
				r.Node(i).Stop()
			}
			conform(t, r, redlock.Config{RestartGuard: endless}) // A TTL within the guard allows hand-offs.
		})
	}
}

func TestEveryKindExcludesEveryOther(t *testing.T) {
	t.Parallel()
	clients := newRig(t, 3, realNodes).peers(2)
	for heldName, held := range lockKinds {
		lease := obtain(t, held.own(clients[0], heldName).lock)
		for askedName, asked := range lockKinds {
			if shares := held.shown == redlock.KindRead || held.shown == redlock.KindSemaphore; shares && asked.shown == held.shown {
				continue
			}
			if _, err := asked.own(clients[1], heldName).try(bounded(t)); !errors.Is(err, redlock.ErrHeld) {
				t.Errorf("%s asked of a held %s: %v", askedName, heldName, err)
			}
		}
		letGo(t, lease)
	}
}

func TestCloseEndsEveryKindsLeasesAndWaits(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	for name, kind := range lockKinds {
		client := r.calm(redlock.Config{})
		var lease *redlock.Lease
		for range 1 + kind.bystanders {
			lease = obtain(t, kind.own(client, name).lock)
		}
		waiter := meanwhile(t, kind.rivals(client, name).lock)
		awaitLine(t, client, name, 1)
		must(t, client.Close())
		wantErr(t, context.Cause(lease.Context()), redlock.ErrClosed)
		denied(t, waiter, redlock.ErrClosed)
		denied(t, kind.own(client, name).try, redlock.ErrClosed)
		denied(t, kind.rivals(r.calm(redlock.Config{}), name).try, redlock.ErrHeld)
	}
}
