// Package faultcheck tests the library's promises under faults. Clients use every
// kind of lock while a seeded schedule breaks the servers, the network and the
// clients; package history then judges the record. The same jobs and faults run
// on real servers and processes, or in package sim on fake time.
//
// The seed fixes the cluster and the schedule. It cannot fix the interleaving,
// so a failing seed may need a few tries to fail again.
package faultcheck

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/lab/history"
)

// Times are short, so that a few seconds hold many expiries and guards.
const (
	guard       = time.Second
	ttl         = 600 * time.Millisecond
	nodeTimeout = 300 * time.Millisecond
	clients     = 4
	// uptime is how long a server has run, unless it was restarted.
	uptime = time.Hour
	// recovery is how long after healing a lease may take, on a loaded machine.
	recovery = 30 * time.Second
)

// Options describes one run.
type Options struct {
	Seed     uint64
	Duration time.Duration // For how long faults are started, on the run's own clock.
	// Limit, if set, is the real time after which no more faults are started.
	Limit     time.Duration
	Simulated bool
	// Topology is one of Topologies. The default is Plain. Groups and the cache cannot be simulated.
	Topology string
	// RollCall gives the run a guard that is long enough to end early, and scenes for faults.
	RollCall bool
	// Faults, if set, names the only kinds of fault to deal.
	Faults []string
	// Client is the program that is run as each client, or as the whole
	// simulation. It must begin by calling BeClient.
	Client string
}

// A run is the state that faults act on.
type run struct {
	Options
	plan    plan
	backend backend
	nodes   []node // The plain ones.
	groups  cluster.Groups
	busy    []sync.Mutex // By node; held while its process is being faulted.
	clients []*client
	stray   *client // It has no life between its faults, and no fault touches its links.
	ledger  *Ledger
	ended   time.Duration // When the clients were stopped.
	overdue atomic.Bool   // Limit has passed.

	mu      sync.Mutex
	applied []fault
	floor   floor
	backups map[node]cluster.Backup
	crashes []failover
	probes  []probe
	fail    context.CancelCauseFunc
	over    <-chan struct{} // Closed if the run fails or is cancelled.
}

// Run carries out one run and judges it. An error means that there is no verdict,
// or that a client crashed; broken promises are in the Result.
func Run(ctx context.Context, opts Options) (result Result, err error) {
	if _, err := opts.deck(); err != nil {
		return Result{}, err
	}
	if opts.Simulated {
		result, err = runSimulator(ctx, opts)
	} else {
		result, err = newRun(opts).on(ctx, new(realBackend))
	}
	if err != nil {
		return Result{}, fmt.Errorf("seed %d: %w", opts.Seed, err)
	}
	return result, nil
}

// newRun starts the time limit, so it must be called outside any bubble.
func newRun(opts Options) *run {
	r := &run{Options: opts, plan: newPlan(opts), backups: map[node]cluster.Backup{}}
	r.busy = make([]sync.Mutex, r.plan.nodes)
	if opts.Limit > 0 {
		time.AfterFunc(opts.Limit, func() { r.overdue.Store(true) })
	}
	return r
}

func (r *run) on(ctx context.Context, b backend) (result Result, err error) {
	ctx, r.fail = context.WithCancelCause(ctx)
	r.backend, r.over = b, ctx.Done()
	defer r.fail(nil)
	defer func() { err = errors.Join(err, b.close()) }()
	if r.nodes, err = b.startNodes(r); err != nil {
		return Result{}, err
	}
	if r.plan.cache {
		stop, err := r.fillCache(ctx)
		if err != nil {
			return Result{}, err
		}
		defer stop()
	}
	if err := r.bootstrap(ctx); err != nil {
		return Result{}, err
	}
	r.ledger = newLedger()
	if err := r.exercise(ctx); err != nil {
		return Result{}, err
	}
	return r.result(), nil
}

func (r *run) bootstrap(ctx context.Context) error {
	config := settings{Partitions: r.plan.partitions, RollCall: r.RollCall}.config(nil)
	config.NodeTimeout = recovery
	client, err := r.backend.connect(config)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Bootstrap(ctx)
}

// exercise runs the clients through the schedule, and on until all are served again.
func (r *run) exercise(ctx context.Context) error {
	computers := clients + 1
	if r.RollCall {
		computers = clients + guests
	}
	for i := range computers {
		c := &client{run: r, index: i}
		var err error
		if c.computer, c.links, err = r.backend.newComputer(); err == nil && i < clients {
			err = c.beginLife(settings{})
		}
		if err != nil {
			return err
		}
		defer c.kill()
		if i == strayIndex && !r.RollCall {
			r.stray = c
		} else {
			r.clients = append(r.clients, c)
		}
	}

	// Each fault undoes itself, so all is healed when the last one returns.
	var faults sync.WaitGroup
	for _, track := range r.plan.tracks {
		faults.Go(func() { r.follow(ctx, track) })
	}
	if r.plan.cache && !r.RollCall { // It would be a keeper that no scene can cut off.
		faults.Go(func() { r.tryFreeLocks(ctx) })
	}
	r.followSchedule(ctx, &faults)
	faults.Wait()

	r.ledger.markHealed()
	for start := time.Now(); time.Since(start) < recovery && sleep(ctx, 200*time.Millisecond); {
		if len(r.ledger.history().Starved()) == 0 {
			break
		}
	}
	r.ended = r.ledger.clock.now()
	return context.Cause(ctx)
}

