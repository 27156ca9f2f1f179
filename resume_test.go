package redlock_test

// Passing a lease to another client with Detach and Resume.

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/cluster"
)

func detach(t *testing.T, lease *redlock.Lease) string {
	t.Helper()
	handle, err := lease.Detach()
	must(t, err)
	return handle
}

func resuming(m *redlock.Mutex, handle string) lockFunc {
	return func(ctx context.Context) (*redlock.Lease, error) { return m.Resume(ctx, handle) }
}

func TestAnotherClientResumesAHandleOnceAndReleases(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string]cluster.Options{"embedded": {}, "real": realNodes}, func(t *testing.T, options cluster.Options) {
		r := newRig(t, 3, options)
		for down, names := range [][]string{{"job"}, {"a", "b\xff"}} {
			clients := r.peers(2)
			first := obtain(t, clients[0].MultiMutex(names, redlock.WithLabel("\xff\x00")).Lock)
			handle := detach(t, first)
			wantErr(t, context.Cause(first.Context()), context.Canceled)
			letGo(t, first)
			must(t, clients[0].Close())

			m := clients[1].MultiMutex(names)
			denied(t, m.TryLock, redlock.ErrHeld)
			second := obtain(t, resuming(m, " "+handle+"\n"))
			succeeds(t, second, first)
			denied(t, resuming(m, handle), redlock.ErrLost)
			must(t, second.Extend(bounded(t), time.Minute))
			letGo(t, second)
			denied(t, resuming(m, handle), redlock.ErrLost)
			r.awaitClean(1, 2)
			if down == 0 {
				r.Node(0).Stop()
			}
		}
	})
}

func TestOfSimultaneousResumesExactlyOneWins(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5, realNodes)
	clients := r.peers(5)
	for round := range 20 {
		name := fmt.Sprint("job ", round)
		handle := detach(t, obtain(t, clients[0].Mutex(name).Lock))
		var resumes []lockFunc
		for _, client := range clients[1:] {
			resumes = append(resumes, resuming(client.Mutex(name), handle))
		}
		leases := winners(t, redlock.ErrLost, resumes...)
		if len(leases) != 1 {
			t.Fatalf("%d resumed one handle, in round %d", len(leases), round)
		}
		letGo(t, leases...)
	}
	r.awaitClean()
}

func TestDetachedLockIsNotRenewedAndItsHandleExpires(t *testing.T) {
	t.Parallel()
	m := newRig(t, 3, realNodes).peers(1)[0].Mutex("job", redlock.WithTTL(briefSpan))
	handle := detach(t, obtain(t, m.Lock))
	next := obtain(t, m.Lock)
	denied(t, resuming(m, handle), redlock.ErrLost)
	letGo(t, next)
}

func TestResumeNeverShortensAndKeepsTheMinimumHold(t *testing.T) {
	t.Parallel()
	const hold = 10 * time.Minute
	r := newRig(t, 1, realNodes)
	client, began := r.peers(1)[0], time.Now()
	handle := detach(t, obtain(t, client.Mutex("job", redlock.WithMinHold(hold)).Lock))
	lease := obtain(t, resuming(client.Mutex("job", redlock.WithTTL(time.Minute)), handle))
	r.wantLife("job", began, endless)
	letGo(t, lease)
	r.wantLife("job", began, hold)
}

func TestHandleIsStillGoodAfterNoQuorum(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	client := r.peers(1)[0]
	lease := obtain(t, client.Mutex("job", redlock.WithTTL(time.Minute)).Lock)
	r.awaitKey("job", true, 0, 1, 2)
	handle := detach(t, lease)

	// Every node swaps, but only one is heard to.
	deaf, links := r.apart(redlock.Config{NodeTimeout: briefSpan, TTL: time.Hour})
	links[1].DelayReplies(endless)
	links[2].DelayReplies(endless)
	denied(t, resuming(deaf.Mutex("job"), handle), redlock.ErrNoQuorum)
	links.Heal()
	awaitStatus(t, client, "job", func(status redlock.Status) bool {
		return len(status.Holders) == 1 && status.Holders[0].Fence == lease.Fence() && status.Holders[0].Nodes == 3
	})
	if life := r.keyLife("job"); life > time.Minute-briefSpan/2 { // The call took briefSpan.
		t.Fatalf("the failed Resume lengthened the key to %v", life)
	}
	letGo(t, obtain(t, resuming(client.Mutex("job"), handle)))
	r.awaitClean()
}

