// Faults after which correct clients must lock again within a stated time. Such a fault has
// the run to itself, so that no other one can be the cause of a wait.

package faultcheck

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/lab/history"
)

// The judge's figures, for a guard G of 1 s. They are not read from the library, so that a mistake there shows.
const (
	// interval is I, the check-in interval.
	interval = time.Second
	// afterLoss is the longest guard.
	afterLoss = guard + interval
	// afterRivalList is for a stray that could lock while the others were away. It hears of their older
	// list within I/2, its own entry lasts G + 2I from then, and they see that gone within I/2.
	afterRivalList = guard + 3*interval
)

// slack is added to each limit.
func (r *run) slack() time.Duration {
	if r.Simulated {
		return simulatedSlack
	}
	return realSlack
}

// A floor says which faults are under way. It is guarded by run.mu.
type floor struct {
	sharing int
	taken   bool // By an undisturbed fault, which may still wait for the others to end.
}

// poll returns false if the run ends first. A simulation cannot wait on a mutex, as its time would stand still.
func (r *run) poll(done func() bool) bool {
	for !done() {
		if !r.sleep(10 * ms) {
			return false
		}
	}
	return true
}

// onFloor reads or changes the floor.
func (r *run) onFloor(use func(*floor) bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return use(&r.floor)
}

// takeFloor waits for a fault's turn. It returns nil if the fault is to be skipped, which is so for one
// of the schedule that comes up during an undisturbed one.
func (r *run) takeFloor(kind *faultKind) (leave func()) {
	alone, weight := kind.is&undisturbed != 0, 1
	if alone {
		weight = 0
	}
	enter := func() bool {
		return r.onFloor(func(f *floor) bool {
			if f.taken {
				return false
			}
			f.taken, f.sharing = alone, f.sharing+weight
			return true
		})
	}
	waits := alone || kind.target == onGroup
	if waits && !r.poll(enter) || !waits && !enter() {
		return nil
	}
	if alone {
		r.poll(func() bool { return r.onFloor(func(f *floor) bool { return f.sharing == 0 }) })
		r.awaitService(r.ledger.clock.now(), recovery)
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.floor.taken, r.floor.sharing = r.floor.taken && !alone, r.floor.sharing-weight
	}
}

// awaitService returns when each client has been granted a lease after since, or when one has had none for longer than limit.
func (r *run) awaitService(since, limit time.Duration) {
	from := r.ledger.clock.now()
	r.poll(func() bool {
		oldest := r.ledger.longestUnserved()
		return oldest > since || r.ledger.clock.now() > max(oldest, from)+limit+ms
	})
}

// expectRecovery tells the judge that from now no client may wait longer than limit and the slack.
// It watches for more than an interval, since a client may only stop at its next check-in.
func (r *run) expectRecovery(cause string, limit time.Duration) {
	from := r.ledger.clock.now()
	limit += r.slack()
	r.awaitService(from+interval+lull, limit)
	r.ledger.markRecovery(history.Recovery{Cause: cause, Period: history.Period{From: from, To: r.ledger.clock.now()}, Limit: limit})
}

// longestUnserved is the earliest of the clients' latest grants.
func (l *Ledger) longestUnserved() time.Duration {
	return locked(l, func() time.Duration { return slices.Min(l.lastGrant[:clients]) })
}

func (l *Ledger) markRecovery(r history.Recovery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recoveries = append(l.recoveries, r)
}

// A Recovery is the longest that a correct client went without a lease after one fault.
type Recovery struct {
	Cause         string
	Waited, Limit time.Duration
}

func timeRecoveries(h history.History) (times []Recovery) {
	for _, r := range h.Recoveries {
		w := h.LongestWait(r)
		times = append(times, Recovery{r.Cause, w.To - w.From, r.Limit})
	}
	return times
}

func describeRecoveries(recoveries []Recovery) string {
	waits := map[string][]time.Duration{}
	for _, r := range recoveries {
		key := fmt.Sprintf("%s, with a limit of %v", r.Cause, r.Limit)
		waits[key] = append(waits[key], r.Waited)
	}
	text := fmt.Sprintf("%d recoveries judged; the longest wait of a client:", len(recoveries))
	for _, key := range slices.Sorted(maps.Keys(waits)) {
		text += fmt.Sprintf("\n  after %s: %s, of %d", key, spread(waits[key]), len(waits[key]))
	}
	return text
}
