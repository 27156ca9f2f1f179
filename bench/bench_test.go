package main

// That the benchmark runs and compares rightly. Nothing here asserts a speed.

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/lab/cluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needServers(t *testing.T) {
	t.Helper()
	if _, err := cluster.ServerBinary(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

// everybody undoes the choice of entrants that --quick makes.
const everybody = "redlock,redsync,floor"

// bench runs the command, and returns its Markdown and its JSON.
func bench(t *testing.T, args ...string) (string, *report) {
	t.Helper()
	needServers(t)
	var out bytes.Buffer
	file := filepath.Join(t.TempDir(), "run.json")
	must(t, execute(t.Context(), append(args, "--quick", "--json", file), &out, io.Discard))
	r, err := loadReport(file)
	must(t, err)
	return out.String(), r
}

func TestSavedRunGivesTheSameTablesAndAChart(t *testing.T) {
	dir := t.TempDir()
	profile, saved, chart := filepath.Join(dir, "cpu"), filepath.Join(dir, "run.json"), filepath.Join(dir, "chart.svg")
	tables, r := bench(t, "--cases", "goroutines-16", "--only", everybody, "--turns", "2", "--cpuprofile", profile)
	for i, e := range field() {
		if got := r.Cases[0].Entrants[i]; len(got.values(p99)) != 2 || !strings.Contains(tables, "| "+e.name) {
			t.Errorf("%s lacks its two turns or its row: %+v\n%s", e.name, got, tables)
		}
	}
	must(t, r.save(saved))
	if again, _ := bench(t, "--from", saved, "--chart", chart); again != tables {
		t.Errorf("from JSON:\n%s\nmeasured:\n%s", again, tables)
	}
	for file, want := range map[string]string{chart: "16 goroutines", profile: "\x1f\x8b"} {
		if data, err := os.ReadFile(file); !bytes.Contains(data, []byte(want)) {
			t.Errorf("%s lacks %q: %v", file, want, err)
		}
	}
}

func TestEachWorkloadGivesItsFigure(t *testing.T) {
	want := map[string]metric{
		"tls": p50, "evicting-1": p50, "kinds-1": p50, "multi-100": p50, "hung-soak": keysLeft, "hot-8-dead": p99,
		"handoff": roundTrips, "idle-waiters": commands, "leases-few": leaseBytes, "list": p50, "run": overhead,
		"polling": kept, "leases-restart": lost, "awaited-100": inOrder, "zipf": peakHeap, "permits-10-12": ofAllowed, "readers-writer": longest,
		"goroutines-1-far": linkTime, "mixed-ttls": p50, "watched-1": holdersSeen,
		"holders-long-ttl-100": commandsEach, "passing-1": p50, "acquire-release": p50, "top-few": p50, "deadlocks-100": p50, "cycle-2": p50,
	}
	if cluster.CheckClocks() == nil {
		want["rounds"] = oneRound
	}
	args := []string{"--only", "redlock", "--soak", "300ms", "--leases", "500", "--lease-ttl", "3s", "--keys", "1000"}
	for name := range want {
		args = append(args, "--cases", name)
	}
	_, r := bench(t, args...)
	for name, m := range want {
		if _, ok := r.find(name).best(ours.name, m); !ok {
			t.Errorf("%s has no %s", name, m)
		}
	}
}

func TestGroupAndCacheCasesGiveTheirFigures(t *testing.T) {
	for name, m := range map[string]metric{
		"cluster-1node": worstShardCPU, "sentinel": p50, "reshard": longestGap, "cache": evictions,
	} {
		t.Run(name, func(t *testing.T) {
			_, r := bench(t, "--cases", name, "--guard", "1s")
			for _, e := range r.Cases[0].Entrants {
				if value, _ := e.median(m); value <= 0 || e.Errors > 0 {
					t.Errorf("%s has no %s, or has errors: %+v", e.Name, m, e)
				}
			}
		})
	}
}

func TestPausesShowAStrandedNameAndLostLeases(t *testing.T) {
	const ttl = 3 * time.Second
	_, r := bench(t, "--cases", "pause-flush,pause-snapshot,pause-cluster-failover,fleet-10", "--only", everybody, "--guard", ttl.String())
	for _, c := range r.Cases {
		all, _ := c.best(ours.name, longestGap)
		if one, _ := c.best(ours.name, longestNameGap); all <= 0 || one < all {
			t.Errorf("%s: no grant for %v ms, and for one name %v ms", c.Name, all, one)
		}
	}
	// The snapshot has a key with nearly its whole TTL left, which redsync can only wait out.
	if got, _ := r.find("pause-snapshot").best(peerLibrary, longestNameGap); got < milliseconds(ttl/2) {
		t.Errorf("redsync's stranded name shows as %v ms", got)
	}
	if got, _ := r.find("pause-flush").best(peerLibrary, lost); got != steadyClients*steadyKept {
		t.Errorf("a flush took %v of redsync's leases, want all", got)
	}
	for _, m := range []metric{checkInCommands, checkInBytes, checkInScripts} {
		if got, _ := r.find("fleet-10").best(ours.name, m); got <= 0 {
			t.Errorf("the fleet has no %s", m)
		}
	}
}

func TestGapsCountFromTheirStart(t *testing.T) {
	start := time.Now()
	at := func(seconds time.Duration) time.Time { return start.Add(seconds * time.Second) }
	for want, grants := range map[time.Duration][]time.Time{
		2 * time.Second: {at(-9), at(2), at(3)},
		4 * time.Second: {at(6), at(1), at(2)},
	} {
		if got := longestGapAfter(start, grants); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestOpenLoopIsDrawnAgainstTheLoadOffered(t *testing.T) {
	chart := filepath.Join(t.TempDir(), "overload.svg")
	_, r := bench(t, "--cases", "open-loop-0.5", "--only", "redlock,MaxFlushDelay", "--overload-chart", chart)
	made, _ := r.Cases[0].best(ours.name, offered)
	if granted, _ := r.Cases[0].best(ours.name, rate); made == 0 || granted > made {
		t.Errorf("%v grants a second of %v calls", granted, made)
	}
	if data, err := os.ReadFile(chart); !bytes.Contains(data, []byte("calls offered")) {
		t.Errorf("the chart lacks its axis: %v", err)
	}
}

func TestOwnNodesKeepTheirKeysAndTheirSecrets(t *testing.T) {
	needServers(t)
	r, err := openRig(t.Context(), &settings{prefix: "bench:"}, layout{count: 1}, nil)
	must(t, err)
	defer r.close()
	server := r.cluster.Node(0)
	_, err = server.Do("SET", "precious", "kept")
	must(t, err)
	_, err = server.Do("ACL", "SETUSER", "tester", "on", ">s3cret", "~bench:*", "&bench:*", "+@all", "-flushall", "-flushdb", "-config")
	must(t, err)

	tables, report := bench(t, "--nodes", " redis://tester:s3cret@"+server.Addr()+", ", "--only", everybody, "--cases", "goroutines-1,hung,list")
	for _, e := range report.find("goroutines-1").Entrants {
		if e.Errors > 0 || len(e.values(p50)) == 0 {
			t.Errorf("%s could not keep to the prefix: %+v", e.Name, e)
		}
	}
	if report.find("hung").Skipped == "" || report.find("list").Skipped == "" || strings.Contains(tables, "s3cret") {
		t.Errorf("a case that changes servers ran, or the password shows:\n%s", tables)
	}
	if value, err := redis.String(server.Do("GET", "precious")); value != "kept" {
		t.Errorf("the user's key is now %q: %v", value, err)
	}
}

func TestTapCountsTheWritesThatNameTheLock(t *testing.T) {
	p := &tap{writes: map[string]map[net.Conn]int{}}
	near, far := tappedConn{new(sink), p}, tappedConn{new(sink), p}
	call := func(toNear ...string) error {
		return p.count("job", func() (err error) {
			for i, text := range toNear {
				_, err = io.WriteString(near, text)
				if i == 0 {
					_, err = io.WriteString(far, text)
				}
			}
			return err
		})
	}
	must(t, errors.Join(call("take job", "check in"), call("take job", "confirm job")))
	if p.calls != 2 || p.single != 1 {
		t.Errorf("%v of %v calls took one round, want 1 of 2", p.single, p.calls)
	}
	if call("check in") == nil {
		t.Error("a call that never named its lock was counted")
	}
}

type sink struct{ net.Conn }

func (*sink) Write(data []byte) (int, error) { return len(data), nil }

type fakeLease uint64

func (fakeLease) Unlock(context.Context) error { return nil }
func (l fakeLease) Fence() uint64              { return uint64(l) }

func TestRefereeCatchesOverlapsAndStaleFences(t *testing.T) {
	var judge referee
	must(t, judge.enter(fakeLease(5)))
	if err := judge.enter(fakeLease(6)); !errors.Is(err, errOverlap) {
		t.Errorf("a second holder: %v", err)
	}
	must(t, errors.Join(judge.leave(fakeLease(5)), judge.leave(fakeLease(6))))
	if err := judge.enter(fakeLease(6)); !errors.Is(err, errFenceFell) {
		t.Errorf("a repeated fence: %v", err)
	}
}

func TestErrorsAreShownAndFailTheRun(t *testing.T) {
	needServers(t)
	broken := entrant{name: ours.name, open: func(context.Context, *rig) (locker, error) {
		return locker{Close: func() {}, Lock: func(context.Context, string) (lease, error) { return nil, errors.New("no luck") }}, nil
	}}
	runner := &runner{settings: &settings{turn: time.Millisecond, turns: 1, prefix: "b:"}, progress: io.Discard}
	r := runner.run(t.Context(), []benchCase{{nodes: layout{count: 1}, entrants: []entrant{broken}, work: load{goroutines: 1}.cycles}})
	var out bytes.Buffer
	must(t, writeMarkdown(&out, r))
	if cycles, _ := r.Cases[0].best(ours.name, rate); cycles != 0 || r.failure() == nil || !strings.Contains(out.String(), "no luck") {
		t.Errorf("failure is %v for:\n%s", r.failure(), &out)
	}
}

func TestRatiosCompareMediansWithTheBestPeer(t *testing.T) {
	rates := func(name string, values ...float64) entrantResult {
		e := entrantResult{Name: name}
		for _, value := range values {
			e.Turns = append(e.Turns, figures{rate: value})
		}
		return e
	}
	c := caseResult{Ranks: rate, Entrants: []entrantResult{
		rates("redlock variant", 999), rates("redsync a", 10, 500, 20), rates("redsync b", 30, 50),
		rates("redlock", 1, 60, 900), rates(floor.name, 999),
	}}
	heading, cell := c.ratioColumn()
	if got := cell(c.Entrants[3]); heading != "To best redsync" || got != "1.50x" {
		t.Errorf("got %q under %q", got, heading)
	}
	if got, _ := c.best(ours.name, rate); got != 60 {
		t.Errorf("our median is %v, want 60 and not the variant's", got)
	}
	for solo, want := range map[float64]string{10: "1.50x", 120: "0.50x"} {
		both := caseResult{Ranks: rate, Entrants: append(slices.Clone(c.Entrants), rates(soloPeers()[0].name, solo))}
		if heading, cell := both.ratioColumn(); heading != "To best peer" || cell(c.Entrants[3]) != want {
			t.Errorf("beside bsm/redislock at %v: got %q under %q, want %s", solo, cell(c.Entrants[3]), heading, want)
		}
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--cases=nope": `"nope"`, "--turns=0": "--turns", "--nodes=,": "--nodes", "--prefix=": "--prefix",
		"--chart=x.gif": ".svg", "--nodes=redis://:s3cret@127.0.0.1:port": "node 1", "hot-8": "--cases",
	} {
		err := execute(t.Context(), []string{"--list", args}, io.Discard, io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}
