// The simulated back end. Each run is one synctest bubble in a process of its
// own, so that a broken variant can be built in and a panic has a seed.

package faultcheck

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/sim"
)

const (
	latency = 500 * time.Microsecond
	// skew is the most that clocks are off without a fault. Clients are behind and
	// nodes ahead, since Resume assumes that no client is ahead of a node.
	skew = 3 * ms
	// headStart covers the skew, and a few round trips for getting in line.
	headStart = skew + 8*latency
)

// runSimulator has opts.Client carry out the run.
func runSimulator(ctx context.Context, opts Options) (result Result, err error) {
	cmd := exec.CommandContext(ctx, opts.Client)
	if err := assign(cmd, simulatorEnv, opts); err != nil {
		return Result{}, err
	}
	var output, problems bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &problems
	if err := cmd.Run(); err != nil {
		return Result{}, fmt.Errorf("simulator: %w: %s%s", errors.Join(context.Cause(ctx), err), &problems, &output)
	}
	return result, json.NewDecoder(&output).Decode(&result)
}

// beSimulator prints the Result of a run, and exits.
func beSimulator(opts Options) {
	// Nearly all of a simulation is serial, and its garbage is short-lived.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(400)
	// Only package testing can make the T that a bubble needs.
	testing.Main(nil, []testing.InternalTest{{Name: "Simulation", F: func(t *testing.T) {
		r := newRun(opts)
		synctest.Test(t, func(t *testing.T) {
			result, err := r.on(t.Context(), new(simBackend))
			exitOn(err)
			exitOn(json.NewEncoder(os.Stdout).Encode(result))
		})
	}}}, nil, nil)
}

type simBackend struct {
	dice
	run     *run
	world   *sim.World
	running sync.WaitGroup // Workers, and clients that are closing.
}

func (b *simBackend) startNodes(r *run) (nodes []node, err error) {
	b.run, b.Rand = r, rand.New(rand.NewPCG(r.Seed, 1))
	b.world = sim.New(r.plan.nodes+foreignNodes, sim.Options{Policy: r.plan.policy, Uptime: uptime, Latency: latency, Seed: r.Seed, StrictNumbers: true})
	for i := range r.plan.nodes {
		nodes = append(nodes, b.world.Node(i))
		err = errors.Join(err, b.world.Node(i).StepClock(b.upTo(skew)))
	}
	return nodes, err
}

func (b *simBackend) connect(config redlock.Config) (*redlock.Client, error) {
	if config.Nodes == nil {
		config.Nodes = b.addrs()
	}
	return b.world.NewMachine().NewClient(config)
}

func (b *simBackend) addrs() []string { return b.world.Addrs()[:b.run.plan.nodes] }

func (b *simBackend) foreignAddrs() ([]string, error) { return b.world.Addrs()[b.run.plan.nodes:], nil }

func (b *simBackend) newComputer() (computer, []link, error) {
	m := b.world.NewMachine()
	m.Step(-b.upTo(skew))
	var links []link
	for _, l := range m.Links()[:b.run.plan.nodes] {
		links = append(links, l)
	}
	return &simComputer{backend: b, machine: m}, links, nil
}

func (b *simBackend) close() error {
	b.running.Wait()
	b.world.Close()
	return nil
}

type simComputer struct {
	backend *simBackend
	machine *sim.Machine
	process *simProcess
}

func (c *simComputer) start(l life) (err error) {
	p := &simProcess{name: l.Process, run: c.backend.run, machine: c.machine}
	config := l.config(c.backend.addrs(), p.run.ledger)
	config.Dial = refuseDead(p.dial)
	if p.locks, err = c.machine.NewClient(config); err != nil {
		return err
	}
	c.process, p.crew = p, l.startWorkers(p, p.locks, p.run.ledger)
	c.backend.running.Go(p.crew.running.Wait)
	return nil
}

func (c *simComputer) pause() error {
	c.machine.Pause()
	return nil
}

func (c *simComputer) resume() error {
	c.machine.Wake()
	return nil
}

// kill cuts the client off before closing it, so that the nodes hear no goodbye.
func (c *simComputer) kill() {
	p := c.process
	if p == nil || p.dead.Swap(true) {
		return
	}
	c.machine.Disconnect()
	p.run.ledger.markDead(p.name)
	p.crew.dismiss()
	c.backend.running.Go(func() { p.locks.Close() })
}

func (c *simComputer) exit() {
	if c.process != nil {
		c.process.crew.leave()
	}
	c.kill()
}

// A simProcess is the host of one life.
type simProcess struct {
	name         string
	run          *run
	machine      *sim.Machine
	locks        *redlock.Client
	crew         *crew
	gag          gag
	dialsBlocked atomic.Bool
	dead         atomic.Bool
}

func (p *simProcess) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if p.dialsBlocked.Load() {
		return nil, errors.New("no route to host")
	}
	conn, err := p.machine.Dial(ctx, network, addr)
	if err == nil && p.dead.Load() {
		return nil, errors.Join(errors.New("the process is dead"), conn.Close())
	}
	if err == nil && p.run.RollCall {
		conn = gaggedConn{conn, addr, &p.gag}
	}
	return conn, err
}

func (p *simProcess) awake() {
	if p.machine.Awake(); p.dead.Load() {
		runtime.Goexit()
	}
}

// trueTime undoes the drift: Until is the true present, plus what is left on the machine's clock.
func (p *simProcess) trueTime(until time.Time) time.Time {
	return time.Now().Add(p.machine.TrueSpan(time.Until(until)))
}

func (p *simProcess) crash(err error) {
	p.run.fail(fmt.Errorf("client %s at %v: %w", p.name, p.run.ledger.clock.now(), err))
	runtime.Goexit()
}
