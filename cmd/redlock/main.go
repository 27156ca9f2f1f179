// Command redlock runs commands under a distributed lock, and shows and mends
// the locks and their nodes. See docs/command.md, or "redlock help".
package main

import (
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func main() {
	root := &cobra.Command{Use: "redlock", Short: "Locks across machines, on a majority of independent Redis nodes", Version: version(), SilenceUsage: true}
	root.AddCommand(demoCommand())
	if root.Execute() != nil {
		os.Exit(1)
	}
}

// version is the module's, which the go command takes from the tag or commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
