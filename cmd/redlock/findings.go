package main

// The problems that doctor finds, and its advice for each.

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/voter"
)

// notableOffset is more than clocks differ by when a time service keeps them.
const notableOffset = time.Second

// defaultLease is the TTL of a client that sets none.
const defaultLease = 30 * time.Second

const (
	waitRemedy  = "wait; `redlock doctor --wait` returns when every node votes"
	reachRemedy = "check that it runs, that this host can reach it, and whether it needs TLS"
	trustRemedy = "give its authority with --tls-ca, and its name with --tls-server-name"
)

// groupRemedies take the place of reachRemedy.
var groupRemedies = map[string]string{
	node.SentinelGroup: "wait if a failover is in progress; otherwise check that this host can reach the master and most Sentinels at the addresses shown, and whether they need TLS",
	node.ClusterGroup:  "wait if a failover or resharding is in progress; otherwise check that this host can reach the masters at the addresses shown, and whether they need TLS",
}

// finding is one problem, and all the nodes that have it. One about other clients has no nodes.
type finding struct {
	Nodes   []string `json:"nodes"`
	Problem string   `json:"problem"`
	Remedy  string   `json:"remedy"`
}

func findings(health redlock.Health, guard time.Duration, partitions int) []finding {
	all := []finding{}
	note := func(problem, remedy string, addr ...string) {
		i := slices.IndexFunc(all, func(f finding) bool { return f.Problem == problem })
		if i < 0 {
			i, all = len(all), append(all, finding{[]string{}, problem, remedy})
		}
		all[i].Nodes = append(all[i].Nodes, addr...)
	}
	for _, n := range health.Nodes {
		switch {
		case n.Votes && len(health.Nodes) == health.Quorum: // A trial changes nothing, as a lock needs every node anyway.
		case n.TrialLeft > 0:
			note("on trial: it may have replaced another server, so it counts only when every node agrees", waitRemedy, n.Addr)
		case !n.Votes:
			problem, remedy := explainNoVote(n, health.Voting > 0)
			if group := slices.IndexFunc(health.Groups, func(g redlock.Group) bool { return g.Addr == n.Addr }); group >= 0 && remedy == reachRemedy {
				remedy = groupRemedies[health.Groups[group].Kind]
			}
			note(problem, remedy, n.Addr)
		}
		if missing := missingClients(n.Err); len(missing) > 0 {
			note("its guard would end sooner if these clients came back: "+labelList(missing), missingRemedy, n.Addr)
		}
		if problem := evictionProblem(n); problem != "" {
			note(problem, "set maxmemory-policy noeviction, or keep its memory use far below maxmemory", n.Addr)
		}
		if n.HidesReplication && len(health.Nodes) == 1 {
			note("hides its replication, so it is unsafe as the only node unless a failover changes its run_id",
				"compare run_id in INFO before and after a test failover; if it stays, use three independent nodes", n.Addr)
		}
		if n.ChannelErr != nil {
			note("refuses the client's channel, so waiters poll and get the lock later",
				"allow the user SUBSCRIBE, PUBLISH and the channels &PREFIX*", n.Addr)
		}
		if n.ACLErr != nil {
			problem, remedy, _ := strings.Cut(cause(n.ACLErr), ": ")
			note(problem, remedy, n.Addr)
		}
		if n.ClockOffset.Abs() > notableOffset {
			note(fmt.Sprintf("its clock and this machine's differ by more than %v; correcting either in one step can delay locks", notableOffset),
				"keep the clocks of nodes and clients correct, with NTP", n.Addr)
		}
	}
	for _, group := range health.Groups {
		for _, f := range groupFindings(group) {
			note(f.Problem, f.Remedy, group.Addr)
		}
		if lease := min(defaultLease, guard); group.DownAfter >= lease {
			note(fmt.Sprintf("its Sentinels give up a silent master only after %v, and a lease lasts %v without one, so a crash of the master ends every lease", group.DownAfter, lease),
				fmt.Sprintf("set down-after-milliseconds to %d or less on each Sentinel", (lease/6).Milliseconds()), group.Addr)
		}
	}
	for _, other := range health.OtherLists {
		if other.Partitions != partitions {
			note(fmt.Sprintf("they have %s and this client has %d, so the clients that came later cannot lock", count(other.Partitions, "partition"), partitions),
				"give every client the same --partitions; to change it, stop all clients first")
		} else if other.Conflicts {
			note("a majority of "+strings.Join(other.Nodes, ",")+" may have no node in common with a majority of this client's list, "+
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

// groupFindings says what would keep a group from surviving the loss of one more member.
func groupFindings(group redlock.Group) (found []finding) {
	var down, untrusted []string
	listed, up, serving := map[string]int{}, map[string]int{}, 0
	for _, member := range group.Members {
		listed[member.Role]++
		if _, certificate := errors.AsType[*tls.CertificateVerificationError](member.Err); certificate {
			untrusted = append(untrusted, "the "+member.Role+" "+member.Addr)
			continue
		}
		if member.Err != nil {
			down = append(down, "the "+member.Role+" "+member.Addr)
			continue
		}
		if up[member.Role]++; member.Partitions > 0 {
			serving++
		}
	}
	add := func(applies bool, problem, remedy string) {
		if applies && len(group.Members) > 0 {
			found = append(found, finding{Problem: problem, Remedy: remedy})
		}
	}
	isCluster := group.Kind == node.ClusterGroup
	restart := "start it again"
	if isCluster {
		restart += "; if it was removed permanently, run CLUSTER FORGET on each other member"
	} else if up["master"] > 0 && up["sentinel"] > 1 { // A reset needs the master, and one Sentinel would then look like a whole group.
		restart += "; if it was removed permanently, run SENTINEL RESET on each Sentinel in turn"
	}
	add(len(down) > 0, "seems to be down: "+strings.Join(down, ", "), restart)
	add(len(untrusted) > 0, "has a certificate that this client refuses: "+strings.Join(untrusted, ", "), trustRemedy)
	add(up["replica"] < up["master"], "a master has no working replica, so its locks stop if it fails", "give each master a replica")
	add(!isCluster && up["sentinel"] < 3, "has fewer than 3 working Sentinels, so its locks stop if one more fails", "run 3 Sentinels, on separate machines")
	add(isCluster && listed["master"] == 2, "has only 2 masters, so all its locks stop if one fails", "run at least 3 shards")
	add(isCluster && serving > 1 && serving < up["master"], "some shards have no partition, so they do none of the work",
		"when you next choose --partitions, make it a multiple of the number of shards")
	return found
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
	guard, guarded := errors.AsType[*voter.GuardError](n.Err)
	switch end := strings.LastIndex(text, ": "); {
	case certificate:
		return text, trustRemedy
	case guarded:
		remedy = cmp.Or(guardAdvice(guard, othersVote), waitRemedy)
		// The table has the time left, which would separate nodes that restarted together.
		return guard.Event() + ", so it may have forgotten locks and does not vote until its restart guard ends", remedy
	case errors.Is(n.Err, voter.ErrOlderClients):
		return voter.ErrOlderClients.Error(), "stop them, and " + waitRemedy
	case end >= 0 && node.IsIncurable(n.Err):
		return text[:end], text[end+2:]
	case reply:
		return text, "see the server's log, and its memory, disk and replication settings"
	}
	return text, reachRemedy
}
