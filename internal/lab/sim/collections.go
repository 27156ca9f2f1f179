// The commands on hashes and on sorted sets.

package sim

import (
	"maps"
	"slices"
	"strings"
)

func hget(e *entry, args []string) reply {
	if value, found := e.fields[args[0]]; found {
		return bulk(value)
	}
	return reply{}
}

func hmget(e *entry, fields []string) reply {
	values := make([]reply, len(fields))
	for i := range fields {
		values[i] = hget(e, fields[i:])
	}
	return array(values...)
}

func hlen(e *entry, _ []string) reply    { return integer(len(e.fields)) }
func hkeys(e *entry, _ []string) reply   { return bulks(e.fieldNames()) }
func hgetAll(e *entry, _ []string) reply { return e.withValues(e.fieldNames()) }

func (e *entry) fieldNames() []string { return slices.Sorted(maps.Keys(e.fields)) }

func (e *entry) withValues(fields []string) reply {
	var pairs []reply
	for _, field := range fields {
		pairs = append(pairs, bulk(field), bulk(e.fields[field]))
	}
	return array(pairs...)
}

func hset(e *entry, args []string) reply {
	if len(args)%2 != 0 {
		return wrongArguments("hset")
	}
	if e.fields == nil {
		e.fields = map[string]string{}
	}
	before := len(e.fields)
	for pair := range slices.Chunk(args, 2) {
		e.fields[pair[0]] = pair[1]
	}
	return integer(len(e.fields) - before)
}

func hdel(e *entry, fields []string) reply {
	before := len(e.fields)
	for _, field := range fields {
		delete(e.fields, field)
	}
	return integer(before - len(e.fields))
}

func zcard(e *entry, _ []string) reply { return integer(len(e.members)) }

func zadd(e *entry, args []string) reply {
	if len(args)%2 != 0 {
		return syntaxError
	}
	before := len(e.members)
	for pair := range slices.Chunk(args, 2) {
		if pair[0] != "0" {
			return failure("ERR the simulator has no score but 0")
		}
		if i, found := slices.BinarySearch(e.members, pair[1]); !found {
			e.members = slices.Insert(e.members, i, pair[1])
		}
	}
	return integer(len(e.members) - before)
}

func zrem(e *entry, members []string) reply {
	before := len(e.members)
	for _, member := range members {
		if i, found := slices.BinarySearch(e.members, member); found {
			e.members = slices.Delete(e.members, i, i+1)
		}
	}
	return integer(before - len(e.members))
}

func zrange(e *entry, args []string) reply {
	from, to, ok := parseRange(args[0], args[1], len(e.members))
	if !ok {
		return notInteger
	}
	return bulks(e.members[from:to])
}

var badBound = failure("ERR min or max not valid string range item")

// between returns the bounds of the slice of members that lie between two lexical bounds.
func (e *entry) between(low, high string) (from, to int, ok bool) {
	from, okLow := e.position(low, '(')
	to, okHigh := e.position(high, '[')
	return from, max(from, to), okLow && okHigh
}

// position finds a bound among the members: after an equal one if it begins with past.
func (e *entry) position(bound string, past byte) (int, bool) {
	switch {
	case bound == "-":
		return 0, true
	case bound == "+":
		return len(e.members), true
	case bound == "" || bound[0] != '[' && bound[0] != '(':
		return 0, false
	}
	i, found := slices.BinarySearch(e.members, bound[1:])
	if found && bound[0] == past {
		i++
	}
	return i, true
}

func zlexCount(e *entry, args []string) reply {
	from, to, ok := e.between(args[0], args[1])
	if !ok {
		return badBound
	}
	return integer(to - from)
}

func zremRangeByLex(e *entry, args []string) reply {
	from, to, ok := e.between(args[0], args[1])
	if !ok {
		return badBound
	}
	e.members = slices.Delete(e.members, from, to)
	return integer(to - from)
}

func zrangeByLex(e *entry, args []string) reply {
	from, to, ok := e.between(args[0], args[1])
	if !ok {
		return badBound
	}
	return limit(e.members[from:to], args[2:])
}

func zrevRangeByLex(e *entry, args []string) reply {
	from, to, ok := e.between(args[1], args[0])
	if !ok {
		return badBound
	}
	members := slices.Clone(e.members[from:to])
	slices.Reverse(members)
	return limit(members, args[2:])
}

// limit applies "LIMIT offset count", if that is given.
func limit(members, option []string) reply {
	if len(option) == 0 {
		return bulks(members)
	}
	if len(option) != 3 || !strings.EqualFold(option[0], "limit") {
		return syntaxError
	}
	offset, okOffset := parseInteger(option[1])
	count, okCount := parseInteger(option[2])
	if !okOffset || !okCount {
		return notInteger
	}
	if offset < 0 || offset > int64(len(members)) {
		return array()
	}
	if members = members[offset:]; count >= 0 && count < int64(len(members)) {
		members = members[:count]
	}
	return bulks(members)
}
