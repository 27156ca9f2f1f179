//go:build unix

package main_test

// The tests run the built binary, as a user would. This file builds it, and
// starts it and its nodes.

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

// patience bounds every wait for something that must happen.
const patience = 30 * time.Second

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "redlock-command")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "redlock")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if out, err := exec.Command("go", "build", fmt.Sprint("-race=", race), "-ldflags=-s", "-o", binary, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	// Most tests only wait for a lease to run out. The command line still overrides this.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	m.Run()
}

// rig is a folder and an environment to run the command in, with or without nodes.
type rig struct {
	*cluster.Cluster
	t   *testing.T
	dir string
	env []string
}

func bareRig(t *testing.T) *rig {
	t.Parallel()
	dir := t.TempDir()
	return &rig{t: t, dir: dir, env: []string{
		"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"),
		"HOME=" + dir,
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
		cluster.ServerEnv + "=" + os.Getenv(cluster.ServerEnv),
		"REDLOCK_NODE_TIMEOUT=10", // The machine may be busy.
	}}
}

// embeddedRig has three nodes that vote at once.
func embeddedRig(t *testing.T) *rig { return bareRig(t).withNodes(3, cluster.Options{}) }

// realRig has new servers, still under the restart guard.
func realRig(t *testing.T, nodes int) *rig {
	needServer(t)
	return bareRig(t).withNodes(nodes, cluster.Options{Real: true})
}

// usedRig has real servers that vote at once.
func usedRig(t *testing.T, nodes int) *rig {
	r := realRig(t, nodes)
	r.run(0, "init", "--assume-new")
	return r
}

func needServer(t *testing.T) {
	if _, err := cluster.ServerBinary(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

func (r *rig) withNodes(nodes int, options cluster.Options) *rig {
	c, err := cluster.Start(nodes, options)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, c.Close()) })
	r.Cluster = c
	return r.with("REDLOCK_NODES=" + strings.Join(c.Addrs(), ","))
}

// with returns a copy of r that has more variables.
func (r *rig) with(env ...string) *rig {
	other := *r
	other.env = slices.Concat(r.env, env)
	return &other
}

func (r *rig) client() *redlock.Client { return r.connect(redlock.Config{Nodes: r.Addrs()}) }

func (r *rig) connect(config redlock.Config) *redlock.Client {
	config.NodeTimeout, config.Logger = patience, slog.New(slog.DiscardHandler)
	client, err := redlock.New(config)
	must(r.t, err)
	r.t.Cleanup(func() { client.Close() })
	return client
}

func (r *rig) context() context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	r.t.Cleanup(cancel)
	return ctx
}

// hold takes a lock in the test's own process.
func (r *rig) hold(name string, options ...redlock.Option) *redlock.Lease {
	r.t.Helper()
	lease, err := r.client().Mutex(name, options...).Lock(r.context())
	must(r.t, err)
	return lease
}

// holdSilently leaves "x" taken on every node, by a holder that no longer renews it.
func (r *rig) holdSilently() {
	r.t.Helper()
	client := r.client()
	_, err := client.Mutex("x").Lock(r.context())
	must(r.t, err)
	for i := range r.Len() {
		eventually(r.t, "every node has the key", func() bool {
			reply, _ := r.Node(i).Do("GET", "x")
			return reply != nil
		})
	}
	must(r.t, client.Close())
}

// awaitWaiter waits until somebody is in line for "x".
func (r *rig) awaitWaiter() {
	r.t.Helper()
	client := r.client()
	eventually(r.t, "somebody is in line", func() bool {
		status, err := client.Inspect(r.context(), "x")
		return err == nil && status.Waiters == 1
	})
}

func (r *rig) do(node int, command string, args ...any) {
	r.t.Helper()
	_, err := r.Node(node).Do(command, args...)
	must(r.t, err)
}

func (r *rig) write(name, content string, mode os.FileMode) {
	// A child forked meanwhile would keep the file open for writing, and so from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(content), mode))
}

// output is a stream that can be read while it is written.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdin          *os.File
	stdout, stderr output
	exited         chan struct{}
}

// start runs the binary away from any terminal that the tests have.
func (r *rig) start(args ...string) *process { return r.startProgram(binary, args...) }

func (r *rig) startProgram(program string, args ...string) *process {
	r.t.Helper()
	p := &process{t: r.t, cmd: exec.Command(program, args...)}
	stdin, feed, err := os.Pipe()
	must(r.t, err)
	defer stdin.Close()
	r.t.Cleanup(func() { feed.Close() })
	p.stdin, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = feed, stdin, &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	r.launch(p)
	return p
}

func (r *rig) launch(p *process) {
	r.t.Helper()
	p.cmd.Dir, p.cmd.Env, p.cmd.WaitDelay, p.exited = r.dir, r.env, time.Second, make(chan struct{})
	must(r.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // exits checks the status.
	}()
	r.t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // Mostly it has ended.
		<-p.exited
		if r.t.Failed() {
			r.t.Logf("%q\nstdout: %s\nstderr: %s", p.cmd.Args, &p.stdout, &p.stderr)
		}
	})
}

// run runs the binary to its end, which must have that status.
func (r *rig) run(status int, args ...string) *process {
	r.t.Helper()
	return r.start(args...).exits(status)
}

func (p *process) exits(status int) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%q is still running", p.cmd.Args)
	}
	if p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("%q ended with %v, want status %d", p.cmd.Args, p.cmd.ProcessState, status)
	}
	return p
}

// prints waits for each text on stdout.
func (p *process) prints(texts ...string) *process {
	p.t.Helper()
	return p.await(&p.stdout, texts)
}

// says waits for each text on stderr.
func (p *process) says(texts ...string) *process {
	p.t.Helper()
	return p.await(&p.stderr, texts)
}

func (p *process) await(stream *output, texts []string) *process {
	p.t.Helper()
	for _, text := range texts {
		eventually(p.t, fmt.Sprintf("%q has written %q", p.cmd.Args, text), func() bool { return strings.Contains(stream.String(), text) })
	}
	return p
}

// omits checks both streams.
func (p *process) omits(texts ...string) *process {
	p.t.Helper()
	for _, text := range texts {
		if strings.Contains(p.stdout.String()+p.stderr.String(), text) {
			p.t.Fatalf("%q has written %q", p.cmd.Args, text)
		}
	}
	return p
}

func (p *process) signal(s syscall.Signal) { must(p.t, p.cmd.Process.Signal(s)) }

func decode[T any](p *process) (result T) {
	p.t.Helper()
	must(p.t, json.Unmarshal([]byte(p.stdout.String()), &result))
	return result
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still not so after %v: %s", patience, what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}
