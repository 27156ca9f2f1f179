package node

// The sending half of the pipeline: the queue, and how it is divided into batches. The caller
// decides when to send, so nothing waits here but for the connection.

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// MaxBatch bounds the summed Weight of a batch, and so how long the script
	// stalls the server. A heavier operation goes alone.
	MaxBatch = 255
	// MaxBacklog bounds the operations waiting for one node, cleanups aside.
	MaxBacklog = 16384
	// directBytes is how much an idle socket takes without waiting for the peer.
	directBytes = 8 << 10
)

// Request is an operation and how to carry it.
type Request[Op any] struct {
	Op     Op
	Began  time.Time // The timeout counts from here.
	Weight int
	Size   int // In bytes, at most.
	// Cleanup keeps the operation past its verdict, through timeouts and
	// outages, until the server has run it. Callers bound their cleanups by
	// sending one only to undo an operation that was queued.
	Cleanup bool
	// Obsolete, if set and true, says that the operation is not to be sent a second time.
	Obsolete *atomic.Bool
}

type entry[Op any] struct {
	Request[Op]
	settled    bool  // It has had its verdict.
	repeated   bool  // It has been sent before.
	follows    bool  // It was submitted together with the one before it.
	alone      bool  // It goes in a batch of its own.
	rejections uint8 // How often the server rejected its batch.
}

// batch is one call of the script, and the commands sent behind it.
type batch struct{ size, checks int }

// pipeline is guarded by Node.mu.
type pipeline[Op any] struct {
	conn    *Conn // Where batches go; nil while none may be sent.
	reading *Conn // Where the replies to sent will come from.
	fault   error // While it is set, operations fail at once.

	queue   []entry[Op] // Not yet sent.
	sent    []entry[Op] // In wire order.
	batches []batch     // How sent divides: the next reply belongs to the first.

	writing    bool // Somebody is writing, or the writer has been told to; it owns ops and call.
	ops        []Op
	call       []byte
	quietSince time.Time // The last reply, or the first write after it if that left nothing unanswered.
	answering  bool      // The handler has a reply, so the reader is not waiting for the server.
	patroller
}

// Submit queues operations behind all earlier ones, and never waits for the
// server. If err is nil the handler gets their verdicts, within the timeout;
// otherwise err is the verdict of all. Queued says whether the server may yet run any.
func (n *Node[Op]) Submit(requests ...Request[Op]) (queued bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err = n.use(requests[0].Began)
	if err == nil && len(n.queue)+len(n.sent) >= MaxBacklog &&
		slices.ContainsFunc(requests, func(r Request[Op]) bool { return !r.Cleanup }) {
		err = errBacklog
	}
	for i, request := range requests {
		if err == nil || request.Cleanup {
			n.queue, queued = append(n.queue, entry[Op]{Request: request, settled: err != nil, follows: i > 0}), true
		}
	}
	if !queued {
		return false, err
	}
	if err == nil && n.patrolDue.IsZero() {
		n.planPatrol(time.Now(), n.dialer.Timeout)
	}
	n.dispatch(requests[0].Began)
	return true, err
}

// dispatch sees that the queue is sent. It may release n.mu meanwhile.
func (n *Node[Op]) dispatch(now time.Time) {
	if n.writing || !n.due() {
		return
	}
	n.writing = true
	// With nothing unanswered the socket's buffer is empty, so a small write cannot block.
	if len(n.sent) == 0 && n.conn.buffered() && n.queueIsSmall() {
		n.writeBatch(now)
		if n.writing = n.due(); !n.writing {
			return
		}
	}
	Nudge(n.write)
}

func (n *Node[Op]) queueIsSmall() bool {
	size := 0
	for i := 0; i < len(n.queue) && size <= directBytes; i++ {
		size += n.queue[i].Size
	}
	return size <= directBytes
}

func (n *Node[Op]) due() bool { return n.conn != nil && len(n.queue) > 0 }

func (n *Node[Op]) writeBatches(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.write:
		}
		n.mu.Lock()
		for n.due() {
			n.writeBatch(time.Now())
		}
		n.writing = false
		n.mu.Unlock()
	}
}

// writeBatch sends the front of the queue, releasing n.mu for the write.
func (n *Node[Op]) writeBatch(now time.Time) {
	size := batchSize(n.queue)
	for i := range size {
		n.ops = append(n.ops, n.queue[i].Op)
	}
	if len(n.sent) == 0 {
		n.quietSince = now
	}
	n.sent = append(n.sent, n.queue[:size]...)
	n.queue = dropFront(n.queue, size)
	var checks int
	n.call, checks = n.handler.Encode(n.call[:0], n.ops)
	n.batches = append(n.batches, batch{size, checks})
	conn := n.conn

	n.mu.Unlock()
	if conn.write(n.call) != nil {
		conn.Close() // The reader notices, and has the batch sent again.
	}
	n.ops = dropFront(n.ops, len(n.ops))
	n.mu.Lock()
}

// batchSize keeps operations that were submitted together in one batch, if they fit in one.
func batchSize[Op any](queue []entry[Op]) int {
	weight, whole := queue[0].Weight, 0
	for size := 1; size < len(queue); size++ {
		if !queue[size].follows {
			whole = size
		}
		if queue[size].alone || queue[0].alone {
			return size
		} else if weight += queue[size].Weight; weight > MaxBatch {
			return cmp.Or(whole, size)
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
