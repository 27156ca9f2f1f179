package main

// How long the command takes, from the start of its process to the end.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/redlock/redlock"
)

// A command runs redlock on the turn's nodes, and returns its output.
type command func(args ...string) (string, error)

func commandCases(s *settings) []benchCase {
	top := func(name string, locks int) benchCase {
		return benchCase{name: name, title: "`redlock top --json` among " + count(locks, "lock"), work: withCommand(showTop(locks))}
	}
	cases := []benchCase{
		{name: "run", title: "`redlock run -n x -- true`", work: withCommand(wrapTrue)},
		{name: "acquire-release", title: "`redlock acquire`, and then `redlock release`", work: withCommand(acquireAndRelease)},
		top("top-few", 100), top("top-many", s.leases/10),
	}
	for i := range cases {
		cases[i].entrants, cases[i].once = []entrant{ours}, true
	}
	return cases
}

func withCommand(work func(context.Context, *turn, command) error) workload {
	return func(ctx context.Context, t *turn) error {
		dir, err := os.MkdirTemp("", "redlock-bench-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		binary := filepath.Join(dir, "redlock")
		build := exec.CommandContext(ctx, "go", "build", "-o", binary, "./cmd/redlock")
		build.Dir = ".."
		if _, err := outputOf(build); err != nil {
			return err
		}
		return work(ctx, t, func(args ...string) (string, error) {
			cmd := exec.CommandContext(ctx, binary, args...)
			cmd.Env = []string{
				"PATH=" + os.Getenv("PATH"), "REDLOCK_NODES=" + strings.Join(t.rig.nodes, ","), "REDLOCK_PREFIX=" + t.prefix,
			}
			return outputOf(cmd)
		})
	}
}

func outputOf(cmd *exec.Cmd) (string, error) {
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", cmd, err, strings.TrimSpace(string(exit.Stderr)))
	}
	return strings.TrimSpace(string(output)), err
}

func wrapTrue(ctx context.Context, t *turn, run command) error {
	t.timeCalls(func() error { return exec.CommandContext(ctx, "true").Run() })
	bare := t.figures[p50]
	t.timeCalls(func() error {
		_, err := run("run", "-n", t.id, "--", "true")
		return err
	})
	t.figures[overhead] = t.figures[p50] - bare
	return nil
}

func acquireAndRelease(_ context.Context, t *turn, run command) error {
	t.timeCalls(func() error {
		handle, err := run("acquire", "--ttl", "1m", t.id)
		if err == nil {
			_, err = run("release", t.id, handle)
		}
		return err
	})
	return nil
}

func showTop(locks int) func(context.Context, *turn, command) error {
	return func(ctx context.Context, t *turn, run command) error {
		lockers, err := t.connect(ctx, 1)
		if err != nil {
			return err
		}
		return t.whileHolding(ctx, lockers[0].client, make([]*redlock.Lease, locks), func() error {
			t.timeCalls(func() error {
				shown, err := run("top", "--json")
				if err == nil && !strings.Contains(shown, t.id) {
					return errors.New("top showed none of the locks")
				}
				return err
			})
			return nil
		})
	}
}
