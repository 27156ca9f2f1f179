// The real back end: server processes, and client processes that the checker
// starts, pauses and kills. process.go is the inside of one.

package faultcheck

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/rpc"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

type realBackend struct {
	run      *run
	cluster  *cluster.Cluster // The plain nodes.
	foreign  *cluster.Cluster // Empty until a stray needs it.
	listener net.Listener     // The ledger's.
	serving  sync.WaitGroup
}

func (b *realBackend) startNodes(r *run) (nodes []node, err error) {
	b.run, b.cluster, b.foreign = r, new(cluster.Cluster), new(cluster.Cluster)
	if r.groups, err = cluster.StartGroups(r.plan.groups...); err != nil || r.plan.plain == 0 {
		return nil, err
	}
	opts := cluster.Options{Real: true, Args: cluster.Evicting(r.plan.policy)}
	if cluster.CheckClocks() == nil { // Otherwise the steps of clocks are skipped.
		opts.OwnClocks, opts.Uptime = true, uptime
	}
	plain, err := cluster.Start(r.plan.plain, opts)
	if err != nil {
		return nil, err
	}
	b.cluster = plain
	for i := range b.cluster.Len() {
		nodes = append(nodes, b.cluster.Node(i))
	}
	return nodes, nil
}

func (b *realBackend) connect(config redlock.Config) (*redlock.Client, error) {
	if config.Nodes == nil {
		config.Nodes = append(b.cluster.Addrs(), b.run.groups.Addrs()...)
	}
	return redlock.New(config)
}

func (b *realBackend) foreignAddrs() ([]string, error) {
	if b.foreign.Len() == 0 {
		foreign, err := cluster.Start(foreignNodes, cluster.Options{Real: true, NoProxy: true})
		if err != nil {
			return nil, err
		}
		b.foreign = foreign
	}
	return b.foreign.Addrs(), nil
}

func (b *realBackend) newComputer() (computer, []link, error) {
	if b.listener == nil {
		if err := b.serveLedger(); err != nil {
			return nil, nil, err
		}
	}
	proxies, err := b.cluster.NewLinks()
	if err != nil {
		return nil, nil, err
	}
	var links []link
	for _, l := range proxies {
		links = append(links, l)
	}
	c := &realComputer{backend: b, addrs: append(proxies.Addrs(), b.run.groups.Addrs()...), routes: cluster.Routes{}}
	for _, g := range b.run.groups {
		toMembers, err := g.NewLinks()
		if err != nil {
			return nil, nil, err
		}
		links = append(links, toMembers)
		maps.Copy(c.routes, toMembers.Routes())
	}
	return c, links, nil
}

func (b *realBackend) serveLedger() error {
	server := rpc.NewServer()
	err := server.Register(b.run.ledger)
	if err == nil {
		b.listener, err = net.Listen("tcp", "127.0.0.1:0")
	}
	if err != nil {
		return err
	}
	b.serving.Go(func() {
		for {
			conn, err := b.listener.Accept()
			if err != nil {
				return
			}
			b.serving.Go(func() { server.ServeConn(conn) })
		}
	})
	return nil
}

func (b *realBackend) close() error {
	if b.listener != nil {
		b.listener.Close()
		b.serving.Wait()
	}
	return errors.Join(b.cluster.Close(), b.foreign.Close(), b.run.groups.Close())
}

type realComputer struct {
	backend *realBackend
	addrs   []string
	routes  cluster.Routes

	proc         *cluster.Process
	stdin        io.Closer    // Closing it tells the client to leave.
	killed, left *atomic.Bool // Whether proc's exit is our doing.
	reaped       sync.WaitGroup
}

func (c *realComputer) start(l life) error {
	r := c.backend.run
	var output bytes.Buffer
	cmd := exec.Command(r.Client)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := assign(cmd, clientEnv, assignment{life: l, Nodes: c.addrs, Routes: c.routes, Ledger: c.backend.listener.Addr().String()}); err != nil {
		return err
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	proc, err := cluster.StartProcess(cmd)
	if err != nil {
		return err
	}
	killed, left := new(atomic.Bool), new(atomic.Bool)
	c.proc, c.stdin, c.killed, c.left = proc, stdin, killed, left
	c.reaped.Go(func() {
		<-proc.Exited()
		r.ledger.markDead(l.Process)
		if !killed.Load() && (!left.Load() || !cmd.ProcessState.Success()) {
			r.fail(fmt.Errorf("client %s ended by itself (%v): %s", l.Process, cmd.ProcessState, &output))
		}
	})
	return nil
}

func (c *realComputer) pause() error  { return c.proc.Pause() }
func (c *realComputer) resume() error { return c.proc.Resume() }

func (c *realComputer) kill() {
	if c.proc == nil {
		return
	}
	c.killed.Store(true)
	c.proc.Kill()
	c.reaped.Wait()
}

func (c *realComputer) exit() {
	if c.proc == nil {
		return
	}
	c.left.Store(true)
	c.stdin.Close()
	select {
	case <-c.proc.Exited():
		c.reaped.Wait()
	case <-time.After(recovery):
		c.backend.run.fail(errors.New("a client did not exit"))
		c.kill()
	}
}
