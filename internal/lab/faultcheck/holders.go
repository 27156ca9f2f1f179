// The jobs of a run of the roll call. Only a lease that outlasts the pause can show that
// a guard ended too soon, so these keep long ones, and keep trying those of others.

package faultcheck

import (
	"fmt"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/history"
)

// longStay is the most that these jobs keep a lease.
const longStay = 2 * longGuard

var (
	guestJobs   = []job{{settleIn, 10 * ms}, {tryHomes, 300 * ms}}
	regularJobs = append([]job{{keepReading, 500 * ms}, {keepPermit, 500 * ms}, {keepPair, 500 * ms}}, guestJobs...)
)

// sceneNames is what only these jobs lock, but for the hoard.
var sceneNames = []string{homeOf(clients), homeOf(clients + 1), homeOf(clients + 2), "shelf", "dock", "{pair}a", "{pair}b"}

// homeOf is the name that a client or a guest keeps.
func homeOf(client int) string { return fmt.Sprint("home-", client) }

// An errand is how a guest differs from one that only keeps its name.
type errand struct {
	Idles  time.Duration // Between New and its first call.
	Hoards bool          // It first takes the names of the hoard.
	Leaves remnant
	Lasts  time.Duration
}

// A remnant is a key that must stay, though its client does not renew it.
type remnant string

const (
	aMinimumHold   remnant = "minimum hold"
	aDetachedLease remnant = "detached lease"
	anOpenLease    remnant = "lease left at Close"
)

// errandTakes is the most that a guest works before it unlocks or detaches.
const errandTakes = lull

func settleIn(w *worker) {
	name, e := homeOf(w.Client), w.Settings.Errand
	if e.Hoards {
		defer w.hoard()()
	}
	if e.Leaves == "" {
		w.use(on(history.Mutex, name), waiting(w.mutex(name, redlock.WithTTL(longGuard)).Lock), longStay/2+w.upTo(longStay/2))
		return
	}
	option, hold := redlock.WithTTL(e.Lasts), time.Duration(0)
	if e.Leaves == aMinimumHold {
		option, hold = redlock.WithMinHold(e.Lasts), e.Lasts
	}
	h := w.take(on(history.Mutex, name), hold, waiting(w.mutex(name, option).Lock))
	if h == nil {
		return
	}
	switch h.watch(w.upTo(errandTakes)); e.Leaves {
	case aMinimumHold:
		h.unlock()
	case aDetachedLease:
		h.detach()
	case anOpenLease:
		h.watch(time.Hour)
	}
	<-w.staying.Done()
}

// hoardSize is more than one batch can write back.
const hoardSize = 300

func hoardName(i int) string { return fmt.Sprint("hoard-", i) }

// hoard takes all of those names. It looks at each only at the start and the end, as watching so many would be slow.
func (w *worker) hoard() (release func()) {
	held := make([]*holding, hoardSize)
	w.inParallel(hoardSize, func(w *worker, i int) {
		held[i] = w.take(on(history.Mutex, hoardName(i)), 0, waiting(w.mutex(hoardName(i), redlock.WithTTL(longGuard)).Lock))
	})
	return func() {
		w.inParallel(hoardSize, func(_ *worker, i int) {
			if held[i] != nil {
				held[i].unlock()
			}
		})
	}
}

// tryHomes favours the guests' names, at which most scenes are aimed.
func tryHomes(w *worker) {
	name := homeOf(w.IntN(clients + guests))
	if w.oneIn(3) {
		name = homeOf(clients + w.IntN(guests))
	} else if w.oneIn(4) {
		name = hoardName(w.IntN(hoardSize))
	}
	w.use(on(history.Mutex, name), trying(w.mutex(name).TryLock), w.upTo(10*ms))
}

func keepReading(w *worker) {
	m := w.locks.RWMutex("shelf", redlock.WithTTL(longGuard), w.label())
	if w.Client == 0 {
		w.use(on(history.Writer, "shelf"), trying(m.TryLock), w.upTo(10*ms))
	} else {
		w.use(on(history.Reader, "shelf"), trying(m.TryRLock), w.upTo(longStay))
	}
}

// keepPermit leaves one client without.
func keepPermit(w *worker) {
	record := on(history.Permit, "dock")
	record.Permits, record.Weight = clients-1, 1
	w.use(record, trying(w.locks.Semaphore("dock", record.Permits, redlock.WithTTL(longGuard), w.label()).TryLock), w.upTo(longStay))
}

func keepPair(w *worker) {
	pair := []string{"{pair}a", "{pair}b"}
	w.use(on(history.Multi, pair...), waiting(w.locks.MultiMutex(pair, redlock.WithTTL(longGuard), w.label()).Lock), w.upTo(longStay))
}
