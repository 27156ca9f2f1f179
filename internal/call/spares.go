package call

// Using again what a call needs only while it asks. Most of a busy client's time would go to collecting it.
//
// Attempts and rounds are never used again, since a slow node may answer them at any time. A signal
// may get such a late nudge, which is harmless: whoever is woken looks at the state again.

import (
	"sync"

	"github.com/redlock/redlock/internal/claim"
)

// spares belong to one engine, as a channel must stay in the synctest bubble that made it.
type spares struct{ calls, signals sync.Pool }

// call returns one that is blank, but for its signal and its desk.
func (s *spares) call() *call {
	if c, found := s.calls.Get().(*call); found {
		return c
	}
	return &call{signal: NewSignal(), desk: new(claim.Desk)}
}

// keepCall takes a call that is over, if it has won at once. Others may still know one that has had to wait.
func (s *spares) keepCall(c *call) {
	if c.lease != nil && c.waiter == nil {
		c.round.silence()
		*c = call{signal: c.signal, desk: c.desk}
		s.calls.Put(c)
	}
}

func (s *spares) signal() chan struct{} {
	if signal, found := s.signals.Get().(chan struct{}); found {
		return signal
	}
	return NewSignal()
}

// keepSignal takes that of a round for which nobody waits any more.
func (s *spares) keepSignal(r *Round) { s.signals.Put(r.silence()) }

// silence takes r's signal from it, and empties that.
func (r *Round) silence() (signal chan struct{}) {
	r.mu.Lock()
	signal, r.Signal = r.Signal, nil
	r.mu.Unlock()
	if len(signal) > 0 {
		<-signal
	}
	return signal
}
