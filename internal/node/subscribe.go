package node

// The second connection, which only listens: RESP2 allows nothing else on it.

import (
	"context"
	"time"

	"github.com/gomodule/redigo/redis"
)

// forbiddenPause is the time between requests for a channel that the ACL denies.
const forbiddenPause = 10 * time.Second

// subscription is guarded by Node.mu, but for its channels.
type subscription struct {
	greeted      chan struct{} // Signalled whenever the command connection comes up.
	subscribed   chan struct{} // Closed once subscriber is set.
	subscriber   *Conn
	subscribeErr error
}

// SubscribeErr returns the server's refusal of the channel, if it refused. It
// waits, up to the timeout, for the first request to be answered.
func (n *Node[Op]) SubscribeErr(ctx context.Context) error {
	select {
	case <-n.subscribed:
	case <-time.After(n.dialer.Timeout):
	case <-ctx.Done():
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.subscribeErr
}

func (n *Node[Op]) staySubscribed(ctx context.Context) {
	for next := (retry{}); next.pause.wait(ctx); {
		commands := n.awaitGreeting(ctx)
		if commands == nil || n.handler.Channels() == nil {
			return
		}
		began := time.Now()
		err := n.listen(ctx, commands.found.Addr)
		if time.Since(began) > maxPause {
			next = retry{}
		}
		if IsIncurable(err) {
			sleep(ctx, forbiddenPause)
		}
		n.rest(ctx, &next, false)
	}
}

// awaitGreeting leaves it to the command connection to find out when a server is back,
// and where. It returns that connection, or nil once ctx has ended.
func (n *Node[Op]) awaitGreeting(ctx context.Context) *Conn {
	for {
		n.mu.Lock()
		conn := n.reading
		n.mu.Unlock()
		if conn != nil {
			return conn
		}
		select {
		case <-n.greeted:
		case <-ctx.Done():
			return nil
		}
	}
}

// listen delivers messages until the connection breaks.
func (n *Node[Op]) listen(ctx context.Context, addr string) error {
	conn, err := n.dialer.openServer(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Do("SUBSCRIBE", redis.Args{}.AddFlat(n.handler.Channels())...)
	n.mu.Lock()
	if n.subscriber == nil {
		close(n.subscribed)
	}
	n.subscriber, n.subscribeErr = conn, nil
	if isReply(err) {
		n.subscribeErr = err
	}
	n.mu.Unlock()
	for err == nil {
		var push []any
		push, err = redis.Values(conn.receive())
		if texts, err := redis.Strings(push, nil); err == nil && len(texts) == 3 && texts[0] == "message" { // The rest are confirmations.
			n.handler.Message(texts[2])
		}
	}
	return err
}

// resubscribe drops the subscriber's connection, which cannot tell by itself that it is dead.
func (n *Node[Op]) resubscribe() {
	n.mu.Lock()
	subscriber := n.subscriber
	n.mu.Unlock()
	if subscriber != nil {
		subscriber.Close()
	}
}
