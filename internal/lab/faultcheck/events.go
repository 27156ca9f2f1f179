// Everyday operations that make nodes lose a grant without a restart. A holder's
// next renewal would hide most of them, so they happen while holders are cut off.

package faultcheck

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock"
)

// A step is one part of an event, on one node.
type step func(r *run, f fault, n node) error

// An event happens on each of a fault's nodes.
type event struct {
	prepare step // If set, it comes one wait before.
	strike  step
	undo    step // May be nil.
	// newcomer makes the rival a new process always, and not only half of the time.
	newcomer bool
	rival    *settings // Nil for the usual ones.
}

// unseenFor outlasts every lease of a holder that is cut off.
const unseenFor = guard

func (r *run) onAll(f fault, victims []node, do step) error {
	if do == nil {
		return nil
	}
	return together(victims, func(n node) error { return do(r, f, n) })
}

// inflict strikes while every client is cut off, and then lets one rival look first.
func (e event) inflict(r *run, f fault, wait func()) error {
	return r.withNodes(f, func(victims []node) error {
		return r.withSettings(f.clients[0], e.rival, func(rival *client) (err error) {
			if e.prepare != nil {
				if err := r.onAll(f, victims, e.prepare); err != nil {
					return err
				}
				wait()
			}
			r.faultLinks(f.cutsOff, link.Partition, func() {
				err = r.onAll(f, victims, e.strike)
				if err == nil && (e.newcomer || f.newcomer) {
					err = rival.restart(settings{})
				}
				for _, l := range rival.links {
					l.Heal()
				}
				time.Sleep(unseenFor)
			})
			return errors.Join(err, r.onAll(f, victims, e.undo))
		})
	})
}

func (f fault) cutsOff(_, _ int) bool { return !f.inTheOpen }

// of makes a step of a node's method.
func of(method func(node) error) step {
	return func(_ *run, _ fault, n node) error { return method(n) }
}

func command(name string, args ...string) step {
	return func(_ *run, _ fault, n node) error {
		_, err := n.Do(name, redis.Args{}.AddFlat(args)...)
		return err
	}
}

// deleting marks a step whose loss the holders that hear of it take for a deletion by hand.
func deleting(do step) step {
	return func(r *run, f fault, n node) error {
		defer r.ledger.markDeleted(r.ledger.clock.now())
		return do(r, f, n)
	}
}

func (e event) kind(k faultKind) *faultKind {
	k.weight, k.target, k.overrun, k.inflict = 1, onAllLinks, k.overrun+unseenFor, e.inflict
	if k.reach == nil {
		k.reach = mostNodes
	}
	if e.prepare == nil {
		k.longest = ms
	}
	return &k
}

var (
	flush = event{strike: command("FLUSHALL"), newcomer: true}.kind(faultKind{name: "flush", is: forgets})

	deleteKeys = event{strike: deleting(command("DEL", names...))}.kind(faultKind{name: "delete keys"})

	allowEviction = event{
		strike: deleting(func(r *run, f fault, n node) error {
			return errors.Join(command("CONFIG", "SET", "maxmemory-policy", "volatile-lru")(r, f, n), n.Evict())
		}),
		undo: command("CONFIG", "SET", "maxmemory-policy", "noeviction"),
	}.kind(faultKind{name: "allow eviction", suits: func(policy string) bool { return !evicts(policy) }})

	swapDatabases = event{prepare: useOtherDatabase, strike: command("SWAPDB", "0", "1")}.
			kind(faultKind{name: "swap databases", longest: 2 * guard, is: forgets})

	unsyncedReplica = event{prepare: of(node.StartSpare), strike: of(node.PromoteUnsynced), newcomer: true}.
			kind(faultKind{name: "promote an unsynced replica", longest: ms, is: forgets})

	resync = &faultKind{
		name: "resync", weight: 1, target: onAllLinks, reach: mostNodes, longest: 2 * guard, overrun: demotion + unseenFor,
		inflict: resyncUnderAPatientRival, is: forgets,
	}

	blankServer   = blanking("blank server", 0, of(node.StartSpare))
	examinedSpare = blanking("examined spare", aftermath, examineSpare)

	moveAddress = &faultKind{
		name: "move an address", weight: 1, target: onAllLinks, reach: mostNodes, longest: guard, overrun: oldMasterLasts,
		inflict: promoteBesideOld, is: forgets,
	}
)

const (
	// demotion is above the half second within which a resync may go unnoticed.
	demotion = 550 * ms
	// thinning outlasts the keys of the clients' own names.
	thinning = guard + 50*ms
	// oldMasterLasts outlasts the guard of the new one.
	oldMasterLasts = aftermath + lull
)

// useOtherDatabase gives database 1 a record that is as good as that of database 0.
func useOtherDatabase(r *run, _ fault, n node) error {
	return r.examine(settings{}.config([]string{"redis://" + n.Addr() + "/1"}))
}

// examineSpare starts one, looks at it under another address, and waits until the trial that this began is over.
func examineSpare(r *run, _ fault, n node) error {
	config := settings{}.config([]string{"spare.invalid:6379"})
	config.Dial = n.DialSpare
	if err := n.StartSpare(); err != nil {
		return err
	}
	defer time.Sleep(afterLoss)
	return r.examine(config)
}

// examine has a client vet its nodes, and leave.
func (r *run) examine(config redlock.Config) error {
	client, err := r.backend.connect(config)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout)
	defer cancel()
	_ = client.Ready(ctx) // A node that is guarded has been vetted too.
	return nil
}

// resyncUnderAPatientRival gives the rival a timeout that outlasts the demotion, or
// the silence alone would make it vet the nodes again.
func resyncUnderAPatientRival(r *run, f fault, wait func()) error {
	f.newcomer = false
	return event{
		prepare: of(node.StartReplica), strike: of(func(n node) error { return n.Resync(demotion) }),
		rival: &settings{NodeTimeout: 2 * demotion},
	}.inflict(r, f, wait)
}

// blanking makes a kind in which spares take addresses, once start has made them within that time. It first leaves
// the holders on the fault's nodes and one more, so that a rival finds a majority free once those nodes are blank.
// It avoids the faults that could make the other nodes look unused too.
func blanking(name string, takes time.Duration, start step) *faultKind {
	inflict := func(r *run, f fault, wait func()) (err error) {
		kept := f.outsider(len(r.nodes))
		r.faultLinks(func(client, node int) bool {
			return client != f.clients[0] && node != kept && !slices.Contains(f.nodes, node)
		}, link.Partition, func() {
			time.Sleep(thinning - min(takes, thinning))
			err = event{prepare: start, strike: of(node.Replace), newcomer: true}.inflict(r, f, wait)
		})
		return err
	}
	return &faultKind{
		name: name, weight: 1, target: onAllLinks, reach: shortOfAMajority, longest: ms, overrun: max(takes, thinning) + unseenFor,
		inflict: inflict, is: blanks, avoids: blanks | restarts | stepsNodes | changesSettings,
	}
}

// promoteBesideOld leaves the holders on the old masters, and brings a rival to the new ones.
func promoteBesideOld(r *run, f fault, wait func()) error {
	return r.withNodes(f, func(victims []node) error {
		if err := together(victims, node.StartReplica); err != nil {
			return err
		}
		wait()
		err := together(victims, node.PromoteBesideOld)
		for _, l := range r.clients[f.clients[0]].links {
			l.ResetConnections()
		}
		time.Sleep(oldMasterLasts)
		for _, n := range victims {
			n.StopOld()
		}
		return err
	})
}
