package test

// A fixture is all that a node held after a release had worked on it, as text in
// testdata. This file writes and loads them. Those of releasedCommit were made by running
//
//	go test ./test -run TestRecordFixtures -record
//
// and those of firstCommit likewise. They need never change. Each line has a tag and three quoted words:
//
//	time     "" <ms from 1970> ""    when it was recorded
//	run      "" <run_id> ""          on which server
//	string   <key> <value> ""
//	member   <key> <member> ""       of a sorted set, with score 0
//	field    <key> <field> <value>   of a hash
//	life     <key> <ms> ""
//	fence    <label> <fence> ""      what a lease told its holder
//	since    <label> <ms> ""         when the lock that it waited for was released
//	handle   <name> <handle> ""      what Detach returned

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

var record = flag.Bool("record", false, "write the fixtures anew, by running commit "+releasedCommit)

const fixtureLine = "%s %q %q %q\n"

func fixturePath(commit, name string) string {
	return filepath.Join("testdata", commit+"-"+name+".txt")
}

func runID(s *Servers) string {
	return regexp.MustCompile(`run_id:(\w+)`).FindStringSubmatch(fmt.Sprintf("%s", s.Do(0, "INFO", "server")))[1]
}

// storedLocks are the leases in the fixture "locks". Each label is used once.
var storedLocks = []driver.Lock{
	{Kind: redlock.KindMutex, Name: "mutex", Label: "a label: with spaces"},
	{Kind: redlock.KindMulti, Name: "multi", Label: "of two names"},
	{Kind: redlock.KindElection, Name: "election", Label: "the leader"},
	{Kind: redlock.KindRead, Name: "one reader", Label: "lone reader"},
	{Kind: redlock.KindRead, Name: "readers", Label: "first reader"},
	{Kind: redlock.KindRead, Name: "readers", Label: "second reader"},
	{Kind: redlock.KindSemaphore, Name: "one permit", Label: "lone permit", Permits: 3},
	{Kind: redlock.KindSemaphore, Name: "permits", Label: "first permit", Permits: 3},
	{Kind: redlock.KindSemaphore, Name: "permits", Label: "second permit", Permits: 3},
	{Kind: redlock.KindMutex, Name: "minimum hold", Label: "unlocked", MinHold: LongSpan},
	{Kind: redlock.KindMutex, Name: "detached", Label: "detached"},
	{Kind: redlock.KindMutex, Name: "revoked", Label: "detached and revoked"},
	{Kind: redlock.KindMutex, Name: "awaited", Label: "detached and awaited"},
}

// laterLocks are those that only releasedCommit has there too. The last names are fields of the state hash in either format.
var laterLocks = []driver.Lock{
	{Kind: redlock.KindSemaphore, Name: "one weight", Label: "lone weight", Permits: 6, Weight: 5},
	{Kind: redlock.KindSemaphore, Name: "weights", Label: "first weight", Permits: 10, Weight: 3},
	{Kind: redlock.KindSemaphore, Name: "weights", Label: "second weight", Permits: 10, Weight: 4},
	{Kind: redlock.KindSemaphore, Name: "weights", Label: "unlocked permit", Permits: 10, MinHold: LongSpan},
	{Kind: redlock.KindElection, Name: "proclaimed", Label: "has proclaimed"},
	{Kind: redlock.KindMutex, Name: "seen", Label: "like a field of the record"},
	{Kind: redlock.KindMutex, Name: "record", Label: "like the record"},
	{Kind: redlock.KindMutex, Name: "22f", Label: "like the mark of mutex"},
	{Kind: redlock.KindMutex, Name: "was:1", Label: "like a note"},
	{Kind: redlock.KindMutex, Name: "~node", Label: "like the new record"},
	{Kind: redlock.KindMutex, Name: "de_redlock:fences", Label: "like the hash of a prefix of detached"},
}

