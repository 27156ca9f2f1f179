package test

// Following an election with Observe.

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

func TestObserveYieldsThePresentLeaderAndEachChange(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	clients := r.Peers(2)
	election := clients[0].Election("primary")
	next, stop := iter.Pull(clients[1].Election("primary").Observe(Bounded(t)))
	defer stop()
	see := func(want redlock.Leader) {
		t.Helper()
		got, ok := next()
		if got != want && got == (redlock.Leader{}) { // On a busy machine, the gap between two terms can show.
			got, ok = next()
		}
		if !ok || got != want {
			t.Fatalf("got %+v, %v; want %+v", got, ok, want)
		}
	}
	see(redlock.Leader{})
	var lease *redlock.Lease
	for range 2 { // A new term is a change, even with the same value.
		Unlock(t, lease)
		lease = Obtain(t, campaign(election, "me"))
		see(redlock.Leader{Value: "me", Fence: lease.Fence()})
	}
	r.Node(0).Stop()
	see(redlock.Leader{})

	Must(t, clients[1].Close())
	if got, ok := next(); ok {
		t.Fatalf("got %+v after Close", got)
	}
}

func TestObserveEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	seen := 0
	for range Start(t, 1, RealNodes).Peers(1)[0].Election("primary").Observe(ctx) {
		seen++
		cancel()
	}
	if seen != 1 {
		t.Fatalf("it yielded %d times", seen)
	}
}

// leadInTurn has each client lead so many times, at once, and returns the terms and values in order.
func leadInTurn(t *testing.T, clients []*redlock.Client, each int) (want []redlock.Leader) {
	terms := make(chan redlock.Leader, 2*each*len(clients))
	Together(t, len(clients), func(i int) (err error) {
		for turn := 0; turn < each && err == nil; turn++ {
			value := fmt.Sprint(i, "/", turn)
			err = clients[i].Election("job").Do(Bounded(t), value, func(ctx context.Context, lease *redlock.Lease) error {
				if terms <- (redlock.Leader{Value: value, Fence: lease.Fence()}); turn%5 != 0 {
					return nil
				}
				terms <- redlock.Leader{Value: value + " again", Fence: lease.Fence()}
				return lease.Proclaim(ctx, value+" again")
			})
		}
		return err
	})
	for len(terms) > 0 {
		want = append(want, <-terms)
	}
	return want
}

// observing returns a check that an observer, which has begun, sees those leaders in order. Where
// candidates race, one may have a majority for a moment and give it back; strict rules that out.
func observing(t *testing.T, client *redlock.Client) (sees func(want []redlock.Leader, strict bool)) {
	ctx, giveUp := context.WithCancel(t.Context())
	pull, stop := iter.Pull(client.Election("job").Observe(ctx))
	t.Cleanup(stop)
	t.Cleanup(giveUp)
	next := func() (redlock.Leader, bool) {
		defer time.AfterFunc(Patience, giveUp).Stop()
		return pull()
	}
	if first, _ := next(); first != (redlock.Leader{}) {
		t.Fatalf("the first leader is %+v", first)
	}
	return func(want []redlock.Leader, strict bool) {
		t.Helper()
		var last redlock.Leader
		for i := 0; i < len(want); {
			switch got, ok := next(); {
			case got == want[i]:
				i, last = i+1, got
			case !ok || got != (redlock.Leader{}) && (strict || got.Fence <= last.Fence || got.Fence >= want[i].Fence):
				t.Fatalf("change %d of %d is %+v, want %+v", i, len(want), got, want[i])
			}
		}
	}
}

