package test

// One client's wrong settings, and an operator's harmless commands, must not stop everybody.

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// The stray shares only the first node with the others, and is the first to reach it after its restart.
func TestStrayWithAWrongListIsTheOneRefusedAfterARestart(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]bool{"it retries": false, "it starts again and again": true}, func(t *testing.T, fresh bool) {
		s := Start(t, 5, OldNodes())
		right, wrong := shortLived, shortLived
		right.Nodes, wrong.Nodes = s.List(0, 1, 2), s.List(0, 3, 4)
		incumbent, links := s.ConnectBehind(right)
		lease := Lock(t, incumbent.Mutex("held"))
		stray := s.Client(wrong)
		try := func(name string) error {
			if fresh {
				Must(t, stray.Close())
				stray = s.Client(wrong)
			}
			got, err := stray.Mutex(name).TryLock(Bounded(t))
			if err == nil {
				return got.Unlock(t.Context())
			}
			return err
		}
		WantText(t, try("stray"), s.List(0, 1, 2, 3, 4)...)

		links[0].Partition()
		Must(t, s.Node(0).Restart())
		for range 5 {
			_ = try("stray") // A new process cannot know of the others now.
			time.Sleep(100 * time.Millisecond)
		}
		links.Heal()
		AwaitFinding(t, incumbent, 0, "restart guard")
		Eventually(t, "the others lock on every node", func() bool {
			health, err := incumbent.Health(Bounded(t))
			_ = try("stray")
			return err == nil && health.Voting == 3
		})
		for range 10 { // Longer than a list lasts.
			WantErr(t, try("stray"), redlock.ErrNoQuorum)
			Unlock(t, TryLock(t, incumbent.Mutex("job")), TryLock(t, s.Client(right).Mutex("new")))
			time.Sleep(Promptly)
		}
		if !fresh {
			Must(t, lease.Err())
		}
	})
}

// The nodes have been up for a day. The stray's process dies, so it takes nothing back.
func TestFailedCallWithAVeryLongGuardBindsNobody(t *testing.T) {
	t.Parallel()
	s := StartGuarded(t, 3, OldNodes())
	incumbent := s.Connect(shortLived)
	lease := s.Occupy(incumbent, "held")
	links, err := s.NewLinks()
	Must(t, err)
	t.Cleanup(links.Heal)
	stray := s.Client(s.Behind(links, redlock.Config{RestartGuard: 30 * time.Hour}))
	WantText(t, Denial(t, stray.Mutex("job").TryLock, redlock.ErrNoQuorum), "restart guard")
	links.Partition()

	Keep(t, lease, ShortSpan)
	Unlock(t, TryLock(t, incumbent.Mutex("job")), TryLock(t, s.Client(shortLived).Mutex("new")))
	s.Each(s.Majority(), (*cluster.Node).Restart)
	Unlock(t, Lock(t, incumbent.Mutex("job")))
	links.Heal()
}

// keepTrying has a client call TryLock twice a second until the test ends.
func keepTrying(t *testing.T, client *SimulatedClient) {
	go func() {
		for ctx := t.Context(); ctx.Err() == nil; {
			if lease, err := client.Mutex("stray").TryLock(ctx); err == nil {
				_ = lease.Unlock(ctx)
			}
			select {
			case <-time.After(Promptly):
			case <-ctx.Done():
			}
		}
	}()
}

func TestVeryLongGuardThatStartsWhileTheNodeIsDownBindsNobody(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		stray := s.Connect(redlock.Config{Nodes: s.Addrs()[:1], RestartGuard: 30 * time.Hour})
		s.Node(0).Stop()
		keepTrying(t, stray)
		s.Pass(ShortSpan)
		restart(s)
		s.Pass(ShortSpan)
		wantPause(s, s.Connect(redlock.Config{Nodes: s.Addrs()[:1]}), 0, DefaultTTL)
	})
}

func TestStrayThatReachesNoMajorityBindsNobody(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		keepTrying(t, s.Connect(redlock.Config{Nodes: []string{s.Addrs()[0], "mistyped:6379", "mistyped:6380"}}))
		s.Pass(ShortSpan)
		TryLock(t, s.Connect(redlock.Config{}).Mutex("job"))
	})
}

func TestStrayWhoseListHasLapsedComesBackAsANewcomer(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		stray := member(s, "stray")
		stray.Cut(0)
		keepTrying(t, stray)
		s.Pass(2 * DefaultTTL)
		right := s.Connect(redlock.Config{})
		lease := Lock(t, right.Mutex("job"))
		stray.Cut()
		for range 20 {
			Keep(t, lease, ShortSpan)
			Unlock(t, TryLock(t, right.Mutex("free")))
		}
	})
}

