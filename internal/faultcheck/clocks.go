// The faults of clocks.

package faultcheck

import "github.com/redlock/redlock/internal/sim"

// maxDrift keeps a fast clock and a slow one within the default DriftFactor of each other.
const maxDrift = 0.0049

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
	if !r.drifting.TryLock() {
		return errBusy
	}
	defer r.drifting.Unlock()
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
