package test

// Who has a lock, since when, and who is next.

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	. "github.com/redlock/redlock/internal/lab/harness"
	"github.com/redlock/redlock/internal/lab/sim"
)

// holderWith returns the holder of "job" that has that fence.
func holderWith(t *testing.T, client *redlock.Client, fence uint64) redlock.Holder {
	t.Helper()
	status, err := client.Inspect(Bounded(t), "job")
	Must(t, err)
	i := slices.IndexFunc(status.Holders, func(h redlock.Holder) bool { return h.Fence == fence })
	if i < 0 {
		t.Fatalf("no holder has the fence %d: %+v", fence, status)
	}
	return status.Holders[i]
}

// wantSince returns a check that the lease's Since stays what it is now, which is about want.
func wantSince(t *testing.T, client *redlock.Client, lease *redlock.Lease, want time.Time) (stays func(after string)) {
	t.Helper()
	since := holderWith(t, client, lease.Fence()).Since
	WantSpan(t, "the error of Since", since.Sub(want), -15*time.Millisecond, time.Millisecond)
	return func(after string) {
		t.Helper()
		if now := holderWith(t, client, lease.Fence()).Since; now != since {
			t.Fatalf("Since moved by %v after %s", now.Sub(since), after)
		}
	}
}

func TestSinceIsTheGrantByTheHoldersClockAndStaysThere(t *testing.T) {
	const skew = -7 * time.Second
	kinds := map[string]func(*redlock.Client, ...redlock.Option) LockFunc{
		"mutex": func(c *redlock.Client, o ...redlock.Option) LockFunc { return c.Mutex("job", o...).Lock },
		"multi": func(c *redlock.Client, o ...redlock.Option) LockFunc {
			return c.MultiMutex([]string{"a", "job"}, o...).Lock
		},
		"reader": func(c *redlock.Client, o ...redlock.Option) LockFunc { return c.RWMutex("job", o...).RLock },
		"permits": func(c *redlock.Client, o ...redlock.Option) LockFunc {
			return c.Semaphore("job", 5, append(o, redlock.WithWeight(2))...).Lock
		},
		"election": func(c *redlock.Client, o ...redlock.Option) LockFunc { return campaign(c.Election("job", o...), "me") },
	}
	for kind, lock := range kinds {
		for _, way := range []string{"at once", "handed off", "woken", "unheard", "polled"} {
			t.Run(kind+"/"+way, func(t *testing.T) {
				SimulateWith(t, sim.Options{Latency: time.Millisecond, StrictNumbers: true}, func(t *testing.T, s *Simulation) {
					client, other := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
					client.Machine.Step(skew)
					Unlock(t, Lock(t, client.Mutex("warm")))
					ttl, free := DefaultTTL, func() {}
					switch way {
					case "at once":
					case "polled":
						s.SetForeign()
						free = s.DeleteKey
					default:
						first := Lock(t, other.Mutex("job"))
						free = func() { Unlock(t, first) }
						if way == "woken" {
							ttl *= 2
						}
					}
					granted := Later(t.Context(), lock(client.Client, redlock.WithTTL(ttl)))
					if way != "at once" {
						s.Pass(time.Second + 130*time.Millisecond)
					}
					if way == "unheard" {
						client.DropMessages()
					}
					free()
					got := Receive(t, granted)
					Must(t, got.Err)
					stays := wantSince(t, other.Client, got.Lease, got.At.Add(skew))
					s.Pass(DefaultTTL / 2)
					stays("a renewal")
					switch kind {
					case "mutex":
						Must(t, got.Lease.Downgrade(t.Context()))
						fallthrough
					case "reader":
						Obtain(t, other.RWMutex("job").RLock)
					case "permits":
						Obtain(t, other.Semaphore("job", 5).Lock)
					case "election":
						Must(t, got.Lease.Proclaim(t.Context(), "still me"))
					}
					stays("a change")
					for _, i := range s.All() {
						Must(t, s.Node(i).Restart())
						s.Pass(Promptly)
					}
					stays("a restart of each node")
				})
			})
		}
	}
}

