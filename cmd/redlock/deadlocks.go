package main

// Cycles of waits, as top and doctor print them. The JSON names are a contract.

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/redlock/redlock"
)

type waitView struct {
	Label       string `json:"label"`
	Holds       string `json:"holds"`
	Wants       string `json:"wants"`
	HoldsBase64 []byte `json:"holds_base64,omitempty"`
	WantsBase64 []byte `json:"wants_base64,omitempty"`
}

type cycles [][]waitView

// viewCycles takes those that have a name with that prefix.
func viewCycles(found [][]redlock.Wait, prefix string) cycles {
	views := cycles{}
	for _, cycle := range found {
		if !slices.ContainsFunc(cycle, func(w redlock.Wait) bool {
			return strings.HasPrefix(w.Holds, prefix) || strings.HasPrefix(w.Wants, prefix)
		}) {
			continue
		}
		var waits []waitView
		for _, w := range cycle {
			waits = append(waits, waitView{w.Label, w.Holds, w.Wants, unlessText(w.Holds), unlessText(w.Wants)})
		}
		views = append(views, waits)
	}
	return views
}

func (all cycles) table() table {
	t := table{{"CYCLE", "CALLER", "HOLDS", "WAITS FOR"}}
	for i, cycle := range all {
		for _, w := range cycle {
			t.add(strconv.Itoa(i+1), w.Label, w.Holds, w.Wants)
		}
	}
	return t
}

// checkup is a diagnosis of the nodes, and the deadlocks on them.
type checkup struct {
	*diagnosis
	Deadlocks cycles `json:"deadlocks"` // Null if the nodes could not tell.
}

func withDeadlocks(ctx context.Context, client *redlock.Client, d *diagnosis) checkup {
	c := checkup{diagnosis: d}
	if d.Spare < 0 { // The diagnosis says why, and asking would only take long.
		return c
	}
	if found, err := client.Deadlocks(ctx); err == nil {
		c.Deadlocks = viewCycles(found, "")
	}
	return c
}

func (c checkup) String() string {
	if len(c.Deadlocks) == 0 {
		return c.diagnosis.String()
	}
	return c.diagnosis.String() + "\n" + c.Deadlocks.table().String() + `
  problem: ` + count(len(c.Deadlocks), "deadlock") + `: the calls of a cycle wait for each other
  remedy:  end one of them, or take its lock away with 'redlock unlock --force NAME'; then make all take their locks in one order
`
}
