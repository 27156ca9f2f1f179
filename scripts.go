package redlock

// The Lua scripts, and the keys and arguments that they take. lua/state.lua
// describes the call; answer.go reads the replies.

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"strings"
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
	vetScript   = lua("vet")
	listScript  = lua("list")
	batchScript = strings.Replace(lua("state", "batch"), "-- GENERAL OPERATIONS",
		lua("value", "side", "seats", "holds", "queue", "locking", "admin"), 1)
)

// reserved begins the name of every key that is not a lock's own.
const reserved = "_redlock:"

func stateKey(prefix string) string { return prefix + reserved + "fences" }

// arg is a string, bytes or an integer, in the form that redigo takes. Converting to it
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
const (
	bucketCount  = 4096
	bucketDigits = 3
)

func bucketOf(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) % bucketCount }

var bucketArgs = sync.OnceValue(func() *[bucketCount]arg {
	var fields [bucketCount]arg
	for i := range fields {
		fields[i] = string(appendHex(nil, uint64(i), bucketDigits))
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
		packed = appendHex(packed, uint64(bucketOf(name)), bucketDigits)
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
	target            *target
	verb, value, life arg
	entry             [1 + bucketDigits + fenceDigits]byte // In the plan; see seal.
	spreadTo          nodeSet                              // Where a confirm goes as a spread.
	heavy             bool                                 // It is known to leave the script's fast path.

	// What a node's plain yes means, for an acquire or a renewal.
	validity time.Duration
	fence    uint64 // For a release, the one to hand on.
	slot     int
	grants   bool // The mark was below fence.
}

// adminOp is an operation without an owner.
func adminOp(t *target, verb string, life int64) operation {
	return operation{target: t, verb: verb, value: "", life: life, heavy: true}
}

// The codes of the plan that the encoder tells apart.
const (
	codeFull    = '*'
	codeRelease = 'r'
)

// seal fills in the operation's entry in the plan, once for all nodes.
func (op *operation) seal() {
	code := byte(codeFull)
	if verb, _ := op.verb.(string); len(op.target.keys) == 2 {
		switch verb {
		case verbTry:
			code = 'y'
		case verbWait, verbTake, verbConfirm, verbRelease:
			code = verb[0]
		}
	}
	buckets, _ := op.target.buckets.(string)
	appendDecimal(append(append(op.entry[:0], code), buckets[:bucketDigits]...), op.fence, fenceDigits)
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
	script, state, guardLength, ttl arg
	probe                           *target
}

func newSharedArgs(config Config) sharedArgs {
	digest := sha1.Sum([]byte(batchScript))
	return sharedArgs{
		script:      hex.EncodeToString(digest[:]),
		state:       stateKey(config.Prefix),
		guardLength: fmt.Sprint(milliseconds(config.RestartGuard)),
		ttl:         milliseconds(config.TTL),
		probe:       newTarget(config.Prefix, reserved+"probe"),
	}
}

// lifeArg is a key's life as an argument.
func (c *Client) lifeArg(life time.Duration) arg {
	if life == c.config.TTL {
		return c.shared.ttl
	}
	return milliseconds(life)
}

// batchEncoder makes the arguments of EVALSHA for one node.
type batchEncoder struct {
	*sharedArgs
	index  int
	record arg    // Written only while no batch can be encoded.
	plan   []byte // Reused once the batch before has been written.
}

func (e *batchEncoder) encode(args []arg, rounds []*round, mayBeGuarded bool) []arg {
	args = append(args, e.script, nil, e.state)
	for _, r := range rounds {
		args = append(args, r.target.keys[:len(r.target.keys)/2]...)
	}
	for _, r := range rounds {
		args = append(args, r.target.keys[len(r.target.keys)/2:]...)
	}
	args[1] = len(args) - 2
	guard := arg("0")
	if mayBeGuarded {
		guard = e.guardLength
	}
	args = append(args, e.record, guard, nil, nil)
	planAt := len(args) - 2
	var briefLife arg
	e.plan = e.plan[:0]
	for _, r := range rounds {
		code, verb := r.entry[0], r.verb
		switch {
		case r.spreadTo.has(e.index):
			code, verb = codeFull, verbSpread
		case code == codeFull, code == codeRelease:
		case briefLife == nil:
			briefLife = r.life
		case briefLife != r.life:
			code = codeFull
		}
		e.plan = append(append(e.plan, code), r.entry[1:]...)
		args = append(args, r.value)
		if code == codeFull {
			args = append(args, verb, r.life, r.target.buckets)
		}
	}
	args[planAt], args[planAt+1] = e.plan, briefLife
	return args
}
