package redlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/go-multierror"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// Each of these errors says what to do next. Test for them with [errors.Is].
var (
	// ErrHeld means that somebody holds the lock or is ahead in line: wait. The
	// text of the call's error names the holder, where a node has told it.
	ErrHeld = errors.New("held by somebody else")
	// ErrNoQuorum means that too few nodes could vote: check them. Each node's
	// cause is a [*NodeError] in the same error.
	ErrNoQuorum = errors.New("no quorum")
	// ErrLost means that the lease has ended: stop working.
	ErrLost = errors.New("lease lost")
	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("client closed")
	// ErrInvalid means that the call or the Config is wrong: fix it.
	ErrInvalid = errors.New("invalid")
	// ErrNoLeader means that nobody leads an election.
	ErrNoLeader = errors.New("no leader")
)

// Why leases end.
var (
	errExpired  = fmt.Errorf("%w: it expired", ErrLost)
	errGone     = fmt.Errorf("%w: too few nodes still have its key", ErrLost)
	errRevoked  = fmt.Errorf("%w: it was revoked by ForceUnlock", ErrLost)
	errShutDown = fmt.Errorf("%w: %w", ErrLost, ErrClosed)
	errGivenUp  = fmt.Errorf("%w: it was unlocked or detached", ErrLost)
)

var (
	errShared = invalid("an inner call has re-entered this lease: unlock the inner lease first")
	// errOverloaded matches no sentinel: the nodes are well, and the lock may be free.
	errOverloaded = errors.New("overloaded: the nodes are busy with earlier calls, so make fewer calls or allow more time")
)

var lossReasons = map[claim.Phase]error{
	claim.Expired: errExpired, claim.Gone: errGone, claim.Revoked: errRevoked, claim.Closed: errShutDown,
}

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

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// heldError is ErrHeld with a node's refusal. Its text is made only when read.
type heldError struct {
	refusal *wire.Reply
	now     time.Duration // The wall clock at the time.
}

func (e *heldError) Unwrap() error { return ErrHeld }

func (e *heldError) Error() string {
	holder, others, named := e.refusal.Blocker()
	if !named || holder.Label == "" {
		return ErrHeld.Error()
	}
	const shown = 100
	label := fmt.Sprintf("%.*s", shown, holder.Label)
	if label != holder.Label {
		label += "..."
	}
	if quoted := strconv.Quote(label); quoted != `"`+label+`"` {
		label = quoted
	}
	text, age := "held by "+label, e.now-holder.GrantedAt()
	switch {
	case age >= time.Second:
		text += " for " + age.Truncate(time.Second).String()
	case age >= 0: // The holder's clock may be ahead.
		text += " for " + age.Truncate(time.Millisecond).String()
	}
	if others > 0 {
		text += fmt.Sprintf(", and by %d more", others)
	}
	return text
}

// gaveUp is the error of an ended context, and what had kept the call waiting. Its
// text is made only when read, since an overloaded client returns very many.
type gaveUp [2]error

func (e *gaveUp) Error() string   { return e[0].Error() + ": " + e[1].Error() }
func (e *gaveUp) Unwrap() []error { return e[:] }

// contextError matches the error of an ended context, and its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w (%w)", err, cause)
}

func quorumError(votes tally, did string, causes []*NodeError) error {
	return fmt.Errorf("%w: %d of %d nodes %s, need %d (%w)",
		ErrNoQuorum, votes.yes, votes.nodes, did, votes.quorum(), nodeErrors(causes))
}

// objectionError is for settings that conflict with those of other clients.
func objectionError(objection error) error {
	if _, refused := errors.AsType[*panel.PartitionError](objection); refused {
		objection = invalid("%v", objection)
	}
	return fmt.Errorf("%w: %w", ErrNoQuorum, objection)
}

// nodeErrors gathers causes into one line, in which nodes with the same cause stand together.
func nodeErrors(causes []*NodeError) error {
	var texts []string
	addrs := map[string][]string{}
	all := &multierror.Error{}
	for _, cause := range causes {
		text := oneLine(cause.Err)
		if !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
		addrs[text] = append(addrs[text], cause.Addr)
		all = multierror.Append(all, cause)
	}
	for i, text := range texts {
		texts[i] = strings.Join(addrs[text], ", ") + ": " + text
	}
	all.ErrorFormat = func([]error) string { return strings.Join(texts, "; ") }
	return all
}
