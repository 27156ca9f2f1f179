package node

// Asking which server a node is now. Partitions share the answers, so that their
// check-ins cost one dial for each server, and not one for each partition.

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"
)

// infos are the latest answers to INFO, by address.
type infos struct {
	mu     sync.Mutex
	byAddr map[string]*info
}

type info struct {
	began moment
	done  chan struct{} // The rest may be read once it is closed.
	facts Facts
	err   error
}

// Look returns the facts in the INFO of the node's present server, as a new connection
// found them no longer than about age ago, and how long ago that was.
func (n *Node[Op]) Look(ctx context.Context, age time.Duration) (facts Facts, ago time.Duration, err error) {
	d := n.dialer
	found := master{Member: Member{Addr: d.Address.Addr}, surveyed: d.now()}
	if d.Group() != "" {
		if found, err = d.locate(ctx, n.slot, max(age, justNow)); err != nil {
			return Facts{}, 0, err
		}
	}
	answer, ours := d.infos.recent(d, found.Addr, age)
	if ours {
		answer.facts, answer.err = d.readInfo(ctx, found.Addr)
		close(answer.done)
	}
	select {
	case <-answer.done:
		return answer.facts, max(d.since(found.surveyed), d.since(answer.began)), cmp.Or(answer.err, found.check(answer.facts))
	case <-ctx.Done():
		return Facts{}, 0, ctx.Err()
	}
}

// recent returns an answer that is younger than age, or else a new one for the caller to fill in.
func (all *infos) recent(d *Dialer, addr string, age time.Duration) (answer *info, ours bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	maps.DeleteFunc(all.byAddr, func(_ string, old *info) bool { return d.since(old.began) >= age })
	if answer = all.byAddr[addr]; answer != nil {
		return answer, false
	}
	if all.byAddr == nil {
		all.byAddr = map[string]*info{}
	}
	all.byAddr[addr] = &info{began: d.now(), done: make(chan struct{})}
	return all.byAddr[addr], true
}

func (d *Dialer) readInfo(ctx context.Context, addr string) (Facts, error) {
	conn, err := d.openServer(ctx, addr)
	if err != nil {
		return Facts{}, err
	}
	defer conn.Close()
	text, err := redis.String(conn.Do("INFO"))
	d.group.sawInfo(addr, text)
	return ParseInfo(text), err
}
