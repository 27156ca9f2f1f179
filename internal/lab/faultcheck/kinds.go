// Every kind of fault, and which of them the schedule must keep apart because
// together they would break an assumption of docs/guarantees.md.

package faultcheck

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/lab/history"
)

type target int

const (
	onNodes    target = iota
	onLinks           // Between the nodes and one client, or now and then all.
	onAllLinks        // Between the nodes and every client.
	onClient
	onGroup
	onScene // Whatever its steps act on.
)

// A trait is something that several kinds of fault do.
type trait uint16

const (
	forgets   trait = 1 << iota // Its nodes lose data, and are then guarded.
	restarts                    // Only the uptime dates the loss.
	blanks                      // Its nodes look as if they had never been used.
	dropsKeys                   // Lock keys may vanish, and leave their records.
	stepsNodes
	skewsClients
	changesSettings
	restores
	movesAtomically // It needs servers that can.
	undisturbed     // It waits until no other fault is under way and all clients lock, and none begins meanwhile.
	lags            // The group's replicas may lag before it.
	failsOver       // The group may have a Sentinel down meanwhile.
)

// A scope says where a kind is dealt beside the plain topology, or for a group's kind, in which groups.
type scope uint8

const (
	loneMasters scope = 1 << iota // A plain node in a quorum with groups.
	caches
	sentinelGroups
	clusters
	allGroups  = sentinelGroups | clusters
	everywhere = loneMasters | caches | allGroups
)

// An inflictor begins a fault, calls wait, and leaves its victims working again.
type inflictor func(r *run, f fault, wait func()) error

type faultKind struct {
	name    string
	weight  int // Its cards in the deck.
	target  target
	reach   reach
	longest time.Duration            // Of one wait.
	overrun time.Duration            // The most that it takes beyond one wait.
	amount  func(dice) time.Duration // Its delay or step, if it has one.
	inflict inflictor

	scope     scope
	simulated bool                     // Only the simulator can inflict it.
	suits     func(policy string) bool // Nil if every eviction policy does.

	is      trait
	avoids  trait               // Faults with these stay an aftermath away.
	alone   bool                // No other fault overlaps it.
	excuses []history.Invariant // Those that rest on an assumption that it breaks.
}

// aftermath outlasts the longest guard, and so every date that a fault can have touched.
const aftermath = 2*guard + lull

var killAClient = &faultKind{name: "kill a client", weight: 1, target: onClient, reach: oneNode, longest: ttl / 2, inflict: onOneClient(killClient), scope: everywhere}

var faultKinds = []*faultKind{
	forgetting("crash", restarts, guard, crash, node.Restart),
	forgetting("restart empty", restarts, ms, nil, node.Restart),
	forgetting("restart from a snapshot", restarts, ttl, node.Snapshot, node.RestartFromSnapshot),
	forgetting("promote a lagging replica", 0, 2*guard, node.StartReplica, node.Promote),
	{name: "evict", weight: 1, reach: mostlyOneNode, longest: ms, inflict: onEachNode(nil, node.Evict), is: forgets | dropsKeys, suits: evicts, scope: caches},
	{name: "restart unseen", weight: 2, target: onLinks, reach: mostNodes, longest: guard, inflict: restartUnseen, is: forgets | restarts},
	{name: "hang", weight: 1, reach: mostlyOneNode, longest: guard, inflict: onEachNode(node.Hang, node.Heal), scope: loneMasters},

	breaking("partition", 3, 3*guard/2, link.Partition),
	breaking("drop replies", 2, guard, link.DropReplies),
	breaking("reset connections", 2, ms, link.ResetConnections),
	breaking("drop messages", 2, guard, link.DropMessages),
	delaying("delay messages", 2, anyNodes, link.DelayMessages),
	delaying("delay requests", 2, anyNodes, link.DelayRequests),
	delaying("delay replies", 3, mostNodes, link.DelayReplies),
	{name: "fade out", weight: 2, target: onLinks, reach: mostNodes, longest: 2 * guard, overrun: guard / 2, inflict: fadeOut, scope: everywhere},
	splitting("split", 1, link.Partition),
	// Each half of the nodes hears of some waiters late, so they pick different heads.
	splitting("split heads", 2, func(l link) { l.DelayRequests(20 * ms) }),
	{name: "different majorities", weight: 1, target: onAllLinks, reach: anyNodes, longest: guard, inflict: differentMajorities},

	{name: "pause a client", weight: 2, target: onClient, reach: oneNode, longest: 3 * guard / 2, inflict: onOneClient(pauseClient), scope: everywhere},
	killAClient,
	{
		name: "suspend a client", weight: 2, target: onClient, reach: oneNode, longest: 3 * guard / 2,
		inflict: onOneClient(suspendClient), simulated: true,
	},

	driftClocks, skewClocks, stepForward, stepBack,
	flush, deleteKeys, allowEviction, swapDatabases, blankServer, examinedSpare, unsyncedReplica, resync, moveAddress,
	deleteByPattern, flushAndRestore, restoreInPlace,
	shorterList, conflictingLists, shorterGuard,
}

func evicts(policy string) bool { return policy != "noeviction" }

// gap returns how far apart faults of the two kinds must be, or false if they may overlap.
func (k *faultKind) gap(other *faultKind) (gap time.Duration, apart bool) {
	if k.avoids&other.is != 0 || other.avoids&k.is != 0 {
		return aftermath, true
	}
	return 0, k.alone || other.alone
}

// deck returns a card for each time that a kind comes up, in turn, in such a run.
func (opts Options) deck() (deck []*faultKind, err error) {
	t, err := opts.topology()
	if err != nil {
		return nil, err
	}
	var possible []string
	kinds := slices.Concat(faultKinds, strayKinds, groupKinds, overwriteKinds, moveKinds, podKinds)
	if opts.RollCall {
		kinds = sceneKinds
	}
	for _, kind := range kinds {
		if kind.simulated && !opts.Simulated || !t.has(kind) {
			continue
		}
		possible = append(possible, kind.name)
		if len(opts.Faults) == 0 || slices.Contains(opts.Faults, kind.name) {
			deck = append(deck, slices.Repeat([]*faultKind{kind}, kind.weight)...)
		}
	}
	for _, name := range opts.Faults {
		if !slices.Contains(possible, name) {
			return nil, fmt.Errorf("%q is not one of the faults of this sort of run: %s", name, strings.Join(possible, ", "))
		}
	}
	return deck, nil
}
