package wire

// Operations.

import (
	"strings"
	"time"
)

// Verb says what an operation does; lua/general.lua leads to their definitions.
type Verb byte

// The verbs. A type after one is that of its Details.
const (
	Try       Verb = 'y' // Acquire, or be refused.
	Take      Verb = 't' // Acquire, or queue.
	Queue     Verb = 'T' // Only queue.
	Move      Verb = 'm' // Acquire past the queue, or wait ahead of it.
	Confirm   Verb = 'c' // Extend what the owner holds.
	Spread    Verb = 's' // The same, and take what is free.
	Release   Verb = 'r'
	GiveBack  Verb = 'g' // Release, and pass on only to an older ticket.
	Hold      Verb = 'h' // Release when Life has passed.
	Resume    Verb = 'u' // Swap a detached value for Value. Detached.
	Reserve   Verb = 'R' // Keep other takers from a detached value for Life; with none, only look. Detached.
	Restore   Verb = 'U' // Undo either. Detached.
	Spend     Verb = 'd' // Release a detached value, and mark it as spent for Life. Spending.
	Key       Verb = 'K' // Have a key lead to a detached value for Life; with none, only check. Keyed.
	Bequeath  Verb = 'B' // Stay on the roll only for Life, and for leases until they are spent. Bequests.
	Peek      Verb = 'q' // Say which waiters should ask again; the Names need not be sorted. Waiters, or Posting to change a board.
	Inspect   Verb = 'i' // List holders and waiters. Perhaps Page.
	Count     Verb = 'n' // List holders. Perhaps Page.
	Watch     Verb = 'l' // Inspect, and keep Value's owner a watcher for Life; with none, end that. Look.
	Revoke    Verb = 'v' // Owners.
	Probe     Verb = 'p' // Perhaps Command.
	Bootstrap Verb = 'b' // Look; or with Server, act.
	CheckIn   Verb = 'k' // Visit. See lua/checkin.lua for this and the next two.
	Nominate  Verb = 'o' // Servers.
	Vouch     Verb = 'O' // Servers.
	Sweep     Verb = 'e'
	Attend    Verb = 'a' // Attendance, which the voter adds as the operation leaves.
	Close     Verb = 'z' // Life. It must go alone, since whatever follows it is stale.
)

var verbNames = map[Verb]string{
	Try: "TRY", Take: "TAKE", Queue: "QUEUE", Move: "MOVE", Confirm: "CONFIRM", Spread: "SPREAD", Release: "RELEASE",
	GiveBack: "GIVE_BACK", Hold: "HOLD", Resume: "RESUME", Restore: "RESTORE", Spend: "SPEND", Peek: "PEEK", Inspect: "INSPECT",
	Count: "COUNT", Watch: "WATCH", Revoke: "REVOKE", Probe: "PROBE", Bootstrap: "BOOTSTRAP", CheckIn: "CHECK_IN",
	Nominate: "NOMINATE", Vouch: "VOUCH", Sweep: "SWEEP", Attend: "ATTEND", Close: "CLOSE",
	Reserve: "RESERVE", Key: "KEY", Bequeath: "BEQUEATH",
}

// NoLock are the Names of an operation on the node as a whole.
var NoLock = []string{Reserved + "probe"}

// Op is one entry of a batch.
type Op struct {
	Verb    Verb
	Names   []string // Sorted and distinct.
	Value   Value    // The attempt's, if the verb has one.
	Life    time.Duration
	HandOn  uint64        // The fence that a release or a downgrade proposes for the next holder.
	Entry   time.Duration // How long heartbeats may keep a queue entry alive.
	Details Details
}

// Details are the arguments that only one sort of operation has.
type Details interface{ args() []string }

type (
	// Waiters are the attempts of one client that are in line, one for each name.
	Waiters []Owner
	// Page is where a listing goes on.
	Page string
	// Owners are those to revoke.
	Owners []Owner
	// Command is one that locking can do without.
	Command string
	// Server is the identity that a node gave.
	Server string
	// Life is the id of one life of a node.
	Life string
	// Servers are the run ids of all nodes, sorted.
	Servers []string
)

func (p Page) args() []string    { return []string{string(p)} }
func (c Command) args() []string { return []string{string(c)} }
func (l Life) args() []string    { return []string{string(l)} }
func (s Server) args() []string  { return []string{string(s)} }
func (s Servers) args() []string { return []string{strings.Join(s, ",")} }

func (w Waiters) args() []string {
	var b []byte
	for _, owner := range w {
		b = appendHex(appendHex(b, owner.Arrival, arrivalDigits), uint64(owner.Attempt), attemptDigits)
	}
	return []string{string(b)}
}

func (o Owners) args() (args []string) {
	for _, owner := range o {
		args = append(args, owner.String())
	}
	return args
}

func (op *Op) details() []string {
	if op.Details == nil {
		return nil
	}
	return op.Details.args()
}

// Size is about how many bytes op adds to a batch, and not less, a prefix aside.
func (op *Op) Size() int {
	const perOp, perText = 220, 16
	size := perOp + len(op.Value.Proclaimed) + len(op.Value.Label)
	if op.Verb == Attend {
		size += largeAttendance
	}
	for _, texts := range [][]string{op.Names, op.details()} {
		for _, text := range texts {
			size += perText + len(text)
		}
	}
	return size
}
