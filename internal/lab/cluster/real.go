// Real server processes, and the ways of forgetting that only they can show:
// an old snapshot, and eviction.

package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// snapshotPath gives each port a file of its own, as a replica writes one too.
func (n *Node) snapshotPath(p *port) string {
	return filepath.Join(n.dir, p.number()+".rdb")
}

// startReal runs a server on p and waits until it has loaded snapshot, if any.
// The first server on p has that uptime, if it has a clock of its own.
func (n *Node) startReal(p *port, snapshot []byte, uptime time.Duration) (*Process, error) {
	binary, err := n.opts.binary()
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
	cmd := exec.Command(binary, slices.Concat(p.args(), []string{
		"--bind", p.ip().String(), "--dir", n.dir, "--dbfilename", filepath.Base(file), "--save", "",
		"--repl-diskless-sync", "no", "--loglevel", "warning",
	}, n.opts.Args)...)
	if n.config != "" {
		cmd.Args = slices.Insert(cmd.Args, 1, n.config)
	}
	var age time.Duration
	if n.opts.OwnClocks {
		if n.clocks[p] == nil {
			// It starts in the past, and is then brought to the present.
			age = uptime
			if n.clocks[p], err = newClock(filepath.Join(n.dir, p.number()), -age); err != nil {
				return nil, err
			}
		}
		cmd.Env = n.clocks[p].environment()
	}
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr, n.output = &output, &output, &output
	proc, err := StartProcess(cmd)
	if err != nil {
		return nil, err
	}
	err = await(proc, func() error { return ping(p) })
	if err == nil && age > 0 {
		err = n.clocks[p].step(age)
	}
	if err != nil {
		proc.Kill()
		return nil, fmt.Errorf("%s: %w: %s", binary, err, bytes.TrimSpace(output.Bytes()))
	}
	return proc, nil
}

// Warnings returns what the node's latest real server has logged. It is empty until the node is closed.
func (n *Node) Warnings() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.closed || n.output == nil {
		return ""
	}
	return n.output.String()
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
