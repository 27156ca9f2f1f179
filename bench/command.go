package main

// What wrapping a program in `redlock run` adds to its time.

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

func runCommand(ctx context.Context, t *turn) error {
	dir, err := os.MkdirTemp("", "redlock-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "redlock")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "./cmd/redlock")
	build.Dir = ".."
	if _, err := timeCommand(build); err != nil {
		return err
	}

	var wrapped, bare []time.Duration
	for start := time.Now(); time.Since(start) < t.turn*time.Duration(t.turns) && ctx.Err() == nil; {
		run := exec.CommandContext(ctx, binary, "run", "-n", t.id, "--", "true")
		run.Env = []string{
			"PATH=" + os.Getenv("PATH"), "REDLOCK_NODES=" + strings.Join(t.rig.nodes, ","), "REDLOCK_PREFIX=" + t.prefix,
		}
		if took, err := timeCommand(run); !t.fail(err) {
			wrapped = append(wrapped, took)
		}
		took, err := timeCommand(exec.CommandContext(ctx, "true"))
		if err != nil {
			return err
		}
		bare = append(bare, took)
	}
	if t.recordTimes(wrapped); len(wrapped) > 0 {
		t.figures[overhead] = t.figures[p50] - milliseconds(quantile(bare, 0.5))
	}
	return nil
}

func timeCommand(cmd *exec.Cmd) (time.Duration, error) {
	start := time.Now()
	output, err := cmd.CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(output))
	}
	return time.Since(start), nil
}
