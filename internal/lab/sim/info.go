// What a server says of itself, and its settings.

package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

const version = "7.0.15"

func ping(s *session, _ []string) reply {
	if s.subscriptions() > 0 {
		return bulks([]string{"pong", ""})
	}
	return status("PONG")
}

func auth(*session, []string) reply {
	return failure("ERR AUTH <password> called without any password configured for the default user")
}

func hello(s *session, args []string) reply {
	if len(args) > 0 && args[0] != "2" {
		return failure("NOPROTO unsupported protocol version")
	}
	return array(bulk("server"), bulk("redis"), bulk("version"), bulk(version), bulk("proto"), integer(2),
		bulk("mode"), bulk("standalone"), bulk("role"), bulk(s.role("replica")))
}

// role takes the word for a replica, since HELLO and INFO differ in it.
func (s *server) role(replica string) string {
	if s.isReplica {
		return replica
	}
	return "master"
}

func serverTime(s *session, _ []string) reply {
	return bulks([]string{strconv.Itoa(int(s.now / time.Second)), strconv.Itoa(int(s.now % time.Second / time.Microsecond))})
}

var infoSections = []struct {
	title  string
	fields func(*server) []string
}{
	{"Server", func(s *server) []string {
		return []string{
			"redis_version:" + version, "redis_mode:standalone", "run_id:" + s.runID,
			fmt.Sprint("server_time_usec:", s.now.Microseconds()),
			// As on a real server, it is a difference of whole seconds on the wall clock.
			fmt.Sprint("uptime_in_seconds:", int64(s.now/time.Second-s.started/time.Second)),
		}
	}},
	{"Memory", func(s *server) []string {
		if s.policy == noEviction {
			return []string{"maxmemory:0", "maxmemory_policy:" + s.policy}
		}
		return []string{"maxmemory:268435456", "maxmemory_policy:" + s.policy}
	}},
	{"Stats", func(s *server) []string {
		return []string{"sync_full:" + strconv.Itoa(s.fullSyncs), "evicted_keys:" + strconv.Itoa(s.evicted)}
	}},
	{"Replication", func(s *server) []string {
		secondOffset, backlog := "-1", "0"
		if s.replID2 != noID {
			secondOffset = "1"
		}
		if s.hasBacklog {
			backlog = "1"
		}
		return []string{
			"role:" + s.role("slave"), "master_replid:" + s.replID, "master_replid2:" + s.replID2,
			"second_repl_offset:" + secondOffset, "repl_backlog_active:" + backlog,
		}
	}},
	{"Commandstats", func(s *server) (fields []string) {
		for _, name := range slices.Sorted(maps.Keys(s.calls)) {
			fields = append(fields, fmt.Sprintf("cmdstat_%s:calls=%d,usec=0,usec_per_call=0.00,rejected_calls=0,failed_calls=0", name, s.calls[name]))
		}
		return fields
	}},
	{"Cluster", func(*server) []string { return []string{"cluster_enabled:0"} }},
}

func info(s *session, args []string) reply {
	asked := "default"
	if len(args) > 0 {
		asked = strings.ToLower(args[0])
	}
	var sections []string
	for _, section := range infoSections {
		usual := section.title != "Commandstats"
		if asked == "all" || asked == "everything" || asked == "default" && usual || strings.EqualFold(asked, section.title) {
			sections = append(sections, "# "+section.title+"\r\n"+strings.Join(append(section.fields(s.server), ""), "\r\n"))
		}
	}
	return bulk(strings.Join(sections, "\r\n"))
}

func config(s *session, args []string) reply {
	switch words := strings.ToLower(strings.Join(args, " ")); {
	case words == "resetstat":
		s.evicted, s.fullSyncs = 0, 0
		clear(s.calls)
		s.calls["config|resetstat"]++
	case words == "get maxmemory-policy":
		return bulks([]string{"maxmemory-policy", s.policy})
	case strings.HasPrefix(words, "set maxmemory-policy "):
		s.policy = strings.Clone(args[2])
	default:
		return failure("ERR the simulator has no CONFIG " + words)
	}
	return okReply
}
