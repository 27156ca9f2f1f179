package redlock

// What one node said to one operation.

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redlock/redlock/internal/node"
)

var (
	errPending = errors.New("no answer yet")
	errLate    = errors.New("answered after the validity had run out: use a longer TTL")
	errNotOurs = errors.New("does not have the key")
)

const (
	refusedHeld    = "held"
	refusedGone    = "gone"
	refusedRevoked = "revoked"
)

// answer is a failure, a refusal, or else a yes.
type answer struct {
	err     error
	refusal string
	guard   *guardError // Set if the node was guarded.

	offer   *offer   // For a grant that is not simply what was asked for.
	blocker *blocker // For refusedHeld.
	report  []string // For an operator's verbs.
}

// blocker is what kept an acquire out on one node.
type blocker struct {
	identity string // The same on nodes where the same holders or waiter are in the way.
	ticket   string // Empty if they are foreign.
	life     time.Duration
}

func (a *answer) plain() bool {
	return a.err == nil && a.refusal == "" && a.guard == nil && a.offer == nil && a.report == nil
}

func (a *answer) pending() bool { return errors.Is(a.err, errPending) }

// cause is why the answer is not a yes.
func (a *answer) cause() error {
	switch a.refusal {
	case "":
		return a.err
	case refusedHeld:
		return errors.New("has another holder or waiter") // Not ErrHeld: one node's word is no verdict.
	default:
		return errNotOurs
	}
}

// parseAnswer reads an operation's report from a node whose guard, if any, is given.
func parseAnswer(fields []string, guard *guardError) answer {
	a := answer{guard: guard}
	if fields == nil {
		return a
	}
	var numbers numberReader
	switch word, rest := fields[0], fields[1:]; {
	case word == "granted" && len(rest) >= 2:
		a.offer = &offer{floor: numbers.read(rest[0]), fence: numbers.read(rest[1]), slot: sameSlot}
		if len(rest) > 2 {
			a.offer.slot = int(numbers.read(rest[2]))
		}
	case word == refusedHeld && len(rest) == 3:
		a.refusal = word
		a.blocker = &blocker{life: numbers.millis(rest[0]), ticket: rest[1], identity: rest[2]}
	case word == refusedGone, word == refusedRevoked:
		a.refusal = word
	case word == "guarded" && guard != nil:
		a.err = guard
	case word == "error" && len(rest) == 1:
		a.err = node.ServerError(rest[0])
	case reportWords[word]:
		a.report = fields
	default:
		numbers.bad = true
	}
	if numbers.bad {
		return answer{err: nonsense(fields)}
	}
	return a
}

var reportWords = map[string]bool{
	"free": true, "ours": true, "foreign": true, "remains": true, "new": true, "used": true, "changed": true,
}

func nonsense(fields []string) error { return fmt.Errorf("its answer makes no sense: %.40q", fields) }

// numberReader parses the numbers of one reply, and remembers if any was bad.
type numberReader struct{ bad bool }

func (n *numberReader) read(text string) uint64 {
	number, err := strconv.ParseUint(text, 10, fenceBits)
	n.bad = n.bad || err != nil
	return number
}

// millis reads a span, for which anything below zero means none.
func (n *numberReader) millis(text string) time.Duration {
	number, err := strconv.ParseInt(text, 10, 64)
	n.bad = n.bad || err != nil
	return time.Duration(min(max(number, 0), 100*MaxTTL.Milliseconds())) * time.Millisecond
}
