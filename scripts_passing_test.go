package redlock

// The agreement of the fast path that passes a lease on with the general path.

import (
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/wire"
)

// relay draws the operations of leases and their takers, in any order and any number of times.
type relay struct {
	author
	fence  uint64
	takers map[wire.Owner]wire.Op // By lease, its latest.
}

var relayVerbs = []wire.Verb{
	wire.Try, wire.Try, wire.Try, wire.Key, wire.Key, wire.Reserve, wire.Reserve, wire.Reserve, wire.Resume, wire.Resume,
	wire.Spend, wire.Spend, wire.Spend, wire.Restore, wire.GiveBack, wire.GiveBack, wire.Hold, wire.Bequeath,
}

// batch has no runs of the verbs without details, which TestFastPathAndSharedRunsDoWhatSingleOperationsWould has.
func (r *relay) batch() (ops []wire.Op) {
	for range 1 + r.IntN(4) {
		verb := relayVerbs[r.IntN(len(relayVerbs))]
		for range 1 + r.IntN(4) {
			if op := r.draw(verb); op.Details != nil || len(ops) == 0 || ops[len(ops)-1].Verb != op.Verb {
				ops = append(ops, op)
			}
		}
	}
	return ops
}

func (r *relay) oneIn(n int) bool { return r.IntN(n) == 0 }

// attempt returns an acquire with a new owner.
func (r *relay) attempt() wire.Op {
	r.fence += 10
	op := r.acquire(r.fence - 25*r.Uint64N(2))
	if op.Verb = wire.Try; op.Value.Kind == wire.Multi {
		op.Value.Kind, op.Names = wire.Mutex, []string{r.names[r.IntN(len(r.names))]}
	}
	return op
}

func (r *relay) remember(lease wire.Op) wire.Op {
	r.attempts = append(r.attempts[max(len(r.attempts)-4, 0):], lease)
	return lease
}

func (r *relay) draw(verb wire.Verb) wire.Op {
	if len(r.attempts) == 0 || verb == wire.Try && !r.oneIn(3) { // Or else an old one comes late.
		return r.remember(r.attempt())
	}
	op := r.attempts[r.IntN(len(r.attempts))]
	owner, key := op.Value.Owner, wire.DigestKey(op.Names, strconv.Itoa(r.IntN(3)/2))
	taker, taken := r.takers[owner]
	if !taken || r.oneIn(4) {
		taker = r.attempt()
		if taker.Names = op.Names; !r.oneIn(8) {
			taker.Value.Kind = op.Value.Kind
		}
	}
	switch op.Verb, op.Details = verb, nil; verb {
	case wire.Key:
		op.Life, op.Details = time.Duration(r.IntN(4))*time.Hour, wire.Keyed{Handle: &wire.Handle{Value: op.Value, Key: key}}
	case wire.Spend:
		how := wire.Spending{Hold: time.Duration(r.IntN(8)/7) * time.Hour}
		if r.oneIn(2) {
			how.Key = key
		}
		if !r.oneIn(3) {
			how.Releaser = taker.Value.Owner.String()
		}
		op.Details = how
	case wire.Bequeath:
		lease := wire.LeaseID{Owner: owner, Bucket: wire.BucketOf(op.Names[0])}
		op.Names, op.Details = wire.NoLock, wire.Bequests{{LeaseID: lease, Life: time.Hour}}
	case wire.Reserve, wire.Resume, wire.Restore:
		r.takers[owner], op = taker, taker
		op.Verb, op.Details = verb, wire.Detached{Owner: owner.String()}
		if verb == wire.Resume && r.oneIn(2) {
			r.remember(op)
		} else if verb == wire.Reserve && r.oneIn(2) {
			op.Life, op.Details = time.Duration(r.IntN(2))*time.Hour, wire.Detached{Key: key}
		}
	default:
	}
	return op
}

