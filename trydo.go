package redlock

import (
	"context"
	"errors"
)

// TryDo is [Mutex.Do] without waiting. If somebody holds the lock or is ahead in line, it returns false
// and nil. Ran reports whether fn was called, so an [ErrHeld] that TryDo returns is never
// mistaken for a skipped run: it is fn's own, as from an inner lock.
func (m *Mutex) TryDo(ctx context.Context, fn func(context.Context, *Lease) error) (ran bool, err error) {
	try := m.lock
	try.Wait, try.Bounded = 0, true
	if fn == nil {
		return false, try.do(ctx, nil)
	}
	err = try.do(ctx, func(ctx context.Context, lease *Lease) error {
		ran = true
		return fn(ctx, lease)
	})
	// A call that ctx has cut short may name a rival that did not win either.
	if !ran && errors.Is(err, ErrHeld) && !errors.Is(err, ctx.Err()) {
		return false, nil
	}
	return ran, err
}
