package wire

// Boards: what a client tells the nodes of its waiting calls. lua/board.lua stores them.

import (
	"net/url" //nolint:depguard // It only escapes text.
	"strconv"
	"strings"
)

const (
	topicLen    = 1 + 40 // A letter and a SHA-1.
	epochDigits = 8
	boardLen    = clientDigits + epochDigits

	// MaxChanges is how many posts one Posting may add or remove.
	MaxChanges = 64
)

// Topic says where readers find a post.
type Topic string

// HoldersOf is the topic of the calls that carry a lease on one name.
func HoldersOf(name string) Topic { return Topic("h" + ScriptDigest(name)) }

// MultiOf is the topic of the calls that carry a MultiMutex's lease, or of the call that waits for it.
func MultiOf(owner Owner) Topic { return Topic("m" + ScriptDigest(owner.Ticket())) }

// CallersOf is the topic of how many wait for a name without being in its queue.
func CallersOf(name string) Topic { return Topic("c" + ScriptDigest(name)) }

// Board names one client's posts in one partition. The client begins a new epoch when a node has missed a change.
type Board struct {
	Client string
	Epoch  uint32
}

func (b Board) String() string {
	if b.Epoch == 0 {
		return ""
	}
	return string(appendHex([]byte(b.Client), uint64(b.Epoch), epochDigits))
}

// Posting are the Details of a Peek that changes a board. A node that lacks the Step before it answers Gone.
type Posting struct {
	Retired Board // To be deleted first, if it is not zero.
	Board   Board
	Step    uint64 // From 1 in each epoch.
	// Round rises when the board is complete, and a majority has had the round before.
	Round          uint64
	Added, Removed []string // From Holding.Post and CallersPost.
}

func (p *Posting) args() []string {
	args := []string{p.Retired.String(), p.Board.String(), strconv.FormatUint(p.Step, 10), strconv.FormatUint(p.Round, 10)}
	for _, post := range p.Added {
		args = append(args, "+"+post)
	}
	for _, post := range p.Removed {
		args = append(args, "-"+post)
	}
	return args
}

// The first pages of an Inspect that reads boards.
const (
	Blockers Page = "b" // Who keeps a name's waiters out, and what those wait for.
	AllWaits Page = "a" // Every post about a call. Its Names are NoLock.
)

// CallID tells all calls apart. Several may have one ticket.
type CallID struct {
	Arrival uint64
	Client  string
	Serial  uint64
}

// Call is a call that waits.
type Call struct {
	ID           CallID
	Kind         Kind
	Weight, Size int32 // A permit's, and its semaphore's.
	Breaks       bool  // It fails if it closes a cycle.
	Label        string
	Wants        []string // Sorted. The first is the name in its way.
	// Behind is set if it waits for its turn to re-enter a lease: it has the Turns that are in its way.
	Behind []uint64
}

// Holding is what a waiting call keeps from others.
type Holding struct {
	Owner Owner
	Kind  Kind     // InLine for a MultiMutex's place in the queues.
	Turns []uint64 // The re-entered leases of that grant which the call carries.
}

// InLine is the Kind of a Holding that is no lease.
const InLine Kind = '-'

// Text returns the part of a post that is about c. The board says who its client is.
func (c *Call) Text() string {
	fields := url.Values{
		"call": decimals(c.ID.Arrival, c.ID.Serial), "kind": {string(c.Kind)}, "label": {c.Label}, "wants": c.Wants, "behind": decimals(c.Behind...),
	}
	if c.Kind == Semaphore {
		fields["permits"] = decimals(uint64(c.Weight), uint64(c.Size))
	}
	if c.Breaks {
		fields.Set("breaks", "1")
	}
	return fields.Encode()
}

// Post returns the post that a call, of which text is the Text, has h.
func (h *Holding) Post(topic Topic, text string) string {
	if len(h.Turns) > 0 {
		text += "&" + url.Values{"turns": decimals(h.Turns...)}.Encode()
	}
	return string(topic) + h.Owner.String() + string(h.Kind) + text
}

// CallersPost returns the post that so many calls wait outside a queue.
func CallersPost(topic Topic, count int) string { return string(topic) + strconv.Itoa(count) }

func decimals(numbers ...uint64) (texts []string) {
	for _, number := range numbers {
		texts = append(texts, strconv.FormatUint(number, 10))
	}
	return texts
}

// Post is one that a node has on a live board. It has either Callers, or a Call and its Hold.
type Post struct {
	Client  string
	Round   uint64 // The board's.
	Seated  bool   // The node has a seat for the Hold.
	Callers int
	Call    Call
	Hold    Holding
}

// postMark begins a post in a reply, as no seat does.
const postMark = "~"

// parsePost reads "~<round> <flag><topic><board><rest>".
func parsePost(text string, n *numbers) (p Post) {
	round, text, _ := strings.Cut(strings.TrimPrefix(text, postMark), " ")
	if len(text) <= 1+topicLen+boardLen {
		n.bad = true
		return p
	}
	p.Round, p.Seated, p.Client = n.read(round), text[0] == 's', text[1+topicLen:][:clientDigits]
	rest := text[1+topicLen+boardLen:]
	if text[1] == 'c' {
		p.Callers = int(n.parse(rest, 10, 31))
		return p
	}
	fields, err := url.ParseQuery(rest[min(ownerLen+1, len(rest)):])
	list := func(name string) (all []uint64) {
		for _, text := range fields[name] {
			all = append(all, n.parse(text, 10, 64))
		}
		return all
	}
	id, kind := list("call"), fields.Get("kind")
	if err != nil || len(id) != 2 || len(kind) != 1 || !fields.Has("wants") {
		n.bad = true
		return p
	}
	p.Hold = Holding{parseOwner(rest[:ownerLen], n), Kind(rest[ownerLen]), list("turns")}
	p.Call = Call{
		ID: CallID{id[0], p.Client, id[1]}, Kind: Kind(kind[0]), Breaks: fields.Has("breaks"),
		Label: fields.Get("label"), Wants: fields["wants"], Behind: list("behind"),
	}
	if permits := list("permits"); len(permits) == 2 {
		p.Call.Weight, p.Call.Size = int32(min(permits[0], MaxPermits)), int32(min(permits[1], MaxPermits))
	}
	return p
}

// Occupancy is what a node says of a name beside its Blockers.
type Occupancy struct {
	Seats, Used int   // Used is the weight of the permits.
	Front       Value // The first waiter, if there is one.
}

func (r *Reply) parsePosts(fields []string, n *numbers) {
	r.Next, r.Occupancy = Page(fields[0]), &Occupancy{Seats: int(n.read(fields[1])), Used: int(n.read(fields[2]))}
	if fields[3] != "" {
		r.Occupancy.Front = parseValue(fields[3], n)
	}
	for _, text := range fields[4:] {
		r.Posts = append(r.Posts, parsePost(text, n))
	}
}
