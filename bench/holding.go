package main

// Work on locks that stay held: renewing them, and listing them.

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
)

// inParallel calls f with each index below n, as many at once as a busy case does.
func inParallel(n int, f func(i int) error) error {
	var group errgroup.Group
	for first := range busy.goroutines {
		group.Go(func() (err error) {
			for i := first; i < n && err == nil; i += busy.goroutines {
				err = f(i)
			}
			return err
		})
	}
	return group.Wait()
}

// takeAll fills leases with locks on the turn's numbered names.
func (t *turn) takeAll(ctx context.Context, client *redlock.Client, leases []*redlock.Lease) error {
	return inParallel(len(leases), func(i int) (err error) {
		leases[i], err = client.Mutex(t.numbered(i), redlock.WithWait(patience)).Lock(ctx)
		return err
	})
}

// whileHolding fills leases, runs work, and releases them. A lease that was lost
// meanwhile counts as an error.
func (t *turn) whileHolding(ctx context.Context, client *redlock.Client, leases []*redlock.Lease, work func() error) error {
	err := t.takeAll(ctx, client, leases)
	if err == nil {
		err = work()
	}
	_ = inParallel(len(leases), func(i int) error {
		t.fail(leases[i].Unlock(ctx))
		return nil
	})
	return err
}

func holdLeases(n, ttls int) workload {
	return func(ctx context.Context, t *turn) error {
		client, err := t.rig.client(ctx, redlock.Config{TTL: t.leaseTTL})
		if err != nil {
			return err
		}
		defer client.Close()
		leases := make([]*redlock.Lease, n)
		f, empty := t.figures, liveBytes()
		f[goroutinesBefore] = float64(runtime.NumGoroutine())
		return t.whileHolding(ctx, client, leases, func() error {
			cost, err := t.measure(func() { sleep(ctx, time.Duration(ttls)*t.leaseTTL) })
			if err != nil {
				return err
			}
			f[goroutinesAfter] = float64(runtime.NumGoroutine())
			f[leaseBytes] = (liveBytes() - empty) / float64(n)
			f[coreShare] = 100 * cost.clientCPU / cost.seconds
			f[leaseClientCPU] = cost.clientCPU * 1e6 / float64(n*ttls)
			f[leaseServerCPU] = cost.serverCPU * 1e6 / float64(n*ttls)
			f[lost] = countLost(leases)
			return nil
		})
	}
}

func listLocks(n int) workload {
	return func(ctx context.Context, t *turn) error {
		client, err := t.rig.client(ctx, redlock.Config{})
		if err != nil {
			return err
		}
		defer client.Close()
		return t.whileHolding(ctx, client, make([]*redlock.Lease, n), func() error {
			t.timeCalls(func() error { return listAll(ctx, client, t.id, n) })
			return nil
		})
	}
}

func listAll(ctx context.Context, client *redlock.Client, prefix string, want int) error {
	found := 0
	for _, err := range client.List(ctx, prefix) {
		if err != nil {
			return err
		}
		found++
	}
	if found != want {
		return fmt.Errorf("listed %d of %d locks", found, want)
	}
	return nil
}
