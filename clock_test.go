package redlock

// Properties of the time arithmetic, over seeded random input.

import (
	"context"
	"errors"
	"math/big"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/lab/sample"
	"github.com/redlock/redlock/internal/wire"
)

func TestValidityEndsBeforeKeyOnFastestAllowedClock(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		life, guard, drift := s.Span(), s.Span(), s.Float64()*maxDrift
		got := validity(life, guard, drift)
		// Exact: the shorter span, less its drift, less 2 ms.
		span := new(big.Rat).SetInt64(int64(min(life, guard)))
		limit, _ := span.Sub(span, new(big.Rat).Mul(span, new(big.Rat).SetFloat64(drift))).Float64()
		const rounding = 8 // Of a float64 near a year, in nanoseconds.
		if short := limit - float64(2*time.Millisecond) - float64(got); got <= 0 || short < -rounding || short > rounding {
			t.Fatalf("validity(%v, %v, %v) = %v, which is %v ns short", life, guard, drift, got, short)
		}
		onNode := float64(got) * (1 + drift)
		if keyLife := time.Duration(wire.Milliseconds(life)-1) * time.Millisecond; onNode >= float64(min(keyLife, guard)) {
			t.Fatalf("validity(%v, %v, %v) = %v outlasts the key or the guard", life, guard, drift, got)
		}
	})
}

func TestKeysLifeIsRoundedUp(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		for _, life := range []time.Duration{s.Span(), s.Span().Truncate(time.Millisecond)} {
			if extra := time.Duration(wire.Milliseconds(life))*time.Millisecond - life; extra < 0 || extra >= time.Millisecond {
				t.Fatalf("milliseconds(%v) = %d", life, wire.Milliseconds(life))
			}
		}
	})
}

func TestUntilIsNeverLaterThanEitherClockSays(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		present, span := time.Now(), s.Span()
		jump := s.UpTo(2*span) - span
		deadline := instantOf(present).Add(span)
		deadline.Wall -= jump
		want := min(span, span-jump)
		if got := timeOf(deadline, instantOf(present), present).Sub(present); got < want || got > want+time.Millisecond {
			t.Fatalf("%v ahead, after a jump of %v, converts to %v ahead", span, jump, got)
		}
	})
}

// A suspend leaves the monotonic clock and all timers behind.
func TestErrSeesSuspendBeforeAnyTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slept atomic.Int64
		lease := leaseInBubble(t, func() claim.Instant {
			now := readClock()
			now.Wall += time.Duration(slept.Load())
			return now
		})
		ctx, before := lease.Context(), lease.Until()
		jump := func(d time.Duration) { slept.Add(int64(d)) }
		jump(20 * time.Second)
		if lost := before.Sub(lease.Until()); lease.Err() != nil || lost != 20*time.Second {
			t.Fatalf("a short suspend took %v off Until, and Err is %v", lost, lease.Err())
		}
		jump(20 * time.Second)
		if err := lease.Err(); !errors.Is(err, ErrLost) || ctx.Err() == nil {
			t.Fatalf("after a long suspend Err is %v, and the context's is %v", err, ctx.Err())
		}
		jump(-time.Hour)
		if lease.Err() == nil || lease.Until().After(time.Now()) {
			t.Fatal("putting the clock back revived the lease")
		}
	})
}

// leaseInBubble returns a default lease on one node, once its client is idle.
func leaseInBubble(t *testing.T, now func() claim.Instant) *Lease {
	node := miniredis.NewMiniRedis()
	t.Cleanup(node.Close)
	client, err := newClient(Config{
		Nodes: []string{"node"},
		Dial:  func(context.Context, string, string) (net.Conn, error) { return node.Dial() },
	}, now)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	lease, err := client.Mutex("job", WithFixedTTL(defaultSpan)).Lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return lease
}
