// Package node keeps one Redis master connected and runs operations on it, in
// order and in batches, each batch as one call of a script. It knows nothing of
// what the operations mean.
//
// The script replies with a list of lists of strings. Each begins with the
// position of an operation in the batch, from 1. Of two for one operation the last
// counts. An operation with nothing to report has no list, and 0
// stands for no lists at all. A script that wants its connection greeted again fails with the code STALE,
// and one that wants the server looked for again with CLOSED.
//
// An operation may run more than once, so it must be safe to repeat.
package node

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

const (
	firstPause = 10 * time.Millisecond
	maxPause   = 250 * time.Millisecond // Between attempts to connect, unless the node is idle.
)

// Handler gives meaning to a node's operations. Greet, Check, Answer and Down(nil)
// are called on one goroutine, and Encode never overlaps Greet. Encode, Down and Needed
// may be called with the node's lock held. Only Greet may block.
type Handler[Op any] interface {
	// Greet prepares a connection for batches. An error keeps the node down.
	Greet(*Conn) error
	// Down reports why operations are failing, or nil when they are taken again.
	Down(error)
	// Needed reports that the connection must come back promptly, though no operation has lately been submitted.
	Needed() bool
	// Encode appends the script's call for ops, in the server's protocol, and
	// then that many commands whose replies are text.
	Encode(call []byte, ops []Op) (encoded []byte, checks int)
	// Check receives the replies to each batch's checks, before its answers.
	// ErrStale drops the answers, as if the script had failed with STALE.
	Check(checks []string) error
	// Answer and Fail give each submitted operation its one verdict. Reports are
	// by position in ops, up to the last that has one. Neither slice may be kept.
	// Repeated says that some of ops may have run before.
	Answer(ops []Op, reports [][]string, repeated bool)
	Fail(op Op, err error)
	// Channels are what to subscribe to after a greeting, if anything. Message receives what is published there.
	Channels() []string
	Message(payload string)
}

// Node is one server. Its goroutines are a reader that also reconnects, a
// writer, a prober and a subscriber.
type Node[Op any] struct {
	dialer  *Dialer
	slot    int // On a Cluster, that of every key in its operations.
	handler Handler[Op]
	stop    context.CancelFunc
	running sync.WaitGroup

	write   chan struct{} // Tells the writer to look at the queue.
	stalled chan stall    // Tells the prober which connection fell silent.

	mu sync.Mutex
	pipeline[Op]
	subscription
	rester
}

// New returns a node that queues operations until Start has connected it.
func New[Op any](dialer *Dialer, slot int, handler Handler[Op]) *Node[Op] {
	n := &Node[Op]{
		dialer:  dialer,
		slot:    slot,
		handler: handler,
		write:   make(chan struct{}, 1),
		stalled: make(chan stall, 1),
	}
	n.greeted, n.subscribed = make(chan struct{}, 1), make(chan struct{})
	n.usedAt = time.Now()
	n.patrolTimer = time.AfterFunc(math.MaxInt64, n.patrol)
	return n
}

// Start connects in the background.
func (n *Node[Op]) Start() {
	var ctx context.Context
	ctx, n.stop = context.WithCancel(context.Background())
	n.running.Go(func() { n.stayConnected(ctx) })
	n.running.Go(func() { n.writeBatches(ctx) })
	n.running.Go(func() { n.probeStalls(ctx) })
	n.running.Go(func() { n.staySubscribed(ctx) })
}

// Close drops the connections and fails every operation that has no verdict yet.
func (n *Node[Op]) Close() {
	n.stop()
	n.running.Wait()
	n.refuse(ErrClosed)
	n.patrolTimer.Stop()
}

// Connect returns a connection of the caller's own, as Dialer.Connect does.
func (n *Node[Op]) Connect(ctx context.Context, age time.Duration) (*Conn, error) {
	return n.dialer.Connect(ctx, n.slot, age)
}

// Reconnect drops the connections, for a caller that has found another server at the address.
func (n *Node[Op]) Reconnect() {
	n.mu.Lock()
	conn := n.reading
	n.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}

// stayConnected dials, greets and reads replies, over and over. A connection
// that only needs a new greeting is kept: order holds on one connection alone.
func (n *Node[Op]) stayConnected(ctx context.Context) {
	var conn *Conn
	var next retry
	var redirected bool // The last greeting was.
	for next.pause.wait(ctx) {
		var err error
		var failed bool
		if conn == nil {
			conn, err = n.Connect(ctx, 0)
		}
		if err == nil {
			if err = n.handler.Greet(conn); hasCode(err, "STALE") {
				continue
			}
		}
		wasRedirected := redirected
		switch redirected = isRedirect(err); {
		case redirected && !wasRedirected: // The survey may be from just before the slot moved.
			next.pause = max(next.pause, backoff(justNow))
		case errors.Is(err, errCluster):
			n.dialer.foundCluster()
			next.pause = 0
		case err != nil:
			if failed = ctx.Err() == nil; failed {
				n.handler.Down(err)
				n.refuse(err)
			}
		default:
			began := time.Now()
			var answered bool
			if answered, err = n.serve(conn); answered || time.Since(began) > maxPause {
				next = retry{}
			}
			if isReply(err) && !isRedirect(err) {
				continue
			}
		}
		if conn != nil {
			conn.Close()
			conn = nil
			n.resubscribe()
		}
		if failed {
			n.rest(ctx, &next, true)
		}
	}
}

// backoff is the pause before the next attempt: none, then growing to maxPause.
type backoff time.Duration

// wait reports false once ctx has ended.
func (b *backoff) wait(ctx context.Context) bool {
	pause := time.Duration(*b)
	*b = backoff(min(max(2*pause, firstPause), maxPause))
	return sleep(ctx, pause)
}

func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// Nudge wakes whoever waits on a channel with room for one, or will next. It never blocks.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
