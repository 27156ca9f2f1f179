package main

// The run command: its flags, and the steps from finding the program to
// releasing the lock. What happens while the program runs is in supervise.go.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/job"
)

type runner struct {
	given func(flag string) bool

	noWait, shared   bool
	permits          int
	heldStatus       int
	label            string
	wait, grace      duration
	minHold, maxHold duration

	name    string
	client  *redlock.Client
	signals chan os.Signal
}

func runCommand(s *settings) *cobra.Command {
	var r runner
	cmd := &cobra.Command{
		Use:   "run [flags] NAME -- COMMAND...",
		Short: "Run a command under a lock, like flock(1) across machines",
		Long: `Wait for the lock NAME, run COMMAND, and release the lock once COMMAND and all of
its process group have ended. No shell is involved. COMMAND gets REDLOCK_NAME and
REDLOCK_FENCE in its environment.

If the lease cannot be renewed, the group gets SIGTERM and then SIGKILL before
anybody else can have the lock.

Exits with COMMAND's status (128+n for signal n), or:
  64  usage        75  held (see -E)    126  COMMAND cannot be run
  69  no quorum    76  lease lost       127  COMMAND not found`,
		Example: `  redlock run migrate -- ./migrate up
  redlock run -w 30 deploy -- sh -c 'make build && make deploy'
  redlock run --permits 4 encoders -- ffmpeg -i in.mov out.mp4

  # From cron on every host, to run once:
  redlock run -n -E 0 --min-hold 5m report -- ./report.sh`,
		Args: r.checkArguments,
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return s.completeName(cmd, args, typed)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := s.config()
			if err != nil {
				return err
			}
			r.name = args[0]
			return r.run(cmd.Context(), config, args[1:])
		},
	}
	f := cmd.Flags()
	r.given = f.Changed
	f.BoolVarP(&r.noWait, "nonblock", "n", false, "fail at once if the lock is held")
	f.VarP(&r.wait, "wait", "w", "fail if the lock is not free within this long (default: no limit)")
	f.IntVarP(&r.heldStatus, "conflict-exit-code", "E", exitHeld, "exit `code` if -n or -w finds the lock held")
	f.BoolVarP(&r.shared, "shared", "s", false, "share the lock with other readers")
	f.IntVar(&r.permits, "permits", 0, "let this `number` of commands hold the lock at once")
	f.Var(&r.minHold, "min-hold", "keep the lock taken this long, even if the command ends sooner")
	f.Var(&r.maxHold, "max-hold", "have the command dead by this long after the grant")
	f.Var(&r.grace, "grace", "time from SIGTERM to SIGKILL (default: a sixth of the TTL)")
	f.StringVar(&r.label, "label", "", "`text` that status shows of this holder (default: host:pid)")
	return cmd
}

// checkArguments insists on "--": without it, the -n of "echo -n" would be ours.
func (r *runner) checkArguments(cmd *cobra.Command, args []string) error {
	const form = "redlock run [flags] NAME -- COMMAND [ARGUMENTS]"
	switch names := cmd.ArgsLenAtDash(); {
	case names == 0 || len(args) == 0:
		return errors.New("the lock's name is missing: " + form)
	case len(args) == 1:
		return errors.New("the command is missing: " + form)
	case names < 0:
		return errors.New("put -- before the command: " + form)
	case names > 1:
		return errors.New("there must be one name before --: put quotes around a name or a node list that has spaces")
	case r.shared && r.given("permits"):
		return errors.New("--shared and --permits are different kinds of lock: choose one")
	case r.heldStatus < 0 || r.heldStatus > 255:
		return fmt.Errorf("-E is %d, and must be from 0 to 255", r.heldStatus)
	}
	return nil
}

