// The schedule of a run, as a pure function of its seed.

package faultcheck

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/lab/history"
)

type plan struct {
	topology
	nodes    int    // The plain ones first, and then the groups.
	policy   string // The plain nodes' eviction policy.
	faults   []fault
	overlaps bool // Not all kinds that it may deal are undisturbed.
	// tracks has the faults of each group, or the scenes. They take their own time,
	// so each of these begins when the one before has ended.
	tracks [][]fault
}

// A fault is one entry of a schedule. Each kind uses the fields that it needs.
type fault struct {
	kind      *faultKind
	at, lasts time.Duration
	nodes     []int
	clients   []int
	amount    time.Duration // Of a delay or a step.
	// For an event: the rival is a new process; no client is cut off.
	newcomer, inTheOpen bool
	// For a group: the name whose master is hit; its replicas lag; a Sentinel is down meanwhile.
	name                 string
	lagging, shortHanded bool
	refused              string // Why the group did not go through with it.
	seed                 uint64 // For its own choices.
}

func (f fault) String() string {
	text := fmt.Sprintf("%.3fs to %.3fs: %s", f.at.Seconds(), f.end().Seconds(), f.kind.name)
	if f.kind.target != onClient {
		text += fmt.Sprint(", nodes ", f.nodes)
	}
	if f.kind.target == onGroup {
		return text + fmt.Sprintf(", at the master of %s, clients %v, lagging %t, a Sentinel down %t", f.name, f.clients, f.lagging, f.shortHanded)
	}
	if f.kind.target != onNodes {
		text += fmt.Sprint(", clients ", f.clients)
	}
	if f.kind.amount != nil {
		text += fmt.Sprint(", by ", f.amount.Round(ms))
	}
	return text
}

// newPlan varies the cluster so that any nine seeds in a row pair every size
// with every policy.
func newPlan(opts Options) plan {
	seed := opts.Seed
	t, _ := opts.topology() // Run has checked the names.
	deck, _ := opts.deck()
	p := plan{topology: t, nodes: t.plain + len(t.groups), policy: t.policies[seed%uint64(len(t.policies))]}
	if t.name == Plain {
		p.nodes, p.policy = []int{4, 5, 3}[seed%3], t.policies[(seed%3+seed/3)%3]
		p.plain = p.nodes
	}
	if opts.RollCall {
		p.tracks = [][]fault{p.scenes(opts, deck)}
		return p
	}
	p.overlaps = slices.ContainsFunc(deck, func(kind *faultKind) bool { return kind.is&undisturbed == 0 })
	for i := range t.groups {
		p.tracks = append(p.tracks, p.track(opts, i, slices.Clone(deck)))
	}
	d := dealer{dice: dice{rand.New(rand.NewPCG(seed, 0))}, nodes: p.nodes}
	d.deck = slices.DeleteFunc(deck, func(kind *faultKind) bool {
		return kind.target == onGroup || kind.suits != nil && !kind.suits(p.policy)
	})
	// Faults come in bursts, most of them after a lull. Without one, few leases
	// would be held when a fault strikes, and there would be nothing to break.
	at, nextCalm := lull, opts.Duration
	if opts.Simulated {
		at, nextCalm = firstCalm, calmEvery
	}
	for at < opts.Duration && len(d.deck) > 0 {
		over := at
		for range 2 + d.IntN(5) {
			f := d.deal(at + d.upTo(lull))
			if f.at = p.roomFor(f); p.plain == 1 && (f.kind.target == onNodes || f.kind.scope == loneMasters) {
				f.nodes = []int{0}
			}
			at = max(at, f.at-lull)
			p.faults = append(p.faults, f)
			over = max(over, f.at+min(f.lasts+f.kind.overrun, guard))
			if f.kind.is&forgets != 0 && 2*len(f.nodes) >= p.nodes {
				over = max(over, f.plannedEnd()+guard/2)
			}
		}
		if d.oneIn(3) {
			at += d.upTo(over - at)
		} else {
			at = over + d.upTo(lull)
		}
		if p.nodes == 1 { // Each fault of a link then stops a client's every lease.
			at += d.upTo(2 * guard)
		}
		if at >= nextCalm {
			at = slices.MaxFunc(p.faults, byPlannedEnd).plannedEnd() + settling + patience
			nextCalm = at + calmEvery
		}
	}
	p.faults = slices.DeleteFunc(p.faults, func(f fault) bool { return f.at >= opts.Duration })
	slices.SortStableFunc(p.faults, byStart)
	return p
}

// track deals the faults of a group, more than will fit in the run.
func (p plan) track(opts Options, group int, deck []*faultKind) (faults []fault) {
	d := dealer{dice: dice{rand.New(rand.NewPCG(opts.Seed, uint64(2+group)))}, nodes: p.nodes}
	d.deck = slices.DeleteFunc(deck, func(kind *faultKind) bool {
		return kind.target != onGroup || kind.scope&scopeOf(p.groups[group]) == 0
	})
	for at := time.Duration(0); at < opts.Duration && len(d.deck) > 0; at += guard {
		f := d.deal(0)
		f.nodes, f.name = []int{p.plain + group}, homeNames[f.clients[0]]
		f.lagging = f.kind.is&lags != 0 && !d.oneIn(3)
		f.shortHanded = f.kind.is&failsOver != 0 && p.groups[group].Shards == 0 && d.oneIn(3)
		faults = append(faults, f)
	}
	return faults
}

