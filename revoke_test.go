package redlock_test

// ForceUnlock takes a lock away without ever making two holders.

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock"
)

// revoking is ForceUnlock in the form that meanwhile and denied take.
func revoking(client *redlock.Client, name string) lockFunc {
	return func(ctx context.Context) (*redlock.Lease, error) { return nil, client.ForceUnlock(ctx, name) }
}

func TestHolderThatHearsLetsGoAndTheWaiterFollows(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 3, realNodes), redlock.Config{TTL: endless, RestartGuard: endless}
	holder, _ := r.apart(config)
	operator := r.calm(config)
	lease := obtain(t, holder.MultiMutex([]string{"job", "other"}, redlock.WithMinHold(endless)).Lock)
	waiter := meanwhile(t, r.calm(config).Mutex("job").Lock)
	awaitLine(t, operator, "job", 1)

	must(t, operator.ForceUnlock(bounded(t), "job"))
	says(t, lease.Err(), "ForceUnlock")
	next := obtain(t, waiter)
	succeeds(t, next, lease)
	wantErr(t, lease.Unlock(t.Context()), redlock.ErrLost)
	must(t, next.Extend(bounded(t), endless))
	obtain(t, holder.Mutex("other").Lock)
}

func TestForceUnlockOutwaitsAHolderThatCannotHear(t *testing.T) {
	t.Parallel()
	sideBySide(t, lockKinds, func(t *testing.T, kind lockKind) {
		r, config := newRig(t, 1, realNodes), redlock.Config{TTL: endless, RestartGuard: briefSpan}
		holder, links := r.apart(config)
		operator := r.calm(config)
		var lease *redlock.Lease
		for range 1 + kind.bystanders {
			lease = obtain(t, kind.own(holder, "job").lock)
		}
		links.Partition()
		must(t, operator.ForceUnlock(bounded(t), "job"))
		wantErr(t, lease.Err(), redlock.ErrLost)
		succeeds(t, obtain(t, operator.Mutex("job").Lock), lease)
	})
}

// With tombstones only where its key is, the holder would move to the other nodes and live on.
func TestRevokedHolderCannotSpreadToTheNodesThatLackItsKey(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 3, realNodes), redlock.Config{TTL: endless, RestartGuard: endless}
	r.tellAll("ACL", "SETUSER", "deaf", "on", "nopass", "~*", "resetchannels", "+@all")
	deaf := config
	deaf.Credentials = func(context.Context, string) (string, string, error) { return "deaf", "", nil }
	holder, links := r.apart(deaf)
	r.tell(2, "SET", "job", "in the way")
	lease := obtain(t, holder.Mutex("job").TryLock)
	links.Partition()
	revoked := meanwhile(t, revoking(r.calm(config), "job"))
	r.awaitKey("_redlock:n:job", true, 0, 1, 2)

	r.tell(2, "DEL", "job")
	links[2].Heal()
	wantErr(t, lease.Extend(bounded(t), endless), redlock.ErrLost)
	r.awaitKey("job", false, 2)
	links.Heal()
	obtain(t, revoked)
}

func TestRevokedHolderCannotReclaimItsWayBack(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 1, realNodes), redlock.Config{TTL: endless, RestartGuard: 2 * briefSpan}
	holder, links := r.apart(config)
	lease := obtain(t, holder.Mutex("job").Lock)
	links.Partition()
	must(t, r.Node(0).Restart())

	// The node is empty, which must not pass for a lock that is free.
	must(t, r.calm(config).ForceUnlock(bounded(t), "job"))
	links.Heal()
	wantErr(t, lease.Err(), redlock.ErrLost)
}

func TestForceUnlockRevokesEveryReader(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 3, realNodes), redlock.Config{TTL: endless, RestartGuard: endless}
	holder, _ := r.apart(config)
	readers := winners(t, nil, slices.Repeat([]lockFunc{holder.RWMutex("doc").RLock}, 70)...)
	must(t, r.calm(config).ForceUnlock(bounded(t), "doc"))
	for _, reader := range readers {
		wantErr(t, reader.Err(), redlock.ErrLost)
	}
	obtain(t, holder.RWMutex("doc").Lock)
}

func TestForceUnlockEndsALockThatNobodyRenews(t *testing.T) {
	t.Parallel()
	sideBySide(t, map[string]bool{"detached": true, "in its minimum hold": false}, func(t *testing.T, detached bool) {
		r := newRig(t, 1, realNodes)
		client := r.calm(redlock.Config{TTL: endless, RestartGuard: briefSpan})
		m := client.Mutex("job", redlock.WithMinHold(endless))
		lease := obtain(t, m.Lock)
		var handle string
		if detached {
			handle = detach(t, lease)
		}
		letGo(t, lease)
		revoked := meanwhile(t, revoking(client, "job"))
		eventually(t, "the key's life is cut", func() bool { return r.keyLife("job") <= briefSpan })
		if detached {
			denied(t, resuming(m, handle), redlock.ErrLost)
		}
		obtain(t, revoked)
		r.awaitClean() // The tombstone goes too.
	})
}

func TestForceUnlockLeavesForeignKeysAndFreeNamesAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, realNodes)
	client := r.peers(1)[0]
	must(t, client.ForceUnlock(bounded(t), "free"))
	r.awaitClean()
	for name, life := range r.foreignKeys() {
		denied(t, revoking(client, name), redlock.ErrInvalid)
		r.awaitKey(name, true, 0, 1, 2)
		if left := r.keyLife(name); left.Round(endless) != life || life == 0 && left > 0 {
			t.Errorf("%s has %v left", name, left)
		}
	}
}

func TestForceUnlockDoesNotClaimSuccessEarly(t *testing.T) {
	t.Parallel()
	r, config := newRig(t, 3, realNodes), redlock.Config{TTL: endless, RestartGuard: endless}
	holder, links := r.apart(config)
	operator := r.calm(config)
	lease := obtain(t, holder.Mutex("job").Lock)
	links.Partition()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	wantErr(t, operator.ForceUnlock(ctx, "job"), context.DeadlineExceeded)
	denied(t, operator.Mutex("job").TryLock, redlock.ErrHeld)

	r.Node(0).Stop()
	r.Node(1).Stop()
	denied(t, revoking(operator, "job"), redlock.ErrNoQuorum)
	must(t, lease.Err())
}

func TestForceUnlockWorksOnAFullServer(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, realNodes)
	holder, _ := r.apart(redlock.Config{})
	lease := obtain(t, holder.Mutex("job").Lock)
	r.tell(0, "CONFIG", "SET", "maxmemory", 1)
	must(t, r.calm(redlock.Config{}).ForceUnlock(bounded(t), "job"))
	wantErr(t, lease.Err(), redlock.ErrLost)
}
