package main

// Taking turns. Entrants alternate, so that a machine's moods fall on all alike,
// and nothing of one turn is still running when the next begins.

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
)

// patience bounds each wait for something that must happen. It outlasts the
// restart guard, which the user's own nodes may be under.
const patience = 45 * time.Second

type runner struct {
	*settings
	progress io.Writer
	profiles profiles
	server   string // The name and version of the servers.

	earlierDir string // Where the earlier commit is built, once a case has needed it.
}

// run measures the cases. If ctx ends, the report has those that were finished.
func (r *runner) run(ctx context.Context, cases []benchCase) *report {
	report := newReport(r.settings)
	defer func() { os.RemoveAll(r.earlierDir) }()
	for i, c := range cases {
		result := caseResult{Name: c.name, Title: c.title, Ranks: cmp.Or(c.ranks, rate)}
		start := time.Now()
		if len(r.nodes) > 0 && !c.nodes.plain() {
			result.Skipped = "it needs servers of its own"
		} else if err := r.runCase(ctx, c, &result); err != nil {
			result.Failed, result.Entrants = err.Error(), nil
		}
		fmt.Fprintf(r.progress, "[%d/%d] %s: %s\n", i+1, len(cases), c.name,
			cmp.Or(result.Skipped, result.Failed, time.Since(start).Round(100*time.Millisecond).String()))
		report.Cases = append(report.Cases, result)
		if ctx.Err() != nil {
			break
		}
	}
	report.Server = r.server
	return report
}

func (r *runner) runCase(ctx context.Context, c benchCase, result *caseResult) (err error) {
	entrants := slices.DeleteFunc(slices.Clone(c.entrants), func(e entrant) bool {
		named := func(word string) bool { return strings.Contains(e.name, strings.TrimSpace(word)) }
		return r.only != nil && !slices.ContainsFunc(r.only, named)
	})
	if len(entrants) == 0 {
		result.Skipped = "--only leaves no entrant"
		return nil
	}
	var members *cluster.Group // A group takes seconds to start, so short turns share one.
	if c.nodes.group != nil && !c.once {
		if members, err = cluster.StartGroup(*c.nodes.group); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, members.Close()) }()
	}
	for _, e := range entrants {
		result.Entrants = append(result.Entrants, entrantResult{Name: e.name})
	}
	turns := r.turns
	if c.once {
		turns = 1
	}
	for round := range turns {
		for place := range entrants {
			i := (round + place) % len(entrants)
			if err := r.runTurn(ctx, c, members, entrants[i], &result.Entrants[i]); err != nil {
				return fmt.Errorf("%s: %w", entrants[i].name, err)
			}
		}
	}
	return nil
}

func (r *runner) runTurn(ctx context.Context, c benchCase, members *cluster.Group, e entrant, result *entrantResult) error {
	if e.earlierCase != "" {
		return r.earlierTurn(ctx, e.earlierCase, result)
	}
	before := runtime.NumGoroutine()
	if e.adjust != nil {
		e.adjust(&c.nodes)
	}
	rig, err := openRig(ctx, r.settings, c.nodes, members)
	if err != nil {
		return err
	}
	r.server = rig.server
	t := &turn{settings: r.settings, rig: rig, entrant: e, id: rand.Text()[:6], figures: figures{}, result: result}
	if r.cpuProfile != "" && strings.HasPrefix(e.name, ourLibrary) {
		t.profiles = &r.profiles
	}
	err = errors.Join(c.work(ctx, t), ctx.Err(), rig.wake())
	for _, l := range t.lockers {
		l.Close()
	}
	if err = errors.Join(err, rig.close()); err != nil {
		return err
	}
	result.Turns = append(result.Turns, t.figures)
	if !eventually(ctx, patience, func() bool { return runtime.NumGoroutine() <= before }) {
		return fmt.Errorf("%d goroutines outlived the turn", runtime.NumGoroutine()-before)
	}
	return nil
}

// A turn is one entrant's time on fresh clients, and on fresh servers unless
// they are a shared group or the user's.
type turn struct {
	*settings
	rig      *rig
	entrant  entrant
	id       string    // Begins every name, so that no two turns share one.
	profiles *profiles // Nil unless this turn is profiled.
	lockers  []locker
	figures  figures

	mu     sync.Mutex
	result *entrantResult
}

// connect opens n clients, which are closed with the turn.
func (t *turn) connect(ctx context.Context, n int) ([]locker, error) {
	t.rig.clients = n
	for range n {
		l, err := t.entrant.open(ctx, t.rig)
		if err != nil {
			return nil, err
		}
		t.lockers = append(t.lockers, l)
	}
	return t.lockers[len(t.lockers)-n:], nil
}

// fail counts err, if there is one, and reports whether there was.
func (t *turn) fail(err error) bool {
	if err == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.result.Errors++; t.result.Errors == 1 {
		t.result.FirstError = err.Error()
	}
	return true
}

func eventually(ctx context.Context, limit time.Duration, ok func() bool) bool {
	for start := time.Now(); !ok(); sleep(ctx, 2*time.Millisecond) {
		if time.Since(start) > limit || ctx.Err() != nil {
			return false
		}
	}
	return true
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
