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
	handlePrefix = "rlh1."
	maxHandleLen = 16 << 10
)

// Handle is a detached lease. Its moments are on the detacher's wall clock, from 1970.
type Handle struct {
	Value     Value
	Names     string        // Their Digest.
	At        time.Duration // When it was detached.
	Life      time.Duration // What its key had left then, at most.
	HoldUntil time.Duration // The end of a minimum hold, or 0.
}

// storedHandle has times in ms. Bytes, unlike strings, pass through JSON unchanged. Its
// value is written as handleValue says, whatever the format on the nodes.
type storedHandle struct {
	Value     []byte `json:"v"`
	Names     []byte `json:"n"`
	At        int64  `json:"t"`
	Life      int64  `json:"l"`
	HoldUntil int64  `json:"h,omitempty"`
	Since     int64  `json:"s,omitempty"`
}

const handleValue = "rl1:%c:%s:%016d:%s" // Kind, owner, fence and label.

var handleValuePattern = regexp.MustCompile(`^rl1:([xm]):([0-9a-f:]+):([0-9]{16}):`)

func (h *Handle) String() string {
	v := &h.Value
	text, _ := json.Marshal(storedHandle{ // Bytes and integers cannot fail.
		fmt.Appendf(nil, handleValue, byte(v.Kind), v.Owner, v.Fence, v.Label), []byte(h.Names),
		Milliseconds(h.At), Milliseconds(h.Life), Milliseconds(h.HoldUntil), Milliseconds(v.Since),
	})
	return handlePrefix + base64.RawURLEncoding.EncodeToString(text)
}

// ParseHandle returns nil unless text is a whole handle. Space around it is ignored.
func ParseHandle(text string) *Handle {
	encoded, tagged := strings.CutPrefix(strings.TrimSpace(text), handlePrefix)
	if !tagged || len(encoded) > maxHandleLen {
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
		Label: string(stored.Value[len(parts[0]):]),
	}
	if n.bad {
		return nil
	}
	return &Handle{value, string(stored.Names), time.Duration(stored.At) * ms, time.Duration(stored.Life) * ms, time.Duration(stored.HoldUntil) * ms}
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
