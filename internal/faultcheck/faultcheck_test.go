package faultcheck

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/cluster"
	"github.com/redlock/redlock/internal/history"
)

// The fixed seeds have each size of cluster and each eviction policy.
var fixedSeeds = []uint64{1, 2, 9}

const fixedDuration = 8 * time.Second

func TestMain(m *testing.M) {
	BeClient()
	os.Exit(m.Run())
}

func needServer(t *testing.T) {
	t.Helper()
	if _, err := cluster.ServerBinary(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	needServer(t)
	if testing.Short() {
		t.Skip("takes half a minute")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var results []Result
	for _, seed := range fixedSeeds {
		result, err := Run(t.Context(), Options{Seed: seed, Duration: fixedDuration, Client: self})
		if err != nil {
			t.Fatal(err)
		}
		if results = append(results, result); len(result.Violations) > 0 {
			t.Error(result)
		}
	}
	counts := Sum(results)
	t.Log(counts)
	for _, kind := range []history.Kind{history.Mutex, history.Multi, history.Writer, history.Reader, history.Permit, history.Leader} {
		if counts.Leases[string(kind)] == 0 {
			t.Errorf("no %s lease was judged", kind)
		}
	}
	for _, event := range []string{"writes accepted", "minimum holds", "resumed", "forced unlocks", "leaders sighted"} {
		if counts.Events[event] == 0 {
			t.Errorf("%s: none was judged", event)
		}
	}
}

func TestFixedSeedsScheduleEveryFault(t *testing.T) {
	var faults []fault
	for _, seed := range fixedSeeds {
		faults = append(faults, newPlan(seed, fixedDuration).faults...)
	}
	for _, kind := range faultKinds {
		if !slices.ContainsFunc(faults, func(f fault) bool { return f.kind == kind }) {
			t.Errorf("%q is never scheduled", kind.name)
		}
	}
}

func TestSeedFixesTheSchedule(t *testing.T) {
	schedule := func(seed uint64) string { return fmt.Sprint(newPlan(seed, time.Minute).faults) }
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
	for _, v := range Variants {
		if _, err := v.build(t.Context(), t.TempDir(), module); err != nil {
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
