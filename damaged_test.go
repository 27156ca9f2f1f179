package redlock

// Exclusion on one node, while lock keys and crowds vanish or come back from older copies, and no guard begins.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/wire"
)

// A suitor is an attempt as its client knows it. Nothing expires in a test, so a yes counts until the client ends the attempt.
type suitor struct {
	acquire wire.Op
	counts  bool
	over    bool
	resumes wire.Details // Nil unless it takes a detached lease.
}

// suitors send any verb at any time, also after they are over.
type suitors struct {
	author
	all   []*suitor
	fence uint64
}

func (s *suitors) add() *suitor {
	s.fence++
	op := s.acquire(s.fence)
	if op.Life = time.Hour; op.Value.Kind == wire.Multi {
		op.Names = s.names
	}
	s.all = append(s.all, &suitor{acquire: op})
	return s.all[len(s.all)-1]
}

// next returns an operation, and the suitor for which a yes then counts, if any.
func (s *suitors) next() (wire.Op, *suitor) {
	if len(s.all) == 0 || s.IntN(4) == 0 {
		asker := s.add()
		return asker.acquire, asker
	}
	who := s.all[len(s.all)-1-s.IntN(min(len(s.all), 6))]
	op := who.acquire
	switch choice := s.IntN(12); {
	case choice < 3 && who.resumes != nil:
		op.Verb, op.Details = wire.Resume, who.resumes
	case choice < 2:
	case choice == 2 && len(op.Names) == 1:
		op.Verb = wire.Move
	case choice == 3 && op.Value.Kind == wire.Mutex && who.counts:
		who.acquire.Value.Kind = wire.Read
		op.Verb, op.Value.Kind, op.HandOn = wire.Confirm, wire.Read, s.fence
	case choice < 6:
		op.Verb = []wire.Verb{wire.Confirm, wire.Spread}[s.IntN(2)]
	case choice < 8 && op.Value.Kind != wire.Read:
		taker := s.add()
		taker.acquire.Names, taker.acquire.Value.Kind, taker.acquire.Value.Weight = op.Names, op.Value.Kind, op.Value.Weight
		who.over, taker.resumes, op = true, wire.Detached{Owner: op.Value.Owner.String()}, taker.acquire
		op.Verb, op.Details = wire.Resume, taker.resumes
		return op, taker
	default:
		op.Verb, op.HandOn, who.over = []wire.Verb{wire.Release, wire.Release, wire.GiveBack, wire.Spend}[s.IntN(4)], s.fence, true
		if op.Verb == wire.Spend {
			op.Details = wire.Spending{}
		} else if op.Verb == wire.GiveBack && who.resumes != nil {
			op.Verb, op.Details = wire.Restore, who.resumes
		}
		return op, nil
	}
	return op, who
}

// clash returns the holders of a name that may not have it together, or nil.
func (s *suitors) clash(name string) (holders []wire.Value) {
	weight, mixed := int32(0), false
	for _, who := range s.all {
		if v := who.acquire.Value; who.counts && !who.over && slices.Contains(who.acquire.Names, name) {
			holders, weight = append(holders, v), weight+v.Weight
			mixed = mixed || v.Kind != holders[0].Kind || !v.Kind.Shared() || v.Kind == wire.Semaphore && weight > v.Size
		}
	}
	if len(holders) < 2 || !mixed {
		return nil
	}
	return holders
}

// damage replaces or deletes the crowds, or the lock keys of one suitor. Any of those may once have been granted.
func (s *suitors) damage(n *scriptedNode, crowds []any) (what redis.Args) {
	op := s.all[s.IntN(len(s.all))].acquire
	switch choice := s.IntN(8); {
	case choice < 2:
		what = what.Add("DEL", wire.CrowdKey(""))
	case choice == 2 && len(crowds) > 0:
		what = what.Add("RESTORE", wire.CrowdKey(""), 0, crowds[s.IntN(len(crowds))], "REPLACE")
	case choice == 3:
		what = what.Add("DEL").AddFlat(op.Names)
	default:
		const set = "for _, key in ipairs(KEYS) do redis.call('SET', key, ARGV[1], 'PX', ARGV[2]) end"
		value := []string{op.Value.String(), op.Value.String(), op.Value.String() + "+", "rl2:r", "rl2:s"}[s.IntN(5)]
		what = what.Add("EVAL", set, len(op.Names)).AddFlat(op.Names).Add(value, op.Life.Milliseconds())
	}
	n.do(fmt.Sprint(what[0]), what[1:]...)
	return what
}

func TestNoVerbGrantsBesideAHolderWhateverHappensToLockKeysAndCrowds(t *testing.T) {
	t.Parallel()
	dial, handOffs := dialRealServer(t), 0
	n, heard := newScriptedNode(t, dial(), ""), listen(t, dial())
	newScriptedNode(t, dial(), "").do("SUBSCRIBE", wire.StateKey("")+":"+strings.Repeat("c", 32)) // Or waiters would only be woken.
	for seed := range uint64(1000) {
		n.do("FLUSHALL")
		n.do("HSET", wire.StateKey(""), "record", testRecord)
		s := suitors{author: author{Rand: rand.New(rand.NewPCG(seed, 3)), names: testNames[:2]}}
		n.mode.Evicts = seed%4 == 0
		var crowds []any
		var story strings.Builder
		for turn := range 24 {
			op, asker := s.next()
			if turn < 2 && seed%3 > 0 { // Several holders have their seats in the crowds.
				asker = s.add()
				asker.acquire.Names, asker.acquire.Value.Kind = s.names[1:], []wire.Kind{wire.Read, wire.Semaphore}[seed%3-1]
				op = asker.acquire
			} else if s.IntN(2) == 0 {
				fmt.Fprintf(&story, "%.90q\n", s.damage(n, crowds))
			}
			said := n.run([]wire.Op{op})[0]
			fmt.Fprintf(&story, "%c %q %s %v: %.20s\n", op.Verb, op.Names, op.Value.String(), op.Details, said)
			if asker != nil && (said == "" || strings.Contains(said, "Word:"+string(wire.Granted))) {
				asker.counts = true
			}
			messages := strings.Join(heard(n), "\n")
			for _, who := range s.all {
				if strings.Contains(messages, fmt.Sprint(wire.NewsGrant, " ", who.acquire.Value.Owner)) {
					who.counts, handOffs = true, handOffs+1
				}
			}
			for _, name := range s.names {
				if holders := s.clash(name); holders != nil {
					t.Fatalf("seed %d: %s has the holders %+v after\n%s", seed, name, holders, &story)
				}
			}
			if payload := n.do("DUMP", wire.CrowdKey("")); payload != nil {
				crowds = append(crowds, payload)
			}
		}
	}
	if handOffs == 0 {
		t.Error("no waiter was handed a lock")
	}
}