func TestRecordFixtures(t *testing.T) {
	if !*record {
		t.Skip("only with -record")
	}
	// Old servers need no Bootstrap, so only the released client writes to them.
	s := StartGuarded(t, 1, OldNodes())
	old := func() party {
		return released(t, driver.Settings{Nodes: s.Addrs(), TTL: LongSpan, RestartGuard: LongSpan})
	}
	holder := old()
	var told strings.Builder
	tell := func(tag, key string, value any) { fmt.Fprintf(&told, fixtureLine, tag, key, fmt.Sprint(value), "") }
	do := func(op driver.Op, lease driver.Reply) driver.Reply {
		return holder.must(driver.Request{Op: op, Lease: lease.Lease, Lock: driver.Lock{Label: "a new value"}})
	}
	enqueue := func(lock driver.Lock, place int64) <-chan driver.Reply {
		call := old().start(driver.Request{Op: driver.Wait, Lock: lock})
		Eventually(t, "it is in line", func() bool { return s.Number(0, "ZLEXCOUNT", "_redlock:n:"+lock.Name, "[q", "(r") == place })
		return call
	}
	for _, lock := range slices.Concat(storedLocks, laterLocks) {
		lease := holder.lock(lock)
		switch tell("fence", lock.Label, lease.Fence); {
		case lock.MinHold > 0:
			do(driver.Unlock, lease)
		case strings.HasPrefix(lock.Label, "detached"):
			tell("handle", lock.Name, do(driver.Detach, lease).Handle)
		case lock.Name == "proclaimed":
			do(driver.Proclaim, lease)
		}
	}
	holder.start(driver.Request{Op: driver.ForceUnlock, Lock: driver.Lock{Name: "revoked"}})
	s.AwaitKey("_redlock:n:revoked", true, 0)

	first, call := holder.lock(driver.Lock{Name: "waited"}), enqueue(driver.Lock{Name: "waited", Label: "has waited"}, 1)
	time.Sleep(100 * time.Millisecond)
	tell("since", "has waited", time.Now().UnixMilli())
	do(driver.Unlock, first)
	succeeded(t, call)

	spent := driver.Lock{Name: "spent"}
	handle, value := do(driver.Detach, holder.lock(spent)).Handle, s.Value(0, "spent")
	tell("handle", "spent", handle)
	do(driver.Unlock, holder.must(driver.Request{Op: driver.Resume, Lock: spent, Handle: handle}))
	s.Do(0, "SET", "spent", value, "PX", LongSpan.Milliseconds()) // As a late request would.

	holder.lock(driver.Lock{Name: "lost key"})
	for _, name := range []string{"lost marker", "lost seats"} {
		holder.lock(driver.Lock{Kind: redlock.KindRead, Name: name, Label: "first"})
		holder.lock(driver.Lock{Kind: redlock.KindRead, Name: name, Label: "second"})
	}
	s.Do(0, "DEL", "lost key", "lost marker", "_redlock:n:lost seats")

	enqueue(driver.Lock{Name: "awaited", Label: "first waiter"}, 1)
	enqueue(driver.Lock{Name: "awaited", Label: "second waiter"}, 2)
	enqueue(driver.Lock{Kind: redlock.KindSemaphore, Name: "one weight", Label: "heavy waiter", Permits: 6, Weight: 2}, 1)
	saveFixture(s, "locks", told.String())

	for _, name := range []string{"restart", "promotion"} {
		s = StartGuarded(t, 1, OldNodes())
		Must(t, amnesias[name].prepare(s.Node(0)))
		holder := old()
		holder.lock(driver.Lock{Name: "job"})
		holder.stop()
		Must(t, amnesias[name].forget(s.Node(0)))
		old().awaitRefusal(driver.Lock{Name: "job"}, "restart guard")
		saveFixture(s, name, "")
	}
}

