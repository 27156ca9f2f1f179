package call

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/panel"
	"github.com/redlock/redlock/internal/wire"
)

// Why calls fail and leases end.

// Package redlock documents these.
var (
	ErrHeld     = errors.New("held by somebody else")
	ErrNoQuorum = errors.New("no quorum")
	ErrLost     = errors.New("lease lost")
	ErrClosed   = errors.New("client closed")
	ErrInvalid  = errors.New("invalid")

	ErrDeadlock   = errors.New("deadlock")
	ErrOverloaded = errors.New("overloaded")
)

// Why leases end.
var (
	ErrExpired  = fmt.Errorf("%w: it expired", ErrLost)
	errGone     = fmt.Errorf("%w: too few nodes still have its key", ErrLost)
	errRevoked  = fmt.Errorf("%w: it was revoked", ErrLost)
	errShutDown = fmt.Errorf("%w: %w", ErrLost, ErrClosed)
	errGivenUp  = fmt.Errorf("%w: it was unlocked or detached", ErrLost)
)

var (
	errShared    = Invalid("an inner call has re-entered this lease: unlock the inner lease first")
	errSlowGrant = fmt.Errorf("%w: the nodes confirmed the grant too late for it to count", ErrNoQuorum)
	// errOverloaded matches no other sentinel: the nodes are well, and the lock may be free.
	errOverloaded = fmt.Errorf("%w: the nodes are busy with earlier calls, so make fewer calls or allow more time", ErrOverloaded)
)

var lossReasons = map[claim.Phase]error{
	claim.Expired: ErrExpired, claim.Gone: errGone, claim.Revoked: errRevoked, claim.Closed: errShutDown,
}

// Invalid returns an error that matches ErrInvalid.
func Invalid(format string, args ...any) error {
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

// ContextError matches the error of an ended context, and its cause.
func ContextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w (%w)", err, cause)
}

// ObjectionError is for settings that conflict with those of other clients.
func ObjectionError(objection error) error {
	if _, refused := errors.AsType[*panel.PartitionError](objection); refused {
		objection = Invalid("%v", objection)
	}
	return fmt.Errorf("%w: %w", ErrNoQuorum, objection)
}
