package wire

// What a client and a node tell each other of the node's past.

import (
	"cmp"
	"crypto/sha1"
	"fmt"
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
	Swaps     int64         // Calls of SWAPDB and REPLICAOF.
	HadPast   bool          // Before the above was read.

	Silence         time.Duration // Since this client last heard from the address.
	LastRun, LastID string        // The run and the Past that it heard from.
	NewID           string        // For a new Past.
	Wall            time.Duration
	Guard           time.Duration

	// Since the search for this server began, and since the last one that found the server before it.
	Dialled, LastDialled time.Duration
	LivesLeft            []string // The lives at this address that the client must not use again.

	Term          string // It changes when the server's group chooses a master. It is empty if that cannot be seen.
	Member        string // The server's id in its Cluster.
	Address       string // As the client has it.
	OldServerRuns bool   // LastRun has answered since another server was found at the address.
}

// SameTerm is a Vetting.Term that shows nothing: the server is in no Sentinel group and shows
// its own promotions, or the connection has been vetted before, so what it knows of the term may be old.
const SameTerm = "="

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
		text(v.Term), text(v.Member), ScriptDigest(v.Address)[:8], flag[v.OldServerRuns],
	}
}

// The causes that a Past gives for a node having forgotten.
const (
	CauseRestart   = "restart"
	CausePromotion = "promotion"
	CauseEviction  = "eviction"
	CauseReload    = "reload" // A restart that looks like a promotion.
	CauseSlot      = "slot"
	CauseRollback  = "rollback"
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
	LiftedGuard              time.Duration // That of the client that called Bootstrap, or 0 if it is not known.

	Unused     bool     // It was not guarded when its trial began.
	VouchedFor []string // The servers that were all unused together with it, once all have agreed.

	Life      string        // Random, and new after each loss of data and on each new server.
	Lives     int           // How many the data has been through, this one included.
	CalledAge time.Duration // How long ago a roll call ended its guard and its trial.

	Found time.Duration // After a restart: the server's uptime when a client first saw it.
	Beats uint64        // Of its pulse, before this vetting.
}

// ParsePast reads the reply of lua/vet.lua.
func ParsePast(reply []string) (Past, error) {
	if len(reply) != 15 {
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
		Life: reply[9], Lives: int(n.read(reply[10])), CalledAge: age(reply[11]), Found: age(reply[12]), Beats: n.read(reply[13]),
		LiftedGuard: n.millis(reply[14]),
	}
	if n.bad {
		return Past{}, Nonsense(reply)
	}
	return r, nil
}
