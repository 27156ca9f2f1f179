//go:build unix

package main_test

// Demand and deadlocks, in top, status and doctor.

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/rivo/uniseg"

	"github.com/redlock/redlock"
)

type topJSON struct {
	Held, Callers int
	MostCallers   []topRowJSON `json:"most_callers"`
	LongestWaits  []topRowJSON `json:"longest_waits"`
	OldestHolds   []topRowJSON `json:"oldest_holds"`
	Deadlocks     [][]redlock.Wait
	Error         string
}

type topRowJSON struct {
	Name, State, Holder string
	Callers             int
}

// crowd has so many callers wait for a name until the test ends, and returns once the nodes show them.
func (r *rig) crowd(ctx context.Context, client *redlock.Client, name string, callers int, options ...redlock.Option) {
	for range callers {
		go client.Mutex(name, options...).Lock(ctx) //nolint:errcheck // Close ends it.
	}
	eventually(r.t, "the callers show", func() bool {
		status, err := client.Inspect(r.context(), name)
		return err == nil && status.Callers == callers
	})
}

const (
	hostileLabel = "web\x1b[2J\n1\u009b"
	wideName     = "注文:日本語"
)

// deadlock returns once the nodes show a cycle of two.
func (r *rig) deadlock() {
	client := r.client()
	a, err := client.Mutex("a", redlock.WithLabel(hostileLabel)).Lock(r.context())
	must(r.t, err)
	b, err := client.Mutex(wideName, redlock.WithLabel("worker")).Lock(r.context())
	must(r.t, err)
	r.crowd(a.Context(), client, wideName, 1, redlock.WithLabel(hostileLabel))
	r.crowd(b.Context(), client, "a", 1, redlock.WithLabel("worker"))
	eventually(r.t, "the cycle shows", func() bool {
		cycles, err := client.Deadlocks(r.context())
		return err == nil && len(cycles) == 1
	})
}

func TestTopRanksNamesAndPrintsOnceInAPipe(t *testing.T) {
	r := usedRig(t, 1)
	r.run(0, "top").prints("0 names held, 0 callers waiting, 0 deadlocks")
	r.run(0, "top", "--json").prints(`"most_callers": []`, `"deadlocks": []`)
	r.hold("old", redlock.WithLabel("batch"))
	r.hold("slow")
	r.hold("hot")
	r.do(0, "SET", "theirs", "x")
	client := r.client()
	r.crowd(t.Context(), client, "slow", 1)
	r.crowd(t.Context(), client, "theirs", 2)
	r.crowd(t.Context(), client, "hot", 40)
	names := func(rows []topRowJSON) (text string) {
		for _, row := range rows {
			text += fmt.Sprintf("%s %s %d;", row.Name, row.State, row.Callers)
		}
		return text
	}
	top := decode[topJSON](r.run(0, "top", "--json"))
	equal(t, "the totals", fmt.Sprint(top.Held, top.Callers), "4 43")
	equal(t, "most callers", names(top.MostCallers), "hot held 40;theirs foreign 2;slow held 1;")
	equal(t, "longest waits", names(top.LongestWaits), "slow held 1;theirs foreign 2;hot held 40;")
	equal(t, "oldest holds", names(top.OldestHolds), "old held 0;slow held 1;hot held 40;")
	r.run(0, "top", "--limit", "1").prints("Most callers", "Longest waits", "Oldest holds", "batch").omits("theirs", "\x1b")
	r.run(0, "top", "ho").prints("1 name held, 40 callers waiting").omits("slow")
	r.run(0, "status", "hot").prints("hot: held, 40 waiting", "and 39 more")

	r.run(64, "top", "--limit", "0").says("--limit")
	r.run(64, "top", "--interval", "0").says("--interval")
	r.run(64, "top", strings.Repeat("x", redlock.MaxNameLen+1)).says("the prefix")
	r.Node(0).Stop()
	r.run(69, "top").prints("NOT SURE").says("no quorum")
}

func TestTopAndDoctorShowADeadlockAsAlignedText(t *testing.T) {
	r := usedRig(t, 1)
	r.run(0, "doctor", "--json").prints(`"deadlocks": []`)
	r.deadlock()
	want := fmt.Sprint([][]redlock.Wait{{{Label: hostileLabel, Holds: "a", Wants: wideName}, {Label: "worker", Holds: wideName, Wants: "a"}}})
	for _, command := range []string{"top", "doctor"} {
		equal(t, command, fmt.Sprint(decode[topJSON](r.run(0, command, "--json").omits("\u009b")).Deadlocks), want)
		text := r.run(0, command).prints("1 deadlock", `"web\x1b[2J\n1\u009b"`).omits("\x1b", "\u009b").stdout.String()
		_, table, _ := strings.Cut(text, "CYCLE")
		lines := strings.Split("CYCLE"+table, "\n")
		for i, last := range []string{"WAITS FOR", wideName, "a"} {
			equal(t, "the last column of "+lines[i], uniseg.StringWidth(strings.TrimSuffix(lines[i], last)), strings.Index(lines[0], "WAITS FOR"))
		}
	}
	r.run(0, "top", "other").prints("0 deadlocks")
}

func TestTopTellsLongNamesApartOnANarrowTerminal(t *testing.T) {
	r := usedRig(t, 1)
	client, label := r.client(), redlock.WithLabel("checkout-api-7d9f8b6c5d-x2x4z:1")
	for i, name := range []string{"tenant:acme-corporation:stock:1001", "tenant:acme-corporation:stock:1002"} {
		r.hold(name, label)
		r.crowd(t.Context(), client, name, 2-i, label)
	}
	shell := r.shell().types("stty cols 80; " + binary + " top\n")
	shell.shows("Most callers", "HOLDER\r", "tenant:", "...", ":1001", "checkout", "x2x4z:1", ":1002").types("q").status(0)
	shell.types("stty cols 30; "+binary+" top\n").shows("3\r\ncallers waiting, 0 deadlocks", "CALLERS\r", ":1001", ":1002").types("q").status(0)
}

func TestTopIsLiveOnATerminalAndLeavesItAsItWas(t *testing.T) {
	r := usedRig(t, 1)
	shell := r.shell().types("TERM=xterm "+binary+" top --interval 0.1\n").shows("\x1b[?1049h", "0 names held")
	r.hold(strings.Repeat("長", 300), redlock.WithLabel(hostileLabel))
	shell.shows("1 name held", "長長...", `"web\x1b[2J`)
	r.Node(0).Stop()
	shell.shows("NOT SURE", "no quorum").types("q").shows("\x1b[?1049l").status(0).omits("\x1b[2J")
	for line := range strings.Lines(shell.stdout.String()) {
		if row, _, _ := strings.Cut(line, "\x1b"); uniseg.StringWidth(row) >= 200 {
			t.Errorf("this is wider than the terminal: %s", row)
		}
	}
	r.onTerminal(binary, "top").shows("NOT SURE").types(ctrlC).exits(0).omits("\x1b")
}
