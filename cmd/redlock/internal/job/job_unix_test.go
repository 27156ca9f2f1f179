//go:build unix

package job

// What the command's own tests cannot bring about: a suspend, and a reused id.

import (
	"errors"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestDeadmanCountsASuspend(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	want := group{id: 42, leaderGone: true}
	deadman{&helper{input: w}}.arm(want, time.Hour)

	// The clock jumps while the deadman sleeps, and no timer knows of it.
	var readings atomic.Int64
	clock := func() time.Duration {
		if readings.Add(1) > 3 {
			return 2 * time.Hour
		}
		return 0
	}
	killed := make(chan group, 1)
	go func() { killed <- awaitDeadline(r, clock) }()
	select {
	case got := <-killed:
		if got != want || readings.Load() <= 3 {
			t.Fatalf("it chose %+v after %d readings of the clock", got, readings.Load())
		}
	case <-time.After(30 * time.Second):
		t.Fatal("it slept on")
	}
}

func TestStrangerWithTheGroupsIDIsLeftAlone(t *testing.T) {
	stranger := exec.Command("sleep", "60")
	stranger.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := stranger.Start(); err != nil {
		t.Fatal(err)
	}
	ended := group{id: stranger.Process.Pid, leaderGone: true}
	if !ended.isEmpty() {
		t.Error("the stranger counts as a member")
	}
	ended.send(syscall.SIGKILL)
	group{id: stranger.Process.Pid}.send(syscall.SIGTERM)
	if exit, ok := errors.AsType[*exec.ExitError](stranger.Wait()); !ok || exit.String() != "signal: terminated" {
		t.Fatalf("the stranger ended with %v", exit)
	}
}
