package wire

// A detached lease, as text that can be sent to another process.

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"
)

const (
	// HandlePrefix begins every handle.
	HandlePrefix = "rlh1."
	// MaxHandleLen is more than any handle has.
	MaxHandleLen = 16 << 10
	// ByteOrderMark begins a text file that some Windows programs have saved.
	ByteOrderMark = "\ufeff"
)

// Handle is a detached lease. Its moments are on the detacher's wall clock, from 1970.
type Handle struct {
	Value     Value
	Names     string        // Their Digest.
	At        time.Duration // When it was detached.
	Life      time.Duration // What its key had left then, at most.
	HoldUntil time.Duration // The end of a minimum hold, or 0.
	Key       KeyDigests    // Of the key that leads to it, if one does. It is not part of the text.
}

// storedHandle has times in ms. Bytes, unlike strings, pass through JSON unchanged. Its
// value is written as handleValue says, whatever the format on the nodes.
type storedHandle struct {
	Value      []byte `json:"v"`
	Names      []byte `json:"n"`
	At         int64  `json:"t"`
	Life       int64  `json:"l"`
	HoldUntil  int64  `json:"h,omitempty"`
	Since      int64  `json:"s,omitempty"`
	Weight     int32  `json:"w,omitempty"`
	Proclaimed []byte `json:"p,omitempty"`
}

const handleValue = "rl1:%c:%s:%016d:%s" // Kind, owner, fence and label.

var handleValuePattern = regexp.MustCompile(`^rl1:([xmse]):([0-9a-f:]+):([0-9]{16}):`)

func (h *Handle) String() string {
	v := &h.Value
	text, _ := json.Marshal(storedHandle{ // Bytes and integers cannot fail.
		fmt.Appendf(nil, handleValue, byte(v.Kind), v.Owner, v.Fence, v.Label), []byte(h.Names),
		Milliseconds(h.At), Milliseconds(h.Life), Milliseconds(h.HoldUntil), Milliseconds(v.Since), v.Weight, []byte(v.Proclaimed),
	})
	return HandlePrefix + base64.RawURLEncoding.EncodeToString(text)
}

// bare returns text without the quotes or a byte order mark around it, and without white space, which a handle never has.
func bare(text string) string {
	return strings.Trim(strings.Join(strings.Fields(text), ""), "\"'`‘’“”"+ByteOrderMark)
}

// IsHandle reports whether text begins like a handle. Any other text is a key.
func IsHandle(text string) bool { return strings.HasPrefix(bare(text), HandlePrefix) }

// ParseHandle returns nil unless text is a whole handle. White space and quotes are ignored.
func ParseHandle(text string) *Handle {
	encoded, tagged := strings.CutPrefix(bare(text), HandlePrefix)
	if !tagged || len(encoded) > MaxHandleLen {
		return nil
	}
	var stored storedHandle
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(decoded, &stored) != nil {
		return nil
	}
	parts := handleValuePattern.FindStringSubmatch(string(stored.Value))
	if parts == nil {
		return nil
	}
	const ms = time.Millisecond
	var n numbers
	value := Value{
		Kind: Kind(parts[1][0]), Owner: parseOwner(parts[2], &n), Fence: n.read(parts[3]), Since: time.Duration(stored.Since) * ms,
		Label: string(stored.Value[len(parts[0]):]), Weight: stored.Weight, Proclaimed: string(stored.Proclaimed),
	}
	if _, wellFormed := ParseOwner(parts[2]); n.bad || !wellFormed || value.Kind == Semaphore && value.Weight < 1 {
		return nil
	}
	return &Handle{
		Value: value, Names: string(stored.Names),
		At: time.Duration(stored.At) * ms, Life: time.Duration(stored.Life) * ms, HoldUntil: time.Duration(stored.HoldUntil) * ms,
	}
}

// Digest identifies a sorted set of names, and is unlike any one name.
func Digest(names []string) string {
	hash := sha256.New()
	var buffer []byte
	for _, name := range names {
		buffer = append(binary.AppendUvarint(buffer[:0], uint64(len(name))), name...)
		hash.Write(buffer)
	}
	return string(hash.Sum([]byte(Reserved)))
}
