// A client's goroutines: they take leases, watch them, and report what they see.
// The order of clock readings, calls and reports here is what keeps the judge
// from accusing a correct library, wherever the client is paused or killed.

package faultcheck

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/history"
)

const (
	// watchInterval is how often a holder looks at its lease.
	watchInterval = 5 * time.Millisecond
	// expiryGrain is the error in a node's expiry, with room to spare.
	expiryGrain = 3 * time.Millisecond
)

// A life is one client from its start to its death.
type life struct {
	Client   int
	Process  string // Unique to the life.
	Seed     uint64
	Clock    clock
	Settings settings
	Pace     int // A factor on the rests of the usual jobs.
}

// A host is what a client runs on.
type host interface {
	// awake returns once the client may run, and never if it is dead.
	awake()
	// trueTime converts what Lease.Until has just returned.
	trueTime(until time.Time) time.Time
	// crash ends the run with an error, and does not return.
	crash(err error)
}

// A worker is one goroutine of a client, doing one job over and over.
type worker struct {
	life
	host
	dice
	name   string
	locks  *redlock.Client
	ledger recorder
	serial int
	// staying ends when the client is to finish its work.
	staying context.Context
}

func (l life) jobs() []job {
	if l.Settings.Stray {
		return strayJobs
	}
	if l.Client >= clients {
		return guestJobs
	}
	all := slices.Clone(jobs)
	for i := range all {
		all[i].rest *= time.Duration(l.Pace)
	}
	if l.Settings.RollCall {
		return append(all, regularJobs...)
	}
	return append(all, homeJobs...)
}

// config takes the addresses of all nodes.
func (l life) config(addrs []string, ledger recorder) redlock.Config {
	config := l.Settings.config(addrs)
	if l.Settings.RollCall {
		config.Observer = l.observer(ledger)
	}
	return config
}

// A crew is the workers of one life.
type crew struct {
	life
	locks   *redlock.Client
	dismiss context.CancelFunc
	running sync.WaitGroup
}

// leave ends the jobs, waits out the short holds that the usual ones leave, and closes the client.
func (c *crew) leave() {
	c.dismiss()
	if c.running.Wait(); c.Client < clients {
		time.Sleep(ttl + expiryGrain)
	}
	c.locks.Close()
}

// startWorkers starts every job. They go on until they are dismissed, or for as long as the host lets them.
func (l life) startWorkers(h host, locks *redlock.Client, ledger recorder) *crew {
	staying, dismiss := context.WithCancel(context.Background())
	c := &crew{life: l, locks: locks, dismiss: dismiss}
	for i, job := range l.jobs() {
		w := &worker{life: l, host: h, name: fmt.Sprintf("%s/%d", l.Process, i), locks: locks, ledger: ledger, staying: staying}
		stream := fnv.New64()
		stream.Write([]byte(w.name))
		w.Rand = rand.New(rand.NewPCG(l.Seed, stream.Sum64()))
		c.running.Go(func() {
			sleep(staying, l.Settings.Errand.Idles)
			for sleep(staying, w.upTo(job.rest)) {
				w.awake()
				job.do(w)
			}
		})
	}
	return c
}

// fork returns a worker for another goroutine of the same job.
func (w *worker) fork() *worker {
	other := &worker{life: w.life, host: w.host, name: w.newID(), locks: w.locks, ledger: w.ledger, staying: w.staying}
	other.Rand = rand.New(rand.NewPCG(w.Uint64(), w.Uint64()))
	return other
}

// inParallel runs do n times, each on a fork, and waits for all.
func (w *worker) inParallel(n int, do func(w *worker, i int)) {
	var forks sync.WaitGroup
	for i := range n {
		fork := w.fork()
		forks.Go(func() { do(fork, i) })
	}
	forks.Wait()
	w.awake()
}

// label goes on every lock, and tells a reader which client a holder is.
func (w *worker) label() redlock.Option { return redlock.WithLabel(strconv.Itoa(w.Client)) }

func (w *worker) mutex(name string, opts ...redlock.Option) *redlock.Mutex {
	return w.locks.Mutex(name, append(opts, w.label())...)
}

func (w *worker) sleep(d time.Duration) {
	time.Sleep(d)
	w.awake()
}

// insist ends the run on an error that no fault excuses.
func (w *worker) insist(err error) {
	if err != nil {
		w.crash(err)
	}
}

// succeeded reports whether a lock call did, and insists that a failure is of a
// documented sort. Every call of the library that can wait ends here.
func (w *worker) succeeded(err error) bool {
	w.awake()
	w.hintAtGuard(err)
	dismissed := w.staying.Err() != nil && errors.Is(err, context.Canceled)
	refused := w.Settings.Stray && errors.Is(err, redlock.ErrInvalid)
	if !dismissed && !refused && !errors.Is(err, redlock.ErrHeld) && !errors.Is(err, redlock.ErrNoQuorum) && !errors.Is(err, redlock.ErrLost) &&
		!errors.Is(err, redlock.ErrNoLeader) && !errors.Is(err, context.DeadlineExceeded) {
		w.insist(err)
	}
	return err == nil
}

