package redlock_test

// Readers share, each expires by itself, and neither side starves.

import (
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

func TestSimultaneousReadersAllWinAndTheWriterFollowsTheLast(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	clients := r.peers(4)
	var tries []lockFunc
	for i := range 100 {
		tries = append(tries, clients[i%3].RWMutex("doc").TryRLock)
	}
	readers := winners(t, redlock.ErrHeld, tries...)
	if len(readers) != len(tries) {
		t.Fatalf("%d of %d readers won", len(readers), len(tries))
	}
	letGo(t, readers[1:]...)
	denied(t, clients[3].RWMutex("doc").TryLock, redlock.ErrHeld)
	letGo(t, readers[0])
	writer := obtain(t, clients[3].Mutex("doc").Lock)
	for _, reader := range readers {
		succeeds(t, writer, reader)
	}
	letGo(t, writer)
	r.awaitClean()
}

func TestDeadReaderExpiresByItself(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string]bool{"came first": true, "came second": false}, func(t *testing.T, first bool) {
		r := newRig(t, 3, realNodes)
		clients := r.peers(3)
		order := []lockFunc{clients[0].RWMutex("doc", redlock.WithTTL(briefSpan)).RLock, clients[1].RWMutex("doc").RLock}
		living := 1
		if !first {
			slices.Reverse(order)
			living = 0
		}
		leases := []*redlock.Lease{obtain(t, order[0]), obtain(t, order[1])}
		must(t, clients[0].Close())

		awaitStatus(t, clients[2], "doc", func(status redlock.Status) bool {
			return len(status.Holders) == 1 && status.Holders[0].Fence == leases[living].Fence()
		})
		denied(t, clients[2].RWMutex("doc").TryLock, redlock.ErrHeld)
		letGo(t, leases[living])
		letGo(t, obtain(t, clients[2].RWMutex("doc").Lock))
		r.awaitClean()
	})
}

func TestLongReaderLeavesOnlyTheShortOnesTTLBehind(t *testing.T) {
	t.Parallel()
	clients := newRig(t, 3, realNodes).peers(2)
	long := obtain(t, clients[0].RWMutex("doc").RLock)
	short := obtain(t, clients[0].RWMutex("doc", redlock.WithFixedTTL(briefSpan)).RLock)
	letGo(t, long)
	succeeds(t, obtain(t, clients[1].RWMutex("doc").Lock), short)
}

func TestReadersAndWritersAreServedInOrderOfArrival(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	clients := r.peers(6)
	reader := obtain(t, clients[0].RWMutex("doc").RLock)
	var line []lockFunc
	for i, open := range []opener{openWriter, openReader, openReader, openWriter, openReader} {
		line = append(line, meanwhile(t, open(clients[1+i], "doc").lock))
		awaitLine(t, clients[0], "doc", 1+i)
	}
	denied(t, clients[0].RWMutex("doc").TryRLock, redlock.ErrHeld)

	previous := []*redlock.Lease{reader}
	for _, turn := range [][]lockFunc{line[:1], line[1:3], line[3:4], line[4:]} {
		letGo(t, previous...)
		var holders []*redlock.Lease
		for _, waiter := range turn {
			holders = append(holders, obtain(t, waiter))
			for _, lease := range previous {
				succeeds(t, holders[len(holders)-1], lease)
			}
		}
		previous = holders
	}
	letGo(t, previous...)
	r.awaitClean()
}

func TestWriterThatGivesUpLetsTheReadersBehindItIn(t *testing.T) {
	t.Parallel()
	clients := newRig(t, 3, realNodes).peers(3)
	obtain(t, clients[0].RWMutex("doc").RLock)
	writer := meanwhile(t, clients[1].RWMutex("doc").Lock)
	awaitLine(t, clients[0], "doc", 1)
	var readers []lockFunc
	for range 50 {
		readers = append(readers, meanwhile(t, clients[2].RWMutex("doc").RLock))
	}
	awaitLine(t, clients[0], "doc", 2)

	must(t, clients[1].Close())
	denied(t, writer, redlock.ErrClosed)
	for _, reader := range readers {
		obtain(t, reader)
	}
}

func TestWriterMayReadButReaderMayNotWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	doc := r.peers(1)[0].RWMutex("doc")
	writer := obtain(t, doc.Lock)
	inner, err := doc.TryRLock(writer.Context())
	must(t, err)
	letGo(t, writer, inner)

	reader := obtain(t, doc.RLock)
	_, err = doc.Lock(redlock.NewContext(bounded(t), reader))
	wantErr(t, err, redlock.ErrInvalid)
	must(t, reader.Err())
}

func TestReadersKeepOutAPlainSetNX(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	doc := r.peers(1)[0].RWMutex("doc")
	for readers := 1; readers <= 2; readers++ {
		obtain(t, doc.RLock)
		if r.tell(0, "SET", "doc", "theirs", "NX", "PX", time.Minute.Milliseconds()) != nil {
			t.Fatalf("another library took the lock from %d readers", readers)
		}
	}
}
