package main

// The commands on the nodes themselves: doctor and init.

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/node"
)

func doctorCommand(s *settings) *cobra.Command {
	var (
		out     format
		wait    bool
		timeout duration
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check each node, and say how many more may fail",
		Long: `Check each node, give a remedy for each finding, and say how many more may fail.

Exits 0 if a majority can vote, and otherwise 69. With --wait it exits 0 only once
every node votes: run it between the steps of a rolling restart.`,
		Example: `  redlock doctor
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
			if err := out.show(diagnose(health)); err != nil {
				return err
			}
			if wait && health.Voting < len(health.Nodes) {
				return &exitError{exitNoQuorum, fmt.Errorf("not every node votes after %v", &timeout)}
			}
			if health.Spare < 0 {
				return &exitError{status: exitNoQuorum}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until every node votes")
	cmd.Flags().Var(&timeout, "timeout", "give up --wait after this long")
	out.addFlag(cmd)
	return cmd
}

// awaitEveryNode returns the last report. A timeout of zero is none.
func awaitEveryNode(ctx context.Context, client *redlock.Client, timeout time.Duration) redlock.Health {
	defer showProgress(ctx, func(ctx context.Context) string {
		health, _ := client.Health(ctx)
		return "waiting for every node: " + shortfall(health, len(health.Nodes))
	})()
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		health, _ := client.Health(ctx)
		if health.Voting == len(health.Nodes) || timeout > 0 && time.Since(began) >= timeout {
			return health
		}
	}
}

func initCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Declare the nodes new, so that they grant locks at once",
		Long: `Declare the nodes new, so that they grant locks without waiting out the restart
guard. Every node must answer, and none may show a past grant.

Run it once, by hand, and never from a start-up script: nodes that all restarted
empty look new too, while their holders still believe in their locks.`,
		Example:           "  redlock init --nodes redis1,redis2,redis3",
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.withClient(func(ctx context.Context, client *redlock.Client, _ []string) error {
			if err := client.Bootstrap(ctx); err != nil {
				return refusal(err)
			}
			_, err := fmt.Println("The nodes are ready to grant locks.")
			return err
		}),
	}
}

type diagnosis struct {
	Nodes    []nodeReport `json:"nodes"`
	Findings []finding    `json:"findings"`
	Voting   int          `json:"voting"`
	Quorum   int          `json:"quorum"`
	Spare    int          `json:"spare"`
}

type nodeReport struct {
	Addr        string       `json:"addr"`
	Votes       bool         `json:"votes"`
	Server      string       `json:"server"`
	Version     string       `json:"version"`
	Role        string       `json:"role"`
	Latency     milliseconds `json:"latency_ms"`
	GuardLeft   milliseconds `json:"guard_left_ms"`
	Eviction    string       `json:"eviction_policy"`
	Permissions string       `json:"permissions"`
	Error       string       `json:"error,omitempty"`
}

// finding is one problem, and all the nodes that have it.
type finding struct {
	Nodes   []string `json:"nodes"`
	Problem string   `json:"problem"`
	Remedy  string   `json:"remedy"`
}

func diagnose(health redlock.Health) *diagnosis {
	d := &diagnosis{Findings: []finding{}, Voting: health.Voting, Quorum: health.Quorum, Spare: health.Spare}
	for _, n := range health.Nodes {
		d.Nodes = append(d.Nodes, nodeReport{
			Addr: n.Addr, Votes: n.Votes, Server: n.Server, Version: n.Version, Role: n.Role,
			Latency: toMilliseconds(n.Latency), GuardLeft: toMilliseconds(n.GuardLeft),
			Eviction: n.EvictionPolicy, Permissions: permissions(n), Error: cause(n.Err),
		})
		if !n.Votes {
			problem, remedy := explainAbstention(n, health.Voting > 0)
			d.note(n.Addr, problem, remedy)
		}
		if n.CanEvict {
			d.note(n.Addr, "may evict keys, and would then not vote for the length of the restart guard",
				"set maxmemory-policy noeviction, or keep it well below maxmemory")
		}
		if n.ChannelErr != nil {
			d.note(n.Addr, "refuses the client's channel, so waiters poll and get the lock later",
				"allow the user SUBSCRIBE, PUBLISH and the channels &PREFIX_redlock:*")
		}
	}
	return d
}

func (d *diagnosis) note(addr, problem, remedy string) {
	i := slices.IndexFunc(d.Findings, func(f finding) bool { return f.Problem == problem })
	if i < 0 {
		i, d.Findings = len(d.Findings), append(d.Findings, finding{Problem: problem, Remedy: remedy})
	}
	d.Findings[i].Nodes = append(d.Findings[i].Nodes, addr)
}

// explainAbstention parts the library's "problem: remedy", or supplies a remedy
// for the errors of the network and the server, which come without.
func explainAbstention(n redlock.NodeHealth, othersVote bool) (problem, remedy string) {
	text := cause(n.Err)
	_, certificate := errors.AsType[*tls.CertificateVerificationError](n.Err)
	_, reply := errors.AsType[redis.Error](n.Err)
	switch end := strings.LastIndex(text, ": "); {
	case certificate:
		return text, "give its authority with --tls-ca, and its name with --tls-server-name"
	case end >= 0 && n.GuardLeft > 0:
		// The table has the time left, which would part nodes that restarted together.
		problem, _, _ = strings.Cut(strings.TrimPrefix(text, "restart guard "), ",")
		if remedy = text[end+2:]; othersVote && strings.Contains(remedy, "redlock init") {
			remedy = "wait; `redlock doctor --wait` returns when every node votes"
		}
		return "under the restart guard, since it may have forgotten locks " + problem, remedy
	case end >= 0 && node.IsIncurable(n.Err):
		return text[:end], text[end+2:]
	case reply:
		return text, "see the server's log, and its memory, disk and replication settings"
	}
	return text, "check that it runs, that this host can reach it, and whether it needs TLS"
}

// permissions is empty if the node could not be asked.
func permissions(n redlock.NodeHealth) string {
	text := cause(n.Err)
	switch {
	case strings.Contains(text, "grant the user INFO"):
		return "no INFO"
	case strings.Contains(text, "check the user"):
		return "denied"
	case n.ChannelErr != nil:
		return "no channels"
	case n.Latency > 0:
		return "ok"
	}
	return ""
}

func (d *diagnosis) String() string {
	t := table{{"NODE", "VOTES", "SERVER", "ROLE", "LATENCY", "GUARD", "EVICTION", "ACCESS"}}
	for _, n := range d.Nodes {
		votes := "NO"
		if n.Votes {
			votes = "yes"
		}
		t.add(n.Addr, votes, strings.TrimSpace(n.Server+" "+n.Version), n.Role,
			n.Latency.String(), n.GuardLeft.String(), n.Eviction, n.Permissions)
	}
	var text strings.Builder
	text.WriteString(t.String())
	for _, f := range d.Findings {
		nodes := strings.Join(f.Nodes, ", ")
		if len(f.Nodes) > 1 && len(f.Nodes) == len(d.Nodes) {
			nodes = "Every node"
		}
		fmt.Fprintf(&text, "\n%s\n  problem: %s\n  remedy:  %s\n", nodes, printable(f.Problem), printable(f.Remedy))
	}
	fmt.Fprintf(&text, "\n%d of %s can vote and a lock needs %d: ", d.Voting, count(len(d.Nodes), "node"), d.Quorum)
	if d.Spare < 0 {
		return text.String() + "no quorum.\n"
	}
	return fmt.Sprintf("%s%d more may fail.\n", &text, d.Spare)
}
