// One life of a Redis server, and how it dispatches commands. It has those that
// the client, its scripts and an operator use, and answers them as Redis 7.0 does.

package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	lua "github.com/yuin/gopher-lua"
)

const noEviction = "noeviction"

type server struct {
	world   *World
	clock   *Clock
	runID   string
	started time.Duration // By its wall clock.
	now     time.Duration // Read once for each command, so it stands still in a script.
	hung    bool
	dead    bool

	data        *dataset
	scripts     map[string]*lua.FunctionProto // By digest.
	subscribers []*session
	policy      string
	evicted     int
	calls       map[string]int // By command, in lower case.
	replication
}

func (n *Node) newServer(uptime time.Duration) *server {
	w := n.world
	_, now := n.clock.Read()
	return &server{
		world: w, clock: n.clock, runID: w.newID(), started: now - uptime,
		data: new(dataset), scripts: map[string]*lua.FunctionProto{}, policy: w.opts.Policy, calls: map[string]int{},
		replication: replication{replID: w.newID(), replID2: noID},
	}
}

func (s *server) removeExpired() {
	_, now := s.clock.Read()
	for _, db := range s.data {
		maps.DeleteFunc(db, func(_ string, e *entry) bool { return e.expired(now) })
	}
}

func (s *server) evict() error {
	if s.policy == noEviction {
		return errors.New("the node cannot evict: its maxmemory-policy is noeviction")
	}
	s.removeExpired()
	for _, db := range s.data {
		for key, e := range db {
			if e.expires != 0 || strings.HasPrefix(s.policy, "allkeys") {
				delete(db, key)
				s.evicted++
			}
		}
	}
	return nil
}

// A session is what a server knows of one connection.
type session struct {
	*server
	db       int
	channels []string
	patterns []string
	push     func(message reply)
}

type command struct {
	name        string
	run         func(s *session, args []string) reply
	least, most int // Arguments.
	flags       commandFlags
}

type commandFlags uint8

const (
	writes commandFlags = 1 << iota
	notInScripts
	whileSubscribed
)

const many = 1 << 30

// commands is indexed by name, in upper and in lower case.
var commands = map[string]*command{}

func init() {
	for _, c := range []*command{
		{"ping", ping, 0, 0, whileSubscribed},
		{"hello", hello, 0, 1, notInScripts},
		{"auth", auth, 1, 2, notInScripts},
		{"info", info, 0, 1, 0},
		{"time", serverTime, 0, 0, 0},
		{"config", config, 1, 3, notInScripts},
		{"replicaof", replicaOf, 2, 2, notInScripts},

		{"script", script, 1, 2, notInScripts},
		{"eval", eval, 2, many, notInScripts},
		{"evalsha", evalSHA, 2, many, notInScripts},

		{"subscribe", subscribe, 1, many, notInScripts | whileSubscribed},
		{"psubscribe", psubscribe, 1, many, notInScripts | whileSubscribed},
		{"publish", publish, 2, 2, 0},
		{"pubsub", pubsub, 1, many, 0},

		{"select", selectDB, 1, 1, notInScripts},
		{"swapdb", swapDB, 2, 2, writes},
		{"flushall", flushAll, 0, 1, writes},
		{"flushdb", flushDB, 0, 1, writes},
		{"dbsize", dbSize, 0, 0, 0},
		{"keys", keys, 1, 1, 0},
		{"scan", scan, 1, many, 0},
		{"exists", exists, 1, many, 0},
		{"type", typeOf, 1, 1, 0},
		{"del", del, 1, many, writes},
		{"pttl", pttl, 1, 1, 0},
		{"pexpire", pexpire, 2, 2, writes},
		{"persist", persist, 1, 1, writes},
		{"dump", dump, 1, 1, 0},
		{"restore", restore, 3, 4, writes},

		{"get", on(stringKind, get), 1, 1, 0},
		{"getrange", on(stringKind, getRange), 3, 3, 0},
		{"mget", mget, 1, many, 0},
		{"set", set, 2, many, writes},

		{"hget", on(hashKind, hget), 2, 2, 0},
		{"hmget", on(hashKind, hmget), 2, many, 0},
		{"hlen", on(hashKind, hlen), 1, 1, 0},
		{"hkeys", on(hashKind, hkeys), 1, 1, 0},
		{"hgetall", on(hashKind, hgetAll), 1, 1, 0},
		{"hscan", on(hashKind, hscan), 2, many, 0},
		{"hset", on(hashKind, hset), 3, many, writes},
		{"hdel", on(hashKind, hdel), 2, many, writes},

		{"zcard", on(zsetKind, zcard), 1, 1, 0},
		{"zrange", on(zsetKind, zrange), 3, 3, 0},
		{"zlexcount", on(zsetKind, zlexCount), 3, 3, 0},
		{"zrangebylex", on(zsetKind, zrangeByLex), 3, 6, 0},
		{"zrevrangebylex", on(zsetKind, zrevRangeByLex), 3, 6, 0},
		{"zadd", on(zsetKind, zadd), 3, many, writes},
		{"zrem", on(zsetKind, zrem), 2, many, writes},
		{"zremrangebylex", on(zsetKind, zremRangeByLex), 3, 3, writes},
	} {
		commands[c.name], commands[strings.ToUpper(c.name)] = c, c
	}
}

// run answers a command from a client.
func (s *session) run(words []string) reply {
	_, s.now = s.clock.Read()
	return s.dispatch(words, false)
}

func (s *session) dispatch(words []string, inScript bool) reply {
	c, args := commands[words[0]], words[1:]
	if c == nil {
		c = commands[strings.ToLower(words[0])]
	}
	switch {
	case c == nil:
		return failure(fmt.Sprintf("ERR unknown command '%s': the simulator lacks it", words[0]))
	case len(args) < c.least || len(args) > c.most:
		return wrongArguments(c.name)
	case inScript && c.flags&notInScripts != 0:
		return failure("ERR This Redis command is not allowed from script")
	case s.subscriptions() > 0 && c.flags&whileSubscribed == 0:
		return failure(fmt.Sprintf("ERR Can't execute '%s' on a subscribed connection", c.name))
	case s.isReplica && c.flags&writes != 0:
		return failure("READONLY You can't write against a read only replica.")
	}
	s.calls[c.name]++
	return c.run(s, args)
}

func wrongArguments(command string) reply {
	return failure(fmt.Sprintf("ERR wrong number of arguments for '%s' command", command))
}

// end forgets a session whose connection is over.
func (s *session) end() {
	s.subscribers = slices.DeleteFunc(s.subscribers, func(other *session) bool { return other == s })
}
