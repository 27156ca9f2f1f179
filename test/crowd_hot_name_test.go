package test

// Many calls of one client, each for a MultiMutex of one hot name and its own.

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// askedTwice is when every call has asked a second time, and so has entries that last.
const askedTwice = 20 * time.Second

func withHot(client *SimulatedClient, own string) *redlock.Mutex {
	return client.MultiMutex([]string{"hot", own})
}

func TestCallersOfSetsWithAHotNameCostWhatThoseOfAMutexDo(t *testing.T) {
	for order, stem := range map[string]string{"the hot name sorts first": "own", "it sorts last": "caller"} {
		t.Run(order, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				client := s.Connect(redlock.Config{})
				Lock(t, s.Connect(redlock.Config{}).Mutex("hot"))
				cost := func(callers int, mutex func(i int) *redlock.Mutex) int {
					ctx, dismiss := context.WithCancel(t.Context())
					for i := range callers {
						LockLater(ctx, mutex(i))
					}
					s.Pass(askedTwice)
					before := callsOn(&s.Rig)
					s.Pass(DefaultTTL)
					spent := callsOn(&s.Rig) - before
					dismiss()
					s.Pass(time.Second)
					return spent
				}
				plain := cost(50, func(int) *redlock.Mutex { return client.Mutex("hot") })
				for _, callers := range []int{50, 500} {
					got := cost(callers, func(i int) *redlock.Mutex { return withHot(client, fmt.Sprint(stem, i)) })
					if t.Logf("%d callers: %d commands; of a Mutex: %d", callers, got, plain); got > plain*3/2 {
						t.Error("want about as many as for a Mutex")
					}
				}
			})
		})
	}
}

// queueInTurn has the clients take turns to wait for "hot" and a name that sorts before it.
func queueInTurn(s *Simulation, clients ...*SimulatedClient) (calls []<-chan Result) {
	for i := range 6 {
		calls = append(calls, s.Enqueue(s.T.Context(), withHot(clients[i%len(clients)], fmt.Sprint("caller", i))))
	}
	s.Pass(askedTwice)
	return calls
}

func wantServedInOrder(s *Simulation, calls []<-chan Result) {
	s.T.Helper()
	for _, call := range calls {
		began := time.Now()
		Unlock(s.T, Granted(s.T, call))
		WantSpan(s.T, "the wait for the next", time.Since(began), 0, 2*Promptly)
	}
}

func TestCallersBehindAHotNameKeepTheirPlaces(t *testing.T) {
	for name, event := range map[string]func(*Simulation, *SimulatedClient){
		"for minutes":          func(s *Simulation, _ *SimulatedClient) { s.Pass(5 * time.Minute) },
		"without any messages": func(_ *Simulation, client *SimulatedClient) { client.DropMessages() },
		"after a cut from each node in turn": func(s *Simulation, client *SimulatedClient) {
			for _, link := range client.Machine.Links() {
				link.Partition()
				s.Pass(15 * time.Second) // The node removes its entries.
				link.Heal()
				s.Pass(5 * time.Second)
			}
		},
		"after a restart of each node in turn": func(s *Simulation, _ *SimulatedClient) {
			for _, i := range s.All() {
				Must(s.T, s.Node(i).Restart())
				s.Pass(5 * time.Second)
			}
		},
		"after a freeze": func(s *Simulation, client *SimulatedClient) {
			client.Machine.Pause()
			s.Pass(15 * time.Second) // The nodes remove its entries.
			client.Machine.Wake()
		},
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				a, b, rival := s.Connect(redlock.Config{}), s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
				holder := Lock(t, rival.Mutex("hot"))
				calls := queueInTurn(s, a, b)
				event(s, a)
				s.Pass(time.Second)
				AwaitLine(t, rival.Client, "hot", len(calls))
				WantHeld(t, rival.Mutex("caller4"))
				Unlock(t, holder)
				wantServedInOrder(s, calls)
			})
		})
	}
}

func TestCallerBehindAHotNameKeepsARivalFromItsOwn(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, rival := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		holder := Lock(t, rival.Mutex("hot"))
		calls := queueInTurn(s, client)
		late := s.Enqueue(t.Context(), rival.Mutex("caller5"))
		s.Pass(time.Minute)
		WantWaiting(t, late)
		Unlock(t, holder)
		wantServedInOrder(s, append(calls, late))
	})
}

