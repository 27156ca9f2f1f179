// Command redlock runs commands under a distributed lock, and shows and fixes
// the locks and their nodes. See docs/command.md, or "redlock help".
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/redlock/redlock/cmd/redlock/internal/job"
)

func main() {
	job.Main()
	root, accepted := rootCommand(), false
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		accepted = true
		if cmd.Name() == cobra.ShellCompRequestCmd {
			os.Stderr = nil // Cobra would quote the whole command line there, passwords too.
		}
	}
	cmd, err := root.ExecuteC()
	if err != nil && !accepted {
		err = usageError("%s\nSee '%s --help'.", strings.TrimSpace(err.Error()), cmd.CommandPath())
	}
	os.Exit(report(err))
}

// termsHelp defines the words that the other commands print.
const termsHelp = `Locks across machines, on Redis or Valkey.

  node    One Redis server, Sentinel group or Cluster
  vote    One node's yes to a request for a lock
  quorum  A majority of the nodes. A lock needs the votes of a quorum
  lease   What the holder of a lock has. It ends unless it is renewed
  fence   A number that rises with each new holder
  guard   The time for which a node does not vote after a restart or a failover

At first use, a server that has just started grants no lock for 30 seconds. In
production, wait once. For development and CI, use --no-restart-guard.`

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "redlock",
		Short: "Locks across machines, on Redis or Valkey",
		Long:  termsHelp + "\n\n" + settingsHelp,
		Example: `  redlock demo
  export REDLOCK_NODES=redis1,redis2,redis3
  redlock run backup -- ./backup.sh
  redlock status backup`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	cobra.EnableCommandSorting = false
	s := newSettings(root.PersistentFlags())
	root.AddCommand(runCommand(s), acquireCommand(s), releaseCommand(s))
	root.AddCommand(statusCommand(s), listCommand(s), topCommand(s), watchCommand(s), unlockCommand(s),
		doctorCommand(s), initCommand(s), devCommand(s), demoCommand())
	root.SetFlagErrorFunc(flagError)
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	for _, cmd := range root.Commands() {
		cmd.Flags().SortFlags = false
		// Left alone, these two answer an unknown word with their help and success.
		switch cmd.Name() {
		case "completion":
			cmd.RunE = func(*cobra.Command, []string) error {
				return usageError("name a shell: bash, zsh, fish or powershell")
			}
		case "help":
			cmd.Args = func(_ *cobra.Command, topic []string) error {
				_, _, err := root.Find(topic)
				return err
			}
		}
	}
	return root
}

// flagError names an unknown flag without the rest of its word, which in
// "-psecret" is a password.
func flagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	name := "--" + unknown.GetSpecifiedName()
	if unknown.GetSpecifiedShortnames() != "" {
		name = name[1:]
	}
	switch {
	case name == "--password" || name == "--pass":
		return fmt.Errorf("unknown flag %s, since anybody can read a command line: use --password-file or REDLOCK_PASSWORD", name)
	case cmd.Name() == "run" && whyNotFlockFlag(name) != "":
		return fmt.Errorf("run does not have flock's %s: %s. If the flag is for your command, put -- before the command", name, whyNotFlockFlag(name))
	case cmd.Name() == "run":
		return fmt.Errorf("unknown flag %s: if it is for your command, put -- before the command", printable(name))
	}
	return fmt.Errorf("unknown flag %s", printable(name))
}

// arguments accepts from least to most of them. It quotes none: a stray one is
// often a node, with its password, from a list that lacks its quotes.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("the lock's name is missing: redlock %s", cmd.Use)
		case len(args) > most:
			return fmt.Errorf("too many arguments for 'redlock %s': put quotes around a name or a node list that has spaces", cmd.Use)
		}
		return nil
	}
}

// version is the module's, which the go command takes from the tag or commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
