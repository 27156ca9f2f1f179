package test

// Readers share, each expires by itself, and neither side starves.

import (
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestSimultaneousReadersAllWinAndTheWriterFollowsTheLast(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	clients := r.Peers(4)
	var tries []LockFunc
	for i := range 100 {
		tries = append(tries, clients[i%3].RWMutex("doc").TryRLock)
	}
	readers := Winners(t, redlock.ErrHeld, tries...)
	if len(readers) != len(tries) {
		t.Fatalf("%d of %d readers won", len(readers), len(tries))
	}
	Unlock(t, readers[1:]...)
	WantDenied(t, clients[3].RWMutex("doc").TryLock, redlock.ErrHeld)
	Unlock(t, readers[0])
	writer := Obtain(t, clients[3].Mutex("doc").Lock)
	for _, reader := range readers {
		WantAfter(t, writer, reader)
	}
	Unlock(t, writer)
	r.AwaitClean()
}

func TestDeadReaderExpiresByItself(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"came first": true, "came second": false}, func(t *testing.T, first bool) {
		r := Start(t, 3, RealNodes)
		clients := r.Peers(3)
		order := []LockFunc{clients[0].RWMutex("doc", redlock.WithTTL(ShortSpan)).RLock, clients[1].RWMutex("doc").RLock}
		living := 1
		if !first {
			slices.Reverse(order)
			living = 0
		}
		leases := []*redlock.Lease{Obtain(t, order[0]), Obtain(t, order[1])}
		Must(t, clients[0].Close())

		AwaitStatus(t, clients[2], "doc", func(status redlock.Status) bool {
			return len(status.Holders) == 1 && status.Holders[0].Fence == leases[living].Fence()
		})
		WantDenied(t, clients[2].RWMutex("doc").TryLock, redlock.ErrHeld)
		Unlock(t, leases[living])
		Unlock(t, Obtain(t, clients[2].RWMutex("doc").Lock))
		r.AwaitClean()
	})
}

func TestLongReaderLeavesOnlyTheShortOnesTTLBehind(t *testing.T) {
	t.Parallel()
	clients := Start(t, 3, RealNodes).Peers(2)
	long := Obtain(t, clients[0].RWMutex("doc").RLock)
	short := Obtain(t, clients[0].RWMutex("doc", redlock.WithFixedTTL(ShortSpan)).RLock)
	Unlock(t, long)
	WantAfter(t, Obtain(t, clients[1].RWMutex("doc").Lock), short)
}

func TestReadersAndWritersAreServedInOrderOfArrival(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	clients := r.Peers(6)
	reader := Obtain(t, clients[0].RWMutex("doc").RLock)
	var line []LockFunc
	for i, open := range []opener{openWriter, openReader, openReader, openWriter, openReader} {
		line = append(line, Meanwhile(t, open(clients[1+i], "doc").lock))
		AwaitLine(t, clients[0], "doc", 1+i)
	}
	WantDenied(t, clients[0].RWMutex("doc").TryRLock, redlock.ErrHeld)

	previous := []*redlock.Lease{reader}
	for _, turn := range [][]LockFunc{line[:1], line[1:3], line[3:4], line[4:]} {
		Unlock(t, previous...)
		var holders []*redlock.Lease
		for _, waiter := range turn {
			holders = append(holders, Obtain(t, waiter))
			for _, lease := range previous {
				WantAfter(t, holders[len(holders)-1], lease)
			}
		}
		previous = holders
	}
	Unlock(t, previous...)
	r.AwaitClean()
}

func TestWriterThatGivesUpLetsTheReadersBehindItIn(t *testing.T) {
	t.Parallel()
	clients := Start(t, 3, RealNodes).Peers(3)
	Obtain(t, clients[0].RWMutex("doc").RLock)
	writer := Meanwhile(t, clients[1].RWMutex("doc").Lock)
	AwaitLine(t, clients[0], "doc", 1)
	var readers []LockFunc
	for range 50 {
		readers = append(readers, Meanwhile(t, clients[2].RWMutex("doc").RLock))
	}
	AwaitLine(t, clients[0], "doc", 2)

	Must(t, clients[1].Close())
	WantDenied(t, writer, redlock.ErrClosed)
	for _, reader := range readers {
		Obtain(t, reader)
	}
}

func TestWriterMayReadButReaderMayNotWrite(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	doc := r.Peers(1)[0].RWMutex("doc")
	writer := Obtain(t, doc.Lock)
	inner, err := doc.TryRLock(writer.Context())
	Must(t, err)
	Unlock(t, writer, inner)

	reader := Obtain(t, doc.RLock)
	_, err = doc.Lock(redlock.NewContext(Bounded(t), reader))
	WantErr(t, err, redlock.ErrInvalid)
	Must(t, reader.Err())
}

func TestReadersKeepOutAPlainSetNX(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	doc := r.Peers(1)[0].RWMutex("doc")
	for readers := 1; readers <= 2; readers++ {
		Obtain(t, doc.RLock)
		if r.Do(0, "SET", "doc", "theirs", "NX", "PX", time.Minute.Milliseconds()) != nil {
			t.Fatalf("another library took the lock from %d readers", readers)
		}
	}
}
