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
	if status, err := client.Inspect(ctx, name); err == nil && status.Held {
		return heldBy(status)
	}
	health, _ := client.Health(ctx) // The report says what the error does.
	if health.Spare < 0 {
		return shortfall(health, health.Quorum)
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

// shortfall explains why fewer than needed nodes vote, with a countdown if the
// restart guard is all that is in the way.
func shortfall(health redlock.Health, needed int) string {
	var guards []time.Duration
	var down []string
	for _, n := range health.Nodes {
		if n.GuardLeft > 0 {
			guards = append(guards, n.GuardLeft)
		} else if !n.Votes {
			down = append(down, n.Addr+": "+printable(cause(n.Err)))
		}
	}
	if missing := needed - health.Voting; missing > 0 && missing <= len(guards) {
		slices.Sort(guards)
		text := fmt.Sprintf("restart guard, %v left", (guards[missing-1] + time.Second - 1).Truncate(time.Second))
		if len(guards) == len(health.Nodes) {
			text += " (new nodes? run `redlock init`)"
		}
		return text
	}
	return fmt.Sprintf("%d of %d nodes vote, need %d; %s", health.Voting, len(health.Nodes), needed, strings.Join(down, "; "))
}
