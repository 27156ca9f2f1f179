package test

// A fixture is all that a node held after the first release had worked on it, as
// text in testdata. This file writes and loads them. They were made by running
//
//	go test ./test -run TestRecordFixtures -record
//
// and need never change. Each line has a tag and three quoted words:
//
//	time     "" <ms from 1970> ""    when it was recorded
//	run      "" <run_id> ""          on which server
//	string   <key> <value> ""
//	member   <key> <member> ""       of a sorted set, with score 0
//	field    <key> <field> <value>   of a hash
//	life     <key> <ms> ""
//	fence    <label> <fence> ""      what a lease told its holder
//	handle   <name> <handle> ""      what Detach returned

import (
	"encoding/base64"
	"encoding/json"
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
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/test/driver"
)

var record = flag.Bool("record", false, "write the fixtures anew, by running commit "+releasedCommit)

const fixtureLine = "%s %q %q %q\n"

func fixturePath(name string) string {
	return filepath.Join("testdata", releasedCommit+"-"+name+".txt")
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

func TestRecordFixtures(t *testing.T) {
	if !*record {
		t.Skip("only with -record")
	}
	old, settings := released(t), driver.Settings{TTL: LongSpan, RestartGuard: LongSpan}
	// Old servers need no Bootstrap, so only the released client writes to them.
	s := StartGuarded(t, 1, OldNodes())
	holder := old(s, settings)
	var told strings.Builder
	for _, lock := range storedLocks {
		lease := holder.lock(lock)
		fmt.Fprintf(&told, fixtureLine, "fence", lock.Label, fmt.Sprint(lease.Fence), "")
		if lock.MinHold > 0 {
			holder.must(driver.Request{Op: driver.Unlock, Lease: lease.Lease})
		} else if strings.HasPrefix(lock.Label, "detached") {
			fmt.Fprintf(&told, fixtureLine, "handle", lock.Name, holder.must(driver.Request{Op: driver.Detach, Lease: lease.Lease}).Handle, "")
		}
	}
	holder.start(driver.Request{Op: driver.ForceUnlock, Lock: driver.Lock{Name: "revoked"}})
	s.AwaitKey("_redlock:n:revoked", true, 0)
	for place, label := range []string{"first waiter", "second waiter"} {
		old(s, settings).start(driver.Request{Op: driver.Wait, Lock: driver.Lock{Name: "awaited", Label: label}})
		Eventually(t, "it is in line", func() bool { return s.Number(0, "ZCARD", "_redlock:n:awaited") == int64(place+1) })
	}
	saveFixture(s, "locks", told.String())

	for name, way := range storedGuards {
		s := StartGuarded(t, 1, OldNodes(way.args...))
		Must(t, way.prepare(s.Node(0)))
		holder := old(s, settings)
		holder.lock(driver.Lock{Name: "job"})
		holder.links.Partition()
		Must(t, way.forget(s.Node(0)))
		rival := old(s, settings)
		rival.wantErr(driver.Request{Op: driver.Try, Lock: driver.Lock{Name: "job"}}, redlock.ErrNoQuorum)
		saveFixture(s, name, "")
	}
}

// storedGuards are the fixtures of a node that has just forgotten a lock.
var storedGuards = map[string]amnesia{
	"restart":   {prepare: asItIs, forget: (*cluster.Node).Restart},
	"promotion": {prepare: (*cluster.Node).StartReplica, forget: (*cluster.Node).Promote},
	"eviction":  {args: cluster.Evicting("volatile-lru"), prepare: asItIs, forget: (*cluster.Node).Evict},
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
	Must(s.T, os.WriteFile(fixturePath(name), []byte(text.String()+told), 0o644))
}

// A fixture is what the released client was told, once its data is on a node.
type fixture struct {
	fences  map[string]uint64 // By label.
	handles map[string]string // By name.
	members []string
}

// loadFixture writes a fixture to node 0, as if it had been recorded there just now.
func loadFixture(s *Servers, name string) fixture {
	t := s.T
	t.Helper()
	text, err := os.ReadFile(fixturePath(name))
	Must(t, err)
	f, run := fixture{fences: map[string]uint64{}, handles: map[string]string{}}, ""
	var by shift
	for line := range strings.Lines(string(text)) {
		var tag, key, first, second string
		_, err := fmt.Sscanf(line, fixtureLine, &tag, &key, &first, &second)
		Must(t, err)
		number, _ := strconv.ParseInt(first, 10, 64)
		// A place in line lasts 3 s, which a busy machine may spend on loading it.
		var extra time.Duration
		if key == "_redlock:n:awaited" {
			extra = LongSpan
		}
		switch tag {
		case "time":
			by = shift(time.Since(time.UnixMilli(number)))
		case "run":
			run = first
		case "string":
			s.Do(0, "SET", key, by.text(first))
		case "member":
			member := shift(extra).dates(by.text(first))
			s.Do(0, "ZADD", key, 0, member)
			f.members = append(f.members, member)
		case "field":
			s.Do(0, "HSET", key, first, by.text(strings.ReplaceAll(second, run, runID(s))))
		case "life":
			s.Do(0, "PEXPIRE", key, number+extra.Milliseconds())
		case "fence":
			f.fences[key], err = strconv.ParseUint(by.text(first), 10, 64)
			Must(t, err)
		case "handle":
			f.handles[key] = by.handle(t, first)
		default:
			t.Fatalf("what is %q?", line)
		}
	}
	return f
}

// A shift moves what was recorded to the present.
type shift time.Duration

var (
	storedDate    = regexp.MustCompile(`\b\d{13}\b`)       // In ms.
	storedFence   = regexp.MustCompile(`\b\d{16}\b`)       // In µs.
	storedArrival = regexp.MustCompile(`\b[0-9a-f]{14}\b`) // In µs.
)

func add(text string, numbers *regexp.Regexp, base int, amount int64) string {
	return numbers.ReplaceAllStringFunc(text, func(digits string) string {
		number, _ := strconv.ParseInt(digits, base, 64) // It matched.
		return fmt.Sprintf("%0*s", len(digits), strconv.FormatInt(number+amount, base))
	})
}

func (s shift) dates(text string) string {
	return add(text, storedDate, 10, time.Duration(s).Milliseconds())
}

// text moves fences a day further, or a new fence would pass them by the clock alone.
func (s shift) text(text string) string {
	text = add(s.dates(text), storedArrival, 16, time.Duration(s).Microseconds())
	return add(text, storedFence, 10, (time.Duration(s) + 24*time.Hour).Microseconds())
}

// handle moves a handle, which is JSON in base64 with the lock's value in base64 again.
func (s shift) handle(t *testing.T, handle string) string {
	t.Helper()
	prefix, encoded, _ := strings.Cut(handle, ".")
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	Must(t, err)
	var fields struct{ V []byte }
	Must(t, json.Unmarshal(text, &fields))
	encode := base64.StdEncoding.EncodeToString
	moved := strings.Replace(string(text), encode(fields.V), encode([]byte(s.text(string(fields.V)))), 1)
	return prefix + "." + base64.RawURLEncoding.EncodeToString([]byte(s.dates(moved)))
}
