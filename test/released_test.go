package test

// Clients of earlier releases, built from the repository's history and run as
// processes, and today's client behind the same requests.

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

// The first and the last release that stored format 1, and the first that stored format 2.
const firstCommit, releasedCommit, secondFormatCommit = "a996818", "301193b", "0274e00"

var errNoHistory = errors.New("this needs git, and the earlier releases in the history")

// releasedDir is where buildAt has worked, if it has run. TestMain removes it.
var releasedDir string

var makeReleasedDir = sync.OnceValue(func() (err error) {
	releasedDir, err = os.MkdirTemp("", "redlock-released-")
	return err
})

// builds has driver/serve by commit, compiled once for all tests.
var builds = map[string]func() (string, error){
	releasedCommit:     sync.OnceValues(func() (string, error) { return buildAt(releasedCommit) }),
	secondFormatCommit: sync.OnceValues(func() (string, error) { return buildAt(secondFormatCommit) }),
}

func buildAt(commit string) (program string, err error) {
	archive, err := exec.Command("git", "-C", "..", "archive", "--format=zip", commit).Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s: %w", errNoHistory, commit, err)
	}
	source, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err := errors.Join(err, makeReleasedDir()); err != nil {
		return "", err
	}
	dir := filepath.Join(releasedDir, commit)
	theirs := filepath.Join(dir, "test", "driver")
	if err := errors.Join(os.CopyFS(dir, source), os.RemoveAll(theirs), os.CopyFS(theirs, os.DirFS("driver"))); err != nil {
		return "", err
	}
	program = filepath.Join(dir, "serve.exe") // Windows needs the ending, and no other system minds.
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", program, "./test/driver/serve")
	build.Dir = dir
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building commit %s: %w\n%s", commit, err, output)
	}
	return program, nil
}

// A party is a client of either version. It is stopped with its test.
type party struct {
	t *testing.T
	// start sends a request, and returns where its reply will come.
	start func(driver.Request) <-chan driver.Reply
	stop  func()
}

// today is the version in this process.
func today(t *testing.T, settings driver.Settings) party {
	t.Helper()
	config := settings.Config()
	config.NodeTimeout, config.Logger = 2*Patience, slog.New(slog.DiscardHandler)
	client, err := redlock.New(config)
	Must(t, err)
	d, stop := &driver.Driver{Client: client}, func() { Must(t, client.Close()) }
	t.Cleanup(stop)
	return party{t, func(request driver.Request) <-chan driver.Reply {
		reply := make(chan driver.Reply, 1)
		go func() { reply <- d.Do(t.Context(), request) }()
		return reply
	}, stop}
}

// released is releasedCommit, in a process of its own. To stop it is to kill it.
func released(t *testing.T, settings driver.Settings) party {
	t.Helper()
	return releasedAt(t, releasedCommit, settings)
}

func releasedAt(t *testing.T, commit string, settings driver.Settings) party {
	t.Helper()
	program, err := builds[commit]()
	if errors.Is(err, errNoHistory) {
		SkipOutsideCI(t, err)
	}
	Must(t, err)
	return serving(t, exec.Command(program), settings)
}

// elsewhere is today's version, in a process of its own. To stop it is to kill it.
func elsewhere(t *testing.T, settings driver.Settings) party {
	t.Helper()
	program, err := os.Executable()
	Must(t, err)
	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), serveEnv+"=1")
	return serving(t, cmd, settings)
}

func serving(t *testing.T, cmd *exec.Cmd, settings driver.Settings) party {
	t.Helper()
	settings.NodeTimeout = 2 * Patience
	p := new(pipe)
	in, err := cmd.StdinPipe()
	Must(t, err)
	p.requests, cmd.Stdout, cmd.Stderr = json.NewEncoder(in), p, t.Output()
	connected := p.expect()
	process, err := cluster.StartProcess(cmd)
	Must(t, err)
	t.Cleanup(process.Kill)
	Must(t, p.requests.Encode(settings))
	Receive(t, connected)
	return party{t, p.start, process.Kill}
}

// A pipe matches a process's replies to the requests.
type pipe struct {
	mu       sync.Mutex
	requests *json.Encoder
	replies  []chan driver.Reply // By ID.
	unread   []byte
}

func (p *pipe) expect() chan driver.Reply {
	p.replies = append(p.replies, make(chan driver.Reply, 1))
	return p.replies[len(p.replies)-1]
}

func (p *pipe) start(request driver.Request) <-chan driver.Reply {
	p.mu.Lock()
	defer p.mu.Unlock()
	request.ID = len(p.replies)
	reply := p.expect()
	if err := p.requests.Encode(request); err != nil {
		reply <- driver.Reply{Err: err.Error()}
	}
	return reply
}

// Write takes the process's output.
func (p *pipe) Write(output []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unread = append(p.unread, output...)
	for {
		line, rest, whole := bytes.Cut(p.unread, []byte("\n"))
		if !whole {
			return len(output), nil
		}
		var reply driver.Reply
		if err := json.Unmarshal(line, &reply); err != nil {
			return 0, err
		}
		p.unread = rest
		p.replies[reply.ID] <- reply
	}
}

// succeeded waits for a reply that must have no error.
func succeeded(t *testing.T, call <-chan driver.Reply) driver.Reply {
	t.Helper()
	reply := Receive(t, call)
	if reply.Err != "" {
		t.Fatal(reply.Err)
	}
	return reply
}

func (p party) must(request driver.Request) driver.Reply {
	p.t.Helper()
	return succeeded(p.t, p.start(request))
}

func (p party) lock(lock driver.Lock) driver.Reply {
	p.t.Helper()
	return p.must(driver.Request{Op: driver.Wait, Lock: lock})
}

// awaitRefusal tries a lock until the error has that text. No try may succeed.
func (p party) awaitRefusal(lock driver.Lock, text string) {
	p.t.Helper()
	Eventually(p.t, "a try fails with "+text, func() bool {
		reply := Receive(p.t, p.start(driver.Request{Op: driver.Try, Lock: lock}))
		if reply.Err == "" {
			p.t.Fatalf("%+v was granted, want the error %q", lock, text)
		}
		return strings.Contains(reply.Err, text)
	})
}

// holds reports whether the party's lease is still valid.
func (p party) holds(lease driver.Reply) bool {
	p.t.Helper()
	return Receive(p.t, p.start(driver.Request{Op: driver.Check, Lease: lease.Lease})).Err == ""
}
