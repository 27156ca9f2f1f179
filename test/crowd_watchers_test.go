package test

// Many watchers of one name, and one watcher of many terms.

import (
	"context"
	"fmt"
	"iter"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

// observeAndCampaign has that many clients do both, behind a leader. Resign returns once all have seen the next one.
func observeAndCampaign(s *Servers, count int) (resign func()) {
	t := s.T
	first := Obtain(t, campaign(s.Connect(redlock.Config{}).Election("job"), "first"))
	var sawFirst, sawNext, sawNone atomic.Int64
	for i := range count {
		client := s.Client(redlock.Config{})
		Later(t.Context(), campaign(client.Election("job"), fmt.Sprint(i)))
		go func() {
			for leader := range client.Election("job").Observe(t.Context()) {
				switch leader.Fence {
				case 0:
					sawNone.Add(1)
				case first.Fence():
					sawFirst.Add(1)
				default:
					sawNext.Add(1)
				}
			}
		}()
	}
	s.AwaitWaiters("job", count)
	s.AwaitSubscribers(count + 2)
	Eventually(t, "all see the leader", func() bool { return sawFirst.Load() == int64(count) })
	return func() {
		Unlock(t, first)
		Eventually(t, "all see the next leader", func() bool { return sawNext.Load() >= int64(count) })
		if none := sawNone.Load(); none > 0 {
			t.Errorf("%d observers saw no leader", none)
		}
	}
}

func TestLeaderResignsBeforeManyObserversInShortScripts(t *testing.T) {
	t.Parallel()
	wantGrowth(t, "commands in one script", 30, 3, func(s *Servers, clients int) int {
		return longestScriptIn(s, observeAndCampaign(s, clients))
	})
}

func TestEachObserverCostsTheSameHoweverManyCampaign(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		cost := func(name string, count int) (commands, received int) {
			first := Obtain(t, campaign(s.Connect(redlock.Config{}).Election(name), "first"))
			var next atomic.Int64
			clients := s.ConnectMany(count, 0)
			for _, client := range clients {
				Later(t.Context(), campaign(client.Election(name), "next"))
				go func() {
					for leader := range client.Election(name).Observe(t.Context()) {
						if leader.Value == "next" {
							next.Add(1)
						}
					}
				}()
			}
			s.Pass(700 * time.Millisecond) // That is between two heartbeats.
			commands, received = callsOn(&s.Rig), int(clients[count-1].Received())
			Unlock(t, first)
			if s.Pass(50 * time.Millisecond); next.Load() != int64(count) {
				t.Errorf("%d of %d observers were told at once", next.Load(), count)
			}
			return (callsOn(&s.Rig) - commands) / count, int(clients[count-1].Received()) - received
		}
		fewCommands, fewBytes := cost("few", 10)
		commands, bytes := cost("many", 100)
		t.Logf("an observer costs %d commands and reads %d bytes among 10, and %d and %d among 100", fewCommands, fewBytes, commands, bytes)
		if fewBytes == 0 || commands > 2*fewCommands || bytes > 2*fewBytes {
			t.Error("want about the same")
		}
	})
}

func TestObserverWhoseLookIsSlowLeavesOutABriefVacancy(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		election, observer := s.Connect(redlock.Config{}).Election("job"), s.Connect(redlock.Config{})
		first := Obtain(t, campaign(election, "first"))
		next, stop := iter.Pull(observer.Election("job").Observe(t.Context()))
		defer stop()
		next()
		s.Pass(time.Second)
		Unlock(t, first)
		s.Pass(5 * time.Millisecond)
		for _, link := range observer.Machine.Links() { // As when it waits behind the looks of a crowd.
			link.DelayRequests(100 * time.Millisecond)
		}
		Obtain(t, campaign(election, "second"))
		if got, _ := next(); got.Value != "second" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestWatcherOfABusyNameGetsFewMessagesAndEveryHolder(t *testing.T) {
	SimulateWith(t, sim.Options{Latency: 100 * time.Microsecond}, func(t *testing.T, s *Simulation) {
		const cycles = 200
		holder, watcher := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		w, messages := spectate(t, watcher.Client, "free"), watcher.Messages()
		var want []string
		for i := range cycles {
			Unlock(t, Lock(t, labelled(holder.Client, fmt.Sprint(i))))
			want = append(want, fmt.Sprint(i), "free")
		}
		w.sees(50*time.Millisecond, want...)
		if got := watcher.Messages() - messages; got > cycles/2 {
			t.Errorf("three nodes sent %d messages for %d cycles", got, cycles)
		}
	})
}

func TestObserverThatFallsBehindCatchesUpInOrder(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		observer, leader := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		sees := observing(t, observer.Client)
		observer.DropMessages()
		sees(leadInTurn(t, []*redlock.Client{leader.Client}, 600), true) // That is more than one answer has.
	})
}

func TestLookThatIsSentAgainReadsTheSameTerms(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder, watcher := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		w := spectate(t, watcher.Client, "free")
		Unlock(t, Lock(t, labelled(holder.Client, "heard")))
		w.sees(Promptly, "heard", "free")
		s.Pass(time.Millisecond)
		Unlock(t, Lock(t, labelled(holder.Client, "answer lost")))
		s.Pass(time.Millisecond) // The alarm has rung, and the next look is not due yet.
		for _, link := range watcher.Machine.Links() {
			link.DropReplies()
		}
		s.Pass(50 * time.Millisecond)
		for _, link := range watcher.Machine.Links() {
			link.Heal()
			link.ResetConnections()
		}
		w.sees(Promptly, "answer lost", "free")
	})
}

