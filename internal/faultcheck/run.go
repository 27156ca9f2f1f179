// Package faultcheck tests the library's promises under faults. Client processes
// use every kind of lock on real servers while a seeded schedule breaks the
// servers, the network and the clients; package history then judges the record.
//
// The seed fixes the cluster and the schedule. It cannot fix the interleaving,
// so a failing seed may need a few tries to fail again.
package faultcheck

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
	"github.com/redlock/redlock/internal/history"
)

// Times are short, so that a few seconds hold many expiries and guards.
const (
	guard       = time.Second
	ttl         = 600 * time.Millisecond
	nodeTimeout = 300 * time.Millisecond
	clients     = 4
	// recovery is how long after healing a lease may take, on a loaded machine.
	recovery = 30 * time.Second
)

// Options describes one run.
type Options struct {
	Seed     uint64
	Duration time.Duration // For how long faults are started.
	// Client is the program that is run as each client. It must begin by calling BeClient.
	Client string
}

// A run is the state that faults act on.
type run struct {
	Options
	plan    plan
	cluster *cluster.Cluster
	busy    []sync.Mutex // By node; held while its process is being faulted.
	clients []*clientProcess
	ledger  *Ledger

	mu      sync.Mutex
	applied []fault
	fail    context.CancelCauseFunc
}

// Run carries out one run and judges it. An error means that there is no verdict,
// or that a client crashed; broken promises are in the Result.
func Run(ctx context.Context, opts Options) (result Result, err error) {
	r := &run{Options: opts, plan: newPlan(opts.Seed, opts.Duration)}
	ctx, r.fail = context.WithCancelCause(ctx)
	defer r.fail(nil)
	defer func() {
		if err != nil {
			err = fmt.Errorf("seed %d: %w", opts.Seed, err)
		}
	}()

	r.busy = make([]sync.Mutex, r.plan.nodes)
	if r.cluster, err = cluster.Start(r.plan.nodes, cluster.Options{Real: true, Args: cluster.Evicting(r.plan.policy)}); err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, r.cluster.Close()) }()
	if err := r.bootstrap(ctx); err != nil {
		return Result{}, err
	}
	if r.ledger, err = openLedger(); err != nil {
		return Result{}, err
	}
	defer r.ledger.close()

	if err := r.exercise(ctx); err != nil {
		return Result{}, err
	}
	return r.result(r.ledger.history()), nil
}

func clientConfig(nodes []string) redlock.Config {
	return redlock.Config{
		Nodes: nodes, TTL: ttl, RestartGuard: guard, NodeTimeout: nodeTimeout,
		Logger: slog.New(slog.DiscardHandler),
	}
}

func (r *run) bootstrap(ctx context.Context) error {
	config := clientConfig(r.cluster.Addrs())
	config.NodeTimeout = recovery
	client, err := redlock.New(config)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Bootstrap(ctx)
}

// exercise runs the clients through the schedule, and on until all are served again.
func (r *run) exercise(ctx context.Context) error {
	for i := range clients {
		links, err := r.cluster.NewLinks()
		if err != nil {
			return err
		}
		c := &clientProcess{run: r, index: i, links: links}
		if err := c.start(); err != nil {
			return err
		}
		defer c.kill()
		r.clients = append(r.clients, c)
	}

	// Each fault undoes itself, so all is healed when the last one returns.
	var faults sync.WaitGroup
	for _, f := range r.plan.faults {
		if !sleep(ctx, f.at-r.ledger.clock.now()) {
			break
		}
		faults.Go(func() { r.apply(ctx, f) })
	}
	faults.Wait()

	r.ledger.markHealed()
	for start := time.Now(); time.Since(start) < recovery && sleep(ctx, 200*time.Millisecond); {
		if len(r.ledger.history().Starved()) == 0 {
			break
		}
	}
	return context.Cause(ctx)
}

func (r *run) apply(ctx context.Context, f fault) {
	f.at = r.ledger.clock.now()
	err := f.kind.inflict(r, f, func() { sleep(ctx, f.lasts) })
	switch {
	case errors.Is(err, errBusy):
	case err != nil:
		r.fail(fmt.Errorf("%v: %w", f, err))
	default:
		f.lasts = r.ledger.clock.now() - f.at
		r.mu.Lock()
		defer r.mu.Unlock()
		r.applied = append(r.applied, f)
	}
}

func (r *run) result(h history.History) Result {
	result := Result{
		Seed: r.Seed, Nodes: r.plan.nodes, Policy: r.plan.policy,
		Violations: history.Judge(h), Counts: count(h, r.applied), faults: r.applied,
	}
	result.Counts.Events["stale accesses refused"] = r.ledger.refusals()
	return result
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A clock is the start of a run in Unix nanoseconds. It reads the wall clock,
// which the clients share with each other and with the servers' expiry.
type clock int64

func (c clock) at(t time.Time) time.Duration { return time.Duration(t.UnixNano() - int64(c)) }

func (c clock) now() time.Duration { return c.at(time.Now()) }
