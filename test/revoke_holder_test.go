package test

// Taking a lock from one holder, and from a minimum hold.

import (
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
)

func TestRevokeNeverHitsTheSuccessorOrAnotherLock(t *testing.T) {
	t.Parallel()
	r := Start(t, 3, RealNodes)
	client, operator := r.Connect(redlock.Config{}), r.Connect(redlock.Config{})
	first := Lock(t, client.Mutex("job"))
	id := holderWith(t, operator, first.Fence()).ID
	waiter := LockLater(t.Context(), client.Mutex("job"))
	AwaitLine(t, operator, "job", 1)

	r.DoAll("SET", "theirs", "value")
	for _, name := range []string{"another", "theirs"} {
		Must(t, operator.Revoke(Bounded(t), name, id))
	}
	Must(t, first.Extend(Bounded(t), DefaultTTL))

	Must(t, operator.Revoke(Bounded(t), "job", " "+strings.ToUpper(id)+"\r\n"))
	WantErr(t, first.Err(), redlock.ErrLost)
	second := Granted(t, waiter)
	Must(t, operator.Revoke(Bounded(t), "job", id))
	Must(t, second.Extend(Bounded(t), DefaultTTL))
}

func TestRevokeOutwaitsOneHolderAndSparesTheOthers(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		deaf, healthy := s.Connect(redlock.Config{TTL: Endless}), s.Connect(redlock.Config{})
		stuck, kept := Obtain(t, deaf.Semaphore("job", 2).Lock), Obtain(t, healthy.Semaphore("job", 2).Lock)
		deaf.Machine.Links().Partition()
		began := time.Now()
		Must(t, healthy.Revoke(t.Context(), "job", holderWith(t, healthy.Client, stuck.Fence()).ID))
		WantSpan(t, "the wait", time.Since(began), Validity(DefaultTTL), DefaultTTL+Promptly)
		WantErr(t, stuck.Err(), redlock.ErrLost)
		Must(t, kept.Extend(t.Context(), DefaultTTL))
		Obtain(t, healthy.Semaphore("job", 2).TryLock)
	})
}

func TestRevokeRefusesWhatIsNotAnID(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		lease := Lock(t, client.Mutex("job", redlock.WithLabel("web1:2848")))
		id := holderWith(t, client.Client, lease.Fence()).ID
		for _, text := range []string{
			"", "web1:2848", "*", id[:47], id[1:], id + "0", id + " " + id, id[:20] + " " + id[21:], strings.ReplaceAll(id, ":", "-"), "\x1b\n" + id,
		} {
			err := client.Revoke(t.Context(), "job", text)
			WantErr(t, err, redlock.ErrInvalid)
			WantText(t, err, "not a holder's id")
		}
		WantErr(t, client.Revoke(t.Context(), "", id), redlock.ErrInvalid)
		Must(t, lease.Extend(t.Context(), DefaultTTL))
	})
}

func TestMinimumHoldWhoseHolderHasUnlockedIsRevokedAtOnce(t *testing.T) {
	for name, kind := range map[string]func(*redlock.Client) LockFunc{
		"mutex":   func(c *redlock.Client) LockFunc { return c.Mutex("job", redlock.WithMinHold(Endless)).Lock },
		"readers": func(c *redlock.Client) LockFunc { return c.RWMutex("job", redlock.WithMinHold(Endless)).RLock },
	} {
		for _, idle := range []time.Duration{0, 2 * DefaultTTL} {
			t.Run(name+"/"+idle.String(), func(t *testing.T) {
				Simulate(t, func(t *testing.T, s *Simulation) {
					holder, operator := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
					Unlock(t, Obtain(t, kind(holder.Client)))
					if name == "readers" {
						Unlock(t, Obtain(t, kind(holder.Client)))
					}
					Must(t, holder.Close())
					Lock(t, operator.Mutex("other")) // Its check-ins sweep the record.
					s.Pass(idle)
					waiter := s.Enqueue(t.Context(), operator.Mutex("job"))
					began := time.Now()
					Must(t, operator.ForceUnlock(t.Context(), "job"))
					lease := Granted(t, waiter)
					WantSpan(t, "the wait", time.Since(began), 0, 20*time.Millisecond)
					Unlock(t, lease)
					s.Pass(3 * time.Minute) // Far less than the hold.
					if s.HasRecord(0, "job") {
						t.Error("its record is still there")
					}
				})
			})
		}
	}
}

// The waiters of a client that awaits many names give the side key a long life.
func TestMinimumHoldLeavesNothingOnceItIsOver(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		const names = 24
		holder, rival := s.Connect(redlock.Config{}), s.Connect(redlock.Config{TTL: Endless, RestartGuard: Endless})
		var calls []<-chan Result
		for i := range names {
			Unlock(t, Lock(t, holder.Mutex(jobName(i), redlock.WithMinHold(time.Second))))
			calls = append(calls, s.Enqueue(t.Context(), rival.Mutex(jobName(i))))
		}
		for _, call := range calls {
			Unlock(t, Granted(t, call))
		}
		s.AwaitClean()
	})
}

func TestRevokeOutwaitsAHolderWhoseKeyWasOverwritten(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		holder, operator := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		lease := Lock(t, holder.Mutex("job"))
		id := holderWith(t, operator.Client, lease.Fence()).ID
		s.SetForeign()
		Must(t, operator.Revoke(t.Context(), "job", id))
		WantErr(t, lease.Err(), redlock.ErrLost)
	})
}
