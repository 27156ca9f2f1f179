package job

// Windows has no process groups to signal and no job control. A job object holds
// the command and its descendants, and the console gives them Ctrl-C itself.

import (
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// killedStatus is what a killed command exits with, as on Unix.
const killedStatus = 128 + 9

// Job is a command's job object.
type Job struct {
	outcome
	object windows.Handle
	exited chan int
}

// ended wakes the caller when the command exits, as SIGCHLD would.
type ended struct{}

func (ended) Signal()        {}
func (ended) String() string { return "the command ended" }

// Main has nothing to do here.
func Main() {}

// New prepares a job, which is killed if this process dies.
func New() (*Job, error) {
	object, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	if _, err := windows.SetInformationJobObject(object, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		windows.CloseHandle(object)
		return nil, err
	}
	return &Job{object: object, exited: make(chan int, 1)}, nil
}

// Start runs cmd, and has signals receive all that Relay needs.
func (j *Job) Start(cmd *exec.Cmd, _ time.Time, signals chan<- os.Signal) error {
	// Suspended, it cannot start anything before it is in the job.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := j.adopt(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill() // It has run nothing.
		return err
	}
	go func() {
		_ = cmd.Wait() // The status says it all.
		j.exited <- cmd.ProcessState.ExitCode()
		signals <- ended{}
	}()
	return nil
}

func (j *Job) adopt(pid int) error {
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE|windows.PROCESS_SUSPEND_RESUME, false, uint32(pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(process)
	if err := windows.AssignProcessToJobObject(j.object, process); err != nil {
		return err
	}
	if status, _, _ := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess").Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

// SetDeadline does nothing: only the caller enforces deadlines here.
func (*Job) SetDeadline(time.Time) {}

// Expired is always false, for the same reason.
func (*Job) Expired() bool { return false }

// Terminate does nothing: there is no way to ask any process to end.
func (*Job) Terminate() {}

// Kill ends every process.
func (j *Job) Kill() { _ = windows.TerminateJobObject(j.object, killedStatus) } // Poll tells whether anybody is left.

// Relay notes an interrupt, which the console has given to the command too.
func (j *Job) Relay(received os.Signal) { j.interrupted = j.interrupted || received != ended{} }

// Poll collects what has happened to the job, without waiting.
func (j *Job) Poll() State {
	select {
	case j.code = <-j.exited:
		j.ended = true
	default:
	}
	if !j.ended {
		return Running
	}
	var accounting struct { // JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
		_      [4]int64
		_      [2]uint32
		active uint32
		_      uint32
	}
	err := windows.QueryInformationJobObject(j.object, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&accounting)), uint32(unsafe.Sizeof(accounting)), nil)
	if err == nil && accounting.active > 0 {
		return Lingering
	}
	return Done
}

// Close kills whatever is left.
func (j *Job) Close() { windows.CloseHandle(j.object) }

// PassInterrupt does nothing: the console has told the shell.
func (*Job) PassInterrupt() {}

// PassInterrupt does nothing: the console has told the shell.
func PassInterrupt() {}

// Foreground is always true: a console has no background.
func Foreground() bool { return true }
