// Finding keys and fields by pattern.

package sim

import (
	"cmp"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
)

func keys(s *session, args []string) reply {
	return bulks(slices.DeleteFunc(s.liveKeys(), func(key string) bool { return !matchGlob(args[0], key) }))
}

// A scanner is the arguments of SCAN or HSCAN.
type scanner struct {
	cursor, count int64
	pattern       string
	kind          kind
}

func parseScanner(args []string) (sc scanner, ok bool) {
	sc = scanner{count: 10, pattern: "*"}
	if sc.cursor, ok = parseInteger(args[0]); !ok || len(args)%2 == 0 {
		return sc, false
	}
	for option := range slices.Chunk(args[1:], 2) {
		switch strings.ToUpper(option[0]) {
		case "MATCH":
			sc.pattern = option[1]
		case "TYPE":
			sc.kind = kind(option[1])
		case "COUNT":
			if sc.count, ok = parseInteger(option[1]); !ok || sc.count < 1 {
				return sc, false
			}
		default:
			return sc, false
		}
	}
	return sc, true
}

// page visits names in order of their hashes, and the cursor is the next hash. So a
// name that stays is never missed, and as on a real server, a page may match nothing.
func (sc scanner) page(names []string) (next reply, matches []string) {
	type slot struct {
		hash int64
		name string
	}
	var slots []slot
	for _, name := range names {
		if hash := int64(crc32.ChecksumIEEE([]byte(name))); hash >= sc.cursor {
			slots = append(slots, slot{hash, name})
		}
	}
	slices.SortFunc(slots, func(a, b slot) int { return cmp.Compare(a.hash, b.hash) })
	for i, s := range slots {
		if int64(i) >= sc.count && s.hash != slots[i-1].hash {
			return bulk(strconv.FormatInt(s.hash, 10)), matches
		}
		if matchGlob(sc.pattern, s.name) {
			matches = append(matches, s.name)
		}
	}
	return bulk("0"), matches
}

func scan(s *session, args []string) reply {
	sc, ok := parseScanner(args)
	if !ok {
		return syntaxError
	}
	next, found := sc.page(s.liveKeys())
	return array(next, bulks(slices.DeleteFunc(found, func(key string) bool { return sc.kind != "" && s.find(key).kind != sc.kind })))
}

func hscan(e *entry, args []string) reply {
	sc, ok := parseScanner(args)
	if !ok || sc.kind != "" {
		return syntaxError
	}
	next, found := sc.page(slices.Collect(maps.Keys(e.fields)))
	return array(next, e.withValues(found))
}

// matchGlob matches bytes against a pattern with *, ?, [sets] and backslashes.
func matchGlob(pattern, text string) bool {
	for ; pattern != "" && pattern[0] != '*'; text = text[1:] {
		matched := false
		if text != "" {
			pattern, matched = matchByte(pattern, text[0])
		}
		if !matched {
			return false
		}
	}
	if pattern == "" {
		return text == ""
	}
	for i := len(text); i >= 0; i-- {
		if matchGlob(pattern[1:], text[i:]) {
			return true
		}
	}
	return false
}

// matchByte matches b against the first item of a pattern.
func matchByte(pattern string, b byte) (rest string, matched bool) {
	switch {
	case pattern[0] == '?':
		return pattern[1:], true
	case pattern[0] == '\\' && len(pattern) > 1:
		return pattern[2:], pattern[1] == b
	case pattern[0] != '[':
		return pattern[1:], pattern[0] == b
	}
	set, negated := strings.CutPrefix(pattern[1:], "^")
	for set != "" && set[0] != ']' {
		switch {
		case set[0] == '\\' && len(set) > 1:
			matched, set = matched || set[1] == b, set[2:]
		case len(set) > 2 && set[1] == '-':
			matched, set = matched || min(set[0], set[2]) <= b && b <= max(set[0], set[2]), set[3:]
		default:
			matched, set = matched || set[0] == b, set[1:]
		}
	}
	return strings.TrimPrefix(set, "]"), matched != negated
}
