package wire

// What a node says: its reply to one operation, and the messages that it publishes.

import (
	"fmt"
	"strings"
	"time"
)

// Word begins a reply. An operation that plainly succeeded has none.
type Word string

// The words.
const (
	Granted   Word = "granted" // The stored value may differ from the one sent.
	Held      Word = "held"    // A holder or a waiter is in the way.
	Gone      Word = "gone"    // The node does not have the owner's key.
	Revoked   Word = "revoked"
	Reclaimed Word = "reclaimed" // A yes that may only extend a live deadline.
	Guarded   Word = "guarded"
	Failed    Word = "error"

	Free    Word = "free" // These three answer Inspect.
	Ours    Word = "ours"
	Foreign Word = "foreign"
	Remains Word = "remains" // A revoked owner still has the key.
	New     Word = "new"     // These three answer Bootstrap.
	Used    Word = "used"
	Changed Word = "changed"
	Far     Word = "far"   // It answers Peek: many are ahead of the only waiter.
	Lists   Word = "lists" // It answers CheckIn.
	Roll    Word = "roll"  // It answers Attend and Close.
	Posts   Word = "posts" // It answers an Inspect of the boards.
)

// Terms is what a grant says of the others on a shared name.
type Terms struct {
	// For a permit: the digest of the holders before it, the weight that has lapsed so far,
	// and for how long before and after the grant none lapses.
	Digest, Lapses uint64
	Quiet          time.Duration
	// For a reader: an arrival that no waiting writer is older than, or 0 if there is none.
	FirstWriter uint64
}

// Alone are the Terms of a grant that has none.
var Alone = Terms{Quiet: Quiet}

func parseTerms(text string, n *numbers) Terms {
	if arrival, _, isTicket := strings.Cut(text, ":"); isTicket {
		return Terms{FirstWriter: n.parse(arrival, 16, 64)}
	}
	if parts := strings.Split(text, "/"); len(parts) == 3 {
		return Terms{Digest: n.read(parts[0]), Lapses: n.read(parts[1]), Quiet: n.millis(parts[2])}
	}
	n.bad = n.bad || text != ""
	return Alone
}

// Grant is what a node has stored for an attempt.
type Grant struct {
	Floor, Fence uint64 // The fence is proven on this node if it is above the floor.
	Since        time.Duration
	Terms
}

// parseGrant reads the floor, the fence, and perhaps the time and the terms.
func parseGrant(fields []string, n *numbers) Grant {
	grant := Grant{Floor: n.read(fields[0]), Fence: n.read(fields[1]), Terms: Alone}
	if len(fields) > 3 {
		grant.Since, grant.Terms = n.moment(fields[2]), parseTerms(fields[3], n)
	}
	return grant
}

// Reply is a node's reply to one operation. Its Word says which fields are set.
type Reply struct {
	Word Word

	Grant // Granted. Its Since is 0 if that is the one sent.

	// Held. Nodes give the same Identity only if the same holders or waiter, or any readers, are
	// in the way. The Ticket is empty if they are foreign. New has an Identity too.
	Ticket, Identity string
	Place            int      // Of the name in the way, among the operation's.
	blocker          []string // See Blocker.

	// Held, and the answers to Inspect. A Life of 0 is unknown.
	Life time.Duration
	Listing

	// Posts, which also has the Posts and the Next of a Listing.
	Occupancy *Occupancy

	// Lists.
	Lists *ListsReply

	// Roll.
	Roll *RollReply

	// Changed, in answer to Peek: places in its Names.
	Places []int

	// Failed.
	Error string
}

// Listing is a page of an answer to Inspect or Count, or several pages together.
type Listing struct {
	Holders []Holder // In order of owner.
	Waiters []Value  // The same.
	Posts   []Post
	Lost    time.Duration // How much longer a holder may count on a key that is missing.
	// Lapses is as in Terms. Gone is the highest fence of the permits that have left.
	Lapses, Gone uint64
	Next         Page // Empty on the last page.
	Log          *Log // In answer to Watch.
}

// Follow puts the earlier pages before l.
func (l *Listing) Follow(earlier Listing) {
	l.Holders, l.Waiters, l.Lost = append(earlier.Holders, l.Holders...), append(earlier.Waiters, l.Waiters...), max(earlier.Lost, l.Lost)
	l.Posts, l.Log = append(earlier.Posts, l.Posts...), earlier.Log
}

// Holder is a stored value, and how long the node will keep it.
type Holder struct {
	Value
	Life time.Duration
}

// parseSeat reads a value and its stamp, at that time on the node's clock.
func parseSeat(seat string, now time.Duration, n *numbers) Holder {
	if len(seat) < stampLen {
		n.bad = true
		return Holder{}
	}
	return Holder{parseValue(seat[:len(seat)-stampLen], n), n.moment(seat[len(seat)-timeDigits-1:len(seat)-1]) - now}
}

// foreign begins the Identity of another program's key.
const foreign = "foreign:"

