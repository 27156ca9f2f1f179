package main

// Saying what a wait is for: on a terminal in one line that is gone afterwards, and
// elsewhere in a line now and then.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/cmd/redlock/internal/job"
	"github.com/redlock/redlock/internal/voter"
)

const (
	// progressInterval is also how long a wait may last unexplained on a terminal.
	progressInterval = 400 * time.Millisecond

	// In a log, a wait is first mentioned after one of these, and then at each logInterval.
	logTroubleAfter = 2 * time.Second
	logHolderAfter  = 30 * time.Second
	logInterval     = 5 * time.Minute
)

// progress says what a wait is for.
type progress struct {
	text     string
	ordinary bool // Somebody has the lock, and nothing is wrong.
	unlogged bool // Only a terminal shows it.
}

// showProgress reports what explain says until stop is called.
func showProgress(ctx context.Context, explain func(context.Context) progress) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if isTerminal(os.Stderr) {
			drawProgress(ctx, explain)
		} else {
			logProgress(ctx, explain, func(text string) { say("%s", text) })
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// drawProgress keeps one line up to date, while we are in the terminal's foreground.
func drawProgress(ctx context.Context, explain func(context.Context) progress) {
	line := liveLine{terminal: os.Stderr}
	for pause(ctx, progressInterval) {
		if !job.Foreground() {
			continue
		}
		if text := explain(ctx).text; ctx.Err() == nil {
			line.draw("redlock: " + text)
		}
	}
	if job.Foreground() {
		line.erase()
	}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// liveLine is the last line of a terminal, which is drawn again and again.
type liveLine struct {
	terminal *os.File
	shown    int // The most that it has had.
}

// echoed is what may come to follow a live line.
const echoed = "^C"

// draw cuts text to the terminal's width.
func (l *liveLine) draw(text string) {
	line := []rune(text)
	if width, _, err := term.GetSize(int(l.terminal.Fd())); err == nil && width > len(echoed) {
		line = line[:min(len(line), width-len(echoed)-1)]
	}
	fmt.Fprintf(l.terminal, "\r%-*s", l.shown, string(line))
	l.shown = max(l.shown, len(line))
}

func (l *liveLine) erase() {
	if l.shown > 0 {
		fmt.Fprintf(l.terminal, "\r%*s\r", l.shown+len(echoed), "")
	}
	l.shown = 0
}

// logProgress keeps quiet about a short wait for a holder, since cron mails any output.
func logProgress(ctx context.Context, explain func(context.Context) progress, log func(string)) {
	began := time.Now()
	for next := logTroubleAfter; pause(ctx, next); {
		if p := explain(ctx); ctx.Err() == nil && !p.unlogged && (!p.ordinary || time.Since(began) >= logHolderAfter) {
			log(p.text)
			next = logInterval
		}
	}
}

// wholeSeconds rounds up, for a countdown.
func wholeSeconds(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// obstacle says what keeps a caller from the lock.
func obstacle(ctx context.Context, client *redlock.Client, name string) progress {
	status, err := client.Inspect(ctx, name)
	if err == nil && status.Held {
		return progress{text: heldBy(status), ordinary: true}
	}
	if err != nil {
		return nodeObstacle(ctx, client, progress{text: "the nodes may have forgotten a holder"})
	}
	return nodeObstacle(ctx, client, progress{text: "others are ahead in line", ordinary: true})
}

// nodeObstacle says why the nodes grant no lock, or returns otherwise if they do.
func nodeObstacle(ctx context.Context, client *redlock.Client, otherwise progress) progress {
	switch health, noQuorum := client.Health(ctx); {
	case health.Voting < health.Quorum:
		return progress{text: missingVotes(health, health.Quorum)}
	case noQuorum != nil:
		return progress{text: describe(noQuorum)}
	}
	return otherwise
}

func heldBy(status redlock.Status) string {
	if len(status.Holders) == 0 {
		return "held by another program"
	}
	text := "held by " + printable(status.Holders[0].Label) + " for " + ageOf(status.Holders[0].Since).Truncate(time.Second).String()
	if others := len(status.Holders) - 1; others > 0 {
		text += ", and by " + count(others, "other")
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
	var causes, absent []string
	countdown, advice, full := "a node is new at its address, and on trial for %v", "", 0
	for _, n := range health.Nodes {
		switch {
		case n.GuardLeft > 0:
			countdown, waits = "a node will not vote for %v (restart guard)", append(waits, n.GuardLeft)
			absent = append(absent, missingClients(n.Err)...)
			if guard, guarded := errors.AsType[*voter.GuardError](n.Err); guarded {
				advice = cmp.Or(advice, guardAdvice(guard, health.Voting > 0))
			}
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
		text := fmt.Sprintf(countdown, wholeSeconds(left))
		if slices.Sort(absent); len(absent) > 0 {
			text, advice = text+", or until these clients are back: "+labelList(slices.Compact(absent)), cmp.Or(advice, missingAdvice)
		}
		if advice != "" {
			text += ": " + advice
		}
		return text
	}
	votes := fmt.Sprintf("%d of %d nodes vote, need %d", health.Voting, len(health.Nodes), min(needed, len(health.Nodes)))
	return strings.Join(append([]string{votes}, causes...), "; ")
}
