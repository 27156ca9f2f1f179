package redlock_test

// A release hands the key to the next waiter by message, and messages can be late or lost.

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

func (s *stage) channels(node int, pattern string) []string {
	s.t.Helper()
	channels, err := redis.Strings(s.Node(node).Do("PUBSUB", "CHANNELS", pattern))
	must(s.t, err)
	return channels
}

// awaitSubscribers returns once every node has that many channels: one for each client.
func (s *stage) awaitSubscribers(count int) {
	s.t.Helper()
	for _, i := range s.all() {
		eventually(s.t, fmt.Sprint("there are ", count, " subscribers"), func() bool { return len(s.channels(i, "*")) == count })
	}
}

// handOver checks that a waiter whose requests no longer arrive gets the lock by message alone.
func (s *stage) handOver(name string, holder *redlock.Client, waiter *redlock.Mutex, links cluster.Links) {
	s.t.Helper()
	first := s.occupy(holder, name)
	call := lockLater(s.t.Context(), waiter)
	s.awaitWaiters(name, 1)
	for _, link := range links {
		link.DelayRequests(outlasting)
	}
	s.unlock(first)
	second := s.granted(call)
	s.wantRising(first, second)
	s.wantHeld(holder.Mutex(name))
	links.Heal()
	must(s.t, second.Extend(bounded(s.t), time.Minute))
	s.unlock(second)
	s.awaitKey(name, false, s.all()...)
}

func TestHandOffNeedsNoRequestFromWaiter(t *testing.T) {
	s := realStage(t)
	holder := s.connect(redlock.Config{})
	waiter, links := s.connectApart(redlock.Config{})
	for _, text := range []string{"job", " two  words ", "\x00\xff\r\n%s*[{a}]:~", "名前", strings.Repeat("n", redlock.MaxNameLen)} {
		s.handOver(text, holder, waiter.Mutex(text, redlock.WithLabel(text)), links)
	}
	s.awaitClean()
}

func TestSubscriberIsRestoredAfterDrop(t *testing.T) {
	s := realStage(t)
	holder := s.connect(redlock.Config{})
	waiter, links := s.connectApart(redlock.Config{})
	s.inspector()
	for range 2 {
		s.awaitSubscribers(3)
		s.tellAll("CLIENT", "KILL", "TYPE", "pubsub")
		s.awaitSubscribers(3)
		s.handOver("job", holder, waiter.Mutex("job"), links)
	}
	s.awaitClean()
}

func TestWaiterThatIsNotSubscribedMissesNoRelease(t *testing.T) {
	s := realStage(t)
	holder := s.connect(redlock.Config{})
	first := s.occupy(holder, "job")
	s.inspector()
	s.tellAll("ACL", "SETUSER", "default", "-subscribe")
	call := lockLater(t.Context(), s.connect(redlock.Config{}).Mutex("job"))
	s.awaitWaiters("job", 1)
	s.unlock(first)
	s.wantRising(first, s.granted(call))
}

func TestWaiterFindsKeyWhoseMessagesAreLost(t *testing.T) {
	s := realStage(t)
	config := redlock.Config{TTL: outlasting, RestartGuard: outlasting}
	holder := s.connect(config)
	waiter, links := s.connectApart(config)
	for _, lost := range []int{2, 3, 5} {
		for _, link := range links[:lost] {
			link.DropMessages()
		}
		first := s.occupy(holder, "job")
		call := lockLater(t.Context(), waiter.Mutex("job"))
		s.awaitWaiters("job", 1)
		s.unlock(first)
		second := s.granted(call)
		s.wantRising(first, second)
		s.unlock(second)
		s.awaitClean()
	}
}

func TestLateMessageIsNotCountedForLaterAttempt(t *testing.T) {
	s := realStage(t)
	holder := s.connect(redlock.Config{})
	waiter, links := s.connectApart(redlock.Config{})
	for _, link := range links {
		link.DelayMessages(outlasting)
	}
	first := s.occupy(holder, "job")
	call := lockLater(t.Context(), waiter.Mutex("job"))
	s.awaitWaiters("job", 1)
	s.unlock(first)
	s.unlock(s.granted(call)) // Found by polling; the grants are still on their way.
	s.awaitClean()

	current := s.occupy(holder, "job")
	call = lockLater(t.Context(), waiter.Mutex("job"))
	s.awaitWaiters("job", 1)
	links.Heal()
	s.keep(current, promptly)
	s.wantWaiting(call)
	must(t, current.Extend(bounded(t), time.Minute))
	s.unlock(current)
	s.wantRising(current, s.granted(call))
}

