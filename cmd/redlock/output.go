package main

// Tables and JSON. Names and labels come from other programs, so neither form
// lets one drive the terminal.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rivo/uniseg"
	"github.com/spf13/cobra"
)

// blank fills a cell that has no value.
const blank = "-"

// printable returns text as it is if that is safe and unambiguous, and otherwise
// quoted, with escapes.
func printable(text string) string {
	if utf8.ValidString(text) && text == strings.TrimSpace(text) && !strings.HasPrefix(text, `"`) &&
		!strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

// table is rows of cells, the first of them the heading.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

// withoutEmpty removes the columns with those headings if they have no values.
func (t table) withoutEmpty(headings ...string) table {
	for _, heading := range headings {
		column := slices.Index(t[0], heading)
		if !slices.ContainsFunc(t[1:], func(row []string) bool { return row[column] != "" }) {
			for i := range t {
				t[i] = slices.Delete(t[i], column, column+1)
			}
		}
	}
	return t
}

func (t table) String() string { return strings.Join(t.lines(squeeze{}), "\n") + "\n" }

const columnGap = 2

// A squeeze says how a table is made to fit a terminal. The zero value leaves it whole.
type squeeze struct {
	width  int
	needed int   // How many of the first columns must stay.
	loose  []int // The columns that may be cut.
}

// apply returns the widths of the columns that stay. It leaves the last ones out before it makes a cell unreadable.
func (s squeeze) apply(whole []int) (widths []int) {
	const readable, least = 16, 6
	cutTo := func(columns, least int) (fits bool) {
		widths = slices.Clone(whole[:columns])
		loose := slices.DeleteFunc(slices.Clone(s.loose), func(column int) bool { return column >= columns })
		excess := columnGap*(columns-1) - s.width
		for _, w := range widths {
			excess += w
		}
		for ; excess > 0; excess-- {
			widest := slices.MaxFunc(loose, func(a, b int) int { return widths[a] - widths[b] })
			if widths[widest] <= least {
				return false
			}
			widths[widest]--
		}
		return true
	}
	if s.width == 0 {
		return whole
	}
	for columns := len(whole); columns > s.needed; columns-- {
		if cutTo(columns, readable) {
			return widths
		}
	}
	cutTo(s.needed, least)
	return widths
}

// lines aligns the cells by their width on a terminal.
func (t table) lines(s squeeze) []string {
	cells, widths := make([][]string, len(t)), make([]int, len(t[0]))
	for i, row := range t {
		for j, cell := range row {
			cell = cmp.Or(printable(cell), blank)
			cells[i], widths[j] = append(cells[i], cell), max(widths[j], uniseg.StringWidth(cell))
		}
	}
	widths = s.apply(widths)
	lines := make([]string, len(t))
	for i, row := range cells {
		for j, cell := range row[:len(widths)] {
			if cell = cut(cell, widths[j]); j < len(widths)-1 {
				cell += strings.Repeat(" ", max(widths[j]-uniseg.StringWidth(cell), 0)+columnGap)
			}
			lines[i] += cell
		}
	}
	return lines
}

// cut shortens printable text to a width on a terminal. It takes out the middle, as names often differ only at the end.
func cut(text string, width int) string {
	const more = "..."
	left := uniseg.StringWidth(text)
	if left <= width {
		return text
	}
	start := leading(text, (width-len(more))/2) + more
	for state, room := -1, max(width-uniseg.StringWidth(start), 0); left > room && text != ""; {
		var skipped int
		_, text, skipped, state = uniseg.FirstGraphemeClusterInString(text, state)
		left -= skipped
	}
	return leading(start+text, width)
}

// wrap breaks printable text into lines of a width, between words where it can.
func wrap(text string, width int) (lines []string) {
	for text != "" {
		line := cmp.Or(leading(text, width), text)
		if space := strings.LastIndexByte(text[:min(len(line)+1, len(text))], ' '); line != text && space > 0 {
			line = text[:space]
		}
		lines, text = append(lines, line), strings.TrimLeft(text[len(line):], " ")
	}
	return lines
}

// leading returns the whole characters at the start of text that fit a width.
func leading(text string, width int) string {
	for characters := uniseg.NewGraphemes(text); characters.Next(); {
		if width -= characters.Width(); width < 0 {
			end, _ := characters.Positions()
			return text[:end]
		}
	}
	return text
}

// format is the choice between text and JSON.
type format struct{ json bool }

func (f *format) addFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON")
}

// show prints a result: its fields as JSON, or else its String.
func (f *format) show(result fmt.Stringer) error {
	if !f.json {
		_, err := fmt.Fprint(os.Stdout, result)
		return err
	}
	encoded, err := json.MarshalIndent(result, "", "  ")
	if err != nil {
		return err
	}
	return printJSON(encoded)
}

// printJSON escapes what could drive a terminal, and ends the line.
func printJSON(encoded []byte) error {
	var text strings.Builder
	for _, r := range string(encoded) { // The encoder escapes only the C0 controls.
		if r == '\n' || strconv.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err := fmt.Fprintln(os.Stdout, text.String())
	return err
}

// milliseconds is a span that JSON shows as a number.
type milliseconds float64

func toMilliseconds(d time.Duration) milliseconds { return milliseconds(d.Microseconds()) / 1000 }

// String is rounded for reading, and empty for zero.
func (m milliseconds) String() string {
	d := time.Duration(m * milliseconds(time.Millisecond))
	switch {
	case d <= 0:
		return ""
	case d < time.Second:
		return fmt.Sprintf("%.1fms", float64(m))
	case d < time.Minute:
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}

// signed is String for a difference, which may be zero or below.
func (m milliseconds) signed() string {
	switch {
	case m > 0:
		return "+" + m.String()
	case m < 0:
		return "-" + (-m).String()
	}
	return "0"
}

// count is "1 node" or "2 nodes".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
