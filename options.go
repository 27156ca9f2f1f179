package redlock

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/redlock/redlock/internal/claim"
)

// Option changes how a lock is acquired and held. Of two that set the same
// thing the later wins. A bad value fails the lock's calls with [ErrInvalid].
type Option func(*options)

type options struct {
	terms   claim.Terms
	wait    time.Duration
	bounded bool // Wait applies.
	label   string
	weight  int
}

// WithTTL sets how long the lock outlives a holder that dies. The lease is
// renewed every third of it, or of RestartGuard if that is shorter, until Unlock.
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

// WithMaxHold ends the lease that long after the grant at the latest, whatever
// renewal or Extend do. Zero means no limit.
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
