// Child processes that can be frozen and crashed, and are not left behind.

package cluster

import (
	"os/exec"
	"runtime"
)

// A Process is a running child. On Linux it dies with this process.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// StartProcess starts cmd, and waits for it in the background.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// To Linux the parent is the thread, so it must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The outcome is in cmd.ProcessState.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Exited is closed once the process has ended and its output has been copied.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill ends the process without warning, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // Fails only if it has already ended.
	<-p.exited
}
