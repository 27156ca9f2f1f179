// Real server processes, and the ways of forgetting that only they can show:
// an old snapshot, a lagging replica, eviction.

package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// snapshotPath gives each port a file of its own, as a replica writes one too.
func (n *Node) snapshotPath(p *port) string {
	return filepath.Join(n.dir, p.number()+".rdb")
}

// startReal runs a server on p and waits until it has loaded snapshot, if any.
func (n *Node) startReal(p *port, snapshot []byte) (*Process, error) {
	binary, err := ServerBinary()
	if err != nil {
		return nil, err
	}
	file := n.snapshotPath(p)
	if err = os.RemoveAll(file); err == nil && snapshot != nil {
		err = os.WriteFile(file, snapshot, 0o600)
	}
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binary, append([]string{
		"--bind", "127.0.0.1", "--port", p.number(),
		"--dir", n.dir, "--dbfilename", filepath.Base(file), "--save", "",
		"--repl-diskless-sync", "no", "--loglevel", "warning",
	}, n.opts.Args...)...)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	proc, err := StartProcess(cmd)
	if err != nil {
		return nil, err
	}
	if err := await(proc, func() error { return ping(p) }); err != nil {
		proc.Kill()
		return nil, fmt.Errorf("%s: %w: %s", binary, err, bytes.TrimSpace(output.Bytes()))
	}
	return proc, nil
}

// ping succeeds if the server is up, even if it wants a password.
func ping(p *port) error {
	_, err := command(p, "PING")
	if reply, ok := errors.AsType[redis.Error](err); ok && !strings.HasPrefix(string(reply), "LOADING") {
		return nil
	}
	return err
}

// command runs one command on a connection of its own.
func command(p *port, cmd string, args ...any) (any, error) {
	conn, err := dial(p)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Do(cmd, args...)
}

// await polls check until it passes, proc exits or patience runs out.
func await(proc *Process, check func() error) error {
	for start := time.Now(); ; {
		err := check()
		if err == nil || time.Since(start) > patience {
			return err
		}
		select {
		case <-proc.Exited():
			return errors.New("the server exited")
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Snapshot saves the node's data for RestartFromSnapshot, in place of any
// earlier snapshot.
func (n *Node) Snapshot() (err error) {
	if !n.opts.Real {
		return ErrNeedsReal
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, err = n.do("SAVE"); err == nil {
		n.snapshot, err = os.ReadFile(n.snapshotPath(n.port))
	}
	return err
}

// RestartFromSnapshot is Restart with the data of the last Snapshot.
func (n *Node) RestartFromSnapshot() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.snapshot == nil {
		return errors.New("the node has no snapshot")
	}
	return n.restart(n.snapshot)
}

// A replica is a server that copied a node and then fell behind.
type replica struct {
	*Process
	port *port
}

// StartReplica starts a replica, in place of any earlier one. It has the node's
// data as of this call, and misses every later write.
func (n *Node) StartReplica() error {
	if !n.opts.Real {
		return ErrNeedsReal
	}
	if n.opts.NoProxy {
		return ErrNeedsProxy
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, err := n.do("PING"); err != nil {
		return err
	}
	n.dropReplica()
	p, err := n.reservePort()
	if err != nil {
		return err
	}
	proc, err := n.startReal(p, nil)
	if err != nil {
		return err
	}
	n.replica = &replica{proc, p}
	if err := n.copyToReplica(); err != nil {
		n.dropReplica()
		return fmt.Errorf("start a replica: %w", err)
	}
	return nil
}

func (n *Node) copyToReplica() error {
	r := n.replica
	if _, err := command(r.port, "REPLICAOF", "127.0.0.1", n.port.number()); err != nil {
		return err
	}
	err := await(r.Process, func() error {
		info, err := redis.String(command(r.port, "INFO", "replication"))
		if err == nil && !strings.Contains(info, "master_link_status:up") {
			return errors.New("it never caught up")
		}
		return err
	})
	if err != nil {
		return err
	}
	// Following a port where nobody listens keeps it a replica, and behind.
	silent, err := n.reservePort()
	if err == nil {
		_, err = command(r.port, "REPLICAOF", "127.0.0.1", silent.number())
	}
	return err
}

func (n *Node) dropReplica() {
	if n.replica != nil {
		n.replica.Kill()
		n.replica = nil
	}
}

// Promote crashes the node and puts the replica of StartReplica behind its
// address, as a managed failover does. The uptime is the replica's.
func (n *Node) Promote() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := n.replica
	if r == nil {
		return errors.New("the node has no replica")
	}
	if _, err := command(r.port, "REPLICAOF", "NO", "ONE"); err != nil {
		return err
	}
	n.stop()
	n.port, n.replica = r.port, nil
	return n.serve(r.Process)
}

// Evict makes the server evict every key that its policy allows, as a burst of
// memory pressure would. The cluster must have been started with Evicting.
func (n *Node) Evict() error {
	if !n.opts.Real {
		return ErrNeedsReal
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	config, err := redis.StringMap(n.do("CONFIG", "GET", "maxmemory*"))
	if err != nil {
		return err
	}
	if config["maxmemory-policy"] == "noeviction" {
		return errors.New("the node cannot evict: its maxmemory-policy is noeviction")
	}
	// A server over its limit evicts before it runs the next command, and at
	// full tenacity it does not stop halfway.
	for _, setting := range [][2]string{
		{"maxmemory-eviction-tenacity", "100"},
		{"maxmemory", "1"},
		{"maxmemory", config["maxmemory"]},
	} {
		if _, err := n.do("CONFIG", "SET", setting[0], setting[1]); err != nil {
			return err
		}
	}
	return nil
}
