//go:build unix

package job

import (
	"errors"
	"syscall"
)

// group is a process group, whose id is also its leader's pid. Once its last
// process is gone, the kernel may give that id to a stranger.
type group struct {
	id         int
	leaderGone bool // It has been waited for.
}

// reused reports whether a stranger has the id: no process gets it while ours are in the group.
func (g group) reused() bool { return g.leaderGone && exists(g.id) }

func (g group) isEmpty() bool { return !exists(-g.id) || g.reused() }

func (g group) send(signals ...syscall.Signal) {
	for _, s := range signals {
		if g.id > 1 && !g.reused() {
			_ = syscall.Kill(-g.id, s) // It may have ended by itself.
		}
	}
}

// exists takes a pid, or a group's id with a minus sign.
func exists(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }
