// The faults of nodes, links and clients. kinds.go lists every kind.

package faultcheck

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// errBusy says that a fault was skipped, because another had its victims.
var errBusy = errors.New("the victims are busy")

func forgetting(name string, is trait, longest time.Duration, begin, end func(node) error) *faultKind {
	return &faultKind{name: name, weight: 1, reach: mostlyOneNode, longest: longest, inflict: onEachNode(begin, end), is: forgets | is, scope: loneMasters}
}

func breaking(name string, weight int, longest time.Duration, begin func(link)) *faultKind {
	return &faultKind{name: name, weight: weight, target: onLinks, reach: anyNodes, longest: longest, inflict: onEachLink(begin), scope: everywhere}
}

func crash(n node) error {
	n.Stop()
	return nil
}

// withNodes runs use on those of a fault's nodes that no other fault has.
func (r *run) withNodes(f fault, use func(victims []node) error) error {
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
	return use(victims)
}

// withClient runs use on a client, unless another fault has it.
func (r *run) withClient(index int, use func(*client) error) error {
	c := r.clients[index]
	if !c.busy.TryLock() {
		return errBusy
	}
	defer c.busy.Unlock()
	return use(c)
}

// onEachNode faults a fault's nodes. begin may be nil.
func onEachNode(begin, end func(node) error) inflictor {
	return func(r *run, f fault, wait func()) error {
		return r.withNodes(f, func(victims []node) error {
			if begin != nil {
				if err := together(victims, begin); err != nil {
					return err
				}
				wait()
			}
			return together(victims, end)
		})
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
		name: name, weight: weight, target: onLinks, reach: nodes, longest: 3 * guard / 2, amount: aDelay, scope: everywhere,
		inflict: func(r *run, f fault, wait func()) error {
			return onEachLink(func(l link) { delay(l, f.amount) })(r, f, wait)
		},
	}
}

// splitting faults half of the clients on a fault's nodes, and the rest on the others.
func splitting(name string, weight int, begin func(link)) *faultKind {
	return &faultKind{
		name: name, weight: weight, target: onAllLinks, reach: halfTheNodes, longest: guard, scope: everywhere,
		inflict: func(r *run, f fault, wait func()) error {
			r.faultLinks(func(client, node int) bool {
				return slices.Contains(f.clients[:clients/2], client) == slices.Contains(f.nodes, node)
			}, begin, wait)
			return nil
		},
	}
}

// differentMajorities cuts each client off from another minority, so that no node need see all holders.
func differentMajorities(r *run, _ fault, wait func()) error {
	n := r.plan.nodes
	r.faultLinks(func(client, node int) bool { return (client+node)%n > n/2 }, link.Partition, wait)
	return nil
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
		return r.withClient(f.clients[0], func(c *client) error { return inflict(c, wait) })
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
	return c.beginLife(settings{})
}
