package node

// The sending half of the pipeline: the queue, and when it becomes a batch.

import (
	"context"
	"runtime"
	"slices"
	"time"
)

const (
	// MaxBatch bounds the summed Weight of a batch, and so how long the script
	// stalls the server. A heavier operation goes alone.
	MaxBatch = 256
	// MaxBacklog bounds the operations waiting for one node, cleanups aside.
	MaxBacklog = 16384
	// linger is how long operations may gather behind an unanswered batch. A
	// near server answers sooner, and a far one is not kept waiting a round trip.
	linger = time.Millisecond
)

// Request is an operation and how to carry it.
type Request[Op any] struct {
	Op     Op
	Began  time.Time // The timeout counts from here.
	Weight int
	// Cleanup keeps the operation past its verdict, through timeouts and
	// outages, until the server has run it. Callers bound their cleanups by
	// sending one only to undo an operation that was queued.
	Cleanup bool
	// Lone says that nothing is likely to follow, so the caller may write it itself.
	Lone bool
}

type entry[Op any] struct {
	Request[Op]
	settled    bool  // It has had its verdict.
	alone      bool  // It goes in a batch of its own.
	rejections uint8 // How often the server rejected its batch.
}

// pipeline is guarded by Node.mu.
type pipeline[Op any] struct {
	conn    *Conn // Where batches go; nil while none may be sent.
	reading *Conn // Where the replies to sent will come from.
	fault   error // While it is set, operations fail at once.

	queue   []entry[Op] // Not yet sent.
	sent    []entry[Op] // In wire order.
	batches []int       // How sent divides: the next reply belongs to sent[:batches[0]].

	writing    bool // Somebody is writing, or the writer has been told to; it owns ops and args.
	ops        []Op
	args       []any
	lastWrite  time.Time
	quietSince time.Time // The last reply, or the first write after it if that left nothing unanswered.

	lingerTimer, sweepTimer *time.Timer
	lingering, sweeping     bool
}

// Submit queues an operation behind all earlier ones, and never waits for the
// server. If err is nil the handler gets the verdict, within the timeout;
// otherwise err is the verdict. Queued says whether the server may yet run it.
func (n *Node[Op]) Submit(request Request[Op]) (queued bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err = n.fault
	if !request.Cleanup {
		if err == nil && len(n.queue)+len(n.sent) >= MaxBacklog {
			err = errBacklog
		}
		if err != nil {
			return false, err
		}
	}
	n.queue = append(n.queue, entry[Op]{Request: request, settled: err != nil})
	if err == nil && !n.sweeping {
		n.sweeping = true
		n.sweepTimer.Reset(n.dialer.Timeout)
	}
	n.dispatch(request.Began)
	return true, err
}

// dispatch sees that the queue is sent when it should be. It may release n.mu meanwhile.
func (n *Node[Op]) dispatch(now time.Time) {
	if n.writing || !n.due(now) {
		return
	}
	n.writing = true
	// With nothing unanswered the socket's buffer is empty, so a small write cannot block.
	if len(n.sent) == 0 && n.conn.buffered() && n.queueIsLone() {
		n.writeBatch(now)
		if n.writing = n.due(now); !n.writing {
			return
		}
	}
	signal(n.write)
}

func (n *Node[Op]) queueIsLone() bool {
	const most = 4
	return len(n.queue) <= most && !slices.ContainsFunc(n.queue, func(e entry[Op]) bool { return !e.Lone })
}

// due reports whether to send a batch now. If it is only too early, it sets the timer.
func (n *Node[Op]) due(now time.Time) bool {
	if n.conn == nil || len(n.queue) == 0 {
		return false
	}
	wait := linger - now.Sub(n.lastWrite)
	if len(n.sent) == 0 || len(n.queue) >= MaxBatch || wait <= 0 {
		return true
	}
	if !n.lingering {
		n.lingering = true
		n.lingerTimer.Reset(min(wait, linger))
	}
	return false
}

func (n *Node[Op]) endLinger() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lingering = false
	n.dispatch(time.Now())
}

func (n *Node[Op]) writeBatches(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.write:
		}
		runtime.Gosched() // Callers that are ready to run join this batch.
		n.mu.Lock()
		for now, more := time.Now(), false; more || n.due(now); now = time.Now() {
			// What a full batch leaves behind has waited long enough.
			more = n.writeBatch(now) && n.conn != nil && len(n.queue) > 0
		}
		n.writing = false
		n.mu.Unlock()
	}
}

// writeBatch sends the front of the queue, releasing n.mu for the write, and
// reports whether the queue held more than one batch.
func (n *Node[Op]) writeBatch(now time.Time) (overflowed bool) {
	size := batchSize(n.queue)
	for i := range size {
		n.ops = append(n.ops, n.queue[i].Op)
	}
	if len(n.sent) == 0 {
		n.quietSince = now
	}
	n.lastWrite = now
	n.sent = append(n.sent, n.queue[:size]...)
	n.batches = append(n.batches, size)
	n.queue = dropFront(n.queue, size)
	overflowed = len(n.queue) > 0
	n.args = n.handler.Encode(n.args, n.ops)
	conn := n.conn

	n.mu.Unlock()
	if conn.send("EVALSHA", n.args) != nil {
		conn.Close() // The reader notices, and has the batch sent again.
	}
	n.ops, n.args = dropFront(n.ops, len(n.ops)), dropFront(n.args, len(n.args))
	n.mu.Lock()
	return overflowed
}

func batchSize[Op any](queue []entry[Op]) int {
	weight := queue[0].Weight
	for size := 1; size < len(queue); size++ {
		if weight += queue[size].Weight; weight > MaxBatch || queue[size].alone || queue[0].alone {
			return size
		}
	}
	return len(queue)
}

// dropFront removes count elements in time proportional to count, and reuses
// the array when few remain.
func dropFront[E any](s []E, count int) []E {
	if len(s) <= 4*count {
		return slices.Delete(s, 0, count)
	}
	clear(s[:count])
	return s[count:]
}
