package redlock_test

// How long a lease lasts: renewal, fixed TTLs, Extend and the limits on them.

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

// standardTTL is the default TTL, and the default restart guard.
const standardTTL = 30 * time.Second

func TestDefaultLeaseIsRenewedEveryTenSeconds(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client := s.connect(redlock.Config{})
		lease := s.lock(client.Mutex("job"))
		s.wantKey(standardTTL, standardTTL)
		s.wantSpan("validity", time.Until(lease.Until()), trusted(standardTTL), trusted(standardTTL))

		s.pass(time.Second)
		before := client.writes.Load()
		for range 60 {
			s.pass(time.Second)
			s.wantKey(20*time.Second, standardTTL)
			s.wantSpan("validity", time.Until(lease.Until()), trusted(standardTTL)-10*time.Second, trusted(standardTTL))
		}
		if renewals := (client.writes.Load() - before) / 3; renewals != 6 {
			t.Fatalf("%d renewals in a minute", renewals)
		}
	})
}

func TestLockIsHeldForTenTTLsAndFreeWithinOneOfHoldersDeath(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		const ttl = 3 * time.Second
		holder, rival := s.connect(redlock.Config{TTL: ttl}), s.connect(redlock.Config{})
		lease := s.lock(holder.Mutex("job"))
		for range 10 {
			s.keep(lease, ttl)
			s.wantHeld(rival.Mutex("job"))
		}
		holder.cut(0, 1, 2)
		died := time.Now()
		s.wantRising(lease, s.lock(rival.Mutex("job")))
		s.wantSpan("the wait", time.Since(died), 2*ttl/3, ttl+5*time.Millisecond)
		wantErr(t, lease.Err(), redlock.ErrLost)
	})
}

func TestExtendAfterExpiryMakesNoKey(t *testing.T) {
	s := realStage(t)
	a, b := s.connect(redlock.Config{}), s.connect(redlock.Config{})
	lease := s.lock(a.Mutex("job", redlock.WithFixedTTL(briskTTL/4)))
	s.unlock(s.lock(b.Mutex("job")))
	wantErr(t, lease.Extend(bounded(t), outlasting), redlock.ErrLost)
	s.unlock(s.occupy(a, "marker")) // Behind whatever Extend sent.
	s.awaitClean()
	wantErr(t, lease.Err(), redlock.ErrLost)
}

func TestHolderCutOffFromMajorityLearnsBeforeRivalWins(t *testing.T) {
	s := realStage(t)
	holder, links := s.connectApart(redlock.Config{TTL: briskTTL})
	rival := s.connect(redlock.Config{})
	lease := s.lock(holder.Mutex("job"))
	links[:3].Partition()
	next := s.lock(rival.Mutex("job"))
	wantErr(t, lease.Err(), redlock.ErrLost)
	awaitLoss(t, lease)
	s.wantRising(lease, next)

	links.Heal() // The renewals that were held back now arrive.
	wantErr(t, lease.Extend(bounded(t), outlasting), redlock.ErrLost)
	wantErr(t, lease.Unlock(t.Context()), redlock.ErrLost)
	must(t, next.Extend(bounded(t), outlasting))
	s.unlock(next)
	s.awaitClean()
}

func TestContextEndsBeforeKeyExpiresWhileRenewalIsStuck(t *testing.T) {
	simulate(t, func(_ *testing.T, s *simulation) {
		holder := s.connect(redlock.Config{NodeTimeout: outlasting})
		lease := s.lock(holder.Mutex("job"))
		holder.cut(0, 1, 2)
		s.wantSpan("the lease", s.lifetime(lease), trusted(standardTTL), trusted(standardTTL))
		s.wantKey(standardTTL/100, standardTTL/100+2*time.Millisecond)
	})
}

func TestLeaseSurvivesFailedRenewal(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		var failures atomic.Int64
		holder := s.connect(redlock.Config{Observer: redlock.Observer{Renew: func(_ redlock.LockInfo, err error) {
			if err != nil {
				failures.Add(1)
			}
		}}})
		lease := s.lock(holder.Mutex("job"))
		holder.cut(0, 1, 2)
		s.keep(lease, 27*time.Second)
		if failures.Load() == 0 {
			t.Fatal("no renewal failed")
		}
		holder.cut()
		s.keep(lease, 2*standardTTL)
	})
}

