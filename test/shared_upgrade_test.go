package test

// One shared name, used by a client of the first release and by today's.

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

const mixedPermits = 5

// shareWithTheRelease has both versions fill the semaphore, each in turn and then
// together. Each of today's calls takes weight permits, by opts.
func shareWithTheRelease(t *testing.T, weight int, opts ...redlock.Option) {
	s := StartGuarded(t, 3, OldNodes())
	settings := driver.Settings{TTL: DefaultTTL, RestartGuard: DefaultTTL}
	old := released(t)(s, settings)
	client, _ := s.ConnectApart(settings.Config())
	pool := func(name string) (driver.Lock, *redlock.Semaphore) {
		return driver.Lock{Kind: redlock.KindSemaphore, Name: name, Permits: mixedPermits}, client.Semaphore(name, mixedPermits, opts...)
	}

	for _, oldFirst := range []int{0, mixedPermits - weight} {
		theirs, ours := pool(fmt.Sprint("pool after ", oldFirst))
		for range oldFirst {
			old.lock(theirs)
		}
		Obtain(t, ours.Lock)
		for range mixedPermits - weight - oldFirst {
			old.lock(theirs)
		}
		old.wantErr(driver.Request{Op: driver.Try, Lock: theirs}, redlock.ErrHeld)
		WantDenied(t, ours.TryLock, redlock.ErrHeld)
	}

	theirs, ours := pool("busy pool")
	var used permitCount
	Together(t, 4*mixedPermits, func(i int) (err error) {
		for turn := 0; turn < 8 && err == nil; turn++ {
			if i%2 == 0 {
				err = old.under(theirs, func(driver.Reply) error { return used.hold(1) })
			} else {
				err = ours.Do(Bounded(t), func(context.Context, *redlock.Lease) error { return used.hold(weight) })
			}
		}
		return err
	})
}

// A permitCount notices more than mixedPermits in use.
type permitCount struct{ inUse atomic.Int64 }

func (c *permitCount) hold(weight int) error {
	defer c.inUse.Add(-int64(weight))
	if n := c.inUse.Add(int64(weight)); n > mixedPermits {
		return fmt.Errorf("%d of %d permits are in use", n, mixedPermits)
	}
	time.Sleep(20 * time.Millisecond) // Room for an intruder.
	return nil
}

func TestBothVersionsTogetherNeverExceedASemaphore(t *testing.T) {
	t.Parallel()
	shareWithTheRelease(t, 1)
}

// The first release ends and begins seats, and leaves what today's version keeps beside them.
func TestReaderRisesAboveAWriterBetweenSeatsOfBothVersions(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, RealNodes)
	old, read := released(t)(s, driver.Settings{}), driver.Lock{Kind: redlock.KindRead, Name: "job"}
	var readers []LockFunc
	for _, client := range s.Peers(4) {
		readers = append(readers, client.RWMutex("job").RLock)
	}
	var ahead Clock
	ahead.Step(time.Hour)
	writer := s.ConnectOn(&ahead, redlock.Config{}).Mutex("job")

	first, second, theirs := Obtain(t, readers[0]), Obtain(t, readers[1]), old.lock(read)
	Unlock(t, first, second)
	old.must(driver.Request{Op: driver.Unlock, Lease: theirs.Lease})
	written := Lock(t, writer)
	Unlock(t, written)
	alone := Obtain(t, readers[2])
	old.lock(read)
	Must(t, alone.Extend(Bounded(t), time.Second))
	WantRising(t, written, Obtain(t, readers[3]))
}
