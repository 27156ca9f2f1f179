package redlock

// The scripts, on records and crowds that are from different moments.

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/wire"
)

func TestNameCountsOnlyItsOwnSeatsAndWaitersWhateverKeyIsRestored(t *testing.T) {
	t.Parallel()
	socket := dialRealServer(t)()
	for seed := range uint64(100) {
		n, a := newScriptedNode(t, socket, fmt.Sprint(seed, ":")), author{Rand: rand.New(rand.NewPCG(seed, 2)), names: testNames[:1+seed%3]}
		keys, asked := []string{wire.StateKey(n.encoder.Prefix), wire.CrowdKey(n.encoder.Prefix)}, map[string][]string{}
		copies := [2][]any{}
		for turn := range 20 {
			for i, key := range keys {
				copies[i] = append(copies[i], n.do("DUMP", key))
			}
			if i := a.IntN(4); i < len(keys) {
				if payload := copies[i][a.IntN(turn+1)]; payload == nil {
					n.do("DEL", keys[i])
				} else {
					n.do("RESTORE", keys[i], 0, payload, "REPLACE")
				}
			}
			ops := a.batch()
			for _, op := range ops {
				asked[op.Value.Owner.String()] = op.Names
			}
			for _, name := range testNames {
				ops = append(ops, wire.Op{Verb: wire.Count, Names: []string{name}})
			}
			n.run(ops)
			for _, name := range testNames {
				if fault := n.strayMember(name, asked); fault != "" {
					t.Fatalf("seed %d, batch %d: %s %s", seed, turn, name, fault)
				}
			}
		}
	}
}

func TestNodeThatCannotWriteStillReadsANameWhoseSeatsAreLost(t *testing.T) {
	t.Parallel()
	n := newScriptedNode(t, dialRealServer(t)(), "")
	for arrival := range uint64(2) {
		owner := wire.Owner{Arrival: arrival, Client: strings.Repeat("c", 32), Attempt: 1}
		n.run([]wire.Op{{Verb: wire.Try, Names: []string{"a"}, Life: time.Hour, Value: wire.Value{Kind: wire.Read, Owner: owner, Fence: 1}}})
	}
	n.do("DEL", wire.CrowdKey(""))
	n.do("CONFIG", "SET", "min-replicas-to-write", 1)
	if reply := n.run([]wire.Op{{Verb: wire.Count, Names: []string{"a"}}})[0]; !strings.Contains(reply, "Word:"+string(wire.Free)) {
		t.Errorf("got %s", reply)
	}
}

// On a busy node a request can come after the RESTORE, and before the beat that notices it.
func TestRestoredKeyGivesItsOwnerNoGrantBesideSeatsThatAreLost(t *testing.T) {
	t.Parallel()
	socket := dialRealServer(t)()
	valueOf := func(kind wire.Kind, arrival uint64) wire.Value {
		return wire.Value{Kind: kind, Owner: wire.Owner{Arrival: arrival, Client: strings.Repeat("c", 32), Attempt: 1}, Fence: arrival}
	}
	for kind, names := range map[wire.Kind][]string{wire.Mutex: {"b"}, wire.Multi: {"a", "b"}} {
		writer, shared := valueOf(kind, 1), []string{"b"}
		ops := []wire.Op{
			{Verb: wire.Try, Value: writer}, {Verb: wire.Take, Value: writer}, {Verb: wire.Confirm, Value: writer}, {Verb: wire.Spread, Value: writer},
			{Verb: wire.Resume, Value: writer, Details: wire.Detached{Owner: valueOf(kind, 0).Owner.String()}},
			{Verb: wire.Resume, Value: valueOf(kind, 4), Details: wire.Detached{Owner: writer.Owner.String()}},
		}
		if kind == wire.Mutex {
			ops = append(ops, wire.Op{Verb: wire.Move, Value: writer})
		}
		for i, op := range ops {
			n, want := newScriptedNode(t, socket, fmt.Sprint(kind, i, ":")), wire.Held
			for _, arrival := range []uint64{2, 3} {
				n.run([]wire.Op{{Verb: wire.Try, Names: shared, Life: time.Hour, Value: valueOf(wire.Read, arrival)}})
			}
			n.do("DEL", wire.CrowdKey(n.encoder.Prefix))
			n.run([]wire.Op{{Verb: wire.Count, Names: shared}})
			for _, name := range names {
				n.do("SET", n.encoder.Prefix+name, writer.String(), "PX", time.Hour.Milliseconds())
			}
			if op.Names, op.Life = names, time.Hour; op.Verb == wire.Confirm || op.Verb == wire.Spread {
				want = wire.Reclaimed // That starts no deadline.
			}
			for _, said := range n.run([]wire.Op{op, op}) {
				if !strings.Contains(said, "Word:"+string(want)) {
					t.Errorf("%c of %v on %q: got %q, want %s", op.Verb, op.Value.Owner, names, said, want)
				}
			}
		}
	}
}

// strayMember describes what is wrong with the seats and waiters that a name's record leads to. Asked has each owner's names.
func (n *scriptedNode) strayMember(name string, asked map[string][]string) string {
	record, _ := redis.String(n.do("HGET", wire.StateKey(n.encoder.Prefix), n.encoder.Prefix+name), nil)
	members, _ := redis.Strings(n.do("ZRANGE", wire.CrowdKey(n.encoder.Prefix), 0, -1), nil)
	var own []string
	for _, member := range members {
		if rest, ours := strings.CutPrefix(member, field(record, "id")); ours && strings.Contains(field(record, "letters"), rest[:1]) {
			own = append(own, rest)
		}
	}
	if !hasTotalsOf(record, own) {
		return fmt.Sprintf("has the record %q and the crowd %q", record, own)
	}
	for _, rest := range own {
		for owner, names := range asked {
			if strings.Contains(rest, owner) && !strings.Contains(strings.Join(names, ""), name) {
				return fmt.Sprintf("has the member %q of %v", rest, names)
			}
		}
	}
	return ""
}
