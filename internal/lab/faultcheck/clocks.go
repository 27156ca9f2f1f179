// The faults of clocks.

package faultcheck

import (
	"time"

	"github.com/redlock/redlock/internal/lab/sim"
)

// maxDrift keeps a fast clock and a slow one within the default DriftFactor of each other.
const maxDrift = 0.0049

var (
	driftClocks = &faultKind{
		name: "drift", weight: 1, target: onAllLinks, reach: mostNodes, longest: guard, overrun: guard,
		inflict: drift, simulated: true, is: skewsClients, avoids: skewsClients,
	}

	// Skew may overlap a suspend, but no other fault of clocks.
	skewClocks = &faultKind{
		name: "skew clients", weight: 1, target: onAllLinks, reach: oneNode, longest: 3 * guard,
		amount:  func(d dice) time.Duration { return d.upTo(guard * 9 / 10) }, // Fences need them within a guard.
		inflict: skewClients, simulated: true, is: skewsClients, avoids: skewsClients,
	}

	stepForward = stepping("step nodes forward", event{strike: stepBy(1), undo: stepBy(-1)})
	stepBack    = stepping("step nodes back", event{prepare: stepBy(-1), strike: stepBy(1)})
)

// stepping allows one step forward within a lease, and only while the clients' clocks
// agree. A step also adds to the uptime, so a node that just restarted would look unused.
func stepping(name string, e event) *faultKind {
	return e.kind(faultKind{
		name: name, longest: 2 * guard, amount: func(d dice) time.Duration { return lull + d.upTo(2*guard-lull) },
		is: stepsNodes | dropsKeys, avoids: stepsNodes | skewsClients | restarts,
	})
}

func stepBy(sign time.Duration) step {
	return func(_ *run, f fault, n node) error { return n.StepClock(sign * f.amount) }
}

// skewClients steps two clients' clocks apart, and then together again.
func skewClients(r *run, f fault, wait func()) error {
	part := func(by time.Duration) {
		r.clients[f.clients[0]].machine().Step(by)
		r.clients[f.clients[1]].machine().Step(-by)
	}
	part(f.amount / 2)
	wait()
	part(-f.amount / 2)
	return nil
}

// machine is for faults that only the simulator deals.
func (c *client) machine() *sim.Machine { return c.computer.(*simComputer).machine }

func suspendClient(c *client, wait func()) error {
	c.machine().Suspend()
	wait()
	return c.resume()
}

// drift runs the nodes fast and the clients slow, and then the other way round
// until the clocks are as they were.
func drift(r *run, f fault, wait func()) error {
	set := func(drift float64) {
		for _, i := range f.nodes {
			r.nodes[i].(*sim.Node).SetDrift(drift)
		}
		for _, i := range f.clients {
			r.clients[i].machine().SetDrift(-drift)
		}
	}
	set(maxDrift)
	wait()
	set(-maxDrift)
	wait()
	set(0)
	return nil
}
