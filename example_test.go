//nolint:errcheck // Examples defer Unlock as programs do; its error then changes nothing.
package redlock_test

// The examples that go doc shows. They run on embedded nodes.

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

// startExampleNodes stands for the addresses of your own servers.
func startExampleNodes() (addrs []string, stop func()) {
	nodes, err := cluster.Start(3, cluster.Options{})
	exitOn(err)
	return nodes.Addrs(), func() { exitOn(nodes.Close()) }
}

// newExampleClient stands for a call of redlock.New.
func newExampleClient() (client *redlock.Client, stop func()) {
	addrs, stopNodes := startExampleNodes()
	client, err := redlock.New(redlock.Config{Nodes: addrs, NodeTimeout: 20 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	exitOn(err)
	return client, func() {
		client.Close()
		stopNodes()
	}
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	addrs, stop := startExampleNodes() // Such as "a:6379", "b:6379" and "c:6379".
	defer stop()

	client, err := redlock.New(redlock.Config{Nodes: addrs})
	exitOn(err)
	defer client.Close()

	err = client.Mutex("order:123").Do(context.Background(), func(ctx context.Context, _ *redlock.Lease) error {
		fmt.Println("shipping order 123")
		return ctx.Err() // ctx ends if the lock is lost.
	})
	exitOn(err)
	// Output: shipping order 123
}

func ExampleMutex_TryLock() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	lease, err := client.Mutex("report").TryLock(ctx)
	exitOn(err)
	defer lease.Unlock(ctx)

	if _, err := client.Mutex("report").TryLock(ctx); errors.Is(err, redlock.ErrHeld) {
		fmt.Println("somebody else is writing the report")
	}
	// Output: somebody else is writing the report
}

// A call whose context comes from a lease re-enters that lease.
func ExampleMutex_Do_reentry() {
	client, stop := newExampleClient()
	defer stop()

	account := client.Mutex("account:7")
	exitOn(account.Do(context.Background(), func(ctx context.Context, outer *redlock.Lease) error {
		return account.Do(ctx, func(_ context.Context, inner *redlock.Lease) error {
			fmt.Println("same fence:", inner.Fence() == outer.Fence())
			return nil
		})
	}))
	// Output: same fence: true
}

func ExampleClient_Release() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	lease, err := client.Mutex("upload:9", redlock.WithTTL(10*time.Minute)).Lock(ctx)
	exitOn(err)
	exitOn(lease.DetachAs(ctx, "job-41"))

	// Any process that knows the job's id can now free the lock.
	fmt.Println("another job:", errors.Is(client.Release(ctx, "upload:9", "job-40"), redlock.ErrLost))
	fmt.Println("this job:", client.Release(ctx, "upload:9", "job-41"))
	// Output:
	// another job: true
	// this job: <nil>
}

func ExampleMutex_Resume() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	lease, err := client.Mutex("upload:9", redlock.WithTTL(10*time.Minute)).Lock(ctx)
	exitOn(err)
	handle, err := lease.Detach()
	exitOn(err)

	// The handle is text, which can go to another process in a message.
	resumed, err := client.Mutex("upload:9").Resume(ctx, handle)
	exitOn(err)
	defer resumed.Unlock(ctx)

	_, err = client.Mutex("upload:9").Resume(ctx, handle)
	fmt.Println("a second Resume fails:", errors.Is(err, redlock.ErrLost))
	// Output: a second Resume fails: true
}

// Storage that remembers the highest fence refuses a holder that was overtaken.
func ExampleLease_Fence() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	var highest uint64
	write := func(who string, fence uint64) { // In SQL: UPDATE ... SET fence = $1 WHERE fence <= $1
		fmt.Printf("%s write accepted: %t\n", who, fence >= highest)
		highest = max(highest, fence)
	}

	paused, err := client.Mutex("ledger", redlock.WithFixedTTL(time.Second)).Lock(ctx)
	exitOn(err)
	next, err := client.Mutex("ledger").Lock(ctx) // Waits for the first lease to run out.
	exitOn(err)
	defer next.Unlock(ctx)

	write("new", next.Fence())
	write("late", paused.Fence())
	// Output:
	// new write accepted: true
	// late write accepted: false
}

func ExampleLease_Context() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	lease, err := client.Mutex("import").Lock(ctx)
	exitOn(err)
	defer lease.Unlock(ctx)

	exitOn(client.ForceUnlock(ctx, "import")) // One of the ways to lose a lease.
	<-lease.Context().Done()
	fmt.Println("lost:", errors.Is(context.Cause(lease.Context()), redlock.ErrLost))
	// Output: lost: true
}