func TestHandleIsNotCalledSpentWhileSilentNodesMayHaveIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	lease := obtain(t, r.calm(redlock.Config{Nodes: r.Addrs()[:2]}).Mutex("job").Lock) // As on a bare majority.
	handle := detach(t, lease)
	client, links := r.apart(redlock.Config{NodeTimeout: briefSpan})
	links[0].Partition()
	denied(t, resuming(client.Mutex("job"), handle), redlock.ErrNoQuorum)
}

// Its old snapshot has the detached value, which the first Resume replaced.
func TestNodeThatForgotDoesNotResumeASpentHandle(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 1, realNodes), redlock.Config{TTL: endless, RestartGuard: endless}
	holder, links := r.apart(config)
	handle := detach(t, obtain(t, holder.Mutex("job").Lock))
	must(t, r.Node(0).Snapshot())
	lease := obtain(t, resuming(holder.Mutex("job"), handle))
	links.Partition()
	must(t, r.Node(0).RestartFromSnapshot())
	says(t, denial(t, resuming(r.calm(config).Mutex("job"), handle), redlock.ErrNoQuorum), "restart guard")
	must(t, lease.Err())
}

func TestHandleStaysSpentOnceARestoredNodeVotesAgain(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string]bool{"its key is restored": false, "its place in line is restored": true}, func(t *testing.T, inLine bool) {
		s := newStage(t, 1, realNodes)
		client := s.connect(redlock.Config{NoRestartGuard: true})
		first := s.occupy(client, "job")
		call := lockLater(t.Context(), client.Mutex("job"))
		s.awaitWaiters("job", 1)
		if inLine {
			must(t, s.Node(0).Snapshot())
		}
		s.unlock(first)
		handle := detach(t, s.granted(call))
		if !inLine {
			must(t, s.Node(0).Snapshot())
		}
		s.unlock(obtain(t, resuming(client.Mutex("job"), handle)))

		must(t, s.Node(0).RestartFromSnapshot())
		if inLine {
			s.awaitSubscribers(2)
			s.tell(0, "DEL", "job")
			// A waiter that gives up passes the key to the old entry, unless that has expired.
			if lease, err := client.Mutex("job", redlock.WithWait(promptly/5)).Lock(bounded(t)); err == nil {
				s.unlock(lease)
			}
		}
		late := s.connect(redlock.Config{RestartGuard: briefSpan})
		denied(t, resuming(late.Mutex("job"), handle), redlock.ErrLost)
	})
}

func TestDetachRefusesWhatCannotBeResumed(t *testing.T) {
	t.Parallel()
	client := newRig(t, 1, realNodes).peers(1)[0]
	refuses := func(lease *redlock.Lease, target error) {
		t.Helper()
		_, err := lease.Detach()
		wantErr(t, err, target)
	}
	for _, name := range []string{"reader", "only permit", "election"} {
		lease := obtain(t, lockKinds[name].own(client, name).lock)
		refuses(lease, redlock.ErrInvalid)
		must(t, lease.Err())
	}
	outer := obtain(t, client.Mutex("job").Lock)
	inner, err := client.Mutex("job").Lock(outer.Context())
	must(t, err)
	refuses(outer, redlock.ErrInvalid)
	refuses(inner, redlock.ErrInvalid)
	letGo(t, inner)
	detach(t, outer)
	refuses(outer, redlock.ErrLost)
}

func TestDamagedOrMisplacedHandleIsInvalid(t *testing.T) {
	t.Parallel()
	client := newRig(t, 1, realNodes).peers(1)[0]
	m := client.Mutex("job")
	handle := detach(t, obtain(t, m.Lock))
	for length := range len(handle) {
		denied(t, resuming(m, handle[:length]), redlock.ErrInvalid)
	}
	denied(t, resuming(client.Mutex("other"), handle), redlock.ErrInvalid)
	denied(t, resuming(client.MultiMutex([]string{"job", "other"}), handle), redlock.ErrInvalid)
	obtain(t, resuming(m, handle))
}
