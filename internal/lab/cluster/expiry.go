// Real-time expiry for miniredis, at a cost that does not grow with the number
// of keys. Its own ClockTTL walks every key on every access and can expire one
// in the middle of a script; a ticker would expire new keys early, which is the
// one error that a lock cannot stand.

package cluster

import (
	"strconv"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// sweepInterval is how often keys that no command names are looked at.
const sweepInterval = time.Second

// expiry keeps each key's deadline, while time stands still in miniredis.
type expiry struct {
	data      *miniredis.Miniredis
	deadlines map[int]map[string]time.Time // By database, then key.
	swept     time.Time
}

func newExpiry(data *miniredis.Miniredis) *expiry {
	return &expiry{data: data, deadlines: map[int]map[string]time.Time{0: {}}}
}

// around brings the keys that a command may touch up to the present, runs it,
// and notes the deadlines that it leaves. Any argument may be a key.
func (x *expiry) around(cmd string, args []string, run func()) {
	now := time.Now()
	sweep := now.Sub(x.swept) > sweepInterval
	switch cmd {
	case "KEYS", "SCAN", "DBSIZE", "RANDOMKEY", "EXEC", "FLUSHDB", "FLUSHALL":
		sweep = true
	case "SELECT":
		x.watchDatabase(args)
	}
	if sweep {
		x.swept = now
	}
	touched := func(db *miniredis.RedisDB) []string {
		if sweep {
			return db.Keys()
		}
		return args
	}

	for id, deadlines := range x.deadlines {
		db := x.data.DB(id)
		for _, key := range touched(db) {
			if deadline, ok := deadlines[key]; ok && deadline.After(now) {
				db.SetTTL(key, deadline.Sub(now))
			} else if ok {
				db.Del(key)
			}
			delete(deadlines, key)
		}
	}
	run()
	for id, deadlines := range x.deadlines {
		db := x.data.DB(id)
		for _, key := range touched(db) {
			if ttl := db.TTL(key); ttl > 0 {
				deadlines[key] = now.Add(ttl)
			}
		}
	}
}

func (x *expiry) watchDatabase(args []string) {
	for _, arg := range args {
		if id, err := strconv.Atoi(arg); err == nil && x.deadlines[id] == nil {
			x.deadlines[id] = map[string]time.Time{}
		}
	}
}
