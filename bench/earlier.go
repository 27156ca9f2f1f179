package main

// This tree beside an earlier commit. That commit's own benchmark runs each of its
// turns, as a process with servers of its own, so two stored formats never meet.

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func earlierCases(s *settings) (cases []benchCase) {
	for _, n := range []int{1, 16, 256} {
		cases = append(cases, benchCase{
			name:  fmt.Sprint("earlier-", n),
			title: count(n, "goroutine") + ", distinct names; the earlier commit's ratio is this tree's server CPU over its own",
			nodes: layout{count: defaultNodes}, work: load{goroutines: n}.cycles, ranks: serverCPU,
			entrants: []entrant{ours, {name: ourLibrary + " at " + s.earlier, earlierCase: fmt.Sprint("goroutines-", n)}},
		})
	}
	return cases
}

// earlierTurn adds one turn of the earlier commit's case of that name to result.
func (r *runner) earlierTurn(ctx context.Context, name string, result *entrantResult) (err error) {
	if r.earlierDir == "" {
		if r.earlierDir, err = buildCommit(ctx, r.earlier); err != nil {
			return err
		}
	}
	saved := filepath.Join(r.earlierDir, "turn.json")
	run := exec.CommandContext(ctx, filepath.Join(r.earlierDir, "earlier"),
		"--cases", name, "--only", ourLibrary, "--turns", "1", "--turn", r.turn.String(), "--json", saved)
	if _, err := outputOf(run); err != nil { // It fails if a lock call did.
		return err
	}
	report, err := loadReport(saved)
	if err != nil {
		return err
	}
	result.Turns = append(result.Turns, report.Cases[0].Entrants[0].Turns...)
	return nil
}

// buildCommit compiles that commit's benchmark as "earlier" in dir, which the caller removes.
func buildCommit(ctx context.Context, commit string) (dir string, err error) {
	archive, err := exec.CommandContext(ctx, "git", "-C", "..", "archive", "--format=zip", "--end-of-options", commit).Output()
	if err != nil {
		return "", fmt.Errorf("this needs git, and commit %s in the history: %w", commit, err)
	}
	source, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	if dir, err = os.MkdirTemp("", "redlock-bench-"); err != nil {
		return "", err
	}
	if err = os.CopyFS(dir, source); err == nil {
		build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "earlier"), ".")
		build.Dir = filepath.Join(dir, "bench")
		_, err = outputOf(build)
	}
	if err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, nil
}