func TestLongEntryOfACallThatHasEndedSoonGivesWay(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, rival := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		Lock(t, rival.Mutex("hot"))
		s.Enqueue(t.Context(), withHot(client, "caller0")) // It keeps the heartbeat going.
		ctx, giveUp := context.WithCancel(t.Context())
		s.Enqueue(ctx, withHot(client, "caller1"))
		s.Pass(askedTwice)
		var undo []func()
		for _, i := range s.All() {
			record := s.Do(i, "HGET", "_redlock:fences", "caller1")
			members, err := redis.Strings(s.Do(i, "ZRANGE", "_redlock:crowds", 0, -1), nil)
			Must(t, err)
			undo = append(undo, func() {
				s.Do(i, "HSET", "_redlock:fences", "caller1", record)
				for _, member := range members {
					s.Do(i, "ZADD", "_redlock:crowds", 0, member)
				}
			})
		}
		giveUp()
		s.Pass(10 * time.Second)
		for _, putBack := range undo { // As a request would that came after its release.
			putBack()
		}
		WantHeld(t, rival.Mutex("caller1"))
		began := time.Now()
		Lock(t, rival.Mutex("caller1"))
		WantSpan(t, "the wait", time.Since(began), 0, 5*time.Second)
	})
}

func TestCallersBehindAHotNameLeaveTheQueuesWhenTheyAreCutOff(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, rival := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		Lock(t, rival.Mutex("hot"))
		for i := range 30 {
			s.Enqueue(t.Context(), withHot(client, fmt.Sprint("caller", i)))
		}
		s.Pass(askedTwice)
		client.Cut(1, 2)
		s.Pass(4 * DefaultNodeTimeout)
		AwaitStatus(t, rival.Client, "hot", func(status redlock.Status) bool {
			if status.Nodes[0].Waiters > 0 {
				t.Fatalf("%d still wait on the node that they reach", status.Nodes[0].Waiters)
			}
			return true
		})
	})
}

// A frozen client is on the roll, so no roll call ends the guard and drops the old entries.
func TestLongEntriesThatASnapshotBringsBackKeepNobodyOut(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, rival, frozen := s.Connect(redlock.Config{}), s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		Lock(t, frozen.Mutex("idle"))
		holder := Lock(t, rival.Mutex("hot"))
		Lock(t, rival.Mutex("other"))
		s.Enqueue(t.Context(), client.Mutex("other")) // It keeps the heartbeat going.
		ctx, giveUp := context.WithCancel(t.Context())
		for i := range 30 {
			s.Enqueue(ctx, withHot(client, fmt.Sprint("own", i)))
		}
		s.Pass(askedTwice)
		for _, i := range s.All() {
			Must(t, s.Node(i).Snapshot())
		}
		giveUp()
		s.Pass(time.Second)
		frozen.Machine.Pause()
		defer frozen.Machine.Wake()
		for _, i := range s.All() {
			Must(t, s.Node(i).RestartFromSnapshot())
		}
		s.Pass(2 * DefaultTTL)
		_ = holder.Unlock(t.Context()) // It may have ended during the guard.
		s.Pass(time.Second)
		TryLock(t, rival.Mutex("hot"))
	})
}

func TestCallersBehindAHotNameHideNoDeadlock(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, rival := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		hot, mine := Lock(t, rival.Mutex("hot")), Lock(t, client.Mutex("mine"))
		queueInTurn(s, client)
		s.Enqueue(redlock.NewContext(t.Context(), mine), withHot(client, "last"))
		s.Pass(time.Minute)
		s.Enqueue(redlock.NewContext(t.Context(), hot), rival.Mutex("mine"))
		s.Pass(3 * time.Second)
		if cycles, err := rival.Deadlocks(t.Context()); err != nil || len(cycles) != 1 {
			t.Errorf("got %+v, %v; want one cycle", cycles, err)
		}
	})
}

func TestClientsFarBackInLineCostLessAndKeepTheirPlaces(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder := Lock(t, s.Connect(redlock.Config{}).Mutex("hot"))
		clients := s.ConnectMany(12, 0)
		var calls []<-chan Result
		for _, client := range clients {
			calls = append(calls, s.Enqueue(t.Context(), client.Mutex("hot")))
		}
		first, last := clients[0].Writes(), clients[11].Writes()
		s.Pass(DefaultTTL)
		first, last = clients[0].Writes()-first, clients[11].Writes()-last
		if t.Logf("the first has made %d writes, and the last %d", first, last); last > first*2/3 {
			t.Error("want far fewer from the last")
		}
		Unlock(t, holder)
		wantServedInOrder(s, calls)
	})
}
