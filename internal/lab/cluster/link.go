// A link is the network between clients and one node: a TCP proxy whose faults
// can be changed while connections are open.

package cluster

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// faults is what a link does to traffic. The zero value is a healthy link.
type faults struct {
	partitioned  bool
	requestDelay time.Duration
	replyDelay   time.Duration
	messageDelay time.Duration // On top of replyDelay.
	dropReplies  bool
	dropMessages bool
}

// A Link is a proxy before one node. Its faults add up, apply to traffic already
// under way, and last until Heal. It is safe for concurrent use.
type Link struct {
	addr     string
	accepted atomic.Int64
	sent     atomic.Int64
	running  sync.WaitGroup

	mu       sync.Mutex
	faults   faults
	changed  chan struct{} // Closed and replaced whenever faults changes.
	listener net.Listener  // Nil while the node is stopped.
	target   string        // Where new connections go.
	relays   map[*relay]struct{}
}

func newLink(addr, target string) *Link {
	return &Link{addr: addr, target: target, changed: make(chan struct{}), relays: map[*relay]struct{}{}}
}

// Addr returns the link's host:port.
func (l *Link) Addr() string { return l.addr }

// Partition lets nothing through in either direction, though connections can be
// made. As with TCP, one that is still open at Heal delivers what it held; one
// that is closed before then loses it.
func (l *Link) Partition() { l.change(func(f *faults) { f.partitioned = true }) }

// Delay makes a round trip take rtt longer, half of it each way. Order and
// pipelining are kept.
func (l *Link) Delay(rtt time.Duration) {
	l.change(func(f *faults) { f.requestDelay, f.replyDelay = rtt/2, rtt/2 })
}

// DelayRequests holds back what clients send by d.
func (l *Link) DelayRequests(d time.Duration) { l.change(func(f *faults) { f.requestDelay = d }) }

// DelayReplies holds back what the node sends by d.
func (l *Link) DelayReplies(d time.Duration) { l.change(func(f *faults) { f.replyDelay = d }) }

// DropReplies lets requests run and discards all that the node sends. Heal
// resets the connections that lost anything, since they are out of step.
func (l *Link) DropReplies() { l.change(func(f *faults) { f.dropReplies = true }) }

// DropMessages discards pub/sub messages and nothing else.
func (l *Link) DropMessages() { l.change(func(f *faults) { f.dropMessages = true }) }

// DelayMessages holds back pub/sub messages by d. Replies overtake them.
func (l *Link) DelayMessages(d time.Duration) { l.change(func(f *faults) { f.messageDelay = d }) }

// Heal lifts every fault, and delivers at once what was held back.
func (l *Link) Heal() {
	l.change(func(f *faults) {
		*f = faults{}
		for r := range l.relays {
			if r.lostReply {
				r.reset()
			}
		}
	})
}

// ResetConnections breaks the open connections, losing whatever is under way.
func (l *Link) ResetConnections() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := range l.relays {
		r.reset()
	}
}

// Traffic counts what clients have done on a link.
type Traffic struct {
	Accepted int   // Connections ever made.
	Open     int   // Connections open now.
	Sent     int64 // Bytes sent by clients, delivered or not.
}

// Traffic returns the link's counts. No fault resets them.
func (l *Link) Traffic() Traffic {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Traffic{Accepted: int(l.accepted.Load()), Open: len(l.relays), Sent: l.sent.Load()}
}

func (l *Link) change(edit func(*faults)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(&l.faults)
	close(l.changed)
	l.changed = make(chan struct{})
}

// current returns the faults, and a channel that is closed when they change.
func (l *Link) current() (faults, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.faults, l.changed
}

// listen starts relaying connections to the server at target.
func (l *Link) listen(target string) error {
	listener, err := net.Listen("tcp", l.addr)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listener, l.target = listener, target
	l.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.accepted.Add(1)
			l.running.Go(func() { l.serve(client) })
		}
	})
	return nil
}

// retarget sends new connections to another server. Open ones stay where they are.
func (l *Link) retarget(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
}

func (l *Link) serve(client net.Conn) {
	l.mu.Lock()
	target := l.target
	l.mu.Unlock()
	// A hung server's backlog can fill; the timeout keeps shut from waiting long.
	server, err := net.DialTimeout("tcp", target, 2*time.Second)
	if err != nil {
		client.Close()
		return
	}
	r := newRelay(l, client, server)
	l.mu.Lock()
	l.relays[r] = struct{}{}
	if l.listener == nil {
		r.reset()
	}
	l.mu.Unlock()

	r.run()

	l.mu.Lock()
	delete(l.relays, r)
	l.mu.Unlock()
}

// shut breaks every connection and refuses new ones until the next listen.
func (l *Link) shut() {
	l.mu.Lock()
	if l.listener != nil {
		l.listener.Close()
		l.listener = nil
	}
	l.mu.Unlock()
	l.ResetConnections()
	l.running.Wait()
	awaitRefusal(l.addr)
}
