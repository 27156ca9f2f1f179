package redlockotel

// Errors as a few fixed words, which are safe as metric attributes.

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/redlock/redlock"
)

type outcome string

const (
	acquired outcome = "acquired"
	renewed  outcome = "renewed"
	released outcome = "released"

	closed     outcome = "closed"
	lost       outcome = "lost"
	noQuorum   outcome = "no_quorum"
	held       outcome = "held"
	deadlock   outcome = "deadlock"
	overloaded outcome = "overloaded"
	canceled   outcome = "canceled"
	other      outcome = "error"
)

// isError is false for held, since contention is what locks are for.
func (o outcome) isError() bool { return o != acquired && o != renewed && o != released && o != held }

func (o outcome) attributes() []attribute.KeyValue {
	word := outcomeKey.String(string(o))
	switch {
	case o == other:
		return []attribute.KeyValue{word, semconv.ErrorTypeOther}
	case o.isError():
		return []attribute.KeyValue{word, semconv.ErrorTypeKey.String(string(o))}
	}
	return []attribute.KeyValue{word}
}

// outcomeOf names the most telling cause: Close also loses leases, and a wait
// that runs out also matches what held it up.
func outcomeOf(err error, success outcome) outcome {
	switch {
	case err == nil:
		return success
	case errors.Is(err, redlock.ErrClosed):
		return closed
	case errors.Is(err, redlock.ErrLost):
		return lost
	case errors.Is(err, redlock.ErrDeadlock):
		return deadlock
	case errors.Is(err, redlock.ErrOverloaded):
		return overloaded
	case errors.Is(err, redlock.ErrNoQuorum):
		return noQuorum
	case errors.Is(err, redlock.ErrHeld):
		return held
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return canceled
	}
	return other
}
