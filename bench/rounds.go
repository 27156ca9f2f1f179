package main

// How many rounds a free lock takes when clients differ in clock and distance.
// A round is a write to a node that has the lock's name in it, made during the call.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/machine"
)

const (
	skewedClients           = 8
	skewedCallers           = 32
	nearestRTT, furthestRTT = time.Millisecond, 20 * time.Millisecond
)

func roundCases() []benchCase {
	const skew = 50 * time.Millisecond
	// For a minute after a Bootstrap, fences follow the nodes' clocks, which would hide the skew.
	nodes := apart(0)
	nodes.old = true
	rounds := func(name, clocks string, skew time.Duration, names int) benchCase {
		return benchCase{
			name: name, title: fmt.Sprintf("Free locks by %d callers on %d clients, %v to %v from the nodes; %s",
				skewedCallers, skewedClients, nearestRTT, furthestRTT, clocks),
			nodes: nodes, entrants: []entrant{ours}, work: countRounds(skew, names),
		}
	}
	return []benchCase{
		rounds("rounds", "clocks spread over 50 ms, new names", skew, 0),
		rounds("rounds-reused", "clocks spread over 50 ms, 1,000 names in turn", skew, 1000),
		rounds("rounds-reused-64", "clocks spread over 50 ms, 64 names in turn", skew, 64),
		rounds("rounds-one-clock", "one clock, new names", 0, 0),
	}
}

// A tap counts the rounds of one client's calls.
type tap struct {
	mu     sync.Mutex
	writes map[string]map[net.Conn]int // By the name of each call that is under way.
	calls  float64
	single float64 // The calls that took one round.
}

type tappedConn struct {
	net.Conn
	tap *tap
}

func (c tappedConn) Write(data []byte) (int, error) {
	c.tap.mu.Lock()
	for name, writes := range c.tap.writes {
		if bytes.Contains(data, []byte(name)) {
			writes[c.Conn]++
		}
	}
	c.tap.mu.Unlock()
	return c.Conn.Write(data)
}

// count runs a call. Its rounds are the most writes that any one node got.
func (p *tap) count(name string, call func() error) error {
	writes := map[net.Conn]int{}
	p.mu.Lock()
	p.writes[name] = writes
	p.mu.Unlock()
	err := call()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.writes, name)
	rounds := 0
	for _, n := range writes {
		rounds = max(rounds, n)
	}
	if p.calls++; rounds == 1 {
		p.single++
	}
	if err == nil && rounds == 0 {
		return errors.New("no write had the lock's name, so rounds cannot be counted")
	}
	return err
}

// connectSkewed opens a client that is rtt from every node, and whose wall clock is behind by lag.
func (t *turn) connectSkewed(ctx context.Context, p *tap, rtt, lag time.Duration) (*redlock.Client, error) {
	links, err := t.rig.cluster.NewLinks()
	if err != nil {
		return nil, err
	}
	links.Delay(rtt)
	routes := cluster.Routes{}
	for i, link := range links {
		routes[t.rig.nodes[i]] = link.Addr()
	}
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := routes.Dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return tappedConn{conn, p}, nil
	}
	newClient, start := machine.NewClient.(func(redlock.Config, machine.Clock) (*redlock.Client, error)), time.Now()
	client, err := newClient(t.rig.config(redlock.Config{Dial: dial}), func() (mono, wall time.Duration) {
		now := time.Now()
		return now.Sub(start), time.Duration(now.UnixNano()) - lag
	})
	if err != nil {
		return nil, err
	}
	t.lockers = append(t.lockers, locker{Close: func() { client.Close() }})
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return client, client.Ready(ctx)
}

// countRounds passes that many names round, the longest unused first. With none, each name is new.
func countRounds(skew time.Duration, names int) workload {
	return func(ctx context.Context, t *turn) error {
		const last = skewedClients - 1
		taps, workers := make([]*tap, skewedClients), make([]*worker, skewedCallers)
		for i := range taps {
			taps[i] = &tap{writes: map[string]map[net.Conn]int{}}
			// The clocks are in another order than the distances. The furthest client has the slowest.
			rtt, lag := nearestRTT+(furthestRTT-nearestRTT)*time.Duration(i)/last, skew*time.Duration((3*i+2)%skewedClients)/last
			client, err := t.connectSkewed(ctx, taps[i], rtt, lag)
			if err != nil {
				return err
			}
			for j := i; j < len(workers); j += skewedClients {
				workers[j] = &worker{locker: locker{client: client}, index: j, names: newNamer(t.numbered(j), 0)}
			}
		}
		unused, reused := make(chan string, names), newNamer(t.id, 0)
		for range names {
			unused <- reused.next()
		}
		step := func(ctx context.Context, w *worker) {
			name := w.names.next()
			if names > 0 {
				name = <-unused
				defer func() { unused <- name }()
			}
			var held *redlock.Lease
			err := taps[w.index%skewedClients].count(name, func() (err error) {
				held, err = w.client.Mutex(name).Lock(ctx)
				return err
			})
			if !t.fail(err) && !t.fail(held.Unlock(ctx)) {
				w.completed++
			}
		}
		drive(ctx, workers, t.turn, t.turn+patience, step)
		for _, p := range taps {
			p.calls, p.single = 0, 0
		}
		start := time.Now()
		t.figures[rate] = float64(drive(ctx, workers, 4*t.turn, 4*t.turn+patience, step)) / time.Since(start).Seconds()
		var calls, single float64
		var shares []float64
		for _, p := range taps {
			calls, single, shares = calls+p.calls, single+p.single, append(shares, 100*p.single/p.calls)
		}
		t.figures[oneRound], t.figures[worstOneRound] = 100*single/calls, slices.Min(shares)
		return nil
	}
}