// disturbance returns something that happens to a name between two batches.
func (r *relay) disturbance() func(*scriptedNode) {
	old, choice := r.attempts[r.IntN(len(r.attempts))], r.IntN(12)
	return func(n *scriptedNode) {
		key, hash := n.encoder.Prefix+old.Names[0], wire.StateKey(n.encoder.Prefix)
		shiftStamp := func(by time.Duration) {
			field := strings.Replace(key, generalPrefix, "~=~", 1)
			if record, _ := redis.String(n.do("HGET", hash, field), nil); record != "" && record[0] != '*' {
				n.do("HSET", hash, field, shifted(record, by))
			}
		}
		switch n.mode.Guarded = choice > 9; choice {
		case 1:
			n.do("DEL", key)
		case 2:
			n.do("SET", key, old.Value.String(), "PX", old.Life.Milliseconds())
		case 3:
			n.mode.Lives++
		case 4: // The clock has stepped forward, and the key has no expiry.
			shiftStamp(-5 * time.Hour)
			n.do("PERSIST", key)
		case 5: // It has stepped back.
			shiftStamp(5 * time.Hour)
		}
	}
}

// shifted moves the times of a seat's stamp.
func shifted(seat string, by time.Duration) string {
	return storedStamp.ReplaceAllStringFunc(seat, func(stamp string) string {
		parts := storedStamp.FindStringSubmatch(stamp)
		for _, i := range []int{1, 2, 4} {
			ms, _ := strconv.ParseInt(parts[i], 10, 64)
			parts[i] = strconv.FormatInt(ms+by.Milliseconds(), 10)
		}
		return strings.Join(parts[1:], "")
	})
}

var exactTime = regexp.MustCompile(`(shift|revoked)=\d+`)

// stateWithNotes is state, and the notes on detached leases.
func (n *scriptedNode) stateWithNotes() map[string]string {
	state := n.state()
	for name, text := range state {
		state[name] = exactTime.ReplaceAllString(text, "$1")
	}
	fields, _ := redis.StringMap(n.do("HGETALL", wire.StateKey(n.encoder.Prefix)), nil)
	for field, text := range fields {
		if note, isNote := strings.CutPrefix(field, "~:"); isNote {
			state["note "+strings.Replace(note, n.encoder.Prefix, "", 1)] = roughly(text)
		}
	}
	return state
}

// listen returns a function that gives the messages to clients since its last call, sorted.
func listen(t *testing.T, socket net.Conn) func(*scriptedNode) []string {
	subscriber := redis.PubSubConn{Conn: redis.NewConn(socket, time.Minute, time.Minute)}
	if err := subscriber.PSubscribe("*"); err != nil {
		t.Fatal(err)
	}
	subscriber.Receive()
	return func(n *scriptedNode) (messages []string) {
		for n.do("PUBLISH", "end", ""); ; {
			message, ok := subscriber.Receive().(redis.Message)
			if !ok {
				t.Fatal("the subscription has failed")
			} else if message.Channel == "end" {
				return slices.Sorted(slices.Values(messages))
			}
			messages = append(messages, strings.TrimPrefix(message.Channel, n.encoder.Prefix)+" "+string(message.Data))
		}
	}
}

func TestLeaseIsPassedOnAlikeByBothPaths(t *testing.T) {
	t.Parallel()
	dial := dialRealServer(t)
	socket, heard := dial(), listen(t, dial())
	for seed := range uint64(200) {
		together, apart := newScriptedNode(t, socket, fmt.Sprint("p", seed, "/")), newScriptedNode(t, socket, fmt.Sprint(generalPrefix, seed, "/"))
		r := relay{author{Rand: rand.New(rand.NewPCG(seed, 2)), names: testNames[:2+seed%4]}, 100, map[wire.Owner]wire.Op{}}
		together.mode = wire.Mode{Counts: true, Evicts: seed%3 == 0, Believed: seed%5 == 0, Called: seed%7 == 0}
		apart.mode = together.mode
		for turn := range 10 {
			ops := r.batch()
			var want []string
			for i := range ops {
				want = append(want, apart.run(ops[i:i+1])...)
			}
			want = append(want, heard(apart)...)
			if got := append(together.run(ops), heard(together)...); !slices.Equal(got, want) {
				t.Fatalf("seed %d, batch %d: %+v\ntogether: %q\napart:    %q", seed, turn, ops, got, want)
			}
			if got, want := differences(together.stateWithNotes(), apart.stateWithNotes()); len(got)+len(want) > 0 {
				t.Fatalf("seed %d, batch %d: %+v\ntogether: %q\napart:    %q", seed, turn, ops, got, want)
			}
			disturb := r.disturbance()
			disturb(together)
			disturb(apart)
		}
	}
}

