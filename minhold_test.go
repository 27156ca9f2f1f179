package redlock_test

// A minimum hold keeps the lock taken after its holder has gone.

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

func TestCronJobOnTwentyHostsRunsOnce(t *testing.T) {
	t.Parallel()
	const hosts, spread, jobTakes = 20, 2 * time.Second, 50 * time.Millisecond
	r := newRig(t, 5, realNodes)
	var runs atomic.Int32
	var group sync.WaitGroup
	for i, host := range r.peers(hosts) {
		group.Go(func() {
			defer host.Close()
			time.Sleep(spread * time.Duration(i/2*2) / hosts) // In pairs, so that some collide.
			err := host.Mutex("nightly", redlock.WithWait(0), redlock.WithMinHold(time.Minute)).Do(bounded(t), func(context.Context, *redlock.Lease) error {
				runs.Add(1)
				time.Sleep(jobTakes)
				return nil
			})
			if err != nil && !errors.Is(err, redlock.ErrHeld) {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if runs.Load() != 1 {
		t.Fatalf("it ran %d times", runs.Load())
	}
}

// wantLife checks that the key on node 0 was set, since began, to end at about span from then.
func (r *rig) wantLife(key string, began time.Time, span time.Duration) {
	r.t.Helper()
	const rounding = 5 * time.Millisecond
	if life := r.keyLife(key); life > span+time.Since(began)+rounding || life < span-time.Since(began)-rounding {
		r.t.Fatalf("%s has %v left, want about %v", key, life, span)
	}
}

func TestKeyLastsTheLongerOfTTLAndHoldAndUnlockLeavesTheHold(t *testing.T) {
	t.Parallel()
	const hold = 10 * time.Minute
	r := newRig(t, 1, realNodes)
	client := r.peers(1)[0]
	for name, ttl := range map[string]time.Duration{"short": time.Minute, "long": endless} {
		began := time.Now()
		lease := obtain(t, client.Mutex(name, redlock.WithTTL(ttl), redlock.WithMinHold(hold)).Lock)
		r.wantLife(name, began, max(ttl, hold))
		must(t, lease.Extend(bounded(t), time.Minute))
		r.wantLife(name, began, max(ttl, hold))
		letGo(t, lease)
		r.wantLife(name, began, hold)
	}
}

func TestUnlockAfterTheHoldReleases(t *testing.T) {
	t.Parallel()
	const hold = 20 * time.Millisecond
	r := newRig(t, 1, realNodes)
	lease := obtain(t, r.peers(1)[0].Mutex("job", redlock.WithMinHold(hold)).Lock)
	time.Sleep(hold)
	letGo(t, lease)
	if life := r.keyLife("job"); life >= 0 {
		t.Fatalf("the key has %v left", life)
	}
}

func TestUnlockWithinTheHoldHandsNothingOff(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	client := r.calm(redlock.Config{})
	lease := obtain(t, client.Mutex("job", redlock.WithMinHold(endless)).Lock)
	meanwhile(t, r.calm(redlock.Config{}).Mutex("job").Lock)
	awaitLine(t, client, "job", 1)
	letGo(t, lease)
	status, err := client.Inspect(bounded(t), "job")
	if err != nil || len(status.Holders) != 1 || status.Holders[0].Fence != lease.Fence() {
		t.Fatalf("got %+v, %v", status, err)
	}
}

func TestFailedCallLeavesNoHold(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	client, links := r.apart(redlock.Config{})
	links[0].DelayReplies(endless)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	call := meanwhile(t, func(context.Context) (*redlock.Lease, error) {
		return client.Mutex("job", redlock.WithMinHold(endless)).Lock(ctx)
	})
	r.awaitKey("job", true, 0)
	cancel()
	denied(t, call, context.Canceled)
	r.awaitClean()
}

func TestUnlockThatArrivesLateDoesNotStartTheHoldAgain(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		client, end := s.connect(redlock.Config{}), time.Now().Add(time.Minute)
		lease := s.lock(client.Mutex("job", redlock.WithMinHold(time.Until(end))))
		client.cut(0, 1, 2)
		wantErr(t, lease.Unlock(t.Context()), redlock.ErrNoQuorum)
		s.pass(40 * time.Second)
		client.cut()
		s.pass(5 * defaultNodeTimeout)
		s.wantHeld(client.Mutex("job")) // It follows the release.
		s.wantKey(time.Until(end), time.Until(end))
	})
}

func TestHoldOfAReenteredLeaseIsWrittenAtOnce(t *testing.T) {
	simulate(t, func(_ *testing.T, s *simulation) {
		const hold = time.Minute
		client := s.connect(redlock.Config{})
		outer := s.lock(client.Mutex("job", redlock.WithFixedTTL(briskTTL)))
		s.unlock(s.lockWith(outer.Context(), client.Mutex("job", redlock.WithMinHold(hold))))
		s.wantKey(hold, hold)
		s.unlock(outer)
		s.wantKey(hold, hold)
	})
}
