package watch

import (
	"testing"

	"github.com/redlock/redlock/internal/wire"
)

func announce(l *Log, fence uint64, unproven bool, nodes ...int) {
	for _, node := range nodes {
		l.Hear(node, l.look, &wire.Log{Terms: []wire.Term{{Holder: wire.Holder{Value: wire.Value{Fence: fence}}, Unproven: unproven}}})
	}
}

func TestOnlyAMajorityWithAProvenFenceMakesATerm(t *testing.T) {
	l := NewLog(3)
	look := l.NextLook()
	announce(l, 1, false, 0, 0)
	announce(l, 2, true, 0, 1)
	announce(l, 2, false, 2)
	announce(l, 3, false, 0, 1)
	announce(l, 4, false, 2)
	if terms := l.Take(l.Reached(look, Place{})); len(terms) != 1 || terms[0].Fence != 3 {
		t.Fatalf("got %+v", terms)
	}
	announce(l, 3, false, 0, 1, 2)
	if terms := l.Take(l.Reached(l.NextLook(), Place{})); len(terms) != 0 {
		t.Fatalf("got %+v again", terms)
	}
}

func TestTermWaitsForAnEarlierOneAndForTheNextLook(t *testing.T) {
	l := NewLog(3)
	look := l.NextLook()
	announce(l, 1, false, 1)
	announce(l, 2, false, 1, 2)
	l.NextLook()
	announce(l, 3, false, 1, 2)
	reached := l.Reached(look, Place{})
	if reached.Fence != 2 || !l.Open(reached) {
		t.Fatalf("it reached %+v; open: %t", reached, l.Open(reached))
	}
	announce(l, 1, false, 0)
	if open, terms := l.Open(reached), l.Take(reached); open || len(terms) != 2 || terms[0].Fence != 1 {
		t.Fatalf("got %+v; open: %t", terms, open)
	}
}

func TestLogAndBacklogAreBounded(t *testing.T) {
	l := NewLog(3)
	var b Backlog[int]
	for i := range 2 * maxTerms {
		announce(l, uint64(1+i), false, 0)
		b.Push(i, 2)
	}
	if oldest, _ := b.Peek(); len(l.candidates) != maxTerms || oldest != 2*maxTerms-maxBacklog/2 {
		t.Fatalf("the log has %d terms, and the backlog begins at %d", len(l.candidates), oldest)
	}
	for range keptFor + 1 {
		l.NextLook()
	}
	b.Push(-1, 2*maxBacklog)
	if newest, _ := b.Peek(); len(l.candidates) != 0 || newest != -1 {
		t.Fatalf("the log has %d terms, and the backlog begins at %d", len(l.candidates), newest)
	}
}
