package test

// Passing a lease to another client with Detach and Resume.

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func detach(t *testing.T, lease *redlock.Lease) string {
	t.Helper()
	handle, err := lease.Detach()
	Must(t, err)
	return handle
}

// resumer is a Mutex, a Semaphore or an Election.
type resumer interface {
	Resume(ctx context.Context, handle string) (*redlock.Lease, error)
}

func resuming(m resumer, handle string) LockFunc {
	return func(ctx context.Context) (*redlock.Lease, error) { return m.Resume(ctx, handle) }
}

func TestAnotherClientResumesAHandleOnceAndReleases(t *testing.T) {
	t.Parallel()
	SideBySide(t, map[string]cluster.Options{"embedded": {}, "real": RealNodes}, func(t *testing.T, options cluster.Options) {
		r := Start(t, 3, options)
		for down, names := range [][]string{{"job"}, {"a", "b\xff"}} {
			clients := r.Peers(2)
			first := Obtain(t, clients[0].MultiMutex(names, redlock.WithLabel("\xff\x00")).Lock)
			handle := detach(t, first)
			WantErr(t, context.Cause(first.Context()), context.Canceled)
			Unlock(t, first)
			Must(t, clients[0].Close())

			m := clients[1].MultiMutex(names)
			WantDenied(t, m.TryLock, redlock.ErrHeld)
			second := Obtain(t, resuming(m, "\ufeff \""+handle+"\"\r\n"))
			WantAfter(t, second, first)
			WantDenied(t, resuming(m, handle), redlock.ErrLost)
			Must(t, second.Extend(Bounded(t), time.Minute))
			Unlock(t, second)
			WantDenied(t, resuming(m, handle), redlock.ErrLost)
			r.AwaitClean(1, 2)
			if down == 0 {
				r.Node(0).Stop()
			}
		}
	})
}

func TestOfSimultaneousResumesExactlyOneWins(t *testing.T) {
	t.Parallel()
	r := Start(t, 5, RealNodes)
	clients := r.Peers(5)
	for round := range 20 {
		name := fmt.Sprint("job ", round)
		handle := detach(t, Obtain(t, clients[0].Mutex(name).Lock))
		var resumes []LockFunc
		for _, client := range clients[1:] {
			resumes = append(resumes, resuming(client.Mutex(name), handle))
		}
		leases := Winners(t, redlock.ErrLost, resumes...)
		if len(leases) != 1 {
			t.Fatalf("%d resumed one handle, in round %d", len(leases), round)
		}
		Unlock(t, leases...)
	}
	r.AwaitClean()
}

func TestDetachedLockIsNotRenewedAndItsHandleExpires(t *testing.T) {
	t.Parallel()
	m := Start(t, 3, RealNodes).Peers(1)[0].Mutex("job", redlock.WithTTL(ShortSpan))
	handle := detach(t, Obtain(t, m.Lock))
	next := Obtain(t, m.Lock)
	WantDenied(t, resuming(m, handle), redlock.ErrLost)
	Unlock(t, next)
}

func TestResumeKeepsTheMinimumHold(t *testing.T) {
	t.Parallel()
	const hold = 10 * time.Minute
	r := Start(t, 1, RealNodes)
	client, began := r.Peers(1)[0], time.Now()
	handle := detach(t, Obtain(t, client.Mutex("job", redlock.WithMinHold(hold)).Lock))
	lease := Obtain(t, resuming(client.Mutex("job", redlock.WithTTL(time.Minute)), handle))
	wantLife(r, "job", began, hold)
	Unlock(t, lease)
	wantLife(r, "job", began, hold)
}