// scenes deals more of them than will fit in the run.
func (p plan) scenes(opts Options, deck []*faultKind) (faults []fault) {
	d := dealer{dice: dice{rand.New(rand.NewPCG(opts.Seed, 0))}, nodes: p.nodes, deck: deck}
	for at := time.Duration(0); at < opts.Duration; at += checkInterval {
		faults = append(faults, d.deal(0))
	}
	return faults
}

// roomFor puts f off until it is clear of the faults that it must stay apart from.
func (p plan) roomFor(f fault) time.Duration {
	const recent = 100 // More than are ever dealt within an aftermath of one fault.
	for _, earlier := range p.faults[max(len(p.faults)-recent, 0):] {
		if gap, apart := f.kind.gap(earlier.kind); apart {
			f.at = max(f.at, earlier.plannedEnd()+gap+ms)
		}
	}
	return f.at
}

const (
	// lull is time enough for every lock to find a holder.
	lull = 300 * ms

	// A simulated run also has calms, in which order and progress are judged. A real
	// one has none: a busy machine can hold up a waiter at any time.
	firstCalm = 2 * time.Second
	calmEvery = time.Minute
	// settling outlasts a guard, a reconnect, and the queue entry of a dead waiter.
	settling = 3500 * ms
	// patience outlasts the longest that a job holds a lock.
	patience = 5 * guard
)

// calms returns the periods until end in which none of the faults had any effect left.
func calms(faults []fault, end time.Duration) (periods []history.Period) {
	from := lull
	for _, f := range append(slices.SortedFunc(slices.Values(faults), byStart), fault{at: end}) {
		if f.at > from {
			periods = append(periods, history.Period{From: from, To: f.at})
		}
		from = max(from, f.end()+settling)
	}
	return periods
}

func (f fault) end() time.Duration { return f.at + f.lasts }

// plannedEnd is the latest that a fault which has yet to be inflicted will end.
func (f fault) plannedEnd() time.Duration { return f.end() + f.kind.overrun }

func byPlannedEnd(a, b fault) int { return cmp.Compare(a.plannedEnd(), b.plannedEnd()) }

// outsider returns the first of n nodes that the fault does not hit.
func (f fault) outsider(n int) int {
	for node := range n {
		if !slices.Contains(f.nodes, node) {
			return node
		}
	}
	panic("the fault hits every node")
}

func byStart(a, b fault) int { return cmp.Compare(a.at, b.at) }

type dice struct{ *rand.Rand }

func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// A dealer draws kinds of fault from a deck, so that all come up in a short run.
type dealer struct {
	dice
	nodes int
	deck  []*faultKind
	dealt int
}

func (d *dealer) deal(at time.Duration) fault {
	if d.dealt %= len(d.deck); d.dealt == 0 {
		d.Shuffle(len(d.deck), func(i, j int) { d.deck[i], d.deck[j] = d.deck[j], d.deck[i] })
	}
	kind := d.deck[d.dealt]
	d.dealt++
	f := fault{
		kind: kind, at: at, lasts: kind.longest - d.upTo(kind.longest*3/4),
		nodes: d.Perm(d.nodes)[:kind.reach(d.dice, d.nodes)], clients: d.Perm(clients),
		newcomer: d.oneIn(2), inTheOpen: d.oneIn(5), seed: d.Uint64(),
	}
	if kind.amount != nil {
		f.amount = kind.amount(d.dice)
	}
	if kind.target == onClient || kind.target == onLinks && !d.oneIn(6) {
		f.clients = f.clients[:1]
	}
	return f
}

// aDelay is mostly short enough for answers to count, and sometimes past the node timeout.
func aDelay(d dice) time.Duration {
	if d.oneIn(3) {
		return 5 * d.upTo(nodeTimeout/3)
	}
	return d.upTo(nodeTimeout / 3)
}

// A reach picks how many of n nodes a fault hits.
type reach func(d dice, n int) int

func oneNode(dice, int) int { return 1 }

func anyNodes(d dice, n int) int { return 1 + d.IntN(n) }

func someNodes(d dice, n int) int { return 1 + d.IntN(n-1) }

func allButOneNode(_ dice, n int) int { return n - 1 }

func aBareMajority(_ dice, n int) int { return n/2 + 1 }

func shortOfAMajority(_ dice, n int) int { return n / 2 }

func halfTheNodes(d dice, n int) int { return (n + d.IntN(2)) / 2 }

func mostNodes(d dice, n int) int { return n - d.IntN((n+1)/2) }

// mostlyOneNode leaves a quorum often enough for locks to be granted.
func mostlyOneNode(d dice, n int) int {
	if d.oneIn(3) {
		return mostNodes(d, n)
	}
	return 1
}
