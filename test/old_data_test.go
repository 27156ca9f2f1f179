package test

// An older copy of the keys is loaded while the server runs on.

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// betweenBeats is longer than a node goes without looking at its pulse. A copy that is younger can go unnoticed.
const betweenBeats = 10 * time.Millisecond

func deleteEveryKey(s *Servers) {
	for _, key := range s.Keys(0) {
		s.Do(0, "DEL", key)
	}
}

func dump(s *Servers) cluster.Backup {
	s.T.Helper()
	backup, err := cluster.Dump(s.Node(0))
	Must(s.T, err)
	time.Sleep(betweenBeats)
	return backup
}

var wipes = map[string]func(*Servers){
	"FLUSHALL": func(s *Servers) { s.Do(0, "FLUSHALL") },
	"FLUSHDB":  func(s *Servers) { s.Do(0, "FLUSHDB") },
	"DEL":      deleteEveryKey,
}

func TestOlderCopyOfTheKeysAdmitsNoRival(t *testing.T) {
	t.Parallel()
	SideBySide(t, wipes, func(t *testing.T, wipe func(*Servers)) {
		var backups sync.Map
		loss{nodes: 1, prepare: func(s *Servers) { backups.Store(s, dump(s)) }, strike: func(s *Servers) {
			backup, _ := backups.Load(s)
			wipe(s)
			Must(s.T, backup.(cluster.Backup).Restore(s.Node(0)))
		}}.admitsNoRival(t)
	})
}

// The guard is longer than the test, so only a roll call can end it.
func TestLeaseOutlivesAnOlderCopyOfTheKeysAndLocksComeBackSoon(t *testing.T) {
	t.Parallel()
	config := redlock.Config{RestartGuard: LongSpan, TTL: ShortSpan}
	s := Start(t, 1, OldNodes())
	holder, rival := s.Connect(config), s.Connect(config)
	AwaitRemembered(t, holder)
	AwaitRemembered(t, rival)
	backup := dump(s)
	lease := Lock(t, holder.Mutex("job"))
	s.Do(0, "FLUSHALL")
	Must(t, backup.Restore(s.Node(0)))

	AwaitKeptOut(t, lease, rival.Mutex("job").TryLock)
	Unlock(t, lease)
	WantRising(t, lease, Lock(t, rival.Mutex("job")))
}

// No count shows this way of writing old data, so only a client that has seen newer data can tell.
func TestClientThatHasSeenNewerDataDoesNotBelieveOlder(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, OldNodes())
	holder, links := s.ConnectBehind(roomy)
	rival := s.Connect(roomy)
	AwaitRemembered(t, holder)
	s.Do(0, "COPY", "_redlock:fences", "backup")
	lease := Lock(t, holder.Mutex("job"))
	for range 3 { // Its next check-in tells the rival how far the data has come.
		Keep(t, lease, Promptly)
		WantHeld(t, rival.Mutex("job"))
	}
	links.Partition()
	s.Do(0, "EVAL", "redis.call('RENAME', 'backup', '_redlock:fences') redis.call('DEL', 'job')", 0)
	WantAfter(t, Lock(t, rival.Mutex("job")), lease)
}

func TestNeighbourThatRestoresKeysAllDayCostsOneGuard(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, OldNodes())
	client := s.Connect(redlock.Config{})
	AwaitRemembered(t, client)
	s.Do(0, "SET", "theirs", "page")
	payload := s.Do(0, "DUMP", "theirs")
	restore := func() { s.Do(0, "RESTORE", "theirs", 0, payload, "REPLACE") }
	restore()
	AwaitFinding(t, client, 0, "keys were restored")
	Unlock(t, Lock(t, client.Mutex("job")))
	for i := range 20 {
		restore()
		time.Sleep(betweenBeats)
		Unlock(t, TryLock(t, client.Mutex("job")), TryLock(t, s.Client(redlock.Config{}).Mutex(fmt.Sprint("new", i))))
	}
}

// With the scripts gone too, nothing tells a new client that the server was ever used.
func TestHolderThatFindsAHigherFenceInItsPlaceStopsAtOnce(t *testing.T) {
	t.Parallel()
	config := redlock.Config{RestartGuard: LongSpan, TTL: LongSpan}
	s := Start(t, 1, OldNodes())
	holder, links := s.ConnectBehind(config)
	AwaitRemembered(t, holder)
	lease := Lock(t, holder.Mutex("job"))
	links.Partition()
	deleteEveryKey(s)
	s.Do(0, "SCRIPT", "FLUSH")
	rival := TryLock(t, s.Client(config).Mutex("job"))
	WantRising(t, lease, rival)

	links.Heal()
	_, _ = holder.Inspect(Bounded(t), "other") // Any request will do.
	AwaitLoss(t, lease)
	WantErr(t, context.Cause(lease.Context()), redlock.ErrLost)
	Must(t, rival.Err())
}
