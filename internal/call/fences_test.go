package call

import (
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/lab/sample"
	"github.com/redlock/redlock/internal/wire"
)

func anyTime(s sample.Source) claim.Instant {
	return claim.Instant{Mono: s.UpTo(wire.MaxLife), Wall: 55*wire.MaxLife + s.UpTo(wire.MaxLife)}
}

func TestRisingClockRisesWhateverWallClockDoes(t *testing.T) {
	var clock risingClock
	var highest uint64
	sample.Many(t, func(s sample.Source) {
		now := anyTime(s)
		if s.IntN(10) == 0 {
			seen := anyTime(s).Microseconds()
			clock.observe(seen)
			highest = max(highest, seen)
		}
		got := clock.next(now)
		if want := max(highest+1, uint64(now.Wall/time.Microsecond)); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
		highest = got
	})
}

func TestRisingClockGivesNoNumberTwice(t *testing.T) {
	var clock risingClock
	var given sync.Map
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 2000 {
				if _, twice := given.LoadOrStore(clock.next(claim.Instant{Wall: time.Duration(time.Now().UnixNano())}), true); twice {
					t.Error("a number was given twice")
				}
			}
		})
	}
	group.Wait()
}
