package redlockotel_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock"
)

// wantNow checks series to the nearest whole number.
func (r *rig) wantNow(want map[string]float64) {
	r.t.Helper()
	synctest.Wait()
	got := r.metrics()
	for series, value := range want {
		if have, found := got[series]; !found || math.Round(have) != value {
			r.t.Errorf("%s is %v (present: %t), want %v", series, have, found, value)
		}
	}
}

func TestGaugesShowTheDemandOfAllClientsUntilTheyClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newSDK(t)
		first := r.nodes.NewClient(redlock.Config{Observer: r.newObserver(r.options)})
		second := r.nodes.NewClient(redlock.Config{Observer: r.newObserver(r.options)})
		r.client = first
		r.wantNow(map[string]float64{"calls.waiting{}": 0, "wait.longest{}": 0, "hold.oldest{}": 0, "deadlocks{}": 0})
		r.lock("job")
		for _, client := range []*redlock.Client{second, first} {
			time.Sleep(2 * time.Second)
			for range 20 {
				go client.Mutex("job").Lock(t.Context()) //nolint:errcheck // Close ends it.
			}
		}
		time.Sleep(time.Second)
		r.wantNow(map[string]float64{"calls.waiting{}": 40, "wait.longest{}": 3, "hold.oldest{}": 5})
		must(t, second.Close())
		r.wantNow(map[string]float64{"calls.waiting{}": 20, "wait.longest{}": 1, "hold.oldest{}": 5})
		must(t, first.Close())
		if _, found := r.metrics()["calls.waiting{}"]; found {
			t.Error("the gauge has outlasted the clients")
		}
	})
}

func TestDeadlockIsCountedAndIsAnOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newSDK(t)
		permit := r.nodes.NewClient(redlock.Config{Observer: r.newObserver(r.options), BreakDeadlocks: true}).Semaphore("s", 1)
		err := permit.Do(t.Context(), func(ctx context.Context, _ *redlock.Lease) error {
			_, err := permit.Lock(ctx)
			return err
		})
		if !errors.Is(err, redlock.ErrDeadlock) {
			t.Fatal(err)
		}
		r.wantNow(map[string]float64{"deadlocks{}": 1, "acquire.duration{error.type=deadlock,kind=semaphore,outcome=deadlock}": 1})
	})
}

func TestOnlyAGuardThatRunsItsFullLengthIsCounted(t *testing.T) {
	for _, partitions := range []int{1, 2} {
		t.Run(fmt.Sprint(partitions, " partitions"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newSDK(t)
				r.client = r.nodes.NewClient(redlock.Config{Observer: r.newObserver(r.options), Prefix: "p", Partitions: partitions})
				must(t, r.client.Bootstrap(t.Context()))
				for i := range 8 {
					r.lock(fmt.Sprint(i))
				}
				const series = "guards.full{node=node0:6379,server.address=node0,server.port=6379}"
				time.Sleep(10 * time.Second)
				r.nodes.Restart(0)
				time.Sleep(40 * time.Second)
				r.wantNow(map[string]float64{series: 0})
				r.nodes.Stop(0) // For so long that no copy of its roll is fresh.
				time.Sleep(40 * time.Second)
				r.nodes.Restart(0)
				time.Sleep(40 * time.Second)
				r.wantNow(map[string]float64{series: 1})
			})
		})
	}
}
