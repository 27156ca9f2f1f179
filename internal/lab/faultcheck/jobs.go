// What clients do with locks. Every client runs every job at once, so each name
// is contended across processes.

package faultcheck

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/history"
)

const ms = time.Millisecond

var (
	// setNames have one hash tag, which keeps them in one partition.
	setNames = []string{"{set}a", "{set}b", "{set}c"}
	// homeNames has one for each client.
	homeNames = [clients]string{"home-0", "home-1", "home-2", "home-3"}
	// names is all that the jobs lock.
	names = slices.Concat(setNames, homeNames[:], []string{"hot", "long", "fixed", "brief", "table", "pool", "leader", "cron", "relay"})
)

type job struct {
	do   func(*worker)
	rest time.Duration // The longest pause between two turns.
}

// homeJobs give way to those of holders.go in a run of the roll call.
var homeJobs = []job{{stayHome, 10 * ms}, {visit, 40 * ms}}

var jobs = []job{
	{contend, 40 * ms},
	{contend, 40 * ms}, // Twice, so that calls also queue inside a client.
	{outlastGuard, 50 * ms},
	{overstay, 50 * ms},
	{letExpire, 40 * ms},
	{readOrWrite, 50 * ms},
	{readTogether, 200 * ms},
	{usePermit, 50 * ms},
	{lockSet, 50 * ms},
	{lead, 50 * ms},
	{askWhoLeads, 100 * ms},
	{inspect, 100 * ms},
	{list, 1000 * ms},
	{runCron, 80 * ms},
	{startRelay, 100 * ms},
	{resumeRelay, 60 * ms},
	{forceUnlock, 1500 * ms},
	{revokeHolder, 1500 * ms},
	{observe, 2000 * ms},
	{watchName, 2000 * ms},
}

func on(kind history.Kind, names ...string) history.Lease {
	return history.Lease{Kind: kind, Names: names}
}

// either mostly waits, and sometimes only tries.
func (w *worker) either(lock, try lockFunc) lockCall {
	if w.oneIn(4) {
		return trying(try)
	}
	return waiting(lock)
}

// work is mostly brief, and now and then long enough to need renewal.
func (w *worker) work(long time.Duration) time.Duration {
	if w.oneIn(8) {
		return w.upTo(long)
	}
	return w.upTo(20 * ms)
}

// use takes a lock, works under it for d and unlocks. Shared locks do not write.
func (w *worker) use(record history.Lease, call lockCall, d time.Duration) {
	h := w.take(record, 0, call)
	if h == nil {
		return
	}
	if record.Kind == history.Reader || record.Kind == history.Permit {
		h.watch(d)
	} else {
		h.update(d)
	}
	h.unlock()
}

func (w *worker) useMutex(name string, d time.Duration, opts ...redlock.Option) {
	m := w.mutex(name, opts...)
	w.use(on(history.Mutex, name), w.either(m.Lock, m.TryLock), d)
}

func contend(w *worker) { w.useMutex("hot", w.upTo(3*ms)) }

// stayHome keeps the client's own name nearly always, through many renewals, so
// that whichever client a fault hits has a lease to lose.
func stayHome(w *worker) {
	name := homeNames[w.Client]
	w.use(on(history.Mutex, name), waiting(w.mutex(name, redlock.WithTTL(guard)).Lock), w.upTo(4*guard))
}

// visit tries the clients' own names, to be there the moment that one frees.
func visit(w *worker) {
	name := homeNames[w.IntN(clients)]
	w.use(on(history.Mutex, name), trying(w.mutex(name).TryLock), w.upTo(10*ms))
}

func outlastGuard(w *worker) { w.useMutex("long", w.work(2*guard), redlock.WithTTL(2*guard)) }

// overstay often lets a short lease run out, and unlocks when a rival has the key.
func overstay(w *worker) {
	const fixed = 150 * ms
	m := w.mutex("fixed", redlock.WithFixedTTL(fixed), redlock.WithMaxHold(2*fixed))
	h := w.take(on(history.Mutex, "fixed"), 0, w.either(m.Lock, m.TryLock))
	if h == nil {
		return
	}
	if w.oneIn(3) {
		h.watch(w.upTo(fixed))
		w.succeeded(h.lease.Extend(context.Background(), fixed))
	}
	h.update(w.upTo(3 * fixed))
	if h.lease.Err() != nil {
		w.sleep(w.upTo(fixed))
	}
	h.unlock()
}

// letExpire never unlocks, so each grant comes hard on the last one's expiry,
// where any error in the reckoning of validity shows.
func letExpire(w *worker) {
	const fixed = 150 * ms
	if h := w.take(on(history.Mutex, "brief"), 0, trying(w.mutex("brief", redlock.WithFixedTTL(fixed)).TryLock)); h != nil {
		h.update(2 * fixed)
		h.report()
	}
}

func readOrWrite(w *worker) {
	m := w.locks.RWMutex("table", w.label())
	if w.oneIn(2) {
		w.use(on(history.Reader, "table"), w.either(m.RLock, m.TryRLock), w.work(ttl))
		return
	}
	h := w.take(on(history.Writer, "table"), 0, w.either(m.Lock, m.TryLock))
	if h == nil {
		return
	}
	if h.update(w.work(ttl)); w.oneIn(2) {
		h.downgrade()
		h.watch(w.work(ttl))
	}
	h.unlock()
}

// readTogether has several goroutines call RLock at once, so that they share a seat.
// Each gives up waiting, or unlocks, in its own time.
func readTogether(w *worker) {
	w.inParallel(2+w.IntN(2), func(w *worker, _ int) {
		w.use(on(history.Reader, "table"), waiting(w.locks.RWMutex("table", w.label()).RLock), w.work(ttl))
	})
}

