package main

// The figures that redlock aims for, judged from a report.

import "fmt"

// A source is one median of a report; see caseResult.best for the entrant.
type source struct {
	caseName, entrant string
	metric            metric
}

func (s source) in(r *report) (float64, bool) { return r.find(s.caseName).best(s.entrant, s.metric) }

// A target bounds a figure, or its ratio to another if over is set.
type target struct {
	what     string
	of, over source
	bound    bound
}

type bound struct {
	limit float64
	upper bool
}

func atLeast(limit float64) bound { return bound{limit, false} }
func atMost(limit float64) bound  { return bound{limit, true} }

func targets() []target {
	our := func(caseName string, m metric) source { return source{caseName, ours.name, m} }
	plain := func(what, caseName string, m metric, b bound) target {
		return target{what: what, of: our(caseName, m), bound: b}
	}
	against := func(what, caseName, entrant string, m metric, b bound) target {
		return target{what, our(caseName, m), source{caseName, entrant, m}, b}
	}
	within := func(what, caseName string, m, over metric, b bound) target {
		return target{what, our(caseName, m), our(caseName, over), b}
	}
	return []target{
		against("Rate over the best redsync's", "goroutines-1", peerLibrary, rate, atLeast(1)),
		against("Rate over the best redsync's", "goroutines-16", peerLibrary, rate, atLeast(2)),
		against("Rate over the best redsync's", "goroutines-256", peerLibrary, rate, atLeast(4)),
		plain("Allocations a cycle", "goroutines-256", allocs, atMost(25)),
		{"Rate over that of 256 goroutines", our("goroutines-4096", rate), our("goroutines-256", rate), atLeast(0.8)},
		against("Rate over that without the guard", "guard", unguarded.name, rate, atLeast(0.95)),
		within("Rate over that when healthy", "hung-soak", rate, healthyRate, atLeast(1)),
		within("Heap at the end over early in the hang", "hung-soak", heapAfter, heapBefore, atMost(1.2)),
		within("Goroutines at the end over early in the hang", "hung-soak", goroutinesAfter, goroutinesBefore, atMost(1.2)),
		plain("Keys left on the woken nodes", "hung-soak", keysLeft, atMost(0)),
		against("A mutex's rate over a read lock's", "kinds-1", reader.name, rate, atMost(2)),
		against("A mutex's rate over a permit's", "kinds-1", permit(10).name, rate, atMost(2)),
		against("A mutex's rate over a read lock's", "kinds-256", reader.name, rate, atMost(2)),
		against("A mutex's rate over a permit's", "kinds-256", permit(10).name, rate, atMost(2)),
		against("Rate of 100 mutexes over a MultiMutex's", "multi-100", multi(100).name, rate, atMost(1)),
		against("Rate over redsync's, default retries", "hot-8", defaultRetries, rate, atLeast(1)),
		against("Rate over redsync's, tuned retries", "hot-8", tunedRetries, rate, atLeast(1)),
		against("p99 wait over redsync's, default retries", "hot-8", defaultRetries, p99, atMost(0.1)),
		against("p99 wait over redsync's, tuned retries", "hot-8", tunedRetries, p99, atMost(0.1)),
		plain("Worst client's share, % off even", "hot-8", unevenness, atMost(10)),
		plain("Median, in round trips", "handoff", roundTrips, atMost(1.3)),
		plain("Commands a second on each node", "idle-waiters", commands, atMost(100)),
		plain("Leases lost", "leases-many", lost, atMost(0)),
		plain("Bytes a lease", "leases-many", leaseBytes, atMost(1024)),
		plain("Client CPU, % of a core", "leases-many", coreShare, atMost(10)),
		{"Goroutines over those with a tenth as many", our("leases-many", goroutinesAfter), our("leases-few", goroutinesAfter), atMost(1.2)},
		{"CPU a lease over that with a tenth as many", our("leases-many", leaseClientCPU), our("leases-few", leaseClientCPU), atMost(2)},
		plain("Milliseconds beyond the child's own", "run", overhead, atMost(20)),
	}
}

// judge returns a table row, or nil if the report lacks a figure.
func (t target) judge(r *report) []string {
	value, ok := t.of.in(r)
	text := grouped(value)
	if t.over != (source{}) {
		base, _ := t.over.in(r)
		value, ok = value/base, ok && base > 0
		text = ratio(value)
	}
	if !ok {
		return nil
	}
	side, met := "at least", value >= t.bound.limit
	if t.bound.upper {
		side, met = "at most", value <= t.bound.limit
	}
	verdict := "**missed**"
	if met {
		verdict = "met"
	}
	return []string{t.of.caseName, t.what, text, fmt.Sprintf("%s %v", side, t.bound.limit), verdict}
}
