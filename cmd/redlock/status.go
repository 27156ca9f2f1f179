package main

// The commands on locks that others hold: status, list and unlock.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

func statusCommand(s *settings) *cobra.Command {
	var out format
	cmd := &cobra.Command{
		Use:   "status NAME",
		Short: "Show who holds a lock, and each node's view of it",
		Long:  "Show who holds a lock, and each node's view of it.\n\nExits 0 whether it is held or free, and 69 if that is unknown.",
		Example: `  redlock status backup
  redlock status backup --json | jq -r '.holders[].label'`,
		Args:              arguments(1, 1),
		ValidArgsFunction: s.completeName,
		RunE: s.withClient(func(ctx context.Context, client *redlock.Client, args []string) error {
			status, err := client.Inspect(ctx, args[0])
			if len(status.Nodes) == 0 {
				return err
			}
			view := viewLock(status)
			if err != nil {
				view.doubt()
			}
			return cmp.Or(out.show(view), err)
		}),
	}
	out.addFlag(cmd)
	return cmd
}

func listCommand(s *settings) *cobra.Command {
	var out format
	cmd := &cobra.Command{
		Use:   "list [PREFIX]",
		Short: "List the locks that are held",
		Long: `List the locks that are held, or those whose names begin with PREFIX, which is
plain text and not a pattern.`,
		Example: `  redlock list
  redlock list order: --json`,
		Args:              arguments(0, 1),
		ValidArgsFunction: s.completeName,
		RunE: s.withClient(func(ctx context.Context, client *redlock.Client, args []string) error {
			locks := lockList{}
			for status, err := range client.List(ctx, strings.Join(args, "")) {
				if err != nil {
					return err
				}
				status.Nodes = nil
				locks = append(locks, viewLock(status))
			}
			return out.show(locks)
		}),
	}
	out.addFlag(cmd)
	return cmd
}

func unlockCommand(s *settings) *cobra.Command {
	var (
		out    format
		force  bool
		holder string
		cmd    *cobra.Command
	)
	cmd = &cobra.Command{
		Use:   "unlock --force [--holder ID] NAME",
		Short: "Take a lock away from its holders",
		Long: `Take a lock away from its holders, and return once their leases are over.

With --holder, only that holder loses the lock. If it has gone meanwhile, nothing
is changed, so the next holder is safe. 'redlock status' shows the ids.

A holder that is connected releases the lock at once, and 'redlock run' kills its
command. For one that is dead or cut off, this waits up to the restart guard.`,
		Example: `  redlock unlock --force backup
  redlock unlock --force --holder "$id" backup`,
		Args: cobra.MatchAll(arguments(1, 1), func(*cobra.Command, []string) error {
			if !force {
				return errors.New("a lock is released by its holder: to take it away, add --force")
			}
			return nil
		}),
		ValidArgsFunction: s.completeName,
		RunE: s.withClient(func(ctx context.Context, client *redlock.Client, args []string) error {
			// An empty id, as from a variable that is not set, must not mean everybody.
			name, byID := args[0], cmd.Flags().Changed("holder")
			before, err := client.Inspect(ctx, name)
			if err != nil && !errors.Is(err, redlock.ErrNoQuorum) { // The revocation waits until the nodes can tell.
				return err
			}
			spared := func(h redlock.Holder) bool { return byID && !strings.EqualFold(h.ID, strings.TrimSpace(holder)) }
			stop := showProgress(ctx, func(ctx context.Context) progress {
				return progress{text: revocationProgress(ctx, client, name, spared)}
			})
			if byID {
				err = client.Revoke(ctx, name, holder)
			} else {
				err = refusal(client.ForceUnlock(ctx, name))
			}
			if stop(); err != nil {
				return err
			}
			return out.show(revocation{name, viewHolders(slices.DeleteFunc(before.Holders, spared)), byID})
		}),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "confirm that you want to take the lock away")
	cmd.Flags().StringVar(&holder, "holder", "", "take it only from the holder with this `ID`")
	out.addFlag(cmd)
	return cmd
}

// refusal keeps the nodes' "no" to a well-formed command from passing for a usage error.
func refusal(err error) error {
	if errors.Is(err, redlock.ErrInvalid) {
		return &exitError{exitFailure, err}
	}
	return err
}

// revocationProgress counts down to the end of the last lease that is being revoked.
func revocationProgress(ctx context.Context, client *redlock.Client, name string, spared func(redlock.Holder) bool) string {
	status, err := client.Inspect(ctx, name)
	if err != nil {
		return "waiting for the nodes: " + obstacle(ctx, client, name).text
	}
	revoked := slices.DeleteFunc(status.Holders, spared)
	if len(revoked) == 0 {
		return "waiting for the lease to end"
	}
	last := slices.MaxFunc(revoked, func(a, b redlock.Holder) int { return cmp.Compare(a.TimeLeft, b.TimeLeft) })
	return fmt.Sprintf("waiting for the lease to end, %v at most: %s has not released the lock", wholeSeconds(last.TimeLeft), printable(last.Label))
}

// completeName offers the names that are held, if the nodes tell them quickly.
func (s *settings) completeName(cmd *cobra.Command, args []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	client, err := s.connect()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Duration(s.nodeTimeout))
	defer cancel()
	for status, err := range client.List(ctx, typed) {
		// The shells' scripts evaluate what they are offered, so only plain names are.
		if err == nil && !strings.ContainsFunc(status.Name, isSpecial) {
			names = append(names, status.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func isSpecial(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.:/@+=", r)
}
