// Every kind of fault, and how it is inflicted and undone.

package faultcheck

import (
	"errors"
	"slices"
	"sync"
	"time"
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
	name      string
	weight    int // Its cards in the deck.
	target    target
	reach     reach
	longest   time.Duration
	inflict   inflictor
	delays    bool // It uses fault.delay.
	forgets   bool // Its nodes lose data, and are then guarded.
	simulated bool // Only the simulator can inflict it.
}

var faultKinds = []*faultKind{
	forgetting("crash", guard, crash, node.Restart),
	forgetting("restart empty", ms, nil, node.Restart),
	forgetting("restart from a snapshot", ttl, node.Snapshot, node.RestartFromSnapshot),
	forgetting("promote a lagging replica", 2*guard, node.StartReplica, node.Promote),
	evict,
	{name: "restart unseen", weight: 2, target: onLinks, reach: mostNodes, longest: guard, inflict: restartUnseen, forgets: true},
	{name: "hang", weight: 1, reach: mostlyOneNode, longest: guard, inflict: onEachNode(node.Hang, node.Heal)},

	breaking("partition", 3, 3*guard/2, link.Partition),
	breaking("drop replies", 2, guard, link.DropReplies),
	breaking("reset connections", 2, ms, link.ResetConnections),
	breaking("drop messages", 2, guard, link.DropMessages),
	delaying("delay messages", 2, anyNodes, link.DelayMessages),
	delaying("delay requests", 2, anyNodes, link.DelayRequests),
	delaying("delay replies", 3, mostNodes, link.DelayReplies),
	{name: "fade out", weight: 2, target: onLinks, reach: mostNodes, longest: 2 * guard, inflict: fadeOut},
	splitting("split", 1, link.Partition),
	// Each half of the nodes hears of some waiters late, so they pick different heads.
	splitting("split heads", 2, func(l link) { l.DelayRequests(20 * ms) }),

	{name: "pause a client", weight: 2, target: onClient, reach: oneNode, longest: 3 * guard / 2, inflict: onOneClient(pauseClient)},
	{name: "kill a client", weight: 1, target: onClient, reach: oneNode, longest: ttl / 2, inflict: onOneClient(killClient)},

	{name: "suspend a client", weight: 2, target: onClient, reach: oneNode, longest: 3 * guard / 2, inflict: onOneClient(suspendClient), simulated: true},
	{name: "drift", weight: 2, target: onAllLinks, reach: mostNodes, longest: guard, inflict: drift, simulated: true},
}

// evict is dealt only if the nodes' policy allows it.
var evict = forgetting("evict", ms, nil, node.Evict)

func forgetting(name string, longest time.Duration, begin, end func(node) error) *faultKind {
	return &faultKind{name: name, weight: 1, reach: mostlyOneNode, longest: longest, inflict: onEachNode(begin, end), forgets: true}
}

func breaking(name string, weight int, longest time.Duration, begin func(link)) *faultKind {
	return &faultKind{name: name, weight: weight, target: onLinks, reach: anyNodes, longest: longest, inflict: onEachLink(begin)}
}

func crash(n node) error {
	n.Stop()
	return nil
}

// onEachNode faults those of a fault's nodes that no other fault has. begin may be nil.
func onEachNode(begin, end func(node) error) inflictor {
	return func(r *run, f fault, wait func()) error {
		var victims []node
		for _, i := range f.nodes {
			if r.busy[i].TryLock() {
				defer r.busy[i].Unlock()
				victims = append(victims, r.nodes[i])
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

func together(nodes []node, do func(node) error) error {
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
func (r *run) faultLinks(hit func(client, node int) bool, begin func(link), wait func()) {
	for _, c := range r.clients {
		for node, l := range c.links {
			if hit(c.index, node) {
				begin(l)
				defer l.Heal()
			}
		}
	}
	wait()
}

func (f fault) hits(client, node int) bool {
	return slices.Contains(f.clients, client) && slices.Contains(f.nodes, node)
}

func onEachLink(begin func(link)) inflictor {
	return func(r *run, f fault, wait func()) error {
		r.faultLinks(f.hits, begin, wait)
		return nil
	}
}

func delaying(name string, weight int, nodes reach, delay func(link, time.Duration)) *faultKind {
	return &faultKind{
		name: name, weight: weight, target: onLinks, reach: nodes, longest: 3 * guard / 2, delays: true,
		inflict: func(r *run, f fault, wait func()) error {
			return onEachLink(func(l link) { delay(l, f.delay) })(r, f, wait)
		},
	}
}

// splitting faults half of the clients on a fault's nodes, and the rest on the others.
func splitting(name string, weight int, begin func(link)) *faultKind {
	return &faultKind{
		name: name, weight: weight, target: onAllLinks, reach: halfTheNodes, longest: guard,
		inflict: func(r *run, f fault, wait func()) error {
			r.faultLinks(func(client, node int) bool {
				return slices.Contains(f.clients[:clients/2], client) == slices.Contains(f.nodes, node)
			}, begin, wait)
			return nil
		},
	}
}

// restartUnseen restarts most nodes while holders cannot reach them to reclaim.
func restartUnseen(r *run, f fault, wait func()) error {
	var err error
	r.faultLinks(func(client, _ int) bool { return slices.Contains(f.clients, client) }, link.Partition, func() {
		if err = onEachNode(nil, node.Restart)(r, f, wait); err == nil {
			wait()
		}
	})
	return err
}

// fadeOut slows the replies for a renewal or two, and then holds back the
// requests. Leases run out on a late confirmation, and stale requests land at the end.
func fadeOut(r *run, f fault, wait func()) error {
	r.faultLinks(f.hits, func(l link) { l.DelayReplies(2 * nodeTimeout / 3) }, func() {
		time.Sleep(guard / 2)
		r.faultLinks(f.hits, func(l link) { l.DelayRequests(time.Hour) }, wait)
	})
	return nil
}

func onOneClient(inflict func(c *client, wait func()) error) inflictor {
	return func(r *run, f fault, wait func()) error {
		c := r.clients[f.clients[0]]
		if !c.busy.TryLock() {
			return errBusy
		}
		defer c.busy.Unlock()
		return inflict(c, wait)
	}
}

func pauseClient(c *client, wait func()) error {
	if err := c.pause(); err != nil {
		return err
	}
	wait()
	return c.resume()
}

func killClient(c *client, wait func()) error {
	c.kill()
	wait()
	return c.beginLife()
}
