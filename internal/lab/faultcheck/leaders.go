// The jobs that lead, and those that follow who leads or holds a lock.

package faultcheck

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/history"
)

// watchedNames have only exclusive holders, of which none is resumed.
var watchedNames = []string{"hot", "fixed", "leader"}

// A leaderValue is what a leader campaigns with, or proclaims.
type leaderValue struct {
	client, version int
	lease           string
}

func (v leaderValue) String() string { return fmt.Sprint(v.client, v.version, " ", v.lease) }

func (w *worker) parseValue(text string) (v leaderValue) {
	if _, err := fmt.Sscan(text, &v.client, &v.version, &v.lease); err != nil {
		w.crash(fmt.Errorf("no leader had the value %q: %w", text, err))
	}
	return v
}

// lead proclaims up to two values in its term.
func lead(w *worker) {
	record := on(history.Leader, "leader")
	record.ID = w.newID()
	h := w.take(record, 0, waiting(func(ctx context.Context) (*redlock.Lease, error) {
		return w.locks.Election("leader", w.label()).Campaign(ctx, leaderValue{w.Client, 0, record.ID}.String())
	}))
	if h == nil {
		return
	}
	for range w.IntN(3) {
		h.watch(w.upTo(20 * ms))
		h.proclaim()
	}
	h.update(w.upTo(ttl / 2))
	h.unlock()
}

func askWhoLeads(w *worker) {
	began := w.Clock.now()
	leader, err := w.locks.Election("leader").Leader(context.Background())
	if w.succeeded(err) {
		value := w.parseValue(leader.Value)
		sighting := history.Sighting{Name: "leader", Began: began, Ended: w.Clock.now(), Lease: value.lease, Version: value.version}
		w.insist(w.ledger.Sighting(sighting, new(None)))
	} else if errors.Is(err, redlock.ErrNoLeader) {
		w.reportFree("Leader", began, "leader")
	}
}

// observe follows the election for a while.
func observe(w *worker) {
	ctx, cancel := context.WithTimeout(context.Background(), w.upTo(2*guard))
	defer cancel()
	report := TermReport{ID: w.newID(), Name: "leader", Call: "Observe"}
	for leader := range w.locks.Election("leader").Observe(ctx) {
		if w.awake(); leader != (redlock.Leader{}) {
			value := w.parseValue(leader.Value)
			w.reportTerm(report, history.Holder{Client: value.client, Fence: leader.Fence}, value.version)
		}
	}
}

// watchName is brief, since the nodes serve a watched name by another path than the usual one.
func watchName(w *worker) {
	ctx, cancel := context.WithTimeout(context.Background(), w.upTo(guard))
	defer cancel()
	report := TermReport{ID: w.newID(), Name: watchedNames[w.IntN(len(watchedNames))], Call: "Watch"}
	for status, err := range w.locks.Watch(ctx, report.Name) {
		if !w.succeeded(err) {
			continue
		}
		for _, holder := range status.Holders {
			var value leaderValue
			if holder.Kind == redlock.KindElection {
				value = w.parseValue(holder.Value)
			}
			if isCertain(holder, status.Nodes) {
				w.reportTerm(report, w.identify(holder), value.version)
			}
		}
	}
}

// isCertain leaves out a holder that only may have a majority: a guarded node can show one that
// is long gone. A holder that comes without the nodes' views was announced by a majority.
func isCertain(holder redlock.Holder, views []redlock.NodeStatus) bool {
	showing := 0
	for _, view := range views {
		if !view.Guarded && slices.ContainsFunc(view.Holders, func(h redlock.Holder) bool { return h.ID == holder.ID }) {
			showing++
		}
	}
	return len(views) == 0 || 2*showing > len(views)
}

func (w *worker) reportTerm(report TermReport, holder history.Holder, version int) {
	report.Term = history.Term{Holder: holder, Version: version, At: w.Clock.now()}
	w.insist(w.ledger.Term(report, new(None)))
}
