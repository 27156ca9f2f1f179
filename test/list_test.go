package test

// List: which locks it finds, and how.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func listed(t *testing.T, client *redlock.Client, prefix string) (names []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*Patience) // Each name is a round trip, and there may be a thousand.
	defer cancel()
	for status, err := range client.List(ctx, prefix) {
		Must(t, err)
		names = append(names, status.Name)
	}
	return names
}

func wantListed(t *testing.T, client *redlock.Client, prefix string, want ...string) {
	t.Helper()
	if got := listed(t, client, prefix); !slices.Equal(got, want) {
		t.Errorf("List(%q) gave %.500q, want %.500q", prefix, got, want)
	}
}

// listErrors returns the error of each thing that List yields.
func listErrors(ctx context.Context, client *redlock.Client, prefix string) (errs []error) {
	for _, err := range client.List(ctx, prefix) {
		errs = append(errs, err)
	}
	return errs
}

func TestListPrefixIsTextNotAPattern(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]cluster.Options{"embedded": {}, "real": RealNodes}, func(t *testing.T, options cluster.Options) {
		client := Start(t, 1, options).Client(redlock.Config{Prefix: "[a]*:", NoRestartGuard: true})
		names := []string{"a", "a*", "a*b", "a?", "a[b]", `a\`, `a\*`, "a^", "ab", "b\n\x00c", "é", "\xff\xfe"}
		slices.Sort(names)
		for _, name := range names {
			Obtain(t, client.Mutex(name).Lock)
		}
		for _, prefix := range append([]string{"", "*", "?", "a[", "b\n", "\xc3", "\xff", "_redlock:"}, names...) {
			wantListed(t, client, prefix, slices.DeleteFunc(slices.Clone(names), func(name string) bool {
				return !strings.HasPrefix(name, prefix)
			})...)
		}
	})
}

func TestListShowsOnlyOurHeldLocks(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client := r.Client(redlock.Config{})
	r.DoAll("SET", "cached", "page")
	r.DoAll("HSET", "hash", "field", 1)
	Unlock(t, Obtain(t, client.Mutex("released").Lock))
	Obtain(t, client.RWMutex("read").RLock)
	Obtain(t, client.RWMutex("read").RLock)
	Obtain(t, client.Mutex("written").Lock)
	r.AwaitKey("written", true, 0)
	r.Do(0, "SET", "a stray on one node", r.Do(0, "GET", "written"))
	wantListed(t, client, "", "read", "written")
}

func TestListPagesThroughAThousandLocks(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client := r.Client(redlock.Config{})
	names := numberedNames(redlock.MaxNames)
	Obtain(t, client.MultiMutex(names).Lock)
	wantListed(t, client, "", names...)
	for _, err := range client.List(Bounded(t), "") {
		Must(t, err)
		break // An iterator that went on would panic.
	}
	for i := range r.Len() {
		if calls := r.InfoNumber(i, "cmdstat_keys:calls="); calls != 0 {
			t.Fatalf("KEYS ran %d times", calls)
		}
	}
}

func TestListCostsNoMoreBesideManyOtherKeys(t *testing.T) {
	t.Parallel()
	r := Start(t, 1, RealNodes)
	client := r.Client(redlock.Config{})
	r.Occupy(client, "job")
	cost := func(otherKeys int) int {
		r.Do(0, "EVAL", "for i = 1, tonumber(ARGV[1]) do redis.call('SET', 'other' .. i, 'x') end", 0, otherKeys)
		scans := func() int { return r.InfoNumber(0, "cmdstat_scan:calls=") + r.InfoNumber(0, "cmdstat_hscan:calls=") }
		before := scans()
		wantListed(t, client, "", "job")
		return scans() - before
	}
	if few, many := cost(2000), cost(20000); many > few+1 { // A check-in may sweep meanwhile.
		t.Fatalf("List took %d scans, and then %d", few, many)
	}
}

func TestListShowsLocksThatNobodyRenewsLongAfterTheGuard(t *testing.T) {
	for name, noGuard := range map[string]bool{"guard": false, "no guard": true} {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Simulation) {
				config := redlock.Config{NoRestartGuard: noGuard}
				gone, client := s.Connect(config), s.Connect(config).Client
				Unlock(t, Lock(t, gone.Mutex("minimum hold", redlock.WithMinHold(time.Hour))))
				_, err := Lock(t, gone.Mutex("detached", redlock.WithTTL(time.Hour))).Detach()
				Must(t, err)
				Lock(t, gone.Mutex("left", redlock.WithFixedTTL(time.Hour)))
				Must(t, gone.Close())
				for range 10 { // Its check-ins sweep the records.
					Unlock(t, Lock(t, client.Mutex("job")))
					s.Pass(20 * time.Second)
				}
				wantListed(t, client, "", "detached", "left", "minimum hold")
			})
		})
	}
}

func TestListNeverLeavesOutAValidLeaseAfterTheRecordsAreLost(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder, reader := s.Connect(redlock.Config{}).Client, s.Connect(redlock.Config{}).Client
		AwaitRemembered(t, holder)
		Lock(t, holder.Mutex("fixed", redlock.WithFixedTTL(time.Hour)))
		Lock(t, holder.Mutex("renewed"))
		Obtain(t, holder.Semaphore("shared", 2).Lock)
		Obtain(t, holder.Semaphore("shared", 2).Lock)
		s.DoAll("DEL", "_redlock:fences")
		for range 80 {
			if errs := listErrors(Bounded(t), reader, ""); errors.Join(errs...) == nil && len(errs) != 3 {
				t.Fatalf("List gave only %d locks, and no error", len(errs))
			}
			s.Pass(500 * time.Millisecond)
		}
		wantListed(t, reader, "", "fixed", "renewed", "shared")
	})
}

// numberedNames are sorted.
func numberedNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("name %04d", i)
	}
	return names
}

func TestListMissesNoLockWithAMinorityHung(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	holder, links := r.ConnectApart(redlock.Config{})
	lister, _ := r.ConnectApart(redlock.Config{NodeTimeout: ShortSpan})
	links[0].Partition()
	Obtain(t, holder.Mutex("on a bare majority").Lock)
	Must(t, r.Node(1).Hang())
	wantListed(t, lister, "", "on a bare majority")
	Must(t, r.Node(1).Heal())
}

func TestListYieldsOneErrorAndEnds(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, cluster.Options{})
	r.Node(0).Stop()
	r.Node(1).Stop()
	client := r.Client(redlock.Config{})
	check := func(ctx context.Context, prefix string, want error) {
		t.Helper()
		errs := listErrors(ctx, client, prefix)
		if len(errs) != 1 {
			t.Fatalf("got %v, want only %v", errs, want)
		}
		WantErr(t, errs[0], want)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	check(Bounded(t), "", redlock.ErrNoQuorum)
	check(Bounded(t), strings.Repeat("x", redlock.MaxNameLen+1), redlock.ErrInvalid)
	check(cancelled, "", context.Canceled)
	Must(t, client.Close())
	check(Bounded(t), "", redlock.ErrClosed)
}
