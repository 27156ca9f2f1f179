//go:build unix

package main_test

// The commands that look at the nodes: doctor and init.

import (
	"bytes"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

type doctorNodeJSON struct {
	Votes       bool
	ClockOffset float64  `json:"clock_offset_ms"`
	TrialLeft   float64  `json:"trial_left_ms"`
	Missing     []string `json:"missing_clients"`
}

type doctorJSON struct {
	Nodes      []doctorNodeJSON
	Guard      float64 `json:"restart_guard_ms"`
	OtherLists []struct {
		Nodes     []string
		Guard     float64 `json:"restart_guard_ms"`
		Conflicts bool
	} `json:"other_lists"`
}

func TestInitInADeployScriptMakesNoSecondHolder(t *testing.T) {
	r := usedRig(t, 3).with("REDLOCK_RESTART_GUARD=3")
	links, _ := ownLinks(r)
	lease, err := r.connect(redlock.Config{Nodes: links.Addrs(), RestartGuard: 3 * time.Second}).Mutex("x").Lock(r.context())
	must(t, err)
	links.Partition()
	for i := range r.Len() {
		must(t, r.Node(i).Restart())
	}
	r.run(0, "init")
	if lease.Err() == nil {
		t.Fatal("the nodes vote while the lease that they forgot is valid")
	}
	r.Node(0).Stop() // Their trial is over too.
	r.run(0, "run", "-n", "x", "--", "true")
	r.run(0, "init").prints("ready")
}

func TestInitGivesUpAsAskedOrWhenWaitingCannotHelp(t *testing.T) {
	r := realRig(t, 1).with("REDLOCK_RESTART_GUARD=10m")
	r.run(69, "init", "--timeout=2").says("restart guard").omits("assume-new", "ready to")
	r.do(0, "CONFIG", "SET", "requirepass", "secret")
	r.run(69, "init").says("NOAUTH")
}

func TestAssumeNewLiftsTheGuardOfNewNodesOnly(t *testing.T) {
	r := realRig(t, 3).with("REDLOCK_RESTART_GUARD=10m")
	r.run(69, "doctor").prints("restart guard", "--no-restart-guard", "no quorum").omits("Bootstrap", "init", "--assume-new")
	r.run(69, "run", "-n", "x", "--", "true").says("restart guard", "--no-restart-guard").omits("init", "NoRestartGuard")
	r.run(0, "run", "-n", "--no-restart-guard", "--prefix=other:", "x", "--", "true")
	r.run(0, "init", "--assume-new")
	r.run(0, "doctor").prints("master", "noeviction", "3 of 3 nodes can vote and a lock needs 2: 1 more may fail").omits("problem")
	r.run(0, "run", "-n", "x", "--", "true")
	r.run(1, "init", "--assume-new").says("not new")
}

func TestDoctorGivesARemedyForEachFinding(t *testing.T) {
	r := usedRig(t, 5)
	r.do(0, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	r.do(1, "ACL", "SETUSER", "default", "resetchannels")
	r.do(3, "ACL", "SETUSER", "default", "-info")
	r.Node(4).Stop()
	report := decode[struct {
		Spare int
		Nodes []struct{ Permissions, Version string }
	}](r.run(0, "doctor", "--json"))
	equal(t, "spare", report.Spare, 0)
	for i, want := range []string{"ok", "no channels", "ok", "no INFO", ""} {
		equal(t, fmt.Sprint("permissions of node ", i), report.Nodes[i].Permissions, want)
	}
	r.do(2, "REPLICAOF", "127.0.0.1", r.Node(4).Addr()[len("127.0.0.1:"):])
	r.run(69, "doctor").prints(report.Nodes[0].Version, "2 of 5 nodes", "is a replica", "remedy:  give the address of an independent master",
		"remedy:  set maxmemory-policy", "remedy:  allow the user SUBSCRIBE", "remedy:  grant the user INFO", "remedy:  check that it runs")
}

// hidingWriter renames the fields of INFO that tell of replication.
type hidingWriter struct{ net.Conn }

func (w hidingWriter) Write(reply []byte) (int, error) {
	return w.Conn.Write(bytes.ReplaceAll(reply, []byte("master_replid"), []byte("hidden_replid")))
}

func TestDoctorWarnsOfAnOnlyNodeThatHidesItsReplication(t *testing.T) {
	const problem = "hides its replication"
	r := usedRig(t, 3)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go accept(listener, r.Node(0).Addr(), func(near net.Conn) net.Conn { return hidingWriter{near} })
	hiding := listener.Addr().String()
	doctor := func(nodes ...string) *process {
		return r.run(0, "doctor", "--no-restart-guard", fmt.Sprint("--prefix=", len(nodes), nodes[0]), "--nodes", strings.Join(nodes, ","))
	}
	doctor(hiding).prints(problem, "remedy:  compare run_id", "1 of 1 node")
	doctor(r.Node(0).Addr()).omits(problem)
	doctor(hiding, r.Node(1).Addr(), r.Node(2).Addr()).omits(problem)
}

func TestDoctorSaysToStopClientsOfAnOlderVersion(t *testing.T) {
	r := realRig(t, 1)
	end := time.Now().Add(time.Minute).UnixMilli()
	checkIn := fmt.Sprintf("%d%d00000060000 %024d %024d 30000/1\t%040d old:6379", end, end, 1, 2, 3)
	r.do(0, "HSET", "_redlock:fences", "record", "1 1 restart 0 run - id", "lists", checkIn)
	r.run(69, "doctor").prints("in use by clients of an older version", "remedy:  stop them, and wait").omits("check that it runs")
}

func TestDoctorWaitsUntilEveryNodeVotes(t *testing.T) {
	r := embeddedRig(t).with("REDLOCK_RESTART_GUARD=1")
	r.Node(0).Stop()
	r.run(69, "doctor", "--wait", "--timeout", "0.2").says("not every node votes")
	s := r.onTerminal(binary, "doctor", "--wait").shows("waiting for every node", r.Node(0).Addr())
	must(t, r.Node(0).Restart())
	s.exits(0).prints("3 of 3 nodes")
}

func TestDoctorNamesACommandThatTheACLLacks(t *testing.T) {
	r := usedRig(t, 1)
	for _, command := range []string{"hdel", "hscan", "hlen", "zadd", "evalsha"} {
		r.do(0, "ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all", "-"+command)
		p := r.with("REDLOCK_PASSWORD=pw").run(69, "doctor", "--user=app").prints("denied", "its ACL")
		if !regexp.MustCompile(`(?i)problem: .*\b` + command + `\b`).MatchString(p.stdout.String()) {
			t.Errorf("%s is not named", command)
		}
	}
}

func TestDoctorNamesAMissingCommandThatLocksCanDoWithout(t *testing.T) {
	r := usedRig(t, 1).with("REDLOCK_USER=app", "REDLOCK_PASSWORD=pw")
	rules := map[string]string{"scan": "+scan", "getrange": "+getrange", "publish": "+publish", "pubsub": "+pubsub|numsub"}
	for command, rule := range rules {
		r.do(0, "ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all", "-"+command)
		r.run(0, "doctor").prints("limited", "its ACL denies "+strings.ToUpper(command)+" (", "remedy:  allow the user "+rule+"\n", "1 of 1 node")
		r.do(0, "ACL", "SETUSER", "app", rule)
		r.run(0, "doctor").omits("limited", "problem")
	}
	r.do(0, "ACL", "SETUSER", "app", "resetchannels") // That denies PUBLISH too, and +publish is not the remedy.
	r.run(0, "doctor").prints("no channels").omits("+publish")
}

func TestDoctorShowsOtherListsBesideItsOwn(t *testing.T) {
	r := usedRig(t, 3)
	ours, theirs := strings.Join(r.Addrs(), ","), r.Addrs()[:1]
	r.run(0, "doctor", "--json").prints(`"other_lists": []`)
	_, err := r.connect(redlock.Config{Nodes: theirs, RestartGuard: time.Minute}).Mutex("x").Lock(r.context())
	must(t, err)

	r.run(0, "doctor").prints("this one  30.0s  -         "+ours+"\n", "others    1m0s   YES       "+theirs[0]+"\n",
		"the same --nodes", "the same --restart-guard", "0 more may fail")
	report := decode[doctorJSON](r.run(0, "doctor", "--json"))
	if lists := report.OtherLists; report.Guard != 30_000 || len(lists) != 1 ||
		!slices.Equal(lists[0].Nodes, theirs) || lists[0].Guard != 60_000 || !lists[0].Conflicts {
		t.Fatalf("got %+v", report)
	}
	r.run(0, "doctor", "--restart-guard=1m", "--nodes="+strings.Join(r.Addrs()[:2], ",")).prints("others    1m0s   no ").omits("problem")
}

func TestDoctorFailsIfItsListCannotMeetAnother(t *testing.T) {
	r := usedRig(t, 4)
	_, err := r.connect(redlock.Config{Nodes: r.Addrs()[:3]}).Mutex("x").Lock(r.context())
	must(t, err)
	r.run(69, "doctor", "--nodes="+strings.Join(r.Addrs()[2:], ",")).prints("2 of 2 nodes", "the other clients' list: no quorum")
}

func TestDoctorShowsClockOffsetsAndATrial(t *testing.T) {
	needServer(t)
	if err := cluster.CheckClocks(); err != nil {
		t.Skip(err)
	}
	r := bareRig(t).withNodes(3, cluster.Options{Real: true, OwnClocks: true, Uptime: time.Hour})
	r.run(0, "init", "--assume-new")
	must(t, r.Node(0).StartSpare())
	must(t, r.Node(0).Replace())
	must(t, r.Node(1).StepClock(90*time.Minute))
	must(t, r.Node(2).StepClock(-10*time.Minute))

	p := r.run(0, "doctor").prints("on trial", "NTP")
	if !regexp.MustCompile(`(?s) \+1h(29|30)m.* -(9|10)m`).MatchString(p.stdout.String()) {
		t.Fatal("the offsets are not shown")
	}
	nodes := decode[doctorJSON](r.run(0, "doctor", "--json")).Nodes
	if nodes[0].Votes || nodes[0].TrialLeft <= 0 || nodes[1].TrialLeft != 0 || nodes[1].ClockOffset < 5e6 || nodes[2].ClockOffset > -5e5 {
		t.Fatalf("got %+v", nodes)
	}
}

func TestDoctorFailsBelowTheSpareNodesAskedFor(t *testing.T) {
	r := embeddedRig(t)
	r.run(0, "doctor", "--min-spare=1")
	r.run(69, "doctor", "--min-spare=2").says("1 more node may fail", "asks for 2")
	r.Node(0).Stop()
	r.run(69, "doctor", "--min-spare=1").prints("2 of 3 nodes").says("0 more nodes")
	r.run(64, "doctor", "--min-spare=-1").says("min-spare")
}

func TestEveryCommandWorksOnGroupsAndDoctorShowsTheirMembers(t *testing.T) {
	needServer(t)
	for kind, options := range map[string]cluster.GroupOptions{"Sentinel group": {Replicas: 1}, "Redis Cluster": {Shards: 3}} {
		t.Run(kind, func(t *testing.T) {
			r := bareRig(t)
			group, err := cluster.StartGroup(options)
			must(t, err)
			t.Cleanup(func() { must(t, group.Close()) })
			r = r.with("REDLOCK_NODES="+group.Entry(), "REDLOCK_PARTITIONS=2")
			r.run(0, "init", "--assume-new")
			r.run(0, "run", "x", "--", "redlock", "status", "x").prints("held")
			r.run(0, "run", "x", "--", "redlock", "list").prints("x")
			r.run(76, "run", "x", "--", "sh", "-c", "redlock unlock --force x; sleep 20")
			r.run(64, "run", "--partitions=3", "x", "--", "true").says("--partitions is 3 for this client and 2 for others")
			r.run(69, "doctor", "--partitions=3").prints("the same --partitions", "another number of partitions")

			p := r.run(0, "doctor").prints("is a " + kind + ":")
			for _, member := range group.Members() {
				p.prints(member.Addr())
			}
			if options.Shards > 0 {
				p.prints("give each master a replica", "a multiple of the number of shards")
				return
			}
			lost := group.Sentinels()[1]
			lost.Stop()
			r.run(0, "doctor").prints("seems to be down: the sentinel "+lost.Addr(), "fewer than 3 working Sentinels").omits("a replica")
			group.Sentinels()[2].Stop()
			group.Servers()[1].Stop() // Or the servers would stand in for the Sentinels.
			r.run(69, "doctor").prints("1 of its 3 Sentinels", "most Sentinels")
		})
	}
}

func TestInitThatTimesOutExitsAsForNoQuorum(t *testing.T) {
	r := embeddedRig(t)
	must(t, r.Node(0).Hang())
	r.run(69, "init", "--assume-new", "--timeout=200ms", "--node-timeout=3s").says(r.Node(0).Addr())
}
