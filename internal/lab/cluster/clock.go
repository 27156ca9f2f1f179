// A real server's wall clock can be stepped, as NTP or an operator would do it.
// Expiry, TIME and the uptime all follow that clock.

package cluster

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"time"
)

//go:embed preload/clock.c
var clockSource []byte

// clockLibrary is built once for the process.
var clockLibrary = sync.OnceValues(func() ([]byte, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("stepping a server's clock needs Linux: %w", errors.ErrUnsupported)
	}
	dir, err := os.MkdirTemp("", "redlock-clock-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	library := filepath.Join(dir, "clock.so")
	cmd := exec.Command("gcc", "-shared", "-fPIC", "-O2", "-o", library, "-x", "c", "-")
	cmd.Stdin = bytes.NewReader(clockSource)
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("stepping a server's clock needs gcc: %w: %s", err, bytes.TrimSpace(output))
	}
	return os.ReadFile(library)
})

// CheckClocks says why Options.OwnClocks cannot work on this machine, or returns nil.
func CheckClocks() error {
	_, err := clockLibrary()
	return err
}

// A clock is the wall clock of one server's machine. See preload/clock.c for its file.
type clock struct {
	file, library string
	offset        time.Duration
	slot          byte
}

// newClock starts that far from the true time, with its files at path.
func newClock(path string, offset time.Duration) (*clock, error) {
	library, err := clockLibrary()
	if err != nil {
		return nil, err
	}
	c := &clock{file: path + ".clock", library: path + ".so"}
	return c, errors.Join(os.WriteFile(c.library, library, 0o600), os.WriteFile(c.file, nil, 0o600), c.step(offset))
}

func (c *clock) environment() []string {
	return append(os.Environ(), "LD_PRELOAD="+c.library, "CLUSTER_CLOCK="+c.file)
}

func (c *clock) step(by time.Duration) error {
	file, err := os.OpenFile(c.file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	write := func(position byte, number int64) error {
		_, err := file.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(number)), 8*int64(position))
		return err
	}
	c.offset, c.slot = c.offset+by, 1-c.slot
	err = errors.Join(write(c.slot, c.offset.Microseconds()), write(2, int64(c.slot)), file.Close())
	time.Sleep(2 * time.Millisecond) // Valkey reads the wall clock once a millisecond.
	return err
}

// StepClock moves the node's wall clock forward, or back if by is negative.
// Steps add up and outlast a restart. A server that takes the node's address
// brings its own clock, which is true.
func (n *Node) StepClock(by time.Duration) error {
	if !n.opts.OwnClocks {
		return ErrNeedsClock
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.clocks[n.port].step(by)
}
