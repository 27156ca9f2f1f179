package voter

// Finding locks by their records, on a connection of its own so that locking is not held up.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/wire"
)

const scanPage = 500 // Keys looked at by one SCAN.

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Scan returns the names that begin with namePrefix and that have a record.
func (v *Voter) Scan(ctx context.Context, namePrefix string) (names []string, err error) {
	conn, err := v.node.Connect(ctx, v.settings.CheckInLasts/8)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// The node is judged on another connection, which may have outlived the address's move.
	if run := v.Facts().RunID; run != "" {
		if info, err := redis.String(conn.Do("INFO", "server")); err != nil || node.ParseInfo(info).RunID != run {
			return nil, cmp.Or(err, errMoved)
		}
	}
	v.mu.Lock()
	prefix := v.prefix
	v.mu.Unlock()
	// The pattern cannot be narrower, as some fields have an escape before the key.
	err = scan(conn, redis.Args{wire.StateKey(prefix)}, "HSCAN", "", nil, func(pairs []string) error {
		for pair := range slices.Chunk(pairs, 2) {
			if key, isRecord := wire.KeyOf(pair[0]); isRecord && strings.HasPrefix(key, prefix+namePrefix) {
				names = append(names, key[len(prefix):])
			}
		}
		return nil
	})
	return names, err
}

// scan visits each page of a command like SCAN. The pages have at least all that begins with start.
func scan(conn *node.Conn, before redis.Args, command, start string, after redis.Args, visit func([]string) error) error {
	// Embedded nodes cannot match bytes that are not UTF-8, so the pattern stops before any.
	text, _, _ := strings.Cut(strings.ToValidUTF8(start, "\x00"), "\x00")
	for cursor := ""; cursor != "0"; {
		var found []string
		args := slices.Concat(before, redis.Args{cmp.Or(cursor, "0"), "MATCH", globEscaper.Replace(text) + "*", "COUNT", scanPage}, after)
		page, err := redis.Values(conn.Do(command, args...))
		if err == nil {
			_, err = redis.Scan(page, &cursor, &found)
		}
		if err = cmp.Or(err, visit(found)); err != nil {
			return fmt.Errorf("%s: %w", strings.ToLower(command), err)
		}
	}
	return nil
}