func TestWatchersThatLookWithoutEndAreSlowed(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		booked := regexp.MustCompile(`(watch=\S*,)(\d+)`)
		record := func(node int) string { return fmt.Sprintf("%s", s.Do(node, "HGET", "_redlock:fences", "job")) }
		lease := Obtain(t, campaign(s.Connect(redlock.Config{}).Election("job", redlock.WithLabel("leader")), "0"))
		var w spectator
		for range 5 {
			w = spectate(t, s.Connect(redlock.Config{}).Client, "leader")
		}
		if got, want := booked.FindStringSubmatch(record(0))[2], fmt.Sprint(time.Now().UnixMilli()+5); got != want {
			t.Fatalf("five looks have booked the node until %s, want %s", got, want)
		}
		for _, i := range s.All() { // As 3,000 looks would.
			s.Do(i, "HSET", "_redlock:fences", "job", booked.ReplaceAllString(record(i), fmt.Sprint("${1}", time.Now().UnixMilli()+3000)))
		}
		Must(t, lease.Proclaim(t.Context(), "1"))
		w.sees(50*time.Millisecond, "leader")
		Must(t, lease.Proclaim(t.Context(), "2"))
		Must(t, lease.Proclaim(t.Context(), "3"))
		s.Pass(Promptly)
		w.seesNothing()
		w.sees(time.Second, "leader", "leader")
	})
}

func TestWatchersLogIsBoundedAndGoesWithThem(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, RealNodes)
	client := s.Connect(redlock.Config{})
	ctx, stop := context.WithCancel(t.Context())
	var statuses atomic.Int64
	go func() {
		for _, err := range client.Watch(ctx, "job") {
			if err == nil {
				statuses.Add(1)
			}
		}
	}()
	Eventually(t, "the watch has begun", func() bool { return statuses.Load() > 0 })
	for range 4500 {
		Unlock(t, Lock(t, client.Mutex("job")))
	}
	if members := s.Crowds(0); members > 4200 {
		t.Errorf("the crowd has %d members", members)
	}
	stop()
	Eventually(t, "the log has gone", func() bool {
		Unlock(t, Lock(t, client.Mutex("job")))
		return s.Crowds(0) == 0
	})
}

func TestOldTermsLeaveTheLogOfANameThatIsStillWatched(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		spectate(t, client.Client, "free")
		idle := s.Crowds(0)
		for range 20 {
			Unlock(t, Lock(t, client.Mutex("job")))
		}
		if s.Pass(30 * time.Second); s.Crowds(0) != idle {
			t.Errorf("the crowd has %d members, and had %d before", s.Crowds(0), idle)
		}
	})
}

// In a crowd the message of the next leader can come late, as the alarms ring in turn.
func TestObserverWhoseMessageIsLateLeavesOutABriefVacancy(t *testing.T) {
	for _, vacancy := range []time.Duration{5 * time.Millisecond, 45 * time.Millisecond} {
		t.Run(vacancy.String(), func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				election, observer := s.Connect(redlock.Config{}).Election("job"), s.Connect(redlock.Config{})
				first := Obtain(t, campaign(election, "first"))
				next, stop := iter.Pull(observer.Election("job").Observe(t.Context()))
				defer stop()
				next()
				s.Pass(time.Second)
				Unlock(t, first)
				s.Pass(vacancy)
				observer.DropMessages()
				Obtain(t, campaign(election, "second"))
				if got, _ := next(); got.Value != "second" {
					t.Errorf("got %+v", got)
				}
			})
		})
	}
}

func TestAlarmsThatCannotBeSentDoNotPileUp(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, RealNodes)
	s.DoAll("ACL", "SETUSER", "deaf", "on", "nopass", "~*", "resetchannels", "+@all")
	deaf := s.Connect(redlock.Config{Credentials: func(context.Context, string) (string, string, error) { return "deaf", "", nil }})
	w := spectate(t, deaf, "free")
	for range 3 {
		lease := Lock(t, labelled(deaf, "holder"))
		w.sees(Patience, "holder")
		Unlock(t, lease)
		w.sees(Patience, "free")
	}
	members, err := redis.Strings(s.Do(0, "ZRANGE", "_redlock:crowds", 0, -1), nil)
	Must(t, err)
	if alarms := regexp.MustCompile(`(?m)^\d{13}w`).FindAllString(strings.Join(members, "\n"), -1); len(alarms) != 1 {
		t.Errorf("one watcher has %d alarms", len(alarms))
	}
}

// A newcomer cannot count on a grant that comes after the pause. That is no reason to doubt a read in the same batch.
func TestLeaderIsKnownToACandidateWhoseAnswersAreSlow(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		leader := s.Connect(redlock.Config{})
		Obtain(t, campaign(leader.Election("job"), "first"))
		leader.Machine.Pause() // So it remembers nobody.
		defer leader.Machine.Wake()
		client := s.Connect(redlock.Config{NodeTimeout: LongSpan})
		Lock(t, client.Mutex("own"))
		s.Pass(time.Second)
		_, err := client.Election("job").Leader(t.Context()) // After this check-in, reads leave at once.
		Must(t, err)
		for _, link := range client.Machine.Links() {
			link.Partition()
			time.AfterFunc(Pause+Promptly, link.Heal)
		}
		for i := range 3 { // The first leaves alone.
			LockLater(t.Context(), client.Mutex(jobName(i)))
			s.Pass(time.Microsecond)
		}
		if got, err := client.Election("job").Leader(t.Context()); err != nil || got.Value != "first" {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}
