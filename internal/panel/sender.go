package panel

// Forming batches. One batch goes to all nodes. The next leaves when a majority
// has answered and the callers that this woke have run, or, so that a far link
// has several under way, after a millisecond or so. One that is large enough to be worth
// its writes leaves at once, so that the client and the servers work at the same time.

import (
	"runtime"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

// linger is how long requests gather behind a batch that is not decided.
const linger = time.Millisecond

// fairBatch is how many operations are worth a write and a call of their own.
const fairBatch = 32

// sweepEvery is how many names may be asked for between two sweeps of dead holders' records.
const sweepEvery = 256

// lastingRun is how many late batches tell overload from a short stall.
const lastingRun = 6

type sender struct {
	voters        []*voter.Voter
	now           func() claim.Instant
	wake          chan struct{}
	stopped       chan struct{}
	askForCheckIn chan<- struct{}
	door          door

	// Whoever has set sending owns these.
	taken   []*Request
	batches uint64

	mu        sync.Mutex
	queue     queue
	window    window
	sending   bool // Somebody is sending, or the goroutine has been told to.
	inFlight  int  // The weight of the batches that are not decided.
	lastSent  time.Time
	busyAt    time.Duration // When, monotonic, a batch was last decided with much work behind it, or late.
	busyRun   int           // How many such batches there were, each soon after the last.
	lastCount int           // How many requests the last batch had.
	timer     *time.Timer
	lingering bool
	closed    bool
	heldFor   use // That of the request at which new work is held.
	unswept   int
	label     string // That of the latest lock that has asked for a check-in.

	// By use.
	lastUsed     [locking + 1]claim.Instant
	checkedUntil [locking + 1]claim.Instant // New work needs no check-in before then.
}

func (s *sender) init(voters []*voter.Voter, settings *voter.Settings, timeout time.Duration, askForCheckIn chan<- struct{}) {
	s.askForCheckIn, s.busyAt = askForCheckIn, -claim.Never
	s.voters, s.now = voters, settings.Now
	s.wake, s.stopped = make(chan struct{}, 1), make(chan struct{})
	s.window = newWindow(timeout, s.now().Mono)
	s.timer = time.AfterFunc(claim.Never, s.endLinger)
}

// Submit queues r, and never waits for a node. It takes locks of r's Source and
// Listener and of others, so the caller must hold none.
func (p *Panel) Submit(r *Request) {
	s := &p.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.push(r)
	s.measureQueue()
	if s.sending || !s.due() {
		return
	}
	s.sending = true
	// A lone caller sends for itself, which saves waking the goroutine.
	if s.closed || s.inFlight == 0 && s.lastCount <= 1 && r.Urgency != Renewal {
		s.sendBatch()
		for s.closed && s.due() {
			s.sendBatch()
		}
		if s.sending = s.due(); !s.sending {
			return
		}
	}
	s.wake <- struct{}{}
}

// Overloaded reports that a majority is working through a backlog, and so explains
// why a request that began then has no answer.
func (p *Panel) Overloaded(began time.Duration) bool {
	now, s := p.settings.Now().Mono, &p.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	// A process that floods itself with calls is too busy to read the answers. Nodes that are silent soon fail the queue.
	flooded := s.busyAt == s.window.usedAt && s.queue.len() >= fullQueue || int64(now) < s.door.rushUntil.Load()
	return flooded || s.wasBusy(now) && (s.busyAt > began || s.busyRun >= lastingRun || s.inFlight+s.queue.len() > fairWindow/2)
}

func (s *sender) wasBusy(now time.Duration) bool {
	return s.busyAt > now-min(4*s.window.latency+100*time.Millisecond, s.window.slowest)
}

// Latency is how long a majority has lately taken to answer.
func (p *Panel) Latency() time.Duration {
	p.sender.mu.Lock()
	defer p.sender.mu.Unlock()
	return p.sender.window.latency
}

// room is how much more may go on the wire. Renewals may always fill one batch: the window
// also shrinks when it is this process that is slow, and sending less does not help then.
func (s *sender) room() int {
	if len(s.queue.renewals) > 0 {
		return max(s.window.size, node.MaxBatch) - s.inFlight
	}
	return s.window.size - s.inFlight
}

// due reports whether to send a batch now. If it is only too early, it sets the timer.
func (s *sender) due() bool {
	switch {
	case s.queue.len() == 0:
		return false
	case s.inFlight == 0 || s.closed:
		return true
	case s.room() < min(s.queue.len(), s.window.size/2, node.MaxBatch):
		return false // Batches that fill each small gap would stay small.
	}
	// While the servers have a queue, sending sooner only makes it longer.
	wait := linger + max(s.window.latency-s.window.roundTrip(), 0)/2 - time.Since(s.lastSent)
	awaited := s.queue.len() - len(s.queue.renewals)
	if wait <= 0 || s.queue.len() >= node.MaxBatch || awaited >= fairBatch*len(s.voters) {
		return true
	}
	if !s.lingering {
		s.lingering = true
		s.timer.Reset(wait)
	}
	return false
}

func (s *sender) endLinger() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lingering = false
	s.wakeIfDue()
}

