package redlock_test

// All names or none, and no deadlock.

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

func TestMultiMutexTakesAllNamesOrNone(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	client, names := r.peers(1)[0], []string{"c", "a", "b", "a"}
	all := client.MultiMutex(names)
	names[0] = "changed afterwards"
	for _, name := range []string{"a", "b", "c"} {
		one := obtain(t, client.Mutex(name).TryLock)
		denied(t, all.TryLock, redlock.ErrHeld)
		letGo(t, one)
		r.awaitClean()

		lease := obtain(t, all.TryLock)
		succeeds(t, lease, one)
		denied(t, client.Mutex(name).TryLock, redlock.ErrHeld)
		letGo(t, lease)
	}
}

func TestOverlappingSetsDoNotDeadlock(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	sets := [][]string{{"a", "b"}, {"b", "c"}, {"c", "a"}, {"c", "b", "a"}, {"b"}}
	var mu sync.Mutex
	last := map[string]*redlock.Lease{}
	var group sync.WaitGroup
	for i, client := range r.peers(len(sets)) {
		use := func(_ context.Context, lease *redlock.Lease) error {
			mu.Lock()
			defer mu.Unlock()
			for _, name := range sets[i] {
				if previous := last[name]; previous != nil && (previous.Err() == nil || previous.Fence() >= lease.Fence()) {
					t.Errorf("on %s, fence %d follows %d, whose Err is %v", name, lease.Fence(), previous.Fence(), previous.Err())
				}
				last[name] = lease
			}
			return nil
		}
		group.Go(func() {
			for range 15 {
				if err := client.MultiMutex(sets[i]).Do(bounded(t), use); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
	r.awaitClean()
}

// A waiter that headed the line of b too would wait for the holder, and the holder for it.
func TestWaitingMultiMutexLetsAHolderNestItsNames(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string]int{"same client": 0, "another client": 1}, func(t *testing.T, i int) {
		clients := newRig(t, 3, realNodes).peers(2)
		a := obtain(t, clients[0].Mutex("a").Lock)
		awaitStatus(t, clients[0], "a", func(status redlock.Status) bool { return len(status.Holders) == 1 && status.Holders[0].Nodes == 3 })
		waiter := meanwhile(t, clients[i].MultiMutex([]string{"b", "a"}).Lock)
		awaitLine(t, clients[0], "a", 1)

		b, err := clients[0].Mutex("b").Lock(redlock.NewContext(bounded(t), a))
		must(t, err)
		letGo(t, a, b)
		succeeds(t, obtain(t, waiter), b)
	})
}

func TestWaitingMultiMutexIsNotOvertakenOnItsEarlierNames(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	clients := r.peers(2)
	b := obtain(t, clients[0].Mutex("b").Lock)
	r.awaitKey("b", true, 0, 1, 2)
	waiter := meanwhile(t, clients[1].MultiMutex([]string{"a", "b"}).Lock)
	awaitLine(t, clients[0], "b", 1)
	denied(t, clients[0].Mutex("a").TryLock, redlock.ErrHeld)
	letGo(t, b)
	succeeds(t, obtain(t, waiter), b)
}

func TestMultiMutexIsReenteredOnlyForNamesThatItCovers(t *testing.T) {
	t.Parallel()
	client := newRig(t, 1, realNodes).peers(1)[0]
	outer := obtain(t, client.MultiMutex([]string{"a", "b"}).Lock)
	ctx := redlock.NewContext(bounded(t), outer)
	inner, err := client.Mutex("b").TryLock(ctx)
	must(t, err)
	letGo(t, inner)
	_, err = client.MultiMutex([]string{"b", "c"}).Lock(ctx)
	wantErr(t, err, redlock.ErrInvalid)
	denied(t, client.Mutex("b").TryLock, redlock.ErrHeld)
}

func TestLargestMultiMutexIsRenewedHandedOnAndReleased(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	clients, names := r.peers(2), numberedNames(redlock.MaxNames)
	first := obtain(t, clients[0].MultiMutex(slices.Concat(names, names)).Lock)
	must(t, first.Extend(bounded(t), 2*endless))
	waiter := meanwhile(t, clients[1].MultiMutex(names).Lock)
	awaitLine(t, clients[0], names[0], 1)
	letGo(t, first)
	second := obtain(t, waiter)
	succeeds(t, second, first)
	letGo(t, second)
	r.awaitClean()
}

func TestBadSetsOfNamesAreInvalid(t *testing.T) {
	t.Parallel()
	client := newRig(t, 1, cluster.Options{}).peers(1)[0]
	for _, names := range [][]string{nil, {"a", ""}, {"a", "_redlock:fences"}, numberedNames(redlock.MaxNames + 1)} {
		denied(t, client.MultiMutex(names).Lock, redlock.ErrInvalid)
	}
}
