package redlock

import (
	"cmp"
	"strings"
	"testing"
)

// text is rich in what the format itself uses.
func (s sampler) text() string {
	pieces := []string{":", "0", "0004:", " ", "\x00", "\xff", "\n", "é", "rl1:x:", strings.Repeat("x", 120)}
	var text string
	for range s.IntN(9) {
		text += pieces[s.IntN(len(pieces))]
	}
	return text
}

func (s sampler) lock() *lock {
	codes := []kindCode{codeMutex, codeMulti, codeRead, codeSemaphore, codeElection}
	l := &lock{client: &Client{id: newID()}, kind: codes[s.IntN(len(codes))], permits: 1 + s.IntN(MaxPermits)}
	if l.label = s.text(); l.kind == codeElection {
		l.proposal = s.text()
	}
	return l
}

func (s sampler) attempt() attempt {
	return attempt{arrival: s.Uint64N(1<<fenceBits) >> s.IntN(fenceBits), number: s.Uint32N(1 << 24)}
}

func TestValueReadsBackAsItWasWritten(t *testing.T) {
	sample(t, func(s sampler) {
		l, a, fence := s.lock(), s.attempt(), s.Uint64N(1<<fenceBits)>>s.IntN(fenceBits)
		value := l.value(a, fence, s.IntN(l.permits))
		// The owner is the same whatever the fence and slot.
		want := Holder{ID: ownerOf(l.value(a, 0, 0)), Kind: kinds[l.kind], Label: l.label, Value: l.proposal, Fence: fence}
		if got, err := parseHolder(value); err != nil || got != want {
			t.Fatalf("%q reads as %+v, %v; want %+v", value, got, err, want)
		}
	})
}

func TestTicketsSortByArrivalAndOutliveAttempts(t *testing.T) {
	sample(t, func(s sampler) {
		ticket := func(l *lock, a attempt) string { return l.value(a, s.Uint64N(1000), 0)[ownerStart:ticketEnd] }
		l, a, other, b := s.lock(), s.attempt(), s.lock(), s.attempt()
		want := cmp.Or(cmp.Compare(a.arrival, b.arrival), cmp.Compare(l.client.id, other.client.id))
		if cmp.Compare(ticket(l, a), ticket(other, b)) != want {
			t.Fatalf("arrivals %d and %d have the tickets %s and %s", a.arrival, b.arrival, ticket(l, a), ticket(other, b))
		}
		next := attempt{arrival: a.arrival, number: a.number + 1}
		if ticket(l, next) != ticket(l, a) || ownerOf(l.value(next, 0, 0)) == ownerOf(l.value(a, 0, 0)) {
			t.Fatalf("successive attempts write %q and %q", l.value(a, 0, 0), l.value(next, 0, 0))
		}
	})
}

func TestDamagedValueIsRefusedOrReadWithinItsBounds(t *testing.T) {
	sample(t, func(s sampler) {
		value := s.lock().value(s.attempt(), 7, 0)
		cut := s.IntN(len(value))
		damaged := value[:cut] + s.text()
		if holder, err := parseHolder(damaged); err == nil && !strings.HasSuffix(damaged, holder.Value+holder.Label) {
			t.Fatalf("%q reads as %+v", damaged, holder)
		}
		for _, foreign := range []string{value[:min(cut, restStart-1)], "rl2" + value[3:], "rl1:?" + value[5:], value[:ownerEnd+1] + "-" + value[ownerEnd+2:]} {
			if holder, err := parseHolder(foreign); err == nil {
				t.Fatalf("%q reads as %+v", foreign, holder)
			}
		}
	})
}
