package test

// An older copy of the keys is loaded while the server runs on.

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func deleteEveryKey(s *Servers) {
	for _, key := range s.Keys(0) {
		s.Do(0, "DEL", key)
	}
}

func dump(s *Servers) cluster.Backup {
	s.T.Helper()
	backup, err := cluster.Dump(s.Node(0))
	Must(s.T, err)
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

// startLoading returns a step of another program on the same server, once the guard for its first step is over.
func startLoading(s *Servers, client *redlock.Client) (load func()) {
	s.T.Helper()
	AwaitRemembered(s.T, client)
	s.Do(0, "SET", "theirs", "page")
	payload := s.Do(0, "DUMP", "theirs")
	load = func() { s.Do(0, "RESTORE", "theirs", 0, payload, "REPLACE") }
	load()
	AwaitFinding(s.T, client, 0, "keys were restored")
	Unlock(s.T, Lock(s.T, client.Mutex("the guard is over")))
	return load
}

func TestNeighbourThatLoadsKeysAllDayCostsOneGuard(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, OldNodes())
	var clock Clock
	client := s.ConnectOn(&clock, redlock.Config{})
	load := startLoading(s, client)
	Must(t, client.Close())
	for range 5 { // A job that runs once an hour.
		load()
		s.StepClocks(s.All(), time.Hour)
		clock.Step(time.Hour)
		client = s.ClientOn(&clock, redlock.Config{})
		Unlock(t, TryLock(t, client.Mutex("job")))
		Must(t, client.Close())
	}
}

// Each of the two databases has then been in use just after a swap, and has a past of this very server.
func TestDatabaseThatIsSwappedBackAndForthAdmitsNoRival(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"counts kept": false, "counts reset": true}, func(t *testing.T, reset bool) {
		s := Start(t, 1, OldNodes())
		holder, links := s.ConnectBehind(redlock.Config{})
		AwaitRemembered(t, holder)
		for range 3 {
			s.Do(0, "SWAPDB", 0, 1)
			AwaitFinding(t, holder, 0, "lost its data")
			Unlock(t, Lock(t, holder.Mutex("the guard is over")))
		}
		if reset {
			s.Do(0, "CONFIG", "RESETSTAT")
		}
		lease := Lock(t, holder.Mutex("job"))
		links.Partition()
		s.Do(0, "SWAPDB", 0, 1)
		WantKeptOut(t, lease, s.Client(redlock.Config{}).Mutex("job").TryLock, redlock.ErrNoQuorum)
	})
}

func TestOlderCopyIsNoticedAmidANeighboursLoads(t *testing.T) {
	t.Parallel()
	restoreOnly := func(key string) func(*Servers) func() {
		return func(s *Servers) func() {
			payload := s.Do(0, "DUMP", key)
			return func() { s.Do(0, "RESTORE", key, 0, payload, "REPLACE") }
		}
	}
	SideBySide(t, map[string]func(*Servers) func(){
		"the hash": restoreOnly("_redlock:fences"), "the crowds": restoreOnly("_redlock:crowds"),
		"all, by SWAPDB": func(s *Servers) func() {
			for _, key := range s.Keys(0) {
				s.Do(0, "COPY", key, key, "DB", 1)
			}
			return func() { s.Do(0, "SWAPDB", 0, 1) }
		},
		"all, after FLUSHDB": func(s *Servers) func() {
			backup := dump(s)
			return func() { s.Do(0, "FLUSHDB"); Must(s.T, backup.Restore(s.Node(0))) }
		},
	}, func(t *testing.T, backUp func(*Servers) func()) {
		s := Start(t, 1, OldNodes())
		holder, links := s.ConnectBehind(redlock.Config{})
		startLoading(s, holder)
		restore := backUp(s)
		lease := Lock(t, holder.Mutex("job"))
		links.Partition()
		restore()
		WantKeptOut(t, lease, s.Client(redlock.Config{}).Mutex("job").TryLock, redlock.ErrNoQuorum)
	})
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

// A beat reads INFO, which costs as much as several locks.
func TestBusyNodeTakesFewBeatsAndAQuietOneAlwaysOne(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.ConnectMany(1, nearby)[0]
		beatsIn := func(locks int) int {
			before := beatsOf(s)
			for range locks {
				Unlock(t, TryLock(t, client.Mutex("job")))
			}
			return beatsOf(s) - before
		}
		beatsIn(200)
		if beats := beatsIn(200); beats > 200/5 {
			t.Errorf("200 locks in about 0.4 s took %d beats", beats)
		}
		s.Pass(2 * time.Second)
		if beats := beatsIn(50); beats < 50 {
			t.Errorf("50 locks after a rest took only %d beats", beats)
		}
	})
}

func TestFewerBeatsAreNoticedAlsoWhenNoBeatIsDue(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.ConnectMany(1, nearby)[0]
		for range 10 {
			Unlock(t, TryLock(t, client.Mutex("job")))
			s.Pass(time.Second)
		}
		for _, node := range s.All() {
			pulse, err := redis.String(s.Do(node, "HGET", "_redlock:fences", "~pulse"), nil)
			Must(t, err)
			fields := strings.Fields(pulse)
			fields[1], fields[6] = "1", fmt.Sprintf("%013d", time.Now().UnixMilli()+20) // The beats, and when the next is due.
			s.Do(node, "HSET", "_redlock:fences", "~pulse", strings.Join(fields, " "))
		}
		_, err := client.Mutex("job").TryLock(Bounded(t))
		WantErr(t, err, redlock.ErrNoQuorum)
	})
}

func beatsOf(s *Simulation) int {
	s.T.Helper()
	pulse, err := redis.String(s.Do(0, "HGET", "_redlock:fences", "~pulse"), nil)
	Must(s.T, err)
	beats, err := strconv.Atoi(strings.Fields(pulse)[1])
	Must(s.T, err)
	return beats
}
