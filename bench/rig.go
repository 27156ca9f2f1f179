package main

// The nodes of one turn: started for it, or the user's own, which are never
// flushed, configured, bootstrapped or broken.

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
	"github.com/redlock/redlock/internal/node"
)

const defaultNodes = 5

// layout says what a case needs of its nodes.
type layout struct {
	count      int // defaultNodes if zero.
	tls        bool
	evicting   bool
	rtts       []time.Duration // Added to each node's link by a proxy in this process.
	keys       int             // Other keys on each node.
	hung, dead int             // How many injure breaks.
}

// plain reports whether any nodes will do.
func (l layout) plain() bool {
	return l.count+len(l.rtts)+l.keys+l.hung+l.dead == 0 && !l.tls && !l.evicting
}

type rig struct {
	layout
	prefix    string
	server    string
	clients   int              // How many are being opened, to share out poolSize.
	cluster   *cluster.Cluster // Nil for the user's nodes.
	nodes     []string
	addresses []node.Address
	trust     *tls.Config  // Nil unless the rig made its own certificate.
	watched   []redis.Conn // For INFO, to the nodes that stay healthy.
}

func openRig(ctx context.Context, s *settings, l layout) (*rig, error) {
	r := &rig{layout: l, prefix: s.prefix, nodes: s.nodes}
	var err error
	if len(r.nodes) == 0 {
		err = r.start(ctx)
	}
	if err == nil {
		err = r.watch(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *rig) start(ctx context.Context) (err error) {
	options := cluster.Options{Real: true, NoProxy: r.rtts == nil}
	if r.evicting {
		options.Args = cluster.Evicting("volatile-lru")
	}
	if r.cluster, err = cluster.Start(cmp.Or(r.count, defaultNodes), options); err != nil {
		return err
	}
	r.nodes = r.cluster.Addrs()
	client, err := redlock.New(r.config(redlock.Config{NodeTimeout: patience}))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := errors.Join(client.Bootstrap(ctx), r.populate()); err != nil {
		return err
	}
	for i, rtt := range r.rtts {
		r.cluster.Node(i).Delay(rtt)
	}
	if r.tls {
		r.nodes, r.trust, err = serveTLS(r.cluster)
	}
	return err
}

func (r *rig) populate() error {
	const fill = `for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do redis.call('SET', ARGV[3] .. i, 'x') end`
	const step = 100_000
	for i := range r.cluster.Len() {
		for done := 0; done < r.keys; done += step {
			if _, err := r.cluster.Node(i).Do("EVAL", fill, 0, done+1, min(done+step, r.keys), r.prefix+"other:"); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rig) watch(ctx context.Context) error {
	for i, text := range r.nodes {
		address, err := node.ParseAddress(text)
		if err != nil {
			return err
		}
		r.addresses = append(r.addresses, address)
		if i < r.hung+r.dead {
			continue
		}
		if r.cluster != nil {
			address = node.Address{Network: "tcp", Addr: r.cluster.Node(i).ServerAddr()}
		}
		conn, err := r.dialRedigo(ctx, address, redis.DialReadTimeout(patience))
		if err != nil {
			return err
		}
		r.watched = append(r.watched, conn)
	}
	info, err := readInfo(r.watched[0])
	r.server = "Redis " + info["redis_version"]
	if version := info["valkey_version"]; version != "" {
		r.server = "Valkey " + version
	}
	return err
}

func readInfo(conn redis.Conn) (map[string]string, error) {
	text, err := redis.String(conn.Do("INFO"))
	if err != nil {
		return nil, fmt.Errorf("INFO: %w", err)
	}
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields, nil
}

// config points c at the nodes.
func (r *rig) config(c redlock.Config) redlock.Config {
	c.Nodes, c.Prefix, c.TLS, c.Logger = r.nodes, r.prefix, r.trust, slog.New(slog.DiscardHandler)
	return c
}

// client returns a client that has a quorum.
func (r *rig) client(ctx context.Context, config redlock.Config) (*redlock.Client, error) {
	client, err := redlock.New(r.config(config))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := client.Ready(ctx); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return client, nil
}

// dial is how every other driver connects, so that all read an address alike.
func (r *rig) dial(ctx context.Context, a node.Address) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: patience}
	if a.TLS {
		return (&tls.Dialer{NetDialer: dialer, Config: r.trust}).DialContext(ctx, a.Network, a.Addr)
	}
	return dialer.DialContext(ctx, a.Network, a.Addr)
}

// dialRedigo returns a connection that is closed when life ends.
func (r *rig) dialRedigo(life context.Context, a node.Address, options ...redis.DialOption) (redis.Conn, error) {
	dial := func(context.Context, string, string) (net.Conn, error) {
		conn, err := r.dial(life, a)
		if err == nil {
			context.AfterFunc(life, func() { conn.Close() })
		}
		return conn, err
	}
	return redis.Dial(a.Network, a.Addr, append(options, redis.DialContextFunc(dial),
		redis.DialUsername(a.User), redis.DialPassword(a.Password), redis.DialDatabase(a.DB))...)
}

// injure breaks the first nodes, as the layout asks.
func (r *rig) injure() (err error) {
	for i := range r.dead {
		r.cluster.Node(i).Stop()
	}
	for i := range r.hung {
		err = errors.Join(err, r.cluster.Node(i).Hang())
	}
	return err
}

func (r *rig) wake() (err error) {
	for i := range r.hung {
		err = errors.Join(err, r.cluster.Node(i).Heal())
	}
	return err
}

func (r *rig) close() error {
	for _, conn := range r.watched {
		conn.Close()
	}
	if r.cluster == nil {
		return nil
	}
	return r.cluster.Close()
}
