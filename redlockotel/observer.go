// Package redlockotel reports a redlock client to OpenTelemetry: a span for each
// acquisition, and metrics for waits, holds, renewals, losses and nodes.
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
	// "order" for "order:123". Each result makes new series, so it must have few,
	// and always the same for one name. It is called concurrently. Without it,
	// metrics say nothing of names.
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
	voting   metric.Int64Gauge
}

// NewObserver returns a value for redlock.Config.Observer. It fails only if the
// meter provider refuses an instrument.
func NewObserver(options Options) (redlock.Observer, error) {
	meter := cmp.Or(options.MeterProvider, otel.GetMeterProvider()).Meter(scope)
	o := &observer{group: options.Group, tracer: cmp.Or(options.TracerProvider, otel.GetTracerProvider()).Tracer(scope)}

	// The SDK's own buckets are made for milliseconds.
	buckets := metric.WithExplicitBucketBoundaries(
		0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)
	var errs [6]error
	o.waits, errs[0] = meter.Float64Histogram("redlock.acquire.duration", metric.WithUnit("s"), buckets,
		metric.WithDescription("Time that lock calls took, waiting included."))
	o.holds, errs[1] = meter.Float64Histogram("redlock.hold.duration", metric.WithUnit("s"), buckets,
		metric.WithDescription("Time from a grant to the end of its lease."))
	o.held, errs[2] = meter.Int64UpDownCounter("redlock.leases.held", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases held now."))
	o.lost, errs[3] = meter.Int64Counter("redlock.leases.lost", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases that ended before their holder let go."))
	o.renewals, errs[4] = meter.Int64Counter("redlock.renewals", metric.WithUnit("{renewal}"),
		metric.WithDescription("Background renewals."))
	o.voting, errs[5] = meter.Int64Gauge("redlock.node.voting", metric.WithUnit("{node}"),
		metric.WithDescription("1 while the node votes, and 0 while it does not."))
	if err := errors.Join(errs[:]...); err != nil {
		return redlock.Observer{}, fmt.Errorf("redlockotel: %w", err)
	}
	return redlock.Observer{Acquire: o.acquire, Renew: o.renew, End: o.end, Node: o.node}, nil
}

func (o *observer) acquire(ctx context.Context, lock redlock.LockInfo) func(uint64, error) {
	start := time.Now()
	ctx, span := o.tracer.Start(ctx, "redlock.acquire",
		trace.WithAttributes(text(nameKey, lock.Name), kindKey.String(string(lock.Kind))))
	return func(fence uint64, err error) {
		defer span.End()
		result := outcomeOf(err, acquired)
		o.waits.Record(ctx, time.Since(start).Seconds(), o.about(lock, result.attribute()))
		span.SetAttributes(result.attribute())
		switch result {
		case acquired:
			span.SetAttributes(fenceKey.Int64(int64(fence)))
			o.held.Add(ctx, 1, o.about(lock))
		case held: // Contention is what locks are for.
		default:
			span.SetStatus(codes.Error, err.Error())
		}
	}
}

func (o *observer) renew(lock redlock.LockInfo, err error) {
	o.renewals.Add(context.Background(), 1, o.about(lock, outcomeOf(err, renewed).attribute()))
}

func (o *observer) end(lock redlock.LockInfo, heldFor time.Duration, err error) {
	ctx, result, about := context.Background(), outcomeOf(err, released), o.about(lock)
	o.holds.Record(ctx, heldFor.Seconds(), o.about(lock, result.attribute()))
	o.held.Add(ctx, -1, about)
	// Adding zero starts the series, so that the first loss shows as a rise.
	o.lost.Add(ctx, oneIf(result == lost), about)
}

func (o *observer) node(addr string, err error) {
	o.voting.Record(context.Background(), oneIf(err == nil), metric.WithAttributes(text(nodeKey, addr)))
}

// about returns a measurement's attributes.
func (o *observer) about(lock redlock.LockInfo, attributes ...attribute.KeyValue) metric.MeasurementOption {
	attributes = append(attributes, kindKey.String(string(lock.Kind)))
	if o.group != nil {
		attributes = append(attributes, text(groupKey, o.group(lock.Name)))
	}
	return metric.WithAttributeSet(attribute.NewSet(attributes...))
}

// text makes value valid UTF-8. A name may be any bytes, and OTLP's strings may not.
func text(key attribute.Key, value string) attribute.KeyValue {
	return key.String(strings.ToValidUTF8(value, "\uFFFD"))
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
