// Command queue passes a lock from a queue's producer to its worker. An order is locked from when
// its job is queued until that is done, so it never has two jobs at once. A job that the
// queue delivers twice is done once. Here the queue is a pipe:
//
//	queue produce 17 18 17 | queue work
//
// REDLOCK_NODES lists the nodes, with commas.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redlock/redlock"
)

// longestWait is how long a job may be in the queue. Nothing renews its lock there.
const longestWait = 30 * time.Minute

// A job needs no handle, as its id is the key of its lock.
type job struct{ ID, Order string }

func (j job) lockName() string { return "order:" + j.Order }

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	client, err := redlock.New(redlock.Config{Nodes: strings.Split(os.Getenv("REDLOCK_NODES"), ",")})
	if err != nil {
		return fmt.Errorf("REDLOCK_NODES: %w", err)
	}
	defer client.Close()
	switch {
	case len(args) > 1 && args[0] == "produce":
		return produce(ctx, client, os.Stdout, args[1:]...)
	case len(args) == 1 && args[0] == "work":
		return work(ctx, client, os.Stdin, ship)
	}
	return errors.New("usage: queue produce ORDER... | queue work")
}

// produce queues a job for each order that has none.
func produce(ctx context.Context, client *redlock.Client, queue io.Writer, orders ...string) error {
	for _, order := range orders {
		switch err := enqueue(ctx, client, queue, job{rand.Text(), order}); {
		case errors.Is(err, redlock.ErrHeld):
			log.Printf("order %q already has a job", order)
		case err != nil:
			return err
		}
	}
	return nil
}

func enqueue(ctx context.Context, client *redlock.Client, queue io.Writer, j job) error {
	lease, err := client.Mutex(j.lockName(), redlock.WithTTL(longestWait)).TryLock(ctx)
	if err != nil {
		return err
	}
	if err := lease.DetachAs(ctx, j.ID); err != nil {
		return errors.Join(err, lease.Unlock(ctx))
	}
	if err := json.NewEncoder(queue).Encode(j); err != nil { // No worker will come.
		return errors.Join(err, client.Release(ctx, j.lockName(), j.ID))
	}
	return nil
}

// A task must stop when ctx ends, and should give the fence to whatever it writes to.
type task func(ctx context.Context, order string, fence uint64) error

// work does the jobs in the queue until that ends.
func work(ctx context.Context, client *redlock.Client, queue io.Reader, do task) error {
	for jobs := json.NewDecoder(queue); ; {
		var j job
		if err := jobs.Decode(&j); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// From here the lock has the worker's TTL, so it is soon free if the worker dies.
		lease, err := client.Mutex(j.lockName()).Resume(ctx, j.ID)
		if errors.Is(err, redlock.ErrLost) {
			log.Printf("skipping job %q: it was taken before, or has lost its lock", j.ID)
			continue
		} else if err != nil {
			return err
		}
		if err := errors.Join(do(lease.Context(), j.Order, lease.Fence()), lease.Unlock(ctx)); err != nil {
			return err
		}
	}
}

func ship(_ context.Context, order string, fence uint64) error {
	log.Printf("shipping order %q, with fence %d", order, fence)
	return nil
}
