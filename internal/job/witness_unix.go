//go:build unix

package job

// A command's status says that it died of SIGINT, but not who sent that. Ctrl-C
// goes to its whole group, and kill(1) usually to the command alone. So on a terminal
// a witness sits in the group for as long as the command runs, and dies of SIGINT too.

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// witnessName is its argv[0].
const witnessName = "redlock-witness"

func init() {
	if os.Args[0] == witnessName {
		// The kernel gives a signal to the first thread, which then cannot exit before it has taken it.
		runtime.LockOSThread()
	}
}

// startWitness returns nil if it fails. Ctrl-C then ends only the command.
func startWitness(g group) *helper {
	witness, _ := startHelper(witnessName, &syscall.SysProcAttr{Setpgid: true, Pgid: g.id})
	return witness
}

// sawInterrupt lets a witness end, and reports whether its group had a SIGINT.
func sawInterrupt(witness *helper) bool {
	if witness == nil {
		return false
	}
	if witness.input.Close(); witness.pid != 0 && syscall.Kill(witness.pid, syscall.SIGCONT) == nil {
		witness.wait(syscall.WUNTRACED)
	}
	return witness.ended.Signaled() && witness.ended.Signal() == syscall.SIGINT
}

func runWitness() {
	signal.Ignore(syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	_, _ = os.Stdin.Read(make([]byte, 1)) // Nothing is ever written.
}
