package node

// What a server says of itself, and whether that makes it an independent master.

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Facts is what HELLO and INFO tell. A field that they leave out is zero.
type Facts struct {
	Server      string // "redis", "valkey" or "miniredis"
	Version     string
	Role        string // "master" or "replica"
	Mode        string // "standalone", "cluster" or "sentinel"
	RunID       string // Changes with each start.
	PromotedID  string // master_replid2: the history it followed before it became a master.
	TellsUptime bool
	Uptime      time.Duration // A lower bound.
	Policy      string        // maxmemory_policy
	Evicted     int64
	Endpoint    string // The IP address and port, unless TLS may route it to several servers.
}

// CanEvict reports whether the server may drop keys to free memory.
func (f Facts) CanEvict() bool { return f.Policy != "" && f.Policy != "noeviction" }

// Independent returns an incurable error unless the server is a standalone master.
func (f Facts) Independent() error {
	switch {
	case f.Mode == "cluster":
		return Incurable(errors.New("runs in cluster mode: shards of a Redis Cluster are not nodes; give independent standalone masters"))
	case f.Mode == "sentinel":
		return Incurable(errors.New("is a Sentinel: give the addresses of independent masters"))
	case f.Role == "replica":
		return Incurable(errors.New("is a replica: give the address of an independent master"))
	}
	return nil
}

// Facts asks the server about itself. Commands that it denies or lacks only leave gaps.
func (c *Conn) Facts() (Facts, error) {
	fields := map[string]string{}
	c.wire.wary = true
	defer func() { c.wire.wary = false }()
	reply, err := c.Do("HELLO", 2)
	hello, isList := reply.([]any)
	if !isList && !isDenial(err) {
		return Facts{}, cmp.Or(err, errNotRedis)
	}
	for i := 0; i+1 < len(hello); i += 2 {
		name, _ := redis.String(hello[i], nil)
		fields[name], _ = redis.String(hello[i+1], nil)
	}
	info, err := redis.String(c.Do("INFO"))
	if err != nil && !isDenial(err) {
		return Facts{}, err
	}
	for line := range strings.Lines(info) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), ":"); found {
			fields[name] = value
		}
	}
	facts := parseFacts(fields)
	if _, secured := c.wire.Conn.(*tls.Conn); !secured {
		if remote, ok := c.raw.RemoteAddr().(*net.TCPAddr); ok {
			facts.Endpoint = remote.String()
		}
	}
	return facts, nil
}

func isDenial(err error) bool {
	return hasCode(err, "NOPERM") || hasCode(err, "ERR") || hasCode(err, "NOPROTO")
}

func parseFacts(fields map[string]string) Facts {
	facts := Facts{
		Server:     cmp.Or(fields["server"], "redis"),
		Version:    cmp.Or(fields["valkey_version"], fields["redis_version"], fields["version"]),
		Role:       strings.Replace(fields["role"], "slave", "replica", 1),
		Mode:       cmp.Or(fields["redis_mode"], fields["server_mode"], fields["mode"]),
		RunID:      identifier(fields["run_id"]),
		PromotedID: identifier(fields["master_replid2"]),
		Policy:     fields["maxmemory_policy"],
	}
	if fields["cluster_enabled"] == "1" {
		facts.Mode = "cluster"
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
