package main_test

// The tests that find the deadman by its name. Only Linux lets it change that.

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// children returns those of pid that "pkill name" would pick.
func children(t *testing.T, pid int, name string) (pids []int) {
	stats, err := filepath.Glob("/proc/[0-9]*/stat")
	must(t, err)
	for _, path := range stats {
		stat, _ := os.ReadFile(path) // The process may have ended.
		if f := strings.Fields(string(stat)); len(f) > 3 && f[3] == fmt.Sprint(pid) && strings.Contains(f[1], name) {
			child, err := strconv.Atoi(f[0])
			must(t, err)
			pids = append(pids, child)
		}
	}
	return pids
}

func TestWholeGroupDiesWithAWrapperKilledByName(t *testing.T) {
	p, w := startStubborn(embeddedRig(t), "--ttl=1h", "--restart-guard=1h")
	eventually(t, "the deadman does not share the wrapper's name", func() bool { return children(t, p.cmd.Process.Pid, "redlock") == nil })
	equal(t, "the command runs", w.alive(), true)
	p.signal(syscall.SIGKILL)
	eventually(t, "no worker is left", func() bool { return !w.alive() })
}

// A wrapper that is stopped just before it passes on a new deadline leaves the deadman
// with the old one. The test stands in for that by giving it one that has passed.
func TestCommandKilledByTheDeadmanCountsAsALostLease(t *testing.T) {
	p := embeddedRig(t).start("run", "--ttl=1h", "--restart-guard=1h", "x", "--", "sh", "-c", "echo $$; cat").prints("\n")
	var deadmen []int
	eventually(t, "the deadman stands by", func() bool {
		deadmen = children(t, p.cmd.Process.Pid, "deadman")
		return len(deadmen) == 1
	})
	line := strings.TrimSpace(p.stdout.String()) + " false 0\n"
	eventually(t, "the deadman has acted", func() bool { // The wrapper's first deadline may still follow ours.
		return os.WriteFile(fmt.Sprintf("/proc/%d/fd/0", deadmen[0]), []byte(line), 0) != nil
	})
	p.exits(76).says("killed the command")
}
