package node

// What a server says of itself, and whether that makes it a master.

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Facts is what HELLO and INFO tell. A field that they leave out is zero.
type Facts struct {
	Server        string // "redis", "valkey" or "miniredis"
	Version       string
	Role          string // "master" or "replica"
	Mode          string // "standalone", "cluster" or "sentinel"
	RunID         string // Changes with each start.
	PromotedID    string // master_replid2: the history it followed before it became a master.
	ReplicationID string // master_replid, which also changes on a healthy master.
	ShowsHistory  bool   // It has master_replid2, if only as zeros.
	TellsUptime   bool
	Uptime        time.Duration // A lower bound.
	Policy        string        // maxmemory_policy
	Evicted       int64
	Swaps         int64  // Calls of SWAPDB and REPLICAOF. Sentinels can promote a master anew, with no other sign.
	Flushed       bool   // It shows a flush or a swap, or that its counts were reset.
	Repointed     bool   // It shows that it was told to follow a master, or to stop.
	TookSlots     bool   // In a Cluster: it may have been given slots, or have lost keys to another shard.
	Group         string // See Conn.
	HasField      bool   // See Conn.Facts.
	Endpoint      string // The IP address and port, unless TLS may route it to several servers.
}

// CanEvict reports whether the server may drop keys to free memory.
func (f Facts) CanEvict() bool { return f.Policy != "" && f.Policy != "noeviction" }

// Usable returns an incurable error unless the server is a master.
func (f Facts) Usable() error {
	switch {
	case f.Mode == "sentinel":
		return Incurable(errors.New("is a Sentinel: add the name of its master, as in redis://host:26379?master_name=mymaster"))
	case f.Role == "replica":
		return Incurable(errors.New("is a replica: give the address of an independent master, or list its Sentinels and add master_name"))
	case f.Role != "master" && f.Role != "":
		return Incurable(fmt.Errorf("has the role %.40q, and only a master votes: give the address of an independent master", f.Role))
	}
	return nil
}

// Facts asks the server about itself, in one round trip. Commands that it denies or
// lacks only leave gaps. HasField says whether the hash had that field before the rest was read.
func (c *Conn) Facts(hash, field string) (Facts, error) {
	c.wire.wary = true
	defer func() { c.wire.wary = false }()
	commands := []redis.Args{{"HELLO", 2}, {"HMGET", hash, field}, {"INFO"}, {"INFO", "commandstats"}}
	if c.Group == ClusterGroup {
		commands = append(commands, redis.Args{"CLUSTER", "INFO"})
	}
	replies, err := c.doAll(commands...)
	if err != nil {
		return Facts{}, err
	}
	hello, isList := replies[0].value.([]any)
	if !isList && !isDenial(replies[0].err) {
		return Facts{}, cmp.Or(replies[0].err, errNotRedis)
	}
	fields := map[string]string{}
	for i := 0; i+1 < len(hello); i += 2 {
		name, _ := redis.String(hello[i], nil)
		fields[name], _ = redis.String(hello[i+1], nil)
	}
	info, err := redis.String(replies[2].value, replies[2].err)
	if err != nil && !isDenial(err) {
		return Facts{}, err
	}
	addFields(fields, info)
	for _, more := range replies[3:] {
		text, _ := redis.String(more.value, nil)
		addFields(fields, text)
	}
	facts := parseFacts(fields)
	if facts.Mode == "cluster" && c.Group == "" {
		return Facts{}, errCluster
	} else if isRedirect(replies[1].err) {
		return Facts{}, replies[1].err
	}
	facts.TookSlots, facts.Group = facts.TookSlots || c.found.tookOver, c.Group
	stored, _ := redis.ByteSlices(replies[1].value, nil)
	facts.HasField = len(stored) == 1 && stored[0] != nil
	if _, secured := c.wire.Conn.(*tls.Conn); !secured {
		if remote, ok := c.raw.RemoteAddr().(*net.TCPAddr); ok {
			facts.Endpoint = remote.String()
		}
	}
	return facts, nil
}

