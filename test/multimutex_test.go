package test

// All names or none, and no deadlock.

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestMultiMutexTakesAllNamesOrNone(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client, names := r.Peers(1)[0], []string{"c", "a", "b", "a"}
	all := client.MultiMutex(names)
	names[0] = "changed afterwards"
	for _, name := range []string{"a", "b", "c"} {
		one := Obtain(t, client.Mutex(name).TryLock)
		WantDenied(t, all.TryLock, redlock.ErrHeld)
		Unlock(t, one)
		r.AwaitClean()

		lease := Obtain(t, all.TryLock)
		WantAfter(t, lease, one)
		WantDenied(t, client.Mutex(name).TryLock, redlock.ErrHeld)
		Unlock(t, lease)
	}
}

func TestOverlappingSetsDoNotDeadlock(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	sets := [][]string{{"a", "b"}, {"b", "c"}, {"c", "a"}, {"c", "b", "a"}, {"b"}}
	var mu sync.Mutex
	last := map[string]*redlock.Lease{}
	var group sync.WaitGroup
	for i, client := range r.Peers(len(sets)) {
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
				if err := client.MultiMutex(sets[i]).Do(Bounded(t), use); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
	r.AwaitClean()
}

// A waiter that headed the line of b too would wait for the holder, and the holder for it.
func TestWaitingMultiMutexLetsAHolderNestItsNames(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]int{"same client": 0, "another client": 1}, func(t *testing.T, i int) {
		clients := Start(t, 3, RealNodes).Peers(2)
		a := Obtain(t, clients[0].Mutex("a").Lock)
		AwaitStatus(t, clients[0], "a", func(status redlock.Status) bool { return len(status.Holders) == 1 && status.Holders[0].Nodes == 3 })
		waiter := Meanwhile(t, clients[i].MultiMutex([]string{"b", "a"}).Lock)
		AwaitLine(t, clients[0], "a", 1)

		b, err := clients[0].Mutex("b").Lock(redlock.NewContext(Bounded(t), a))
		Must(t, err)
		Unlock(t, a, b)
		WantAfter(t, Obtain(t, waiter), b)
	})
}

func TestWaitingMultiMutexIsNotOvertakenOnItsEarlierNames(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	clients := r.Peers(2)
	b := Obtain(t, clients[0].Mutex("b").Lock)
	r.AwaitKey("b", true, 0, 1, 2)
	waiter := Meanwhile(t, clients[1].MultiMutex([]string{"a", "b"}).Lock)
	AwaitLine(t, clients[0], "b", 1)
	WantDenied(t, clients[0].Mutex("a").TryLock, redlock.ErrHeld)
	Unlock(t, b)
	WantAfter(t, Obtain(t, waiter), b)
}

func TestMultiMutexIsReenteredOnlyForNamesThatItCovers(t *testing.T) {
	t.Parallel()
	client := Start(t, 1, RealNodes).Peers(1)[0]
	outer := Obtain(t, client.MultiMutex([]string{"a", "b"}).Lock)
	ctx := redlock.NewContext(Bounded(t), outer)
	inner, err := client.Mutex("b").TryLock(ctx)
	Must(t, err)
	Unlock(t, inner)
	_, err = client.MultiMutex([]string{"b", "c"}).Lock(ctx)
	WantErr(t, err, redlock.ErrInvalid)
	WantDenied(t, client.Mutex("b").TryLock, redlock.ErrHeld)
}

func TestLargestMultiMutexIsRenewedHandedOnAndReleased(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	clients, names := r.Peers(2), numberedNames(redlock.MaxNames)
	first := Obtain(t, clients[0].MultiMutex(slices.Concat(names, names)).Lock)
	Must(t, first.Extend(Bounded(t), 2*Endless))
	waiter := Meanwhile(t, clients[1].MultiMutex(names).Lock)
	AwaitLine(t, clients[0], names[0], 1)
	Unlock(t, first)
	second := Obtain(t, waiter)
	WantAfter(t, second, first)
	Unlock(t, second)
	r.AwaitClean()
}

func TestBadSetsOfNamesAreInvalid(t *testing.T) {
	t.Parallel()
	client := Start(t, 1, cluster.Options{}).Peers(1)[0]
	for _, names := range [][]string{nil, {"a", ""}, {"a", "_redlock:fences"}, numberedNames(redlock.MaxNames + 1)} {
		WantDenied(t, client.MultiMutex(names).Lock, redlock.ErrInvalid)
	}
}
