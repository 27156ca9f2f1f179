//go:build unix

package job

// A command's status says that it died of SIGINT, but not who sent that. Ctrl-C
// goes to its whole group, and kill(1) usually to the command alone. So on a terminal
// a witness sits in the group for as long as the command runs, and dies of SIGINT too.

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// witnessName is its argv[0].
const witnessName = "redlock-witness"

func init() {
	if os.Args[0] == witnessName {
		// The kernel gives a signal to the first thread, which then cannot exit before it has taken it.
		runtime.LockOSThread()
	}
}

// witness is missing if its helper is nil. Ctrl-C then ends only the command.
type witness struct{ *helper }

// startWitness gives it a group of its own. In the command's, a stop signal could reach
// it before its exec, and this process would wait for that exec without end.
func startWitness() witness {
	h, _ := startHelper(witnessName, &syscall.SysProcAttr{Setpgid: true})
	return witness{h}
}

// join returns once the witness is in g, or after a second.
func (w witness) join(g group) {
	if w.helper != nil {
		fmt.Fprintln(w.input, g.id)
		readable(w.output, time.Second)
	}
}

// sawInterrupt lets the witness end, and reports whether its group had a SIGINT.
func (w witness) sawInterrupt() bool {
	if w.helper == nil {
		return false
	}
	if w.input.Close(); w.pid != 0 && syscall.Kill(w.pid, syscall.SIGCONT) == nil {
		w.wait(syscall.WUNTRACED)
	}
	return w.ended.Signaled() && w.ended.Signal() == syscall.SIGINT
}

func runWitness() {
	signal.Ignore(syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	var id int
	if _, err := fmt.Scanln(&id); err == nil && syscall.Setpgid(0, id) == nil {
		fmt.Println()
		_, _ = os.Stdin.Read(make([]byte, 1)) // Nothing more is written.
	}
}
