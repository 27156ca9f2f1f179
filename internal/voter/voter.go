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
	"github.com/redlock/redlock/internal/hashslot"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

// Settings are what all voters of a partition share.
type Settings struct {
	Client     string // Its id, or empty if it needs no messages.
	Place      wire.Place
	Partitions int
	Nodes      int
	Guard      time.Duration
	NoGuard    bool
	// Interval of the guard, the guard and wire.Pause, each less drift.
	CheckInLasts, GuardLasts, PauseLasts time.Duration
	OwnDial                              bool // The user's dialer may reach all nodes through one proxy.
	Scripts                              Scripts
	Now                                  func() claim.Instant
}

// Scripts are the assembled Lua sources.
type Scripts struct{ Batch, BatchDigest, Vet, Convert, ConvertFind string }

// Panel is the client's voters as a whole. Its methods must not block.
type Panel interface {
	// Identify gives v the one vote of that server, in place of any that it had, or
	// says which other voter has it.
	Identify(v *Voter, identity Identity) error
	// Knowledge is called under locks.
	Knowledge() *Knowledge
	// Changed reports a new State, with the cause unless it is Voting. It is
	// called under locks.
	Changed(v *Voter, from, to State, cause error)
	// MayLackKeys asks for every lease to be renewed, which writes its key back, and for every waiter to ask again.
	MayLackKeys()
	// Message passes on what the node published. A grant counts only for an acquire
	// that was sent at trustedSince, a monotonic time, or later.
	Message(v *Voter, message wire.Message, trustedSince time.Duration, terms Terms)
	// NewLife follows Identify, if the node has lost its data since v last used it.
	NewLife(v *Voter) Debt
	// Outlasting is how much longer a key must stay whether or not the client does. It is called under locks.
	Outlasting(now time.Duration) time.Duration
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

	latency  atomic.Int64
	summoned chan struct{}
	met      chan struct{}            // Closed when the state is no longer Unheard.
	pending  []node.Request[*Request] // Only Submit uses it.
	encoder  wire.Encoder             // Only Encode and Greet use it.

	// Only the node's reader uses these.
	lastConn    *node.Conn
	lastHeard   claim.Instant
	lastRun     string
	mayLackKeys bool // It has just been greeted, and had been down or has changed.

	mu      sync.Mutex
	facts   node.Facts
	prefix  string // Of its keys and its channel, which depends on the facts.
	hasVote bool
	trust
	attendance
	place
	verified   bool // The batch that is being answered had checks.
	mustLook   bool // Every batch gets them, as one without was answered too late.
	state      State
	guardTimer *time.Timer // Notices the end of a guard.
}

// New returns a voter that queues requests until Start has connected it.
func New(index int, dialer *node.Dialer, settings *Settings, panel Panel) *Voter {
	v := &Voter{Index: index, Addr: dialer.Address.String(), settings: settings, panel: panel}
	v.encoder = wire.Encoder{Script: settings.Scripts.BatchDigest, Guard: settings.Guard}
	v.met, v.guardTimer = make(chan struct{}), time.AfterFunc(claim.Never, v.Refresh)
	v.summoned, v.limit, v.past.CalledAge = make(chan struct{}, 1), newLimit(claim.Instant{}), wire.Unknown
	v.node = node.New[*Request](dialer, hashslot.Of(settings.Place.Cluster), handler{v})
	return v
}

// Start connects in the background.
func (v *Voter) Start() { v.node.Start() }

// Close drops the connections, and fails every request that has no answer yet.
func (v *Voter) Close() {
	v.mu.Lock()
	v.state = closed
	v.guardTimer.Stop()
	v.mu.Unlock()
	v.node.Close()
}

