package main

// The report as Markdown, aligned so that it also reads well in a terminal.

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// columns gives the order and the headings. A table has those that its case measured.
var columns = []struct {
	metric  metric
	heading string
}{
	{capacity, "Capacity/s"}, {offered, "Offered/s"},
	{rate, "Cycles/s"}, {healthyRate, "Before"}, {kept, "% kept"}, {timeoutUsed, "Timeout ms"},
	{inUse, "Permits in use"}, {ofAllowed, "% of what the hold and a round trip allow"},
	{p50, "p50 ms"}, {p99, "p99 ms"}, {longest, "Max ms"}, {overhead, "Beyond the child, ms"},
	{oneRound, "% in one round"}, {worstOneRound, "Worst client's %"},
	{checkInCommands, "Commands a check-in"}, {checkInBytes, "Bytes a check-in"}, {checkInScripts, "Script µs a check-in"},
	{untilHeld, "Until held, ms"}, {longestScript, "Longest script ms"}, {commandsEach, "Commands a grant a node"},
	{roundTrips, "Round trips"}, {unevenness, "% off even"},
	{allocs, "Allocs"}, {clientCPU, "Client µs"}, {serverCPU, "Server µs"},
	{meanShardCPU, "Mean shard µs"}, {worstShardCPU, "Worst shard µs"}, {linkTime, "PING ms"},
	{toPromotion, "Crash to promotion, s"},
	{migration, "Migration ms"}, {longestGap, "Longest gap in grants, ms"}, {longestNameGap, "For one name, ms"},
	{failedLocks, "Failed locks"}, {failedUnlocks, "Failed unlocks"}, {secondHolders, "Second holders"}, {staleFences, "Fences that did not rise"},
	{granted, "% of free locks granted"}, {evictions, "Evictions/s"}, {holdersSeen, "% of holders seen"},
	{commands, "Commands/s a node"}, {lost, "Lost"}, {leaseBytes, "Bytes a lease"}, {coreShare, "Client % of a core"},
	{nodeShare, "A node's % of a core"}, {busiestSecond, "In its busiest second"}, {leaderless, "Said no leader"}, {cpuAlone, "Both, unwatched, µs"},
	{leaseClientCPU, "Client µs a lease a TTL"}, {leaseServerCPU, "Server µs a lease a TTL"},
	{heapBefore, "Heap MB early"}, {heapAfter, "Heap MB at end"},
	{goroutinesBefore, "Goroutines early"}, {goroutinesAfter, "Goroutines at end"}, {keysLeft, "Keys left"},
	{noQuorum, "ErrNoQuorum"}, {namesLocked, "Locked after Close"}, {inOrder, "% served in order"}, {peakHeap, "Peak heap MB"},
}

const legend = `A cycle is a lock and its unlock. Allocations and CPU time are for one cycle, the servers' summed over
the healthy nodes, or over a group's masters. Times are a cycle's, but on one hot name they are the wait for the lock.
A ratio above 1 is better than what its heading names. Spread is the range of the turns over their median.
Errors are totals.`

func writeMarkdown(w io.Writer, r *report) (err error) {
	fmt.Fprintf(w, "`%s` on %s: %s; %s; %s.\nMedians of %s, on %s unless a case says otherwise.\n\n%s\n",
		r.Command, r.Date, r.Machine, r.Server, strings.Join(r.Builds, ", "), r.Turns, r.Nodes, legend)
	for _, c := range r.Cases {
		fmt.Fprintf(w, "\n### %s\n\n%s.\n\n", c.Name, c.Title)
		switch {
		case c.Skipped != "":
			fmt.Fprintf(w, "Skipped: %s.\n", c.Skipped)
		case c.Failed != "":
			fmt.Fprintf(w, "**Failed:** %s\n", code(c.Failed))
		default:
			err = errors.Join(err, writeCase(w, c))
		}
	}
	return err
}

func writeCase(w io.Writer, c caseResult) error {
	var headings []string
	rows := make([][]string, len(c.Entrants))
	// addColumn leaves out one that would be empty.
	addColumn := func(heading string, cell func(entrantResult) string) {
		if !slices.ContainsFunc(c.Entrants, func(e entrantResult) bool { return cell(e) != "" }) {
			return
		}
		headings = append(headings, heading)
		for i, e := range c.Entrants {
			rows[i] = append(rows[i], cmp.Or(cell(e), "-"))
		}
	}
	addColumn("Entrant", func(e entrantResult) string { return e.Name })
	for _, column := range columns {
		addColumn(column.heading, func(e entrantResult) string {
			if value, ok := e.median(column.metric); ok {
				return grouped(value)
			}
			return ""
		})
		if column.metric == c.Ranks {
			addColumn(c.ratioColumn())
			addColumn("Spread", func(e entrantResult) string { return e.spread(c.Ranks) })
		}
	}
	addColumn("Errors", func(e entrantResult) string { return grouped(float64(e.Errors)) })
	err := writeTable(w, headings, rows)
	for _, e := range c.Entrants {
		if e.Errors > 0 {
			fmt.Fprintf(w, "\nFirst error of %s: %s\n", e.Name, code(e.FirstError))
		}
	}
	return err
}

// ratioColumn compares with the best peer, or with the first entrant if there is none.
func (c caseResult) ratioColumn() (heading string, cell func(entrantResult) string) {
	peers, base, found := c.bestPeer(c.Ranks)
	heading = "To best " + peers
	if !found && len(c.Entrants) > 1 {
		heading = "To " + c.Entrants[0].Name
		base, _ = c.Entrants[0].median(c.Ranks)
	}
	return heading, func(e entrantResult) string {
		value, _ := e.median(c.Ranks)
		switch {
		case value == 0 || base == 0:
			return ""
		case c.Ranks == rate:
			return ratio(value / base)
		}
		return ratio(base / value)
	}
}

func (e entrantResult) spread(m metric) string {
	values := e.values(m)
	median, _ := e.median(m)
	if len(values) < 2 || median == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f%%", 100*(slices.Max(values)-slices.Min(values))/median)
}

// writeTable aligns the first column to the left, and the rest to the right.
func writeTable(w io.Writer, headings []string, rows [][]string) error {
	align := tw.MakeAlign(len(headings), tw.AlignRight)
	align[0] = tw.AlignLeft
	table := tablewriter.NewTable(w, tablewriter.WithRenderer(renderer.NewMarkdown()),
		tablewriter.WithHeaderAutoFormat(tw.Off), tablewriter.WithAlignment(align))
	table.Header(headings)
	return errors.Join(table.Bulk(rows), table.Render())
}

// grouped writes three significant digits, or all that are before the point.
func grouped(value float64) string {
	decimals := 0
	if value != math.Trunc(value) {
		decimals = min(max(2-int(math.Floor(math.Log10(math.Abs(value)))), 0), 3)
	}
	return message.NewPrinter(language.English).Sprintf("%."+strconv.Itoa(decimals)+"f", value)
}

func ratio(value float64) string { return fmt.Sprintf("%.2fx", value) }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(float64(n)) + " " + noun
}

// code puts text in a code span, on one line.
func code(text string) string {
	return "`` " + strings.Join(strings.Fields(strings.ReplaceAll(text, "``", "` `")), " ") + " ``"
}
