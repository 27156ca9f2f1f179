package redlock

// The value that an attempt writes at a lock key; lua/value.lua draws it.

import (
	"fmt"
	"strconv"
	"strings"
)

// Kind says how a lock is held.
type Kind string

// A RWMutex's writer is of KindMutex.
const (
	KindMutex     Kind = "mutex"
	KindMulti     Kind = "multi"
	KindRead      Kind = "read"
	KindSemaphore Kind = "semaphore"
	KindElection  Kind = "election"
)

// kindCode is a Kind as values have it.
type kindCode byte

const (
	codeMutex     kindCode = 'x'
	codeMulti     kindCode = 'm'
	codeRead      kindCode = 'r'
	codeSemaphore kindCode = 's'
	codeElection  kindCode = 'e'
)

var kinds = map[kindCode]Kind{
	codeMutex: KindMutex, codeMulti: KindMulti, codeRead: KindRead, codeSemaphore: KindSemaphore, codeElection: KindElection,
}

func (k kindCode) shared() bool { return k == codeRead || k == codeSemaphore }

const (
	valueTag   = "rl1:"
	ownerStart = 6
	ticketEnd  = 53
	ownerEnd   = 60
	restStart  = 78

	fenceDigits = 16
	slotDigits  = 5
	lengthWidth = 4 // Of the length of an election's value.
)

// attempt identifies one try at a lock. Its arrival is its place in line.
type attempt struct {
	arrival uint64
	number  uint32
}

// value returns what an attempt at l writes. Only the fence and slot may differ
// between the values of one attempt.
func (l *lock) value(a attempt, fence uint64, slot int) string {
	var buffer [160]byte
	b := append(append(buffer[:0], valueTag...), byte(l.kind), ':')
	b = append(appendHex(b, a.arrival, 14), ':')
	b = append(append(b, l.client.id...), ':')
	b = append(appendHex(b, uint64(a.number), 6), ':')
	b = append(appendDecimal(b, fence, fenceDigits), ':')
	switch l.kind {
	case codeSemaphore:
		b = append(appendDecimal(b, uint64(slot), slotDigits), ':')
		b = append(appendDecimal(b, uint64(l.permits), slotDigits), ':')
	case codeElection:
		b = append(appendDecimal(b, uint64(len(l.proposal)), lengthWidth), ':')
		b = append(b, l.proposal...)
	}
	return string(append(b, l.label...))
}

func ownerOf(value string) string { return value[ownerStart:ownerEnd] }

func ticketOf(owner string) string { return owner[:ticketEnd-ownerStart] }

// parseHolder reads a stored value.
func parseHolder(value string) (Holder, error) {
	bad := fmt.Errorf("a malformed value: %.40q", value)
	if len(value) < restStart || !strings.HasPrefix(value, valueTag) {
		return Holder{}, bad
	}
	var numbers numberReader
	code, rest := kindCode(value[len(valueTag)]), value[restStart:]
	holder := Holder{ID: ownerOf(value), Kind: kinds[code], Fence: numbers.read(value[ownerEnd+1 : restStart-1])}
	switch code {
	case codeSemaphore:
		rest = rest[min(2*(slotDigits+1), len(rest)):]
	case codeElection:
		digits, tail, _ := strings.Cut(rest, ":")
		length := min(int(numbers.read(digits)), len(tail))
		holder.Value, rest = tail[:length], tail[length:]
	}
	if holder.Label = rest; numbers.bad || holder.Kind == "" {
		return Holder{}, bad
	}
	return holder, nil
}

// appendHex appends the lowest digits of number, padded to width.
func appendHex(b []byte, number uint64, width int) []byte {
	for shift := 4 * (width - 1); shift >= 0; shift -= 4 {
		b = append(b, "0123456789abcdef"[number>>shift&15])
	}
	return b
}

// appendDecimal pads number, which must fit, to width.
func appendDecimal(b []byte, number uint64, width int) []byte {
	var buffer [20]byte
	digits := strconv.AppendUint(buffer[:0], number, 10)
	for range width - len(digits) {
		b = append(b, '0')
	}
	return append(b, digits...)
}
