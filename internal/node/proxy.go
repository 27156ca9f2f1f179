package node

// Shards of a Cluster that share one endpoint, as on Redis Enterprise.
//
// A proxy that serves several shards answers for each of them. But equal addresses do not show
// that there is one: members may all announce a balancer, or swap their IP addresses. A member
// redirects a key of another shard, and a proxy serves it. So the client asks for such a key.

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/hashslot"
)

const (
	shardKeys = "_redlock:shard:"
	mostTags  = 8 * hashslot.Count // Those below it reach every hash slot.
)

func shardKey(tag int) string { return shardKeys + "{" + strconv.Itoa(tag) + "}" }

// keyOf returns a key in one of m's hash slots, or "" if it has none. Nothing is stored there.
func keyOf(m Member) string {
	for tag := range mostTags {
		if key := shardKey(tag); m.Serves(hashslot.Of(key)) {
			return key
		}
	}
	return ""
}

// findSharers notes the other masters whose keys conn serves, among those that o lists at conn's address.
func (o *opinion) findSharers(conn *Conn, addr string) {
	others := slices.DeleteFunc(slices.Clone(o.members), func(m Member) bool { return !m.judge || m.id == o.self || m.Addr != addr || m.Err != nil })
	if len(others) == 0 {
		return
	}
	var reads []redis.Args
	for _, m := range others {
		reads = append(reads, redis.Args{"EXISTS", keyOf(m)})
	}
	for i, err := range conn.Try(reads...) {
		switch {
		case err == nil:
			o.sharers = append(o.sharers, others[i].id)
		case hasCode(err, "NOPERM"):
			o.unshared = fmt.Errorf("several shards have this address: add ~%s* to the user's ACL", shardKeys)
		default:
			o.unshared = fmt.Errorf("several shards have this address, but it does not serve them all (%w)", err)
		}
	}
}

// voices returns o, and a copy of it for each other master that it speaks for.
func (o *opinion) voices() []*opinion {
	all := []*opinion{o}
	for _, id := range o.sharers {
		shared := *o
		shared.self = id
		all = append(all, &shared)
	}
	return all
}
