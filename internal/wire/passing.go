package wire

// The details of the operations that pass a lease on; see lua/resume.lua and lua/owed.lua.

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// passes reports that the verb is one of lua/fast_passing.lua. Each of those has a fixed number of details.
func (v Verb) passes() bool { return v == Resume || v == Reserve || v == Spend || v == Key }

// KeyDigests stand for a caller's key on the nodes: one for each of the lock's names, of a fixed width.
type KeyDigests string

// DigestKey salts the key with each name, so that the nodes show neither the key nor that two locks have the same.
func DigestKey(names []string, key string) KeyDigests {
	var digests []byte
	for _, name := range names {
		sum := sha256.Sum256(fmt.Appendf(nil, "redlock key %d:%s%s", len(name), name, key))
		digests = fmt.Appendf(digests, "%x", sum[:sha256.Size/2])
	}
	return KeyDigests(digests)
}

type (
	// Detached names a lease by its owner, or else by its key.
	Detached struct {
		Owner string
		Key   KeyDigests
	}
	// Spending is how a detached lease ends.
	Spending struct {
		Key      KeyDigests    // May be empty.
		Hold     time.Duration // How much longer its seat stays, for a minimum hold.
		Releaser string        // The owner of a call that asks whether it has freed the lease, or empty.
	}
	// Keyed is a handle that has a Key.
	Keyed struct{ *Handle }
	// Bequests are the detached leases of a client that has closed.
	Bequests []Bequest
)

// LeaseID tells a client's leases apart.
type LeaseID struct {
	Owner  Owner
	Bucket Bucket // Of its first name.
}

// Bequest is a detached lease, and how long it may last.
type Bequest struct {
	LeaseID
	Life time.Duration
}

func (d Detached) args() []string { return []string{d.Owner, string(d.Key)} }
func (k Keyed) args() []string    { return []string{string(k.Key), k.String()} }

func (s Spending) args() []string {
	return []string{string(s.Key), strconv.FormatInt(Milliseconds(s.Hold), 10), s.Releaser}
}

func (b Bequests) args() (args []string) {
	for _, each := range b {
		args = append(args, fmt.Sprintf("%s%s%0*x %d", each.Owner, meta, bucketDigits, each.Bucket, Milliseconds(each.Life)))
	}
	return args
}

// IsSpent reports whether a refusal says that a taker has ended the detached lease.
func (r *Reply) IsSpent() bool { return r.Identity == "spent" }

// IsTaken reports whether it says that another taker has the lease for now.
func (r *Reply) IsTaken() bool { return strings.HasPrefix(r.Identity, "taken:") }
