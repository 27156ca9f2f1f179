package main

// How a failure becomes a line on stderr and an exit status.

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/voter"
)

// The statuses from 64 to 76 are those of sysexits.h, and the last two a shell's.
const (
	exitFailure   = 1
	exitUsage     = 64
	exitNoQuorum  = 69
	exitSystem    = 71
	exitHeld      = 75
	exitLost      = 76
	exitCannotRun = 126
	exitNotFound  = 127
)

// exitError chooses the exit status. Without a cause, nothing is printed.
type exitError struct {
	status int
	cause  error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return describe(e.cause)
}

func usageError(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// report prints err and returns its exit status.
func report(err error) int {
	if err == nil {
		return 0
	}
	if text := describe(err); text != "" {
		say("%s", text)
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status
	}
	switch {
	case errors.Is(err, redlock.ErrInvalid):
		return exitUsage
	case errors.Is(err, redlock.ErrNoQuorum):
		return exitNoQuorum
	case errors.Is(err, redlock.ErrHeld):
		return exitHeld
	case errors.Is(err, redlock.ErrLost):
		return exitLost
	}
	return exitFailure
}

// say tells the user something, on stderr: stdout is for results, or the command's.
func say(format string, args ...any) {
	// Cobra's errors quote what was typed, which may be a URL in the wrong place.
	login := regexp.MustCompile(`://\S*@`)
	fmt.Fprintln(os.Stderr, "redlock:", login.ReplaceAllString(fmt.Sprintf(format, args...), "://***@"))
}

// describe words an error for somebody who knows the command and not the library.
func describe(err error) string {
	failure, ok := errors.AsType[*redlock.Error](err)
	switch {
	case !ok:
		return err.Error()
	case failure.Name == "":
		return cause(failure.Err)
	}
	return fmt.Sprintf("%.*q: %s", redlock.MaxNameLen, failure.Name, cause(failure.Err))
}

// cause is describe for what is inside a call's error, or a node's. err may be nil.
func cause(err error) string {
	guard, guarded := errors.AsType[*voter.GuardError](err)
	nodes, several := errors.AsType[*multierror.Error](err)
	switch {
	case err == nil:
		return ""
	case guarded && several:
		return describeGuarded(err, nodes)
	case guarded:
		return describeGuard(guard)
	}
	return reword(err)
}

// reword puts flags and commands in place of the library's fields and methods,
// in the errors that have no type from which to word them.
func reword(err error) string {
	text := regexp.MustCompile(` \(Nodes\[\d+\]\)`).ReplaceAllString(err.Error(), "")
	return strings.NewReplacer(
		"context deadline exceeded", "timed out",
		"invalid: TTL", "--ttl",
		"invalid: Prefix", "--prefix",
		"invalid: RestartGuard", "--restart-guard",
		"invalid: NodeTimeout", "--node-timeout",
		"invalid: DriftFactor", "--drift-factor",
		"invalid: Partitions", "--partitions",
		"invalid: ", "",
		`"semaphore", and that of this lock is "mutex"`, `"semaphore": add --permits, as for acquire`,
		`"mutex", and that of this lock is "semaphore"`, `"mutex": leave out --permits`,
		"INFO, or set NoRestartGuard", "INFO, or use --no-restart-guard",
	).Replace(text)
}
