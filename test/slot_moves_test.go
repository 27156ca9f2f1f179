package test

// A slot of a Redis Cluster that loses its keys, or moves to another shard without the latest ones.

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/lab/cluster"
	. "github.com/redlock/redlock/internal/lab/harness"
)

// A slotMove is one way to take a slot to another shard.
type slotMove struct {
	needs *cluster.Product // Nil if any server can.
	move  func(group *cluster.Group, slot, shard int) error
}

var slotMoves = map[string]slotMove{
	"by MIGRATE":           {nil, (*cluster.Group).Migrate},
	"atomically on Redis":  {&cluster.Redis8, (*cluster.Group).MigrateAtomically},
	"atomically on Valkey": {&cluster.Valkey9, (*cluster.Group).MigrateAtomically},
}

// startShards returns a Cluster of that product, and the shard to which homeSlot is to move.
func startShards(t *testing.T, product *cluster.Product, config redlock.Config) (g *Groups, group *cluster.Group, heir int) {
	t.Helper()
	options := threeShards
	if product != nil {
		options.Binary = product.Binary(t)
	}
	g, group = startGroup(t, options, config)
	return g, group, (masterOf(t, group, homeSlot).Shard + 1) % group.Shards()
}

// A slotLoss makes homeSlot lose a grant.
type slotLoss struct {
	needs *cluster.Product
	// prepare runs before the grant, and returns what follows it.
	prepare func(t *testing.T, group *cluster.Group, heir int) (lose func() error)
}

func slotLosses() map[string]slotLoss {
	losses := map[string]slotLoss{
		"FLUSHSLOT": {&cluster.Valkey9, func(_ *testing.T, group *cluster.Group, _ int) func() error {
			return func() error { return group.FlushSlot(homeSlot) }
		}},
	}
	for how, m := range slotMoves {
		for origin, restart := range map[string]func(*cluster.Member) error{
			"empty": (*cluster.Member).Restart, "from a snapshot": (*cluster.Member).RestartFromSnapshot,
		} {
			losses[fmt.Sprintf("a restart %s and a move %s", origin, how)] = slotLoss{m.needs, func(t *testing.T, group *cluster.Group, heir int) func() error {
				source := masterOf(t, group, homeSlot)
				Must(t, source.Snapshot())
				return func() error {
					return errors.Join(restart(source), source.AwaitServing(), m.move(group, homeSlot, heir))
				}
			}}
		}
		if m.needs != nil {
			losses["a target that stalls in a move "+how] = slotLoss{m.needs, func(t *testing.T, group *cluster.Group, heir int) func() error {
				handover, err := group.StallHandover(homeSlot, heir)
				Must(t, err)
				return handover.Finish
			}}
		}
	}
	return losses
}

// All servers are older than the guard, and no client sees anything until the loss is complete.
func TestSlotThatLacksAGrantAdmitsNoRival(t *testing.T) {
	t.Parallel()
	SideBySide(t, slotLosses(), func(t *testing.T, loss slotLoss) {
		SideBySide(t, map[string]bool{"connected rival": true, "new rival": false}, func(t *testing.T, connected bool) {
			g, group, heir := startShards(t, loss.needs, roomy)
			outliveGuard(t, roomy, group.Servers()...)
			holder, holderLinks := g.ConnectApart(roomy)
			AwaitRemembered(t, holder)
			var rival *redlock.Client
			var rivalLinks cluster.Links
			if connected {
				rival, rivalLinks = g.ConnectApart(roomy)
				AwaitRemembered(t, rival)
			}

			lose := loss.prepare(t, group, heir)
			lease := Lock(t, holder.Mutex("job"))
			holderLinks.Partition()
			rivalLinks.Partition()
			Must(t, lose())
			if rivalLinks.Heal(); !connected {
				rival = g.Client(roomy)
			}

			job := rival.Mutex("job")
			Eventually(t, "the rival finds a guard", func() bool {
				var guard *redlock.GuardError
				WantKeptOut(t, lease, func(ctx context.Context) (*redlock.Lease, error) {
					won, err := job.TryLock(ctx)
					errors.As(err, &guard)
					return won, err
				}, redlock.ErrNoQuorum)
				return guard != nil
			})
			WantAfter(t, Lock(t, job), lease)
		})
	})
}

// The guard is far longer than the test, so only a roll call can end one.
func TestSlotThatMovesWholeKeepsItsLeasesAndGrantsAgainSoon(t *testing.T) {
	t.Parallel()
	SideBySide(t, slotMoves, func(t *testing.T, m slotMove) {
		config := redlock.Config{RestartGuard: DefaultTTL, TTL: LongSpan}
		g, group, heir := startShards(t, m.needs, config)
		holder, rival := g.Client(config), g.Client(config)
		AwaitRemembered(t, holder)
		AwaitRemembered(t, rival)
		lease := Lock(t, holder.Mutex("job"))

		Must(t, m.move(group, homeSlot, heir))
		moved := time.Now()
		Unlock(t, Lock(t, rival.Mutex("other")))
		t.Log("the first grant after the move took", time.Since(moved))
		WantSpan(t, "the pause", time.Since(moved), 0, Pause+ShortSpan) // About Pause on a quiet machine.

		AwaitKeptOut(t, lease, rival.Mutex("job").TryLock)
		AwaitRenewal(t, lease, moved.Add(Validity(config.RestartGuard))) // Only the new shard can give it that.
		Unlock(t, lease)
		WantRising(t, lease, Lock(t, rival.Mutex("job")))
	})
}
