package test

// Operations that share a script call keep their own arguments and answers,
// whether they are sent in brief or in full.

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// batchStep is a call, and what it must leave behind.
type batchStep struct {
	call  LockFunc
	names []string
	life  time.Duration // Of their keys; 0 if they must be gone.
	err   error
}

// asOneBatch makes the calls in order and returns their results. Their requests
// are lost with the connection, and so are sent again together.
func asOneBatch(t *testing.T, link *cluster.Link, steps []batchStep) (results []LockFunc) {
	t.Helper()
	time.Sleep(200 * time.Millisecond) // After a pause, earlier slow answers no longer hold calls back.
	link.DelayRequests(Endless)
	for _, step := range steps {
		before := link.Traffic().Sent
		results = append(results, Meanwhile(t, step.call))
		Eventually(t, "the call is sent", func() bool { return link.Traffic().Sent > before })
	}
	link.ResetConnections()
	link.Heal()
	return results
}

// mixedSteps returns calls of every encoding, for a client whose TTL is usual.
func mixedSteps(t *testing.T, client *redlock.Client, usual time.Duration) []batchStep {
	t.Helper()
	mutex := func(ttl time.Duration, names ...string) *redlock.Mutex {
		return client.MultiMutex(names, redlock.WithTTL(ttl))
	}
	unlocking := func(m *redlock.Mutex) LockFunc {
		lease := Obtain(t, m.Lock)
		return func(ctx context.Context) (*redlock.Lease, error) { return nil, lease.Unlock(ctx) }
	}
	kept := Obtain(t, client.Mutex("extended").Lock)
	extend := func(ctx context.Context) (*redlock.Lease, error) { return kept, kept.Extend(ctx, 4*usual) }
	Obtain(t, client.Mutex("taken", redlock.WithTTL(5*usual)).Lock)
	Obtain(t, client.RWMutex("read", redlock.WithTTL(usual/2)).RLock)
	return []batchStep{
		{unlocking(client.Mutex("freed")), []string{"freed"}, 0, nil},
		{client.Mutex("first").TryLock, []string{"first"}, usual, nil},
		{client.Mutex("longer", redlock.WithTTL(2*usual)).TryLock, []string{"longer"}, 2 * usual, nil},
		{unlocking(client.Mutex("retaken")), nil, 0, nil},
		{client.Mutex("retaken").TryLock, []string{"retaken"}, usual, nil},
		{mutex(3*usual, "a", "b", "c").TryLock, []string{"a", "b", "c"}, 3 * usual, nil},
		{client.Mutex("taken").TryLock, []string{"taken"}, 5 * usual, redlock.ErrHeld},
		{unlocking(mutex(usual, "d", "e")), []string{"d", "e"}, 0, nil},
		{extend, []string{"extended"}, 4 * usual, nil},
		{mutex(usual, "spared", "taken").TryLock, []string{"spared"}, 0, redlock.ErrHeld},
		{client.RWMutex("read").RLock, []string{"read"}, usual, nil},
		{unlocking(client.Mutex("cron", redlock.WithMinHold(usual/2))), []string{"cron"}, usual / 2, nil},
		{client.Mutex("shorter", redlock.WithTTL(usual/2)).Lock, []string{"shorter"}, usual / 2, nil},
		{client.Mutex("last").Lock, []string{"last"}, usual, nil},
	}
}

func TestMixedBatchGivesEachOperationItsOwnLifeFenceAndAnswer(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]cluster.Options{"embedded": {}, "real": RealNodes}, func(t *testing.T, options cluster.Options) {
		const scriptCalls = "cmdstat_evalsha:calls="
		r, began := Start(t, 1, options), time.Now()
		client, links := r.ConnectApart(redlock.Config{TTL: LongSpan, RestartGuard: Endless})
		steps, calls := mixedSteps(t, client, LongSpan), 0
		if options.Real {
			calls = r.InfoNumber(0, scriptCalls)
		}
		for i, result := range asOneBatch(t, links[0], steps) {
			step := steps[i]
			if step.err != nil {
				WantDenied(t, result, step.err)
			} else if lease := Obtain(t, result); lease != nil {
				wantMarks(r, lease, step.names)
			}
			for _, name := range step.names {
				if step.life > 0 {
					wantLife(r, name, began, step.life)
				} else if life := r.KeyLife(name); life >= 0 {
					t.Fatalf("%s has %v left", name, life)
				}
			}
		}
		if options.Real && r.InfoNumber(0, scriptCalls) != calls+3 { // The first two are the new connection's greeting.
			t.Fatalf("they took %d script calls", r.InfoNumber(0, scriptCalls)-calls)
		}
	})
}

// wantMarks checks that node 0 has the lease's fence as the mark of each name.
func wantMarks(r *Servers, lease *redlock.Lease, names []string) {
	r.T.Helper()
	for _, name := range names {
		bucket := fmt.Sprintf("~%03x", crc32.ChecksumIEEE([]byte(name))%4096)
		stored, err := redis.Strings(r.Do(0, "HMGET", "_redlock:fences", bucket, "~bounds"), nil)
		Must(r.T, err)
		// The base, which is the second of the bounds, may cover a later grant too.
		if mark, fence := stored[0], fmt.Sprintf("%016d", lease.Fence()); mark != fence && (stored[1] + strings.Repeat("0", 16))[16:32] < fence {
			r.T.Fatalf("%s has the mark %s and the fence %d", name, mark, lease.Fence())
		}
	}
}

// Every sort of run, with different lives and kinds in one batch.
func TestMixedBatchesExcludeAndLeaveNothing(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	clients := r.Peers(2)
	var mu sync.Mutex
	last := map[string]*redlock.Lease{}
	Together(t, 200, func(i int) error {
		random, client := rand.New(rand.NewPCG(uint64(i), 0)), clients[i%2]
		life := func() time.Duration { return Patience + time.Duration(random.IntN(3))*time.Second }
		for range 6 {
			names, ttl := []string{fmt.Sprint("n", random.IntN(150))}, redlock.WithTTL(life())
			lock := client.Mutex(names[0], ttl).Lock
			switch random.IntN(4) {
			case 0:
				names = append(names, fmt.Sprint("m", random.IntN(50)))
				lock = client.MultiMutex(names, ttl).Lock
			case 1:
				lock = client.Semaphore(names[0], 1, ttl).Lock
			}
			lease, err := lock(Bounded(t))
			if err != nil {
				return err
			}
			mu.Lock()
			for _, name := range names {
				if before := last[name]; before != nil && (before.Err() == nil || before.Fence() >= lease.Fence()) {
					t.Errorf("%s: fence %d follows %d, whose Err is %v", name, lease.Fence(), before.Fence(), before.Err())
				}
				last[name] = lease
			}
			mu.Unlock()
			if err := errors.Join(lease.Extend(Bounded(t), life()), lease.Unlock(t.Context())); err != nil {
				return err
			}
		}
		return nil
	})
	r.AwaitClean()
	Eventually(t, "no name has a record", func() bool {
		fields, err := redis.Strings(r.Do(0, "HKEYS", "_redlock:fences"), nil)
		Must(t, err)
		return !slices.ContainsFunc(fields, func(field string) bool { return field != "record" && field[0] != '~' })
	})
}
