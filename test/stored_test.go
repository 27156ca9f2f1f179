package test

// Today's client reads everything that the first release stores. The fixtures
// come from really running it; see fixture_test.go.

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// onStoredLocks returns a node that has only just started, so that it votes only by the stored record.
func onStoredLocks(t *testing.T) (*Servers, *redlock.Client, fixture) {
	t.Helper()
	t.Parallel()
	s := StartGuarded(t, 1, RealNodes)
	f := loadFixture(s, "locks")
	return s, s.Connect(redlock.Config{TTL: LongSpan, RestartGuard: LongSpan}), f
}

func wantFenceAbove(t *testing.T, lease *redlock.Lease, least uint64) {
	t.Helper()
	if least == 0 || lease.Fence() <= least {
		t.Fatalf("fence %d follows %d", lease.Fence(), least)
	}
}

func TestStoredHoldersAreShownAndExcludeOthers(t *testing.T) {
	_, client, f := onStoredLocks(t)
	names := []string{"multi too"}
	for _, lock := range storedLocks {
		status, err := client.Inspect(Bounded(t), lock.Name)
		Must(t, err)
		if !status.Held || status.Foreign || !slices.ContainsFunc(status.Holders, func(h redlock.Holder) bool {
			return h.Kind == lock.Kind && h.Label == lock.Label && h.Fence == f.fences[lock.Label] && h.TimeLeft > LongSpan/2
		}) {
			t.Errorf("%+v with fence %d is shown as %+v", lock, f.fences[lock.Label], status)
		}
		names = append(names, lock.Name)
	}
	slices.Sort(names)
	wantListed(t, client, "", slices.Compact(slices.Clone(names))...)
	for _, name := range names {
		WantHeld(t, client.Mutex(name))
	}
	leader, err := client.Election("election").Leader(Bounded(t))
	if Must(t, err); leader.Value != "the leader" || leader.Fence != f.fences["the leader"] {
		t.Errorf("the leader is %+v", leader)
	}
}

func TestStoredSeatsAreSharedAndCounted(t *testing.T) {
	_, client, f := onStoredLocks(t)
	for name, last := range map[string]string{"one reader": "lone reader", "readers": "second reader"} {
		lease := Obtain(t, client.RWMutex(name).TryRLock)
		wantFenceAbove(t, lease, f.fences[last])
		Unlock(t, lease)
		WantHeld(t, client.Mutex(name))
	}
	for name, free := range map[string]int{"one permit": 2, "permits": 1} {
		semaphore := client.Semaphore(name, 3)
		var leases []*redlock.Lease
		for range free {
			leases = append(leases, Obtain(t, semaphore.TryLock))
		}
		WantDenied(t, semaphore.TryLock, redlock.ErrHeld)
		Unlock(t, leases...)
		WantHeld(t, client.Mutex(name))
	}
}

func TestFenceRisesAboveAStoredMark(t *testing.T) {
	s, client, f := onStoredLocks(t)
	s.Do(0, "DEL", "mutex") // As if it had expired.
	wantFenceAbove(t, TryLock(t, client.Mutex("mutex")), f.fences[storedLocks[0].Label])
}

func TestStoredHandleIsResumedOnce(t *testing.T) {
	_, client, f := onStoredLocks(t)
	resume := resuming(client.Mutex("detached"), f.handles["detached"])
	lease := Obtain(t, resume)
	wantFenceAbove(t, lease, f.fences["detached"])
	WantDenied(t, resume, redlock.ErrLost)
	Unlock(t, lease)
	TryLock(t, client.Mutex("detached"))
}

func TestStoredTombstoneStopsItsOwner(t *testing.T) {
	_, client, f := onStoredLocks(t)
	WantDenied(t, resuming(client.Mutex("revoked"), f.handles["revoked"]), redlock.ErrLost)
	WantHeld(t, client.Mutex("revoked"))
}

// The first waiter may be handed the key, or only woken.
func TestStoredWaitersAreServedFirstAndInOrder(t *testing.T) {
	s, client, f := onStoredLocks(t)
	AwaitLine(t, client, "awaited", 2)
	conn, err := redis.Dial("tcp", s.Node(0).Addr(), redis.DialReadTimeout(Patience))
	Must(t, err)
	waiters := redis.PubSubConn{Conn: conn}
	defer waiters.Close()
	var firstOwner string
	for _, member := range f.members {
		if fields := strings.Split(member, ":"); fields[0] == "q" {
			Must(t, waiters.Subscribe("_redlock:fences:"+fields[2]))
			waiters.Receive() // The confirmation.
			if strings.HasSuffix(member, "first waiter") {
				firstOwner = strings.Join(fields[1:4], ":")
			}
		}
	}

	Unlock(t, Obtain(t, resuming(client.Mutex("awaited"), f.handles["awaited"])))
	WantHeld(t, client.Mutex("awaited"))
	if message, _ := waiters.Receive().(redis.Message); firstOwner == "" || !strings.Contains(string(message.Data), firstOwner) {
		t.Fatalf("the first message is %q, want one for %s", message.Data, firstOwner)
	}
}

// The server has long been running, so nothing but the stored record can guard it.
func TestStoredGuardIsHonoured(t *testing.T) {
	t.Parallel()
	SideBySide(t, named(storedGuards), func(t *testing.T, name string) {
		way := storedGuards[name]
		s := StartGuarded(t, 1, OldNodes(way.args...))
		if way.args != nil { // That guard is stored as the last grant's date, and the count of evictions before it.
			s.Do(0, "SET", "cached", "page", "EX", 3600)
			Must(t, way.forget(s.Node(0)))
		}
		loadFixture(s, name)
		client := s.Client(redlock.Config{RestartGuard: LongSpan})
		WantDenied(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum)
		left := AwaitFinding(t, client, 0, "guard").GuardLeft
		WantSpan(t, "the guard", left, LongSpan-time.Minute, 2*LongSpan)
	})
}