func TestLockRetakenAfterLossIsRenewed(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		holder, rival := s.connect(redlock.Config{}), s.connect(redlock.Config{})
		mutex := holder.Mutex("job")
		lost := s.lock(mutex)
		holder.cut(0, 1, 2)
		s.lifetime(lost)
		holder.cut()
		lease := s.lock(mutex)
		wantErr(t, lost.Unlock(t.Context()), redlock.ErrLost)
		s.keep(lease, 3*standardTTL)
		s.wantHeld(rival.Mutex("job"))
	})
}

func TestLeaseWonOnBareMajoritySurvivesDeathOfOneOfIt(t *testing.T) {
	s := realStage(t)
	holder, rival := s.connect(redlock.Config{TTL: briskTTL}), s.connect(redlock.Config{})
	s.tellEach(s.minority(), "SET", "job", "theirs")
	lease := s.lock(holder.Mutex("job"))
	s.keep(lease, briskTTL/2)
	s.tellEach(s.minority(), "DEL", "job")
	s.stop(0)
	s.keep(lease, 2*briskTTL)
	s.wantHeld(rival.Mutex("job"))
	s.unlock(lease)
}

func TestKeyDeletedOnMajorityEndsLeaseAtNextRenewal(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		lease := s.lock(s.connect(redlock.Config{}).Mutex("job"))
		s.pass(time.Second)
		s.nodes[0].Del("job")
		s.nodes[1].Del("job")
		s.wantSpan("the lease", s.lifetime(lease), 0, standardTTL/3)
		wantErr(t, lease.Extend(t.Context(), time.Minute), redlock.ErrLost)
		s.pass(standardTTL / 3)
		if s.nodes[0].Exists("job") || s.nodes[1].Exists("job") {
			t.Fatal("the key came back")
		}
		wantErr(t, lease.Unlock(t.Context()), redlock.ErrLost)
		s.wantKey(0, 0)
	})
}

func TestKeyDeletedOnMinorityIsPutBack(t *testing.T) {
	simulate(t, func(_ *testing.T, s *simulation) {
		lease := s.lock(s.connect(redlock.Config{}).Mutex("job"))
		for _, node := range s.nodes {
			s.pass(time.Second)
			node.Del("job")
			s.keep(lease, standardTTL/3)
			s.wantKey(standardTTL/2, standardTTL)
		}
	})
}

func TestLeaseEndsWhenItsOptionsSay(t *testing.T) {
	t.Parallel()
	const short, long = 5 * time.Second, 100 * time.Second
	for name, c := range map[string]struct {
		options []redlock.Option
		extend  time.Duration // Straight after the grant.
		want    time.Duration
	}{
		"fixed":                    {options: []redlock.Option{redlock.WithFixedTTL(short)}, want: short},
		"fixed past the guard":     {options: []redlock.Option{redlock.WithFixedTTL(long)}, want: long},
		"the later option wins":    {options: []redlock.Option{redlock.WithTTL(long), nil, redlock.WithFixedTTL(short)}, want: short},
		"extended":                 {[]redlock.Option{redlock.WithFixedTTL(short)}, 2 * short, 2 * short},
		"extended past the guard":  {[]redlock.Option{redlock.WithFixedTTL(short)}, long, long},
		"never shortened":          {[]redlock.Option{redlock.WithFixedTTL(long)}, short, long},
		"max hold under the TTL":   {options: []redlock.Option{redlock.WithMaxHold(short)}, want: short},
		"max hold over the TTL":    {options: []redlock.Option{redlock.WithMaxHold(long)}, want: long},
		"max hold under fixed TTL": {options: []redlock.Option{redlock.WithFixedTTL(long), redlock.WithMaxHold(short)}, want: short},
		"max hold over fixed TTL":  {options: []redlock.Option{redlock.WithFixedTTL(short), redlock.WithMaxHold(long)}, want: short},
		"max hold caps Extend":     {[]redlock.Option{redlock.WithFixedTTL(short), redlock.WithMaxHold(2 * short)}, long, 2 * short},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *simulation) {
				began := time.Now()
				lease := s.lock(s.connect(redlock.Config{}).Mutex("job", c.options...))
				if c.extend > 0 {
					must(t, lease.Extend(t.Context(), c.extend))
				}
				s.wantSpan("validity", time.Until(lease.Until()), trusted(min(c.want, standardTTL))-time.Millisecond, standardTTL)
				s.wantSpan("the lease", s.lifetime(lease), trusted(c.want)-time.Millisecond, c.want)
				s.wantKey(time.Millisecond, standardTTL)
				s.pass(c.want - time.Since(began) + 5*time.Millisecond)
				s.wantKey(0, 0)
			})
		})
	}
}

