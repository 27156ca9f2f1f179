// Waiting for what Inspect and Health show.

package harness

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

// AwaitStatus waits until Inspect shows what is wanted, and returns that.
func AwaitStatus(t *testing.T, client *redlock.Client, name string, wanted func(redlock.Status) bool) (status redlock.Status) {
	t.Helper()
	Eventually(t, "Inspect shows what is wanted of "+name, func() bool {
		var err error
		status, err = client.Inspect(Bounded(t), name)
		Must(t, err)
		return wanted(status)
	})
	return status
}

// AwaitLine waits until every node that answers has that many in line.
func AwaitLine(t *testing.T, client *redlock.Client, name string, waiters int) {
	t.Helper()
	AwaitStatus(t, client, name, func(status redlock.Status) bool {
		for _, view := range status.Nodes {
			if view.Err == nil && view.Waiters != waiters {
				return false
			}
		}
		return true
	})
}

// AwaitHealth waits until Health shows what is wanted, and returns that.
func AwaitHealth(t *testing.T, client *redlock.Client, wanted func(redlock.Health) bool) redlock.Health {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(10 * time.Millisecond) {
		health, err := client.Health(t.Context())
		if (health.Spare < 0) != errors.Is(err, redlock.ErrNoQuorum) {
			t.Fatalf("Health returned %v with %+v", err, health)
		}
		if wanted(health) {
			return health
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v, Health still shows %+v", Patience, health)
		}
	}
}

// AwaitVotes waits until that many nodes vote.
func AwaitVotes(t *testing.T, client *redlock.Client, votes int) redlock.Health {
	t.Helper()
	return AwaitHealth(t, client, func(health redlock.Health) bool { return health.Voting == votes })
}

// AwaitFinding waits until node i does not vote, for a cause that contains text.
func AwaitFinding(t *testing.T, client *redlock.Client, i int, text string) redlock.NodeHealth {
	t.Helper()
	return AwaitHealth(t, client, func(health redlock.Health) bool {
		node := health.Nodes[i]
		return !node.Votes && strings.Contains(node.Err.Error(), text)
	}).Nodes[i]
}

// WantRefusedForGood checks that Lock and Ready do not wait, and give the cause.
func WantRefusedForGood(t *testing.T, client *redlock.Client, texts ...string) {
	t.Helper()
	lockErr := Denial(t, client.Mutex("refused").Lock, redlock.ErrNoQuorum)
	for _, err := range []error{lockErr, client.Ready(Bounded(t))} {
		if errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("it waited for a fault that waiting cannot cure: %v", err)
		}
		WantText(t, err, texts...)
	}
}
