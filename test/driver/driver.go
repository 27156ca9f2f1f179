// Package driver works a client by requests that can cross a pipe, so that a test
// can treat a client of an earlier version, in another process, like its own.
// It is also compiled against that version, so it reaches what only today's has through interfaces.
package driver

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock"
)

// An Op is what a Request asks for.
type Op string

// The first five need a Lock, and the rest a Lease. Proclaim takes its value from the Lock's Label.
// A Detach that has a Handle is DetachAs.
const (
	Wait        Op = "wait"
	Try         Op = "try"
	Resume      Op = "resume"
	Release     Op = "release"
	ForceUnlock Op = "force unlock"
	Check       Op = "check"
	Unlock      Op = "unlock"
	Detach      Op = "detach"
	Proclaim    Op = "proclaim"
)

// Settings is the part of a Config that can cross a pipe.
type Settings struct {
	Nodes                          []string
	Prefix                         string
	Partitions                     int
	TTL, RestartGuard, NodeTimeout time.Duration
	NoRestartGuard                 bool
}

// Config returns the settings as a client takes them.
func (s Settings) Config() redlock.Config {
	return redlock.Config{
		Nodes: s.Nodes, Prefix: s.Prefix, Partitions: s.Partitions,
		TTL: s.TTL, RestartGuard: s.RestartGuard, NodeTimeout: s.NodeTimeout, NoRestartGuard: s.NoRestartGuard,
	}
}

// A Lock describes a lock of any kind. A MultiMutex also takes Name + " too",
// and an election's value is Label.
type Lock struct {
	Kind        redlock.Kind
	Name, Label string
	Permits     int
	Weight      int
	MinHold     time.Duration
}

// A Request is one call.
type Request struct {
	ID     int // Its Reply has the same.
	Op     Op
	Lock   Lock
	Lease  int
	Handle string
}

// A Reply is the result of a call.
type Reply struct {
	ID     int
	Err    string
	Lease  int
	Fence  uint64
	Handle string
}

type (
	resumer interface {
		Resume(ctx context.Context, handle string) (*redlock.Lease, error)
	}
	releaser interface {
		Release(ctx context.Context, name, handle string) error
	}
	keyed interface {
		DetachAs(ctx context.Context, key string) error
	}
)

// A Driver keeps a client's leases by number. It is safe for concurrent use.
type Driver struct {
	Client *redlock.Client

	mu     sync.Mutex
	leases []*redlock.Lease
}

// Do makes the call.
func (d *Driver) Do(ctx context.Context, request Request) Reply {
	reply := Reply{ID: request.ID}
	var lease *redlock.Lease
	var err error
	switch request.Op {
	case Wait, Try, Resume:
		lease, err = d.acquire(ctx, request)
	case Release:
		err = any(d.Client).(releaser).Release(ctx, request.Lock.Name, request.Handle)
	case ForceUnlock:
		err = d.Client.ForceUnlock(ctx, request.Lock.Name)
	case Check:
		err = d.lease(request.Lease).Err()
	case Unlock:
		err = d.lease(request.Lease).Unlock(ctx)
	case Detach:
		if reply.Handle = request.Handle; reply.Handle == "" {
			reply.Handle, err = d.lease(request.Lease).Detach()
		} else {
			err = any(d.lease(request.Lease)).(keyed).DetachAs(ctx, request.Handle)
		}
	case Proclaim:
		err = d.lease(request.Lease).Proclaim(ctx, request.Lock.Label)
	default:
		err = fmt.Errorf("no such request: %q", request.Op)
	}
	if err != nil {
		reply.Err = err.Error()
	} else if lease != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		reply.Lease, reply.Fence = len(d.leases), lease.Fence()
		d.leases = append(d.leases, lease)
	}
	return reply
}

func (d *Driver) lease(number int) *redlock.Lease {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.leases[number]
}

func (d *Driver) acquire(ctx context.Context, request Request) (*redlock.Lease, error) {
	l := request.Lock
	options := []redlock.Option{redlock.WithLabel(l.Label), redlock.WithMinHold(l.MinHold)}
	if request.Op == Try {
		options = append(options, redlock.WithWait(0))
	}
	if l.Weight > 0 {
		options = append(options, redlock.WithWeight(l.Weight))
	}
	mutex := d.Client.Mutex(l.Name, options...)
	switch l.Kind {
	case redlock.KindRead:
		return d.Client.RWMutex(l.Name, options...).RLock(ctx)
	case redlock.KindSemaphore:
		semaphore := d.Client.Semaphore(l.Name, l.Permits, options...)
		if request.Op == Resume {
			return any(semaphore).(resumer).Resume(ctx, request.Handle)
		}
		return semaphore.Lock(ctx)
	case redlock.KindElection:
		election := d.Client.Election(l.Name, options...)
		if request.Op == Resume {
			return any(election).(resumer).Resume(ctx, request.Handle)
		}
		return election.Campaign(ctx, l.Label)
	case redlock.KindMulti:
		mutex = d.Client.MultiMutex([]string{l.Name, l.Name + " too"}, options...)
	}
	if request.Op == Resume {
		return mutex.Resume(ctx, request.Handle)
	}
	return mutex.Lock(ctx)
}
