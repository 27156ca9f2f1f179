package redlock

// One node as the client sees it: vetted on each connection, and guarded for as
// long as its replies say so.

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/node"
)

var errHiddenUptime = node.Incurable(errors.New(
	"does not tell its uptime, so a restart would go unnoticed: grant the user INFO, or set NoRestartGuard if it never loses a write"))

// link is the handler of one node.
type link struct {
	client *Client
	addr   string
	node   *node.Node[*round]

	batchEncoder
	mayBeGuarded atomic.Bool // Whether batches must look at the guard.

	// Only the node's reader uses these.
	guard       *guardError // As of the latest note.
	lastHeard   instant
	lastRun     string
	mayLackKeys bool // It has just been greeted, and had been down or has changed.

	// Guarded by Client.mu, and empty while the link has no vote.
	identities []string // What makes another link the same server.
	recordID   string

	mu      sync.Mutex
	facts   node.Facts
	state   linkState
	recheck *time.Timer // Notices the end of a guard on an idle node.
}

type linkState uint8

const (
	linkNew linkState = iota
	linkVoting
	linkGuarded
	linkDown
	linkClosed
)

func newLink(c *Client, index int, address node.Address) *link {
	dialer := &node.Dialer{
		Address:     address,
		Timeout:     c.config.NodeTimeout,
		TLS:         c.config.TLS,
		Dial:        c.config.Dial,
		Credentials: c.config.Credentials,
	}
	if dialer.Dial == nil {
		dialer.Dial = new(net.Dialer).DialContext
	}
	l := &link{client: c, batchEncoder: batchEncoder{sharedArgs: &c.shared, index: index}, addr: address.String()}
	l.node = node.New[*round](dialer, l)
	return l
}

// Greet vets the server behind a connection.
func (l *link) Greet(conn *node.Conn) error {
	c := l.client
	_ = l.identify("", nil) // It may be another server by now.
	facts, err := conn.Facts()
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.facts = facts
	l.mu.Unlock()
	if err := facts.Independent(); err != nil {
		return err
	}
	if !facts.TellsUptime && facts.Server != "miniredis" && !c.config.NoRestartGuard {
		return errHiddenUptime
	}
	if _, err := conn.Do("SCRIPT", "LOAD", batchScript); err != nil {
		return err
	}
	record, age, err := l.vet(conn, facts)
	if err != nil {
		return err
	}
	fields := strings.Fields(record)
	recordID := fields[len(fields)-1]
	if err := l.identify(recordID, l.identitiesOf(facts, recordID)); err != nil {
		return err
	}
	changed := l.record != nil && l.record != arg(record)
	l.record, l.guard = record, nil
	l.mayBeGuarded.Store(!c.config.NoRestartGuard)
	if left := c.config.RestartGuard - age; left > 0 && !c.config.NoRestartGuard {
		l.guard = &guardError{cause: fields[2], left: left}
	}
	l.mayLackKeys = l.reportGuard(l.guard) || changed
	return nil
}

// vet runs lua/vet.lua, and returns the record and how long ago the node may last have forgotten.
func (l *link) vet(conn *node.Conn, facts node.Facts) (string, time.Duration, error) {
	now, run := l.client.now(), cmp.Or(facts.RunID, "-")
	uptime, silence := int64(-1), int64(-1)
	if facts.TellsUptime {
		uptime = facts.Uptime.Milliseconds()
	}
	if l.lastRun != "" {
		silence = milliseconds(max(now.mono-l.lastHeard.mono, now.wall-l.lastHeard.wall))
	}
	reply, err := redis.Strings(conn.Do("EVAL", vetScript, 1, l.client.shared.state,
		run, cmp.Or(facts.PromotedID, "-"), uptime, facts.CanEvict(), facts.Evicted, silence, l.lastRun, newID()))
	if text, ok := errors.AsType[redis.Error](err); ok && strings.HasPrefix(string(text), "FORMAT") {
		err = node.Incurable(err)
	}
	if err != nil {
		return "", 0, err
	}
	const recordFields = 7
	if len(reply) != 2 || len(strings.Fields(reply[0])) != recordFields {
		return "", 0, nonsense(reply)
	}
	l.lastHeard, l.lastRun = now, run
	return reply[0], new(numberReader).millis(reply[1]), nil
}

