package main_test

// What becomes of the deadman when run is killed by name. Only Linux lets it change its own.

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// namesakes returns the children of pid that "pkill redlock" would pick.
func namesakes(t *testing.T, pid int) (pids []int) {
	stats, err := filepath.Glob("/proc/[0-9]*/stat")
	must(t, err)
	for _, path := range stats {
		stat, _ := os.ReadFile(path) // The process may have ended.
		if f := strings.Fields(string(stat)); len(f) > 3 && f[3] == fmt.Sprint(pid) && strings.Contains(f[1], "redlock") {
			child, err := strconv.Atoi(f[0])
			must(t, err)
			pids = append(pids, child)
		}
	}
	return pids
}

func TestWholeGroupDiesWithAWrapperKilledByName(t *testing.T) {
	p, w := startStubborn(embeddedRig(t), "--ttl=1h", "--restart-guard=1h")
	eventually(t, "the deadman does not share the wrapper's name", func() bool { return namesakes(t, p.cmd.Process.Pid) == nil })
	equal(t, "the command runs", w.alive(), true)
	p.signal(syscall.SIGKILL)
	eventually(t, "no worker is left", func() bool { return !w.alive() })
}
