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
	forgets bool // Its nodes lose data, and are then guarded.
}

var faultKinds = []*faultKind{
	forgetting("crash", guard, crash, (*cluster.Node).Restart),
	forgetting("restart empty", ms, nil, (*cluster.Node).Restart),
	forgetting("restart from a snapshot", ttl, (*cluster.Node).Snapshot, (*cluster.Node).RestartFromSnapshot),
	forgetting("promote a lagging replica", 2*guard, (*cluster.Node).StartReplica, (*cluster.Node).Promote),
	evict,
	{name: "restart unseen", weight: 2, target: onLinks, reach: mostNodes, longest: guard, inflict: restartUnseen, forgets: true},
	{name: "hang", weight: 1, reach: mostlyOneNode, longest: guard, inflict: onEachNode((*cluster.Node).Hang, (*cluster.Node).Heal)},

	breaking("partition", 3, 3*guard/2, (*cluster.Link).Partition),
	breaking("drop replies", 2, guard, (*cluster.Link).DropReplies),
	breaking("reset connections", 2, ms, (*cluster.Link).ResetConnections),
	breaking("drop messages", 2, guard, (*cluster.Link).DropMessages),
	delaying("delay messages", 2, anyNodes, (*cluster.Link).DelayMessages),
	delaying("delay requests", 2, anyNodes, (*cluster.Link).DelayRequests),
	delaying("delay replies", 3, mostNodes, (*cluster.Link).DelayReplies),
	{name: "fade out", weight: 2, target: onLinks, reach: mostNodes, longest: 2 * guard, inflict: fadeOut},
	splitting("split", 1, (*cluster.Link).Partition),
	// Each half of the nodes hears of some waiters late, so they pick different heads.
	splitting("split heads", 2, func(l *cluster.Link) { l.DelayRequests(20 * ms) }),

	{name: "pause a client", weight: 2, target: onClient, reach: oneNode, longest: 3 * guard / 2, inflict: onOneClient(pauseClient)},
	{name: "kill a client", weight: 1, target: onClient, reach: oneNode, longest: ttl / 2, inflict: onOneClient(killClient)},
}

// evict is dealt only if the nodes' policy allows it.
var evict = forgetting("evict", ms, nil, (*cluster.Node).Evict)

func forgetting(name string, longest time.Duration, begin, end func(*cluster.Node) error) *faultKind {
	return &faultKind{name: name, weight: 1, reach: mostlyOneNode, longest: longest, inflict: onEachNode(begin, end), forgets: true}
}

func breaking(name string, weight int, longest time.Duration, begin func(*cluster.Link)) *faultKind {
	return &faultKind{name: name, weight: weight, target: onLinks, reach: anyNodes, longest: longest, inflict: onEachLink(begin)}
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

func (f fault) hits(client, node int) bool {
	return slices.Contains(f.clients, client) && slices.Contains(f.nodes, node)
}

func onEachLink(begin func(*cluster.Link)) inflictor {
	return func(r *run, f fault, wait func()) error {
		r.faultLinks(f.hits, begin, wait)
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

// splitting faults half of the clients on a fault's nodes, and the rest on the others.
func splitting(name string, weight int, begin func(*cluster.Link)) *faultKind {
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
	r.faultLinks(func(client, _ int) bool { return slices.Contains(f.clients, client) }, (*cluster.Link).Partition, func() {
		if err = onEachNode(nil, (*cluster.Node).Restart)(r, f, wait); err == nil {
			wait()
		}
	})
	return err
}

// fadeOut slows the replies for a renewal or two, and then holds back the
// requests. Leases run out on a late confirmation, and stale requests land at the end.
func fadeOut(r *run, f fault, wait func()) error {
	r.faultLinks(f.hits, func(l *cluster.Link) { l.DelayReplies(2 * nodeTimeout / 3) }, func() {
		time.Sleep(guard / 2)
		r.faultLinks(f.hits, func(l *cluster.Link) { l.DelayRequests(time.Hour) }, wait)
	})
	return nil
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
