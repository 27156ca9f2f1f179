//go:build unix && !linux

package job

import "golang.org/x/sys/unix"

// systemClockID counts a suspend on macOS.
const systemClockID = unix.CLOCK_MONOTONIC
