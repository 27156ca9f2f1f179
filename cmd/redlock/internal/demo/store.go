package demo

// The resource under the lock. Reading and writing are separate steps, so only
// the lock and its fence keep the count right.

import (
	"context"
	"sync"
)

type store struct {
	// stale reports whether a write must be refused, given the highest fence seen.
	stale func(fence, highest uint64) bool

	mu      sync.Mutex
	left    int
	newest  visitor       // Who has shown the highest fence.
	written chan struct{} // Closed and replaced at each write.
}

type visitor struct {
	name  string
	fence uint64
}

func newStore(stock int) *store {
	return &store{
		stale:   func(fence, highest uint64) bool { return fence < highest },
		left:    stock,
		written: make(chan struct{}),
	}
}

// read notes the fence too: a late write must not slip in between a newer
// holder's read and its write.
func (s *store) read(name string, fence uint64) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fence > s.newest.fence {
		s.newest = visitor{name, fence}
	}
	return s.left
}

func (s *store) write(fence uint64, left int) (accepted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stale(fence, s.newest.fence) {
		return false
	}
	s.left = left
	close(s.written)
	s.written = make(chan struct{})
	return true
}

// awaitSale returns the newest holder once fewer than stock are left, or false
// if ctx ends first.
func (s *store) awaitSale(ctx context.Context, stock int) (visitor, bool) {
	for {
		s.mu.Lock()
		newest, left, written := s.newest, s.left, s.written
		s.mu.Unlock()
		if left < stock {
			return newest, true
		}
		select {
		case <-written:
		case <-ctx.Done():
			return visitor{}, false
		}
	}
}
