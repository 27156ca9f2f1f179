package voter

// An operation on its way to the nodes, and what each says to it.

import (
	"errors"
	"sync/atomic"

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
	Heavy   bool // It is known to cost the script several times a plain acquire.
	Locks   bool // It asks for a vote.
	// Unhurried says that its answers may wait a few milliseconds for each other.
	Unhurried bool
	size      int32 // Op.Size, once it is in a Batch.
	// Obsolete, if set and true, says that it is not to be sent a second time.
	Obsolete *atomic.Bool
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
	if r.Verb == wire.Close {
		return node.MaxBatch
	} else if heavy {
		return generalCost * len(r.Names)
	}
	return len(r.Names)
}

// Answer is a failure, a refusal, or else a yes. The zero Answer is a plain yes.
type Answer struct {
	Err      error
	Reply    *wire.Reply
	Doubt    *Doubt // Nil if the node counts in full.
	Repeated bool   // The operation may have run before.
	Terms
}

// Plain reports a yes with nothing more to it.
func (a Answer) Plain() bool { return a.Err == nil && a.Reply == nil && a.Doubt == nil }

// Guarded reports that the node may have forgotten a grant.
func (a Answer) Guarded() bool {
	if a.Doubt == nil {
		return false
	}
	_, guarded := a.Doubt.Cause.(*GuardError) //nolint:errorlint // A Doubt's own is never wrapped.
	return guarded
}

// Says reports whether the node replied with that word.
func (a Answer) Says(word wire.Word) bool { return a.Reply != nil && a.Reply.Word == word }

// Refused reports that the node ran the operation, and said no.
func (a Answer) Refused() bool { return a.Says(wire.Held) || a.Says(wire.Gone) || a.Says(wire.Revoked) }

// Cause is why the answer is not a yes.
func (a Answer) Cause() error {
	switch {
	case a.Says(wire.Held):
		return errors.New("has another holder or waiter") // Not ErrHeld: one node is not a majority.
	case a.Refused():
		return errors.New("does not have the key")
	}
	return a.Err
}

// parse adds an operation's report.
func (a *Answer) parse(fields []string) {
	switch reply, err := wire.ParseReply(fields); {
	case err != nil:
		a.Err = err
	case reply.Word == wire.Failed:
		a.Err = node.ServerError(reply.Error)
	case reply.Word != wire.Guarded:
		a.Reply = reply
	case a.Guarded():
		a.Err = a.Doubt.Cause
	default:
		a.Err = errors.New("was under its restart guard a moment ago: try again")
	}
}
