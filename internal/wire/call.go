package wire

// The call of the batch script that carries operations. lua/batch.lua reads it.

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

// run is operations in a row that share their arguments, since each argument costs the server time.
type run struct {
	ops     []*Op
	oneName bool // They all have the same, which is written once.
}

const (
	maxRun = 255 // Its count has one byte.
	runLen = 9   // Bytes of the plan, before one for each operation.
	// recentValues is how far back a run looks for a value that it has written already.
	recentValues = 4
)

// firstRun returns the longest run that ops begin with.
func firstRun(ops []*Op) run {
	first, count, oneName := ops[0], 1, false
	for _, op := range ops[1:min(len(ops), maxRun)] {
		if op.Verb != first.Verb || len(op.Names)+len(first.Names) > 2 {
			break
		}
		same, detailed := op.Names[0] == ops[count-1].Names[0], op.Details != nil || first.Details != nil
		if count > 1 && same != oneName || detailed && (same || !op.Verb.passes()) {
			break
		}
		count, oneName = count+1, same
	}
	return run{ops[:count], oneName}
}

// Encoder writes the batches of one client. It is not safe for concurrent use.
type Encoder struct {
	Script string // The digest of the batch script.
	Prefix string
	Guard  time.Duration

	ops []*Op
	// The parts of the call that is being written.
	keys, buckets, plan, args, scratch []byte
	keyCount, argCount                 int
	values                             []*Value
}

// Add puts op in the next batch.
func (e *Encoder) Add(op *Op) { e.ops = append(e.ops, op) }

// Append ends the batch, and appends the part of its call that is the same for
// all nodes. Wall is the client's clock. AppendNode must follow.
func (e *Encoder) Append(b []byte, wall time.Duration) []byte {
	e.keys, e.keyCount = appendText(appendText(e.keys[:0], e.Prefix, stateName), e.Prefix, crowdName), 2
	e.buckets, e.plan, e.args, e.argCount = e.buckets[:0], e.plan[:0], e.args[:0], 0
	for rest := e.ops; len(rest) > 0; {
		r := firstRun(rest)
		e.addRun(r)
		rest = rest[len(r.ops):]
	}
	e.ops, e.buckets = slices.Delete(e.ops, 0, len(e.ops)), append(e.buckets, e.plan...)
	fixed := len([]string{"EVALSHA", "digest", "count", "plan", "wall", "guard", "record", "mode"})
	b = appendText(appendText(appendHeader(b, '*', fixed+e.keyCount+e.argCount), "EVALSHA"), e.Script)
	b = appendBytes(append(appendNumber(b, int64(e.keyCount)), e.keys...), e.buckets)
	return append(appendNumber(appendNumber(b, wallMillis(wall)), Milliseconds(e.Guard)), e.args...)
}

func (e *Encoder) addRun(r run) {
	first, named, width, plain := r.ops[0], r.ops, len(r.ops[0].Names), byte(1)
	if r.oneName {
		named, width, plain = r.ops[:1], 0, 0
	}
	for _, op := range named {
		for _, name := range op.Names {
			e.keys, e.keyCount = appendText(e.keys, e.Prefix, name), e.keyCount+1
			e.buckets = appendHex(append(e.buckets, meta...), uint64(BucketOf(name)), bucketDigits)
			if !isPlain(e.Prefix, name) {
				plain = 0
			}
		}
	}
	header := len(e.plan)
	e.plan = append(e.plan, make([]byte, runLen)...)
	for _, op := range r.ops {
		e.plan = append(e.plan, e.placeOf(&op.Value))
	}
	lives := e.addColumn(r.ops, 1, func(op *Op) uint64 { return uint64(Milliseconds(op.Life)) })
	numbers := e.addColumn(r.ops, fenceDigits, func(op *Op) uint64 { return cmp.Or(op.HandOn, uint64(Milliseconds(op.Entry))) })
	details := 0
	for _, op := range r.ops {
		for _, detail := range op.details() {
			e.args, details = appendText(e.args, detail), details+1
		}
	}
	copy(e.plan[header:], []byte{
		byte(first.Verb), byte(len(r.ops)), byte(width >> 8), byte(width), plain, byte(len(e.values)), byte(lives), byte(numbers), byte(details / len(r.ops)),
	})
	e.argCount += len(e.values) + lives + numbers + details
	e.values = slices.Delete(e.values, 0, len(e.values))
}

// placeOf returns where the run has that value, from 1. It writes one that is new.
func (e *Encoder) placeOf(value *Value) byte {
	for i := len(e.values) - 1; i >= max(len(e.values)-recentValues, 0); i-- {
		if *e.values[i] == *value {
			return byte(i + 1)
		}
	}
	e.values, e.scratch = append(e.values, value), value.append(e.scratch[:0])
	e.args = appendBytes(e.args, e.scratch)
	return byte(len(e.values))
}

// addColumn writes a number for each operation, or only one if all have the same, and returns how many.
func (e *Encoder) addColumn(ops []*Op, width int, number func(*Op) uint64) int {
	if first := number(ops[0]); !slices.ContainsFunc(ops[1:], func(op *Op) bool { return number(op) != first }) {
		ops = ops[:1]
	}
	for _, op := range ops {
		e.scratch = appendDecimal(e.scratch[:0], number(op), width)
		e.args = appendBytes(e.args, e.scratch)
	}
	return len(ops)
}

// Mode is how the script must take a node.
type Mode struct {
	Guarded  bool // It grants nothing.
	Evicts   bool
	Believed bool // A missing key is free, whatever the name's record says.
	Counts   bool // The client has several nodes, so a permit's grant must have Terms.
	Called   bool // A roll call has ended its guard.
	Lives    int  // As in its Past.
	// Beats, unless it is 0, asks to check the node's pulse. The client has seen that many in this life.
	Beats uint64
}

// modeLetters stand for a Mode's flags. Without beats, only the digit of the life follows them.
const (
	modeLetters = "gebco"
	modeLen     = len(modeLetters) + 1
)

// AppendNode ends a call, for a node whose Past has that digest.
func AppendNode(b []byte, digest string, mode Mode) []byte {
	letters := append(make([]byte, 0, 32), modeLetters...)
	for i, set := range []bool{mode.Guarded, mode.Evicts, mode.Believed, mode.Counts, mode.Called} {
		if !set {
			letters[i] = '-'
		}
	}
	if mode.Beats > 0 {
		letters = append(strconv.AppendUint(letters, mode.Beats, 10), '/')
	}
	return appendBytes(appendText(b, digest), append(letters, byte('0'+mode.Lives%10)))
}

// AppendInfo appends a call of INFO for one section.
func AppendInfo(b []byte, section string) []byte {
	return appendText(appendText(appendHeader(b, '*', 2), "INFO"), section)
}

const lineEnd = "\r\n"

func appendHeader(b []byte, sort byte, count int) []byte {
	return append(strconv.AppendInt(append(b, sort), int64(count), 10), lineEnd...)
}

// appendText appends one argument, made of parts.
func appendText(b []byte, parts ...string) []byte {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	b = appendHeader(b, '$', length)
	for _, part := range parts {
		b = append(b, part...)
	}
	return append(b, lineEnd...)
}

func appendBytes(b, arg []byte) []byte {
	return append(append(appendHeader(b, '$', len(arg)), arg...), lineEnd...)
}

func appendNumber(b []byte, number int64) []byte {
	var buffer [20]byte
	return appendBytes(b, strconv.AppendInt(buffer[:0], number, 10))
}
