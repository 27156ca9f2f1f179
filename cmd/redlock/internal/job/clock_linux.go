package job

import "golang.org/x/sys/unix"

// systemClockID counts a suspend, which Linux's CLOCK_MONOTONIC does not.
const systemClockID = unix.CLOCK_BOOTTIME