// Submit queues the node's part of b without waiting, and reports whether the
// node took all of it. Calls must not overlap.
func (v *Voter) Submit(b *Batch, began time.Time) (taken bool) {
	pending, prefix := v.pending[:0], max(len(v.settings.Place.Plain), len(v.settings.Place.Cluster))
	for _, r := range b.requests {
		if r.To.Has(v.Index) {
			weight, size := r.weight(r.Heavy || r.SpreadTo.Has(v.Index)), int(r.size)+len(r.Names)*prefix
			pending = append(pending, node.Request[*Request]{
				Op: r, Began: began, Weight: weight, Size: size, Cleanup: r.Cleanup.Has(v.Index), Obsolete: r.Obsolete,
			})
		}
	}
	if len(pending) == 0 {
		return true
	}
	_, err := v.node.Submit(pending...)
	if err != nil {
		b.hear(v.Index, failure, 0, func() {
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

// Latency is how long the node took over its latest answer.
func (v *Voter) Latency() time.Duration { return time.Duration(v.latency.Load()) }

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

func (v handler) Encode(call []byte, requests []*Request) ([]byte, int) {
	now := v.settings.Now()
	if b := requests[0].batch; b.is(requests) && b.usual.Has(v.Index) {
		call = b.appendCall(call, &v.encoder, v.encoder.Prefix == v.settings.Place.Plain)
	} else {
		for _, r := range requests {
			switch op := &r.Op; {
			case r.SpreadTo.Has(v.Index):
				spread := *op
				spread.Verb = wire.Spread
				v.encoder.Add(&spread)
			case op.Verb == wire.Attend:
				attend := v.attend(now)
				v.encoder.Add(&attend)
			case op.Verb == wire.CheckIn:
				visit := v.visit(*op, now)
				v.encoder.Add(&visit)
			default:
				v.encoder.Add(op)
			}
		}
		call = v.encoder.Append(call, now.Wall)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	mode := wire.Mode{Guarded: v.guardEnd(v.panel.Knowledge()) > now.Mono, Called: v.called(), Lives: v.past.Lives}
	mode.Evicts, mode.Counts = v.facts.CanEvict(), v.settings.Nodes > 1
	mode.Believed = !mode.Guarded && !v.facts.TellsUptime // Such a node is used only if it never loses a write.
	if v.facts.TellsUptime && !v.settings.NoGuard {
		mode.Beats = max(v.beats, 1)
	}
	if call = wire.AppendNode(call, v.past.Digest, mode); !v.mayMove() || !v.mustLook && now.Mono-v.verifiedAt < checkInterval {
		return call, 0
	}
	return wire.AppendInfo(call, v.checkSection()), 1
}

func (v handler) Answer(requests []*Request, reports [][]string, repeated bool) {
	now := v.settings.Now()
	byBatch(requests, func(run []*Request, offset int) {
		b, reports := run[0].batch, reports[min(offset, len(reports)):min(offset+len(run), len(reports))]
		v.lastHeard = b.sent
		v.latency.Store(int64(now.Mono - b.sent.Mono))
		v.mu.Lock()
		if v.verified {
			v.verifiedAt = max(v.verifiedAt, b.sent.Mono)
		}
		doubt, terms := v.doubt(b.sent, now, b.locks), v.terms(b.locks)
		readDoubt := doubt // What takes no lock needs less than the locks that share its batch.
		if doubt != nil && b.locks {
			readDoubt = v.doubt(b.sent, now, false)
		}
		v.answeredAlone = v.answeredAlone || b.locks && doubt != nil && errors.Is(doubt.Cause, ErrAlone)
		v.mu.Unlock()
		if doubt == nil && terms.Limit == nil && b.is(run) && !slices.ContainsFunc(reports, func(fields []string) bool { return fields != nil }) {
			b.hear(v.Index, allPlain, terms.Era, nil)
			return
		}
		b.hear(v.Index, mixed, terms.Era, func() {
			for i, r := range run {
				answer := Answer{Doubt: doubt, Repeated: repeated, Terms: terms}
				if !r.Locks {
					answer.Doubt = readDoubt
				}
				if i < len(reports) && reports[i] != nil {
					answer.parse(reports[i])
				}
				if answer.Says(wire.Roll) && r.Verb == wire.Attend {
					v.hearRoll(b.sent, now, answer.Reply.Roll)
				} else if answer.Says(wire.Lists) {
					v.hearLists(now, answer.Reply.Lists)
				}
				r.Listener.Answer(claim.Only(v.Index), answer)
			}
		})
	})
}

func (v handler) Fail(r *Request, err error) {
	r.batch.hear(v.Index, failure, 0, func() { r.Listener.Answer(claim.Only(v.Index), Answer{Err: err}) })
}

func (v handler) Channels() []string {
	if v.settings.Client == "" {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return []string{wire.Channel(v.prefix, v.settings.Client), wire.Channel(v.prefix, wire.Everybody)}
}

// Message counts no grant that was made under another past: it is another
// database's, or is older than a loss of data.
func (v handler) Message(payload string) {
	if payload == wire.Summons || payload == wire.Opened {
		v.hearOfRoll(payload)
		return
	}
	message, ours := wire.ParseMessage(payload)
	if !ours {
		return
	}
	trustedSince := claim.Never
	v.mu.Lock()
	if v.hasVote && message.Past == v.past.Digest {
		trustedSince = v.trustedSince(v.settings.Now())
	}
	terms := v.terms(true)
	v.mu.Unlock()
	v.panel.Message(v.Voter, message, trustedSince, terms)
}

// Down, with nil, renews every lease if the node may lack keys.
func (v handler) Down(err error) {
	if err != nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.report(Down, err)
		return
	}
	if v.reportAnswering(); v.mayLackKeys {
		v.mayLackKeys = false
		v.panel.MayLackKeys()
	}
}

// Refresh notices that a guard has begun or ended. Leases are then renewed, to
// write their keys back or to take the node again.
func (v *Voter) Refresh() {
	v.mu.Lock()
	changed := (v.state == Voting || v.state == Guarded) && v.reportGuard()
	v.mu.Unlock()
	if changed {
		v.panel.MayLackKeys()
	}
}

// reportAnswering reports a node that answers, and returns whether that changed its state.
func (v *Voter) reportAnswering() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.reportGuard()
}

// reportGuard needs v.mu.
func (v *Voter) reportGuard() bool {
	end, now := v.guardEnd(v.panel.Knowledge()), v.settings.Now().Mono
	if end <= now || v.state == closed {
		return v.report(Voting, nil)
	}
	v.guardTimer.Reset(end - now)
	return v.report(Guarded, v.guardError(end-now))
}

// report tells of a change of state, and returns whether it was one. It needs v.mu.
func (v *Voter) report(state State, cause error) bool {
	old := v.state
	if old == state || old == closed {
		return false
	}
	if v.state = state; old == Unheard {
		close(v.met)
	}
	v.panel.Changed(v, old, state, cause)
	return true
}
