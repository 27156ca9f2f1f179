package node

// One connection: the dial, the login, and redigo over a socket that we control.

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"
)

// loginBytes bounds what a peer may send before it has shown itself to be Redis.
const loginBytes = 64 << 10

// Dialer makes connections to one server.
type Dialer struct {
	Address     Address
	Timeout     time.Duration // For each step of a dial, and for each Conn.Do.
	TLS         *tls.Config   // If set, every TCP connection uses TLS.
	Dial        func(ctx context.Context, network, addr string) (net.Conn, error)
	Credentials func(ctx context.Context, addr string) (user, password string, err error)
}

// Conn is a logged-in connection. It closes when the context of its dial ends.
type Conn struct {
	Dialled time.Time // When its dial began.

	raw     net.Conn // Below TLS, whose own Close can block for seconds.
	wire    *wire
	codec   redis.Conn
	timeout time.Duration
	unwatch func() bool
	writeMu sync.Mutex
}

// Connect dials, logs in and selects the database.
func (d *Dialer) Connect(ctx context.Context) (*Conn, error) {
	began := time.Now()
	dialCtx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	user, password := d.Address.User, d.Address.Password
	var err error
	if d.Credentials != nil {
		if user, password, err = d.Credentials(dialCtx, d.Address.Addr); err != nil {
			return nil, fmt.Errorf("credentials: %w", err)
		}
	}
	raw, err := d.Dial(dialCtx, d.Address.Network, d.Address.Addr)
	if err != nil {
		return nil, explain(err, d.Timeout)
	}
	c := &Conn{Dialled: began, raw: raw, wire: &wire{Conn: d.secure(raw), allowance: loginBytes}, timeout: d.Timeout}
	c.codec = redis.NewConn(c.wire, 0, 0)
	c.unwatch = context.AfterFunc(ctx, func() { raw.Close() })
	if err := c.login(user, password, d.Address.DB); err != nil {
		c.Close()
		return nil, err
	}
	c.wire.allowance = math.MaxInt64
	return c, nil
}

// secure wraps raw in TLS if that is asked for. The handshake runs with the first write.
func (d *Dialer) secure(raw net.Conn) net.Conn {
	if d.Address.Network != "tcp" || !d.Address.TLS && d.TLS == nil {
		return raw
	}
	config := cmp.Or(d.TLS, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(d.Address.Addr)
	}
	return tls.Client(raw, config)
}

func (c *Conn) login(user, password string, db int) error {
	if user == "" && password == "" {
		// Something must be asked first whose answer wire can check. An ACL may deny it.
		if _, err := c.Do("PING"); err != nil && !hasCode(err, "NOPERM") {
			return err
		}
	} else if err := c.authenticate(user, password); err != nil {
		return err
	}
	if db == 0 {
		return nil
	}
	_, err := c.Do("SELECT", db)
	if hasCode(err, "ERR") {
		return Incurable(fmt.Errorf("database %d: %w", db, err))
	}
	return err
}

func (c *Conn) authenticate(user, password string) error {
	args := redis.Args{user, password}
	if user == "" {
		args = args[1:]
	}
	_, err := c.Do("AUTH", args...)
	reply, refused := errors.AsType[redis.Error](err)
	if !refused {
		return err
	}
	// A server may quote a command's arguments back, so only known replies are passed on.
	for _, known := range []string{"WRONGPASS", "DENIED", "ERR max number of clients"} {
		if hasCode(err, known) {
			return err
		}
	}
	if hasCode(err, "ERR") {
		return Incurable(errors.New("refused AUTH: check the user and password, and that the server expects them"))
	}
	code, _, _ := strings.Cut(string(reply), " ")
	return ServerError(code + " in reply to AUTH")
}

// Do runs one command within the timeout. It must not overlap other use of c.
func (c *Conn) Do(command string, args ...any) (any, error) {
	replies, err := c.doAll(append(redis.Args{command}, args...))
	if err != nil {
		return nil, err
	}
	return replies[0].value, replies[0].err
}

// reply is a value, or the server's refusal.
type reply struct {
	value any
	err   error
}

// doAll is Do for several commands in one round trip. An error means that c is broken.
func (c *Conn) doAll(commands ...redis.Args) ([]reply, error) {
	if err := c.raw.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return nil, explain(err, c.timeout)
	}
	defer c.raw.SetDeadline(time.Time{}) //nolint:errcheck // A closed socket fails its next use too.
	if err := c.send(commands); err != nil {
		return nil, explain(err, c.timeout)
	}
	replies := make([]reply, len(commands))
	for i := range replies {
		r := &replies[i]
		if r.value, r.err = c.receive(); r.err != nil && !isReply(r.err) {
			return nil, r.err
		}
	}
	return replies, nil
}

// send writes commands in one write.
func (c *Conn) send(commands []redis.Args) (err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for _, command := range commands {
		name, _ := command[0].(string)
		err = cmp.Or(err, c.codec.Send(name, command[1:]...))
	}
	return cmp.Or(err, c.codec.Flush(), c.wire.flush())
}

// write sends commands that are encoded already.
func (c *Conn) write(commands []byte) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	_, err := c.wire.Conn.Write(commands)
	return err
}

// receive waits for one reply. It may overlap send.
func (c *Conn) receive() (reply any, err error) {
	defer func() {
		if recover() != nil { // redigo panics on an absurd length.
			reply, err = nil, errNotRedis
		}
	}()
	reply, err = c.codec.Receive()
	return reply, explain(err, c.timeout)
}

// buffered reports whether a small write to an idle c returns without waiting for the peer.
func (c *Conn) buffered() bool {
	switch c.raw.(type) {
	case *net.TCPConn, *net.UnixConn:
		return true
	}
	return false
}

// Close interrupts any use of c. It never blocks.
func (c *Conn) Close() {
	c.unwatch()
	c.raw.Close()
}

// explain turns the errors of sockets and of redigo into causes for people.
func explain(err error, timeout time.Duration) error {
	if err == nil {
		return nil
	}
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return ServerError(string(reply))
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return Incurable(err)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		return Silence(timeout)
	}
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("connection closed by the server (%w)", err)
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return call.Err // Without the addresses, so that nodes with one cause are listed together.
	}
	return err
}

// wire is the socket as redigo sees it. It gathers a whole command for one
// write, and keeps redigo away from the deadlines and from Close.
type wire struct {
	net.Conn
	out       []byte
	allowance int64 // How many more bytes may be read.
	wary      bool  // The replies expected are all small.
}

func (w *wire) Write(p []byte) (int, error) {
	w.out = append(w.out, p...)
	return len(p), nil
}

func (w *wire) flush() error {
	_, err := w.Conn.Write(w.out)
	w.out = w.out[:0]
	return err
}

var hugeLength = regexp.MustCompile(`(?m)^[$*][0-9]{8}`)

// Read refuses a peer whose first answers cannot be Redis's: redigo would
// allocate whatever length such a peer seems to announce.
func (w *wire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	first := w.allowance == loginBytes && n > 0
	w.allowance -= int64(n)
	if w.allowance < 0 || first && p[0] != '+' && p[0] != '-' || w.wary && hugeLength.Match(p[:n]) {
		return 0, errNotRedis
	}
	return n, err
}

func (*wire) SetReadDeadline(time.Time) error  { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }
func (*wire) Close() error                     { return nil }
