package test

// Today's client reads everything that the releases of format 1 store. The fixtures
// come from really running them; see fixture_test.go.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestStoredLocksAreReadWhole(t *testing.T) {
	t.Parallel()
	for _, commit := range []string{firstCommit, releasedCommit} {
		checks := map[string]func(*fixture){
			"holders": (*fixture).showsAndKeepsHolders, "seats": (*fixture).sharesAndCountsSeats, "marks": (*fixture).raisesFences,
			"handles": (*fixture).resumesHandles, "releases": (*fixture).releasesHandles, "waiters": (*fixture).keepsTheLine,
		}
		if commit == releasedCommit {
			checks["memos"], checks["losses"], checks["notes"] = (*fixture).keepsMemos, (*fixture).keepsLosses, (*fixture).keepsNotes
			checks["lists"] = (*fixture).waitsForListedClients
		}
		t.Run(commit, func(t *testing.T) {
			for name, check := range checks { // One after the other, as a stored place in line lasts only 3 s.
				// The node has only just started, so it votes only by the stored record.
				t.Run(name, func(t *testing.T) {
					check(loadFixture(StartGuarded(t, 1, cluster.Options{Real: true, OwnClocks: true}), commit, "locks"))
				})
			}
		})
	}
}

func (f *fixture) inspect(client *redlock.Client, name string) redlock.Status {
	f.T.Helper()
	status, err := client.Inspect(Bounded(f.T), name)
	Must(f.T, err)
	return status
}

// wantKeptForALongSpan checks that rivals get the names only after the stored leases are over.
func (f *fixture) wantKeptForALongSpan(names ...string) {
	f.T.Helper()
	f.pass(LongSpan - time.Minute)
	client := f.client()
	for _, name := range names {
		WantHeld(f.T, client.Mutex(name))
	}
	f.pass(2 * time.Minute)
	client = f.client()
	for _, name := range names {
		TryLock(f.T, client.Mutex(name))
	}
}

func (f *fixture) showsAndKeepsHolders() {
	t, client, locks, names := f.T, f.client(), storedLocks, []string{"multi too"}
	if f.commit == releasedCommit {
		locks = slices.Concat(locks, laterLocks)
	}
	for _, lock := range locks {
		weight, fence := min(cmp.Or(lock.Weight, 1), lock.Permits), f.numbers[lock.Label]
		if status := f.inspect(client, lock.Name); !status.Held || status.Foreign || !slices.ContainsFunc(status.Holders, func(h redlock.Holder) bool {
			return h.Kind == lock.Kind && h.Label == lock.Label && h.Fence == fence && h.Weight == weight && h.Permits == lock.Permits
		}) {
			t.Errorf("%+v with fence %d is shown as %+v", lock, fence, status)
		}
		WantSpan(t, "the key's life", f.KeyLife(lock.Name), LongSpan-time.Minute, LongSpan)
		names = append(names, lock.Name)
	}
	wantListed(t, client, "mu", "multi", "multi too", "mutex")
	if leader := f.inspect(client, "election").Holders[0]; leader.Value != "the leader" {
		t.Errorf("the leader is %+v", leader)
	}
	f.Do(0, "DEL", "mutex", "readers") // Every holder now has a date, so that frees nothing.
	slices.Sort(names)
	f.wantKeptForALongSpan(slices.Compact(names)...)
}

func (f *fixture) sharesAndCountsSeats() {
	t, client := f.T, f.client()
	for _, name := range []string{"one reader", "readers"} {
		Unlock(t, Obtain(t, client.RWMutex(name).TryRLock))
		WantHeld(t, client.Mutex(name))
	}
	type room struct{ size, free int }
	rooms := map[string]room{"one permit": {3, 2}, "permits": {3, 1}}
	if f.commit == releasedCommit {
		rooms["weights"] = room{10, 2}
	}
	for name, room := range rooms {
		lease := Obtain(t, client.Semaphore(name, room.size, redlock.WithWeight(room.free)).TryLock)
		WantDenied(t, client.Semaphore(name, room.size).TryLock, redlock.ErrHeld)
		Unlock(t, lease)
		WantHeld(t, client.Mutex(name))
	}
}

func (f *fixture) raisesFences() {
	f.pass(LongSpan + time.Minute)
	if fence, mark := TryLock(f.T, f.client().Mutex("mutex")).Fence(), f.numbers[storedLocks[0].Label]+markLead; fence <= mark {
		f.T.Fatalf("fence %d follows the mark %d", fence, mark)
	}
}

