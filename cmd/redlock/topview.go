package main

// What top prints. The JSON names are a contract.

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redlock/redlock"
)

type demand struct {
	Time         time.Time    `json:"time"`
	Held         int          `json:"held"`    // Names.
	Callers      int          `json:"callers"` // Over all names.
	MostCallers  []demandView `json:"most_callers"`
	LongestWaits []demandView `json:"longest_waits"`
	OldestHolds  []demandView `json:"oldest_holds"`
	Deadlocks    cycles       `json:"deadlocks"`
	Error        string       `json:"error,omitempty"`

	err  error
	took time.Duration
}

// demandView is one name. Its holder is the oldest.
type demandView struct {
	Name        string       `json:"name"`
	NameBase64  []byte       `json:"name_base64,omitempty"`
	State       lockState    `json:"state"`
	Callers     int          `json:"callers"`
	LongestWait milliseconds `json:"longest_wait_ms"`
	OldestHold  milliseconds `json:"oldest_hold_ms"`
	Holders     int          `json:"holders"`
	Kind        redlock.Kind `json:"kind,omitempty"`
	Holder      string       `json:"holder,omitempty"`
	Next        string       `json:"next,omitempty"`
}

func viewDemand(locks []redlock.Status, limit uint) *demand {
	d := &demand{Time: time.Now().UTC()}
	views := make([]demandView, len(locks))
	for i, s := range locks {
		sure := !slices.ContainsFunc(s.Nodes, func(n redlock.NodeStatus) bool { return n.Guarded })
		v := demandView{Name: s.Name, NameBase64: unlessText(s.Name), State: stateOf(s.Held, s.Foreign, sure), Callers: s.Callers, Holders: len(s.Holders)}
		if len(s.Holders) > 0 {
			oldest := slices.MinFunc(s.Holders, func(a, b redlock.Holder) int { return a.Since.Compare(b.Since) })
			v.OldestHold, v.Kind, v.Holder = toMilliseconds(ageOf(oldest.Since)), oldest.Kind, oldest.Label
		}
		if len(s.Queue) > 0 && !s.WaitingSince.IsZero() {
			v.LongestWait, v.Next = toMilliseconds(ageOf(s.WaitingSince)), s.Queue[0]
		}
		if views[i], d.Callers = v, d.Callers+s.Callers; s.Held {
			d.Held++
		}
	}
	// Names that tie stay in their order.
	highest := func(has func(demandView) bool, measure func(demandView) milliseconds) []demandView {
		all := slices.DeleteFunc(slices.Clone(views), func(v demandView) bool { return !has(v) })
		slices.SortStableFunc(all, func(a, b demandView) int { return cmp.Compare(measure(b), measure(a)) })
		return all[:min(uint(len(all)), limit)]
	}
	d.MostCallers = highest(func(v demandView) bool { return v.Callers > 0 }, func(v demandView) milliseconds { return milliseconds(v.Callers) })
	d.LongestWaits = highest(func(v demandView) bool { return v.LongestWait > 0 }, func(v demandView) milliseconds { return v.LongestWait })
	d.OldestHolds = highest(func(v demandView) bool { return v.Holders > 0 }, func(v demandView) milliseconds { return v.OldestHold })
	return d
}

func (d *demand) headline() string {
	text := fmt.Sprintf("%s held, %s waiting, %s", count(d.Held, "name"), count(d.Callers, "caller"), count(len(d.Deadlocks), "deadlock"))
	if d.err != nil {
		return "NOT SURE: at least " + text
	}
	return text
}

func (d *demand) String() string {
	return strings.Join(append([]string{d.headline()}, d.tables(0, math.MaxInt/2)...), "\n") + "\n"
}

// tables returns their lines, with at most so many rows of each, and cut to a width unless that is 0.
func (d *demand) tables(width, rows int) (lines []string) {
	add := func(title string, t table, rows int, s squeeze) {
		if len(t) == 1 {
			return
		}
		if len(t)-1 > rows {
			title, t = fmt.Sprintf("%s (%d of %d rows)", title, rows, len(t)-1), t[:1+rows]
		}
		lines = append(append(lines, "", title), t.lines(s)...)
	}
	const moreForDeadlocks = 10 // They matter most, and are of little use in part.
	add("Deadlocks", d.Deadlocks.table(), rows+moreForDeadlocks, squeeze{width: width, needed: 4, loose: []int{1, 2, 3}})
	for i, views := range [][]demandView{d.MostCallers, d.LongestWaits, d.OldestHolds} {
		t := table{{"NAME", "CALLERS", "WAITED", "HELD", "KIND", "HOLDER", "NEXT"}}
		for _, v := range views {
			kind := string(v.Kind)
			if v.Holders > 1 {
				kind += " x" + strconv.Itoa(v.Holders)
			}
			t.add(v.Name, strconv.Itoa(v.Callers), v.LongestWait.String(), v.OldestHold.String(), cmp.Or(kind, string(v.State)), v.Holder, v.Next)
		}
		add([]string{"Most callers", "Longest waits", "Oldest holds"}[i], t, rows, squeeze{width: width, needed: 2, loose: []int{0, 5, 6}})
	}
	return lines
}

// fit returns the lines for a screen. D is nil before the first reading.
func (d *demand) fit(width, height int) []string {
	if d == nil {
		return []string{cut("asking the nodes", width)}
	}
	const errorLines = 3
	head, cause := wrap(d.Time.Local().Format(time.TimeOnly)+"  "+d.headline(), width), wrap(printable(d.Error), width)
	if hinted := head[len(head)-1] + "  (q quits)"; len(hinted) <= width {
		head[len(head)-1] = hinted
	}
	head = append(head, cause[:min(len(cause), errorLines)]...)
	var lines []string
	longest := max(len(d.MostCallers), len(d.LongestWaits), len(d.OldestHolds), len(d.Deadlocks.table()))
	for rows := min(height, longest); rows > 0 && (lines == nil || len(lines) > height); rows-- {
		lines = slices.Concat(head, d.tables(width, rows))
	}
	lines = lines[:min(len(lines), height)]
	for i, line := range lines {
		lines[i] = cut(line, width)
	}
	return lines
}
