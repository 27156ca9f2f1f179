package wire

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/lab/sample"
)

const fenceBits = 53

// anyText is rich in what the format itself uses.
func anyText(s sample.Source) string {
	pieces := []string{":", "0", "l4:", ";", "+", " ", "\x00", "\xff", "\n", "é", "rl2:x:", strings.Repeat("x", 120)}
	var text string
	for range s.IntN(9) {
		text += pieces[s.IntN(len(pieces))]
	}
	return text
}

func anyNumber(s sample.Source) uint64 { return s.Uint64N(1<<fenceBits) >> s.IntN(fenceBits) }

func anyValue(s sample.Source) Value {
	v := Value{
		Kind:  []Kind{Mutex, Multi, Read, Semaphore, Election}[s.IntN(5)],
		Owner: Owner{Arrival: anyNumber(s), Client: fmt.Sprintf("%016x%016x", s.Uint64(), s.Uint64()), Attempt: s.Uint32N(1 << 24)},
		Fence: anyNumber(s),
		Since: time.Duration(s.Int64N(LastWall.Milliseconds())) * time.Millisecond,
		Label: anyText(s),
	}
	switch v.Kind {
	case Semaphore:
		v.Size = 1 + s.Int32N(MaxPermits)
		v.Weight = 1 + s.Int32N(v.Size)
		v.Origin = []string{"", v.Owner.NextAttempt().String()}[s.IntN(2)]
	case Election:
		v.Proclaimed, v.Version = anyText(s), s.Uint64N(1e12)
	}
	return v
}

func TestValueReadsBackAsItWasWritten(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		want := anyValue(s)
		if got, err := ParseValue(want.String()); err != nil || got != want {
			t.Fatalf("%q reads as %+v, %v; want %+v", &want, got, err, want)
		}
	})
}

func TestValueWithATextOfALaterVersionIsRead(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		want, text := anyValue(s), anyText(s)
		later := fmt.Sprintf("%sz%d:%s;", strings.TrimSuffix(want.String(), ";"), len(text), text)
		if got, err := ParseValue(later); err != nil || got != want {
			t.Fatalf("%q reads as %+v, %v; want %+v", later, got, err, want)
		}
	})
}

func TestHandleReadsBackAsItWasWritten(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		v := anyValue(s)
		if v.Size, v.Version, v.Origin = 0, 0, ""; v.Kind == Read {
			v.Kind = Multi
		}
		want := Handle{Value: v, Names: anyText(s), At: v.Since}
		if got := ParseHandle(want.String()); got == nil || *got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestTicketsSortByArrivalAndOutliveAttempts(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		a, b := anyValue(s).Owner, anyValue(s).Owner
		if cmp.Compare(a.Ticket(), b.Ticket()) != cmp.Or(cmp.Compare(a.Arrival, b.Arrival), cmp.Compare(a.Client, b.Client)) {
			t.Fatalf("arrivals %d and %d have the tickets %s and %s", a.Arrival, b.Arrival, a.Ticket(), b.Ticket())
		}
		if next := a.NextAttempt(); next.Ticket() != a.Ticket() || next.String() == a.String() {
			t.Fatalf("successive attempts write %q and %q", a, next)
		}
	})
}

func TestDamagedValueIsRefusedOrReadWithinItsBounds(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		const fenceStart = len("rl2:x:") + ownerLen + 1
		whole := anyValue(s)
		value := whole.String()
		cut := s.IntN(len(value))
		damaged := value[:cut] + anyText(s)
		if got, err := ParseValue(damaged); err == nil && (!strings.Contains(damaged, got.Proclaimed) || !strings.Contains(damaged, got.Label)) {
			t.Fatalf("%q reads as %+v", damaged, got)
		}
		for _, foreign := range []string{value[:cut], "rl1" + value[3:], "rl2:?" + value[5:], value[:fenceStart] + "-" + value[fenceStart+1:]} {
			if got, err := ParseValue(foreign); err == nil {
				t.Fatalf("%q reads as %+v", foreign, got)
			}
		}
	})
}

func TestFenceArgumentsCompareLikeNumbers(t *testing.T) {
	sample.Many(t, func(s sample.Source) {
		a, b := anyNumber(s), anyNumber(s)
		textA := string(appendDecimal(nil, a, fenceDigits))
		textB := string(appendDecimal(nil, b, fenceDigits))
		if (textA < textB) != (a < b) || new(numbers).read(textA) != a {
			t.Fatalf("%d and %d are written %q and %q", a, b, textA, textB)
		}
	})
}
