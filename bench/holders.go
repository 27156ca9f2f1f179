package main

// Very many holders of one name, alive or dead, and what they cost a node.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"
	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
)

// loggedNode is one node whose SLOWLOG keeps every command of 0.1 ms or more.
var loggedNode = layout{count: 1, args: []string{"--slowlog-log-slower-than", "100", "--slowlog-max-len", "1000000"}}

func holderCases() []benchCase {
	cases := []benchCase{{
		name: "holders-expired", once: true, work: askAfterDeath,
		title: "A client dies with 1,000 permits of a semaphore that lives on; after their TTL, another asks for 750",
	}, {
		name: "holders-readers", work: admitReaders(5000, 30*time.Second),
		title: "A writer unlocks to 5,000 readers with different labels",
	}, {
		name: "holders-long-ttl-100", work: admitReaders(100, time.Minute),
		title: "A writer unlocks to 100 readers with different labels, whose TTL is over the guard",
	}, {
		name: "holders-long-ttl-1000", work: admitReaders(1000, time.Minute),
		title: "A writer unlocks to 1,000 readers with different labels, whose TTL is over the guard",
	}, {
		name: "holders-inspect", work: inspectHolders,
		title: "Inspect of 10,000 holders of permits",
	}, {
		name: "holders-force", work: forceDead,
		title: "ForceUnlock waits for 1,000 dead holders of permits",
	}}
	for i := range cases {
		cases[i].nodes, cases[i].entrants = loggedNode, []entrant{ours}
	}
	return append(cases, benchCase{
		name: "holders-sizes", nodes: layout{count: 3}, work: sharePermits, ranks: commandsEach, entrants: []entrant{sized(10, 10), sized(10, 12)},
		title: fmt.Sprintf("%d callers on %d clients share a semaphore on 3 nodes, %v holds; half the clients give each size",
			sizedLoad.goroutines, sizedLoad.clients, sizedHold),
	})
}

// measureScripts is measure on a loggedNode. It also records the longest script, or 0 if none was logged.
func (t *turn) measureScripts(work func() error) (cost, error) {
	server := t.rig.watched[0]
	if _, err := server.Do("SLOWLOG", "RESET"); err != nil {
		return cost{}, err
	}
	var failure error
	c, err := t.measure(func() { failure = work() })
	entries, logErr := redis.SlowLogs(server.Do("SLOWLOG", "GET", 1_000_000))
	var most time.Duration
	for _, entry := range entries {
		if strings.HasPrefix(strings.ToUpper(entry.Args[0]), "EVAL") {
			most = max(most, entry.ExecutionTime)
		}
	}
	t.figures[longestScript] = milliseconds(most)
	return c, errors.Join(failure, err, logErr)
}

// takePermits takes n permits one by one, and keeps them.
func takePermits(ctx context.Context, client *redlock.Client, name string, size, n int, ttl time.Duration) error {
	semaphore := client.Semaphore(name, size, redlock.WithTTL(ttl), redlock.WithWait(patience))
	return inParallel(n, func(int) error {
		_, err := semaphore.Lock(ctx)
		return err
	})
}

// dieAfter runs work on a new client, which then loses its connections for good.
func (t *turn) dieAfter(ctx context.Context, work func(*redlock.Client) error) error {
	var mu sync.Mutex
	var conns []net.Conn
	dead := false
	client, err := t.rig.client(ctx, redlock.Config{Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		if dead {
			return nil, net.ErrClosed
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			conns = append(conns, conn)
		}
		return conn, err
	}})
	if err != nil {
		return err
	}
	t.lockers = append(t.lockers, locker{Close: func() { client.Close() }})
	err = work(client)
	mu.Lock()
	defer mu.Unlock()
	dead = true
	for _, conn := range conns {
		conn.Close()
	}
	return err
}

