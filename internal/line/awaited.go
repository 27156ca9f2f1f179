package line

// The heads that the nodes have refused, whose names are looked at in turn.

import (
	"container/list"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

// A name whose release would be announced is looked at only in case that message is lost. The
// more names there are, the less often.
const lookPerName, rarestLook = 15 * time.Millisecond, 3 * time.Second

// Awaited is safe for concurrent use. Its zero value is ready.
type Awaited struct {
	count atomic.Int64

	mu      sync.Mutex
	waits   list.List        // The next to be looked at first.
	files   map[string]*file // By name.
	filed   int              // How many waits they have.
	looking bool
}

// Head is one caller's entry in Awaited.
type Head struct {
	Signal chan<- struct{} // Constant.

	changed atomic.Bool
	added   bool // Only its own goroutine uses it.

	// Guarded by Awaited.mu.
	element *list.Element // Nil unless its name is looked at for it.
	filed   *Wait         // Its wait, if that is in a file.
	index   int           // In that file.
}

// Wait is a head, the name that keeps it waiting, and its owner in that name's queue.
type Wait struct {
	*Head
	Name  string
	Owner wire.Owner
	// Silent is the monotonic time from which the name may become free with no message.
	Silent time.Duration
	// InFile says that it cannot be granted before the older waits for that name that say so too.
	// Of all those, only the oldest is looked at, and the others trail it.
	InFile bool
	lookAt time.Duration
}

// Wake tells h's caller that its name is worth asking for.
func (h *Head) Wake() {
	h.changed.Store(true)
	node.Nudge(h.Signal)
}

// Woken reports, once, that Wake has been called.
func (h *Head) Woken() bool { return h.changed.Swap(false) }

// Len counts the heads that are looked at.
func (w *Awaited) Len() int { return int(w.count.Load()) }

// Add enters a wait, in place of any that its head has. If it trails another, Add returns how many
// do, for all names. If nobody looks at the names yet, it reports that the caller must, by calling Due.
func (w *Awaited) Add(wait *Wait, now time.Duration) (trailing int, start bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unfile(wait.Head)
	if wait.InFile && w.file(wait) {
		w.unlist(wait.Head)
		trailing = w.filed - len(w.files)
	} else {
		w.list(wait)
		wait.lookAt = now + rand.N(w.lookPause())
	}
	wait.added, start, w.looking = true, !w.looking, true
	return trailing, start
}

func (w *Awaited) list(wait *Wait) {
	if wait.element == nil {
		wait.element = w.waits.PushBack(nil)
		w.count.Add(1)
	}
	wait.element.Value = wait
}

func (w *Awaited) unlist(h *Head) {
	if h.element != nil {
		w.waits.Remove(h.element)
		w.count.Add(-1)
		h.element = nil
	}
}

func (w *Awaited) lookPause() time.Duration {
	return min(time.Duration(w.Len())*lookPerName, rarestLook)
}

// Remove takes h out, if it is there. Like Add, it is for the head's own goroutine.
func (w *Awaited) Remove(h *Head) {
	if h.added {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.unfile(h)
		w.unlist(h)
		h.added = false
	}
}

// Due returns up to limit waits to look at. Once there are none at all, the looks must stop.
func (w *Awaited) Due(now time.Duration, limit int) (due []*Wait, goOn bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for left := w.waits.Len(); left > 0 && len(due) < limit; left-- {
		if wait, _ := w.waits.Front().Value.(*Wait); min(wait.lookAt, wait.Silent) <= now {
			due, wait.lookAt = append(due, wait), now+w.lookPause()
		}
		w.waits.MoveToBack(w.waits.Front())
	}
	w.looking = w.waits.Len() > 0
	return due, w.looking
}