func (s *sender) wakeIfDue() {
	if !s.sending && !s.closed && s.due() {
		s.sending = true
		s.wake <- struct{}{}
	}
}

func (s *sender) run() {
	defer close(s.stopped)
	for range s.wake {
		s.mu.Lock()
		// Callers that are ready to run join this batch. But every other goroutine runs first too,
		// which in a busy process can take longer than a lease has left.
		if len(s.queue.renewals) == 0 {
			s.mu.Unlock()
			runtime.Gosched()
			s.mu.Lock()
		}
		for more := false; more || s.due(); {
			// What a full batch leaves behind has waited long enough.
			more = s.sendBatch() && s.queue.len() > 0 && 2*s.inFlight <= s.window.size
		}
		s.sending = false
		s.mu.Unlock()
	}
}

// close follows that of the voters, which then fail whatever is sent to them.
func (s *sender) close() {
	s.mu.Lock()
	s.closed, s.queue.held = true, false
	s.timer.Stop()
	if !s.sending {
		s.sending = true
		s.wake <- struct{}{}
	}
	close(s.wake)
	s.mu.Unlock()
	<-s.stopped
}

// sendBatch sends the front of the queue, releasing s.mu meanwhile, and reports
// whether it left anything behind.
func (s *sender) sendBatch() (overflowed bool) {
	now, began := s.now(), time.Now()
	weight := s.take(now)
	overflowed = s.queue.len() > 0
	if weight == 0 {
		return overflowed
	}
	s.inFlight, s.lastSent, s.lastCount = s.inFlight+weight, began, len(s.taken)
	s.mu.Unlock()
	awaited := s.send(now, began, func() { s.decided(now, weight) })
	s.mu.Lock()
	if !awaited {
		s.inFlight -= weight
	}
	return overflowed
}

// take moves one batch from the queue to s.taken, and returns its weight. When
// there is more work than that, it drops the new work whose answer would come too
// late: the caller is left to time out, and the nodes are spared a grant and its release.
func (s *sender) take(now claim.Instant) (weight int) {
	for ; s.unswept >= sweepEvery; s.unswept -= sweepEvery {
		s.queue.push(&newErrand(wire.Op{Verb: wire.Sweep}, claim.First(len(s.voters)), nil).Request)
	}
	if s.inFlight == 0 {
		s.window.resume(now.Mono)
	}
	for r := s.queue.peek(now.Mono); r != nil && (weight == 0 || weight+r.Weight() <= min(s.room(), node.MaxBatch)); r = s.queue.peek(now.Mono) {
		if !s.admit(r, now) {
			break
		}
		s.queue.pop(r)
		bounded := r.Urgency == NewWork && r.Deadline != 0
		if bounded {
			s.window.allow(r.Deadline - r.Began)
		}
		hopeless := bounded && r.isStale(now.Mono) && r.Deadline-now.Mono < 2*s.window.latency && s.queue.len() > 0
		if !hopeless && !r.abandoned.Load() {
			s.taken, weight = append(s.taken, r), weight+r.Weight()
			if r.Locks && r.Urgency != Renewal {
				s.unswept += len(r.Names)
			}
		} else if bounded {
			s.door.dropped(r, now.Mono)
		}
	}
	s.measureQueue()
	return weight
}

