package node_test

// What is sent again after a rejection or a dropped connection, and what is not.

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOperationsCutOffAreSentAgainInOrder(t *testing.T) {
	onStage(t, script{}, func(_ *testing.T, s *stage) {
		first := s.send("a", "b")
		s.submit("c")
		s.expect("c")
		s.submit("undo")
		first.conn.Close()
		s.expect("a", "b", "c", "undo").reply(allDone)
		s.wantVerdict("done", "a", "b", "c", "undo")
	})
}

func TestOnlyCleanupsOutliveAnOutage(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		b := s.send("a", "undo-a")
		s.set(script{refuses: true})
		b.conn.Close()
		s.wantVerdict(errRefused.Error(), "a", "undo-a")
		for op, wantQueued := range map[string]bool{"b": false, "undo-b": true} {
			if queued, err := s.Submit(request(op)); queued != wantQueued || !errors.Is(err, errRefused) {
				t.Fatalf("%s in the outage: queued %v, error %v", op, queued, err)
			}
		}

		time.Sleep(time.Minute)
		s.set(script{})
		s.expect("undo-a", "undo-b").reply(allDone)
		s.expect()
		s.wantVerdict(errRefused.Error(), "undo-a")
		if got := s.verdictsOf("undo-b"); got != nil {
			t.Fatalf("a second verdict after that of Submit: %q", got)
		}
	})
}

func TestGreetingMendsARejectionWithoutReordering(t *testing.T) {
	for _, code := range []string{"NOSCRIPT", "STALE"} {
		t.Run(code, func(t *testing.T) {
			onStage(t, script{}, func(t *testing.T, s *stage) {
				first := s.send("a")
				s.submit("undo")
				s.expect("undo")
				first.reply("-" + code + " try again\r\n" + allDone)

				again := s.expect("a", "undo")
				if greetings := s.count("greet"); again.conn != first.conn || greetings != 2 {
					t.Fatalf("%d greetings, want 2 on the one connection", greetings)
				}
				again.reply(allDone)
				s.wantVerdict("done", "a", "undo")
			})
		})
	}
}

func TestRejectionFailsOnlyItsOwnBatch(t *testing.T) {
	onStage(t, script{}, func(_ *testing.T, s *stage) {
		first := s.send("a", "undo")
		s.submit("b")
		s.expect("b")
		first.reply("-BUSY running a script\r\n-BUSY running a script\r\n")
		s.expect("undo", "b").reply(allDone)
		s.wantVerdict("BUSY", "a", "undo")
		s.wantVerdict("done", "b")
	})
}

func TestCleanupThatIsAlwaysRejectedIsGivenUp(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		s.submit("undo")
		sends := 0
		for b, ok := s.next(); ok; b, ok = s.next() {
			if sends++; sends > 10 {
				t.Fatal("it is sent for ever")
			}
			b.reply("-ERR never\r\n")
		}
		if sends < 2 {
			t.Fatalf("it was sent %d times, want it retried", sends)
		}
		s.wantVerdict("ERR never", "undo")
		s.send("a")
	})
}

func TestForbiddenKeysFailOnlyTheirOwnOperations(t *testing.T) {
	for name, count := range map[string]int{"one": 1, "many": 20} {
		t.Run(name, func(t *testing.T) {
			onStage(t, script{dialTakes: time.Millisecond}, func(_ *testing.T, s *stage) {
				forbidden := numbered("forbidden", count)
				s.submit(slices.Concat([]string{"before"}, forbidden, []string{"after"})...)
				for b, ok := s.next(); ok; b, ok = s.next() {
					if strings.Contains(strings.Join(b.ops, " "), "forbidden") {
						b.reply("-NOPERM no permissions to access a key\r\n")
					} else {
						b.reply(allDone)
					}
				}
				s.wantVerdict("done", "before", "after")
				s.wantVerdict("NOPERM", forbidden...)
			})
		})
	}
}

func TestNonsenseIsNeverTakenForAnAnswer(t *testing.T) {
	for name, reply := range map[string]string{
		"a status":           "+OK\r\n",
		"a null":             "*-1\r\n",
		"a flat list":        bulks("1", "yes"),
		"no position":        "*1\r\n" + bulks("first", "yes"),
		"negative position":  "*1\r\n" + bulks("-1", "yes"),
		"past the batch":     "*1\r\n" + bulks("2", "yes"),
		"far past the batch": "*1\r\n" + bulks("999999999999", "yes"),
		"an empty report":    "*1\r\n" + bulks("1"),
		"an absurd length":   "*999999999999999999\r\n",
		"another protocol":   "HTTP/1.1 400 Bad Request\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			onStage(t, script{}, func(t *testing.T, s *stage) {
				first := s.send("a")
				first.reply(reply)
				synctest.Wait()
				again := s.expect("a")
				if again.conn == first.conn {
					t.Fatal("the connection was kept")
				}
				again.reply("*1\r\n" + bulks("1", "sense"))
				s.wantVerdict("sense", "a")
			})
		})
	}
}
