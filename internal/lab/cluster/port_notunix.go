//go:build !unix

package cluster

import "syscall"

// sharePort does nothing, as no Redis Cluster runs on this system.
func sharePort(string, string, syscall.RawConn) error { return nil }
