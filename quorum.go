package redlock

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// What a majority shows: making one picture of the nodes' views, and saying why too few agree.

// picture is every node's view of one lock.
type picture struct {
	views   []NodeStatus
	stored  [][]wire.Holder // By node, as its view's Holders.
	queue   []wire.Value    // The longest.
	entries []wire.Value    // The longest too, but with every one of a client's readers and permits.
	// The calls that are in no queue, by what their clients say.
	outside int
	rule    *claim.Rule
	// The nodes whose view has every holder that counts on them: with those on trial, and without.
	knowing, proven claim.NodeSet
}

// sure reports whether every holder shows in some view.
func (s picture) sure() bool { return s.rule.Enough(s.knowing, s.proven) }

// count returns how many views satisfy is.
func (s picture) count(is func(NodeStatus) bool) (count int) {
	for _, view := range s.views {
		if is(view) {
			count++
		}
	}
	return count
}

// sole returns the exclusive holder that a majority shows, or else the zero Holder.
func (s picture) sole() wire.Holder {
	for _, h := range s.sightings() {
		if !h.stored.Kind.Shared() && s.proves(h.Holder) {
			return *h.stored
		}
	}
	return wire.Holder{}
}

// certain reports whether every possible holder is a sure one.
func (s picture) certain() bool {
	return !slices.ContainsFunc(s.holders(), func(h Holder) bool { return !s.proves(h) })
}

// showing returns the nodes that show h.
func (s picture) showing(h Holder) (nodes claim.NodeSet) {
	for i, view := range s.views {
		if _, seen := slices.BinarySearchFunc(view.Holders, h, func(a, b Holder) int { return cmp.Compare(a.ID, b.ID) }); seen {
			nodes |= claim.Only(i)
		}
	}
	return nodes
}

// proves reports whether a majority show h, of the nodes that know. A guarded one may
// have been restored with a holder that is long gone.
func (s picture) proves(h Holder) bool {
	return (s.showing(h) & s.knowing).Count() >= claim.Majority(len(s.views))
}

// holders returns those that the nodes without them cannot rule out.
func (s picture) holders() (holders []Holder) {
	for _, h := range s.sightings() {
		holders = append(holders, h.Holder)
	}
	return holders
}

// sightings is holders with what the nodes store.
func (s picture) sightings() []sighting {
	sightings := map[string][]sighting{}
	for i, view := range s.views {
		for j, holder := range view.Holders {
			sightings[holder.ID] = append(sightings[holder.ID], sighting{holder, &s.stored[i][j]})
		}
	}
	var holders []sighting
	for _, id := range slices.Sorted(maps.Keys(sightings)) {
		seen := sightings[id]
		if showing := s.showing(seen[0].Holder); !s.rule.RulesOut(s.knowing&^showing, s.proven&^showing) {
			holders = append(holders, mergeSightings(seen, claim.Majority(len(s.views))))
		}
	}
	return holders
}

// sighting is a holder on one node.
type sighting struct {
	Holder
	stored *wire.Holder
}

// mergeSightings takes a leader's latest value, and otherwise what most nodes show: one
// outside the winning majority may have another fence and time until the next renewal.
func mergeSightings(seen []sighting, quorum int) sighting {
	fences, times := map[uint64]int{}, map[time.Time]int{}
	var lives []time.Duration
	for _, holder := range seen {
		fences[holder.Fence]++
		times[holder.Since]++
		lives = append(lives, holder.TimeLeft)
	}
	merged := slices.MaxFunc(seen, func(a, b sighting) int {
		return cmp.Or(cmp.Compare(a.stored.Version, b.stored.Version), cmp.Compare(fences[a.Fence], fences[b.Fence]),
			cmp.Compare(a.Fence, b.Fence), cmp.Compare(times[a.Since], times[b.Since]), a.Since.Compare(b.Since))
	})
	merged.TimeLeft, merged.Nodes = majorityLife(lives, quorum), len(seen)
	return merged
}

// majorityLife is how long a quorum of the lives, or all if there are fewer, will last.
func majorityLife(lives []time.Duration, quorum int) time.Duration {
	slices.Sort(lives)
	return lives[max(len(lives)-quorum, 0)]
}

func quorumError(votes claim.Tally, did string, causes []*call.Cause) error {
	return fmt.Errorf("%w: %d of %d nodes %s, need %d (%w)",
		ErrNoQuorum, votes.Yes, votes.Nodes, did, votes.Quorum(), nodeErrors(causes))
}

// nodeErrors gathers causes into one line, in which nodes with the same cause stand together.
func nodeErrors(causes []*call.Cause) error {
	var texts []string
	addrs := map[string][]string{}
	all := &multierror.Error{}
	for _, each := range causes {
		text := oneLine(each.Err)
		if !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
		addrs[text] = append(addrs[text], each.Addr)
		all = multierror.Append(all, &NodeError{each.Addr, explained(each.Err)})
	}
	for i, text := range texts {
		texts[i] = strings.Join(addrs[text], ", ") + ": " + text
	}
	all.ErrorFormat = func([]error) string { return strings.Join(texts, "; ") }
	return explained(all, all.Errors...)
}