func TestLeaseThatANodeCannotPassOnFailsNoOtherOperation(t *testing.T) {
	t.Parallel()
	n, lease := newScriptedNode(t, dialRealServer(t)(), ""), (&author{Rand: rand.New(rand.NewPCG(1, 0)), names: testNames}).acquire(1)
	lease.Verb, lease.Names, lease.Value.Kind = wire.Try, testNames[:1], wire.Mutex
	n.run([]wire.Op{lease})
	n.do("ACL", "SETUSER", "default", "-hset")
	n.mayFail, lease.Verb, lease.Details = true, wire.Spend, wire.Spending{}
	said := n.run([]wire.Op{lease, {Verb: wire.Count, Names: lease.Names}})
	if !strings.Contains(said[0], "Word:"+string(wire.Failed)) || !strings.Contains(said[1], lease.Value.Owner.String()) {
		t.Errorf("got %q, want an error and then the holder", said)
	}
}

// Miniredis makes a Lua table as long as its largest whole key. The test is not parallel, as it reads the whole process's memory.
func TestPassingOnALongLeaseTakesLittleMemoryOnAnEmbeddedNode(t *testing.T) {
	socket, err := net.Dial("tcp", miniredis.RunT(t).Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	n, lease := newScriptedNode(t, socket, ""), (&author{Rand: rand.New(rand.NewPCG(1, 0)), names: testNames}).acquire(1)
	lease.Verb, lease.Names, lease.Value.Kind = wire.Try, testNames[:1], wire.Mutex
	spend := lease
	spend.Verb, spend.Details = wire.Spend, wire.Spending{}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	n.run([]wire.Op{lease, spend})
	runtime.ReadMemStats(&after)
	if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > 40 {
		t.Errorf("it took %d MB", used)
	}
}

func TestLeasesThatArePassedOnTogetherShareTheirReads(t *testing.T) {
	t.Parallel()
	n, a := newScriptedNode(t, dialRealServer(t)(), ""), author{Rand: rand.New(rand.NewPCG(1, 0)), names: testNames}
	readsFor := func(count int) string {
		var steps [7][]wire.Op
		for i := range count {
			names := []string{fmt.Sprint(i, " of ", count)}
			op := func(verb wire.Verb, as wire.Op, details wire.Details) wire.Op {
				as.Verb, as.Names, as.Value.Kind, as.Details = verb, names, wire.Mutex, details
				return as
			}
			first, second, last, key := a.acquire(uint64(count)), a.acquire(uint64(count)+1), a.acquire(0), wire.DigestKey(names, "job")
			for step, op := range []wire.Op{
				op(wire.Try, first, nil), op(wire.Resume, second, wire.Detached{Owner: first.Value.Owner.String()}), op(wire.Spend, first, wire.Spending{}),
				op(wire.Key, second, wire.Keyed{Handle: &wire.Handle{Value: second.Value, Key: key}}), op(wire.Reserve, last, wire.Detached{Key: key}),
				op(wire.Spend, second, wire.Spending{Key: key, Releaser: last.Value.Owner.String()}), op(wire.Try, last, nil),
			} {
				steps[step] = append(steps[step], op)
			}
		}
		n.do("CONFIG", "RESETSTAT")
		for _, ops := range steps[:len(steps)-1] {
			n.run(ops)
		}
		stats, _ := redis.String(n.do("INFO", "commandstats"), nil)
		if said := strings.Join(n.run(steps[len(steps)-1]), ""); strings.Contains(said, string(wire.Held)) {
			t.Fatalf("a name is still taken: %s", said)
		}
		return fmt.Sprint(slices.Sorted(slices.Values(regexp.MustCompile(`cmdstat_\w*get:calls=\d+`).FindAllString(stats, -1))))
	}
	if few, many := readsFor(5), readsFor(50); few != many {
		t.Fatalf("5 leases took %s, and 50 took %s", few, many)
	}
}
