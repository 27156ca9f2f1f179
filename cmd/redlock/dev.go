package main

// The commands that bring their own nodes: dev and demo.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
	"github.com/redlock/redlock/internal/demo"
)

func devCommand(s *settings) *cobra.Command {
	size, options := 0, cluster.Options{NoProxy: true}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run local nodes to try things on, until interrupted",
		Long: `Run throwaway nodes on loopback until interrupted, and print their REDLOCK_NODES.
They grant locks at once, and keep nothing.`,
		Example: `  redlock dev
  redlock dev --count 3 --real > nodes.env &`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if size < 1 || size > redlock.MaxNodes {
				return usageError("--count is %d, and must be from 1 to %d", size, redlock.MaxNodes)
			}
			if err := s.readEnvironment(); err != nil {
				return usageError("%w", err)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			nodes, err := cluster.Start(size, options)
			if err != nil {
				return err
			}
			return errors.Join(serve(ctx, nodes, s.tuning()), nodes.Close())
		},
	}
	cmd.Flags().IntVar(&size, "count", 5, "how many nodes")
	cmd.Flags().BoolVar(&options.Real, "real", false, "run redis-server processes, not embedded nodes")
	return cmd
}

// serve declares the nodes new, announces them, and waits for ctx to end.
func serve(ctx context.Context, nodes *cluster.Cluster, config redlock.Config) error {
	config.Nodes = nodes.Addrs()
	client, err := redlock.New(config)
	if err != nil {
		return err
	}
	if err := errors.Join(client.Bootstrap(ctx), client.Close()); err != nil {
		return err
	}
	fmt.Printf("export REDLOCK_NODES=%s\n", strings.Join(config.Nodes, ","))
	say("running %s; paste that line into another shell, and press Ctrl-C here to stop", count(nodes.Len(), "node"))
	<-ctx.Done()
	return nil
}

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a lock survive dead nodes and a cut-off holder",
		Long: `Watch several sellers share a stock under a lock, while two of five nodes die and
a holder is cut off. It needs no Redis, and exits 1 if the stock comes out wrong.`,
		Example:           "  redlock demo",
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
			defer cancel()
			return demo.Run(ctx, os.Stdout)
		},
	}
}
