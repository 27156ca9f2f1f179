// Package voter turns one node into one vote. It vets the server behind each
// connection, and says with every answer how far the node may be trusted.
package voter

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

// Settings are what all voters of a client share.
type Settings struct {
	Client  string // Its id.
	Prefix  string
	Guard   time.Duration
	NoGuard bool
	OwnDial bool // The user's dialer may reach all nodes through one proxy.
	Scripts Scripts
	Now     func() claim.Instant
}

// Scripts are the assembled Lua sources.
type Scripts struct{ Batch, BatchDigest, Vet, List string }

// Panel is the client's voters as a whole. Its methods must not block.
type Panel interface {
	// Identify gives v the one vote of the server with those identities, in place
	// of any that it had, or says which other voter has it.
	Identify(v *Voter, identities []string) error
	// Changed reports a new State, with the cause unless it is Voting. It is
	// called under locks.
	Changed(v *Voter, from, to State, cause error)
	// MayLackKeys asks for every lease to be renewed, which writes its key back.
	MayLackKeys()
	// Probe has v's node run something, so that its state is noticed.
	Probe(v *Voter)
	Message(v *Voter, message wire.Message)
}

// State is whether a node votes, as of when it was last heard of.
type State uint8

// The states.
const (
	Unheard State = iota
	Voting
	Guarded
	Down
	closed
)

// Voter is safe for concurrent use.
type Voter struct {
	Index int
	Addr  string // Without credentials.

	settings *Settings
	panel    Panel
	node     *node.Node[*Request]

	pending      []node.Request[*Request] // Only Submit uses it.
	encoder      wire.Encoder             // Only Encode uses it.
	record       string                   // Written only while no batch can be encoded.
	mayBeGuarded atomic.Bool              // Whether batches must look at the guard.

	// Only the node's reader uses these.
	guard       *GuardError // As of the latest note.
	lastHeard   claim.Instant
	lastRun     string
	mayLackKeys bool // It has just been greeted, and had been down or has changed.

	mu       sync.Mutex
	facts    node.Facts
	recordID string // Empty while the voter has no vote.
	state    State
	recheck  *time.Timer // Notices the end of a guard on an idle node.
}

// New returns a voter that queues requests until Start has connected it.
func New(index int, dialer *node.Dialer, settings *Settings, panel Panel) *Voter {
	v := &Voter{Index: index, Addr: dialer.Address.String(), settings: settings, panel: panel, encoder: settings.NewEncoder()}
	v.node = node.New[*Request](dialer, handler{v})
	return v
}

// NewEncoder returns an encoder of the client's batches.
func (s *Settings) NewEncoder() wire.Encoder {
	return wire.Encoder{Script: s.Scripts.BatchDigest, Prefix: s.Prefix}
}

// Start connects in the background.
func (v *Voter) Start() { v.node.Start(wire.Channel(v.settings.Prefix, v.settings.Client)) }

// Close drops the connections, and fails every request that has no answer yet.
func (v *Voter) Close() {
	v.mu.Lock()
	v.state = closed
	if v.recheck != nil {
		v.recheck.Stop()
	}
	v.mu.Unlock()
	v.node.Close()
}

// Submit queues the node's part of b without waiting, and reports whether the
// node took all of it. Calls must not overlap.
func (v *Voter) Submit(b *Batch, began time.Time) (taken bool) {
	pending := v.pending[:0]
	for _, r := range b.requests {
		if r.To.Has(v.Index) {
			weight, size := r.weight(r.Heavy || r.SpreadTo.Has(v.Index)), r.Size()+2*len(r.Names)*len(v.settings.Prefix)
			pending = append(pending, node.Request[*Request]{Op: r, Began: began, Weight: weight, Size: size, Cleanup: r.Cleanup.Has(v.Index)})
		}
	}
	if len(pending) == 0 {
		return true
	}
	_, err := v.node.Submit(pending...)
	if err != nil {
		b.hear(v.Index, failure, func() {
			for _, request := range pending {
				request.Op.Listener.Answer(claim.Only(v.Index), Answer{Err: err})
			}
		})
	}
	clear(pending)
	v.pending = pending
	return err == nil
}

// State is as of when the node was last heard of.
func (v *Voter) State() State {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.state
}

