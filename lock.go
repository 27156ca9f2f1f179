package redlock

// What every kind of lock has in common: its description, and the calls on it.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// lock describes a lock. It is immutable once it is set.
type lock struct {
	client *Client
	*scope
	options
	kind     kindCode
	permits  int    // A semaphore's.
	proposal string // A campaign's value.
	err      error  // Why every call is invalid.
}

// scope is the names that a lock covers.
type scope struct {
	name  string   // For people.
	names []string // Sorted and distinct.
	target
	id [1]string // The one name, for which it also backs names, or a digest of several.
}

// line is the same for calls that queue behind each other in this client.
func (s *scope) line() string { return s.id[0] }

// set describes a lock on names, using s as its scope.
func (l *lock) set(c *Client, s *scope, kind kindCode, opts []Option, names ...string) {
	*l = lock{client: c, scope: s, kind: kind, options: options{ttl: c.config.TTL, label: c.label}}
	for _, opt := range opts {
		if opt != nil {
			opt(&l.options)
		}
	}
	l.err = cmp.Or(s.set(c.config.Prefix, names), l.check())
	s.small = s.small && len(l.label) <= 256 && kind != codeElection
}

func (s *scope) set(prefix string, names []string) error {
	s.names = append(s.id[:0], names...)
	slices.Sort(s.names)
	s.names = slices.Compact(s.names)
	if len(s.names) == 0 || len(s.names) > MaxNames {
		return invalid("there are %d names, and there must be 1 to %d", len(s.names), MaxNames)
	}
	s.name, s.id[0] = s.names[0], s.names[0]
	for _, name := range s.names {
		if err := checkName(name); err != nil {
			s.name = name
			return err
		}
	}
	if len(s.names) > 1 {
		const shown = 3
		s.name = strings.Join(s.names[:min(shown, len(s.names))], ", ")
		if len(s.names) > shown {
			s.name += fmt.Sprintf(" and %d more", len(s.names)-shown)
		}
		s.id[0] = digestNames(s.names)
	}
	s.target.set(prefix, s.names...)
	return nil
}

func checkName(name string) error {
	switch {
	case name == "":
		return invalid("the name is empty")
	case strings.HasPrefix(name, reserved):
		return invalid("names that begin with %q are reserved", reserved)
	}
	return checkText("the name", name)
}

// tries reports whether the options turn every call into a TryLock.
func (l *lock) tries() bool { return l.bounded && l.wait <= 0 }

// acquire is Lock if wait is set, and else TryLock.
func (l *lock) acquire(ctx context.Context, wait bool) (*Lease, error) {
	if err := l.usable(ctx); err != nil {
		return nil, failed("lock", l.name, err)
	}
	if lease, err := l.reenter(ctx); lease != nil || err != nil {
		return lease, failed("lock", l.name, err)
	}
	if !wait || l.tries() {
		return l.run(ctx, "lock", (*acquisition).try)
	}
	return l.run(ctx, "lock", (*acquisition).wait)
}

func (l *lock) usable(ctx context.Context) error {
	switch {
	case l.err != nil:
		return l.err
	case l.client.closed.Load():
		return ErrClosed
	case ctx.Err() != nil:
		return contextError(ctx)
	}
	return nil
}

// run acquires l by the given strategy. On error nothing is held.
func (l *lock) run(ctx context.Context, op string, strategy func(*acquisition, context.Context) error) (*Lease, error) {
	done := l.observeAcquire(ctx)
	a := newAcquisition(ctx, l)
	err := ErrClosed
	if l.client.enter() {
		if err = strategy(a, ctx); err != nil {
			a.withdraw()
		}
		l.client.busy.Done()
	}
	var lease *Lease
	var fence uint64
	if err = failed(op, l.name, err); err == nil {
		lease, fence = &a.claim.first, a.claim.fence
	}
	if done != nil {
		done(fence, err)
	}
	return lease, err
}

// do holds l until fn returns or panics.
func (l *lock) do(ctx context.Context, fn func(context.Context, *Lease) error) (err error) {
	if fn == nil {
		return failed("lock", l.name, invalid("the function is nil"))
	}
	lease, err := l.acquire(ctx, true)
	if err != nil {
		return err
	}
	defer func() {
		switch unlockErr := lease.Unlock(ctx); {
		case unlockErr == nil:
		case !errors.Is(unlockErr, ErrLost):
			l.client.config.Logger.Warn("redlock: the lock was not released and will expire", "error", unlockErr)
		case err == nil:
			err = unlockErr
		default:
			err = fmt.Errorf("%w; %w", err, unlockErr)
		}
	}()

	return fn(lease.derive(ctx), lease)
}
