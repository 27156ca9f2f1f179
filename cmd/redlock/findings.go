package main

// The problems that doctor finds, and its advice for each.

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/node"
)

// notableOffset is more than clocks differ by when a time service keeps them.
const notableOffset = time.Second

const waitRemedy = "wait; `redlock doctor --wait` returns when every node votes"

// finding is one problem, and all the nodes that have it. One about other clients has no nodes.
type finding struct {
	Nodes   []string `json:"nodes"`
	Problem string   `json:"problem"`
	Remedy  string   `json:"remedy"`
}

func findings(health redlock.Health, guard time.Duration) []finding {
	all := []finding{}
	note := func(problem, remedy string, addr ...string) {
		i := slices.IndexFunc(all, func(f finding) bool { return f.Problem == problem })
		if i < 0 {
			i, all = len(all), append(all, finding{[]string{}, problem, remedy})
		}
		all[i].Nodes = append(all[i].Nodes, addr...)
	}
	for _, n := range health.Nodes {
		if n.TrialLeft > 0 {
			note("on trial: it may have taken the place of another server, so it counts only when every node agrees", waitRemedy, n.Addr)
		} else if !n.Votes {
			problem, remedy := explainNoVote(n, health.Voting > 0)
			note(problem, remedy, n.Addr)
		}
		if problem := evictionProblem(n); problem != "" {
			note(problem, "set maxmemory-policy noeviction, or keep it well below maxmemory", n.Addr)
		}
		if n.ChannelErr != nil {
			note("refuses the client's channel, so waiters poll and get the lock later",
				"allow the user SUBSCRIBE, PUBLISH and the channels &PREFIX_redlock:*", n.Addr)
		}
		if n.ClockOffset.Abs() > notableOffset {
			note(fmt.Sprintf("its clock and this machine's differ by more than %v; a step that corrects either can delay locks", notableOffset),
				"keep the clocks of nodes and clients right, with NTP", n.Addr)
		}
	}
	for _, other := range health.OtherLists {
		if other.Conflicts {
			note("a majority of "+strings.Join(other.Nodes, ",")+" need not share a node with a majority of this client's list, "+
				"so the clients that came later can lock only if the shared nodes agree",
				"give every client the same --nodes; to change the list, add or remove one node at a time")
		}
		if other.RestartGuard != guard {
			note(fmt.Sprintf("their restart guard is %v and this client's is %v; the longest in use applies to all", other.RestartGuard, guard),
				"give every client the same --restart-guard")
		}
	}
	return all
}

func evictionProblem(n redlock.NodeHealth) string {
	switch {
	case !n.CanEvict:
		return ""
	case strings.HasPrefix(n.EvictionPolicy, "volatile-"):
		return "may evict the key of a lock, and would then refuse that lock to others until its lease is over"
	}
	return "may evict any key, and if it evicts its record of the locks, it will not vote until a restart guard has passed"
}

// explainNoVote splits the library's "problem: remedy", or supplies a remedy
// for the errors of the network and the server, which come without.
func explainNoVote(n redlock.NodeHealth, othersVote bool) (problem, remedy string) {
	text := cause(n.Err)
	_, certificate := errors.AsType[*tls.CertificateVerificationError](n.Err)
	_, reply := errors.AsType[redis.Error](n.Err)
	switch end := strings.LastIndex(text, ": "); {
	case certificate:
		return text, "give its authority with --tls-ca, and its name with --tls-server-name"
	case end >= 0 && n.GuardLeft > 0:
		// The table has the time left, which would separate nodes that restarted together.
		problem, _, _ = strings.Cut(strings.TrimPrefix(text, "restart guard "), ",")
		if remedy = text[end+2:]; othersVote && strings.Contains(remedy, "--no-restart-guard") {
			remedy = waitRemedy // These nodes are in use.
		}
		return "under the restart guard, since it may have forgotten locks " + problem, remedy
	case end >= 0 && node.IsIncurable(n.Err):
		return text[:end], text[end+2:]
	case reply:
		return text, "see the server's log, and its memory, disk and replication settings"
	}
	return text, "check that it runs, that this host can reach it, and whether it needs TLS"
}
