package test

// A rolling upgrade: clients of the first release and of today share the nodes.

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

// An upgrade is two clients, one of each version. The holder is the first to use the nodes.
type upgrade struct {
	*Servers
	holder, rival party
}

// conflicts are the leases that fill a lock, and a request that must then wait.
var conflicts = map[string]struct {
	held   driver.Lock
	leases int
	asked  driver.Lock
}{
	"mutex":    {driver.Lock{Kind: redlock.KindMutex}, 1, driver.Lock{Kind: redlock.KindMutex}},
	"multi":    {driver.Lock{Kind: redlock.KindMulti}, 1, driver.Lock{Kind: redlock.KindMulti}},
	"writer":   {driver.Lock{Kind: redlock.KindMutex}, 1, driver.Lock{Kind: redlock.KindRead}},
	"reader":   {driver.Lock{Kind: redlock.KindRead}, 1, driver.Lock{Kind: redlock.KindMutex}},
	"readers":  {driver.Lock{Kind: redlock.KindRead}, 2, driver.Lock{Kind: redlock.KindMutex}},
	"permit":   {driver.Lock{Kind: redlock.KindSemaphore, Permits: 1}, 1, driver.Lock{Kind: redlock.KindSemaphore, Permits: 1}},
	"permits":  {driver.Lock{Kind: redlock.KindSemaphore, Permits: 3}, 3, driver.Lock{Kind: redlock.KindSemaphore, Permits: 3}},
	"election": {driver.Lock{Kind: redlock.KindElection}, 1, driver.Lock{Kind: redlock.KindElection}},
}

// A contest is one of the conflicts, once the holder has its leases.
type contest struct {
	asked  driver.Lock
	leases []driver.Reply
}

func (u upgrade) fill() (contests []contest) {
	u.T.Helper()
	for name, c := range conflicts {
		c.held.Name, c.asked.Name = name, name
		var leases []driver.Reply
		for range c.leases {
			leases = append(leases, u.holder.lock(c.held))
		}
		contests = append(contests, contest{c.asked, leases})
	}
	return contests
}

// wantAfter checks that next began only once the holder's leases had made room, with a higher fence.
func (u upgrade) wantAfter(c contest, next driver.Reply) error {
	room := 0
	for _, lease := range c.leases {
		if !u.holder.holds(lease) && lease.Fence < next.Fence {
			room++
		}
	}
	if next.Err != "" || room == 0 || room < len(c.leases) && c.asked.Kind != redlock.KindSemaphore {
		return fmt.Errorf("%s: %+v follows %+v, of which %d are over and have a lower fence", c.asked.Name, next, c.leases, room)
	}
	return nil
}

// follow has the rival wait for every lock at once.
func (u upgrade) follow(contests []contest) {
	u.T.Helper()
	Together(u.T, len(contests), func(i int) error {
		select {
		case next := <-u.rival.start(driver.Request{Op: driver.Wait, Lock: contests[i].asked}):
			return u.wantAfter(contests[i], next)
		case <-time.After(Patience):
			return fmt.Errorf("%s never came free", contests[i].asked.Name)
		}
	})
}

func (u upgrade) excludesAndHandsOff() {
	for _, c := range u.fill() {
		u.rival.wantErr(driver.Request{Op: driver.Try, Lock: c.asked}, redlock.ErrHeld)
		waiter := u.rival.start(driver.Request{Op: driver.Wait, Lock: c.asked})
		u.AwaitWaiters(c.asked.Name, 1)
		for _, lease := range c.leases {
			u.holder.must(driver.Request{Op: driver.Unlock, Lease: lease.Lease})
		}
		Must(u.T, u.wantAfter(c, Receive(u.T, waiter)))
		u.holder.wantErr(driver.Request{Op: driver.Try, Lock: driver.Lock{Name: c.asked.Name}}, redlock.ErrHeld)
	}
}

func (u upgrade) sharesSeats() {
	for _, lock := range []driver.Lock{{Kind: redlock.KindRead, Name: "readers"}, {Kind: redlock.KindSemaphore, Name: "permits", Permits: 2}} {
		first, second := u.holder.lock(lock), u.rival.lock(lock)
		writer := driver.Lock{Name: lock.Name}
		for _, p := range []party{u.holder, u.rival} {
			if lock.Permits > 0 {
				p.wantErr(driver.Request{Op: driver.Try, Lock: lock}, redlock.ErrHeld)
			}
		}
		u.holder.must(driver.Request{Op: driver.Unlock, Lease: first.Lease})
		u.holder.wantErr(driver.Request{Op: driver.Try, Lock: writer}, redlock.ErrHeld)
		u.rival.must(driver.Request{Op: driver.Unlock, Lease: second.Lease})
		if next := u.holder.lock(writer); next.Fence <= max(first.Fence, second.Fence) {
			u.T.Fatalf("fence %d follows %d and %d", next.Fence, first.Fence, second.Fence)
		}
	}
}