func (l *link) identitiesOf(facts node.Facts, recordID string) []string {
	switch {
	case facts.RunID != "":
		return []string{facts.RunID}
	case facts.Endpoint != "" && l.client.config.Dial == nil: // Another dialer may reach all through one proxy.
		return []string{recordID, facts.Endpoint}
	default:
		return []string{recordID}
	}
}

// identify claims a server's one vote for l, in place of any that it had.
func (l *link) identify(recordID string, identities []string) error {
	c := l.client
	c.mu.Lock()
	defer c.mu.Unlock()
	l.recordID, l.identities = "", nil
	for _, other := range c.links {
		if slices.ContainsFunc(identities, func(id string) bool { return slices.Contains(other.identities, id) }) {
			return node.Incurable(fmt.Errorf(
				"is a duplicate, the same server as %s, which has one vote: list only independent servers", other.addr))
		}
	}
	l.recordID, l.identities = recordID, identities
	return nil
}

func (l *link) Encode(args []arg, rounds []*round) []arg {
	return l.encode(args, rounds, l.mayBeGuarded.Load())
}

// Note takes the state of the guard for the answers that follow. Without a note
// none is running, and one with no time left says that none can start.
func (l *link) Note(fields []string) error {
	wasGuarded := l.guard != nil
	l.guard = nil
	if fields != nil {
		var numbers numberReader
		left := numbers.millis(fields[0])
		if numbers.bad || len(fields) != 2 {
			return nonsense(fields)
		}
		if left > 0 {
			l.guard = &guardError{cause: fields[1], left: left}
		} else {
			l.mayBeGuarded.Store(false)
		}
	}
	guarded := l.guard != nil
	if wasGuarded || guarded {
		l.reportGuard(l.guard)
	}
	if wasGuarded != guarded {
		l.client.watchdog.renewAll()
	}
	return nil
}

func (l *link) Answer(r *round, fields []string) {
	l.lastHeard = r.sent
	r.record(l.index, parseAnswer(fields, l.guard))
}

func (l *link) Fail(r *round, err error) { r.record(l.index, answer{err: err}) }

func (l *link) Message(payload string) { l.client.receive(l, payload) }

// Down, with nil, renews every lease if the node may lack keys: that is their
// spread or their reclaim.
func (l *link) Down(err error) {
	if err != nil {
		l.report(linkDown, err)
		return
	}
	l.reportGuard(l.guard)
	if l.mayLackKeys {
		l.mayLackKeys = false
		l.client.watchdog.renewAll()
	}
}

// reportGuard reports a node that answers, and returns whether that changed its state.
func (l *link) reportGuard(guard *guardError) bool {
	if guard == nil {
		return l.report(linkVoting, nil)
	}
	return l.report(linkGuarded, guard)
}

// report tells of a change of state, and returns whether it was one.
func (l *link) report(state linkState, err error) bool {
	c := l.client
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.state
	guard, guarded := errors.AsType[*guardError](err)
	if guarded && old != linkClosed && l.recheck == nil {
		l.recheck = time.AfterFunc(guard.left+expiryGrain, l.probeGuard)
	}
	if old == state || old == linkClosed {
		return false
	}
	l.state = state
	if old == linkVoting {
		c.voting.Add(-1)
	} else if state == linkVoting && int(c.voting.Add(1)) >= c.quorum {
		c.toldOfGuard.Store(false)
	}
	c.observeNode(l.addr, old == linkNew, err)
	return true
}

func (l *link) probeGuard() {
	l.mu.Lock()
	l.recheck = nil
	l.mu.Unlock()
	l.client.probe(nodeSet(0).with(l.index))
}

func (l *link) close() {
	l.mu.Lock()
	l.state = linkClosed
	if l.recheck != nil {
		l.recheck.Stop()
	}
	l.mu.Unlock()
	l.node.Close()
}

// is reports whether the node was in that state when it was last heard of.
func (l *link) is(state linkState) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state == state
}
