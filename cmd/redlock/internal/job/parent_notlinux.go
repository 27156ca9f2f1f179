//go:build unix && !linux

package job

import "syscall"

// bindToParent has nothing to add here: the deadman kills the job if this
// process dies, and init collects its orphans.
func bindToParent(*syscall.SysProcAttr) error { return nil }
