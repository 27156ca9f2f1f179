package node

// Finding the master of a group: a Sentinel group, or one hash slot of a Cluster.
//
// One member's word is not enough, since an old master that is cut off still thinks
// that it is the master. So a survey asks the group's judges, its Sentinels or its
// masters, and a majority must agree. Once any client has found a new master, no
// later survey can then confirm the old one.
//
// Nor is one member's word enough on who the judges are, since it may have forgotten
// the others. What a client knows of its group shrinks only when a majority agrees.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// The sorts of group.
const (
	SentinelGroup = "sentinel"
	ClusterGroup  = "cluster"
)

const (
	// justNow is how old a survey may be for a new connection. Partitions share it.
	justNow = 20 * time.Millisecond
	// leastGrace is how long a survey waits for its last answers once it has a verdict, at least.
	leastGrace = 100 * time.Millisecond
	// largestGroup is the most that a Cluster is made for.
	largestGroup = 1000
)

// master is a survey's verdict.
type master struct {
	Member
	surveyed moment // When the survey began.
	// alone says that every other master of its Cluster agrees, so none of them can still be serving the slot.
	alone bool
	view  *opinion // Its own, if it is in a Cluster.
	// tookOver says that it has won an election or been given slots since its Cluster was made.
	tookOver bool

	size int    // The number of Sentinels of which a majority named it, or 0 if its servers stood in for them.
	run  string // Its run_id, if the verdict rests on that.
	term string // See Conn.Term.
}

// group is what a Dialer knows of its members.
type group struct {
	running sync.WaitGroup

	mu        sync.Mutex
	isCluster bool
	lost      bool             // The latest search failed, so the next asks the replicas too.
	split     bool             // The latest survey that ended found two groups, so the next waits for all answers.
	failures  map[string]error // Those of the latest survey that ended.
	counted   int              // The judges that it found.
	latest    *survey
	life      context.Context // Of the surveys.
	end       context.CancelFunc

	kept   kept
	unused *time.Timer // Closes them.

	known   opinion           // From the latest survey in which a majority agreed, or else from the first.
	knownAt time.Time         // When that survey began.
	size    int               // Its number of Sentinels.
	claims  map[string]Member // What each member of a Cluster has last said of itself, by id.
	seed    streak

	most    int      // The most Sentinels that have answered one survey.
	servers []string // Those that the Sentinels named when a majority last agreed,
	noted   tally    // and their master's tally from before that.
	seen    tally    // The latest.
}

// survey is guarded by group.mu.
type survey struct {
	began     moment
	graceEnds time.Time // Zero until it has given a verdict.
	known     opinion
	counted   int
	asked     map[string]bool // True until the answer.
	pending   int
	redials   int
	opinions  []*opinion
	// strangers answered at a member's address, but no member knows them. The address may be another group's by now.
	strangers  []*opinion
	failures   map[string]error  // By address.
	runs       map[string]string // The run_id at each address, where Sentinels name one master differently.
	changed    chan struct{}     // Closed and replaced at each answer.
	seen       tally             // The group's, when it began.
	standIn    standIn
	leaseLasts time.Duration     // The Dialer's.
	rechecked  map[string]answer // Answers that are in already, by address.
	slowest    time.Duration     // How long its latest opinion took.
}

// Group returns the sort of group that the address leads to, as far as is known, or "".
func (d *Dialer) Group() string {
	d.group.mu.Lock()
	defer d.group.mu.Unlock()
	switch {
	case d.Address.MasterName != "":
		return SentinelGroup
	case d.group.isCluster || len(d.Address.More) > 0:
		return ClusterGroup
	}
	return ""
}

func (d *Dialer) foundCluster() {
	d.group.mu.Lock()
	defer d.group.mu.Unlock()
	d.group.isCluster = true
}

// Close ends the surveys. No other call may overlap or follow it.
func (d *Dialer) Close() {
	if g := &d.group; g.end != nil {
		g.end()
		g.running.Wait()
		g.unused.Stop()
		g.closeKept()
	}
}

// locate finds the master of slot by a survey that is at most that old. It waits a while
// for a slot that is moving, since most moves are short.
func (d *Dialer) locate(ctx context.Context, slot int, age time.Duration) (found master, err error) {
	g := &d.group
	for began, pause := time.Now(), backoff(2*justNow); ; age = justNow {
		var last *survey
		err = d.consult(ctx, age, func(s *survey) (err error) {
			if d.Address.MasterName != "" {
				found, err = s.sentinelsMaster(g, 1+len(d.Address.More))
			} else if found, err = s.slotsMaster(slot, g.claims); err != nil && s.isDown(slot) {
				err = shardDown{err}
			}
			last, found.surveyed, g.lost = s, s.began, err != nil && !isMoving(err)
			return cmp.Or(s.split(), err)
		})
		if err == nil && (found.view != nil || found.size > 0) {
			g.learn(last, found)
		}
		if !isMoving(err) || time.Since(began) > d.Timeout/3 || !pause.wait(ctx) {
			return found, err
		}
	}
}

