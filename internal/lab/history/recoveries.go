// How soon correct clients lock again after a fault that must not stop them for long.

package history

import (
	"fmt"
	"time"
)

// A Recovery is a period in which every node works and every client reaches it. Something
// may still be unusual, such as a stray client that runs or a member at a new address.
type Recovery struct {
	Cause string
	Period
	// Limit is the longest that a client may go without a new lease.
	Limit time.Duration
}

// A Wait is a period in which one client was granted no lease.
type Wait struct {
	Client int
	Period
}

// LongestWait looks at the clients 0 to Clients-1, within r. Only a lease that was seen valid ends a wait.
func (h History) LongestWait(r Recovery) Wait { return newJudge(h).longestWait(r) }

func (j *judge) longestWait(r Recovery) (longest Wait) {
	for client := range j.Clients {
		since := r.From
		waitedUntil := func(t time.Duration) {
			if t-since > longest.To-longest.From {
				longest = Wait{client, Period{since, t}}
			}
			since = t
		}
		for _, l := range j.leases {
			if l.Client == client && l.Seen != 0 && r.has(l.Granted) {
				waitedUntil(l.Granted)
			}
		}
		waitedUntil(r.To)
	}
	return longest
}

func (j *judge) checkRecoveries() {
	for _, r := range j.Recoveries {
		if w := j.longestWait(r); w.To-w.From > r.Limit {
			j.report(Recovers, w.From+r.Limit, fmt.Sprintf("after %s, client %d got no lease from %s to %s, and the limit is %v",
				r.Cause, w.Client, stamp(w.From), stamp(w.To), r.Limit))
		}
	}
}