// admit notes what r does with the nodes, and reports whether it may leave now.
func (s *sender) admit(r *Request, now claim.Instant) bool {
	use := r.use()
	if s.lastUsed[use] = now; use != idle && !s.checkedUntil[use].After(now) && !s.closed {
		if node.Nudge(s.askForCheckIn); r.Locks {
			s.label = r.Value.Label
		}
		if r.Urgency < FollowUp {
			s.queue.held, s.heldFor = true, use
			return false
		}
	}
	return true
}

// useSince returns the most that has been done with the nodes since then, and a lock's label. If that
// is less than locking, the next lock waits for a check-in.
func (s *sender) useSince(then claim.Instant) (_ use, label string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastUsed[locking].Mono >= then.Mono && s.lastUsed[locking] != (claim.Instant{}) {
		return locking, s.label
	}
	if s.checkedUntil[locking] = (claim.Instant{}); s.queue.held {
		return s.heldFor, s.label
	}
	return idle, ""
}

// checked lets new work of that use, or a lesser one, leave until then.
func (s *sender) checked(u use, until claim.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; u > idle; u-- {
		s.checkedUntil[u] = until
	}
	s.queue.held = false
	s.wakeIfDue()
}

// prolong lets new work that may leave now do so until then too.
func (s *sender) prolong(until claim.Instant) {
	now := s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for u, old := range s.checkedUntil {
		if old.After(now) && until.After(old) {
			s.checkedUntil[u] = until
		}
	}
}

// isChecked reports whether new work of that use may leave now.
func (s *sender) isChecked(u use, now claim.Instant) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkedUntil[u].After(now)
}

// uncheck makes new work wait for the next check-in.
func (s *sender) uncheck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.checkedUntil[:])
}

// send hands those of s.taken that are still wanted to the voters, and reports
// whether decided will be called.
func (s *sender) send(now claim.Instant, began time.Time, decided func()) (awaited bool) {
	s.batches++
	wanted := s.taken[:0]
	requests := make([]*voter.Request, 0, len(s.taken))
	for _, r := range s.taken {
		if r.Batch = s.batches; !r.Source.Prepare(now) {
			continue
		}
		if r.Undoes {
			r.Cleanup = *r.Reached
		}
		wanted, requests = append(wanted, r), append(requests, &r.Request)
	}
	if len(wanted) > 0 {
		batch := voter.NewBatch(requests, len(s.voters), now, decided)
		awaited = batch.Undecided()
		var took claim.NodeSet
		for _, v := range s.voters {
			if v.Submit(batch, began) {
				took |= claim.Only(v.Index)
			}
		}
		for _, r := range wanted {
			if r.Reached != nil && !r.Undoes {
				*r.Reached |= took & r.To
			}
		}
	}
	clear(s.taken)
	s.taken = s.taken[:0]
	return awaited
}

func (s *sender) decided(sent claim.Instant, weight int) {
	now := s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.observe(sent.Mono, now.Mono, weight, s.inFlight+s.queue.len())
	if s.inFlight-weight+s.queue.len() > fairWindow/2 || s.window.wary && s.window.latency > s.window.budget/roundsInBudget {
		if s.busyRun++; !s.wasBusy(now.Mono) {
			s.busyRun = 1
		}
		s.busyAt = now.Mono
	}
	s.inFlight -= weight
	s.wakeIfDue()
}
