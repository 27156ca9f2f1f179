package redlock

// Properties of the time arithmetic, over seeded random input.

import (
	"context"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
)

type sampler struct{ *rand.Rand }

// sample runs check many times, on the same numbers in every run.
func sample(t *testing.T, check func(sampler)) {
	t.Parallel()
	s := sampler{rand.New(rand.NewPCG(1, 2))}
	for range 5000 {
		check(s)
	}
}

// span is anywhere from MinTTL to MaxTTL, with each order of magnitude as likely.
func (s sampler) span() time.Duration {
	return time.Duration(float64(MinTTL) * math.Pow(float64(MaxTTL/MinTTL), s.Float64()))
}

func (s sampler) upTo(d time.Duration) time.Duration { return time.Duration(s.Int64N(int64(d) + 1)) }

func (s sampler) present() instant {
	return instant{mono: s.upTo(MaxTTL), wall: 55*MaxTTL + s.upTo(MaxTTL)}
}

// near is a deadline that may have passed on either clock, or was never set.
func (s sampler) near(now instant) instant {
	if s.IntN(8) == 0 {
		return instant{}
	}
	deadline := now.add(s.upTo(time.Minute) - 10*time.Second)
	if s.IntN(3) == 0 { // The wall clock has jumped since it was set.
		deadline.wall += s.upTo(time.Minute) - 30*time.Second
	}
	return deadline
}

func liveOnBothClocks(deadline, now instant) bool {
	return now.mono < deadline.mono && now.wall < deadline.wall
}

func TestValidityEndsBeforeKeyOnFastestAllowedClock(t *testing.T) {
	sample(t, func(s sampler) {
		life, guard, drift := s.span(), s.span(), s.Float64()*maxDrift
		got := validity(life, guard, drift)
		// Exact: the shorter span, less its drift, less 2 ms.
		span := new(big.Rat).SetInt64(int64(min(life, guard)))
		limit, _ := span.Sub(span, new(big.Rat).Mul(span, new(big.Rat).SetFloat64(drift))).Float64()
		const rounding = 8 // Of a float64 near a year, in nanoseconds.
		if short := limit - float64(2*time.Millisecond) - float64(got); got <= 0 || short < -rounding || short > rounding {
			t.Fatalf("validity(%v, %v, %v) = %v, which is %v ns short", life, guard, drift, got, short)
		}
		onNode := float64(got) * (1 + drift)
		if keyLife := time.Duration(milliseconds(life)-1) * time.Millisecond; onNode >= float64(min(keyLife, guard)) {
			t.Fatalf("validity(%v, %v, %v) = %v outlasts the key or the guard", life, guard, drift, got)
		}
	})
}

func TestKeysLifeIsRoundedUp(t *testing.T) {
	sample(t, func(s sampler) {
		for _, life := range []time.Duration{s.span(), s.span().Truncate(time.Millisecond)} {
			if extra := time.Duration(milliseconds(life))*time.Millisecond - life; extra < 0 || extra >= time.Millisecond {
				t.Fatalf("milliseconds(%v) = %d", life, milliseconds(life))
			}
		}
	})
}

func TestDeadlinePassesOnEitherClock(t *testing.T) {
	sample(t, func(s sampler) {
		now, span := s.present(), s.span()
		deadline, early, late := now.add(span), s.upTo(span-1), span+s.upTo(span)
		for name, c := range map[string]struct {
			then instant
			live bool
		}{
			"early":                        {now.add(early), true},
			"on the dot":                   {deadline, false},
			"after a short suspend":        {instant{now.mono, now.wall + early}, true},
			"after a long suspend":         {instant{now.mono, now.wall + late}, false},
			"early, with a clock put back": {instant{now.mono + early, now.wall - late}, true},
			"late, with a clock put back":  {instant{now.mono + late, now.wall - late}, false},
		} {
			if deadline.after(c.then) != c.live || (instant{}).after(c.then) {
				t.Fatalf("%s: %+v at %+v should be live: %t", name, deadline, c.then, c.live)
			}
		}
	})
}

