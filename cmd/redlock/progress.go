package main

// One line on the terminal that says what a wait is for, and is gone afterwards.

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/job"
)

// progressInterval is also how long a wait may last unexplained.
const progressInterval = 400 * time.Millisecond

// showProgress keeps the line up to date with explain until stop is called. Unless
// stderr is a terminal and we are in its foreground, it does nothing.
func showProgress(ctx context.Context, explain func(context.Context) string) (stop func()) {
	fd := int(os.Stderr.Fd())
	if !term.IsTerminal(fd) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		const echoed = "^C" // What may come to follow the line.
		shown := 0
		for pause(ctx, progressInterval) {
			if !job.Foreground() {
				continue
			}
			line := []rune("redlock: " + explain(ctx))
			if width, _, err := term.GetSize(fd); err == nil && width > len(echoed) {
				line = line[:min(len(line), width-len(echoed)-1)]
			}
			if ctx.Err() == nil {
				fmt.Fprintf(os.Stderr, "\r%-*s", shown, string(line))
				shown = max(shown, len(line))
			}
		}
		if shown > 0 && job.Foreground() {
			fmt.Fprintf(os.Stderr, "\r%*s\r", shown+len(echoed), "")
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// obstacle says what keeps a caller from the lock.
func obstacle(ctx context.Context, client *redlock.Client, name string) string {
	status, err := client.Inspect(ctx, name)
	if err == nil && status.Held {
		return heldBy(status)
	}
	switch health, noQuorum := client.Health(ctx); {
	case health.Voting < health.Quorum:
		return missingVotes(health, health.Quorum)
	case noQuorum != nil:
		return describe(noQuorum)
	case err != nil:
		return "the nodes cannot rule out a holder"
	}
	return "others are ahead in line"
}

func heldBy(status redlock.Status) string {
	if len(status.Holders) == 0 {
		return "held by another program"
	}
	text := "held by " + printable(status.Holders[0].Label)
	if others := len(status.Holders) - 1; others > 0 {
		text += " and " + count(others, "other")
	}
	if status.Waiters > 1 {
		text += fmt.Sprintf("; %d waiting", status.Waiters)
	}
	return text
}

// missingVotes explains why fewer than needed nodes count in full, with a countdown
// if time is all that they need.
func missingVotes(health redlock.Health, needed int) string {
	var waits []time.Duration
	var causes []string
	reason, full := "on trial", 0
	for _, n := range health.Nodes {
		switch {
		case n.GuardLeft > 0:
			reason, waits = "restart guard", append(waits, n.GuardLeft)
		case n.TrialLeft > 0:
			waits = append(waits, n.TrialLeft)
		case n.Votes:
			full++
		default:
			causes = append(causes, n.Addr+": "+printable(cause(n.Err)))
		}
	}
	if missing := needed - full; len(waits) > 0 && (missing <= len(waits) || len(causes) == 0) {
		slices.Sort(waits)
		left := waits[min(max(missing, 1), len(waits))-1]
		return fmt.Sprintf("%s, %v left", reason, (left + time.Second - 1).Truncate(time.Second))
	}
	votes := fmt.Sprintf("%d of %d nodes vote, need %d", health.Voting, len(health.Nodes), min(needed, len(health.Nodes)))
	return strings.Join(append([]string{votes}, causes...), "; ")
}
