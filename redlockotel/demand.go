package redlockotel

// The gauges from the clients' Stats, and the count of deadlocks.

import (
	"context"
	"errors"
	"reflect"
	"sync"

	"go.opentelemetry.io/otel/metric"

	"github.com/redlock/redlock"
)

type demand struct {
	meter                   metric.Meter
	waiting                 metric.Int64ObservableGauge
	longestWait, oldestHold metric.Float64ObservableGauge
	deadlocks               metric.Int64Counter
}

// tracked are the open clients of one meter. A gauge keeps only its last observation, so
// one callback must speak for all of them, whichever Observer they have.
type tracked struct {
	clients  sync.Map // The keys are *func() redlock.Stats.
	count    int      // Guarded by byMeter.mu, which the callback must not take.
	callback metric.Registration
}

var byMeter = struct {
	mu      sync.Mutex
	tracked map[any]*tracked // By demand.key.
}{tracked: map[any]*tracked{}}

func newDemand(meter metric.Meter) (*demand, error) {
	d := &demand{meter: meter}
	var errs [4]error
	d.waiting, errs[0] = meter.Int64ObservableGauge("redlock.calls.waiting", metric.WithUnit("{call}"),
		metric.WithDescription("Lock calls that have not returned."))
	d.longestWait, errs[1] = meter.Float64ObservableGauge("redlock.wait.longest", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest lock call that has not returned."))
	d.oldestHold, errs[2] = meter.Float64ObservableGauge("redlock.hold.oldest", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest lease that is held now."))
	d.deadlocks, errs[3] = meter.Int64Counter("redlock.deadlocks", metric.WithUnit("{deadlock}"),
		metric.WithDescription("Cycles of waits that a call of this process was in."))
	return d, errors.Join(errs[:]...)
}

// key is the meter, unless its type cannot be a key.
func (d *demand) key() any {
	if reflect.ValueOf(d.meter).Comparable() {
		return d.meter
	}
	return d
}

func (d *demand) deadlock([]redlock.Wait) { d.deadlocks.Add(context.Background(), 1) }

// track keeps a client in the gauges until it is closed. They have no series while there is none.
func (d *demand) track(stats func() redlock.Stats) (closed func()) {
	d.deadlocks.Add(context.Background(), 0) // This starts the series, so that the first deadlock shows as a rise.
	byMeter.mu.Lock()
	defer byMeter.mu.Unlock()
	all := byMeter.tracked[d.key()]
	if all == nil {
		all = new(tracked)
		var err error
		all.callback, err = d.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
			d.observe(o, all)
			return nil
		}, d.waiting, d.longestWait, d.oldestHold)
		if handle(err); err != nil {
			return nil
		}
		byMeter.tracked[d.key()] = all
	}
	all.count++
	all.clients.Store(&stats, nil)
	return func() {
		byMeter.mu.Lock()
		defer byMeter.mu.Unlock()
		all.clients.Delete(&stats)
		if all.count--; all.count == 0 {
			handle(all.callback.Unregister())
			delete(byMeter.tracked, d.key())
		}
	}
}

func (d *demand) observe(o metric.Observer, all *tracked) {
	var sum redlock.Stats
	for key := range all.clients.Range {
		stats, _ := key.(*func() redlock.Stats)
		s := (*stats)()
		sum.Waiting, sum.LongestWait, sum.OldestHold = sum.Waiting+s.Waiting, max(sum.LongestWait, s.LongestWait), max(sum.OldestHold, s.OldestHold)
	}
	o.ObserveInt64(d.waiting, int64(sum.Waiting))
	o.ObserveFloat64(d.longestWait, sum.LongestWait.Seconds())
	o.ObserveFloat64(d.oldestHold, sum.OldestHold.Seconds())
}