// askAfterDeath has one semaphore for TryLock and one for Lock, as either call may clear dead holders away.
func askAfterDeath(ctx context.Context, t *turn) error {
	const permits, weight, ttl = 1000, 750, 2 * time.Second
	lockers, err := t.connect(ctx, 2)
	if err != nil {
		return err
	}
	takeBoth := func(client *redlock.Client, n int, ttl time.Duration) error {
		return errors.Join(takePermits(ctx, client, t.numbered(0), permits+1, n, ttl), takePermits(ctx, client, t.numbered(1), permits+1, n, ttl))
	}
	if err := takeBoth(lockers[0].client, 1, time.Hour); err != nil {
		return err
	}
	if err := t.dieAfter(ctx, func(c *redlock.Client) error { return takeBoth(c, permits, ttl) }); err != nil {
		return err
	}
	sleep(ctx, ttl+ttl/10)
	heavy := func(i int) *redlock.Semaphore {
		return lockers[1].client.Semaphore(t.numbered(i), permits+1, redlock.WithWeight(weight), redlock.WithWait(patience))
	}
	_, err = t.measureScripts(func() error {
		t.figures[granted] = 0
		if _, err := heavy(0).TryLock(ctx); err == nil {
			t.figures[granted] = 100
		} else if !errors.Is(err, redlock.ErrHeld) {
			return err
		}
		start := time.Now()
		_, err := heavy(1).Lock(ctx)
		t.figures[untilHeld] = milliseconds(time.Since(start))
		return err
	})
	return err
}

func admitReaders(n int, ttl time.Duration) workload {
	return func(ctx context.Context, t *turn) error {
		const clients = 50
		lockers, err := t.connect(ctx, 1+clients)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		writer := lockers[clients].client
		writing, err := writer.RWMutex(t.id).Lock(ctx)
		if err != nil {
			return err
		}
		var readers errgroup.Group
		for i := range n {
			readers.Go(func() error {
				_, err := lockers[i%clients].client.RWMutex(t.id, redlock.WithLabel(strconv.Itoa(i)), redlock.WithTTL(ttl)).RLock(ctx)
				return err
			})
		}
		// Inspect counts one client's readers once, so it cannot show that all are in line.
		sleep(ctx, 4*t.turn)
		c, err := t.measureScripts(func() error { return errors.Join(writing.Unlock(ctx), readers.Wait()) })
		t.figures[untilHeld], t.figures[commandsEach] = 1e3*c.seconds, c.commands/float64(n)
		return err
	}
}

func inspectHolders(ctx context.Context, t *turn) error {
	const holders = redlock.MaxPermits
	lockers, err := t.connect(ctx, 2)
	if err != nil {
		return err
	}
	if err := takePermits(ctx, lockers[0].client, t.id, holders, holders, time.Hour); err != nil {
		return err
	}
	c, err := t.measureScripts(func() error {
		status, err := lockers[1].client.Inspect(ctx, t.id)
		t.figures[holdersSeen] = 100 * float64(len(status.Holders)) / holders
		return err
	})
	t.figures[p50] = 1e3 * c.seconds
	return err
}

// forceDead measures the wait, after a turn in which the holders are revoked.
func forceDead(ctx context.Context, t *turn) error {
	const holders = 1000
	lockers, err := t.connect(ctx, 1)
	if err != nil {
		return err
	}
	if err := t.dieAfter(ctx, func(c *redlock.Client) error { return takePermits(ctx, c, t.id, holders, holders, time.Hour) }); err != nil {
		return err
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	result := make(chan error, 1)
	go func() { result <- lockers[0].client.ForceUnlock(waiting, t.id) }()
	_, err = t.measureScripts(func() error {
		sleep(ctx, t.turn)
		c, err := t.measure(func() { sleep(ctx, 4*t.turn) })
		t.recordIdle(c)
		return err
	})
	stop()
	if ended := <-result; !errors.Is(ended, context.Canceled) {
		return errors.Join(errors.New("ForceUnlock did not wait for the whole turn"), ended)
	}
	return err
}

var sizedLoad = load{goroutines: 200, clients: 20}

const sizedHold = 5 * time.Millisecond

// sized gives its clients the two sizes in turn.
func sized(first, second int) entrant {
	opened := 0
	return entrant{name: fmt.Sprintf("%s sizes %d and %d", ourLibrary, first, second), open: func(ctx context.Context, r *rig) (locker, error) {
		opened++
		return permit([]int{first, second}[opened%2]).open(ctx, r)
	}}
}

func sharePermits(ctx context.Context, t *turn) error {
	workers, err := sizedLoad.hire(ctx, t)
	if err != nil {
		return err
	}
	var grants int
	c, err := t.measure(func() {
		grants = drive(ctx, workers, 4*t.turn, 4*t.turn+patience, func(ctx context.Context, w *worker) {
			if held, err := w.Lock(ctx, t.id); !t.fail(err) {
				sleep(ctx, sizedHold)
				t.fail(held.Unlock(ctx))
				w.completed++
			}
		})
	})
	if t.recordCycles(grants, c); grants > 0 {
		t.figures[commandsEach] = c.commands / float64(grants*len(t.rig.watched))
	}
	return err
}
