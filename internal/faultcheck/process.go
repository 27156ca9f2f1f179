// The checker's side of a client: a process that it starts, pauses and kills.

package faultcheck

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/redlock/redlock/internal/cluster"
)

type clientProcess struct {
	run   *run
	index int
	links cluster.Links // Its own way to the nodes.

	busy   sync.Mutex // Held while it is being faulted. Guards the rest.
	lives  int
	proc   *cluster.Process
	killed *atomic.Bool // Whether proc's exit is our doing.
	reaped sync.WaitGroup
}

func (c *clientProcess) start() error {
	c.lives++
	ledger, name := c.run.ledger, fmt.Sprintf("%d.%d", c.index, c.lives)
	brief, err := json.Marshal(assignment{
		Client: c.index, Process: name, Seed: c.run.Seed, Clock: ledger.clock,
		Nodes: c.links.Addrs(), Ledger: ledger.listener.Addr().String(),
	})
	if err != nil {
		return err
	}
	var output bytes.Buffer
	cmd := exec.Command(c.run.Client)
	cmd.Env = append(os.Environ(), assignmentEnv+"="+string(brief), "GORACE=halt_on_error=1")
	cmd.Stdout, cmd.Stderr = &output, &output
	proc, err := cluster.StartProcess(cmd)
	if err != nil {
		return err
	}
	killed := new(atomic.Bool)
	c.proc, c.killed = proc, killed
	c.reaped.Go(func() {
		<-proc.Exited()
		ledger.markDead(name)
		if !killed.Load() {
			c.run.fail(fmt.Errorf("client %s ended by itself (%v): %s", name, cmd.ProcessState, &output))
		}
	})
	return nil
}

func (c *clientProcess) kill() {
	c.killed.Store(true)
	c.proc.Kill()
	c.reaped.Wait()
}
