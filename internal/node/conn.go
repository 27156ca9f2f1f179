package node

// One connection: the dial, the login, and redigo over a socket that we control.

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"
)

// loginBytes bounds what a peer may send before it has shown itself to be Redis.
const loginBytes = 64 << 10

// Dialer makes connections to one node: a server, or the present master of a group.
// It is safe for concurrent use, and must not be copied.
type Dialer struct {
	Address Address
	Timeout time.Duration // For each step of a dial, and for each Conn.Do.
	Keep    time.Duration // How long the connections to a group's judges stay open after a survey.
	TLS     *tls.Config   // If set, every TCP connection uses TLS.
	Dial    func(ctx context.Context, network, addr string) (net.Conn, error)
	// Credentials is asked with Address.Addr, for every server but a Sentinel.
	Credentials func(ctx context.Context, addr string) (user, password string, err error)
	// LeaseLasts is how long a lease can outlast the server that granted it.
	LeaseLasts time.Duration
	// Wall, if set, is the wall clock in place of the machine's.
	Wall func() time.Duration

	group group
	infos infos
}

// moment is a time by both clocks, since the monotonic one stands still in a suspend.
type moment struct {
	at   time.Time
	wall time.Duration
}

func (d *Dialer) now() moment {
	if d.Wall != nil {
		return moment{time.Now(), d.Wall()}
	}
	return moment{time.Now(), time.Duration(time.Now().UnixNano())}
}

func (d *Dialer) since(then moment) time.Duration {
	now := d.now()
	return max(now.at.Sub(then.at), now.wall-then.wall)
}

// Conn is a logged-in connection. It closes when the context of its dial ends.
type Conn struct {
	Group string // The sort of group whose master it leads to, or "".

	dialer  *Dialer
	found   master
	setUp   time.Duration // How long its dial and login took.
	raw     net.Conn      // Below TLS, whose own Close can block for seconds.
	wire    *wire
	codec   redis.Conn
	timeout time.Duration
	unwatch func() bool
	writeMu sync.Mutex
}

// Connect reaches the node's server: on a Cluster, the master of that hash slot. A group
// must have named its master no longer than age ago.
func (d *Dialer) Connect(ctx context.Context, slot int, age time.Duration) (*Conn, error) {
	group := d.Group()
	if group == "" {
		return d.openServer(ctx, d.Address.Addr)
	}
	found, err := d.locate(ctx, slot, max(age, justNow))
	if err != nil {
		return nil, err
	}
	conn, err := d.openServer(ctx, found.Addr)
	if err != nil {
		return nil, &MasterError{found.Addr, err}
	}
	if found.run != "" {
		text, err := redis.String(conn.Do("INFO"))
		if err = cmp.Or(err, found.check(ParseInfo(text))); err != nil {
			conn.Close()
			return nil, &MasterError{found.Addr, err}
		}
	}
	conn.Group, conn.found = group, found
	return conn, nil
}

// Age is how long ago the search for c's server began.
func (c *Conn) Age() time.Duration { return c.dialer.since(c.found.surveyed) }

// Replaces reports that old's server is another member of c's Cluster, and cannot still be serving the hash slot.
func (c *Conn) Replaces(old *Conn) bool {
	if !c.found.alone || old == nil || old.found.id == c.found.id {
		return false
	}
	_, known := c.found.view.member(old.found.id)
	return known
}

// login is how a connection begins.
type login struct {
	user, password string
	db             int
	optional       bool // The server may have no password.
}

// openServer connects to a server that holds data.
func (d *Dialer) openServer(ctx context.Context, addr string) (*Conn, error) {
	l := login{user: d.Address.User, password: d.Address.Password, db: d.Address.DB}
	if d.Credentials != nil {
		askCtx, cancel := context.WithTimeout(ctx, d.Timeout)
		defer cancel()
		var err error
		if l.user, l.password, err = d.Credentials(askCtx, d.Address.Addr); err != nil {
			return nil, fmt.Errorf("credentials: %w", err)
		}
	}
	return d.open(ctx, addr, l)
}

// open dials and logs in. Managed groups give their members' IP addresses, and put
// only the group's name in the certificates, so such a member may show that name.
func (d *Dialer) open(ctx context.Context, addr string, l login) (*Conn, error) {
	host, _, _ := net.SplitHostPort(addr)
	conn, err := d.openAs(ctx, addr, host, l)
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName && addr != d.Address.Addr && net.ParseIP(host) != nil {
		host, _, _ = net.SplitHostPort(d.Address.Addr)
		return d.openAs(ctx, addr, host, l)
	}
	return conn, err
}

func (d *Dialer) openAs(ctx context.Context, addr, serverName string, l login) (*Conn, error) {
	began, network := d.now(), "tcp"
	if addr == d.Address.Addr {
		network = d.Address.Network
	}
	dialCtx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	raw, err := d.Dial(dialCtx, network, addr)
	if err != nil {
		return nil, explain(err, d.Timeout)
	}
	c := &Conn{dialer: d, found: master{Member: Member{Addr: addr}, surveyed: began}, raw: raw, wire: &wire{Conn: raw, allowance: loginBytes}, timeout: d.Timeout}
	if network == "tcp" && (d.Address.TLS || d.TLS != nil) {
		c.wire.Conn = tls.Client(raw, d.tlsConfig(serverName)) // The handshake runs with the first write.
	}
	c.codec = redis.NewConn(c.wire, 0, 0)
	c.unwatch = context.AfterFunc(ctx, func() { raw.Close() })
	if err := c.login(l, d.Address.ClientName); err != nil {
		c.Close()
		return nil, err
	}
	c.wire.allowance, c.setUp = math.MaxInt64, time.Since(began.at)
	return c, nil
}

func (d *Dialer) tlsConfig(serverName string) *tls.Config {
	config := cmp.Or(d.TLS, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
	config.ServerName = cmp.Or(config.ServerName, serverName)
	config.InsecureSkipVerify = config.InsecureSkipVerify || d.Address.SkipVerify
	return config
}

func (c *Conn) login(l login, name string) error {
	if l.user == "" && l.password == "" {
		// Something must be asked first whose answer wire can check. An ACL may deny it.
		if _, err := c.Do("PING"); err != nil && !hasCode(err, "NOPERM") {
			return err
		}
	} else if err := c.authenticate(l); err != nil {
		return err
	}
	if name != "" {
		// Some services have no CLIENT command, and a name is only for people.
		if _, err := c.Do("CLIENT", "SETNAME", name); err != nil && !isReply(err) {
			return err
		}
	}
	if l.db == 0 {
		return nil
	}
	_, err := c.Do("SELECT", l.db)
	if hasCode(err, "ERR") {
		return Incurable(fmt.Errorf("database %d: %w", l.db, err))
	}
	return err
}

func (c *Conn) authenticate(l login) error {
	args := redis.Args{l.user, l.password}
	if l.user == "" {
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
	if l.optional && strings.Contains(string(reply), "without any password configured") {
		return nil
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

// Try runs several commands in one round trip, and returns each one's error.
func (c *Conn) Try(commands ...redis.Args) []error {
	replies, err := c.doAll(commands...)
	errs := slices.Repeat([]error{err}, len(commands))
	for i, r := range replies {
		errs[i] = r.err
	}
	return errs
}

// DB is the number of c's database.
func (c *Conn) DB() int { return c.dialer.Address.DB }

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
