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

func (t table) String() string { return strings.Join(t.lines(0), "\n") + "\n" }

// lines aligns the cells by their width on a terminal. The widest of the loose columns are cut until all fit that width.
func (t table) lines(width int, loose ...int) []string {
	const gap, leastWidth = 2, 6
	cells, widths := make([][]string, len(t)), make([]int, len(t[0]))
	for i, row := range t {
		for j, cell := range row {
			cell = cmp.Or(printable(cell), blank)
			cells[i], widths[j] = append(cells[i], cell), max(widths[j], uniseg.StringWidth(cell))
		}
	}
	excess := gap*(len(widths)-1) - width
	for _, w := range widths {
		excess += w
	}
	for ; width > 0 && excess > 0; excess-- {
		widest := slices.MaxFunc(loose, func(a, b int) int { return widths[a] - widths[b] })
		widths[widest] = max(widths[widest]-1, min(widths[widest], leastWidth))
	}
	lines := make([]string, len(t))
	for i, row := range cells {
		for j, cell := range row {
			if cell = cut(cell, widths[j]); j < len(row)-1 {
				cell += strings.Repeat(" ", max(widths[j]-uniseg.StringWidth(cell), 0)+gap)
			}
			lines[i] += cell
		}
	}
	return lines
}

// cut shortens printable text to a width on a terminal, and shows that it has.
func cut(text string, width int) string {
	const more = "..."
	if uniseg.StringWidth(text) <= width {
		return text
	}
	return leading(leading(text, width-len(more))+more, width)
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