func ExampleWithMinHold() {
	client, stop := newExampleClient()
	defer stop()

	nightly := client.Mutex("nightly", redlock.WithMinHold(time.Hour))
	for _, host := range []string{"a", "b"} {
		ran, err := nightly.TryDo(context.Background(), func(context.Context, *redlock.Lease) error {
			fmt.Println(host, "runs the job")
			return nil
		})
		if exitOn(err); !ran {
			fmt.Println(host, "skips it")
		}
	}
	// Output:
	// a runs the job
	// b skips it
}

func ExampleClient_MultiMutex() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	transfer, err := client.MultiMutex([]string{"account:7", "account:3"}).Lock(ctx)
	exitOn(err)
	defer transfer.Unlock(ctx)

	_, err = client.Mutex("account:3").TryLock(ctx)
	fmt.Println("account 3 is held:", errors.Is(err, redlock.ErrHeld))
	// Output: account 3 is held: true
}

func ExampleRWMutex() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	catalog := client.RWMutex("catalog")
	for range 2 {
		reader, err := catalog.RLock(ctx)
		exitOn(err)
		defer reader.Unlock(ctx)
		fmt.Println("reading")
	}
	_, err := catalog.TryLock(ctx)
	fmt.Println("a writer must wait:", errors.Is(err, redlock.ErrHeld))
	// Output:
	// reading
	// reading
	// a writer must wait: true
}

func ExampleSemaphore() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	exports := client.Semaphore("exports", 2)
	for i := 1; i <= 3; i++ {
		permit, err := exports.TryLock(ctx)
		defer permit.Unlock(ctx) // Safe on a nil lease.
		fmt.Printf("export %d may start: %t\n", i, err == nil)
	}
	// Output:
	// export 1 may start: true
	// export 2 may start: true
	// export 3 may start: false
}

func ExampleElection() {
	client, stop := newExampleClient()
	defer stop()

	election := client.Election("scheduler")
	exitOn(election.Do(context.Background(), "host-a:8080", func(ctx context.Context, _ *redlock.Lease) error {
		leader, err := election.Leader(ctx) // Any process may ask.
		fmt.Println("the leader is", leader.Value)
		return err
	}))
	// Output: the leader is host-a:8080
}

func ExampleLease_Proclaim() {
	client, stop := newExampleClient()
	defer stop()
	ctx, election := context.Background(), client.Election("scheduler")

	lease, err := election.Campaign(ctx, "starting")
	exitOn(err)
	defer lease.Unlock(ctx)
	for leader := range election.Observe(ctx) { // Any process may observe.
		fmt.Println(leader.Value, leader.Fence == lease.Fence())
		if leader.Value == "ready" {
			break
		}
		exitOn(lease.Proclaim(ctx, "ready"))
	}
	// Output:
	// starting true
	// ready true
}

func ExampleClient_Watch() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	_, err := client.Mutex("backup", redlock.WithLabel("stuck job")).Lock(ctx)
	exitOn(err)
	for status, err := range client.Watch(ctx, "backup") {
		exitOn(err)
		if !status.Held {
			fmt.Println("free")
			break
		}
		for _, holder := range status.Holders {
			fmt.Println("held by", holder.Label)
			exitOn(client.Revoke(ctx, "backup", holder.ID)) // It cannot hit the next holder.
		}
	}
	// Output:
	// held by stuck job
	// free
}

func ExampleClient_List() {
	client, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	for _, name := range []string{"order:2", "order:1", "user:1"} {
		lease, err := client.Mutex(name, redlock.WithLabel("checkout")).Lock(ctx)
		exitOn(err)
		defer lease.Unlock(ctx)
	}
	for status, err := range client.List(ctx, "order:") {
		exitOn(err)
		for _, holder := range status.Holders {
			fmt.Println(status.Name, "is held by", holder.Label)
		}
	}
	// Output:
	// order:1 is held by checkout
	// order:2 is held by checkout
}

func ExampleObserver() {
	addrs, stop := startExampleNodes()
	defer stop()

	client, err := redlock.New(redlock.Config{Nodes: addrs, Observer: redlock.Observer{
		Acquire: func(_ context.Context, lock redlock.LockInfo) func(uint64, error) {
			return func(_ uint64, err error) { fmt.Println(lock.Kind, lock.Name, "acquired:", err == nil) }
		},
	}})
	exitOn(err)
	defer client.Close()

	exitOn(client.Mutex("order:123").Do(context.Background(), func(context.Context, *redlock.Lease) error { return nil }))
	// Output: mutex order:123 acquired: true
}
