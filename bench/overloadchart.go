package main

// The chart of overload: grants and their p99 against the load that was offered.

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

func drawOverloadChart(file string, r *report) error {
	if file == "" {
		return nil
	}
	useSansFont()
	grants, err := overloadPanel(r, rate, 1000, "Thousands of grants a second")
	if err != nil {
		return err
	}
	waits, err := overloadPanel(r, p99, 1, "p99 of the grants, ms")
	if err != nil {
		return err
	}
	grants.Title.Text = fmt.Sprintf("Calls with %v deadlines\n%s, %s", callDeadline, r.Server, r.Nodes)
	waits.Title.Text = "\n" + r.Machine
	canvas, err := draw.NewFormattedCanvas(10*vg.Inch, 4.5*vg.Inch, strings.ToLower(filepath.Ext(file))[1:])
	if err != nil {
		return err
	}
	tiles := plot.Align([][]*plot.Plot{{grants, waits}}, draw.Tiles{Rows: 1, Cols: 2, PadRight: 8}, draw.New(canvas))
	grants.Draw(tiles[0][0])
	waits.Draw(tiles[0][1])
	var image bytes.Buffer
	if _, err := canvas.WriteTo(&image); err != nil {
		return err
	}
	return os.WriteFile(file, image.Bytes(), 0o644)
}

func overloadPanel(r *report, m metric, unit float64, label string) (*plot.Plot, error) {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = "Thousands of calls offered a second", label
	p.X.Min, p.Y.Min, p.Legend.Top = 0, 0, true
	for _, s := range chartedSeries {
		points := r.against(r.mostGrants(s.entrant), m, unit)
		if len(points) == 0 {
			if s.entrant == ours.name {
				return nil, errors.New("--overload-chart: the run has no open-loop-* case of redlock to draw")
			}
			continue
		}
		line, dots, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width, dots.Color, dots.Shape = s.color, 2, s.color, draw.CircleGlyph{}
		p.Add(line, dots)
		p.Legend.Add(s.label, line)
	}
	p.Y.Max *= 1.2 // Room for the legend.
	return p, nil
}

// mostGrants names the entrant of a library that made the most grants over all open loops.
func (r *report) mostGrants(library string) (best string) {
	sums := map[string]float64{}
	for _, multiple := range offeredLoads {
		for _, e := range r.find(openLoopName(multiple)).Entrants {
			if grants, ok := e.median(rate); ok && strings.HasPrefix(e.Name, library) {
				if sums[e.Name] += grants; sums[e.Name] >= sums[best] {
					best = e.Name
				}
			}
		}
	}
	return best
}

// against returns an entrant's figures by the load that it was offered.
func (r *report) against(name string, m metric, unit float64) (points plotter.XYs) {
	for _, multiple := range offeredLoads {
		for _, e := range r.find(openLoopName(multiple)).Entrants {
			if y, ok := e.median(m); ok && e.Name == name {
				x, _ := e.median(offered)
				points = append(points, plotter.XY{X: x / 1000, Y: y / unit})
			}
		}
	}
	return points
}
