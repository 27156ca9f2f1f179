//go:build unix

package cluster

import (
	"errors"
	"syscall"
)

// sharePort is a Dialer.Control that lets a listener bind the connection's local port. Ports are reserved
// only on 127.0.0.1, so a connection from another address can get one to which a member will move.
func sharePort(_, _ string, socket syscall.RawConn) error {
	var refusal error
	err := socket.Control(func(fd uintptr) {
		refusal = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	})
	return errors.Join(err, refusal)
}
