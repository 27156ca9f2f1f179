package test

// A tool that copies one key at a time brings the records and the crowds back from different moments.

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// sharing is a lock with several holders, and a call that conflicts with each of them.
type sharing struct {
	share func(*redlock.Client, redlock.Option) LockFunc
	rival func(*redlock.Client) LockFunc
}

var sharings = map[string]sharing{
	"readers": {
		func(c *redlock.Client, o redlock.Option) LockFunc { return c.RWMutex("job", o).TryRLock },
		func(c *redlock.Client) LockFunc { return c.RWMutex("job").TryLock },
	},
	"permits": {
		func(c *redlock.Client, o redlock.Option) LockFunc { return c.Semaphore("job", 9, o).TryLock },
		func(c *redlock.Client) LockFunc { return c.Semaphore("job", 9, redlock.WithWeight(9)).TryLock },
	},
}

func TestEveryHolderCountsAfterOneKeyIsRestored(t *testing.T) {
	for kind, lock := range sharings {
		for _, key := range []string{"_redlock:fences", "_redlock:crowds"} {
			for _, change := range []struct{ leave, come int }{{2, 1}, {0, 2}, {1, 1}} {
				t.Run(fmt.Sprintf("%s, %s, %+v", kind, key, change), func(t *testing.T) {
					Simulate(t, func(t *testing.T, s *Simulation) { lock.restoreAmidHolders(t, s, key, change.leave, change.come) })
				})
			}
		}
	}
}

// restoreAmidHolders copies the key beside three holders, and restores it once some have left and others have come.
func (l sharing) restoreAmidHolders(t *testing.T, s *Simulation, key string, leave, come int) {
	holder, rival := s.Connect(redlock.Config{}).Client, l.rival(s.Connect(redlock.Config{}).Client)
	var leases []*redlock.Lease
	join := func(count int) {
		for range count {
			leases = append(leases, Obtain(t, l.share(holder, redlock.WithLabel(strconv.Itoa(len(leases))))))
		}
	}
	join(3)
	s.Pass(Promptly)
	var payloads []any
	for _, node := range s.All() {
		payloads = append(payloads, s.Do(node, "DUMP", key))
	}
	Unlock(t, leases[:leave]...)
	join(come)
	s.Pass(Promptly)
	for node, payload := range payloads {
		s.Do(node, "RESTORE", key, 0, payload, "REPLACE")
	}

	Keep(t, leases[leave], 3*DefaultTTL) // The seats that came back are over by then.
	for _, lease := range leases[leave:] {
		WantKeptOut(t, lease, rival, redlock.ErrHeld)
		Unlock(t, lease)
	}
	Obtain(t, rival)
}

// Only the first load of a run starts a guard, so the lock key comes back unnoticed.
func TestLockKeyThatIsRestoredLastFreesNoOtherHolder(t *testing.T) {
	t.Parallel()
	SideBySide(t, sharings, func(t *testing.T, l sharing) {
		s := Start(t, 1, OldNodes())
		config := redlock.Config{TTL: LongSpan}
		a, b, rival := s.Connect(config), s.Connect(config), s.Connect(config)
		for _, client := range []*redlock.Client{a, b, rival} {
			AwaitRemembered(t, client)
		}
		first := Obtain(t, l.share(a, nil))
		backup := dump(s)
		second := Obtain(t, l.share(b, nil))
		Must(t, backup.Only("_redlock:fences").Restore(s.Node(0)))
		AwaitFinding(t, rival, 0, "keys were restored")
		Unlock(t, Lock(t, rival.Mutex("the guard is over")), Lock(t, a.Mutex("also for this client")))

		Must(t, backup.Only("job").Restore(s.Node(0)))
		WantErr(t, first.Unlock(Bounded(t)), redlock.ErrLost)
		WantKeptOut(t, second, l.rival(rival), redlock.ErrHeld)
	})
}

// No count shows this way of writing old data, and the old record says that all seats are over.
func TestMarkerKeepsRivalsOutWhenOnlyTheRecordIsOld(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]int{"it has one seat": 1, "it has both": 2}, func(t *testing.T, early int) {
		config, permits := redlock.Config{TTL: ShortSpan}, sharings["permits"]
		s := Start(t, 1, OldNodes())
		holder, links := s.ConnectBehind(config)
		AwaitRemembered(t, holder)
		leases := obtainMany(t, early, permits.share(holder, nil))
		s.Do(0, "COPY", "_redlock:fences", "backup")
		obtainMany(t, 2-early, permits.share(holder, nil))
		Keep(t, leases[0], ShortSpan+Promptly)
		AwaitRenewal(t, leases[0], time.Now())
		links.Partition()
		s.Do(0, "RENAME", "backup", "_redlock:fences")
		WantKeptOut(t, leases[0], permits.rival(s.Client(config)), redlock.ErrHeld)
	})
}
