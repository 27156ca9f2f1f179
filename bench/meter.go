package main

// What a stretch of work costs this process and the servers.

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// cost holds running totals, or the difference of two readings.
type cost struct {
	seconds   float64
	clientCPU float64 // Seconds.
	serverCPU float64 // Seconds, over the healthy nodes.
	commands  float64 // Over the healthy nodes, those inside scripts included.
	allocs    float64
	eachCPU   []float64 // The parts of serverCPU.
}

// measure runs work, under the profiler if the turn is profiled.
func (t *turn) measure(work func()) (cost, error) {
	runtime.GC()
	before, err := t.rig.readCost()
	if err != nil {
		return cost{}, err
	}
	var took time.Duration
	err = t.profiles.during(func() {
		start := time.Now()
		work()
		took = time.Since(start)
	})
	after, readErr := t.rig.readCost()
	for i := range after.eachCPU {
		after.eachCPU[i] -= before.eachCPU[i]
	}
	return cost{
		seconds:   took.Seconds(),
		clientCPU: after.clientCPU - before.clientCPU,
		serverCPU: after.serverCPU - before.serverCPU,
		commands:  after.commands - before.commands - float64(len(t.rig.watched)), // Less the first reading's INFO.
		allocs:    after.allocs - before.allocs,
		eachCPU:   after.eachCPU,
	}, errors.Join(err, readErr)
}

func (r *rig) readCost() (c cost, err error) {
	for _, conn := range r.watched {
		info, err := readInfo(conn)
		if err != nil {
			return c, err
		}
		var cpu float64
		for field, total := range map[string]*float64{
			"used_cpu_sys": &cpu, "used_cpu_user": &cpu, "total_commands_processed": &c.commands,
		} {
			value, err := strconv.ParseFloat(info[field], 64)
			if err != nil {
				return c, fmt.Errorf("a node's INFO has no %s", field)
			}
			*total += value
		}
		c.serverCPU, c.eachCPU = c.serverCPU+cpu, append(c.eachCPU, cpu)
	}
	var usage syscall.Rusage
	err = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	c.clientCPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	c.allocs = float64(memory.Mallocs)
	return c, err
}

// liveBytes collects garbage, twice to empty sync.Pools, and returns what is left.
func liveBytes() float64 {
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc)
}

// withPeakHeap also records the most that work adds to the heap, garbage and the benchmark's own included.
func withPeakHeap(work workload) workload {
	return func(ctx context.Context, t *turn) error {
		before := liveBytes()
		watching, stop := context.WithCancel(ctx)
		peak := make(chan uint64)
		go func() {
			var most uint64
			heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
			for ; watching.Err() == nil; sleep(watching, 10*time.Millisecond) {
				metrics.Read(heap)
				most = max(most, heap[0].Value.Uint64())
			}
			peak <- most
		}()
		err := work(ctx, t)
		stop()
		t.figures[peakHeap] = max(float64(<-peak)-before, 0) / 1e6
		return err
	}
}

func (t *turn) recordCycles(completed int, c cost) {
	t.figures[rate] = 0
	if completed == 0 {
		return
	}
	n := float64(completed)
	t.figures[rate] = n / c.seconds
	t.figures[serverCPU] = c.serverCPU * 1e6 / n
	if t.rig.clustered() && len(c.eachCPU) > 0 {
		t.figures[meanShardCPU] = t.figures[serverCPU] / float64(len(c.eachCPU))
		t.figures[worstShardCPU] = slices.Max(c.eachCPU) * 1e6 / n
	}
	if t.rig.rtts == nil { // The proxies would count as the client.
		t.figures[clientCPU] = c.clientCPU * 1e6 / n
		t.figures[allocs] = c.allocs / n
	}
}

// recordIdle is for a stretch in which callers only wait.
func (t *turn) recordIdle(c cost) {
	nodes := float64(len(t.rig.watched))
	t.figures[commands] = c.commands / nodes / c.seconds
	t.figures[coreShare] = 100 * c.clientCPU / c.seconds
	t.figures[nodeShare] = 100 * c.serverCPU / nodes / c.seconds
}

func (t *turn) recordTimes(times []time.Duration) {
	if len(times) > 0 {
		t.figures[p50] = milliseconds(quantile(times, 0.5))
		t.figures[p99] = milliseconds(quantile(times, 0.99))
	}
}

// timeCalls repeats call for the length of a turn, and at least as often as there are turns.
func (t *turn) timeCalls(call func() error) {
	var times []time.Duration
	for begun := time.Now(); len(times) < t.turns || time.Since(begun) < t.turn; {
		start := time.Now()
		t.fail(call())
		times = append(times, time.Since(start))
	}
	t.recordTimes(times)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }
