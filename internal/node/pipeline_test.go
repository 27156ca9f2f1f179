package node_test

// Order, batching and the bound on the backlog.

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/node"
)

func TestLoneOperationGoesWithoutATimer(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		began := time.Now()
		for _, op := range []string{"a", "b"} {
			s.submit(op)
			s.expect(op).reply(allDone)
			s.wantVerdict("done", op)
		}
		if waited := time.Since(began); waited != 0 {
			t.Fatalf("they waited %v", waited)
		}
	})
}

func TestOperationsBehindABatchDoNotWaitForItsAnswer(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		s.submit("a")
		s.expect("a")
		began := time.Now()
		if _, err := s.Submit(request("b"), request("c")); err != nil {
			t.Fatal(err)
		}
		s.expect("b", "c")
		if waited := time.Since(began); waited > 0 {
			t.Fatalf("they waited %v", waited)
		}
	})
}

func TestEachOperationGetsItsOwnReport(t *testing.T) {
	onStage(t, script{}, func(_ *testing.T, s *stage) {
		s.send("a", "b", "c", "d").reply("*3\r\n" + bulks("1", "overruled") + bulks("3", "for", "c") + bulks("1", "for", "a"))
		s.wantVerdict("for a", "a")
		s.wantVerdict("for c", "c")
		s.wantVerdict("done", "b", "d")
	})
}

func TestBatchesAreBoundedByWeightAndKeepTheOrder(t *testing.T) {
	onStage(t, script{dialTakes: time.Millisecond}, func(t *testing.T, s *stage) {
		light := numbered("light", node.MaxBatch+2)
		s.submit(light...)
		for i, weight := range []int{node.MaxBatch + 1, node.MaxBatch / 2, node.MaxBatch - node.MaxBatch/2, 1} {
			heavy := request(string(rune('a' + i)))
			heavy.Weight = weight
			if _, err := s.Submit(heavy); err != nil {
				t.Fatal(err)
			}
		}
		for _, ops := range [][]string{light[:node.MaxBatch], light[node.MaxBatch:], {"a"}, {"b", "c"}, {"d"}} {
			s.expect(ops...)
		}
	})
}

func TestFullBacklogRefusesAllButCleanups(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		want := numbered("op", node.MaxBacklog)
		s.submit(want...)
		if queued, err := s.Submit(request("overflow")); queued || err == nil || !strings.Contains(err.Error(), "backlog") {
			t.Fatalf("past the bound: queued %v, error %v", queued, err)
		}
		s.submit("undo")
		want = append(want, "undo")

		var got []string
		for b, ok := s.next(); ok; b, ok = s.next() {
			got = append(got, b.ops...)
			b.reply(allDone)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the server received %d operations, want the %d queued, in order", len(got), len(want))
		}
		s.wantVerdict("done", want...)
		s.send("after")
	})
}

func TestSilenceFailsOperationsOnceAndLaterOnesAtOnce(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		b := s.send("a")
		s.set(script{hung: true})
		time.Sleep(timeout - time.Millisecond)
		if got := s.verdictsOf("a"); got != nil {
			t.Fatalf("a verdict before the timeout: %q", got)
		}
		time.Sleep(time.Millisecond)
		s.wantVerdict("no answer in 1s", "a")
		if queued, err := s.Submit(request("b")); queued || !errors.Is(err, node.Silence(timeout)) {
			t.Fatalf("on a silent node: queued %v, error %v", queued, err)
		}

		b.reply(allDone)
		s.wantVerdict("no answer in 1s", "a")
		s.send("c").reply(allDone)
		s.wantVerdict("done", "c")
	})
}

func TestCloseFailsWhatIsUnderWay(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		s.send("sent")
		s.submit("queued", "undo")
		s.Close()
		s.wantVerdict(node.ErrClosed.Error(), "sent", "queued", "undo")
		if queued, err := s.Submit(request("late")); queued || !errors.Is(err, node.ErrClosed) {
			t.Fatalf("after Close: queued %v, error %v", queued, err)
		}
	})
}
