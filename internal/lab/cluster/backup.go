// A copy of a server's keys, taken and loaded with DUMP and RESTORE while the server runs.

package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gomodule/redigo/redis"
)

// A Commander runs commands on one server, real or simulated.
type Commander interface {
	Do(cmd string, args ...any) (any, error)
}

// A Backup has the keys of database 0, and the life that each had left.
type Backup []savedKey

type savedKey struct {
	name    string
	life    int64 // In ms, or 0 for a key with no expiry.
	payload []byte
}

// Dump copies one key at a time, as common tools do. A key that goes meanwhile is left out.
func Dump(from Commander) (backup Backup, err error) {
	names, err := redis.Strings(from.Do("KEYS", "*"))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		life, err := redis.Int64(from.Do("PTTL", name))
		if err != nil {
			return nil, err
		}
		payload, err := redis.Bytes(from.Do("DUMP", name))
		switch {
		case errors.Is(err, redis.ErrNil) || life == 0 || life < -1:
		case err != nil:
			return nil, err
		default:
			backup = append(backup, savedKey{name, max(life, 0), payload})
		}
	}
	return backup, nil
}

// Only returns the keys whose names end so.
func (b Backup) Only(suffix string) Backup {
	return slices.DeleteFunc(slices.Clone(b), func(key savedKey) bool { return !strings.HasSuffix(key.name, suffix) })
}

// Restore loads the keys one at a time, each in the place of any that has its name. Other keys stay.
func (b Backup) Restore(to Commander) error {
	for _, key := range b {
		if _, err := to.Do("RESTORE", key.name, key.life, key.payload, "REPLACE"); err != nil {
			return fmt.Errorf("restore %q: %w", key.name, err)
		}
	}
	return nil
}
