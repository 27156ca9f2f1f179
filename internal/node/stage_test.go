package node_test

// A node between a handler that records and a server that a test plays by hand.
// All of it runs on synctest's clock, so times are exact.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/node"
)

const (
	timeout  = time.Second
	maxPause = 250 * time.Millisecond
	// allDone is the reply to a batch in which no operation has anything to report.
	allDone = "*0\r\n"
)

var errRefused = errors.New("connection refused")

// recorder is a handler whose operations are words, sent as they are.
type recorder struct {
	mu       sync.Mutex
	verdicts map[string][]string
	events   []string // Greetings and messages.
	idle     atomic.Bool
}

func (r *recorder) add(event string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
	return nil
}

func (r *recorder) Greet(*node.Conn) error    { return r.add("greet") }
func (r *recorder) Check([]string) error      { return nil }
func (r *recorder) Message(payload string)    { _ = r.add("message " + payload) }
func (r *recorder) Channels() []string        { return []string{"channel"} }
func (r *recorder) Needed() bool              { return !r.idle.Load() }
func (r *recorder) Down(error)                {}
func (r *recorder) Fail(op string, err error) { r.verdict(op, []string{"failed:", err.Error()}) }

func (r *recorder) Encode(call []byte, ops []string) ([]byte, int) {
	return append(call, bulks(append([]string{"EVALSHA"}, ops...)...)...), 0
}

func (r *recorder) Answer(ops []string, reports [][]string, _ bool) {
	reports = append(reports, make([][]string, len(ops)-len(reports))...)
	for i, op := range ops {
		r.verdict(op, reports[i])
	}
}

func (r *recorder) verdict(op string, fields []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if fields == nil {
		fields = []string{"done"}
	}
	r.verdicts[op] = append(r.verdicts[op], strings.Join(fields, " "))
}

func (r *recorder) verdictsOf(op string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.verdicts[op])
}

func (r *recorder) count(event string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(r.events), func(e string) bool { return e != event }))
}

// batch is a call of the script, as the server received it.
type batch struct {
	ops  []string
	conn net.Conn
}

// reply writes raw protocol. The node may have hung up, which its verdicts will show.
func (b batch) reply(text string) { _, _ = io.WriteString(b.conn, text) }

func bulks(fields ...string) string {
	text := fmt.Sprintf("*%d\r\n", len(fields))
	for _, field := range fields {
		text += fmt.Sprintf("$%d\r\n%s\r\n", len(field), field)
	}
	return text
}

// script is how the server behaves, batches aside.
type script struct {
	refuses    bool          // Dials fail.
	dialTakes  time.Duration // Before it succeeds.
	hung       bool          // PING has no answer.
	noChannels bool
}

type stage struct {
	*node.Node[string]
	recorder
	t       *testing.T
	batches chan batch

	serverMu   sync.Mutex
	script     script
	dials      []time.Time
	subscriber net.Conn
}

// onStage runs test on a started node.
func onStage(t *testing.T, initial script, test func(*testing.T, *stage)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &stage{t: t, batches: make(chan batch, 4096), script: initial}
		s.verdicts = map[string][]string{}
		s.Node = node.New[string](&node.Dialer{Address: tcp("stage:1"), Timeout: timeout, Dial: s.dial}, 0, &s.recorder)
		s.Start()
		defer s.Close()
		synctest.Wait()
		test(t, s)
	})
}

// set changes the script, and returns the dials since the last change.
func (s *stage) set(to script) (dials []time.Time) {
	s.serverMu.Lock()
	defer s.serverMu.Unlock()
	s.script, dials, s.dials = to, s.dials, nil
	return dials
}

func (s *stage) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	s.serverMu.Lock()
	script := s.script
	s.dials = append(s.dials, time.Now())
	s.serverMu.Unlock()
	if script.refuses {
		return nil, errRefused
	}
	select {
	case <-time.After(script.dialTakes):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	near, far := net.Pipe()
	go s.serve(far, script)
	return near, nil
}

func (s *stage) serve(conn net.Conn, script script) {
	for commands := redis.NewConn(conn, 0, 0); ; {
		words, err := redis.Strings(commands.Receive())
		if err != nil {
			return
		}
		switch b := (batch{ops: words[1:], conn: conn}); {
		case words[0] == "EVALSHA":
			s.batches <- b
		case script.hung:
		case words[0] == "PING":
			b.reply("+PONG\r\n")
		case script.noChannels:
			b.reply("-NOPERM no permissions to access a channel\r\n")
		default:
			s.serverMu.Lock()
			s.subscriber = conn
			s.serverMu.Unlock()
			b.reply(bulks("subscribe", words[1], "1"))
		}
	}
}

func (s *stage) listener() batch {
	synctest.Wait()
	s.serverMu.Lock()
	defer s.serverMu.Unlock()
	return batch{conn: s.subscriber}
}

// request makes a cleanup of an operation whose name begins with "undo".
func request(op string) node.Request[string] {
	return node.Request[string]{Op: op, Began: time.Now(), Weight: 1, Cleanup: strings.HasPrefix(op, "undo")}
}

func (s *stage) submit(ops ...string) {
	s.t.Helper()
	for _, op := range ops {
		if queued, err := s.Submit(request(op)); !queued || err != nil {
			s.t.Fatalf("%s: queued %v, error %v", op, queued, err)
		}
	}
}

// send submits ops in one call, so that they travel together. A batch is answered on that connection first.
func (s *stage) send(ops ...string) batch {
	s.t.Helper()
	var requests []node.Request[string]
	for _, op := range ops {
		requests = append(requests, request(op))
	}
	s.submit("opener")
	opener := s.expect("opener")
	if _, err := s.Submit(requests...); err != nil {
		s.t.Fatal(err)
	}
	opener.reply(allDone)
	return s.expect(ops...)
}

// next waits for a batch. It reports false if none comes within the timeout.
func (s *stage) next() (batch, bool) {
	defer synctest.Wait()
	select {
	case b := <-s.batches:
		return b, true
	case <-time.After(timeout):
		return batch{}, false
	}
}

// expect checks the next batch, or with no ops that there is none.
func (s *stage) expect(ops ...string) batch {
	s.t.Helper()
	b, _ := s.next()
	if !slices.Equal(b.ops, ops) {
		s.t.Fatalf("the server received %q, want %q", b.ops, ops)
	}
	return b
}

// wantVerdict checks that each of ops has had one verdict, which contains text.
func (s *stage) wantVerdict(text string, ops ...string) {
	s.t.Helper()
	synctest.Wait()
	for _, op := range ops {
		if got := s.verdictsOf(op); len(got) != 1 || !strings.Contains(got[0], text) {
			s.t.Fatalf("the verdicts of %s are %q, want one with %q", op, got, text)
		}
	}
}

func numbered(prefix string, count int) []string {
	ops := make([]string, count)
	for i := range ops {
		ops[i] = fmt.Sprint(prefix, i)
	}
	return ops
}
