// Package redlockotel reports a redlock client to OpenTelemetry: a span for each
// acquisition, and metrics for waits, holds, renewals, losses, deadlocks and nodes.
//
//	observer, err := redlockotel.NewObserver(redlockotel.Options{})
//	client, err := redlock.New(redlock.Config{Nodes: nodes, Observer: observer})
package redlockotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/redlock/redlock"
)

const scope = "github.com/redlock/redlock/redlockotel"

const (
	nameKey    = attribute.Key("redlock.name")
	groupKey   = attribute.Key("redlock.group")
	kindKey    = attribute.Key("redlock.kind")
	outcomeKey = attribute.Key("redlock.outcome")
	fenceKey   = attribute.Key("redlock.fence")
	nodeKey    = attribute.Key("redlock.node")
)

// Options says where telemetry goes. The zero value uses the global providers.
type Options struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Group gives the metric attribute redlock.group for a lock's name, such as
	// "order" for "order:123". Each result makes new series, so there must be few different
	// results, and always the same one for a name. It is called concurrently. Without it,
	// metrics do not include names.
	Group func(name string) string
}

type observer struct {
	group    func(string) string
	tracer   trace.Tracer
	waits    metric.Float64Histogram
	holds    metric.Float64Histogram
	held     metric.Int64UpDownCounter
	lost     metric.Int64Counter
	renewals metric.Int64Counter
}

// NewObserver returns a value for redlock.Config.Observer, which several clients may
// share. It fails only if the meter provider refuses an instrument.
func NewObserver(options Options) (redlock.Observer, error) {
	meter := cmp.Or(options.MeterProvider, otel.GetMeterProvider()).Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	tracer := cmp.Or(options.TracerProvider, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
	o := &observer{group: options.Group, tracer: tracer}
	voting := &nodes{meter: meter, byAddr: map[string]*node{}, clients: map[string]int{}}

	// The SDK's own buckets are made for milliseconds.
	buckets := metric.WithExplicitBucketBoundaries(
		0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)
	var errs [8]error
	o.waits, errs[0] = meter.Float64Histogram("redlock.acquire.duration", metric.WithUnit("s"), buckets,
		metric.WithDescription("Duration of lock calls, including the wait."))
	o.holds, errs[1] = meter.Float64Histogram("redlock.hold.duration", metric.WithUnit("s"), buckets,
		metric.WithDescription("Time from a grant to the end of its lease."))
	o.held, errs[2] = meter.Int64UpDownCounter("redlock.leases.held", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases held now."))
	o.lost, errs[3] = meter.Int64Counter("redlock.leases.lost", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases that ended before their holder unlocked them."))
	o.renewals, errs[4] = meter.Int64Counter("redlock.renewals", metric.WithUnit("{renewal}"),
		metric.WithDescription("Background renewals."))
	voting.gauge, errs[5] = meter.Int64ObservableGauge("redlock.node.voting", metric.WithUnit("{node}"),
		metric.WithDescription("1 while the node votes, and 0 while it does not."))
	voting.fullGuards, errs[6] = meter.Int64Counter("redlock.guards.full", metric.WithUnit("{guard}"),
		metric.WithDescription("Restart guards that ran their full length, since no roll call ended them."))
	var waiting *demand
	waiting, errs[7] = newDemand(meter)
	if err := errors.Join(errs[:]...); err != nil {
		return redlock.Observer{}, fmt.Errorf("redlockotel: %w", err)
	}
	return redlock.Observer{
		Acquire: o.acquire, Renew: o.renew, End: o.end, Node: voting.report, Open: voting.open, Deadlock: waiting.deadlock, Track: waiting.track,
	}, nil
}

func (o *observer) acquire(ctx context.Context, lock redlock.LockInfo) func(uint64, error) {
	start := time.Now()
	ctx, span := o.tracer.Start(ctx, "redlock.acquire",
		trace.WithAttributes(text(nameKey, lock.Name), kindKey.String(string(lock.Kind))))
	return func(fence uint64, err error) {
		defer span.End()
		result := outcomeOf(err, acquired)
		o.waits.Record(ctx, time.Since(start).Seconds(), o.about(lock, result.attributes()...))
		span.SetAttributes(result.attributes()...)
		if result == acquired {
			span.SetAttributes(fenceKey.Int64(int64(fence)))
			about := o.about(lock)
			o.held.Add(ctx, 1, about)
			o.lost.Add(ctx, 0, about) // This starts the series, so that the first loss shows as a rise.
		} else if result.isError() {
			span.SetStatus(codes.Error, validText(err.Error()))
		}
	}
}

func (o *observer) renew(lock redlock.LockInfo, err error) {
	o.renewals.Add(context.Background(), 1, o.about(lock, outcomeOf(err, renewed).attributes()...))
}

func (o *observer) end(lock redlock.LockInfo, heldFor time.Duration, err error) {
	ctx, result, about := context.Background(), outcomeOf(err, released), o.about(lock)
	o.holds.Record(ctx, heldFor.Seconds(), o.about(lock, result.attributes()...))
	o.held.Add(ctx, -1, about)
	if result == lost {
		o.lost.Add(ctx, 1, about)
	}
}

// about returns a measurement's attributes.
func (o *observer) about(lock redlock.LockInfo, attributes ...attribute.KeyValue) metric.MeasurementOption {
	attributes = append(attributes, kindKey.String(string(lock.Kind)))
	if o.group != nil {
		attributes = append(attributes, text(groupKey, o.group(lock.Name)))
	}
	return metric.WithAttributeSet(attribute.NewSet(attributes...))
}

func text(key attribute.Key, value string) attribute.KeyValue { return key.String(validText(value)) }

// validText makes s valid UTF-8. A name may be any bytes, and OTLP's strings may not.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