// The first version keeps its own count of evictions. While that stands, it must cost no guard and no handle.
func (f *fixture) resumesHandles() {
	f.Do(0, "HSET", stateKey, "record", strings.Replace(field(f.Servers, 0, "record"), " 0 ", " 1 ", 1))
	t, client := f.T, f.client()
	resume := resuming(client.Mutex("detached"), f.handles["detached"])
	lease := Obtain(t, resume)
	WantDenied(t, resume, redlock.ErrLost)
	Unlock(t, lease)
	TryLock(t, client.Mutex("detached"))

	WantHeld(t, client.Mutex("revoked"))
	WantDenied(t, resuming(client.Mutex("revoked"), f.handles["revoked"]), redlock.ErrLost)
	TryLock(t, client.Mutex("revoked"))
}

func (f *fixture) releasesHandles() {
	t, client := f.T, f.client()
	WantHeld(t, client.Mutex("detached"))
	Must(t, client.Release(Bounded(t), "detached", f.handles["detached"]))
	TryLock(t, client.Mutex("detached"))
	WantErr(t, client.Release(Bounded(t), "detached", f.handles["detached"]), redlock.ErrLost)
}

func (f *fixture) keepsTheLine() {
	t, client := f.T, f.client()
	if queue := f.inspect(client, "awaited").Queue; !slices.Equal(queue, []string{"first waiter", "second waiter"}) {
		t.Fatalf("the line is %q", queue)
	}
	Unlock(t, Obtain(t, resuming(client.Mutex("awaited"), f.handles["awaited"])))
	WantHeld(t, client.Mutex("awaited"))
	if f.commit == releasedCommit && !strings.Contains(fmt.Sprintf("%s", f.Do(0, "ZRANGE", "_redlock:crowds", 0, -1)), ":00002:00006:") {
		t.Error("no waiter asks for 2 of 6 permits")
	}
	f.pass(5 * time.Second) // Their clients do not come back.
	TryLock(t, client.Mutex("awaited"))
}

func (f *fixture) keepsMemos() {
	t, client := f.T, f.client()
	freed := time.UnixMilli(int64(f.numbers["has waited"]))
	WantSpan(t, "from the release to Since", f.inspect(client, "waited").Holders[0].Since.Sub(freed), 0, time.Second)
	if value := f.Value(0, "proclaimed"); !strings.HasSuffix(value, ":000000000001:v11:a new valuel14:has proclaimed;") {
		t.Errorf("after one Proclaim the leader's value is %q", value)
	}
	Must(t, client.ForceUnlock(Bounded(t), "minimum hold")) // It need not wait for a lease that has ended.
	TryLock(t, client.Mutex("minimum hold"))
}

func (f *fixture) keepsLosses() {
	date := strings.TrimSuffix(field(f.Servers, 0, "_redlock:n:readers"), "*")
	f.Do(0, "HSET", stateKey, "_redlock:n:readers", date+"*c"+date) // Beside the seats that are there, some were lost.
	f.Do(0, "HSET", stateKey, "_redlock:n:lost long ago", strings.Repeat("0", len(date))+"*")
	client := f.client()
	for _, name := range []string{"lost key", "lost marker", "lost seats", "readers"} {
		WantDenied(f.T, client.RWMutex(name).TryRLock, redlock.ErrHeld)
	}
	TryLock(f.T, client.Mutex("lost long ago"))
	f.wantKeptForALongSpan("lost key", "lost marker", "lost seats")
}

func (f *fixture) keepsNotes() {
	WantDenied(f.T, resuming(f.client().Mutex("spent"), f.handles["spent"]), redlock.ErrLost)
}

// A client is listed until both clocks say that its time is over. A wrong clock makes it last once more.
func (f *fixture) waitsForListedClients() {
	f.Do(0, "HSET", stateKey, "lists", f.lists)
	wantListedFor := func(span string) {
		f.T.Helper()
		client := f.client()
		WantText(f.T, Denial(f.T, client.Mutex("new").TryLock, redlock.ErrNoQuorum), olderVersion, "at least "+span, "stop them")
		Must(f.T, client.Close())
	}
	wantListedFor("11m")
	f.pass(10 * time.Minute)
	f.StepClocks(f.All(), time.Hour)
	wantListedFor("1m")
	f.clock.Step(-time.Hour)
	wantListedFor("11m")
	f.pass(12 * time.Minute)
	TryLock(f.T, f.client().Mutex("new"))
}

