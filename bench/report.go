package main

// The figures of a run, as they are saved. The tables and the chart are
// worked out from this.

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/cpuid/v2"
)

type metric string

const (
	rate             metric = "cycles_per_s"
	healthyRate      metric = "healthy_cycles_per_s"
	p50              metric = "p50_ms"
	p99              metric = "p99_ms"
	longest          metric = "max_ms"
	overhead         metric = "overhead_ms"
	roundTrips       metric = "round_trips"
	unevenness       metric = "share_off_even_percent"
	allocs           metric = "allocs_per_cycle"
	clientCPU        metric = "client_us_per_cycle"
	serverCPU        metric = "server_us_per_cycle"
	commands         metric = "commands_per_s_per_node"
	coreShare        metric = "client_core_percent"
	leaseBytes       metric = "bytes_per_lease"
	leaseClientCPU   metric = "client_us_per_lease_per_ttl"
	leaseServerCPU   metric = "server_us_per_lease_per_ttl"
	lost             metric = "leases_lost"
	heapBefore       metric = "heap_early_mb"
	heapAfter        metric = "heap_end_mb"
	goroutinesBefore metric = "goroutines_early"
	goroutinesAfter  metric = "goroutines_end"
	keysLeft         metric = "keys_left"
	capacity         metric = "capacity_per_s"
	offered          metric = "offered_per_s"
	kept             metric = "rate_kept_percent"
	timeoutUsed      metric = "timeout_ms"
	noQuorum         metric = "no_quorum_errors"
	namesLocked      metric = "names_locked_after_close"
	inOrder          metric = "served_in_order_percent"
	inUse            metric = "permits_in_use"
	ofAllowed        metric = "of_allowed_percent"
	peakHeap         metric = "heap_peak_mb"
	meanShardCPU     metric = "mean_shard_us_per_cycle"
	worstShardCPU    metric = "worst_shard_us_per_cycle"
	toPromotion      metric = "crash_to_promotion_s"
	migration        metric = "migration_ms"
	longestGap       metric = "longest_gap_ms"
	longestNameGap   metric = "longest_gap_of_one_name_ms"
	failedLocks      metric = "failed_locks"
	failedUnlocks    metric = "failed_unlocks"
	secondHolders    metric = "second_holders"
	staleFences      metric = "fences_not_rising"
	checkInCommands  metric = "commands_per_check_in"
	checkInBytes     metric = "bytes_per_check_in"
	checkInScripts   metric = "script_us_per_check_in"
	linkTime         metric = "link_round_trip_ms"
	granted          metric = "free_locks_granted_percent"
	evictions        metric = "evictions_per_s"
	holdersSeen      metric = "holders_seen_percent"
	nodeShare        metric = "node_core_percent"
	busiestSecond    metric = "node_core_percent_busiest_second"
	leaderless       metric = "observers_without_leader"
	cpuAlone         metric = "cpu_us_per_cycle_unwatched"
	oneRound         metric = "one_round_percent"
	worstOneRound    metric = "worst_client_one_round_percent"
	longestScript    metric = "longest_script_ms"
	untilHeld        metric = "until_held_ms"
	commandsEach     metric = "commands_per_grant_per_node"
)

// better reports whether a is a better figure than b.
func (m metric) better(a, b float64) bool {
	if m == rate || m == healthyRate {
		return a > b
	}
	return a < b
}

// figures are one turn's.
type figures map[metric]float64

type report struct {
	Command string       `json:"command"`
	Date    string       `json:"date"`
	Machine string       `json:"machine"`
	Server  string       `json:"server"`
	Nodes   string       `json:"nodes"`
	Turns   string       `json:"turns"`
	Builds  []string     `json:"versions"`
	Cases   []caseResult `json:"cases"`
}

type caseResult struct {
	Name     string          `json:"name"`
	Title    string          `json:"title"`
	Ranks    metric          `json:"ranked_by"`
	Skipped  string          `json:"skipped,omitempty"`
	Failed   string          `json:"failed,omitempty"`
	Entrants []entrantResult `json:"entrants,omitempty"`
}

type entrantResult struct {
	Name       string    `json:"name"`
	Turns      []figures `json:"turns"`
	Errors     int       `json:"errors"` // Over all turns, warming up included.
	FirstError string    `json:"first_error,omitempty"`
}

func newReport(s *settings) *report {
	r := &report{
		Command: s.command,
		Date:    time.Now().Format(time.DateOnly),
		Machine: fmt.Sprintf("%s, %s, %s/%s", cpuid.CPU.BrandName, count(runtime.NumCPU(), "core"), runtime.GOOS, runtime.GOARCH),
		Nodes:   count(defaultNodes, "node") + " on the same machine",
		Turns:   fmt.Sprintf("%s of %v", count(s.turns, "alternating turn"), s.turn),
		Builds:  []string{runtime.Version()},
	}
	if len(s.nodes) > 0 {
		r.Nodes = count(len(s.nodes), "node") + " given by --nodes"
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			name := strings.Split(module.Path+"//", "/")[2]
			if slices.Contains([]string{"redsync", "redislock", "redigo", "go-redis", "rueidis"}, name) && !strings.HasSuffix(module.Path, "compat") {
				r.Builds = append(r.Builds, name+" "+module.Version)
			}
		}
	}
	return r
}

func loadReport(file string) (*report, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	r := new(report)
	if err := json.Unmarshal(data, r); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(r.Cases) == 0 {
		return nil, fmt.Errorf("%s has no cases: save a run with --json", file)
	}
	return r, nil
}

func (r *report) save(file string) error {
	if file == "" {
		return nil
	}
	data, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(data, '\n'), 0o644)
}

// failure names the cases that could not run, and redlock's errors.
func (r *report) failure() (err error) {
	for _, c := range r.Cases {
		if c.Failed != "" {
			err = errors.Join(err, fmt.Errorf("%s: %s", c.Name, c.Failed))
		}
		for _, e := range c.Entrants {
			if e.Errors > 0 && strings.HasPrefix(e.Name, ourLibrary) {
				err = errors.Join(err, fmt.Errorf("%s: %s: %s, first: %s", c.Name, e.Name, count(e.Errors, "error"), e.FirstError))
			}
		}
	}
	return err
}

// find returns an empty result for a case that was not run.
func (r *report) find(name string) caseResult {
	for _, c := range r.Cases {
		if c.Name == name {
			return c
		}
	}
	return caseResult{}
}

func (e entrantResult) values(m metric) (values []float64) {
	for _, turn := range e.Turns {
		if value, ok := turn[m]; ok {
			values = append(values, value)
		}
	}
	return values
}

func (e entrantResult) median(m metric) (float64, bool) {
	values := e.values(m)
	if len(values) == 0 {
		return 0, false
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2, true
}

// best returns the median of the entrant of that name, or else the best median
// among those whose names begin with it.
func (c caseResult) best(name string, m metric) (best float64, found bool) {
	for _, e := range c.Entrants {
		value, ok := e.median(m)
		if e.Name == name {
			return value, ok
		}
		if ok && strings.HasPrefix(e.Name, name) && (!found || m.better(value, best)) {
			best, found = value, true
		}
	}
	return best, found
}

// bestPeer returns the best median among the other libraries, and what to call its owner.
func (c caseResult) bestPeer(m metric) (name string, best float64, found bool) {
	best, found = c.best(peerLibrary, m)
	solo, hasSolo := c.best(soloLibrary, m)
	if !hasSolo {
		return peerLibrary, best, found
	}
	if !found || m.better(solo, best) {
		best = solo
	}
	return "peer", best, true
}