// ParseInfo returns the facts in some sections of INFO.
func ParseInfo(info string) Facts {
	fields := map[string]string{}
	addFields(fields, info)
	return parseFacts(fields)
}

func addFields(fields map[string]string, info string) {
	for line := range strings.Lines(info) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), ":"); found {
			fields[name] = value
		}
	}
}

func isDenial(err error) bool {
	return hasCode(err, "NOPERM") || hasCode(err, "ERR") || hasCode(err, "NOPROTO")
}

// harmless are the subcommands of CLUSTER that only read, or that make a Cluster. Any other may have
// moved a slot, also one that a later version adds.
var harmless = strings.Fields(`addslots addslotsrange count-failure-reports countkeysinslot getkeysinslot getslotmigrations help info keyslot
	links meet myid myshardid nodes replicas replicate saveconfig set-config-epoch shards slaves slot-stats slots`)

func parseFacts(fields map[string]string) Facts {
	facts := Facts{
		Server:        cmp.Or(fields["server"], "redis"),
		Version:       cmp.Or(fields["valkey_version"], fields["redis_version"], fields["version"]),
		Role:          strings.Replace(fields["role"], "slave", "replica", 1),
		Mode:          cmp.Or(fields["redis_mode"], fields["server_mode"], fields["mode"]),
		RunID:         identifier(fields["run_id"]),
		PromotedID:    identifier(fields["master_replid2"]),
		ReplicationID: fields["master_replid"],
		ShowsHistory:  fields["master_replid2"] != "",
		Policy:        fields["maxmemory_policy"],
	}
	calls := func(commands ...string) (sum int64) {
		for _, command := range commands {
			digits, _, _ := strings.Cut(strings.TrimPrefix(fields["cmdstat_"+command], "calls="), ",")
			count, _ := strconv.ParseInt(cmp.Or(digits, "0"), 10, 64) // One that was never called has no line.
			sum += count
		}
		return sum
	}
	facts.Swaps = calls("swapdb", "replicaof", "slaveof")
	facts.Flushed = calls("flushall", "flushdb", "swapdb", "config|resetstat") > 0
	facts.Repointed = calls("replicaof", "slaveof", "failover") > 0
	if fields["cluster_enabled"] == "1" {
		facts.Mode = "cluster"
	}
	if facts.Mode == "cluster" {
		// We have just called CLUSTER NODES. A server that does not count that, such as Redis 6.2, or that
		// denies CLUSTER INFO, cannot show that it was not promoted.
		hidden := calls("cluster|nodes") == 0 || fields["cluster_state"] == ""
		facts.Repointed = facts.Repointed || hidden || calls("cluster|failover") > 0 ||
			cmp.Or(fields["cluster_stats_messages_auth-req_sent"], "0") != "0"
		facts.TookSlots = calls("migrate", "restore-asking") > 0
		for field := range fields {
			command, ofCluster := strings.CutPrefix(field, "cmdstat_cluster|")
			facts.TookSlots = facts.TookSlots || ofCluster && !slices.Contains(harmless, command) && calls("cluster|"+command) > 0
		}
	}
	if evicted, err := strconv.ParseInt(fields["evicted_keys"], 10, 64); err == nil {
		facts.Evicted = evicted
		if facts.Server != "miniredis" {
			facts.Policy = cmp.Or(facts.Policy, "unknown")
		}
	}
	// Uptime is a difference of whole seconds: it can read one too many, or be negative.
	if seconds, err := strconv.ParseInt(fields["uptime_in_seconds"], 10, 33); err == nil {
		facts.TellsUptime, facts.Uptime = true, time.Duration(max(seconds-1, 0))*time.Second
	}
	return facts
}

// identifier returns id, or "" for the zeros that stand for none.
func identifier(id string) string {
	if strings.Trim(id, "0") == "" {
		return ""
	}
	return strings.ReplaceAll(id, " ", "_")
}
