package main

// What doctor prints. The JSON names are a contract.

import (
	"fmt"
	"strings"
	"time"

	"github.com/redlock/redlock"
)

type diagnosis struct {
	Nodes        []nodeReport `json:"nodes"`
	RestartGuard milliseconds `json:"restart_guard_ms"`
	OtherLists   []listReport `json:"other_lists"`
	Findings     []finding    `json:"findings"`
	Voting       int          `json:"voting"`
	Quorum       int          `json:"quorum"`
	Spare        int          `json:"spare"`
}

type nodeReport struct {
	Addr        string       `json:"addr"`
	Votes       bool         `json:"votes"`
	Server      string       `json:"server"`
	Version     string       `json:"version"`
	Role        string       `json:"role"`
	Latency     milliseconds `json:"latency_ms"`
	ClockOffset milliseconds `json:"clock_offset_ms"`
	GuardLeft   milliseconds `json:"guard_left_ms"`
	TrialLeft   milliseconds `json:"trial_left_ms"`
	Eviction    string       `json:"eviction_policy"`
	Permissions string       `json:"permissions"`
	Error       string       `json:"error,omitempty"`
}

// listReport is the settings of some other clients.
type listReport struct {
	Nodes        []string     `json:"nodes"`
	RestartGuard milliseconds `json:"restart_guard_ms"`
	Conflicts    bool         `json:"conflicts"`
}

// diagnose takes the report of a client that has that restart guard.
func diagnose(health redlock.Health, guard time.Duration) *diagnosis {
	d := &diagnosis{
		RestartGuard: toMilliseconds(guard), OtherLists: []listReport{}, Findings: findings(health, guard),
		Voting: health.Voting, Quorum: health.Quorum, Spare: health.Spare,
	}
	for _, n := range health.Nodes {
		d.Nodes = append(d.Nodes, nodeReport{
			Addr: n.Addr, Votes: n.Votes, Server: n.Server, Version: n.Version, Role: n.Role,
			Latency: toMilliseconds(n.Latency), ClockOffset: toMilliseconds(n.ClockOffset),
			GuardLeft: toMilliseconds(n.GuardLeft), TrialLeft: toMilliseconds(n.TrialLeft),
			Eviction: n.EvictionPolicy, Permissions: permissions(n), Error: cause(n.Err),
		})
	}
	for _, other := range health.OtherLists {
		d.OtherLists = append(d.OtherLists, listReport{other.Nodes, toMilliseconds(other.RestartGuard), other.Conflicts})
	}
	return d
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
	parts := []string{d.nodeTable().String()}
	if len(d.OtherLists) > 0 {
		parts = append(parts, d.listTable().String())
	}
	for _, f := range d.Findings {
		subject := strings.Join(f.Nodes, ", ")
		switch {
		case len(f.Nodes) == 0:
			subject = "Other clients"
		case len(f.Nodes) > 1 && len(f.Nodes) == len(d.Nodes):
			subject = "Every node"
		}
		parts = append(parts, fmt.Sprintf("%s\n  problem: %s\n  remedy:  %s\n", subject, printable(f.Problem), printable(f.Remedy)))
	}
	return strings.Join(append(parts, d.verdict()), "\n")
}

func (d *diagnosis) nodeTable() table {
	t := table{{"NODE", "VOTES", "SERVER", "ROLE", "LATENCY", "CLOCK", "GUARD", "TRIAL", "EVICTION", "ACCESS"}}
	for _, n := range d.Nodes {
		votes, clock := "NO", ""
		if n.Votes {
			votes = "yes"
		}
		if n.Latency > 0 {
			clock = n.ClockOffset.signed()
		}
		t.add(n.Addr, votes, strings.TrimSpace(n.Server+" "+n.Version), n.Role,
			n.Latency.String(), clock, n.GuardLeft.String(), n.TrialLeft.String(), n.Eviction, n.Permissions)
	}
	return t
}

func (d *diagnosis) listTable() table {
	var ours []string
	for _, n := range d.Nodes {
		ours = append(ours, n.Addr)
	}
	t := table{{"CLIENTS", "GUARD", "CONFLICT", "NODES"}, {"this one", d.RestartGuard.String(), "", strings.Join(ours, ",")}}
	for _, other := range d.OtherLists {
		conflict := "no"
		if other.Conflicts {
			conflict = "YES"
		}
		t.add("others", other.RestartGuard.String(), conflict, strings.Join(other.Nodes, ","))
	}
	return t
}

func (d *diagnosis) verdict() string {
	votes := fmt.Sprintf("%d of %s can vote and a lock needs %d", d.Voting, count(len(d.Nodes), "node"), d.Quorum)
	switch {
	case d.Voting < d.Quorum:
		return votes + ": no quorum.\n"
	case d.Spare < 0:
		return votes + ", but too few of them are in the other clients' list: no quorum.\n"
	case d.Spare < d.Voting-d.Quorum:
		return fmt.Sprintf("%s, but for the reason above, %d more may fail.\n", votes, d.Spare)
	}
	return fmt.Sprintf("%s: %d more may fail.\n", votes, d.Spare)
}
