package main

// The chart: cycles a second against goroutines, for redlock, the best redsync
// and the floor.

import (
	"errors"
	"fmt"
	"image/color"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

var chartedGoroutines = []int{1, 16, 256, 4096}

const barWidth vg.Length = 42

type series struct {
	entrant, label string
	color          color.Color
}

var chartedSeries = []series{
	{peerLibrary, "redsync, on its fastest driver", color.RGBA{0xe6, 0x9f, 0x00, 0xff}},
	{ours.name, "redlock, default Config", color.RGBA{0x00, 0x72, 0xb2, 0xff}},
	{floor.name, "bare SET and DEL (not a lock)", color.Gray{0xc8}},
}

func useSansFont() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
}

func drawChart(file string, r *report) error {
	if file == "" {
		return nil
	}
	useSansFont()
	p := plot.New()
	p.Title.Text = fmt.Sprintf("Lock and unlock on distinct names\n%s, %s; %s", r.Server, r.Nodes, r.Machine)
	p.Title.Padding = 12
	p.Y.Label.Text = "Thousands of cycles a second"
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs, p.Legend.Padding = true, true, 10, 3

	var cases []caseResult
	var names []string
	for _, n := range chartedGoroutines {
		if c := r.find(fmt.Sprint("goroutines-", n)); len(c.Entrants) > 0 {
			cases, names = append(cases, c), append(names, count(n, "goroutine"))
		}
	}
	if cases == nil {
		return errors.New("--chart: the run has no goroutines-* case to draw")
	}
	for i, s := range chartedSeries {
		if err := s.draw(p, cases, vg.Length(i-1)*barWidth); err != nil {
			return err
		}
	}
	p.NominalX(names...)
	p.X.Min, p.X.Max, p.Y.Max = -0.2, float64(len(cases))-0.8, p.Y.Max*1.12
	return p.Save(9*vg.Inch, 4.5*vg.Inch, file)
}

func (s series) draw(p *plot.Plot, cases []caseResult, offset vg.Length) error {
	var heights plotter.Values
	var captions plotter.XYLabels
	for i, c := range cases {
		value, ok := c.best(s.entrant, rate)
		if !ok {
			return fmt.Errorf("--chart: %s has no figure for %s", c.Name, s.entrant)
		}
		caption := fmt.Sprintf("%.1f", value/1000)
		if base, _ := c.best(peerLibrary, rate); s.entrant == ours.name && base > 0 {
			caption = ratio(value/base) + "\n" + caption
		}
		heights = append(heights, value/1000)
		captions.XYs = append(captions.XYs, plotter.XY{X: float64(i), Y: value / 1000})
		captions.Labels = append(captions.Labels, caption)
	}
	bars, err := plotter.NewBarChart(heights, barWidth-2)
	if err != nil {
		return err
	}
	bars.Color, bars.Offset, bars.LineStyle.Width = s.color, offset, 0
	labels, err := plotter.NewLabels(captions)
	if err != nil {
		return err
	}
	labels.Offset = vg.Point{X: offset, Y: 3}
	for i := range labels.TextStyle {
		labels.TextStyle[i].XAlign = text.XCenter
	}
	p.Add(bars, labels)
	p.Legend.Add(s.label, bars)
	return nil
}