// Facts are from the latest connection.
func (v *Voter) Facts() node.Facts {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.facts
}

// ChannelErr is the node's refusal of the client's channel, if it refused.
func (v *Voter) ChannelErr(ctx context.Context) error { return v.node.SubscribeErr(ctx) }

// handler is the side of a Voter that its node calls.
type handler struct{ *Voter }

func (v handler) Encode(call []byte, requests []*Request) []byte {
	if b := requests[0].batch; b.is(requests) && b.usual.Has(v.Index) {
		call = append(call, b.call...)
	} else {
		for _, r := range requests {
			if op := &r.Op; r.SpreadTo.Has(v.Index) {
				spread := *op
				spread.Verb = wire.Spread
				v.encoder.Add(&spread)
			} else {
				v.encoder.Add(op)
			}
		}
		call = v.encoder.Append(call)
	}
	var guard time.Duration
	if v.mayBeGuarded.Load() {
		guard = v.settings.Guard
	}
	return wire.AppendNode(call, v.record, guard)
}

// Note takes the state of the guard for the answers that follow. Without a note
// none is running, and one with no time left says that none can start.
func (v handler) Note(fields []string) error {
	wasGuarded := v.guard != nil
	v.guard = nil
	if fields != nil {
		left, cause, err := wire.ParseNote(fields)
		if err != nil {
			return err
		}
		if left > 0 {
			v.guard = &GuardError{Cause: cause, Left: left}
		} else {
			v.mayBeGuarded.Store(false)
		}
	}
	guarded := v.guard != nil
	if wasGuarded || guarded {
		v.reportGuard(v.guard)
	}
	if wasGuarded != guarded {
		v.panel.MayLackKeys()
	}
	return nil
}

func (v handler) Answer(requests []*Request, reports [][]string) {
	byBatch(requests, func(run []*Request, offset int) {
		b, reports := run[0].batch, reports[min(offset, len(reports)):min(offset+len(run), len(reports))]
		v.lastHeard = b.sent
		if v.guard == nil && b.is(run) && !slices.ContainsFunc(reports, func(fields []string) bool { return fields != nil }) {
			b.hear(v.Index, allPlain, nil)
			return
		}
		b.hear(v.Index, mixed, func() {
			for i, r := range run {
				var fields []string
				if i < len(reports) {
					fields = reports[i]
				}
				r.Listener.Answer(claim.Only(v.Index), parseAnswer(fields, v.guard))
			}
		})
	})
}

func (v handler) Fail(r *Request, err error) {
	r.batch.hear(v.Index, failure, func() { r.Listener.Answer(claim.Only(v.Index), Answer{Err: err}) })
}

// Message passes on what the node published. A grant made under another record
// is another database's, or is older than a loss of data: it only wakes.
func (v handler) Message(payload string) {
	message, ours := wire.ParseMessage(payload)
	if !ours {
		return
	}
	v.mu.Lock()
	if message.News == wire.NewsGrant && message.RecordID != v.recordID {
		message.News = wire.NewsWake
	}
	v.mu.Unlock()
	v.panel.Message(v.Voter, message)
}

// Down, with nil, renews every lease if the node may lack keys.
func (v handler) Down(err error) {
	if err != nil {
		v.report(Down, err)
		return
	}
	v.reportGuard(v.guard)
	if v.mayLackKeys {
		v.mayLackKeys = false
		v.panel.MayLackKeys()
	}
}

// reportGuard reports a node that answers, and returns whether that changed its state.
func (v *Voter) reportGuard(guard *GuardError) bool {
	if guard == nil {
		return v.report(Voting, nil)
	}
	return v.report(Guarded, guard)
}

// report tells of a change of state, and returns whether it was one.
func (v *Voter) report(state State, cause error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	old := v.state
	if guard, guarded := errors.AsType[*GuardError](cause); guarded && old != closed && v.recheck == nil {
		v.recheck = time.AfterFunc(guard.Left+2*time.Millisecond, v.probe)
	}
	if old == state || old == closed {
		return false
	}
	v.state = state
	v.panel.Changed(v, old, state, cause)
	return true
}

func (v *Voter) probe() {
	v.mu.Lock()
	v.recheck = nil
	v.mu.Unlock()
	v.panel.Probe(v)
}
