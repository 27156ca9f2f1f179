package main

// The commands that bring their own nodes: dev and demo.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/cmd/redlock/internal/demo"
	"github.com/redlock/redlock/internal/lab/cluster"
)

// mostShards keeps a mistyped number from starting thousands of processes.
const mostShards = 16

// devFlags says what dev starts.
type devFlags struct {
	count, shards, replicas int
	real, sentinel, cluster bool
}

// localNodes are plain nodes or groups.
type localNodes interface {
	Addrs() []string
	Close() error
}

func devCommand(s *settings) *cobra.Command {
	var f devFlags
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run temporary local nodes, until interrupted",
		Long: `Run temporary nodes on this machine until interrupted, and print their REDLOCK_NODES.
They grant locks at once, and keep nothing. With --sentinel or --cluster each node is
a group of redis-server processes. For real servers, give the --prefix and
--partitions of your clients, or those wait for the restart guard.`,
		Example: `  redlock dev
  redlock dev --count 3 --real > nodes.env &
  redlock dev --sentinel
  redlock dev --cluster --shards 6 --partitions 24`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.settle(cmd.Flags().Changed); err != nil {
				return err
			}
			if err := s.readEnvironment(); err != nil {
				return usageError("%w", err)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			nodes, err := f.start()
			if err != nil {
				return err
			}
			return errors.Join(serve(ctx, nodes.Addrs(), s.tuning()), nodes.Close())
		},
	}
	cmd.Flags().IntVar(&f.count, "count", 0, "how many nodes (default 5, or 1 group)")
	cmd.Flags().BoolVar(&f.real, "real", false, "run redis-server processes, not embedded nodes")
	cmd.Flags().BoolVar(&f.sentinel, "sentinel", false, "make each node a master under three Sentinels")
	cmd.Flags().BoolVar(&f.cluster, "cluster", false, "make each node a Redis Cluster")
	cmd.Flags().IntVar(&f.shards, "shards", 3, "how many masters a Cluster has")
	cmd.Flags().IntVar(&f.replicas, "replicas", 1, "how many replicas each master of a group has")
	return cmd
}

// settle fills in the count, and refuses what cannot be started.
func (f *devFlags) settle(given func(flag string) bool) error {
	const mostReplicas = 3
	grouped := f.sentinel || f.cluster
	if !given("count") {
		if f.count = 5; grouped {
			f.count = 1
		}
	}
	switch {
	case f.sentinel && f.cluster:
		return usageError("give --sentinel or --cluster, not both")
	case given("shards") && !f.cluster:
		return usageError("--shards needs --cluster")
	case given("replicas") && !grouped:
		return usageError("--replicas needs --sentinel or --cluster")
	case f.count < 1 || f.count > redlock.MaxNodes:
		return usageError("--count is %d, and must be from 1 to %d", f.count, redlock.MaxNodes)
	case f.shards < 1 || f.shards > mostShards:
		return usageError("--shards is %d, and must be from 1 to %d", f.shards, mostShards)
	case f.replicas < 0 || f.replicas > mostReplicas:
		return usageError("--replicas is %d, and must be from 0 to %d", f.replicas, mostReplicas)
	}
	return nil
}

func (f *devFlags) start() (localNodes, error) {
	group := cluster.GroupOptions{Replicas: f.replicas, Timeout: cluster.SteadyTimeout}
	switch {
	case f.cluster:
		group.Shards = f.shards
	case !f.sentinel:
		return cluster.Start(f.count, cluster.Options{Real: f.real, NoProxy: true})
	}
	return cluster.StartGroups(slices.Repeat([]cluster.GroupOptions{group}, f.count)...)
}

// serve declares the nodes new, announces them, and waits for ctx to end.
func serve(ctx context.Context, nodes []string, config redlock.Config) error {
	config.Nodes = nodes
	client, err := redlock.New(config)
	if err != nil {
		return err
	}
	if err := errors.Join(client.Bootstrap(ctx), client.Close()); err != nil {
		return err
	}
	line := strings.Join(nodes, ",")
	if strings.ContainsAny(line, "?&") {
		line = "'" + line + "'"
	}
	if config.Partitions > 1 {
		line += fmt.Sprint(" REDLOCK_PARTITIONS=", config.Partitions)
	}
	fmt.Printf("export REDLOCK_NODES=%s\n", line)
	say("running %s; paste that line into another shell, and press Ctrl-C here to stop", count(len(nodes), "node"))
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
