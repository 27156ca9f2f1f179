package wire

// What an attempt writes at a lock key; docs/protocol.md draws it.

import (
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
	"time"
)

// Kind is how a lock is held, as a value has it.
type Kind byte

// The kinds. A read-write lock's writer is a Mutex.
const (
	Mutex     Kind = 'x'
	Multi     Kind = 'm'
	Read      Kind = 'r'
	Semaphore Kind = 's'
	Election  Kind = 'e'
)

// String is the kind's name in the API.
func (k Kind) String() string { return kindNames[k] }

var kindNames = [256]string{Mutex: "mutex", Multi: "multi", Read: "read", Semaphore: "semaphore", Election: "election"}

// Shared reports whether several may hold a name at once.
func (k Kind) Shared() bool { return k == Read || k == Semaphore }

// Owner identifies one attempt among those on a name, and is never used for that name again.
// Its arrival and client are its ticket, which the attempts of one lock call share.
type Owner struct {
	Arrival uint64
	Client  string
	Attempt uint32
}

func (o Owner) append(b []byte) []byte {
	b = append(appendHex(b, o.Arrival, arrivalDigits), ':')
	b = append(append(b, o.Client...), ':')
	return appendHex(b, uint64(o.Attempt), attemptDigits)
}

func (o Owner) String() string { return string(o.append(make([]byte, 0, ownerLen))) }

// Ticket is the place in line. Tickets sort as text, oldest first.
func (o Owner) Ticket() string { return o.String()[:ticketLen] }

// NextAttempt returns the owner of the lock call's next attempt.
func (o Owner) NextAttempt() Owner {
	o.Attempt = o.Attempt&^attemptMask | (o.Attempt+1)&attemptMask
	return o
}

// The top digit of an attempt's number is its era. A client starts a new one when
// its clock is set back, as its arrivals then repeat.
const (
	eraShift    = 4 * (attemptDigits - 1)
	attemptMask = 1<<eraShift - 1
)

// NewOwner returns the owner before a lock call's first attempt.
func NewOwner(arrival uint64, client string, era uint32) Owner {
	return Owner{arrival, client, era % 16 << eraShift}
}

// Call is the same for the attempts of one lock call, and differs for its client's other calls on that name.
func (o Owner) Call() uint64 { return o.Arrival<<4 | uint64(o.Attempt>>eraShift) }

// ParseOwner reads an owner as String writes it, and nothing else.
func ParseOwner(text string) (Owner, bool) {
	var n numbers
	o := parseOwner(text, &n)
	return o, !n.bad && o.String() == text && strings.Trim(o.Client, "0123456789abcdef") == ""
}

func parseOwner(text string, n *numbers) Owner {
	if len(text) != ownerLen {
		n.bad = true
		return Owner{}
	}
	return Owner{
		Arrival: n.parse(text[:arrivalDigits], 16, 64),
		Client:  text[arrivalDigits+1 : ticketLen],
		Attempt: uint32(n.parse(text[ticketLen+1:], 16, 32)),
	}
}

// Value is what a lock key holds. The values of one attempt have the same Owner
// and Label. The zero Value is written as nothing.
type Value struct {
	Kind  Kind
	Owner Owner
	Fence uint64
	Since time.Duration // When it was granted, on its holder's wall clock, in whole ms.
	// Version counts a leader's changes of its Proclaimed value. A node never goes back to a lower one.
	Version      uint64
	Weight, Size int32 // A permit's, and its semaphore's.
	Proclaimed   string
	Label        string
	Origin       string // For a resumed permit: the owner that detached it.
}

var saltSeed = maphash.MakeSeed()

func (v *Value) append(b []byte) []byte {
	if v.Kind == 0 {
		return b
	}
	number := func(n uint64, width int) { b = append(appendDecimal(b, n, width), ':') }
	text := func(letter byte, text string) {
		b = append(append(strconv.AppendInt(append(b, letter), int64(len(text)), 10), ':'), text...)
	}
	b = append(v.Owner.append(append(append(b, tag...), byte(v.Kind), ':')), ':')
	number(v.Fence, fenceDigits)
	number(uint64(wallMillis(v.Since)), timeDigits)
	switch v.Kind {
	case Semaphore:
		number(uint64(v.Weight), permitDigits)
		number(uint64(v.Size), permitDigits)
		number(maphash.Comparable(saltSeed, v.Owner)%1e15, saltDigits)
		if v.Origin != "" {
			text('f', v.Origin)
		}
	case Election:
		number(v.Version, versionDigits)
		text('v', v.Proclaimed)
	}
	text('l', v.Label)
	return append(b, ';')
}

func (v *Value) String() string { return string(v.append(nil)) }

// ArrivedAt is when v's call began, from 1970.
func (v *Value) ArrivedAt() time.Duration {
	return time.Duration(min(v.Owner.Arrival, uint64(LastWall.Microseconds()))) * time.Microsecond
}

// GrantedAt is when v got the lock, from 1970.
func (v *Value) GrantedAt() time.Duration { return max(v.Since, v.ArrivedAt()) }

// ParseValue reads a stored value.
func ParseValue(text string) (Value, error) {
	var n numbers
	v := parseValue(text, &n)
	if n.bad {
		return Value{}, fmt.Errorf("a malformed value: %.40q", text)
	}
	return v, nil
}

// parseValue skips the texts that it does not know.
func parseValue(text string, n *numbers) (v Value) {
	const ownerStart = len(tag + "x:")
	if len(text) <= ownerStart+ownerLen || !strings.HasPrefix(text, tag) || kindNames[Kind(text[len(tag)])] == "" {
		n.bad = true
		return v
	}
	v.Kind, v.Owner = Kind(text[len(tag)]), parseOwner(text[ownerStart:ownerStart+ownerLen], n)
	rest := text[ownerStart+ownerLen+1:]
	next := func() (digits string) {
		digits, rest, _ = strings.Cut(rest, ":")
		return digits
	}
	v.Fence, v.Since = n.read(next()), n.moment(next())
	switch v.Kind {
	case Semaphore:
		v.Weight, v.Size = int32(n.parse(next(), 10, 31)), int32(n.parse(next(), 10, 31))
		next()
	case Election:
		v.Version = n.read(next())
	}
	for len(rest) > len(";") && !n.bad {
		letter := rest[0]
		rest = rest[1:]
		length := int(n.parse(next(), 10, 31))
		length = min(length, len(rest))
		switch letter {
		case 'l':
			v.Label = rest[:length]
		case 'f':
			v.Origin = rest[:length]
		case 'v':
			v.Proclaimed = rest[:length]
		}
		rest = rest[length:]
	}
	n.bad = n.bad || rest != ";"
	return v
}
