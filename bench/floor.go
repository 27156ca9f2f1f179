package main

// The floor: SET NX PX and DEL, pipelined to every node and awaited from a
// majority. It has no owner check, fence, queue or guard, so it is no lock; it
// shows what the network and the servers cost by themselves.

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/gomodule/redigo/redis"
)

// floorBacklog is how far a slow node may fall behind before callers wait for it.
const floorBacklog = 1 << 14

var floor = entrant{name: "floor: SET and DEL", open: openFloor}

type bareClient struct {
	life   context.Context // Ends at Close, or at any node's first error.
	end    context.CancelCauseFunc
	prefix string
	queues []chan *bareRound
}

type bareRound struct {
	command string
	args    []any
	needed  atomic.Int32
	done    chan struct{}
}

func openFloor(ctx context.Context, r *rig) (locker, error) {
	c := &bareClient{prefix: r.prefix}
	c.life, c.end = context.WithCancelCause(ctx)
	for _, address := range r.addresses {
		conn, err := r.dialRedigo(c.life, address)
		if err != nil {
			c.end(err)
			return locker{}, err
		}
		queue, sent := make(chan *bareRound, floorBacklog), make(chan *bareRound, floorBacklog)
		c.queues = append(c.queues, queue)
		go c.write(conn, queue, sent)
		go c.read(conn, sent)
	}
	return locker{Lock: c.lock, Close: c.close}, nil
}

// close must follow the last call.
func (c *bareClient) close() {
	c.end(nil)
	for _, queue := range c.queues {
		close(queue)
	}
}

func (c *bareClient) write(conn redis.Conn, queue <-chan *bareRound, sent chan<- *bareRound) {
	defer close(sent)
	for round := range queue {
		sent <- round
		err := conn.Send(round.command, round.args...)
		if len(queue) == 0 {
			runtime.Gosched() // Lets callers that are ready join this write.
		}
		if len(queue) == 0 {
			err = errors.Join(err, conn.Flush())
		}
		if err != nil {
			c.end(err)
		}
	}
}

func (c *bareClient) read(conn redis.Conn, sent <-chan *bareRound) {
	for round := range sent {
		if reply, err := conn.Receive(); err != nil {
			c.end(err)
		} else if reply != "OK" && reply != int64(1) {
			c.end(errors.New(round.command + " had no effect"))
		}
		if round.needed.Add(-1) == 0 {
			close(round.done)
		}
	}
}

func (c *bareClient) ask(command string, args []any) error {
	round := &bareRound{command: command, args: args, done: make(chan struct{})}
	round.needed.Store(int32(len(c.queues)/2 + 1))
	for _, queue := range c.queues {
		queue <- round
	}
	<-round.done
	return context.Cause(c.life)
}

type bareLease struct {
	client *bareClient
	args   [5]any
}

func (c *bareClient) lock(_ context.Context, name string) (lease, error) {
	l := &bareLease{c, [...]any{c.prefix + name, "0123456789abcdefghijklmn", "NX", "PX", "30000"}}
	return l, c.ask("SET", l.args[:])
}

func (l *bareLease) Unlock(context.Context) error { return l.client.ask("DEL", l.args[:1]) }
