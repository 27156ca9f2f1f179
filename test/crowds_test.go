package test

// Very many holders of one name. Each test counts the commands that one real node
// runs, as these do not depend on the machine's speed. The times are in bench/.

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// commandsIn counts what the node runs during work.
func commandsIn(s *Servers, work func()) int {
	before := s.InfoNumber(0, commandsRun)
	work()
	return s.InfoNumber(0, commandsRun) - before
}

// callsOn counts the commands that node 0 has run, those in scripts too.
func callsOn(r *Rig) (sum int) {
	info, err := redis.String(r.Do(0, "INFO", "commandstats"), nil)
	Must(r.T, err)
	for _, match := range regexp.MustCompile(`:calls=(\d+)`).FindAllStringSubmatch(info, -1) {
		calls, _ := strconv.Atoi(match[1])
		sum += calls
	}
	return sum
}

// longestScriptIn returns the most commands that one script runs during work.
// MONITOR shows a script's commands in a row, each with "lua" as its client.
func longestScriptIn(s *Servers, work func()) (most int) {
	const end = "the work is over"
	monitor, err := redis.Dial("tcp", s.Node(0).ServerAddr(), redis.DialReadTimeout(Patience))
	Must(s.T, err)
	defer monitor.Close()
	_, err = monitor.Do("MONITOR")
	Must(s.T, err)
	work() // The server keeps the lines until they are read.
	s.Do(0, "ECHO", end)
	for row := 0; ; most = max(most, row) {
		line, err := redis.String(monitor.Receive())
		Must(s.T, err)
		source, command, _ := strings.Cut(line, "] ")
		switch {
		case strings.HasSuffix(source, " lua"):
			row++
		case strings.Contains(command, end):
			return most
		default:
			row = 0
		}
	}
}

// wantGrowth checks that a count grows at most so many times when the crowd grows ten times.
func wantGrowth(t *testing.T, what string, size, times int, count func(s *Servers, size int) int) {
	t.Helper()
	few, many := count(Start(t, 1, RealNodes), size), count(Start(t, 1, RealNodes), 10*size)
	if t.Logf("%s: %d for %d and %d for %d", what, few, size, many, 10*size); few == 0 || many > times*few {
		t.Errorf("want at most %d times as many", times)
	}
}

// takePermits takes that many permits of "job" one by one.
func takePermits(t *testing.T, client *redlock.Client, size, count int, ttl time.Duration) {
	t.Helper()
	ctx, semaphore := Bounded(t), client.Semaphore("job", size, redlock.WithTTL(ttl))
	Together(t, count, func(int) error {
		_, err := semaphore.Lock(ctx)
		return err
	})
}

// dieWithPermits leaves that many permits of "job" to run out after ShortSpan.
func dieWithPermits(s *Servers, size, count int) {
	s.T.Helper()
	client, links := s.ConnectBehind(redlock.Config{})
	takePermits(s.T, client, size, count, ShortSpan)
	links.Partition()
}

// queueReaders puts readers with different labels behind a writer. admit unlocks, and returns once all hold.
func queueReaders(s *Servers, count int, ttl time.Duration) (admit func()) {
	t := s.T
	t.Helper()
	clients := s.Peers(25)
	writer := Lock(t, s.Connect(redlock.Config{}).Mutex("job"))
	calls := make([]<-chan Result, count)
	for i := range calls {
		lock := clients[i%len(clients)].RWMutex("job", redlock.WithLabel(fmt.Sprint(i)), redlock.WithTTL(ttl))
		calls[i] = Later(t.Context(), lock.RLock)
	}
	AwaitStatus(t, clients[0], "job", func(status redlock.Status) bool { return status.Waiters >= len(clients) })
	time.Sleep(Promptly) // Inspect counts one client's readers once, so it cannot show that all are in line.
	return func() {
		Unlock(t, writer)
		for _, call := range calls {
			Granted(t, call)
		}
	}
}

