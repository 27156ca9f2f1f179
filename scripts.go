package redlock

// The Lua scripts, and the keys and arguments that they take. lua/state.lua
// describes the call; answer.go reads the replies.

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"strconv"
	"sync"
	"time"
)

//go:embed lua/*.lua
var luaFiles embed.FS

func lua(names ...string) string {
	var source []byte
	for _, name := range names {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, text...)
	}
	return string(source)
}

var (
	vetScript  = lua("vet")
	listScript = lua("list")
	// Lua builds every function anew on each call, so those that the usual
	// batch does not need are wrapped in one that it does not call.
	batchScript = lua("state") +
		"local function loadGeneral()\n" + lua("value", "side", "seats", "holds", "queue", "locking", "admin") + "end\n" +
		lua("batch")
)

// reserved begins the name of every key that is not a lock's own.
const reserved = "_redlock:"

func stateKey(prefix string) string { return prefix + reserved + "fences" }

// arg is a string or an int64, in the form that redigo takes. Converting to it
// allocates, so each is converted once, for all nodes and rounds.
type arg = any

// The verbs of lua/locking.lua and lua/admin.lua.
const (
	verbTry       = "try"
	verbWait      = "wait"
	verbTake      = "take"
	verbQueue     = "queue "
	verbConfirm   = "confirm"
	verbSpread    = "spread"
	verbRelease   = "release"
	verbGiveBack  = "giveback"
	verbHold      = "hold"
	verbResume    = "resume "
	verbRestore   = "restore "
	verbInspect   = "inspect"
	verbRevoke    = "revoke "
	verbProbe     = "probe"
	verbBootstrap = "bootstrap "
)

// bucketCount bounds the fence marks on a node. It and bucketOf are part of the
// stored format: every client must find a name's mark in the same field.
const bucketCount = 4096

func bucketOf(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) % bucketCount }

var bucketArgs = sync.OnceValue(func() *[bucketCount]arg {
	var fields [bucketCount]arg
	for i := range fields {
		fields[i] = strconv.FormatInt(int64(bucketCount+i), 16)[1:]
	}
	return &fields
})

// target is the names that an operation acts on. It must not be copied once it is set.
type target struct {
	keys    []arg // The lock keys, then the side keys.
	buckets arg
	small   bool // Its operations are a few hundred bytes at most.
	inline  [2]arg
}

func (t *target) set(prefix string, names ...string) {
	t.keys = t.inline[:0]
	for _, name := range names {
		t.keys = append(t.keys, prefix+name)
	}
	for _, name := range names {
		t.keys = append(t.keys, prefix+reserved+"n:"+name)
	}
	if len(names) == 1 {
		t.buckets, t.small = bucketArgs()[bucketOf(names[0])], len(prefix)+len(names[0]) <= 256
		return
	}
	var packed []byte
	for _, name := range names {
		packed = appendHex(packed, uint64(bucketOf(name)), 3)
	}
	t.buckets = string(packed)
}

func newTarget(prefix, name string) *target {
	t := new(target)
	t.set(prefix, name)
	return t
}

// operation is one entry of a batch.
type operation struct {
	target              *target
	verb, value, number arg
	spreadTo            nodeSet // Where a confirm goes as a spread.
	heavy               bool    // It is known to leave the script's fast path.

	// What a node's plain yes means, for an acquire or a renewal.
	validity time.Duration
	fence    uint64
	slot     int
	grants   bool // The mark was below fence.
}

// adminOp is an operation without an owner.
func adminOp(t *target, verb string, number int64) operation {
	return operation{target: t, verb: verb, value: "", number: number, heavy: true}
}

// weight is the operation's cost on a server, in plain acquires.
func (op *operation) weight() int {
	const generalCost = 4
	if op.heavy {
		return generalCost * len(op.target.keys) / 2
	}
	return len(op.target.keys) / 2
}

// sharedArgs are those that many batches of a client have in common.
type sharedArgs struct {
	script, state, guard, ttl arg
	probe                     *target
}

func newSharedArgs(config Config) sharedArgs {
	digest := sha1.Sum([]byte(batchScript))
	return sharedArgs{
		script: hex.EncodeToString(digest[:]),
		state:  stateKey(config.Prefix),
		guard:  fmt.Sprint(milliseconds(config.RestartGuard)),
		ttl:    milliseconds(config.TTL),
		probe:  newTarget(config.Prefix, reserved+"probe"),
	}
}

// lifeArg is a key's life as an argument.
func (c *Client) lifeArg(life time.Duration) arg {
	if life == c.config.TTL {
		return c.shared.ttl
	}
	return milliseconds(life)
}

// encodeBatch appends the arguments of EVALSHA for the node with that index.
func (s *sharedArgs) encodeBatch(args []arg, rounds []*round, index int, record arg, mayBeGuarded bool) []arg {
	args = append(args, s.script, nil, s.state)
	for _, r := range rounds {
		args = append(args, r.target.keys[:len(r.target.keys)/2]...)
	}
	for _, r := range rounds {
		args = append(args, r.target.keys[len(r.target.keys)/2:]...)
	}
	args[1] = len(args) - 2
	guard := arg("0")
	if mayBeGuarded {
		guard = s.guard
	}
	args = append(args, record, guard)
	for _, r := range rounds {
		verb := r.verb
		if r.spreadTo.has(index) {
			verb = verbSpread
		}
		args = append(args, verb, r.value, r.number, r.target.buckets)
	}
	return args
}
