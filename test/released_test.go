package test

// Clients of the first release, built from the repository's history and run as
// processes, and today's client behind the same requests.

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

const releasedCommit = "a996818"

var errNoHistory = errors.New("this needs git, and commit " + releasedCommit + " in the history")

// releasedDir is where buildReleased has worked, if it has run. TestMain removes it.
var releasedDir string

// buildReleased returns driver/serve, compiled against releasedCommit once for all tests.
var buildReleased = sync.OnceValues(func() (program string, err error) {
	archive, err := exec.Command("git", "-C", "..", "archive", "--format=zip", releasedCommit).Output()
	if err != nil {
		return "", fmt.Errorf("%w: %w", errNoHistory, err)
	}
	source, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	if releasedDir, err = os.MkdirTemp("", "redlock-released-"); err != nil {
		return "", err
	}
	if err := errors.Join(os.CopyFS(releasedDir, source), os.CopyFS(filepath.Join(releasedDir, "test", "driver"), os.DirFS("driver"))); err != nil {
		return "", err
	}
	program = filepath.Join(releasedDir, "serve.exe") // Windows needs the ending, and no other system minds.
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", program, "./test/driver/serve")
	build.Dir = releasedDir
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building commit %s: %w\n%s", releasedCommit, err, output)
	}
	return program, nil
})

// A party is a client of either version.
type party struct {
	t     *testing.T
	links cluster.Links // Its own.
	// start sends a request, and returns where its reply will come.
	start func(driver.Request) <-chan driver.Reply
}

// A version connects a party. The settings need no Nodes.
type version func(*Servers, driver.Settings) party

// today is the version in this process.
func today(s *Servers, settings driver.Settings) party {
	s.T.Helper()
	client, links := s.ConnectApart(settings.Config())
	d := &driver.Driver{Client: client}
	return party{s.T, links, func(request driver.Request) <-chan driver.Reply {
		reply := make(chan driver.Reply, 1)
		go func() { reply <- d.Do(s.T.Context(), request) }()
		return reply
	}}
}

// released returns the first release. The process of each party is killed with its test.
func released(t *testing.T) version {
	t.Helper()
	program, err := buildReleased()
	if errors.Is(err, errNoHistory) {
		SkipOutsideCI(t, err)
	}
	Must(t, err)
	return func(s *Servers, settings driver.Settings) party {
		t := s.T
		t.Helper()
		links, err := s.NewLinks()
		Must(t, err)
		settings.Nodes, settings.NodeTimeout = links.Addrs(), 2*Patience

		cmd, p := exec.Command(program), new(pipe)
		in, err := cmd.StdinPipe()
		Must(t, err)
		p.requests, cmd.Stdout, cmd.Stderr = json.NewEncoder(in), p, t.Output()
		connected := p.expect()
		process, err := cluster.StartProcess(cmd)
		Must(t, err)
		t.Cleanup(process.Kill)
		Must(t, p.requests.Encode(settings))
		if reply := Receive(t, connected); reply.Err != "" {
			t.Logf("the released client has no quorum yet: %s", reply.Err)
		}
		return party{t, links, p.start}
	}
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

// wantErr checks that a request fails with the text of target.
func (p party) wantErr(request driver.Request, target error) {
	p.t.Helper()
	text := strings.TrimSuffix(target.Error(), "somebody else") // ErrHeld may name the holder.
	if reply := Receive(p.t, p.start(request)); !strings.Contains(reply.Err, text) {
		p.t.Fatalf("%+v gave %+v, want the error %q", request, reply, target)
	}
}

// holds reports whether the party's lease is still valid. It may be called on any goroutine.
func (p party) holds(lease driver.Reply) bool {
	return (<-p.start(driver.Request{Op: driver.Check, Lease: lease.Lease})).Err == ""
}

// under runs work while the party holds the lock. It may be called on any goroutine.
func (p party) under(lock driver.Lock, work func(lease driver.Reply) error) error {
	select {
	case lease := <-p.start(driver.Request{Op: driver.Wait, Lock: lock}):
		if lease.Err != "" {
			return errors.New(lease.Err)
		}
		err := work(lease)
		if reply := <-p.start(driver.Request{Op: driver.Unlock, Lease: lease.Lease}); reply.Err != "" {
			return errors.New(reply.Err)
		}
		return err
	case <-time.After(Patience):
		return errors.New("a caller was never served")
	}
}
