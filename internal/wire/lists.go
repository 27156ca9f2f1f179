package wire

// What a client and a node tell each other of the node lists in use. lua/checkin.lua is the other side.

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"
)

// List is a client's nodes, its guard and its number of partitions.
type List struct {
	Members    []Member
	Guard      time.Duration
	Partitions int
}

// Member is one node of a List.
type Member struct {
	Addr   string // It has no control characters.
	Server string // The identity last seen there, or empty.
}

func (l List) text() string {
	settings := strconv.FormatInt(Milliseconds(l.Guard), 10) + "/" + strconv.Itoa(l.Partitions)
	digest := func(parts []string) string {
		sum := sha256.Sum256([]byte(settings + "\t" + strings.Join(slices.Sorted(slices.Values(parts)), "\t")))
		return hex.EncodeToString(sum[:12])
	}
	var addrs, servers []string
	text := settings
	for _, m := range l.Members {
		addrs, servers = append(addrs, m.Addr), append(servers, m.Server)
		text += "\t" + m.Server + " " + m.Addr
	}
	if slices.Contains(servers, "") {
		return digest(addrs) + " - " + text
	}
	return digest(addrs) + " " + digest(servers) + " " + text
}

func parseList(text string, n *numbers) List {
	fields := strings.Split(text, "\t")
	guard, partitions, _ := strings.Cut(fields[0], "/")
	l := List{Guard: n.millis(guard), Partitions: int(n.read(partitions))}
	for _, member := range fields[1:] {
		server, addr, _ := strings.Cut(member, " ")
		l.Members = append(l.Members, Member{addr, server})
	}
	n.bad = n.bad || len(l.Members) == 0
	return l
}

// Visit is the details of a CheckIn.
type Visit struct {
	List   List
	Client string        // Ten random letters or digits.
	Used   time.Duration // For how long the client has been locking.
	Rank   time.Duration // For how long its list has been on this node, through losses.
	Manner Manner
}

// Manner says when a Visit writes the list.
type Manner string

// The manners. With none, it writes the list if the operation has a Life.
const (
	Unaware Manner = "unaware" // Not if a senior list is there, which the client has yet to see.
	Follows Manner = "follows" // Not if no list is there: a senior one should come back first.
	Leaves  Manner = "leaves"  // The client is closing, and has no lease.
)

func (v Visit) args() []string {
	return []string{v.List.text(), v.Client, strconv.FormatInt(Milliseconds(v.Used), 10), strconv.FormatInt(v.Rank.Milliseconds(), 10), string(v.Manner)}
}

// ListsReply is the answer to a CheckIn.
type ListsReply struct {
	Clock   time.Duration // The node's, from 1970.
	Beats   uint64        // Of its pulse.
	Rank    time.Duration // As in a Visit.
	Written bool
	InUse   bool // Our list was there already, with clients.
	Others  []ListInUse
}

// ListInUse is another client's list, as a node has it.
type ListInUse struct {
	List
	Left   time.Duration // Until it lapses.
	Used   time.Duration // For how long its clients have been locking.
	Before bool          // It stands before ours.
	Senior bool          // It first came to the node before ours did. After a loss it may stand behind.
	Idle   bool          // All its clients have left.
}

func parseLists(fields []string, n *numbers) *ListsReply {
	if len(fields) < 4 {
		n.bad = true
		return nil
	}
	r := &ListsReply{
		Clock: time.Duration(n.read(fields[0])) * time.Millisecond, Beats: n.read(fields[1]), Rank: n.millis(fields[2]),
		Written: strings.Contains(fields[3], "w"), InUse: strings.Contains(fields[3], "u"),
	}
	for _, line := range fields[4:] {
		parts := append(strings.SplitN(line, " ", 4), "", "", "")
		has := func(flag string) bool { return strings.Contains(parts[0], flag) }
		r.Others = append(r.Others, ListInUse{parseList(parts[3], n), n.millis(parts[1]), n.millis(parts[2]), has("b"), has("s"), has("i")})
	}
	return r
}
