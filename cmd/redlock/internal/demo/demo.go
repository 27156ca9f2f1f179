// Package demo sells a limited stock under a lock while nodes die and a holder
// is cut off, tells what happens, and checks the count.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
)

const (
	nodes   = 5
	sellers = 4
	tickets = 30
	killAt  = 20 // Tickets left when two nodes die.
	cutAt   = 10 // Tickets left when the holder is cut off.
	ttl     = time.Second

	// nodeTimeout allows for a busy machine. An embedded node parses the script for each
	// new connection, so a client that gave up and connected again would only slow it more.
	nodeTimeout = 10 * time.Second
)

// Run tells the story on out. It returns an error if the stock comes out wrong
// or ctx ends first.
func Run(ctx context.Context, out io.Writer) error { return run(ctx, out, newStore(tickets)) }

// show is one performance.
type show struct {
	nodes     *cluster.Cluster
	store     *store
	out       io.Writer
	began     time.Time
	kill, cut sync.Once
	outMu     sync.Mutex
}

// seller stands for a process: it has its own client and its own network.
type seller struct {
	name  string
	links cluster.Links
	sold  int
}

func run(ctx context.Context, out io.Writer, stock *store) (err error) {
	s := &show{store: stock, out: out, began: time.Now()}
	if s.nodes, err = cluster.Start(nodes, cluster.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.nodes.Close()) }()
	s.tell("Started %d embedded Redis nodes. A lock needs %d of them.", nodes, nodes/2+1)
	s.tell("%d sellers share %d tickets. Each sale: lock, read the stock, write it, unlock.", sellers, tickets)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var team [sellers]seller
	var group sync.WaitGroup
	for i := range team {
		team[i].name = fmt.Sprintf("Seller %c", 'A'+i)
		group.Go(func() {
			if err := s.work(ctx, &team[i]); err != nil {
				fail(err)
			}
		})
	}
	group.Wait()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return s.audit(team[:])
}

// work sells until nothing is left.
func (s *show) work(ctx context.Context, who *seller) (err error) {
	if who.links, err = s.nodes.NewLinks(); err != nil {
		return err
	}
	client, err := redlock.New(redlock.Config{
		Nodes: who.links.Addrs(), TTL: ttl, NodeTimeout: nodeTimeout, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	defer client.Close()
	for soldOut := false; !soldOut; {
		err := client.Mutex("tickets").Do(ctx, func(_ context.Context, lease *redlock.Lease) error {
			soldOut = s.sell(ctx, who, lease)
			return nil
		})
		if err != nil && !errors.Is(err, redlock.ErrLost) {
			return err
		}
	}
	return nil
}

// sell is the critical section. It is careless on purpose: it writes without
// asking whether its lease still stands, as a paused process would.
func (s *show) sell(ctx context.Context, who *seller, lease *redlock.Lease) (soldOut bool) {
	left := s.store.read(who.name, lease.Fence())
	late := false
	switch left {
	case 0:
		return true
	case killAt:
		s.kill.Do(func() {
			s.nodes.Node(0).Stop()
			s.nodes.Node(1).Stop()
			s.tell("%d left. Killed 2 of the %d nodes; sales continue.", left, nodes)
		})
	case cutAt:
		s.cut.Do(func() { late = true })
	}
	if late {
		s.cutOff(ctx, who, lease)
		defer who.links.Heal()
	}
	accepted := s.store.write(lease.Fence(), left-1)
	if accepted {
		who.sold++
	} else if late {
		s.tell("%s still writes its old count. The store refuses the lower fence.", who.name)
	}
	return false
}

// cutOff keeps the holder from the nodes until another has taken over.
func (s *show) cutOff(ctx context.Context, who *seller, lease *redlock.Lease) {
	who.links.Partition()
	s.tell("%d left. %s holds the lock (fence %d) and is cut off.", cutAt, who.name, lease.Fence())
	<-lease.Context().Done()
	s.tell("%s cannot renew, and its context ends: %v.", who.name, errors.Unwrap(lease.Err()))
	if next, ok := s.store.awaitSale(ctx, cutAt); ok {
		s.tell("%s has taken over (fence %d) and continues to sell.", next.name, next.fence)
	}
}

func (s *show) audit(team []seller) error {
	sold := 0
	for _, who := range team {
		sold += who.sold
	}
	if sold != tickets || s.store.left != 0 {
		return fmt.Errorf("the stock is wrong: %d of %d tickets were sold, and %d are left", sold, tickets, s.store.left)
	}
	s.tell("Sold %d of %d tickets, %d left: the stock is right.", sold, tickets, s.store.left)
	return nil
}

func (s *show) tell(format string, args ...any) {
	s.outMu.Lock()
	defer s.outMu.Unlock()
	fmt.Fprintf(s.out, "%4.1fs  %s\n", time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
}
