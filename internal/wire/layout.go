// Package wire says how keys, values, operations, replies and messages are
// written, as docs/protocol.md does. It does no I/O. The scripts take their offsets and codes from Names,
// so the two sides cannot disagree.
package wire

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// Reserved begins the name of every key that is not a lock's own.
const Reserved = "_redlock:"

// StateKey is the hash of a node's past, its fence marks and the names' records.
func StateKey(prefix string) string { return prefix + stateName }

// CrowdKey is the sorted set of all seats, waiters and watchers.
func CrowdKey(prefix string) string { return prefix + crowdName }

const stateName, crowdName = Reserved + "fences", Reserved + "crowds"

// Channel is where a node sends messages to one client.
func Channel(prefix, client string) string { return StateKey(prefix) + ":" + client }

// Everybody stands for a client in the Channel that all subscribe to.
const Everybody = "all"

// The messages about the roll.
const (
	Summons = "roll" // The client should attend it now.
	Opened  = "open" // The roll call has ended the guard.
)

// The field of a name's record is its lock key. All other fields of the state hash are
// "record" or begin with meta, so a key that could be taken for one has escape before it.
const meta, escape = "~", "~="

// isPlain reports whether the key that is prefix and name is its own field.
func isPlain(prefix, name string) bool {
	rest, begins := strings.CutPrefix("record", prefix)
	return (!begins || rest != name) && !strings.HasPrefix(cmp.Or(prefix, name), meta)
}

// KeyOf returns the lock key whose record a field of the state hash is, if it is one.
func KeyOf(field string) (key string, isRecord bool) {
	key, escaped := strings.CutPrefix(field, escape)
	return key, escaped || isPlain("", field)
}

// The widths of fields. Every client must agree on them: they are the stored format.
const (
	tag           = "rl2:"
	arrivalDigits = 14
	clientDigits  = 32
	attemptDigits = 6
	fenceDigits   = 16
	permitDigits  = 5
	saltDigits    = 15
	versionDigits = 12
	timeDigits    = 13
	spanDigits    = 11 // A year, and a little more, in ms.
	bucketDigits  = 3

	ticketLen = arrivalDigits + 1 + clientDigits
	ownerLen  = ticketLen + 1 + attemptDigits
	stampLen  = 3*timeDigits + spanDigits + 1
)

const (
	// Buckets bounds the fence marks on a node.
	Buckets = 4096
	// EntryLife is how long a queue entry lasts without a heartbeat.
	EntryLife = 3 * time.Second
	// LongEntry is the life above which a node may cut a queue entry short, and wake its waiter.
	LongEntry = 3 * time.Minute
	// Quiet is how long a node remembers that a permit has lapsed.
	Quiet = 10 * time.Second
	// Pause is the shortest guard, and so the furthest that a newcomer may count ahead.
	Pause = 2 * time.Second
	// Unfinished is the Identity in a refusal that only asks to try again: the node is still removing dead holders or waiters.
	Unfinished = "unfinished"
	// MaxLife is the longest that a key may be asked to last.
	MaxLife = 365 * 24 * time.Hour
	// MaxPermits is the largest size of a semaphore.
	MaxPermits = 10000
	// budget is how much a script may do for crowds, in units of a few microseconds.
	budget = 320
	// beat is the ms between two beats of a busy node's pulse, and burst how many a quiet one saves up.
	beat, burst = 20, 100
)

// Bucket is which of the fence marks a name has.
type Bucket uint16

// BucketOf returns the bucket of a name, without the prefix.
func BucketOf(name string) Bucket {
	// A copy of the name would be allocated, and the sum only reads it.
	return Bucket(crc32.ChecksumIEEE(unsafe.Slice(unsafe.StringData(name), len(name))) % Buckets)
}

