package main

import (
	"github.com/spf13/cobra"

	"github.com/redlock/redlock/internal/demo"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a lock survive dead nodes and a cut-off holder",
		RunE:  func(cmd *cobra.Command, _ []string) error { return demo.Run(cmd.Context(), cmd.OutOrStdout()) },
	}
}
