package test

// Passing each kind of lock between processes, on each sort of deployment, and through its failovers.

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

// A site is real nodes that vote at once, with a guard that a test can sit out.
type site struct {
	t        *testing.T
	settings driver.Settings
	client   func(redlock.Config) *redlock.Client
	// freeze notes the nodes' data as it is now, and strike restarts or replaces every master with that data.
	freeze, strike func()
}

func forEachSite(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	sites := map[string]func(*testing.T) *site{
		"one server":    func(t *testing.T) *site { return serverSite(t, 1) },
		"three servers": func(t *testing.T) *site { return serverSite(t, 3) },
	}
	for name, options := range withFailover {
		sites[name] = func(t *testing.T) *site { return groupSite(t, options) }
	}
	SideBySide(t, sites, func(t *testing.T, start func(*testing.T) *site) { test(t, start(t)) })
}

func passingSettings(nodes []string) driver.Settings {
	return driver.Settings{Nodes: nodes, TTL: LongSpan, RestartGuard: ShortSpan}
}

func serverSite(t *testing.T, nodes int) *site {
	s := StartGuarded(t, nodes, RealNodes)
	settings := passingSettings(s.Addrs())
	Must(t, s.Client(settings.Config()).Bootstrap(Bounded(t)))
	return &site{
		t, settings, s.Client,
		func() { s.Each(s.All(), (*cluster.Node).Snapshot) },
		func() { s.Each(s.All(), (*cluster.Node).RestartFromSnapshot) },
	}
}

func groupSite(t *testing.T, options cluster.GroupOptions) *site {
	g, group := startGroup(t, options, brisk)
	freeze := func() { Must(t, caughtUp(t, group).Lag()) }
	strike := func() {
		_, err := group.Failover(homeSlot)
		Must(t, err)
	}
	return &site{t, passingSettings(g.Each.Addrs()), g.Client, freeze, strike}
}

// caughtUp returns the replica of the locks' master, once it has all that was written so far.
func caughtUp(t *testing.T, group *cluster.Group) *cluster.Member {
	offset := func(member *cluster.Member) (bytes int64) {
		info, err := member.Info("replication")
		Must(t, err)
		_, err = fmt.Sscan(info["master_repl_offset"], &bytes)
		Must(t, err)
		return bytes
	}
	master := masterOf(t, group, homeSlot)
	replica, written := group.Peers(master)[0], offset(master)
	Eventually(t, "the replica has everything", func() bool { return offset(replica) >= written })
	return replica
}

func (s *site) connect() *redlock.Client { return s.client(s.settings.Config()) }

// passable returns a lock of each kind that can be detached. One holder keeps a second out.
func passable(name string) []driver.Lock {
	return []driver.Lock{
		{Name: name + " mutex"},
		{Name: name + " permit", Kind: redlock.KindSemaphore, Permits: 3, Weight: 2},
		{Name: name + " leader", Kind: redlock.KindElection, Label: "10.0.0.1:80"},
	}
}

// A parcel is a detached lease.
type parcel struct {
	lock   driver.Lock
	handle string
	fence  uint64
}

// parcels detaches a lock of each kind by a handle, and one by a key.
func (p party) parcels(name string) (all []parcel) {
	p.t.Helper()
	for _, key := range []string{"", "job 7"} {
		for _, lock := range passable(name + key) {
			all = append(all, p.send(lock, key))
		}
	}
	return all
}

func (p party) send(lock driver.Lock, key string) parcel {
	p.t.Helper()
	lease := p.lock(lock)
	return parcel{lock, p.must(driver.Request{Op: driver.Detach, Lease: lease.Lease, Handle: key}).Handle, lease.Fence}
}

// by is the request to resume or release it. That gives neither its weight nor its value.
func (c parcel) by(op driver.Op) driver.Request {
	return driver.Request{Op: op, Lock: driver.Lock{Name: c.lock.Name, Kind: c.lock.Kind, Permits: c.lock.Permits}, Handle: c.handle}
}

func wantReply(t *testing.T, reply driver.Reply, target error) {
	t.Helper()
	if !strings.Contains(reply.Err, target.Error()) {
		t.Fatalf("got the error %q, want %q", reply.Err, target)
	}
}

func (p party) wantRefused(request driver.Request, target error) {
	p.t.Helper()
	wantReply(p.t, Receive(p.t, p.start(request)), target)
}

