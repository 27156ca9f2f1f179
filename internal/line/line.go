// Package line orders one client's callers for a lock, so that the nodes see only
// those that could be granted next: the heads. The rest follow, and cost the nodes nothing.
package line

import (
	"container/heap"
	"sync"

	"github.com/redlock/redlock/internal/node"
)

// Key is the same for the callers that wait behind each other.
type Key struct {
	Names string
	// MoreHeads is how many may ask the nodes beside the first.
	MoreHeads int
	// Readers is set for callers that can share one grant, and says on what terms.
	Readers Readers
}

// Readers are the terms on which callers share a grant.
type Readers struct {
	Label string
	TTL   int64
	Alone uint64 // If not 0, it keeps the caller in a line of its own.
}

// Position is where a caller stands.
type Position uint8

// The positions.
const (
	Following Position = iota + 1
	Heading
	Chosen  // It is about to be given a share of a head's grant.
	Sharing // It has that share, and has left the line.
)

// Place is one caller's. Its exported fields are constant while it is in a line,
// and the others are guarded by Lines.mu. S is a share of a grant.
type Place[S any] struct {
	Key     Key
	Arrival uint64
	Signal  chan<- struct{} // Nudged when the Position changes.

	line     *line[S] // It is valid while the place heads it.
	position Position
	index    int // Among the followers.
	share    S
	// queued is closed once a new head has queued on the nodes. The head before it
	// waits for that, or its release could pass the lock to a younger ticket.
	queued chan struct{}
}

// Lines is safe for concurrent use. Its zero value is ready.
type Lines[S any] struct {
	mu    sync.Mutex
	lines map[Key]*line[S]
	spare []*line[S] // Most lines last for one call.
}

// line exists while it has a head.
type line[S any] struct {
	heads     int
	followers followers[S]
	obstacle  error // What keeps the heads waiting, once that is known.
}

// Join puts p in its line.
func (ls *Lines[S]) Join(p *Place[S]) Position {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.lines[p.Key]
	if l == nil {
		l = ls.open(p.Key)
	}
	if p.line = l; l.heads <= p.Key.MoreHeads {
		l.heads, p.position = l.heads+1, Heading
	} else {
		p.position = Following
		heap.Push(&l.followers, p)
	}
	return p.position
}

func (ls *Lines[S]) open(key Key) (l *line[S]) {
	if last := len(ls.spare) - 1; last >= 0 {
		l, ls.spare = ls.spare[last], ls.spare[:last]
	} else if l = new(line[S]); ls.lines == nil {
		ls.lines = map[Key]*line[S]{}
	}
	ls.lines[key] = l
	return l
}

func (ls *Lines[S]) close(key Key, l *line[S]) {
	const maxSpare = 4096
	if delete(ls.lines, key); len(ls.spare) < maxSpare {
		*l = line[S]{}
		ls.spare = append(ls.spare, l)
	}
}

// State is what a caller needs to know of its place.
type State[S any] struct {
	Position Position
	Share    S     // If it is Sharing.
	Obstacle error // What keeps its line waiting, if that is known.
}

// Look returns the state of p. If it is to give up and is still Following, it is taken out.
func (ls *Lines[S]) Look(p *Place[S], giveUp bool) State[S] {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	state := State[S]{Position: p.position, Share: p.share}
	if l := ls.lines[p.Key]; l != nil {
		if state.Obstacle = l.obstacle; giveUp && p.position == Following {
			heap.Remove(&l.followers, p.index)
		}
	}
	return state
}

// SetObstacle records why a head waits, for its followers' errors.
func (ls *Lines[S]) SetObstacle(head *Place[S], obstacle error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	head.line.obstacle = obstacle
}

// Awaited reports that the head before this one is waiting for it to queue.
// Like Queued, it is for the head's own goroutine.
func (p *Place[S]) Awaited() bool { return p.queued != nil }

// Queued lets the head before this one go on.
func (p *Place[S]) Queued() {
	if p.queued != nil {
		close(p.queued)
		p.queued = nil
	}
}

// Share gives a share of head's grant to each follower that arrived before that
// time. Divide makes the shares, and is called with no lock held.
func (ls *Lines[S]) Share(head *Place[S], before uint64, divide func(count int) []S) {
	var chosen []*Place[S]
	ls.mu.Lock()
	for l := head.line; len(l.followers) > 0 && l.followers[0].Arrival < before; {
		chosen = append(chosen, l.next(Chosen))
	}
	ls.mu.Unlock()
	if len(chosen) == 0 {
		return
	}
	shares := divide(len(chosen))
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for i, p := range chosen {
		p.position, p.share = Sharing, shares[i]
		node.Nudge(p.Signal)
	}
}

// Leave takes a head out of its line. Granted is the obstacle from now on, if the head
// has the lock; it then returns only once its successor has queued.
func (ls *Lines[S]) Leave(head *Place[S], granted error) {
	var queued chan struct{}
	ls.mu.Lock()
	l := head.line
	if granted != nil {
		l.obstacle = granted
	}
	if len(l.followers) == 0 {
		head.Queued()
		if l.heads--; l.heads == 0 {
			ls.close(head.Key, l)
		}
	} else {
		next := l.next(Heading)
		if next.queued = head.queued; granted != nil { // A head that never queued passes the wait on.
			queued = make(chan struct{})
			next.queued = queued
		}
		node.Nudge(next.Signal)
	}
	ls.mu.Unlock()
	if queued != nil {
		<-queued
	}
}

func (l *line[S]) next(to Position) *Place[S] {
	next := l.followers[0]
	heap.Pop(&l.followers)
	next.position = to
	return next
}

// followers is a heap by arrival.
type followers[S any] []*Place[S]

func (f followers[S]) Len() int           { return len(f) }
func (f followers[S]) Less(i, j int) bool { return f[i].Arrival < f[j].Arrival }

func (f followers[S]) Swap(i, j int) {
	f[i], f[j] = f[j], f[i]
	f[i].index, f[j].index = i, j
}

func (f *followers[S]) Push(x any) {
	p, _ := x.(*Place[S])
	p.index = len(*f)
	*f = append(*f, p)
}

func (f *followers[S]) Pop() any {
	last := len(*f) - 1
	(*f)[last] = nil
	*f = (*f)[:last]
	return nil
}