func (r *runner) run(ctx context.Context, config redlock.Config, argv []string) error {
	sup := newSupervisor(r.name, time.Duration(r.maxHold))
	config.Dial, config.Observer.Renew = sup.dial, sup.noteRenewal
	var err error
	if r.client, err = redlock.New(config); err != nil {
		return err
	}
	cmd, err := findCommand(argv)
	if err = cmp.Or(sup.plan(config, time.Duration(r.grace), r.given("grace")), err); err != nil {
		return err
	}
	j, err := job.New()
	if err != nil {
		return &exitError{exitSystem, fmt.Errorf("cannot watch over a command: %w", err)}
	}
	r.signals = make(chan os.Signal, 256)
	job.Notify(r.signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)

	lease, interruption, err := r.acquire(ctx)
	if lease != nil && interruption == 0 {
		cmd.Env = append(os.Environ(), "REDLOCK_NAME="+r.name, "REDLOCK_FENCE="+strconv.FormatUint(lease.Fence(), 10))
		err = sup.run(lease, j, cmd, r.signals)
	}
	j.Close()
	r.release(ctx, lease, sup.lost)
	sup.notices.Wait()
	switch {
	case interruption == syscall.SIGINT:
		job.PassInterrupt()
		fallthrough
	case interruption != 0:
		return &exitError{status: job.SignalStatus(interruption)}
	case err != nil:
		return err
	}
	j.PassInterrupt()
	return &exitError{status: j.Status()}
}

// findCommand runs before the wait, so that a typing error costs no turn and no --min-hold.
func findCommand(argv []string) (*exec.Cmd, error) {
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // A shell obeys a "." in PATH too.
		return nil, startError(argv[0], err)
	}
	return &exec.Cmd{Path: path, Args: argv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, nil
}

func startError(program string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	status, reason := exitCannotRun, err.Error()
	switch {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		status, reason = exitNotFound, "command not found"
		if _, err := exec.LookPath(program); err == nil {
			reason = "its interpreter was not found: check the #! line, and that it does not end in CRLF"
		} else if strings.ContainsAny(program, " |;") {
			reason += "; for a shell's command line, write: -- sh -c '...'"
		}
	case errors.Is(err, syscall.ENOEXEC):
		reason += "; a script needs a #! line"
	}
	return &exitError{status, fmt.Errorf("%s: %s", printable(program), reason)}
}

// acquire waits for the lock. A signal ends the wait, and is returned, perhaps
// along with a lease that won the race.
func (r *runner) acquire(ctx context.Context) (lease *redlock.Lease, interruption syscall.Signal, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := showProgress(ctx, func(ctx context.Context) string {
		return fmt.Sprintf("waiting for %s: %s", printable(r.name), obstacle(ctx, r.client, r.name))
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		lease, err = r.lock(ctx)
	}()
	select {
	case <-done:
	case received := <-r.signals:
		interruption, _ = received.(syscall.Signal)
		cancel()
		<-done
	}
	stop()
	if errors.Is(err, redlock.ErrHeld) {
		if r.heldStatus == 0 { // To this caller it is no failure, and cron mails any output.
			err = nil
		}
		err = &exitError{r.heldStatus, err}
	}
	return lease, interruption, err
}

func (r *runner) lock(ctx context.Context) (*redlock.Lease, error) {
	options := []redlock.Option{redlock.WithMinHold(time.Duration(r.minHold)), redlock.WithMaxHold(time.Duration(r.maxHold))}
	if r.label != "" {
		options = append(options, redlock.WithLabel(r.label))
	}
	if r.noWait {
		options = append(options, redlock.WithWait(0))
	} else if r.given("wait") {
		options = append(options, redlock.WithWait(time.Duration(r.wait)))
	}
	switch {
	case r.shared:
		return r.client.RWMutex(r.name, options...).RLock(ctx)
	case r.given("permits"):
		return r.client.Semaphore(r.name, r.permits, options...).Lock(ctx)
	}
	return r.client.Mutex(r.name, options...).Lock(ctx)
}

// release unlocks, if there is a lease, and closes the client. Of a lease that
// was lost, enough has been said.
func (r *runner) release(ctx context.Context, lease *redlock.Lease, lost bool) {
	if lease == nil && !r.noWait { // The lock may have been handed to us as the wait ended.
		r.client.Close()
		return
	}
	began := time.Now()
	if err := lease.Unlock(ctx); errors.Is(err, redlock.ErrNoQuorum) && !lost {
		say("%s; the lock will expire by itself", describe(err))
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		r.client.Close()
	}()
	// Close waits for every node's answer, but only a minority can be left. A hung
	// one finds the release in its socket, and is not worth a NodeTimeout on every run.
	select {
	case <-closed:
	case <-time.After(100*time.Millisecond + time.Since(began)):
	}
}