// Names returns the values that the scripts write as LAYOUT.NAME. Positions
// count from 1, as Lua's do, and a field runs from NAME to NAME_END.
func Names() map[string]string {
	numbers := map[string]int{
		"KIND": len(tag) + 1, "TICKET_LEN": ticketLen, "CLIENT": arrivalDigits + 2, "CLIENT_END": ticketLen,
		"ARRIVAL_LEN": arrivalDigits, "WAITER_LEN": arrivalDigits + attemptDigits,
		"FENCE_LEN": fenceDigits, "BUCKET_LEN": len(meta) + bucketDigits, "BUCKET_COUNT": Buckets, "RUN_LEN": runLen, "MODE_LEN": modeLen, "BEAT": beat, "BURST": burst, "GUARDED": 'g', "BUDGET": budget,
		"ENTRY_LIFE": int(EntryLife.Milliseconds()), "SHAKEN_FOR": int(Quiet.Milliseconds()), "MAX_PERMITS": MaxPermits,
		"LONG_ENTRY": int(LongEntry.Milliseconds()), "PAUSE": int(Pause.Milliseconds()), "TOPIC_LEN": topicLen, "BOARD_LEN": boardLen,
	}
	at := 0
	field := func(name string, width, gap int) {
		numbers[name], numbers[name+"_END"], at = at, at+width-1, at+width+gap
	}
	at = len(tag+"x:") + 1 // In a value.
	field("OWNER", ownerLen, 1)
	field("FENCE", fenceDigits, 1)
	field("SINCE", timeDigits, 1)
	field("VERSION", versionDigits, -versionDigits) // A leader has that, and a permit the next three.
	field("WEIGHT", permitDigits, 1)
	field("SIZE", permitDigits, 1)
	field("SALT", saltDigits, 1)
	at = -stampLen // In a stamp, from the end of the text.
	field("STAMP_NODE", timeDigits, 0)
	field("STAMP_WALL", timeDigits, 0)
	field("STAMP_LENGTH", spanDigits, 0)
	field("STAMP_EXPIRY", timeDigits, 0)
	at = timeDigits + len("q") + 1 // In a member of a crowd, after the name's id and the letter.
	numbers["MEMBER"], numbers["INDEX_OWNER"] = at, at+timeDigits
	field("ENTRY_OWNER", ownerLen, 0)
	field("ENTRY_MODE", 1, 0)
	field("ENTRY_MARK", 1, 0)
	for _, name := range []string{"EXPIRY", "TTL", "WALL", "NODE", "VALUE"} {
		field("ENTRY_"+name, timeDigits, 0)
	}
	for verb, name := range verbNames {
		numbers[name] = int(verb)
	}

	halves := func(digits int) string { return fmt.Sprintf("%%0%dd%%08d", digits-8) } // See lua/stamp.lua.
	names := map[string]string{
		"TAG": tag, "VALUE_PATTERN": "^" + tag + "%l:%x+:%x+:%x+:%d+:%d+:", "UNFINISHED": Unfinished,
		"ESCAPE": escape, "NOTE": meta + ":", "BOUNDS": meta + "bounds", "PAST": meta + "past", "LISTS": meta + "lists",
		"RANKS": meta + "ranks", "PULSE": meta + "pulse", "ADDRESSES": meta + "addresses",
		"SWEPT": meta + "swept", "LAST_ID": meta + "lastid", "TIME_FORMAT": halves(timeDigits),
		"ROLL": meta + "roll", "NAMES": meta + "names", "CHANGES": meta + "changes", "MISSING": meta + "missing",
		"EVERYBODY": Everybody, "SUMMONS": Summons, "OPENED": Opened, "FOREIGN": foreign, "STATE_NAME": stateName,
		"LOOK_MARK":    lookMark,
		"STAMP_FORMAT": halves(timeDigits) + halves(timeDigits) + halves(spanDigits) + halves(timeDigits) + "%s",
	}
	for name, text := range names {
		names[name] = "'" + text + "'"
	}
	for name, number := range numbers {
		names[name] = strconv.Itoa(number)
	}
	return names
}

// LastWall is the latest wall clock that a client may have, in the year 2200.
// Dates and fences have room for a few decades more.
const LastWall = 230 * 365 * 24 * time.Hour

func wallMillis(wall time.Duration) int64 { return min(max(wall, 0), LastWall).Milliseconds() }

// Milliseconds rounds up, for a key's life.
func Milliseconds(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

const zeros = "0000000000000000"

// appendHex appends the lowest digits of number, padded to width.
func appendHex(b []byte, number uint64, width int) []byte {
	b = append(b, zeros[:width]...)
	for i := len(b) - 1; i >= len(b)-width; i, number = i-1, number>>4 {
		b[i] = "0123456789abcdef"[number&15]
	}
	return b
}

// appendDecimal pads number, which must fit, to width.
func appendDecimal(b []byte, number uint64, width int) []byte {
	var buffer [20]byte
	digits := strconv.AppendUint(buffer[:0], number, 10)
	return append(append(b, zeros[:max(width-len(digits), 0)]...), digits...)
}

// numbers parses the numbers of one reply, and remembers if any was bad.
type numbers struct{ bad bool }

func (n *numbers) parse(text string, base, bits int) uint64 {
	number, err := strconv.ParseUint(text, base, bits)
	n.bad = n.bad || err != nil
	return number
}

// read takes a number that a double holds exactly.
func (n *numbers) read(text string) uint64 { return n.parse(text, 10, 53) }

// millis reads a span, for which anything below zero means none.
func (n *numbers) millis(text string) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	number, err := strconv.ParseInt(text, 10, 64)
	n.bad = n.bad || err != nil
	return time.Duration(min(max(number, 0), century.Milliseconds())) * time.Millisecond
}

// moment reads a wall clock in ms.
func (n *numbers) moment(text string) time.Duration {
	return time.Duration(min(n.read(text), uint64(LastWall.Milliseconds()))) * time.Millisecond
}
