package redlock

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/voter"
)

// Each of these errors says what to do next. Test for them with [errors.Is].
var (
	// ErrHeld means that somebody holds the lock or is ahead in line: wait. The
	// text of the call's error names the holder, where a node has told it.
	ErrHeld = call.ErrHeld
	// ErrNoQuorum means that too few nodes could vote: check them. Each node's
	// cause is a [*NodeError] in the same error.
	ErrNoQuorum = call.ErrNoQuorum
	// ErrLost means that the lease has ended: stop working.
	ErrLost = call.ErrLost
	// ErrClosed means that the client was closed.
	ErrClosed = call.ErrClosed
	// ErrInvalid means that the call or the Config is wrong: fix it.
	ErrInvalid = call.ErrInvalid
	// ErrDeadlock means that the call was in a cycle of waits, which its text gives: unlock what
	// you hold, and try again. Only a client with [Config.BreakDeadlocks] returns it.
	ErrDeadlock = call.ErrDeadlock
	// ErrOverloaded means that the call's time ran out behind this client's earlier calls: make fewer
	// calls, or allow more time. The nodes are well, and the lock may be free.
	ErrOverloaded = call.ErrOverloaded
	// ErrNoLeader means that nobody leads an election.
	ErrNoLeader = errors.New("no leader")
)

// Error is the type of every error that a call returns. It names the lock, which shows
// which of several nested locks failed.
type Error struct {
	Op   string // Such as "lock", "unlock" or "inspect".
	Name string // The lock's, if the call has one.
	Err  error
}

func (e *Error) Error() string {
	if e.Name == "" {
		return fmt.Sprintf("redlock: %s: %v", e.Op, e.Err)
	}
	return fmt.Sprintf("redlock: %s %.*q: %v", e.Op, MaxNameLen, e.Name, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// NodeError is why one node did not vote.
type NodeError struct {
	Addr string // Without credentials.
	Err  error
}

func (e *NodeError) Error() string { return e.Addr + ": " + oneLine(e.Err) }

func (e *NodeError) Unwrap() error { return e.Err }

// GuardError says that a node does not vote because it may have forgotten a lock, as after a restart or a
// failover. [errors.As] finds it in an [ErrNoQuorum], where it is about all the guarded nodes together, and in [NodeHealth.Err].
type GuardError struct {
	// Left is how much longer the guard lasts, at most. A service can put it in Retry-After.
	Left time.Duration
	// Missing are the labels of clients that have not come back to the node, if that is known. It has
	// up to ten for each node. The guard ends sooner only when all have.
	Missing []string

	summary string
}

func (e *GuardError) Error() string {
	return cmp.Or(e.summary, fmt.Sprintf("a node will not vote for %v (restart guard)", e.Left))
}

// withGuard is an error that also has a GuardError, which does not show in its text.
type withGuard struct {
	error
	guard *GuardError
}

func (e withGuard) Unwrap() []error { return []error{e.guard, e.error} }

// explained adds a GuardError to err, if err or any of its several causes is a guard.
func explained(err error, causes ...error) error {
	var all *GuardError
	for _, cause := range append(causes, err) {
		guard, guarded := errors.AsType[*voter.GuardError](cause)
		if !guarded {
			continue
		}
		if all = cmp.Or(all, new(GuardError)); guard.Left > all.Left {
			all.Left, all.summary = guard.Left, guard.Summary()
		}
		all.Missing = append(all.Missing, guard.Missing...)
	}
	if all == nil {
		return err
	}
	slices.Sort(all.Missing)
	all.Missing = slices.Compact(all.Missing)
	return withGuard{err, all}
}

// oneLine keeps what a server said from breaking a log line or driving a terminal.
func oneLine(err error) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.400v", err))
}

// failed wraps err, unless it is nil.
func failed(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: op, Name: name, Err: err}
}