func (p party) wantTaken(lock driver.Lock) {
	p.t.Helper()
	p.awaitRefusal(lock, "held by")
}

// wantSpent checks that the name is free, and that the handle leaves its next holder alone.
func (p party) wantSpent(c parcel) {
	p.t.Helper()
	next := p.lock(c.lock)
	p.wantRefused(c.by(driver.Release), redlock.ErrLost)
	p.wantRefused(c.by(driver.Resume), redlock.ErrLost)
	if p.wantTaken(c.lock); !p.holds(next) || next.Fence <= c.fence {
		p.t.Fatalf("%s: the next holder has the fence %d after %d, and holds: %t", c.lock.Name, next.Fence, c.fence, p.holds(next))
	}
	p.must(driver.Request{Op: driver.Unlock, Lease: next.Lease})
}

// wantHeir checks that a lease has taken the parcel's place, and unlocks it.
func (p party) wantHeir(c parcel, lease driver.Reply, inspector *redlock.Client) {
	p.t.Helper()
	holder := AwaitStatus(p.t, inspector, c.lock.Name, func(s redlock.Status) bool {
		return len(s.Holders) == 1 && s.Holders[0].Fence == lease.Fence
	}).Holders[0]
	if lease.Fence <= c.fence || holder.Value != c.lock.Label || c.lock.Weight > 0 && holder.Weight != c.lock.Weight {
		p.t.Fatalf("%+v follows %+v", holder, c)
	}
	p.wantTaken(c.lock)
	p.must(driver.Request{Op: driver.Unlock, Lease: lease.Lease})
}

func TestLocksPassBetweenProcesses(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		producer, workers, inspector := elsewhere(t, s.settings), []party{elsewhere(t, s.settings), elsewhere(t, s.settings)}, s.connect()
		sent := map[string][]parcel{}
		for _, ops := range []string{"resume", "release", "resume resume", "resume release", "release release"} {
			sent[ops] = producer.parcels(ops)
		}
		producer.stop()
		for ops, parcels := range sent {
			for _, c := range parcels {
				workers[1].wantTaken(c.lock)
				if status, err := inspector.Inspect(Bounded(t), c.lock.Name); err != nil || strings.Contains(fmt.Sprint(status.Holders), c.handle) {
					t.Fatalf("Inspect gives %+v, %v", status, err)
				}
				race(t, workers, c, strings.Fields(ops), inspector)
				workers[1].wantSpent(c)
			}
		}
	})
}

// race has each worker make its call on the parcel at once, and checks that just one wins.
func race(t *testing.T, workers []party, c parcel, ops []string, inspector *redlock.Client) {
	t.Helper()
	var calls []<-chan driver.Reply
	for i, op := range ops {
		calls = append(calls, workers[i].start(c.by(driver.Op(op))))
	}
	won := map[int]driver.Reply{}
	for i, call := range calls {
		if reply := Receive(t, call); reply.Err == "" {
			won[i] = reply
		} else {
			wantReply(t, reply, redlock.ErrLost)
		}
	}
	if len(won) != 1 {
		t.Fatalf("%s: the winners are %v", c.lock.Name, won)
	}
	for i, lease := range won {
		if driver.Op(ops[i]) == driver.Resume {
			workers[i].wantHeir(c, lease, inspector)
		}
	}
}

// awaitShown waits until the client has found the nodes again, and they show the name as taken.
func awaitShown(t *testing.T, client *redlock.Client, name string) {
	t.Helper()
	Eventually(t, name+" is shown", func() bool {
		status, err := client.Inspect(Bounded(t), name)
		return err == nil && status.Held
	})
}