func TestDeadClientsPermitsAreAllFreeAfterTheirTTL(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]int{"100": 100, "1000": 1000}, func(t *testing.T, permits int) {
		s := Start(t, 1, RealNodes)
		takePermits(t, s.Connect(redlock.Config{}), permits+1, 1, LongSpan) // So the semaphore lives on.
		heavy := s.Connect(redlock.Config{}).Semaphore("job", permits+1, redlock.WithWeight(permits*3/4))
		dieWithPermits(s, permits+1, permits)
		WantDenied(t, heavy.TryLock, redlock.ErrHeld)
		time.Sleep(ShortSpan + Promptly) // Asking meanwhile would help to clear the dead holders away.
		Obtain(t, heavy.TryLock)
	})
}

func TestWriterUnlocksToManyReadersInShortScripts(t *testing.T) {
	t.Parallel()
	wantGrowth(t, "commands in one script", 150, 3, func(s *Servers, readers int) int {
		return longestScriptIn(s, queueReaders(s, readers, DefaultTTL))
	})
}

func TestReadersWithLongTTLsCostInProportionToTheirNumber(t *testing.T) {
	t.Parallel()
	wantGrowth(t, "commands", 100, 20, func(s *Servers, readers int) int {
		return commandsIn(s, queueReaders(s, readers, LongSpan))
	})
}

func TestInspectShowsManyHoldersInShortScripts(t *testing.T) {
	t.Parallel()
	wantGrowth(t, "commands in one script", 200, 3, func(s *Servers, holders int) int {
		client := s.Connect(redlock.Config{})
		takePermits(t, client, holders, holders, LongSpan)
		return longestScriptIn(s, func() {
			status, err := client.Inspect(Bounded(t), "job")
			if Must(t, err); len(status.Holders) != holders {
				t.Errorf("Inspect shows %d of %d holders", len(status.Holders), holders)
			}
		})
	})
}

func TestForceUnlockIsNearlyIdleWhileDeadHoldersRunOut(t *testing.T) {
	t.Parallel()
	// Each holder must be found and revoked once. The wait may cost the same for any number.
	const perHolder, forWaiting = 20, 1000
	SideBySide(t, map[string]int{"100": 100, "1000": 1000}, func(t *testing.T, holders int) {
		s := Start(t, 1, RealNodes)
		client := s.Connect(redlock.Config{})
		dieWithPermits(s, holders, holders)
		WantHeld(t, client.Mutex("job"))
		got := commandsIn(s, func() { Must(t, client.ForceUnlock(Bounded(t), "job")) })
		if t.Logf("%d commands for %d holders", got, holders); got > perHolder*holders+forWaiting {
			t.Errorf("want at most %d", perHolder*holders+forWaiting)
		}
	})
}

// It fills two cores for some seconds, so it does not run beside other tests.
func TestPermitsCostLittleAlsoWhenClientsDisagreeOnTheSize(t *testing.T) {
	const clients, rounds, hold = 20, 3, 5 * time.Millisecond
	const most = 100 // About 45, and up to 70 on a busy machine, where more waiters ask again.
	perGrant := func(callers int, sizes ...int) int {
		s := Start(t, 1, RealNodes)
		peers := s.Peers(clients)
		for _, peer := range peers {
			AwaitRemembered(t, peer)
		}
		ctx := Bounded(t)
		return commandsIn(s, func() {
			Together(t, callers, func(i int) (err error) {
				semaphore := peers[i%clients].Semaphore("job", sizes[i%len(sizes)])
				for n := 0; n < rounds && err == nil; n++ {
					err = semaphore.Do(ctx, func(context.Context, *redlock.Lease) error {
						time.Sleep(hold)
						return nil
					})
				}
				return err
			})
		}) / (callers * rounds)
	}
	for _, callers := range []int{40, 400} {
		same, mixed := perGrant(callers, 10), perGrant(callers, 10, 12)
		if t.Logf("%d callers: %d commands a grant with one size and %d with two", callers, same, mixed); max(same, mixed) >= most || mixed > same*3/2 {
			t.Errorf("want about the same and under %d", most)
		}
	}
}