func TestSinceOutlastsTheLeaseAndStartsAgainWithResume(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, other := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		first := Lock(t, other.Mutex("job"))
		call := s.Enqueue(t.Context(), client.Mutex("job", redlock.WithMinHold(20*time.Second)))
		s.Pass(time.Second)
		Unlock(t, first)
		lease := Granted(t, call)
		stays := wantSince(t, other.Client, lease, time.Now())
		handle, err := lease.Detach()
		Must(t, err)
		s.Pass(time.Second)
		stays("Detach")

		resumed := Obtain(t, resuming(other.Mutex("job"), handle))
		stays = wantSince(t, other.Client, resumed, time.Now())
		s.Pass(time.Second)
		Unlock(t, resumed)
		stays("Unlock under a minimum hold")
	})
}

func TestStatusHasTheWaitersInOrderAndEachHoldersPermits(t *testing.T) {
	t.Parallel()
	clients := Start(t, 3, RealNodes).Peers(4)
	began := time.Now()
	lease := Obtain(t, clients[0].Semaphore("job", 5, redlock.WithWeight(3)).Lock)
	var labels []string
	for i, client := range clients[1:] {
		labels = append(labels, fmt.Sprint("waiter ", 9-i))
		Meanwhile(t, client.Semaphore("job", 5, redlock.WithWeight(4), redlock.WithLabel(labels[i])).Lock)
		AwaitStatus(t, clients[0], "job", func(status redlock.Status) bool { return slices.Equal(status.Queue, labels) })
	}
	holder := holderWith(t, clients[0], lease.Fence())
	if holder.Weight != 3 || holder.Permits != 5 {
		t.Fatalf("got %+v, want 3 of 5 permits", holder)
	}
	WantSpan(t, "from the call to Since", holder.Since.Sub(began), -time.Millisecond, time.Since(began))
}

func TestStatusNamesOnlyTheFirstHundredWaiters(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client := s.Connect(redlock.Config{})
		Lock(t, client.Mutex("job"))
		for i := range 102 { // Callers for other sets of names do not wait behind each other in the client.
			s.Enqueue(t.Context(), client.MultiMutex([]string{"job", fmt.Sprint("z", i)}, redlock.WithLabel(fmt.Sprint(i))))
		}
		status, err := client.Inspect(t.Context(), "job")
		if Must(t, err); status.Waiters != 102 || len(status.Queue) != 100 || status.Queue[99] != "99" {
			t.Fatalf("%d wait: %q", status.Waiters, status.Queue)
		}
	})
}

func TestErrHeldNamesTheHolderInOneHarmlessLine(t *testing.T) {
	Simulate(t, func(t *testing.T, s *Simulation) {
		client, rival := s.Connect(redlock.Config{}), s.Connect(redlock.Config{})
		want := func(name, text string) {
			t.Helper()
			for _, wait := range []time.Duration{0, 100 * time.Millisecond} {
				err := Denial(t, rival.Mutex(name, redlock.WithWait(wait)).Lock, redlock.ErrHeld)
				if !strings.HasSuffix(err.Error(), ": "+text) {
					t.Errorf("got %q, want it to end with %q", err, text)
				}
			}
		}
		labels := map[string]string{
			"web1:2848":              "held by web1:2848 for 4m12s",
			"a\n\x1b[2J\u202e\xff":   `held by "a\n\x1b[2J\u202e\xff" for 4m12s`,
			strings.Repeat("é", 500): "held by " + strings.Repeat("é", 100) + "... for 4m12s",
			"":                       redlock.ErrHeld.Error(),
		}
		for label := range labels {
			Lock(t, client.Mutex("for "+label, redlock.WithLabel(label)))
		}
		for range 3 {
			Obtain(t, client.Semaphore("permits", 3, redlock.WithLabel("worker")).Lock)
		}
		s.Pass(4*time.Minute + 12*time.Second + time.Millisecond)
		for label, text := range labels {
			want("for "+label, text)
		}
		want("permits", "held by worker for 4m12s, and by 2 more")
		s.SetForeign()
		want("job", redlock.ErrHeld.Error())
	})
}
