//go:build unix && !cgo

package job

import "syscall"

// startedIgnoring cannot tell without C. The runtime itself keeps SIGHUP and SIGINT ignored.
func startedIgnoring(syscall.Signal) bool { return false }
