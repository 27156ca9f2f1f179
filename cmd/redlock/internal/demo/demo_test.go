package demo

import (
	"io"
	"strings"
	"testing"
)

// The command's tests run the demo as it is. This one shows that its check can fail.
func TestAStoreThatIgnoresFencesFailsTheAudit(t *testing.T) {
	careless := newStore(tickets)
	careless.stale = func(_, _ uint64) bool { return false }
	if err := run(t.Context(), io.Discard, careless); err == nil || !strings.Contains(err.Error(), "the stock is wrong") {
		t.Fatalf("got %v, want the stock to be wrong", err)
	}
}
