package voter

// Converting what an older version has stored, in the steps of lua/convert.lua.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

const (
	oldTag      = "rl1:"
	oldSideKeys = wire.Reserved + "n:" // Between the prefix and the name, also in the field of a hold record.
	namesInStep = 16
)

// ErrOlderClients is why a node is not converted yet.
var ErrOlderClients = errors.New("is in use by clients of an older version")

// convert returns nil once the node is in format 2. After an error, any client can go on with the work.
func (v *Voter) convert(conn *node.Conn, vetting *wire.Vetting) error {
	prefix, record, number := v.encoder.Prefix, "", "0"
	step := func(names []string) error {
		args := redis.Args{2 + 2*len(names), wire.StateKey(prefix), wire.CrowdKey(prefix)}
		for _, name := range names {
			args = args.Add(prefix+name, prefix+oldSideKeys+name)
		}
		args = args.Add(record, v.settings.Now().Wall.Milliseconds(), wire.Milliseconds(vetting.Guard), number, cmp.Or(vetting.Run, "-"), vetting.Trace, "")
		reply, err := redis.Values(conn.Run(v.settings.Scripts.Convert, args))
		if err == nil {
			_, err = redis.Scan(reply, &record, &number)
		}
		return err
	}
	err := step(nil)
	for err == nil && strings.HasPrefix(record, "converting fields") {
		err = step(nil)
	}
	if left, _ := strconv.ParseInt(number, 10, 64); err == nil && strings.HasPrefix(record, "1 ") {
		return fmt.Errorf("%w, so it will not vote for at least %v: stop them, and wait",
			ErrOlderClients, wholeSeconds(time.Duration(left)*time.Millisecond))
	}
	var names []string
	if err == nil {
		names, err = v.oldNames(conn, prefix)
	}
	for err == nil && strings.HasPrefix(record, "converting names") { // The step with no names is the last.
		err = step(names[:min(len(names), namesInStep)])
		done, _ := strconv.Atoi(number)
		names = names[min(max(done, 0), len(names)):]
	}
	if err != nil {
		return fmt.Errorf("converting the data of an older version: %w", err)
	}
	return nil
}

// oldNames returns the names that have a hold record, a value or a side key of format 1. A key
// under a longer prefix that is in use is left to that prefix's clients, unless it has a hold record here.
func (v *Voter) oldNames(conn *node.Conn, prefix string) (names []string, err error) {
	var longer []string
	err = scan(conn, nil, "SCAN", prefix, nil, func(keys []string) (err error) {
		keys = slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
		for _, key := range keys {
			if name, isSide := strings.CutPrefix(key, prefix+oldSideKeys); isSide {
				names = append(names, name)
			} else if more, found := strings.CutSuffix(key[len(prefix):], wire.StateKey("")); found && more != "" {
				if _, err := conn.Do("HLEN", key); err == nil { // Otherwise it is only a lock with such a name.
					longer = append(longer, more)
				}
			}
		}
		if len(keys) > 0 {
			keys, err = redis.Strings(conn.Run(v.settings.Scripts.ConvertFind, redis.Args{len(keys)}.AddFlat(keys).Add(oldTag)))
		}
		for _, key := range keys {
			names = append(names, strings.TrimPrefix(key, prefix))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(longer, func(more string) bool { return strings.HasPrefix(name, more) })
	})
	err = scan(conn, redis.Args{wire.StateKey(prefix)}, "HSCAN", prefix+oldSideKeys, nil, func(pairs []string) error {
		for pair := range slices.Chunk(pairs, 2) {
			if name, isRecord := strings.CutPrefix(pair[0], prefix+oldSideKeys); isRecord {
				names = append(names, name)
			}
		}
		return nil
	})
	slices.Sort(names)
	return slices.Compact(names), err
}
