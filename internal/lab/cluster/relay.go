// A relay carries one connection over a link. Each direction is a delay line:
// one goroutine stamps what arrives, and another sends it on when it is due, so
// a delay is paid once per round trip and not once per packet.

package cluster

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"strconv"
	"sync"
	"time"
)

// lineLength bounds a delay line, in packets. A full one pushes back like TCP.
const lineLength = 2048

// bufferSize is small, as clients of a group open many short connections.
const bufferSize = 8 << 10

// A packet is bytes under way. Nil data is the end of the stream.
type packet struct {
	data    []byte
	arrived time.Time
}

type relay struct {
	link           *Link
	client, server net.Conn
	broken         chan struct{}
	reset          func() // Closes both sides and broken. Safe to call twice.
	lostReply      bool   // Guarded by link.mu.
}

func newRelay(l *Link, client, server net.Conn) *relay {
	r := &relay{link: l, client: client, server: server, broken: make(chan struct{})}
	r.reset = sync.OnceFunc(func() {
		close(r.broken)
		client.Close()
		server.Close()
	})
	return r
}

// run returns when the connection is over.
func (r *relay) run() {
	requests := make(chan *packet, lineLength)
	replies := make(chan *packet, lineLength)
	messages := make(chan *packet, lineLength)
	var wg sync.WaitGroup
	wg.Go(func() { r.readRequests(requests) })
	wg.Go(func() { r.readReplies(replies, messages) })
	wg.Go(func() {
		r.deliver(requests, func(f faults) time.Duration { return f.requestDelay }, r.sendRequest)
	})
	wg.Go(func() {
		r.deliver(messages, func(f faults) time.Duration { return f.messageDelay },
			func(data []byte) { r.put(replies, data) })
	})
	r.deliver(replies, func(f faults) time.Duration { return f.replyDelay }, r.sendReply)
	wg.Wait()
}

func (r *relay) put(line chan<- *packet, data []byte) {
	select {
	case line <- &packet{data, time.Now()}:
	case <-r.broken:
	}
}

func (r *relay) readRequests(requests chan<- *packet) {
	buf := make([]byte, bufferSize)
	for {
		n, err := r.client.Read(buf)
		if n > 0 {
			r.link.sent.Add(int64(n))
			r.put(requests, bytes.Clone(buf[:n]))
		}
		if err != nil {
			break
		}
	}
	if f, _ := r.link.current(); f.partitioned {
		r.reset()
	}
	r.put(requests, nil)
}

func (r *relay) readReplies(replies, messages chan<- *packet) {
	in := bufio.NewReaderSize(r.server, bufferSize)
	for {
		var reply bytes.Buffer
		if copyReply(&reply, in) != nil {
			r.put(replies, nil)
			return
		}
		f, _ := r.link.current()
		switch message := isMessage(reply.Bytes()); {
		case message && f.dropMessages:
		case message && f.messageDelay > 0:
			r.put(messages, reply.Bytes())
		default:
			r.put(replies, reply.Bytes())
		}
	}
}

// deliver sends each packet of line once it is due, until the relay breaks.
func (r *relay) deliver(line <-chan *packet, delay func(faults) time.Duration, send func([]byte)) {
	for {
		select {
		case p := <-line:
			if r.hold(p, delay) {
				send(p.data)
			}
		case <-r.broken:
			return
		}
	}
}

// hold waits until p is due under the faults of the moment, or reports false.
func (r *relay) hold(p *packet, delay func(faults) time.Duration) bool {
	for {
		f, changed := r.link.current()
		var due <-chan time.Time
		if !f.partitioned {
			left := delay(f) - time.Since(p.arrived)
			if left <= 0 {
				return true
			}
			due = time.After(left)
		}
		select {
		case <-due:
		case <-changed:
		case <-r.broken:
			return false
		}
	}
}

func (r *relay) sendRequest(data []byte) {
	if _, err := r.server.Write(data); err != nil || data == nil {
		r.reset()
	}
}

func (r *relay) sendReply(data []byte) {
	r.link.mu.Lock()
	r.lostReply = r.lostReply || r.link.faults.dropReplies
	drop := r.lostReply && data != nil
	r.link.mu.Unlock()
	if drop {
		return
	}
	if data == nil {
		r.reset()
		return
	}
	// If the client has gone, its last requests must still reach the server;
	// the end of their line breaks the relay.
	_, _ = r.client.Write(data)
}

// copyReply copies one whole reply, byte for byte, so that a message can be
// dropped or delayed without tearing the stream. It knows RESP3 as well, since
// the benchmarks send other clients through links.
func copyReply(to *bytes.Buffer, from *bufio.Reader) error {
	for values := 1; values > 0; values-- {
		line, err := from.ReadBytes('\n')
		if err != nil {
			return err
		}
		to.Write(line)
		n, err := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
		if err != nil || n < 0 {
			continue
		}
		switch line[0] {
		case '*', '~', '>':
			values += n
		case '%':
			values += 2 * n
		case '$', '=', '!':
			if _, err := io.CopyN(to, from, int64(n+len("\r\n"))); err != nil {
				return err
			}
		}
	}
	return nil
}

func isMessage(reply []byte) bool {
	return bytes.HasPrefix(reply[1:], []byte("3\r\n$7\r\nmessage\r\n")) ||
		bytes.HasPrefix(reply[1:], []byte("4\r\n$8\r\npmessage\r\n"))
}
