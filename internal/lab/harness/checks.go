// Checks and waits that know nothing of locks.

package harness

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

// Must fails the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantErr checks that err matches all the targets.
func WantErr(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want one matching %q", err, target)
		}
	}
}

// WantText checks that err is one line that contains all the texts.
func WantText(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) || strings.ContainsAny(err.Error(), "\r\n") {
			t.Fatalf("got error %q, want one line with %q", err, text)
		}
	}
}

// WantSpan checks that a span is within bounds.
func WantSpan(t *testing.T, what string, got, least, most time.Duration) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s: %v, want %v to %v", what, got, least, most)
	}
}

// Bounded returns a context that ends after Patience.
func Bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until holds reports true.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still not so after %v: %s", Patience, what)
		}
	}
}

// Receive waits for a value.
func Receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		t.Fatalf("nothing came in %v", Patience)
	}
	return value
}

// Together runs work on that many goroutines, from a common start.
func Together(t *testing.T, count int, work func(i int) error) {
	t.Helper()
	var group sync.WaitGroup
	start, errs := make(chan struct{}), make([]error, count)
	for i := range count {
		group.Go(func() {
			<-start
			errs[i] = work(i)
		})
	}
	close(start)
	group.Wait()
	Must(t, cmp.Or(errs...))
}

// SideBySide runs subtests that mostly wait all at once, which t.Parallel does
// only for as many as there are cores.
func SideBySide[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	var group sync.WaitGroup
	for name, c := range cases {
		group.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	group.Wait()
}

// SkipOutsideCI skips a test for something that the machine lacks. CI must have it.
func SkipOutsideCI(t *testing.T, lack error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(lack)
	}
	t.Skip(lack)
}

// Log collects a logger's output.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// String returns all that was written.
func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
