package redlockotel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlockotel"
	"github.com/redlock/redlock/redlocktest"
)

const patience = 20 * time.Second

// rig is an observed client on three nodes, and the SDK's view of it.
type rig struct {
	t       *testing.T
	nodes   *redlocktest.Cluster
	client  *redlock.Client
	spans   *tracetest.SpanRecorder
	reader  *sdkmetric.ManualReader
	options redlockotel.Options
}

func newSDK(t *testing.T) *rig {
	r := &rig{t: t, nodes: redlocktest.NewCluster(t, 3), spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	r.options.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.options.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	return r
}

func (r *rig) newObserver(options redlockotel.Options) redlock.Observer {
	observer, err := redlockotel.NewObserver(options)
	must(r.t, err)
	return observer
}

func (r *rig) newClient(observer redlock.Observer) *redlock.Client {
	client, err := redlock.New(redlock.Config{
		Nodes: r.nodes.Addrs(), Observer: observer, NodeTimeout: patience, Logger: slog.New(slog.DiscardHandler),
	})
	must(r.t, err)
	r.t.Cleanup(func() { client.Close() })
	return client
}

func (r *rig) connect(options redlockotel.Options) *rig {
	r.client = r.newClient(r.newObserver(options))
	return r
}

func newRig(t *testing.T) *rig {
	r := newSDK(t)
	return r.connect(r.options)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) lock(name string, opts ...redlock.Option) *redlock.Lease {
	r.t.Helper()
	lease, err := r.client.Mutex(name, opts...).Lock(r.t.Context())
	must(r.t, err)
	return lease
}

// metrics returns each series, as "name{k=v,...}" without the "redlock." of
// either. A histogram gives its count, and its sum under "sum of" that.
func (r *rig) metrics() map[string]float64 {
	var data metricdata.ResourceMetrics
	must(r.t, r.reader.Collect(context.Background(), &data))
	series := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			key := func(set attribute.Set) string {
				return strings.ReplaceAll(m.Name+"{"+set.Encoded(attribute.DefaultEncoder())+"}", "redlock.", "")
			}
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					series[key(p.Attributes)] = p.Value
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					series[key(p.Attributes)], series["sum of "+key(p.Attributes)] = float64(p.Count), p.Sum
				}
			}
			for _, p := range points {
				series[key(p.Attributes)] = float64(p.Value)
			}
		}
	}
	return series
}

func (r *rig) awaitThat(series string, ok func(float64) bool) {
	r.t.Helper()
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		if value, found := r.metrics()[series]; found && ok(value) {
			return
		} else if time.Since(start) > patience {
			r.t.Fatalf("%s never had the value wanted: %v", series, r.metrics())
		}
	}
}

func (r *rig) await(series string, want float64) {
	r.t.Helper()
	r.awaitThat(series, func(got float64) bool { return got == want })
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) attribute.Value {
	set := attribute.NewSet(span.Attributes()...)
	value, _ := set.Value(key)
	return value
}

func TestAcquisitionIsASpanUnderTheCallers(t *testing.T) {
	r := newRig(t)
	ctx, parent := r.options.TracerProvider.Tracer("test").Start(t.Context(), "request")
	lease, err := r.client.Mutex("order:\xff1").Lock(ctx)
	must(t, err)
	_, err = r.client.Mutex("order:\xff1").Lock(lease.Context())
	must(t, err)

	spans := r.spans.Ended()
	if len(spans) != 1 {
		t.Fatalf("a lock and its re-entry made %d spans", len(spans))
	}
	span := spans[0]
	if span.Name() != "redlock.acquire" || span.Parent().SpanID() != parent.SpanContext().SpanID() {
		t.Errorf("span %q has the parent %v", span.Name(), span.Parent().SpanID())
	}
	for key, want := range map[attribute.Key]any{
		"redlock.name": "order:\uFFFD1", "redlock.kind": "mutex", "redlock.outcome": "acquired", "redlock.fence": int64(lease.Fence()),
	} {
		if got := attributeOf(span, key).AsInterface(); got != want {
			t.Errorf("%s is %v, want %v", key, got, want)
		}
	}
}

func TestOutagesAreErrorsAndContentionIsNot(t *testing.T) {
	r := newRig(t)
	r.lock("a")
	expect := func(want error, outcome, errorType string, status codes.Code) {
		t.Helper()
		if _, err := r.client.Mutex("a").TryLock(t.Context()); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
		span := r.spans.Ended()[len(r.spans.Ended())-1]
		if got := attributeOf(span, "redlock.outcome").AsString(); got != outcome || span.Status().Code != status {
			t.Errorf("the span says %s, %v; want %s, %v", got, span.Status(), outcome, status)
		}
		if got := attributeOf(span, "error.type").AsString(); got != errorType {
			t.Errorf("error.type is %q, want %q", got, errorType)
		}
	}
	expect(redlock.ErrHeld, "held", "", codes.Unset)
	r.await("acquire.duration{kind=mutex,outcome=held}", 1)
	for node := range 3 {
		r.nodes.Stop(node)
	}
	expect(redlock.ErrNoQuorum, "no_quorum", "no_quorum", codes.Error)
	r.await("acquire.duration{error.type=no_quorum,kind=mutex,outcome=no_quorum}", 1)
	r.await("leases.held{kind=mutex}", 1)
}