func TestLongerGuardDoesNotApplyToAnEarlierLoss(t *testing.T) {
	t.Parallel()
	s := Start(t, 3, OldNodes())
	Must(t, s.Node(0).Restart())
	incumbent := s.Connect(shortLived)
	s.Occupy(incumbent, "held")
	AwaitVotes(t, incumbent, 3)
	Keep(t, Lock(t, incumbent.Mutex("meanwhile")), ShortTTL)

	Lock(t, s.Client(redlock.Config{RestartGuard: 20 * time.Hour}).Mutex("stray"))
	AwaitHealth(t, incumbent, func(health redlock.Health) bool { return len(health.OtherLists) > 0 })
	s.Stop(1)
	Unlock(t, TryLock(t, incumbent.Mutex("job")), TryLock(t, s.Client(shortLived).Mutex("new")))
}

func TestCommandsThatChangeNothingCauseNoGuard(t *testing.T) {
	t.Parallel()
	config := redlock.Config{RestartGuard: LongSpan}
	SideBySide(t, map[string]func(*testing.T) (func() *redlock.Client, cluster.Commander){
		"one server": func(t *testing.T) (func() *redlock.Client, cluster.Commander) {
			s := Start(t, 1, RealNodes)
			return func() *redlock.Client { return s.Client(config) }, s.Node(0)
		},
		"sentinel": func(t *testing.T) (func() *redlock.Client, cluster.Commander) {
			g, group := startGroup(t, calm(sentinelGroup), config)
			return func() *redlock.Client { return g.Client(config) }, masterOf(t, group, 0)
		},
	}, func(t *testing.T, start func(*testing.T) (func() *redlock.Client, cluster.Commander)) {
		newClient, master := start(t)
		client := newClient()
		lease := Lock(t, client.Mutex("held"))
		for i, command := range [][]any{{"REPLICAOF", "NO", "ONE"}, {"SLAVEOF", "NO", "ONE"}, {"CONFIG", "RESETSTAT"}, {"REPLICAOF", "NO", "ONE"}} {
			_, err := master.Do(command[0].(string), command[1:]...)
			Must(t, err)
			Keep(t, lease, Promptly)
			Unlock(t, TryLock(t, newClient().Mutex(fmt.Sprint("new", i))), TryLock(t, client.Mutex("job")))
		}
	})
}

func TestRepeatedReplicaOfCostsNoGuardAfterAClientHasDied(t *testing.T) {
	t.Parallel()
	s := Start(t, 1, RealNodes)
	dying, links := s.ConnectBehind(shortLived)
	Unlock(t, Lock(t, dying.Mutex("job")))
	links.Partition()
	s.Do(0, "REPLICAOF", "NO", "ONE")
	time.Sleep(ShortSpan / 2) // More than its interval.
	TryLock(t, s.Client(shortLived).Mutex("another"))
}

// Only one of them knows the Sentinels' term.
func TestClientsOfTheSentinelsAndOfTheMasterItselfStartNoGuardForEachOther(t *testing.T) {
	t.Parallel()
	g, group := startGroup(t, calm(sentinelGroup), roomy)
	master, direct := masterOf(t, group, homeSlot), roomy
	direct.Nodes = []string{master.Addr()}
	Lock(t, g.Client(roomy).Mutex("held"))
	for i, config := range []redlock.Config{direct, roomy, direct, roomy} {
		order(t, master, "REPLICAOF", "NO", "ONE")
		TryLock(t, g.Client(config).Mutex(fmt.Sprint("job", i)))
	}
}

func TestLeaseGrantedOnTrialOutlivesALoss(t *testing.T) {
	t.Parallel()
	restartAll := func(s *Servers) { s.Each(s.All(), (*cluster.Node).Restart) }
	SideBySide(t, map[string]loss{
		"planned failover":    {nodes: 1, prepare: onFirst((*cluster.Node).StartReplica), strike: onFirst((*cluster.Node).Promote)},
		"the node restarts":   {nodes: 1, prepare: func(*Servers) {}, strike: restartAll},
		"every node restarts": {nodes: 3, prepare: func(*Servers) {}, strike: restartAll},
	}, func(t *testing.T, l loss) {
		s := StartGuarded(t, l.nodes, RealNodes)
		l.prepare(s)
		lease := Lock(t, s.Client(roomy).Mutex("job")) // A new server's trial is a second longer than its guard.
		if l.nodes == 1 {                              // A newcomer's lease is too short to outlive a failover. Several nodes remember nobody while on trial.
			AwaitRenewal(t, lease, time.Now().Add(Pause+ShortTTL))
		}
		l.strike(s)
		Keep(t, lease, roomy.RestartGuard+ShortTTL)
		AwaitKeptOut(t, lease, s.Client(roomy).Mutex("job").TryLock)
	})
}

