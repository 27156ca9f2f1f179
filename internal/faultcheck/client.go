// A client process: it takes leases, watches them, and reports what it sees.
// The order of clock readings, calls and reports here is what keeps the judge
// from accusing a correct library, wherever the process is paused or killed.

package faultcheck

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/rpc"
	"os"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/history"
)

const (
	assignmentEnv = "REDLOCK_FAULTCHECK_CLIENT"
	// watchInterval is how often a holder looks at its lease.
	watchInterval = 5 * time.Millisecond
	// expiryGrain is the error in a node's expiry, with room to spare.
	expiryGrain = 3 * time.Millisecond
)

// An assignment is all that a client process is told.
type assignment struct {
	Client  int
	Process string
	Seed    uint64
	Clock   clock
	Nodes   []string
	Ledger  string
}

// BeClient returns at once unless Run started this process. Then it works as a
// client until it is killed.
func BeClient() {
	text := os.Getenv(assignmentEnv)
	if text == "" {
		return
	}
	var a assignment
	insist(json.Unmarshal([]byte(text), &a))
	ledger, err := rpc.Dial("tcp", a.Ledger)
	insist(err)
	client, err := redlock.New(clientConfig(a.Nodes))
	insist(err)
	for i, job := range jobs {
		w := &worker{assignment: a, name: fmt.Sprintf("%s/%d", a.Process, i), locks: client, ledger: ledger}
		stream := fnv.New64()
		stream.Write([]byte(w.name))
		w.Rand = rand.New(rand.NewPCG(a.Seed, stream.Sum64()))
		go func() {
			for {
				time.Sleep(w.upTo(job.rest))
				job.do(w)
			}
		}()
	}
	select {}
}

// insist ends the process, and with it the run, on an error that no fault excuses.
func insist(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// succeeded reports whether a lock call did, and insists that a failure is of a documented sort.
func succeeded(err error) bool {
	if !errors.Is(err, redlock.ErrHeld) && !errors.Is(err, redlock.ErrNoQuorum) && !errors.Is(err, redlock.ErrLost) &&
		!errors.Is(err, redlock.ErrNoLeader) && !errors.Is(err, context.DeadlineExceeded) {
		insist(err)
	}
	return err == nil
}

// A worker is one goroutine of a client, doing one job over and over.
type worker struct {
	assignment
	dice
	name   string
	locks  *redlock.Client
	ledger *rpc.Client
	serial int
}

func (w *worker) newID() string {
	w.serial++
	return fmt.Sprintf("%s/%d", w.name, w.serial)
}

// A lockCall is Lock or one of its like.
type lockCall func(context.Context) (*redlock.Lease, error)

// A holding is a lease and its record.
type holding struct {
	*worker
	lease  *redlock.Lease
	record history.Lease
}

// take makes a call, of which record says what is known beforehand, and returns
// nil if it fails. Some waits are cut short, to leave withdrawals in flight.
func (w *worker) take(record history.Lease, minHold time.Duration, call lockCall) *holding {
	wait := 3 * time.Second
	if w.oneIn(5) {
		wait = w.upTo(50 * time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	if record.ID == "" {
		record.ID = w.newID()
	}
	record.Client, record.Asked = w.Client, w.Clock.now()
	lease, err := call(ctx)
	if !succeeded(err) {
		return nil
	}
	record.Granted, record.Fence = w.Clock.now(), lease.Fence()
	if minHold > 0 {
		record.HeldUntil = record.Asked + minHold - expiryGrain
	}
	h := &holding{w, lease, record}
	h.look()
	h.report()
	return h
}

// look notes what the lease claims now, and reports whether that is to be valid.
func (h *holding) look() bool {
	until, now := h.lease.Until(), h.Clock.now()
	if h.lease.Err() != nil {
		return false
	}
	h.record.Seen, h.record.Promised = now, max(h.record.Promised, h.Clock.at(until))
	return true
}

func (h *holding) report() { insist(h.ledger.Call("Ledger.Lease", h.record, new(None))) }

// watch holds on for d, or until the lease is lost.
func (h *holding) watch(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(min(watchInterval, time.Until(end)))
		promised := h.record.Promised
		if !h.look() {
			return
		}
		if h.record.Promised > promised+time.Millisecond {
			h.report()
		}
	}
}

// update reads the lock's register, watches for d, and writes. Like careless
// code, it writes even if the lease was lost, and leaves the rest to the fence.
func (h *holding) update(d time.Duration) {
	access := Access{Write: history.Write{Name: h.record.Names[0], Lease: h.record.ID}, Fence: h.record.Fence}
	var version int
	insist(h.ledger.Call("Ledger.Access", access, &version))
	h.watch(d)
	if version != refusedVersion {
		access.Base, access.Writing = version, true
		insist(h.ledger.Call("Ledger.Access", access, &version))
	}
}

// giveUp reports the end of the lease before it comes about.
func (h *holding) giveUp() {
	h.look()
	h.record.GivenUp = h.Clock.now()
	h.report()
}

func (h *holding) unlock() {
	h.giveUp()
	succeeded(h.lease.Unlock(context.Background()))
}

func (h *holding) detach() {
	h.giveUp()
	handle, err := h.lease.Detach()
	if succeeded(err) {
		h.record.Detached = true
		h.report()
		insist(h.ledger.Call("Ledger.Offer", Handle{Lease: h.record.ID, Text: handle}, new(None)))
	}
}
