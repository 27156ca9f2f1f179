package main

// The acquire and release commands: a lock that stays taken between the steps of a script.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/wire"
)

func acquireCommand(s *settings) *cobra.Command {
	var r runner
	cmd := &cobra.Command{
		Use:   "acquire [flags] NAME",
		Short: "Take a lock, leave it taken, and print its handle",
		Long: `Wait for the lock NAME, print a handle for it, and exit. The lock stays taken for
--ttl, and nothing renews it, so choose a TTL that covers all the steps.

With the handle, any process can free the lock by 'redlock release', or run a last
step under it by 'redlock run --resume'. The first of them uses the handle up.

Exits with 0, or:
  64  usage        69  no quorum        75  held (see -E)`,
		Example: `  handle=$(redlock acquire --ttl 30m deploy)
  ./build.sh && ./migrate.sh
  redlock release deploy "$handle"

  # With a key of your own, there is no handle to pass on:
  redlock acquire --ttl 30m --as "$CI_PIPELINE_ID" deploy`,
		Args: cobra.MatchAll(arguments(1, 1), func(*cobra.Command, []string) error {
			r.handle = typedHandle(r.handle)
			if err := call.CheckKey(r.handle); err != nil && r.given("as") {
				return fmt.Errorf("--as: %s", reword(err))
			}
			return r.checkLockFlags()
		}),
		ValidArgsFunction: s.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := s.config()
			if err != nil {
				return err
			}
			r.name = args[0]
			if err = r.leaveTaken(cmd.Context(), config); err == nil && !r.given("ttl") && os.Getenv("REDLOCK_TTL") == "" {
				say("%s stays taken for only %v, since nothing renews it: choose the time with --ttl", printable(r.name), config.TTL)
			}
			return err
		},
	}
	r.addLockFlags(cmd.Flags())
	cmd.Flags().StringVar(&r.handle, "as", "", "use this `key` as the handle, such as the id of a job")
	return cmd
}

// typedHandle takes off what a file or a shell adds to a key. A shell also cuts the line endings from
// what acquire prints, so a key that kept them could not be given again.
func typedHandle(text string) string {
	return strings.TrimSpace(strings.TrimPrefix(text, wire.ByteOrderMark))
}

// leaveTaken takes the lock and prints its handle. After an error, it leaves no lock.
func (r *runner) leaveTaken(ctx context.Context, config redlock.Config) (err error) {
	r.conns = newConnections(func() {})
	config.Dial = r.conns.dial
	if r.client, err = redlock.New(config); err != nil {
		return err
	}
	lease, interruption, err := r.acquire(ctx)
	if err == nil && interruption == 0 {
		// After a wait, the lease may have less than its TTL, and lack some of the nodes.
		if err = lease.Extend(ctx, config.TTL); err == nil {
			err = r.detach(ctx, lease)
		}
	}
	r.release(ctx, lease, false)
	return cmp.Or(interrupted(interruption), err)
}

func (r *runner) detach(ctx context.Context, lease *redlock.Lease) (err error) {
	if r.given("as") {
		err = lease.DetachAs(ctx, r.handle)
	} else {
		r.handle, err = lease.Detach()
	}
	if err != nil {
		return err
	}
	shown := r.handle
	if isTerminal(os.Stdout) {
		shown = printable(shown)
	}
	signal.Ignore(syscall.SIGPIPE) // Nobody could free the lock if we died here.
	if _, err := fmt.Println(shown); err != nil {
		return &exitError{exitFailure, errors.Join(fmt.Errorf("cannot print the handle: %w", err), r.client.Release(ctx, r.name, r.handle))}
	}
	return nil
}

func releaseCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use:   "release NAME HANDLE",
		Short: "Free a lock that acquire has left, by its handle or key",
		Long: `Free the lock NAME, if HANDLE is that of its lease. It never frees the lock of a
later holder, unless that one has the same key. It does not wait for a restart guard.

Exits with 0 if it has freed the lock, or:
  64  usage
  69  no quorum: the lock may still be taken, so try again
  76  the lease was gone: it has expired, or its handle was used`,
		Example: `  redlock release deploy "$handle"`,
		Args: cobra.MatchAll(arguments(1, 2), func(_ *cobra.Command, args []string) error {
			switch {
			case wire.IsHandle(args[0]) && (len(args) == 1 || !wire.IsHandle(args[1])):
				return errors.New("the lock's name must come before the handle: redlock release NAME HANDLE")
			case len(args) == 1:
				return errors.New("the handle is missing: redlock release NAME HANDLE. To free a lock without it, use 'redlock unlock --force'")
			}
			return nil
		}),
		ValidArgsFunction: s.completeName,
		RunE: s.withClient(func(ctx context.Context, client *redlock.Client, args []string) error {
			return client.Release(ctx, args[0], typedHandle(args[1]))
		}),
	}
}