func TestLongLeaseEndsWhenMajorityIsOutOfReachForGuard(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]redlock.Option{"renewed": redlock.WithTTL(time.Hour), "fixed": redlock.WithFixedTTL(time.Hour)} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *simulation) {
				const guard = 6 * time.Second
				holder := s.connect(redlock.Config{RestartGuard: guard, NoRestartGuard: true})
				lease := s.lock(holder.Mutex("job", option))
				s.wantKey(time.Hour, time.Hour)
				s.keep(lease, 2*guard)
				must(t, lease.Extend(t.Context(), redlock.MaxTTL))
				s.wantSpan("validity", time.Until(lease.Until()), trusted(guard), guard)
				holder.cut(0, 1)
				s.wantSpan("the lease", s.lifetime(lease), trusted(guard), guard)
			})
		})
	}
}

func TestRenewalDoesNotUndoExtend(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		lease := s.lock(s.connect(redlock.Config{TTL: 3 * time.Second}).Mutex("job"))
		must(t, lease.Extend(t.Context(), 20*time.Second))
		until := lease.Until()
		must(t, lease.Extend(t.Context(), redlock.MinTTL))
		s.pass(10 * time.Second)
		s.wantKey(10*time.Second, 11*time.Second)
		if lease.Until().Before(until) {
			t.Fatalf("Until went back by %v", until.Sub(lease.Until()))
		}
		s.keep(lease, 15*time.Second)
		s.wantKey(2*time.Second, 3*time.Second)
	})
}

func TestFailedExtendLeavesLeaseAsItWas(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		holder := s.connect(redlock.Config{})
		lease := s.lock(holder.Mutex("job", redlock.WithFixedTTL(5*time.Second)))
		until := lease.Until()
		holder.cut(0, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		wantErr(t, lease.Extend(ctx, time.Minute), context.DeadlineExceeded)
		wantErr(t, lease.Extend(t.Context(), time.Minute), redlock.ErrNoQuorum)
		if got := lease.Until(); lease.Err() != nil || !got.Equal(until) {
			t.Fatalf("Until moved by %v, and Err is %v", got.Sub(until), lease.Err())
		}
		left := time.Until(until)
		s.wantSpan("the lease", s.lifetime(lease), left, left)
	})
}

func TestFailedExtendIsRetriedInBackground(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		holder := s.connect(redlock.Config{})
		lease := s.lock(holder.Mutex("job", redlock.WithFixedTTL(5*time.Second)))
		holder.cut(0, 1)
		began := time.Now()
		wantErr(t, lease.Extend(t.Context(), 20*time.Second), redlock.ErrNoQuorum)
		holder.cut()
		s.lifetime(lease)
		s.wantSpan("the lease", time.Since(began), trusted(20*time.Second), 20*time.Second)
	})
}

func TestDriftFactorIsTakenOffValidity(t *testing.T) {
	simulate(t, func(_ *testing.T, s *simulation) {
		lease := s.lock(s.connect(redlock.Config{TTL: 10 * time.Second, DriftFactor: 0.25}).Mutex("job"))
		s.wantSpan("validity", time.Until(lease.Until()), 7498*time.Millisecond, 7498*time.Millisecond)
		s.keep(lease, 20*time.Second)
	})
}

// The node is found silent, and then answers after all, on each request.
func TestSlowNodeBringsNoRenewalForward(t *testing.T) {
	simulate(t, func(_ *testing.T, s *simulation) {
		const ttl, span = 30 * time.Second, 8 * time.Second
		client := s.connect(redlock.Config{TTL: ttl})
		s.lock(client.Mutex("job"))
		s.wantKey(ttl, ttl)
		client.slow(defaultNodeTimeout+100*time.Millisecond, 2)
		s.lock(client.Mutex("other"))
		s.pass(span)
		s.wantKey(ttl-span, ttl-span)
		client.slow(0, 2)
		s.pass(2 * defaultNodeTimeout)
	})
}