// One fault meets handles that the nodes keep, that they get back after use, and that they lose.
func TestHandlesThroughARestartOrAFailover(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		producer, worker, inspector := elsewhere(t, s.settings), today(t, s.settings), s.connect()
		toResume, toRelease, used, inUse := producer.parcels("resume"), producer.parcels("release"), producer.parcels("used"), producer.parcels("in use")
		for _, c := range [][]parcel{toResume, toRelease, used, inUse} { // Each node has run what was sent before.
			AwaitStatus(t, inspector, c[len(c)-1].lock.Name, func(status redlock.Status) bool { return status.Holders[0].Nodes == len(s.settings.Nodes) })
		}
		s.freeze()
		lost := producer.parcels("lost")
		for i, c := range used {
			lease := worker.must(c.by(driver.Resume))
			worker.wantHeir(c, lease, inspector)
			used[i].fence = lease.Fence
		}
		doomed := elsewhere(t, s.settings)
		for i, c := range inUse {
			inUse[i].fence = doomed.must(c.by(driver.Resume)).Fence
		}
		producer.stop()
		doomed.stop()
		s.strike()

		for _, c := range toRelease {
			awaitShown(t, inspector, c.lock.Name)
			Must(t, inspector.Release(Bounded(t), c.lock.Name, c.handle))
		}
		AwaitVotes(t, inspector, len(s.settings.Nodes))
		for _, c := range append(toResume, append(used, inUse...)...) {
			worker.wantTaken(c.lock)
			worker.wantHeir(c, worker.must(c.by(driver.Resume)), inspector)
			worker.wantSpent(c)
		}
		for _, c := range append(lost, toRelease...) {
			worker.wantRefused(c.by(driver.Resume), redlock.ErrLost)
			worker.wantSpent(c)
		}
	})
}

func TestPlannedFailoverKeepsAHandleAndReleaseWaitsForNoGuard(t *testing.T) {
	t.Parallel()
	SideBySide(t, withFailover, func(t *testing.T, options cluster.GroupOptions) {
		g, group := startGroup(t, options, roomy)
		producer := g.Client(roomy)
		AwaitRemembered(t, producer) // So the guard runs in full.
		first := Lock(t, producer.Mutex("resumed"))
		handle := detach(t, first)
		Must(t, Lock(t, producer.Mutex("released")).DetachAs(Bounded(t), "key"))
		caughtUp(t, group)
		_, err := group.Switchover(homeSlot)
		Must(t, err)

		worker := g.Client(roomy)
		awaitShown(t, worker, "released")
		Must(t, worker.Release(Bounded(t), "released", "key"))
		WantText(t, Denial(t, worker.Mutex("released").TryLock, redlock.ErrNoQuorum), "restart guard")
		WantAfter(t, Obtain(t, resuming(worker.Mutex("resumed"), handle)), first)
		Lock(t, worker.Mutex("released"))
	})
}

// observeNoGap returns a wait for the term with a fence. Until then the observer must see only leaders
// with that value. It may see more terms: those of attempts that were answered too late, and tried again.
func observeNoGap(t *testing.T, election *redlock.Election, value string) (awaitTerm func(fence uint64)) {
	seen := make(chan redlock.Leader, 256)
	go func() {
		for leader := range election.Observe(t.Context()) {
			seen <- leader
		}
	}()
	return func(fence uint64) {
		t.Helper()
		for leader := (redlock.Leader{}); leader.Fence != fence; {
			if leader = Receive(t, seen); leader.Value != value {
				t.Fatalf("the observer sees %+v before the fence %d", leader, fence)
			}
		}
	}
}

func TestResumedLockFollowsTheResumersTTLAndALeaderLeavesNoGap(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		brief, lock := s.settings, passable("elected")[2]
		brief.TTL = ShortSpan
		leader, doomed, rival := elsewhere(t, s.settings), elsewhere(t, brief), today(t, s.settings)
		parcels := leader.parcels("brief")
		for _, c := range parcels {
			doomed.must(c.by(driver.Resume))
		}
		doomed.stop()

		term := leader.lock(lock)
		awaitTerm := observeNoGap(t, s.connect().Election(lock.Name), lock.Label)
		candidate := rival.start(driver.Request{Op: driver.Wait, Lock: driver.Lock{Name: lock.Name, Kind: lock.Kind, Label: "rival"}})
		for restarts := 0; ; restarts++ {
			if awaitTerm(term.Fence); restarts == 3 {
				break
			}
			c := parcel{lock: lock, handle: leader.must(driver.Request{Op: driver.Detach, Lease: term.Lease, Handle: "host 1"}).Handle}
			leader.stop()
			time.Sleep(100 * time.Millisecond) // Observe would leave out a shorter gap.
			leader = elsewhere(t, s.settings)
			term = leader.must(c.by(driver.Resume))
		}
		leader.must(driver.Request{Op: driver.Unlock, Lease: term.Lease})
		succeeded(t, candidate)

		for _, c := range parcels { // The first TTL is far longer than this waits.
			rival.lock(c.lock)
		}
	})
}
