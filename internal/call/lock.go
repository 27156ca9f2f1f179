package call

import (
	"context"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// What a call asks for.

// Options are those of package redlock.
type Options struct {
	Terms   claim.Terms
	Wait    time.Duration
	Bounded bool // Wait applies.
	Label   string
	Weight  int
}

// Spec describes a lock. It is constant once it is in use.
type Spec struct {
	Engine *Engine
	Part   *Partition
	Options
	Kind       wire.Kind
	Name       string      // For people.
	Names      []string    // Sorted and distinct.
	Line       string      // The same for calls that queue behind each other in this client.
	Bucket     wire.Bucket // The name's, or ManyBuckets.
	Permits    int         // A semaphore's.
	Proclaimed string      // A campaign's value.
	version    uint64      // How often Proclaim has changed it.
	Err        error       // Why every call is invalid.
}

// Usable returns why a call on l must fail at once, or nil.
func (l *Spec) Usable(ctx context.Context) error {
	switch {
	case l.Err != nil:
		return l.Err
	case l.Engine.Closed():
		return ErrClosed
	case ctx.Err() != nil:
		return ContextError(ctx)
	}
	return nil
}

// value returns what an attempt at l writes.
func (l *Spec) value(owner wire.Owner, win claim.Win) wire.Value {
	return wire.Value{
		Kind: l.Kind, Owner: owner, Fence: win.Fence, Since: win.Since, Version: l.version,
		Weight: int32(l.Weight), Size: int32(l.Permits), Proclaimed: l.Proclaimed, Label: l.Label,
	}
}

// firstLife is what an acquire asks for.
func (l *Spec) firstLife() time.Duration { return max(l.Terms.FirstLife(), l.Terms.MinHold) }

// takesHandOff reports whether a release may give the key straight to a waiter for l,
// which lua/acquire.lua decides.
func (l *Spec) takesHandOff() bool { return l.Kind != wire.Multi && l.firstLife() <= l.Terms.Guard }