// Nobody is left who could end the guard early.
func TestGuardNamesItsTrueCause(t *testing.T) {
	t.Parallel()
	config := redlock.Config{RestartGuard: LongSpan, NodeTimeout: ShortSpan}
	wantCause := func(t *testing.T, newClient func(redlock.Config) *redlock.Client, event func(), cause string) {
		first := newClient(config)
		Unlock(t, Lock(t, first.Mutex("job")))
		Must(t, first.Close())
		event()
		WantText(t, AwaitFinding(t, newClient(config), 0, "restart guard").Err, cause)
	}
	cases := map[string]func(*testing.T){"clean restart of a master with a replica": func(t *testing.T) {
		s := Start(t, 1, RealNodes)
		wantCause(t, s.Client, func() {
			Must(t, s.Node(0).StartReplica())
			Must(t, s.Node(0).Snapshot())
			time.Sleep(2 * time.Second) // The uptime is read in whole seconds.
			Must(t, s.Node(0).RestartFromSnapshot())
		}, "restarted")
	}}
	for name, options := range withFailover {
		cases["planned failover of a "+name] = func(t *testing.T) {
			g, group := startGroup(t, options, config)
			wantCause(t, g.Client, func() {
				_, err := group.Switchover(homeSlot)
				Must(t, err)
			}, "promoted")
		}
	}
	SideBySide(t, cases, func(t *testing.T, test func(*testing.T)) { test(t) })
}

func TestIdleClientWithOtherPartitionsIsNotGrantedWhileAWitnessStalls(t *testing.T) {
	t.Parallel()
	six := brisk
	six.Partitions, six.NodeTimeout = 6, DefaultNodeTimeout
	g, group := startGroup(t, threeShards, six)
	rival, links := g.ConnectApart(six)
	names := make([]string, 12)
	for i := range names {
		names[i] = fmt.Sprint("job", i)
		Unlock(t, Lock(t, rival.Mutex(names[i])))
	}
	var lease *redlock.Lease
	holder := g.Client(brisk)
	Eventually(t, "the idle client's list has lapsed", func() bool {
		lease, _ = holder.MultiMutex(names).TryLock(Bounded(t))
		return lease != nil
	})

	home := masterOf(t, group, homeSlot)
	for i, server := range group.Servers() {
		if server == home {
			links[i].Partition()
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), ShortSpan)
	defer cancel()
	Together(t, len(names), func(i int) error {
		if _, err := rival.Mutex(names[i]).Lock(ctx); err == nil {
			return fmt.Errorf("%s has two holders", names[i])
		}
		return nil
	})
	Must(t, lease.Err())
	links.Heal()
	Eventually(t, "the rival is told why", func() bool {
		_, err := rival.Health(Bounded(t))
		return errors.Is(err, redlock.ErrInvalid)
	})
}

// lockWithAVeryLongGuard returns a client that has done so on nodes that have been up for longer, and one that has seen it.
func lockWithAVeryLongGuard(t *testing.T, s *Simulation) (stray, right *SimulatedClient) {
	right, stray = s.Connect(redlock.Config{}), s.Connect(redlock.Config{RestartGuard: 30 * time.Hour})
	Lock(t, right.Mutex("held"))
	Unlock(t, Lock(t, stray.Mutex("stray")))
	s.Pass(2 * ShortSpan)
	return stray, right
}

func TestVeryLongGuardEndsWithItsClient(t *testing.T) {
	for name, trouble := range map[string]func(*Simulation, *SimulatedClient){
		"a node has lost its list": func(s *Simulation, stray *SimulatedClient) {
			stray.Cut(0)
			s.Do(0, "FLUSHALL")
		},
		"a node is slow": func(s *Simulation, stray *SimulatedClient) {
			stray.Slow(Endless, 0)
			Unlock(s.T, Lock(s.T, stray.Mutex("stray")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				stray, right := lockWithAVeryLongGuard(t, s)
				trouble(s, stray)
				s.Pass(2 * ShortSpan)
				Must(t, stray.Close())

				mortal := s.Connect(redlock.Config{}) // It dies, so that no roll call ends the next guard.
				Unlock(t, Lock(t, mortal.Mutex("mortal")))
				s.Pass(2 * ShortSpan)
				kill(mortal)
				s.DoAll("FLUSHALL")
				s.Pass(2 * DefaultTTL)
				TryLock(t, right.Mutex("job"))
			})
		})
	}
}

func TestWordThatEarlierClientsHaveLeftDoesNotEndALaterOnesGuard(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		first, right := lockWithAVeryLongGuard(t, s)
		Must(t, first.Close())
		s.Pass(2 * ShortSpan)
		right.Cut(1)
		second := s.Connect(redlock.Config{RestartGuard: 30 * time.Hour})
		second.Cut(2)
		lease := Lock(t, second.Mutex("job", redlock.WithTTL(time.Hour)))
		s.Pass(2 * ShortSpan)
		second.Cut(0, 2)
		s.Do(0, "FLUSHALL")
		s.Pass(2 * DefaultTTL)
		WantKeptOut(t, lease, right.Mutex("job").TryLock, redlock.ErrNoQuorum)
	})
}
