package wire

// What a client and a node tell each other of the node's past, and of the node lists in use.

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Unknown stands for a span that is not known, or an event that has not happened.
const Unknown time.Duration = -1

// Marker returns the script that is loaded on a server once that prefix and database have a past.
func Marker(prefix string, db int) string {
	return fmt.Sprintf("return 1 -- redlock %x %d", prefix, db)
}

// ScriptDigest is what EVALSHA calls a script.
func ScriptDigest(script string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(script))) }

// Vetting is what lua/vet.lua is told.
type Vetting struct {
	Run       string        // The server's run_id.
	Promotion string        // Its master_replid2.
	Uptime    time.Duration // A lower bound.
	Trace     string        // Why a server without a Past may have lost one, if it shows a reason.
	Swaps     int64         // Calls of SWAPDB.
	HadPast   bool          // Before the above was read.

	Silence         time.Duration // Since this client last heard from the address.
	LastRun, LastID string        // The run and the Past that it heard from.
	NewID           string        // For a new Past.
	Wall            time.Duration
	Guard           time.Duration

	// Since the search for this server began, and since the last one that found the server before it.
	Dialled, LastDialled time.Duration
	LivesLeft            []string // The lives at this address that the client must not use again.
}

// Args are the script's arguments.
func (v *Vetting) Args() []string {
	text := func(s string) string { return cmp.Or(s, "-") }
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	flag := map[bool]string{false: "0", true: "1"}
	uptime, silence := int64(-1), int64(-1)
	if v.Uptime != Unknown {
		uptime = v.Uptime.Milliseconds()
	}
	if v.Silence != Unknown {
		silence = Milliseconds(v.Silence)
	}
	return []string{
		text(v.Run), text(v.Promotion), number(uptime),
		text(v.Trace), number(v.Swaps), flag[v.HadPast], number(silence), text(v.LastRun), text(v.LastID), v.NewID,
		number(wallMillis(v.Wall)), number(Milliseconds(v.Guard)),
		number(Milliseconds(v.Dialled) + 1), number(Milliseconds(v.LastDialled)), text(strings.Join(v.LivesLeft, ",")),
	}
}

// The causes that a Past gives for a node having forgotten.
const (
	CauseRestart   = "restart"
	CausePromotion = "promotion"
	CauseEviction  = "eviction"
	CauseLoss      = "loss"
)

// Past is what lua/vet.lua finds.
type Past struct {
	Digest string // It changes whenever the rest does, ages aside.
	ID     string // Random, and kept for as long as the node's data.
	Cause  string // Why the node may last have forgotten a grant.

	// How long ago it forgot, its trial began, and it forgot before a Bootstrap.
	Age, TrialAge, LiftedAge time.Duration
	LiftedAt                 time.Duration // The last of those on the node's clock, from 1970.

	Unused     bool     // It was not guarded when its trial began.
	VouchedFor []string // The servers that were all unused together with it, once all have agreed.

	Life      string        // Random, and new after each loss of data and on each new server.
	Lives     int           // How many the data has been through, this one included.
	CalledAge time.Duration // How long ago a roll call ended its guard and its trial.
}

// ParsePast reads the reply of lua/vet.lua.
func ParsePast(reply []string) (Past, error) {
	if len(reply) != 12 {
		return Past{}, Nonsense(reply)
	}
	var n numbers
	age := func(text string) time.Duration {
		if text == "-1" {
			return Unknown
		}
		return n.millis(text)
	}
	r := Past{
		Digest: reply[0], ID: reply[1], Cause: reply[2], Age: n.millis(reply[3]), TrialAge: age(reply[4]), LiftedAge: age(reply[5]),
		LiftedAt: n.moment(reply[6]), Unused: reply[7] == "1", VouchedFor: strings.FieldsFunc(reply[8], func(r rune) bool { return r == ',' }),
		Life: reply[9], Lives: int(n.read(reply[10])), CalledAge: age(reply[11]),
	}
	if n.bad {
		return Past{}, Nonsense(reply)
	}
	return r, nil
}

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

// ListInUse is another client's list, as a node has it.
type ListInUse struct {
	List
	Left  time.Duration // Until it lapses.
	Older bool          // It was there before ours.
}

func (l List) args() []string {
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
		return []string{digest(addrs) + " - " + text}
	}
	return []string{digest(addrs) + " " + digest(servers) + " " + text}
}

// ListsReply is the answer to a CheckIn.
type ListsReply struct {
	Clock  time.Duration // The node's, from 1970.
	Others []ListInUse
}

func parseLists(fields []string, n *numbers) *ListsReply {
	if len(fields) < 2 || len(fields)%2 != 0 {
		n.bad = true
		return nil
	}
	r := &ListsReply{Clock: time.Duration(n.read(fields[0])) * time.Millisecond}
	for pair := range slices.Chunk(fields[2:], 2) {
		older := len(r.Others) < int(n.read(fields[1]))
		r.Others = append(r.Others, ListInUse{parseList(pair[1], n), n.millis(pair[0]), older})
	}
	return r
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