// usePermit mostly takes few permits, so that holders overlap, and sometimes all.
func usePermit(w *worker) {
	record := on(history.Permit, "pool")
	record.Permits = 4
	record.Weight = 1 + w.IntN(1+w.IntN(record.Permits))
	s := w.locks.Semaphore("pool", record.Permits, redlock.WithWeight(record.Weight), w.label())
	w.use(record, w.either(s.Lock, s.TryLock), w.work(ttl))
}

// lockSet takes one, two or all of setNames, in any order.
func lockSet(w *worker) {
	var set []string
	for _, i := range w.Perm(len(setNames))[:1+w.IntN(len(setNames))] {
		set = append(set, setNames[i])
	}
	if len(set) == 1 {
		w.useMutex(set[0], w.work(ttl))
		return
	}
	m := w.locks.MultiMutex(set, w.label())
	w.use(on(history.Multi, set...), w.either(m.Lock, m.TryLock), w.work(ttl))
}

func inspect(w *worker) {
	name, began := names[w.IntN(len(names))], w.Clock.now()
	if status, err := w.locks.Inspect(context.Background(), name); w.succeeded(err) && !status.Held {
		w.reportFree("Inspect", began, name)
	}
}

// list looks for the clients' own names, which are nearly always held.
func list(w *worker) {
	free, began := slices.Clone(homeNames[:]), w.Clock.now()
	for status, err := range w.locks.List(context.Background(), strings.TrimSuffix(homeNames[0], "0")) {
		if !w.succeeded(err) {
			return
		}
		free = slices.DeleteFunc(free, func(name string) bool { return name == status.Name })
	}
	w.awake()
	w.reportFree("List", began, free...)
}

func (w *worker) reportFree(call string, began time.Duration, names ...string) {
	ended := w.Clock.now()
	for _, name := range names {
		w.insist(w.ledger.Vacancy(history.Vacancy{Name: name, Call: call, Began: began, Ended: ended}, new(None)))
	}
}

// runCron holds past its TTL, but within the guard: nodes that forget keep no more.
func runCron(w *worker) {
	const hold = 300 * ms
	m := w.mutex("cron", redlock.WithTTL(2*hold/3), redlock.WithMinHold(hold))
	if h := w.take(on(history.Mutex, "cron"), hold, trying(m.TryLock)); h != nil {
		h.update(w.work(2 * hold))
		h.unlock()
	}
}

// relay does a leg of work, and mostly passes the lock on.
func (w *worker) relay(record history.Lease, call lockCall) {
	h := w.take(record, 0, call)
	if h == nil {
		return
	}
	if h.update(w.work(ttl)); w.oneIn(3) {
		h.unlock()
	} else if handle := h.detach(); handle != "" {
		w.insist(w.ledger.Offer(Handle{Lease: h.record.ID, Text: handle}, new(None)))
	}
}

func startRelay(w *worker) {
	w.relay(on(history.Mutex, "relay"), waiting(w.mutex("relay").Lock))
}

// resumeRelay races the other clients for the newest handle, or replays an older one.
func resumeRelay(w *worker) {
	var handles []Handle
	w.insist(w.ledger.Offers(None{}, &handles))
	if len(handles) == 0 {
		return
	}
	handle := handles[0]
	if w.oneIn(3) {
		handle = handles[w.IntN(len(handles))]
	}
	w.insist(w.ledger.Claim(handle, new(None)))
	record := on(history.Mutex, "relay")
	record.Resumes = handle.Lease
	w.relay(record, trying(func(ctx context.Context) (*redlock.Lease, error) {
		return w.mutex("relay").Resume(ctx, handle.Text)
	}))
}

// forceUnlock forces any name open.
func forceUnlock(w *worker) {
	name := names[w.IntN(len(names))]
	w.revoke(name, nil, func(ctx context.Context) error { return w.locks.ForceUnlock(ctx, name) })
}

// revokeHolder revokes one holder of any name. Often it first waits, so that the name may have another.
func revokeHolder(w *worker) {
	name, read := names[w.IntN(len(names))], w.Clock.now()
	status, err := w.locks.Inspect(context.Background(), name)
	if !w.succeeded(err) || len(status.Holders) == 0 {
		return
	}
	holder := status.Holders[w.IntN(len(status.Holders))]
	if w.oneIn(3) {
		w.sleep(w.upTo(ttl / 2))
	}
	w.revoke(name, &history.Target{Holder: w.identify(holder), Read: read}, func(ctx context.Context) error {
		return w.locks.Revoke(ctx, name, holder.ID)
	})
}

func (w *worker) identify(holder redlock.Holder) history.Holder {
	client, err := strconv.Atoi(holder.Label)
	w.insist(err)
	return history.Holder{Client: client, Fence: holder.Fence}
}

// revoke reports the call before it makes it, since the call excuses broken promises.
func (w *worker) revoke(name string, target *history.Target, call func(context.Context) error) {
	report := RevocationReport{ID: w.newID(), Process: w.Process}
	report.Name, report.Target, report.Began = name, target, w.Clock.now()
	w.insist(w.ledger.Revocation(report, new(None)))
	ctx, cancel := context.WithTimeout(context.Background(), w.upTo(2*guard))
	defer cancel()
	report.Succeeded = w.succeeded(call(ctx))
	report.Ended = w.Clock.now()
	w.insist(w.ledger.Revocation(report, new(None)))
}
