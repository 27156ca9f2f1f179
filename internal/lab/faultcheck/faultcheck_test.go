package faultcheck

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/lab/history"
)

// The fixed runs have each size of cluster and each eviction policy.
var (
	realRuns      = fixedRuns(Options{Duration: 11 * time.Second}, 153, 31, 8)
	simulatedRuns = fixedRuns(Options{Duration: 13 * time.Second, Simulated: true}, 207, 1162, 2648)
)

// fixedRuns have no strays, which would take most of their time.
func fixedRuns(opts Options, seeds ...uint64) (runs []Options) {
	for _, kind := range faultKinds {
		if opts.Simulated || !kind.simulated {
			opts.Faults = append(opts.Faults, kind.name)
		}
	}
	for _, opts.Seed = range seeds {
		runs = append(runs, opts)
	}
	return runs
}

func TestMain(m *testing.M) {
	BeClient()
	var err error
	if buildDir, err = os.MkdirTemp("", "redlock-faultcheck-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

func needServer(t *testing.T) {
	t.Helper()
	if _, err := cluster.ServerBinary(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

// It comes first and starts at once, so that it runs beside the real servers. On fake time it loses nothing by that.
func TestPromisesHoldInEveryScene(t *testing.T) {
	if testing.Short() {
		t.Skip("takes most of a minute")
	}
	opts := Options{Seed: 2, Duration: 240 * time.Second, Simulated: true, RollCall: true, Client: withoutRace(t)}
	run := sync.OnceValues(func() (Result, error) { return Run(t.Context(), opts) })
	go func() { _, _ = run() }()
	t.Parallel()
	result, err := run()
	if t.Log(result.Counts); err != nil || len(result.Violations) > 0 {
		t.Fatal(result, err)
	}
	for _, kind := range sceneKinds {
		if kind.scope == 0 && result.Counts.Faults[kind.name] == 0 {
			t.Errorf("%q was not played", kind.name)
		}
	}
	early, owed := 0, 0
	for _, p := range result.Counts.Pauses {
		if p.Outcome == history.Early {
			early++
		}
		if p.Owed {
			owed++
		}
	}
	if all := len(result.Counts.Pauses); 2*early <= all || early == all || 3*owed < all {
		t.Errorf("of %d guards, %d ended early and %d had to", all, early, owed)
	}
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	needServer(t)
	if testing.Short() {
		t.Skip("takes most of a minute")
	}
	checkFixedRuns(t, self(t), realRuns)
}

// Most of such a run is spent waiting for a failover or a guard, so the two can share the machine.
func TestPromisesHoldInGroups(t *testing.T) {
	needServer(t)
	if testing.Short() {
		t.Skip("takes about 25 s")
	}
	t.Parallel()
	checker := withoutRace(t)
	// These seeds deal the two kinds in this order. The second begins if the first was not slow.
	for _, run := range []struct{ topology, seed, faults, want string }{
		{"sentinel", "1", "failover,split a group", "promotion to the next grant"},
		{"partitions", "6", "force a failover,reshard in steps", "force a failover "},
	} {
		t.Run(run.topology, func(t *testing.T) {
			t.Parallel()
			output, err := exec.CommandContext(t.Context(), checker, "--topology", run.topology, "--seeds", run.seed, "--duration", "11s",
				"--faults", run.faults+",pause a client,delay replies").CombinedOutput()
			if t.Logf("%s", output); err != nil || !strings.Contains(string(output), run.want) {
				t.Errorf("got %v, want no violation and %q", err, run.want)
			}
		})
	}
}

func TestCorrectClientsOutlastAStray(t *testing.T) {
	if testing.Short() {
		t.Skip("takes a few seconds")
	}
	t.Parallel()
	for seed, cause := range map[uint64]string{
		3:  "stray list with dead addresses, before all other clients",
		12: "stray list, first at restarted nodes, able to lock",
	} {
		result, err := Run(t.Context(), Options{Seed: seed, Duration: 3 * time.Second, Simulated: true, Faults: []string{"stray list"}, Client: withoutRace(t)})
		if err != nil || len(result.Violations) > 0 {
			t.Fatal(result, err)
		}
		if judged := result.Counts.Recoveries; len(judged) == 0 || judged[0].Cause != cause {
			t.Errorf("got %v, want a recovery after %q", judged, cause)
		}
	}
}

func TestUndisturbedFaultHasTheRunToItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &run{ledger: newLedger()}
		for client := range clients {
			r.ledger.lastGrant[client] = time.Hour
		}
		leave, entered := r.takeFloor(flush), make(chan func(), 1)
		go func() { entered <- r.takeFloor(strayKinds[0]) }()
		if time.Sleep(time.Second); len(entered) > 0 || r.takeFloor(flush) != nil {
			t.Fatal("it began beside another fault, or another began while it waited")
		}
		leave()
		leave = <-entered
		go func() { entered <- r.takeFloor(groupKinds[0]) }()
		if time.Sleep(time.Second); len(entered) > 0 {
			t.Fatal("a group's fault began beside it")
		}
		if leave(); <-entered == nil {
			t.Fatal("the group's fault was skipped")
		}
	})
}

func TestEachTopologyHasOnlyItsOwnFaults(t *testing.T) {
	for topology, want := range map[string]map[string]bool{
		Plain:      {"flush": true, "stray list": true, "failover": false},
		"lone":     {"crash": true, "delete by pattern": true, "restore in place": true, "stray list": true, "blank server": false},
		"sentinel": {"partition": true, "move a server": true, "lose a Sentinel": true, "recreate a Sentinel": true, "stray guard": true, "reshard": false, "crash": false},
		"cluster":  {"reshard": true, "stall a hand-over": true, "move a member": true, "lose a Sentinel": false},
		"mixed":    {"crash": true, "reshard": true, "lose a Sentinel": true, "flush and restore": true, "flush": false},
		"cache":    {"evict": true, "kill a client": true, "stray list": false, "crash": false, "failover": false},
	} {
		p := newPlan(Options{Duration: 5 * time.Minute, Topology: topology})
		faults := slices.Concat(append(p.tracks, p.faults)...)
		for name, dealt := range want {
			if slices.ContainsFunc(faults, func(f fault) bool { return f.kind.name == name }) != dealt {
				t.Errorf("%s: %q is dealt: %t", topology, name, !dealt)
			}
		}
	}
	for want, opts := range map[string]Options{"partitions, mixed": {Topology: "ring"}, "real servers": {Topology: "cache", Simulated: true}} {
		if _, err := Run(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFailoverIsTimedToTheFirstValidLeaseOnItsNames(t *testing.T) {
	lease := func(name string, granted, seen time.Duration) history.Lease {
		return history.Lease{Names: []string{name}, Granted: granted, Seen: seen}
	}
	got := timeFailovers([]failover{{crashed: 1, promoted: 3, names: []string{"a"}}},
		[]history.Lease{lease("a", 2, 2), lease("b", 4, 4), lease("a", 5, 0), lease("a", 9, 9), lease("a", 7, 7)})
	if want := []Failover{{Promotion: 2, Grant: 4}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPromisesHoldInTheSimulator(t *testing.T) {
	t.Parallel() // On fake time, it loses nothing by running beside the groups.
	checkFixedRuns(t, withoutRace(t), simulatedRuns, "pairs judged for order", "changes judged for gaps")
}

var (
	buildDir     string
	buildChecker = sync.OnceValues(func() (string, error) { return Variant{}.Build(context.Background(), buildDir) })
)

// withoutRace builds the checker without the race detector, which makes the simulator's Lua
// ten times slower, and the proxies of a group's members so slow that they starve the clients.
func withoutRace(t *testing.T) string {
	program, err := buildChecker()
	if err != nil {
		t.Fatal(err)
	}
	return program
}

// checkFixedRuns fails on a violation, and if there was nothing to judge of some kind.
func checkFixedRuns(t *testing.T, client string, runs []Options, events ...string) {
	results := make([]Result, len(runs))
	var running sync.WaitGroup
	for i, opts := range runs {
		running.Go(func() {
			var err error
			opts.Client = client
			if results[i], err = Run(t.Context(), opts); err != nil || len(results[i].Violations) > 0 {
				t.Error(results[i], err)
			}
		})
		if !opts.Simulated { // Real runs would starve each other.
			running.Wait()
		}
	}
	running.Wait()
	counts := Sum(results)
	t.Log(counts)
	for _, kind := range []history.Kind{history.Mutex, history.Multi, history.Writer, history.Reader, history.Permit, history.Leader} {
		if counts.Leases[string(kind)] == 0 {
			t.Errorf("no %s lease was judged", kind)
		}
	}
	for _, event := range append(events, "writes accepted", "minimum holds", "resumed", "forced unlocks", "leaders sighted", "free by Inspect",
		"weights above 1", "downgraded", "shared seats", "holders revoked", "proclaimed values sighted", "changes seen by Observe", "changes seen by Watch") {
		if counts.Events[event] == 0 {
			t.Errorf("%s: none was judged", event)
		}
	}
}

func self(t *testing.T) string {
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return program
}

func TestLimitEndsASimulationEarly(t *testing.T) {
	result, err := Run(t.Context(), Options{Seed: 2, Duration: time.Hour, Limit: 3 * time.Second, Simulated: true, Client: withoutRace(t)})
	if covered := result.Counts.Time; err != nil || covered == 0 || covered >= time.Hour || len(result.Violations) > 0 {
		t.Error(result, err)
	}
}

func TestFixedSeedsScheduleEveryFault(t *testing.T) {
	for _, runs := range [][]Options{realRuns, simulatedRuns} {
		var faults []fault
		for _, opts := range runs {
			faults = append(faults, newPlan(opts).faults...)
		}
		for _, kind := range faultKinds {
			possible := runs[0].Simulated || !kind.simulated
			if slices.ContainsFunc(faults, func(f fault) bool { return f.kind == kind }) != possible {
				t.Errorf("%q is scheduled: %t, with Simulated: %t", kind.name, !possible, runs[0].Simulated)
			}
		}
	}
}

func TestFaultsThatMustStayApartDo(t *testing.T) {
	for seed := range uint64(9) {
		faults, pairs := newPlan(Options{Seed: seed, Duration: 10 * time.Minute, Simulated: true}).faults, 0
		for i, first := range faults {
			for _, next := range faults[i+1:] {
				if gap, apart := first.kind.gap(next.kind); apart {
					if pairs++; next.at < first.plannedEnd()+gap {
						t.Fatalf("seed %d: %v is too close to %v", seed, first, next)
					}
				}
			}
		}
		if pairs == 0 {
			t.Errorf("seed %d has no such faults", seed)
		}
	}
}

func TestOnlyTheNamedFaultsAreDealt(t *testing.T) {
	faults := newPlan(Options{Duration: time.Minute, Faults: []string{"flush"}}).faults
	if len(faults) == 0 || slices.ContainsFunc(faults, func(f fault) bool { return f.kind != flush }) {
		t.Errorf("got %v", faults)
	}
	for _, name := range []string{"flood", "drift"} { // The second needs the simulator.
		if _, err := Run(t.Context(), Options{Faults: []string{name}}); err == nil || !strings.Contains(err.Error(), "flush") {
			t.Errorf("%s: got %v, want a list of the kinds", name, err)
		}
	}
}

func TestLongSimulationsHaveCalmsThatOweProgress(t *testing.T) {
	opts := Options{Seed: 1, Duration: 5 * calmEvery, Simulated: true}
	faults := newPlan(opts).faults
	h := history.History{Calm: calms(faults, opts.Duration), Patience: patience}
	if len(h.LongCalms()) < 3 {
		t.Errorf("got %v", h.Calm)
	}
	for _, calm := range h.Calm {
		if i := slices.IndexFunc(faults, func(f fault) bool { return f.at < calm.To && f.end()+settling > calm.From }); i >= 0 {
			t.Errorf("%v disturbs %v", faults[i], calm)
		}
	}
}

func TestSeedFixesTheSchedule(t *testing.T) {
	schedule := func(seed uint64) string {
		return fmt.Sprint(newPlan(Options{Seed: seed, Duration: time.Minute}).faults)
	}
	if first := schedule(1); first != schedule(1) || first == schedule(10) {
		t.Error("the schedule must depend on the seed, and on nothing else")
	}
}

func TestClientThatExitsFailsTheRun(t *testing.T) {
	needServer(t)
	quitter, err := exec.LookPath("false")
	if err != nil {
		t.Skip(err)
	}
	_, err = Run(t.Context(), Options{Seed: 2, Duration: time.Minute, Client: quitter})
	if err == nil || !strings.Contains(err.Error(), "seed 2: client") {
		t.Errorf("got %v, want the seed and the client", err)
	}
}

func TestStoreRefusesOnlyStaleFences(t *testing.T) {
	ledger := &Ledger{registers: map[string]register{}}
	for i, step := range []struct {
		access Access
		want   int
	}{
		{Access{Fence: 1}, 0},
		{Access{Fence: 2}, 0},
		{Access{Fence: 1, Writing: true}, refusedVersion},
		{Access{Fence: 2, Writing: true}, 1},
		{Access{Fence: 2, Writing: true}, 2}, // A lost update, left for the judge to find.
	} {
		var got int
		if err := ledger.Access(step.access, &got); err != nil || got != step.want {
			t.Fatalf("step %d: got %d, %v, want %d", i, got, err, step.want)
		}
	}
	if found := history.Judge(history.History{Writes: ledger.writes}); len(found) != 1 {
		t.Errorf("got %v, want one lost write", found)
	}
}

func TestEveryVariantAppliesAndCompiles(t *testing.T) {
	t.Parallel()
	for _, v := range Variants {
		if _, err := (Options{Faults: v.Faults, Topology: v.Topology, Simulated: v.NeedsSimulator, RollCall: v.RollCall}).deck(); err != nil {
			t.Errorf("%s: %v", v.Name, err)
		}
		// Only the patched packages are compiled, as all that import them would take long.
		packages := []string{module + "/internal/wire"} // For a variant that patches only Lua.
		for _, p := range v.patches {
			if path.Ext(p.file) == ".go" {
				packages = append(packages, path.Join(module, path.Dir(p.file)))
			}
		}
		if err := v.compile(t.Context(), t.TempDir(), packages...); err != nil {
			t.Error(err)
		}
	}
}

func TestPatchThatNoLongerAppliesIsAnError(t *testing.T) {
	v := Variant{patches: []patch{{"quorum.go", "no such text", ""}}}
	if _, err := v.Build(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "update the patch") {
		t.Errorf("got %v", err)
	}
}
