package wire

// What a watcher asks, and what a listing has for it; see lua/watch.lua.

import (
	"strconv"
	"strings"
	"time"
)

// Look are the details of a Watch.
type Look struct {
	Number      uint64 // It rises with each look of a watcher. The node publishes it as an echo.
	HoldersOnly bool   // The listing has no waiters, and a change of those sends no message.
	Silent      bool   // It asks for no message, as the next look follows soon in any case.
}

func (l Look) args() []string {
	flags := []byte("--")
	if l.HoldersOnly {
		flags[0] = 'h'
	}
	if l.Silent {
		flags[1] = 's'
	}
	return []string{strconv.FormatUint(l.Number, 10), string(flags)}
}

// Term is an exclusive holder that one node has stored.
type Term struct {
	Holder
	AfterFree bool // The key was free before.
	Unproven  bool // Its fence was not above the node's mark.
}

// Log is a node's terms since a watcher's last look.
type Log struct {
	Terms []Term
	More  bool // Some are left for the next look.
	// Rest is how long the watcher should wait, so that all watchers of the name together do not load the node.
	Rest time.Duration
}

// lookMark begins the first of a listing's texts that are for a watcher.
const lookMark = "look="

func parseLog(texts []string, n *numbers) *Log {
	const flags = 2*timeDigits + len("t") // After the name's id and the term's number.
	const now, seat = flags + len("fu"), flags + len("fu") + timeDigits
	rest, more, _ := strings.Cut(strings.TrimPrefix(texts[0], lookMark), " ")
	log := &Log{Terms: make([]Term, 0, len(texts)-1), More: more == "more", Rest: n.millis(rest)}
	for _, text := range texts[1:] {
		if len(text) < seat {
			n.bad = true
			break
		}
		log.Terms = append(log.Terms, Term{parseSeat(text[seat:], n.moment(text[now:seat]), n), text[flags] == 'f', text[flags+1] == 'u'})
	}
	return log
}
