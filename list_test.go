package redlock_test

// List: which locks it finds, and how.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

func listed(t *testing.T, client *redlock.Client, prefix string) (names []string) {
	t.Helper()
	for status, err := range client.List(bounded(t), prefix) {
		must(t, err)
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

// listErrors returns what a List that must find nothing yields.
func listErrors(ctx context.Context, client *redlock.Client, prefix string) (errs []error) {
	for _, err := range client.List(ctx, prefix) {
		errs = append(errs, err)
	}
	return errs
}

func TestListPrefixIsTextNotAPattern(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string]cluster.Options{"embedded": {}, "real": realNodes}, func(t *testing.T, options cluster.Options) {
		client := newRig(t, 1, options).calm(redlock.Config{Prefix: "[a]*:", NoRestartGuard: true})
		names := []string{"a", "a*", "a*b", "a?", "a[b]", `a\`, `a\*`, "a^", "ab", "b\n\x00c", "é", "\xff\xfe"}
		slices.Sort(names)
		for _, name := range names {
			obtain(t, client.Mutex(name).Lock)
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
	r := newRig(t, 3, realNodes)
	client := r.calm(redlock.Config{})
	r.tellAll("SET", "cached", "page")
	r.tellAll("HSET", "hash", "field", 1)
	letGo(t, obtain(t, client.Mutex("released").Lock))
	obtain(t, client.RWMutex("read").RLock)
	obtain(t, client.RWMutex("read").RLock)
	obtain(t, client.Mutex("written").Lock)
	r.awaitKey("written", true, 0)
	r.tell(0, "SET", "a stray on one node", r.tell(0, "GET", "written"))
	wantListed(t, client, "", "read", "written")
}

func TestListPagesThroughAThousandLocksByScan(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	client := r.calm(redlock.Config{})
	names := numberedNames(redlock.MaxNames)
	obtain(t, client.MultiMutex(names).Lock)
	wantListed(t, client, "", names...)
	for _, err := range client.List(bounded(t), "") {
		must(t, err)
		break // An iterator that went on would panic.
	}
	for i := range r.Len() {
		if calls := r.infoNumber(i, "cmdstat_keys:calls="); calls != 0 {
			t.Fatalf("KEYS ran %d times", calls)
		}
	}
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
	r := newRig(t, 3, realNodes)
	holder, links := r.apart(redlock.Config{})
	lister, _ := r.apart(redlock.Config{NodeTimeout: 2 * briefSpan})
	links[0].Partition()
	obtain(t, holder.Mutex("on a bare majority").Lock)
	must(t, r.Node(1).Hang())
	wantListed(t, lister, "", "on a bare majority")
	must(t, r.Node(1).Heal())
}

func TestListYieldsOneErrorAndEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Options{})
	r.Node(0).Stop()
	r.Node(1).Stop()
	client := r.calm(redlock.Config{})
	check := func(ctx context.Context, prefix string, want error) {
		t.Helper()
		errs := listErrors(ctx, client, prefix)
		if len(errs) != 1 {
			t.Fatalf("got %v, want only %v", errs, want)
		}
		wantErr(t, errs[0], want)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	check(bounded(t), "", redlock.ErrNoQuorum)
	check(bounded(t), strings.Repeat("x", redlock.MaxNameLen+1), redlock.ErrInvalid)
	check(cancelled, "", context.Canceled)
	must(t, client.Close())
	check(bounded(t), "", redlock.ErrClosed)
}