// followSchedule starts each fault at its time. An undisturbed one takes as long as it needs, and puts off the rest.
func (r *run) followSchedule(ctx context.Context, faults *sync.WaitGroup) {
	var delay time.Duration
	for _, f := range r.plan.faults {
		if r.overdue.Load() || f.at+delay >= r.Duration || !sleep(ctx, f.at+delay-r.ledger.clock.now()) {
			return
		}
		if f.kind.is&undisturbed == 0 {
			faults.Go(func() { r.apply(f) })
			continue
		}
		r.apply(f)
		delay = max(delay, r.ledger.clock.now()-f.plannedEnd())
	}
}

// going reports whether there is time to start another fault.
func (r *run) going() bool { return r.ledger.clock.now() < r.Duration && !r.overdue.Load() }

// follow inflicts one fault after another, and leaves time between them for locks to find holders.
func (r *run) follow(ctx context.Context, track []fault) {
	for _, f := range track {
		if !sleep(ctx, guard) || !r.going() {
			return
		}
		r.apply(f)
	}
}

func (r *run) apply(f fault) {
	leave := r.takeFloor(f.kind)
	if leave == nil {
		return
	}
	defer leave()
	f.at = r.ledger.clock.now()
	err := f.kind.inflict(r, f, func() { r.sleep(f.lasts) })
	if refused, ok := errors.AsType[*refusal](err); ok {
		f.refused, err = refused.Error(), nil
	}
	switch {
	case errors.Is(err, errBusy), errors.Is(err, cluster.ErrNeedsClock):
	case errors.Is(err, cluster.ErrNeedsAtomic) && len(r.Faults) == 0: // It is an error if it was asked for by name.
	case err != nil:
		r.fail(fmt.Errorf("%v: %w", f, err))
	default:
		f.lasts = r.ledger.clock.now() - f.at
		r.mu.Lock()
		defer r.mu.Unlock()
		r.applied = append(r.applied, f)
	}
}

func (r *run) result() Result {
	h := r.ledger.history()
	h.Guards.Length, h.Guards.Interval, h.Guards.Shortest, h.Guards.Slack = longGuard, checkInterval, shortestGuard, r.slack()
	if r.Simulated && !r.RollCall { // Scenes leave no calm that outlasts their long leases.
		h.Calm, h.Patience, h.HeadStart = calms(r.applied, r.ended), patience, headStart
	}
	for _, f := range r.applied {
		if f.kind.is&forgets != 0 || f.kind.target == onGroup {
			h.Setbacks = append(h.Setbacks, history.Period{From: f.at, To: f.end()})
		}
		if f.kind.is&dropsKeys != 0 {
			h.KeyLosses = append(h.KeyLosses, history.Period{From: f.at, To: f.end()})
		}
		for _, invariant := range f.kind.excuses {
			h.Excuses = append(h.Excuses, history.Excuse{Invariant: invariant, Period: history.Period{From: f.at, To: f.end() + aftermath}})
		}
	}
	result := Result{Seed: r.Seed, Setup: r.plan.String(), Violations: history.Judge(h), Counts: count(h, r.applied)}
	result.Counts.Time, result.Counts.Failovers = r.ended, timeFailovers(r.crashes, h.Leases)
	result.Counts.Pauses, result.Counts.Recoveries = h.Guards.Pauses(), timeRecoveries(h)
	r.countCache(&result.Counts)
	result.Counts.Events["stale accesses refused"] = r.ledger.refusals()
	for _, f := range r.applied {
		if f.refused != "" {
			result.CutShort = append(result.CutShort, f.String()+": "+f.refused)
		}
	}
	result.Suspects = map[history.Invariant][]string{}
	for _, v := range firstOfEach(result.Violations) {
		result.Suspects[v.Invariant] = suspects(r.applied, v.At)
	}
	return result
}

// sleep is cut short if the run is over.
func (r *run) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-r.over:
		return false
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A clock is the start of a run in Unix nanoseconds. It reads true time: the
// wall clock that real processes share, or the fake time of a simulation.
type clock int64

func (c clock) at(t time.Time) time.Duration { return time.Duration(t.UnixNano() - int64(c)) }

func (c clock) now() time.Duration { return c.at(time.Now()) }
