package call

import (
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// Places in line.

// ticketClock gives each lock call its arrival. Arrivals rise, but follow a clock
// that is set back: a client that stayed ahead would always be last in line.
type ticketClock struct {
	mu   sync.Mutex
	last uint64
	era  uint32
}

func (c *ticketClock) next(now claim.Instant, client string) wire.Owner {
	const mostAhead = uint64(time.Second / time.Microsecond)
	c.mu.Lock()
	defer c.mu.Unlock()
	arrival := now.Microseconds()
	if c.last > arrival+mostAhead {
		c.last, c.era = 0, c.era+1
	}
	c.last = max(c.last+1, arrival)
	return wire.NewOwner(c.last, client, c.era)
}