func TestObserveSeesEveryTermHoweverShort(t *testing.T) {
	for name, fault := range map[string]func(*Simulation, *SimulatedClient, []*SimulatedClient){
		"all is well":    func(*Simulation, *SimulatedClient, []*SimulatedClient) {},
		"a node is down": func(s *Simulation, _ *SimulatedClient, _ []*SimulatedClient) { s.Node(2).Stop() },
		"clocks differ": func(_ *Simulation, _ *SimulatedClient, candidates []*SimulatedClient) {
			candidates[0].Machine.Step(time.Minute)
		},
		"a slow node decides": func(s *Simulation, observer *SimulatedClient, candidates []*SimulatedClient) {
			observer.Slow(150*time.Millisecond, 0)
			candidates[0].Machine.Links()[1].Partition()
			s.Pass(2 * DefaultNodeTimeout)
		},
	} {
		t.Run(name, func(t *testing.T) {
			SimulateWith(t, sim.Options{Latency: 200 * time.Microsecond}, func(t *testing.T, s *Simulation) {
				observer, candidates := s.Connect(redlock.Config{}), []*SimulatedClient{s.Connect(redlock.Config{}), s.Connect(redlock.Config{})}
				sees := observing(t, observer.Client)
				fault(s, observer, candidates)
				clients := []*redlock.Client{candidates[0].Client, candidates[1].Client}
				for range 3 {
					sees(slices.Concat(leadInTurn(t, clients[:1], 3), leadInTurn(t, clients[1:], 3)), true)
				}
				sees(leadInTurn(t, clients, 15), false)
			})
		})
	}
}

func TestObserveSeesEveryTermOnRealServers(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	sees, clients := observing(t, r.Connect(redlock.Config{})), r.Peers(3)
	sees(leadInTurn(t, clients[:1], 100), true)
	sees(leadInTurn(t, clients, 30), false)
}

func TestObserveNeverShowsACandidateWithAMinority(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		observer, loser, winner := s.Connect(redlock.Config{}), s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		sees := observing(t, observer.Client)
		Unlock(t, Lock(t, loser.Mutex("warm")))
		loser.Cut(1, 2)
		WantDenied(t, campaign(loser.Election("job", redlock.WithWait(2*time.Second)), "loser"), redlock.ErrNoQuorum)
		s.DoEach([]int{1, 2}, "SET", "job", "theirs", "PX", 2000)
		loser.Cut()
		s.Node(2).Stop() // The observer then cannot rule the loser out.
		WantDenied(t, campaign(loser.Election("job", redlock.WithWait(time.Second)), "loser"), context.DeadlineExceeded)
		sees(leadInTurn(t, []*redlock.Client{winner.Client}, 1), true)
	})
}

func TestObserveReportsAVacancyUnlessItIsBrief(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		election := s.Connect(redlock.Config{}).Election("job")
		next, stop := iter.Pull(s.Connect(redlock.Config{}).Election("job").Observe(t.Context()))
		defer stop()
		next()
		for _, term := range []struct {
			value string
			gap   time.Duration
		}{{"a", time.Millisecond}, {"b", time.Second}, {"c", 0}} {
			lease := Obtain(t, campaign(election, term.value))
			s.Pass(time.Second)
			Unlock(t, lease)
			s.Pass(term.gap)
		}
		for _, want := range []string{"a", "b", "", "c", ""} { // All but the last have waited for this slow reader.
			if got, _ := next(); got.Value != want {
				t.Fatalf("got %+v, want the value %q", got, want)
			}
		}
	})
}

func TestObserveSeesEveryTermOnAGroupAndAfterItsFailover(t *testing.T) {
	t.Parallel()
	SideBySide(t, withFailover, func(t *testing.T, options cluster.GroupOptions) {
		g, group := startGroup(t, options, brisk)
		watcher, candidates := g.Client(brisk), []*redlock.Client{g.Client(brisk)}
		AwaitVotes(t, watcher, 1) // It has then subscribed.
		sees := observing(t, watcher)
		sees(leadInTurn(t, candidates, 20), true)
		_, err := group.Failover(homeSlot)
		Must(t, err)
		lease := Obtain(t, campaign(candidates[0].Election("job"), "after"))
		sees([]redlock.Leader{{Value: "after", Fence: lease.Fence()}}, true)
		Unlock(t, lease)
		sees(leadInTurn(t, candidates, 20), true)
	})
}

func TestObserveNeverGoesBackToAnOlderValue(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		leader, observer := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		lease := Obtain(t, campaign(leader.Election("job"), "old"))
		next, stop := iter.Pull(observer.Election("job").Observe(t.Context()))
		defer stop()
		sees := func(want string) {
			t.Helper()
			if got, _ := next(); got.Value != want {
				t.Fatalf("got %+v, want the value %q", got, want)
			}
		}
		sees("old")
		leader.Cut(1, 2)
		WantErr(t, lease.Proclaim(t.Context(), "new"), redlock.ErrNoQuorum)
		sees("new")
		observer.Cut(0, 1, 2)
		sees("")
		observer.Cut(0)
		sees("new")
	})
}
