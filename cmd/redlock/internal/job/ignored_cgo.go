//go:build unix && cgo

package job

// Go's runtime replaces the action of most signals before any Go code runs, and
// does not say which of them were ignored. A C constructor runs earlier.

/*
#include <signal.h>
#include <stddef.h>

static unsigned ignored;

__attribute__((constructor)) static void noteIgnored(void) {
	for (int number = 1; number < 32; number++) {
		struct sigaction action;
		if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN) {
			ignored |= 1u << number;
		}
	}
}

static int wasIgnored(int number) { return number < 32 && (ignored >> number & 1); }
*/
import "C"

import "syscall"

func startedIgnoring(s syscall.Signal) bool { return C.wasIgnored(C.int(s)) != 0 }