// The server has long been running, so nothing but the stored record can guard it.
func TestStoredGuardIsHonoured(t *testing.T) {
	t.Parallel()
	type guard struct {
		commit, fixture, cause string
		event                  func(*Servers) // Before the fixture is loaded.
	}
	evict := func(s *Servers) { // That guard is stored as the last grant's date, and the count of evictions before it.
		s.Do(0, "SET", "cached", "page", "EX", 3600)
		Must(s.T, s.Node(0).Evict())
	}
	SideBySide(t, map[string]guard{
		"first restart":   {firstCommit, "restart", "restarted", nil},
		"first promotion": {firstCommit, "promotion", "promoted", nil},
		"first eviction":  {firstCommit, "eviction", "evicted", evict},
		"unheeded flush":  {firstCommit, "locks", "lost its data", func(s *Servers) { s.Do(0, "FLUSHALL") }},
		"unseen swap":     {releasedCommit, "locks", "lost its data", func(s *Servers) { s.Do(0, "SWAPDB", 0, 1) }},
		"restart":         {releasedCommit, "restart", "restarted", nil},
		"promotion":       {releasedCommit, "promotion", "promoted", nil},
	}, func(t *testing.T, g guard) {
		s := StartGuarded(t, 1, OldNodes(cluster.Evicting("volatile-lru")...))
		if g.event != nil {
			g.event(s)
		}
		f := loadFixture(s, g.commit, g.fixture)
		client := f.client()
		WantText(t, Denial(t, client.Mutex("job").TryLock, redlock.ErrNoQuorum), g.cause, "restart guard")
		WantSpan(t, "the guard", AwaitFinding(t, client, 0, "guard").GuardLeft, LongSpan-time.Minute, LongSpan+LongSpan/6)
		f.pass(LongSpan + LongSpan/5)
		TryLock(t, f.client().Mutex("job"))
	})
}

func TestConverterWithAShorterGuardKeepsAnEviction(t *testing.T) {
	t.Parallel()
	s := StartGuarded(t, 1, OldNodes(cluster.Evicting("volatile-lru")...))
	s.Do(0, "SET", "cached", "page", "EX", 3600)
	Must(t, s.Node(0).Evict())
	f := loadFixture(s, firstCommit, "eviction")
	f.pass(time.Minute)
	reader := s.Client(redlock.Config{RestartGuard: 30 * time.Second})
	f.inspect(reader, "job")
	Must(t, reader.Close())
	WantText(t, Denial(t, f.client().Mutex("job").TryLock, redlock.ErrNoQuorum), "evicted", "restart guard")
}

func TestStoredTrialAndBootstrapAreKept(t *testing.T) {
	t.Parallel()
	f := loadFixture(StartGuarded(t, 1, OldNodes()), releasedCommit, "locks")
	f.Do(0, "HSET", stateKey, "lifted", "1234")
	trial, seen := strings.Fields(field(f.Servers, 0, "trial")), strings.Fields(field(f.Servers, 0, "seen"))
	AwaitVotes(t, f.client(), 1)
	stored := strings.Fields(field(f.Servers, 0, "~past"))
	for _, want := range []string{
		"lifted=1234", "trial=" + trial[0], "trialwall=" + trial[1], "unused=1", "vouched=1", "nominated=" + runID(f.Servers),
		"since=" + seen[0], "wall=" + seen[1],
	} {
		if !slices.Contains(stored, want) {
			t.Errorf("%q lacks %s", stored, want)
		}
	}
}

func TestConversionThatTheACLWouldStopIsNotBegun(t *testing.T) {
	t.Parallel()
	f := loadFixture(StartGuarded(t, 1, OldNodes()), firstCommit, "locks")
	before := field(f.Servers, 0, "record")
	for _, command := range []string{"SCAN", "GETRANGE", "HSCAN", "HDEL", "HLEN"} {
		f.Do(0, "ACL", "SETUSER", command, "on", ">secret", "~*", "+@all", "-"+command)
		client := f.Client(redlock.Config{Nodes: []string{"redis://" + command + ":secret@" + f.Node(0).Addr()}})
		WantRefusedForGood(t, client, "older version", "(in "+command+")", "ACL")
		Must(t, client.Close())
	}
	if after := field(f.Servers, 0, "record"); after != before {
		t.Fatalf("the record has changed from %q to %q", before, after)
	}
}