func (w *worker) newID() string {
	w.serial++
	return fmt.Sprintf("%s/%d", w.name, w.serial)
}

// A lockCall is Lock or one of its like.
type lockCall struct {
	do    lockFunc
	waits bool
}

type lockFunc func(context.Context) (*redlock.Lease, error)

func waiting(lock lockFunc) lockCall { return lockCall{lock, true} }

func trying(try lockFunc) lockCall { return lockCall{try, false} }

// A holding is a lease and its record.
type holding struct {
	*worker
	lease  *redlock.Lease
	record history.Lease
}

// take makes a call, of which record says what is known beforehand, and returns
// nil if it fails. Some waits are cut short, to leave withdrawals in flight.
func (w *worker) take(record history.Lease, minHold time.Duration, call lockCall) *holding {
	wait := 3 * time.Second
	if w.oneIn(5) {
		wait = w.upTo(50 * time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(w.staying, wait)
	defer cancel()
	if record.ID == "" {
		record.ID = w.newID()
	}
	record.Client, record.Waited, record.Asked = w.Client, call.waits, w.Clock.now()
	lease, err := call.do(ctx)
	if !w.succeeded(err) {
		return nil
	}
	record.Granted, record.Fence = w.Clock.now(), lease.Fence()
	if minHold > 0 {
		record.HeldUntil = record.Asked + minHold - time.Duration(maxDrift*float64(minHold)) - expiryGrain
	}
	h := &holding{w, lease, record}
	h.look()
	h.report()
	return h
}

// look notes what the lease claims now, and reports whether that is to be valid.
func (h *holding) look() bool {
	until, now := h.trueTime(h.lease.Until()), h.Clock.now()
	if h.lease.Err() != nil {
		return false
	}
	h.record.Seen, h.record.Promised = now, max(h.record.Promised, h.Clock.at(until))
	return true
}

func (h *holding) report() { h.insist(h.ledger.Lease(h.record, new(None))) }

// watch holds on for d, or until the lease is lost or the client leaves.
func (h *holding) watch(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end) && h.staying.Err() == nil; {
		h.sleep(min(watchInterval, time.Until(end)))
		promised := h.record.Promised
		if !h.look() {
			return
		}
		if h.record.Promised > promised+time.Millisecond {
			h.report()
		}
	}
}

// update reads the lock's register, watches for d, and writes. Like careless
// code, it writes even if the lease was lost, and leaves the rest to the fence.
func (h *holding) update(d time.Duration) {
	access := Access{Write: history.Write{Name: h.record.Names[0], Lease: h.record.ID}, Fence: h.record.Fence}
	var version int
	h.insist(h.ledger.Access(access, &version))
	h.watch(d)
	if version != refusedVersion {
		access.Base, access.Writing = version, true
		h.insist(h.ledger.Access(access, &version))
	}
}

// downgrade is reported first, since readers may come in at once. Some calls are cut
// short, to leave the nodes to be told in the background.
func (h *holding) downgrade() {
	h.look()
	h.record.Downgraded = h.Clock.now()
	h.report()
	ctx, cancel := h.sometimesBrief()
	defer cancel()
	h.succeeded(h.lease.Downgrade(ctx))
}

// proclaim sets the next version of a leader's value. Some calls are cut short, as in downgrade.
func (h *holding) proclaim() {
	ctx, cancel := h.sometimesBrief()
	defer cancel()
	var returned time.Duration
	if h.succeeded(h.lease.Proclaim(ctx, leaderValue{h.Client, len(h.record.Proclaimed) + 1, h.record.ID}.String())) {
		returned = h.Clock.now()
	}
	h.record.Proclaimed = append(h.record.Proclaimed, returned)
	h.report()
}

func (w *worker) sometimesBrief() (context.Context, context.CancelFunc) {
	wait := guard
	if w.oneIn(4) {
		wait = w.upTo(time.Millisecond)
	}
	return context.WithTimeout(context.Background(), wait)
}

// giveUp reports the end of the lease before it comes about.
func (h *holding) giveUp() {
	h.look()
	h.record.GivenUp = h.Clock.now()
	h.report()
}

func (h *holding) unlock() {
	h.giveUp()
	h.succeeded(h.lease.Unlock(context.Background()))
}

// detach returns the handle, or "" if the lease was lost.
func (h *holding) detach() string {
	h.giveUp()
	handle, err := h.lease.Detach()
	if h.succeeded(err) {
		h.record.Detached = true
		h.report()
	}
	return handle
}