func TestUntilIsNeverLaterThanEitherClockSays(t *testing.T) {
	sample(t, func(s sampler) {
		present, span := time.Now(), s.span()
		jump := s.upTo(2*span) - span
		deadline := instantOf(present).add(span)
		deadline.wall -= jump
		want := min(span, span-jump)
		if got := deadline.time(present, instantOf(present)).Sub(present); got < want || got > want+time.Millisecond {
			t.Fatalf("%v ahead, after a jump of %v, converts to %v ahead", span, jump, got)
		}
	})
}

func TestConfirmationNeverShortensAndGuardedOneNeverRevives(t *testing.T) {
	sample(t, func(s sampler) {
		now := s.present()
		old, promised, guarded := s.near(now), s.near(now), s.IntN(2) == 0
		got, counts := confirmed(old, promised, now, guarded)
		want := old
		wantCounts := liveOnBothClocks(promised, now) && (!guarded || liveOnBothClocks(old, now))
		if wantCounts && promised.since(now) > old.since(now) {
			want = promised
		}
		if got != want || counts != wantCounts {
			t.Fatalf("confirmed(%+v, %+v, %+v, %t) = %+v, %t", old, promised, now, guarded, got, counts)
		}
	})
}

func TestLeaseIsValidOnlyWhileMajorityOfDeadlinesAreLive(t *testing.T) {
	sample(t, func(s sampler) {
		now := s.present()
		deadlines := make([]instant, 1+s.IntN(MaxNodes))
		for i := range deadlines {
			deadlines[i] = s.near(now)
		}
		hasMajority := func(then instant) bool {
			live := 0
			for _, deadline := range deadlines {
				if liveOnBothClocks(deadline, then) {
					live++
				}
			}
			return 2*live > len(deadlines)
		}
		until := validUntil(deadlines, majority(len(deadlines)), now)
		left := max(until.since(now), 1)
		for _, then := range []instant{now, now.add(left - 1), now.add(left), now.add(s.upTo(time.Minute))} {
			if until.after(then) != hasMajority(then) {
				t.Fatalf("%+v, as of %+v, gives %+v, which is wrong at %+v", deadlines, now, until, then)
			}
		}
		// Once the wall clock jumps again it may end early, but never late.
		then := now.add(s.upTo(20 * time.Second))
		if then.wall += s.upTo(time.Minute) - 30*time.Second; until.after(then) && !hasMajority(then) {
			t.Fatalf("%+v, as of %+v, gives %+v, which is still live at %+v", deadlines, now, until, then)
		}
	})
}

func TestRenewalComesAtOrShortlyBeforeAThird(t *testing.T) {
	sample(t, func(s sampler) {
		sent, span := s.upTo(2*MaxTTL)-MaxTTL, s.span()
		if after := renewalTime(sent, span) - sent; after > span/3 || after < span*3/10 {
			t.Fatalf("a span of %v sent at %v is renewed after %v", span, sent, after)
		}
	})
}

func TestRisingClockRisesWhateverWallClockDoes(t *testing.T) {
	var clock risingClock
	var highest uint64
	sample(t, func(s sampler) {
		now := s.present()
		if s.IntN(10) == 0 {
			seen := s.present().microseconds()
			clock.observe(seen)
			highest = max(highest, seen)
		}
		got := clock.next(now)
		if want := max(highest+1, uint64(now.wall/time.Microsecond)); got != want {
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
				if _, twice := given.LoadOrStore(clock.next(readClock()), true); twice {
					t.Error("a number was given twice")
				}
			}
		})
	}
	group.Wait()
}

// A suspend leaves the monotonic clock and all timers behind. Moving the lease's
// deadline back on the wall clock alone looks the same from inside.
func TestErrSeesSuspendBeforeAnyTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := leaseInBubble(t)
		ctx, before := lease.Context(), lease.Until()
		jump := func(d time.Duration) {
			lease.claim.mu.Lock()
			defer lease.claim.mu.Unlock()
			lease.claim.until.wall -= d
		}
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
func leaseInBubble(t *testing.T) *Lease {
	node := miniredis.NewMiniRedis()
	t.Cleanup(node.Close)
	client, err := New(Config{
		Nodes: []string{"node"},
		Dial:  func(context.Context, string, string) (net.Conn, error) { return node.Dial() },
	})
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
