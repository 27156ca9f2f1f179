package redlockotel

// The gauge of nodes, which is asynchronous since only such a series can be removed, and the count of their full guards.

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/redlock/redlock"
)

type nodes struct {
	meter      metric.Meter
	gauge      metric.Int64ObservableGauge
	fullGuards metric.Int64Counter

	// Callbacks must not take mu: the SDK runs them under a lock that registering needs.
	mu      sync.Mutex
	byAddr  map[string]*node
	clients map[string]int // How many are open, by address.
}

type node struct {
	voting     atomic.Int64 // By the latest event.
	callback   metric.Registration
	attributes metric.MeasurementOption
	guardEnds  time.Time // At the latest. Zero unless it has been guarded since it last voted.
}

// guardSlack allows for the time that an event takes to arrive.
const guardSlack = 250 * time.Millisecond

// follow takes an event of the node's, and reports whether a guard has run its full length.
func (n *node) follow(cause error) (full bool) {
	n.voting.Store(oneIf(cause == nil))
	full = !n.guardEnds.IsZero() && time.Until(n.guardEnds) < guardSlack
	if guard, guarded := errors.AsType[*redlock.GuardError](cause); guarded {
		n.guardEnds = time.Now().Add(guard.Left)
		return false
	}
	n.guardEnds = time.Time{}
	return full
}

// open keeps a client's nodes in the gauge until the last client that has them is closed.
func (ns *nodes) open(addrs []string) (closed func()) {
	ns.countClient(addrs, 1)
	return func() { ns.countClient(addrs, -1) }
}

func (ns *nodes) countClient(addrs []string, change int) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	for _, addr := range addrs {
		if ns.clients[addr] += change; ns.clients[addr] > 0 {
			continue
		}
		if n := ns.byAddr[addr]; n != nil {
			handle(n.callback.Unregister())
		}
		delete(ns.clients, addr)
		delete(ns.byAddr, addr)
	}
}

func (ns *nodes) report(addr string, cause error) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if n := ns.byAddr[addr]; n != nil {
		ns.fullGuards.Add(context.Background(), oneIf(n.follow(cause)), n.attributes)
		return
	}
	n := &node{attributes: metric.WithAttributeSet(attribute.NewSet(nodeAttributes(addr)...))}
	// This starts the series, so that the first full guard shows as a rise.
	ns.fullGuards.Add(context.Background(), oneIf(n.follow(cause)), n.attributes)
	var err error
	n.callback, err = ns.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		o.ObserveInt64(ns.gauge, n.voting.Load(), n.attributes)
		return nil
	}, ns.gauge)
	if handle(err); err == nil {
		ns.byAddr[addr] = n
	}
}

func handle(err error) {
	if err != nil {
		otel.Handle(err)
	}
}

// nodeAttributes describes host:port or a socket's path, either of which may be followed
// by /database, and the first by ?master_name=name. Only the whole tells two nodes apart.
func nodeAttributes(addr string) []attribute.KeyValue {
	whole := text(nodeKey, addr)
	if strings.HasPrefix(addr, "/") {
		if i := strings.LastIndexByte(addr, '/'); i > 0 && strings.Trim(addr[i+1:], "0123456789") == "" {
			addr = addr[:i]
		}
		return []attribute.KeyValue{whole, text(semconv.ServerAddressKey, addr)}
	}
	if end := strings.IndexAny(addr, "/?"); end >= 0 {
		addr = addr[:end]
	}
	host, digits, splitErr := net.SplitHostPort(addr)
	port, portErr := strconv.Atoi(digits)
	if splitErr != nil || portErr != nil {
		return []attribute.KeyValue{whole}
	}
	return []attribute.KeyValue{whole, text(semconv.ServerAddressKey, host), semconv.ServerPort(port)}
}