func saveFixture(s *Servers, name, told string) {
	var text strings.Builder
	line := func(tag, key, first, second string) { fmt.Fprintf(&text, fixtureLine, tag, key, first, second) }
	read := func(command string, args ...any) []string {
		words, err := redis.Strings(s.Do(0, command, args...), nil)
		Must(s.T, err)
		return words
	}
	line("time", "", fmt.Sprint(time.Now().UnixMilli()), "")
	line("run", "", runID(s), "")
	for _, key := range slices.Sorted(slices.Values(s.Keys(0))) {
		switch s.Do(0, "TYPE", key) {
		case "string":
			line("string", key, s.Value(0, key), "")
		case "zset":
			for _, member := range read("ZRANGE", key, 0, -1) {
				line("member", key, member, "")
			}
		case "hash":
			for pair := range slices.Chunk(read("HGETALL", key), 2) {
				line("field", key, pair[0], pair[1])
			}
		}
		if life := s.KeyLife(key); life > 0 {
			line("life", key, fmt.Sprint(life.Milliseconds()), "")
		}
	}
	Must(s.T, os.WriteFile(fixturePath(releasedCommit, name), []byte(text.String()+told), 0o644))
}

const stateKey = "_redlock:fences"

// markLead is how far the loaded marks are moved ahead, or a new fence would pass them by the clock alone.
const markLead = uint64(24 * time.Hour / time.Microsecond)

// A fixture is a node with that data, and what the released client was told.
type fixture struct {
	*Servers
	commit  string
	clock   *Clock            // For clients. It shows the same as the node's.
	numbers map[string]uint64 // Fences and times, by label.
	handles map[string]string // By name.
	lists   string            // The field that is left out, as if the clients had long been stopped.
}

// loadFixture writes a fixture to node 0, whose clock it sets to the time of the recording.
func loadFixture(s *Servers, commit, name string) *fixture {
	t := s.T
	t.Helper()
	text, err := os.ReadFile(fixturePath(commit, name))
	Must(t, err)
	f, run, ourRun := &fixture{s, commit, new(Clock), map[string]uint64{}, map[string]string{}, ""}, "", runID(s)
	for line := range strings.Lines(string(text)) {
		var tag, key, first, second string
		_, err := fmt.Sscanf(line, fixtureLine, &tag, &key, &first, &second)
		Must(t, err)
		number, _ := strconv.ParseUint(first, 10, 64)
		switch tag {
		case "time":
			f.pass(time.Until(time.UnixMilli(int64(number))))
		case "run":
			run = first
		case "string":
			s.Do(0, "SET", key, first)
		case "member":
			s.Do(0, "ZADD", key, 0, first)
		case "field":
			if mark, err := strconv.ParseUint(second, 10, 64); err == nil && len(first) == 3 {
				second = fmt.Sprint(mark + markLead)
			} else if first == "seen" { // It ends with the server's count of swaps, which is 0 on a new one.
				second = second[:strings.LastIndex(second, " ")] + " 0"
			}
			if first == "lists" {
				f.lists = second
			} else {
				s.Do(0, "HSET", key, first, strings.ReplaceAll(second, run, ourRun))
			}
		case "life":
			s.Do(0, "PEXPIRE", key, number)
		case "fence", "since":
			f.numbers[key] = number
		case "handle":
			f.handles[key] = first
		default:
			t.Fatalf("what is %q?", line)
		}
	}
	return f
}

// pass moves the clocks of the node and of the clients.
func (f *fixture) pass(span time.Duration) {
	f.StepClocks(f.All(), span)
	f.clock.Step(span)
}

// client returns a client of today, which may not have converted the node yet.
func (f *fixture) client() *redlock.Client {
	f.T.Helper()
	return f.ClientOn(f.clock, redlock.Config{TTL: LongSpan, RestartGuard: LongSpan})
}

// field returns a field of the state hash, or "".
func field(s *Servers, node int, name string) string {
	text, _ := redis.String(s.Do(node, "HGET", stateKey, name), nil)
	return text
}
