package node_test

// An idle node whose connection is open but of no use.

import (
	"testing"
	"time"
)

func TestIdleNodeSeldomProbesASilentConnectionButAtOnceForAnOperation(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		s.idle.Store(true)
		dead := s.send("a")
		s.set(script{refuses: true})
		time.Sleep(time.Minute)
		s.set(script{refuses: true})
		time.Sleep(time.Minute)
		if dials := s.set(script{}); len(dials) == 0 || len(dials) > 12 {
			t.Fatalf("%d dials in a minute", len(dials))
		}
		s.submit("b")
		if s.expect("b").conn != dead.conn {
			t.Fatal("it did not follow the operation before it")
		}
		s.expect("b").reply(allDone) // On a new connection, within the timeout.
		s.wantVerdict("done", "b")
	})
}

func TestOperationThatEndsARestKeepsTheCauseIfItsDialIsSilent(t *testing.T) {
	onStage(t, script{refuses: true}, func(_ *testing.T, s *stage) {
		s.idle.Store(true)
		time.Sleep(time.Minute)
		s.set(script{dialTakes: timeout * 3 / 4, hung: true})
		s.submit("a")
		time.Sleep(timeout)
		s.wantVerdict(errRefused.Error(), "a")
	})
}

func TestIdleNodeSeldomDialsForASubscriberThatIsRefused(t *testing.T) {
	onStage(t, script{}, func(t *testing.T, s *stage) {
		s.idle.Store(true)
		lost := s.listener()
		s.set(script{refuses: true})
		lost.conn.Close()
		time.Sleep(time.Minute)
		if dials := s.set(script{}); len(dials) > 50 {
			t.Fatalf("%d dials in a minute", len(dials))
		}
		s.submit("a")
		if s.listener().conn == lost.conn {
			t.Fatal("an operation did not bring the subscriber back")
		}
	})
}
