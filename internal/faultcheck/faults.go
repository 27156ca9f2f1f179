// Every kind of fault, and how it is inflicted and undone.

package faultcheck

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/cluster"
)

// errBusy says that a fault was skipped, because another had its victims.
var errBusy = errors.New("the victims are busy")

type target int

const (
	onNodes    target = iota
	onLinks           // Between the nodes and one client, or now and then all.
	onAllLinks        // Between the nodes and every client.
	onClient
)

// An inflictor begins a fault, calls wait, and leaves its victims working again.
type inflictor func(r *run, f fault, wait func()) error

type faultKind struct {
	name    string
	weight  int // Its cards in the deck.
	target  target
	reach   reach
	longest time.Duration
	inflict inflictor
	delays  bool // It uses fault.delay.
	evicts  bool // It needs nodes that can.
}

var faultKinds = []*faultKind{
	{name: "crash", weight: 1, reach: oneNode, longest: guard, inflict: onEachNode(crash, (*cluster.Node).Restart)},
	{name: "restart empty", weight: 1, reach: mostlyOneNode, longest: ms, inflict: onEachNode(nil, (*cluster.Node).Restart)},
	{name: "restart from a snapshot", weight: 1, reach: mostlyOneNode, longest: guard,
		inflict: onEachNode((*cluster.Node).Snapshot, (*cluster.Node).RestartFromSnapshot)},
	{name: "promote a lagging replica", weight: 1, reach: mostlyOneNode, longest: 3 * guard,
		inflict: onEachNode((*cluster.Node).StartReplica, (*cluster.Node).Promote)},
	{name: "evict", weight: 1, reach: mostlyOneNode, longest: ms, inflict: onEachNode(nil, (*cluster.Node).Evict), evicts: true},
	{name: "hang", weight: 2, reach: mostlyOneNode, longest: guard, inflict: onEachNode((*cluster.Node).Hang, (*cluster.Node).Heal)},
	{name: "restart behind a client's back", weight: 1, target: onLinks, reach: mostNodes, longest: ttl, inflict: forgetUnseen},

	{name: "partition", weight: 5, target: onLinks, reach: anyNodes, longest: 3 * guard / 2, inflict: onEachLink((*cluster.Link).Partition)},
	{name: "split", weight: 3, target: onAllLinks, reach: halfTheNodes, longest: guard, inflict: split((*cluster.Link).Partition)},
	{name: "drop replies", weight: 3, target: onLinks, reach: anyNodes, longest: guard, inflict: onEachLink((*cluster.Link).DropReplies)},
	{name: "reset connections", weight: 4, target: onLinks, reach: anyNodes, longest: ms, inflict: onEachLink((*cluster.Link).ResetConnections)},
	{name: "drop messages", weight: 3, target: onLinks, reach: anyNodes, longest: guard, inflict: onEachLink((*cluster.Link).DropMessages)},
	delaying("delay messages", 3, anyNodes, (*cluster.Link).DelayMessages),
	delaying("delay requests", 3, anyNodes, (*cluster.Link).DelayRequests),
	delaying("delay replies", 5, mostNodes, (*cluster.Link).DelayReplies),
	// Each half of the nodes hears of some waiters late, so they pick different heads.
	{name: "split heads", weight: 3, target: onAllLinks, reach: halfTheNodes, longest: guard,
		inflict: split(func(l *cluster.Link) { l.DelayRequests(20 * ms) })},

	{name: "pause a client", weight: 3, target: onClient, reach: oneNode, longest: 3 * guard / 2, inflict: onOneClient(pauseClient)},
	{name: "kill a client", weight: 2, target: onClient, reach: oneNode, longest: ttl / 2, inflict: onOneClient(killClient)},
}

func crash(n *cluster.Node) error {
	n.Stop()
	return nil
}

// onEachNode faults those of a fault's nodes that no other fault has. begin may be nil.
func onEachNode(begin, end func(*cluster.Node) error) inflictor {
	return func(r *run, f fault, wait func()) error {
		var victims []*cluster.Node
		for _, i := range f.nodes {
			if r.busy[i].TryLock() {
				defer r.busy[i].Unlock()
				victims = append(victims, r.cluster.Node(i))
			}
		}
		if len(victims) == 0 {
			return errBusy
		}
		if begin != nil {
			if err := together(victims, begin); err != nil {
				return err
			}
			wait()
		}
		return together(victims, end)
	}
}

func together(nodes []*cluster.Node, do func(*cluster.Node) error) error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { errs[i] = do(n) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// faultLinks faults the links for which hit is true. Healing one also lifts any
// other fault on it, which only makes that one shorter.
func (r *run) faultLinks(hit func(client, node int) bool, begin func(*cluster.Link), wait func()) {
	for _, c := range r.clients {
		for node, link := range c.links {
			if hit(c.index, node) {
				begin(link)
				defer link.Heal()
			}
		}
	}
	wait()
}

func onEachLink(begin func(*cluster.Link)) inflictor {
	return func(r *run, f fault, wait func()) error {
		r.faultLinks(func(client, node int) bool {
			return slices.Contains(f.clients, client) && slices.Contains(f.nodes, node)
		}, begin, wait)
		return nil
	}
}

func delaying(name string, weight int, nodes reach, delay func(*cluster.Link, time.Duration)) *faultKind {
	return &faultKind{
		name: name, weight: weight, target: onLinks, reach: nodes, longest: 3 * guard / 2, delays: true,
		inflict: func(r *run, f fault, wait func()) error {
			return onEachLink(func(l *cluster.Link) { delay(l, f.delay) })(r, f, wait)
		},
	}
}

// split faults the first half of the clients on the fault's nodes, and the rest on the others.
func split(begin func(*cluster.Link)) inflictor {
	return func(r *run, f fault, wait func()) error {
		r.faultLinks(func(client, node int) bool {
			return slices.Contains(f.clients[:clients/2], client) == slices.Contains(f.nodes, node)
		}, begin, wait)
		return nil
	}
}

// forgetUnseen restarts most nodes while holders cannot reach them to reclaim.
func forgetUnseen(r *run, f fault, wait func()) error {
	var err error
	r.faultLinks(func(client, _ int) bool { return slices.Contains(f.clients, client) }, (*cluster.Link).Partition, func() {
		if err = onEachNode(nil, (*cluster.Node).Restart)(r, f, wait); err == nil {
			wait()
		}
	})
	return err
}

func onOneClient(inflict func(c *clientProcess, wait func()) error) inflictor {
	return func(r *run, f fault, wait func()) error {
		c := r.clients[f.clients[0]]
		if !c.busy.TryLock() {
			return errBusy
		}
		defer c.busy.Unlock()
		return inflict(c, wait)
	}
}

func pauseClient(c *clientProcess, wait func()) error {
	if err := c.proc.Pause(); err != nil {
		return err
	}
	wait()
	return c.proc.Resume()
}

func killClient(c *clientProcess, wait func()) error {
	c.kill()
	wait()
	return c.start()
}
