package test

// The race detector makes a simulation several times slower, and one with a heavy load
// spends nearly all its time in the nodes' Lua. So under -race such a test runs in a
// second build of this package, which has no detector.

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/redlock/redlock/internal/lab/harness"
)

// noRaceDir is removed by TestMain.
var noRaceDir string

var buildWithoutRace = sync.OnceValues(func() (program string, err error) {
	if noRaceDir, err = os.MkdirTemp("", "redlock-norace-"); err != nil {
		return "", err
	}
	program = filepath.Join(noRaceDir, "test.exe")
	if output, err := exec.Command("go", "test", "-c", "-race=false", "-vet=off", "-ldflags=-s", "-o", program).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building without -race: %w\n%s", err, output)
	}
	return program, nil
})

// simulateLoad is Simulate without the race detector.
func simulateLoad(t *testing.T, test func(*testing.T, *Simulation)) {
	if info, _ := debug.ReadBuildInfo(); !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		Simulate(t, test)
		return
	}
	t.Parallel()
	program, err := buildWithoutRace()
	Must(t, err)
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), program, "-test.v", "-test.timeout=5m", "-test.run="+only)
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=400") // A simulation is serial, and its garbage is short-lived.
	output, err := cmd.CombinedOutput()
	if t.Logf("without -race:\n%s", output); err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" (")) {
		t.Fatalf("it did not pass: %v", err)
	}
}
