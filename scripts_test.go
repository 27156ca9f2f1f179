package redlock

// The scripts' assembly, and the agreement of the batch script's paths.

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/wire"
)

func TestScriptWithAnUnknownNameIsNotAssembled(t *testing.T) {
	for source, want := range map[string]string{
		"return LAYOUT.OWNER":    "",
		"return LAYOUT.NOTHING":  "LAYOUT.NOTHING",
		"return require('lost')": "lost.lua",
	} {
		files := fstest.MapFS{"lua/main.lua": {Data: []byte("return require('part')")}, "lua/part.lua": {Data: []byte(source)}}
		if _, err := assemble(files, "main"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
	if all := scripts(); strings.Contains(all.Batch+all.Vet+all.Convert+all.ConvertFind, "LAYOUT") {
		t.Error("a name is left in the scripts")
	}
}

// scriptedNode runs batches on a real server, under a prefix of its own.
type scriptedNode struct {
	t       *testing.T
	socket  net.Conn
	conn    redis.Conn
	encoder wire.Encoder
	mode    wire.Mode
	mayFail bool // An operation's error is a reply like any other.
}

const (
	testRecord = "2 digest"
	// exactBounds have the fast path raise each name's own mark, as the general path does.
	exactBounds = "0000000000000000" + "0000000000000000" + "9000000000000000"
	// generalPrefix begins keys that are not their own fields, which keeps operations off the fast paths.
	generalPrefix = "~"
	sealStart     = "o~"
)

var testNames = []string{"a", "b", "c", "d", "e", "f", "g", "h"}

// dialRealServer starts a server, and returns a function that connects to it.
func dialRealServer(t *testing.T) func() net.Conn {
	if _, err := cluster.ServerBinary(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	servers, err := cluster.Start(1, cluster.Options{Real: true, NoProxy: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { servers.Close() })
	return func() net.Conn {
		socket, err := net.Dial("tcp", servers.Node(0).Addr())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { socket.Close() })
		return socket
	}
}

func newScriptedNode(t *testing.T, socket net.Conn, prefix string) *scriptedNode {
	n := &scriptedNode{t: t, socket: socket, conn: redis.NewConn(socket, time.Minute, time.Minute), mode: wire.Mode{Counts: true}}
	n.encoder = wire.Encoder{Script: scripts().BatchDigest, Prefix: prefix, Guard: 90 * time.Minute}
	n.do("SCRIPT", "LOAD", scripts().Batch)
	n.do("HSET", wire.StateKey(prefix), "record", testRecord, "~bounds", exactBounds)
	return n
}

func (n *scriptedNode) do(command string, args ...any) any {
	reply, err := n.conn.Do(command, args...)
	if err != nil {
		n.t.Fatal(err)
	}
	return reply
}

// run returns what each operation's reply means.
func (n *scriptedNode) run(ops []wire.Op) []string {
	for i := range ops {
		n.encoder.Add(&ops[i])
	}
	_, err := n.socket.Write(wire.AppendNode(n.encoder.Append(nil, time.Duration(time.Now().UnixNano())), testRecord, n.mode))
	var reply any
	if err == nil {
		reply, err = n.conn.Receive()
	}
	if err != nil {
		n.t.Fatal(err)
	}
	meanings := make([]string, len(ops))
	lists, _ := reply.([]any)
	for _, list := range lists {
		fields, _ := redis.Strings(list, nil)
		position, _ := redis.Int([]byte(fields[0]), nil)
		r, err := wire.ParseReply(fields[1:])
		if err != nil || r.Word == wire.Failed && !n.mayFail {
			n.t.Fatalf("%q: %v", fields, err)
		}
		r.Life, r.Since, r.Quiet = 0, 0, r.Quiet.Round(time.Minute)
		plain := r.Word == wire.Granted && r.Floor < r.Fence && r.Fence == ops[position-1].Value.Fence && r.Terms == wire.Terms{}
		if meanings[position-1] = ""; !plain {
			meanings[position-1] = fmt.Sprintf("%+v", *r)
		}
	}
	return meanings
}

var (
	storedTime  = regexp.MustCompile(`1\d{12}`)
	storedStamp = regexp.MustCompile(`(1\d{12})(1\d{12})(\d{11})(1\d{12})`)
	// unsteady is what depends on how the operations were divided, and has no meaning by itself.
	unsteady = regexp.MustCompile(`(id|seal|seen|letters|newest|needed|tidy)=[^ |]+ ?|1\d{12}0\d{12}(1\d{12}){2}rl2|1\d{12}rl2`)
)

// roughly replaces the times in text by how far ahead they are.
func roughly(text string) string {
	return storedStamp.ReplaceAllStringFunc(unsteady.ReplaceAllString(text, ""), func(stamp string) string {
		return storedTime.ReplaceAllStringFunc(storedStamp.ReplaceAllString(stamp, "$1 $2 $4"), func(digits string) string {
			ms, _ := strconv.ParseInt(digits, 10, 64)
			return time.Until(time.UnixMilli(ms)).Round(time.Hour / 2).String()
		})
	})
}

// field returns one of the named fields of a name's record.
func field(record, name string) string {
	if match := regexp.MustCompile(`^\*(?:[^|]* )?` + name + `=([^ |]+)`).FindStringSubmatch(record); match != nil {
		return match[1]
	}
	return ""
}

// hasTotalsOf reports whether a record has the count, weight and seal of those members, which are without their id.
func hasTotalsOf(record string, members []string) bool {
	count, used, seals := 0, 0, ""
	for _, member := range members {
		if seal, isSeal := strings.CutPrefix(member, sealStart); isSeal {
			seals += seal
		} else if seat, isSeat := strings.CutPrefix(member, "o"); isSeat {
			value, _ := wire.ParseValue(seat[:strings.LastIndex(seat, ";")+1])
			count, used = count+1, used+int(value.Weight)
		}
	}
	number := func(name string) string { return cmp.Or(field(record, name), "0") }
	return number("count") == strconv.Itoa(count) && number("used") == strconv.Itoa(used) && field(record, "seal") == seals
}

// state is all that is stored, with rough times. It checks that each record's totals are those of its seats.
func (n *scriptedNode) state() map[string]string {
	prefix, state := n.encoder.Prefix, map[string]string{}
	fields, _ := redis.StringMap(n.do("HGETALL", wire.StateKey(prefix)), nil)
	members, _ := redis.Strings(n.do("ZRANGE", wire.CrowdKey(prefix), 0, -1), nil)
	records := map[string]string{}
	for field, value := range fields {
		if key, isRecord := wire.KeyOf(field); isRecord {
			records[key] = value
		} else if len(field) == len("~fff") {
			state["mark "+field] = value
		}
	}
	for _, name := range testNames {
		record, crowd := records[prefix+name], ""
		id := field(record, "id")
		var own []string
		members = slices.DeleteFunc(members, func(member string) bool {
			rest, ours := strings.CutPrefix(member, cmp.Or(id, "none"))
			if ours {
				own = append(own, rest)
			}
			if ours && rest[0] != 'x' && !strings.HasPrefix(rest, sealStart) {
				crowd += roughly(rest) + "\n"
			}
			return ours
		})
		if !hasTotalsOf(record, own) {
			n.t.Fatalf("%s has the record %q and the crowd\n%s", name, record, crowd)
		}
		life, _ := redis.Int64(n.do("PTTL", prefix+name), nil)
		if strings.HasPrefix(record, "*") { // Its own stamp covers whatever was stored on the way.
			record = storedStamp.ReplaceAllString(record[:len(record)-1], "") + field(record, "kind")
		}
		state[name] = fmt.Sprintf("%s %v %s\n%s", n.do("GET", prefix+name), (time.Duration(life) * time.Millisecond).Round(time.Hour/2), roughly(record), crowd)
	}
	if len(members) > 0 {
		n.t.Fatalf("no record has the members %q", members)
	}
	return state
}

// differences removes what two states have in common.
func differences(a, b map[string]string) (onlyA, onlyB map[string]string) {
	for field, value := range a {
		if b[field] == value {
			delete(a, field)
			delete(b, field)
		}
	}
	return a, b
}

// author draws operations as clients send them: repeated and late ones too, but
// nothing for an attempt behind its release in the same batch.
type author struct {
	*rand.Rand
	names    []string
	attempts []wire.Op
}

func (a *author) batch() (ops []wire.Op) {
	released, fence, choice := map[wire.Owner]bool{}, 1+a.Uint64N(1e6), 0
	for range 1 + a.IntN(12) {
		if a.IntN(3) == 0 { // Otherwise it may join a run.
			fence, choice = 1+a.Uint64N(1e6), a.IntN(8)
		}
		if len(a.attempts) == 0 || choice < 3 {
			a.attempts = append(a.attempts[max(len(a.attempts)-5, 0):], a.acquire(fence))
			ops = append(ops, a.attempts[len(a.attempts)-1])
			continue
		}
		op := a.attempts[a.IntN(len(a.attempts))]
		if released[op.Value.Owner] {
			continue
		}
		switch choice {
		case 3: // Sent again.
		case 4, 5:
			op.Verb, op.Life = wire.Confirm, time.Duration(1+a.IntN(3))*time.Hour
		default:
			op.Verb, op.HandOn, released[op.Value.Owner] = wire.Release, fence, true
		}
		ops = append(ops, op)
	}
	return ops
}

func (a *author) acquire(fence uint64) wire.Op {
	op := wire.Op{
		Verb: wire.Try, Names: []string{a.names[a.IntN(len(a.names))]}, Life: time.Duration(1+a.IntN(2)) * time.Hour,
		Value: wire.Value{
			Kind:  []wire.Kind{wire.Mutex, wire.Mutex, wire.Multi, wire.Read, wire.Semaphore, wire.Election}[a.IntN(6)],
			Owner: wire.Owner{Arrival: a.Uint64N(1e12), Client: strings.Repeat("c", 32), Attempt: 1},
			Fence: fence, Weight: 1 + a.Int32N(2), Size: 4,
		},
	}
	if len(a.names) == 1 && a.IntN(8) > 0 {
		op.Value.Kind = wire.Semaphore
	}
	if a.IntN(4) == 0 {
		op.Verb = wire.Take
	}
	if op.Value.Kind == wire.Multi {
		first := a.IntN(len(testNames) - 2)
		op.Names = testNames[first : first+2+a.IntN(2)]
	}
	return op
}

// On one name, operations in a row also share what they read and write.
func TestFastPathAndSharedRunsDoWhatSingleOperationsWould(t *testing.T) {
	t.Parallel()
	socket := dialRealServer(t)()
	for seed := range uint64(150) {
		together, apart := newScriptedNode(t, socket, fmt.Sprint(seed, ":")), newScriptedNode(t, socket, fmt.Sprint(generalPrefix, seed, ":"))
		a := author{Rand: rand.New(rand.NewPCG(seed, 0)), names: testNames}
		if seed%3 == 0 {
			a.names = testNames[:1]
		}
		for turn := range 5 {
			for _, n := range []*scriptedNode{together, apart} {
				if seed%2 == 0 {
					n.do("DEL", n.encoder.Prefix+testNames[(seed/2+uint64(turn))%uint64(len(a.names))])
				} else if seed%4 == 1 && turn > 0 { // The key is from an older copy.
					old := a.attempts[turn%len(a.attempts)]
					n.do("SET", n.encoder.Prefix+old.Names[0], old.Value.String(), "PX", old.Life.Milliseconds())
				}
			}
			ops := a.batch()
			var want []string
			for i := range ops {
				want = append(want, apart.run(ops[i:i+1])...)
			}
			if got := together.run(ops); !slices.Equal(got, want) {
				t.Fatalf("seed %d, batch %d: %+v\ntogether: %q\napart:    %q", seed, turn, ops, got, want)
			}
			if got, want := differences(together.state(), apart.state()); len(got)+len(want) > 0 {
				t.Fatalf("seed %d, batch %d: %+v\ntogether: %q\napart:    %q", seed, turn, ops, got, want)
			}
		}
	}
}

// Between a watcher's looks its alarm is mostly not set, and then a fast path serves the name.
func TestWatchedNameIsStoredAlikeByBothPaths(t *testing.T) {
	t.Parallel()
	socket := dialRealServer(t)()
	numbers := regexp.MustCompile(`(?m)watch=(\d+)[\d,]*|^l.*`)
	watcher := wire.Value{Kind: wire.Mutex, Owner: wire.Owner{Client: strings.Repeat("d", 32)}}
	for seed := range uint64(60) {
		nodes := []*scriptedNode{newScriptedNode(t, socket, fmt.Sprint(seed, ":")), newScriptedNode(t, socket, fmt.Sprint(generalPrefix, seed, ":"))}
		a, fence := author{Rand: rand.New(rand.NewPCG(seed, 1)), names: testNames[:1]}, uint64(100)
		next := wire.Op{Verb: wire.Watch, Names: a.names, Value: watcher, Life: 5 * time.Hour, Details: wire.Look{Number: 1}}
		for turn := range 30 {
			var got [2]string
			for i, n := range nodes {
				if meaning := n.run([]wire.Op{next}); turn > 0 {
					state := n.state()
					record := fmt.Sprintf("%s", n.do("HVALS", wire.StateKey(n.encoder.Prefix)))
					last := regexp.MustCompile(`\*[^|]*\|[^ ]*(\d{50}.)`).FindStringSubmatch(record)[1]
					got[i] = fmt.Sprint(meaning, roughly(last), numbers.ReplaceAllString(state["a"], "$1"), state[fmt.Sprintf("mark ~%03x", wire.BucketOf("a"))])
				}
			}
			if got[0] != got[1] {
				t.Fatalf("seed %d, turn %d: %+v\nfast:    %s\ngeneral: %s", seed, turn, next, got[0], got[1])
			}
			switch choice := a.IntN(12); {
			case choice == 0 && turn > 0: // It is sent again.
			case choice == 1:
				for _, n := range nodes {
					n.do("DEL", n.encoder.Prefix+"a")
				}
				fallthrough
			case choice == 2 || next.Verb != wire.Try:
				fence += a.Uint64N(10)
				next = a.acquire(fence - a.Uint64N(3))
				next.Verb, next.Names, next.Value.Kind = wire.Try, a.names, []wire.Kind{wire.Mutex, wire.Mutex, wire.Election, wire.Read}[a.IntN(4)]
			default:
				next.Verb = wire.Release
			}
		}
	}
}

// Embedded nodes read digits with a zero in front as octal, unless tonumber converts them.
func TestRunsOfPermitsAddUpOnAnEmbeddedNode(t *testing.T) {
	t.Parallel()
	socket, err := net.Dial("tcp", miniredis.RunT(t).Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	n, ops := newScriptedNode(t, socket, ""), make([]wire.Op, 10)
	for i := range ops {
		owner := wire.Owner{Arrival: uint64(i + 1), Client: strings.Repeat("c", 32), Attempt: 1}
		value := wire.Value{Kind: wire.Semaphore, Owner: owner, Fence: owner.Arrival, Weight: 100, Size: 1000}
		ops[i] = wire.Op{Verb: wire.Try, Names: []string{"a"}, Life: time.Hour, Value: value}
	}
	n.run(ops)
	for i := range ops {
		ops[i].Verb = wire.Release
	}
	n.run(ops[1:])
	if record, _ := redis.String(n.do("HGET", wire.StateKey(""), "a"), nil); field(record, "used") != "100" {
		t.Fatalf("one permit of weight 100 is left, and the record is %q", record)
	}
}

// The fast path may raise only the base, so a fence that it calls proven must still be above every earlier one of its name.
func TestFenceIsProvenOnlyAboveEveryEarlierOneOfItsName(t *testing.T) {
	t.Parallel()
	socket, proven := dialRealServer(t)(), map[bool]int{}
	for seed := range uint64(40) {
		n, a := newScriptedNode(t, socket, fmt.Sprint(seed, ":")), author{Rand: rand.New(rand.NewPCG(seed, 0)), names: testNames}
		n.do("HDEL", wire.StateKey(n.encoder.Prefix), "~bounds")
		highest, clock := map[string]uint64{}, uint64(1e9)
		for range 30 {
			clock += []uint64{1, 1, 1, 1e8}[a.IntN(4)]
			var acquires, releases []wire.Op
			for _, i := range a.Perm(len(testNames))[:1+a.IntN(3)] {
				op := a.acquire(clock - uint64(a.IntN(4)/3*a.IntN(4)))
				op.Verb, op.Names, op.Value.Kind = []wire.Verb{wire.Try, wire.Try, wire.Try, wire.Move}[a.IntN(4)], testNames[i:i+1], wire.Mutex
				acquires, op.Verb = append(acquires, op), wire.Release
				releases = append(releases, op)
			}
			for i, said := range n.run(acquires) {
				name, fence := acquires[i].Names[0], acquires[i].Value.Fence
				if proven[said == ""]++; said == "" && fence <= highest[name] {
					t.Fatalf("seed %d: %d is proven for %s after %d", seed, fence, name, highest[name])
				}
				highest[name] = max(highest[name], fence)
			}
			n.run(releases)
		}
	}
	if proven[true] < 10*proven[false]/2 || proven[false] < 50 {
		t.Fatalf("%d fences were proven, and %d were not", proven[true], proven[false])
	}
}

// A later version may add fields to a name's record, and clients of both must be able to run together.
func TestUnknownFieldsOfARecordAreKept(t *testing.T) {
	t.Parallel()
	n, a := newScriptedNode(t, dialRealServer(t)(), ""), author{Rand: rand.New(rand.NewPCG(1, 0)), names: testNames[:1]}
	read := func() string {
		op := a.acquire(1)
		op.Verb, op.Names, op.Value.Kind = wire.Try, a.names, wire.Read
		n.run([]wire.Op{op})
		record, _ := redis.String(n.do("HGET", wire.StateKey(""), a.names[0]), nil)
		return record
	}
	read()
	n.do("HSET", wire.StateKey(""), a.names[0], "*later=7 "+strings.TrimPrefix(read(), "*"))
	if record := read(); field(record, "later") != "7" || field(record, "count") != "3" {
		t.Fatalf("the record is %q", record)
	}
}

// A request on a connection that was given up can run after later ones.
func TestLateRenewalBringsNoOldValueBack(t *testing.T) {
	t.Parallel()
	socket, values := dialRealServer(t)(), []string{"a", "b", "a", "c"}
	for _, prefix := range []string{"", generalPrefix} {
		n := newScriptedNode(t, socket, prefix)
		op := (&author{Rand: rand.New(rand.NewPCG(1, 0)), names: testNames}).acquire(1)
		op.Names, op.Value.Kind = testNames[:1], wire.Election
		send := func(verb wire.Verb, version int) {
			op.Verb, op.Value.Proclaimed, op.Value.Version = verb, values[version], uint64(version)
			n.run([]wire.Op{op})
		}
		send(wire.Try, 0)
		for latest, want := range values {
			send(wire.Confirm, latest)
			for late := range latest {
				for _, verb := range []wire.Verb{wire.Confirm, wire.Spread} {
					send(verb, late)
				}
				send(wire.Try, 0)
				stored, _ := redis.String(n.do("GET", n.encoder.Prefix+op.Names[0]), nil)
				if value, _ := wire.ParseValue(stored); value.Proclaimed != want {
					t.Fatalf("version %d came after %d, and left %q", late, latest, stored)
				}
			}
		}
	}
}
