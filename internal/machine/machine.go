// Package machine lets the simulator give a client clocks of its own, without
// adding to the public API.
package machine

import "time"

// Clock reads a machine's two clocks: the monotonic one from any start, and the
// wall clock from 1970. It is called under locks, so it must not block.
type Clock func() (mono, wall time.Duration)

// NewClient is redlock.New on a given Clock. Package redlock sets it, to a
// func(redlock.Config, Clock) (*redlock.Client, error): a type that cannot be
// named here, since redlock imports this package.
var NewClient any