// learn takes the group to be as a survey has found it in which a majority agreed. Nothing else makes the client forget.
func (g *group) learn(s *survey, found master) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.began.at.Before(g.knownAt) {
		return
	}
	g.known, g.knownAt, g.size = *s.fullest(), s.began.at, found.size
	g.most, g.servers, g.noted = min(g.most, found.size), s.servers(), tally{}
	if s.seen.addr == found.Addr {
		g.noted = s.seen
	}
	maps.DeleteFunc(g.claims, func(id string, _ Member) bool { _, known := g.known.member(id); return !known })
}

// consult calls decide at each answer of a survey, and returns its last word. Once that is
// a verdict, the other members have only a short time left in which to contradict it.
func (d *Dialer) consult(ctx context.Context, age time.Duration, decide func(*survey) error) error {
	g := &d.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.latest == nil || d.since(g.latest.began) > age {
		d.startSurvey()
	}
	for s := g.latest; ; {
		err := decide(s)
		decided := err == nil || isMoving(err) || IsIncurable(err)
		var wake <-chan time.Time
		var over bool
		if !decided {
			wake = d.redial(s)
			wake = cmp.Or(d.askServers(s), wake) // It is never the later one.
		} else if !g.split {
			left := d.graceLeft(s)
			wake, over = time.After(left), left <= 0
		}
		if s.pending == 0 || ctx.Err() != nil || over {
			if !decided {
				err = s.explain(err)
			}
			return err
		}
		changed := s.changed
		g.mu.Unlock()
		select {
		case <-changed:
		case <-wake:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
}

// graceLeft is how much longer a survey that has a verdict waits for its last answers. It needs group.mu.
func (d *Dialer) graceLeft(s *survey) time.Duration {
	if s.graceEnds.IsZero() {
		s.graceEnds = time.Now().Add(min(max(leastGrace, d.since(s.began)), d.Timeout/4))
	}
	left := time.Until(s.graceEnds)
	if d.Address.MasterName != "" || !slices.ContainsFunc(s.opinions, func(o *opinion) bool { return o.judges() == 1 }) {
		return left
	}
	// The only master of a Cluster is its own majority. Just a replica can contradict it, so each has longer, unless it was silent.
	for addr, awaited := range s.asked {
		if _, silent := errors.AsType[Silence](d.group.failures[addr]); awaited && !silent {
			return max(left, d.Timeout/2-time.Since(s.began.at))
		}
	}
	return left
}

// startSurvey needs group.mu.
func (d *Dialer) startSurvey() {
	g := &d.group
	if g.life == nil {
		g.life, g.end = context.WithCancel(context.Background())
		g.claims, g.unused = map[string]Member{}, time.AfterFunc(d.Keep, g.closeKept)
	}
	s := &survey{
		leaseLasts: d.LeaseLasts,
		began:      d.now(), known: g.known, counted: g.counted, asked: map[string]bool{}, failures: map[string]error{},
		runs: map[string]string{}, changed: make(chan struct{}), seen: g.seen,
	}
	recheck, replicasToo := d.planRecheck(g.latest), g.lost && d.Address.MasterName == ""
	if g.latest = s; recheck == nil {
		d.askAll(s, replicasToo)
		return
	}
	d.inquire(s, "the kept connections", func(ctx context.Context) func() {
		answers := recheck.run(ctx, d)
		return func() {
			if s.rechecked = answers; answers == nil {
				s.began = d.now()
			}
			for addr, a := range answers {
				d.keep(s, addr, a.conn)
			}
			d.askAll(s, replicasToo)
		}
	})
}

// askAll asks the members that are listed or known. It needs group.mu.
func (d *Dialer) askAll(s *survey, replicasToo bool) {
	for _, addr := range append([]string{d.Address.Addr}, d.Address.More...) {
		d.ask(s, addr, true)
	}
	for _, m := range s.known.members {
		if m.judge || replicasToo {
			d.ask(s, m.Addr, false)
		}
	}
}

// inquire runs question in the background, once for each address, and then what that returns under group.mu. It needs group.mu.
func (d *Dialer) inquire(s *survey, addr string, question func(context.Context) (note func())) {
	if _, asked := s.asked[addr]; asked || len(s.asked) >= largestGroup {
		return
	}
	g := &d.group
	s.asked[addr] = true
	s.pending++
	g.running.Go(func() {
		note := question(g.life)
		g.mu.Lock()
		defer g.mu.Unlock()
		s.asked[addr] = false
		note()
		if s.pending--; s.pending == 0 && len(s.opinions) > 0 {
			g.split, g.failures, g.counted = s.split() != nil, s.failures, s.fullest().judges()
			if len(g.known.members) == 0 {
				g.known = *s.fullest()
			}
		}
		close(s.changed)
		s.changed = make(chan struct{})
	})
}

// ask adds one member's opinion to s. It needs group.mu.
func (d *Dialer) ask(s *survey, addr string, listed bool) {
	o, rechecked := s.rechecked[addr]
	delete(s.rechecked, addr) // A redial must dial.
	d.inquire(s, addr, func(ctx context.Context) func() {
		if !rechecked {
			var err error
			if o, err = d.askMember(ctx, addr, nil); err != nil {
				return func() { s.failures[addr] = err }
			}
		}
		o.at, o.listed = addr, listed
		return func() {
			if s.slowest = time.Since(s.began.at); !rechecked {
				d.keep(s, addr, o.conn)
			}
			if addr == d.Address.Addr {
				d.group.seed.add(o.self)
			}
			if o.unshared != nil {
				s.failures[addr] = o.unshared
			}
			s.strangers = append(s.strangers, o.voices()...)
			d.admit(s)
		}
	})
}

// admit takes the opinions of members that are listed or known, and asks the members that they name.
func (d *Dialer) admit(s *survey) {
	isMember := func(o *opinion) bool {
		knows := func(other *opinion) bool { _, known := other.member(o.self); return known }
		return o.listed || knows(&s.known) || slices.ContainsFunc(s.opinions, knows)
	}
	for i := slices.IndexFunc(s.strangers, isMember); i >= 0; i = slices.IndexFunc(s.strangers, isMember) {
		o := s.strangers[i]
		s.opinions, s.strangers = append(s.opinions, o), slices.Delete(s.strangers, i, i+1)
		if d.Address.MasterName != "" {
			d.followSentinel(s, o)
		} else {
			d.followClusterMember(s, o)
		}
	}
}

// fullest is the opinion to remember. A listed member's comes first, so that the client
// follows an address that moves to another group, unless that member has yet to meet its peers.
func (s *survey) fullest() *opinion {
	rank := func(o *opinion) int {
		if o.listed && o.judges() > 1 {
			return largestGroup + o.judges()
		}
		return o.judges()
	}
	return slices.MaxFunc(s.opinions, func(a, b *opinion) int { return cmp.Compare(rank(a), rank(b)) })
}

// split returns an error if two listed members have no peer in common. A Sentinel that has yet to meet its peers has none.
func (s *survey) split() error {
	var first *opinion
	for _, o := range s.opinions {
		if self, _ := o.member(o.self); !o.listed || self.Role == "sentinel" && o.judges() == 1 {
			continue
		}
		first = cmp.Or(first, o)
		if !slices.ContainsFunc(o.members, func(m Member) bool { _, common := first.member(m.id); return common && m.id != "" }) {
			return Incurable(errors.New("its addresses belong to different groups: give each group as a node of its own"))
		}
	}
	return nil
}

// votes counts the members whose opinion is such, each once.
func (s *survey) votes(such func(*opinion) bool) int {
	ids := map[string]bool{}
	for _, o := range s.opinions {
		if such(o) {
			ids[o.self] = true
		}
	}
	return len(ids)
}

func (s *survey) answered(id string) bool {
	return slices.ContainsFunc(s.opinions, func(o *opinion) bool { return o.self == id })
}

// explain adds to err why members did not answer. If none did, waiting cures it only if it cures one of those causes.
func (s *survey) explain(err error) error {
	addrs := slices.Sorted(maps.Keys(s.failures))
	if len(addrs) == 0 {
		return err
	}
	curable := slices.ContainsFunc(addrs, func(addr string) bool { return !IsIncurable(s.failures[addr]) })
	if len(s.opinions) == 0 && s.pending == 0 && !curable {
		return s.failures[addrs[0]]
	}
	var causes []string
	for _, addr := range addrs[:min(len(addrs), 3)] {
		causes = append(causes, addr+": "+s.failures[addr].Error())
	}
	return fmt.Errorf("%w (%s)", err, strings.Join(causes, "; "))
}