func TestUnknownErrorHasTheConventionalType(t *testing.T) {
	r := newSDK(t)
	r.newObserver(r.options).Acquire(t.Context(), redlock.LockInfo{Kind: redlock.KindMutex})(0, errors.New("odd \xff"))
	r.await("acquire.duration{error.type=_OTHER,kind=mutex,outcome=error}", 1)
	if got := r.spans.Ended()[0].Status().Description; got != "odd \uFFFD" {
		t.Errorf("the status says %q", got)
	}
}

func TestWaitsAndHoldsAreTimedInSeconds(t *testing.T) {
	const wait = 200 * time.Millisecond
	r, start := newRig(t), time.Now()
	lease := r.lock("a")
	if _, err := r.client.Mutex("a", redlock.WithWait(wait)).Lock(t.Context()); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	must(t, lease.Unlock(t.Context()))
	// On a slow machine the wait may end before any node has said who holds the lock.
	attributes := "kind=mutex,outcome=held"
	if attributeOf(r.spans.Ended()[1], "redlock.outcome").AsString() == "canceled" {
		attributes = "error.type=canceled,kind=mutex,outcome=canceled"
	}
	plausible := func(seconds float64) bool { return seconds >= wait.Seconds() && seconds <= time.Since(start).Seconds() }
	r.awaitThat("sum of acquire.duration{"+attributes+"}", plausible)
	r.awaitThat("sum of hold.duration{kind=mutex,outcome=released}", plausible)
	r.await("leases.held{kind=mutex}", 0)
	r.await("leases.lost{kind=mutex}", 0)
}

func TestOutageShowsInNodesRenewalsAndLosses(t *testing.T) {
	r := newRig(t)
	r.lock("a", redlock.WithTTL(3*time.Second))
	r.await("leases.lost{kind=mutex}", 0) // Or an alert on a rise would miss the first loss.
	some := func(n float64) bool { return n > 0 }
	r.awaitThat("renewals{kind=mutex,outcome=renewed}", some)
	r.nodes.Stop(1)
	r.nodes.Stop(2)
	for i, want := range []float64{1, 0, 0} {
		r.await(nodeSeries(r.nodes.Addrs()[i]), want)
	}
	r.awaitThat("renewals{error.type=no_quorum,kind=mutex,outcome=no_quorum}", some)
	r.await("leases.lost{kind=mutex}", 1)
	r.await("hold.duration{error.type=lost,kind=mutex,outcome=lost}", 1)
	r.await("leases.held{kind=mutex}", 0)
}

func TestEveryWayOfEndingBalancesTheLeasesHeld(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	handle, err := r.lock("a").Detach()
	must(t, err)
	_, err = r.client.Mutex("a").Resume(ctx, handle)
	must(t, err)
	_, err = r.client.Semaphore("s", 2).Lock(ctx)
	must(t, err)
	r.await("leases.held{kind=mutex}", 1)
	r.await("leases.held{kind=semaphore}", 1)
	must(t, r.client.Close())
	for _, kind := range []string{"mutex", "semaphore"} {
		r.await("hold.duration{error.type=closed,kind="+kind+",outcome=closed}", 1)
		r.await("leases.held{kind="+kind+"}", 0)
		r.await("leases.lost{kind="+kind+"}", 0)
	}
}

func TestNamesReachMetricsOnlyThroughGroup(t *testing.T) {
	plain, grouped := newRig(t), newSDK(t)
	grouped.options.Group = func(name string) string {
		group, _, _ := strings.Cut(name, ":")
		return group
	}
	grouped.connect(grouped.options)
	for i := range 5 {
		must(t, plain.lock(fmt.Sprint("order:", i)).Unlock(t.Context()))
		must(t, grouped.lock(fmt.Sprint("order:", i)).Unlock(t.Context()))
	}
	grouped.await("hold.duration{group=order,kind=mutex,outcome=released}", 5)
	plain.await("hold.duration{kind=mutex,outcome=released}", 5)
	if all := fmt.Sprint(plain.metrics()); strings.Contains(all, "order") {
		t.Errorf("a name is in the metrics: %s", all)
	}
}

func TestZeroOptionsUseTheGlobalProviders(t *testing.T) {
	r := newSDK(t)
	otel.SetTracerProvider(r.options.TracerProvider)
	otel.SetMeterProvider(r.options.MeterProvider)
	r.connect(redlockotel.Options{}).lock("a")
	r.await("acquire.duration{kind=mutex,outcome=acquired}", 1)
	r.await(nodeSeries(r.nodes.Addrs()[0]), 1)
	if n := len(r.spans.Ended()); n != 1 {
		t.Errorf("got %d spans", n)
	}
}
