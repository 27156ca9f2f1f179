package voter

// Finding locks by SCAN, on a connection of its own so that locking is not held up.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gomodule/redigo/redis"
)

const scanPage = 500 // Keys looked at by one SCAN.

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Scan returns the names that begin with namePrefix and whose keys are this library's.
func (v *Voter) Scan(ctx context.Context, namePrefix string) (names []string, err error) {
	conn, err := v.node.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	prefix := v.settings.Prefix
	// Embedded nodes cannot match bytes that are not UTF-8, so the pattern stops before any.
	text, _, _ := strings.Cut(strings.ToValidUTF8(prefix+namePrefix, "\x00"), "\x00")
	pattern := globEscaper.Replace(text) + "*"
	for cursor := ""; cursor != "0"; {
		var keys []string
		page, err := redis.Values(conn.Do("SCAN", cmp.Or(cursor, "0"), "MATCH", pattern, "COUNT", scanPage, "TYPE", "string"))
		if err == nil {
			_, err = redis.Scan(page, &cursor, &keys)
		}
		keys = slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix+namePrefix) })
		if err == nil && len(keys) > 0 {
			keys, err = redis.Strings(conn.Do("EVAL", redis.Args{v.settings.Scripts.List, len(keys)}.AddFlat(keys)...))
		}
		if err != nil {
			return nil, fmt.Errorf("scan: %w", err)
		}
		for _, key := range keys {
			names = append(names, strings.TrimPrefix(key, prefix))
		}
	}
	return names, nil
}
