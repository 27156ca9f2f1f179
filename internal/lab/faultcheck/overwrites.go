// Operators' mistakes that take keys away, or put old ones back, while the server runs on.

package faultcheck

import (
	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/lab/cluster"
	"github.com/redlock/redlock/internal/wire"
)

var (
	deleteByPattern = event{strike: deleting(deleteAll)}.kind(faultKind{name: "delete by pattern", is: forgets, scope: loneMasters})

	flushAndRestore = event{prepare: backUp, strike: deleting(flushAndLoad)}.
			kind(faultKind{name: "flush and restore", longest: guard, is: forgets | restores, scope: loneMasters})

	// A server that has restored keys within the last guard is taken to do that all the time.
	restoreInPlace = event{prepare: backUp, strike: deleting(loadInPlace)}.
			kind(faultKind{name: "restore in place", longest: guard, is: forgets | restores, avoids: restores, scope: loneMasters})

	overwriteKinds = []*faultKind{
		troubling("delete a master's keys", 1, allGroups, 0, func(t *trouble) error {
			return t.unseen(func() error { return onMaster(deleting(deleteAll))(t) })
		}),
		troubling("restore a master's keys", 1, allGroups, 0, inTwoSteps(onMaster(backUp), onMaster(deleting(flushAndLoad)))),
		troubling("restore a master's keys in place", 1, allGroups, 0, inTwoSteps(onMaster(backUp), onMaster(deleting(loadInPlace)))),
	}
)

func onMaster(do step) func(*trouble) error {
	return func(t *trouble) error { return do(t.run, t.fault, t.master) }
}

// deleteAll takes one key at a time, from any place in the list on, as a loop over SCAN does.
func deleteAll(_ *run, f fault, n node) error {
	keys, err := redis.Strings(n.Do("KEYS", "*"))
	for i := 0; i < len(keys) && err == nil; i++ {
		_, err = n.Do("DEL", keys[(uint64(i)+f.seed/2)%uint64(len(keys))])
	}
	return err
}

func backUp(r *run, _ fault, n node) error {
	backup, err := cluster.Dump(n)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backups[n] = backup
	return err
}

func (r *run) backupOf(n node) cluster.Backup {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.backups[n]
}

// loadInPlace loads all keys, or only the records or the crowds, which are then of different moments.
func loadInPlace(r *run, f fault, n node) error {
	suffixes := []string{"", wire.StateKey(""), wire.CrowdKey("")}
	return r.backupOf(n).Only(suffixes[f.seed/2%3]).Restore(n)
}

func flushAndLoad(r *run, _ fault, n node) error {
	if err := flushAll(n); err != nil {
		return err
	}
	return r.backupOf(n).Restore(n)
}
