//go:build !unix

package cluster

import (
	"errors"
	"fmt"
)

var errNoSignals = fmt.Errorf("pausing a process needs SIGSTOP: %w", errors.ErrUnsupported)

// Pause fails on this system.
func (p *Process) Pause() error { return errNoSignals }

// Resume fails on this system.
func (p *Process) Resume() error { return errNoSignals }