func TestHandleIsStillGoodAfterNoQuorum(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client := r.Peers(1)[0]
	lease := Obtain(t, client.Mutex("job", redlock.WithTTL(time.Minute)).Lock)
	r.AwaitKey("job", true, 0, 1, 2)
	handle := detach(t, lease)

	// Every node swaps, but only one is heard to.
	deaf, links := r.ConnectApart(redlock.Config{NodeTimeout: ShortSpan, TTL: time.Hour})
	links[1].DelayReplies(Endless)
	links[2].DelayReplies(Endless)
	WantDenied(t, resuming(deaf.Mutex("job"), handle), redlock.ErrNoQuorum)
	links.Heal()
	AwaitStatus(t, client, "job", func(status redlock.Status) bool {
		return len(status.Holders) == 1 && status.Holders[0].Fence == lease.Fence() && status.Holders[0].Nodes == 3
	})
	if life := r.KeyLife("job"); life > time.Minute-ShortSpan/2 { // The call took its NodeTimeout.
		t.Fatalf("the failed Resume lengthened the key to %v", life)
	}
	Unlock(t, Obtain(t, resuming(client.Mutex("job"), handle)))
	r.AwaitClean()
}

func TestHandleIsNotCalledSpentWhileSilentNodesMayHaveIt(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	lease := Obtain(t, r.Client(redlock.Config{Nodes: r.Addrs()[:2]}).Mutex("job").Lock) // As on a bare majority.
	handle := detach(t, lease)
	client, links := r.ConnectApart(redlock.Config{NodeTimeout: DefaultNodeTimeout})
	links[0].Partition()
	WantDenied(t, resuming(client.Mutex("job"), handle), redlock.ErrNoQuorum)
}

// Its old snapshot has the detached value, which the first Resume replaced.
func TestNodeThatForgotDoesNotResumeASpentHandle(t *testing.T) {
	t.Parallel()
	r, config := Start(t, 1, RealNodes), redlock.Config{TTL: Endless, RestartGuard: Endless}
	holder, links := r.ConnectApart(config)
	handle := detach(t, Obtain(t, holder.Mutex("job").Lock))
	Must(t, r.Node(0).Snapshot())
	lease := Obtain(t, resuming(holder.Mutex("job"), handle))
	links.Partition()
	Must(t, r.Node(0).RestartFromSnapshot())
	WantText(t, Denial(t, resuming(r.Client(config).Mutex("job", redlock.WithWait(0)), handle), redlock.ErrNoQuorum), "restart guard")
	Must(t, lease.Err())
}

func TestDetachRefusesWhatCannotBeResumed(t *testing.T) {
	t.Parallel()
	client := Start(t, 1, RealNodes).Peers(1)[0]
	refuses := func(lease *redlock.Lease, target error) {
		t.Helper()
		_, err := lease.Detach()
		WantErr(t, err, target)
		WantErr(t, lease.DetachAs(Bounded(t), "key"), target)
	}
	reader := Obtain(t, client.RWMutex("reader").RLock)
	refuses(reader, redlock.ErrInvalid)
	writer := Obtain(t, client.RWMutex("writer").Lock)
	Must(t, writer.Downgrade(Bounded(t)))
	refuses(writer, redlock.ErrInvalid)
	Unlock(t, reader, writer)
	outer := Obtain(t, client.Mutex("job").Lock)
	inner, err := client.Mutex("job").Lock(outer.Context())
	Must(t, err)
	refuses(outer, redlock.ErrInvalid)
	refuses(inner, redlock.ErrInvalid)
	Unlock(t, inner)
	detach(t, outer)
	refuses(outer, redlock.ErrLost)
}

func TestDamagedOrMisplacedHandleIsInvalid(t *testing.T) {
	t.Parallel()
	client := Start(t, 1, RealNodes).Peers(1)[0]
	m := client.Mutex("job")
	handle := detach(t, Obtain(t, m.Lock))
	for length := len("rlh1."); length < len(handle); length++ { // Anything shorter is a key.
		WantDenied(t, resuming(m, handle[:length]), redlock.ErrInvalid)
		WantErr(t, client.Release(Bounded(t), "job", handle[:length]), redlock.ErrInvalid)
	}
	WantDenied(t, resuming(client.Mutex("other"), handle), redlock.ErrInvalid)
	WantDenied(t, resuming(client.MultiMutex([]string{"job", "other"}), handle), redlock.ErrInvalid)
	Obtain(t, resuming(m, handle))
}