func TestLateMessageFreesNeitherMinimumHoldNorDetachedLock(t *testing.T) {
	s := realStage(t)
	config := redlock.Config{TTL: outlasting, RestartGuard: outlasting}
	holder := s.connect(config)
	waiter, links := s.connectApart(config)
	for _, link := range links {
		link.DelayMessages(outlasting)
	}
	winByPolling := func(name string, options ...redlock.Option) *redlock.Lease {
		first := s.occupy(holder, name)
		call := lockLater(t.Context(), waiter.Mutex(name, options...))
		s.awaitWaiters(name, 1)
		s.unlock(first)
		return s.granted(call)
	}
	s.unlock(winByPolling("cron", redlock.WithMinHold(outlasting)))
	handle := detach(t, winByPolling("passed on"))

	links.Heal()
	s.handOver("later", holder, waiter.Mutex("later"), links) // Its messages follow the late ones.
	s.wantHeld(holder.Mutex("cron"))
	obtain(t, resuming(holder.Mutex("passed on"), handle))
}

// The waiter wins the one node that the holder lacks, and gives it back under a
// new attempt. The release comes at every stage of that.
func TestReleaseThatCrossesAGiveBackIsNotMissed(t *testing.T) {
	simulate(t, func(t *testing.T, s *simulation) {
		const lag = 20 * time.Millisecond
		holder, waiter := s.connect(redlock.Config{}), s.connect(redlock.Config{})
		holder.cut(2)
		waiter.slow(lag, 0, 1)
		for name, ttl := range map[string]time.Duration{"handed the key": briskTTL, "woken": outlasting} {
			for after := lag / 4; after < 4*lag; after += lag / 2 {
				first := s.lock(holder.Mutex("job"))
				call := lockLater(t.Context(), waiter.Mutex("job", redlock.WithTTL(ttl)))
				s.pass(after)
				s.unlock(first)
				released := time.Now()
				second := s.granted(call)
				s.wantSpan(fmt.Sprint(name, " after a release at ", after), time.Since(released), 0, 8*lag)
				s.unlock(second)
				s.pass(promptly)
			}
		}
	})
}

func TestThawedWaiterDoesNotCountExpiredGrant(t *testing.T) {
	s := realStage(t)
	live := s.connect(redlock.Config{})
	frozen, links := s.connectApart(redlock.Config{TTL: briskTTL})
	first := s.occupy(live, "job")
	call := lockLater(t.Context(), frozen.Mutex("job"))
	s.awaitWaiters("job", 1)
	links.Partition()
	s.unlock(first)
	rival := s.lock(live.Mutex("job"))

	links.Heal()
	s.keep(rival, promptly)
	s.wantWaiting(call)
	s.unlock(rival)
	s.wantRising(rival, s.granted(call))
}

func TestLateHandOffIsNotTrustedPastItsKey(t *testing.T) {
	s := realStage(t)
	holder := s.connect(redlock.Config{})
	waiter, links := s.connectApart(redlock.Config{})
	const ttl = patience
	first := s.occupy(holder, "job")
	call := lockLater(t.Context(), waiter.Mutex("job", redlock.WithFixedTTL(ttl)))
	s.awaitWaiters("job", 1)
	for _, link := range links {
		link.DelayRequests(outlasting)
		link.DelayMessages(promptly)
	}
	cutOff := time.Now() // No request of the waiter's that a node saw is later.
	s.unlock(first)
	if over := s.granted(call).Until().Sub(cutOff.Add(trusted(ttl))); over > 0 {
		t.Fatalf("the lease is trusted for %v too long", over)
	}
}

func TestKeyHandedToCancelledWaiterGoesToTheNext(t *testing.T) {
	s := realStage(t)
	config := redlock.Config{TTL: outlasting, RestartGuard: outlasting}
	live := s.connect(config)
	quitter, links := s.connectApart(config)
	first := s.occupy(live, "job")
	ctx, cancel := context.WithCancel(t.Context())
	cancelled := lockLater(ctx, quitter.Mutex("job"))
	s.awaitWaiters("job", 1)
	next := lockLater(t.Context(), live.Mutex("job"))
	s.awaitWaiters("job", 2)

	links.Partition()
	s.unlock(first)
	cancel()
	wantErr(t, arrival(t, cancelled).err, context.Canceled)
	links.Heal()
	s.unlock(s.granted(next))
	s.awaitClean()
}

// Each node knows of only one of three waiters, so the release gives none a majority.
func TestNodesThatPickDifferentHeadsSettleOnOne(t *testing.T) {
	s := realStage(t)
	config := redlock.Config{TTL: outlasting, RestartGuard: outlasting}
	first := s.occupy(s.connect(config), "job")
	var links cluster.Links
	var mutexes []*redlock.Mutex
	done := make(chan error, 3)
	for waiter := range cap(done) {
		client, own := s.connectApart(config)
		for node, link := range own {
			if node%cap(done) != waiter {
				link.Partition()
			}
		}
		links, mutexes = append(links, own...), append(mutexes, client.Mutex("job"))
	}
	s.awaitWaiters("job", 0)
	var critical section
	for _, mutex := range mutexes {
		go func() { done <- mutex.Do(t.Context(), critical.visit) }()
	}
	s.awaitWaiters("job", 1)
	s.unlock(first)
	s.awaitWaiters("job", 0)
	links.Heal()
	for range cap(done) {
		must(t, arrival(t, done))
	}
	s.awaitClean()
}
