package voter

// An operation on its way to the nodes, and what each says to it.

import (
	"errors"
	"fmt"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

// Request is one operation for some nodes. It is constant once it is in a Batch.
type Request struct {
	wire.Op
	To       claim.NodeSet
	SpreadTo claim.NodeSet // Where a Confirm goes as a Spread.
	// Cleanup is where it is kept through outages, as it undoes something that may have run there.
	Cleanup claim.NodeSet
	Heavy   bool // It is known to leave the script's fast path.
	// Listener gets one answer for each node in To within the node timeout, if only a failure.
	Listener interface {
		Answer(nodes claim.NodeSet, answer Answer)
	}

	batch *Batch
}

// Weight is the request's cost on most servers, in plain acquires.
func (r *Request) Weight() int { return r.weight(r.Heavy) }

func (r *Request) weight(heavy bool) int {
	const generalCost = 4
	if heavy {
		return generalCost * len(r.Names)
	}
	return len(r.Names)
}

// Answer is a failure, a refusal, or else a yes. The zero Answer is a plain yes.
type Answer struct {
	Err   error
	Reply *wire.Reply
	Guard *GuardError // Set if the node was guarded.
}

// Plain reports a yes with nothing more to it.
func (a Answer) Plain() bool { return a.Err == nil && a.Reply == nil && a.Guard == nil }

// Says reports whether the node replied with that word.
func (a Answer) Says(word wire.Word) bool { return a.Reply != nil && a.Reply.Word == word }

// Refused reports that the node ran the operation, and said no.
func (a Answer) Refused() bool { return a.Says(wire.Held) || a.Says(wire.Gone) || a.Says(wire.Revoked) }

// Cause is why the answer is not a yes.
func (a Answer) Cause() error {
	switch {
	case a.Says(wire.Held):
		return errors.New("has another holder or waiter") // Not ErrHeld: one node's word is no verdict.
	case a.Refused():
		return errors.New("does not have the key")
	}
	return a.Err
}

// parseAnswer reads an operation's report from a node whose guard, if any, is given.
func parseAnswer(fields []string, guard *GuardError) Answer {
	if fields == nil {
		return Answer{Guard: guard}
	}
	switch reply, err := wire.ParseReply(fields); {
	case err != nil:
		return Answer{Err: err}
	case reply.Word == wire.Failed:
		return Answer{Err: node.ServerError(reply.Error), Guard: guard}
	case reply.Word != wire.Guarded:
		return Answer{Reply: reply, Guard: guard}
	case guard == nil:
		return Answer{Err: wire.Nonsense(fields)}
	}
	return Answer{Err: guard, Guard: guard}
}

// GuardError is the refusal of a node that may have forgotten a grant.
type GuardError struct {
	Cause string // As the record has it.
	Left  time.Duration
}

func (e *GuardError) Error() string {
	remedy := "wait"
	switch e.Cause {
	case "restart":
		remedy = "wait, or if the nodes are new run `redlock init` (Bootstrap)"
	case "eviction":
		remedy = "wait, and set maxmemory-policy noeviction or give it more memory"
	}
	return fmt.Sprintf("%s: %s", e.Summary(), remedy)
}

// Summary is the error without the remedy.
func (e *GuardError) Summary() string {
	cause := e.Cause
	if cause == "loss" {
		cause = "loss of data"
	}
	return fmt.Sprintf("restart guard after its %s, %v left", cause, (e.Left + time.Second - 1).Truncate(time.Second))
}
