package main

// A lock as status, list, watch and unlock print it. The JSON names are a contract.

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/redlock/redlock"
)

type lockState string

const (
	stateHeld    lockState = "held"
	stateFree    lockState = "free"
	stateForeign lockState = "foreign"
	stateUnknown lockState = "unknown"
)

type lockView struct {
	Name        string       `json:"name"`
	NameBase64  []byte       `json:"name_base64,omitempty"` // For a name that JSON cannot carry.
	State       lockState    `json:"state"`
	Held        bool         `json:"held"`
	Holders     []holderView `json:"holders"`
	Waiters     int          `json:"waiters"`
	Callers     int          `json:"callers"`
	Queue       []string     `json:"queue"`
	PermitsUsed int          `json:"permits_used,omitempty"`
	Permits     int          `json:"permits,omitempty"` // The largest size that a holder gives it.
	TimeLeft    milliseconds `json:"time_left_ms"`
	Nodes       []nodeView   `json:"nodes,omitempty"`
}

type holderView struct {
	ID       string       `json:"id"`
	Kind     redlock.Kind `json:"kind"`
	Label    string       `json:"label"`
	Value    string       `json:"value,omitempty"`
	Fence    uint64       `json:"fence"`
	TimeLeft milliseconds `json:"time_left_ms"`
	Nodes    int          `json:"nodes"`
	Since    time.Time    `json:"since"`
	Age      milliseconds `json:"age_ms"`
	Weight   int          `json:"weight,omitempty"`
	Permits  int          `json:"permits,omitempty"`
}

type nodeView struct {
	Addr     string       `json:"addr"`
	State    lockState    `json:"state"`
	Guarded  bool         `json:"guarded"`
	Holders  []holderView `json:"holders"`
	Waiters  int          `json:"waiters"`
	TimeLeft milliseconds `json:"time_left_ms"`
	Error    string       `json:"error,omitempty"`
}

func viewLock(s redlock.Status) lockView {
	view := lockView{
		Name: s.Name, NameBase64: unlessText(s.Name), State: stateOf(s.Held, s.Foreign, true), Held: s.Held,
		Holders: viewHolders(s.Holders), Waiters: s.Waiters, Callers: s.Callers, Queue: append([]string{}, s.Queue...), TimeLeft: toMilliseconds(s.TimeLeft),
	}
	for _, h := range s.Holders {
		view.PermitsUsed, view.Permits = view.PermitsUsed+h.Weight, max(view.Permits, h.Permits)
	}
	for _, n := range s.Nodes {
		view.Nodes = append(view.Nodes, nodeView{
			Addr: n.Addr, State: stateOf(n.Held, n.Foreign, n.Err == nil && !n.Guarded), Guarded: n.Guarded,
			Holders: viewHolders(n.Holders), Waiters: n.Waiters, TimeLeft: toMilliseconds(n.TimeLeft), Error: cause(n.Err),
		})
	}
	return view
}

// unlessText returns the bytes of a name that JSON cannot carry, and otherwise nil.
func unlessText(name string) []byte {
	if utf8.ValidString(name) {
		return nil
	}
	return []byte(name)
}

// stateOf is free only for a view that is sure to show every holder.
func stateOf(held, foreign, sure bool) lockState {
	switch {
	case foreign:
		return stateForeign
	case held:
		return stateHeld
	case sure:
		return stateFree
	}
	return stateUnknown
}

// doubt is for a lock that the nodes together cannot vouch for. No part of it then reads as free.
func (v *lockView) doubt() {
	v.State = stateUnknown
	for i := range v.Nodes {
		if v.Nodes[i].State == stateFree {
			v.Nodes[i].State = stateUnknown
		}
	}
}

func viewHolders(holders []redlock.Holder) []holderView {
	views := make([]holderView, len(holders))
	for i, h := range holders {
		views[i] = holderView{
			h.ID, h.Kind, h.Label, h.Value, h.Fence, toMilliseconds(h.TimeLeft), h.Nodes,
			h.Since.UTC(), toMilliseconds(ageOf(h.Since)), h.Weight, h.Permits,
		}
	}
	return views
}

// ageOf is 0 for a holder whose clock is ahead of ours.
func ageOf(since time.Time) time.Duration { return max(time.Since(since), 0) }

