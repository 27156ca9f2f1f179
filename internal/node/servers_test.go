package node

import (
	"testing"
	"time"
)

func TestServersStandInOnlyIfNoReplicaCanHaveLeftUnseen(t *testing.T) {
	const common = "cmdstat_info:calls=1\nmaster_replid:history\nsync_partial_ok:0\nuptime_in_seconds:100\n"
	const master, replica = "run_id:m\nrole:master\nsync_full:1\nconnected_slaves:1\n", "run_id:r\nrole:slave\nmaster_link_status:up\nsync_full:0\nconnected_slaves:0\n"
	noted := tally{addr: "m", run: "m", syncs: 5, linked: 1}
	for name, c := range map[string]struct {
		master, replica string // What differs.
		sure            bool
	}{
		"nothing has happened":                {"", "", true},
		"nothing has happened since the note": {"sync_full:5", "cmdstat_slaveof:calls=4", true},
		"the note is of an earlier run":       {"sync_full:5\nrun_id:later", "", false},
		"it is back, and its old link stays":  {"sync_partial_ok:1\nconnected_slaves:2", "", false},
		"it is back behind another replica":   {"", "connected_slaves:1", false},
		"it has only an old snapshot":         {"", "master_link_status:down", false},
		"it has just restarted":               {"", "uptime_in_seconds:50", false},
		"it follows another master":           {"", "master_replid:other", false},
		"an unknown one has left":             {"sync_full:2", "", false},
		"an unknown one is there":             {"connected_slaves:2", "", false},
		"Redis 6.2 may have reset its counts": {"cmdstat_config:calls=1", "", false},
		"the master hides its counts":         {"sync_partial_ok:", "", false},
	} {
		q := standIn{master: "m", others: []string{"r"}, readings: map[string]reading{
			"m": parseReading("m", common, master, c.master), "r": parseReading("r", common, replica, c.replica),
		}}
		if err := q.doubt(noted, time.Minute); (err == nil) != c.sure {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOnlyAContentSentinelHasTheServersAsked(t *testing.T) {
	for _, content := range []bool{true, false} {
		s := &survey{opinions: []*opinion{says("a", "ip", 0, "abc")}}
		s.opinions[0].content = content
		if _, err := s.sentinelsMaster(new(group), 1); err == nil || (s.standIn.master != "") != content {
			t.Errorf("content %t: asks %q, and got %v", content, s.standIn.master, err)
		}
	}
}
