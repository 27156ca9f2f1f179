package job

import (
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// bindToParent has the kernel kill the command if this process dies, and makes
// its orphans our children. A zombie counts as a member of its group, and a
// container's init may never collect one.
func bindToParent(attr *syscall.SysProcAttr) error {
	runtime.LockOSThread() // The signal follows the death of the thread that forks.
	attr.Pdeathsig = syscall.SIGKILL
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}