// permits is "2 of 5" for a semaphore, and otherwise empty.
func (v lockView) permits() string {
	if v.Permits == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d", v.PermitsUsed, v.Permits)
}

// firstWaiters names so many waiters at most, in order.
func (v lockView) firstWaiters(most int) string {
	var labels []string
	for _, label := range v.Queue[:min(len(v.Queue), most)] {
		labels = append(labels, cmp.Or(printable(label), blank))
	}
	if labels == nil {
		return ""
	}
	return someOf(labels, v.Callers)
}

// someOf lists the first of so many, and counts the rest.
func someOf(first []string, all int) string {
	text := strings.Join(first, ", ")
	if more := all - len(first); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func (v lockView) headline() string {
	text := printable(v.Name) + ": " + strings.Replace(string(v.State), string(stateForeign), "held by another program", 1)
	if v.Permits > 0 {
		text += ", " + v.permits() + " permits"
	}
	if v.Callers > 0 {
		text += fmt.Sprintf(", %d waiting", v.Callers)
	}
	return text
}

func (v lockView) String() string {
	text := v.headline() + "\n\n"
	if len(v.Holders) > 0 {
		text += holderTable(v.Holders).String() + "\n"
	}
	if v.Waiters > 0 {
		text += "Waiting, in order: " + v.firstWaiters(len(v.Queue)) + "\n\n"
	}
	nodes := table{{"NODE", "STATE", "HOLDER", "EXPIRES", "NOTE"}}
	for _, n := range v.Nodes {
		holder, note := count(len(n.Holders), "holder"), n.Error
		switch len(n.Holders) {
		case 0:
			holder = ""
		case 1:
			holder = n.Holders[0].Label
		}
		switch {
		case n.Guarded && len(n.Holders) > 0:
			note = cmp.Or(note, "may have forgotten other holders")
		case n.Guarded:
			note = cmp.Or(note, "may have forgotten a holder")
		case n.State == stateUnknown:
			note = cmp.Or(note, "shows no holder")
		}
		nodes.add(n.Addr, string(n.State), holder, n.TimeLeft.String(), note)
	}
	return text + nodes.String()
}

func holderTable(holders []holderView) table {
	t := table{{"HOLDER", "KIND", "PERMITS", "VALUE", "FENCE", "AGE", "EXPIRES", "NODES", "ID"}}
	for _, h := range holders {
		weight := ""
		if h.Weight > 0 {
			weight = strconv.Itoa(h.Weight)
		}
		t.add(h.Label, string(h.Kind), weight, h.Value, strconv.FormatUint(h.Fence, 10), h.Age.String(), h.TimeLeft.String(), strconv.Itoa(h.Nodes), h.ID)
	}
	return t.withoutEmpty("PERMITS", "VALUE")
}

// waitersInALine is how many are named where a lock has one line.
const waitersInALine = 5

type lockList []lockView

// String has a row for each holder. The first row of a lock names its waiters.
func (locks lockList) String() string {
	t := table{{"NAME", "KIND", "HOLDER", "FENCE", "AGE", "EXPIRES", "PERMITS", "WAITING", "NEXT"}}
	for _, lock := range locks {
		waiting, next := strconv.Itoa(lock.Callers), lock.firstWaiters(waitersInALine)
		if len(lock.Holders) == 0 {
			t.add(lock.Name, "", "", "", "", lock.TimeLeft.String(), "", waiting, next)
		}
		for _, h := range lock.Holders {
			t.add(lock.Name, string(h.Kind), h.Label, strconv.FormatUint(h.Fence, 10), h.Age.String(), h.TimeLeft.String(), lock.permits(), waiting, next)
			next = ""
		}
	}
	return t.withoutEmpty("PERMITS", "NEXT").String()
}

type revocation struct {
	Name    string       `json:"name"`
	Revoked []holderView `json:"revoked"` // As seen just before.
	byID    bool
}

func (r revocation) String() string {
	switch {
	case len(r.Revoked) == 0 && r.byID:
		return printable(r.Name) + ": not held by that holder, so nothing was changed\n"
	case len(r.Revoked) == 0:
		return printable(r.Name) + ": not held\n"
	}
	return fmt.Sprintf("%s: revoked %s\n\n%v", printable(r.Name), count(len(r.Revoked), "lease"), holderTable(r.Revoked))
}
