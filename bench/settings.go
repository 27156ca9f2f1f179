package main

// The command line, checked in full before a long run begins.

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/node"
)

type settings struct {
	cases    []string
	only     []string
	list     bool
	turn     time.Duration
	turns    int
	leases   int
	leaseTTL time.Duration
	soak     time.Duration
	keys     int
	guard    time.Duration
	fleet    int
	earlier  string

	nodes  []string // The user's own, or none.
	prefix string

	json, from, chart, overloadChart, cpuProfile string

	command string // Repeats the run. It leaves out the nodes, which may hold passwords.
}

// quickFlags are what --quick sets, unless they are given too.
var quickFlags = map[string]string{
	"turn": "60ms", "turns": "1", "leases": "2000", "lease-ttl": "1500ms", "soak": "1500ms", "keys": "50000",
	"guard": "6s", "fleet": "100", "only": "redlock,rueidis,AutoPipeline,floor",
}

const usage = `Measures redlock beside redsync, on real servers that it starts for each turn.

  go -C bench run .                 every case, in about 40 minutes
  go -C bench run . --quick         every case, roughly, in about 8 minutes
  go -C bench run . --cases 'goroutines-*' --turn 2s --turns 7 --json run.json
  go -C bench run . --from run.json --chart chart.svg

With go -C, file names are relative to bench/.

`

func (s *settings) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	f.SortFlags = false
	f.Bool("quick", false, "one short turn of each case, smaller sizes, and only redsync's pipelining drivers")
	f.BoolVar(&s.list, "list", false, "list the cases")
	f.StringSliceVar(&s.cases, "cases", nil, "run only the cases with these `names`, in which * is a wildcard")
	f.StringSliceVar(&s.only, "only", nil, "run only the entrants whose names contain one of these `words`")
	f.DurationVar(&s.turn, "turn", 500*time.Millisecond, "length of a turn")
	f.IntVar(&s.turns, "turns", 3, "turns for each entrant")
	f.IntVar(&s.leases, "leases", 100_000, "leases held in leases-many and leases-restart; leases-few holds a tenth")
	f.DurationVar(&s.leaseTTL, "lease-ttl", 30*time.Second, "their TTL")
	f.DurationVar(&s.soak, "soak", 30*time.Second, "how long nodes hang in hung-soak")
	f.IntVar(&s.keys, "keys", 1_000_000, "other keys on each node in list")
	f.DurationVar(&s.guard, "guard", 30*time.Second, "the RestartGuard in reshard, and also the TTL in pause-* and fleet-*")
	f.IntVar(&s.fleet, "fleet", 1000, "clients in the larger of the fleet-* cases")
	f.StringVar(&s.earlier, "earlier", "301193b", "the `commit` that earlier-* compares with")
	f.StringArrayVar(&s.nodes, "nodes", nil, "load these `addresses` instead, skipping cases that set up or break servers")
	f.StringVar(&s.prefix, "prefix", "bench:", "put before every key; PREFIX_redlock:* stays on your nodes afterwards")
	f.StringVar(&s.json, "json", "", "save every turn's figures in this `file`")
	f.StringVar(&s.from, "from", "", "read figures from this JSON `file` instead of measuring")
	f.StringVar(&s.chart, "chart", "", "draw the goroutines-* cases in this .svg or .png `file`")
	f.StringVar(&s.overloadChart, "overload-chart", "", "draw the open-loop-* cases in this .svg or .png `file`")
	f.StringVar(&s.cpuProfile, "cpuprofile", "", "write a CPU profile of redlock's turns to this `file`")
	return f
}

// parseFlags returns no settings and no error after printing help.
func parseFlags(args []string, help io.Writer) (*settings, error) {
	s := &settings{command: "go -C bench run ."}
	f := s.flags()
	f.Usage = func() { fmt.Fprint(help, usage, f.FlagUsages()) }
	switch err := f.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		return nil, nil
	case err != nil:
		return nil, err
	case f.NArg() > 0:
		return nil, errors.New("there are only flags: choose cases with --cases, and quote a list that has spaces")
	}
	f.Visit(s.noteFlag)
	if quick, _ := f.GetBool("quick"); quick {
		for name, value := range quickFlags {
			if f.Changed(name) {
				continue
			}
			if err := f.Set(name, value); err != nil {
				return nil, err
			}
		}
	}
	s.nodes = strings.FieldsFunc(strings.Join(s.nodes, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if f.Changed("nodes") && len(s.nodes) == 0 {
		return nil, errors.New("--nodes is empty")
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	return s, nil
}

// noteFlag adds a flag to the command if it bears on the figures.
func (s *settings) noteFlag(f *pflag.Flag) {
	list, isList := f.Value.(pflag.SliceValue)
	switch {
	case f.Name == "nodes":
		s.command += " --nodes ..."
	case f.Name == "quick":
		s.command += " --quick"
	case isList:
		s.command += fmt.Sprintf(" --%s '%s'", f.Name, strings.Join(list.GetSlice(), ","))
	case quickFlags[f.Name] != "", f.Name == "earlier":
		s.command += fmt.Sprintf(" --%s %s", f.Name, f.Value)
	}
}

func (s *settings) check() error {
	for i, text := range s.nodes {
		if _, err := node.ParseAddress(text); err != nil {
			return fmt.Errorf("--nodes: node %d: %w", i+1, err)
		}
	}
	switch {
	case s.turn < time.Millisecond || s.soak < time.Millisecond:
		return errors.New("--turn and --soak must be at least 1ms")
	case s.turns < 1:
		return errors.New("--turns must be at least 1")
	case s.leases < 10:
		return errors.New("--leases must be at least 10")
	case min(s.leaseTTL, s.guard) < redlock.MinTTL:
		return fmt.Errorf("--lease-ttl and --guard must be at least %v", redlock.MinTTL)
	case s.fleet <= smallFleet:
		return fmt.Errorf("--fleet must be above %d", smallFleet)
	case s.keys < 0:
		return errors.New("--keys must not be negative")
	case s.prefix == "":
		return errors.New("--prefix must not be empty: it keeps the benchmark off other keys")
	case !drawable(s.chart) || !drawable(s.overloadChart):
		return errors.New("--chart and --overload-chart must name a .svg or .png file")
	}
	return nil
}

// drawable also accepts no file at all.
func drawable(file string) bool {
	return file == "" || slices.Contains([]string{".svg", ".png"}, strings.ToLower(filepath.Ext(file)))
}
