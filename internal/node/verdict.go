package node

// The receiving half of the pipeline: every way an operation gets its verdict.

import (
	"slices"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"
)

const (
	// maxRejections stops a cleanup that the server always rejects from holding up the rest.
	maxRejections = 3
	// sweepGap bounds how often the backlog is searched for timeouts.
	sweepGap = 5 * time.Millisecond
)

// serve reads replies until conn breaks or a batch is rejected, and then queues
// again whatever is unanswered. It reports whether any batch succeeded.
func (n *Node[Op]) serve(conn *Conn) (answered bool, err error) {
	n.mu.Lock()
	n.conn, n.reading, n.fault = conn, conn, nil
	n.dispatch(time.Now())
	n.mu.Unlock()
	signal(n.greeted)
	defer n.rewind()

	var batch []entry[Op]
	for {
		reply, err := conn.receive()
		if isReply(err) {
			return answered, n.reject(conn, err)
		}
		if err != nil {
			return answered, err
		}
		reports, err := n.parse(reply)
		if err != nil {
			return answered, err
		}
		if batch, err = n.takeBatch(batch, len(reports)); err != nil {
			return answered, err
		}
		answered = true
		for i := range batch {
			if batch[i].settled {
				continue
			}
			var fields []string
			if i < len(reports) {
				fields = reports[i]
			}
			n.handler.Answer(batch[i].Op, fields)
		}
		batch = dropFront(batch, len(batch))
		n.mu.Lock()
		n.dispatch(n.quietSince)
		n.mu.Unlock()
	}
}

// parse hands over a reply's note, and returns its reports by position, up to the last one.
func (n *Node[Op]) parse(reply any) (reports [][]string, err error) {
	lists, ok := reply.([]any)
	if !ok {
		return nil, errNotRedis
	}
	for _, list := range lists {
		fields, err := redis.Strings(list, nil)
		if err != nil || len(fields) < 2 {
			return nil, errNotRedis
		}
		position, err := strconv.Atoi(fields[0])
		switch {
		case err != nil || position < 0 || position > MaxBatch:
			return nil, errNotRedis
		case position == 0:
			if err := n.handler.Note(fields[1:]); err != nil {
				return nil, err
			}
		default:
			reports = append(reports, make([][]string, max(position-len(reports), 0))...)
			reports[position-1] = fields[1:]
		}
	}
	return reports, nil
}

// takeBatch moves the oldest batch, which must have at least that many operations, into batch.
func (n *Node[Op]) takeBatch(batch []entry[Op], atLeast int) ([]entry[Op], error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.batches) == 0 || n.batches[0] < atLeast {
		return batch, errNotRedis
	}
	batch = append(batch, n.sent[:n.batches[0]]...)
	n.sent, n.batches = dropFront(n.sent, len(batch)), dropFront(n.batches, 1)
	if n.fault != nil {
		n.handler.Down(nil)
	}
	n.quietSince, n.fault = time.Now(), nil
	return batch, nil
}

// reject handles an error reply to the oldest batch. The replies to later
// batches are discarded, so that all run again in their order. It returns cause
// if conn is still usable.
func (n *Node[Op]) reject(conn *Conn, cause error) error {
	n.mu.Lock()
	n.conn = nil
	if len(n.batches) == 0 {
		n.mu.Unlock()
		return errNotRedis
	}
	batch, later := n.sent[:n.batches[0]], len(n.batches)-1
	var failed []Op
	for i := range batch {
		e := &batch[i]
		switch {
		case hasCode(cause, "STALE"), hasCode(cause, "NOSCRIPT"): // A greeting mends these.
		case hasCode(cause, "NOPERM") && len(batch) > 1: // Perhaps for one key alone.
			e.alone = true
		default:
			e.rejections++
			e.Cleanup = e.Cleanup && e.rejections < maxRejections && !hasCode(cause, "NOPERM")
			failed = e.settle(failed)
		}
	}
	n.mu.Unlock()
	n.fail(failed, cause)
	for range later {
		if _, err := conn.receive(); err != nil && !isReply(err) {
			return err
		}
	}
	return cause
}

// rewind puts the unanswered operations back at the front of the queue.
func (n *Node[Op]) rewind() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conn, n.reading = nil, nil
	n.queue, n.sent, n.batches = append(n.sent, n.queue...), nil, nil
	n.dropSettled()
}

// refuse fails every waiting operation, and new ones until the next greeting or reply.
func (n *Node[Op]) refuse(cause error) {
	n.mu.Lock()
	n.fault = cause
	failed, _ := n.settleBegunBy(time.Now().Add(time.Hour))
	n.mu.Unlock()
	n.fail(failed, cause)
}

// sweep times operations out, and notices when the server has fallen silent.
func (n *Node[Op]) sweep() {
	timeout, now := n.dialer.Timeout, time.Now()
	limit := now.Add(-timeout)
	n.mu.Lock()
	stalled := n.fault == nil && len(n.sent) > 0 && !n.quietSince.After(limit)
	if stalled {
		n.fault, limit = Silence(timeout), now
		n.handler.Down(n.fault)
		select {
		case <-n.stalled: // An earlier connection's.
		default:
		}
		n.stalled <- n.reading
	}
	failed, oldest := n.settleBegunBy(limit)
	if n.fault == nil && len(n.sent) > 0 && (oldest.IsZero() || n.quietSince.Before(oldest)) {
		oldest = n.quietSince
	}
	if n.sweeping = !oldest.IsZero(); n.sweeping {
		n.sweepTimer.Reset(max(oldest.Add(timeout).Sub(now), sweepGap))
	}
	n.mu.Unlock()
	n.fail(failed, Silence(timeout))
}

// settleBegunBy settles the operations that began by limit and returns them,
// with the beginning of the oldest one that still waits.
func (n *Node[Op]) settleBegunBy(limit time.Time) (settled []Op, oldest time.Time) {
	for _, entries := range [][]entry[Op]{n.sent, n.queue} {
		for i := range entries {
			switch e := &entries[i]; {
			case !e.Began.After(limit):
				settled = e.settle(settled)
			case !e.settled && (oldest.IsZero() || e.Began.Before(oldest)):
				oldest = e.Began
			}
		}
	}
	n.dropSettled()
	return settled, oldest
}

// settle appends e's operation to ops unless it has had its verdict.
func (e *entry[Op]) settle(ops []Op) []Op {
	if e.settled {
		return ops
	}
	e.settled = true
	return append(ops, e.Op)
}

func (n *Node[Op]) dropSettled() {
	n.queue = slices.DeleteFunc(n.queue, func(e entry[Op]) bool { return e.settled && !e.Cleanup })
}

func (n *Node[Op]) fail(ops []Op, cause error) {
	for _, op := range ops {
		n.handler.Fail(op, cause)
	}
}

func (n *Node[Op]) isStalled(conn *Conn) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.reading == conn && n.fault != nil
}
