package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/lab/cluster"
)

// A twin is a simulated node and a real one, which must answer alike.
type twin struct {
	*testing.T
	simulated *Node
	genuine   *cluster.Node
}

func newTwin(t *testing.T) twin {
	if _, err := cluster.ServerBinary(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	c, err := cluster.Start(1, cluster.Options{Real: true})
	must(t, err)
	w := New(1, Options{})
	t.Cleanup(func() {
		w.Close()
		must(t, c.Close())
	})
	return twin{t, w.Node(0), c.Node(0)}
}

type doFunc func(cmd string, args ...any) (any, error)

func (t twin) agree(what string, observe func(doFunc) string) {
	t.Helper()
	if got, want := observe(t.simulated.Do), observe(t.genuine.Do); got != want {
		t.Fatalf("%s: the simulator gave %s, and the real server %s", what, got, want)
	}
}

// describe leaves out what differs between real servers too: the wording of
// errors, the order of keys and fields, and the milliseconds that a test takes.
func describe(do doFunc, words ...string) string {
	value, err := do(words[0], redis.Args{}.AddFlat(words[1:])...)
	if _, refused := errors.AsType[redis.Error](err); refused {
		return "an error"
	}
	switch words[0] {
	case "KEYS", "HKEYS", "HGETALL":
		texts, _ := redis.Strings(value, err)
		slices.Sort(texts)
		return fmt.Sprintf("%q", texts)
	case "PTTL":
		if left, _ := redis.Int(value, err); left > 0 {
			return fmt.Sprint((left+500_000)/1_000_000, " thousand seconds")
		}
	}
	return fmt.Sprintf("%#v %v", value, err)
}

// scanAll follows a cursor to its end.
func scanAll(do doFunc, cmd string, before, after redis.Args) string {
	var all []string
	for cursor := "0"; ; {
		var page []string
		values, err := redis.Values(do(cmd, slices.Concat(before, redis.Args{cursor}, after)...))
		if err == nil {
			_, err = redis.Scan(values, &cursor, &page)
		}
		if all = append(all, page...); err != nil || cursor == "0" {
			slices.Sort(all)
			return fmt.Sprintf("%q %t", slices.Compact(all), err == nil)
		}
	}
}

func TestRandomCommandsAreAnsweredAsByRedis(t *testing.T) {
	twin, random := newTwin(t), rand.New(rand.NewPCG(1, 1))
	choices := map[string][]string{
		"key":   {"a", "b", "ab", "c*", "d", "e"},
		"word":  {"", "m", "ma", "mb", "n", "o~"},
		"bound": {"-", "+", "[m", "(m", "[mb", "(n", "[", "m"},
		"index": {"0", "1", "2", "-1", "9", "x"},
		"life":  {"1000000", "2000000", "3000000", "0", "1e+6", "01"},
		"glob":  {"*", "a*", "?", "[a-c]*", "[^a]", `c\*`, "m?", "*b"},
		"db":    {"0", "1", "99"},
	}
	forms := strings.Split("SET key word,SET key word NX PX life,SET key word PX life,SET key word XX KEEPTTL,GET key,"+
		"MGET key key,GETRANGE key 0 index,DEL key key,DEL key key key,EXISTS key key,TYPE key,PTTL key,PEXPIRE key life,PERSIST key,"+
		"KEYS glob,DBSIZE,HSET key word word word word,HSET key word word word,HGET key word,HMGET key word word,HDEL key word word,"+
		"HLEN key,HKEYS key,HGETALL key,ZADD key 0 word 0 word 0 word,ZREM key word,ZCARD key,ZRANGE key index index,"+
		"ZLEXCOUNT key bound bound,ZRANGEBYLEX key bound bound,ZRANGEBYLEX key - bound LIMIT 0 index,"+
		"ZREVRANGEBYLEX key bound bound LIMIT 1 index,ZREMRANGEBYLEX key bound bound,SELECT db,SWAPDB db db,"+
		"PUBLISH word word,PUBSUB NUMSUB word,GET,PING", ",")
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	for i := range 4000 {
		words := strings.Fields(pick(forms))
		if i%500 == 499 {
			words = []string{pick([]string{"FLUSHALL", "FLUSHDB"})}
		}
		for j, word := range words {
			if choices[word] != nil {
				words[j] = pick(choices[word])
			}
		}
		if i%3 == 0 && !slices.Contains([]string{"KEYS", "HKEYS", "HGETALL", "PTTL", "SELECT"}, words[0]) {
			words = append([]string{"EVAL", "return redis.call(unpack(ARGV))", "0"}, words...)
		}
		twin.agree(fmt.Sprintf("command %d, %q", i, words), func(do doFunc) string { return describe(do, words...) })
		if i%20 == 0 {
			key, options := pick(choices["key"]), redis.Args{"MATCH", pick(choices["glob"]), "COUNT", 2}
			twin.agree(fmt.Sprint("scans with ", options), func(do doFunc) string {
				return scanAll(do, "SCAN", nil, options.Add("TYPE", "string")) + scanAll(do, "HSCAN", redis.Args{key}, options)
			})
		}
	}
}

func TestBackupIsRestoredAsByRedis(t *testing.T) {
	twin := newTwin(t)
	run := func(commands ...string) {
		for _, command := range commands {
			twin.agree(command, func(do doFunc) string { return describe(do, strings.Fields(command)...) })
		}
	}
	run("SET a old PX 2000000", "HSET b f old", "ZADD c 0 old")
	var restores []func() error
	for _, n := range []cluster.Commander{twin.simulated, twin.genuine} {
		backup, err := cluster.Dump(n)
		must(t, err)
		restores = append(restores, func() error { return backup.Restore(n) })
	}
	run("SET a new", "HSET b g new", "DEL c", "SET d new", "DUMP e", "RESTORE a 0 junk", "RESTORE e 0 junk")
	must(t, errors.Join(restores[0](), restores[1]()))
	run("KEYS *", "GET a", "PTTL a", "HGETALL b", "PTTL b", "ZRANGE c 0 -1")
	if value, _ := redis.String(twin.genuine.Do("GET", "a")); value != "old" {
		t.Errorf("got %q, want the old value", value)
	}
}

func TestScriptsRunAsInRedis(t *testing.T) {
	twin := newTwin(t)
	for _, script := range []string{
		"leak = 1", "return missing", "return os.time()", "return (", "return redis.call('GET', {})", "error('x')",
		"return {1, 2.9, 'a', true, false, {KEYS[1], ARGV[1]}, nil, 3}",
		"return {tostring(1790000000123456), 1e14 .. '', 'a' .. 0.1 .. 12345678901234 .. -3, table.concat({2^53, 'b'}, ':')}",
		"return {string.format('%d %013.0f %s', 1790000000123456, 42, 'x'), tonumber('1e3'), tonumber('010'), tonumber('ff', 16)}",
		"return {tonumber('') == nil, tonumber('x') == nil, tonumber(false) == nil, ('abc'):sub(-2)}",
		"redis.call('SET', KEYS[1], 1790000000123456) return redis.call('GET', KEYS[1])",
		"return {redis.call('SET', KEYS[1], 'v').ok, redis.pcall('HLEN', KEYS[1]).err:sub(1, 9), redis.call('GET', 'none') == false}",
		"return {pcall(redis.call, 'HLEN', KEYS[1]) == false, redis.sha1hex('a')}",
		"local t = {} for i = 1, 2 do t[i] = {string.match('a1b2', '(%l)(%d)', i), ('a'):match('b') == nil, string.match('a1', '(%l)(%d)')} end return t",
		"return redis.error_reply('WRONGTYPE x')", "return redis.status_reply('FINE')", "return redis.call('SUBSCRIBE', 'a')",
		"local t = {} for i = 1, 7000 do t[i] = 'k' end return redis.call('EXISTS', unpack(t))",
		"local t = {} for i = 1, 9000 do t[i] = 'k' end return redis.call('EXISTS', unpack(t))",
	} {
		twin.agree(script, func(do doFunc) string { return describe(do, "EVAL", script, "1", "key", "arg") })
	}
}

// traces lists what INFO shows of a server's past.
func traces(do doFunc) string {
	usual, _ := redis.String(do("INFO"))
	commands, _ := redis.String(do("INFO", "commandstats"))
	var found []string
	for _, trace := range []string{"role:master", "master_replid2:" + noID, "sync_full:0", "repl_backlog_active:0", "cmdstat_"} {
		found = append(found, fmt.Sprint(trace, " ", strings.Contains(usual, trace)))
	}
	for _, trace := range []string{"cmdstat_flushall:calls=1,", "cmdstat_replicaof", "cmdstat_psync"} {
		found = append(found, fmt.Sprint(trace, " ", strings.Contains(commands, trace)))
	}
	return strings.Join(found, ", ")
}

func TestFailoversLeaveTheTracesOfRealOnes(t *testing.T) {
	twin := newTwin(t)
	type node interface {
		Restart() error
		StartReplica() error
		Promote() error
		PromoteBesideOld() error
		Resync(time.Duration) error
		StartSpare() error
		Replace() error
		PromoteUnsynced() error
		Do(cmd string, args ...any) (any, error)
	}
	command := func(cmd string, args ...any) func(node) error {
		return func(n node) error {
			_, err := n.Do(cmd, args...)
			return err
		}
	}
	for i, step := range []func(node) error{
		command("FLUSHALL"), node.StartReplica, node.Promote, command("CONFIG", "RESETSTAT"), node.Restart,
		command("REPLICAOF", "127.0.0.1", "0"), command("REPLICAOF", "NO", "ONE"), node.StartReplica,
		func(n node) error { return n.Resync(0) }, node.StartSpare, node.Replace, node.StartSpare, node.PromoteUnsynced, node.PromoteBesideOld,
	} {
		must(t, errors.Join(step(twin.simulated), step(twin.genuine)))
		twin.agree(fmt.Sprint("step ", i), traces)
	}
}

func TestStrictNumbersRefusesANumberInACommand(t *testing.T) {
	w := New(1, Options{StrictNumbers: true})
	defer w.Close()
	if _, err := w.Node(0).Do("EVAL", "return redis.call('PEXPIRE', 'a', 100)", 0); err == nil {
		t.Error("the number was accepted")
	}
	_, err := w.Node(0).Do("EVAL", "return redis.call('PEXPIRE', 'a', '100')", 0)
	must(t, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