// IsForeign reports whether a refusal is for such a key.
func (r *Reply) IsForeign() bool { return strings.HasPrefix(r.Identity, foreign) }

// Blocker returns a holder that a refusal names, and how many others there are. It
// is read only here, since most refusals are never shown to anybody.
func (r *Reply) Blocker() (holder Value, others int, named bool) {
	if len(r.blocker) == 0 {
		return Value{}, 0, false
	}
	var n numbers
	holder, others = parseValue(r.blocker[0], &n), int(n.read(r.blocker[1]))
	return holder, others, !n.bad
}

func (r *Reply) parseListing(fields []string, n *numbers) {
	r.Life, r.Lost, r.Lapses, r.Gone, r.Next = n.millis(fields[0]), n.millis(fields[1]), n.read(fields[3]), n.read(fields[4]), Page(fields[5])
	now, waiters := n.moment(fields[2]), n.read(fields[6])
	for i, text := range fields[7:] {
		switch {
		case uint64(i) < waiters:
			r.Waiters = append(r.Waiters, parseValue(text, n))
		case strings.HasPrefix(text, lookMark):
			r.Log = parseLog(fields[7+i:], n)
			return
		case strings.HasPrefix(text, postMark):
			r.Posts = append(r.Posts, parsePost(text, n))
		default:
			r.Holders = append(r.Holders, parseSeat(text, now, n))
		}
	}
}

// ParseReply reads fields, which must not be empty.
func ParseReply(fields []string) (*Reply, error) {
	var n numbers
	r, rest := &Reply{Word: Word(fields[0])}, fields[1:]
	switch w := r.Word; {
	case w == Granted && len(rest) >= 2:
		r.Grant = parseGrant(rest, &n)
	case w == Changed:
		for _, place := range rest {
			r.Places = append(r.Places, int(n.read(place)))
		}
	case w == Held && (len(rest) == 4 || len(rest) == 6):
		r.Life, r.Ticket, r.Identity, r.Place, r.blocker = n.millis(rest[0]), rest[1], rest[2], int(n.read(rest[3])), rest[4:]
	case (w == Free || w == Ours || w == Foreign) && len(rest) >= 7:
		r.parseListing(rest, &n)
	case w == Posts && len(rest) >= 4:
		r.parsePosts(rest, &n)
	case w == Lists:
		r.Lists = parseLists(rest, &n)
	case w == Roll && len(rest) == 9:
		r.Roll = parseRoll(rest, &n)
	case w == New && len(rest) == 1:
		r.Identity = rest[0]
	case w == Failed && len(rest) == 1:
		r.Error = rest[0]
	case w == Gone, w == Revoked, w == Guarded, w == Reclaimed, w == Remains, w == Used, w == Far:
	default:
		n.bad = true
	}
	if n.bad {
		return nil, Nonsense(fields)
	}
	return r, nil
}

// Nonsense is the error for a reply that cannot be read.
func Nonsense(fields []string) error {
	return fmt.Errorf("its answer has an unexpected form: %.40q", fields)
}

// News is what a message says.
type News string

// The sorts of news. Any other word, such as "wake", tells a waiter to ask again.
const (
	NewsGrant  News = "grant"
	NewsRevoke News = "revoke"
	NewsPost   News = "post"  // A MultiMutex should say on its board what it waits for.
	NewsSpent  News = "spent" // A lease that the client detached needs no more protection.

	NewsChange News = "change" // These two are for watchers; see lua/watch.lua.
	NewsEcho   News = "echo"
)

// ForWatcher reports whether the message's Owner is a watcher's id.
func (n News) ForWatcher() bool { return n == NewsChange || n == NewsEcho }

// Message is a hint for one attempt or watcher. Any may be lost.
type Message struct {
	News   News
	Owner  Owner
	Bucket Bucket // Of the name. One Owner has no two names in a bucket, a MultiMutex's aside.

	// For a grant.
	Past     string // The Digest of the node's past, as the databases of a server share its channels.
	Proposal uint64 // That of the acquire which wrote the queue entry.
	Grant

	Look uint64 // For NewsEcho.
}

// ParseMessage reports false for a payload that is not ours.
func ParseMessage(payload string) (Message, bool) {
	news, rest, _ := strings.Cut(payload, " ")
	owner, rest, _ := strings.Cut(rest, " ")
	bucket, rest, _ := strings.Cut(rest, " ")
	var n numbers
	split := func(count int) []string {
		fields := strings.SplitN(rest, " ", count)
		n.bad = n.bad || len(fields) < count
		return append(fields, make([]string, count-len(fields))...)
	}
	m := Message{News: News(news), Owner: parseOwner(owner, &n), Bucket: Bucket(n.parse(strings.TrimPrefix(bucket, meta), 16, 16))}
	switch m.News {
	case NewsGrant:
		fields := split(6)
		m.Past, m.Proposal, m.Grant = "2 "+fields[0], n.read(fields[1]), parseGrant(fields[2:], &n)
	case NewsEcho:
		m.Look = n.read(rest)
	}
	return m, !n.bad
}
