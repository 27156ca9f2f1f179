package main

// The doctor command. What it prints is in diagnosis.go, and its advice in findings.go.

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

// pollInterval is how often a wait for the nodes looks at them.
const pollInterval = 100 * time.Millisecond

func doctorCommand(s *settings) *cobra.Command {
	var (
		out      format
		wait     bool
		timeout  duration
		minSpare uint
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check each node, and say how many more may fail",
		Long: `Check each node, say how to fix each problem, and say how many more may fail.
Show the members of each Sentinel group or Cluster, other clients whose settings differ, and deadlocks.

Exits 0 if a majority can vote, and otherwise 69. With --min-spare N it also exits 69
if fewer than N more nodes may fail: use that for an alert. With --wait it exits 0 only
when every node votes and none is on trial (new at its address, and not yet trusted
alone): run it between the steps of a rolling restart.`,
		Example: `  redlock doctor --min-spare 1
  for host in redis1 redis2 redis3; do
    ssh $host systemctl restart redis && redlock doctor --wait --timeout 2m || break
  done`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.withClient(func(ctx context.Context, client *redlock.Client, _ []string) error {
			if timeout > 0 && !wait {
				return usageError("--timeout needs --wait")
			}
			var health redlock.Health
			if wait {
				health = awaitEveryNode(ctx, client, time.Duration(timeout))
			} else {
				health, _ = client.Health(ctx) // The report says what the error does.
			}
			if err := out.show(withDeadlocks(ctx, client, diagnose(health, time.Duration(s.guard), s.partitions))); err != nil {
				return err
			}
			if wait && !everyNodeVotes(health) {
				return &exitError{exitNoQuorum, fmt.Errorf("not every node votes after %v", &timeout)}
			}
			if health.Spare < 0 {
				return &exitError{status: exitNoQuorum}
			}
			if uint(health.Spare) < minSpare {
				return &exitError{exitNoQuorum, fmt.Errorf("%s may fail, and --min-spare asks for %d", count(health.Spare, "more node"), minSpare)}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until every node votes")
	cmd.Flags().Var(&timeout, "timeout", "stop --wait after this long")
	cmd.Flags().UintVar(&minSpare, "min-spare", 0, "exit 69 unless this `number` of nodes may still fail")
	out.addFlag(cmd)
	return cmd
}

// awaitEveryNode returns the last report. A timeout of zero is none.
func awaitEveryNode(ctx context.Context, client *redlock.Client, timeout time.Duration) redlock.Health {
	defer showProgress(ctx, func(ctx context.Context) progress {
		health, _ := client.Health(ctx)
		return progress{text: "waiting for every node: " + missingVotes(health, len(health.Nodes))}
	})()
	for began := time.Now(); ; time.Sleep(pollInterval) {
		health, _ := client.Health(ctx)
		if everyNodeVotes(health) || timeout > 0 && time.Since(began) >= timeout {
			return health
		}
	}
}

func everyNodeVotes(health redlock.Health) bool {
	return health.Voting == len(health.Nodes) && !needsTime(health)
}
