package line

// The waits for one name that can only be granted one after another.

import "container/heap"

// file is a heap by arrival.
type file []*Wait

// file adds wait to its name's, and reports whether it trails another.
func (w *Awaited) file(wait *Wait) (trails bool) {
	f := w.files[wait.Name]
	if f == nil {
		if f = new(file); w.files == nil {
			w.files = map[string]*file{}
		}
		w.files[wait.Name] = f
	} else if first := (*f)[0]; wait.before(first) {
		w.unlist(first.Head)
	}
	heap.Push(f, wait)
	wait.filed, w.filed = wait, w.filed+1
	return (*f)[0] != wait
}

// unfile takes h out of its file, if it is in one. The oldest that is left is looked at from then on.
func (w *Awaited) unfile(h *Head) {
	if h.filed == nil {
		return
	}
	f := w.files[h.filed.Name]
	if heap.Remove(f, h.index); f.Len() == 0 {
		delete(w.files, h.filed.Name)
	} else {
		w.list((*f)[0])
	}
	h.filed, w.filed = nil, w.filed-1
}

// WakeTrailers wakes the heads that nobody looks for.
func (w *Awaited) WakeTrailers() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, f := range w.files {
		for _, wait := range (*f)[1:] {
			wait.Wake()
		}
	}
}

func (w *Wait) before(other *Wait) bool { return w.Owner.Arrival < other.Owner.Arrival }

func (f file) Len() int           { return len(f) }
func (f file) Less(i, j int) bool { return f[i].before(f[j]) }

func (f file) Swap(i, j int) {
	f[i], f[j] = f[j], f[i]
	f[i].index, f[j].index = i, j
}

func (f *file) Push(x any) {
	wait, _ := x.(*Wait)
	wait.index = len(*f)
	*f = append(*f, wait)
}

func (f *file) Pop() any {
	last := len(*f) - 1
	(*f)[last] = nil
	*f = (*f)[:last]
	return nil
}
