package cluster_test

import (
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/lab/cluster"
)

func TestPartitionHoldsOpenConnectionsAndLosesClosedOnes(t *testing.T) {
	onBoth(t, func(t *testing.T, n *cluster.Node) {
		n.Partition()
		patient, quitter := connect(t, n.Addr()), connect(t, n.Addr())
		patient.send(t, "SET", "held", 1)
		quitter.send(t, "SET", "lost", 1)
		quitter.Close()
		patient.expectSilence(t)
		eventually(t, "one of two connections is left", func() bool {
			traffic := n.Traffic()
			return traffic.Accepted == 2 && traffic.Open == 1 && traffic.Sent > 0
		})
		expectKeys(t, n)
		must(t, n.Heal())
		patient.expect(t, "OK")
		expectKeys(t, n, "held")
	})
}

func TestDelayKeepsOrderAndPipelining(t *testing.T) {
	onBoth(t, func(t *testing.T, n *cluster.Node) {
		// One delay per request would take far longer than patience.
		const rtt, requests = 400 * time.Millisecond, 500
		n.Delay(rtt)
		c := connect(t, n.Addr())
		sent := time.Now()
		for range requests {
			c.send(t, "INCR", "n")
		}
		for i := range int64(requests) {
			c.expect(t, i+1)
			if took := time.Since(sent); took < rtt || took > patience {
				t.Fatalf("reply %d took %v over a link of %v", i, took, rtt)
			}
		}
	})
}

func TestDelayedRequestOutlivesItsConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, n *cluster.Node) {
		n.DelayRequests(time.Hour)
		c := connect(t, n.Addr())
		c.send(t, "SET", "k", 1)
		c.expectSilence(t)
		c.Close()
		expectKeys(t, n)
		must(t, n.Heal())
		expectKeys(t, n, "k")
	})
}

func TestRequestRunsThoughItsReplyIsLateOrLost(t *testing.T) {
	onBoth(t, func(t *testing.T, n *cluster.Node) {
		c := connect(t, n.Addr())
		n.DelayReplies(time.Hour)
		c.send(t, "SET", "late", 1)
		expectKeys(t, n, "late")
		c.expectSilence(t)
		must(t, n.Heal())
		c.expect(t, "OK")

		n.DropReplies()
		c.send(t, "SET", "lost", 1)
		expectKeys(t, n, "late", "lost")
		c.expectSilence(t)
		must(t, n.Heal())
		c.expect(t, nil)
	})
}

func TestMessageFaultsSpareReplies(t *testing.T) {
	onBoth(t, func(t *testing.T, n *cluster.Node) {
		c := connect(t, n.Addr())
		expectLast := func(want string) {
			t.Helper()
			reply := c.next(t).([]any)
			if got, _ := redis.String(reply[len(reply)-1], nil); got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
		publishThenPing := func(text string) {
			do(t, n, "PUBLISH", "ch", text)
			c.expectSilence(t)
			c.send(t, "PING", "alive")
			expectLast("alive")
			must(t, n.Heal())
		}
		c.send(t, "SUBSCRIBE", "ch")
		c.next(t)
		n.DropMessages()
		publishThenPing("dropped")
		n.DelayMessages(time.Hour)
		publishThenPing("late\r\n*1\r\n")
		expectLast("late\r\n*1\r\n")
	})
}

func TestLinksFaultOneClientAndFollowTheNode(t *testing.T) {
	cl := start(t, cluster.Options{})
	links, err := cl.NewLinks()
	must(t, err)
	cut, other := connect(t, links.Addrs()[0]), connect(t, cl.Addrs()[0])
	links.Partition()
	cut.send(t, "PING")
	other.ping(t)
	cut.expectSilence(t)
	links.Heal()
	cut.expect(t, "PONG")

	links[0].ResetConnections()
	cut.expect(t, nil)
	other.ping(t)

	must(t, cl.Node(0).Restart())
	connect(t, links.Addrs()[0]).ping(t)
}
