package redlock

// The scripts' assembly, and the agreement of the batch script's two paths.

import (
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
	if all := scripts(); strings.Contains(all.Batch+all.Vet+all.List, "LAYOUT") {
		t.Error("a name is left in the scripts")
	}
}

// scriptedNode runs batches on a real server, under a prefix of its own.
type scriptedNode struct {
	t       *testing.T
	socket  net.Conn
	conn    redis.Conn
	encoder wire.Encoder
	// general gives every name a side key, which keeps operations off the fast path.
	general bool
}

const (
	testRecord = "1 0 - 0 run - id"
	filler     = "filler"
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
	n := &scriptedNode{t: t, socket: socket, conn: redis.NewConn(socket, time.Minute, time.Minute)}
	n.encoder = wire.Encoder{Script: scripts().BatchDigest, Prefix: prefix, Guard: 90 * time.Minute}
	n.do("SCRIPT", "LOAD", scripts().Batch)
	n.do("HSET", wire.StateKey(prefix), "record", testRecord)
	return n
}

func (n *scriptedNode) do(command string, args ...any) any {
	reply, err := n.conn.Do(command, args...)
	if err != nil {
		n.t.Fatal(err)
	}
	return reply
}

func (n *scriptedNode) sideKey(name string) string { return wire.SideKeys(n.encoder.Prefix) + name }

// run returns what each operation's reply means.
func (n *scriptedNode) run(ops []wire.Op) []string {
	for _, name := range testNames {
		if n.general {
			n.do("ZADD", n.sideKey(name), 0, filler)
		}
	}
	for i := range ops {
		n.encoder.Add(&ops[i])
	}
	_, err := n.socket.Write(wire.AppendNode(n.encoder.Append(nil, time.Duration(time.Now().UnixNano())), testRecord, wire.ModePlain))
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
		if err != nil || r.Word == wire.Failed {
			n.t.Fatalf("%q: %v", fields, err)
		}
		if r.Life = 0; r.Word != wire.Granted || r.Floor >= r.Fence || r.Fence != ops[position-1].Value.Fence {
			r.Terms = wire.Terms{}
			meanings[position-1] = fmt.Sprintf("%+v", *r)
		}
	}
	return meanings
}

var expiry = regexp.MustCompile(`\b\d{26}|\d{13}(\d{13})?\b`)

const timeDigits = len("1790000000000")

// roughly is how far ahead the time is that text begins with.
func roughly(text string) time.Duration {
	ms, _ := strconv.ParseInt(text[:timeDigits], 10, 64)
	return time.Until(time.UnixMilli(ms)).Round(time.Hour / 2)
}

// state is all that is stored, with rough lives and without the side keys' dates.
func (n *scriptedNode) state() map[string]string {
	state := map[string]string{}
	fields, _ := redis.StringMap(n.do("HGETALL", wire.StateKey(n.encoder.Prefix)), nil)
	for field, value := range fields {
		if name, isRecord := strings.CutPrefix(field, wire.SideKeys(n.encoder.Prefix)); isRecord {
			field, value = "record "+name, fmt.Sprint(roughly(value), roughly(value[timeDigits:]), value[2*timeDigits:])
		}
		state[field] = value
	}
	for _, name := range testNames {
		key := n.encoder.Prefix + name
		life, _ := redis.Int64(n.do("PTTL", key), nil)
		members, _ := redis.Strings(n.do("ZRANGE", n.sideKey(name), 0, -1), nil)
		members = slices.DeleteFunc(members, func(member string) bool { return member == filler })
		for i := range members {
			members[i] = expiry.ReplaceAllString(members[i], "date")
		}
		slices.Sort(members)
		state["key "+name] = fmt.Sprintf("%s %v %q", n.do("GET", key), (time.Duration(life) * time.Millisecond).Round(time.Hour/2), members)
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
		Verb: wire.Try, Names: []string{testNames[a.IntN(len(testNames))]}, Life: time.Duration(1+a.IntN(2)) * time.Hour,
		Value: wire.Value{
			Kind:  []wire.Kind{wire.Mutex, wire.Mutex, wire.Multi, wire.Read, wire.Semaphore, wire.Election}[a.IntN(6)],
			Owner: wire.Owner{Arrival: a.Uint64N(1e12), Client: strings.Repeat("c", 32), Attempt: 1},
			Fence: fence, Permits: 2,
		},
	}
	if a.IntN(8) == 0 {
		op.Verb = wire.Take
	}
	if op.Value.Kind == wire.Multi {
		first := a.IntN(len(testNames) - 2)
		op.Names = testNames[first : first+2+a.IntN(2)]
	}
	return op
}

func TestFastAndGeneralPathLeaveTheSameState(t *testing.T) {
	t.Parallel()
	socket := dialRealServer(t)()
	for seed := range uint64(150) {
		var paths [2]*scriptedNode
		for i := range paths {
			paths[i] = newScriptedNode(t, socket, fmt.Sprint(seed, ":", i, ":"))
			paths[i].general = i == 1
		}
		a := author{Rand: rand.New(rand.NewPCG(seed, 0))}
		for turn := range 5 {
			ops := a.batch()
			if deleted := testNames[a.IntN(len(testNames))]; seed%2 == 0 {
				paths[0].do("DEL", paths[0].encoder.Prefix+deleted)
				paths[1].do("DEL", paths[1].encoder.Prefix+deleted)
			}
			if fast, general := paths[0].run(ops), paths[1].run(ops); !slices.Equal(fast, general) {
				t.Fatalf("seed %d, batch %d: %+v\nfast:    %q\ngeneral: %q", seed, turn, ops, fast, general)
			}
			if fast, general := differences(paths[0].state(), paths[1].state()); len(fast)+len(general) > 0 {
				t.Fatalf("seed %d, batch %d: %+v\nfast:    %q\ngeneral: %q", seed, turn, ops, fast, general)
			}
		}
	}
}

// A request on a connection that was given up can run after later ones.
func TestLateRenewalBringsNoOldValueBack(t *testing.T) {
	t.Parallel()
	socket, values := dialRealServer(t)(), []string{"a", "b", "a", "c"}
	for _, general := range []bool{false, true} {
		n := newScriptedNode(t, socket, fmt.Sprint(general, ":"))
		n.general = general
		op := (&author{Rand: rand.New(rand.NewPCG(1, 0))}).acquire(1)
		op.Names, op.Value.Kind = testNames[:1], wire.Election
		send := func(verb wire.Verb, version int) {
			op.Verb, op.Value.Proposal, op.Memo.Version = verb, values[version], uint64(version)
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
				if value, _ := wire.ParseValue(stored); value.Proposal != want {
					t.Fatalf("version %d came after %d, and left %q", late, latest, stored)
				}
			}
		}
	}
}
