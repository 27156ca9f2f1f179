package main

// The run command: its flags, and the steps from finding the program to
// releasing the lock. The wait is in acquire.go, and what happens while the program
// runs is in supervise.go.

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
	"github.com/spf13/pflag"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/cmd/redlock/internal/job"
)

type runner struct {
	given func(flag string) bool

	noWait, shared   bool
	permits, weight  int
	heldStatus       int
	label, handle    string
	wait, grace      duration
	minHold, maxHold duration

	name    string
	client  *redlock.Client
	conns   *connections
	signals chan os.Signal
}

func runCommand(s *settings) *cobra.Command {
	var r runner
	cmd := &cobra.Command{
		Use:   "run [flags] NAME -- COMMAND...",
		Short: "Run a command under a lock, like flock(1) across machines",
		Long: `Wait for the lock NAME, run COMMAND, and release the lock once COMMAND and all of
its process group have ended. It uses no shell. COMMAND gets REDLOCK_NAME and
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
	r.addLockFlags(f)
	addFlockFlags(f, &r.shared)
	f.Var(&r.maxHold, "max-hold", "stop the command so that it holds the lock at most this long")
	f.Var(&r.grace, "grace", "time from SIGTERM to SIGKILL (default: a sixth of the TTL)")
	f.StringVar(&r.handle, "resume", "", "take over the lock that acquire has left, by its `handle` or key")
	return cmd
}

// addLockFlags adds those that run and acquire share.
func (r *runner) addLockFlags(f *pflag.FlagSet) {
	r.given = f.Changed
	f.BoolVarP(&r.noWait, "nonblock", "n", false, "fail at once if the lock is held")
	f.VarP(&r.wait, "wait", "w", "wait at most this long for the lock (default: no limit)")
	f.IntVarP(&r.heldStatus, "conflict-exit-code", "E", exitHeld, "exit `code` if -n or -w finds the lock held")
	f.IntVar(&r.permits, "permits", 0, "let this `number` of commands hold the lock at once")
	f.IntVar(&r.weight, "weight", 1, "take this `number` of the permits, all or none")
	f.Var(&r.minHold, "min-hold", "keep the lock taken this long, even if the work ends sooner")
	f.StringVar(&r.label, "label", "", "`text` that status shows for this holder (default: host:pid)")
}

// checkArguments insists on "--": without it, the -n of "echo -n" would be ours.
func (r *runner) checkArguments(cmd *cobra.Command, args []string) error {
	const form = "redlock run [flags] NAME -- COMMAND [ARGUMENTS]"
	switch names := cmd.ArgsLenAtDash(); {
	case names == 0 || len(args) == 0:
		return errors.New("the lock's name is missing: " + form)
	case len(args) == 1 && isDescriptor(args[0]):
		return errors.New("a file descriptor cannot hold the lock, since redlock must keep running to renew it: " + form)
	case len(args) == 1:
		return errors.New("the command is missing: " + form)
	case names < 0:
		return errors.New("put -- before the command: " + form)
	case names > 1:
		return errors.New("there must be one name before --: put quotes around a name or a node list that has spaces")
	case r.given("permits") && (r.shared || r.given("exclusive") || r.given("e")):
		return errors.New("--shared, --exclusive and --permits are different kinds of lock: choose one")
	case r.given("resume") && r.shared:
		return errors.New("--resume cannot go with --shared, since a shared lock has no handle")
	case r.given("resume") && r.given("weight"):
		return errors.New("--resume cannot go with --weight, since the permit keeps its weight")
	}
	return r.checkLockFlags()
}

func (r *runner) checkLockFlags() error {
	switch {
	case r.given("weight") && !r.given("permits"):
		return errors.New("--weight needs --permits")
	case r.given("weight") && (r.weight < 1 || r.weight > r.permits):
		return fmt.Errorf("--weight is %d, and must be from 1 to --permits, which is %d", r.weight, r.permits)
	case r.heldStatus < 0 || r.heldStatus > 255:
		return fmt.Errorf("-E is %d, and must be from 0 to 255", r.heldStatus)
	}
	return nil
}

func (r *runner) run(ctx context.Context, config redlock.Config, argv []string) error {
	sup := newSupervisor(r.name)
	r.conns = newConnections(sup.holdWrite)
	config.Dial, config.Observer.Renew = r.conns.dial, sup.noteRenewal
	var err error
	if r.client, err = redlock.New(config); err != nil {
		return err
	}
	if sup.schedule, err = newSchedule(config, time.Duration(r.maxHold), time.Duration(r.grace), r.given("grace")); err != nil {
		return err
	}
	cmd, err := findCommand(argv)
	if err != nil {
		return err
	}
	j, err := job.New()
	if err != nil {
		return &exitError{exitSystem, fmt.Errorf("cannot supervise the command: %w", err)}
	}
	lease, interruption, err := r.acquire(ctx)
	if lease != nil && interruption == 0 {
		cmd.Env = append(os.Environ(), "REDLOCK_NAME="+r.name, "REDLOCK_FENCE="+strconv.FormatUint(lease.Fence(), 10))
		err = sup.run(lease, j, cmd, r.signals)
	}
	j.Close()
	r.release(ctx, lease, sup.lost)
	sup.notices.Wait()
	if err := cmp.Or(interrupted(interruption), err); err != nil {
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
			reason += "; to run a shell command, write: -- sh -c '...'"
		}
	case errors.Is(err, syscall.ENOEXEC):
		reason += "; a script needs a #! line"
	}
	return &exitError{status, fmt.Errorf("%s: %s", printable(program), reason)}
}

// release unlocks, if there is a lease, and closes the client. Of a lease that
// was lost, enough has been said.
func (r *runner) release(ctx context.Context, lease *redlock.Lease, lost bool) {
	if err := lease.Unlock(ctx); errors.Is(err, redlock.ErrNoQuorum) && !lost {
		say("%s; the lock will expire by itself", describe(err))
	}
	// Close must finish: a node that still has this client on its roll would wait for it after a restart.
	// One that has never answered has neither that nor the lock, and is not worth a NodeTimeout on every run.
	r.conns.dropSilent()
	r.client.Close()
}
