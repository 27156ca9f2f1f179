// Command worker does its work only while it leads. Run several: interrupt the
// leader and the next takes over at once; kill it, and one does within the TTL.
// REDLOCK_NODES lists the nodes, with commas.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redlock/redlock"
)

const electionName = "worker"

func main() {
	config := redlock.Config{Nodes: strings.Split(os.Getenv("REDLOCK_NODES"), ","), TTL: 10 * time.Second}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, config, fmt.Sprint("process ", os.Getpid()), tick)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run campaigns as self, and calls work for each term. It returns when ctx ends,
// or when work returns while it still leads.
func run(ctx context.Context, config redlock.Config, self string, work func(context.Context, *redlock.Lease) error) error {
	client, err := redlock.New(config)
	if err != nil {
		return fmt.Errorf("REDLOCK_NODES: %w", err)
	}
	defer client.Close()
	for {
		log.Printf("%s is a candidate", self)
		err := client.Election(electionName).Do(ctx, self, work)
		select {
		case <-ctx.Done():
			return nil
		default:
		}
		// Do waits through outages by itself, so no other error is worth a retry.
		if !errors.Is(err, redlock.ErrLost) {
			return err
		}
		log.Print(err)
	}
}

// tick stands for the leader's work. It must stop when ctx ends, and should give
// the fence to whatever it writes to.
func tick(ctx context.Context, lease *redlock.Lease) error {
	for {
		log.Printf("leading, with fence %d", lease.Fence())
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