func (u upgrade) revokes(cutOff bool) {
	contests := u.fill()
	if cutOff {
		u.holder.links.Partition()
	}
	var calls []<-chan driver.Reply
	for _, c := range contests {
		calls = append(calls, u.rival.start(driver.Request{Op: driver.ForceUnlock, Lock: c.asked}))
	}
	for i, c := range contests {
		succeeded(u.T, calls[i])
		for _, lease := range c.leases {
			u.holder.wantErr(driver.Request{Op: driver.Check, Lease: lease.Lease}, redlock.ErrLost)
		}
	}
	u.follow(contests)
}

func (u upgrade) resumes() {
	for _, lock := range []driver.Lock{{Kind: redlock.KindMutex, Name: "mutex"}, {Kind: redlock.KindMulti, Name: "multi"}} {
		first := u.holder.lock(lock)
		resume := driver.Request{Op: driver.Resume, Lock: lock, Handle: u.holder.must(driver.Request{Op: driver.Detach, Lease: first.Lease}).Handle}
		second := u.rival.must(resume)
		u.holder.wantErr(resume, redlock.ErrLost)
		u.holder.wantErr(driver.Request{Op: driver.Try, Lock: lock}, redlock.ErrHeld)
		u.rival.must(driver.Request{Op: driver.Unlock, Lease: second.Lease})
		if third := u.holder.lock(lock); first.Fence >= second.Fence || second.Fence >= third.Fence {
			u.T.Fatalf("the fences are %d, %d and %d", first.Fence, second.Fence, third.Fence)
		}
	}
}

func (u upgrade) outwaits(forget func(*cluster.Node) error) {
	contests := u.fill()
	time.Sleep(ShortSpan) // The wait must count from the last renewal, not from the grant.
	u.holder.links.Partition()
	u.Each(u.All(), forget)
	u.follow(contests)
}

func (u upgrade) takesTurns() {
	var inside atomic.Int64
	var fence atomic.Uint64
	visit := func(lease driver.Reply) error {
		defer inside.Add(-1)
		if company, last := inside.Add(1)-1, fence.Swap(lease.Fence); company > 0 || last >= lease.Fence {
			return fmt.Errorf("%+v follows fence %d, with %d others inside", lease, last, company)
		}
		time.Sleep(time.Millisecond) // Room for an intruder.
		return nil
	}
	Together(u.T, 4, func(i int) (err error) {
		for turn := 0; turn < 25 && err == nil; turn++ {
			err = []party{u.holder, u.rival}[i%2].under(driver.Lock{Name: "job"}, visit)
		}
		return err
	})
}

func TestRollingUpgradeKeepsEveryPromise(t *testing.T) {
	t.Parallel()
	old := released(t)
	type promise struct {
		keep func(upgrade)
		args []string
	}
	promises := map[string]promise{
		"exclusion and hand-off":       {keep: upgrade.excludesAndHandsOff},
		"shared seats":                 {keep: upgrade.sharesSeats},
		"contention":                   {keep: upgrade.takesTurns},
		"Detach and Resume":            {keep: upgrade.resumes},
		"ForceUnlock":                  {keep: func(u upgrade) { u.revokes(false) }},
		"ForceUnlock of a deaf holder": {keep: func(u upgrade) { u.revokes(true) }},
		"restart":                      {keep: func(u upgrade) { u.outwaits((*cluster.Node).Restart) }},
		"eviction":                     {func(u upgrade) { u.outwaits((*cluster.Node).Evict) }, cluster.Evicting("volatile-lru")},
	}
	for name, versions := range map[string][2]version{"the release holds": {old, today}, "today's holds": {today, old}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			SideBySide(t, promises, func(t *testing.T, p promise) {
				s := StartGuarded(t, 3, OldNodes(p.args...))
				settings := driver.Settings{TTL: ShortSpan, RestartGuard: ShortSpan}
				p.keep(upgrade{s, versions[0](s, settings), versions[1](s, settings)})
			})
		})
	}
}
