package main

// The top command: reading the demand for locks, and keeping it on a terminal. What it prints is in topview.go.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/overview"
)

const (
	leastInterval = 100 * time.Millisecond
	// restPerReading is how many times as long as a reading took the nodes get before the next.
	restPerReading = 3
	mostRest       = 10 * time.Second
)

func topCommand(s *settings) *cobra.Command {
	var out format
	limit, interval := uint(10), duration(time.Second)
	cmd := &cobra.Command{
		Use:   "top [PREFIX]",
		Short: "Show the most wanted locks, the longest waits and holds, and deadlocks",
		Long: `Show the names with the most callers, the longest waits, the oldest holds, and
each deadlock: calls that wait for each other. With PREFIX, which is plain text,
it shows only the names that begin so, and the deadlocks that have one.

On a terminal it is live until you press q. In a pipe or a file, or with --json, it
prints once, and exits 69 if too few nodes could tell.`,
		Example: `  redlock top
  redlock top order: --json | jq '.most_callers[] | {name, callers}'`,
		Args: cobra.MatchAll(arguments(0, 1), func(*cobra.Command, []string) error {
			switch {
			case limit == 0:
				return errors.New("--limit must be at least 1")
			case time.Duration(interval) < leastInterval:
				return fmt.Errorf("--interval must be at least %v", leastInterval)
			}
			return nil
		}),
		ValidArgsFunction: s.completeName,
		RunE: s.withClient(func(ctx context.Context, client *redlock.Client, args []string) error {
			read := func(ctx context.Context) *demand { return readDemand(ctx, client, strings.Join(args, ""), limit) }
			if !out.json && isTerminal(os.Stdout) {
				return showLive(ctx, read, time.Duration(interval))
			}
			d := read(ctx)
			if d.refused() {
				return d.err
			}
			return cmp.Or(out.show(d), d.err)
		}),
	}
	cmd.Flags().UintVar(&limit, "limit", limit, "show at most this `number` of names in each table")
	cmd.Flags().Var(&interval, "interval", "on a terminal, wait this long between two readings")
	out.addFlag(cmd)
	return cmd
}

func readDemand(ctx context.Context, client *redlock.Client, prefix string, limit uint) *demand {
	var (
		cycles    [][]redlock.Wait
		cyclesErr error
		searching sync.WaitGroup
	)
	searching.Go(func() { cycles, cyclesErr = client.Deadlocks(ctx) })
	began := time.Now()
	locks, err := overview.InUse.(func(*redlock.Client, context.Context, string) ([]redlock.Status, error))(client, ctx, prefix)
	d := viewDemand(locks, limit)
	if err == nil { // Otherwise the time may have gone in waiting for silent nodes.
		d.took = time.Since(began)
	}
	searching.Wait()
	d.Deadlocks, d.err = viewCycles(cycles, prefix), cmp.Or(err, cyclesErr)
	d.Error = cause(errors.Unwrap(d.err))
	return d
}

// refused reports an error that reading again cannot cure.
func (d *demand) refused() bool {
	return d.err != nil && !errors.Is(d.err, redlock.ErrNoQuorum) || errors.Is(d.err, redlock.ErrInvalid)
}

// showLive draws each reading until a key or a signal ends it.
func showLive(ctx context.Context, read func(context.Context) *demand, interval time.Duration) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends a process whose output is blocked.
	if saved, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer term.Restore(int(os.Stdin.Fd()), saved) //nolint:errcheck // The terminal may have gone.
		go awaitQuit(stop)
	}
	screen := openScreen()
	defer screen.close()

	readings := make(chan *demand)
	go func() {
		for rest := time.Duration(0); pause(ctx, rest); {
			d := read(ctx)
			select {
			case readings <- d:
			case <-ctx.Done():
			}
			rest = max(interval, min(restPerReading*d.took, mostRest))
		}
	}()
	resized := time.NewTicker(progressInterval)
	defer resized.Stop()
	for last := (*demand)(nil); ; {
		screen.draw(last.fit)
		select {
		case last = <-readings:
			if last.refused() && ctx.Err() == nil {
				return last.err
			}
		case <-resized.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// awaitQuit reads a terminal in raw mode, where Ctrl-C is a key too.
func awaitQuit(quit func()) {
	defer quit()
	for key := make([]byte, 1); ; {
		if _, err := os.Stdin.Read(key); err != nil || strings.ContainsAny(string(key), "qQ\x03\x04\x1c") {
			return
		}
	}
}

// fullScreen is a terminal whose whole content is drawn again when it changes.
type fullScreen struct {
	dumb  bool // It knows no escape codes, so each frame follows the last.
	shown string
}

func openScreen() *fullScreen {
	s := &fullScreen{dumb: os.Getenv("TERM") == "dumb"}
	s.control("\x1b[?1049h\x1b[?25l\x1b[?7l") // The other screen, no cursor, and no wrapping of lines.
	return s
}

func (s *fullScreen) close() { s.control("\x1b[?7h\x1b[?25h\x1b[?1049l") }

func (s *fullScreen) control(codes string) {
	if !s.dumb {
		fmt.Print(codes)
	}
}

func (s *fullScreen) draw(fit func(width, height int) []string) {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width == 0 || height == 0 {
		width, height = 80, 24
	}
	lines := fit(width-1, height) // Erasing the rest of a full line would take its last character.
	frame := "\x1b[H" + strings.Join(lines, "\x1b[K\r\n") + "\x1b[J"
	if s.dumb {
		frame = strings.Join(lines, "\r\n") + "\r\n\r\n"
	}
	if sized := fmt.Sprint(width, height, frame); sized != s.shown {
		s.shown = sized
		fmt.Print(frame)
	}
}
