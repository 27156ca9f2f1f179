package node

// The receiving half of the pipeline: every way an operation gets its verdict.

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"
)

// maxRejections stops a cleanup that the server always rejects from holding up the rest.
const maxRejections = 3

// serve reads replies until conn breaks or a batch is rejected, and then queues
// again whatever is unanswered. It reports whether any batch succeeded.
func (n *Node[Op]) serve(conn *Conn) (answered bool, err error) {
	n.resume(conn)
	defer n.rewind()

	var batch []entry[Op]
	var ops []Op
	for {
		reply, checks, err := n.receiveBatch(conn, 0)
		var reports [][]string
		if err == nil {
			reports, err = n.parse(reply, checks)
		}
		switch {
		case hasCode(err, "NOPERM"), hasCode(err, "CROSSSLOT"):
			if err := n.forbid(conn, err); err != nil {
				return answered, err
			}
			continue
		case hasCode(err, "STALE"), hasCode(err, "NOSCRIPT"), isRedirect(err): // A greeting mends these, here or elsewhere.
			return answered, cmp.Or(n.reject(conn, func(*entry[Op]) bool { return false }, err), err)
		case isReply(err):
			return answered, cmp.Or(n.reject(conn, (*entry[Op]).spoils, err), err)
		case err != nil:
			return answered, err
		}
		if batch, err = n.takeBatch(batch, len(reports)); err != nil {
			return answered, err
		}
		answered = true
		ops, reports = unsettled(batch, ops, reports)
		n.handler.Answer(ops, reports, slices.ContainsFunc(batch, func(e entry[Op]) bool { return e.repeated }))
		batch, ops = dropFront(batch, len(batch)), dropFront(ops, len(ops))
		n.answered()
	}
}

// receiveBatch reads the reply to n.batches[index], and those to its checks.
// A check that the server refuses has no text.
func (n *Node[Op]) receiveBatch(conn *Conn, index int) (reply any, checks []string, err error) {
	if reply, err = conn.receive(); err != nil && !isReply(err) {
		return nil, nil, err
	}
	n.mu.Lock()
	if index < len(n.batches) {
		checks = make([]string, n.batches[index].checks)
	}
	n.mu.Unlock()
	for i := range checks {
		text, err := redis.String(conn.receive())
		if checks[i] = text; err != nil && !isReply(err) {
			return nil, nil, err
		}
	}
	return reply, checks, err
}

// unsettled appends to ops the operations that still await a verdict, and returns their reports.
func unsettled[Op any](batch []entry[Op], ops []Op, reports [][]string) ([]Op, [][]string) {
	kept := reports[:0]
	for i := range batch {
		if batch[i].settled {
			continue
		}
		if ops = append(ops, batch[i].Op); i < len(reports) {
			kept = append(kept, reports[i])
		}
	}
	return ops, kept
}

// answered follows the handling of a reply.
func (n *Node[Op]) answered() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.answering = false
}

// resume lets batches go to conn. What is obsolete is not repeated: it could undo
// what others have done since.
func (n *Node[Op]) resume(conn *Conn) {
	var obsolete []Op
	defer func() { n.fail(obsolete, errObsolete) }()
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range n.queue {
		if e := &n.queue[i]; e.repeated && e.Obsolete != nil && e.Obsolete.Load() {
			obsolete = e.settle(obsolete)
		}
	}
	n.dropSettled()
	n.conn, n.reading = conn, conn
	n.handler.Down(nil)
	n.setFault(nil)
	n.dispatch(time.Now())
	Nudge(n.greeted)
}

// parse hands over a reply's checks, and returns its reports by position, up to the last one.
func (n *Node[Op]) parse(reply any, checks []string) (reports [][]string, err error) {
	lists, ok := reply.([]any)
	if count, isCount := reply.(int64); !ok && (!isCount || count != 0) {
		return nil, errNotRedis
	}
	for _, list := range lists {
		fields, err := redis.Strings(list, nil)
		if err != nil || len(fields) < 2 {
			return nil, errNotRedis
		}
		position, err := strconv.Atoi(fields[0])
		if err != nil || position < 1 || position > MaxBatch {
			return nil, errNotRedis
		}
		reports = append(reports, make([][]string, max(position-len(reports), 0))...)
		reports[position-1] = fields[1:]
	}
	return reports, n.handler.Check(checks)
}

// takeBatch moves the oldest batch, which must have at least that many operations, into batch.
func (n *Node[Op]) takeBatch(batch []entry[Op], atLeast int) ([]entry[Op], error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.batches) == 0 || n.batches[0].size < atLeast {
		return batch, errNotRedis
	}
	batch = append(batch, n.sent[:n.batches[0].size]...)
	n.sent, n.batches = dropFront(n.sent, len(batch)), dropFront(n.batches, 1)
	n.quietSince, n.answering = time.Now(), true
	if n.fault != nil {
		n.handler.Down(nil)
		n.setFault(nil)
	}
	return batch, nil
}

// forbid handles a batch that the ACL or a proxy denied, perhaps for one key alone. A
// single operation fails. Several are sent again one by one.
func (n *Node[Op]) forbid(conn *Conn, cause error) error {
	n.mu.Lock()
	single := len(n.batches) > 0 && n.batches[0].size == 1
	n.mu.Unlock()
	if !single {
		if err := n.reject(conn, func(e *entry[Op]) bool { e.alone = true; return false }, cause); err != nil {
			return err
		}
		n.rewind()
		n.resume(conn)
		return nil
	}
	batch, err := n.takeBatch(nil, 1)
	if err == nil {
		n.fail(batch[0].settle(nil), cause)
		n.answered()
	}
	return err
}

// spoils reports whether a rejection of e's batch is e's verdict.
func (e *entry[Op]) spoils() bool {
	e.rejections++
	e.Cleanup = e.Cleanup && e.rejections < maxRejections
	return true
}

// reject stops sending after an error reply to the oldest batch, and fails those
// of its operations that fails picks. The replies to later batches are
// discarded, so that all run again in their order. An error means that conn is broken.
func (n *Node[Op]) reject(conn *Conn, fails func(*entry[Op]) bool, cause error) error {
	n.mu.Lock()
	n.conn = nil
	if len(n.batches) == 0 {
		n.mu.Unlock()
		return errNotRedis
	}
	batch, later := n.sent[:n.batches[0].size], len(n.batches)-1
	var failed []Op
	for i := range batch {
		if fails(&batch[i]) {
			failed = batch[i].settle(failed)
		}
	}
	n.mu.Unlock()
	n.fail(failed, cause)
	for i := range later {
		if _, _, err := n.receiveBatch(conn, 1+i); err != nil && !isReply(err) {
			return err
		}
	}
	return nil
}

// rewind puts the unanswered operations back at the front of the queue.
func (n *Node[Op]) rewind() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conn, n.reading = nil, nil
	for i := range n.sent {
		n.sent[i].repeated = true
	}
	n.queue, n.sent, n.batches = append(n.sent, n.queue...), nil, nil
	n.dropSettled()
}

// refuse fails every waiting operation, and new ones until the next greeting or reply.
func (n *Node[Op]) refuse(cause error) {
	n.mu.Lock()
	n.setFault(cause)
	failed, _ := n.settleBegunBy(time.Now().Add(time.Hour))
	n.mu.Unlock()
	n.fail(failed, cause)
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
