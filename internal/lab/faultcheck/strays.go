// A stray is one more client, with wrong settings, that keeps trying to lock. The
// correct clients must go on while it runs and after it has gone.

package faultcheck

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/hashslot"
	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/lab/history"
	"github.com/redlock/redlock/internal/wire"
)

const (
	// strayIndex is that of its computer. A run with strays has no guests.
	strayIndex = clients
	// strayName is locked by no correct client.
	strayName = "stray"
	// foreignNodes is how many servers a run has that only strays list.
	foreignNodes = 2
	// farGuard is "30h" typed for "30s". It is longer than any server has been up.
	farGuard = 30 * time.Hour
)

// deadAddrs are never dialled: see refuseDead.
var deadAddrs = []string{"127.0.0.1:1", "127.0.0.1:2"}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func refuseDead(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if slices.Contains(deadAddrs, addr) {
			return nil, errors.New("connection refused")
		}
		return dial(ctx, network, addr)
	}
}

var strayKinds = []*faultKind{
	straying("stray list", (*stray).wrongList),
	straying("stray guard", func(s *stray) error {
		s.settings.Guard, s.settings.Meddles = farGuard, true
		return nil
	}),
	straying("stray partitions", func(s *stray) error {
		s.settings.Partitions = max(s.run.plan.partitions, 1) + 2
		if s.run.plan.partitions > 1 && s.oneIn(2) {
			s.settings.Partitions = 1
		}
		s.settings.Meddles, s.mayWin = s.timing == noRestart, true
		return nil
	}),
}

// A timing is how a stray meets a restart, of nodes or of the correct clients.
type timing string

const (
	noRestart    timing = "with no restart"
	thenRestart  timing = "and then a restart"
	firstAtNodes timing = "first at restarted nodes"
	firstOfAll   timing = "before all other clients"
)

// A stray is one such fault, under way.
type stray struct {
	fault
	dice
	run      *run
	settings settings
	timing   timing
	detail   string // For the report, after the name of its kind.
	// mayWin says that it can lock by itself on nodes that have forgotten the others, and so shut them out for a time.
	mayWin bool
}

func straying(name string, mistake func(*stray) error) *faultKind {
	inflict := func(r *run, f fault, _ func()) error {
		s := &stray{fault: f, dice: dice{rand.New(rand.NewPCG(r.Seed, f.seed))}, run: r, settings: settings{Stray: true}}
		s.timing = []timing{noRestart, thenRestart, firstAtNodes, firstAtNodes, firstOfAll}[s.IntN(5)]
		if err := mistake(s); err != nil {
			return err
		}
		if s.mayWin && s.timing == firstOfAll { // No client could tell which of them is right.
			s.timing = firstAtNodes
		}
		return s.play()
	}
	return &faultKind{
		name: name, weight: 1, target: onAllLinks, reach: mostlyOneNode, longest: ms, inflict: inflict,
		is: undisturbed | changesSettings | forgets | restarts, alone: true, scope: loneMasters | allGroups,
	}
}

// wrongList keeps one node, which is one that restarts. The others are missing, or dead, or those of another service.
func (s *stray) wrongList() (err error) {
	s.settings.Nodes = s.nodes[:1]
	switch n := s.IntN(4); {
	case n == 0 && s.run.plan.nodes > 1:
		s.detail = " of one node"
	case n == 1:
		s.settings.Foreign, s.detail = deadAddrs, " with dead addresses"
	default:
		s.settings.Foreign, err = s.run.backend.foreignAddrs()
		s.mayWin = true
	}
	return err
}

func (s *stray) play() (err error) {
	r, cause, limit := s.run, s.kind.name+s.detail+", "+string(s.timing), afterLoss
	var stop func() error
	switch s.timing {
	case noRestart:
		stop, limit = s.start(), 0
	case thenRestart:
		stop = s.start()
		r.sleep(lull + s.upTo(interval))
		err = s.restartNodes()
	case firstAtNodes:
		// The others are away for up to two guards, so the stray is often the first that could lock.
		r.faultLinks(func(_, node int) bool { return slices.Contains(s.nodes, node) }, link.Partition, func() {
			err = s.restartNodes()
			stop = s.start()
			r.sleep(lull + s.upTo(afterLoss+guard))
		})
	case firstOfAll:
		for _, c := range r.clients {
			c.exit()
		}
		stop = s.start()
		r.sleep(afterRivalList)
		for _, c := range r.clients {
			err = errors.Join(err, c.beginLife(settings{}))
		}
	}
	if s.mayWin && s.timing != noRestart {
		cause, limit = cause+", able to lock", afterRivalList
	}
	if err == nil {
		r.expectRecovery(cause, max(limit, guard))
	}
	if err = errors.Join(err, stop()); err == nil {
		r.expectRecovery("the end of a "+s.kind.name, guard)
	}
	for _, g := range r.groups {
		err = errors.Join(err, g.Heal())
	}
	return err
}

// start runs the stray until stop: as one process, or as a loop of new ones. Each ends with Close, or each is killed.
// One with a longer guard is never killed: it may have a lease, so that guard would apply to every later loss of the run.
func (s *stray) start() (stop func() error) {
	c, lifetime, end := s.run.stray, time.Hour, s.run.stray.exit
	if s.settings.Guard == 0 && s.oneIn(3) {
		end = c.kill
	}
	if s.oneIn(2) {
		lifetime = lull + s.upTo(lull)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		var err error
		for err == nil && ctx.Err() == nil {
			if err = c.beginLife(s.settings); err == nil {
				sleep(ctx, lifetime)
				end()
			}
		}
		ended <- err
	}()
	return func() error {
		cancel()
		return <-ended
	}
}

// restartNodes restarts, in a group, the master on which clients compare their settings.
func (s *stray) restartNodes() error {
	var victims []node
	var masters []*cluster.Member
	for _, i := range s.nodes {
		if i < s.run.plan.plain {
			victims = append(victims, s.run.nodes[i])
			continue
		}
		places, _, _ := wire.Places("", 1) // Only a prefix can be wrong.
		master, err := s.run.groups[i-s.run.plan.plain].Master(hashslot.Of(places[0].Cluster))
		if err != nil {
			return err
		}
		victims, masters = append(victims, master), append(masters, master)
	}
	err := together(victims, node.Restart)
	for _, master := range masters {
		err = errors.Join(err, master.AwaitServing())
	}
	return err
}

var strayJobs = []job{{keepTrying, 60 * ms}}

// keepTrying also tries the names of the correct clients, if no assumption stands in the way of exclusion.
func keepTrying(w *worker) {
	name := strayName
	if w.Settings.Meddles && w.oneIn(2) {
		name = homeNames[w.IntN(clients)]
	}
	w.use(on(history.Mutex, name), trying(w.mutex(name).TryLock), w.upTo(20*ms))
}
