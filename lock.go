package redlock

// What every kind of lock has in common: its options, its description, and the calls on it.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// Option changes how a lock is acquired and held. If two set the same thing, the later
// one wins. A bad value fails the lock's calls with [ErrInvalid].
type Option func(*options)

type options struct {
	terms   claim.Terms
	wait    time.Duration
	bounded bool // Wait applies.
	label   string
	weight  int
}

// WithTTL sets how long the lock stays taken after its holder dies. The lease is renewed
// every third of ttl, or of RestartGuard if that is shorter, until Unlock.
func WithTTL(ttl time.Duration) Option {
	return func(o *options) { o.terms.TTL, o.terms.Fixed = ttl, false }
}

// WithFixedTTL makes the lease end after ttl, unless [Lease.Extend] lengthens it.
func WithFixedTTL(ttl time.Duration) Option {
	return func(o *options) { o.terms.TTL, o.terms.Fixed = ttl, true }
}

// WithWait bounds the wait for the lock, and not the work under it. With zero
// or less, every call behaves like TryLock.
func WithWait(wait time.Duration) Option {
	return func(o *options) { o.wait, o.bounded = wait, true }
}

// WithMinHold keeps the lock taken for that long from the grant, even past
// Unlock or the holder's exit, so that a job started on many hosts runs once.
// Nodes that lose their data keep the hold only for RestartGuard.
func WithMinHold(hold time.Duration) Option {
	return func(o *options) { o.terms.MinHold = hold }
}

// WithMaxHold limits how long the lease lasts from the grant. Neither renewal nor Extend
// can pass that limit. Zero means no limit.
func WithMaxHold(hold time.Duration) Option {
	return func(o *options) { o.terms.MaxHold = hold }
}

// WithLabel sets what [Client.Inspect] shows of the holder, such as a request
// id. The default is the host's name and the process id.
func WithLabel(label string) Option {
	return func(o *options) { o.label = label }
}

// WithWeight makes each call on a semaphore take n permits, all or none. Waiters are
// still served in order, so a heavy one is not starved by light ones. It must be from
// 1 to the semaphore's size, and 1 for any other kind of lock.
func WithWeight(n int) Option {
	return func(o *options) { o.weight = n }
}

func (o *options) check() error {
	err := cmp.Or(checkSpan("the TTL", o.terms.TTL), checkText("the label", o.label))
	if o.terms.MaxHold != 0 {
		err = cmp.Or(err, checkSpan("the maximum hold", o.terms.MaxHold))
	}
	if o.terms.MinHold < 0 || o.terms.MinHold > MaxTTL {
		err = cmp.Or(err, invalid("the minimum hold is %v, and must be from 0 to a year", o.terms.MinHold))
	}
	return err
}

func defaultLabel() string {
	host, _ := os.Hostname() // The pid alone still says something.
	return fmt.Sprintf("%s:%d", host, os.Getpid())
}

// lock describes a lock. It is constant once it is in use.
type lock struct {
	client *Client
	part   *partition
	options
	kind       wire.Kind
	name       string      // For people.
	names      []string    // Sorted and distinct.
	line       string      // The same for calls that queue behind each other in this client.
	bucket     wire.Bucket // The name's, or manyBuckets.
	permits    int         // A semaphore's.
	proclaimed string      // A campaign's value.
	version    uint64      // How often Proclaim has changed it.
	err        error       // Why every call is invalid.
}

// set describes a lock on names, which it keeps and may reorder.
func (l *lock) set(c *Client, kind wire.Kind, opts []Option, names ...string) {
	*l = lock{client: c, part: c.partitions[0], kind: kind, options: options{label: c.label, weight: 1}}
	l.terms = claim.Terms{TTL: c.config.TTL, Guard: c.config.RestartGuard}
	for _, opt := range opts {
		if opt != nil {
			opt(&l.options)
		}
	}
	l.terms.Validity = c.validity(l.terms.FirstLife())
	l.err = cmp.Or(l.setNames(names), l.check())
	if kind != wire.Semaphore && l.weight != 1 {
		l.err = cmp.Or(l.err, invalid("the weight is %d, but only a semaphore has a weight", l.weight))
	}
}

func (l *lock) setNames(names []string) (err error) {
	slices.Sort(names)
	l.names = slices.Compact(names)
	if len(l.names) == 0 || len(l.names) > MaxNames {
		return invalid("there are %d names, and there must be 1 to %d", len(l.names), MaxNames)
	}
	l.name, l.line, l.bucket = l.names[0], l.names[0], wire.BucketOf(l.names[0])
	for _, name := range l.names {
		if err := checkName(name); err != nil {
			l.name = name
			return err
		}
	}
	if len(l.names) > 1 {
		const shown = 3
		l.name = strings.Join(l.names[:min(shown, len(l.names))], ", ")
		if len(l.names) > shown {
			l.name += fmt.Sprintf(" and %d more", len(l.names)-shown)
		}
		l.line, l.bucket = wire.Digest(l.names), manyBuckets
	}
	l.part, err = l.client.partitionOf(l.names)
	return err
}

func checkName(name string) error {
	switch {
	case name == "":
		return invalid("the name is empty")
	case strings.HasPrefix(name, wire.Reserved):
		return invalid("names that begin with %q are reserved", wire.Reserved)
	}
	return checkText("the name", name)
}

// value returns what an attempt at l writes.
func (l *lock) value(owner wire.Owner, win claim.Win) wire.Value {
	return wire.Value{
		Kind: l.kind, Owner: owner, Fence: win.Fence, Since: win.Since, Version: l.version,
		Weight: int32(l.weight), Size: int32(l.permits), Proclaimed: l.proclaimed, Label: l.label,
	}
}

// firstLife is what an acquire asks for.
func (l *lock) firstLife() time.Duration { return max(l.terms.FirstLife(), l.terms.MinHold) }

// takesHandOff reports whether a release may give the key straight to a waiter for l. It
// may if a waiter that freezes in line then costs no more than a holder that dies.
func (l *lock) takesHandOff() bool { return l.kind != wire.Multi && l.firstLife() <= l.terms.Guard }

// acquire is Lock if wait is set, and else TryLock.
func (l *lock) acquire(ctx context.Context, wait bool) (*Lease, error) {
	if err := l.usable(ctx); err != nil {
		return nil, failed("lock", l.name, err)
	}
	wait = wait && (!l.bounded || l.wait > 0)
	if lease, err := l.reenter(ctx, wait); lease != nil || err != nil {
		return lease, failed("lock", l.name, err)
	}
	if !wait {
		return l.run(ctx, "lock", (*call).try)
	}
	return l.run(ctx, "lock", (*call).wait)
}

func (l *lock) usable(ctx context.Context) error {
	switch {
	case l.err != nil:
		return l.err
	case l.client.closed():
		return ErrClosed
	case ctx.Err() != nil:
		return contextError(ctx)
	}
	return nil
}

// run acquires l by the given strategy. On error nothing is held.
func (l *lock) run(ctx context.Context, op string, strategy func(*call, context.Context) error) (*Lease, error) {
	now := l.client.now()
	if err := checkClock(now); err != nil {
		return nil, failed(op, l.name, err)
	}
	done := l.observeAcquire(ctx)
	var lease *Lease
	var fence uint64
	now, err := l.part.awaitRoom(ctx, now)
	if err == nil {
		lease, err = newCall(ctx, l, now).run(ctx, strategy)
	}
	if err = failed(op, l.name, err); err == nil {
		fence = lease.Fence()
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
	parent, unlink := context.WithCancel(ctx)
	defer unlink()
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
	held, _ := lease.watch(parent)
	return fn(held, lease)
}
