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

	"github.com/redlock/redlock/internal/call"
	"github.com/redlock/redlock/internal/claim"
	"github.com/redlock/redlock/internal/wire"
)

// Option changes how a lock is acquired and held. If two set the same thing, the later
// one wins. A bad value fails the lock's calls with [ErrInvalid].
type Option func(*call.Options)

// WithTTL sets how long the lock stays taken after its holder dies. The lease is renewed
// every third of ttl, or of RestartGuard if that is shorter, until Unlock.
func WithTTL(ttl time.Duration) Option {
	return func(o *call.Options) { o.Terms.TTL, o.Terms.Fixed = ttl, false }
}

// WithFixedTTL makes the lease end after ttl, unless [Lease.Extend] lengthens it.
func WithFixedTTL(ttl time.Duration) Option {
	return func(o *call.Options) { o.Terms.TTL, o.Terms.Fixed = ttl, true }
}

// WithWait bounds the wait for the lock, and not the work under it. With zero
// or less, every call behaves like TryLock.
func WithWait(wait time.Duration) Option {
	return func(o *call.Options) { o.Wait, o.Bounded = wait, true }
}

// WithMinHold keeps the lock taken for that long from the grant, even past
// Unlock or the holder's exit, so that a job started on many hosts runs once.
// Nodes that lose their data keep the hold only for RestartGuard.
func WithMinHold(hold time.Duration) Option {
	return func(o *call.Options) { o.Terms.MinHold = hold }
}

// WithMaxHold limits how long the lease lasts from the grant. Neither renewal nor Extend
// can pass that limit. Zero means no limit.
func WithMaxHold(hold time.Duration) Option {
	return func(o *call.Options) { o.Terms.MaxHold = hold }
}

// WithLabel sets what [Client.Inspect] shows of the holder, such as a request
// id. The default is the host's name and the process id.
func WithLabel(label string) Option {
	return func(o *call.Options) { o.Label = label }
}

// WithWeight makes each call on a semaphore take n permits, all or none. Waiters are
// still served in order, so a heavy one is not starved by light ones. It must be from
// 1 to the semaphore's size, and 1 for any other kind of lock.
func WithWeight(n int) Option {
	return func(o *call.Options) { o.Weight = n }
}

func checkOptions(o *call.Options) error {
	err := cmp.Or(checkSpan("the TTL", o.Terms.TTL), checkText("the label", o.Label))
	if o.Terms.MaxHold != 0 {
		err = cmp.Or(err, checkSpan("the maximum hold", o.Terms.MaxHold))
	}
	if o.Terms.MinHold < 0 || o.Terms.MinHold > MaxTTL {
		err = cmp.Or(err, call.Invalid("the minimum hold is %v, and must be from 0 to a year", o.Terms.MinHold))
	}
	return err
}

func defaultLabel() string {
	host, _ := os.Hostname() // The pid alone still says something.
	return fmt.Sprintf("%s:%d", host, os.Getpid())
}

// lock is a spec and its client.
type lock struct {
	call.Spec
	client    *Client
	partition *partition
}

// set describes a lock on names, which it keeps and may reorder.
func (l *lock) set(c *Client, kind wire.Kind, opts []Option, names ...string) {
	*l = lock{call.Spec{Engine: c.engine, Kind: kind, Options: c.options}, c, c.partitions[0]}
	for _, opt := range opts {
		if opt != nil {
			opt(&l.Options)
		}
	}
	l.Terms.Validity = c.engine.Validity(l.Terms.FirstLife())
	l.Err = cmp.Or(l.setNames(names), checkOptions(&l.Options))
	l.Part = l.partition.Partition
	if kind != wire.Semaphore && l.Weight != 1 {
		l.Err = cmp.Or(l.Err, call.Invalid("the weight is %d, but only a semaphore has a weight", l.Weight))
	}
}

func (l *lock) setNames(names []string) (err error) {
	slices.Sort(names)
	l.Names = slices.Compact(names)
	if len(l.Names) == 0 || len(l.Names) > MaxNames {
		return call.Invalid("there are %d names, and there must be 1 to %d", len(l.Names), MaxNames)
	}
	l.Name, l.Line, l.Bucket = l.Names[0], l.Names[0], wire.BucketOf(l.Names[0])
	for _, name := range l.Names {
		if err := checkName(name); err != nil {
			l.Name = name
			return err
		}
	}
	if len(l.Names) > 1 {
		const shown = 3
		l.Name = strings.Join(l.Names[:min(shown, len(l.Names))], ", ")
		if len(l.Names) > shown {
			l.Name += fmt.Sprintf(" and %d more", len(l.Names)-shown)
		}
		l.Line, l.Bucket = wire.Digest(l.Names), call.ManyBuckets
	}
	l.partition, err = l.client.partitionOf(l.Names)
	return err
}

func checkName(name string) error {
	switch {
	case name == "":
		return call.Invalid("the name is empty")
	case strings.HasPrefix(name, wire.Reserved):
		return call.Invalid("names that begin with %q are reserved", wire.Reserved)
	}
	return checkText("the name", name)
}

// acquire is Lock if wait is set, and else TryLock.
func (l *lock) acquire(ctx context.Context, wait bool) (*Lease, error) {
	if err := l.Usable(ctx); err != nil {
		return nil, failed("lock", l.Name, err)
	}
	wait = wait && (!l.Bounded || l.Wait > 0)
	if lease, err := l.Reenter(ctx, wait); lease != nil || err != nil {
		return (*Lease)(lease), failed("lock", l.Name, err)
	}
	return l.run(ctx, "lock", func(now claim.Instant) (*call.Lease, error) { return l.Take(ctx, now, wait) })
}

// run makes a call that asks the nodes, and tells the Observer. On error nothing is held.
func (l *lock) run(ctx context.Context, op string, ask func(now claim.Instant) (*call.Lease, error)) (*Lease, error) {
	now := l.Engine.Now()
	if err := checkClock(now); err != nil {
		return nil, failed(op, l.Name, err)
	}
	var done func(fence uint64, err error)
	if acquire := l.client.config.Observer.Acquire; acquire != nil {
		done = acquire(ctx, infoOf(&l.Spec))
	}
	var fence uint64
	lease, err := ask(now)
	if err = failed(op, l.Name, err); err == nil {
		fence = lease.Fence()
	}
	if done != nil {
		done(fence, err)
	}
	return (*Lease)(lease), err
}

// do holds l until fn returns or panics.
func (l *lock) do(ctx context.Context, fn func(context.Context, *Lease) error) (err error) {
	if fn == nil {
		return failed("lock", l.Name, call.Invalid("the function is nil"))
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
	return fn(lease.inner().Within(parent), lease)
}
