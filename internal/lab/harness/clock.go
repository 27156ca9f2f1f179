// A wrong clock for a client of real servers.

package harness

import (
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/machine"
)

// A Clock is a wall clock for Servers.ConnectOn. The zero value is right.
type Clock struct{ offset atomic.Int64 }

// Step moves the clock forward, or back if by is negative.
func (c *Clock) Step(by time.Duration) { c.offset.Add(int64(by)) }

func (c *Clock) newClient(config redlock.Config) (*redlock.Client, error) {
	began := time.Now()
	newClient := machine.NewClient.(func(redlock.Config, machine.Clock) (*redlock.Client, error))
	return newClient(config, func() (mono, wall time.Duration) {
		now := time.Now()
		return now.Sub(began), time.Duration(now.UnixNano() + c.offset.Load())
	})
}
